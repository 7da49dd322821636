use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use console::Term;
use serde_json::json;

use super::flags::{DryRunFlag, age, duration};
use super::{Exit, Refusal, Session};
use crate::model::words;
use crate::remediate::{Action, Policy, Remediator, Rule, Schedule, Status};
use crate::report::text::{Record, stacked, write_records};
use crate::settings::DryRun;

/// From SIGTERM until removals in flight are abandoned.
const GRACE: Duration = Duration::from_secs(20);

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer remediate --dry-run
  k8s-rightsizer remediate crash-loop failed-pods -n shop --watch
  k8s-rightsizer remediate orphan-pvcs --unused-for 14d";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("dry_run", |flag| flag.help("Say what would be removed, and remove nothing")))]
pub struct Args {
    /// The rules to run [default: crash-loop old-pods failed-pods]
    #[arg(value_name = "RULE", ignore_case = true)]
    rules: Vec<Rule>,
    #[command(flatten)]
    dry_run: DryRunFlag,
    /// crash-loop: more restarts than this [default: 5]
    #[arg(long, value_name = "N")]
    failure_threshold: Option<u32>,
    /// old-pods: since creation; completed-pods: since finishing
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = age)]
    older_than: Duration,
    /// failed-pods: time left for debugging
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = age)]
    failed_for: Duration,
    /// orphan-pvcs: since first seen orphaned
    #[arg(long, default_value = "7d", value_name = "DURATION", value_parser = age)]
    unused_for: Duration,
    /// old-pods: longest wait for a replacement to be ready
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    /// Running pods and claims removed in one pass, or in ten minutes of --watch
    #[arg(long, default_value_t = 100, value_name = "N")]
    max_removals: usize,
    /// Keep running, and act as pods change and waits expire
    #[arg(long)]
    watch: bool,
    /// A folder with kube-remediator's config files; flags win
    #[arg(long, value_name = "DIR")]
    config: Option<PathBuf>,
}

impl Args {
    fn policy(&self, session: &Session) -> Result<Policy, Refusal> {
        let from_files = self.config.as_deref().map_or_else(|| Ok(Policy::default()), Policy::read).map_err(Refusal)?;
        Ok(Policy {
            rules: if self.rules.is_empty() { from_files.rules.clone() } else { self.rules.iter().copied().collect() },
            failure_threshold: self.failure_threshold.unwrap_or(from_files.failure_threshold),
            namespaces: session.global.namespaces.clone(),
            older_than: self.older_than,
            failed_for: self.failed_for,
            unused_for: self.unused_for,
            timeout: self.timeout,
            max_removals: self.max_removals,
            dry_run: self.dry_run.dry_run != DryRun::Off,
            ..from_files
        })
    }
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let policy = args.policy(session)?;
    if policy.rules.is_empty() {
        tracing::warn!("the config disables every rule, so there is nothing to do");
    }
    let preparation = async {
        let cluster = session.connect().await?;
        cluster.require(policy.permissions(if args.watch { Schedule::Watch } else { Schedule::OnePass })).await?;
        let mut confirmed = None;
        if session.will_ask() && !policy.dry_run {
            let rehearsal = Policy { dry_run: true, ..policy.clone() };
            let plan = Remediator::new(&cluster, &rehearsal, Default::default()).once(None).await;
            if args.watch || plan.iter().any(|action| action.writes) {
                let question = if args.watch { "Go ahead, and keep watching?" } else { "Go ahead?" };
                session
                    .confirm(&cluster.identity().to_string(), question, |out, terminal| {
                        write_text(out, terminal, &plan)
                    })
                    .await?;
            }
            confirmed = Some(
                plan.into_iter()
                    .filter(|action| action.status == Status::WouldRemove)
                    .map(|action| action.uid)
                    .collect(),
            );
        }
        Ok((cluster, confirmed))
    };
    let ((cluster, confirmed), stop) = session.prepare(GRACE, preparation).await?;
    let remediator = Remediator::new(&cluster, &policy, stop.clone());
    if args.watch {
        tracing::info!("Watching {} for {}", cluster.identity(), words::list(&policy.rules));
        let print = |actions: &[Action]| {
            session.print(|out| match session.is_json() {
                true => writeln!(out, "{}", as_json(actions)),
                false => write_records(out, &Term::stdout(), &HEADER, actions.iter().map(record)),
            });
        };
        stop.out_of_time.run_until_cancelled(remediator.watch(print)).await.transpose()?;
        return Ok(0);
    }
    let actions = remediator.once(confirmed).await;
    let printed = if session.is_json() {
        session.print_json(&as_json(&actions))
    } else {
        session.print(|out| write_text(out, &Term::stdout(), &actions))
    };
    Ok(u8::from(actions.iter().any(|action| action.status == Status::Failed)).max(printed))
}

const HEADER: [&str; 4] = ["Rule", "Object", "Status", "Detail"];

fn counts(actions: &[Action]) -> BTreeMap<Status, usize> {
    let mut counts = BTreeMap::new();
    actions.iter().for_each(|action| *counts.entry(action.status).or_default() += 1);
    counts
}

fn as_json(actions: &[Action]) -> serde_json::Value {
    json!({"actions": actions, "summary": {"actions": actions.len(), "statuses": counts(actions)}})
}

fn record(action: &Action) -> Record {
    let object = stacked([action.kind.to_owned(), format!("{}/{}", action.namespace, action.name)]);
    Record {
        cells: vec![action.rule.to_string(), object, action.status.to_string(), action.detail.clone()],
        accent: Some((2, action.status.tone())),
    }
}

fn write_text(out: &mut impl Write, terminal: &Term, actions: &[Action]) -> io::Result<()> {
    if actions.is_empty() {
        return writeln!(out, "Nothing to do.");
    }
    write_records(out, terminal, &HEADER, actions.iter().map(record))?;
    writeln!(
        out,
        "\n{}",
        counts(actions).iter().map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", ")
    )
}
