//! One `--where`.

use std::str::FromStr;

use wildmatch::WildMatchPattern;

/// `?` is an ordinary letter, since no cell holds a NUL.
type Pattern = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug)]
pub struct Condition {
    pub column: String,
    pub values: Vec<String>,
    patterns: Vec<Pattern>,
}

/// Letter case and spacing make no difference.
pub fn simplify(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

pub fn is_match(value: &str, cell: &str) -> bool {
    Pattern::new(&simplify(value)).matches(&simplify(cell))
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').filter(|(column, _)| !column.trim().is_empty() && !column.ends_with('!'));
        let (column, values) = parts.ok_or("expected COLUMN=VALUE, or several values with commas between")?;
        let each: Vec<String> = values.split(',').map(|value| value.trim().to_owned()).collect();
        // A stray comma must not bring in every row that has a blank cell.
        let each = Vec::from_iter(each.iter().filter(|value| !value.is_empty() || each.len() == 1).cloned());
        // The whole list counts as one value too, for a cell that has a comma in it.
        let patterns = each.iter().map(String::as_str).chain([values]).map(|value| Pattern::new(&simplify(value)));
        Ok(Self { column: column.trim().to_owned(), patterns: patterns.collect(), values: each })
    }
}

impl Condition {
    pub fn holds_for(&self, cell: &str) -> bool {
        let cell = simplify(cell);
        self.patterns.iter().any(|pattern| pattern.matches(&cell))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_must_be_one_of_the_values() {
        for (condition, cell, holds) in [
            ("Team=payments", " Payments ", true),
            ("Team=pay", "payments", false),
            ("Team=search, pay*", "payments", true),
            ("Status=failed*", "FAILED - ROLLED BACK", true),
            ("Team=Search, Ads", "search,  ads", true),
            ("Ticket=A?", "AB", false),
            ("Ticket=a=b", "a=b", true),
            ("Ticket=", "", true),
            ("Ticket=a,", "", false),
        ] {
            assert_eq!(condition.parse::<Condition>().unwrap().holds_for(cell), holds, "{condition} {cell}");
        }
    }
}
