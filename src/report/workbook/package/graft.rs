//! Moves what rust_xlsxwriter made, in a workbook of its own, into another package: its formats, and its one sheet.

use super::Package;
use super::xml::Element;
use crate::report::workbook::Error;

const SHEET: &str = "xl/worksheets/sheet1.xml";
pub const STYLES: &str = "xl/styles.xml";
/// Lower ids are built in.
const FIRST_CUSTOM_FORMAT: u32 = 164;

/// The donor's sheet, with its cells' formats added to `styles` and its text moved into the cells.
pub fn sheet(donor: &mut Package, styles: &mut Element) -> Result<Element, Error> {
    let formats = adopt(donor.read(STYLES)?, styles)?;
    let strings = donor.read("xl/sharedStrings.xml")?.children;
    let mut sheet = donor.read(SHEET)?;
    // Two selected sheets are a group, and typing in one would type in both.
    let views = sheet.child_mut("sheetViews").into_iter().flat_map(|views| &mut views.children);
    views.for_each(|view| view.unset("tabSelected"));
    for cell in sheet.ensure("sheetData", &[]).children.iter_mut().flat_map(|row| &mut row.children) {
        cell.set("s", formats.get(cell.number("s").unwrap_or(0)).unwrap_or(&0));
        let shared = cell.child("v").filter(|_| cell.get("t").as_deref() == Some("s"));
        if let Some(shared) = shared.and_then(|index| strings.get(index.text.parse::<usize>().ok()?)) {
            cell.set("t", "inlineStr");
            cell.children = vec![shared.children.iter().cloned().fold(Element::new("is"), Element::holding)];
        }
    }
    Ok(sheet)
}

/// Gives the donor's chart to a sheet that has no other link.
pub fn chart(donor: &mut Package, host: &mut Package, sheet: &str) -> Result<(), Error> {
    let mut parent = sheet.to_owned();
    for (kind, content) in [("drawing", "drawing"), ("chart", "drawingml.chart")] {
        let stem = format!("xl/{kind}s/{kind}");
        let content_type = format!("application/vnd.openxmlformats-officedocument.{content}+xml");
        let part = host.add(&stem, &content_type, &donor.read(&format!("{stem}1.xml"))?)?;
        host.link(&parent, kind, &part)?;
        parent = part;
    }
    Ok(())
}

/// Where each of the donor's cell formats is in the host.
fn adopt(donor: Element, host: &mut Element) -> Result<Vec<usize>, Error> {
    let listed = |list: &str| donor.child(list).map(|list| list.children.clone()).unwrap_or_default();
    let mut formats = listed("cellXfs");
    for (list, key) in [("fonts", "fontId"), ("fills", "fillId"), ("borders", "borderId")] {
        let places = intern(host, list, listed(list))?;
        for format in &mut formats {
            format.set(key, places.get(format.number(key).unwrap_or(0)).unwrap_or(&0));
        }
    }
    let codes = listed("numFmts");
    for format in &mut formats {
        let Some(code) = codes.iter().find(|code| code.get("numFmtId") == format.get("numFmtId")) else { continue };
        format.set("numFmtId", number_format(host, code));
    }
    intern(host, "cellXfs", formats)
}

/// An entry that is there already is used again, so that a workbook does not grow with each run.
fn intern(host: &mut Element, list: &str, entries: Vec<Element>) -> Result<Vec<usize>, Error> {
    let list = host.child_mut(list).ok_or(Error::Odd("its list of formats is incomplete"))?;
    let place = |entry: Element| {
        list.children.iter().position(|known| *known == entry).unwrap_or_else(|| {
            list.children.push(entry);
            list.children.len() - 1
        })
    };
    let places = entries.into_iter().map(place).collect();
    list.set("count", list.children.len());
    Ok(places)
}

fn number_format(host: &mut Element, code: &Element) -> u32 {
    // Conditional formats draw their ids from the same pool.
    let conditional = host.child("dxfs").into_iter().flat_map(|list| &list.children).flat_map(|one| &one.children);
    let highest = conditional.filter_map(|known| known.number::<u32>("numFmtId")).max();
    let list = host.ensure("numFmts", &[]);
    let same = list.children.iter().find(|known| known.get("formatCode") == code.get("formatCode"));
    same.and_then(|known| known.number("numFmtId")).unwrap_or_else(|| {
        let taken = list.children.iter().filter_map(|known| known.number::<u32>("numFmtId")).chain(highest);
        let id = taken.map(|id| id.saturating_add(1)).fold(FIRST_CUSTOM_FORMAT, u32::max);
        list.children.push(code.clone().with("numFmtId", id));
        list.set("count", list.children.len());
        id
    })
}
