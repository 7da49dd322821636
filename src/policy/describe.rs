//! What the policies did to a row, in words.

use super::{Adjusted, Adjustment, Policies, Policy};
use crate::model::{Field, Note, NoteKind, Outcome, Quantity, words};

impl Policies {
    /// Gives the outcome a note for each value that a policy moved.
    pub fn report(&self, adjusted: Adjusted, mut outcome: Outcome) -> Outcome {
        let notes = Field::ALL.into_iter().filter_map(|field| self.describe_field(&adjusted, field));
        outcome.notes.splice(0..0, notes.map(|note| Note::new(NoteKind::Fact, note)));
        Outcome { adjusted: (!adjusted.adjustments.is_empty()).then(|| adjusted.into()), ..outcome }
    }

    /// Likewise, unless the cluster has no such container.
    pub fn report_if_found(&self, adjusted: Adjusted, outcome: Outcome) -> Outcome {
        if outcome.before.is_some() { self.report(adjusted, outcome) } else { outcome }
    }

    fn describe_field(&self, adjusted: &Adjusted, field: Field) -> Option<String> {
        let own: Vec<&Adjustment> = adjusted.adjustments.iter().filter(|one| one.field == field).collect();
        let (first, last, label) = (own.first()?, own.last()?, field.label());
        let start = match first.from {
            _ if first.policy == Policy::Limits && !self.limits.fields().contains(&field) => {
                format!("the {label} is {}", words::or_unset(first.from))
            }
            Some(asked) => format!("the sheet asks for a {label} of {asked}"),
            None => format!("the sheet asks for no {label}"),
        };
        let effects = own.iter().map(|one| format!("{} makes it {}", self.flag(one.policy), one.to));
        let rest = adjusted.final_target.get(field).map(|end| self.describe_rest(last.to, end, field));
        Some(format!("{start}; {}{}", words::list(effects), rest.unwrap_or_default()))
    }

    fn describe_rest(&self, reached: Quantity, end: Option<Quantity>, field: Field) -> String {
        let gap = field.resource().show(reached.milli() - end.map_or(0, Quantity::milli));
        match self.steps_from(reached, field).position(|step| Some(step) <= end) {
            Some(earlier) => format!(", which leaves {gap} to go in {}", words::count(earlier + 1, "more run")),
            None => format!(", which leaves {gap} to go, in steps too small to get there"),
        }
    }

    fn flag(&self, policy: Policy) -> String {
        format!("--{policy} {}", self.value_of(policy).unwrap_or_default())
    }

    fn value_of(&self, policy: Policy) -> Option<String> {
        match policy {
            Policy::Headroom => (self.headroom_percent > 0.0).then(|| format!("{}%", self.headroom_percent)),
            Policy::MinCpu => self.min_cpu.map(|floor| floor.to_string()),
            Policy::MinMemory => self.min_memory.map(|floor| floor.to_string()),
            Policy::MaxDecrease => self.max_decrease_percent.map(|percent| format!("{percent}%")),
            Policy::Limits => Some(self.limits.to_string()),
        }
    }

    /// Those that are in use, as flags.
    pub fn describe(&self) -> String {
        let all = [Policy::Headroom, Policy::MinCpu, Policy::MinMemory, Policy::MaxDecrease, Policy::Limits];
        let used = all.into_iter().filter(|policy| self.value_of(*policy).is_some());
        Vec::from_iter(used.map(|policy| self.flag(policy))).join(" ")
    }
}
