//! Whether a row's advice fits the container as it is.

use super::{Case, Finding, Findings, known, one};
use crate::model::{ContainerChange, Field, GI, MI, Quantity, Recommendation, Resource, Resources, Skip, words};
use crate::objects::{Container, Qos};
use crate::policy::Limits;

pub fn each_container<F: Into<Finding>>(
    case: &Case,
    skip: Skip,
    check: impl Fn(&ContainerChange) -> Option<F>,
) -> Findings {
    let finding =
        |changed: &ContainerChange| Some(Finding { skip: Some(skip), ..check(changed)?.into() }.about(&changed.name));
    Ok(case.change.containers.iter().filter_map(finding).collect())
}

pub fn above_limit(case: &Case) -> Findings {
    let template = case.workload.spec().with(&case.change);
    let mut found = each_container(case, Skip::AboveLimit, |changed| {
        let new = template.resources_of(&changed.name)?;
        Resource::ALL.into_iter().find_map(|resource| {
            let (request, limit) = (resource.request(), resource.limit());
            match (new[request], new[limit], template.pod_level(limit)) {
                (Some(asked), Some(most), _) if asked > most && changed.touches(limit) => {
                    let clause =
                        format!("the {} of {most} is below the request of {asked} that it keeps", limit.label());
                    Some(Finding::note(clause).advising("lower the request too"))
                }
                (Some(asked), Some(most), _) if asked > most => {
                    let how = match case.settings.policies.limits {
                        // Old values come from no row, and the commands that restore them have no such flags.
                        _ if case.containers.is_empty() => "",
                        Limits::Keep => ", with --use-limits or --limits raise",
                        Limits::Memory => ", with --limits sheet or --limits raise in place of --limits memory",
                        _ => "",
                    };
                    let clause =
                        format!("the {} of {asked} is above the limit of {most} that it keeps", request.label());
                    Some(Finding::note(clause).advising(&format!("raise the limit too{how}")))
                }
                (_, Some(own), Some(most)) if own > most => {
                    Some(format!("the {} of {own} is above the pod's own limit of {most}", limit.label()).into())
                }
                _ => None,
            }
        })
    })?;
    for resource in Resource::ALL {
        let total = template.containers_total(Resources::requests).of(resource);
        if let Some(most) = template
            .pod_level(resource.request())
            .or(template.pod_level(resource.limit()))
            .filter(|most| total > most.milli())
        {
            let clause = format!(
                "its containers would request {} of {}, above the pod-level {most}",
                resource.show(total),
                resource.name()
            );
            found.push(Finding::skip(Skip::AboveLimit, clause));
        }
    }
    Ok(found)
}

/// Recommenders print memory in whole Mi, and KRR's csv in whole Gi from 10Gi.
fn agrees(stated: Option<Quantity>, live: Option<Quantity>, field: Field, advice: &Recommendation) -> bool {
    let [stated, live] = [stated, live].map(|value| value.map_or(0, Quantity::milli));
    let slack = match field.resource() {
        Resource::Cpu => 0,
        Resource::Memory if advice.coarse_memory && stated >= 10_000 * GI => 1000 * GI - 1,
        Resource::Memory => 1000 * MI - 1,
    };
    (stated - live).abs() <= slack
}

/// Our record shows the live value. Patches for Git leave no record, but their steps follow from the stated value.
fn is_our_doing(case: &Case, container: &str, field: Field, live: Option<Quantity>, stated: Option<Quantity>) -> bool {
    let is_step = |stated| case.settings.policies.steps_from(stated, field).any(|step| Some(step) == live);
    case.record.that_set(container, field, live).is_some() || stated.is_some_and(is_step)
}

pub fn stale(case: &Case) -> Findings {
    each_container(case, Skip::Stale, |changed| {
        let advice = &case.containers.iter().find(|wanted| wanted.container == changed.name)?.recommendation;
        let in_pods = case.before.resources_of(&changed.name)?;
        changed.moves().find_map(|(field, live, target)| {
            // A recommender that reads pods sees defaults that the template does not have.
            let stated = advice
                .current
                .get(field)
                .filter(|stated| ![live, in_pods[field]].iter().any(|live| agrees(*stated, *live, field, advice)))?;
            if is_our_doing(case, &changed.name, field, live, stated) {
                return None;
            }
            let [live, stated, target] = [live, stated, target].map(words::or_unset);
            let label = field.label();
            let clause =
                format!("the live {label} is {live}, neither the sheet's current {stated} nor its target {target}");
            Some(Finding::note(clause).advising("refresh the recommendation"))
        })
    })
}

pub fn small_change(case: &Case) -> Findings {
    let least = case.settings.min_change_percent;
    each_container(case, Skip::SmallChange, |changed| {
        let percent = |(field, before, after): (Field, Option<Quantity>, Option<Quantity>)| {
            // A full step is part of a larger change.
            let is_no_step = |(before, after): &(Quantity, Quantity)| {
                case.settings.policies.steps_from(*before, field).next() != Some(*after)
            };
            before.zip(after).filter(is_no_step).map_or(f64::INFINITY, |(before, after)| {
                ((after.milli() - before.milli()).abs() * 100) as f64 / before.milli() as f64
            })
        };
        let largest = changed.moves().map(percent).fold(0.0, f64::max);
        (largest < least).then(|| format!("its largest change is {largest:.1}%, under the minimum of {least}%"))
    })
}

pub fn usage(case: &Case) -> Findings {
    let lowered = |changed: &ContainerChange| {
        [Field::MemoryLimit, Field::MemoryRequest].map(|field| Some((field, changed.lowered(field)?)))
    };
    if !case.change.containers.iter().any(ContainerChange::lowers_memory) {
        return one(None);
    }
    let metrics = known(&case.facts.metrics)?;
    let mut found = each_container(case, Skip::Usage, |changed| {
        let (used, pod) =
            metrics.iter().filter_map(|pod| Some((pod.memory_of(&changed.name)?, &pod.metadata.name))).max()?;
        let (field, value) = lowered(changed).into_iter().flatten().find(|(_, value)| used > *value)?;
        Some(format!(
            "it is using {} in pod {pod}, more than the new {} of {value}",
            Resource::Memory.show(used.milli()),
            field.label()
        ))
    })?;
    let is_unmeasured = |changed: &&ContainerChange| {
        case.facts.history.is_none()
            && changed.lowers_memory()
            && metrics.iter().all(|pod| pod.memory_of(&changed.name).is_none())
    };
    let clause = match case.facts.features.has_metrics {
        true => "usage: the metrics API has no sample of the container",
        false => "usage: there is no metrics API",
    };
    found.extend(
        case.change
            .containers
            .iter()
            .filter(is_unmeasured)
            .map(|changed| Finding::unchecked(clause).about(&changed.name)),
    );
    Ok(found)
}

/// Only a Guaranteed pod is evicted last and can have cores to itself, which databases and pinned services rely on.
pub fn qos(case: &Case) -> Findings {
    let (before, after) = (case.before.qos(), case.after.qos());
    if before == after {
        return one(None);
    }
    let has_whole_cpus = |container: &Container| container.resources.sizes.milli(Field::CpuRequest) % 1000 == 0;
    let loss = match before {
        Qos::Guaranteed if case.workload.kind.is_stateful => Some("be evicted sooner when its node runs short"),
        Qos::Guaranteed if case.before.resources.is_none() && case.before.lasting_containers().any(has_whole_cpus) => {
            Some("lose any cores that it has to itself")
        }
        _ => None,
    };
    let change = format!("its QoS class changes from {before:?} to {after:?}");
    one(Some(match loss {
        Some(loss) => Finding::skip(Skip::Qos, format!("{change}, so it would {loss}"))
            .advising("keep its limits equal to its requests"),
        None => Finding::note(change),
    }))
}
