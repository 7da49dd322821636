//! Decides which rows of a file a run takes.

use std::collections::{BTreeMap, BTreeSet};

use super::InputError;
use crate::contexts::goes_by;
use crate::model::{Outcome, Row, Skip, Status, is_label, words};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub environment: Option<String>,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub include_hidden: bool,
    pub include_unapproved: bool,
}

pub fn visible(rows: &[Row]) -> impl Iterator<Item = &Row> {
    rows.iter().filter(|row| !row.hidden)
}

/// The environments that the rows name, each in its first spelling.
pub fn environments<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'a str> {
    let mut named = BTreeMap::new();
    for row in rows.into_iter().filter(|row| !row.environment.is_empty()) {
        named.entry(row.environment.to_lowercase()).or_insert(row.environment.as_str());
    }
    named.into_values().collect()
}

/// The environment that `--environment` means, in lower case: the one of that name, or else the one with that cluster.
fn environment_meant(rows: &[Row], typed: &str) -> Result<String, InputError> {
    let (wanted, named) = (typed.trim().to_lowercase(), environments(rows));
    if named.iter().any(|name| name.to_lowercase() == wanted) {
        return Ok(wanted);
    }
    let with_cluster = rows.iter().filter(|row| row.cluster_names().any(|name| goes_by(name, &wanted)));
    let mut meant: BTreeSet<String> = with_cluster.map(|row| row.environment.to_lowercase()).collect();
    if meant.len() > 1 {
        return Err(InputError::Content(format!(
            "environment {wanted} is ambiguous; choose among {}",
            words::list(meant)
        )));
    }
    meant.pop_first().ok_or_else(|| {
        let named = if named.is_empty() { "none".to_owned() } else { words::list(named) };
        InputError::Content(format!("no row is for environment {wanted}; the file names {named}"))
    })
}

/// Skips the rows that are not selected, whether or not they could be read, and then refuses contradictions.
pub fn select(rows: &mut [Row], selection: &Selection) -> Result<(), InputError> {
    let wanted = selection.environment.as_ref().map(|typed| environment_meant(rows, typed)).transpose()?;
    for row in rows.iter_mut() {
        // A row whose environment could not be read may belong to this one, so it stays INVALID.
        let unplaced = row.outcome.is_some() && (row.environment.is_empty() || row.environment.starts_with(['#', '=']));
        if row.hidden && !selection.include_hidden {
            row.set_outcome(Outcome::skipped(Skip::Hidden, "the row is hidden or filtered out; unhide it to apply it"));
        } else if !unplaced && wanted.as_ref().is_some_and(|wanted| row.environment.to_lowercase() != *wanted) {
            let named = if row.environment.is_empty() { "no environment" } else { &row.environment };
            let chosen = selection.environment.as_deref().unwrap_or_default();
            row.set_outcome(Outcome::skipped(
                Skip::OtherEnvironment,
                format!("the row is for {named}, and this run is for {chosen}"),
            ));
        } else if !selection.namespaces.is_empty()
            && is_label(&row.namespace)
            && !selection.namespaces.iter().any(|name| row.namespace == *name)
        {
            let detail = format!("this run covers only {}", words::list(&selection.namespaces));
            row.set_outcome(Outcome::skipped(Skip::OtherNamespace, detail));
        } else if row.result().skip() == Some(Skip::NotSelected) {
            continue;
        } else if let Some(why) = row.not_approved.clone().filter(|_| !selection.include_unapproved) {
            row.set_outcome(Outcome::skipped(Skip::NotApproved, Skip::NotApproved.advised(&why)));
        } else {
            row.notes.extend(row.hidden.then(|| "Allowed (hidden): the row is hidden or filtered out.".into()));
            row.notes.extend(row.not_approved.as_ref().map(|why| format!("Allowed (not-approved): {why}.")));
        }
    }
    let has_several = environments(visible(rows)).len() > 1;
    refuse_contradictions(rows, |row| if has_several { row.environment.to_lowercase() } else { String::new() });
    Ok(())
}

/// Rows that give one container different values are all `INVALID`. `place_of` tells the rows of different clusters apart.
pub fn refuse_contradictions(rows: &mut [Row], place_of: impl Fn(&Row) -> String) {
    let key = |index: &usize| {
        let row = &rows[*index];
        (row.workload.as_str(), row.namespace.as_str(), row.container.as_str())
    };
    let mut open: Vec<usize> = (0..rows.len()).filter(|index| rows[*index].outcome.is_none()).collect();
    open.sort_by_key(key);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for namesakes in open.chunk_by(|one, other| key(one) == key(other)).filter(|namesakes| namesakes.len() > 1) {
        let mut same_container: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, row) in namesakes.iter().map(|index| (*index, &rows[*index])) {
            same_container.entry((place_of(row), row.target().map(|target| target.kind))).or_default().push(index);
        }
        groups.extend(same_container.into_values().filter(|group| {
            group.iter().any(|index| rows[*index].recommendation.target != rows[group[0]].recommendation.target)
        }));
    }
    for group in groups {
        let numbers = words::list(group.iter().map(|index| rows[*index].number));
        for index in group {
            let Row { container, workload, .. } = &rows[index];
            let subject = if container.is_empty() { workload.to_string() } else { format!("container {container}") };
            let detail = format!("rows {numbers} give {subject} different values; keep one of them");
            rows[index].set_outcome(Outcome::new(Status::Invalid, detail));
        }
    }
}
