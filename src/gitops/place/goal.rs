//! The values that a request wants of what is rendered.

use serde_json::Value;

use crate::gitops::render::Rendered;
use crate::gitops::source::{Layer, ObjectId};
use crate::gitops::yaml::{self, Key, KeyPath, fields, items, joined, scalar_text};
use crate::gitops::{Miss, RecordedTarget, Request, WantedContainer, rendered_sizes};
use crate::model::{ContainerChange, Field, HpaChange, HpaTarget, Quantity, words};

/// One value of one rendered object.
#[derive(Clone, Debug)]
pub struct Goal {
    pub object: ObjectId,
    pub path: KeyPath,
    pub topic: Topic,
    pub before: Option<Quantity>,
    /// `None` removes it.
    pub after: Option<Value>,
    /// The row's Values Path.
    pub chart_key: Option<KeyPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Size(Field),
    Utilization,
}

impl Topic {
    /// Whether a value could be this one, going by the keys that lead to it, in lower case.
    pub fn fits(self, context: &str) -> bool {
        match self {
            Self::Size(field) => {
                let other_section = if field.is_limit() { "request" } else { "limit" };
                context.contains(&field.resource().name()[..3]) && !context.contains(other_section)
            }
            Self::Utilization => context.contains("utiliz") || context.contains("target"),
        }
    }

    /// A value that nothing real has.
    pub fn mark(self, number: usize) -> Value {
        let number = 900_001 + number;
        match self {
            Self::Size(Field::CpuRequest | Field::CpuLimit) => format!("{number}m").into(),
            Self::Size(_) => format!("{number}Mi").into(),
            Self::Utilization => number.into(),
        }
    }
}

pub fn quantity(value: &Value) -> Option<Quantity> {
    Quantity::parse(&scalar_text(value)?)
}

impl Goal {
    pub fn container(&self) -> Option<&str> {
        self.path.iter().find_map(|key| if let Key::Item(_, name) = key { Some(name.as_str()) } else { None })
    }

    /// For a size, the path of its container's `resources`.
    pub fn resources_path(&self) -> &[Key] {
        &self.path[..self.path.len().saturating_sub(2)]
    }

    pub fn is_held_by(&self, value: &Value) -> bool {
        self.before.is_some() && quantity(value) == self.before
    }

    pub fn value_in(&self, objects: &crate::gitops::source::Objects) -> Option<Quantity> {
        quantity(yaml::get(objects.0.get(&self.object)?, &self.path)?)
    }
}

/// Those that the source does not meet yet.
pub fn of_container(request: &Request, wanted: &WantedContainer, rendered: &Rendered) -> Result<Vec<Goal>, Miss> {
    let (path, source) = (request.container_path(&wanted.name), &rendered.source);
    let found =
        rendered.objects.find(&request.id()).and_then(|(id, object)| Some((id, rendered_sizes(object, &path)?)));
    let (id, sizes) = found.ok_or_else(|| {
        Miss::not_in_git(format!(
            "{source} renders it without container {}; name its real source with --git-source",
            wanted.name
        ))
    })?;
    if let Some(since) = ContainerChange::between(&wanted.name, &sizes, &wanted.replaces) {
        return Err(Miss::absent(match sizes.holds(&wanted.target) {
            true => format!("{source} renders the old values"),
            false => format!(
                "{source} renders {} for container {} by now, so look again once that is synced",
                since.before.describe(),
                wanted.name
            ),
        }));
    }
    let unmet = || wanted.target.iter().filter(|(field, value)| sizes[*field] != *value);
    let live = request.workload.spec().resources_of(&wanted.name).unwrap_or_default();
    if let Some(unread) = unread_layer(rendered, id).filter(|_| unmet().any(|(field, _)| sizes[field] != live[field])) {
        return Err(Miss::not_in_git(format!(
            "{source} renders other values than the live ones, so they may be set in {unread}, which we do not read"
        )));
    }
    let is_from_chart = rendered.part_with(id).is_some_and(|part| part.recipe.release().is_some());
    let parse = |text| yaml::parse_path(text).ok_or_else(|| Miss::not_in_git("its Values Path is not a chain of keys"));
    let chart_key = wanted.values_path.as_deref().filter(|_| is_from_chart).map(parse).transpose()?;
    let goal = |(field, value): (Field, Option<Quantity>)| Goal {
        object: id.clone(),
        path: joined(&path, &["resources", field.section(), field.resource().name()]),
        topic: Topic::Size(field),
        before: sizes[field],
        after: value.map(|value| value.to_string().into()),
        chart_key: chart_key.clone(),
    };
    Ok(unmet().map(goal).collect())
}

pub fn unread_layer<'a>(rendered: &'a Rendered, id: &ObjectId) -> Option<&'a str> {
    let layers = &rendered.part_with(id)?.recipe.release()?.layers;
    layers.iter().find_map(|layer| if let Layer::Unread(name) = layer { Some(name.as_str()) } else { None })
}

pub fn of_hpa(request: &Request, hpa: &HpaChange, rendered: &Rendered) -> Result<Vec<Goal>, Miss> {
    let wanted = ObjectId::new("HorizontalPodAutoscaler", &request.workload.metadata.namespace, &hpa.name);
    let absent = || {
        Miss::not_in_git(format!(
            "{} does not render the target of {wanted}, which has to change with it",
            rendered.source
        ))
    };
    let (id, object) = rendered.objects.find(&wanted).ok_or_else(absent)?;
    let mut goals = Vec::new();
    for target in &hpa.targets {
        let path = utilization_path(object, target).ok_or_else(absent)?;
        let (before, after) = (yaml::get(object, &path).and_then(quantity), Value::from(target.after));
        if before != quantity(&after) {
            goals.push(Goal {
                object: id.clone(),
                path,
                topic: Topic::Utilization,
                before,
                after: Some(after),
                chart_key: None,
            });
        }
    }
    Ok(goals)
}

/// With a clause for the row, unless the source has the target already.
pub fn of_recorded_target(
    request: &Request,
    recorded: &RecordedTarget,
    rendered: &Rendered,
) -> (Option<Goal>, Option<String>) {
    let RecordedTarget { hpa, target, known } = recorded;
    let (subject, percent) =
        (format!("the {} target of HorizontalPodAutoscaler {hpa}", target.resource.name()), target.after);
    let by_hand = |why: String| (None, Some(format!("{subject} has to be {percent}% with these values, and {why}")));
    let goals = of_hpa(request, &HpaChange { name: hpa.clone(), targets: vec![target.clone()] }, rendered);
    let Ok(goal) = goals.map(|mut goals| goals.pop()) else {
        return by_hand(format!("{} does not render it, so set it wherever it is kept", rendered.source));
    };
    let Some(goal) = goal else { return (None, None) };
    let held = words::or_unset(goal.before);
    match known.iter().any(|percent| goal.is_held_by(&Value::from(*percent))) {
        true => (Some(goal), Some(format!("{subject} goes from {held}% to {percent}%"))),
        false => by_hand(format!("someone has set it to {held}% in the checkout, which stands")),
    }
}

fn utilization_path(hpa: &Value, target: &HpaTarget) -> Option<KeyPath> {
    if hpa["apiVersion"] == "autoscaling/v1" {
        return Some(fields(&["spec", "targetCPUUtilizationPercentage"]));
    }
    let key = if target.container.is_some() { "containerResource" } else { "resource" };
    let is_it = |metric: &Value| {
        metric[key]["name"] == target.resource.name()
            && metric[key]["container"].as_str() == target.container.as_deref()
    };
    let metric =
        [fields(&["spec", "metrics"]), vec![Key::Index(items(&hpa["spec"]["metrics"]).iter().position(is_it)?)]]
            .concat();
    Some(joined(&metric, &[key, "target", "averageUtilization"]))
}
