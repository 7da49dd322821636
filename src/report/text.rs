//! Results for people: a table on a terminal, and plain lines in a pipe or a log.

use std::io::{self, Write};

use comfy_table::{Cell, Color, ColumnConstraint, ContentArrangement, Table, Width, presets};
use console::Term;

use super::{ClusterSummary, Report, Tone};
use crate::model::words::{self, printable};
use crate::model::{Amount, Row, Skip};

/// Past this many rows a table is slow to lay out and no easier to read than lines.
const MOST_TABLE_ROWS: usize = 2000;

pub struct Record {
    pub cells: Vec<String>,
    /// The index of the cell to colour, and how.
    pub accent: Option<(usize, Tone)>,
}

pub fn uses_colour(terminal: &Term) -> bool {
    terminal.is_term()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var("TERM").as_deref() != Ok("dumb")
}

/// The last column is the one that wraps. `terminal` is the stream that `out` ends up on.
pub fn write_records(
    out: &mut impl Write,
    terminal: &Term,
    header: &[&str],
    records: impl ExactSizeIterator<Item = Record>,
) -> io::Result<()> {
    if !terminal.is_term() || records.len() > MOST_TABLE_ROWS {
        for record in records {
            let cells = record
                .cells
                .iter()
                .filter(|cell| !cell.is_empty())
                .map(|cell| cell.split('\u{2028}').map(printable).collect::<Vec<_>>().join(" "));
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  "))?;
        }
        return Ok(());
    }
    let mut table = Table::new();
    table
        .load_style(presets::UTF8_HORIZONTAL_ONLY)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header)
        .set_width(terminal.size().1);
    if uses_colour(terminal) {
        table.enforce_styling()
    } else {
        table.force_no_tty()
    };
    // Identifiers get copied and statuses get scanned, so neither is broken within a word.
    let mut longest_words = vec![0; header.len()];
    for record in records {
        for index in record.accent.map(|(index, _)| index).into_iter().chain([0]) {
            let words = record.cells[index].split([' ', '\u{2028}']);
            longest_words[index] = words.map(|word| word.len().min(30) as u16).fold(longest_words[index], u16::max);
        }
        table.add_row(record.cells.iter().enumerate().map(|(index, text)| {
            let cell = Cell::new(text.split('\u{2028}').map(printable).collect::<Vec<_>>().join("\n"));
            match record.accent.filter(|(accented, _)| *accented == index) {
                Some((_, Tone::Good)) => cell.fg(Color::Green),
                Some((_, Tone::Caution)) => cell.fg(Color::Yellow),
                Some((_, Tone::Bad)) => cell.fg(Color::Red),
                _ => cell,
            }
        }));
    }
    for (column, longest) in table.column_iter_mut().zip(longest_words).filter(|(_, longest)| *longest > 0) {
        column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(longest + column.padding_width())));
    }
    if let Some(last) = table.column_mut(header.len().saturating_sub(1)) {
        last.set_constraint(ColumnConstraint::LowerBoundary(Width::Percentage(35)));
    }
    writeln!(out, "{table}")
}

/// Parts of one cell, which a table puts on lines of their own.
pub fn stacked(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\u{2028}")
}

fn record(row: &Row) -> Record {
    let outcome = row.result();
    let reason = outcome.reason.map(|reason| format!("({reason})")).unwrap_or_default();
    let cells = vec![
        row.number.to_string(),
        stacked([row.context.to_string(), row.kind.to_string(), format!("{}/{}", row.namespace, row.workload)]),
        row.container.to_string(),
        stacked([outcome.status.to_string(), reason]),
        stacked([outcome.detail.clone()].into_iter().chain(row.all_notes().map(|note| format!("Note: {note}")))),
    ];
    Record { cells, accent: Some((3, outcome.status.tone())) }
}

impl Report<'_> {
    pub fn write_text(&self, out: &mut impl Write, terminal: &Term) -> io::Result<()> {
        if let Some(diff) = self.diff.as_ref().filter(|diff| !diff.is_empty()) {
            // In a pipe it stays as it is, for a pager or a colouring tool.
            let shown = |line: &str| {
                if terminal.is_term() { printable(line.trim_end_matches('\r')).into_owned() } else { line.to_owned() }
            };
            diff.split('\n').try_for_each(|line| writeln!(out, "{}", shown(line)))?;
        }
        write_records(
            out,
            terminal,
            &["Row", "Workload", "Container", "Status", "Detail"],
            self.rows.iter().map(record),
        )?;
        writeln!(out)?;
        self.summary_lines().iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
    }

    pub(super) fn savings_line(&self) -> Option<String> {
        let summary = &self.summary;
        if summary.by_namespace.is_empty() {
            return None;
        }
        let restart = if summary.is_forecast() { "would restart" } else { "restarted" };
        let money = self
            .prices
            .map(|prices| format!(", saving {:.2} a month", prices.per_month(summary.freed)))
            .unwrap_or_default();
        let shift = |size: f64, unit: &str| {
            let direction = match (summary.is_forecast(), size < 0.0) {
                (false, false) => "fell",
                (false, true) => "rose",
                (true, false) => "would fall",
                (true, true) => "would rise",
            };
            match (size == 0.0, summary.is_forecast()) {
                (true, false) => "stayed the same".to_owned(),
                (true, true) => "would stay the same".to_owned(),
                _ => format!("{direction} by {:.3} {unit}", size.abs()),
            }
        };
        let (cpu, memory) = (shift(summary.freed.cores(), "cores"), shift(summary.freed.gib(), "GiB"));
        let requests = match summary.freed == Amount::default() {
            true => format!("CPU and memory requests {cpu}"),
            false => format!("CPU requests {cpu} and memory requests {memory}"),
        };
        // The pods that an earlier run restarted were not counted.
        let earlier = match self.rows.iter().any(|row| row.result().resumed_run.is_some()) {
            true => ", apart from any in the run that was resumed",
            false => "",
        };
        Some(format!("{requests}{money}; {} {restart}{earlier}", words::count(summary.restarts, "pod")))
    }

    fn summary_lines(&self) -> Vec<String> {
        let summary = &self.summary;
        let of_cluster = |cluster: &ClusterSummary| {
            let freed = Some(cluster.summary.freed).filter(|freed| *freed != Amount::default());
            let freed = freed.map(|freed| format!("; frees {}", freed.in_cores_and_gib())).unwrap_or_default();
            format!("Wave {}, {}: {}{freed}", cluster.wave, cluster.context, cluster.results())
        };
        let mut lines = Vec::from_iter(self.clusters.iter().map(of_cluster));
        lines.push(
            format!("{}: {}", words::count(self.rows.len(), "row"), summary.counts())
                .trim_end_matches([':', ' '])
                .to_owned(),
        );
        lines.extend(self.savings_line());
        if summary.avoidable_restarts > 0 {
            lines.push(format!("--mode auto would save {} of those restarts", summary.avoidable_restarts));
        }
        for (skip, tally) in &summary.skips {
            let held = if tally.amount == Amount::default() {
                String::new()
            } else {
                format!(", holding back {}", tally.amount.in_cores_and_gib())
            };
            let flag = tally
                .cure(*skip)
                .filter(|_| *skip != Skip::Hidden)
                .map(|flag| format!("; see {flag}"))
                .unwrap_or_default();
            lines.push(format!("Skipped as {skip}: {}{held}{flag}", words::count(tally.rows, "row")));
        }
        lines.extend(self.all_notes());
        lines.extend(self.workbook.iter().map(|path| format!("Workbook: {path}")));
        lines
    }
}
