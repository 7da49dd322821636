//! Whether a change can reach running pods without replacing them, and what it means for a pod.

use super::checks::Finding;
use super::facts::Facts;
use crate::model::{Change, ContainerChange, Field, Resource, Skip, words};
use crate::objects::{Container, Pod, PodSpec, ResourceFieldRef};

/// A template's change as a change to its pods, in which a request that the template leaves out follows the limit.
pub fn for_pods(template: &PodSpec, change: &Change) -> Change {
    let one = |changed: &ContainerChange| {
        let live = template.resources_of(&changed.name)?;
        let (old, new) = (live.with(&changed.before).defaulted(), live.with(&changed.after).defaulted());
        let fields = || Field::ALL.into_iter().filter(|field| changed.touches(*field) || old[*field] != new[*field]);
        Some(ContainerChange {
            name: changed.name.clone(),
            before: fields().map(|field| (field, old[field])).collect(),
            after: fields().map(|field| (field, new[field])).collect(),
        })
    };
    Change { containers: change.containers.iter().filter_map(one).collect(), hpas: Vec::new() }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Untried,
    /// It has passed a cold start, as the size that an undo restores has.
    Proven,
}

/// Why new pods are needed; nothing if they are not.
pub fn obstacles(facts: &Facts, change: &Change, size: Size) -> Vec<Finding> {
    let (workload, spec) = (&facts.workload, facts.workload.spec());
    let needs_restart = |clause: String| Finding::skip(Skip::NeedsRestart, clause);
    let pods: Vec<&Pod> = facts.pods.iter().flatten().map(AsRef::as_ref).filter(|pod| pod.is_active()).collect();
    let on_pods = for_pods(spec, change);
    let is_reported =
        |pod: &&Pod| !pod.is_ready() || pod.status.container_statuses.iter().all(|status| status.resources.is_some());
    let defaults = facts.namespace.defaults();
    let lacks_a_default = |container: &Container| container.resources.sizes.or(&defaults) != container.resources.sizes;
    let needed = workload.kind.in_place_permissions(&workload.metadata.namespace);
    let whole = if workload.kind.in_place.is_none() {
        Some(format!("a {} cannot be resized in place", workload.kind))
    } else if !facts.features.resizes_in_place || !pods.iter().all(is_reported) {
        Some("this cluster or its nodes cannot resize pods in place".to_owned())
    } else if let Some((verb, address)) = needed.iter().find(|permission| facts.features.denied.contains(permission)) {
        Some(format!("this account may not {verb} {address}"))
    } else if spec.resources.is_some() {
        Some("pods with pod-level resources cannot be resized in place".to_owned())
    } else if workload.updates_on_delete() && !workload.has_only_updated_pods() {
        Some("some of its pods still run an older template".to_owned())
    } else if pods.iter().any(|pod| pod.spec.all_containers().any(lacks_a_default)) {
        Some("a resize would press the defaults of a newer LimitRange on its running pods".to_owned())
    } else {
        None
    };
    if let Some(clause) = whole {
        return vec![needs_restart(clause)];
    }
    let for_container =
        |changed: &ContainerChange| Some(needs_restart(obstacle(spec, changed, size)?).about(&changed.name));
    let mut found: Vec<Finding> = on_pods.containers.iter().filter_map(for_container).collect();
    // The pod decides, since it may hold injected containers and defaults that the template lacks.
    let classes = pods.first().map(|pod| (pod.spec.qos(), pod.spec.with(&on_pods).qos()));
    if let Some((before, after)) = classes.filter(|(before, after)| before != after && found.is_empty()) {
        found.push(needs_restart(format!("its QoS class changes from {before:?} to {after:?}, which needs new pods")));
    }
    found
}

fn obstacle(spec: &PodSpec, changed: &ContainerChange, size: Size) -> Option<String> {
    let name = &changed.name;
    if spec.is_plain_init(name) {
        return Some(format!("init container {name} runs only in a new pod"));
    }
    let policies = &spec.container(name)?.resize_policy;
    let restarts_for = |resource: Resource| {
        policies
            .iter()
            .any(|policy| policy.resource_name == resource.name() && policy.restart_policy == "RestartContainer")
    };
    changed.moves().filter(|(_, before, after)| before != after).find_map(|(field, before, after)| {
        let label = field.label();
        if after.is_none() {
            Some(format!("the {label} is removed, which needs new pods"))
        } else if field.is_limit() && size == Size::Untried && changed.lowered(field).is_some() {
            Some(format!(
                "the {label} is lowered to {}, and only a cold start shows that to be enough",
                words::or_unset(after)
            ))
        } else if before.is_none() {
            Some(format!("the {label} is new, and a running pod could not drop it again in a rollback"))
        } else if restarts_for(field.resource()) {
            Some(format!("container {name} asks to be restarted when its {} changes", field.resource().name()))
        } else {
            read_at_start(spec, name, field)
                .map(|source| format!("the {label} is read once at start, through {source}"))
        }
    })
}

/// The environment variable or mounted volume, in any container, that holds this value.
fn read_at_start(spec: &PodSpec, container: &str, field: Field) -> Option<String> {
    let path = format!("{}.{}", field.section(), field.resource().name());
    spec.all_containers().find_map(|reader| {
        let is_it = |source: &ResourceFieldRef| {
            let subject = if source.container_name.is_empty() { &reader.name } else { &source.container_name };
            subject == container && source.resource == path
        };
        let variable = reader.env.iter().find(|variable| {
            variable.value_from.as_ref().and_then(|source| source.resource_field_ref.as_ref()).is_some_and(is_it)
        });
        let volume = spec.volumes.iter().find(|volume| {
            volume.resource_fields().any(is_it) && reader.volume_mounts.iter().any(|mount| mount.name == volume.name)
        });
        variable.map(|variable| variable.name.clone()).or(volume.map(|volume| format!("volume {}", volume.name)))
    })
}
