//! What surrounds the rows of the table's sheet: widths, the frozen header, the filter and Excel's own tables.

use super::cells::address;
use super::package::xml::Element;
use super::results::{Results, WIDTHS};
use crate::input::grid::{Merge, range};
use crate::input::layout::RESULT_HEADERS;

/// The schema's order, up to the rows and from there to the filter.
const HEAD: [&str; 4] = ["sheetPr", "dimension", "sheetViews", "sheetFormatPr"];
const TAIL: [&str; 4] = ["sheetCalcPr", "sheetProtection", "protectedRanges", "scenarios"];
/// Freezing a header that is far down would fill the window with what is above it.
const MOST_FROZEN_ROWS: u32 = 15;

/// `head` holds what comes before the rows.
pub fn edit_head(head: &mut Element, results: &Results) {
    let dimension = head.ensure("dimension", &HEAD[..1]);
    match area(dimension) {
        Some(Merge { first, last }) => {
            let last = (last.0.max(results.table.last.0), last.1.max(results.table.last.1));
            dimension.set("ref", spell(Merge { first, last }));
        }
        None => head.children.retain(|child| !child.is("dimension")),
    }
    if results.header() < MOST_FROZEN_ROWS {
        freeze(head.ensure("sheetViews", &HEAD[..2]).ensure("sheetView", &[]), results.header() + 1);
    }
}

pub fn size_result_columns(head: &mut Element, results: &Results) {
    if !results.columns.is_empty() {
        set_widths(head.ensure("cols", &HEAD), results.columns.start + 1, results.columns.end);
    }
}

fn freeze(view: &mut Element, rows: u32) {
    if view.child("pane").is_some() {
        return;
    }
    let pane = Element::new("pane").with("ySplit", rows).with("topLeftCell", address((rows, 0)));
    view.children.insert(0, pane.with("activePane", "bottomLeft").with("state", "frozen"));
    view.set("workbookViewId", view.number("workbookViewId").unwrap_or(0));
    // A view that was saved scrolled down would freeze the rows that it showed.
    view.unset("topLeftCell");
}

/// Columns count from one here. The user's ranges may run through ours, and must not overlap them.
fn set_widths(columns: &mut Element, first: u32, last: u32) {
    let mut kept = Vec::new();
    for column in columns.children.drain(..) {
        let (min, max) = (column.number("min").unwrap_or(1_u32), column.number("max").unwrap_or(0_u32));
        let sides = [(min, max.min(first - 1)), (min.max(last + 1), max)].into_iter().filter(|(min, max)| min <= max);
        kept.extend(sides.map(|(min, max)| column.clone().with("min", min).with("max", max)));
    }
    kept.extend((first..).zip(WIDTHS).map(|(at, width)| {
        Element::new("col").with("min", at).with("max", at).with("width", f64::from(width) + 0.7).with("customWidth", 1)
    }));
    kept.sort_by_key(|column| column.number::<u32>("min"));
    columns.children = kept;
}

/// `tail` holds what follows the rows. Returns the filter's range, if that was changed.
pub fn edit_tail(tail: &mut Element, results: &Results) -> Option<Merge> {
    // An Excel table has its own filter, and the sheet's may not overlap it.
    if tail.child("autoFilter").is_none() && tail.child("tableParts").is_some_and(|parts| !parts.children.is_empty()) {
        return None;
    }
    // Sorting moves only what the filter covers, so it must cover the results.
    let filter = tail.ensure("autoFilter", &TAIL);
    let wanted = match area(filter) {
        Some(own) => holds_header(own, results).then(|| widened(own, results))?,
        None if filter.get("ref").is_some() => return None,
        None => results.table,
    };
    filter.set("ref", spell(wanted));
    Some(wanted)
}

/// Adds the result columns to an Excel table that holds the rows. False if it does hold them, and cannot take ours.
pub fn extend_table(table: &mut Element, results: &Results) -> bool {
    let own = area(table).filter(|own| holds_header(*own, results) && own.last.1 < results.columns.start);
    let Some(own) = own else { return true };
    let is_plain = table.get("tableType").is_none_or(|kind| kind == "worksheet")
        && table.number("headerRowCount").unwrap_or(1) == 1
        && (own.first.0, own.last.1 + 1) == (results.header(), results.columns.start);
    let Some(columns) = table.child_mut("tableColumns").filter(|_| is_plain) else { return false };
    // A table's titles must all differ.
    let mut titles = columns.children.iter().filter_map(|column| column.get("name"));
    if titles.any(|title| RESULT_HEADERS.iter().any(|ours| ours.eq_ignore_ascii_case(&title))) {
        return false;
    }
    let highest = columns.children.iter().filter_map(|column| column.number::<u32>("id")).max().unwrap_or(0);
    let added = (u64::from(highest) + 1..).zip(RESULT_HEADERS);
    columns.children.extend(added.map(|(id, title)| Element::new("tableColumn").with("id", id).with("name", title)));
    columns.set("count", columns.children.len());
    table.set("ref", spell(widened(own, results)));
    if let Some(filter) = table.child_mut("autoFilter") {
        filter.set("ref", spell(widened(area(filter).unwrap_or(own), results)));
    }
    true
}

fn holds_header(area: Merge, results: &Results) -> bool {
    // A header may have two lines.
    area.first.0.abs_diff(results.header()) <= 1 && area.last.1 >= results.table.first.1
}

fn widened(area: Merge, results: &Results) -> Merge {
    Merge { last: (area.last.0, area.last.1.max(results.columns.end.saturating_sub(1))), ..area }
}

fn area(element: &Element) -> Option<Merge> {
    range(&element.get("ref")?)
}

fn spell(area: Merge) -> String {
    format!("{}:{}", address(area.first), address(area.last))
}
