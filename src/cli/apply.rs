use std::path::{Path, PathBuf};

use clap::ArgAction;
use clap::builder::BoolishValueParser;

use super::change::{self, Plans, Work};
use super::file::FileArgs;
use super::flags::{PriceFlags, RunFlags, amount};
use super::fleet::FleetFlags;
use super::git::GitFlags;
use super::policies::PolicyFlags;
use super::prometheus::{PrometheusFlags, WhenAway};
use super::{Exit, Refusal, Session};
use crate::gitops::Patches;
use crate::model::{Skip, words};
use crate::settings::{Destination, DryRun, Mode, Settings, Strategy};
use crate::stop::Stop;

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer apply sizes.xlsx --dry-run
  k8s-rightsizer apply sizes.xlsx --use-limits --mode auto --workers 8
  k8s-rightsizer apply sizes.xlsx --where Team=payments --headroom 15 --limits ratio
  k8s-rightsizer apply sizes.xlsx --environment production --context prod-eu
  k8s-rightsizer apply sizes.xlsx --clusters 'staging-*' --clusters 'prod-*'
  krr simple -f json -q | k8s-rightsizer apply - --git ~/platform";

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
    /// Roll out under a budget that allows no disruption, if no pod stops until a new one is ready
    #[arg(long)]
    surge_under_pdb: bool,
    /// Write Kustomize patches and Helm values, for GitOps-managed rows too, and change nothing
    #[arg(long, value_name = "DIR", conflicts_with_all = ["clusters", "git"])]
    emit_patches: Option<PathBuf>,
    #[command(flatten)]
    prices: PriceFlags,
    #[command(flatten)]
    policies: PolicyFlags,
    #[command(flatten)]
    git: GitFlags,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    fleet: FleetFlags,
}

impl Args {
    fn settings(&self, session: &Session) -> Result<Settings, Refusal> {
        let mut settings = Settings {
            mode: self.mode,
            strategy: self.resize_strategy,
            policies: self.policies.policies()?,
            min_change_percent: self.min_change,
            retarget_hpa: self.retarget_hpa,
            surge_under_pdb: self.surge_under_pdb,
            prices: self.prices.prices(),
            destination: match (&self.git.git, &self.emit_patches) {
                (Some(_), _) => Destination::Checkout,
                (_, Some(_)) => Destination::Patches,
                _ => Destination::Cluster,
            },
            ..self.run_flags.settings(&session.global)
        };
        settings.allow.extend(self.resize_on_recreate.then_some(Skip::Recreate));
        if settings.goes_through_git() {
            // A sync is always one rollout of the whole workload.
            (settings.mode, settings.strategy) = (Mode::Rollout, Strategy::Workload);
            settings.dry_run = if settings.is_dry_run() { settings.dry_run } else { DryRun::Client };
        }
        Ok(settings)
    }
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let settings = args.settings(session)?;
    let settings = Settings { prometheus: args.prometheus.connect(WhenAway::Refuse).await?, ..settings };
    let is_dry_run = args.run_flags.settings(&session.global).is_dry_run();
    let checkout = args.git.open(is_dry_run)?;
    let work = async {
        let work = args.file.open(session, &args.run_flags.report, &args.fleet, &settings).await?;
        let verb = if is_dry_run || args.emit_patches.is_some() { "planning" } else { "applying" };
        let rows = words::count(work.fleet.row_count(), "row");
        tracing::info!("Run {}: {verb} {rows} on {}", session.run, work.fleet.describe());
        Ok(work)
    };
    let use_plans = async |plans: &mut Plans, work: &mut Work, stop: &Stop| match (&checkout, &args.emit_patches) {
        (Some(checkout), _) => {
            let sites = checkout.sites(session, work, stop).await?;
            checkout.edit(session, &sites, &settings, plans, work, stop)
        }
        (_, Some(folder)) => emit_patches(plans, work, folder),
        _ => Ok(()),
    };
    change::run(session, &settings, work, use_plans).await
}

fn emit_patches(plans: &Plans, Work { fleet, notes, .. }: &mut Work, folder: &Path) -> Result<(), Refusal> {
    let context = fleet.only().and_then(|cluster| cluster.identity().context.clone());
    for (member, planned) in fleet.members.iter_mut().zip(plans.iter().flatten()) {
        let written = Patches::of(&planned.plan, &mut member.rows, context.as_deref()).write(folder);
        let files =
            written.map_err(|error| Refusal(format!("cannot write the patches to {}: {error}", folder.display())))?;
        notes.push(format!("Patches: {} in {}", words::count(files, "file"), folder.display()));
    }
    Ok(())
}
