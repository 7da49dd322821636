//! What the server's dry runs showed. A plain dry run makes none, and so finds nothing here.

use super::{Case, Finding, Findings, known, limit_range, one};
use crate::model::Skip;
use crate::plan::admission::{Answer, Objection, Trials};
use crate::plan::facts::Facts;
use crate::settings::Settings;

pub fn admission(case: &Case) -> Findings {
    findings(case, |_| true)
}

/// For an undo, which is never taken back.
pub fn forward_only(case: &Case) -> Findings {
    findings(case, |objection| !objection.concerns_rollback())
}

fn findings(case: &Case, counts: fn(&Objection) -> bool) -> Findings {
    let Some(preview) = case.facts.preview_of(&case.change) else { return one(None) };
    // What a LimitRange refuses has a reason of its own.
    let is_out_of_range = |check: super::Check| check(case).is_ok_and(|found| !found.is_empty());
    let mut found = Vec::new();
    for objection in known(&preview.trials)?.objections(case.facts).into_iter().filter(counts) {
        let finding = Finding::skip(Skip::Admission, objection.describe());
        found.extend(match &objection {
            Objection::PodRefused(_) | Objection::EveryPodRefused(_) if is_out_of_range(limit_range::limit_range) => {
                None
            }
            Objection::OldPodRefused(_) if is_out_of_range(limit_range::reversible) => None,
            // The controller's own pod settles it, and nothing is lost so long as the old pods stay until then.
            Objection::EveryPodRefused(_) if !case.replaces_pods() || case.workload.must_surge() => {
                Some(Finding::note(finding.clause))
            }
            Objection::EveryPodRefused(_) => Some(Finding {
                clause: format!("{}, so a pod that the rollout stops might not come back", finding.clause),
                ..finding
            }),
            Objection::OldPodTightened(_) if !case.replaces_pods() => None,
            Objection::PatchRewritten(rewrite) | Objection::PodRewritten(rewrite) => {
                // The other containers' rows can go on without the one that is rewritten.
                match rewrite.change.containers.as_slice() {
                    [only] if case.change.container(&only.name).is_some() => Some(finding.about(&only.name)),
                    _ => Some(finding),
                }
            }
            _ => Some(finding),
        });
    }
    Ok(found)
}

/// A resize in place makes no pod, so only the dry runs can show that the workload could still make one.
pub fn in_place_obstacle(facts: &Facts, trials: &Trials, settings: &Settings) -> Option<String> {
    let objections = trials.objections(facts);
    let is_about_who_asks = |objection: &&Objection| matches!(objection, Objection::EveryPodRefused(_));
    if let Some(objection) = objections.iter().find(|one| is_about_who_asks(one) || settings.allows(Skip::Admission)) {
        Some(objection.describe())
    } else if !objections.is_empty() {
        None
    } else if matches!(trials.new.pod, Answer::NotAsked) {
        Some("this account may not create pods, so no dry run could show that a new pod would be admitted".to_owned())
    } else {
        trials.old.changes_spec.then(|| "an admission policy changes its template at any write".to_owned())
    }
}
