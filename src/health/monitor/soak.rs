//! A soak counts only while the pods stay ready.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::health::{self, Baseline};
use crate::model::Diagnosis;
use crate::objects::Pod;

/// A pod that loses its readiness this often, beyond what it did before, has failed.
const MOST_FLAPS: u32 = 3;
/// Among hundreds of pods one is always flapping, and a soak must end.
const MOST_FRESH_STARTS: u32 = 5;

#[derive(Default)]
pub struct Soak {
    /// `None` while it is not running.
    pub ends: Option<Instant>,
    /// By pod UID.
    pods: HashMap<String, Readiness>,
    /// The pods that were ready when it began.
    first_pods: Vec<String>,
    replacements: u32,
}

#[derive(Default)]
struct Readiness {
    flaps: u32,
    is_lost: bool,
}

impl Soak {
    /// When it ends. It starts over once all of its pods have been replaced, since no pod would have run for all of it.
    pub fn continue_with(&mut self, ready: &[&Arc<Pod>], end_if_new: Instant) -> Instant {
        let is_witnessed = ready.iter().any(|pod| self.first_pods.contains(&pod.metadata.uid));
        if self.ends.is_some() && !is_witnessed && !ready.is_empty() && self.replacements < MOST_FRESH_STARTS {
            (self.ends, self.replacements) = (None, self.replacements + 1);
        }
        if self.ends.is_none() {
            self.first_pods = ready.iter().map(|pod| pod.metadata.uid.clone()).collect();
        }
        *self.ends.get_or_insert(end_if_new)
    }

    /// Starts the soak over when a pod loses its readiness. Returns a pod that has done so too often, and how often.
    pub fn note_flaps<'a>(
        &mut self,
        pods: &[&'a Arc<Pod>],
        failures: &[Diagnosis],
        baseline: &Baseline,
        watched: Duration,
    ) -> Option<(&'a Pod, u32)> {
        let (mut worst, usual) = (None, baseline.usual_flaps(watched));
        for pod in pods {
            // A lost node makes a pod unready too, but not its containers.
            let is_lost = pod.lasting_statuses().any(|status| !status.ready) && !health::is_disrupted(pod);
            let has_failed = failures.iter().any(|failure| failure.pod.as_deref() == Some(pod.name()));
            let may_restart =
                has_failed || self.pods.values().map(|known| known.flaps).sum::<u32>() < MOST_FRESH_STARTS;
            let known = self.pods.entry(pod.metadata.uid.clone()).or_default();
            if !std::mem::replace(&mut known.is_lost, is_lost) && is_lost {
                known.flaps += 1;
                self.ends.take_if(|_| may_restart && known.flaps > usual);
            }
            if known.flaps >= MOST_FLAPS + usual + baseline.restarts_at_start() {
                worst = Some((&***pod, known.flaps));
            }
        }
        worst
    }
}
