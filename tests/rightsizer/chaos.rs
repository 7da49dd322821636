//! The promise: whatever happens, the report is true, and after at most one rerun every workload is either verified
//! on its new values or back on its old ones, and can still make a pod.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::harness::proxy::{Fault, Proxy, Request};
use crate::harness::*;

const FLEET: [(&str, &str, bool); 4] = [
    ("deploy/good", "5m 20Mi", true),
    ("sts/sound", "5m keep", true),
    ("deploy/bad", "", false),
    ("sts/unsound", "", false),
];
const AT_ONCE: usize = 4;

/// One request in eight meets a fault. With `dies`, the process is also killed at a random write or read.
fn weather(mut random: fastrand::Rng, dies: bool) -> impl FnMut(&Request) -> Fault + Send {
    let (counts_reads, lands) = (random.u8(..4) == 0, random.bool());
    let mut left = if !dies {
        u32::MAX
    } else if counts_reads {
        random.u32(1..200)
    } else {
        random.u32(1..36)
    };
    move |request| {
        if counts_reads || request.is_write() {
            left = left.saturating_sub(1);
        }
        match random.u8(..56) {
            _ if left == 0 => Fault::Freeze { lands },
            0 => Fault::Status(429),
            1 => Fault::Status(500),
            2 => Fault::Status(401),
            3 => Fault::Cut,
            4 | 5 => Fault::LoseAnswer,
            6 if request.is_watch() => Fault::ExpiredWatch,
            6 if request.method == "PATCH" => Fault::Status(409),
            _ => Fault::None,
        }
    }
}

/// A policy against the CPU request of 5m, for one of the workloads or its pods.
struct Drawn {
    policy: Policy,
    target: usize,
    is_on_pods: bool,
    mutates: bool,
    /// The patch of that workload before which it arrives, counting from the first that is stored. The last possible
    /// is the dry run that ends the soak. `None` when it is there from the start.
    arrives_at: Option<u32>,
}

impl Drawn {
    fn new(space: &Space, random: &mut fastrand::Rng, in_place: bool) -> Self {
        let (target, is_on_pods, mutates) = (random.usize(..FLEET.len()), random.bool(), random.bool());
        let (kind, name) = FLEET[target].0.split_once('/').unwrap();
        let resource = if is_on_pods {
            "pods"
        } else if kind == "sts" {
            "statefulsets"
        } else {
            "deployments"
        };
        let policy = match mutates {
            true => Policy::cpu_floor(space, resource),
            false => Policy::requiring(space, resource, "variables.app.resources.requests.cpu != '5m'"),
        };
        let arrives_at = (random.u8(..3) > 0).then(|| random.u32(1..=if in_place { 4 } else { 2 }));
        Self { policy: policy.only(name), target, is_on_pods, mutates, arrives_at }
    }
}

/// Returns whether the first run was killed.
fn round(seed: u64) -> bool {
    let (space, mut random, in_place) = (Space::new(), fastrand::Rng::with_seed(seed), seed % 2 == 1);
    let doomed = |manifest: Manifest| if in_place { manifest.fragile() } else { manifest.serving().hungry() };
    space.start([
        deployment("good").replicas(2),
        stateful_set("sound"),
        doomed(deployment("bad")),
        doomed(stateful_set("unsound")),
    ]);
    let originals = FLEET.map(|(short, ..)| space.get(short)["spec"].clone());
    let poison = if in_place { "5m keep keep 200Mi" } else { "5m keep keep 20Mi" };
    let rows = FLEET.map(|(short, values, is_good)| format!("{short} app {}", if is_good { values } else { poison }));
    // Only a pod that is resized in place is ready before it fails, so only that needs a soak long enough to see it.
    let flags = format!(
        "--workers {} {}",
        random.u8(2..5),
        if in_place { "--mode auto --post-rollout-check-sec 10" } else { "--post-rollout-check-sec 1" }
    );

    // Three seeds in four have a policy.
    let drawn = (seed % 8 < 6).then(|| Drawn::new(&space, &mut random, in_place));
    let waiting = Arc::new(Mutex::new(None));
    match &drawn {
        Some(Drawn { policy, arrives_at: Some(write), .. }) => {
            *waiting.lock().unwrap() = Some((policy.clone(), *write, false))
        }
        Some(Drawn { policy, .. }) => drop(policy.clone().install()),
        None => {}
    }
    let mut proxy = |dies: bool| {
        let (mut weather, waiting) = (weather(random.fork(), dies), waiting.clone());
        let path = format!("{}?", space.path(FLEET[drawn.as_ref().map_or(0, |drawn| drawn.target)].0));
        Proxy::new(&space, "apply", move |request| {
            let is_due = |(_, patches, has_written): &mut (Policy, u32, bool)| {
                let is_patch = request.url.starts_with(&path) && !request.body.contains("managedFields");
                *has_written |= is_patch && request.is_write();
                *patches -= u32::from(is_patch && *has_written);
                *patches == 0
            };
            waiting.lock().unwrap().take_if(is_due).map(|(policy, ..)| policy.install());
            weather(request)
        })
    };
    let first = proxy(true).run_until_frozen(space.applying(&rows, &flags));
    let second = proxy(false).carry(space.applying(&rows, &flags)).finish();
    for (index, ((short, _, is_good), original)) in FLEET.into_iter().zip(originals).enumerate() {
        let context = format!("seed {seed}, {short}:\n{}", second.stderr);
        let policy = drawn.as_ref().filter(|drawn| drawn.target == index);
        let is_applied = space.states(short).last().is_some_and(|state| state == "applied");
        // A rollout whose pods are given 8m is healthy, and stands.
        let may_stand =
            policy.is_none_or(|drawn| drawn.is_on_pods && drawn.mutates && drawn.arrives_at.is_some() && !in_place);
        assert!(
            if policy.is_some() { !is_applied || is_good && may_stand } else { is_applied == is_good },
            "{context}"
        );
        let mut truths = match is_applied {
            true => vec!["APPLIED", "UNCHANGED"],
            false if is_good => Vec::new(),
            false => {
                vec!["FAILED - ROLLED BACK OOMKilled", "FAILED - ROLLED BACK ContainerExited", "SKIPPED failed-before"]
            }
        };
        if policy.is_some() && !is_applied {
            truths.extend(["SKIPPED admission", "SKIPPED failed-before", "FAILED"]);
            truths.extend(["FAILED - ROLLED BACK ResizeRefused", "FAILED - ROLLED BACK FailedCreate"]);
        }
        for ran in first.iter().chain([&second]) {
            assert!(
                ran.results().get(index).is_some_and(|result| truths.contains(&result.as_str())),
                "{:?}, {context}\n{}",
                ran.results(),
                ran.stderr
            );
        }
        let mut expected = original;
        if is_applied {
            let requests = &mut expected["template"]["spec"]["containers"][0]["resources"]["requests"];
            merge(requests, if index == 0 { json!({"cpu": "5m", "memory": "20Mi"}) } else { json!({"cpu": "5m"}) });
        }
        let live = space.get(short);
        assert_eq!(live["spec"], expected, "{context}");
        let states = space.states(short);
        assert!(
            states == [if is_applied { "applied" } else { "rolled-back" }] || policy.is_some() && states.is_empty(),
            "{states:?}, {context}"
        );
        assert!(
            items(&live["metadata"]["managedFields"])
                .iter()
                .all(|entry| entry["manager"] != "k8s-rightsizer" || entry["fieldsV1"]["f:spec"].is_null()),
            "{context}"
        );
        space.settled(short);
        for pod in space.pods(short.split_once('/').unwrap().1) {
            let mut resources = pod["spec"]["containers"][0]["resources"].clone();
            if policy.is_some() && is_applied && cpu_of(&pod) == "8m" {
                resources["requests"]["cpu"] = "5m".into();
            }
            assert_eq!(resources, expected["template"]["spec"]["containers"][0]["resources"], "{context}");
        }
    }
    space.replaces_a_pod(FLEET[drawn.map_or_else(|| random.usize(..FLEET.len()), |drawn| drawn.target)].0);
    first.is_none()
}

#[test]
#[ignore = "needs a cluster"]
fn the_promise_holds_under_faults_and_kills() {
    let seeds: u64 = std::env::var("CHAOS_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let (next, killed, violated) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE.min(seeds as usize / 2).max(1) {
            scope.spawn(|| {
                for seed in std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|seed| *seed < seeds) {
                    match std::panic::catch_unwind(|| round(seed)) {
                        Ok(was_killed) => killed.fetch_add(was_killed.into(), SeqCst),
                        Err(_) => violated.fetch_add(1, SeqCst),
                    };
                }
            });
        }
    });
    println!("{seeds} seeds, {killed:?} killed part-way, {violated:?} violations");
    assert_eq!(violated.into_inner(), 0);
}
