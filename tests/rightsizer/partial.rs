//! Sheets that leave something out: a value, a resource, a kind or a container.

use crate::files::{HEADER, reading, validate};
use crate::harness::*;

const NONE: &str = "SKIPPED no-recommendation";

#[test]
fn a_blank_leaves_its_value_alone_and_a_row_of_blanks_is_skipped() {
    let rows = ["a,app,,8Mi,", "b,app,5m,—,", "c,app,keep,,", "d,app,,,", "e,app,?,n/a,?", "f,app,,,1Gi"];
    let file = format!("{HEADER},Mem Limit New\n{}", rows.map(|row| format!("shop,deploy,{row}\n")).concat());
    let ran = validate(&file, "").expect(&["VALID", "VALID", "VALID", NONE, NONE, NONE]).exits(0);
    assert_eq!(reading(&ran)[..2], ["shop Deployment a app VALID - - 8Mi -", "shop Deployment b app VALID 5m - - -"]);
    ran.row_says(5, &["--use-limits"]);
    assert_eq!(reading(&validate(&file, "--use-limits"))[5], "shop Deployment f app VALID - - - 1Gi");

    let krr = "Namespace,Name,Pods,Old Pods,Type,Container,CPU Requests,CPU Limits,Memory Requests,Memory Limits\n\
        shop,idle,0,0,Deployment,app,100m -> ?,unset,128Mi -> ?,unset -> ?\n";
    validate(krr, "--use-limits").expect(&[NONE]);
    let object = json!({"namespace": "shop", "kind": "Deployment", "name": "idle", "container": "app"});
    let scan = json!({"scans": [{"object": object, "recommended": {"requests": {"cpu": {"value": "?"}}}}]});
    validate(scan.to_string(), "--use-limits").expect(&[NONE]);
}

#[test]
fn a_field_that_is_missing_from_a_line_is_no_blank() {
    for header in [HEADER, "Namespace,Owner,Name,Container,CPU New,Mem New"] {
        let file = format!("{header}\nshop,deploy,a,app,512\nshop,deploy,b,app,250,\n");
        validate(file, "").expect(&["INVALID", "VALID"]).row_says(0, &["5 fields"]);
    }
}

#[test]
fn a_sheet_may_leave_out_columns() {
    for (file, flags, expected) in [
        ("Namespace,Kind,Name,Container,Mem New\nshop,sts,db,app,8Mi", "", "shop StatefulSet db app VALID - - 8Mi -"),
        ("Namespace,Workload,CPU New\nshop,web,5m\nTotal,,5m", "", "shop  web  VALID 5m - - -"),
        ("Q1 sizes\nns;Deployment;CPU New\nshop;web;5m", "", "shop Deployment web  VALID 5m - - -"),
        ("Namespace,DaemonSet Name,CPU New\nops,agent,5m", "", "ops DaemonSet agent  VALID 5m - - -"),
        ("Namespace,Workload,CPU New\nshop,statefulset.apps/db,5m", "", "shop StatefulSet db  VALID 5m - - -"),
        ("Namespace,Kind,Workload,CPU New\nshop,deploy,sts/db,5m", "", "shop Deployment sts/db  INVALID - - - -"),
        ("Namespace,Kind,Deployment,CPU New\nshop,sts,db,5m", "", "shop StatefulSet db  VALID 5m - - -"),
        ("Namespace,Name,Mem Limit New\nshop,web,1Gi", "--use-limits", "shop  web  VALID - - - 1Gi"),
        ("Namespace,Name,Mem New\n,,GiB\nshop,web,64", "", "shop  web  VALID - - 64Gi -"),
        (",,Memory (GiB),\nNamespace,Name,Request,Recommended\nshop,web,80,64", "", "shop  web  VALID - - 64Gi -"),
        ("namespace,app,mem new\nshop,web,8Mi\nnamespace,app,mem new", "", "shop  web  VALID - - 8Mi -"),
    ] {
        assert_eq!(reading(&validate(format!("{file}\n"), flags)), [expected], "{file}");
    }
    let ran = validate("Namespace,Name,Mem New\nshop,web,8Mi\n", "");
    mentions(&ran.json["summary"]["notes"], &["No column recommends CPU"]);
}

#[test]
fn a_column_that_is_left_out_by_mistake_is_named() {
    for (file, flags, why) in [
        ("Namespace,Name,CPU New,Mem Recomendation\nshop,web,5m,8Mi", "", "column D may be meant"),
        ("Namespace,Name,Contaner Name,CPU New\nshop,web,proxy,5m", "", "column C may be meant"),
        ("Namespace,Object Kind,Name,CPU New\nshop,Job,web,5m", "", "column B may be meant"),
        ("Namespace,Name,Mem Limit New\nshop,web,1Gi", "", "--use-limits"),
        ("Namespace,Name,Mem New\nshop,web,1Gi", "--use-limits", "Mem Limit Recommendation"),
        ("Namespace,Name,CPU Request\nshop,web,5m", "", "lacks the column"),
        ("Namespace,Deployment,CPU New\nshop,web,5m\nNamespace,StatefulSet,CPU New\nshop,db,5m", "", "second table"),
        ("Namespace,Name,CPU New\nshop,web,250\nNamespace,Name,Mem New\nshop,db,512", "", "second table"),
    ] {
        validate(format!("{file}\n"), flags).refuses(&[why]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_cluster_supplies_a_kind_or_container_only_where_it_has_one_answer() {
    let ns = TestNamespace::new();
    let mut setup = container("setup");
    setup["command"] = json!(["true"]);
    ns.start([
        stateful_set("db"),
        deployment("web").pod(json!({"initContainers": [setup]})),
        deployment("pair").with_container("logs"),
        deployment("twin").with_container("logs"),
        stateful_set("twin"),
    ]);
    let rows = ["db,,5m", "web,,5m", "pair,,5m", "twin,app,5m", "twin,logs,5m", "wbe,,5m", "db,side,5m", "idle,,"];
    let body = rows.map(|row| format!("{},{row}\n", ns.name)).concat();
    ns.write("sizes.csv", format!("Namespace,Workload,Container,CPU New\n{body}"));
    let missing = "SKIPPED not-found";
    let ran = ns
        .run("apply sizes.csv --allow downtime --report out.xlsx")
        .expect(&["APPLIED", "APPLIED", "INVALID", "INVALID", "APPLIED", missing, missing, NONE])
        .row_says(2, &["app and logs"])
        .row_says(3, &["a Deployment and a StatefulSet"])
        .row_says(5, &["did you mean Deployment web"]);
    assert_eq!([&ran.row(0)["kind"], &ran.row(0)["container"]], ["StatefulSet", "app"]);
    let shorts = ["sts/db", "deploy/web", "deploy/pair", "deploy/twin", "sts/twin"];
    assert_eq!(shorts.map(|short| ns.cpu(short)), ["5m", "5m", "10m", "10m", "10m"]);
    assert_eq!(ns.run("verify out.xlsx").results()[..3], ["LIVE", "LIVE", "INVALID"]);

    ns.write("both.csv", format!("Namespace,Workload,Container,CPU New\n{0},web,,6m\n{0},web,app,7m\n", ns.name));
    ns.run("apply both.csv").expect(&["INVALID"; 2]).row_says(0, &["different values"]);
}
