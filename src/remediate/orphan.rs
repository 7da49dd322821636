//! The proof that a claim is orphaned, and its clock. Deleting one destroys data, so any doubt spares it.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::objects::{Claim, Meta, Named, Object, PersistentVolume, Selector, Template, Volume};
use crate::plan::checks::{SKIP_ANNOTATION, opts_out};

pub const FIRST_SEEN: &str = "k8s-rightsizer/orphaned-since";
pub const LAST_SEEN: &str = "k8s-rightsizer/orphan-last-seen";
/// After this long with no sighting, the claim may have been used meanwhile.
const LONGEST_GAP: SignedDuration = SignedDuration::from_hours(48);

/// How Helm, Flux and Config Sync are told never to delete an object.
const KEEP_MARKS: [(&str, &str); 5] = [
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
    ("client.lifecycle.config.k8s.io/deletion", "detach"),
];
const ARGO_CD_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// `confirm` asks for a person's consent, which we do not have.
const ARGO_CD_KEEPS: [&str; 4] = ["Delete=false", "Prune=false", "Delete=confirm", "Prune=confirm"];

/// A pod, or anything built in that holds a pod template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub metadata: Meta,
    spec: UserSpec,
    template: Option<Box<Template>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UserSpec {
    volumes: Vec<Volume>,
    template: Option<Box<Template>>,
    job_template: Option<Box<User>>,
    pod_management_policy: Option<String>,
    volume_claim_templates: Vec<Named>,
    selector: serde_json::Value,
}

impl Object for User {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn trim(&mut self) {
        self.metadata.managed_fields = Vec::new();
    }
}

impl User {
    pub fn mounts(&self, claim: &str) -> bool {
        let in_templates =
            [&self.template, &self.spec.template].into_iter().flatten().flat_map(|template| &template.spec.volumes);
        in_templates.chain(&self.spec.volumes).any(|volume| volume.is_claim(claim))
            || self.spec.job_template.as_ref().is_some_and(|job| job.mounts(claim))
    }

    /// At any ordinal, since a scaled-down set keeps its claims on purpose. A set that was made again with other
    /// claim templates is known by its labels.
    pub fn could_own(&self, claim: &Meta) -> bool {
        let template = without_ordinal(&claim.name)
            .and_then(|stem| stem.strip_suffix(self.metadata.name.as_str())?.strip_suffix('-'));
        let has_its_labels =
            || Selector::deserialize(&self.spec.selector).is_ok_and(|selector| selector.matches(&claim.labels));
        let is_its_template =
            |name: &str| self.spec.volume_claim_templates.iter().any(|template| template.metadata.name == name);
        self.spec.pod_management_policy.is_some()
            && template.is_some_and(|name| is_its_template(name) || has_its_labels())
    }
}

fn without_ordinal(name: &str) -> Option<&str> {
    name.rsplit_once('-')
        .filter(|(stem, ordinal)| stem.contains('-') && ordinal.parse::<u32>().is_ok())
        .map(|(stem, _)| stem)
}

fn keep_mark(meta: &Meta) -> Option<String> {
    let mut options = meta.annotation(ARGO_CD_OPTIONS).unwrap_or_default().split(',').map(str::trim);
    let for_argo_cd = options.find(|option| ARGO_CD_KEEPS.iter().any(|keep| keep.eq_ignore_ascii_case(option)));
    let mark = KEEP_MARKS.into_iter().find(|(key, value)| meta.is_marked(key, value));
    mark.or(for_argo_cd.map(|option| (ARGO_CD_OPTIONS, option))).map(|(key, value)| format!("{key}: {value}"))
}

impl Claim {
    /// A claim that a person made may have the very same name, but not this author. An ephemeral volume's has the
    /// author, but not the labels of a set's selector.
    pub fn could_be_orphan(&self) -> bool {
        let meta = &self.metadata;
        self.was_made_by_controller()
            && !meta.labels.is_empty()
            && without_ordinal(&meta.name).is_some()
            && meta.owner_references.is_empty()
            && !meta.is_terminating()
    }

    pub fn is_stamped(&self) -> bool {
        self.metadata.annotation(FIRST_SEEN).is_some() || self.metadata.annotation(LAST_SEEN).is_some()
    }

    fn stamp(&self, key: &str) -> Option<Timestamp> {
        self.metadata.annotation(key)?.parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// Not an orphan.
    Wanted(String),
    /// An orphan that is not ours to delete.
    Protected(String),
    Orphaned {
        since: Timestamp,
        due: Timestamp,
        is_first_sighting: bool,
    },
}

/// `users` are those of the claim's namespace, `claims` all that we can see, and `volume` is the claim's own if it has one.
pub fn standing(
    claim: &Claim,
    users: &[Arc<User>],
    claims: &[Arc<Claim>],
    volume: Option<&PersistentVolume>,
    unused_for: Duration,
    now: Timestamp,
) -> Standing {
    let meta = &claim.metadata;
    if let Some(user) = users.iter().find(|user| user.could_own(meta) || user.mounts(&meta.name)) {
        return Standing::Wanted(format!("{} uses it", user.metadata.name));
    }
    if !claim.could_be_orphan() {
        return Standing::Wanted("it has an owner, or was not made by a StatefulSet".into());
    }
    if opts_out(meta) {
        return Standing::Protected(format!("it carries the annotation {SKIP_ANNOTATION}"));
    }
    if let Some(mark) = keep_mark(meta) {
        return Standing::Protected(format!("it is marked {mark}"));
    }
    if let Some(Meta { namespace, name, .. }) = claims.iter().find(|one| one.is_clone_of(meta)).map(|one| one.meta()) {
        return Standing::Protected(format!("claim {namespace}/{name} names it as its data source"));
    }
    if volume.is_some_and(PersistentVolume::is_retained) {
        return Standing::Protected(format!("its volume {} has the reclaim policy Retain", claim.spec.volume_name));
    }
    // A stamp from before the claim existed was copied along with its manifest.
    let is_unbroken = |(first, last): &(Timestamp, Timestamp)| {
        first <= last
            && *last <= now
            && now.duration_since(*last) <= LONGEST_GAP
            && Some(*first) >= meta.creation_timestamp
    };
    let running = claim.stamp(FIRST_SEEN).zip(claim.stamp(LAST_SEEN)).filter(is_unbroken);
    let since = running.map_or(now, |(first, _)| first);
    Standing::Orphaned {
        since,
        due: since.checked_add(unused_for).unwrap_or(Timestamp::MAX),
        is_first_sighting: running.is_none(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, build};

    const DAY: i64 = 86_400;

    fn claim(stamps: Option<(i64, i64)>) -> Arc<Claim> {
        let author = json!({"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:accessModes": {}}}});
        let annotations = stamps.map_or(json!({}), |(first, last)| json!({FIRST_SEEN: at(first), LAST_SEEN: at(last)}));
        let metadata = json!({"name": "data-my-db-0", "namespace": "shop", "labels": {"app": "db"}, "creationTimestamp": at(-30 * DAY), "managedFields": [author], "annotations": annotations});
        build(json!({"metadata": metadata}), json!({}))
    }

    #[test]
    fn the_clock_runs_only_while_sightings_are_unbroken() {
        for (stamps, since) in [
            (None, 0),
            (Some((-8 * DAY, -2 * DAY)), -8 * DAY),
            (Some((-8 * DAY, -2 * DAY - 1)), 0),
            (Some((-40 * DAY, -1)), 0),
            (Some((-8 * DAY, DAY)), 0),
        ] {
            let expected = Standing::Orphaned { since: at(since), due: at(since + 1), is_first_sighting: since == 0 };
            assert_eq!(standing(&claim(stamps), &[], &[], None, Duration::from_secs(1), at(0)), expected, "{stamps:?}");
        }
    }

    fn is_protected(claim: &Claim, claims: &[Arc<Claim>]) -> bool {
        matches!(standing(claim, &[], claims, None, Duration::ZERO, at(0)), Standing::Protected(_))
    }

    #[test]
    fn a_mark_to_keep_protects_a_claim() {
        for (key, value, protects) in [
            ("helm.sh/resource-policy", "keep", true),
            ("helm.sh/resource-policy", " Keep", true),
            ("helm.sh/resource-policy", "delete", false),
            (ARGO_CD_OPTIONS, "ServerSideApply=true, Delete=false", true),
            (ARGO_CD_OPTIONS, "Prune=false", true),
            (ARGO_CD_OPTIONS, "Prune=confirm", true),
            (ARGO_CD_OPTIONS, "PruneLast=true,Validate=false", false),
            ("kustomize.toolkit.fluxcd.io/prune", "disabled", true),
            ("kustomize.toolkit.fluxcd.io/prune", "enabled", false),
            ("kustomize.toolkit.fluxcd.io/ssa", "Merge", false),
        ] {
            let mut claim = claim(None);
            Arc::make_mut(&mut claim).metadata.annotations.insert(key.into(), value.into());
            assert_eq!(is_protected(&claim, &[]), protects, "{key}: {value}");
        }
    }

    #[test]
    fn a_clone_protects_its_source() {
        for (namespace, field, source, protects) in [
            ("shop", "dataSource", json!({"apiGroup": null}), true),
            ("shop", "dataSourceRef", json!({"apiGroup": ""}), true),
            ("other", "dataSourceRef", json!({"namespace": "shop"}), true),
            ("other", "dataSource", json!({}), false),
            ("shop", "dataSourceRef", json!({"namespace": "other"}), false),
            ("shop", "dataSource", json!({"name": "data-my-db-1"}), false),
            ("shop", "dataSource", json!({"kind": "VolumeSnapshot", "apiGroup": "snapshot.storage.k8s.io"}), false),
        ] {
            let spec = json!({field: {"kind": "PersistentVolumeClaim", "name": "data-my-db-0"}});
            let clone =
                build(json!({"metadata": {"namespace": namespace}, "spec": spec}), json!({"spec": {field: source}}));
            assert_eq!(is_protected(&claim(None), &[clone]), protects, "{namespace} {field} {source}");
        }
    }

    #[test]
    fn every_reading_of_a_hyphenated_name_is_considered() {
        for (set, template, could_own) in
            [("my-db", "data", true), ("db", "data-my", true), ("db", "data", false), ("y-db", "data", false)]
        {
            let spec = json!({"podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "x"}}, "volumeClaimTemplates": [{"metadata": {"name": template}}]});
            let user: Arc<User> = build(json!({"metadata": {"name": set}, "spec": spec}), json!({}));
            assert_eq!(user.could_own(&claim(None).metadata), could_own, "{set} {template}");
        }
    }
}
