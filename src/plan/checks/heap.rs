//! Heap sizes that are visible in a container's command, arguments and environment.

use super::{Case, Finding, Findings};
use crate::model::{Field, MI, Quantity, Resource, Skip};
use crate::objects::Container;

/// Images often carry options for build tools and clients that the container does not run.
const FOR_OTHER_PROGRAMS: [&str; 5] = ["GRADLE", "MAVEN", "SBT", "CLI_", "CLIENT"];

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Heap {
    most: Option<(&'static str, i128)>,
    initial: Option<i128>,
    percent_of_limit: Option<f64>,
}

impl Heap {
    /// Within one list of options the last setting wins. Which variable reaches the runtime is not visible, so of
    /// several lists the largest counts, unless the command line overrides a variable that runtimes read by themselves.
    fn of(container: &Container) -> Self {
        let spellings = |name: &str| [format!("$({name})"), format!("${{{name}}}"), format!("${name} ")];
        let expand = |text: &String| {
            container.env.iter().fold(format!("{text} "), |text, variable| {
                let [kubernetes, braced, bare] = spellings(&variable.name);
                let value = &variable.value;
                text.replace(&kubernetes, value).replace(&braced, value).replace(&bare, &format!("{value} "))
            })
        };
        let has_options = |text: &&String| text.contains("-X") || text.contains("--max");
        let words: Vec<&String> = container.command.iter().chain(&container.args).collect();
        let line = if words.iter().any(has_options) {
            words.iter().copied().map(expand).collect::<Vec<_>>().join(" ")
        } else {
            String::new()
        };
        let own = Self::parse(&line);
        let is_in_line = |name: &str| {
            own.most.is_some()
                && words.iter().any(|word| spellings(name).iter().any(|one| format!("{word} ").contains(one)))
        };
        let variables = container.env.iter().filter(|variable| {
            !FOR_OTHER_PROGRAMS.iter().any(|part| variable.name.contains(part)) && !is_in_line(&variable.name)
        });
        let others = variables.filter_map(|variable| match variable.name.as_str() {
            "JAVA_TOOL_OPTIONS" | "JDK_JAVA_OPTIONS" | "NODE_OPTIONS" if own.most.is_some() => {
                Some(Self { most: None, ..Self::parse(&variable.value) })
            }
            "GOMEMLIMIT" => Some(Self {
                most: Some(("GOMEMLIMIT", Quantity::parse(variable.value.trim_end_matches('B'))?.whole())),
                ..Self::default()
            }),
            _ => has_options(&&variable.value).then(|| Self::parse(&expand(&variable.value))),
        });
        others.fold(own, |one, other| Self {
            most: std::cmp::max_by_key(one.most, other.most, |most| most.map(|(_, size)| size)),
            initial: one.initial.max(other.initial),
            percent_of_limit: one.percent_of_limit.or(other.percent_of_limit),
        })
    }

    fn parse(options: &str) -> Self {
        let mut heap = Self::default();
        let tokens: Vec<&str> =
            options.split([' ', '\t', '\n', '"', '\'', '=', ';']).filter(|token| !token.is_empty()).collect();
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
        if let Some((limit, (option, most))) = limit
            .zip(heap.most.or(heap.initial.map(|initial| ("-Xms", initial))))
            .filter(|(limit, (_, most))| limit.whole() * 10 < most * 11)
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
