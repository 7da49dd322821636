//! From the values that a sheet asks for to those that a run sets. Pure. docs/policies.md gives the rules.

mod describe;
#[cfg(test)]
mod tests;

use clap::ValueEnum;
use serde::Serialize;

use crate::model::{Edits, Field, MI, Quantity, Resource, display_as_serialized};

/// Past this many, nobody is counting.
const MOST_STEPS: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Limits {
    /// Leave limits alone
    #[default]
    Keep,
    /// Set the sheet's limits
    Sheet,
    /// Set the sheet's memory limit only
    Memory,
    /// Lift a limit only to a request that would pass it
    Raise,
    /// Keep each limit's ratio to its request, and so the QoS class
    Ratio,
}

impl Limits {
    /// The limits that it takes from the sheet.
    pub fn fields(self) -> &'static [Field] {
        match self {
            Self::Sheet => &[Field::CpuLimit, Field::MemoryLimit],
            Self::Memory => &[Field::MemoryLimit],
            Self::Keep | Self::Raise | Self::Ratio => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policies {
    pub headroom_percent: f64,
    pub min_cpu: Option<Quantity>,
    pub min_memory: Option<Quantity>,
    pub max_decrease_percent: Option<f64>,
    pub limits: Limits,
}

/// Named after its flag.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    Headroom,
    MinCpu,
    MinMemory,
    MaxDecrease,
    Limits,
}

display_as_serialized!(Limits, Policy);

/// One policy's effect on one value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Adjustment {
    pub policy: Policy,
    pub field: Field,
    pub from: Option<Quantity>,
    pub to: Quantity,
}

#[derive(Clone, Debug, Default)]
pub struct Adjusted {
    pub target: Edits,
    /// In the order in which they were made.
    pub adjustments: Vec<Adjustment>,
    /// Where the values that the step cap held back are headed.
    pub final_target: Edits,
}

impl Adjusted {
    fn set(&mut self, policy: Policy, field: Field, from: Option<Quantity>, to: Quantity) {
        if from != Some(to) {
            self.adjustments.push(Adjustment { policy, field, from, to });
            self.target.set(field, Some(to));
        }
    }
}

/// What a container has, where that is known. `Some(None)` is a value that is known not to be set.
struct Live<'a>(&'a Edits);

impl Live<'_> {
    /// As a pod gets it: a missing request takes the value of its limit.
    fn value(&self, field: Field) -> Option<Quantity> {
        self.0.get(field)?.or(self.0.get(field.resource().limit()).flatten())
    }

    fn is_unlimited(&self, field: Field) -> bool {
        field.is_limit() && self.0.get(field) == Some(None)
    }
}

impl Policies {
    /// Whether every value stays as the sheet has it.
    pub fn change_nothing(&self) -> bool {
        let limits = if matches!(self.limits, Limits::Raise | Limits::Ratio) { Limits::Keep } else { self.limits };
        *self == Self { limits, ..Self::default() }
    }

    /// The order is headroom, floor, step cap and limits. A policy that needs a value which `live` lacks does nothing.
    pub fn adjust(&self, asked: &Edits, live: &Edits) -> Adjusted {
        let (mut adjusted, live) = (Adjusted { target: *asked, ..Adjusted::default() }, Live(live));
        for (field, value) in asked.iter() {
            if let Some(value) = value.filter(|_| self.headroom_percent > 0.0) {
                adjusted.set(Policy::Headroom, field, Some(value), with_percent(value, self.headroom_percent, field));
            }
            self.hold_back_cut(&mut adjusted, field, &live);
        }
        Resource::ALL.into_iter().for_each(|resource| self.fit_limit(&mut adjusted, resource, &live));
        adjusted
    }

    /// Neither the floor nor the cap goes above the live value, so neither turns a cut into growth.
    fn hold_back_cut(&self, adjusted: &mut Adjusted, field: Field, live: &Live) {
        let limit = field.resource().limit();
        let has_limit = adjusted.target.get(limit).or(live.0.get(limit)).flatten().is_some();
        // Removing a limit is no cut, and nor is removing a request that will then follow its limit.
        if adjusted.target.get(field) == Some(None) && (field.is_limit() || has_limit) {
            return;
        }
        let (policy, floor) = match field.resource() {
            Resource::Cpu => (Policy::MinCpu, self.min_cpu),
            Resource::Memory => (Policy::MinMemory, self.min_memory),
        };
        let floor = if live.is_unlimited(field) { floor } else { floor.min(live.value(field)) };
        let wanted = adjusted.target.get(field).flatten();
        if let Some(floor) = floor.filter(|floor| Some(*floor) > wanted) {
            adjusted.set(policy, field, wanted, floor);
        }
        let wanted = adjusted.target.get(field).flatten();
        if let Some(step) =
            live.value(field).and_then(|live| self.step_down(live, field)).filter(|step| Some(*step) > wanted)
        {
            adjusted.final_target.set(field, wanted);
            adjusted.set(Policy::MaxDecrease, field, wanted, step);
        }
    }

    /// The lowest value that one run may take this one to.
    fn step_down(&self, live: Quantity, field: Field) -> Option<Quantity> {
        Some(with_percent(live, -self.max_decrease_percent?, field).min(live))
    }

    /// The values that run after run would pass through, going down from this one.
    pub fn steps_from(&self, start: Quantity, field: Field) -> impl Iterator<Item = Quantity> {
        let next = move |live: &Quantity| self.step_down(*live, field).filter(|step| step < live);
        std::iter::successors(Some(start), next).skip(1).take(MOST_STEPS)
    }

    fn fit_limit(&self, adjusted: &mut Adjusted, resource: Resource, live: &Live) {
        let (request_field, field) = (resource.request(), resource.limit());
        let Some(request) = adjusted.target.get(request_field).flatten() else { return };
        let Some(limit) = adjusted.target.get(field).or(live.0.get(field)).flatten() else { return };
        let old_request = live.value(request_field).filter(|old| old.milli() > 0);
        let fitted = match (self.limits, old_request) {
            (Limits::Ratio, Some(old)) if old == limit => request,
            (Limits::Ratio, Some(old)) if old == request => limit,
            (Limits::Ratio, Some(old)) => {
                let scaled = rounded_up(limit.milli() * request.milli(), old.milli(), field);
                if request < old { scaled.min(limit) } else { scaled }
            }
            (Limits::Ratio | Limits::Raise, _) => limit.max(request),
            // The sheet's limit waits for a request that a floor or a step has held above it.
            _ if adjusted.target.get(field).is_some() => limit.max(request),
            _ => limit,
        };
        adjusted.set(Policy::Limits, field, Some(limit), fitted);
    }
}

/// Percentages count to a thousandth, so that the arithmetic is exact.
fn with_percent(value: Quantity, percent: f64, field: Field) -> Quantity {
    rounded_up(value.milli() * (100_000 + (percent * 1000.0).round() as i128), 100_000, field)
}

/// A fraction, in thousandths, as whole millicores or whole Mi.
fn rounded_up(numerator: i128, denominator: i128, field: Field) -> Quantity {
    let in_units = |unit: i128| (numerator + denominator * unit - 1) / (denominator * unit);
    match field.resource() {
        Resource::Cpu => Quantity::millicores(in_units(1)),
        Resource::Memory => Quantity::bytes(in_units(1000 * MI) * MI),
    }
}
