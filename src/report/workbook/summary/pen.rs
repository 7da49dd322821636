//! Writes the Summary sheet from the top down, and from left to right.

use rust_xlsxwriter::{Format, FormatAlign, FormatBorder, Worksheet, XlsxError};

use crate::model::Amount;
use crate::report::workbook::cells::{MOST_CELL_UNITS, fit};
use crate::report::workbook::styles::{self, LINE_POINTS};
use crate::settings::Prices;

/// A name, a count, cores, GiB, money, and two columns of prose.
pub const WIDTHS: [u8; 7] = [38, 8, 11, 11, 15, 58, 40];
pub const PROSE: u16 = 5;

pub type Written<'p, 'a> = Result<&'p mut Pen<'a>, XlsxError>;

pub struct Pen<'a> {
    pub out: &'a mut Worksheet,
    pub row: u32,
    prices: Option<Prices>,
    column: u16,
    height: u32,
    /// What the line's cells have in common.
    look: Format,
}

impl<'a> Pen<'a> {
    pub fn new(out: &'a mut Worksheet, prices: Option<Prices>) -> Self {
        Self { out, row: 0, prices, column: 0, height: 0, look: Format::new() }
    }

    /// Starts a table. The titles of figures stand over them, on the right.
    pub fn heading(&mut self, title: &str, figures: &[&str], prose: &[&str]) -> Written<'_, 'a> {
        self.row += 1;
        self.start(styles::header()).text(title)?;
        for title in figures {
            self.across(1, title, &styles::header().set_align(FormatAlign::Right))?;
        }
        prose.iter().try_for_each(|title| self.text(title).map(drop))?;
        Ok(self)
    }

    pub fn line(&mut self, label: &str) -> Written<'_, 'a> {
        self.start(ruled()).text(label)
    }

    pub fn bold_line(&mut self, label: &str) -> Written<'_, 'a> {
        self.start(ruled().set_bold()).text(label)
    }

    pub fn start(&mut self, look: Format) -> &mut Self {
        (self.row, self.column, self.height, self.look) = (self.row + 1, 0, LINE_POINTS, look);
        self
    }

    pub fn text(&mut self, text: &str) -> Written<'_, 'a> {
        self.wide(1, text)
    }

    /// Text in the line's own look, over several columns.
    pub fn wide(&mut self, columns: u16, text: &str) -> Written<'_, 'a> {
        self.across(columns, text, &self.look.clone())
    }

    pub fn across(&mut self, columns: u16, text: &str, look: &Format) -> Written<'_, 'a> {
        let (first, text) = (self.column, fit(text, MOST_CELL_UNITS));
        // Prose would otherwise touch the figures on its left.
        let look = if first == PROSE { look.clone().set_indent(1) } else { look.clone() }.set_text_wrap();
        self.column += columns;
        if columns > 1 {
            self.out.merge_range(self.row, first, self.row, self.column - 1, text, &look)?;
        } else {
            self.out.write_string_with_format(self.row, first, text, &look)?;
        }
        let width: u8 = WIDTHS.iter().skip(first.into()).take(columns.into()).sum();
        self.at_least(styles::height(text, width.max(1)) + 2)
    }

    pub fn at_least(&mut self, points: u32) -> Written<'_, 'a> {
        self.height = self.height.max(points);
        self.out.set_row_height(self.row, self.height)?;
        Ok(self)
    }

    pub fn count(&mut self, count: usize) -> Written<'_, 'a> {
        self.number(count as f64, "0")
    }

    /// Cores, GiB and money.
    pub fn amount(&mut self, amount: Amount) -> Written<'_, 'a> {
        self.number(amount.cores(), "#,##0.000")?.number(amount.gib(), "#,##0.000")?;
        match self.prices {
            Some(prices) => self.number(prices.per_month(amount), "#,##0.00"),
            None => self.text(""),
        }
    }

    fn number(&mut self, number: f64, code: &str) -> Written<'_, 'a> {
        let look = self.look.clone().set_align(FormatAlign::Right).set_num_format(code);
        self.out.write_number_with_format(self.row, self.column, number, &look)?;
        self.column += 1;
        Ok(self)
    }
}

pub fn ruled() -> Format {
    styles::plain().set_border_bottom(FormatBorder::Thin).set_border_bottom_color(0xD9D9D9)
}
