//! What to do about one workload. Pure: the plan and the last look before a patch both ask here.

use std::collections::BTreeSet;

use super::checks::{self, Case, Finding};
use super::facts::Facts;
use super::{Effect, Wish, in_place};
use crate::model::{Change, ContainerChange, Method, Outcome, Resources, Skip, Status, words};
use crate::settings::{Mode, Settings};
use crate::workload::record::{Entry, Record, State};

#[derive(Clone, Debug)]
pub struct Step {
    pub change: Change,
    pub method: Method,
}

#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// One for each wish. Those that `step` or `unfinished` would settle are `WOULD APPLY`.
    pub outcomes: Vec<Outcome>,
    pub step: Option<Step>,
    /// A change that an earlier run did not see through. It comes before anything new.
    pub unfinished: Option<Entry>,
    /// For each wish, whether `unfinished` is that very wish.
    pub resumed: Vec<bool>,
    /// What stands against the workload as a whole.
    pub objections: BTreeSet<Skip>,
}

/// `refusal` is why a node has already turned down resizing these pods in place.
pub fn decide(wishes: &[Wish], facts: &Facts, settings: &Settings, refusal: Option<&str>) -> Decision {
    let spec = facts.workload.spec();
    let mut decision = Decision { resumed: vec![false; wishes.len()], ..Decision::default() };
    let record = Record::of(&facts.workload);
    decision.unfinished = record.as_ref().ok().and_then(Record::unfinished).cloned();
    let mut settled: Vec<Option<Outcome>> = Vec::with_capacity(wishes.len());
    for (index, wish) in wishes.iter().enumerate() {
        let resumed = decision.unfinished.as_ref().and_then(|entry| resumed(wish, entry, facts));
        decision.resumed[index] = resumed.is_some();
        settled.push(resumed.or_else(|| match (spec.resources_of(&wish.container), &record) {
            (None, _) => Some(missing_container(&wish.container, facts)),
            (Some(_), Err(error)) => {
                Some(Outcome::new(Status::Failed, format!("{} cannot be changed: {error}", facts.workload.reference())))
            }
            (Some(live), _) if live.holds(&wish.recommendation.target) => {
                Some(Outcome::new(Status::Unchanged, "already at the target"))
            }
            (Some(live), _) => implausible(wish, &live),
        }));
    }
    let record = record.unwrap_or_default();
    // A row that a check turns down leaves the others to be judged again without it.
    while settled.iter().any(Option::is_none) {
        let open: Vec<usize> = (0..wishes.len()).filter(|index| settled[*index].is_none()).collect();
        let case = Case::new(open.iter().map(|index| &wishes[*index]).collect(), facts, &record, settings, refusal);
        let findings = checks::run(&case);
        let blocks = |finding: &&Finding| finding.skip.is_some_and(|skip| !settings.allows(skip));
        let blocking: Vec<&Finding> = findings.iter().filter(blocks).collect();
        let by_row = blocking.iter().any(|finding| finding.container.is_some());
        let effect = case.effect();
        let could_resize_in_place = !blocking.is_empty() && !by_row && would_go_in_place(&case, &blocking, refusal);
        for index in open.iter().copied() {
            let name = &wishes[index].container;
            let own: Vec<&Finding> = blocking.iter().copied().filter(|finding| finding.concerns(name)).collect();
            if !own.is_empty() && (!by_row || own.iter().any(|finding| finding.container.is_some())) {
                let mut outcome = Outcome { frees: effect.frees(name), ..turned_down(&own) };
                outcome.notes.extend(case.why_not_in_place().map(|why| words::sentence(&why)));
                settled[index] = Some(if could_resize_in_place { offering_auto(outcome) } else { outcome });
            }
        }
        if !by_row {
            decision.objections =
                blocking.iter().filter(|finding| !finding.is_unknown).filter_map(|finding| finding.skip).collect();
        }
        if blocking.is_empty() {
            for (place, index) in open.iter().enumerate() {
                settled[*index] = Some(Outcome {
                    shares_rollout: place > 0,
                    ..effect.report(&wishes[*index].container, would_apply(&wishes[*index].container, &case, &findings))
                });
            }
            decision.step =
                Some(Step { change: Change { hpas: checks::retargets(&case), ..case.change }, method: case.method });
        }
    }
    let complete = |(wish, outcome): (&Wish, Option<Outcome>)| {
        let (outcome, live) = (outcome.unwrap_or_default(), spec.resources_of(&wish.container));
        Outcome { before: outcome.before.or(live), after: outcome.after.or(live), ..outcome }
    };
    decision.outcomes = wishes.iter().zip(settled).map(complete).collect();
    decision
}

/// The outcome of a wish that an unfinished change already carries.
fn resumed(wish: &Wish, entry: &Entry, facts: &Facts) -> Option<Outcome> {
    let (workload, changed) = (&facts.workload, entry.change.container(&wish.container)?);
    let after = workload.spec().with(&entry.change);
    if entry.undoes.is_some() || !after.resources_of(&wish.container)?.holds(&wish.recommendation.target) {
        return None;
    }
    let planned = Effect::of(facts, &entry.change, None).report(&wish.container, Outcome::default());
    let outcome = match (entry.state, &entry.failure) {
        (State::RollingBack, Some(failure)) if failure.blamed => {
            let detail = format!(
                "run {} began to roll these values back because {}; a real run finishes that",
                entry.run, failure.message
            );
            Outcome::skipped(Skip::FailedBefore, detail)
        }
        (State::Pending, _) if workload.spec().holds(&entry.change) || entry.is_before_template() => {
            let detail = format!(
                "run {} left this change unfinished, and it would be watched to a verdict: {}",
                entry.run,
                changed.describe()
            );
            Outcome { after: planned.after, ..Outcome::new(Status::WouldApply, detail) }
        }
        _ => return None,
    };
    Some(Outcome { before: planned.before, frees: planned.frees, method: Some(entry.method), ..outcome })
}

/// Whether all that stands against a rollout would fall away under `--mode auto`.
fn would_go_in_place(case: &Case, blocking: &[&Finding], refusal: Option<&str>) -> bool {
    let is_about_rolling = |finding: &&Finding| {
        use Skip::*;
        !finding.is_unknown && matches!(finding.skip, Some(OnDelete | Pdb | Recreate | Quota | Downtime | Admission))
    };
    if case.settings.mode != Mode::Rollout || case.settings.emits_patches || !blocking.iter().all(is_about_rolling) {
        return false;
    }
    let auto = Settings { mode: Mode::Auto, ..case.settings.clone() };
    let case = Case::new(case.wishes.clone(), case.facts, case.record, &auto, refusal);
    case.method == Method::InPlace
        && checks::run(&case).iter().all(|finding| finding.skip.is_none_or(|skip| auto.allows(skip)))
}

fn offering_auto(outcome: Outcome) -> Outcome {
    let detail = format!(
        "{}; try --mode auto, which can resize it in place with no restart.",
        outcome.detail.trim_end_matches('.')
    );
    Outcome { detail, could_resize_in_place: true, ..outcome }
}

pub fn missing_container(name: &str, facts: &Facts) -> Outcome {
    let (workload, names) =
        (facts.workload.reference(), facts.workload.spec().all_containers().map(|container| container.name.as_str()));
    let names: Vec<&str> = names.collect();
    let detail = if facts.pods.iter().flatten().any(|pod| pod.spec.container(name).is_some()) {
        format!(
            "container {name} is injected into the pods of {workload} and is not in its template; size it through its injector"
        )
    } else if let Some(nearest) = words::nearest(name, names.iter().copied()) {
        format!("{workload} has no container {name}; did you mean {nearest}?")
    } else {
        format!("{workload} has no container {name}, only {}", words::list(names))
    };
    Outcome::skipped(Skip::NotFound, detail)
}

/// A unit that we inferred is probably wrong when it puts the value this far from the live one.
fn implausible(wish: &Wish, live: &Resources) -> Option<Outcome> {
    wish.recommendation.inferred_units.iter().find_map(|(field, cell)| {
        let (target, live) =
            (wish.recommendation.target.get(*field)??, live.defaulted()[*field].filter(|live| live.milli() > 0)?);
        (target.milli() > live.milli() * 100 || target.milli() * 500 < live.milli()).then(|| {
            let detail = format!(
                "cell {cell} has no unit and reads as {target}, far from the live {} of {live}; add its unit",
                field.label()
            );
            Outcome::new(Status::Invalid, detail)
        })
    })
}

/// The reason is the most specific, and the detail names them all. Only a definite "no" outranks an unread fact.
fn turned_down(findings: &[&Finding]) -> Outcome {
    let mut definite: Vec<_> = findings.iter().filter(|finding| !finding.is_unknown).collect();
    definite.sort_by_key(|finding| finding.skip);
    let Some((Some(skip), first)) = definite.first().map(|first| (first.skip, &first.clause)) else {
        let clauses: BTreeSet<&str> = findings.iter().map(|finding| finding.clause.as_str()).collect();
        return Outcome::new(Status::Failed, clauses.into_iter().collect::<Vec<_>>().join("; "));
    };
    let others =
        definite[1..].iter().map(|finding| format!("; also ({}) {}", words::or_unset(finding.skip), finding.clause));
    Outcome::skipped(skip, format!("{first}{}", others.collect::<String>()))
}

fn would_apply(container: &str, case: &Case, findings: &[Finding]) -> Outcome {
    let workload = case.workload;
    let changed = case.change.container(container);
    let restarts = if case.method == Method::InPlace { 0 } else { workload.pods_to_roll() };
    let how = match case.method {
        Method::InPlace => format!("in place on {}, with no restart", words::count(workload.replicas(), "pod")),
        Method::Rollout if restarts == 0 => "in the template only".to_owned(),
        Method::Rollout => format!("by a rollout of {}", words::count(restarts, "pod")),
    };
    let note = |finding: &Finding| match finding.skip {
        Some(skip) => words::sentence(&format!("allowed ({skip}): {}", finding.clause)),
        None => words::sentence(&finding.clause),
    };
    let is_avoidable =
        case.settings.mode == Mode::Rollout && in_place::obstacles(case.facts, &case.change, false).is_empty();
    let (unchecked, notes): (Vec<_>, Vec<_>) =
        findings.iter().filter(|finding| finding.concerns(container)).partition(|finding| finding.is_unchecked);
    Outcome {
        notes: notes.into_iter().map(note).collect(),
        unchecked: unchecked.into_iter().map(|finding| finding.clause.clone()).collect(),
        method: Some(case.method),
        restarts: Some(restarts),
        avoidable_restarts: if is_avoidable { restarts } else { 0 },
        ..Outcome::new(
            Status::WouldApply,
            format!("{}, {how}", changed.map(ContainerChange::describe).unwrap_or_default()),
        )
    }
}
