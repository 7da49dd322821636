//! What `remediate` did, or would do, about one object.

use serde::Serialize;

use super::Rule;
use crate::cluster::ClusterError;
use crate::model::{Diagnosis, display_as_serialized, words};
use crate::objects::Meta;
use crate::report::Tone;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Removed,
    #[serde(rename = "WOULD REMOVE")]
    WouldRemove,
    Waiting,
    Skipped,
    Failed,
}

display_as_serialized!(Status);

impl Status {
    pub fn tone(self) -> Tone {
        match self {
            Self::Removed | Self::WouldRemove => Tone::Good,
            Self::Waiting | Self::Skipped => Tone::Caution,
            Self::Failed => Tone::Bad,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Action {
    pub rule: Rule,
    pub namespace: String,
    pub kind: &'static str,
    pub name: String,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
    #[serde(skip)]
    pub uid: String,
    /// Carrying it out changes the cluster, if only by a stamp.
    #[serde(skip)]
    pub writes: bool,
}

impl Action {
    pub fn new(rule: Rule, object: &Meta, status: Status, detail: &str) -> Self {
        Self {
            rule,
            namespace: object.namespace.clone(),
            kind: if rule == Rule::OrphanPvcs { "PersistentVolumeClaim" } else { "Pod" },
            name: object.name.clone(),
            status,
            detail: words::sentence(detail),
            diagnosis: None,
            uid: object.uid.clone(),
            writes: matches!(status, Status::Removed | Status::WouldRemove),
        }
    }

    /// A rule that could not look at all.
    pub fn unread(rule: Rule, error: &ClusterError) -> Self {
        Self::new(
            rule,
            &Meta { name: "*".into(), namespace: "*".into(), ..Meta::default() },
            Status::Failed,
            &format!("{error}, so this rule removed nothing"),
        )
    }
}
