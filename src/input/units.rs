//! A cell into a quantity. A misread unit is wrong by a factor of a thousand, so what is not known is refused.

use super::grid::Value;
use super::number::{self, Mark, Number};
use crate::model::{Decimal, MI, Quantity, Resource, suffix_scale};

const SMALLEST_MEMORY: i128 = 4 * MI;
const LARGEST_MEMORY: i128 = 1 << 50;
const LARGEST_CPU: i128 = 1_000_000_000;

/// How many millicores or bytes one of this unit is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit(Decimal);

impl Unit {
    const MILLICORE: Self = Self(Decimal::new(1, 0));
    const CORE: Self = Self(Decimal::new(1, 3));
    const BYTE: Self = Self(Decimal::new(1, 0));
    const MEBIBYTE: Self = Self(Decimal::new(MI, 0));

    /// What Kubernetes means by a bare number.
    pub fn base(resource: Resource) -> Self {
        if resource == Resource::Cpu { Self::CORE } else { Self::BYTE }
    }

    /// Memory under the smallest that a recommendation may be.
    pub fn measure_tiny(self, number: Number) -> Option<Reading> {
        let Number::Certain(number, _) = number else { return None };
        let bytes = number.times(self.0);
        (bytes < SMALLEST_MEMORY).then(|| Reading { quantity: Quantity::bytes(bytes), inferred: false })
    }

    pub fn is_name(text: &str) -> bool {
        Resource::ALL.iter().any(|resource| Self::parse(text, *resource).is_some())
    }

    pub fn parse(text: &str, resource: Resource) -> Option<Self> {
        let lower = text.to_ascii_lowercase();
        match resource {
            Resource::Cpu => match lower.strip_suffix('s').unwrap_or(&lower) {
                // `250M` is a quarter of a billion cores to Kubernetes and a typing slip to everyone else.
                _ if text == "M" => None,
                "m" if text != "m" => None,
                "m" | "mc" | "mcore" | "mcpu" | "milli" | "millicore" | "millicpu" => Some(Self::MILLICORE),
                "core" | "cpu" | "vcpu" | "vcore" => Some(Self::CORE),
                _ if text == "u" || text == "n" => suffix_scale(text).map(|scale| Self(scale.shifted(3))),
                _ => None,
            },
            Resource::Memory => suffix_scale(match lower.as_str() {
                "m" | "k" => {
                    if text == "K" {
                        "k"
                    } else {
                        text
                    }
                }
                "b" | "byte" | "bytes" => "",
                "g" => "G",
                "t" => "T",
                "ki" | "kib" | "kb" => "Ki",
                "mi" | "mib" | "mb" | "mbyte" | "mbytes" | "megabytes" | "mebibytes" => "Mi",
                "gi" | "gib" | "gb" | "gbyte" | "gbytes" | "gigabytes" | "gibibytes" => "Gi",
                "ti" | "tib" | "tb" => "Ti",
                _ => return None,
            })
            .map(Self),
        }
    }
}

/// What a cell says, before the sheet's conventions are applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typed {
    Keep,
    Unset,
    /// `?`, a dash or `n/a`
    Blank,
    /// `none`, which may mean no value or no advice.
    Placeholder,
    Zero,
    Amount(Number, Option<Unit>),
}

impl Typed {
    pub fn of_cell(value: &Value, resource: Resource) -> Result<Self, String> {
        match value {
            Value::Number(number) if *number >= 0.0 => {
                let number = Decimal::parse(&format!("{:e}", number.abs())).ok_or("is not a number")?;
                Ok(if number.is_zero() {
                    Self::Zero
                } else {
                    Self::Amount(Number::Certain(number.without_float_noise(), None), None)
                })
            }
            other => other.defect().map_or_else(|| Self::of_text(&other.text(), resource), Err),
        }
    }

    pub fn of_text(text: &str, resource: Resource) -> Result<Self, String> {
        let refusal = || {
            let examples = if resource == Resource::Cpu { "250m or 0.25 cores" } else { "256Mi or 1.5Gi" };
            format!("is not a {} quantity; write it like {examples}, or write keep or unset", resource.name())
        };
        let Some((number, unit)) = number::split(text) else {
            return match text.to_lowercase().as_str() {
                "keep" | "unchanged" | "no change" | "same" => Ok(Self::Keep),
                "" | "?" | "-" | "–" | "—" | "n/a" | "na" => Ok(Self::Blank),
                "unset" => Ok(Self::Unset),
                "none" | "<none>" | "null" | "not set" => Ok(Self::Placeholder),
                _ => Err(refusal()),
            };
        };
        let unit = if unit.is_empty() { None } else { Some(Unit::parse(unit, resource).ok_or_else(refusal)?) };
        Ok(match number {
            Number::Certain(zero, _) if zero.is_zero() => Self::Zero,
            _ => Self::Amount(number, unit),
        })
    }
}

/// What the sheet as a whole shows about its bare numbers and separators.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conventions {
    has_other_than_bare_whole: bool,
    has_bare_cpu_from_100: bool,
    has_decimal_point: bool,
    has_decimal_comma: bool,
    pub semicolons: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub quantity: Quantity,
    /// The unit came from a convention and not from the cell, its header or the format.
    pub inferred: bool,
}

impl Conventions {
    pub fn observe(&mut self, typed: Typed, resource: Resource, column_unit: Option<Unit>) {
        let Typed::Amount(number, unit) = typed else { return };
        let is_bare = unit.or(column_unit).is_none();
        match number {
            Number::Certain(number, mark) => {
                self.has_other_than_bare_whole |= unit.is_some() || !number.is_whole();
                self.has_bare_cpu_from_100 |= is_bare && resource == Resource::Cpu && number.floor() >= 100;
                self.has_decimal_point |= mark == Some(Mark::Point);
                self.has_decimal_comma |= mark == Some(Mark::Comma);
            }
            // Bare `1,024` is a whole number, or no valid memory at all, or the same CPU either way.
            Number::Either { mark, .. } => {
                let may_be_fraction = resource == Resource::Cpu && mark == Mark::Point && !self.semicolons;
                self.has_other_than_bare_whole |= unit.is_some() || may_be_fraction;
            }
        }
    }

    fn decimal_mark(&self) -> Option<Mark> {
        match (self.has_decimal_point, self.has_decimal_comma) {
            (true, false) => Some(Mark::Point),
            (false, true) => Some(Mark::Comma),
            _ => None,
        }
    }

    pub fn read(&self, number: Number, unit: Option<Unit>, resource: Resource) -> Result<Reading, String> {
        let (fraction, mark) = match number {
            Number::Certain(number, _) => return self.scale(number, unit, resource),
            Number::Either { fraction, mark } => (fraction, mark),
        };
        let (small, large) = (self.scale(fraction, unit, resource), self.scale(fraction.shifted(3), unit, resource));
        let is_millicores = resource == Resource::Cpu && unit == Some(Unit::MILLICORE);
        let may_group_with_points = self.has_decimal_comma || self.semicolons;
        // Nobody groups thousands of cores or Gi, so there a sheet's other decimal mark settles nothing.
        let counts_thousands =
            is_millicores || resource == Resource::Memory && unit.is_none_or(|unit| unit.0.floor() <= MI);
        // `4.096` MB is far likelier to be 4Gi than 4Mi.
        let may_be_grouped = is_millicores || counts_thousands && unit.is_some() && fraction.floor() < 100;
        match (small, large) {
            (small, _) if self.decimal_mark() == Some(mark) => small,
            (Ok(small), Ok(large)) if small == large => Ok(small),
            (_, large) if self.decimal_mark() == Some(mark.other()) && counts_thousands => large,
            (Err(_), Ok(large))
                if (mark == Mark::Comma || may_group_with_points)
                    && (resource == Resource::Memory || fraction.floor() < 10) =>
            {
                Ok(large)
            }
            (small, _) if mark == Mark::Point && !may_group_with_points && !may_be_grouped => small,
            (_, large) if is_millicores && fraction.floor() < 10 && (mark == Mark::Comma) != may_group_with_points => {
                large
            }
            _ => Err(format!(
                "is ambiguous, since its {} could mark decimals or thousands; write it with neither, in {}",
                if mark == Mark::Point { "point" } else { "comma" },
                if resource == Resource::Cpu { "millicores such as 1500m" } else { "Mi such as 1536Mi" },
            )),
        }
    }

    fn scale(&self, number: Decimal, stated: Option<Unit>, resource: Resource) -> Result<Reading, String> {
        let unit = stated.or_else(|| self.infer(number, resource)).ok_or_else(|| {
            let shown = number.times(Decimal::new(1, 3)) as f64 / 1000.0;
            match resource {
                Resource::Cpu => format!("has no unit; write {shown}m or {shown} cores"),
                Resource::Memory => format!("has no unit; write {shown}Mi, {shown}Gi or {shown} bytes"),
            }
        })?;
        let amount = number.times(unit.0);
        let quantity = match resource {
            Resource::Cpu if amount <= LARGEST_CPU => Quantity::millicores(amount),
            Resource::Memory if amount < SMALLEST_MEMORY => {
                let meant = if unit == Unit::MEBIBYTE { "Gi" } else { "Mi" };
                let shown = number.times(Decimal::new(1, 3)) as f64 / 1000.0;
                return Err(format!("is under 4Mi, too little for any container; did you mean {shown}{meant}?"));
            }
            Resource::Memory if amount <= LARGEST_MEMORY => Quantity::bytes(amount),
            _ => return Err("is larger than any machine; check its unit".into()),
        };
        Ok(Reading { quantity, inferred: stated.is_none() })
    }

    fn infer(&self, number: Decimal, resource: Resource) -> Option<Unit> {
        let whole = number.floor();
        let whole_sheet_is_bare = self.has_bare_cpu_from_100 && !self.has_other_than_bare_whole;
        match resource {
            Resource::Cpu if whole_sheet_is_bare && number.is_whole() || whole >= 100 => Some(Unit::MILLICORE),
            Resource::Cpu => (whole < 10 && !self.has_bare_cpu_from_100).then_some(Unit::CORE),
            // By the sheet's convention this would be a tebibyte or more, which bytes explain as well.
            Resource::Memory if whole >= MI => (!whole_sheet_is_bare).then_some(Unit::BYTE),
            Resource::Memory => (whole_sheet_is_bare || whole >= 64).then_some(Unit::MEBIBYTE),
        }
    }
}

#[cfg(test)]
mod tests {
    use Resource::{Cpu, Memory};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Reads `cell` in a sheet whose other CPU cells are `others`.
    fn read(cell: &str, resource: Resource, others: &[&str]) -> Result<String, String> {
        let typed = Typed::of_text(cell, resource)?;
        let mut conventions = Conventions::default();
        conventions.observe(typed, resource, None);
        others.iter().for_each(|other| conventions.observe(Typed::of_text(other, Cpu).unwrap(), Cpu, None));
        match typed {
            Typed::Amount(number, unit) => {
                conventions.read(number, unit, resource).map(|read| read.quantity.to_string())
            }
            other => Ok(format!("{other:?}")),
        }
    }

    #[test]
    fn reads_what_people_type() {
        for (cell, resource, others, expected) in [
            ("0.5 cores", Cpu, &[][..], "500m"),
            ("250\u{a0}m", Cpu, &[], "250m"),
            ("0,25", Cpu, &[], "250m"),
            ("1.234", Cpu, &[], "1234m"),
            ("1,500", Cpu, &[], "1500m"),
            ("1,500m", Cpu, &[], "1500m"),
            ("1.500m", Cpu, &["0,5"], "1500m"),
            ("12.345m", Cpu, &["0.5m"], "13m"),
            ("0.30000000000000004", Cpu, &[], "300m"),
            ("0.0001", Cpu, &[], "1m"),
            ("2", Cpu, &["0.5"], "2"),
            ("50", Cpu, &["100"], "50m"),
            ("2", Cpu, &["100"], "2m"),
            ("150", Cpu, &["1m"], "150m"),
            ("512 MiB", Memory, &[], "512Mi"),
            ("1,5 Gi", Memory, &[], "1536Mi"),
            ("256mi", Memory, &[], "256Mi"),
            ("512MB", Memory, &[], "512Mi"),
            ("2 GB", Memory, &[], "2Gi"),
            ("500M", Memory, &[], "500M"),
            ("1.125Gi", Memory, &[], "1152Mi"),
            ("128.125Mi", Memory, &[], "131200Ki"),
            ("8.125Mi", Memory, &["0.5"], "8320Ki"),
            ("1,024 Mi", Memory, &[], "1Gi"),
            ("1 024 Mi", Memory, &[], "1Gi"),
            ("1.024,0 Mi", Memory, &[], "1Gi"),
            ("16,384Mi", Memory, &["0.5"], "16Gi"),
            ("268,435,456", Memory, &[], "256Mi"),
            ("2.68435456E+08", Memory, &[], "256Mi"),
            ("64", Memory, &[], "64Mi"),
            ("32", Memory, &["100"], "32Mi"),
            ("0Mi", Memory, &[], "Zero"),
            ("KEEP", Memory, &[], "Keep"),
        ] {
            assert_eq!(read(cell, resource, others).as_deref(), Ok(expected), "{cell} beside {others:?}");
        }
    }

    #[test]
    fn refuses_what_cannot_be_known() {
        for (cell, resource, others, hint) in [
            ("50", Cpu, &[][..], "50m or 50 cores"),
            ("2", Cpu, &["100", "0.5"], "2m or 2 cores"),
            ("1.500m", Cpu, &[], "ambiguous"),
            ("1,500 cores", Cpu, &[], "ambiguous"),
            ("250M", Cpu, &[], "not a cpu quantity"),
            ("256Mi", Cpu, &[], "not a cpu quantity"),
            ("-5m", Cpu, &[], "not a cpu quantity"),
            ("1e30", Cpu, &[], "larger than"),
            ("32", Memory, &[], "32Mi, 32Gi"),
            ("256m", Memory, &[], "256Mi"),
            ("1,500 Gi", Memory, &[], "ambiguous"),
            ("1,500 Gi", Memory, &["0.5"], "ambiguous"),
            ("128,000Mi", Memory, &[], "ambiguous"),
            ("4.096 MB", Memory, &[], "ambiguous"),
            ("268435456", Memory, &["100"], "has no unit"),
            ("1,2,3", Memory, &[], "not a memory quantity"),
        ] {
            let refusal = read(cell, resource, others).expect_err(cell);
            assert!(refusal.contains(hint), "{cell}: {refusal}");
        }
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn no_cell_panics_or_yields_zero(cell in "[0-9., '+eE-]{0,44}(m|Mi|GB|cores|\\PC{0,3})", memory: bool) {
            let read = read(&cell, if memory { Memory } else { Cpu }, &[]);
            prop_assert_ne!(read.as_deref(), Ok("0"));
        }
    }
}
