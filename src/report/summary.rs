//! Totals over the rows.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::model::{Amount, Outcome, Row, Skip, Status, words};
use crate::settings::Prices;

const HOURS_PER_MONTH: f64 = 730.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub rows: usize,
    pub amount: Amount,
    /// Of rows that are skipped, those that `--mode auto` would resize in place.
    pub in_place: usize,
    /// Of the others, those that `--surge-under-pdb` would roll out.
    pub surging: usize,
    /// They are rows of an `undo`, which has no flag for them but `--allow`.
    pub is_undo: bool,
    /// They are rows of a command that only judges, which no flag releases.
    pub is_only_judged: bool,
}

impl Tally {
    /// The flag to try first on rows that are skipped for this reason.
    pub fn release_flag(&self, skip: Skip) -> Option<String> {
        if self.in_place > 0 { Some("--mode auto".to_owned()) } else { self.own_flag(skip) }
    }

    fn own_flag(&self, skip: Skip) -> Option<String> {
        match skip {
            _ if self.is_only_judged => None,
            // No flag lets an undo restart someone's aborted update.
            Skip::RolloutInProgress if self.is_undo => None,
            _ if self.is_undo => skip.allow_flag(),
            _ => skip.release_flag(),
        }
    }

    /// The flags that would release them, for a person.
    pub fn cure(&self, skip: Skip) -> Option<String> {
        let offer = |(flag, rows): (&str, usize)| match rows {
            0 => None,
            _ if rows < self.rows => Some(format!("{flag} for {rows} of them")),
            _ => Some(flag.to_owned()),
        };
        let safer = Vec::from_iter(
            [("--mode auto", self.in_place), ("--surge-under-pdb", self.surging)].into_iter().filter_map(offer),
        );
        let own = self.own_flag(skip)?;
        Some(if safer.is_empty() { own } else { format!("{}, or else {own}", safer.join(" and ")) })
    }

    pub fn add(&mut self, amount: Amount) {
        (self.rows, self.amount) = (self.rows + 1, self.amount + amount);
    }

    pub fn add_skipped(&mut self, outcome: &Outcome) {
        // Growth that is held back is no saving, and must not hide those that are.
        self.add(outcome.frees.max(Amount::default()));
        self.is_undo = outcome.is_blocked_undo;
        self.in_place += usize::from(outcome.could_resize_in_place);
        self.surging += usize::from(outcome.could_surge && !outcome.could_resize_in_place);
    }
}

impl Outcome {
    /// Whether what it frees counts towards the totals.
    pub fn is_saving(&self) -> bool {
        matches!(self.status, Status::Applied | Status::WouldApply | Status::Written | Status::WouldWrite)
    }
}

impl Amount {
    pub fn in_cores_and_gib(self) -> String {
        format!("{:.3} cores and {:.3} GiB", self.cores(), self.gib())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub statuses: BTreeMap<Status, usize>,
    /// Requests freed by rows that were applied, or would be. Growth counts against it.
    pub freed: Amount,
    pub by_namespace: BTreeMap<String, Tally>,
    /// With the requests that each reason holds back.
    pub skips: BTreeMap<Skip, Tally>,
    pub restarts: u32,
    pub avoidable_restarts: u32,
    /// Those that were, or would be, changed or tried.
    pub workloads: usize,
    /// How many rows went ahead without each check.
    pub unchecked: BTreeMap<String, usize>,
}

pub struct ClusterSummary {
    pub context: String,
    /// From one.
    pub wave: usize,
    /// Why the run could not work on it.
    pub trouble: Option<String>,
    pub summary: Summary,
}

impl ClusterSummary {
    pub fn results(&self) -> String {
        let counts = Some(self.summary.counts()).filter(|counts| !counts.is_empty());
        let parts = Vec::from_iter(counts.into_iter().chain(self.trouble.clone()));
        if parts.is_empty() { "nothing to do".to_owned() } else { parts.join("; ") }
    }
}

impl Summary {
    pub fn of(rows: &[Row]) -> Self {
        let (mut summary, mut workloads) = (Self::default(), HashSet::new());
        for (row, outcome) in rows.iter().map(|row| (row, row.result())) {
            *summary.statuses.entry(outcome.status).or_default() += 1;
            for clause in BTreeSet::from_iter(&outcome.unchecked) {
                *summary.unchecked.entry(clause.clone()).or_default() += 1;
            }
            if outcome.is_saving() {
                summary.freed = summary.freed + outcome.frees;
                summary.by_namespace.entry(row.namespace.to_string()).or_default().add(outcome.frees);
            }
            if let Some(skip) = outcome.skip() {
                summary.skips.entry(skip).or_default().add_skipped(outcome);
            } else if outcome.method.is_some() && !outcome.shares_rollout {
                summary.restarts += outcome.restarts.unwrap_or(0);
                summary.avoidable_restarts += outcome.avoidable_restarts;
                workloads.insert((&row.context, &row.namespace, &row.kind, &row.workload));
            }
        }
        Self { workloads: workloads.len(), ..summary }
    }

    pub fn unchecked_notes(&self) -> impl Iterator<Item = String> {
        self.unchecked.iter().map(|(clause, rows)| format!("Not checked on {}: {clause}", words::count(*rows, "row")))
    }

    pub fn is_forecast(&self) -> bool {
        [Status::WouldApply, Status::Written, Status::WouldWrite]
            .iter()
            .any(|status| self.statuses.contains_key(status))
    }

    /// `2 APPLIED, 1 SKIPPED`
    pub fn counts(&self) -> String {
        self.statuses.iter().map(|(status, count)| format!("{count} {status}")).collect::<Vec<_>>().join(", ")
    }
}

impl Prices {
    pub fn per_hour(self, amount: Amount) -> f64 {
        amount.cores() * self.cpu + amount.gib() * self.memory
    }

    pub fn per_month(self, amount: Amount) -> f64 {
        self.per_hour(amount) * HOURS_PER_MONTH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_that_could_not_look_is_told_once_with_its_rows() {
        let rows = [&["usage: a", "heap: b", "heap: b"][..], &["usage: a"], &[]].map(|clauses| {
            let unchecked = clauses.iter().map(ToString::to_string).collect();
            Row { outcome: Some(Box::new(Outcome { unchecked, ..Outcome::default() })), ..Row::default() }
        });
        assert_eq!(
            Vec::from_iter(Summary::of(&rows).unchecked_notes()),
            ["Not checked on 1 row: heap: b", "Not checked on 2 rows: usage: a"]
        );
    }
}
