//! The engine's events as lines of progress.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Commands;
use super::progress::{ClusterProgress, Line};
use super::verdict::{outcome, unfinished_work};
use crate::cluster::FIELD_MANAGER;
use crate::engine::{Event, Stage, TransientBlock};
use crate::model::{Method, WorkloadRef, words};

pub struct RunProgress<'a> {
    progress: &'a ClusterProgress<'a>,
    commands: &'a Commands,
    lines: RefCell<HashMap<WorkloadRef, Line<'a>>>,
}

impl<'a> RunProgress<'a> {
    pub fn new(progress: &'a ClusterProgress<'a>, commands: &'a Commands) -> Self {
        Self { progress, commands, lines: RefCell::default() }
    }

    pub fn show(&self, event: Event) {
        let mut lines = self.lines.borrow_mut();
        let new_line = |workload: &WorkloadRef| self.progress.line(workload);
        match event {
            Event::Queued(workloads) => self.progress.expect(workloads),
            Event::Entered(workload, stage) => {
                show_stage(lines.entry(workload.clone()).or_insert_with_key(new_line), stage)
            }
            Event::Resolved(workload, results) => {
                let outcomes: Vec<_> =
                    results.iter().map(|one| (one.container.clone(), outcome(one, self.commands))).collect();
                lines.entry(workload.clone()).or_insert_with_key(new_line).report(&outcomes);
            }
            Event::Left(workload) => drop(lines.remove(workload)),
        }
    }
}

fn show_stage(line: &Line, stage: &Stage) {
    line.say(&match stage {
        Stage::Waiting(block, longest) => {
            let what = match block {
                TransientBlock::Rollout => "the rollout in progress to settle",
                TransientBlock::Nodes => "a node that fits",
                TransientBlock::Quota => "the other changes to free its quota",
            };
            format!("waiting up to {} for {what}", words::duration(*longest))
        }
        Stage::WaitingForCapacity => "waiting for room beside the other changes".to_owned(),
        Stage::Deferred(skip) => format!("held back for now ({skip}), and to be looked at again at the end"),
        Stage::Changing(step) => {
            let verb = match step.method {
                _ if step.undoes.is_some() => "restoring",
                Method::InPlace => "resizing in place",
                Method::Rollout => "rolling out",
            };
            format!("{verb} {}", step.change.describe())
        }
        Stage::Resuming(entry) if !entry.is_unfinished() => format!("taking back the change of run {}", entry.run),
        Stage::Resuming(entry) => format!("resuming the unfinished {} of run {}", unfinished_work(entry), entry.run),
        Stage::Soaking(length) => format!("soaking for {}", words::duration(*length)),
        Stage::AwaitingSamples => "waiting for samples in Prometheus".to_owned(),
        Stage::RollingBack { cause, .. } => format!("rolling back, because {}", cause.message),
        Stage::ReplacingPods => "rolling back with new pods, since the running ones were not resized".to_owned(),
        Stage::SoakingRollback => "rolled back, and watching the pods that it started".to_owned(),
        Stage::Rolling { pods, is_blocked, is_rollback } => {
            let (back, blocked) =
                (if *is_rollback { "rolling back, " } else { "" }, if *is_blocked { ", waiting for room" } else { "" });
            return line.update(&format!("{back}{pods}{blocked}"));
        }
        Stage::FieldsNotReturned(error) => {
            return tracing::warn!("{error}; a server-side apply may report a conflict with {FIELD_MANAGER}");
        }
        Stage::NotClosed(error) => return tracing::warn!("{error}; the next run will look at this change again"),
        Stage::PodsResized | Stage::Decided => return,
    });
}
