//! Why a row was skipped or failed. Scripts depend on these names.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// In order from the most specific, which is the one that a row reports when several hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Skip {
    Hidden,
    OtherEnvironment,
    OtherNamespace,
    NotSelected,
    NotApproved,
    UnsupportedKind,
    NoRecommendation,
    NotFound,
    OptedOut,
    Critical,
    Operator,
    Gitops,
    FailedBefore,
    FailedElsewhere,
    AboveLimit,
    Stale,
    SmallChange,
    Paused,
    Unverifiable,
    ManualPromotion,
    NeedsRestart,
    OnDelete,
    PodErrors,
    RolloutInProgress,
    Degraded,
    Pdb,
    Recreate,
    Vpa,
    Hpa,
    LimitRange,
    Quota,
    Nodes,
    Heap,
    Usage,
    Gate,
    Qos,
    Downtime,
    Admission,
    NoValuesPath,
    NotInGit,
    AmbiguousSource,
}

impl Skip {
    /// Whether going ahead is possible at all.
    pub fn can_be_allowed(self) -> bool {
        use Skip::*;
        !matches!(
            self,
            OtherEnvironment
                | OtherNamespace
                | NotSelected
                | UnsupportedKind
                | NoRecommendation
                | NotFound
                | AboveLimit
                | NeedsRestart
                | NoValuesPath
                | NotInGit
                | AmbiguousSource
        )
    }

    /// The flag that would release rows skipped for this reason.
    pub fn release_flag(self) -> Option<String> {
        let flag = match self {
            Self::Recreate => "--resize-on-recreate",
            Self::Hpa => "--retarget-hpa",
            Self::Gitops => "--git DIR",
            Self::AmbiguousSource => "--git-source PATH",
            Self::AboveLimit => "--use-limits",
            Self::NeedsRestart => "--mode auto",
            // Somebody decided this, so going around them is not ours to suggest.
            Self::NotApproved => return None,
            _ => return self.allow_flag(),
        };
        Some(flag.to_owned())
    }

    pub fn allow_flag(self) -> Option<String> {
        self.can_be_allowed().then(|| format!("--allow {self}"))
    }
}

/// What happened to a pod, or to a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    #[serde(rename = "OOMKilled")]
    OomKilled,
    CrashLoopBackOff,
    ContainerExited,
    ImagePullBackOff,
    Unschedulable,
    LivenessFailed,
    FailedCreate,
    ResizeRefused,
    HpaRefused,
    Throttled,
    GateFailed,
    JobFailed,
    Aborted,
    Timeout,
    Interrupted,
    PodTerminated,
    CreateContainerConfigError,
    CreateContainerError,
    FailedMount,
    FailedCreatePodSandBox,
    NodeLost,
    ReadinessFailed,
    Initializing,
    Starting,
    NotReady,
    Running,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Reason {
    Skip(Skip),
    Failure(Cause),
}

/// Prints a unit variant as it is serialized, so that each name is written once.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, out)
            }
        }
    )*};
}
pub(crate) use display_as_serialized;

display_as_serialized!(Skip, Cause, Reason);
