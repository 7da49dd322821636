//! Tables in Markdown, as in a pull request or a ticket. A row keeps the number of its line.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::input::InputError;
use crate::input::columns::Columns;
use crate::input::grid::{Book, Budget, Line, Sheet, Texts};

const ENTITIES: [(&str, &str); 7] =
    [("\\|", "|"), ("<br>", "\n"), ("<br/>", "\n"), ("<br />", "\n"), ("&nbsp;", " "), ("&rarr;", "→"), ("&gt;", ">")];

/// `None` when the text has no table of workloads. Where it has several, each is a sheet named after its heading.
pub fn read(text: &str) -> Option<Result<Book, InputError>> {
    text.contains('|').then_some(())?;
    match tables(text) {
        Ok(sheets) if sheets.is_empty() => None,
        Ok(mut sheets) => {
            if let [only] = sheets.as_mut_slice() {
                only.name.clear();
            }
            Some(Ok(Book { sheets, ..Book::default() }))
        }
        Err(error) => Some(Err(error)),
    }
}

fn tables(text: &str) -> Result<Vec<Sheet>, InputError> {
    let (mut sheets, mut budget, mut texts) = (Vec::<Sheet>::new(), Budget::default(), Texts::default());
    // The width of the table that rows now belong to, if it is one of ours.
    let (mut width, mut heading, mut follows_row) = (None, "", false);
    let (mut lines, mut taken) = (visible_lines(text).peekable(), HashSet::new());
    while let Some((index, line)) = lines.next() {
        if line.contains('|') && lines.next_if(|(_, next)| is_rule(next)).is_some() {
            let header = texts.line(index, cells(line).map(plain));
            width = Columns::named_by(&header).looks_like_header().then(|| cells(line).count());
            if width.is_some() {
                refuse_bare_limits(heading, line)?;
                budget.spend(1, header.cells.len())?;
                let name = Some(plain(heading)).filter(|name| !name.is_empty() && taken.insert(name.to_lowercase()));
                let name = name.map_or_else(|| format!("Table {}", sheets.len() + 1), Cow::into_owned);
                sheets.push(Sheet { name, lines: vec![header], ..Sheet::default() });
            }
            (heading, follows_row) = ("", true);
            continue;
        }
        // A stray empty line ends a table on the page, but the rows after it must not go unreported.
        follows_row = line.starts_with('|') || follows_row && line.contains('|');
        if let Some((width, sheet)) = width.zip(sheets.last_mut()).filter(|_| follows_row && !is_rule(line)) {
            let row = match cells(line).count() {
                _ if !heading.is_empty() => {
                    let defect = "is under a later heading than its table; move it into the table, or remove it";
                    Line { defect: Some(defect.into()), ..Line::of(index, [line]) }
                }
                count if count == width || count == 1 => texts.line(index, cells(line).map(plain)),
                count => {
                    let defect = format!("has {count} cells where the header has {width}; give it one for each column");
                    Line { defect: Some(defect.into()), ..Line::of(index, [line]) }
                }
            };
            budget.spend(1, row.cells.len())?;
            sheet.lines.push(row);
        } else if line.starts_with('#') {
            heading = line.trim_matches(['#', ' ']);
        }
    }
    Ok(sheets)
}

/// A column titled only `CPU` or `Memory` is read as a request, which a heading about limits belies.
fn refuse_bare_limits(heading: &str, header: &str) -> Result<(), InputError> {
    let is_bare = |title: &str| ["cpu", "memory", "mem"].contains(&plain(title).to_lowercase().as_str());
    match cells(header).find(|title| is_bare(title) && heading.to_lowercase().contains("limit")) {
        Some(title) => Err(InputError::Content(format!(
            "the table under \"{heading}\" has a column titled only {title}; add Request or Limit to that title"
        ))),
        None => Ok(()),
    }
}

/// Without the marks of quotations, and without the comments in which templates keep their examples.
fn visible_lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    let mut in_comment = false;
    (0..).zip(text.lines()).filter_map(move |(index, line)| {
        let line = line.trim_start_matches(['>', ' ', '\t']).trim_end();
        let is_hidden = in_comment || line.starts_with("<!--");
        in_comment =
            line.rsplit_once("<!--").map_or(in_comment && !line.contains("-->"), |(_, rest)| !rest.contains("-->"));
        (!is_hidden).then_some((index, line))
    })
}

/// `|---|:--:|`
fn is_rule(line: &str) -> bool {
    line.chars().all(|letter| "|-: \t".contains(letter))
        && line.contains('|')
        && cells(line).all(|cell| cell.contains('-'))
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    let line = line.strip_prefix('|').unwrap_or(line);
    let mut is_escaped = false;
    let is_bar = move |letter| !std::mem::replace(&mut is_escaped, letter == '\\') && letter == '|';
    line.strip_suffix('|').unwrap_or(line).split(is_bar).map(str::trim)
}

/// The text as the page shows it. What is struck through keeps its marks, and so is never taken for a value.
fn plain(cell: &str) -> Cow<'_, str> {
    if !cell.contains(['*', '_', '`', '[', '<', '&', '\\']) {
        return cell.into();
    }
    let mut text = ENTITIES.iter().fold(cell.to_owned(), |text, (entity, shown)| text.replace(entity, shown));
    for mark in ["**", "__", "`", "*", "_"] {
        let parts: Vec<&str> = text.split(mark).collect();
        // Marks come in pairs at the edges of words. Others are part of the text, as in `2*100m`.
        let joins = |two: &[&str]| two[0].ends_with(char::is_alphanumeric) && two[1].starts_with(char::is_alphanumeric);
        let is_tight = |inner: &&str| inner.trim() == *inner;
        if parts.len() % 2 == 1 && !parts.windows(2).any(joins) && parts.iter().skip(1).step_by(2).all(is_tight) {
            text = parts.concat();
        }
    }
    let link = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(')')?.split_once("]("));
    link.filter(|(_, address)| !address.contains(')')).map_or(&*text, |(label, _)| label).trim().to_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marks_are_removed() {
        for (cell, shown) in [
            ("**`web`**", "web"),
            ("200Mi &rarr; **128Mi**", "200Mi → 128Mi"),
            ("[`web`](apps/web.yaml)", "web"),
            ("CPU<br>_request_", "CPU\nrequest"),
            ("new_cpu_request", "new_cpu_request"),
            ("2*100m", "2*100m"),
            ("2* 100* m", "2* 100* m"),
            ("~~500m~~", "~~500m~~"),
        ] {
            assert_eq!(plain(cell), shown);
        }
    }
}
