//! Admission policies on workloads and on pods, both those that are there to be asked and those that come later.

use crate::harness::proxy::{Fault, Proxy, Request};
use crate::harness::*;

const NOT_5M: &str = "variables.app.resources.requests.cpu != '5m'";

fn unlimited(name: &str) -> Manifest {
    deployment(name).serving().needs_40mi().app(json!({"resources": {"requests": {"memory": "64Mi"}, "limits": null}}))
}

fn limit_at_request(ns: &TestNamespace, when: &str) -> Policy {
    let limits = "{'memory': dyn(variables.app.resources).requests.memory}";
    Policy::setting(ns, "deployments", "variables.path + '/limits'", limits, when)
}

/// The policy comes into force after the run has asked, and before its first write.
fn arriving(ns: &TestNamespace, policy: Policy) -> Proxy {
    Proxy::before(ns, Request::is_write, move || drop(policy.install()))
}

#[test]
#[ignore = "needs a cluster"]
fn a_refused_patch_or_rollback_is_skipped_and_only_a_plain_dry_run_does_not_ask() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), deployment("older").app(json!({"resources": {"requests": {"cpu": "5m"}}}))]);
    let policy = Policy::requiring(&ns, "deployments", NOT_5M).install();
    let reading = Proxy::new(&ns, "apply", |_| Fault::None);
    reading.spawn(ns.applying(&["deploy/web app 5m keep"], "--dry-run")).finish().expect(&["WOULD APPLY"]);
    assert!(reading.requests().iter().all(|request| request.method == "GET"));
    for flags in ["--dry-run=server", ""] {
        ns.check(
            flags,
            &["deploy/web app 5m keep => SKIPPED admission", "deploy/older app 6m keep => SKIPPED admission"],
        )
        .row_says(0, &["refuse the patch", &policy.name])
        .row_says(1, &["refuse a rollback"]);
    }
    assert_eq!((ns.cpu("deploy/web"), ns.states("deploy/web").len()), ("10m".into(), 0));
    ns.check("--dry-run=server", &["deploy/web app 6m keep => WOULD APPLY"]);
    ns.check("--allow admission", &["deploy/web app 5m keep => FAILED", "deploy/older app 6m keep => APPLIED"]);
    ns.run("undo deploy/older").expect(&["SKIPPED admission"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_policy_that_would_add_a_limit_is_named_with_both_values() {
    let ns = TestNamespace::new();
    ns.start([unlimited("web"), deployment("limited")]);
    let policy = limit_at_request(&ns, "!has(variables.app.resources.limits)").install();
    let before = ns.pod_identities("web");
    ns.check("", &["deploy/web app keep 20Mi => SKIPPED admission", "deploy/limited app keep 12Mi => APPLIED"])
        .row_says(0, &[&format!("MutatingAdmissionPolicy {}", policy.name), "memory limit 20Mi in place of unset"]);
    assert_eq!((ns.pod_identities("web"), ns.states("deploy/web").len()), (before, 0));
}

#[test]
#[ignore = "needs a cluster"]
fn a_limit_that_came_with_our_patch_is_taken_back_even_after_a_crash() {
    for crashes in [false, true] {
        let ns = TestNamespace::new();
        ns.start([unlimited("web")]);
        let (before, rows) = (ns.template("deploy/web"), ["deploy/web app keep 20Mi"]);
        let mut policy = Some(limit_at_request(&ns, "dyn(variables.app.resources).requests.memory == '20Mi'"));
        let proxy = Proxy::new(&ns, "apply", move |request| {
            match policy.take_if(|_| request.is_write()).map(Policy::install) {
                Some(_) if crashes => Fault::Freeze { lands: true },
                _ => Fault::None,
            }
        });
        let ran = proxy.run_until_frozen(ns.applying(&rows, "")).unwrap_or_else(|| ns.apply(&rows, ""));
        ran.expect(&["FAILED - ROLLED BACK ResizeRefused"]).row_says(0, &["memory limit 20Mi in place of unset"]);
        assert_eq!(ns.template("deploy/web"), before);
        ns.settled("deploy/web");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_rewrite_is_told_from_an_edit_even_if_the_workload_was_scaled_since_the_crash() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let (rows, mut policy) = (["deploy/web app 5m keep"], Some(Policy::cpu_floor(&ns, "deployments")));
    let proxy =
        Proxy::new(&ns, "apply", move |request| match policy.take_if(|_| request.is_write()).map(Policy::install) {
            Some(_) => Fault::Freeze { lands: true },
            None => Fault::None,
        });
    assert!(proxy.run_until_frozen(ns.applying(&rows, "")).is_none());
    ns.patch("deploy/web", json!({"spec": {"replicas": 2}}));
    ns.apply(&rows, "").expect(&["SKIPPED admission"]).row_says(0, &["8m in place of 5m"]);
    assert_eq!((ns.cpu("deploy/web"), ns.states("deploy/web")), ("10m".into(), vec!["rolled-back".into()]));
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_that_admission_rewrites_is_not_called_complete() {
    let ns = TestNamespace::new();
    ns.start([unlimited("web")]);
    arriving(&ns, limit_at_request(&ns, "!has(variables.app.resources.limits)"))
        .spawn(ns.applying(&["deploy/web app keep 20Mi"], ""))
        .finish()
        .expect(&["FAILED - ROLLBACK INCOMPLETE ResizeRefused"])
        .row_says(0, &["memory limit 64Mi in place of unset"]);
    ns.settled("deploy/web");
}

#[test]
#[ignore = "needs a cluster"]
fn a_floor_on_the_workload_touches_no_pod_whether_it_is_there_or_arrives() {
    for (short, resource) in [("deploy/web", "deployments"), ("sts/web", "statefulsets")] {
        let ns = TestNamespace::new();
        ns.start([if resource == "deployments" { deployment("web") } else { stateful_set("web") }.replicas(2)]);
        let (pod_identities, spec) = (ns.pod_identities("web"), ns.get(short)["spec"].clone());
        let rows = [format!("{short} app 5m keep")];
        let late = arriving(&ns, Policy::cpu_floor(&ns, resource));
        let ran = late.spawn(ns.applying(&rows, "--mode auto")).finish();
        ran.expect(&["SKIPPED admission"]).row_says(0, &["CPU request 8m in place of 5m"]);
        for mode in ["auto", "in-place"] {
            ns.apply(&rows, &format!("--mode {mode}")).expect(&["SKIPPED admission"]);
        }
        assert_eq!((&ns.pod_identities("web"), &ns.get(short)["spec"]), (&pod_identities, &spec));
        assert!(ns.pods("web").iter().all(|pod| cpu_of(pod) == "10m"));
        ns.check("--mode in-place", &[&format!("{short} app 9m keep => APPLIED")]);
        let allowed = ns.check("--mode auto --allow admission", &[&format!("{short} app 5m keep => APPLIED")]);
        assert_eq!([&allowed.row(0)["after"]["cpuRequest"], &allowed.row(0)["method"]], ["8m", "rollout"]);
        ns.run(&format!("undo {short}")).expect(&["APPLIED"]);
        assert_eq!(ns.cpu(short), "9m");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_resize_in_place_must_leave_a_template_whose_pods_are_admitted() {
    let ns = TestNamespace::new();
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}});
    let db = stateful_set("db").app(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    ns.start([deployment("web"), db.replicas(0).spec(json!({"volumeClaimTemplates": [claim]}))]);
    // Quota is judged after the policies, so a full one hides nothing.
    ns.start([quota(json!({"requests.memory": "16Mi"}))]);
    let late = arriving(&ns, Policy::requiring(&ns, "pods", NOT_5M));
    late.spawn(ns.applying(&["deploy/web app 5m keep"], "--mode in-place"))
        .finish()
        .expect(&["FAILED - ROLLED BACK ResizeRefused"]);
    assert_eq!((ns.cpu("deploy/web").as_str(), cpu_of(&ns.pods("web")[0])), ("10m", "10m"));
    ns.check(
        "--mode auto --allow unverifiable",
        &["deploy/web app 5m keep => SKIPPED admission", "sts/db app 5m keep => SKIPPED admission"],
    )
    .row_says(0, &["refuse a new pod"])
    .row_says(1, &["refuse a new pod"]);
    ns.check("--mode in-place", &["deploy/web app 6m keep => APPLIED"]);
    ns.replaces_a_pod("deploy/web");
}

#[test]
#[ignore = "needs a cluster"]
fn a_policy_that_arrives_in_the_soak_is_seen_before_the_change_is_called_good() {
    for (mode, mutates) in [("rollout", true), ("in-place", true), ("in-place", false)] {
        let ns = TestNamespace::new();
        ns.start([deployment("web")]);
        let (pod_identities, spec) = (ns.pod_identities("web"), ns.get("deploy/web")["spec"].clone());
        let policy =
            if mutates { Policy::cpu_floor(&ns, "deployments") } else { Policy::requiring(&ns, "deployments", NOT_5M) };
        let (mut policy, mut has_written) = (Some(policy), false);
        let proxy = Proxy::new(&ns, "apply", move |request| {
            has_written |= request.is_write();
            policy.take_if(|_| has_written && request.is_dry_run()).map(Policy::install);
            Fault::None
        });
        let flags = format!("--mode {mode} --post-rollout-check-sec 1");
        let ran = proxy.spawn(ns.applying(&["deploy/web app 5m keep"], &flags)).finish();
        ran.expect(&["FAILED - ROLLED BACK ResizeRefused"]).row_says(0, &["has changed since the patch"]);
        assert_eq!((&ns.get("deploy/web")["spec"], cpu_of(&ns.pods("web")[0])), (&spec, "10m"));
        assert_eq!(ns.pod_identities("web") == pod_identities, mode == "in-place" && mutates);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn where_a_policy_rewrites_pods_the_figures_are_the_pods_own() {
    let ns = TestNamespace::new();
    Policy::setting(&ns, "pods", "variables.path + '/requests/cpu'", "'20m'", "true").install();
    ns.start([deployment("web").replicas(2)]);
    let freed = |ran: &Finished| ran.json["summary"]["freed"]["cores"].clone();
    assert_eq!(freed(&ns.check("--dry-run", &["deploy/web app 5m keep => WOULD APPLY"])), 0.0);
    ns.check("", &["deploy/web app 5m keep => SKIPPED admission"]).row_says(0, &["20m in place of 5m"]);
    ns.check("--mode in-place", &["deploy/web app keep 12Mi => APPLIED"]);

    let unasked = Proxy::forbidding_pods(&ns).spawn(ns.applying(&["deploy/web app 5m keep"], "")).finish();
    let allowed = ns.apply(&["deploy/web app 4m keep"], "--allow admission");
    for ran in [unasked, allowed] {
        let ran = ran.expect(&["APPLIED"]).row_says(0, &["Its pods get CPU request 20m"]);
        assert_eq!([&ran.row(0)["before"]["cpuRequest"], &ran.row(0)["after"]["cpuRequest"]], ["20m"; 2]);
        assert_eq!(freed(&ran), 0.0);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn without_proof_of_a_new_pod_auto_rolls_out_and_says_why() {
    let ns = TestNamespace::new();
    ns.start([deployment("web"), deployment("labelled"), deployment("guarded"), stateful_set("db")]);
    let proxy = Proxy::forbidding_pods(&ns);
    let unasked = |mode| proxy.spawn(ns.applying(&["deploy/web app 5m keep"], mode)).finish();
    unasked("--mode in-place").expect(&["SKIPPED needs-restart"]);
    assert_eq!(
        unasked("--mode auto").expect(&["APPLIED"]).row_says(0, &["may not create pods"]).row(0)["method"],
        "rollout"
    );

    let label = "'/spec/template/metadata/labels/team'";
    Policy::setting(&ns, "deployments", label, "'shop'", "true").only("labelled").install();
    for app in ["guarded", "db"] {
        Policy::requiring(
            &ns,
            "pods",
            "request.userInfo.username == 'admin' || request.userInfo.username.contains('kube-system')",
        )
        .only(app)
        .install();
    }
    let table = [
        "deploy/labelled app 5m keep => APPLIED",
        "deploy/guarded app 5m keep => APPLIED",
        "sts/db app 5m keep => SKIPPED admission",
    ];
    let ran =
        ns.check("--mode auto", &table).row_says(0, &["changes its template"]).row_says(2, &["might not come back"]);
    assert_eq!([&ran.row(0)["method"], &ran.row(1)["method"]], ["rollout"; 2]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_policy_that_is_newer_than_the_pods_must_not_spoil_the_rollback() {
    let ns = TestNamespace::new();
    ns.start([stateful_set("refused"), unlimited("tightened")]);
    Policy::requiring(&ns, "pods", "variables.app.resources.requests.cpu != '10m'").only("refused").install();
    Policy::setting(&ns, "pods", "variables.path + '/limits'", "{'memory': '64Mi'}", "true")
        .only("tightened")
        .install();
    ns.check(
        "",
        &["sts/refused app 5m keep => SKIPPED admission", "deploy/tightened app 5m keep => SKIPPED admission"],
    )
    .row_says(0, &["the pods of a rollback"])
    .row_says(1, &["64Mi in place of unset", "even in a rollback"]);
}
