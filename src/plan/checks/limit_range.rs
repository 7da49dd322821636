//! LimitRanges judge pods and not templates, so even a server dry run of the patch passes them.

use super::{Case, Finding, Findings, known, one};
use crate::model::{Quantity, Resource, Resources, Skip};
use crate::objects::{LimitRule, PodSpec};

pub fn limit_range(case: &Case) -> Findings {
    refusals(case, &case.workload.spec().with(&case.change), &case.after)
}

/// A limit that the row removes comes back as the namespace's default.
pub fn default_limit(case: &Case) -> Findings {
    let mut found = Vec::new();
    for range in known(&case.facts.namespace.limit_ranges)? {
        for changed in &case.change.containers {
            for (field, old, _) in changed.moves().filter(|(field, _, new)| field.is_limit() && new.is_none()) {
                let Some((default, old)) = range.defaults()[field].zip(old) else { continue };
                let (name, label) = (&range.metadata.name, field.label());
                let clause = format!(
                    "LimitRange {name} would give the pod a {label} of {default} in place of the {old} that is removed"
                );
                let finding =
                    if default < old { Finding::skip(Skip::LimitRange, clause) } else { Finding::note(clause) };
                found.push(finding.about(&changed.name));
            }
        }
    }
    Ok(found)
}

/// A range that is newer than the pods may keep a rollback from bringing them back as they are.
pub fn reversible(case: &Case) -> Findings {
    let (template, mut pods) = (case.workload.spec(), case.active_pods()?.peekable());
    if pods.peek().is_none() {
        return one(None);
    }
    let refused = refusals(case, template, &case.before)?
        .into_iter()
        .next()
        .map(|refusal| format!("a rollback would fail, since as the workload is now, {}", refusal.clause));
    let tightened = pods.filter(|_| case.replaces_pods()).flat_map(|pod| pod.spec.all_containers()).find_map(|running| {
        let (stated, admitted) = (template.resources_of(&running.name)?, case.before.resources_of(&running.name)?);
        Resource::ALL.map(Resource::limit).into_iter().find_map(|limit| {
            let default = admitted[limit].filter(|_| stated[limit].is_none())?;
            running.resources.sizes[limit].is_none_or(|now| now > default).then(|| {
                format!(
                    "a LimitRange that is newer than its pods would give container {} a {} of {default}, even in a rollback",
                    running.name,
                    limit.label()
                )
            })
        })
    });
    let skip = |clause| Finding::skip(Skip::LimitRange, clause);
    let tightened = tightened.map(|clause| skip(clause).advising("set that limit in its manifest first"));
    one(refused.map(skip).or(tightened))
}

/// `pod` is `template` as admission leaves it.
fn refusals(case: &Case, template: &PodSpec, pod: &PodSpec) -> Findings {
    let mut found = Vec::new();
    for range in known(&case.facts.namespace.limit_ranges)? {
        let refuse = |subject: &str, why: String| {
            Finding::skip(Skip::LimitRange, format!("LimitRange {} would refuse {subject}: {why}", range.metadata.name))
        };
        for container in pod.all_containers() {
            let stated = template.resources_of(&container.name).unwrap_or_default();
            let above_default = Resource::ALL.into_iter().find_map(|resource| {
                let (request, limit) =
                    (container.resources.sizes[resource.request()]?, container.resources.sizes[resource.limit()]?);
                let is_its_default =
                    stated[resource.limit()].is_none() && range.defaults()[resource.limit()] == Some(limit);
                (is_its_default && request > limit).then(|| {
                    format!("its {} of {request} is above the default limit of {limit}", resource.request().label())
                })
            });
            if let Some(why) = above_default
                .or_else(|| range.rules("Container").find_map(|rule| violation(rule, &container.resources.sizes)))
            {
                let finding = refuse(&format!("container {}", container.name), why);
                // A container that we do not touch stops the new pod all the same.
                found.push(if case.change.container(&container.name).is_some() {
                    finding.about(&container.name)
                } else {
                    finding
                });
            }
        }
        found.extend(
            range.rules("Pod").find_map(|rule| violation(rule, &pod_totals(pod))).map(|why| refuse("the pod", why)),
        );
    }
    Ok(found)
}

/// A total is set as soon as one container sets it.
fn pod_totals(spec: &PodSpec) -> Resources {
    let (requests, limits) = (spec.containers_total(Resources::requests), spec.containers_total(Resources::limits));
    let mut totals = Resources::default();
    for resource in Resource::ALL {
        for (field, total) in [(resource.request(), requests.of(resource)), (resource.limit(), limits.of(resource))] {
            let summed =
                if resource == Resource::Cpu { Quantity::millicores(total) } else { Quantity::bytes(total / 1000) };
            totals[field] = spec.pod_level(field).or(spec
                .all_containers()
                .any(|container| container.resources.sizes[field].is_some())
                .then_some(summed));
        }
    }
    totals
}

fn violation(rule: &LimitRule, resources: &Resources) -> Option<String> {
    Resource::ALL.into_iter().find_map(|resource| {
        let (request, limit, name) = (resource.request(), resource.limit(), resource.name());
        let beyond = |wrong_side: &dyn Fn(Quantity) -> bool| [request, limit].into_iter().find_map(|field| Some((field.label(), resources[field].filter(|value| wrong_side(*value))?)));
        let minimum = rule.min.get(name).and_then(|least| match beyond(&|value| value < *least) {
            _ if resources[request].is_none() => Some(format!("it needs a {} of at least {least}", request.label())),
            below => below.map(|(label, value)| format!("its {label} of {value} is below the minimum of {least}")),
        });
        let maximum = rule.max.get(name).and_then(|most| match beyond(&|value| value > *most) {
            _ if resources[limit].is_none() => Some(format!("it needs a {} of at most {most}", limit.label())),
            above => above.map(|(label, value)| format!("its {label} of {value} is above the maximum of {most}")),
        });
        let ratio = rule.max_limit_request_ratio.get(name).and_then(|most| match (resources.milli(request), resources.milli(limit)) {
            (0, _) | (_, 0) => Some(format!("it needs both a {} and a limit", request.label())),
            (request, limit) => (limit * 1000 > most.milli() * request).then(|| {
                let [shown_limit, shown_request] = [limit, request].map(|milli| resource.show(milli));
                let (ratio, most) = (limit as f64 / request as f64, most.milli() as f64 / 1000.0);
                format!("its {name} limit of {shown_limit} is {ratio:.2} times its request of {shown_request}, above the ratio of {most}")
            }),
        });
        minimum.or(maximum).or(ratio)
    })
}
