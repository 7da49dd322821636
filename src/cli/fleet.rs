//! The clusters of a run, each with its rows. Without `--clusters` there is one, and its trouble ends the command.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arcstr::ArcStr;
use clap::Args;
use futures::future::join_all;

use super::{Refusal, Session};
use crate::cluster::{Cluster, Connection};
use crate::input::Source;
use crate::input::layout::Entry;
use crate::kinds::Workload;
use crate::model::{Outcome, Row, Skip, Status, words};
use crate::report::{ClusterSummary, Commands, Summary};
use crate::waves::{Waves, context_for};

#[derive(Debug, Args)]
#[command(next_help_heading = "Many clusters")]
pub struct FleetFlags {
    /// Work on every cluster that matches; if repeated, each is a wave that ends before the next starts
    #[arg(long, value_name = "GLOB,...", conflicts_with = "context")]
    clusters: Vec<String>,
    /// Say that this environment or cluster is a context with another name
    #[arg(long, value_name = "NAME=CONTEXT", value_delimiter = ',', value_parser = mapping)]
    pub context_map: Vec<(String, String)>,
    /// Clusters changing at once in a wave
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    parallel_clusters: u16,
}

fn mapping(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(name, context)| (name.trim().to_owned(), context.trim().to_owned()));
    parts.filter(|(name, context)| !name.is_empty() && !context.is_empty()).ok_or("expected NAME=CONTEXT")
}

impl FleetFlags {
    pub fn is_given(&self) -> bool {
        !self.clusters.is_empty()
    }

    fn waves(&self) -> Waves {
        Waves(
            self.clusters
                .iter()
                .map(|wave| wave.split(',').map(|pattern| pattern.trim().to_owned()).collect())
                .collect(),
        )
    }
}

pub struct Member {
    /// Empty without `--clusters`.
    pub context: ArcStr,
    pub wave: usize,
    /// Or why the run cannot work on it.
    pub cluster: Result<Cluster, String>,
    pub rows: Vec<Row>,
}

pub struct Fleet {
    /// In order of wave.
    pub members: Vec<Member>,
    /// Those that are for no member.
    other_rows: Vec<Row>,
    pub at_once: usize,
}

impl Member {
    /// Trouble stays with the one cluster, unless that is all there is.
    pub fn contain<T>(&mut self, result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
        let Refusal(why) = match result {
            Err(refusal) if !self.context.is_empty() => refusal,
            other => return other.map(Some),
        };
        tracing::error!("{}: {why}", self.context);
        let failed =
            Outcome::new(Status::Failed, format!("the run could not work on {}; its summary says why", self.context));
        self.rows.iter_mut().filter(|row| row.outcome.is_none()).for_each(|row| row.set_outcome(failed.clone()));
        self.cluster = Err(why);
        Ok(None)
    }

    /// Its context, even without `--clusters`.
    pub fn name(&self) -> &str {
        self.cluster
            .as_ref()
            .map_or(&self.context, |cluster| cluster.identity().context.as_deref().unwrap_or("in-cluster"))
    }

    pub fn commands(&self) -> Commands {
        self.cluster.as_ref().map(|cluster| Commands::for_cluster(cluster.identity())).unwrap_or_default()
    }

    /// A sentence about this cluster, among those of others.
    pub fn note(&self, text: String) -> String {
        if self.context.is_empty() { text } else { format!("{}: {text}", self.context) }
    }
}

impl Fleet {
    pub fn of_one(cluster: Cluster, rows: Vec<Row>) -> Self {
        let only = Member { context: ArcStr::new(), wave: 0, cluster: Ok(cluster), rows };
        Self { members: vec![only], other_rows: Vec::new(), at_once: 1 }
    }

    /// For a command with no file.
    pub async fn of_contexts(session: &Session, flags: &FleetFlags) -> Result<Self, Refusal> {
        if !flags.is_given() {
            return Ok(Self::of_one(session.connect().await?, Vec::new()));
        }
        let connection = session.connection().load()?;
        let chosen = flags.waves().contexts(&flags.context_map, &connection.contexts()).map_err(Refusal)?;
        let members = chosen.into_iter().map(|(context, wave)| (context, (wave, Vec::new())));
        Self::connect(&connection, members.collect(), Vec::new(), flags).await
    }

    /// Gives each row to the context of its cluster, or else of its environment.
    pub async fn of_rows(session: &Session, flags: &FleetFlags, rows: Vec<Row>) -> Result<Self, Refusal> {
        let (connection, waves) = (session.connection().load()?, flags.waves());
        let known: BTreeSet<&str> = rows.iter().flat_map(Row::cluster_names).collect();
        waves.refuse_idle_patterns(&Vec::from_iter(known), "the file").map_err(Refusal)?;
        // A cluster with nothing to do is not contacted, and needs no context.
        let mut places: BTreeMap<(ArcStr, ArcStr), (String, usize)> = BTreeMap::new();
        let (contexts, key) = (connection.contexts(), |row: &Row| (row.cluster.clone(), row.environment.clone()));
        let named: BTreeMap<_, &Row> =
            rows.iter().filter(|row| row.outcome.is_none()).map(|row| (key(row), row)).collect();
        for (key, row) in named {
            let names = Vec::from_iter(row.cluster_names());
            if let Some((name, wave)) = names.first().zip(waves.of(&names)) {
                places.insert(
                    key,
                    (context_for(name, &flags.context_map, &contexts).map_err(Refusal)?.name.clone(), wave),
                );
            }
        }
        let (mut members, mut other_rows) = (BTreeMap::<String, (usize, Vec<Row>)>::new(), Vec::new());
        for mut row in rows {
            if let Some((context, wave)) = places.get(&key(&row)) {
                let (first_wave, rows) = members.entry(context.clone()).or_insert((*wave, Vec::new()));
                *first_wave = (*first_wave).min(*wave);
                rows.push(row);
                continue;
            }
            let is_left_out =
                row.cluster_names().next().is_some() && waves.of(&Vec::from_iter(row.cluster_names())).is_none();
            if is_left_out || row.outcome.is_none() {
                let name = row.cluster_names().next().unwrap_or("no cluster");
                row.set_outcome(Outcome::skipped(
                    Skip::NotSelected,
                    format!("the row is for {name}, which --clusters leaves out"),
                ));
            }
            other_rows.push(row);
        }
        Self::connect(&connection, members, other_rows, flags).await
    }

    async fn connect(
        connection: &Connection,
        chosen: BTreeMap<String, (usize, Vec<Row>)>,
        other_rows: Vec<Row>,
        flags: &FleetFlags,
    ) -> Result<Self, Refusal> {
        let connect = async |(context, (wave, mut rows)): (String, (usize, Vec<Row>))| {
            let connected = Cluster::sign_in(&connection.to(&context)).await.map_err(Refusal::from);
            let context = ArcStr::from(context);
            rows.iter_mut().for_each(|row| row.context = context.clone());
            let mut member = Member { context, wave, cluster: Err(String::new()), rows };
            if let Some(cluster) = member.contain(connected)? {
                member.cluster = Ok(cluster);
            }
            Ok(member)
        };
        let mut members: Vec<Member> =
            join_all(chosen.into_iter().map(connect)).await.into_iter().collect::<Result<_, Refusal>>()?;
        members.sort_by_key(|member| member.wave);
        Ok(Self { members, other_rows, at_once: flags.parallel_clusters.into() })
    }

    /// Does the same on every cluster that can be worked on, all at once. The results are in the members' order.
    pub async fn on_each<T>(
        &mut self,
        work: impl AsyncFn(usize, &Cluster, &mut Vec<Row>) -> Result<T, Refusal>,
    ) -> Result<Vec<Option<T>>, Refusal> {
        let on_one = async |(place, member): (usize, &mut Member)| {
            let Ok(cluster) = &member.cluster else { return Ok(None) };
            // Reached only now, so that the work on the others goes on while a silent one is waited for.
            let result = async {
                cluster.reach().await?;
                work(place, cluster, &mut member.rows).await
            };
            let result = result.await;
            member.contain(result)
        };
        join_all(self.members.iter_mut().enumerate().map(on_one)).await.into_iter().collect()
    }

    /// What [`Self::on_each`] listed, without what an earlier context for the same cluster has listed too.
    pub fn each_once<'a>(&'a self, found: &'a [Option<Vec<Arc<Workload>>>]) -> Vec<(&'a Member, &'a Workload)> {
        let (mut seen, lists) = (HashSet::new(), self.members.iter().zip(found));
        let all = lists.flat_map(|(member, list)| list.iter().flatten().map(move |workload| (member, &**workload)));
        all.filter(|(_, workload)| seen.insert(&workload.metadata.uid)).collect()
    }

    /// The one cluster of a run without `--clusters`.
    pub fn only(&self) -> Option<&Cluster> {
        self.members.first().filter(|member| member.context.is_empty())?.cluster.as_ref().ok()
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.members.iter().filter_map(|member| member.cluster.as_ref().ok())
    }

    pub fn has_trouble(&self) -> bool {
        self.members.iter().any(|member| member.cluster.is_err())
    }

    pub fn row_count(&self) -> usize {
        self.members.iter().map(|member| member.rows.len()).sum()
    }

    pub fn describe(&self) -> String {
        let waves = BTreeSet::from_iter(self.members.iter().map(|member| member.wave)).len();
        self.only().map_or_else(
            || format!("{} in {}", words::count(self.members.len(), "cluster"), words::count(waves, "wave")),
            |cluster| cluster.identity().to_string(),
        )
    }

    pub fn commands(&self) -> Commands {
        let identity = self.clusters().next().map(Cluster::identity).cloned().unwrap_or_default();
        if self.only().is_some() {
            return Commands::for_cluster(&identity);
        }
        let waves = self.members.chunk_by(|one, other| one.wave == other.wave);
        Commands::for_waves(&identity, waves.map(|wave| wave.iter().map(|member| member.context.as_str()).collect()))
    }

    /// Empty without `--clusters`.
    pub fn summaries(&self) -> Vec<ClusterSummary> {
        let summary = |member: &Member| ClusterSummary {
            context: member.context.to_string(),
            wave: member.wave + 1,
            trouble: member.cluster.as_ref().err().cloned(),
            summary: Summary::of(&member.rows),
        };
        self.members.iter().filter(|member| !member.context.is_empty()).map(summary).collect()
    }

    pub fn rows_by_wave(&self) -> Cow<'_, [Row]> {
        match self.members.as_slice() {
            [only] => only.rows.as_slice().into(),
            members => members.iter().flat_map(|member| member.rows.clone()).collect(),
        }
    }

    /// In the order of the file.
    pub fn take_rows(&mut self) -> Vec<Row> {
        let all =
            self.members.iter_mut().map(|member| &mut member.rows).chain([&mut self.other_rows]).map(std::mem::take);
        let join = |mut rows: Vec<Row>, more| {
            rows.extend(more);
            rows
        };
        let mut rows = all.reduce(join).unwrap_or_default();
        rows.sort_unstable_by_key(|row| row.number);
        rows
    }

    /// Numbers rows that came from the clusters' records, and lays them out as a sheet.
    pub fn as_sheet(&mut self) -> Source {
        let mut entries = Vec::new();
        for member in &mut self.members {
            for row in &mut member.rows {
                (row.context, row.environment) = (member.context.clone(), member.context.clone());
                row.number = entries.len() as u32 + 2;
                entries.push(Entry::of(row));
            }
        }
        Source::of(&entries)
    }
}
