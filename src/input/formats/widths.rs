//! Rows of text with a field too many or too few, whose values may have slid into the wrong columns.

use csv::StringRecord;

use crate::input::columns::{Columns, Role};
use crate::input::grid::Line;
use crate::model::{Kind, is_subdomain};

enum Oddity {
    Long,
    /// Its extra fields are empty, but there is a digit in a column that we do not read, where a split number would
    /// have pushed one.
    Padded,
    Short,
    CutOff,
}

pub struct Widths<'a> {
    pub header: usize,
    separator: char,
    /// Up to the last column that we read, and up to the last that is no recommended limit.
    needed: usize,
    needed_for_requests: usize,
    ends_in_advice: bool,
    kind: Option<usize>,
    workload: Option<usize>,
    /// Each with its place among the lines, its text and its number of fields.
    odd: Vec<(usize, &'a str, usize, Oddity)>,
    rows: usize,
    /// How many rows have the header's width, reach the last column that we read, and fill it.
    exact: usize,
    reaching: usize,
    filling: usize,
}

impl<'a> Widths<'a> {
    pub fn under(header: &StringRecord, separator: u8) -> Self {
        let columns = Columns::named_by(&Line::of(0, header));
        let ends = || columns.iter().map(|(role, column)| (column.index as usize + 1, role));
        let last = ends().max().filter(|_| columns.is_enough());
        let without_limits = ends().filter(|(_, role)| !matches!(role, Role::Recommended(field) if field.is_limit()));
        Self {
            header: header.len(),
            separator: separator.into(),
            needed: last.map_or(header.len(), |(end, _)| end),
            needed_for_requests: last.and(without_limits.max()).map_or(header.len(), |(end, _)| end),
            ends_in_advice: match last {
                Some((_, role)) => matches!(role, Role::Recommended(_)),
                None => columns.may_be_enough(),
            },
            kind: columns.get(Role::Kind).map(|column| column.index as usize),
            workload: columns.get(Role::Workload).map(|column| column.index as usize),
            odd: Vec::new(),
            rows: 0,
            exact: 0,
            reaching: 0,
            filling: 0,
        }
    }

    pub fn observe(&mut self, place: usize, record: &StringRecord, raw: &'a str) {
        let (fields, from) = (record.len(), |first: usize| record.iter().skip(first).map(str::trim));
        let field = |at: Option<usize>| at.and_then(|at| record.get(at)).unwrap_or_default().trim();
        let is_row = match field(self.kind) {
            "" => fields > 1 && is_subdomain(field(self.workload)),
            kind => Kind::parse(kind).is_some(),
        };
        if is_row {
            self.rows += 1;
            self.exact += usize::from(fields == self.header);
            self.reaching += usize::from(fields >= self.needed);
            self.filling += usize::from(from(self.needed - 1).next().is_some_and(|last| !last.is_empty()));
        }
        let omits_both_limits = fields == self.needed_for_requests && fields + 2 == self.needed;
        let oddity = if from(self.header).any(|field| !field.is_empty()) {
            Oddity::Long
        } else if fields > self.header && from(self.needed).any(|field| field.starts_with(char::is_numeric)) {
            Oddity::Padded
        } else if fields < self.needed && fields > 1 && !raw.ends_with('\n') {
            Oddity::CutOff
        } else if fields < self.needed && is_row && self.ends_in_advice && !omits_both_limits {
            Oddity::Short
        } else {
            return;
        };
        self.odd.push((place, raw, fields, oddity));
    }

    /// A habit that the whole file has, such as a trailing comma or leaving off an empty last field, is no defect.
    pub fn defects(self) -> impl Iterator<Item = (usize, &'a str, String)> {
        let Self { header, separator, odd, rows, exact, reaching, filling, needed_for_requests, .. } = self;
        odd.into_iter().filter_map(move |(place, raw, fields, oddity)| {
            let counts = format!("has {fields} fields where the header has {header}");
            let defect = match oddity {
                Oddity::Padded if exact == 0 && rows > 1 => return None,
                // A blank is a valid recommendation, so nothing else would show that a request has slid.
                Oddity::Short if fields >= needed_for_requests && (reaching == 0 || filling < reaching) => return None,
                Oddity::Long | Oddity::Padded => format!("{counts}; quote any value that contains {separator:?}"),
                Oddity::Short => format!("{counts}; add the one that is missing"),
                Oddity::CutOff => format!("ends the file after {fields} of {header} fields, so it may be cut short"),
            };
            Some((place, raw, defect))
        })
    }
}
