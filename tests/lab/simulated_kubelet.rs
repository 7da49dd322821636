//! Registers nodes and plays their kubelet, for scale and for machines where the real node cannot start.
//!
//! Usage: `simulated-kubelet NODES`, with `KUBECONFIG` naming a throwaway control plane. No container runs: a pod is
//! ready at once, unless its command allocates `bs=<N>M` under a lower memory limit, which shows as an OOM kill.

use std::error::Error;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use k8s_rightsizer::model::{MI, Quantity};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

const BOUND: &str = "spec.nodeName!=";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = std::env::args().nth(1).ok_or("usage: simulated-kubelet NODES")?.parse()?;
    let kubeconfig = Kubeconfig::from_env()?.ok_or("KUBECONFIG must name a throwaway cluster")?;
    let client = Client::try_from(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)?;
    for index in 0..count {
        let size = json!({"cpu": "32", "memory": "128Gi", "pods": "250"});
        let node = json!({
            "metadata": {"name": format!("simulated-{index}"), "labels": {"kubernetes.io/os": "linux"}},
            "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now()}]},
        });
        Api::<Node>::all(client.clone()).create(&Default::default(), &serde_json::from_value(node)?).await?;
    }
    let all = Api::<Pod>::all(client.clone());
    loop {
        let listed = all.list(&ListParams::default().fields(BOUND)).await?;
        let events = all
            .watch(&WatchParams::default().fields(BOUND), &listed.metadata.resource_version.unwrap_or_default())
            .await?;
        let changed = events.into_stream().filter_map(async |event| match event {
            Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => Some(pod),
            _ => None,
        });
        let pods = futures::stream::iter(listed.items).chain(changed);
        pods.for_each_concurrent(32, async |pod| {
            if let Err(error) = play(&client, &pod).await {
                eprintln!("simulated-kubelet: {}: {error}", pod.name_any());
            }
        })
        .await;
    }
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

async fn play(client: &Client, pod: &Pod) -> kube::Result<()> {
    let (pods, name) = (Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default()), pod.name_any());
    let containers = pod.spec.as_ref().map_or(&[][..], |spec| &spec.containers);
    let reported = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let result = if pod.metadata.deletion_timestamp.is_some() {
        let preconditions = kube::api::Preconditions { uid: pod.uid(), resource_version: None };
        pods.delete(&name, &DeleteParams::default().grace_period(0).preconditions(preconditions)).await.map(drop)
    } else if reported.map(|status| &status.resources).ne(containers.iter().map(|container| &container.resources)) {
        let ready = if containers.iter().any(runs_out_of_memory) { "False" } else { "True" };
        let conditions = ["Initialized", "ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": ready, "lastTransitionTime": now()}));
        let statuses: Vec<Value> = containers.iter().map(status).collect();
        let patch = json!({"status": {"phase": "Running", "startTime": now(), "conditions": conditions, "containerStatuses": statuses}});
        pods.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
    } else {
        Ok(())
    };
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        other => other,
    }
}

fn runs_out_of_memory(container: &Container) -> bool {
    let command = container.command.iter().flatten().cloned().collect::<Vec<_>>().join(" ");
    let needed = command.split_once("bs=").and_then(|(_, rest)| rest.split_once('M')?.0.parse::<i128>().ok());
    let limit = container
        .resources
        .as_ref()
        .and_then(|resources| Quantity::parse(&resources.limits.as_ref()?.get("memory")?.0));
    needed.zip(limit).is_some_and(|(needed, limit)| limit.whole() < needed * MI)
}

fn status(container: &Container) -> Value {
    let is_killed = runs_out_of_memory(container);
    let state = match is_killed {
        true => json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": now()}}),
        false => json!({"running": {"startedAt": now()}}),
    };
    json!({"name": container.name, "image": container.image, "imageID": "", "ready": !is_killed, "started": !is_killed, "restartCount": 0, "state": state, "resources": container.resources})
}
