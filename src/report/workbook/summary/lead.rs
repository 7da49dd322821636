//! The top of the Summary sheet: what a manager asks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rust_xlsxwriter::XlsxError;

use super::cures;
use super::pen::{Pen, ruled};
use super::teams::Teams;
use crate::model::{Amount, Outcome, Row, Status, words};
use crate::report::summary::Tally;
use crate::report::workbook::styles;
use crate::report::{Report, Tone};
use crate::settings::Prices;

const LARGEST: usize = 10;
const MOST_PROBLEMS: usize = 20;
const MOST_TEAMS: usize = 200;
/// Ranks rows where no prices are given. A core rents for about as much as eight GiB.
const USUAL_PRICES: Prices = Prices { cpu: 8.0, memory: 1.0 };

pub struct Lead<'a> {
    pub report: &'a Report<'a>,
    pub teams: Option<Teams<'a>>,
}

#[derive(Default)]
struct Totals {
    saved: Tally,
    held: Tally,
    problems: usize,
}

impl Totals {
    fn add(&mut self, outcome: &Outcome) {
        if outcome.is_saving() {
            self.saved.add(outcome.frees);
        } else if outcome.skip().is_some_and(|skip| !skip.is_out_of_scope()) {
            self.held.add_skipped(outcome);
        }
        self.problems += usize::from(needs_a_person(outcome));
    }
}

/// Whatever fails the run, and a change that nobody saw to its end.
fn needs_a_person(outcome: &Outcome) -> bool {
    outcome.exit_code() > 0 || outcome.status == Status::Unverified
}

impl Lead<'_> {
    pub fn write(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        self.headline(pen)?;
        self.by_cluster(pen)?;
        self.problems(pen)?;
        self.wins(pen)?;
        self.held_back(pen)?;
        self.by_team(pen)
    }

    /// The titles over a count and an amount.
    pub fn figures(&self, count: &'static str) -> [&'static str; 4] {
        [count, "Cores", "GiB", if self.report.prices.is_some() { "Money a month" } else { "" }]
    }

    pub fn saved(&self) -> &'static str {
        if self.report.summary.is_forecast() { "Would be saved" } else { "Saved" }
    }

    pub fn worth(&self, amount: Amount) -> f64 {
        self.report.prices.unwrap_or(USUAL_PRICES).per_hour(amount)
    }

    fn headline(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        let mut all = Totals::default();
        self.report.rows.iter().for_each(|row| all.add(row.result()));
        let remarks = [
            match self.report.summary.statuses.contains_key(&Status::Written) {
                true => Some("This is in Git, and holds once it is merged and synced."),
                false => self.report.summary.is_forecast().then_some("This is a plan: nothing was changed."),
            },
            (all.saved.amount.max(Amount::default()) != all.saved.amount).then_some("A minus sign means growth."),
            self.report.prices.is_none().then_some("For money, run with --cpu-price and --memory-price."),
        ];
        let remarks = remarks.into_iter().flatten().collect::<Vec<_>>().join(" ");
        pen.heading("Requests, over all replicas", &self.figures("Rows"), &["", ""])?;
        let tone = if self.worth(all.saved.amount) > 0.0 { Tone::Good } else { Tone::Quiet };
        pen.start(styles::toned(tone).set_font_size(13)).text(self.saved())?.count(all.saved.rows)?;
        pen.amount(all.saved.amount)?.across(2, &remarks, &styles::toned(tone).unset_bold())?.at_least(22)?;
        pen.bold_line("Held back")?.count(all.held.rows)?.amount(all.held.amount)?.wide(2, "")?;
        let look = if all.problems > 0 { styles::toned(Tone::Bad) } else { ruled().set_bold() };
        pen.start(look).text("Needs a person")?.count(all.problems)?.wide(5, "").map(drop)
    }

    fn by_cluster(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        if !self.report.clusters.is_empty() {
            pen.heading(&format!("{}, by cluster", self.saved()), &self.figures("Wave"), &[])?.wide(2, "Rows")?;
        }
        for cluster in &self.report.clusters {
            let look = if cluster.trouble.is_some() { styles::toned(Tone::Bad) } else { ruled() };
            pen.start(look)
                .text(&cluster.context)?
                .count(cluster.wave)?
                .amount(cluster.summary.freed)?
                .wide(2, &cluster.results())?;
        }
        Ok(())
    }

    fn problems(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        let mut rows = Vec::from_iter(self.report.rows.iter().filter(|row| needs_a_person(row.result())));
        if rows.is_empty() {
            return Ok(());
        }
        // What touched a workload comes before what only a row is wrong with.
        rows.sort_by_key(|row| match row.result().status {
            Status::RollbackIncomplete => 0,
            Status::Unhealthy | Status::Unverified | Status::RolledBack => 1,
            Status::Invalid => 3,
            Status::NotStarted => 4,
            _ => 2,
        });
        pen.heading("What needs a person", &["Row"], &[])?;
        pen.across(3, "Status", &styles::header().set_indent(1))?.wide(2, "Why")?;
        for row in rows.iter().take(MOST_PROBLEMS) {
            let Outcome { status, detail, .. } = row.result();
            let look = styles::toned(status.tone()).set_indent(1);
            self.name(pen, row)?;
            pen.across(3, &status.to_string(), &look)?.wide(2, detail)?;
        }
        more(pen, rows.len().saturating_sub(MOST_PROBLEMS), "row")
    }

    fn wins(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        for (place, row) in self.largest(|outcome| outcome.is_saving().then_some(outcome.frees)).into_iter().enumerate()
        {
            if place == 0 {
                pen.heading("Largest wins", &self.figures("Row"), &[])?.wide(2, "Change")?;
            }
            self.name(pen, row)?;
            pen.amount(row.result().frees)?.wide(2, &row.result().detail)?;
        }
        Ok(())
    }

    fn held_back(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        let alone = |outcome: &Outcome| {
            let mut tally = Tally::default();
            tally.add_skipped(outcome);
            outcome.skip().map(|skip| (skip, tally))
        };
        for (place, row) in self.largest(|outcome| Some(alone(outcome)?.1.amount)).into_iter().enumerate() {
            let Some((skip, tally)) = alone(row.result()) else { continue };
            if place == 0 {
                pen.heading("Largest held back", &self.figures("Row"), &["Why", "Cure"])?;
            }
            self.name(pen, row)?;
            let why = format!("{skip}: {}", row.result().detail);
            pen.amount(tally.amount)?.text(&why)?.text(&cures::describe(skip, &tally))?;
        }
        Ok(())
    }

    fn by_team(&self, pen: &mut Pen) -> Result<(), XlsxError> {
        let Some(teams) = &self.teams else { return Ok(()) };
        let mut totals = BTreeMap::<String, (String, Totals)>::new();
        for row in self.report.rows {
            let name = teams.of(row).unwrap_or_else(|| "(blank)".to_owned());
            totals.entry(name.to_lowercase()).or_insert_with(|| (name, Totals::default())).1.add(row.result());
        }
        let mut totals = Vec::from_iter(totals.into_values());
        totals.sort_by(|(_, one), (_, other)| self.worth(other.saved.amount).total_cmp(&self.worth(one.saved.amount)));
        let title = format!("{}, by {}", self.saved(), teams.title);
        pen.heading(&title, &self.figures("Rows"), &["Held back", "Needs a person"])?;
        let rows = |count: usize| if count == 0 { String::new() } else { words::count(count, "row") };
        for (name, Totals { saved, held, problems }) in totals.iter().take(MOST_TEAMS) {
            let mut held_back = rows(held.rows);
            if held.amount != Amount::default() {
                let money =
                    self.report.prices.map(|prices| format!(", or {:.2} a month", prices.per_month(held.amount)));
                held_back = format!("{held_back}: {}{}", held.amount.in_cores_and_gib(), money.unwrap_or_default());
            }
            pen.line(name)?.count(saved.rows)?.amount(saved.amount)?.text(&held_back)?.text(&rows(*problems))?;
        }
        more(pen, totals.len().saturating_sub(MOST_TEAMS), "group")
    }

    /// The rows whose amount is worth the most, if it is worth anything.
    fn largest(&self, amount: impl Fn(&Outcome) -> Option<Amount>) -> Vec<&Row> {
        let worth = |row| Some((self.worth(amount(Row::result(row))?), row)).filter(|(worth, _)| *worth > 0.0);
        let mut rows = Vec::from_iter(self.report.rows.iter().filter_map(worth));
        // Positive floats are in the order of their bits.
        rows.sort_by_key(|(worth, _)| Reverse(worth.to_bits()));
        rows.into_iter().take(LARGEST).map(|(_, row)| row).collect()
    }

    /// Starts a row's line with what it names, whose it is, and its number.
    fn name(&self, pen: &mut Pen, row: &Row) -> Result<(), XlsxError> {
        let team = self.teams.as_ref().and_then(|teams| teams.of(row)).map(|team| format!(" ({team})"));
        let context = if row.context.is_empty() { String::new() } else { format!("{}: ", row.context) };
        let name =
            format!("{context}{}/{}, {}{}", row.namespace, row.workload, row.container, team.unwrap_or_default());
        pen.line(&name)?.count(row.number as usize).map(drop)
    }
}

fn more(pen: &mut Pen, count: usize, noun: &str) -> Result<(), XlsxError> {
    if count > 0 {
        let text = format!("And {}, which the table's filter will show.", words::count(count, &format!("more {noun}")));
        pen.start(styles::plain().set_italic()).wide(7, &text)?;
    }
    Ok(())
}
