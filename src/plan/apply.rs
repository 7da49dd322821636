//! What applying its rows takes, given a workload as it is now. Pure.

use std::collections::BTreeSet;

use super::checks::{self, Case, Finding};
use super::facts::Facts;
use super::{ContainerTarget, Decision, Effect, Resumption, Step, in_place};
use crate::model::{Change, ContainerChange, Method, Note, NoteKind, Outcome, Resources, Skip, Status, words};
use crate::policy::Adjusted;
use crate::record::{Entry, State};
use crate::settings::{Mode, Settings};

pub(super) fn decide(asked: &[ContainerTarget], facts: &Facts, settings: &Settings, refusal: Option<&str>) -> Decision {
    let policies = &settings.policies;
    if policies.change_nothing() {
        return decide_adjusted(asked, asked, facts, settings, refusal);
    }
    let adjusted: Vec<Adjusted> =
        asked.iter().map(|wanted| wanted.adjust(&facts.workload, &facts.namespace.defaults(), policies)).collect();
    let containers = Vec::from_iter(asked.iter().zip(&adjusted).map(|(wanted, one)| wanted.with_target(one.target)));
    let decision = decide_adjusted(asked, &containers, facts, settings, refusal);
    let report = |(adjusted, outcome)| policies.report_if_found(adjusted, outcome);
    Decision { outcomes: adjusted.into_iter().zip(decision.outcomes).map(report).collect(), ..decision }
}

/// `containers` are those `asked` for, after the policies.
fn decide_adjusted(
    asked: &[ContainerTarget],
    containers: &[ContainerTarget],
    facts: &Facts,
    settings: &Settings,
    refusal: Option<&str>,
) -> Decision {
    let (workload, mut decision) = (&facts.workload, Decision::default());
    let unfinished = workload.unfinished_entry();
    let mut outcomes: Vec<Option<Outcome>> =
        containers.iter().map(|wanted| resumed(wanted, unfinished?, facts)).collect();
    decision.resumption = unfinished.map(|entry| {
        let carried = containers.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_some());
        let containers = carried.map(|(wanted, _)| wanted.container.clone()).collect();
        Resumption { entry: entry.clone(), containers, rollback: None }
    });
    for ((asked, wanted), outcome) in asked.iter().zip(containers).zip(&mut outcomes) {
        *outcome = outcome.take().or_else(|| needs_no_checks(asked, wanted, facts));
    }
    let record = workload.record.clone().unwrap_or_default();
    // A row that a check turns down leaves the others to be judged again without it.
    while outcomes.iter().any(Option::is_none) {
        let open = containers.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_none());
        let (wanted, open): (Vec<_>, Vec<_>) = open.unzip();
        let case = Case::new(wanted, facts, &record, settings, refusal);
        for (open, outcome) in open.into_iter().zip(check(&case, refusal, &mut decision)) {
            *open = outcome;
        }
    }
    let complete = |(wanted, outcome): (&ContainerTarget, Option<Outcome>)| {
        let (outcome, live) = (outcome.unwrap_or_default(), workload.spec().resources_of(&wanted.container));
        Outcome { before: outcome.before.or(live), after: outcome.after.or(live), ..outcome }
    };
    decision.outcomes = containers.iter().zip(outcomes).map(complete).collect();
    decision
}

fn needs_no_checks(asked: &ContainerTarget, wanted: &ContainerTarget, facts: &Facts) -> Option<Outcome> {
    let workload = &facts.workload;
    match (workload.spec().resources_of(&wanted.container), &workload.record) {
        (None, _) => Some(missing_container(&wanted.container, facts)),
        (Some(_), Err(error)) => {
            Some(Outcome::new(Status::Failed, format!("{} cannot be changed: {error}", workload.reference())))
        }
        (Some(live), _) if live.holds(&wanted.recommendation.target) && workload.abort().is_some() => {
            let why = "its template has the values, but its last update was aborted; retry or undo that";
            Some(Outcome::skipped(Skip::RolloutInProgress, why))
        }
        (Some(live), _) if live.holds(&wanted.recommendation.target) => {
            let is_as_asked = live.holds(&asked.recommendation.target);
            Some(Outcome::new(
                Status::Unchanged,
                if is_as_asked { "already at the target" } else { "already at what the policies make of the target" },
            ))
        }
        // A floor or a step cap must not hide a unit that was misread.
        (Some(live), _) => implausible(asked, &live),
    }
}

/// An outcome for each of the case's containers, but for those that may yet go ahead without the ones turned down.
fn check(case: &Case, refusal: Option<&str>, decision: &mut Decision) -> Vec<Option<Outcome>> {
    let (findings, effect) = (checks::run(case), case.effect());
    let blocks = |finding: &&Finding| finding.skip.is_some_and(|skip| !case.settings.allows(skip));
    let blocking: Vec<&Finding> = findings.iter().filter(blocks).collect();
    let names = case.containers.iter().map(|wanted| wanted.container.as_str());
    if blocking.is_empty() {
        let change = Change { hpas: checks::retargets(case), ..case.change.clone() };
        decision.step = Some(Step { change, method: case.method, undoes: None });
        let outcome = |(place, name)| Outcome {
            shares_rollout: place > 0,
            ..effect.report(name, would_apply(name, case, &findings))
        };
        return names.enumerate().map(outcome).map(Some).collect();
    }
    let is_by_row = blocking.iter().any(|finding| finding.container.is_some());
    let unaffected = if is_by_row { Vec::new() } else { rows_that_need_no_rollout(case, &blocking, refusal) };
    if !is_by_row && unaffected.is_empty() {
        decision.objections =
            blocking.iter().filter(|finding| !finding.is_unknown).filter_map(|finding| finding.skip).collect();
    }
    let advice = if is_by_row { Advice::Usual } else { advice(case, &blocking, refusal) };
    let outcome = |name: &str| {
        let own: Vec<&Finding> = blocking.iter().copied().filter(|finding| finding.concerns(name)).collect();
        if is_by_row && own.iter().all(|finding| finding.container.is_none()) || unaffected.contains(&name) {
            return None;
        }
        let mut outcome = Outcome { frees: effect.frees(name), ..turned_down(&own, advice) };
        let why_it_rolls = case.why_not_in_place(name).filter(|_| own.iter().any(is_about_rolling));
        outcome.notes.extend(why_it_rolls.map(|why| Note::new(NoteKind::Fact, why)));
        Some(outcome)
    };
    names.map(outcome).collect()
}

/// The outcome of a row that an unfinished change already carries.
fn resumed(wanted: &ContainerTarget, entry: &Entry, facts: &Facts) -> Option<Outcome> {
    let (workload, changed) = (&facts.workload, entry.change.container(&wanted.container)?);
    let after = workload.spec().with(&entry.change);
    if entry.undoes.is_some() || !after.resources_of(&wanted.container)?.holds(&wanted.recommendation.target) {
        return None;
    }
    let planned = Effect::of(facts, &entry.change, None).report(&wanted.container, Outcome::default());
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

/// Under `--mode auto`, those that are held up only by the rollout that another row needs.
fn rows_that_need_no_rollout<'a>(case: &Case<'a>, blocking: &[&Finding], refusal: Option<&str>) -> Vec<&'a str> {
    // A run waits for quota, and then makes the whole change.
    let may_pass = blocking.iter().any(|finding| finding.skip == Some(Skip::Quota));
    if case.settings.mode != Mode::Auto || may_pass || !blocking.iter().all(is_about_rolling) {
        return Vec::new();
    }
    let rest = Vec::from_iter(case.containers.iter().copied().filter(|wanted| !case.needs_new_pods(&wanted.container)));
    let goes = rest.len() < case.containers.len() && would_go_in_place(case, rest.clone(), refusal);
    rest.into_iter().filter(|_| goes).map(|wanted| wanted.container.as_str()).collect()
}

/// What would do without the rollout that these findings stand against.
fn advice(case: &Case, blocking: &[&Finding], refusal: Option<&str>) -> Advice {
    if case.settings.goes_through_git() || !blocking.iter().all(is_about_rolling) {
        return Advice::Usual;
    }
    let without_limits = |wanted: &&ContainerTarget| {
        wanted.with_target(wanted.recommendation.target.iter().filter(|(field, _)| !field.is_limit()).collect())
    };
    let requests = Vec::from_iter(case.containers.iter().map(without_limits));
    // Admission has not been asked about the requests alone, and may refuse those too.
    let is_for_a_limit = case.change.containers.iter().any(ContainerChange::lowers_a_limit)
        && blocking.iter().all(|finding| finding.skip != Some(Skip::Admission));
    if case.settings.mode == Mode::Rollout && would_go_in_place(case, case.containers.clone(), refusal) {
        Advice::TryAuto
    } else if is_for_a_limit && would_go_in_place(case, requests.iter().collect(), refusal) {
        Advice::KeepLimits
    } else {
        Advice::Usual
    }
}

fn is_about_rolling(finding: &&Finding) -> bool {
    use Skip::*;
    !finding.is_unknown && matches!(finding.skip, Some(OnDelete | Pdb | Recreate | Quota | Downtime | Admission))
}

/// Whether `--mode auto` would resize these containers in place, with nothing against it.
fn would_go_in_place(case: &Case, containers: Vec<&ContainerTarget>, refusal: Option<&str>) -> bool {
    let auto = Settings { mode: Mode::Auto, ..case.settings.clone() };
    let case = Case::new(containers, case.facts, case.record, &auto, refusal);
    !case.change.is_empty()
        && case.method == Method::InPlace
        && checks::run(&case).iter().all(|finding| finding.skip.is_none_or(|skip| auto.allows(skip)))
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
        Skip::NotFound.advised(&format!("{workload} has no container {name}, only {}", words::list(names)))
    };
    Outcome::skipped(Skip::NotFound, detail)
}

/// A unit that we inferred is probably wrong when it puts the value this far from the live one.
fn implausible(wanted: &ContainerTarget, live: &Resources) -> Option<Outcome> {
    wanted.recommendation.inferred_units.iter().find_map(|(field, cell)| {
        let (target, live) =
            (wanted.recommendation.target.get(*field)??, live.defaulted()[*field].filter(|live| live.milli() > 0)?);
        (target.milli() > live.milli() * 100 || target.milli() * 500 < live.milli()).then(|| {
            let detail = format!(
                "cell {cell} has no unit and reads as {target}, far from the live {} of {live}; add its unit",
                field.label()
            );
            Outcome::new(Status::Invalid, detail)
        })
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Advice {
    Usual,
    TryAuto,
    KeepLimits,
}

/// The reason is the most specific, and the detail names them all. Only a definite "no" outranks an unread fact.
fn turned_down(findings: &[&Finding], advice: Advice) -> Outcome {
    let mut definite: Vec<_> = findings.iter().filter(|finding| !finding.is_unknown).collect();
    definite.sort_by_key(|finding| finding.skip);
    let Some((Some(skip), first)) = definite.first().map(|first| (first.skip, first)) else {
        let clauses: BTreeSet<&str> = findings.iter().map(|finding| finding.clause.as_str()).collect();
        return Outcome::new(Status::Failed, clauses.into_iter().collect::<Vec<_>>().join("; "));
    };
    let others =
        definite[1..].iter().map(|finding| format!("; also ({}) {}", words::or_unset(finding.skip), finding.clause));
    let others: String = others.collect();
    let usual = if first.has_advice { first.clause.clone() } else { skip.advised(&first.clause) };
    let detail = match advice {
        Advice::TryAuto => {
            let all = format!("{}{others}", first.clause);
            format!("{}; try --mode auto, which can resize it in place with no restart", all.trim_end_matches('.'))
        }
        Advice::KeepLimits => {
            format!("{usual}{others}. With its limits left as they are, its requests could be resized in place")
        }
        Advice::Usual => format!("{usual}{others}"),
    };
    let could_surge = definite.iter().all(|finding| finding.is_lifted_by_a_surge);
    Outcome { could_resize_in_place: advice == Advice::TryAuto, could_surge, ..Outcome::skipped(skip, detail) }
}

fn would_apply(container: &str, case: &Case, findings: &[Finding]) -> Outcome {
    let workload = case.workload;
    let changed = case.change.container(container);
    let restarts = if case.method == Method::InPlace { 0 } else { workload.pods_to_roll() };
    let how = match case.method {
        Method::InPlace => format!("in place on {}, with no restart", words::count(workload.replicas, "pod")),
        Method::Rollout if restarts == 0 => "in the template only".to_owned(),
        Method::Rollout => format!("by a rollout of {}", words::count(restarts, "pod")),
    };
    let note = |finding: &Finding| match finding.skip {
        Some(skip) => Note::new(NoteKind::Fact, format!("allowed ({skip}): {}", finding.clause)),
        None => Note::new(finding.note_kind, &finding.clause),
    };
    let is_avoidable = case.settings.mode == Mode::Rollout
        && in_place::obstacles(case.facts, &case.change, in_place::Size::Untried).is_empty();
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
