use std::path::{Path, PathBuf};

use clap::ArgAction;
use clap::builder::BoolishValueParser;

use super::change::{self, Targets, Work};
use super::file::FileArgs;
use super::flags::{RunFlags, amount};
use super::policies::PolicyFlags;
use super::{Exit, Refusal, Session};
use crate::gitops::Patches;
use crate::model::{Skip, words};
use crate::plan::Plan;
use crate::settings::{DryRun, Mode, Prices, Settings, Strategy};

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer apply sizes.xlsx --dry-run
  k8s-rightsizer apply sizes.xlsx --use-limits --mode auto --workers 8
  k8s-rightsizer apply sizes.xlsx --where Team=payments --headroom 15 --limits ratio
  k8s-rightsizer apply sizes.xlsx --environment production --context prod-eu
  krr simple -f json -q | k8s-rightsizer apply - --emit-patches ./rightsizing";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    run_flags: RunFlags,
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
    #[command(flatten)]
    policies: PolicyFlags,
}

impl Args {
    fn settings(&self, session: &Session) -> Result<Settings, Refusal> {
        let mut settings = Settings {
            mode: self.mode,
            strategy: self.resize_strategy,
            policies: self.policies.policies()?,
            min_change_percent: self.min_change,
            retarget_hpa: self.retarget_hpa,
            prices: self
                .cpu_price
                .or(self.memory_price)
                .map(|_| Prices { cpu: self.cpu_price.unwrap_or(0.0), memory: self.memory_price.unwrap_or(0.0) }),
            ..self.run_flags.settings(&session.global)
        };
        settings.allow.extend(self.resize_on_recreate.then_some(Skip::Recreate));
        if self.emit_patches.is_some() {
            // A sync is always one rollout of the whole workload.
            (settings.mode, settings.strategy, settings.emits_patches) = (Mode::Rollout, Strategy::Workload, true);
            settings.dry_run = if settings.is_dry_run() { settings.dry_run } else { DryRun::Client };
        }
        Ok(settings)
    }
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let settings = args.settings(session)?;
    let work = async {
        let (input, sink, cluster) = args.file.open(session, &args.run_flags.report, &settings).await?;
        let verb = if settings.is_dry_run() { "planning" } else { "applying" };
        tracing::info!(
            "Run {}: {verb} {} on {}",
            session.run,
            words::count(input.rows.len(), "row"),
            cluster.identity()
        );
        let about = vec![("File", args.file.path().display().to_string())];
        Ok(Work { input, targets: Targets::InRows, sink, cluster, about })
    };
    let use_plan = |plan: &Plan, work: &mut Work| {
        args.emit_patches.as_ref().map_or(Ok(()), |folder| emit_patches(plan, work, folder))
    };
    change::run(session, &settings, work, use_plan).await
}

fn emit_patches(plan: &Plan, Work { input, cluster, .. }: &mut Work, folder: &Path) -> Result<(), Refusal> {
    let written = Patches::of(plan, &mut input.rows, cluster.identity().context.as_deref()).write(folder);
    let files =
        written.map_err(|error| Refusal(format!("cannot write the patches to {}: {error}", folder.display())))?;
    input.notes.push(format!("Patches: {} in {}", words::count(files, "file"), folder.display()));
    Ok(())
}
