//! The recommendation file, as `apply`, `validate` and `verify` all take it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::change::{Targets, Work};
use super::flags::{ReportFlags, duration};
use super::fleet::{Fleet, FleetFlags};
use super::{Refusal, Session};
use crate::cluster::{Cluster, Identity};
use crate::input::select::{self, Selection};
use crate::input::{self, Condition, Input, InputError, Options};
use crate::model::{Row, Skip, Status, words};
use crate::settings::Settings;
use crate::{contexts, waves};

const FILE_POLL: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub struct FileArgs {
    /// A workbook, a CSV file, or a KRR, Kubecost or VPA export; - is standard input
    #[arg(required_unless_present = "file_path", conflicts_with = "file_path")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, value_name = "FILE")]
    file_path: Option<PathBuf>,
    /// Take only the rows of this environment or cluster
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    /// The sheet to read, when several hold recommendations
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Take only the rows whose cell in this column is one of these values; * is a wildcard; if repeated, all must hold
    #[arg(long = "where", value_name = "COLUMN=VALUE,...")]
    conditions: Vec<Condition>,
    /// Wait this long for the file to appear and stop growing
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait_for_file: Option<Duration>,
}

impl FileArgs {
    pub fn path(&self) -> &Path {
        self.file.as_deref().or(self.file_path.as_deref()).unwrap_or(Path::new("-"))
    }

    pub async fn read(&self, session: &Session, settings: &Settings) -> Result<Input, Refusal> {
        if let Some(longest) = self.wait_for_file {
            if !self.path().exists() {
                tracing::info!("Waiting up to {} for {}", words::duration(longest), self.path().display());
            }
            let _ = tokio::time::timeout(longest, self.arrival()).await;
        }
        let (path, options) = (
            self.path().to_owned(),
            Options {
                sheet: self.sheet.clone(),
                limits: settings.policies.limits.fields(),
                conditions: self.conditions.clone(),
            },
        );
        let selection = Selection {
            environment: self.environment.clone(),
            namespaces: session.global.namespaces.clone(),
            include_hidden: settings.allows(Skip::Hidden),
            include_unapproved: settings.allows(Skip::NotApproved),
        };
        let reading = tokio::task::spawn_blocking(move || {
            let mut input = input::read_path(&path, &options)?;
            select::select(&mut input.rows, &selection).map(|()| input)
        });
        let input = reading.await.unwrap_or_else(|_| Err(InputError::Damaged("its reader gave up".into())));
        input.map_err(|error| Refusal(format!("cannot read {}: {error}", self.path().display())))
    }

    /// A file that is being copied onto a volume exists before it is whole.
    async fn arrival(&self) {
        let mut sizes = (None, None);
        while sizes.0.is_none() || sizes.0 != sizes.1 {
            sizes = (self.path().metadata().map(|about| about.len()).ok().filter(|size| *size > 0), sizes.0);
            if sizes.0.is_none() || sizes.0 != sizes.1 {
                tokio::time::sleep(FILE_POLL).await;
            }
        }
    }

    /// Reads the file, proves the report path, and only then connects.
    pub async fn open(
        &self,
        session: &Session,
        report: &ReportFlags,
        clusters: &FleetFlags,
        settings: &Settings,
    ) -> Result<Work, Refusal> {
        let Input { source, rows, notes } = self.read(session, settings).await?;
        let stem = self
            .path()
            .file_stem()
            .and_then(|stem| stem.to_str())
            .filter(|stem| *stem != "-")
            .unwrap_or("recommendations");
        let sink = session.report_sink(report, stem.split(".results-").next().unwrap_or(stem), Some(self.path()))?;
        let fleet = match clusters.is_given() {
            true => Fleet::of_rows(session, clusters, rows).await?,
            false => Fleet::of_one(self.connect_for(&rows, session, clusters, settings).await?, rows),
        };
        let about = vec![("File", self.path().display().to_string())];
        Ok(Work { fleet, targets: Targets::InRows, source, sink, notes, about, diff: None })
    }

    /// Staging's numbers must never land on production, so a file with several environments needs both its rows and its
    /// cluster named.
    async fn connect_for(
        &self,
        rows: &[Row],
        session: &Session,
        clusters: &FleetFlags,
        settings: &Settings,
    ) -> Result<Cluster, Refusal> {
        let named = select::environments(rows.iter().filter(|row| !row.hidden || settings.allows(Skip::Hidden)));
        let several = format!("{} names several environments ({})", self.path().display(), words::list(&named));
        if named.len() > 1 && self.environment.is_none() {
            return Err(Refusal(format!(
                "{several}; choose one with --environment, and its cluster with --context, or take several with --clusters"
            )));
        }
        let cluster = session.connect().await?;
        Self::refuse_other_context(rows, &clusters.context_map, cluster.identity())?;
        match cluster.identity().context.as_ref().filter(|_| named.len() > 1 && session.global.context.is_none()) {
            Some(current) => Err(Refusal(format!(
                "{several}, so name the cluster too, with --context; the current one is {current}"
            ))),
            None => Ok(cluster),
        }
    }

    fn refuse_other_context(rows: &[Row], map: &[(String, String)], identity: &Identity) -> Result<(), Refusal> {
        let all = &identity.contexts;
        let Some(in_use) = all.iter().find(|context| Some(&context.name) == identity.context.as_ref()) else {
            return Ok(());
        };
        let in_file = Vec::from_iter(rows.iter().flat_map(Row::cluster_names).collect::<BTreeSet<_>>());
        let taken = rows.iter().filter(|row| row.outcome.is_none());
        for names in taken.map(|row| row.cluster_names().collect()).collect::<BTreeSet<Vec<&str>>>() {
            let mapped = names.iter().find_map(|name| waves::mapped(name, map));
            let mismatch = match mapped {
                Some((_, context)) if in_use.is_known_as(context) => None,
                Some((name, context)) => {
                    return Err(Refusal(format!(
                        "--context-map gives the rows for {name} to context {context}, but the context in use is {}",
                        in_use.name
                    )));
                }
                None => contexts::mismatch(&names, &in_file, in_use, all),
            };
            if let Some(contexts::Mismatch { name, contexts }) = mismatch {
                let cure = match contexts.as_slice() {
                    [] => "choose their context with --context".to_owned(),
                    [only] => format!("use --context {}", only.name),
                    several => format!(
                        "choose among {} with --context",
                        words::list(several.iter().map(|context| &context.name))
                    ),
                };
                return Err(Refusal(format!(
                    "the rows are for {name}, but the context in use is {here}; {cure}, or if they do belong here, \
                     say so with --context-map '{name}={here}'",
                    here = in_use.name
                )));
            }
        }
        Ok(())
    }
}

/// For a file of which no workload was found. It was most likely meant for another cluster.
pub fn refuse_wrong_cluster(rows: &[Row], cluster: &Cluster) -> Result<(), Refusal> {
    let could_not_look = rows.iter().any(|row| row.result().status == Status::Failed);
    match rows.iter().find(|row| row.result().skip() == Some(Skip::NotFound)) {
        Some(first) if !could_not_look => Err(Refusal(format!(
            "no row names a workload that exists in {}. Row {}: {}",
            cluster.identity(),
            first.number,
            first.result().detail
        ))),
        _ => Ok(()),
    }
}
