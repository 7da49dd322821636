//! The four values of a container that we read and write.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Index, IndexMut, Mul, Sub};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::{GI, MI, Quantity, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|resource| resource.name() == name)
    }

    pub fn request(self) -> Field {
        match self {
            Self::Cpu => Field::CpuRequest,
            Self::Memory => Field::MemoryRequest,
        }
    }

    pub fn limit(self) -> Field {
        match self {
            Self::Cpu => Field::CpuLimit,
            Self::Memory => Field::MemoryLimit,
        }
    }

    /// A computed number of thousandths, rounded for a sentence.
    pub fn show(self, milli: i128) -> String {
        let bytes = milli / 1000;
        match self {
            Self::Cpu => Quantity::millicores(milli).to_string(),
            Self::Memory if bytes >= 10 * GI => format!("{:.1}Gi", bytes as f64 / GI as f64),
            Self::Memory => format!("{}Mi", (bytes.max(0) + MI / 2) / MI),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Field {
    CpuRequest,
    CpuLimit,
    MemoryRequest,
    MemoryLimit,
}

impl Field {
    pub const ALL: [Self; 4] = [Self::CpuRequest, Self::CpuLimit, Self::MemoryRequest, Self::MemoryLimit];

    pub fn resource(self) -> Resource {
        match self {
            Self::CpuRequest | Self::CpuLimit => Resource::Cpu,
            Self::MemoryRequest | Self::MemoryLimit => Resource::Memory,
        }
    }

    pub fn is_limit(self) -> bool {
        matches!(self, Self::CpuLimit | Self::MemoryLimit)
    }

    /// The key under a container's `resources`.
    pub fn section(self) -> &'static str {
        if self.is_limit() { "limits" } else { "requests" }
    }

    pub fn label(self) -> &'static str {
        ["CPU request", "CPU limit", "memory request", "memory limit"][self as usize]
    }
}

/// What a container has. `None` is a value that is not set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources([Option<Quantity>; 4]);

impl Resources {
    pub fn with(mut self, edits: &Edits) -> Self {
        for (field, value) in edits.iter() {
            self[field] = value;
        }
        self
    }

    pub fn holds(&self, edits: &Edits) -> bool {
        edits.iter().all(|(field, value)| self[field] == value)
    }

    /// As a pod gets them: a missing request takes the value of its limit.
    pub fn defaulted(mut self) -> Self {
        for resource in Resource::ALL {
            self[resource.request()] = self[resource.request()].or(self[resource.limit()]);
        }
        self
    }

    /// A runtime reports memory in whole bytes, where the spec may have a fraction of one, as `1.1Gi` does.
    pub fn aligned_with(mut self, spec: &Self) -> Self {
        for field in [Field::MemoryRequest, Field::MemoryLimit] {
            self[field] = self[field].map(|value| value.as_one_of(spec[field]));
        }
        self
    }

    /// Fills what is not set from `defaults`.
    pub fn or(self, defaults: &Self) -> Self {
        Self(Field::ALL.map(|field| self[field].or(defaults[field])))
    }

    pub fn milli(&self, field: Field) -> i128 {
        self[field].map_or(0, Quantity::milli)
    }

    pub fn requests(&self) -> Amount {
        let defaulted = self.defaulted();
        Amount { cpu: defaulted.milli(Field::CpuRequest), memory: defaulted.milli(Field::MemoryRequest) }
    }

    pub fn limits(&self) -> Amount {
        Amount { cpu: self.milli(Field::CpuLimit), memory: self.milli(Field::MemoryLimit) }
    }

    pub fn to_edits(self) -> Edits {
        Edits(self.0.map(Some))
    }
}

impl Index<Field> for Resources {
    type Output = Option<Quantity>;

    fn index(&self, field: Field) -> &Self::Output {
        &self.0[field as usize]
    }
}

impl IndexMut<Field> for Resources {
    fn index_mut(&mut self, field: Field) -> &mut Self::Output {
        &mut self.0[field as usize]
    }
}

/// Reads the API's `{"requests": {...}, "limits": {...}}`.
impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        struct Pair {
            cpu: Option<Quantity>,
            memory: Option<Quantity>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Sections {
            requests: Pair,
            limits: Pair,
        }
        let Sections { requests, limits } = Sections::deserialize(deserializer)?;
        Ok(Self([requests.cpu, limits.cpu, requests.memory, limits.memory]))
    }
}

/// Values for some of the fields. A field that is absent is left alone; one that holds `None` is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edits([Option<Option<Quantity>>; 4]);

impl Edits {
    pub fn get(&self, field: Field) -> Option<Option<Quantity>> {
        self.0[field as usize]
    }

    pub fn set(&mut self, field: Field, value: Option<Quantity>) {
        self.0[field as usize] = Some(value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Field, Option<Quantity>)> + '_ {
        Field::ALL.into_iter().filter_map(|field| Some((field, self.get(field)?)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// A container's `resources` in a merge patch, where `null` removes.
    pub fn to_patch(self) -> Value {
        let mut patch = json!({});
        for (field, value) in self.iter() {
            patch[field.section()][field.resource().name()] = json!(value);
        }
        patch
    }

    /// `CPU request 100m, memory limit unset`
    pub fn describe(&self) -> String {
        let parts = self.iter().map(|(field, value)| format!("{} {}", field.label(), words::or_unset(value)));
        parts.collect::<Vec<_>>().join(", ")
    }
}

impl FromIterator<(Field, Option<Quantity>)> for Edits {
    fn from_iter<I: IntoIterator<Item = (Field, Option<Quantity>)>>(values: I) -> Self {
        let mut edits = Self::default();
        values.into_iter().for_each(|(field, value)| edits.set(field, value));
        edits
    }
}

impl Serialize for Edits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Edits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::<Field, Option<Quantity>>::deserialize(deserializer)?.into_iter().collect())
    }
}

/// CPU and memory for arithmetic, in thousandths of a core and of a byte. May be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub cpu: i128,
    pub memory: i128,
}

impl Amount {
    pub fn of(self, resource: Resource) -> i128 {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self { cpu: self.cpu.max(other.cpu), memory: self.memory.max(other.memory) }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.cpu <= room.cpu && self.memory <= room.memory
    }

    pub fn cores(self) -> f64 {
        self.cpu as f64 / 1000.0
    }

    pub fn gib(self) -> f64 {
        self.memory as f64 / (1000 * GI) as f64
    }

    pub fn describe(self) -> String {
        format!("{} CPU and {} of memory", Resource::Cpu.show(self.cpu), Resource::Memory.show(self.memory))
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, memory: self.memory + other.memory }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { cpu: self.cpu - other.cpu, memory: self.memory - other.memory }
    }
}

impl Mul<u32> for Amount {
    type Output = Self;

    fn mul(self, count: u32) -> Self {
        Self { cpu: self.cpu * i128::from(count), memory: self.memory * i128::from(count) }
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
