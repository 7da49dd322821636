//! The promise: whatever happens, the report is true, and after at most one rerun every workload is either verified
//! on its new values or back on its old ones.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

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

    let first =
        Proxy::new(&space, "apply", weather(random.fork(), true)).run_until_frozen(space.applying(&rows, &flags));
    let second =
        Proxy::new(&space, "apply", weather(random.fork(), false)).carry(space.applying(&rows, &flags)).finish();
    for (index, ((short, _, is_good), original)) in FLEET.into_iter().zip(originals).enumerate() {
        let context = format!("seed {seed}, {short}:\n{}", second.stderr);
        let truths: &[&str] = if is_good {
            &["APPLIED", "UNCHANGED"]
        } else {
            &["FAILED - ROLLED BACK OOMKilled", "FAILED - ROLLED BACK ContainerExited", "SKIPPED failed-before"]
        };
        for ran in first.iter().chain([&second]) {
            assert!(
                ran.results().get(index).is_some_and(|result| truths.contains(&result.as_str())),
                "{:?}, {context}\n{}",
                ran.results(),
                ran.stderr
            );
        }
        let mut expected = original;
        if is_good {
            let requests = &mut expected["template"]["spec"]["containers"][0]["resources"]["requests"];
            merge(requests, if index == 0 { json!({"cpu": "5m", "memory": "20Mi"}) } else { json!({"cpu": "5m"}) });
        }
        let live = space.get(short);
        assert_eq!(live["spec"], expected, "{context}");
        assert_eq!(space.states(short), [if is_good { "applied" } else { "rolled-back" }], "{context}");
        assert!(
            items(&live["metadata"]["managedFields"])
                .iter()
                .all(|entry| entry["manager"] != "k8s-rightsizer" || entry["fieldsV1"]["f:spec"].is_null()),
            "{context}"
        );
        space.settled(short);
        for pod in space.pods(short.split_once('/').unwrap().1) {
            assert_eq!(
                pod["spec"]["containers"][0]["resources"], expected["template"]["spec"]["containers"][0]["resources"],
                "{context}"
            );
        }
    }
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
