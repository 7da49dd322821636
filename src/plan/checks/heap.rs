//! What a container is told that it may use: heaps, caches, files in memory and threads.

use super::{Case, Finding, Findings};
use crate::model::{ContainerChange, Field, MI, Quantity, Resource, Skip, words};
use crate::objects::{Container, PodSpec};
use crate::plan::container_args::Options;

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
    fn of(container: &Container, options: &Options) -> Self {
        let spellings = |name: &str| [format!("$({name})"), format!("${{{name}}}"), format!("${name} ")];
        let expand = |text: &String| {
            options.env.iter().fold(format!("{text} "), |text, variable| {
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
        let variables = options.env.iter().filter(|variable| {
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
        let files = options.redis_files.iter().filter(|_| own.most.is_none()).map(|text| Self::parse_redis_file(text));
        others.chain(files).fold(own, |one, other| Self {
            most: std::cmp::max_by_key(one.most, other.most, |most| most.map(|(_, size)| size)),
            initial: one.initial.max(other.initial),
            percent_of_limit: one.percent_of_limit.or(other.percent_of_limit),
        })
    }

    fn parse_redis_file(text: &str) -> Self {
        let most = text.lines().rev().find_map(|line| {
            let (directive, value) = line.trim().split_once([' ', '\t'])?;
            redis_size(value.trim().trim_matches(['"', '\''])).filter(|_| directive.eq_ignore_ascii_case("maxmemory"))
        });
        Self { most: most.map(|size| ("maxmemory", size)), ..Self::default() }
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
                "--maxmemory" => redis_size(next).map(|size| ("maxmemory", size)),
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

/// To Redis `1m` is a million bytes, and `1mb` a mebibyte.
fn redis_size(text: &str) -> Option<i128> {
    let units = [
        ("", 1),
        ("b", 1),
        ("k", 1000),
        ("kb", 1 << 10),
        ("m", 1_000_000),
        ("mb", 1 << 20),
        ("g", 1_000_000_000),
        ("gb", 1 << 30),
    ];
    let digits = text.trim_end_matches(char::is_alphabetic);
    let (_, unit) = units.into_iter().find(|(suffix, _)| suffix.eq_ignore_ascii_case(&text[digits.len()..]))?;
    Some(i128::from(digits.parse::<u64>().ok()?) * unit)
}

fn show(bytes: i128) -> String {
    Resource::Memory.show(bytes.saturating_mul(1000))
}

/// Each with its `sizeLimit`. Their files count against the limit of the container that writes them.
fn memory_volumes<'a>(spec: &'a PodSpec, container: &'a Container) -> impl Iterator<Item = (&'a str, Option<i128>)> {
    spec.volumes_of(container).filter_map(|volume| {
        let folder = volume.empty_dir.as_ref().filter(|folder| folder.medium == "Memory")?;
        let is_written = container.volume_mounts.iter().any(|mount| mount.name == volume.name && !mount.read_only);
        is_written.then(|| (volume.name.as_str(), folder.size_limit.map(Quantity::whole).filter(|size| *size > 0)))
    })
}

fn against_limit(limit: Quantity, heap: Heap, spec: &PodSpec, container: &Container) -> Vec<Finding> {
    let most = heap.most.or(heap.initial.map(|initial| ("-Xms", initial))).filter(|(_, size)| *size > 0);
    let mut parts = Vec::from_iter(most.map(|(option, size)| (option.to_owned(), size)));
    let mut found = Vec::new();
    for (name, size) in memory_volumes(spec, container) {
        match size {
            Some(size) => parts.push((format!("memory-backed emptyDir {name}"), size)),
            None => found.push(Finding::note(format!(
                "its memory-backed emptyDir {name} has no sizeLimit, and its files count against the limit of {limit}"
            ))),
        }
    }
    if limit.whole() * 10 < parts.iter().map(|(_, size)| size).sum::<i128>() * 11 {
        let parts = words::list(parts.iter().map(|(what, size)| format!("its {what} of {}", show(*size))));
        let clause = format!("the memory limit of {limit} leaves under 10% above {parts}");
        found.push(Finding::skip(Skip::Heap, clause).advising("lower that first"));
    }
    found
}

/// With no limit to show, the downward API gives all that the node can allocate.
fn unbounded_threads(case: &Case, changed: &ContainerChange) -> Option<Finding> {
    let kept = case.after.resources_of(&changed.name)?[Field::CpuLimit].or(case.after.pod_level(Field::CpuLimit));
    let follows_it = |reader: &&Container| {
        let own = reader.env.iter().rfind(|variable| variable.name == "GOMAXPROCS");
        own.and_then(|variable| variable.value_from.as_ref()?.resource_field_ref.as_ref()).is_some_and(|source| {
            let of = if source.container_name.is_empty() { &reader.name } else { &source.container_name };
            source.resource == "limits.cpu" && *of == changed.name
        })
    };
    let reader =
        case.after.all_containers().filter(|_| changed.touches(Field::CpuLimit) && kept.is_none()).find(follows_it)?;
    Some(Finding::note(format!(
        "GOMAXPROCS in container {} follows the CPU limit that is removed, so it becomes the node's number of cores",
        reader.name
    )))
}

pub fn heap(case: &Case) -> Findings {
    let (spec, mut found) = (case.workload.spec(), Vec::new());
    for changed in &case.change.containers {
        let Some(container) = spec.container(&changed.name) else { continue };
        let mut add = |finding: Finding| found.push(finding.about(&changed.name));
        // What was read for another row must not change what is said of this one.
        let options = match changed.lowers_memory() {
            true => Options::of(case.workload, container, &case.facts.config_maps)?,
            false => Options { env: container.env.clone(), ..Options::default() },
        };
        let (heap, request) = (Heap::of(container, &options), changed.lowered(Field::MemoryRequest));
        options.unseen.iter().for_each(|why| add(Finding::unchecked(format!("heap: {why}"))));
        unbounded_threads(case, changed).into_iter().for_each(&mut add);
        if let Some(limit) = changed.lowered(Field::MemoryLimit) {
            against_limit(limit, heap, spec, container).into_iter().for_each(&mut add);
        }
        match (request, heap.initial, heap.most) {
            (Some(request), Some(initial), _) if request.whole() < initial => {
                let clause = format!("the memory request of {request} is under its -Xms of {}", show(initial));
                add(Finding::skip(Skip::Heap, clause).advising("lower that first"));
            }
            (Some(request), _, Some((option @ ("-Xmx" | "maxmemory"), most))) if request.whole() < most => {
                add(Finding::note(format!(
                    "the memory request of {request} is under its {option} of {}, so it may outgrow the request",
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{build, deployment};

    #[test]
    fn the_heap_is_the_one_that_the_container_would_be_given() {
        let data = json!({"JAVA_OPTS": "-Xmx2m", "big": "-Xmx3m", "SIZE": "4mb", "redis.conf": "maxmemory 1mb\nMAXMEMORY \"5mb\"\n# maxmemory 9mb\nmaxmemory-samples 7"});
        let config_maps =
            [(("shop".into(), "options".into()), Ok(Some(build(json!({"data": data}), json!({})))))].into();
        let whole = json!([{"configMapRef": {"name": "options"}}]);
        let key =
            |key| json!([{"name": "JAVA_OPTS", "valueFrom": {"configMapKeyRef": {"name": "options", "key": key}}}]);
        let mounts = json!([{"name": "files"}]);
        for (container, expected) in [
            (json!({"env": key("JAVA_OPTS")}), Some(2 * MI)),
            (json!({"env": key("absent")}), None),
            (json!({"envFrom": whole}), Some(3 * MI)),
            (json!({"envFrom": whole, "env": [{"name": "big", "value": "-Xmx1m"}]}), Some(2 * MI)),
            (json!({"envFrom": [{"prefix": "MAVEN_", "configMapRef": {"name": "options"}}]}), None),
            (json!({"envFrom": whole, "args": ["--maxmemory", "$(SIZE)"]}), Some(4 * MI)),
            (json!({"args": ["--maxmemory", "2m"]}), Some(2_000_000)),
            (json!({"env": [{"name": "REDIS_ARGS", "value": "--maxmemory 1GB"}]}), Some(1024 * MI)),
            (json!({"args": ["--maxmemory-samples", "5"]}), None),
            (json!({"image": "redis:7", "volumeMounts": mounts}), Some(5 * MI)),
            (json!({"image": "redis:7", "volumeMounts": mounts, "args": ["--maxmemory", "1mb"]}), Some(MI)),
            (json!({"image": "redis:7"}), None),
            (json!({"image": "redis_exporter", "volumeMounts": mounts}), None),
        ] {
            let spec =
                json!({"containers": [container], "volumes": [{"name": "files", "configMap": {"name": "options"}}]});
            let workload = deployment(json!({"spec": {"template": {"spec": spec}}}));
            let own = &workload.spec().containers[0];
            let heap = Heap::of(own, &Options::of(&workload, own, &config_maps).unwrap());
            assert_eq!(heap.most.map(|(_, size)| size), expected, "{container}");
        }
    }
}
