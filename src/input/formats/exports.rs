//! JSON and YAML exports. Each becomes a sheet in our own layout with its units spelled out, so that the one table
//! reader judges it and its result workbook is valid input.

use serde::Deserialize;
use serde_json::Value;

use crate::input::InputError;
use crate::input::grid::{Book, Budget, Line, Texts};
use crate::input::header::SEARCHED_ROWS;
use crate::input::layout::{Entry, book_of};
use crate::input::limits::MAX_ROWS;
use crate::model::{Decimal, Field, Quantity, Resource};
use crate::objects::TargetRef;

/// `None` when the text is neither JSON nor YAML objects.
pub fn read(text: &str) -> Option<Result<Book, InputError>> {
    let documents = match json_start(text) {
        Some(json) => match json_values(json) {
            // Log lines in JSON above a table.
            Ok((documents, rest)) if !rest.is_empty() && documents.iter().all(|document| document.0.is_empty()) => {
                return None;
            }
            parsed => parsed.map(|(documents, _)| documents),
        },
        None if text.lines().take(SEARCHED_ROWS).any(opens_scans) => krr_yaml(text),
        None if text.lines().take(200).any(|line| line.trim_start_matches("- ").starts_with("apiVersion:")) => {
            yaml(text)
        }
        None => return None,
    };
    Some(documents.and_then(|documents| {
        let lines = joined(documents);
        Budget::default().spend(lines.len(), 0)?;
        if lines.is_empty() {
            let formats = "KRR, Kubecost or VerticalPodAutoscaler";
            return Err(InputError::Unknown(format!("it holds no {formats} recommendations")));
        }
        Ok(book_of(lines))
    }))
}

fn yaml(text: &str) -> Result<Vec<Document>, InputError> {
    // The file size is already bounded, and the default budget stops at a few thousand objects.
    let options = serde_saphyr::options! { budget: None, with_snippet: false };
    serde_saphyr::from_multiple_with_options(text, options).map_err(InputError::damaged)
}

fn opens_scans(line: &str) -> bool {
    matches!(line.trim_end(), "scans:" | "scans: []")
}

/// Only the lists under `scans`, since the banner and log lines around them are no YAML.
fn krr_yaml(text: &str) -> Result<Vec<Document>, InputError> {
    let (mut documents, mut start, mut offset) = (Vec::new(), None, 0);
    for line in text.split_inclusive('\n') {
        if !line.starts_with([' ', '\n', '#']) && !line.starts_with("- ") {
            documents.extend(start.map(|start| yaml(&text[start..offset])).transpose()?.into_iter().flatten());
            start = opens_scans(line).then_some(offset);
        }
        offset += line.len();
    }
    match start {
        // YAML that stops in the middle of a number is still YAML.
        Some(_) if text.trim_end().ends_with(char::is_numeric) => Err(InputError::damaged("it ends within a scan")),
        Some(start) => Ok(documents.into_iter().chain(yaml(&text[start..])?).collect()),
        None => Ok(documents),
    }
}

/// One value or several in a row, and the log lines after them.
fn json_values(mut text: &str) -> Result<(Vec<Document>, &str), InputError> {
    let mut documents = Vec::new();
    while let Some(json) = json_start(text) {
        let mut values = serde_json::Deserializer::from_str(json).into_iter();
        documents.extend(values.next().transpose().map_err(InputError::damaged)?);
        text = json[values.byte_offset()..].trim_start();
    }
    Ok((documents, text))
}

/// Skips the banner and log lines that a redirected recommender prints first. Those may open with `[12:00:01]`.
fn json_start(text: &str) -> Option<&str> {
    let mut offset = 0;
    for line in text.split_inclusive('\n').take(200) {
        let rest = text[offset..].trim_start();
        let inner = rest.get(1..).unwrap_or_default().trim_start();
        let opens = rest.starts_with('{') && inner.starts_with(['"', '}'])
            || rest.starts_with('[') && inner.starts_with(['{', ']']);
        if opens && (offset == 0 || !line.starts_with([' ', '\t'])) {
            return Some(rest);
        }
        offset += line.len();
    }
    None
}

/// Every export at once: each format fills its own fields, and the rest of the file is never held in memory.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    #[serde(alias = "Recommendations", alias = "recommendations", alias = "scans")]
    items: Option<Document>,
    data: Option<Box<Document>>,
    // Robusta KRR
    object: Option<Box<KrrObject>>,
    recommended: Value,
    // Kubecost
    #[serde(rename = "clusterID")]
    cluster_id: Option<String>,
    namespace: Option<String>,
    controller_kind: Option<String>,
    controller_name: Option<String>,
    container_name: Option<String>,
    recommended_request: Value,
    latest_known_request: Value,
    // VerticalPodAutoscaler
    kind: String,
    metadata: VpaMetadata,
    spec: Value,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VpaMetadata {
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KrrObject {
    cluster: Option<String>,
    namespace: String,
    kind: String,
    name: String,
    container: String,
    allocations: Value,
}

/// The entries found in one value. Each becomes a line as soon as it is parsed, since the file is in memory meanwhile.
struct Document(Vec<Line>);

fn joined(documents: impl IntoIterator<Item = Document>) -> Vec<Line> {
    let join = |mut all: Vec<Line>, more| {
        all.extend(more);
        all
    };
    documents.into_iter().map(|document| document.0).reduce(join).unwrap_or_default()
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::value::MapAccessDeserializer;
        use serde::de::{MapAccess, SeqAccess, Visitor};
        struct ObjectOrList;
        impl<'de> Visitor<'de> for ObjectOrList {
            type Value = Document;

            fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str("an object or a list")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Document, A::Error> {
                Object::deserialize(MapAccessDeserializer::new(map)).map(|object| Document(object.lines()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Document, A::Error> {
                let (mut lines, mut texts) = (Vec::new(), Texts::default());
                while let Some(Document(more)) = list.next_element()? {
                    // One past the limit is enough to have the file refused.
                    let room = (MAX_ROWS + 1).saturating_sub(lines.len());
                    lines.extend(more.into_iter().take(room).map(|line| texts.shared(line)));
                }
                Ok(Document(lines))
            }
        }
        deserializer.deserialize_any(ObjectOrList)
    }
}

impl Object {
    fn lines(self) -> Vec<Line> {
        if let Some(object) = self.object {
            vec![krr(*object, &self.recommended).line()]
        } else if !self.recommended_request.is_null() || self.container_name.is_some() {
            vec![kubecost(self).line()]
        } else if self.kind == "VerticalPodAutoscaler" {
            vpa(&self).iter().map(Entry::line).collect()
        } else {
            joined(self.items.into_iter().chain(self.data.map(|data| *data)))
        }
    }
}

/// In these formats a bare number is cores or bytes. What is no quantity is passed on for the reader to refuse.
fn spell(value: &Value, resource: Resource, when_missing: &str) -> String {
    let text = match value {
        Value::Null => return when_missing.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let bare = Decimal::parse(&text).map(Decimal::without_float_noise);
    let milli = bare.map(|number| number.times(Decimal::new(1, 3)));
    match (milli.map(Quantity::millicores).or_else(|| Quantity::parse(&text)), resource) {
        (None, _) => text,
        (Some(quantity), Resource::Cpu) => Entry::spell(Some(quantity), resource),
        (Some(quantity), Resource::Memory) => Entry::spell(Some(Quantity::bytes(quantity.whole())), resource),
    }
}

fn requests_only(values: &Value) -> [String; 4] {
    Field::ALL.map(|field| {
        let value = if field.is_limit() { &Value::Null } else { &values[field.resource().name()] };
        spell(value, field.resource(), "")
    })
}

fn krr(object: KrrObject, recommended: &Value) -> Entry {
    let current =
        |field: Field| spell(&object.allocations[field.section()][field.resource().name()], field.resource(), "unset");
    let target = |field: Field| match recommended[field.section()][field.resource().name()].get("value") {
        Some(value) => spell(value, field.resource(), "unset"),
        None => String::new(),
    };
    let why =
        |resource: Resource| Some(format!("{}: {}", resource.name(), recommended["info"][resource.name()].as_str()?));
    Entry {
        current: Field::ALL.map(current),
        recommended: Field::ALL.map(target),
        comment: Resource::ALL.into_iter().filter_map(why).collect::<Vec<_>>().join("; "),
        identity: [object.cluster.unwrap_or_default(), object.namespace, object.kind, object.name, object.container],
        replicas: None,
    }
}

fn kubecost(item: Object) -> Entry {
    Entry {
        current: requests_only(&item.latest_known_request),
        recommended: requests_only(&item.recommended_request),
        identity: [item.cluster_id, item.namespace, item.controller_kind, item.controller_name, item.container_name]
            .map(Option::unwrap_or_default),
        ..Entry::default()
    }
}

fn vpa(object: &Object) -> Vec<Entry> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, name) = (
        TargetRef::deserialize(&object.spec["targetRef"]).unwrap_or_default().qualified_kind(),
        text(&object.spec["targetRef"]["name"]),
    );
    let containers = object.status["recommendation"]["containerRecommendations"].as_array();
    if containers.is_none_or(Vec::is_empty) {
        tracing::warn!(
            "the VerticalPodAutoscaler of {kind} {}/{name} has no recommendation yet",
            object.metadata.namespace
        );
    }
    let entry = |container: &Value| Entry {
        identity: [
            String::new(),
            object.metadata.namespace.clone(),
            kind.clone(),
            name.clone(),
            text(&container["containerName"]),
        ],
        recommended: requests_only(&container["target"]),
        ..Entry::default()
    };
    containers.into_iter().flatten().map(entry).collect()
}
