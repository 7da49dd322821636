//! The annotation that remembers our changes to a workload. docs/undo.md gives its format.

mod hold;
mod owners;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::hold::{HOLD_LABEL, Hold, set_rolling_update};
pub use self::owners::Owners;
use crate::health::{self, Baseline};
use crate::kinds::Workload;
use crate::model::{
    Cause, Change, ContainerChange, Diagnosis, Edits, Field, Method, Outcome, Quantity, Row, Status,
    display_as_serialized,
};
use crate::objects::{Meta, Pod};

pub const ANNOTATION: &str = "k8s-rightsizer/record";
const VERSION: u32 = 1;
const MOST_ENTRIES: usize = 20;
/// Assumed for a change and its rollback, where the entry does not say when that ended.
const LONGEST_ROLLBACK: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{fault}")]
pub struct RecordError {
    fault: RecordFault,
    text: Arc<str>,
}

impl RecordError {
    pub fn mentions(&self, run: &str) -> bool {
        self.text.contains(run)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
enum RecordFault {
    #[error(
        "its {ANNOTATION} annotation has version {0}, and this release reads only version {VERSION}; upgrade k8s-rightsizer"
    )]
    Newer(u32),
    #[error("its {ANNOTATION} annotation is damaged; repair it, or remove it to forget the workload's history")]
    Damaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Written, or about to be, and not yet watched to a verdict.
    Pending,
    Applied,
    /// Written where the pods do not follow, or by an undo that did not turn out healthy.
    Unverified,
    RollingBack,
    RolledBack,
    Superseded,
    Undone,
}

display_as_serialized!(State);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    pub message: String,
    /// Whether the values are to blame, so that they are not tried again.
    pub blamed: bool,
    /// It came after the change had been judged healthy, and `guard` found it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
}

impl Failure {
    pub fn unblamed(cause: &Diagnosis) -> Self {
        Self {
            reason: cause.reason,
            container: cause.container.clone(),
            message: cause.message.clone(),
            blamed: false,
            late: false,
        }
    }

    pub fn diagnosis(&self) -> Diagnosis {
        Diagnosis { container: self.container.clone(), ..Diagnosis::new(self.reason, &self.message) }
    }
}

/// What one of our writes should leave in the template. Other values at that generation are admission's doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub generation: i64,
    sizes: BTreeMap<String, Edits>,
}

impl Expected {
    pub fn after(workload: &Workload, change: &Change, generation: i64) -> Self {
        let spec = workload.spec().with(change);
        let sizes =
            spec.all_containers().map(|container| (container.name.clone(), container.resources.sizes.to_edits()));
        Self { generation, sizes: sizes.collect() }
    }

    /// From what was sent to what is stored.
    pub fn rewrite_in(&self, stored: &Workload) -> Change {
        let rewritten =
            |(name, sent): (&String, &Edits)| ContainerChange::between(name, &stored.spec().resources_of(name)?, sent);
        Change { containers: self.sizes.iter().filter_map(rewritten).collect(), hpas: Vec::new() }.reversed()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: String,
    pub run: String,
    pub at: Timestamp,
    /// The workload's, as they were before the change.
    pub uid: String,
    pub generation: i64,
    #[serde(default)]
    pub replicas: u32,
    #[serde(default)]
    pub images: Vec<String>,
    pub state: State,
    pub method: Method,
    #[serde(flatten)]
    pub change: Change,
    /// When its rollback was over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    /// The containers that were being OOM-killed before the change, or all of a CronJob whose last run had failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failing_before: Vec<String>,
    /// The number of its wave, unless that was the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<usize>,
    /// No run of ours made it. It was read from the workload's past templates, and is stored only with its failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_git: bool,
    /// Such a change went back to earlier sizes, so those that it left may have been someone's stopgap.
    #[serde(skip)]
    pub is_return: bool,
    /// For an undo, the run that it reverses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// An in-place resize has reached the template, so old values there are someone else's doing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved: bool,
    /// A rollout whose patch is still to come, because an HPA's target has to rise first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub staged: bool,
    /// We gave a StatefulSet that had none a partition of 0, and must remove it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub zero_partition: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Expected>,
    #[serde(default, skip_serializing_if = "Baseline::is_empty")]
    pub baseline: Baseline,
    #[serde(default, skip_serializing_if = "Owners::is_empty")]
    pub owners: Owners,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hpa_owners: BTreeMap<String, Owners>,
}

impl Entry {
    pub fn new(run: &str, now: Timestamp, workload: &Workload, change: Change, method: Method) -> Self {
        Self {
            id: format!("{:08x}", fastrand::u32(..)),
            run: run.to_owned(),
            // The cluster's own timestamps are whole seconds.
            at: Timestamp::from_second(now.as_second()).unwrap_or(now),
            uid: workload.metadata.uid.clone(),
            generation: workload.metadata.generation,
            replicas: workload.replicas,
            images: workload.spec().images(),
            wave: None,
            from_git: false,
            is_return: false,
            ended: None,
            failing_before: Vec::new(),
            moved: false,
            staged: false,
            zero_partition: false,
            expected: None,
            baseline: Baseline::default(),
            state: State::Pending,
            method,
            change,
            undoes: None,
            failure: None,
            hold: None,
            owners: Owners::default(),
            hpa_owners: BTreeMap::new(),
        }
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(self.state, State::Pending | State::RollingBack)
    }

    /// Its new values have yet to be written to the template.
    pub fn is_before_template(&self) -> bool {
        self.staged || self.method == Method::InPlace && !self.moved
    }

    /// What admission made of its last write, if that landed with no answer. Once the workload has been edited again,
    /// only a field that is still ours tells, since an editor would have taken it over.
    pub fn unanswered_rewrite(&self, workload: &Workload) -> Change {
        let Some(sent) = self.expected.as_ref().filter(|sent| sent.generation <= workload.metadata.generation) else {
            return Change::default();
        };
        let rewrite = sent.rewrite_in(workload);
        let is_still_ours = |container: &str, field: Field| {
            let alone = rewrite.filtered(|other, other_field| (other, other_field) == (container, field));
            Owners::is_ours(&workload.metadata, &workload.field_set(&alone), field.resource())
        };
        rewrite.filtered(|container, field| {
            sent.generation == workload.metadata.generation || is_still_ours(container, field)
        })
    }

    pub fn blamed_failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|failure| failure.blamed)
    }

    pub fn is_in_force(&self) -> bool {
        matches!(self.state, State::Applied | State::Unverified)
    }

    /// It has been neither reversed nor replaced.
    pub fn is_undoable(&self) -> bool {
        self.is_in_force() || self.is_unfinished()
    }

    /// An OOM kill that the pods have on record, at a memory value that this change lowered.
    pub fn late_oom_kill(&self, pods: &[Arc<Pod>]) -> Option<Failure> {
        self.oom_kill_since(pods, self.at).map(|kill| Failure { blamed: true, ..Failure::unblamed(&kill) })
    }

    pub fn oom_kill_since(&self, pods: &[Arc<Pod>], since: Timestamp) -> Option<Diagnosis> {
        let kills = pods.iter().flat_map(|pod| health::oom_kills(pod, since).map(move |kill| (pod, kill)));
        let is_at_our_value = |(pod, kill): &(&Arc<Pod>, Diagnosis)| {
            // An eviction is for passing the request, and names its containers only in its message.
            let field = if kill.container.is_some() { Field::MemoryLimit } else { Field::MemoryRequest };
            self.change.containers.iter().any(|changed| {
                let has = pod.spec.resources_of(&changed.name).and_then(|resources| resources[field]);
                let is_named = kill
                    .container
                    .as_ref()
                    .map_or_else(|| health::was_evicted_for(pod, &changed.name), |name| *name == changed.name);
                is_named && has.is_some() && changed.lowered(field) == has
            })
        };
        kills.into_iter().find(is_at_our_value).map(|(_, kill)| kill)
    }

    pub fn note_failing_containers(&mut self, workload: &Workload, pods: &[Arc<Pod>]) {
        let last = workload.record.as_ref().ok().and_then(|record| record.0.last());
        let since = last.map_or(Timestamp::MIN, Entry::settled_at);
        let is_killed = |name: &str| {
            pods.iter().any(|pod| health::oom_kills(pod, since).any(|kill| kill.container.as_deref() == Some(name)))
        };
        let has_failed_run = workload.schedule.as_ref().is_some_and(|schedule| schedule.is_failing);
        let names = self.change.containers.iter().map(|changed| changed.name.clone());
        self.failing_before = names.filter(|name| has_failed_run || is_killed(name)).collect();
    }

    /// From this moment on, its pods ran with what it left.
    fn settled_at(&self) -> Timestamp {
        let allowance = match self.ended {
            Some(_) => SignedDuration::from_secs(1),
            None if self.state == State::RolledBack => LONGEST_ROLLBACK,
            None => SignedDuration::ZERO,
        };
        self.ended.unwrap_or(self.at).checked_add(allowance).unwrap_or(self.at)
    }

    /// Notes who owns the fields that this entry's patches may touch.
    pub fn note_owners(&mut self, workload: &Workload) {
        if workload.metadata.managed_fields.is_empty() {
            return;
        }
        let mut fields = workload.field_set(&self.change);
        if self.method == Method::InPlace || self.zero_partition {
            fields["f:spec"]["f:paused"] = json!({});
            fields["f:spec"]["f:updateStrategy"] = json!({"f:rollingUpdate": {".": {}, "f:partition": {}}});
        }
        self.owners.note(&workload.metadata, &fields);
        if workload.stored_kind().is_custom {
            // Unless its CRD says otherwise, a list is owned as a whole.
            self.owners
                .note(&workload.metadata, &workload.nest(json!({"f:containers": {}, "f:initContainers": {}}), "f:"));
        }
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(pub Vec<Entry>);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    changes: T,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Record {
    /// Entries for another UID were copied along with a manifest, and say nothing about this workload.
    pub fn take_from(metadata: &mut Meta) -> Result<Self, RecordError> {
        let Some(text) = metadata.annotations.remove(ANNOTATION) else { return Ok(Self::default()) };
        let error = |fault| RecordError { fault, text: text.as_str().into() };
        let version = serde_json::from_str::<Versioned>(&text).map(|stored| stored.version);
        if let Some(newer) = version.ok().filter(|version| *version > VERSION) {
            return Err(error(RecordFault::Newer(newer)));
        }
        let stored: Stored<Vec<Entry>> = serde_json::from_str(&text).map_err(|_| error(RecordFault::Damaged))?;
        Ok(Self(stored.changes.into_iter().filter(|entry| entry.uid == metadata.uid).collect()))
    }

    pub fn unfinished(&self) -> Option<&Entry> {
        self.0.iter().rev().find(|entry| entry.is_unfinished())
    }

    /// Since when only this entry's memory values can have been running. A pod that is resized in place keeps the kills
    /// of its other sizes on record.
    pub fn quiet_since(&self, entry: &Entry) -> Timestamp {
        let overlaps =
            |later: &&Entry| {
                let fields = [Field::MemoryLimit, Field::MemoryRequest];
                entry.change.containers.iter().any(|own| {
                    fields.iter().any(|field| own.touches(*field) && later.change.touches(&own.name, *field))
                })
            };
        let later = self.0.iter().skip_while(|other| other.id != entry.id).skip(1).filter(overlaps);
        later.map(Entry::settled_at).fold(entry.at, Timestamp::max)
    }

    /// The last change in force that gave a field this value.
    pub fn that_set(&self, container: &str, field: Field, value: Option<Quantity>) -> Option<&ContainerChange> {
        let changes =
            self.0.iter().filter(|entry| entry.is_in_force()).filter_map(|entry| entry.change.container(container));
        changes.rev().find(|changed| changed.after.get(field) == Some(value))
    }

    /// Adds or replaces an entry. When the record is full, changes that can still be undone are the last to go.
    pub fn put(&mut self, entry: Entry) {
        match self.0.iter_mut().find(|known| known.id == entry.id) {
            Some(known) => *known = entry,
            None => self.0.push(entry),
        }
        if self.0.len() > MOST_ENTRIES {
            let older = &self.0[..MOST_ENTRIES / 2];
            self.0.remove(older.iter().position(|entry| !entry.is_undoable()).unwrap_or(0));
        }
    }

    pub fn write_into(&self, patch: &mut Value) {
        patch["metadata"]["annotations"][ANNOTATION] =
            json!(Stored { version: VERSION, changes: &self.0 }).to_string().into();
    }
}

impl Workload {
    /// A failed row, if its record cannot be read and may hold a change of this run.
    pub fn unreadable_record(&self, run: Option<&str>, verb: &str) -> Option<Row> {
        let error = self.record.as_ref().err().filter(|error| run.is_none_or(|run| error.mentions(run)))?;
        let outcome = Outcome::new(Status::Failed, format!("{} cannot be {verb}: {error}", self.reference()));
        Some(Row { outcome: Some(outcome.into()), ..Row::naming(&self.reference(), "") })
    }

    pub fn entry(&self, id: &str) -> Option<&Entry> {
        self.record.as_ref().ok()?.0.iter().find(|entry| entry.id == id)
    }

    pub fn unfinished_entry(&self) -> Option<&Entry> {
        self.record.as_ref().ok()?.unfinished()
    }
}
