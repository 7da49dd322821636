//! Whether the workload is ours to change.

use super::{Case, Finding, Findings, known, one};
use crate::gitops::Manager;
use crate::model::Skip;
use crate::objects::Meta;

pub const SKIP_ANNOTATION: &str = "k8s-rightsizer/skip";

pub fn opts_out(meta: &Meta) -> bool {
    meta.annotation(SKIP_ANNOTATION).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

pub fn opted_out(case: &Case) -> Findings {
    let subject = if opts_out(&case.workload.metadata) {
        Some("the workload")
    } else {
        known(&case.facts.namespace.itself)?
            .iter()
            .any(|namespace| opts_out(&namespace.metadata))
            .then_some("its namespace")
    };
    one(subject
        .map(|subject| Finding::skip(Skip::OptedOut, format!("{subject} carries the annotation {SKIP_ANNOTATION}"))))
}

pub fn critical(case: &Case) -> Findings {
    let (workload, spec) = (case.workload, case.workload.spec());
    let is_node_agent = workload.kind.runs_on_every_node;
    let mut host_paths = spec.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
    let why = if matches!(spec.priority_class_name.as_str(), "system-node-critical" | "system-cluster-critical") {
        Some(format!("it runs at priority {}", spec.priority_class_name))
    } else if is_node_agent && host_paths.any(|host| host.path.contains("/cni/net.d") || host.path.contains("/cni/bin"))
    {
        Some("it installs a network plugin on its nodes".to_owned())
    } else {
        (is_node_agent && spec.host_network && workload.metadata.namespace == "kube-system")
            .then(|| "it runs on the host network in kube-system".to_owned())
    };
    one(why.map(|why| Finding::skip(Skip::Critical, format!("{why}, so a bad size could break what a rollback needs"))))
}

pub fn operator(case: &Case) -> Findings {
    let meta = &case.workload.metadata;
    // Some operators leave out the controller flag, but so do owners that only group objects.
    let maybe = || {
        meta.owner_references
            .first()
            .map(|owner| Finding::note(format!("{} {} owns it, and may set its values again", owner.kind, owner.name)))
    };
    let surely = meta.controller().map(|owner| {
        Finding::skip(Skip::Operator, format!("{} {} controls it and would undo the change", owner.kind, owner.name))
            .advising("set the values there")
    });
    // Not `gitops`, whose cure is a patch: an add-on has no repository to commit one to.
    let addon = Manager::is_reconciled_addon(meta).then(|| {
        Finding::skip(Skip::Operator, "the cluster's add-on manager would undo the change")
            .advising("size it through the provider's add-on settings")
    });
    let eks = Manager::is_eks_addon(meta).then(|| {
        Finding::note(
            "it is an EKS add-on, whose next update may restore its values, so set them in its configuration too",
        )
    });
    one(surely.or(addon).or(eks).or_else(maybe))
}

pub fn gitops(case: &Case) -> Findings {
    let meta = &case.workload.metadata;
    let reverts = |manager| {
        Finding::skip(Skip::Gitops, format!("{manager} would revert the change"))
            .advising("make it in Git with --git DIR, or write patches with --emit-patches")
    };
    let restores = |release| {
        Finding::fact(format!(
            "the next upgrade of Helm release {release} will restore the chart's values, so change them there too"
        ))
    };
    one(Manager::of(meta)
        .map(reverts)
        .or_else(|| Manager::helm_release(meta).map(restores))
        .filter(|_| !case.settings.goes_through_git()))
}
