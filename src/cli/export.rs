use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::fleet::{Fleet, FleetFlags};
use super::{Exit, Refusal, Session};
use crate::cluster::{Api, Cluster};
use crate::input::Source;
use crate::input::layout::Entry;
use crate::kinds::Workload;
use crate::model::{Field, Quantity, Resource, words};
use crate::objects::{Container, Vpa};
use crate::plan::lookup;
use crate::report::workbook::{self, Destination, Replace};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  k8s-rightsizer export sizes.xlsx -n shop")]
pub struct Args {
    /// The workbook to write; an existing one is replaced only with --yes
    #[arg(value_name = "FILE.xlsx")]
    file: PathBuf,
    #[command(flatten)]
    fleet: FleetFlags,
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let path = args.file.display();
    let refuse = |why: String| Refusal(format!("cannot write {path}: {why}"));
    if args.file.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("xlsx")) {
        return Err(refuse("its name must end in .xlsx".into()));
    }
    let replace = if session.global.yes { Replace::Anything } else { Replace::Nothing };
    let destination =
        Destination::prove(args.file.clone(), None, replace).map_err(|error| refuse(error.to_string()))?;
    let (mut fleet, namespaces) = (Fleet::of_contexts(session, &args.fleet).await?, &session.global.namespaces);
    let found = fleet.on_each(async |_, cluster, _| entries_of(cluster, namespaces).await).await?;
    // Two contexts may reach one cluster.
    let mut seen = HashSet::new();
    let each_once = found.into_iter().flatten().flatten().filter(|(uid, _)| seen.insert(uid.clone()));
    let entries: Vec<Entry> = each_once.flat_map(|(_, entries)| entries).collect();
    let workloads = seen.len();
    if entries.is_empty() {
        return Err(refuse(format!(
            "there are no workloads in {}",
            if namespaces.is_empty() { fleet.describe() } else { words::list(namespaces) }
        )));
    }
    let bytes = workbook::build(&Source::of(&entries), None).map_err(|error| refuse(error.to_string()))?.bytes;
    destination.write(&bytes).map_err(|error| refuse(error.to_string()))?;
    let advised = entries.iter().filter(|entry| entry.recommended.iter().any(|cell| cell != "keep")).count();
    let printed = match session.is_json() {
        true => session.print_json(
            &json!({"file": path.to_string(), "rows": entries.len(), "workloads": workloads, "fromVpa": advised}),
        ),
        false => session.print(|out| {
            let (containers, workloads) =
                (words::count(entries.len(), "container"), words::count(workloads, "workload"));
            writeln!(out, "Wrote {containers} of {workloads} to {path}, {advised} with a VPA recommendation.")
        }),
    };
    Ok(printed.max(fleet.has_trouble().into()))
}

/// For each workload its UID, and an entry for each of its containers.
async fn entries_of(cluster: &Cluster, namespaces: &[String]) -> Result<Vec<(String, Vec<Entry>)>, Refusal> {
    let vpas = async {
        let is_served = cluster.has_group(Api::VPAS.group);
        if is_served { cluster.list_in::<Vpa>(&Api::VPAS.everywhere(), namespaces).await } else { Ok(Vec::new()) }
    };
    let (workloads, vpas) = tokio::try_join!(lookup::everything(cluster, namespaces), vpas)?;
    let mut by_namespace: HashMap<&str, Vec<&Arc<Vpa>>> = HashMap::new();
    vpas.iter().for_each(|vpa| by_namespace.entry(&vpa.metadata.namespace).or_default().push(vpa));
    let environment = cluster.identity().context.as_deref().unwrap_or_default();
    let mut entries = Vec::new();
    for workload in &workloads {
        let reference = workload.reference();
        let own: Vec<&Vpa> = by_namespace
            .get(reference.namespace.as_str())
            .into_iter()
            .flatten()
            .filter(|vpa| vpa.targets(&reference))
            .map(|vpa| vpa.as_ref())
            .collect();
        let of_containers = workload.spec().all_containers().map(|one| entry(environment, workload, one, &own));
        entries.push((workload.metadata.uid.clone(), of_containers.collect()));
    }
    Ok(entries)
}

fn entry(environment: &str, workload: &Workload, container: &Container, vpas: &[&Vpa]) -> Entry {
    let recommended = |field: Field| {
        let resource = field.resource();
        let advice =
            vpas.iter().find_map(|vpa| vpa.recommends(&container.name, resource)).filter(|_| !field.is_limit());
        let whole =
            advice.map(|value| if resource == Resource::Memory { Quantity::bytes(value.whole()) } else { value });
        whole.map_or_else(|| "keep".to_owned(), |value| Entry::spell(Some(value), resource))
    };
    let meta = &workload.metadata;
    Entry {
        identity: [environment, &meta.namespace, workload.kind.name(), workload.name(), &container.name]
            .map(str::to_owned),
        replicas: workload.kind.rollout.is_some().then_some(workload.replicas),
        current: Field::ALL.map(|field| Entry::spell(container.resources.sizes[field], field.resource())),
        recommended: Field::ALL.map(recommended),
        comment: String::new(),
    }
}
