//! The result of one row. Totals, the exit code and every report derive from these.

use serde::Serialize;

use super::{Amount, Cause, Edits, Reason, Resources, Skip, display_as_serialized};
use crate::policy::Adjusted;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Applied,
    #[serde(rename = "WOULD APPLY")]
    WouldApply,
    Written,
    #[serde(rename = "WOULD WRITE")]
    WouldWrite,
    Valid,
    Live,
    Unchanged,
    Skipped,
    Unverified,
    #[serde(rename = "NOT LIVE")]
    NotLive,
    Unhealthy,
    Invalid,
    Failed,
    #[serde(rename = "FAILED - ROLLED BACK")]
    RolledBack,
    Superseded,
    #[default]
    #[serde(rename = "NOT STARTED")]
    NotStarted,
    #[serde(rename = "FAILED - ROLLBACK INCOMPLETE")]
    RollbackIncomplete,
}

impl Status {
    pub const ALL: [Self; 17] = [
        Self::Applied,
        Self::WouldApply,
        Self::Written,
        Self::WouldWrite,
        Self::Valid,
        Self::Live,
        Self::Unchanged,
        Self::Skipped,
        Self::Unverified,
        Self::NotLive,
        Self::Unhealthy,
        Self::Invalid,
        Self::Failed,
        Self::RolledBack,
        Self::Superseded,
        Self::NotStarted,
        Self::RollbackIncomplete,
    ];
}

/// How new values reach the pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    Rollout,
    InPlace,
}

display_as_serialized!(Status, Method);

/// Why a pod stopped, or cannot start.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub reason: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<i128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminated_by: Option<String>,
    /// A clause in lower case with no full stop, so that it can open or join a sentence.
    #[serde(serialize_with = "super::words::serialize_sentence")]
    pub message: String,
}

impl Diagnosis {
    pub fn new(reason: Cause, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            reason,
            pod: None,
            container: None,
            exit_code: None,
            memory_limit_bytes: None,
            terminated_by: None,
            message,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Note {
    pub kind: NoteKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoteKind {
    /// True only while the change stands.
    Forecast,
    /// True whatever becomes of the change.
    Fact,
    /// What admission gives the pods. One that was seen replaces one that was foreseen.
    Rewrite,
}

impl Note {
    pub fn new(kind: NoteKind, clause: impl AsRef<str>) -> Self {
        Self { kind, text: super::words::sentence(clause.as_ref()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub status: Status,
    pub reason: Option<Reason>,
    pub detail: String,
    pub notes: Vec<Note>,
    /// Checks that could not look, as clauses such as `usage: there is no metrics API`. The summary gives each once.
    pub unchecked: Vec<String>,
    /// Set where a policy made the target differ from the sheet's.
    pub adjusted: Option<Box<Adjusted>>,
    pub before: Option<Resources>,
    /// What the container holds now, or would hold after a dry run's change. `None` when we did not see it.
    pub after: Option<Resources>,
    /// Boxed, since few rows have one and every row would pay for its room.
    pub diagnosis: Option<Box<Diagnosis>>,
    /// Requests that the row frees across all replicas if it is applied.
    pub frees: Amount,
    pub method: Option<Method>,
    /// Pods of the workload that the change replaces.
    pub restarts: Option<u32>,
    /// Those of `restarts` that `--mode auto` would spare.
    pub avoidable_restarts: u32,
    /// It is skipped, and `--mode auto` would resize it in place.
    pub could_resize_in_place: bool,
    /// It is skipped, and `--surge-under-pdb` would roll it out.
    pub could_surge: bool,
    /// It is skipped, and that leaves in place the values that the user wanted gone.
    pub is_blocked_undo: bool,
    /// It is not live because someone has changed it since, as they may.
    pub is_expected: bool,
    /// Shares its rollout with an earlier row, which carries the restarts in totals.
    pub shares_rollout: bool,
    pub seconds: Option<f64>,
    /// The earlier run whose change this finished, and under which it stays recorded.
    pub resumed_run: Option<String>,
    /// What changes in a checkout, and the files that are edited for it.
    pub edit: Option<Box<str>>,
    pub files: Box<[String]>,
}

impl Outcome {
    pub fn new(status: Status, detail: impl AsRef<str>) -> Self {
        Self { status, detail: super::words::sentence(detail.as_ref()), ..Self::default() }
    }

    pub fn skipped(skip: Skip, detail: impl AsRef<str>) -> Self {
        Self { reason: Some(Reason::Skip(skip)), ..Self::new(Status::Skipped, detail) }
    }

    pub fn failed(status: Status, diagnosis: Diagnosis, detail: impl AsRef<str>) -> Self {
        Self {
            reason: Some(Reason::Failure(diagnosis.reason)),
            diagnosis: Some(Box::new(diagnosis)),
            ..Self::new(status, detail)
        }
    }

    /// The values are set, and the pods fail. `remark` follows the cause.
    pub fn unhealthy(cause: &Diagnosis, remark: &str) -> Self {
        Self::failed(Status::Unhealthy, cause.clone(), format!("the values are set, but {}{remark}", cause.message))
    }

    pub fn skip(&self) -> Option<Skip> {
        match (self.status, self.reason) {
            (Status::Skipped, Some(Reason::Skip(skip))) => Some(skip),
            _ => None,
        }
    }

    /// Where later runs will take the values that a step cap held back.
    pub fn final_target(&self) -> Option<&Edits> {
        self.adjusted.as_ref().map(|adjusted| &adjusted.final_target).filter(|values| !values.is_empty())
    }

    pub fn exit_code(&self) -> u8 {
        use Status::*;
        match self.status {
            Skipped if self.is_blocked_undo => 1,
            NotLive if self.is_expected => 0,
            // Old values that are written back still have to be merged.
            Written | WouldWrite if self.diagnosis.is_some() => 1,
            Applied | WouldApply | Written | WouldWrite | Valid | Live | Unchanged | Skipped => 0,
            // A skip as the reason means that the user allowed a change that cannot be watched.
            Unverified if matches!(self.reason, Some(Reason::Skip(_))) => 0,
            RollbackIncomplete => 3,
            _ => 1,
        }
    }
}
