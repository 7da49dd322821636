//! Cells that hold several values: changes such as `500m → 200m`, and pairs such as `100m / 256Mi`.

use super::grid::Value;

/// Where one starts or ends another, the longer comes first.
const ARROWS: [&str; 9] = ["-->", "->", "=>", "→", "⟶", "⇒", "➔", "➜", "➡\u{fe0f}"];

/// Which side of a cell's slash is meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Whole,
    First,
    Second,
}

#[derive(Debug, PartialEq)]
pub enum Content<'a> {
    One(&'a str),
    /// The current value, then the recommended one.
    Change(&'a str, &'a str),
}

pub fn is_change(value: &Value) -> bool {
    matches!(value, Value::Text(text) if sides(text).is_some())
}

fn sides(text: &str) -> Option<(&str, &str)> {
    // Nearly every cell of a large sheet ends here.
    let text = text.bytes().any(|byte| byte == b'>' || !byte.is_ascii()).then_some(text)?;
    ARROWS.iter().find_map(|arrow| text.split_once(arrow))
}

/// What a cell says about one field. The arrows of a pair may be between the pairs or within each half.
pub fn split(text: &str, part: Part) -> Result<Content<'_>, String> {
    let text = without_remark(text);
    let content = match sides(text) {
        Some((old, new)) if part == Part::Whole || slashes(text).count() == 2 => {
            Content::Change(half(old, part)?, half(new, part)?)
        }
        // `1Gi / 2Gi → 512Mi` may change the second value, or both.
        Some(_) if text.split('/').any(|half| sides(half).is_none()) => {
            return Err("has an arrow for only one of its two values; write both sides in full".into());
        }
        _ => {
            let own = half(text, part)?;
            sides(own).map_or(Content::One(own), |(old, new)| Content::Change(old.trim(), new.trim()))
        }
    };
    Ok(content)
}

/// The slash of `n/a` separates nothing.
fn slashes(text: &str) -> impl Iterator<Item = usize> {
    let is_in_word =
        |at: usize| text.get(at.wrapping_sub(1)..at + 2).is_some_and(|word| word.eq_ignore_ascii_case("n/a"));
    text.match_indices('/').map(|(at, _)| at).filter(move |at| !is_in_word(*at))
}

fn half(text: &str, part: Part) -> Result<&str, String> {
    let mut found = slashes(text);
    let own = match (part, found.next(), found.next()) {
        (Part::Whole, None, _) => text,
        (Part::Whole, ..) => {
            return Err(
                "holds a pair, but its header does not say of what; title it like Recommended CPU / Memory".into()
            );
        }
        (Part::First, Some(at), None) => &text[..at],
        (Part::Second, Some(at), None) => &text[at + 1..],
        // A word such as `keep` goes for both.
        (_, None, _) if !text.contains(char::is_numeric) => text,
        _ => return Err("is not the pair that its header names; write two values with a slash between them".into()),
    };
    Ok(without_remark(own))
}

/// Drops `(-60%)` and `(unchanged)`. Other brackets may hold a unit or a condition, and stay to be refused.
fn without_remark(text: &str) -> &str {
    let is_remark = |inner: &str| {
        let is_number =
            |number: &str| number.chars().all(|letter| letter.is_ascii_digit() || "+-−~., ".contains(letter));
        inner.strip_suffix('%').is_some_and(is_number) || matches!(inner, "unchanged" | "no change")
    };
    let remark = text.trim().strip_suffix(')').and_then(|rest| rest.rsplit_once('('));
    remark.filter(|(_, inner)| is_remark(inner)).map_or(text, |(value, _)| value).trim()
}

/// `(-65m) 100m -> 35m (OOMKill detected)`, or a lone `unset` where there is neither a value nor advice.
pub fn split_krr(text: &str) -> Result<Content<'_>, String> {
    let text = text.strip_prefix('(').and_then(|rest| rest.split_once(')')).map_or(text, |(_, rest)| rest);
    let text = text.split_once('(').map_or(text, |(values, _)| values).trim();
    match sides(text) {
        Some((old, new)) => Ok(Content::Change(old.trim(), new.trim())),
        None if text == "unset" => Ok(Content::One("")),
        None if matches!(text, "?" | "keep") => Ok(Content::One(text)),
        None => Err("is not in KRR's form; write it like 100m -> 35m".into()),
    }
}

#[cfg(test)]
mod tests {
    use Content::{Change, One};
    use Part::{First, Second, Whole};

    use super::*;

    #[test]
    fn takes_the_part_that_the_header_names() {
        for (text, part, expected) in [
            ("500m → 200m", Whole, Some(Change("500m", "200m"))),
            ("500m-->200m (-60%)", Whole, Some(Change("500m", "200m"))),
            ("200m (unchanged)", Whole, Some(One("200m"))),
            ("200 (Gi)", Whole, Some(One("200 (Gi)"))),
            ("n/a", Whole, Some(One("n/a"))),
            ("100m/256Mi", Second, Some(One("256Mi"))),
            ("N/A / 256Mi", First, Some(One("N/A"))),
            ("keep", Second, Some(One("keep"))),
            ("1 / 1Gi → 100m / 256Mi", Second, Some(Change("1Gi", "256Mi"))),
            ("1 → 100m / 1Gi → 256Mi", First, Some(Change("1", "100m"))),
            ("1Gi / 2Gi → 512Mi", First, None),
            ("100m / 256Mi", Whole, None),
            ("256Mi", Second, None),
            ("1 / 2 / 3", First, None),
        ] {
            assert_eq!(split(text, part).ok(), expected, "{text}");
        }
    }
}
