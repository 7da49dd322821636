//! Changes values in YAML text, and leaves the rest of the text as it is.

use std::ops::Range;
use std::str::FromStr;

use serde_json::Value;
use yaml_edit::{AsYaml, Document, Scalar, SyntaxKind, YamlFile, YamlNode};

use super::{Key, documents, get, put, scalar_text, to_indented_text};

/// The index of a document, a path in it, and the new value, where `None` removes.
pub type Change<'a> = (usize, &'a [Key], Option<&'a Value>);

/// `None` where the text cannot be read, or a path cannot be made in it.
pub fn edit<'a>(text: &str, changes: impl IntoIterator<Item = Change<'a>>) -> Option<String> {
    let body = text.trim_start_matches('\u{feff}');
    let is_crlf = body.contains('\n') && body.matches('\n').count() == body.matches("\r\n").count();
    let mut editor = Editor::open(&if is_crlf { body.replace("\r\n", "\n") } else { body.to_owned() })?;
    for change in changes {
        while let Some(rewritten) = editor.unshare_anchor(change) {
            editor = Editor::open(&rewritten)?;
        }
        if let Applied::AsText(rewritten) = editor.apply(change)? {
            editor = Editor::open(&rewritten)?;
        }
    }
    let edited = editor.tree.to_string();
    let mark = &text[..text.len() - body.len()];
    Some(format!("{mark}{}", if is_crlf { edited.replace('\n', "\r\n") } else { edited }))
}

enum Applied {
    InTree,
    AsText(String),
}

struct Editor {
    tree: YamlFile,
    /// The same documents, with their aliases resolved.
    values: Vec<Value>,
    indent: usize,
    is_json: bool,
}

impl Editor {
    fn open(text: &str) -> Option<Self> {
        let tree = YamlFile::from_str(text).ok().filter(|tree| tree.to_string() == text)?;
        let is_json = text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<Value>(text).is_ok();
        Some(Self { tree, values: documents(text).ok()?, indent: indent_of(text), is_json })
    }

    /// The document's root, and then each node on the path that the text itself spells out.
    fn nodes_along(&self, document: usize, path: &[Key]) -> Vec<YamlNode> {
        let mut nodes = Vec::from_iter(self.tree.documents().filter_map(|one| collection_in(&one)).nth(document));
        for (depth, key) in path.iter().enumerate() {
            let child = nodes.last().and_then(|node| match key {
                Key::Field(name) => node.as_mapping()?.get(name.as_str()),
                _ => {
                    node.as_sequence()?.get(key.place_in(get(self.values.get(document)?, &path[..depth])?.as_array()?)?)
                }
            });
            let Some(child) = child else { break };
            nodes.push(child);
        }
        nodes
    }

    /// An anchor on the path would carry the change to its aliases, so its first alias takes it over.
    fn unshare_anchor(&self, (document, path, _): Change) -> Option<String> {
        self.nodes_along(document, path).iter().enumerate().find_map(|(depth, node)| {
            let node = node.as_node()?;
            let beside = node.parent()?.children_with_tokens().chain(node.children_with_tokens().take(1));
            let anchor = beside.filter_map(|one| one.into_token()).find(|one| one.kind() == SyntaxKind::ANCHOR)?;
            let mut later = std::iter::successors(anchor.next_token(), |token| token.next_token());
            let alias =
                later.find(|one| one.kind() == SyntaxKind::REFERENCE && one.text()[1..] == anchor.text()[1..])?;
            let shared = flow_text(get(&self.values[document], &path[..depth])?);
            let (mut text, declared) = (self.tree.to_string(), Range::<usize>::from(anchor.text_range()));
            text.replace_range(Range::<usize>::from(alias.text_range()), &format!("{} {shared}", anchor.text()));
            text.replace_range(text[..declared.start].trim_end_matches(' ').len()..declared.end, "");
            Some(text)
        })
    }

    fn apply(&mut self, (document, path, new): Change) -> Option<Applied> {
        let nodes = self.nodes_along(document, path);
        let Some(reached) = nodes.len().checked_sub(1) else { return self.append_document(path, new) };
        let old = get(self.values.get(document)?, path).cloned();
        if old.as_ref() == new && !path.contains(&Key::Embedded) {
            return Some(Applied::InTree);
        }
        if let Some(scalar) = nodes[reached].as_scalar().filter(|_| path.get(reached) == Some(&Key::Embedded)) {
            return self.edit_embedded(scalar, &path[reached + 1..], new);
        }
        put(&mut self.values[document], path, new)?;
        let in_place = nodes[reached].as_scalar().zip(old.as_ref().filter(|old| scalar_text(old).is_some()));
        if let Some(((scalar, old), new)) = in_place.zip(new.and_then(scalar_text)).filter(|_| reached == path.len()) {
            scalar.set_value(&in_style_of(&scalar.value(), old, &new));
            return Some(Applied::InTree);
        }
        // An alias, a null or a `{}` on the way is replaced whole, with the change in it.
        let holds_entries = |node: &YamlNode| {
            node.as_mapping().is_some_and(|mapping| !mapping.is_empty())
                || node.as_sequence().is_some_and(|list| !list.is_empty())
        };
        let depth = nodes.iter().take(path.len()).rposition(holds_entries).unwrap_or(0);
        let Some(value) = get(&self.values[document], path.get(..=depth)?) else {
            return nodes[depth].as_mapping()?.remove(path[depth].name()).map(|_| Applied::InTree);
        };
        let fragment = self.fragment(value)?;
        match (
            &nodes[depth],
            path[depth].place_in(get(&self.values[document], &path[..depth]).map_or(&[], super::items)),
        ) {
            (YamlNode::Mapping(mapping), _) => mapping.set(path[depth].name(), fragment),
            (YamlNode::Sequence(list), Some(place)) if place < list.len() => drop(list.set(place, fragment)),
            (YamlNode::Sequence(list), _) => list.push(fragment),
            _ => return None,
        }
        Some(self.widen_indent(document, &path[..=depth]).map_or(Applied::InTree, Applied::AsText))
    }

    /// The library sets a new block two spaces in from its key, whatever the file's habit.
    fn widen_indent(&self, document: usize, path: &[Key]) -> Option<String> {
        let is_under_a_key = self.indent > 2 && matches!(path.last(), Some(Key::Field(_)));
        let node = self.nodes_along(document, path).pop().filter(|_| is_under_a_key)?;
        let block =
            Range::<usize>::from(node.as_mapping().filter(|mapping| !mapping.is_flow_style())?.as_node()?.text_range());
        let mut text = self.tree.to_string();
        let lines = text[..block.start].rfind('\n')?..block.start + text[block].trim_end().len();
        let widened = text[lines.clone()].replace('\n', &format!("\n{}", " ".repeat(self.indent - 2)));
        text.replace_range(lines, &widened);
        Some(text)
    }

    fn append_document(&self, path: &[Key], new: Option<&Value>) -> Option<Applied> {
        let (mut value, mut text) = (Value::Null, self.tree.to_string());
        put(&mut value, path, new)?;
        text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
        self.values.is_empty().then(|| Applied::AsText(text + &to_indented_text(&value, self.indent)))
    }

    fn edit_embedded(&self, scalar: &Scalar, path: &[Key], new: Option<&Value>) -> Option<Applied> {
        let (raw, inner) = (scalar.value(), edit(&scalar.as_string(), [(0, path, new)])?);
        let rewritten = match raw.split_once('\n').filter(|_| raw.starts_with('|')) {
            Some((header, body)) => {
                let first = body.lines().find(|line| !line.trim().is_empty())?;
                let indent = &first[..first.len() - first.trim_start().len()];
                let indented = |line: &str| if line.is_empty() { String::new() } else { format!("{indent}{line}") };
                let lines: Vec<String> = inner.trim_end().lines().map(indented).collect();
                format!("{header}\n{}{}", lines.join("\n"), &raw[raw.trim_end().len()..])
            }
            None if raw.starts_with('\'') && !inner.contains('\n') => format!("'{}'", inner.replace('\'', "''")),
            None => format!("{}{}", Value::from(inner), &raw[raw.trim_end().len()..]),
        };
        let mut text = self.tree.to_string();
        text.replace_range(Range::<usize>::from(scalar.as_node()?.text_range()), &rewritten);
        Some(Applied::AsText(text))
    }

    fn fragment(&self, value: &Value) -> Option<YamlNode> {
        let text = if self.is_json { value.to_string() } else { to_indented_text(value, self.indent) };
        let document = Document::from_str(&text).ok()?;
        collection_in(&document).or_else(|| document.as_scalar().map(YamlNode::Scalar))
    }
}

fn collection_in(document: &Document) -> Option<YamlNode> {
    document.as_mapping().map(YamlNode::Mapping).or_else(|| document.as_sequence().map(YamlNode::Sequence))
}

/// By the first mapping that is nested in a top-level key.
fn indent_of(text: &str) -> usize {
    let lines =
        Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with('#') && !line.trim().is_empty()));
    let opens =
        |pair: &&[&str]| !pair[0].starts_with([' ', '-']) && pair[0].ends_with(':') && !pair[1].trim().starts_with('-');
    let indents = lines.windows(2).filter(opens).map(|pair| pair[1].len() - pair[1].trim_start().len());
    indents.into_iter().find(|indent| (2..=8).contains(indent)).unwrap_or(2)
}

/// A string stays a string, since some fields take no number.
fn in_style_of(raw: &str, old: &Value, new: &str) -> String {
    match raw.chars().next() {
        Some(quote @ ('"' | '\'')) => format!("{quote}{new}{quote}"),
        _ if old.is_string() && new.parse::<f64>().is_ok() => format!("\"{new}\""),
        _ => new.to_owned(),
    }
}

fn flow_text(value: &Value) -> String {
    let word = |text: &str| {
        let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
        if is_plain && super::to_text(&text.into()).trim_end() == text {
            text.to_owned()
        } else {
            Value::from(text).to_string()
        }
    };
    match value {
        Value::String(text) => word(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow_text).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let entries = fields.iter().map(|(name, value)| format!("{}: {}", word(name), flow_text(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `!` goes into a string, and `=NAME` picks a list's item.
    fn path(text: &str) -> Vec<Key> {
        let key = |part: &str| match (part.parse(), part.strip_prefix('=')) {
            _ if part == "!" => Key::Embedded,
            (Ok(place), _) => Key::Index(place),
            (_, Some(name)) => Key::Item("name", name.into()),
            _ => Key::Field(part.into()),
        };
        text.split('.').map(key).collect()
    }

    #[test]
    fn only_the_value_changes() {
        for (before, at, new, after) in [
            ("cpu: 1   # why\n", "cpu", "5m", "cpu: 5m   # why\n"),
            ("cpu: '1'\n", "cpu", "5m", "cpu: '5m'\n"),
            ("cpu: 100m", "cpu", "2", "cpu: \"2\""),
            ("r: { cpu: 1, memory: 2 }\n", "r.cpu", "5m", "r: { cpu: 5m, memory: 2 }\n"),
            ("r: {cpu: 1}\n", "r.memory", "8Mi", "r: {cpu: 1, memory: 8Mi}\n"),
            ("\u{feff}a:\r\n  b: 1\r\n", "a.r.cpu", "5m", "\u{feff}a:\r\n  b: 1\r\n  r:\r\n    cpu: 5m\r\n"),
            ("a:\n    b: 1\n", "a.r.q.cpu", "5m", "a:\n    b: 1\n    r:\n        q:\n            cpu: 5m\n"),
            ("r: {}\n  # cpu: 1\nz: 1\n", "r.cpu", "5m", "r:\n  cpu: 5m\n  # cpu: 1\nz: 1\n"),
            ("r:\nz: 1\n", "r.cpu", "5m", "r:\n  cpu: 5m\nz: 1\n"),
            ("# nothing yet\n", "r.cpu", "5m", "# nothing yet\nr:\n  cpu: 5m\n"),
            ("c:\n- name: a\nz: 1\n", "c.=b.cpu", "5m", "c:\n- name: a\n- cpu: 5m\n  name: b\nz: 1\n"),
            ("---\n# none\n---\ncpu: 1\n", "cpu", "5m", "---\n# none\n---\ncpu: 5m\n"),
            (
                "p: |-\n    a: 1 # x\n    cpu: 1\n\nz: 1\n",
                "p.!.cpu",
                "5m",
                "p: |-\n    a: 1 # x\n    cpu: 5m\n\nz: 1\n",
            ),
            ("- p: |\n    a: 1\n  z: 1\n", "0.p.!.r.cpu", "5m", "- p: |\n    a: 1\n    r:\n      cpu: 5m\n  z: 1\n"),
            ("p: '[{\"value\": \"1\"}]'\n", "p.!.0.value", "5m", "p: '[{\"value\": \"5m\"}]'\n"),
            ("a: &r\n  cpu: 1m\nb: *r\n", "b.cpu", "5m", "a: &r\n  cpu: 1m\nb:\n  cpu: 5m\n"),
            ("a: &r\n  cpu: 1m\nb: *r\nc: *r\n", "a.cpu", "5m", "a:\n  cpu: 5m\nb: &r {cpu: 1m}\nc: *r\n"),
            ("a: &r 1m\nb: *r\n", "a", "5m", "a: 5m\nb: &r 1m\n"),
            ("a: &r\n  cpu: 1m\n", "a.cpu", "5m", "a: &r\n  cpu: 5m\n"),
            ("a: &r {cpu: 1m}\nb:\n  <<: *r\n", "b.cpu", "5m", "a: &r {cpu: 1m}\nb:\n  <<: *r\n  cpu: 5m\n"),
        ] {
            assert_eq!(edit(before, [(0, &*path(at), Some(&json!(new)))]).as_deref(), Some(after), "{before:?}");
        }
    }

    #[test]
    fn a_value_is_removed_and_json_stays_json() {
        let removed = edit("l:\n  cpu: 1\n  memory: 2 # m\n", [(0, &*path("l.cpu"), None)]);
        assert_eq!(removed.as_deref(), Some("l:\n  memory: 2 # m\n"));
        let edited = edit("{\n  \"a\": {\"x\": 1}\n}\n", [(0, &*path("a.r.cpu"), Some(&json!("5m")))]).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&edited).unwrap(), json!({"a": {"x": 1, "r": {"cpu": "5m"}}}));
    }
}
