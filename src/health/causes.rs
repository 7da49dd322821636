//! Reasons to take a change back that no pod shows. The record stores each with its message.

use crate::cluster::ClusterError;
use crate::kinds::Abort;
use crate::model::{Cause, Change, Diagnosis, words};

pub fn stopped() -> Diagnosis {
    Diagnosis::new(Cause::Interrupted, "the run was stopped before the change was complete")
}

pub fn undone_by(run: &str) -> Diagnosis {
    Diagnosis::new(Cause::Interrupted, format!("run {run} undid it"))
}

pub fn api_error(reason: Cause, error: &ClusterError) -> Diagnosis {
    Diagnosis::new(reason, error.to_string())
}

pub fn workload_rewritten(rewrite: &Change) -> Diagnosis {
    Diagnosis::new(Cause::ResizeRefused, format!("an admission policy stored {}", rewrite.describe_as_substitution()))
}

/// For a pod or a ReplicaSet.
pub fn object_rewritten(name: &str, rewrite: &Change) -> Diagnosis {
    let message = format!("an admission policy gave {name} {}", rewrite.describe_as_substitution());
    Diagnosis::new(Cause::ResizeRefused, message)
}

pub fn canary_timed_out(pod: Option<&str>) -> Diagnosis {
    let subject = pod.map_or_else(|| "no pod was".to_owned(), |name| format!("pod {name} was not"));
    Diagnosis::new(Cause::Timeout, format!("{subject} seen ready at the new size in time"))
}

pub fn controller_timed_out() -> Diagnosis {
    Diagnosis::new(Cause::Timeout, "its controller did not take note of the resize in time")
}

pub fn no_current_revision() -> Diagnosis {
    Diagnosis::new(Cause::ResizeRefused, "its current ReplicaSet could not be found")
}

pub fn amid_another_change(cause: Diagnosis) -> Diagnosis {
    Diagnosis { message: format!("{}, after someone else also changed the template", cause.message), ..cause }
}

pub fn aborted(abort: &Abort) -> Diagnosis {
    let message = match &abort.reason {
        Some(reason) => format!("{} aborted the update ({})", abort.controller, words::excerpt(reason)),
        None => "someone aborted the update".to_owned(),
    };
    Diagnosis::new(Cause::Aborted, message)
}
