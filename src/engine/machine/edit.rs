//! Writes to the workload.
//!
//! The record in its annotation is the truth about a transaction. Each edit reads the record in the same version that
//! it writes, so it may be repeated after a crash, or raced by a second run, without harm.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kinds::Workload;
use crate::model::{Change, Method};
use crate::objects::Pod;
use crate::record::{Entry, Expected, Failure, Hold, Record, State, set_rolling_update};

#[derive(Debug)]
pub enum Edit {
    /// The entry and, for a rollout, the new values, in one patch. Declined if the workload is not as it was checked.
    Begin {
        checked: Arc<Workload>,
        undone: Vec<String>,
        pods: Vec<Arc<Pod>>,
    },
    /// The new values of a rollout that had to wait for its HPA.
    PatchStaged,
    /// These three are steps in place, forwards while the entry is `Pending` and back while it is `RollingBack`.
    Hold(State),
    PatchTemplate(State),
    ReleaseHold(State),
    /// Turns an undo that could not be made in place into a rollout.
    RollOutInstead,
    BeginRollback(Failure, Method),
    /// With no partition, a StatefulSet's controller makes a low ordinal again from the revision that is being left.
    SetZeroPartition,
    ClearBlame,
    Close {
        from: State,
        to: State,
        at: Timestamp,
    },
    /// Keeps `helm upgrade` and `kubectl apply --server-side` working.
    ReturnFields,
}

#[derive(Debug)]
pub struct Update {
    pub edit: Edit,
    /// Our own copy.
    pub entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StrategyEdit {
    Impose(Hold),
    Release(Hold),
    SetZeroPartition,
    RemovePartition,
}

/// What an edit makes of one version of the workload.
#[derive(Clone, Debug)]
pub struct Draft {
    pub entry: Entry,
    pub sizes: Change,
    pub strategy: Vec<StrategyEdit>,
    pub record: Option<Record>,
    pub managed_fields: Option<Value>,
    /// What the patch should leave. `None` when there is nothing to send.
    pub expected: Option<Expected>,
}

impl Update {
    pub fn draft(&self, workload: &Workload) -> Draft {
        // `kubectl replace` erases the record, and then our own copy is the best there is.
        let stored = workload.entry(&self.entry.id);
        let mut entry = Entry { change: self.entry.change.clone(), ..stored.unwrap_or(&self.entry).clone() };
        // Either copy may know of a policy's rewrite that the other does not.
        stored.inspect(|stored| entry.change.extend(&workload.live_part(&stored.change)));
        let (sizes, strategy) = (Change::default(), Vec::new());
        let mut draft = Draft { entry, sizes, strategy, record: None, managed_fields: None, expected: None };
        match &self.edit {
            Edit::Begin { checked, undone, pods } => {
                if is_as_checked(workload, checked, &draft.entry) {
                    draft.begin(workload, undone, pods);
                }
            }
            Edit::ReturnFields => {
                draft.managed_fields = draft.entry.owners.give_back(&workload.metadata);
                draft.expected = draft.managed_fields.as_ref().map(|_| draft.expect(workload));
            }
            edit => {
                draft.apply(edit, workload);
                let record =
                    workload.record.as_deref().ok().filter(|_| stored != Some(&draft.entry) || draft.changes_spec());
                if record.is_some() || draft.changes_spec() {
                    draft.store_in(record.cloned(), workload);
                }
            }
        }
        draft
    }
}

/// Only its status may have moved since the checks, and not for the worse.
fn is_as_checked(workload: &Workload, checked: &Workload, entry: &Entry) -> bool {
    let has_degraded = checked.is_fully_available() && !workload.is_fully_available() && entry.undoes.is_none();
    let record = workload.record.as_ref().ok().filter(|record| record.unfinished().is_none());
    workload.metadata.generation == checked.metadata.generation
        && !has_degraded
        && record.is_some_and(|record| Some(record) == checked.record.as_ref().ok())
}

/// The entry's change, in the direction that it has in this state.
pub fn goal_of(entry: &Entry, state: State) -> Change {
    if state == State::RollingBack { entry.change.reversed() } else { entry.change.clone() }
}

/// Old values in a template that we have already moved are someone else's doing.
pub fn may_move(workload: &Workload, entry: &Entry, state: State) -> bool {
    workload.spec().holds(&goal_of(entry, state).reversed()) && !(state == State::Pending && entry.moved)
}

pub fn needs_hold_to_reverse(workload: &Workload, entry: &Entry) -> bool {
    reverses_in_place(workload, entry) && !workload.spec().holds(&workload.revert_of(&entry.change))
}

/// In place only while nobody else has touched the values: their edit rolls the pods anyway.
pub fn reverses_in_place(workload: &Workload, entry: &Entry) -> bool {
    let spec = workload.spec();
    entry.method == Method::InPlace && (spec.holds(&entry.change) || spec.holds(&entry.change.reversed()))
}

impl Draft {
    fn begin(&mut self, workload: &Workload, undone: &[String], pods: &[Arc<Pod>]) {
        if !self.entry.is_before_template() {
            self.sizes = self.entry.change.clone();
        }
        self.entry.note_owners(workload);
        self.entry.note_failing_containers(workload, pods);
        let mut record = workload.record.as_deref().cloned().unwrap_or_default();
        for earlier in record.0.iter_mut().filter(|earlier| earlier.is_in_force()) {
            // The evidence goes with the pods that this change replaces.
            earlier.failure = earlier.late_oom_kill(pods).or(earlier.failure.take());
            if undone.contains(&earlier.id) {
                earlier.state = State::Undone;
            }
        }
        self.store_in(Some(record), workload);
    }

    fn apply(&mut self, edit: &Edit, workload: &Workload) {
        let state = self.entry.state;
        let goal = goal_of(&self.entry, state);
        let (is_unmoved, may_move) = (workload.spec().holds(&goal.reversed()), may_move(workload, &self.entry, state));
        match edit {
            Edit::PatchStaged if state == State::Pending && self.entry.staged => {
                self.entry.staged = false;
                if is_unmoved {
                    self.sizes = goal;
                }
            }
            Edit::Hold(wanted) if state == *wanted && may_move && self.entry.hold.is_none() => {
                self.impose_hold(workload)
            }
            Edit::PatchTemplate(wanted) if state == *wanted && may_move => {
                (self.sizes, self.entry.moved) = (goal, true);
                self.impose_hold(workload);
            }
            Edit::ReleaseHold(wanted) if state == *wanted => {
                // A rollback that could not take its steps still has to happen, and is then a rollout.
                if state == State::RollingBack {
                    self.sizes = workload.revert_of(&self.entry.change);
                } else if self.entry.undoes.is_none() {
                    // Saves a write. On the way back, nothing is added that could get the release refused.
                    self.managed_fields = self.entry.owners.give_back(&workload.metadata);
                }
                self.release_hold();
            }
            Edit::RollOutInstead if self.entry.method == Method::InPlace && is_unmoved => {
                (self.entry.method, self.sizes) = (Method::Rollout, goal);
                self.release_hold();
            }
            Edit::BeginRollback(failure, method)
                if !matches!(state, State::RolledBack | State::Superseded | State::Undone) =>
            {
                self.begin_rollback(workload, failure, *method);
            }
            Edit::SetZeroPartition if workload.lacks_a_partition() => {
                self.entry.zero_partition = true;
                self.strategy.push(StrategyEdit::SetZeroPartition);
            }
            Edit::ClearBlame => self.entry.failure.iter_mut().for_each(|failure| failure.blamed = false),
            Edit::Close { from, to, at } if state == *from => {
                self.entry.ended = (*to == State::RolledBack).then_some(*at);
                (self.entry.state, self.entry.staged) = (*to, false);
                self.release_hold();
                if std::mem::take(&mut self.entry.zero_partition) && workload.partition() == 0 {
                    self.strategy.push(StrategyEdit::RemovePartition);
                }
            }
            _ => {}
        }
    }

    /// In place this write brings the hold, so that no pod is replaced if admission rewrites it.
    fn begin_rollback(&mut self, workload: &Workload, failure: &Failure, method: Method) {
        self.entry.state = State::RollingBack;
        // One that was only noted, when a later change replaced its pods, gives way to the one that is acted on.
        self.entry.failure.take_if(|noted| failure.late && !noted.late);
        self.entry.failure.get_or_insert_with(|| failure.clone());
        // An earlier attempt may have landed unanswered, with our values rewritten by a policy.
        let rewrite = self.entry.unanswered_rewrite(workload);
        if workload.spec().with(&rewrite.reversed()).holds(&self.entry.change) {
            self.entry.change.extend(&rewrite);
        }
        let back = workload.revert_of(&self.entry.change);
        if method == Method::Rollout || !reverses_in_place(workload, &self.entry) {
            self.sizes = back;
            self.release_hold();
        } else if needs_hold_to_reverse(workload, &self.entry) {
            self.impose_hold(workload);
            // A revision that owns its pods has to be patched before the template is.
            if !workload.kind.revisions_own_pods() {
                self.sizes = back;
            }
        }
    }

    /// A partition is set anew each time, since the set may have been scaled.
    fn impose_hold(&mut self, workload: &Workload) {
        if let Some(hold) = Hold::needed_by(workload) {
            self.entry.hold.get_or_insert(hold);
            self.strategy.push(StrategyEdit::Impose(hold));
        }
    }

    fn release_hold(&mut self) {
        self.strategy.extend(self.entry.hold.take().map(StrategyEdit::Release));
    }

    fn changes_spec(&self) -> bool {
        !self.sizes.is_empty() || !self.strategy.is_empty()
    }

    /// `record` is `None` where the workload's cannot be read, and so is left as it is.
    fn store_in(&mut self, record: Option<Record>, workload: &Workload) {
        if self.changes_spec() {
            self.entry.note_owners(workload);
        }
        self.record = record;
        self.expected = Some(self.expect(workload));
        self.entry.expected = self.expected.clone().filter(|_| self.entry.is_unfinished());
        self.record.iter_mut().for_each(|record| record.put(self.entry.clone()));
    }

    fn expect(&self, workload: &Workload) -> Expected {
        let raises_generation = !workload.spec().holds(&self.sizes)
            || !self.strategy.is_empty()
            || self.record.is_some() && workload.stored_kind().annotations_raise_generation;
        Expected::after(workload, &self.sizes, workload.metadata.generation + i64::from(raises_generation))
    }

    pub fn patch(&self, workload: &Workload) -> Option<Value> {
        self.expected.as_ref()?;
        let mut patch = self.managed_fields.clone().unwrap_or_else(|| workload.patch_for(&self.sizes));
        for edit in &self.strategy {
            match edit {
                StrategyEdit::Impose(hold) => hold.impose(workload, &mut patch),
                StrategyEdit::Release(hold) => hold.release(workload, &mut patch),
                StrategyEdit::SetZeroPartition => set_rolling_update(&mut patch, json!({"partition": 0})),
                StrategyEdit::RemovePartition => set_rolling_update(&mut patch, Value::Null),
            }
        }
        self.record.iter().for_each(|record| record.write_into(&mut patch));
        Some(workload.to_wire(patch))
    }
}
