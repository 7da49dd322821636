//! Pieces of the sentences that users read.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use serde::Serializer;

/// Capitalises a clause and ends it. One that ends in a quoted command gets no full stop, so that it pastes cleanly.
pub fn sentence(clause: &str) -> String {
    let mut text = clause.trim().to_owned();
    // A path keeps its letter case.
    let is_path = text.split(' ').next().is_some_and(|word| word.trim_end_matches('.').contains(['/', '.']));
    if let Some(first) = text.get_mut(..1).filter(|_| !is_path) {
        first.make_ascii_uppercase();
    }
    if !text.is_empty() && !text.ends_with(['.', '?', '\'']) {
        text.push('.');
    }
    text
}

/// The reverse of [`sentence`].
pub fn clause(sentence: &str) -> String {
    let mut letters = sentence.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

pub fn serialize_sentence<S: Serializer>(clause: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&sentence(clause))
}

/// Someone else's message, cut to fit inside one of our sentences.
pub fn excerpt(message: &str) -> String {
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    shorten(line.trim_end_matches(['.', ':']), 400).into_owned()
}

pub fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Spells out control characters, which a terminal would otherwise obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed =
        |letter: char| letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return text.into();
    }
    text.chars()
        .map(|letter| if obeyed(letter) { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

pub fn or_unset(value: Option<impl Display>) -> String {
    value.map_or_else(|| "unset".to_owned(), |value| value.to_string())
}

/// `1 pod`, `2 pods`
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b and c`, cut short after eight.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > 9 {
        let rest = items.split_off(8).len();
        items.push(format!("{rest} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `45s`, `3m 30s`, `2d 4h`: the two largest units.
pub fn duration(length: Duration) -> String {
    let total = length.as_secs();
    let units = [(total / 86_400, 'd'), (total / 3600 % 24, 'h'), (total / 60 % 60, 'm'), (total % 60, 's')];
    let parts = units.iter().skip_while(|(amount, _)| *amount == 0).take(2).filter(|(amount, _)| *amount > 0);
    let text = parts.map(|(amount, unit)| format!("{amount}{unit}")).collect::<Vec<_>>().join(" ");
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// The candidate that a mistyped name most likely meant.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|name| (strsim::osa_distance(typed, name), name));
    scored.filter(|(distance, _)| *distance <= (typed.len() / 3).clamp(1, 3)).min().map(|(_, name)| name)
}

/// Drops the user and password of each URL.
pub fn without_credentials(message: &str) -> String {
    let clean =
        |word: &str| match word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
            Some((scheme, host)) => format!("{scheme}://{host}"),
            None => word.to_owned(),
        };
    message.split_whitespace().map(clean).collect::<Vec<_>>().join(" ")
}
