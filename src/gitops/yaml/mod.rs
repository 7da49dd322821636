//! YAML documents as values, and paths into them.

mod edit;

use serde_json::{Value, json};

pub use self::edit::edit;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    Field(String),
    Index(usize),
    /// The item of a list in which this field has this value. Writing adds the item if there is none.
    Item(&'static str, String),
    /// Into a string that holds YAML, as an inline patch does.
    Embedded,
}

pub type KeyPath = Vec<Key>;

impl Key {
    pub fn name(&self) -> &str {
        if let Self::Field(name) = self { name } else { "" }
    }

    fn place_in(&self, items: &[Value]) -> Option<usize> {
        match self {
            Self::Index(place) => (*place < items.len()).then_some(*place),
            Self::Item(field, wanted) => items.iter().position(|item| item[*field] == **wanted),
            _ => None,
        }
    }
}

pub fn fields(names: &[&str]) -> KeyPath {
    names.iter().map(|name| Key::Field((*name).to_owned())).collect()
}

pub fn joined(path: &[Key], names: &[&str]) -> KeyPath {
    [path, &fields(names)].concat()
}

/// Reads a path as Helm's `--set` does: `sidecars[0].resources`, with `\.` for a dot in a key.
pub fn parse_path(text: &str) -> Option<KeyPath> {
    let text = text.trim_start_matches(".Values").trim_start_matches('.').replace("\\.", "\0");
    let mut path = Vec::new();
    for part in text.split('.') {
        let mut pieces = part.trim().split('[');
        path.push(Key::Field(pieces.next().filter(|name| !name.is_empty())?.replace('\0', ".")));
        for index in pieces {
            path.push(Key::Index(index.strip_suffix(']')?.parse().ok()?));
        }
    }
    (path.len() <= 32).then_some(path)
}

pub fn spell(path: &[Key]) -> String {
    let part = |key: &Key| match key {
        Key::Field(name) => format!(".{name}"),
        Key::Index(place) => format!("[{place}]"),
        Key::Item(_, name) => format!("[{name}]"),
        Key::Embedded => String::new(),
    };
    path.iter().map(part).collect::<String>().trim_start_matches('.').to_owned()
}

/// The documents that hold a mapping or a list. An error gives only its place, since the text may be a secret.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! {
        budget: None,
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
    };
    let all: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        format!(
            "it is not valid YAML{}",
            error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default()
        )
    })?;
    Ok(all.into_iter().filter(|document| document.is_object() || document.is_array()).collect())
}

/// What a string holds, if that is one YAML document.
pub fn embedded(value: &Value) -> Option<Value> {
    let text = value
        .as_str()
        .filter(|text| text.contains(':') && (text.contains('\n') || text.starts_with(['{', '[', '-'])))?;
    <[Value; 1]>::try_from(documents(text).ok()?).ok().map(|[only]| only)
}

pub fn to_text(value: &Value) -> String {
    to_indented_text(value, 2)
}

fn to_indented_text(value: &Value, indent_step: usize) -> String {
    let options = serde_saphyr::ser_options! { indent_step: indent_step };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string or a number as it would be typed.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn get<'a>(value: &'a Value, path: &[Key]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, key| match key {
        Key::Field(name) => value.get(name),
        _ => value.get(key.place_in(value.as_array()?)?),
    })
}

/// How many of the path's keys the value already has.
pub fn depth_in(value: &Value, path: &[Key]) -> usize {
    (1..=path.len()).take_while(|length| get(value, &path[..*length]).is_some()).count()
}

/// Sets a value, or with `None` removes it. Returns `None` where the path cannot be made.
pub fn put(value: &mut Value, path: &[Key], new: Option<&Value>) -> Option<()> {
    let Some((key, rest)) = path.split_first() else { return new.map(|new| value.clone_from(new)) };
    match key {
        Key::Embedded => {
            let mut inner = embedded(value).unwrap_or_default();
            put(&mut inner, rest, new)?;
            *value = to_text(&inner).into();
            Some(())
        }
        _ if new.is_none() && get(value, &path[..1]).is_none() => Some(()),
        Key::Field(name) if new.is_none() && rest.is_empty() => value.as_object_mut()?.remove(name).map(drop),
        Key::Field(name) if value.is_null() || value.is_object() => put(&mut value[name], rest, new),
        Key::Field(_) => None,
        Key::Index(place) => put(value.get_mut(place)?, rest, new),
        Key::Item(field, wanted) => {
            if value.is_null() {
                *value = json!([]);
            }
            let items = value.as_array_mut()?;
            let place = key.place_in(items).unwrap_or_else(|| {
                items.push(json!({*field: wanted}));
                items.len() - 1
            });
            put(&mut items[place], rest, new)
        }
    }
}

/// Calls `visit` with every value under `value`, its path and its parent. It goes into strings that hold YAML.
pub fn walk(value: &Value, path: &mut KeyPath, visit: &mut impl FnMut(&[Key], &Value, &Value)) {
    let mut enter = |key: Key, child: &Value| {
        path.push(key);
        visit(path, value, child);
        walk(child, path, visit);
        path.pop();
    };
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, child)| enter(Key::Field(name.clone()), child)),
        Value::Array(items) => items.iter().enumerate().for_each(|(place, child)| enter(Key::Index(place), child)),
        _ => embedded(value).iter().for_each(|inner| enter(Key::Embedded, inner)),
    }
}

/// Lays `upper` over `lower`, mapping by mapping.
pub fn merge(lower: &mut Value, upper: &Value) {
    match upper {
        Value::Object(fields) if lower.is_object() => {
            fields.iter().for_each(|(name, value)| merge(&mut lower[name], value));
        }
        _ => lower.clone_from(upper),
    }
}
