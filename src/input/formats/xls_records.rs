//! One pass over the records of an Excel 97-2003 workbook, for what calamine does not expose.

use std::collections::HashMap;

use super::shown_unit::Styles;
use crate::input::grid::ColumnLayout;

const BEGIN: u16 = 0x0809;
const SHEET_ENTRY: u16 = 0x0085;
const FORMAT: u16 = 0x041e;
const STYLE: u16 = 0x00e0;
const COLUMNS: u16 = 0x007d;
const ROW: u16 = 0x0208;
const ROW_IS_HIDDEN: u16 = 0x20;
const RUN_OF_NUMBERS: u16 = 0x00bd;
/// The records that hold values, each of which starts with its row, column and style: Formula, RString, LabelSst,
/// Number, Label, BoolErr and Rk.
const CELLS: [u16; 8] = [RUN_OF_NUMBERS, 0x0006, 0x00d6, 0x00fd, 0x0203, 0x0204, 0x0205, 0x027e];

#[derive(Default)]
pub struct Layout {
    pub hidden_rows: Vec<u32>,
    pub columns: Vec<ColumnLayout>,
    /// By row and column.
    pub units: HashMap<(u32, u32), String>,
    /// The true number of each row in use, by the number that it was given.
    pub rows: Vec<u16>,
    given: HashMap<u16, u16>,
}

/// Each sheet's layout, in the order of the workbook's sheet list.
///
/// It also renumbers the rows to close the gaps between them, since calamine lays a sheet out densely and one far cell
/// would cost 500 MB.
pub fn scan(stream: &mut [u8]) -> Vec<Layout> {
    let (mut sheet_offsets, mut styles) = (Vec::new(), Styles::default());
    let mut layouts: HashMap<usize, Layout> = HashMap::new();
    let (mut offset, mut current_sheet) = (0, 0);
    while let Some((kind, size)) = word(stream, offset).zip(word(stream, offset + 2)) {
        let end = offset + 4 + usize::from(size);
        let (body, layout) =
            (stream.get_mut(offset + 4..end).unwrap_or_default(), layouts.entry(current_sheet).or_default());
        let field = |at| word(body, at).unwrap_or(0);
        match kind {
            SHEET_ENTRY => sheet_offsets.push(usize::from(field(0)) | usize::from(field(2)) << 16),
            BEGIN if sheet_offsets.contains(&offset) => current_sheet = offset,
            FORMAT => {
                // One or two bytes a letter, and a unit is ASCII either way.
                let code = body.iter().skip(5).filter(|byte| **byte != 0).map(|byte| char::from(*byte));
                styles.add_format(field(0), &code.collect::<String>());
            }
            STYLE => styles.add_style(field(2)),
            COLUMNS => layout.columns.push(ColumnLayout {
                first: field(0).into(),
                last: field(2).into(),
                width: f64::from(field(4)) / 256.0,
                hidden: field(8) & 1 != 0,
            }),
            ROW if field(12) & ROW_IS_HIDDEN != 0 => layout.hidden_rows.push(field(0).into()),
            _ if CELLS.contains(&kind) && body.len() >= 6 => {
                let (row, count) = (field(0), if kind == RUN_OF_NUMBERS { body.len() / 6 - 1 } else { 1 });
                for (column, index) in (u32::from(field(2))..).zip(0..count) {
                    let unit = styles.unit(field(4 + 6 * index));
                    layout.units.extend(unit.map(|unit| ((row.into(), column), unit.to_owned())));
                }
                let given = layout.given.entry(row).or_insert_with(|| {
                    layout.rows.push(row);
                    (layout.rows.len() - 1) as u16
                });
                body[..2].copy_from_slice(&given.to_le_bytes());
            }
            _ => {}
        }
        offset = end;
    }
    sheet_offsets.iter().map(|offset| layouts.remove(offset).unwrap_or_default()).collect()
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_le_bytes)
}
