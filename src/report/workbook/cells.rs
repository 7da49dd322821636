//! Cells and their addresses as a sheet's XML spells them. Nothing here can write a formula.

use std::io::{self, Write};

use crate::input::grid::column_name;

pub const MOST_CELL_UNITS: usize = 32_767;
pub const MOST_ROWS: u32 = 1 << 20;
pub const MOST_COLUMNS: u32 = 1 << 14;

/// Writes the cells of one row, in column order.
pub struct Cells<'a, W> {
    out: &'a mut W,
    number: String,
}

impl<'a, W: Write> Cells<'a, W> {
    /// Rows and columns count from zero.
    pub fn of(out: &'a mut W, row: u32) -> Self {
        Self { out, number: (u64::from(row) + 1).to_string() }
    }

    pub fn text(&mut self, column: u32, style: u32, text: &str) -> io::Result<()> {
        let text = fit(text, MOST_CELL_UNITS);
        self.start(column, style)?;
        self.out.write_all(b"\" t=\"inlineStr\"><is><t")?;
        if text.trim().len() < text.len() || text.contains('\n') {
            self.out.write_all(b" xml:space=\"preserve\"")?;
        }
        self.out.write_all(b">")?;
        write_escaped(self.out, text)?;
        self.out.write_all(b"</t></is></c>")
    }

    /// `kind` is `n` for a number, `b` for a truth and `e` for an error.
    pub fn value(&mut self, column: u32, style: u32, kind: char, value: impl std::fmt::Display) -> io::Result<()> {
        self.start(column, style)?;
        write!(self.out, "\" t=\"{kind}\"><v>{value}</v></c>")
    }

    fn start(&mut self, column: u32, style: u32) -> io::Result<()> {
        write!(self.out, "<c r=\"{}{}\" s=\"{style}", column_name(column), self.number)
    }
}

/// XML has no way to hold most control characters, so xlsx spells them `_x0007_`, and protects text of that look.
fn write_escaped(out: &mut impl Write, text: &str) -> io::Result<()> {
    let mut done = 0;
    for (at, letter) in text.char_indices() {
        let spelled = match letter {
            '&' => "&amp;".to_owned(),
            '<' => "&lt;".to_owned(),
            '>' => "&gt;".to_owned(),
            '_' if !matches!(text.as_bytes()[at..], [_, b'x', _, _, _, _, b'_', ..]) => continue,
            '_' | '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => format!("_x{:04X}_", u32::from(letter)),
            _ => continue,
        };
        write!(out, "{}{spelled}", &text[done..at])?;
        done = at + letter.len_utf8();
    }
    out.write_all(&text.as_bytes()[done..])
}

/// Cuts text to a number of UTF-16 units, which is how Excel counts.
pub fn fit(text: &str, most: usize) -> &str {
    let mut units = 0;
    let too_far = |(_, letter): &(usize, char)| {
        units += letter.len_utf16();
        units > most
    };
    if text.len() <= most { text } else { text.char_indices().find(too_far).map_or(text, |(end, _)| &text[..end]) }
}

/// Whether a cell can exist in xlsx at all.
pub fn is_on_grid(row: u32, column: u32) -> bool {
    row < MOST_ROWS && column < MOST_COLUMNS
}

pub fn address((row, column): (u32, u32)) -> String {
    format!("{}{}", column_name(column), u64::from(row) + 1)
}
