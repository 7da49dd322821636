use serde_json::json;

use super::*;
use crate::cluster::Decode;
use crate::kinds::Revision;
use crate::model::Field;
use crate::testing::build;

/// Of two replicas, part of the way from the hash `old` to `new`.
fn rollout(strategy: &Value, status: Value) -> Workload {
    let template = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": 0.5}, "limits": {"cpu": 1}}}]}});
    let midway = json!({"observedGeneration": "2", "currentPodHash": "new", "stableRS": "old", "replicas": 2, "updatedReplicas": 1, "availableReplicas": 2});
    let manifest = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2, "strategy": strategy, "template": template}, "status": midway});
    Workload::one(Api::ROLLOUTS, build::<Value>(manifest, json!({"status": status})).to_string().as_bytes()).unwrap()
}

fn canary(step: Value) -> Value {
    json!({"canary": {"steps": [{"setWeight": 50}, step]}})
}

fn paused(reason: &str) -> Value {
    json!({"currentStepIndex": 1, "pauseConditions": [{"reason": reason}]})
}

#[test]
fn the_controllers_states_are_read() {
    let (timed, open) = (canary(json!({"pause": {"duration": "40s"}})), canary(json!({"pause": {}})));
    let (analysed, green) = (canary(json!({"analysis": {}})), json!({"blueGreen": {}}));
    let previewed = json!({"blueGreen": {"autoPromotionEnabled": false}});
    let promoted = |replicas| json!({"stableRS": "new", "replicas": replicas, "updatedReplicas": 2});
    for (case, strategy, status, is_done, wait) in [
        ("scaling its canary", &timed, json!({"currentStepIndex": 0}), false, None),
        ("in a timed pause", &timed, paused("CanaryPauseStep"), false, Some(Wait::ForStep)),
        ("in an open pause", &open, paused("CanaryPauseStep"), false, Some(Wait::ForPerson)),
        ("analysing", &analysed, json!({"currentStepIndex": 1}), false, Some(Wait::ForStep)),
        ("inconclusive", &analysed, paused("InconclusiveAnalysisRun"), false, Some(Wait::ForPerson)),
        ("all updated, and not promoted", &timed, json!({"updatedReplicas": 2}), false, None),
        ("promoted, with an old pod", &timed, promoted(3), false, None),
        ("promoted", &timed, promoted(2), true, None),
        (
            "yet to see its spec",
            &timed,
            json!({"observedGeneration": "1", "stableRS": "new", "updatedReplicas": 2}),
            false,
            None,
        ),
        ("previewing", &previewed, paused("BlueGreenPause"), false, Some(Wait::ForPerson)),
        ("previewing for a time", &green, paused("BlueGreenPause"), false, Some(Wait::ForStep)),
        ("switched, with its old pods kept", &green, promoted(4), true, None),
    ] {
        let workload = rollout(strategy, status);
        assert_eq!((workload.is_rolled_out(), workload.delivery.unwrap().wait), (is_done, wait), "{case}");
    }
}

#[test]
fn only_a_failed_analysis_counts_against_the_size() {
    let aborted = |rest| format!("RolloutAborted: Rollout aborted update to revision 2{rest}");
    for (message, has_reason, has_failed_analysis) in [
        ("CanaryPauseStep".to_owned(), false, false),
        (aborted(""), false, false),
        (
            aborted(
                ": Step-based analysis phase error/failed: Metric \"m\" assessed Failed due to failed (1) > failureLimit (0)",
            ),
            true,
            true,
        ),
        (
            aborted(
                ": Step-based analysis phase error/failed: Metric \"m\" assessed Error due to consecutiveErrors (5)",
            ),
            true,
            false,
        ),
    ] {
        let abort = rollout(&json!({}), json!({"abort": true, "message": message})).delivery.unwrap().abort.unwrap();
        assert_eq!((abort.reason.is_some(), abort.has_failed_analysis), (has_reason, has_failed_analysis), "{message}");
    }
}

#[test]
fn a_second_set_of_pods_needs_room_and_a_quantity_may_be_a_number() {
    for (strategy, surge) in
        [(json!({"canary": {}}), 1), (json!({"canary": {"trafficRouting": {}}}), 2), (json!({"blueGreen": {}}), 2)]
    {
        let workload = rollout(&strategy, json!({}));
        assert_eq!(workload.surge(), surge, "{strategy}");
        let sizes = workload.spec().resources_of("app").unwrap();
        assert_eq!([Field::CpuRequest, Field::CpuLimit].map(|field| sizes.milli(field)), [500, 1000]);
    }
}

#[test]
fn what_the_controller_adds_to_a_replica_set_is_no_change_to_the_template() {
    let hash_of_set = |hash: &str, annotations: Value, template: Value| {
        let labels = json!({HASH_LABEL: hash});
        let own = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app"}]}});
        let set = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"template": own}});
        build::<Revision>(set, json!({"spec": {"template": template}})).sizeless_hash
    };
    let apart_from = |key: &str| {
        let term = json!({"labelSelector": {"matchExpressions": [{"key": key, "operator": "In", "values": ["old"]}]}});
        json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
    };
    let (canary, none) = (json!({"metadata": {"labels": {"role": "canary"}}}), json!({}));
    let marks = json!({"rollout.argoproj.io/ephemeral-metadata": canary["metadata"].to_string()});
    let stable = hash_of_set("old", none.clone(), none.clone());
    for (case, annotations, template, is_alike) in [
        ("another hash", &none, none.clone(), true),
        ("the canary's labels", &marks, canary.clone(), true),
        ("the same label from a person", &none, canary.clone(), false),
        ("kept apart from the stable pods", &none, apart_from(HASH_LABEL), true),
        ("kept apart from other pods", &none, apart_from("app"), false),
    ] {
        assert_eq!(hash_of_set("new", annotations.clone(), template) == stable, is_alike, "{case}");
    }
}
