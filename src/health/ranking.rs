//! The diagnoses of a workload's pods, gathered by cause.

use std::cmp::Reverse;

use crate::model::{Cause, Diagnosis};

/// Lower is worse: what dies, what cannot start, what was taken away, what is not ready yet, what is well.
fn rank(diagnosis: &Diagnosis) -> u8 {
    use Cause::*;
    match diagnosis.reason {
        OomKilled => 0,
        ContainerExited if diagnosis.exit_code == Some(0) => 6,
        CrashLoopBackOff | ContainerExited | LivenessFailed => 1,
        ReadinessFailed => 3,
        PodTerminated => 4,
        Initializing | Starting | NotReady | Unknown => 5,
        Running => 7,
        _ => 2,
    }
}

/// One diagnosis of each cause, with the number of pods that share it.
pub fn worst_first(diagnoses: &[Diagnosis]) -> Vec<(&Diagnosis, usize)> {
    fn cause(one: &Diagnosis) -> impl PartialEq {
        (one.reason, &one.container, one.exit_code, &one.terminated_by)
    }
    let mut causes: Vec<(&Diagnosis, usize)> = Vec::new();
    for diagnosis in diagnoses {
        let pods = usize::from(diagnosis.pod.is_some());
        match causes.iter_mut().find(|(known, _)| cause(known) == cause(diagnosis)) {
            Some((_, count)) => *count += pods,
            None => causes.push((diagnosis, pods)),
        }
    }
    causes.sort_by_key(|(diagnosis, pods)| (rank(diagnosis), Reverse(*pods)));
    causes
}
