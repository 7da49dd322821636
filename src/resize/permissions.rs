//! What a transaction may need to do, so that a missing permission is found before anything is changed.

use crate::cluster::{Api, Permission};
use crate::model::{Kind, WorkloadRef};

pub fn to_change(target: &WorkloadRef, in_place: bool, retargets_hpa: bool) -> Vec<Permission> {
    let on = |api: Api| api.within(&target.namespace);
    let (own, revisions) = (Api::for_kind(target.kind), Api::for_revisions(target.kind));
    let mut needed = vec![("get", on(own)), ("patch", on(own))];
    if target.kind != Kind::CronJob {
        needed.extend(
            [own, revisions, Api::PODS, Api::EVENTS]
                .into_iter()
                .flat_map(|api| [("list", on(api)), ("watch", on(api))]),
        );
    }
    let resizes_pods = in_place && matches!(target.kind, Kind::Deployment | Kind::StatefulSet);
    if resizes_pods {
        needed.extend([("get", on(Api::PODS)), ("patch", on(Api::PODS).subresource("resize"))]);
    }
    match target.kind {
        Kind::Deployment if resizes_pods => needed.extend(["patch", "delete"].map(|verb| (verb, on(revisions)))),
        // Deleting is for the stuck pod of a rollback, and patching for the revision label.
        Kind::StatefulSet => {
            needed.extend([("delete", on(Api::PODS))].into_iter().chain(resizes_pods.then(|| ("patch", on(Api::PODS)))))
        }
        _ => {}
    }
    if retargets_hpa {
        needed.extend(["get", "patch"].map(|verb| (verb, on(Api::HPAS))));
    }
    needed
}
