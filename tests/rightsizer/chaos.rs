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

/// How a run ends.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Killed,
    Finishes,
}

/// One request in eight meets a fault. One that is to be killed is also frozen at a random write or read.
fn random_faults(mut random: fastrand::Rng, end: End) -> impl FnMut(&Request) -> Fault + Send {
    let (counts_reads, lands) = (random.u8(..4) == 0, random.bool());
    let mut left = if end == End::Finishes {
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
struct RandomPolicy {
    policy: Policy,
    target: usize,
    is_on_pods: bool,
    mutates: bool,
    /// The patch of that workload before which it arrives, counting from the first that is stored. The last possible
    /// is the dry run that ends the soak. `None` when it is there from the start.
    arrives_at: Option<u32>,
}

impl RandomPolicy {
    fn new(ns: &TestNamespace, random: &mut fastrand::Rng, in_place: bool) -> Self {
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
            true => Policy::cpu_floor(ns, resource),
            false => Policy::requiring(ns, resource, "variables.app.resources.requests.cpu != '5m'"),
        };
        let arrives_at = (random.u8(..3) > 0).then(|| random.u32(1..=if in_place { 4 } else { 2 }));
        Self { policy: policy.only(name), target, is_on_pods, mutates, arrives_at }
    }
}

/// A policy that has yet to arrive.
struct Arrival {
    policy: Policy,
    /// Of its workload.
    name: &'static str,
    path: String,
    patches_left: u32,
    has_written: bool,
}

impl Arrival {
    fn is_due_before(&mut self, request: &Request) -> bool {
        let only_returns_fields = request.body.contains("managedFields") && !request.body.contains(r#""annotations""#);
        let is_patch = request.url.starts_with(&self.path) && !only_returns_fields;
        self.has_written |= is_patch && request.is_write();
        // The soak ends with dry runs of the patch and of a pod, sent at once. No run can know of a policy that
        // arrives after the pod's, so it comes before whichever is first.
        let is_pod = request.is_dry_run() && request.body.contains(&format!(r#""generateName":"{}-""#, self.name));
        let counts = is_patch || is_pod && self.patches_left == 1;
        self.patches_left -= u32::from(counts && self.has_written);
        self.patches_left == 0
    }
}

/// Returns whether the first run was killed.
fn round(seed: u64) -> bool {
    let (ns, mut random, in_place) = (TestNamespace::new(), fastrand::Rng::with_seed(seed), seed % 2 == 1);
    let failing =
        |manifest: Manifest| if in_place { manifest.crashes_at_200mi() } else { manifest.serving().needs_40mi() };
    ns.start([
        deployment("good").replicas(2),
        stateful_set("sound"),
        failing(deployment("bad")),
        failing(stateful_set("unsound")),
    ]);
    let originals = FLEET.map(|(short, ..)| ns.get(short)["spec"].clone());
    let bad_values = if in_place { "5m keep keep 200Mi" } else { "5m keep keep 20Mi" };
    let rows =
        FLEET.map(|(short, values, is_good)| format!("{short} app {}", if is_good { values } else { bad_values }));
    // Only a pod that is resized in place is ready before it fails, so only that needs a soak long enough to see it.
    let flags = format!(
        "--workers {} {}",
        random.u8(2..5),
        if in_place { "--mode auto --post-rollout-check-sec 10" } else { "--post-rollout-check-sec 1" }
    );

    // Three seeds in four have a policy.
    let random_policy = (seed % 8 < 6).then(|| RandomPolicy::new(&ns, &mut random, in_place));
    let waiting = Arc::new(Mutex::new(None));
    match &random_policy {
        Some(RandomPolicy { policy, target, arrives_at: Some(patch), .. }) => {
            let short = FLEET[*target].0;
            *waiting.lock().unwrap() = Some(Arrival {
                policy: policy.clone(),
                name: short.split_once('/').unwrap().1,
                path: format!("{}?", ns.path(short)),
                patches_left: *patch,
                has_written: false,
            })
        }
        Some(RandomPolicy { policy, .. }) => drop(policy.clone().install()),
        None => {}
    }
    let mut proxy = |end: End| {
        let (mut random_faults, waiting) = (random_faults(random.fork(), end), waiting.clone());
        Proxy::new(&ns, "apply", move |request| {
            let mut waiting = waiting.lock().unwrap();
            waiting.take_if(|arrival| arrival.is_due_before(request)).map(|arrival| arrival.policy.install());
            random_faults(request)
        })
    };
    let first = proxy(End::Killed).run_until_frozen(ns.applying(&rows, &flags));
    let second = proxy(End::Finishes).spawn(ns.applying(&rows, &flags)).finish();
    for (index, ((short, _, is_good), original)) in FLEET.into_iter().zip(originals).enumerate() {
        let context = format!("seed {seed}, {short}:\n{}", second.stderr);
        let policy = random_policy.as_ref().filter(|random_policy| random_policy.target == index);
        let is_applied = ns.states(short).last().is_some_and(|state| state == "applied");
        // A rollout whose pods are given 8m is healthy, and stands.
        let may_stand = policy.is_none_or(|random_policy| {
            random_policy.is_on_pods && random_policy.mutates && random_policy.arrives_at.is_some() && !in_place
        });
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
        let live = ns.get(short);
        assert_eq!(live["spec"], expected, "{context}");
        let states = ns.states(short);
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
        ns.settled(short);
        for pod in ns.pods(short.split_once('/').unwrap().1) {
            let mut resources = pod["spec"]["containers"][0]["resources"].clone();
            if policy.is_some() && is_applied && cpu_of(&pod) == "8m" {
                resources["requests"]["cpu"] = "5m".into();
            }
            assert_eq!(resources, expected["template"]["spec"]["containers"][0]["resources"], "{context}");
        }
    }
    ns.replaces_a_pod(
        FLEET[random_policy.map_or_else(|| random.usize(..FLEET.len()), |random_policy| random_policy.target)].0,
    );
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
