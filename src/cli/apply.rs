use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::ArgAction;
use clap::builder::BoolishValueParser;

use super::file::{FileArgs, refuse_wrong_cluster};
use super::flags::{Conduct, amount};
use super::session::question;
use super::{Exit, Refusal, Session};
use crate::cluster::{Api, Cluster, Permission};
use crate::model::{Method, Row, Skip, Status, words};
use crate::plan::{Plan, Planned, holds};
use crate::report::Report;
use crate::report::patches::Patches;
use crate::resize::{self, Run, permissions};
use crate::settings::{DryRun, Mode, Prices, Settings, Strategy};

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer apply sizes.xlsx --dry-run
  k8s-rightsizer apply sizes.xlsx --use-limits --mode auto --workers 8
  k8s-rightsizer apply sizes.xlsx --environment production --context prod-eu
  krr simple -f json -q | k8s-rightsizer apply - --emit-patches ./rightsizing";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    conduct: Conduct,
    /// Whether to replace the pods or resize them where they run
    #[arg(long, default_value = "rollout", ignore_case = true)]
    mode: Mode,
    /// One rollout per workload, or one per row
    #[arg(long, env = "RESIZE_STRATEGY", default_value = "workload", value_name = "STRATEGY", ignore_case = true)]
    resize_strategy: Strategy,
    /// Accept the downtime of the Recreate strategy
    #[arg(long, env = "RESIZE_ON_RECREATE", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", hide_default_value = true, value_name = "BOOL", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    resize_on_recreate: bool,
    /// Skip rows whose every value changes by less than this
    #[arg(long, default_value = "0", value_name = "PERCENT", value_parser = amount)]
    min_change: f64,
    /// Rescale HPA utilization targets with the request
    #[arg(long)]
    retarget_hpa: bool,
    /// Write Kustomize patches and Helm values, for GitOps-managed rows too, and change nothing
    #[arg(long, value_name = "DIR")]
    emit_patches: Option<PathBuf>,
    /// Price of a core-hour, to show savings in money
    #[arg(long, value_name = "PRICE", value_parser = amount)]
    cpu_price: Option<f64>,
    /// Price of a GiB-hour
    #[arg(long, value_name = "PRICE", value_parser = amount)]
    memory_price: Option<f64>,
}

impl Args {
    fn settings(&self, session: &Session) -> Settings {
        let mut settings = Settings {
            mode: self.mode,
            strategy: self.resize_strategy,
            use_limits: self.file.use_limits,
            min_change_percent: self.min_change,
            retarget_hpa: self.retarget_hpa,
            prices: self
                .cpu_price
                .or(self.memory_price)
                .map(|_| Prices { cpu: self.cpu_price.unwrap_or(0.0), memory: self.memory_price.unwrap_or(0.0) }),
            ..self.conduct.settings(&session.global)
        };
        settings.allow.extend(self.resize_on_recreate.then_some(Skip::Recreate));
        if self.emit_patches.is_some() {
            // A sync is always one rollout of the whole workload.
            (settings.mode, settings.strategy, settings.emits_patches) = (Mode::Rollout, Strategy::Workload, true);
            settings.dry_run = if settings.is_dry_run() { settings.dry_run } else { DryRun::Client };
        }
        settings
    }
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let settings = args.settings(session);
    let preparation = async {
        let (mut input, outbox, cluster) = args.file.open(session, &args.conduct.report, &settings).await?;
        let verb = if settings.is_dry_run() { "planning" } else { "applying" };
        tracing::info!(
            "Run {}: {verb} {} on {}",
            session.run,
            words::count(input.rows.len(), "row"),
            cluster.identity()
        );
        let mut plan = Plan::make(&cluster, &mut input.rows, &settings).await?;
        refuse_wrong_cluster(&input.rows, !plan.workloads.is_empty(), &cluster)?;
        cluster.require(outbox.permissions(&cluster).into_iter().chain(needed(&plan, &settings))).await?;
        // A real run asks again just before each patch, so here it is only for the sake of a person who reads the plan.
        if settings.dry_run == DryRun::Server || !settings.is_dry_run() && session.will_ask() {
            plan = plan.ask_admission(&cluster, &settings).await;
        }
        plan.settle(&mut input.rows);
        if !settings.is_dry_run() {
            confirm(session, &cluster, &plan, &input.rows, &input.notes, &settings).await?;
        }
        Ok((input, outbox, cluster, plan))
    };
    let ((mut input, outbox, cluster, plan), stop) = session.prepare(settings.grace_period, preparation).await?;

    if let Some(folder) = &args.emit_patches {
        let written = Patches::of(&plan, &mut input.rows, cluster.identity().context.as_deref()).write(folder);
        let files =
            written.map_err(|error| Refusal(format!("cannot write the patches to {}: {error}", folder.display())))?;
        input.notes.push(format!("Patches: {} in {}", words::count(files, "file"), folder.display()));
    }
    let unchanged: Vec<_> =
        plan.workloads.iter().filter(|_| settings.is_dry_run()).map(|planned| planned.facts.workload.clone()).collect();
    if !settings.is_dry_run() {
        let run = Run::new(&session.run, &cluster, &settings, &session.progress, stop, plan.features.clone());
        resize::apply(&run, plan, &mut input.rows).await;
        let applied = input.rows.iter().map(Row::result).filter(|outcome| outcome.status == Status::Applied);
        let runs: BTreeSet<&String> =
            applied.map(|outcome| outcome.resumed_run.as_ref().unwrap_or(&session.run)).collect();
        input.notes.extend(runs.iter().rev().map(|run| format!("To take it back: k8s-rightsizer undo --run {run}")));
    }
    if !session.was_stopped() {
        input.notes.extend(holds::describe_all(&cluster, &settings.namespaces, &input.rows, unchanged.iter()).await);
    }
    let mut about = vec![("File", args.file.path().display().to_string())];
    about.extend(settings.describe());
    let report =
        Report { about, notes: input.notes, prices: settings.prices, ..Report::new(&session.run, &input.rows) };
    session.finish(&cluster, report, &input.source, &outbox).await
}

fn needed(plan: &Plan, settings: &Settings) -> Vec<Permission> {
    let for_workload = |planned: &Planned| {
        let mut unfinished = planned.decisions.iter().filter_map(|decision| decision.unfinished.as_ref());
        let in_place =
            settings.mode != Mode::Rollout || unfinished.clone().any(|entry| entry.method == Method::InPlace);
        let has_hpa = planned.steps().any(|step| !step.change.hpas.is_empty())
            || unfinished.any(|entry| !entry.change.hpas.is_empty());
        let nodes = ["list", "watch"]
            .map(|verb| (verb, Api::NODES.everywhere()))
            .into_iter()
            .filter(|_| !settings.allows(Skip::Nodes));
        permissions::to_change(&planned.job.target, in_place, has_hpa).into_iter().chain(nodes)
    };
    match settings.dry_run {
        DryRun::Off => {
            plan.workloads.iter().filter(|planned| resize::has_work(planned, settings)).flat_map(for_workload).collect()
        }
        DryRun::Server => {
            let patched = plan.workloads.iter().filter(|planned| planned.steps().next().is_some());
            patched
                .map(|planned| ("patch", Api::for_kind(planned.job.target.kind).within(&planned.job.target.namespace)))
                .collect()
        }
        DryRun::Client => Vec::new(),
    }
}

async fn confirm(
    session: &Session,
    cluster: &Cluster,
    plan: &Plan,
    rows: &[Row],
    notes: &[String],
    settings: &Settings,
) -> Result<(), Refusal> {
    let certain = plan
        .workloads
        .iter()
        .filter(|planned| {
            planned.decisions.iter().any(|decision| decision.step.is_some() || decision.unfinished.is_some())
        })
        .count();
    let possible = plan.workloads.iter().filter(|planned| resize::has_work(planned, settings)).count();
    let question = question("Change", certain, possible);
    let report = || Report { prices: settings.prices, notes: notes.to_vec(), ..Report::new(&session.run, rows) };
    if possible == 0 {
        Ok(())
    } else {
        session.confirm(cluster, &question, |out, terminal| report().write_text(out, terminal)).await
    }
}
