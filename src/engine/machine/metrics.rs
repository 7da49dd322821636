//! The part of a soak that asks Prometheus.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::context::{Context, Fault};
use super::{Action, Error, Read, Reply, Transition};
use crate::engine::{Stage, Unfinished, Verdict};
use crate::model::Cause;
use crate::prometheus::Reading;

const POLL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct MetricsWatch {
    /// When the soak began, by the cluster's clock.
    since: Option<Timestamp>,
    next_poll: Option<Instant>,
    /// Set once the pods have soaked, and only samples are missing.
    deadline: Option<Instant>,
    /// The answer that has just come.
    reading: Option<Reading>,
}

impl MetricsWatch {
    /// `None` where Prometheus has no say.
    pub fn for_change(context: &Context) -> Option<Self> {
        let judges = context.facts.features.prometheus.as_ref()?.judges(&context.entry.change);
        (judges && context.rollback.is_none() && !context.is_undo() && !context.settings.soak.is_zero())
            .then(Self::default)
    }

    pub fn take_reply(&mut self, reply: Reply) {
        self.reading = if let Reply::Reading(reading) = reply { Some(reading) } else { None };
    }

    fn poll(&mut self, context: &Context, deadline: Instant) -> Transition {
        let (now, since) = (context.moment.now, *self.since.get_or_insert(context.moment.clock));
        match self.next_poll.filter(|due| *due > now) {
            Some(due) => Transition::ask(Action::Observe(Read::Changed(due.min(deadline)))),
            None => {
                self.next_poll = Some(now + POLL);
                Transition::ask(Action::ReadMetrics { since })
            }
        }
    }

    /// A gate that fires ends the soak at once. Throttling is judged over the whole of it.
    pub fn while_soaking(&mut self, context: &mut Context, ends: Instant) -> Result<Transition, Error> {
        context.stages.push(Stage::Soaking(context.settings.soak));
        match self.reading.take() {
            Some(Reading::Failed(cause)) if cause.reason == Cause::GateFailed => {
                Err(Error::Fault(Fault { cause, blamed: true }))
            }
            _ => Ok(self.poll(context, ends)),
        }
    }

    /// `None` once the samples have shown nothing wrong.
    pub fn after_soak(&mut self, context: &mut Context) -> Result<Option<Transition>, Error> {
        if self.deadline.is_none() {
            (self.next_poll, self.reading) = (None, None);
        }
        let deadline = *self.deadline.get_or_insert(context.deadline());
        match self.reading.take() {
            Some(Reading::Fine) => Ok(None),
            Some(Reading::Failed(cause)) => Err(Error::Fault(Fault { cause, blamed: true })),
            Some(Reading::Unknown(why)) if context.moment.now >= deadline => {
                Err(Error::Ended(Verdict::Unfinished(Unfinished::NoMetrics(why))))
            }
            reading => {
                context.stages.extend(reading.map(|_| Stage::AwaitingSamples));
                Ok(Some(self.poll(context, context.moment.now + POLL)))
            }
        }
    }
}
