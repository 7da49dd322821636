//! Kubernetes quantities, held exactly in integers.

use std::cmp::Ordering;
use std::fmt::{self, Write};

use arrayvec::ArrayString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const MI: i128 = 1 << 20;
pub const GI: i128 = 1 << 30;

const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

/// A number that is not negative: `digits` times ten to the `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    pub const fn new(digits: i128, exponent: i32) -> Self {
        Self { digits, exponent }
    }

    /// Reads `12`, `1.5`, `.5` or `1e3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = match text.split_once(['e', 'E']) {
            Some((number, exponent)) => (number, i32::from(exponent.parse::<i16>().ok()?)),
            None => (text, 0),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let digits = whole
            .chars()
            .chain(fraction.chars())
            .try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit.to_digit(10)?)))?;
        Some(Self { digits, exponent: exponent.checked_sub(i32::try_from(fraction.len()).ok()?)? })
    }

    /// Keeps the 15 digits that a spreadsheet shows, so that `0.30000000000000004` does not round up to 301m.
    pub fn without_float_noise(self) -> Self {
        let excess = self.digits.checked_ilog10().unwrap_or(0).saturating_sub(14);
        let divisor = 10_i128.pow(excess);
        let digits = self.digits / divisor + i128::from(self.digits % divisor > (divisor - 1) / 2);
        Self { digits, exponent: self.exponent.saturating_add_unsigned(excess) }
    }

    /// The product, rounded up. Saturates, since every caller refuses or caps values that large.
    pub fn times(self, scale: Self) -> i128 {
        let digits = self.digits.saturating_mul(scale.digits);
        let exponent = self.exponent.saturating_add(scale.exponent);
        let power = 10_i128.saturating_pow(exponent.unsigned_abs());
        if exponent >= 0 { digits.saturating_mul(power) } else { digits / power + i128::from(digits % power > 0) }
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub fn is_whole(self) -> bool {
        self.exponent >= 0 || self.digits % 10_i128.saturating_pow(self.exponent.unsigned_abs()) == 0
    }

    pub fn floor(self) -> i128 {
        self.times(Self::new(1, 0)) - i128::from(!self.is_whole())
    }

    pub const fn shifted(self, places: i32) -> Self {
        Self { digits: self.digits, exponent: self.exponent + places }
    }
}

/// What a Kubernetes suffix multiplies by.
pub fn suffix_scale(suffix: &str) -> Option<Decimal> {
    let rank = |suffixes: [&str; 7]| (0..).zip(suffixes).find_map(|(rank, known)| (known == suffix).then_some(rank));
    match suffix {
        "n" => Some(Decimal::new(1, -9)),
        "u" => Some(Decimal::new(1, -6)),
        "m" => Some(Decimal::new(1, -3)),
        _ => rank(DECIMAL_SUFFIXES)
            .map(|rank| Decimal::new(1, 3 * rank))
            .or_else(|| rank(BINARY_SUFFIXES).map(|rank| Decimal::new(1 << (10 * rank), 0))),
    }
}

/// A CPU or memory value. It compares by value, and keeps its spelling so that a rollback restores the very same text.
#[derive(Clone, Copy)]
pub struct Quantity {
    milli: i64,
    spelling: Spelling,
}

/// What the text has beside the value. The digits follow from the two, which keeps a large sheet's rows small.
#[derive(Clone, Copy)]
struct Spelling {
    has_plus: bool,
    decimals: u8,
    /// `Mi` or `e6`, padded with spaces.
    suffix: [u8; 4],
}

impl Spelling {
    fn whole(suffix: &str) -> Self {
        let suffix = std::array::from_fn(|place| suffix.as_bytes().get(place).copied().unwrap_or(b' '));
        Self { has_plus: false, decimals: 0, suffix }
    }
}

impl Quantity {
    /// Reads the API server's grammar, rounding up to thousandths as it does.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let number = unsigned.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let milli = Decimal::parse(number)?.times(suffix_scale(&unsigned[number.len()..])?.shifted(3));
        let (digits, suffix) = unsigned.split_at(unsigned.find(char::is_alphabetic).unwrap_or(unsigned.len()));
        let decimals = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len().min(18) as u8);
        let spelling = Spelling { has_plus: unsigned.len() < text.len(), decimals, ..Spelling::whole(suffix) };
        let (as_typed, mut printed) = (Self { milli: cap(milli), spelling }, ArrayString::<48>::new());
        // A value that was rounded or capped no longer has the digits that were typed.
        let is_exact = write!(printed, "{as_typed}").is_ok() && *printed == *text;
        Some(if is_exact { as_typed } else { Self::millicores(milli) })
    }

    pub fn millicores(milli: i128) -> Self {
        let milli = cap(milli);
        let suffix = if milli % 1000 == 0 { reduce(milli / 1000, 1000, DECIMAL_SUFFIXES).1 } else { "m" };
        Self { milli, spelling: Spelling::whole(suffix) }
    }

    /// Spelled with whichever suffix gives the smaller number: `256Mi`, but `128M`.
    pub fn bytes(bytes: i128) -> Self {
        let bytes = cap(bytes.saturating_mul(1000)) / 1000;
        let (_, suffix) = reduce(bytes, 1024, BINARY_SUFFIXES).min(reduce(bytes, 1000, DECIMAL_SUFFIXES));
        Self { milli: bytes * 1000, spelling: Spelling::whole(suffix) }
    }

    pub fn milli(self) -> i128 {
        i128::from(self.milli)
    }

    /// Whole bytes or cores, rounded up.
    pub fn whole(self) -> i128 {
        (self.milli() + 999) / 1000
    }

    /// The first of `known` that is as many whole bytes, unless that is this very value.
    pub fn as_one_of(self, known: impl IntoIterator<Item = Self>) -> Self {
        known.into_iter().find(|other| other.whole() == self.whole()).filter(|other| *other != self).unwrap_or(self)
    }
}

fn cap(milli: i128) -> i64 {
    i64::try_from(milli.max(0)).unwrap_or(i64::MAX)
}

fn reduce(mut number: i64, base: i64, suffixes: [&'static str; 7]) -> (i64, &'static str) {
    let mut rank = 0;
    while number != 0 && number % base == 0 && rank + 1 < suffixes.len() {
        number /= base;
        rank += 1;
    }
    (number, suffixes[rank])
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.milli == other.milli
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.milli.cmp(&other.milli)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spelling { has_plus, decimals, suffix } = &self.spelling;
        let suffix = str::from_utf8(suffix.trim_ascii_end()).unwrap_or_default();
        let exponent = || Decimal::new(1, suffix.get(1..).and_then(|power| power.parse().ok()).unwrap_or(0));
        let scale = suffix_scale(suffix).unwrap_or_else(exponent);
        let digits = Decimal::new(self.milli(), i32::from(*decimals) - 3 - scale.exponent).floor() / scale.digits;
        let (sign, width, one) =
            (if *has_plus { "+" } else { "" }, usize::from(*decimals), 10_i128.pow((*decimals).into()));
        match decimals {
            0 => write!(out, "{sign}{digits}{suffix}"),
            _ => write!(out, "{sign}{}.{:0width$}{suffix}", digits / one, digits % one),
        }
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A custom resource keeps a number as it was written.
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        Self::parse(&text).ok_or_else(|| de::Error::custom(format!("{text:?} is not a quantity")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn parses_the_api_grammar() {
        for (text, milli) in [
            ("250m", Some(250)),
            ("0.5", Some(500)),
            ("+1", Some(1000)),
            ("1e3", Some(1_000_000)),
            ("0.1Gi", Some(107_374_182_400)),
            ("262144k", Some(262_144_000_000)),
            ("1500001n", Some(2)),
            ("8Ei", Some(i128::from(i64::MAX))),
            ("", None),
            ("Mi", None),
            ("1mi", None),
            ("-1", None),
            ("1.2.3", None),
        ] {
            assert_eq!(Quantity::parse(text).map(Quantity::milli), milli, "{text}");
        }
    }

    #[test]
    fn prints_the_shortest_exact_spelling() {
        for (quantity, text) in [
            (Quantity::millicores(1000), "1"),
            (Quantity::millicores(1500), "1500m"),
            (Quantity::bytes(1536 * MI), "1536Mi"),
            (Quantity::bytes(128_000_000), "128M"),
            (Quantity::bytes(764_046_746), "764046746"),
        ] {
            assert_eq!(quantity.to_string(), text);
        }
    }

    #[test]
    fn keeps_the_spelling_of_a_value_that_it_holds_exactly() {
        for text in ["0", "1000m", "+1", "1.500", "0.05", "1.1Gi", "129.125Mi", "12e6", "1E3", "5e-3", "1181116006400m"]
        {
            assert_eq!(Quantity::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(Quantity::parse("1500001n").unwrap().to_string(), "2m");
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn printing_then_parsing_keeps_the_value(amount in 0_i128..1 << 30, shift in 0_u32..22) {
            let amount = amount << shift;
            prop_assert_eq!(Quantity::parse(&Quantity::bytes(amount).to_string()).map(Quantity::whole), Some(amount));
            prop_assert_eq!(Quantity::parse(&Quantity::millicores(amount).to_string()).map(Quantity::milli), Some(amount));
        }

        #[test]
        fn order_follows_value_whatever_the_spelling(mebibytes in 1_i128..100_000, megabytes in 1_i128..100_000) {
            let (left, right) = (Quantity::parse(&format!("{mebibytes}Mi")), Quantity::parse(&format!("{megabytes}M")));
            prop_assert_eq!(left.cmp(&right), (mebibytes * MI).cmp(&(megabytes * 1_000_000)));
        }

        #[test]
        fn no_text_panics(text in "[+-]?[0-9.]{0,45}([eE][+-]?[0-9]{1,6})?[a-zA-Zµ]{0,2}") {
            prop_assert!(Quantity::parse(&text).is_none_or(|quantity| Quantity::parse(&quantity.to_string()) == Some(quantity)));
        }
    }
}
