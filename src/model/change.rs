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

    pub fn lowers_a_limit(&self) -> bool {
        self.lowered(Field::CpuLimit).or(self.lowered(Field::MemoryLimit)).is_some()
    }

    pub fn lowers_memory(&self) -> bool {
        self.lowered(Field::MemoryRequest).or(self.lowered(Field::MemoryLimit)).is_some()
    }

    /// `CPU request 250m → 100m, memory limit unset → 64Mi`
    pub fn describe(&self) -> String {
        if self.before == self.after {
            return "already at its old values, so only its HPA follows".to_owned();
        }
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
    pub fn rises(&self) -> bool {
        self.after > self.before
    }

    pub fn falls(&self) -> bool {
        self.after < self.before
    }

    pub fn counts(&self, container: &str) -> bool {
        self.container.as_deref().is_none_or(|only| only == container)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HpaChange {
    pub name: String,
    pub targets: Vec<HpaTarget>,
}

impl HpaChange {
    /// Where someone edited a target between two of our moves, only the later move can be taken back.
    fn extend(&mut self, later: &HpaTarget) {
        let is_same = |known: &&mut HpaTarget| (known.resource, &known.container) == (later.resource, &later.container);
        match self.targets.iter_mut().find(is_same) {
            Some(known) if known.after == later.before => known.after = later.after,
            Some(known) => *known = later.clone(),
            None => self.targets.push(later.clone()),
        }
    }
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
    pub fn live_part(&self, live: impl Fn(&str) -> Option<Resources>) -> Self {
        self.filtered(|name, field| {
            let wrote = self.container(name).and_then(|changed| changed.after.get(field));
            live(name).is_some_and(|live| Some(live[field]) == wrote)
        })
    }

    /// The part whose fields `keep` accepts, given each container's name.
    pub fn filtered(&self, keep: impl Fn(&str, Field) -> bool) -> Self {
        let part = |container: &ContainerChange| {
            let kept =
                |edits: &Edits| edits.iter().filter(|(field, _)| keep(&container.name, *field)).collect::<Edits>();
            let (before, after) = (kept(&container.before), kept(&container.after));
            (!after.is_empty()).then(|| ContainerChange { name: container.name.clone(), before, after })
        };
        Self { containers: self.containers.iter().filter_map(part).collect(), hpas: self.hpas.clone() }
    }

    pub fn lowers_an_hpa(&self) -> bool {
        !self.hpas_where(HpaTarget::falls).is_empty()
    }

    /// Its moves of the HPA targets that `keep` accepts.
    pub fn hpas_where(&self, keep: impl Fn(&HpaTarget) -> bool) -> Vec<HpaChange> {
        let part = |hpa: &HpaChange| {
            let targets: Vec<HpaTarget> = hpa.targets.iter().filter(|target| keep(target)).cloned().collect();
            (!targets.is_empty()).then(|| HpaChange { name: hpa.name.clone(), targets })
        };
        self.hpas.iter().filter_map(part).collect()
    }

    /// Makes this one change out of itself and one that came after it.
    pub fn extend(&mut self, later: &Self) {
        for part in &later.containers {
            match self.containers.iter_mut().find(|known| known.name == part.name) {
                Some(known) => {
                    known.before = part.before.iter().chain(known.before.iter()).collect();
                    known.after = known.after.iter().chain(part.after.iter()).collect();
                }
                None => self.containers.push(part.clone()),
            }
        }
        for part in &later.hpas {
            match self.hpas.iter_mut().find(|known| known.name == part.name) {
                Some(known) => part.targets.iter().for_each(|target| known.extend(target)),
                None => self.hpas.push(part.clone()),
            }
        }
    }

    pub fn touches(&self, container: &str, field: Field) -> bool {
        self.container(container).is_some_and(|changed| changed.touches(field))
    }

    pub fn is_empty(&self) -> bool {
        self.containers.is_empty()
    }

    /// For a change that is the gap between what was asked and what came of it: `CPU request 50m in place of 5m for
    /// container app`.
    pub fn describe_as_substitution(&self) -> String {
        words::list(self.containers.iter().flat_map(|container| {
            container.moves().map(|(field, asked, got)| {
                let (asked, got) = (words::or_unset(asked), words::or_unset(got));
                format!("{} {got} in place of {asked} for container {}", field.label(), container.name)
            })
        }))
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
            let back = change.live_part(|_| Some(theirs)).reversed();
            let restored = back.container("app").map_or(theirs, |container| theirs.with(&container.after));
            for field in Field::ALL {
                let expected = if theirs[field] == ours[field] { original[field] } else { theirs[field] };
                prop_assert_eq!(restored[field], expected);
            }
        }
    }
}
