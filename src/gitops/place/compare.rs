//! How two renders differ. Pure.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::goal::quantity;
use crate::gitops::source::{ObjectId, Objects};
use crate::gitops::yaml::{Key, KeyPath};

/// An object, and the place in it. The path is empty for an object that only one side has.
pub type Difference = (ObjectId, KeyPath);

pub fn differences(one: &Objects, other: &Objects) -> Vec<Difference> {
    let mut found = Vec::new();
    for id in BTreeSet::from_iter(one.0.keys().chain(other.0.keys())) {
        let mut note = |path: &[Key]| found.push((id.clone(), path.to_vec()));
        match (one.0.get(id), other.0.get(id)) {
            (Some(one), Some(other)) if Arc::ptr_eq(one, other) => {}
            (one, other) => compare(one.map(Arc::as_ref), other.map(Arc::as_ref), &mut Vec::new(), &mut note),
        }
    }
    found
}

fn compare(one: Option<&Value>, other: Option<&Value>, path: &mut KeyPath, note: &mut impl FnMut(&[Key])) {
    if one == other {
        return;
    }
    let name_from_end = |steps: usize| path.len().checked_sub(steps).map_or("", |place| path[place].name());
    let is_section = |name: &str| ["requests", "limits"].contains(&name);
    // To the API server, no resources and empty ones are the same.
    let may_be_absent = name_from_end(1) == "resources" || is_section(name_from_end(1));
    let is_mapping =
        |side: Option<&Value>| side.is_some_and(Value::is_object) || may_be_absent && side.is_none_or(Value::is_null);
    let keys: Vec<Key> = match (one, other) {
        _ if is_mapping(one) && is_mapping(other) => {
            let names =
                [one, other].into_iter().flatten().filter_map(Value::as_object).flat_map(|fields| fields.keys());
            BTreeSet::from_iter(names).into_iter().cloned().map(Key::Field).collect()
        }
        (Some(Value::Array(one)), Some(Value::Array(other))) if one.len() == other.len() => {
            (0..one.len()).map(Key::Index).collect()
        }
        (Some(one), Some(other))
            if is_section(name_from_end(2)) && quantity(one).is_some() && quantity(one) == quantity(other) =>
        {
            return;
        }
        (Some(one), Some(other)) if name_from_end(2) == "annotations" && is_checksum(one) && is_checksum(other) => {
            return;
        }
        _ => return note(path),
    };
    for key in keys {
        let [one, other] = [one, other].map(|side| crate::gitops::yaml::get(side?, std::slice::from_ref(&key)));
        path.push(key);
        compare(one, other, path, note);
        path.pop();
    }
}

/// What it is the checksum of is compared in its own right, where that is rendered at all.
fn is_checksum(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Drops what also differs between two renders of the same files.
pub fn without_random(mut found: Vec<Difference>, random: &[Difference]) -> Vec<Difference> {
    let count_of =
        |all: &[Difference], kind: &str| all.iter().filter(|(id, path)| id.kind == kind && path.is_empty()).count();
    let before = found.clone();
    found.retain(|difference @ (id, path)| match path.is_empty() {
        // An object with a random name is another object each time.
        true => count_of(&before, &id.kind) != count_of(random, &id.kind),
        false => !random.contains(difference),
    });
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gitops::yaml::spell;

    fn objects(name: &str, spec: Value) -> Objects {
        [json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec})].into_iter().collect()
    }

    #[test]
    fn only_what_the_cluster_would_take_differently_is_a_difference() {
        let cpu = |value: Value| json!({"resources": {"limits": {"cpu": value}}});
        for (one, other, expected) in [
            (cpu(json!(0.5)), cpu(json!("500m")), ""),
            (cpu(json!("1")), cpu(json!("2")), "spec.resources.limits.cpu"),
            (json!({}), json!({"resources": {"limits": {}}}), ""),
            (json!({"resources": null}), json!({}), ""),
            (json!({}), cpu(Value::Null), "spec.resources.limits.cpu"),
            (json!({"size": "1"}), json!({"size": "1000m"}), "spec.size"),
            (json!({"annotations": {"sum": "0123abcd"}}), json!({"annotations": {"sum": "ffff0000"}}), ""),
            (
                json!({"annotations": {"team": "shop"}}),
                json!({"annotations": {"team": "bank"}}),
                "spec.annotations.team",
            ),
            (json!({"data": {"key": "0123abcd"}}), json!({"data": {"key": "ffff0000"}}), "spec.data.key"),
            (json!({"list": [1, 2]}), json!({"list": [2, 1]}), "spec.list[0] spec.list[1]"),
        ] {
            let found = differences(&objects("a", one.clone()), &objects("a", other.clone()));
            assert_eq!(Vec::from_iter(found.iter().map(|(_, path)| spell(path))).join(" "), expected, "{one} {other}");
        }
    }

    #[test]
    fn what_is_random_hides_nothing_else() {
        let [first, second, edited] =
            [(1, 1), (2, 1), (3, 2)].map(|(random, real)| objects("a", json!({"r": random, "x": real})));
        let left = without_random(differences(&first, &edited), &differences(&first, &second));
        assert_eq!(Vec::from_iter(left.iter().map(|(_, path)| spell(path))), ["spec.x"]);
        let [first, second, third] = ["a", "b", "c"].map(|name| objects(name, json!({})));
        assert_eq!(without_random(differences(&first, &third), &differences(&first, &second)), []);
        assert_eq!(without_random(differences(&first, &Objects::default()), &differences(&first, &second)).len(), 1);
    }
}
