//! Autoscalers that would fight the change, or be misled by it.

use std::sync::Arc;

use super::{Case, Fact, Finding, Findings, known};
use crate::gitops::Manager;
use crate::model::{ContainerChange, HpaChange, HpaTarget, Quantity, Resource, Skip, words};
use crate::objects::{Hpa, PodSpec, Utilization, Vpa};

pub fn vpa(case: &Case) -> Findings {
    let reference = case.workload.reference();
    let mut found = Vec::new();
    for vpa in known(&case.facts.namespace.vpas)?.iter().filter(|vpa| vpa.targets(&reference)) {
        let overridden = case
            .change
            .containers
            .iter()
            .filter(|changed| changed.moves().any(|(field, ..)| vpa.controls(&changed.name, field)));
        let clause = format!(
            "VerticalPodAutoscaler {} is in mode {} and would override these values",
            vpa.metadata.name,
            vpa.mode()
        );
        found.extend(overridden.map(|changed| {
            Finding::skip(Skip::Vpa, &clause).advising("set its updateMode to Off").about(&changed.name)
        }));
        for changed in &case.change.containers {
            found.extend(Resource::ALL.into_iter().filter_map(|resource| capped(vpa, changed, resource)));
        }
    }
    Ok(found)
}

/// An autoscaler that may not move a limit keeps the request under it.
fn capped(vpa: &Vpa, changed: &ContainerChange, resource: Resource) -> Option<Finding> {
    let (name, field) = (&changed.name, resource.limit());
    let (limit, wanted) = (changed.lowered(field)?, vpa.recommends(name, resource)?);
    (wanted > limit && vpa.controls(name, resource.request()) && !vpa.controls(name, field)).then(|| {
        let (vpa, wanted) = (&vpa.metadata.name, resource.show(wanted.milli()));
        Finding::note(format!(
            "the {} of {limit} caps the request of {wanted} that VerticalPodAutoscaler {vpa} recommends",
            field.label()
        ))
        .about(name)
    })
}

/// A utilization target whose base changes.
struct Shift<'a> {
    hpa: &'a Hpa,
    target: Utilization,
    /// `None` where a container has no request, which leaves the autoscaler unable to compute anything.
    before: Option<i128>,
    after: Option<i128>,
}

fn base(spec: &PodSpec, target: &Utilization) -> Option<i128> {
    let field = target.resource.request();
    let counted = spec
        .lasting_containers()
        .filter(|container| target.container.as_ref().is_none_or(|name| *name == container.name));
    let pod_level = spec.pod_level(field).filter(|_| target.container.is_none()).map(Quantity::milli);
    pod_level
        .or_else(|| counted.map(|container| container.resources.sizes[field].map(Quantity::milli)).sum())
        .filter(|total| *total > 0)
}

fn shifts<'a>(case: &Case, hpas: &'a [Arc<Hpa>]) -> Vec<Shift<'a>> {
    let reference = case.workload.reference();
    let scales = |hpa: &&Arc<Hpa>| {
        hpa.spec.scale_target_ref.is(&reference) && hpa.spec.min_replicas.unwrap_or(1) < hpa.spec.max_replicas
    };
    let of_hpa = |hpa: &'a Arc<Hpa>| {
        hpa.targets().into_iter().map(move |target| Shift {
            hpa,
            before: base(&case.before, &target),
            after: base(&case.after, &target),
            target,
        })
    };
    hpas.iter().filter(scales).flat_map(of_hpa).filter(|shift| shift.before != shift.after).collect()
}

pub fn shifted_targets(case: &Case) -> Fact<Vec<(String, Utilization)>> {
    let all = shifts(case, known(&case.facts.namespace.hpas)?);
    Ok(all.into_iter().map(|shift| (shift.hpa.metadata.name.clone(), shift.target)).collect())
}

impl Shift<'_> {
    /// The percentage that keeps the absolute trigger where it was, or why we may not set it.
    fn retargeted(&self, case: &Case) -> Result<u32, String> {
        let meta = &self.hpa.metadata;
        if let Some(owner) = meta.controller() {
            return Err(format!("{} {} owns it, so change the target there", owner.kind, owner.name));
        }
        if Manager::is_reconciled_addon(meta) && !case.settings.allows(Skip::Operator) {
            return Err("the cluster's add-on manager would put its target back".to_owned());
        }
        if let Some(manager) =
            Manager::of(meta).filter(|_| !case.settings.allows(Skip::Gitops) && !case.settings.goes_through_git())
        {
            return Err(format!("{manager} manages it, so use --git or --emit-patches with --retarget-hpa"));
        }
        let (before, after) = self.before.zip(self.after).ok_or("set its target by hand")?;
        let trigger = i128::from(self.target.percent) * before / 100;
        let counted = case
            .after
            .lasting_containers()
            .filter(|one| self.target.container.as_ref().is_none_or(|name| *name == one.name));
        let ceiling: Option<i128> =
            counted.map(|one| one.resources.sizes[self.target.resource.limit()].map(Quantity::milli)).sum();
        if let Some(ceiling) = ceiling.filter(|ceiling| trigger >= *ceiling) {
            return Err(format!(
                "a pod limited to {} could never reach the old trigger, so set its target by hand",
                self.target.resource.show(ceiling)
            ));
        }
        // Rounded up, since a trigger under the old one would scale out.
        let percent = i32::try_from((i128::from(self.target.percent) * before + after - 1) / after)
            .map_err(|_| "set its target by hand")?;
        case.settings
            .retarget_hpa
            .then_some(percent.max(1).unsigned_abs())
            .ok_or_else(|| "pass --retarget-hpa to keep the trigger where it is".to_owned())
    }

    fn effect(&self, replicas: u32) -> String {
        let (resource, percent) = (self.target.resource, i128::from(self.target.percent));
        let aim = format!(
            "HorizontalPodAutoscaler {} aims for {percent}% of the {}",
            self.hpa.metadata.name,
            resource.request().label()
        );
        let Some((before, after)) = self.before.zip(self.after) else {
            return format!("{aim}, and would {} working", if self.after.is_some() { "start" } else { "stop" });
        };
        // With no measurement, assume that it sits at its target.
        let measured = self.hpa.measured(&self.target).map_or(percent, i128::from);
        let wanted = (i128::from(replicas) * measured * before + percent * after - 1) / (percent * after).max(1);
        let expected =
            wanted.min(self.hpa.spec.max_replicas.into()).max(self.hpa.spec.min_replicas.unwrap_or(1).into());
        let [old, new] = [before, after].map(|base| resource.show(base * percent / 100));
        format!(
            "{aim}, so its trigger would move from {old} to {new} a pod and {} would become about {expected}",
            words::count(replicas, "replica")
        )
    }
}

pub fn hpa(case: &Case) -> Findings {
    let request = |spec: &PodSpec, name: &str, resource: Resource| {
        spec.resources_of(name).and_then(|resources| resources[resource.request()])
    };
    let mut found = Vec::new();
    for shift in shifts(case, known(&case.facts.namespace.hpas)?) {
        let Utilization { resource, container, percent } = &shift.target;
        let finding = match shift.retargeted(case) {
            Ok(new) => {
                let trigger = resource.show(shift.before.unwrap_or(0) * i128::from(*percent) / 100);
                let name = &shift.hpa.metadata.name;
                Finding::note(format!(
                    "the {} target of HorizontalPodAutoscaler {name} goes from {percent}% to {new}%, which keeps its trigger at {trigger} a pod",
                    resource.name()
                ))
            }
            Err(cure) => Finding::skip(Skip::Hpa, shift.effect(case.workload.replicas)).advising(&cure),
        };
        let moves_it = |name: &&String| {
            let counts = container.as_ref().is_none_or(|only| only == *name) && !case.after.is_plain_init(name);
            counts && request(&case.before, name, *resource) != request(&case.after, name, *resource)
        };
        found.extend(
            case.change
                .containers
                .iter()
                .map(|changed| &changed.name)
                .filter(moves_it)
                .map(|name| finding.clone().about(name)),
        );
    }
    Ok(found)
}

pub fn retargets(case: &Case) -> Vec<HpaChange> {
    let mut changes: Vec<HpaChange> = Vec::new();
    for shift in shifts(case, case.facts.namespace.hpas.as_deref().unwrap_or_default()) {
        let Some(after) = shift.retargeted(case).ok().filter(|after| *after != shift.target.percent) else { continue };
        let target = HpaTarget {
            resource: shift.target.resource,
            container: shift.target.container,
            before: shift.target.percent,
            after,
        };
        match changes.last_mut().filter(|last| last.name == shift.hpa.metadata.name) {
            Some(last) => last.targets.push(target),
            None => changes.push(HpaChange { name: shift.hpa.metadata.name.clone(), targets: vec![target] }),
        }
    }
    changes
}
