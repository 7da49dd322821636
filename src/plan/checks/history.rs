//! What Prometheus says of the workload's past.

use super::{Case, Finding, Findings, known};
use crate::model::{ContainerChange, Field, Resource, Skip, words};
use crate::prometheus::History;

/// Calls `judge` for each container that changes, if Prometheus was asked.
fn each(case: &Case, judge: impl Fn(&ContainerChange, &History) -> Vec<Finding>) -> Findings {
    let Some(history) = &case.facts.history else { return Ok(Vec::new()) };
    let history = known(history)?;
    let of_container = |changed: &ContainerChange| {
        Vec::from_iter(judge(changed, history).into_iter().map(|found| found.about(&changed.name)))
    };
    Ok(case.change.containers.iter().flat_map(of_container).collect())
}

pub fn peak(case: &Case) -> Findings {
    let lookback =
        case.facts.features.prometheus.as_ref().map(|store| words::duration(store.config.lookback)).unwrap_or_default();
    each(case, |changed, history| {
        let Some(peak) = history.memory_peaks.get(&changed.name).filter(|_| changed.lowers_memory()) else {
            return Vec::from_iter(
                changed.lowers_memory().then(|| Finding::unchecked("usage: Prometheus has no sample of the container")),
            );
        };
        let covered = history.starts.map(|start| words::duration(case.facts.now.duration_since(start).unsigned_abs()));
        let span = covered.map_or(format!("the last {lookback}"), |covered| {
            format!("the {covered} on record, which is short of the {lookback} asked for,")
        });
        let peaked = format!("its memory peak over {span} is {}", Resource::Memory.show(peak.milli()));
        let lowered = [Field::MemoryLimit, Field::MemoryRequest]
            .into_iter()
            .filter_map(|field| Some((field, changed.lowered(field)?)));
        vec![match lowered.into_iter().find(|(_, value)| peak > value) {
            Some((field, value)) => {
                Finding::skip(Skip::Usage, format!("{peaked}, more than the new {} of {value}", field.label()))
            }
            None => Finding::note(peaked),
        }]
    })
}

pub fn throttling(case: &Case) -> Findings {
    let most = case.facts.features.prometheus.as_ref().map_or(0.0, |store| store.config.max_throttling);
    each(case, |changed, history| {
        // With no limit there was nothing to throttle it.
        let had_limit = changed.before.get(Field::CpuLimit).flatten().is_some();
        if changed.lowered(Field::CpuLimit).is_none() || !had_limit {
            return Vec::new();
        }
        vec![match history.throttling.get(&changed.name) {
            None => Finding::unchecked("usage: Prometheus has no sample of the container's throttling"),
            Some(percent) if *percent > most => Finding::skip(
                Skip::Usage,
                format!(
                    "it is throttled in {percent:.0}% of its CPU periods already, which is past --max-throttling of {most}%"
                ),
            ),
            Some(percent) => {
                Finding::note(format!("it is throttled in {percent:.0}% of its CPU periods at its present limit"))
            }
        }]
    })
}

pub fn gate(case: &Case) -> Findings {
    each(case, |changed, history| {
        Vec::from_iter(
            history
                .fired_gates
                .get(&changed.name)
                .map(|gate| Finding::skip(Skip::Gate, format!("before any change, {gate}"))),
        )
    })
}
