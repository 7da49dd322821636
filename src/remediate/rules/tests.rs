use serde_json::{Value, json};

use super::*;
use crate::testing::{at, ended, pod, with_container};

#[test]
fn each_rule_takes_its_target_and_spares_the_look_alikes() {
    use Rule::*;
    let policy =
        Policy { older_than: Duration::from_secs(7200), failed_for: Duration::from_secs(300), ..Policy::default() };
    let backing_off = |restarts: u32| {
        with_container(json!({"restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}))
    };
    let after_a_long_run = json!({"terminated": {"exitCode": 1, "startedAt": at(-90_000), "finishedAt": at(0)}});
    let mut finished_part = with_container(json!({"restartCount": 9, "state": ended("Completed", 0, 0)}));
    finished_part["spec"] = json!({"restartPolicy": "OnFailure"});
    let failed = |reason: &str, age: i64| json!({"metadata": {"creationTimestamp": at(-age)}, "status": {"phase": "Failed", "reason": reason}});
    let old =
        |value: &str, age: i64| json!({"metadata": {"labels": {OLD_POD_LABEL: value}, "creationTimestamp": at(-age)}});
    let succeeded = |ago: i64| json!({"metadata": {"creationTimestamp": at(-90_000)}, "status": {"phase": "Succeeded", "containerStatuses": [{"state": ended("Completed", 0, -ago)}]}});
    let owned_by = |mut patch: Value, kind: &str| {
        patch["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": kind, "name": "x", "uid": "x", "controller": true}]);
        patch
    };
    let skip = |mut patch: Value, value: &str| {
        patch["metadata"]["annotations"] = json!({SKIP_ANNOTATION: value});
        patch
    };
    for (rule, patch, expected) in [
        (CrashLoop, backing_off(6), "remove"),
        (CrashLoop, backing_off(5), "none"),
        (CrashLoop, with_container(json!({"restartCount": 9, "lastState": ended("Error", 1, -5)})), "none"),
        (CrashLoop, with_container(json!({"restartCount": 9, "state": after_a_long_run})), "none"),
        (CrashLoop, finished_part, "none"),
        (CrashLoop, owned_by(backing_off(6), "Node"), "spare"),
        (CrashLoop, owned_by(backing_off(6), "Job"), "spare"),
        (CrashLoop, owned_by(backing_off(6), "StatefulSet"), "remove"),
        (CrashLoop, skip(backing_off(6), "true"), "spare"),
        (CrashLoop, skip(backing_off(6), "false"), "remove"),
        (OldPods, skip(old("true", 7200), "true"), "spare"),
        (FailedPods, skip(failed("OutOfcpu", 300), "true"), "spare"),
        (FailedPods, skip(failed("OutOfcpu", 299), "true"), "none"),
        (CompletedPods, skip(succeeded(7200), "true"), "spare"),
        (OldPods, old("true", 7200), "remove"),
        (OldPods, old("true", 7199), "wait"),
        (OldPods, old("false", 9000), "none"),
        (OldPods, owned_by(old("true", 9000), "Job"), "spare"),
        (FailedPods, failed("OutOfcpu", 300), "remove"),
        (FailedPods, failed("OUTOFMEMORY", 300), "remove"),
        (FailedPods, failed("OutOfcpu", 299), "wait"),
        (FailedPods, failed("Evicted", 300), "none"),
        (FailedPods, owned_by(failed("OutOfcpu", 300), "Job"), "spare"),
        (CompletedPods, succeeded(7200), "remove"),
        (CompletedPods, succeeded(60), "wait"),
    ] {
        let ruling = match judge(rule, &pod(patch.clone()), &policy, at(0)) {
            Some(Ruling::Remove(_)) => "remove",
            Some(Ruling::NotYet(..)) => "wait",
            Some(Ruling::Spare(_)) => "spare",
            None => "none",
        };
        assert_eq!(ruling, expected, "{rule} {patch}");
    }
}
