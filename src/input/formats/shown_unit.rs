//! The unit that a number format such as `0 "Gi"` shows, which is as much in the cell as a typed one.

use std::collections::HashMap;

use crate::input::number::{self, Number};
use crate::input::units::Unit;

/// From the cell as it is displayed, unless its format has scaled the number.
pub fn of_text(shown: &str, stored: f64) -> Option<&str> {
    let (number, unit) = number::split(shown.trim()).filter(|(_, unit)| Unit::is_name(unit))?;
    let readings = match number {
        Number::Certain(number, _) => [number; 2],
        Number::Either { fraction, .. } => [fraction, fraction.shifted(3)],
    };
    readings.iter().any(|reading| (reading.floor() as f64 - stored).abs() <= 1.0).then_some(unit)
}

pub fn of_format(code: &str) -> Option<String> {
    // With a condition, the unit depends on the value.
    if ["[<", "[>", "[="].iter().any(|condition| code.contains(condition)) {
        return None;
    }
    let (code, mut shown) = (code.split(';').next()?.replace("General", "0"), String::new());
    let mut letters = code.chars();
    while let Some(letter) = letters.next() {
        match letter {
            // A colour or a locale, and padding as wide as the next character.
            '[' => drop(letters.find(|letter| *letter == ']')),
            '_' | '*' => drop(letters.next()),
            '"' | '\\' => {}
            _ if letter.is_whitespace() => {}
            _ => shown.push(letter),
        }
    }
    let unit = shown.trim_start_matches(['0', '#', '?', '.', ',']);
    // A comma just before the unit divides what is shown by a thousand.
    let is_scaled = shown.strip_suffix(unit)?.ends_with(',');
    (!is_scaled && Unit::is_name(unit)).then(|| unit.to_owned())
}

/// The units of a binary workbook's styles, which calamine does not expose.
#[derive(Default)]
pub struct Styles {
    unit_by_format: HashMap<u16, String>,
    format_by_style: Vec<u16>,
}

impl Styles {
    pub fn add_format(&mut self, id: u16, code: &str) {
        self.unit_by_format.extend(of_format(code).map(|unit| (id, unit)));
    }

    pub fn add_style(&mut self, format: u16) {
        self.format_by_style.push(format);
    }

    pub fn unit(&self, style: u16) -> Option<&str> {
        self.unit_by_format.get(self.format_by_style.get(usize::from(style))?).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_the_unit_among_the_decoration() {
        for (code, unit) in [
            (r#"0 "Gi""#, Some("Gi")),
            (r#"#,##0" GiB"_);\(#,##0\)"#, Some("GiB")),
            (r#"[Blue][$-409]General\ \M\B"#, Some("MB")),
            (r#"_(* #,##0.0" cores"_)"#, Some("cores")),
            (r#"0,," GB""#, None),
            (r#"0" pods""#, None),
            ("0.00E+00", None),
            (r#"[<64]0" Gi";0" Mi""#, None),
        ] {
            assert_eq!(super::of_format(code).as_deref(), unit, "{code}");
        }
    }

    #[test]
    fn a_scaled_number_is_not_in_the_unit_shown() {
        for (shown, stored, unit) in
            [("1.5 cores", 1.5, Some("cores")), ("2,048 MB", 2048.0, Some("MB")), ("2.0 GB", 2048.0, None)]
        {
            assert_eq!(super::of_text(shown, stored), unit, "{shown}");
        }
    }
}
