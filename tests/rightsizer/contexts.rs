//! One environment's sizes never land on another's cluster.

use std::net::TcpListener;

use crate::files::{HEADER, validate};
use crate::harness::*;

const EKS: &str = "arn:aws:eks:eu-west-1:111:cluster/blue";

fn sheet(titles: &str, places: &[&str]) -> String {
    let rows = places.iter().map(|place| format!("{place},shop,deploy,web,app,5m,keep\n"));
    format!("{titles},{HEADER}\n{}", rows.collect::<String>())
}

/// Adds contexts whose server is the listener.
fn add_contexts(config: &mut Value, names: &[&str]) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    for name in names {
        config["clusters"].as_array_mut().unwrap().push(json!({"name": name, "cluster": {"server": server}}));
        config["contexts"].as_array_mut().unwrap().push(json!({"name": name, "context": {"cluster": name}}));
    }
    listener
}

#[test]
#[ignore = "needs a cluster"]
fn rows_for_another_context_are_refused_and_that_context_is_not_contacted() {
    let folder = tempfile::tempdir().unwrap();
    let mut config: Value = serde_json::from_slice(&std::fs::read(account("apply")).unwrap()).unwrap();
    let real = |name| json!({"name": name, "context": config["contexts"][0]["context"]});
    (config["contexts"], config["current-context"]) =
        (json!([real("prod"), real("gke_acme_us-east1_green")]), "prod".into());
    let listener = add_contexts(&mut config, &["staging", EKS]);
    std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
    let both = sheet("Environment", &["staging", "prod"]);
    let clusters = sheet("Environment,Cluster", &["prod,blue", "prod,green"]);
    for (file, command, parts) in [
        (&both, "apply --environment staging --context prod", ["for staging", "in use is prod"]),
        (&both, "verify --environment staging --context prod", ["for staging", "use --context staging"]),
        (&sheet("Environment", &["Staging"]), "apply --yes", ["for Staging", "in use is prod"]),
        (&sheet("Cluster", &["blue"]), "apply --dry-run", ["in use is prod", EKS]),
        (&clusters, "apply --environment blue --context gke_acme_us-east1_green", ["for blue", "us-east1_green"]),
        (&sheet("Environment", &["live"]), "apply --context-map live=staging", ["context staging", "in use is prod"]),
    ] {
        std::fs::write(folder.path().join("sizes.csv"), file).unwrap();
        Tool::new(folder.path(), &format!("{command} sizes.csv --kubeconfig config")).run().refuses(&parts);
    }
    assert!(listener.accept().is_err());
}

#[test]
fn a_bare_cluster_name_chooses_its_environment_unless_two_have_it() {
    let file = sheet("Environment,Cluster", &["prod,eu", "prod,us", "staging,eu", &format!("dev,{EKS}")]);
    let other = "SKIPPED other-environment";
    validate(&file, "--environment US").expect(&[other, "VALID", other, other]);
    validate(&file, "--environment blue").expect(&[other, other, other, "VALID"]);
    validate(&file, "--environment prod/eu").expect(&["VALID", other, other, other]);
    validate(&file, "--environment eu").refuses(&["ambiguous", "prod/eu and staging"]);
    validate(&file, "--environment prod").refuses(&["ambiguous", "prod/eu and prod/us"]);
}

#[test]
#[ignore = "needs a cluster"]
fn rows_for_the_context_in_use_or_for_no_known_one_go_ahead() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let mut config: Value = serde_json::from_slice(&std::fs::read(account("apply")).unwrap()).unwrap();
    (config["contexts"][0]["name"], config["current-context"]) = (EKS.into(), EKS.into());
    let listener = add_contexts(&mut config, &["green"]);
    ns.write("config", config.to_string());
    for (name, flags) in [("blue", ""), ("live", ""), ("green", "--context-map green=blue")] {
        ns.write("sizes.csv", sheet("Environment", &[name]).replace("shop", &ns.name));
        ns.run(&format!("apply sizes.csv --dry-run --kubeconfig config {flags}")).expect(&["WOULD APPLY"]).exits(0);
    }
    assert!(listener.accept().is_err());
}
