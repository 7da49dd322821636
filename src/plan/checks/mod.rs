//! The prechecks. Each is one pure function and one entry in [`CHECKS`]; docs/reasons.md gives each one's cure.

mod admission;
mod advice;
mod autoscalers;
mod downtime;
mod failed_before;
mod heap;
mod history;
mod limit_range;
mod nodes;
mod ownership;
pub mod quota;
mod state;

use std::sync::Arc;

pub use self::autoscalers::retargets;
pub use self::failed_before::failure_on_record;
pub use self::ownership::{SKIP_ANNOTATION, operator, opts_out};
use super::facts::{Fact, Facts, known};
use super::{ContainerTarget, Effect, Step, in_place};
use crate::kinds::Workload;
use crate::model::{Change, ContainerChange, Method, NoteKind, Skip};
use crate::objects::{Pod, PodSpec, Utilization, newest_pod};
use crate::record::Record;
use crate::settings::{Destination, Mode, Settings};

type Findings = Fact<Vec<Finding>>;
type Check = fn(&Case) -> Findings;

/// Each check with the skip that `--allow` must name to go ahead when its facts cannot be read.
const CHECKS: [(Skip, Check); 30] = [
    (Skip::OptedOut, ownership::opted_out),
    (Skip::Critical, ownership::critical),
    (Skip::Operator, ownership::operator),
    (Skip::Gitops, ownership::gitops),
    (Skip::FailedBefore, failed_before::failed_before),
    (Skip::FailedElsewhere, failed_before::failed_elsewhere),
    (Skip::AboveLimit, advice::above_limit),
    (Skip::Stale, advice::stale),
    (Skip::SmallChange, advice::small_change),
    (Skip::Usage, advice::usage),
    (Skip::Usage, history::peak),
    (Skip::Usage, history::throttling),
    (Skip::Gate, history::gate),
    (Skip::Heap, heap::heap),
    (Skip::NeedsRestart, method),
    (Skip::Paused, state::pods_would_follow),
    (Skip::PodErrors, state::pod_errors),
    (Skip::Degraded, state::settled),
    (Skip::Pdb, state::pdb),
    (Skip::Recreate, downtime::stops_first),
    (Skip::Vpa, autoscalers::vpa),
    (Skip::Hpa, autoscalers::hpa),
    (Skip::LimitRange, limit_range::limit_range),
    (Skip::LimitRange, limit_range::default_limit),
    (Skip::LimitRange, limit_range::reversible),
    (Skip::Quota, quota::quota),
    (Skip::Nodes, nodes::nodes),
    (Skip::Qos, advice::qos),
    (Skip::Downtime, downtime::blocked_surge),
    (Skip::Admission, admission::admission),
];

/// The built-in `admin` role cannot read what these need. What they foresee also shows in the rollout, which is then
/// taken back, so a row goes ahead without them.
const BEYOND_A_NAMESPACE_ROLE: [Skip; 3] = [Skip::Nodes, Skip::Vpa, Skip::Usage];

/// These say only that we could not watch a patch of our own to its verdict now, which is nothing to a commit.
const ABOUT_WATCHING: [Skip; 5] =
    [Skip::ManualPromotion, Skip::Paused, Skip::Unverifiable, Skip::OnDelete, Skip::RolloutInProgress];

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// `None` for a note.
    pub skip: Option<Skip>,
    /// `None` for the whole workload.
    pub container: Option<String>,
    pub clause: String,
    /// The clause ends by saying what to do, in place of its skip's usual advice.
    pub has_advice: bool,
    pub note_kind: NoteKind,
    /// The check's facts could not be read.
    pub is_unknown: bool,
    /// A note for the summary and not for the row.
    pub is_unchecked: bool,
    /// `--surge-under-pdb` would make it a note.
    pub is_lifted_by_a_surge: bool,
}

impl Finding {
    pub fn skip(skip: Skip, clause: impl Into<String>) -> Self {
        Self { skip: Some(skip), ..Self::note(clause) }
    }

    pub fn note(clause: impl Into<String>) -> Self {
        Self {
            skip: None,
            container: None,
            clause: clause.into(),
            has_advice: false,
            note_kind: NoteKind::Forecast,
            is_unknown: false,
            is_unchecked: false,
            is_lifted_by_a_surge: false,
        }
    }

    /// A note that is kept when the change is rolled back.
    pub fn fact(clause: impl Into<String>) -> Self {
        Self { note_kind: NoteKind::Fact, ..Self::note(clause) }
    }

    /// A check that could not look, and lets the row go ahead. Rows are counted by clause, so it names no workload.
    pub fn unchecked(clause: impl Into<String>) -> Self {
        Self { is_unchecked: true, ..Self::note(clause) }
    }

    pub fn advising(self, advice: &str) -> Self {
        Self { clause: format!("{}; {advice}", self.clause), has_advice: true, ..self }
    }

    pub fn about(self, container: &str) -> Self {
        Self { container: Some(container.to_owned()), ..self }
    }

    pub fn concerns(&self, container: &str) -> bool {
        self.container.as_deref().is_none_or(|name| name == container)
    }
}

impl From<String> for Finding {
    fn from(clause: String) -> Self {
        Self::note(clause)
    }
}

/// One change to one workload, with all that the checks may look at.
pub struct Case<'a> {
    pub containers: Vec<&'a ContainerTarget>,
    pub workload: &'a Workload,
    pub facts: &'a Facts,
    pub record: &'a Record,
    pub settings: &'a Settings,
    pub change: Change,
    pub method: Method,
    /// The pods as admission leaves them, with defaults filled in.
    pub before: PodSpec,
    pub after: PodSpec,
    obstacles: Vec<Finding>,
}

impl<'a> Case<'a> {
    pub fn new(
        containers: Vec<&'a ContainerTarget>,
        facts: &'a Facts,
        record: &'a Record,
        settings: &'a Settings,
        refusal: Option<&str>,
    ) -> Self {
        let (workload, spec) = (&facts.workload, facts.workload.spec());
        let changed = |wanted: &&ContainerTarget| {
            ContainerChange::between(
                &wanted.container,
                &spec.resources_of(&wanted.container)?,
                &wanted.recommendation.target,
            )
        };
        let change = Change { containers: containers.iter().filter_map(changed).collect(), hpas: Vec::new() };
        let wants_in_place = settings.mode != Mode::Rollout && workload.replicas > 0;
        let mut obstacles =
            if wants_in_place { in_place::obstacles(facts, &change, in_place::Size::Untried) } else { Vec::new() };
        // Unless allowed, these states are skipped under their own names whichever way the change would go.
        let unsettled = [
            (Skip::Paused, workload.is_paused_or_partitioned()),
            (Skip::RolloutInProgress, workload.is_mid_rollout()),
            (Skip::Degraded, !workload.is_fully_available()),
        ];
        if wants_in_place && unsettled.iter().any(|(skip, holds)| *holds && settings.allows(*skip)) {
            obstacles.push(Finding::skip(Skip::NeedsRestart, "its pods are not all ready on its present template"));
        }
        let trials = facts.trials_of(&change).filter(|_| wants_in_place);
        let unproven = trials.and_then(|trials| admission::in_place_obstacle(facts, trials, settings));
        obstacles
            .extend(refusal.map(str::to_owned).or(unproven).map(|clause| Finding::skip(Skip::NeedsRestart, clause)));
        let is_in_place = wants_in_place && (obstacles.is_empty() || settings.mode == Mode::InPlace);
        Self {
            before: facts.admitted(spec.clone()),
            after: facts.admitted(spec.with(&change)),
            method: if is_in_place { Method::InPlace } else { Method::Rollout },
            containers,
            workload,
            facts,
            record,
            settings,
            change,
            obstacles,
        }
    }

    fn of_way_back(facts: &'a Facts, step: &Step, settings: &'a Settings) -> Self {
        static NO_RECORD: Record = Record(Vec::new());
        Self {
            change: step.change.clone(),
            method: step.method,
            after: facts.admitted(facts.workload.spec().with(&step.change)),
            ..Self::new(Vec::new(), facts, &NO_RECORD, settings, None)
        }
    }

    pub fn effect(&self) -> Effect {
        let new_pod = self.facts.trials_of(&self.change).and_then(|trials| trials.new.pod.admitted());
        // A resize in place leaves the pods' other values as they are, whatever a new pod would get.
        let resized = newest_pod(self.facts.pods.iter().flatten())
            .filter(|_| self.method == Method::InPlace && new_pod.is_some())
            .map(|pod| pod.spec.with(&in_place::for_pods(self.workload.spec(), &self.change)));
        Effect::of(self.facts, &self.change, resized.as_ref().or(new_pod))
    }

    /// Why `--mode auto` rolls it out, as told to one container's row.
    pub fn why_not_in_place(&self, container: &str) -> Option<String> {
        let first = self.obstacles.first().filter(|_| self.method == Method::Rollout)?;
        Some(match (self.obstacles.iter().find(|obstacle| obstacle.concerns(container)), &first.container) {
            (None, Some(other)) => {
                format!("not resized in place, because it goes with container {other}, where {}", first.clause)
            }
            (own, _) => format!("not resized in place, because {}", own.unwrap_or(first).clause),
        })
    }

    pub fn needs_new_pods(&self, container: &str) -> bool {
        self.obstacles.iter().any(|obstacle| obstacle.concerns(container))
    }

    fn replaces_pods(&self) -> bool {
        self.method == Method::Rollout && self.workload.pods_to_roll() > 0
    }

    fn active_pods(&self) -> Fact<impl Iterator<Item = &Arc<Pod>>> {
        Ok(known(&self.facts.pods)?.iter().filter(|pod| pod.is_active()))
    }
}

pub fn run(case: &Case) -> Vec<Finding> {
    let run_one = |(skip, check): &(Skip, Check)| match check(case) {
        Ok(findings) => findings,
        Err(error) if error.lacks_permission() && BEYOND_A_NAMESPACE_ROLE.contains(skip) => {
            vec![Finding::unchecked(format!("{skip}: this account may not {}", error.action))]
        }
        Err(error) => vec![Finding { is_unknown: true, ..Finding::skip(*skip, error.to_string()) }],
    };
    let is_moot = |finding: &Finding| {
        case.settings.destination == Destination::Checkout
            && finding.skip.is_some_and(|skip| ABOUT_WATCHING.contains(&skip))
    };
    CHECKS.iter().flat_map(run_one).filter(|finding| !is_moot(finding)).collect()
}

/// What would keep a step's pods from being created or scheduled at all, which is all that holds back an undo.
pub fn certain_refusal(facts: &Facts, step: &Step, settings: &Settings) -> Option<(Skip, String)> {
    let case = Case::of_way_back(facts, step, settings);
    let checks: [Check; 5] =
        [advice::above_limit, limit_range::limit_range, quota::outgrown, nodes::outgrown, admission::forward_only];
    let mut findings = checks.iter().flat_map(|check| check(&case).unwrap_or_default());
    findings.find_map(|finding| Some((finding.skip.filter(|skip| !settings.allows(*skip))?, finding.clause)))
}

/// Each HPA whose trigger a step would move, by name, with the target that moves.
pub fn shifted_targets(facts: &Facts, step: &Step, settings: &Settings) -> Fact<Vec<(String, Utilization)>> {
    autoscalers::shifted_targets(&Case::of_way_back(facts, step, settings))
}

fn one(finding: Option<Finding>) -> Findings {
    Ok(finding.into_iter().collect())
}

/// `in-place` skips what needs new pods; `auto` says why it rolls.
fn method(case: &Case) -> Findings {
    match case.settings.mode {
        Mode::InPlace => Ok(case.obstacles.clone()),
        _ => {
            let note = |name: &String| Some(Finding::note(case.why_not_in_place(name)?).about(name));
            Ok(case.containers.iter().filter_map(|wanted| note(&wanted.container)).collect())
        }
    }
}
