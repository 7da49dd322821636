//! What would release a skipped row, for a reader who does not know the flags.

use crate::model::Skip;
use crate::report::summary::Tally;

pub fn describe(skip: Skip, tally: &Tally) -> String {
    let flags = tally.cure(skip);
    match (advice(skip).filter(|_| !tally.is_undo), flags) {
        (Some(advice), Some(flags)) => format!("{advice}, or run with {flags}"),
        (Some(advice), None) => advice.to_owned(),
        (None, Some(flags)) => format!("Run with {flags}"),
        (None, None) => String::new(),
    }
}

/// The cure that needs no flag. docs/reasons.md has each at length.
fn advice(skip: Skip) -> Option<&'static str> {
    use Skip::*;
    Some(match skip {
        Hidden => "Unhide the row",
        NotApproved => "Have the row approved",
        UnsupportedKind => "Resize it by its own means",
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
        Pdb | Downtime => "Add a replica",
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
