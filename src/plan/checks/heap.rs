//! Heap sizes that are visible in a container's command, arguments and environment.

use super::{Case, Finding, Findings};
use crate::model::{Field, MI, Quantity, Resource, Skip};
use crate::objects::Container;

/// Sizes are in bytes.
#[derive(Debug, Default, PartialEq)]
struct Heap {
    most: Option<(&'static str, i128)>,
    initial: Option<i128>,
    percent_of_limit: Option<f64>,
}

impl Heap {
    /// The last setting wins, and the command line comes after the environment, as in the runtimes.
    fn of(container: &Container) -> Self {
        let mut heap = Self::default();
        let go_limit = container.env.iter().rfind(|variable| variable.name == "GOMEMLIMIT");
        heap.most = go_limit
            .and_then(|variable| Some(("GOMEMLIMIT", Quantity::parse(variable.value.trim_end_matches('B'))?.whole())));
        let texts =
            container.env.iter().map(|variable| &variable.value).chain(&container.command).chain(&container.args);
        let tokens: Vec<&str> = texts
            .flat_map(|text| text.split([' ', '\t', '\n', '"', '\'', '=', ';']))
            .filter(|token| !token.is_empty())
            .collect();
        for (index, token) in tokens.iter().enumerate() {
            let next = tokens.get(index + 1).copied().unwrap_or_default();
            let most = match *token {
                "-XX:MaxHeapSize" => java_size(next).map(|size| ("-Xmx", size)),
                "--max-old-space-size" | "--max_old_space_size" => {
                    next.parse::<u32>().ok().map(|size| ("--max-old-space-size", i128::from(size) * MI))
                }
                _ => token.strip_prefix("-Xmx").and_then(java_size).map(|size| ("-Xmx", size)),
            };
            heap.most = most.or(heap.most);
            heap.initial = token.strip_prefix("-Xms").and_then(java_size).or(heap.initial);
            if *token == "-XX:MaxRAMPercentage" {
                heap.percent_of_limit = next.parse().ok();
            }
        }
        heap
    }
}

fn java_size(text: &str) -> Option<i128> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power =
        ["", "k", "m", "g", "t"].iter().position(|suffix| suffix.eq_ignore_ascii_case(&text[digits.len()..]))?;
    Some(i128::from(digits.parse::<u64>().ok()?) << (10 * power))
}

pub fn heap(case: &Case) -> Findings {
    let show = |bytes: i128| Resource::Memory.show(bytes.saturating_mul(1000));
    let mut found = Vec::new();
    for changed in &case.change.containers {
        let Some(heap) = case.workload.spec().container(&changed.name).map(Heap::of) else { continue };
        let (request, limit) = (changed.lowered(Field::MemoryRequest), changed.lowered(Field::MemoryLimit));
        let mut add = |finding: Finding| found.push(finding.about(&changed.name));
        if let Some((limit, (option, most))) =
            limit.zip(heap.most).filter(|(limit, (_, most))| limit.whole() * 10 < most * 11)
        {
            let clause = format!(
                "the memory limit of {limit} leaves under 10% above its {option} of {}; lower that first",
                show(most)
            );
            add(Finding::skip(Skip::Heap, clause));
        }
        match (request, heap.initial, heap.most) {
            (Some(request), Some(initial), _) if request.whole() < initial => {
                add(Finding::skip(
                    Skip::Heap,
                    format!("the memory request of {request} is under its -Xms of {}; lower that first", show(initial)),
                ));
            }
            (Some(request), _, Some(("-Xmx", most))) if request.whole() < most => {
                add(Finding::note(format!(
                    "the memory request of {request} is under its -Xmx of {}, so the heap may outgrow it",
                    show(most)
                )));
            }
            _ => {}
        }
        if let (Some(Some(limit)), Some(percent), None) =
            (changed.after.get(Field::MemoryLimit), heap.percent_of_limit, heap.most)
        {
            let size = show((limit.whole() as f64 * percent / 100.0) as i128);
            add(Finding::note(format!(
                "with MaxRAMPercentage at {percent}, the limit of {limit} gives a heap of {size}"
            )));
        }
    }
    Ok(found)
}
