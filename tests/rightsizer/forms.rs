//! Tables as they are written in pull requests, and as other tools print them.

use crate::files::{fixture, reading, validate};
use crate::harness::*;

const NONE: &str = "SKIPPED no-recommendation";

fn text_of(name: &str) -> String {
    String::from_utf8(fixture(name)).unwrap()
}

/// Reads it as it is and as Windows saves it, which must agree.
fn read_anyhow(text: &str, flags: &str) -> Vec<String> {
    let plain = reading(&validate(text, flags));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(reading(&validate(&windows, flags)), plain);
    assert_eq!(reading(&validate(Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)), flags)), plain);
    plain
}

#[test]
fn a_markdown_table_is_found_among_prose() {
    let proposal = text_of("proposal.md");
    let expected = [
        "shop Deployment web app VALID 20m - 48Mi -",
        "shop Deployment web logs VALID - - 16Mi -",
        "shop Deployment legacy app SKIPPED - - - -",
    ];
    assert_eq!(read_anyhow(&proposal, ""), expected);
    assert_eq!(read_anyhow(&proposal.replace('\n', "\n> "), ""), expected);
    let ran = validate(&proposal, "");
    assert_eq!(ran.row(0)["current"], json!({"cpuRequest": "100m", "memoryRequest": "128Mi"}));
    assert_eq!(ran.row(0)["row"], 20);
}

#[test]
fn doubtful_markdown_is_not_guessed_at() {
    let table = "Namespace | Name | CPU New\n--- | --- | ---\n";
    let rows = "shop | a | 5m | 6m\nshop | 5m\nshop | ~~c~~ | 5m\nshop | d | ~~9m~~ 5m\n\n| shop | e | 5m |\n";
    validate(format!("{table}{rows}"), "").expect(&["INVALID", "INVALID", "INVALID", "INVALID", "VALID"]);
    let both = format!("## Staging\n{table}shop | a | 5m\n\n## Production\n{table}shop | b | 6m\n");
    validate(&both, "").refuses(&["\"Staging\" and \"Production\"", "--sheet"]);
    assert_eq!(reading(&validate(&both, "--sheet production")), ["shop  b  VALID 6m - - -"]);
    validate(both.replace("Production", "Staging"), "").refuses(&["\"Staging\" and \"Table 2\""]);
    validate("| Workload | Memory |\n|-|-|\n| web | 1Gi → 512Mi |\n", "").refuses(&["\"Namespace\""]);
}

#[test]
fn what_could_be_misread_is_refused() {
    let table = "| Namespace | Deployment | New CPU |\n|-|-|-|\n| shop | a | 5m |\n";
    validate(format!("{table}| shop | b | 1<br>200m |\n"), "").expect(&["VALID", "INVALID"]);
    validate(format!("{table}\nDropped <!--\n| shop | b | 5m |\n-->\n"), "").expect(&["VALID"]);
    validate(format!("{table}\n## Rejected\n| shop | b | 5m |\n"), "").expect(&["VALID", "INVALID"]);
    validate("## Limits\n| Namespace | Deployment | CPU |\n|-|-|-|\n| shop | a | 1 → 2 |\n", "")
        .refuses(&["Request or Limit"]);
    validate("Namespace,Deployment,Setting,CPU\nshop,a,limits,1 → 2\n", "").exits(2);
    validate("Namespace,Deployment,Memory Request\nshop,a,128Gi → 96\n", "").expect(&["INVALID"]);
    let ran = validate("Namespace,Application,StatefulSet,New CPU Request\nshop,web,web-db,20m\n", "");
    assert_eq!(reading(&ran), ["shop StatefulSet web-db  VALID 20m - - -"]);
}

#[test]
fn a_cell_may_hold_a_change_or_a_pair() {
    for (titles, cells, target, current) in [
        ("CPU Request,Mem Request", "500m → 200m,1Gi->512Mi (-50%)", "200m - 512Mi -", json!(["500m", "1Gi"])),
        ("CPU,Memory (GiB)", "none => 200m,16 → 8", "200m - 8Gi -", json!([null, "16Gi"])),
        ("CPU req (cur → rec)", "1 → 0.5", "500m - - -", json!(["1", null])),
        ("CPU Request Before,CPU Request After", "500m,200m", "200m - - -", json!(["500m", null])),
        ("CPU (new / current)", "200m / 500m", "200m - - -", json!(["500m", null])),
        ("Requests (CPU / Memory),New CPU / Memory", "1 / 1Gi,100m / 256Mi", "100m - 256Mi -", json!(["1", "1Gi"])),
        ("Proposed Mem (GiB) / CPU (m)", "8 / 5", "5m - 8Gi -", json!([null, null])),
        ("Requests (cpu/mem)", "1 / 1Gi → 100m / 256Mi", "100m - 256Mi -", json!(["1", "1Gi"])),
        ("New Memory (limit/request)", "1Gi / 256Mi", "- - 256Mi 1Gi", json!([null, null])),
        ("Mem req/limit", "1Gi → 256Mi / 2Gi → unset", "- - 256Mi unset", json!([null, "1Gi"])),
    ] {
        let flags = if titles.contains("limit") { "--use-limits" } else { "" };
        let ran = validate(format!("Namespace,Deployment,{titles}\nshop,web,{cells}\n"), flags);
        assert_eq!(reading(&ran), [format!("shop Deployment web  VALID {target}")], "{titles}");
        let read = &ran.row(0)["current"];
        assert_eq!(json!([read["cpuRequest"], read["memoryRequest"]]), current, "{titles}");
    }
    let ran = validate("Namespace,Name,Memory\nshop,a,1Gi → 64Mi\nshop,b,1Gi\n", "").expect(&["VALID", NONE]);
    mentions(&ran.json["summary"]["notes"], &["Column C says neither request nor limit"]);
}

#[test]
fn a_change_or_pair_that_could_mean_two_things_is_invalid() {
    for (title, cell, why) in [
        ("CPU New", "100m / 200m", "does not say of what"),
        ("New CPU / Memory", "256Mi / 100m", "not a cpu quantity"),
        ("New CPU / Memory", "256", "not the pair"),
        ("Memory request / limit", "1Gi / 2Gi → 512Mi", "only one of its two values"),
        ("CPU Request", "500m → —", "no change or no value"),
        ("CPU Request", "500m → 300m → 200m", "not a cpu quantity"),
        ("Mem Request", "1Gi → 2", "has no unit"),
    ] {
        validate(format!("Namespace,Name,{title}\nshop,web,{cell}\n"), "").expect(&["INVALID"]).row_says(0, &[why]);
    }
}

#[test]
fn krrs_table_and_yaml_say_the_same() {
    let expected = [
        "bank StatefulSet ledger sql VALID 1250m unset 700Mi 700Mi",
        "bank StatefulSet ledger backup VALID 10m unset 100Mi 100Mi",
        "bank Deployment idle app SKIPPED - - - -",
    ];
    let (table, yaml) = (text_of("krr-table.txt"), text_of("krr.yaml"));
    let coloured = table.replace("ledger", "\u{1b}[36mledger\u{1b}[0m");
    let ascii = table.replace(['┃', '│'], "|").replace(['━', '─'], "-").replace(|letter: char| !letter.is_ascii(), "+");
    let logged = format!("Using formatter: yaml\n[10:00:00] INFO done: ok\n{yaml}[10:00:01] INFO Writing: a: b\n");
    for text in [&table, &coloured, &ascii, &yaml, &logged] {
        assert_eq!(read_anyhow(text, "--use-limits"), expected, "{text}");
    }
    validate(table.replace("ledger", "ledge…"), "").refuses(&["\"ledge…\"", "-f csv-raw"]);
    validate(&table[..table.find("700Mi").unwrap()], "").refuses(&["cut or wrapped"]);
    validate(&yaml[..yaml.find("734003200").unwrap() + 8], "").refuses(&["cut short"]);
}

#[test]
fn openshifts_export_is_read_with_the_unit_beside_each_amount() {
    let export = text_of("openshift.csv");
    let one_term: String = export.split_inclusive('\n').filter(|line| !line.contains(",short,")).collect();
    let expected =
        ["bank StatefulSet ledger sql VALID 1250m 2 700Mi 1Gi", "bank Deployment teller app VALID 30m 60m 96Mi 128Mi"];
    assert_eq!(read_anyhow(&one_term, "--use-limits"), expected);
    let ran = validate(&export, "").expect(&["INVALID", "INVALID", "VALID"]);
    assert_eq!(ran.row(0)["environment"], "eu");
    mentions(&ran.json["summary"]["notes"], &["--where recommendation_term="]);
    let chosen = validate(&export, "--where recommendation_term=long --where recommendation_type=cost");
    chosen.expect(&["SKIPPED not-selected", "VALID", "VALID"]);
    validate(one_term.replace("30,millicores", "30,"), "").row_says(1, &["no cpu unit in column"]);
}

#[test]
fn what_is_not_read_is_refused_with_the_command_to_run() {
    let described = "Name:  web\nNamespace:  shop\nAPI Version:  autoscaling.k8s.io/v1\nKind:  VerticalPodAutoscaler\n";
    for (content, command) in [
        (described, "kubectl get vpa -A -o yaml"),
        ("NAME   MODE   CPU   MEM       PROVIDED   AGE\nweb    Off    25m   262144k   True       2d\n", "-o yaml"),
        ("NAME    CPU(cores)   MEMORY(bytes)\nweb-0   3m           20Mi\n", "k8s-rightsizer export"),
        (
            "apiVersion: apps/v1\nkind: Deployment\nspec: {template: {spec: {containers: []}}}\n",
            "k8s-rightsizer export",
        ),
        ("Result(\n    scans=[\n        ResourceScan(\n", "-f csv-raw"),
        ("<!DOCTYPE html><pre>Old Pods ┃ CPU Diff</pre>", "-f csv-raw"),
    ] {
        validate(content, "").refuses(&[command]);
    }
}
