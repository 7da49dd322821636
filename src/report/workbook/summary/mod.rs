//! The Summary sheet.

mod cures;
mod lead;
mod pen;
mod teams;

use rust_xlsxwriter::{Chart, ChartFont, ChartSolidFill, ChartType, Format, Workbook, XlsxError};

use self::lead::Lead;
use self::pen::{PROSE, Pen, WIDTHS};
use self::teams::Teams;
use super::styles;
use crate::input::Source;
use crate::input::grid::Sheet;
use crate::model::words;
use crate::report::{Report, Tone};

pub const TITLE: &str = "k8s-rightsizer summary";
const CHARTED_NAMESPACES: usize = 12;
const CHART_ROWS: u32 = 14;

pub fn is_summary(sheet: &Sheet) -> bool {
    sheet.lines.first().and_then(|line| line.value(0)).is_some_and(|value| value.text() == TITLE)
}

/// A workbook of this one sheet, with one chart. `lost` is what could not be kept of the user's file.
pub fn workbook(name: &str, source: &Source, report: &Report, lost: &[String]) -> Result<Vec<u8>, XlsxError> {
    let mut workbook = Workbook::new();
    let out = workbook.add_worksheet().set_name(name)?;
    out.write_string_with_format(0, 0, TITLE, &Format::new().set_bold().set_font_size(14))?;
    out.set_screen_gridlines(false).set_landscape().set_print_fit_to_pages(1, 0);
    (0..).zip(WIDTHS).try_for_each(|(column, width)| out.set_column_width(column, width).map(drop))?;
    let (mut pen, lead) = (Pen::new(out, report.prices), Lead { report, teams: Teams::find(source) });
    lead.write(&mut pen)?;
    if !lost.is_empty() {
        pen.heading("Could not be kept from your file", &[], &[])?.wide(6, "")?;
    }
    for lost in lost {
        pen.start(styles::toned(Tone::Caution).unset_bold()).wide(7, &words::sentence(lost))?;
    }
    skips(&mut pen, &lead)?;
    namespaces_and_statuses(&mut pen, &lead)?;
    run(&mut pen, report)?;
    workbook.save_to_buffer()
}

fn skips(pen: &mut Pen, lead: &Lead) -> Result<(), XlsxError> {
    let skips = &lead.report.summary.skips;
    if !skips.is_empty() {
        pen.heading("Held back, by reason", &lead.figures("Rows"), &[])?.wide(2, "Cure")?;
    }
    for (skip, tally) in skips {
        pen.line(&skip.to_string())?
            .count(tally.rows)?
            .amount(tally.amount)?
            .wide(2, &cures::describe(*skip, tally))?;
    }
    Ok(())
}

/// With a chart beside them.
fn namespaces_and_statuses(pen: &mut Pen, lead: &Lead) -> Result<(), XlsxError> {
    let (summary, name) = (&lead.report.summary, pen.out.name());
    let mut namespaces = Vec::from_iter(&summary.by_namespace);
    namespaces.sort_by(|(_, one), (_, other)| lead.worth(other.amount).total_cmp(&lead.worth(one.amount)));
    let title = format!("{}, by namespace", lead.saved());
    let heading = pen.heading(&title, &lead.figures("Rows"), &[])?.row;
    pen.bold_line("All namespaces")?
        .count(namespaces.iter().map(|(_, tally)| tally.rows).sum())?
        .amount(summary.freed)?;
    for (namespace, tally) in &namespaces {
        pen.line(namespace)?.count(tally.rows)?.amount(tally.amount)?;
    }
    let status_heading = pen.heading("Status", &["Rows"], &[])?.row;
    for (status, count) in &summary.statuses {
        pen.start(styles::toned(status.tone())).text(&status.to_string())?.count(*count)?;
    }

    let mut chart = Chart::new(ChartType::Bar);
    let (titles, top, count, columns) = if namespaces.is_empty() {
        chart.title().set_name("Rows by status");
        chart.legend().set_hidden();
        (status_heading, status_heading + 1, summary.statuses.len().max(1), 1..2)
    } else {
        chart.title().set_name(&title);
        (heading, heading + 2, namespaces.len().min(CHARTED_NAMESPACES), 2..4)
    };
    let cells = |column| (name.as_str(), top, column, top + count as u32 - 1, column);
    // The usual colours come from a theme, which the user's workbook may lack.
    for (column, colour) in columns.zip([0x1F3864, 0x70AD47]) {
        let series = chart.add_series().set_name((name.as_str(), titles, column)).set_categories(cells(0));
        series.set_values(cells(column)).set_format(ChartSolidFill::new().set_color(colour));
    }
    chart.title().set_font(ChartFont::new().set_size(11).set_bold());
    chart.y_axis().set_reverse();
    pen.out.insert_chart_with_offset(heading, PROSE, chart.set_width(660).set_height(CHART_ROWS * 20), 20, 0)?;
    pen.row = pen.row.max(heading + CHART_ROWS - 1);
    Ok(())
}

fn run(pen: &mut Pen, report: &Report) -> Result<(), XlsxError> {
    pen.heading("Run", &[], &[])?.wide(6, "")?;
    let totals =
        [("Pod restarts", report.summary.restarts.to_string()), ("Time taken", format!("{:.1} s", report.seconds))];
    let notes = report.all_notes().map(|note| ("Note", note));
    let id = [("ID", report.run.to_owned())];
    for (label, value) in id.into_iter().chain(report.about.iter().cloned()).chain(totals).chain(notes) {
        pen.bold_line(label)?.across(6, &value, &pen::ruled())?;
    }
    Ok(())
}
