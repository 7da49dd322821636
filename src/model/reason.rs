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

    /// The cure that needs no flag. docs/reasons.md has each at length.
    pub fn advice(self) -> Option<&'static str> {
        use Skip::*;
        Some(match self {
            Hidden => "Unhide the row",
            NotApproved => "Have the row approved",
            UnsupportedKind => "Resize it by its own means",
            NoRecommendation => "Fill one in",
            NotFound => "Correct the name, or remove the row",
            OptedOut => "Remove its k8s-rightsizer/skip annotation",
            Critical => "Change it with someone watching",
            Operator => "Set the values in its operator's settings",
            Gitops => "Change it in Git",
            FailedBefore | FailedElsewhere | Admission => "Recommend other values",
            Stale => "Refresh the recommendation",
            Paused => "Resume its rollout",
            PodErrors => "Fix its failing pods",
            RolloutInProgress | Degraded => "Try again once it is healthy",
            Pdb => "Add a replica, or loosen the budget",
            Downtime => "Add a replica",
            Vpa => "Set its VerticalPodAutoscaler to Off",
            LimitRange => "Change the values or the LimitRange",
            Quota => "Raise the quota",
            Nodes => "Add nodes",
            Heap => "Lower the heap first",
            Usage => "Recommend more memory",
            Gate => "Fix what its gate reports",
            ManualPromotion => "Have someone ready to promote it",
            Qos => "Lower the limits with the requests",
            NoValuesPath => "Give the row a Values Path",
            NotInGit => "Use the checkout that deploys it",
            AmbiguousSource => "Give it an overlay or values of its own",
            _ => return None,
        })
    }

    /// The row is for another run, so this one holds nothing back by leaving it out.
    pub fn is_out_of_scope(self) -> bool {
        matches!(self, Self::OtherEnvironment | Self::OtherNamespace | Self::NotSelected)
    }

    /// Ends a clause about this skip with what to do.
    pub fn advised(self, clause: &str) -> String {
        let advice = self.advice().map(|advice| advice[..1].to_lowercase() + &advice[1..]);
        let advice = advice.or_else(|| Some(format!("see {}", self.release_flag()?)));
        match advice {
            Some(advice) => format!("{}; {advice}", clause.trim_end_matches('.')),
            None => clause.to_owned(),
        }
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
