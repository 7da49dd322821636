//! Our cell formats.

use rust_xlsxwriter::{Format, FormatAlign, FormatBorder, Workbook};

use super::Error;
use super::package::xml::Element;
use super::package::{Package, graft};
use crate::report::Tone;

pub fn plain() -> Format {
    Format::new().set_align(FormatAlign::Top).set_align(FormatAlign::Left)
}

pub fn header() -> Format {
    coloured(0xFFFFFF, 0x1F3864).set_text_wrap().set_border_bottom(FormatBorder::Thin)
}

pub fn toned(tone: Tone) -> Format {
    match tone {
        Tone::Good => coloured(0x006100, 0xC6EFCE),
        Tone::Quiet => coloured(0x404040, 0xE7E6E6),
        Tone::Caution => coloured(0x7F6000, 0xFFEB9C),
        Tone::Bad => coloured(0x9C0006, 0xFFC7CE),
    }
}

fn coloured(text: u32, fill: u32) -> Format {
    plain().set_bold().set_font_color(text).set_background_color(fill)
}

/// The height in points of wrapped text in a column. Not every spreadsheet fits a row to it by itself.
pub fn height(text: &str, width: u8) -> u32 {
    let lines: usize = text.lines().map(|line| (line.len() * 11).div_ceil(usize::from(width) * 10)).sum();
    lines.clamp(1, 25) as u32 * LINE_POINTS
}

pub const LINE_POINTS: u32 = 15;

/// The numbers by which one workbook knows the formats of the cells that we stream into it.
pub struct Palette {
    pub plain: u32,
    pub header: u32,
    pub wrapped: u32,
    pub tenths: u32,
    dates: [u32; 3],
    tones: [u32; 4],
}

impl Palette {
    pub fn add_to(styles: &mut Element) -> Result<Self, Error> {
        let numbers = ["0.0", "hh:mm:ss", "yyyy-mm-dd", "yyyy-mm-dd hh:mm"].map(|code| plain().set_num_format(code));
        let tones = [Tone::Good, Tone::Quiet, Tone::Caution, Tone::Bad].map(toned);
        let mut donor = Workbook::new();
        let samples = donor.add_worksheet();
        for (column, format) in
            (0..).zip([plain(), header(), plain().set_text_wrap()].iter().chain(&numbers).chain(&tones))
        {
            samples.write_string_with_format(0, column, "sample", format)?;
        }
        let mut sheet = graft::sheet(&mut Package::open(&donor.save_to_buffer()?)?, styles)?;
        let mut cells = sheet.ensure("sheetData", &[]).children.iter().flat_map(|row| &row.children);
        let [plain, header, wrapped, tenths, time, day, moment, tones @ ..]: [u32; 11] =
            std::array::from_fn(|_| cells.next().and_then(|cell| cell.number("s")).unwrap_or(0));
        Ok(Self { plain, header, wrapped, tenths, dates: [time, day, moment], tones })
    }

    pub fn for_date(&self, days: f64) -> u32 {
        let [time, day, moment] = self.dates;
        match days {
            ..1.0 => time,
            _ if days.fract() == 0.0 => day,
            _ => moment,
        }
    }

    pub fn toned(&self, tone: Tone) -> u32 {
        self.tones[tone as usize]
    }
}
