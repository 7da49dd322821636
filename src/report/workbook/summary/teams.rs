//! Whose each row is, by the sheet's own team or owner column.

use crate::input::Source;
use crate::input::grid::{Merge, Sheet};
use crate::model::{Row, words};

/// The most telling first. `Owner Name` and `Owner Kind` are absent, since exports mean the workload by them.
const TITLES: [&str; 14] = [
    "team",
    "teamname",
    "owningteam",
    "ownerteam",
    "responsibleteam",
    "squad",
    "owner",
    "owners",
    "ownedby",
    "teamowner",
    "serviceowner",
    "appowner",
    "applicationowner",
    "owneremail",
];

pub struct Teams<'a> {
    sheet: &'a Sheet,
    column: u32,
    /// Those that start in the column, from the top.
    merges: Vec<Merge>,
    /// As the sheet spells it.
    pub title: String,
}

impl<'a> Teams<'a> {
    pub fn find(source: &'a Source) -> Option<Self> {
        let sheet = &source.book.sheets[source.sheet];
        let ranked = sheet.lines[source.header_line].cells.iter().filter_map(|cell| {
            let title = cell.value.text().into_owned();
            let letters = title.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
            Some((TITLES.iter().position(|known| *known == letters)?, cell.column, title))
        });
        let (_, column, title) = ranked.min()?;
        let mut merges = Vec::from_iter(sheet.merges.iter().filter(|merge| merge.first.1 == column).copied());
        merges.sort_by_key(|merge| merge.first);
        Some(Self { sheet, column, merges, title })
    }

    pub fn of(&self, row: &Row) -> Option<String> {
        let index = row.number - 1;
        let above = self.merges[..self.merges.partition_point(|merge| merge.first.0 <= index)].last();
        let index = above.filter(|merge| merge.last.0 >= index).map_or(index, |merge| merge.first.0);
        let line = &self.sheet.lines[self.sheet.lines.binary_search_by_key(&index, |line| line.index).ok()?];
        Some(words::shorten(&line.value(self.column)?.text(), 80).into_owned())
    }
}
