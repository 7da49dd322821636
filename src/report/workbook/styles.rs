//! Cell formats: ours, and the user's carried over.

use rust_xlsxwriter::{Color, Format, FormatAlign, FormatBorder};

use crate::report::Tone;

pub struct Styles {
    users: Vec<Format>,
    pub plain: Format,
    dates: [Format; 3],
    pub header: Format,
    pub bold: Format,
    pub title: Format,
    pub wrapped: Format,
    pub tenths: Format,
    pub thousandths: Format,
    pub money: Format,
    tones: [Format; 4],
}

impl Styles {
    pub fn new(users: &[calamine::Style]) -> Self {
        let plain = Format::new().set_align(FormatAlign::Top).set_align(FormatAlign::Left);
        let toned = |(text, fill): (u32, u32)| plain.clone().set_bold().set_font_color(text).set_background_color(fill);
        Self {
            users: users.iter().map(carry_over).collect(),
            dates: ["hh:mm:ss", "yyyy-mm-dd", "yyyy-mm-dd hh:mm"].map(|code| plain.clone().set_num_format(code)),
            header: toned((0xFFFFFF, 0x1F3864)).set_text_wrap().set_border_bottom(FormatBorder::Thin),
            bold: plain.clone().set_bold(),
            title: Format::new().set_bold().set_font_size(14),
            wrapped: plain.clone().set_text_wrap(),
            tenths: plain.clone().set_num_format("0.0"),
            thousandths: plain.clone().set_num_format("#,##0.000"),
            money: plain.clone().set_num_format("#,##0.00"),
            tones: [(0x006100, 0xC6EFCE), (0x404040, 0xE7E6E6), (0x7F6000, 0xFFEB9C), (0x9C0006, 0xFFC7CE)].map(toned),
            plain,
        }
    }

    pub fn of_user(&self, style: u32) -> &Format {
        self.users.get(style as usize).unwrap_or(&self.plain)
    }

    /// For a file whose own formats cannot be read.
    pub fn for_date(&self, days: f64) -> &Format {
        &self.dates[if days < 1.0 {
            0
        } else if days.fract() == 0.0 {
            1
        } else {
            2
        }]
    }

    pub fn toned(&self, tone: Tone) -> &Format {
        &self.tones[tone as usize]
    }
}

/// Weight, colours, wrapping and the number format, which are what carry meaning in a sheet.
fn carry_over(style: &calamine::Style) -> Format {
    let colour = |colour: calamine::Color| Color::RGB(colour.to_argb() & 0xFF_FFFF);
    let mut format = Format::new().set_align(FormatAlign::Top).set_align(FormatAlign::Left);
    let fill = style.fill.as_ref().filter(|fill| fill.is_visible()).and_then(calamine::Fill::get_color);
    if let Some(fill) = fill {
        format = format.set_background_color(colour(fill));
    }
    if let Some(font) = &style.font {
        format = if font.is_bold() { format.set_bold() } else { format };
        format = if font.is_italic() { format.set_italic() } else { format };
        format = if font.has_strikethrough() { format.set_font_strikethrough() } else { format };
        // White text on a fill that could not be read would vanish.
        if let Some(text) = font.color.filter(|text| fill.is_some() || !text.is_white()) {
            format = format.set_font_color(colour(text));
        }
    }
    if let Some(number) = style.number_format.as_ref().filter(|number| !number.format_code.is_empty()) {
        format = format.set_num_format(&number.format_code);
    }
    if style.alignment.as_ref().is_some_and(|alignment| alignment.wrap_text) { format.set_text_wrap() } else { format }
}
