//! The Summary sheet.

use rust_xlsxwriter::{Chart, ChartType, Format, Worksheet, XlsxError};

use super::copy::MOST_CELL_UNITS;
use super::{Styles, fit};
use crate::input::grid::Sheet;
use crate::model::Amount;
use crate::report::Report;

pub const TITLE: &str = "k8s-rightsizer summary";
const CHARTED_NAMESPACES: usize = 12;

pub fn is_summary(sheet: &Sheet) -> bool {
    sheet.lines.first().and_then(|line| line.value(0)).is_some_and(|value| value.text() == TITLE)
}

/// Writes from the top down.
struct Pen<'a> {
    out: &'a mut Worksheet,
    styles: &'a Styles,
    row: u32,
}

impl Pen<'_> {
    fn heading(&mut self, titles: &[&str]) -> Result<(), XlsxError> {
        self.row += 2;
        self.out.write_row_with_format(self.row, 0, titles.iter().copied(), &self.styles.header).map(drop)
    }

    fn line(&mut self, label: &str, format: &Format) -> Result<&mut Self, XlsxError> {
        self.row += 1;
        self.out.write_string_with_format(self.row, 0, label, format)?;
        Ok(self)
    }

    fn text(&mut self, column: u16, text: &str) -> Result<(), XlsxError> {
        self.out.write_string_with_format(self.row, column, fit(text, MOST_CELL_UNITS), &self.styles.plain).map(drop)
    }

    fn number(&mut self, column: u16, number: f64, format: &Format) -> Result<&mut Self, XlsxError> {
        self.out.write_number_with_format(self.row, column, number, format)?;
        Ok(self)
    }

    fn tally(&mut self, rows: usize, amount: Amount) -> Result<&mut Self, XlsxError> {
        let styles = self.styles;
        self.number(1, rows as f64, &styles.plain)?.number(2, amount.cores(), &styles.thousandths)?.number(
            3,
            amount.gib(),
            &styles.thousandths,
        )
    }
}

pub fn write(out: &mut Worksheet, report: &Report, styles: &Styles) -> Result<(), XlsxError> {
    let summary = &report.summary;
    out.write_string_with_format(0, 0, TITLE, &styles.title)?
        .set_column_width(0, 32)?
        .set_column_range_width(1, 4, 19)?;
    out.set_screen_gridlines(false).set_landscape().set_print_fit_to_pages(1, 0);
    let name = out.name();
    let mut pen = Pen { out, styles, row: 0 };

    pen.heading(&["Status", "Rows"])?;
    let first_status = pen.row + 1;
    for (status, count) in &summary.statuses {
        pen.line(&status.to_string(), styles.toned(status.tone()))?.number(1, *count as f64, &styles.plain)?;
    }
    let mut chart = Chart::new(ChartType::Bar);
    chart.y_axis().set_reverse();
    if summary.by_namespace.is_empty() {
        chart.add_series().set_categories((name.as_str(), first_status, 0, pen.row, 0)).set_values((
            name.as_str(),
            first_status,
            1,
            pen.row,
            1,
        ));
        chart.title().set_name("Rows by status");
        chart.legend().set_hidden();
    }

    let [cores, gib] =
        if summary.is_forecast() { ["Cores to free", "GiB to free"] } else { ["Cores freed", "GiB freed"] };
    pen.heading(&["Namespace", "Rows", cores, gib, "Saving a month"][..if report.prices.is_some() { 5 } else { 4 }])?;
    let heading = pen.row;
    let mut namespaces: Vec<_> = summary
        .by_namespace
        .iter()
        .map(|(name, tally)| (name.as_str(), tally.rows, tally.amount, &styles.plain))
        .collect();
    namespaces.sort_by_key(|(_, _, amount, _)| -amount.cpu);
    let all = ("All namespaces", namespaces.iter().map(|(_, rows, ..)| rows).sum(), summary.freed, &styles.bold);
    for (label, rows, amount, format) in [all].iter().chain(&namespaces) {
        pen.line(label, format)?.tally(*rows, *amount)?;
        if let Some(prices) = report.prices {
            pen.number(4, prices.per_month(*amount), &styles.money)?;
        }
    }
    if !namespaces.is_empty() {
        let (top, bottom) = (heading + 2, heading + 1 + namespaces.len().min(CHARTED_NAMESPACES) as u32);
        for column in [2, 3] {
            let series = chart.add_series().set_name((name.as_str(), heading, column));
            series.set_categories((name.as_str(), top, 0, bottom, 0)).set_values((
                name.as_str(),
                top,
                column,
                bottom,
                column,
            ));
        }
        chart.title().set_name("Requests freed by namespace");
    }
    pen.out.insert_chart(2, 6, chart.set_width(560).set_height(340))?;

    if !summary.skips.is_empty() {
        pen.heading(&["Skipped as", "Rows", "Cores held back", "GiB held back", "Released by"])?;
        for (skip, tally) in &summary.skips {
            pen.line(&skip.to_string(), &styles.plain)?
                .tally(tally.rows, tally.amount)?
                .text(4, &tally.cure(*skip).unwrap_or_default())?;
        }
    }
    pen.heading(&["Run", ""])?;
    pen.line("ID", &styles.bold)?.text(1, report.run)?;
    let restarts = [("Pod restarts", summary.restarts.to_string()), ("Time taken", format!("{:.1} s", report.seconds))];
    let notes = report.all_notes().map(|note| ("Note", note));
    for (label, value) in report.about.iter().cloned().chain(restarts).chain(notes) {
        pen.line(label, &styles.bold)?.text(1, &value)?;
    }
    Ok(())
}
