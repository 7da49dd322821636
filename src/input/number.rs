//! Numbers as people type them: decimal commas, thousands separators and stray spaces.

use crate::model::Decimal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    fn letter(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    pub fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// With the decimal mark that its spelling proves, if any.
    Certain(Decimal, Option<Mark>),
    /// `1,024`: a fraction if `mark` is the decimal mark, else a thousand times that.
    Either { fraction: Decimal, mark: Mark },
}

/// Splits `1,5 Gi` into its number and the text after it.
pub fn split(text: &str) -> Option<(Number, &str)> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let unit_length = text.chars().rev().take_while(|letter| letter.is_alphabetic()).map(char::len_utf8).sum::<usize>();
    let (digits, unit) = text.split_at(text.len() - unit_length);
    Some((parse(digits.trim_end())?, unit))
}

fn parse(text: &str) -> Option<Number> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Number::Certain(Decimal::parse(text)?, None));
    }
    let read = |mark: Mark| with_decimal_mark(text, mark).map(Decimal::without_float_noise);
    Some(match (read(Mark::Point), read(Mark::Comma)) {
        (Some(number), Some(same)) if number == same => Number::Certain(number, None),
        (Some(fraction), Some(_)) if text.contains('.') => Number::Either { fraction, mark: Mark::Point },
        (Some(_), Some(fraction)) => Number::Either { fraction, mark: Mark::Comma },
        (Some(number), None) => Number::Certain(number, Some(Mark::Point)),
        (None, Some(number)) => Number::Certain(number, Some(Mark::Comma)),
        (None, None) => return None,
    })
}

fn with_decimal_mark(text: &str, mark: Mark) -> Option<Decimal> {
    let (whole, fraction) = text.split_once(mark.letter()).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    // A line break or a tab is between two values, where a space may be within one.
    let is_space = |letter: char| letter.is_whitespace() && !letter.is_control();
    let separates = |letter: char| letter == mark.other().letter() || is_space(letter) || "'’".contains(letter);
    let groups: Vec<&str> = whole.split(separates).collect();
    if let [first, rest @ ..] = groups.as_slice()
        && !rest.is_empty()
    {
        let grouped =
            (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(|group| group.len() == 3);
        grouped.then_some(())?;
    }
    Decimal::parse(&fraction.map_or_else(|| groups.concat(), |fraction| format!("{}.{fraction}", groups.concat())))
}
