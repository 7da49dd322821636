//! Evidence from Prometheus: how a workload ran before a change, and how it runs since.

mod client;
mod throttling;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::Instant;

pub use self::client::Client;
use self::client::{Answer, Series, Span, failure};
use self::throttling::{PERIODS, Periods, THROTTLED};
use crate::contexts::short_name;
use crate::kinds::Workload;
use crate::model::{Cause, Change, Diagnosis, Field, Quantity, words};
use crate::objects::Pod;
use crate::plan::facts::Fact;

const WORKING_SET: &str = "container_memory_working_set_bytes";
/// By which a store that holds many clusters tells them apart.
const CLUSTER_LABELS: [&str; 3] = ["cluster", "cluster_name", "k8s_cluster_name"];
/// How far back the samples go that say how it runs now.
const RECENT: Duration = Duration::from_secs(15 * 60);
const DAY: Duration = Duration::from_secs(86_400);

pub struct Config {
    pub client: Client,
    /// Label matchers, with no braces.
    pub selector: String,
    pub lookback: Duration,
    pub max_throttling: f64,
    pub gates: Vec<String>,
}

impl std::fmt::Debug for Config {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Prometheus")
    }
}

/// The store, as far as it concerns one cluster.
#[derive(Clone, Debug)]
pub struct Prometheus {
    pub config: Arc<Config>,
    cluster: String,
}

/// How a workload ran over the lookback, by container.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub memory_peaks: BTreeMap<String, Quantity>,
    /// Since when there are samples, if that is well within the lookback.
    pub starts: Option<Timestamp>,
    /// In percent of its CPU periods, over the lookback or lately, whichever is more.
    pub throttling: BTreeMap<String, f64>,
    /// For a gate that returns a series now, its description.
    pub fired_gates: BTreeMap<String, String>,
}

/// What the samples say of a change.
#[derive(Clone, Debug)]
pub enum Reading {
    Fine,
    Failed(Diagnosis),
    /// Never a pass, and never a reason to roll back.
    Unknown(String),
}

/// A change to judge.
pub struct Subject<'a> {
    pub workload: &'a Workload,
    /// Those that have its values.
    pub pods: &'a [Arc<Pod>],
    pub change: &'a Change,
    pub changed_at: Timestamp,
    /// Earlier samples are of pods that were starting, or still had the old values.
    pub since: Timestamp,
}

fn escaped(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"").replace('\'', "\\'")
}

impl Config {
    /// Fails on a URL, a selector or a gate that could never work.
    pub async fn check(self: &Arc<Self>) -> Fact<()> {
        let store = self.for_cluster("check");
        let gates = self.gates.iter().map(|gate| store.filled(gate, ["check"; 3]));
        let queries: Vec<String> = gates.chain([store.series(WORKING_SET, "check")]).collect();
        try_join_all(queries.iter().map(|query| self.client.query(query, Span::Present))).await.map(drop)
    }

    pub fn for_cluster(self: &Arc<Self>, context: &str) -> Prometheus {
        Prometheus { config: self.clone(), cluster: short_name(context).to_owned() }
    }
}

impl Prometheus {
    /// Whether it has anything to say on this change, once that is made.
    pub fn judges(&self, change: &Change) -> bool {
        !self.config.gates.is_empty() || change.containers.iter().any(|one| one.lowered(Field::CpuLimit).is_some())
    }

    fn filled(&self, text: &str, [namespace, workload, container]: [&str; 3]) -> String {
        let values =
            [("namespace", namespace), ("workload", workload), ("container", container), ("cluster", &self.cluster)];
        values.iter().fold(text.to_owned(), |text, (name, value)| {
            text.replace(&format!("${{{name}}}"), &escaped(value)).replace(&format!("${name}"), &escaped(value))
        })
    }

    /// A series with no container, or with `POD`, is of the whole pod or of its sandbox.
    fn series(&self, metrics: &str, namespace: &str) -> String {
        let selector = self.filled(&self.config.selector, [namespace, "", ""]);
        let namespace = escaped(namespace);
        format!(r#"{{__name__=~"{metrics}",namespace="{namespace}",container!="",container!="POD",{selector}}}"#)
    }

    async fn query(&self, query: &str, span: Span) -> Answer {
        let series = self.config.client.query(query, span).await?;
        let clusters: BTreeSet<_> = series.iter().map(|one| CLUSTER_LABELS.map(|label| one.label(label))).collect();
        match clusters.len() {
            0 | 1 => Ok(series),
            _ => Err(failure("it holds this namespace for several clusters; choose one with --prometheus-selector")),
        }
    }

    /// One value for each container of each pod that the workload has had, going by the pods' names.
    async fn by_container(
        &self,
        workload: &Workload,
        aggregate: &str,
        inner: &str,
        span: Span,
    ) -> Fact<Vec<(String, f64)>> {
        let series =
            self.query(&format!("{aggregate} by (pod,container,{}) ({inner})", CLUSTER_LABELS.join(",")), span).await?;
        let own = series.iter().filter(|one| workload.may_have_made(one.label("pod")));
        Ok(own.filter_map(|one| Some((one.label("container").to_owned(), one.samples().last()?.1))).collect())
    }

    /// Over this long before a moment. A second scrape of the same pod doubles both counts, and leaves their ratio.
    async fn periods(
        &self,
        workload: &Workload,
        length: Duration,
        before: Option<Timestamp>,
    ) -> Fact<BTreeMap<String, Periods>> {
        let increase = async |metric| {
            let inner =
                format!("increase({}[{}s])", self.series(metric, &workload.metadata.namespace), length.as_secs());
            self.by_container(workload, "sum", &inner, Span::Past(before)).await
        };
        let (all, throttled) = tokio::try_join!(increase(PERIODS), increase(THROTTLED))?;
        let mut periods = BTreeMap::<String, Periods>::new();
        all.into_iter().for_each(|(container, count)| periods.entry(container).or_default().all += count);
        throttled.into_iter().for_each(|(container, count)| periods.entry(container).or_default().throttled += count);
        Ok(periods)
    }

    /// In percent, over this long or in its last minutes, whichever is more.
    async fn throttling(
        &self,
        workload: &Workload,
        length: Duration,
        before: Option<Timestamp>,
    ) -> Fact<BTreeMap<String, f64>> {
        let (long, short) =
            tokio::try_join!(self.periods(workload, length, before), self.periods(workload, RECENT, before))?;
        let percent = |(container, periods): (String, Periods)| {
            let lately = short.get(&container).map_or(0.0, Periods::percent);
            (container, periods.percent().max(lately))
        };
        Ok(long.into_iter().map(percent).collect())
    }

    /// By container, the first gate that returns a series.
    async fn fired_gates(&self, workload: &Workload, change: &Change, span: Span) -> Fact<BTreeMap<String, String>> {
        let (meta, mut fired) = (&workload.metadata, BTreeMap::new());
        for (changed, (number, gate)) in
            change.containers.iter().flat_map(|one| (1..).zip(&self.config.gates).map(move |gate| (one, gate)))
        {
            let query = self.filled(gate, [&meta.namespace, &workload.reference().name, &changed.name]);
            let count = self.config.client.query(&query, span).await?.len();
            if count > 0 {
                let description =
                    format!("gate {number} ({}) returns {count} series", words::shorten(&words::excerpt(&query), 120));
                fired.entry(changed.name.clone()).or_insert(description);
            }
        }
        Ok(fired)
    }

    /// Only what bears on this change is asked for.
    pub async fn history(&self, workload: &Workload, change: &Change, now: Timestamp) -> Fact<History> {
        let (lookback, lowers) =
            (self.config.lookback, |field| change.containers.iter().any(|one| one.lowered(field).is_some()));
        let memory = async {
            if !lowers(Field::MemoryLimit) && !lowers(Field::MemoryRequest) {
                return Ok(Default::default());
            }
            let (series, seconds) = (self.series(WORKING_SET, &workload.metadata.namespace), lookback.as_secs());
            let peaks = format!("max_over_time({series}[{seconds}s])");
            let firsts =
                |seconds: u64| format!("min_over_time(timestamp({series})[{seconds}s:{}s])", (seconds / 100).max(1));
            // A history of an hour or two would fall between the steps of a look over weeks.
            let (coarse, fine) = (firsts(seconds), firsts((seconds / 50).max(1)));
            let span = Span::Past(None);
            let (peaks, coarse, fine) = tokio::try_join!(
                self.by_container(workload, "max", &peaks, span),
                self.by_container(workload, "min", &coarse, span),
                self.by_container(workload, "min", &fine, span)
            )?;
            Ok((peaks, [coarse, fine].concat()))
        };
        let throttling = async {
            if lowers(Field::CpuLimit) { self.throttling(workload, lookback, None).await } else { Ok(BTreeMap::new()) }
        };
        let ((peaks, firsts), throttling, fired_gates) =
            tokio::try_join!(memory, throttling, self.fired_gates(workload, change, Span::Present))?;
        let mut history = History { throttling, fired_gates, ..History::default() };
        for (container, bytes) in peaks {
            let (known, peak) = (history.memory_peaks.get(&container).copied(), Quantity::bytes(bytes as i128));
            history.memory_peaks.insert(container, known.map_or(peak, |known| known.max(peak)));
        }
        let first = firsts.iter().map(|(_, seconds)| *seconds as i64).min().unwrap_or(now.as_second());
        let is_short = now.as_second() - first < (lookback.as_secs() * 19 / 20).cast_signed();
        history.starts = Timestamp::from_second(first).ok().filter(|_| is_short);
        Ok(history)
    }

    pub async fn read(&self, subject: &Subject<'_>) -> Reading {
        self.judge(subject).await.unwrap_or_else(|error| Reading::Unknown(error.to_string()))
    }

    async fn judge(&self, subject @ Subject { workload, change, changed_at, .. }: &Subject<'_>) -> Fact<Reading> {
        let metrics = [PERIODS, THROTTLED, WORKING_SET].join("|");
        let query = format!("{}[{}s]", self.series(&metrics, &workload.metadata.namespace), RECENT.as_secs());
        let recent = self.query(&query, Span::Present).await;
        // A gate's silence counts only if it was asked after the samples that vouch for it had come.
        let fired = self.fired_gates(workload, change, Span::PresentSince(Instant::now())).await?;
        let mut reading = Reading::Fine;
        if !fired.is_empty() {
            let earlier = self.fired_gates(workload, change, Span::Past(Some(*changed_at))).await?;
            if let Some((_, gate)) = fired.iter().find(|(container, _)| !earlier.contains_key(*container)) {
                return Ok(Reading::Failed(Diagnosis::new(Cause::GateFailed, gate)));
            }
            let gates = words::list(BTreeSet::from_iter(fired.values()));
            reading = Reading::Unknown(format!("{gates}, as it did before the change"));
        }
        let recent = recent?;
        for changed in &change.containers {
            let is_its = |one: &&Series| {
                one.label("container") == changed.name && subject.pods.iter().any(|pod| pod.name() == one.label("pod"))
            };
            let own: Vec<&Series> = recent.iter().filter(is_its).collect();
            let unknown = |what: &str| {
                Reading::Unknown(format!("Prometheus has no {what} of container {} since the change", changed.name))
            };
            let Some(limit) = changed.lowered(Field::CpuLimit) else {
                // A silent gate means nothing while the store hears nothing of these pods.
                let is_heard =
                    own.iter().flat_map(|one| one.samples()).any(|(at, _)| at >= subject.since.as_second() as f64);
                reading = if is_heard || self.config.gates.is_empty() { reading } else { unknown("sample") };
                continue;
            };
            match Periods::since(&own, subject.since).map(|periods| periods.percent()) {
                None => reading = unknown("two samples of the CPU throttling"),
                Some(percent) if percent <= self.config.max_throttling => {}
                Some(percent) => {
                    let had_limit = changed.before.get(Field::CpuLimit).flatten().is_some();
                    let before = self.throttling(workload, DAY, Some(*changed_at)).await?.remove(&changed.name);
                    let what = format!(
                        "container {} is throttled in {percent:.0}% of its CPU periods at its limit of {limit}",
                        changed.name
                    );
                    match before.or((!had_limit).then_some(0.0)) {
                        None => {
                            reading =
                                Reading::Unknown(format!("{what}, and Prometheus has no sample from before the change"))
                        }
                        Some(before) if throttling::is_clearly_worse(percent, before) => {
                            let diagnosis =
                                Diagnosis::new(Cause::Throttled, format!("{what}, against {before:.0}% before"));
                            return Ok(Reading::Failed(Diagnosis {
                                container: Some(changed.name.clone()),
                                ..diagnosis
                            }));
                        }
                        Some(_) => {}
                    }
                }
            }
        }
        Ok(reading)
    }
}
