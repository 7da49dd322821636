//! `--git`: the plans as edits to a checkout.

mod history;
mod requests;

use std::path::{Path, PathBuf};

use clap::Args;
use futures::future::join_all;

use super::change::{Plans, Targets, Work};
use super::prometheus::PROMETHEUS_FLAGS;
use super::{Refusal, Session};
use crate::cluster::Cluster;
use crate::gitops::{Checkout, Search, Site};
use crate::model::{Status, words};
use crate::report::Report;
use crate::settings::Settings;
use crate::stop::Stop;

const GUARD_GIT_FLAGS: &[&str] = &["--git", "--argocd-context", "--namespace", "--since"];

#[derive(Debug, Args)]
#[command(next_help_heading = "Git")]
pub struct GitFlags {
    /// Edit the checkout in DIR, and change nothing on the cluster
    #[arg(long, value_name = "DIR")]
    pub git: Option<PathBuf>,
    /// The overlay, manifest or values file to take where several render a workload; may be repeated
    #[arg(long, value_name = "PATH", requires = "git", value_delimiter = ',')]
    git_source: Vec<PathBuf>,
    /// The context of the cluster on which Argo CD runs, if it is another
    #[arg(long, value_name = "NAME", requires = "git")]
    argocd_context: Option<String>,
}

pub struct Target {
    checkout: Checkout,
    chosen: Vec<PathBuf>,
    argocd_context: Option<String>,
    /// `WRITTEN`, or for a dry run `WOULD WRITE`.
    status: Status,
}

impl GitFlags {
    pub fn open(&self, is_dry_run: bool) -> Result<Option<Target>, Refusal> {
        let Some(folder) = &self.git else { return Ok(None) };
        let checkout = Checkout::open(folder)
            .map_err(|error| Refusal(format!("cannot use the checkout {}: {error}", folder.display())))?;
        let from_top = |path: &PathBuf| {
            let meanings = [checkout.top().join(path), folder.join(path), path.clone()];
            let found = meanings
                .iter()
                .find_map(|whole| Some(whole.canonicalize().ok()?.strip_prefix(checkout.top()).ok()?.to_owned()));
            found.ok_or_else(|| Refusal(format!("--git-source {} is not in the checkout", path.display())))
        };
        let chosen = self.git_source.iter().map(from_top).collect::<Result<_, _>>()?;
        let status = if is_dry_run { Status::WouldWrite } else { Status::Written };
        Ok(Some(Target { chosen, checkout, argocd_context: self.argocd_context.clone(), status }))
    }
}

impl Target {
    pub fn edit(
        &self,
        session: &Session,
        sites: &[Site],
        settings: &Settings,
        plans: &Plans,
        work: &mut Work,
        stop: &Stop,
    ) -> Result<(), Refusal> {
        let (mut requests, mut origins) = (Vec::new(), Vec::new());
        let planned_members = plans.iter().enumerate().filter_map(|(place, one)| Some((place, one.as_ref()?)));
        for ((place, one), site) in planned_members.zip(sites) {
            for planned in &one.plan.workloads {
                let request = requests::of(site, &work.fleet.members[place], planned);
                origins.extend(request.as_ref().map(|_| (place, planned)));
                requests.extend(request);
            }
        }
        tracing::info!("Finding and proving the edits for {}", words::count(requests.len(), "workload"));
        let proposal = self.search(sites, stop).propose(&requests).map_err(no_scratch_folder)?;
        if stop.finishing.is_cancelled() {
            return Err(interrupted());
        }
        for ((place, planned), results) in origins.into_iter().zip(proposal.results) {
            requests::set_outcomes(planned, results, self.status, &mut work.fleet.members[place].rows);
        }
        let (files, top) = (words::count(proposal.draft.len(), "file"), self.checkout.top().display());
        if self.status == Status::WouldWrite {
            work.diff = Some(self.checkout.diff(&proposal.draft));
            work.notes.push(format!("It would edit {files} in {top}"));
        } else if !proposal.draft.is_empty() {
            self.checkout
                .write(&proposal.draft)
                .map_err(|error| Refusal(format!("cannot edit the checkout: {error}")))?;
            work.notes.push(format!("Edited {files} in {top}; nothing is committed"));
            self.describe(session, settings, work);
        }
        Ok(())
    }

    /// One for each cluster that is worked on.
    pub async fn sites(&self, session: &Session, work: &Work, stop: &Stop) -> Result<Vec<Site>, Refusal> {
        let read = async {
            let hub = match &self.argocd_context {
                Some(context) => Some(Cluster::connect(&session.connection().to(context)).await?),
                None => None,
            };
            let site = |cluster| Site::read(cluster, hub.as_ref().unwrap_or(cluster));
            Ok(join_all(work.fleet.clusters().map(site)).await)
        };
        stop.finishing.run_until_cancelled(read).await.ok_or_else(interrupted)?
    }

    fn search<'a>(&'a self, sites: &'a [Site], stop: &Stop) -> Search<'a> {
        Search { checkout: &self.checkout, sites, chosen: &self.chosen, interrupted: stop.finishing.clone() }
    }

    fn describe(&self, session: &Session, settings: &Settings, work: &mut Work) {
        let connection =
            if work.fleet.only().is_some() { work.fleet.commands() } else { work.fleet.commands().without_waves() };
        let guard = work
            .fleet
            .commands()
            .of_ours("guard", &session.flags_among("guard", &[GUARD_GIT_FLAGS, PROMETHEUS_FLAGS].concat()));
        let is_apply = matches!(work.targets, Targets::InRows);
        let check = if is_apply { connection.of_ours("verify", &session.flags_for("verify")) } else { guard.clone() };
        let (rows, path) = (work.fleet.rows_by_wave(), self.description_path(work.sink.path()));
        let report = Report { prices: settings.prices, ..Report::new(&session.run, &rows) };
        let written =
            std::fs::File::create_new(&path).and_then(|mut file| report.write_pull_request(&mut file, &check));
        drop(rows);
        work.notes.push(match written {
            Ok(()) => format!("Pull request description: {}", path.display()),
            Err(error) => format!("The pull request description could not be written to {}: {error}", path.display()),
        });
        work.notes.push(format!("After the sync: {check}"));
        work.notes.extend(is_apply.then(|| format!("To catch a size that fails later: {guard}")));
    }

    /// Beside the workbook, unless `git add` would then take it.
    fn description_path(&self, workbook: &Path) -> PathBuf {
        let name = |attempt: usize| {
            workbook.with_extension(if attempt > 1 { format!("{attempt}.md") } else { "md".to_owned() })
        };
        let folder = workbook.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let is_inside = folder.canonicalize().is_ok_and(|folder| folder.starts_with(self.checkout.top()));
        let outside =
            Some(self.checkout.top().join(".git")).filter(|git| git.is_dir()).unwrap_or_else(std::env::temp_dir);
        let moved = |path: PathBuf| if is_inside { outside.join(path.file_name().unwrap_or_default()) } else { path };
        (1..).map(name).map(moved).find(|path| !path.exists()).unwrap_or_default()
    }
}

fn interrupted() -> Refusal {
    Refusal("interrupted; nothing was changed".into())
}

fn no_scratch_folder(error: std::io::Error) -> Refusal {
    Refusal(format!("cannot make a folder to render in: {error}"))
}
