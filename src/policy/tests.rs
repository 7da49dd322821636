use proptest::option::of as maybe;
use proptest::prelude::*;

use super::*;
use crate::model::{Outcome, Resources};
use crate::testing::seeded;

/// `CPU-REQUEST CPU-LIMIT MEMORY-REQUEST MEMORY-LIMIT`, with `-` for a value that is left out.
fn edits(text: &str) -> Edits {
    let given = Field::ALL.into_iter().zip(text.split(' ')).filter(|(_, value)| *value != "-");
    given.map(|(field, value)| (field, Quantity::parse(value))).collect()
}

#[test]
fn policies_apply_in_order() {
    let none = Policies::default();
    let headroom = Policies { headroom_percent: 10.0, ..none };
    let floors = Policies { min_cpu: Quantity::parse("50m"), min_memory: Quantity::parse("64Mi"), ..none };
    let steps = Policies { max_decrease_percent: Some(25.0), ..none };
    let with = |limits, policies| Policies { limits, ..policies };
    let all = Policies { headroom_percent: 10.0, max_decrease_percent: Some(25.0), limits: Limits::Ratio, ..floors };
    for (name, policies, live, asked, expected) in [
        ("none", none, "100m 200m", "10m", "10m"),
        ("headroom is exact", headroom, "1", "100m - 100Mi", "110m - 110Mi"),
        ("headroom rounds up", headroom, "1", "15m - 15Mi unset", "17m - 17Mi unset"),
        ("a floor", floors, "100m - 1Gi", "10m - 1Mi", "50m - 64Mi"),
        ("a floor above the live value", floors, "20m", "10m", "20m"),
        ("growth under a floor", floors, "10m", "20m", "20m"),
        ("a first limit under a floor", with(Limits::Sheet, floors), "10m unset", "- 20m", "- 50m"),
        ("a first request under a floor", floors, "unset unset", "10m", "10m"),
        ("a removed request", floors, "100m unset", "unset", "50m"),
        ("a step", steps, "100m - 100Mi", "10m - 90Mi", "75m - 90Mi"),
        ("a step from a request that follows its limit", steps, "unset 400m", "10m", "300m"),
        ("a step that rounds to nothing", steps, "3m", "1m", "3m"),
        ("growth has no cap", steps, "100m", "900m", "900m"),
        ("a first limit waits for its request", with(Limits::Sheet, steps), "100m unset", "10m 20m", "75m 75m"),
        ("an unknown live value", steps, "-", "10m", "10m"),
        ("raise", with(Limits::Raise, none), "100m 200m 1Gi 2Gi", "300m - 2Gi", "300m 300m 2Gi"),
        ("raise without a limit", with(Limits::Raise, none), "100m unset", "300m", "300m"),
        ("ratio", with(Limits::Ratio, none), "100m 200m 1Gi 1Gi", "30m - 100M", "30m 60m 100M 100M"),
        ("ratio at the target", with(Limits::Ratio, none), "- - 100M 150M", "- - 100M", "- - 100M"),
        ("all of them", all, "100m 400m 80Mi 160Mi", "10m - 10Mi", "75m 300m 64Mi 128Mi"),
    ] {
        assert_eq!(policies.adjust(&edits(asked), &edits(live)).target, edits(expected), "{name}");
    }
}

#[test]
fn a_note_names_each_policy_and_the_way_still_to_go() {
    let policies = Policies {
        headroom_percent: 20.0,
        min_cpu: Quantity::parse("50m"),
        max_decrease_percent: Some(25.0),
        limits: Limits::Ratio,
        ..Policies::default()
    };
    let outcome = policies.report(policies.adjust(&edits("10m"), &edits("100m 200m")), Outcome::default());
    assert_eq!(
        Vec::from_iter(outcome.notes.iter().map(|note| note.text.as_str())),
        [
            "The sheet asks for a CPU request of 10m; --headroom 20% makes it 12m, --min-cpu 50m makes it 50m and \
             --max-decrease 25% makes it 75m, which leaves 25m to go in 2 more runs.",
            "The CPU limit is 200m; --limits ratio makes it 150m."
        ]
    );
}

fn quantity(resource: Resource) -> impl Strategy<Value = Quantity> {
    (1_i128..3000).prop_map(move |size| match resource {
        Resource::Cpu => Quantity::millicores(size),
        Resource::Memory => Quantity::bytes(size * 700_001),
    })
}

/// With no request above its limit.
fn resources() -> impl Strategy<Value = Resources> {
    let pair = |resource| (maybe(quantity(resource)), maybe(quantity(resource)));
    (pair(Resource::Cpu), pair(Resource::Memory)).prop_map(|(cpu, memory)| {
        let mut resources = Resources::default();
        for (resource, (request, limit)) in Resource::ALL.into_iter().zip([cpu, memory]) {
            (resources[resource.request()], resources[resource.limit()]) =
                (request, limit.map(|limit| limit.max(request.unwrap_or(limit))));
        }
        resources
    })
}

fn policies() -> impl Strategy<Value = Policies> {
    let floors = (maybe(quantity(Resource::Cpu)), maybe(quantity(Resource::Memory)));
    let limits = prop::sample::select(Limits::value_variants());
    (maybe(0.0..200.0), floors, maybe(1.0..100.0), limits).prop_map(
        |(headroom, (min_cpu, min_memory), max_decrease_percent, limits)| Policies {
            headroom_percent: headroom.unwrap_or(0.0),
            min_cpu,
            min_memory,
            max_decrease_percent,
            limits,
        },
    )
}

/// What the reader takes from a sheet under these policies.
fn as_read(sheet: Resources, policies: &Policies) -> Edits {
    let is_read = |field: Field| !field.is_limit() || policies.limits.fields().contains(&field);
    sheet.to_edits().iter().filter(|(field, value)| is_read(*field) && value.is_some()).collect()
}

proptest! {
    #![proptest_config(seeded(5000))]

    /// Where the limit is not a policy's to set, the `above-limit` check skips the row.
    #[test]
    fn no_request_lands_above_a_limit_that_a_policy_sets(live in resources(), sheet in resources(), policies in policies()) {
        let target = policies.adjust(&as_read(sheet, &policies), &live.to_edits()).target;
        let after = live.with(&target);
        for resource in Resource::ALL {
            let (request, limit) = (resource.request(), resource.limit());
            let sets_limit = target.get(limit).is_some() || matches!(policies.limits, Limits::Raise | Limits::Ratio);
            if sets_limit && target.get(request).is_some() && after[limit].is_some() {
                prop_assert!(after[request] <= after[limit], "{after:?}");
            }
        }
    }

    #[test]
    fn a_floor_or_a_step_never_turns_a_cut_into_growth(live in resources(), sheet in resources(), policies in policies()) {
        let asked = as_read(sheet, &policies);
        let plain = Policies { min_cpu: None, min_memory: None, max_decrease_percent: None, ..policies };
        let [without, with] = [plain, policies].map(|policies| live.with(&policies.adjust(&asked, &live.to_edits()).target));
        for field in Field::ALL {
            if let (Some(before), Some(cut)) = (live.defaulted()[field], without.defaulted()[field]) && cut <= before && without[field].is_some() {
                prop_assert!((Some(cut)..=Some(before)).contains(&with[field]), "{field:?} {with:?}");
            }
        }
    }

    #[test]
    fn no_step_is_larger_than_the_cap(live in resources(), sheet in resources(), policies in policies()) {
        let after = live.with(&policies.adjust(&as_read(sheet, &policies), &live.to_edits()).target);
        for field in Field::ALL {
            if let (Some(before), Some(after), Some(cap)) = (live[field], after[field], policies.max_decrease_percent) {
                prop_assert!(after.milli() as f64 >= before.milli() as f64 * (0.9999 - cap / 100.0), "{field:?}");
            }
        }
    }

    #[test]
    fn ratio_keeps_the_qos_class_and_a_second_run_changes_nothing(live in resources(), sheet in resources(), policies in policies()) {
        let policies = Policies { max_decrease_percent: None, ..policies };
        let asked = as_read(sheet, &policies);
        let after = live.with(&policies.adjust(&asked, &live.to_edits()).target);
        for resource in Resource::ALL.into_iter().filter(|resource| policies.limits == Limits::Ratio && live[resource.limit()].is_some()) {
            let is_guaranteed = |sizes: Resources| sizes.defaulted()[resource.request()] == sizes[resource.limit()];
            prop_assert_eq!(is_guaranteed(after), is_guaranteed(live));
        }
        prop_assert!(after.holds(&policies.adjust(&asked, &after.to_edits()).target), "{after:?}");
    }
}
