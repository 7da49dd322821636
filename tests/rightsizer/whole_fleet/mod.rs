//! A platform team takes one reviewed workbook to two clusters and a Git repository.
//!
//! The guide's last chapter tells this story. `--nocapture` shows each command with its output.

mod manifests;
mod sheet;
mod site;

use std::path::PathBuf;

use self::sheet::{Answer, PROD, Row, STAGING};
use self::site::Site;
use crate::harness::*;

const WAVES: &str = "--clusters staging-* --clusters prod-*";

/// Every row that does not end live: its cluster and workload, the command that tells its owner, and how.
const LEFT_OVER: [[&str; 4]; 16] = [
    ["staging-1 checkout", "apply", "FAILED - ROLLED BACK OOMKilled", "recommend more memory"],
    ["staging-1 reports", "guard", "FAILED - ROLLED BACK OOMKilled", "recommend more memory"],
    ["staging-1 mailer", "apply", "SKIPPED admission", "recommend other values"],
    ["staging-1 invoices", "guard", "FAILED - ROLLED BACK OOMKilled", "recommend more memory"],
    ["prod-1 checkout", "git", "SKIPPED failed-elsewhere", "recommend other values"],
    ["prod-1 reports", "guard", "FAILED - ROLLED BACK OOMKilled", "recommend more memory"],
    ["prod-1 indexer", "apply", "SKIPPED heap", "lower that first"],
    ["prod-1 webhooks", "apply", "SKIPPED limit-range", "change the values or the LimitRange"],
    ["prod-1 fraud", "apply", "SKIPPED not-approved", "have the row approved"],
    ["prod-1 refunds", "apply", "SKIPPED not-approved", "have the row approved"],
    ["prod-1 exports", "apply", "SKIPPED no-recommendation", "fill one in"],
    ["prod-1 reviews", "apply", "SKIPPED not-approved", "have the row approved"],
    ["prod-1 coupons", "apply", "SKIPPED not-found", "remove the row"],
    ["prod-1 labels", "guard-git", "WRITTEN OOMKilled", "the old values go back in plain/prod-1/labels.yaml"],
    ["prod-1 cache", "apply", "SKIPPED downtime", "--allow downtime at a quiet time"],
    ["prod-1 metrics", "apply", "SKIPPED operator", "set the values there"],
];

struct Team<'a> {
    ns: &'a TestNamespace,
    kubeconfig: PathBuf,
}

impl Team<'_> {
    /// Runs a command, and reads the workbook that it writes.
    #[track_caller]
    fn run(&self, report: &str, arguments: &str, code: i32) -> (String, Vec<Answer>) {
        let arguments = format!("{arguments} --report {report}.xlsx");
        let ran = self.ns.tool(&arguments).env("KUBECONFIG", &self.kubeconfig).run();
        println!("$ k8s-rightsizer {arguments}\n{}{}", ran.stderr, ran.stdout);
        (ran.exits(code).stdout, sheet::answers(&self.ns.folder.path().join(format!("{report}.xlsx"))))
    }
}

fn guard_command(printed: &str) -> &str {
    printed.lines().find_map(|line| line.strip_prefix("To catch a size that fails later: k8s-rightsizer ")).unwrap()
}

/// The next day: the CronJobs run, and one pod of `reports` on each cluster meets its peak.
fn a_day_passes(staging: &Site, prod: &Site) {
    let peaking = name_of(&staging.ns.pods("reports")[0]).to_owned();
    staging.kubectl(&format!("annotate pod {peaking} gate=open"));
    [staging, prod].iter().for_each(|site| site.start_jobs());
    for row in manifests::workloads(PROD).iter().filter(|row| row.kind == "cronjob") {
        prod.report(row.name, |status| status["phase"] = json!("Succeeded"));
    }
    prod.report("reports", |status| {
        let (app, now) = (&mut status["containerStatuses"][0], format!("{:.0}", jiff::Timestamp::now()));
        let since = &app["state"]["running"]["startedAt"];
        let killed = json!({"reason": "OOMKilled", "exitCode": 137, "startedAt": since, "finishedAt": now});
        merge(
            app,
            json!({"restartCount": 1, "lastState": {"terminated": killed}, "state": {"running": {"startedAt": now}}}),
        );
    });
    staging.ns.has_restarted("reports");
    [staging, prod].iter().for_each(|site| site.finish_jobs());
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_a_reviewed_workbook_lands_on_the_whole_fleet() {
    let (ns, rows) = (TestNamespace::new(), sheet::rows());
    let second = SecondCluster::start(&ns);
    let staging = Site { cluster: STAGING, ns: &ns, kubeconfig: &ADMIN };
    let prod = Site { cluster: PROD, ns: &ns, kubeconfig: &second.kubeconfig };
    let (sites, repo) = ([&staging, &prod], Checkout::new(&ns, &manifests::repository()));
    repo.git("init");
    repo.commit();
    prod.add_nodes(2);
    manifests::install_policies(&ns);
    sites.iter().for_each(|site| site.deploy(&repo));
    sheet::write(&ns.folder.path().join("sizes.xlsx"), &ns.name);
    let contexts = [(STAGING, account("apply")), (PROD, prod.kubeconfig)];
    let team = Team { ns: &ns, kubeconfig: kubeconfig_of(&ns, &contexts) };
    assert!([STAGING, PROD].map(manifests::workloads).concat().len() >= 40);
    sites.iter().for_each(|site| site.settle(&[]));
    let watches = sites.map(Site::watch);

    let apply = format!("apply sizes.xlsx --use-limits --retarget-hpa --surge-under-pdb {WAVES}");
    let pace = "--workers 8 --post-rollout-check-sec 3";
    let (printed, applied) = team.run("apply", &format!("{apply} --mode auto --allow unverifiable {pace}"), 1);
    let (printed_by_git, written) = team.run("git", &format!("{apply} --git repo"), 0);
    repo.commit();
    println!("{}", repo.git("show --stat --format="));
    sites.iter().for_each(|site| site.sync(&repo));
    staging.settle(&[]);
    prod.settle(&["labels"]);

    a_day_passes(&staging, &prod);
    let (_, guarded) = team.run("guard", guard_command(&printed), 1);
    let (_, written_back) = team.run("guard-git", guard_command(&printed_by_git), 1);
    repo.commit();
    sites.iter().for_each(|site| site.sync(&repo));
    sites.iter().for_each(|site| site.settle(&[]));
    let (_, verified) = team.run("verify", &format!("verify sizes.xlsx --use-limits {WAVES}"), 1);

    for (site, watch) in sites.iter().zip(watches) {
        assert_eq!(site.outages(watch), [].into(), "these had no ready pod on {}", site.cluster);
    }

    let snapshots = sites.map(Site::snapshot);
    let seen = |row: &Row| &snapshots[usize::from(row.cluster == PROD)];
    let (live, others): (Vec<&Row>, Vec<&Row>) =
        rows.iter().partition(|row| row.truth != "blank" && seen(row).holds(row, row.wanted()));
    let due = rows.iter().filter(|row| row.should_land()).count();
    println!("{} of {due} approved, sound rows are live, of {} rows in all", live.len(), rows.len());
    assert!(live.iter().all(|row| row.should_land()), "a wrong or unapproved size is live");
    assert!(live.len() * 100 >= due * 95);
    let called_live = verified.iter().filter(|answer| answer.status == "LIVE").map(|answer| answer.key.clone());
    assert_eq!(Vec::from_iter(called_live), Vec::from_iter(live.iter().map(|row| row.key())));

    let edited = written.iter().filter(|answer| answer.status == "WRITTEN");
    let from_git = Vec::from_iter(rows.iter().filter(|row| row.is_from_git()).map(|row| row.name));
    assert_eq!(
        Vec::from_iter(
            edited.map(|answer| &answer.key).filter(|key| !from_git.contains(&key.split(' ').nth(1).unwrap()))
        ),
        [""; 0]
    );

    assert_eq!(Vec::from_iter(others.iter().map(|row| row.key())), LEFT_OVER.map(|[key, ..]| format!("{key} app")));
    let reports = [("apply", applied), ("git", written), ("guard", guarded), ("guard-git", written_back)];
    let mut silent = Vec::new();
    for (row, [_, command, status, advice]) in others.into_iter().zip(LEFT_OVER) {
        assert!(row.has("retired") || seen(row).holds(row, row.current()), "{} lost its old size", row.key());
        let (_, answers) = reports.iter().find(|(name, _)| *name == command).unwrap();
        let answer = answers.iter().find(|answer| answer.key == row.key()).unwrap_or_else(|| panic!("{}", row.key()));
        if answer.status != status || !answer.words.contains(advice) {
            silent.push(format!("{}: {}: {}", answer.key, answer.status, answer.words));
        }
    }
    assert!(silent.is_empty(), "these rows do not say what to do: {silent:#?}");
}
