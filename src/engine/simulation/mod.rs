//! Drives the state machine through seeded orderings of crashes, lost answers, stale views and other people's edits,
//! against a model of a cluster. The model is only as true as we made it, so the tests on a real cluster stay.

mod api;
mod canary;
mod controllers;
mod guarantees;
mod run;
mod scenario;
mod world;

use std::collections::BTreeMap;

use self::api::Defect;
use self::run::simulate;
use self::scenario::Scenario;
use crate::kinds::Kind;

const ORDERINGS: u64 = 10_000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// `SIMULATION_SEEDS` runs more, and `SIMULATION_SEED` runs one and prints each of its steps.
#[test]
fn the_guarantees_hold_in_every_ordering() {
    let seeds = match setting("SIMULATION_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SIMULATION_SEEDS").unwrap_or(ORDERINGS),
    };
    let is_traced = seeds.end - seeds.start == 1;
    let run_one = |seed| {
        let scenario = Scenario { is_traced, ..Scenario::draw(seed) };
        let verdicts = simulate(&scenario).map_err(|violation| format!("seed {seed}: {violation}"))?;
        Ok(verdicts.into_iter().map(move |(method, verdict)| format!("{} {method} {verdict}", scenario.kind)))
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share| {
        let (mut seen, mut violations) = (BTreeMap::<String, u64>::new(), Vec::<String>::new());
        for result in seeds.clone().skip(share).step_by(threads).map(run_one) {
            match result {
                Ok(verdicts) => verdicts.for_each(|verdict| *seen.entry(verdict).or_default() += 1),
                Err(violation) => violations.push(violation),
            }
        }
        (seen, violations)
    };
    let (mut seen, mut violations) = (BTreeMap::<String, u64>::new(), Vec::new());
    std::thread::scope(|scope| {
        for thread in Vec::from_iter((0..threads).map(|share| scope.spawn(move || run_share(share)))) {
            let (counts, found) = thread.join().unwrap();
            counts.into_iter().for_each(|(verdict, count)| *seen.entry(verdict).or_default() += count);
            violations.extend(found);
        }
    });
    println!("{} orderings, {} violations, and these verdicts: {seen:#?}", seeds.end - seeds.start, violations.len());
    assert!(violations.is_empty(), "{:#?}", &violations[..violations.len().min(30)]);
    for expected in verdicts_to_reach().filter(|_| !is_traced) {
        assert!(seen.contains_key(&expected), "no ordering ended as {expected}");
    }
}

/// So that a model in which nothing happens cannot pass.
fn verdicts_to_reach() -> impl Iterator<Item = String> {
    Kind::ALL.into_iter().flat_map(|kind| {
        let methods = ["rollout"].into_iter().chain(kind.in_place.as_ref().map(|_| "in-place"));
        let verdicts = match kind.rollout {
            Some(_) => &["applied", "rolled back", "superseded", "unfinished", "killed"][..],
            None => &["unwatched", "killed"],
        };
        // A limit is never lowered in place.
        let late = kind.rollout.as_ref().map(|_| format!("{kind} rollout rolled back late"));
        methods
            .flat_map(move |method| verdicts.iter().map(move |verdict| format!("{kind} {method} {verdict}")))
            .chain(late)
    })
}

#[test]
fn a_broken_machine_is_caught() {
    for (defect, violated) in [
        (Defect::OmitsTheHold, "an in-place resize replaced a pod"),
        (Defect::RollsBackOverOtherValues, "overwrote someone else's value"),
        (Defect::SkipsTheSoak, "applied a size that fails"),
        (Defect::LeavesHoldUnrecorded, "held with no record"),
    ] {
        let violation = |seed| simulate(&Scenario { defect: Some(defect), ..Scenario::draw(seed) }).err();
        assert!(
            (0..ORDERINGS).filter_map(violation).any(|found| found.contains(violated)),
            "{defect:?} was not caught"
        );
    }
}
