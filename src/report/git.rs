//! What became of rows in a checkout, and the description for its pull request.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::Report;
use crate::gitops::{Miss, Placed};
use crate::model::{Amount, ContainerChange, Note, NoteKind, Outcome, Row, Status, words};

/// For one workload's containers, from what was planned for them. `status` is that of a row that is edited.
pub fn outcomes(planned: &[&Outcome], results: Vec<Result<Placed, Miss>>, status: Status) -> Vec<Outcome> {
    let mut outcomes: Vec<Outcome> =
        planned.iter().zip(results).map(|(planned, result)| outcome(planned, result, status)).collect();
    // The row that carried the workload's restarts may be one of those held back.
    if let Some(first) = outcomes.iter_mut().find(|outcome| outcome.method.is_some()) {
        first.shares_rollout = false;
    }
    outcomes
}

/// For a container whose size has failed. `seen` is how it runs, and `planned` what its old values would bring.
pub fn revert_outcome(seen: &Outcome, planned: &Outcome, result: Result<Placed, Miss>, status: Status) -> Outcome {
    let cause = planned.detail.trim_end_matches('.');
    match result {
        Ok(placed) => {
            // It had the values that failed, as it should, so there is nothing to remark on in that.
            let written = outcome(&Outcome { before: None, ..planned.clone() }, Ok(placed), status);
            let edit = written.edit.as_deref().unwrap_or_default();
            let detail = format!("{cause}; the old values go back in {}: {edit}", words::list(&written.files));
            Outcome { detail: words::sentence(&detail), before: planned.before, ..written }
        }
        Err(miss) if seen.status == Status::Unhealthy => {
            let note = Note::new(NoteKind::Fact, format!("the checkout is left as it is: {}", miss.clause));
            Outcome { notes: [&seen.notes[..], &[note], &planned.notes].concat(), ..seen.clone() }
        }
        Err(miss) if miss.is_absent => {
            let gone = format!("{cause}, and the checkout does not have its values.");
            // Any other status is that of the values that the workload has in their place.
            let detail = match seen.status {
                Status::NotLive => gone,
                _ => format!("{gone} On its present values: {}.", words::clause(&seen.detail)),
            };
            Outcome { detail, ..seen.clone() }
        }
        Err(miss) => {
            let skipped =
                Outcome::skipped(miss.skip, format!("{cause}, and its values may still be in Git: {}", miss.clause));
            Outcome { is_blocked_undo: true, before: seen.before, after: seen.after, ..skipped }
        }
    }
}

fn outcome(planned: &Outcome, result: Result<Placed, Miss>, status: Status) -> Outcome {
    let is_live = planned.status == Status::Unchanged;
    let unmoved = |outcome| Outcome { before: planned.before, after: planned.before, ..outcome };
    let placed = match result {
        Ok(placed) => placed,
        Err(miss) if is_live => {
            let note =
                Note::new(NoteKind::Fact, format!("the checkout was not checked for these values: {}", miss.clause));
            return Outcome { notes: [planned.notes.clone(), vec![note]].concat(), ..planned.clone() };
        }
        Err(miss) => return Outcome { frees: planned.frees, ..unmoved(Outcome::skipped(miss.skip, miss.clause)) },
    };
    if placed.files.is_empty() {
        let waiting = format!("{} renders these values already, and they are not live yet", placed.source);
        return if is_live { planned.clone() } else { unmoved(Outcome::new(Status::Unchanged, waiting)) };
    }
    let change = placed.change.as_ref().map_or_else(|| "its HPA's target".to_owned(), ContainerChange::describe);
    let differs_from_live = placed.change.iter().zip(planned.before).any(|(change, live)| !live.holds(&change.before));
    let remarks = [
        is_live.then(|| "the cluster has these values already, and a sync would have taken them back".to_owned()),
        (differs_from_live && !is_live).then(|| {
            "the checkout had other values than the live ones, and the savings go by those that are live".to_owned()
        }),
        placed
            .revision
            .map(|revision| format!("{} follows {revision}, so the change has to reach that", placed.source)),
        placed.unread.map(|layer| format!("it was rendered without {layer}, which we do not read")),
    ];
    let remarks = remarks.into_iter().flatten().chain(placed.remarks).map(|remark| Note::new(NoteKind::Fact, remark));
    let files: Box<[String]> = placed.files.iter().map(|file| file.display().to_string()).collect();
    Outcome {
        status,
        detail: words::sentence(&format!("{change}, in {}", words::list(&files))),
        notes: planned.notes.iter().cloned().chain(remarks).collect(),
        avoidable_restarts: 0,
        edit: Some(change.into()),
        files,
        ..planned.clone()
    }
}

/// Users' text must not become markup, a mention or a new cell.
fn escaped(text: &str) -> String {
    let escape = |letter: char| match letter {
        '@' => "@&#8203;".to_owned(),
        _ if "\\`*_[]<>|#~&!".contains(letter) => format!("\\{letter}"),
        _ => letter.into(),
    };
    words::printable(text).chars().map(escape).collect()
}

fn name_of(row: &Row) -> String {
    let context = if row.context.is_empty() { String::new() } else { format!("{}: ", row.context) };
    escaped(&format!("{context}{} {}/{}", row.kind, row.namespace, row.workload))
}

impl Report<'_> {
    pub fn write_pull_request(&self, out: &mut impl Write, check_command: &str) -> io::Result<()> {
        let written = || self.rows.iter().filter(|row| row.result().status == Status::Written);
        let workloads = BTreeSet::from_iter(written().map(name_of)).len();
        let failures = Vec::from_iter(written().filter_map(|row| Some((row, row.result().diagnosis.as_ref()?))));
        let verb = if failures.is_empty() { "Rightsize" } else { "Restore the sizes of" };
        writeln!(out, "# {verb} {}\n", words::count(workloads, "workload"))?;
        writeln!(out, "{}.\n", self.savings_line().unwrap_or_default())?;
        writeln!(out, "Each source was rendered before and after the edit, and differs in these values alone.\n")?;
        writeln!(
            out,
            "| Workload | Container | Change | Cores freed | GiB freed | Files |\n|---|---|---|--:|--:|---|"
        )?;
        let mut notes: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (row, outcome) in written().map(|row| (row, row.result())) {
            let (change, freed): (_, Amount) = (outcome.edit.as_deref().unwrap_or_default(), outcome.frees);
            let files = Vec::from_iter(outcome.files.iter().map(|file| escaped(file))).join("<br>");
            let [container, change] = [row.container.as_str(), change].map(escaped);
            writeln!(
                out,
                "| {} | {container} | {change} | {:.3} | {:.3} | {files} |",
                name_of(row),
                freed.cores(),
                freed.gib()
            )?;
            row.all_notes().for_each(|note| notes.entry(note).or_default().push(name_of(row)));
        }
        let why = failures
            .iter()
            .map(|(row, cause)| format!("{}: {}", name_of(row), escaped(&words::sentence(&cause.message))));
        section(out, "What failed", BTreeSet::from_iter(why).into_iter().collect())?;
        let of_rows = notes
            .into_iter()
            .map(|(note, names)| format!("{}: {}", words::list(BTreeSet::from_iter(names)), escaped(note)));
        section(out, "Notes", of_rows.chain(self.summary.unchecked_notes().map(|note| escaped(&note))).collect())?;
        let is_missing = |row: &&Row| {
            let outcome = row.result();
            let is_left_out = if failures.is_empty() { outcome.before.is_some() } else { outcome.exit_code() > 0 };
            is_left_out && !matches!(outcome.status, Status::Written | Status::Unchanged)
        };
        let missing = |row: &Row| {
            let Outcome { status, reason, detail, .. } = row.result();
            format!(
                "{}, {} ({}): {}",
                name_of(row),
                escaped(&row.container),
                reason.map_or(status.to_string(), |reason| reason.to_string()),
                escaped(detail)
            )
        };
        section(out, "Not in this change", self.rows.iter().filter(is_missing).map(missing).collect())?;
        writeln!(out, "\n## After the sync\n\n    {}", words::printable(check_command))
    }
}

fn section(out: &mut impl Write, title: &str, items: Vec<String>) -> io::Result<()> {
    if !items.is_empty() {
        writeln!(out, "\n## {title}\n")?;
    }
    items.iter().try_for_each(|item| writeln!(out, "- {item}"))
}
