use super::*;
use crate::model::{Amount, GI, Skip};

/// Rows 2 to 13 are applied and 14 to 25 skipped, each freeing as many cores as its number. Two more go wrong.
fn summary(title: &str, prices: Option<Prices>) -> Vec<String> {
    let team = |number: usize| ["Payments", "search", "payments", ""][number % 4];
    let rows = (2..28).map(|number| format!("shop,Deployment,w{number},app,10m,64Mi,{}\n", team(number)));
    let csv = format!("{},{title}\n{}", HEADER.join(","), rows.collect::<String>());
    let outcome = |row: &Row| {
        let outcome = match row.number {
            ..14 => Outcome::new(Status::Applied, "cut"),
            25 => Outcome::skipped(Skip::Quota, "no room"),
            14..25 => Outcome { could_resize_in_place: true, ..Outcome::skipped(Skip::Recreate, "it would be down") },
            26 => Outcome::new(Status::Invalid, "a typo"),
            _ => Outcome::new(Status::RollbackIncomplete, "stuck"),
        };
        Outcome { frees: Amount { cpu: i128::from(row.number) * 1000, memory: 1000 * GI }, ..outcome }
    };
    lines(&run(csv.as_bytes(), prices, outcome).bytes, "Summary")
}

fn under<'a>(lines: &'a [String], heading: &str) -> &'a [String] {
    &lines[lines.iter().position(|line| line.starts_with(heading)).unwrap() + 1..]
}

#[test]
fn it_leads_with_savings_problems_wins_and_cures() {
    let lines = summary("Team", Some(Prices { cpu: 1.0, memory: 0.0 }));
    assert_eq!(
        lines[2..8],
        [
            "Saved|12|90|12|65700",
            "Held back|12|234|12|170820",
            "Needs a person|2",
            "What needs a person|Row|Status|Why",
            "shop/w27, app|27|FAILED - ROLLBACK INCOMPLETE|Stuck.",
            "shop/w26, app (payments)|26|INVALID|A typo.",
        ]
    );
    let wins = under(&lines, "Largest wins");
    assert_eq!(wins[0], "shop/w13, app (search)|13|13|1|9490|Cut.");
    assert!(wins[9].starts_with("shop/w4,") && wins[10].starts_with("Largest held back"));
    let held = under(&lines, "Largest held back");
    assert!(held[0].ends_with("|25|25|1|18250|quota: No room.|Raise the quota, or run with --allow quota"));
    assert!(held[1].ends_with("|Run with --mode auto, or else --resize-on-recreate"));
    assert!(held[9].starts_with("shop/w16,") && held[10].starts_with("Saved, by Team"));
}

#[test]
fn it_groups_by_a_team_or_owner_column_and_by_no_other() {
    for title in ["Team", "service owner"] {
        let lines = summary(title, None);
        mentions(&lines[2], &["--cpu-price"]);
        assert_eq!(
            under(&lines, &format!("Saved, by {title}"))[..3],
            [
                "payments|6|42|6|6 rows: 114.000 cores and 6.000 GiB|1 row",
                "search|3|27|3|3 rows: 63.000 cores and 3.000 GiB",
                "(blank)|3|21|3|3 rows: 57.000 cores and 3.000 GiB|1 row",
            ]
        );
    }
    for title in ["Ticket", "Owner Kind"] {
        assert!(!summary(title, None).concat().contains("search"));
    }
}
