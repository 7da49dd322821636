//! What is in force and what has been reverted, by cluster, namespace and month, for those who pay for it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use console::Term;
use rust_xlsxwriter::{Format, Workbook, XlsxError};
use serde_json::{Value, json};

use super::json::{amount_json, round};
use super::text::{Record, write_records};
use super::workbook::{TITLE, header_format};
use crate::kinds::Workload;
use crate::model::Amount;
use crate::plan::savings::{self, Savings};
use crate::settings::Prices;

const GROUPINGS: [&str; 3] = ["Cluster", "Namespace", "Month"];

pub struct SavingsReport {
    /// By one value of each of [`GROUPINGS`]. The month is that of the change.
    lines: BTreeMap<[String; 3], Savings>,
    prices: Option<Prices>,
}

impl SavingsReport {
    pub fn of<'a>(workloads: impl Iterator<Item = (&'a str, &'a Workload)>, prices: Option<Prices>) -> Self {
        let mut lines = BTreeMap::<_, Savings>::new();
        for (cluster, workload) in workloads {
            for (entry, savings) in savings::of(workload) {
                let month = entry.at.strftime("%Y-%m").to_string();
                *lines.entry([cluster.to_owned(), workload.metadata.namespace.clone(), month]).or_default() += savings;
            }
        }
        Self { lines, prices }
    }

    fn by(&self, grouping: usize) -> BTreeMap<&str, Savings> {
        let mut groups = BTreeMap::<_, Savings>::new();
        self.lines.iter().for_each(|(key, savings)| *groups.entry(key[grouping].as_str()).or_default() += *savings);
        groups
    }

    fn total(&self) -> Savings {
        let mut total = Savings::default();
        self.lines.values().for_each(|savings| total += *savings);
        total
    }

    pub fn to_json(&self) -> Value {
        let amount = |amount: Amount| {
            let mut json = amount_json(amount);
            self.prices.inspect(|prices| json["perMonth"] = round(prices.per_month(amount), 2).into());
            json
        };
        let both =
            |savings: Savings| json!({"inForce": amount(savings.in_force), "reverted": amount(savings.reverted)});
        let line = |([cluster, namespace, month], savings): (&[String; 3], &Savings)| {
            let mut json = both(*savings);
            (json["cluster"], json["namespace"], json["month"]) = (json!(cluster), json!(namespace), json!(month));
            json
        };
        let mut json = json!({"total": both(self.total()), "lines": Vec::from_iter(self.lines.iter().map(line))});
        for (grouping, title) in GROUPINGS.iter().enumerate() {
            json[format!("by{title}")] =
                self.by(grouping).into_iter().map(|(name, savings)| (name, both(savings))).collect();
        }
        json
    }

    fn describe(&self, amount: Amount) -> String {
        let money = self.prices.map(|prices| format!(", or {:.2} a month", prices.per_month(amount)));
        format!("{}{}", amount.in_cores_and_gib(), money.unwrap_or_default())
    }

    pub fn write_text(&self, out: &mut impl Write, terminal: &Term) -> io::Result<()> {
        let label = |name: &'static str| if terminal.is_term() { "" } else { name };
        for (grouping, title) in GROUPINGS.into_iter().enumerate().filter(|_| !self.lines.is_empty()) {
            let record = |(name, savings): (&str, Savings)| {
                let amounts = [("in force: ", savings.in_force), ("reverted: ", savings.reverted)];
                let amounts = amounts.map(|(name, amount)| format!("{}{}", label(name), self.describe(amount)));
                Record { cells: [name.to_owned()].into_iter().chain(amounts).collect(), accent: None }
            };
            writeln!(out, "\nBy {}", title.to_lowercase())?;
            write_records(
                out,
                terminal,
                &[title, "In force", "Reverted since"],
                self.by(grouping).into_iter().map(record),
            )?;
        }
        let Savings { in_force, reverted } = self.total();
        writeln!(out, "\nIn force: {}\nReverted since: {}", self.describe(in_force), self.describe(reverted))
    }

    /// `notes` say which clusters it lacks.
    pub fn workbook(&self, notes: &[String]) -> Result<Vec<u8>, XlsxError> {
        let mut workbook = Workbook::new();
        let (bold, mut row) = (Format::new().set_bold(), 3);
        let summary = workbook
            .add_worksheet()
            .set_name("Summary")?
            .set_screen_gridlines(false)
            .set_landscape()
            .set_print_fit_to_pages(1, 0);
        summary.write_with_format(0, 0, TITLE, &bold.clone().set_font_size(14))?;
        summary.write(
            1,
            0,
            "Requests that the recorded changes free, over all replicas. A minus sign means growth.",
        )?;
        let priced = self
            .prices
            .map(|Prices { cpu, memory }| format!(" Money is at {cpu} a core-hour and {memory} a GiB-hour."));
        let read_at = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M UTC");
        summary.write(2, 0, format!("As of {read_at}.{}", priced.unwrap_or_default()))?;
        for note in notes {
            summary.write_with_format(row, 0, note, &bold.clone().set_font_color(0x9C0006))?;
            row += 1;
        }
        let groups = (0..).zip(GROUPINGS).map(|(grouping, title)| (title, Vec::from_iter(self.by(grouping))));
        for (title, lines) in [("Total", vec![("All clusters", self.total())])].into_iter().chain(groups) {
            row = self.write_table(
                summary,
                row + 1,
                &[title],
                lines.into_iter().map(|(name, savings)| (vec![name], savings)),
            )?;
        }
        let sheet = workbook
            .add_worksheet()
            .set_name("Savings")?
            .set_freeze_panes(1, 0)?
            .set_landscape()
            .set_print_fit_to_pages(1, 0);
        let lines = self.lines.iter().map(|(key, savings)| (key.iter().map(String::as_str).collect(), *savings));
        let end = self.write_table(sheet, 0, &GROUPINGS, lines)?;
        // Sorting moves only the columns that the filter covers.
        sheet.autofilter(0, 0, end - 1, if self.prices.is_some() { 8 } else { 6 })?;
        workbook.save_to_buffer()
    }

    /// Returns the row after it.
    fn write_table<'a>(
        &self,
        sheet: &mut rust_xlsxwriter::Worksheet,
        top: u32,
        titles: &[&str],
        lines: impl Iterator<Item = (Vec<&'a str>, Savings)>,
    ) -> Result<u32, XlsxError> {
        let units: &[_] = if self.prices.is_some() { &["cores", "GiB", "money a month"] } else { &["cores", "GiB"] };
        let figures = ["In force", "Reverted"]
            .into_iter()
            .flat_map(|state| units.iter().map(move |unit| format!("{state}, {unit}")));
        let (first, right) = (titles.len() as u16, header_format().set_align(rust_xlsxwriter::FormatAlign::Right));
        sheet
            .write_row_with_format(top, 0, titles.iter().copied(), &header_format())?
            .write_row_with_format(top, first, figures, &right)?;
        sheet.set_column_range_width(0, first - 1, 30)?.set_column_range_width(first, first + 5, 24)?;
        let mut row = top + 1;
        for (names, savings) in lines {
            sheet.write_row(row, 0, names)?;
            let figures = [savings.in_force, savings.reverted].into_iter().flat_map(|amount| {
                let money = self.prices.map(|prices| (prices.per_month(amount), "#,##0.00"));
                [(amount.cores(), "#,##0.000"), (amount.gib(), "#,##0.000")].into_iter().chain(money)
            });
            for (column, (figure, code)) in (first..).zip(figures) {
                sheet.write_with_format(row, column, figure, &Format::new().set_num_format(code))?;
            }
            row += 1;
        }
        Ok(row)
    }
}
