//! A reversible change to one workload. Apply, rollback and undo all send one of these.

use serde::{Deserialize, Serialize};

use super::{Edits, Field, Quantity, Resource, Resources, words};

/// Before and after, for the touched fields only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerChange {
    pub name: String,
    pub before: Edits,
    pub after: Edits,
}

impl ContainerChange {
    /// `None` when the container already holds the target.
    pub fn between(name: &str, live: &Resources, target: &Edits) -> Option<Self> {
        let after: Edits = target.iter().filter(|&(field, value)| live[field] != value).collect();
        let before = after.iter().map(|(field, _)| (field, live[field])).collect();
        (!after.is_empty()).then(|| Self { name: name.to_owned(), before, after })
    }

    /// Each touched field with its old and new value.
    pub fn moves(&self) -> impl Iterator<Item = (Field, Option<Quantity>, Option<Quantity>)> + '_ {
        self.after.iter().map(|(field, after)| (field, self.before.get(field).flatten(), after))
    }

    pub fn touches(&self, field: Field) -> bool {
        self.after.get(field).is_some()
    }

    /// The new value, if it is below the old one. No limit is higher than any limit.
    pub fn lowered(&self, field: Field) -> Option<Quantity> {
        let after = self.after.get(field)??;
        self.before.get(field).flatten().map_or(field.is_limit(), |before| after < before).then_some(after)
    }

    /// `CPU request 250m → 100m, memory limit unset → 64Mi`
    pub fn describe(&self) -> String {
        let parts = self.moves().map(|(field, before, after)| {
            format!("{} {} → {}", field.label(), words::or_unset(before), words::or_unset(after))
        });
        parts.collect::<Vec<_>>().join(", ")
    }
}

/// One utilization target of a HorizontalPodAutoscaler, in percent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HpaTarget {
    pub resource: Resource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    pub before: u32,
    pub after: u32,
}

impl HpaTarget {
    pub fn counts(&self, container: &str) -> bool {
        self.container.as_deref().is_none_or(|only| only == container)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HpaChange {
    pub name: String,
    pub targets: Vec<HpaTarget>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub containers: Vec<ContainerChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hpas: Vec<HpaChange>,
}

impl Change {
    pub fn container(&self, name: &str) -> Option<&ContainerChange> {
        self.containers.iter().find(|container| container.name == name)
    }

    pub fn reversed(&self) -> Self {
        let mut reversed = self.clone();
        for container in &mut reversed.containers {
            std::mem::swap(&mut container.before, &mut container.after);
        }
        for target in reversed.hpas.iter_mut().flat_map(|hpa| &mut hpa.targets) {
            std::mem::swap(&mut target.before, &mut target.after);
        }
        reversed
    }

    /// The part whose new values are live. The rest was changed since, or never written.
    pub fn still_held(&self, live: impl Fn(&str) -> Option<Resources>) -> Self {
        let held = |container: &ContainerChange| {
            let live = live(&container.name)?;
            let after: Edits = container.after.iter().filter(|&(field, value)| live[field] == value).collect();
            let before = container.before.iter().filter(|&(field, _)| after.get(field).is_some()).collect();
            (!after.is_empty()).then(|| ContainerChange { name: container.name.clone(), before, after })
        };
        Self { containers: self.containers.iter().filter_map(held).collect(), hpas: self.hpas.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.containers.is_empty()
    }

    pub fn describe(&self) -> String {
        let parts = self.containers.iter().map(|container| format!("{}: {}", container.name, container.describe()));
        let hpas = self.hpas.iter().flat_map(|hpa| {
            hpa.targets.iter().map(|target| {
                format!("HPA {}: {} target {}% → {}%", hpa.name, target.resource.name(), target.before, target.after)
            })
        });
        parts.chain(hpas).collect::<Vec<_>>().join("; ")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn edits() -> impl Strategy<Value = Edits> {
        let value = proptest::option::of(proptest::option::of((1_i128..4).prop_map(Quantity::millicores)));
        proptest::array::uniform4(value).prop_map(|values| {
            Field::ALL.into_iter().zip(values).filter_map(|(field, value)| Some((field, value?))).collect()
        })
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn reversing_restores_what_still_holds_and_nothing_else(live in edits(), target in edits(), foreign in edits()) {
            let original = Resources::default().with(&live);
            let containers = ContainerChange::between("app", &original, &target).into_iter().collect();
            let change = Change { containers, hpas: Vec::new() };
            let ours = original.with(&target);
            let theirs = ours.with(&foreign);
            let back = change.still_held(|_| Some(theirs)).reversed();
            let restored = back.container("app").map_or(theirs, |container| theirs.with(&container.after));
            for field in Field::ALL {
                let expected = if theirs[field] == ours[field] { original[field] } else { theirs[field] };
                prop_assert_eq!(restored[field], expected);
            }
        }
    }
}
