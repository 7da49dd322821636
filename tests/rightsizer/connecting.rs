//! Reaching the cluster as kubectl does. Every server and proxy here is the test's own, on loopback.

mod http2;
mod servers;

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use self::servers::{Certificates, Server};
use crate::harness::*;

/// Only a test's proxy ever sees this name.
const FAR: &str = "api.cluster.invalid";

/// A command that needs the cluster, with a kubeconfig of these fields.
fn history(files: &Certificates, mut cluster: Value, user: Value) -> Tool {
    merge(&mut cluster, json!({"certificate-authority": "ca.crt"}));
    let kubeconfig = json!({
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    std::fs::write(files.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    Tool::new(&files.path(""), "history -n shop").env("KUBECONFIG", files.path("kubeconfig"))
}

fn plugin(files: &Certificates, status: Value) -> Value {
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    std::fs::write(files.path("credential"), credential.to_string()).unwrap();
    let script = "echo \"$KUBERNETES_EXEC_INFO\" >>runs; cat credential";
    json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script], "provideClusterInfo": true, "interactiveMode": "Never"}})
}

#[test]
fn a_version_1_client_certificate_signs_in_from_a_file_or_inline() {
    let files = Certificates::new();
    let inline = |name| BASE64_STANDARD.encode(files.read(name));
    for user in [
        json!({"client-certificate": "v1.crt", "client-key": "v1.key"}),
        json!({"client-certificate-data": inline("v1.crt"), "client-key-data": inline("v1.key")}),
    ] {
        let api = Server::api(&files, "server");
        history(&files, json!({"server": format!("https://{}", api.address)}), user).run().exits(0);
        mentions(api.heard(), &[&format!("certificate {}", files.base64("v1.crt"))]);
    }
}

#[test]
fn the_certificate_of_a_plugin_is_shared_by_the_clusters_that_use_it() {
    let files = Certificates::new();
    let api = Server::api(&files, "server");
    let mut user = plugin(
        &files,
        json!({"clientCertificateData": files.read("server.crt"), "clientKeyData": files.read("server.key")}),
    );
    let cluster = json!({"server": format!("https://{}", api.address), "certificate-authority": "ca.crt"});
    user["exec"]["provideClusterInfo"] = false.into();
    let misnamed = Manifest(cluster.clone()).with(json!({"tls-server-name": "not a name"})).0;
    let context = |(name, cluster)| json!({"name": name, "context": {"cluster": cluster, "user": "test"}});
    let contexts = [("a", "misnamed"), ("b", "test"), ("c", "test"), ("d", "test")].map(context);
    let kubeconfig = json!({
        "clusters": [{"name": "test", "cluster": cluster}, {"name": "misnamed", "cluster": misnamed}],
        "users": [{"name": "test", "user": user}],
        "contexts": contexts,
    });
    std::fs::write(files.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    let history =
        Tool::new(&files.path(""), "history -n shop --clusters *").env("KUBECONFIG", files.path("kubeconfig"));
    assert_eq!(history.run().exits(1).stdout.matches("left out").count(), 1);
    mentions(api.heard(), &[&format!("certificate {}", files.base64("server.crt"))]);
    // Once to learn that it gives no token, and once for the certificate.
    assert_eq!(files.read("runs").lines().count(), 2);
}

#[test]
fn a_certificate_that_cannot_be_used_is_refused_with_its_cause_and_cure() {
    let files = Certificates::new();
    let api = Server::api(&files, "server");
    let from_plugin = json!({"clientCertificateData": files.read("v1.crt"), "clientKeyData": files.read("v1.key")});
    output_of(
        Command::new("openssl")
            .args("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521 -out p521.key".split(' '))
            .current_dir(files.path("")),
    );
    for (user, said) in [
        (plugin(&files, from_plugin), ["X.509 v1", "issued as v3"]),
        (json!({"client-certificate": "server.crt", "client-key": "p521.key"}), ["client key", "P-256"]),
        (json!({"client-certificate": "server.crt", "client-key": "ca.key"}), ["client key", "not the certificate's"]),
    ] {
        history(&files, json!({"server": format!("https://{}", api.address)}), user).run().refuses(&said);
    }
    assert_eq!(api.heard(), "");

    let authority = Server::api(&files, "ca");
    let ran = history(&files, json!({"server": format!("https://{}", authority.address)}), json!({})).run();
    ran.refuses(&["marked as a certificate authority", "CA:FALSE"]);
}

#[test]
fn a_proxy_needs_no_scheme_and_no_proxy_may_end_in_a_comma() {
    let files = Certificates::new();
    let api = Server::api(&files, "server");
    let proxy = Server::tunnel(&api, None);
    history(&files, json!({"server": format!("https://{FAR}")}), plugin(&files, json!({"token": "from-plugin"})))
        .env("HTTPS_PROXY", format!("me:p%3As@s@{}", proxy.address))
        .env("NO_PROXY", "other.invalid,")
        .run()
        .exits(0);
    mentions(proxy.heard(), &[&format!("CONNECT {FAR}:443"), &BASE64_STANDARD.encode("me:p:s@s")]);
    mentions(api.heard(), &["GET /apis", "Bearer from-plugin"]);
    assert!(!api.heard().contains("Basic") && !proxy.heard().contains("from-plugin"));
    let runs = files.read("runs");
    assert!(runs.lines().count() == 1 && runs.contains(FAR), "the plugin runs once and is told the cluster: {runs}");
}

#[test]
fn loopback_goes_direct_unless_the_kubeconfig_names_a_proxy() {
    let files = Certificates::new();
    let api = Server::api(&files, "server");
    let (general, named) = (Server::tunnel(&api, None), Server::tunnel(&api, None));
    let server = format!("https://{}", api.address);
    let with = |cluster| history(&files, cluster, json!({})).env("HTTPS_PROXY", format!("http://{}", general.address));
    with(json!({"server": server})).run().exits(0);
    with(json!({"server": server, "proxy-url": format!("http://{}", named.address)}))
        .env("NO_PROXY", "*")
        .run()
        .exits(0);
    assert_eq!(general.heard(), "");
    mentions(named.heard(), &[&format!("CONNECT {}", api.address)]);
}

#[test]
fn a_proxy_may_speak_tls_or_socks_or_forward_plain_http() {
    let files = Certificates::new();
    let api = Server::api(&files, "server");
    let password = BASE64_STANDARD.encode("me:secret");
    for (proxy, scheme, server, heard) in [
        (Server::tunnel(&api, Some(&files)), "https", "https", [format!("CONNECT {FAR}:443"), password.clone()]),
        (Server::socks(&api), "socks5", "https", [FAR.to_owned(), "me:secret".to_owned()]),
        (Server::plain(), "http", "http", [format!("GET http://{FAR}/apis"), password.clone()]),
    ] {
        let url = format!("{scheme}://me:secret@{}", proxy.address);
        history(&files, json!({"server": format!("{server}://{FAR}"), "proxy-url": url}), json!({})).run().exits(0);
        mentions(proxy.heard(), &heard.each_ref().map(String::as_str));
    }
}

#[test]
fn the_server_is_verified_by_name_through_a_proxy() {
    let files = Certificates::new();
    let api = Server::api(&files, "server");
    let proxy = Server::tunnel(&api, None);
    let mut cluster = json!({"server": "https://other.invalid", "proxy-url": format!("http://{}", proxy.address)});
    let user = json!({"client-certificate": "v1.crt", "client-key": "v1.key"});
    history(&files, cluster.clone(), user.clone()).run().refuses(&["not valid for name"]);
    cluster["tls-server-name"] = FAR.into();
    history(&files, cluster, user).run().exits(0);
}

#[test]
fn a_proxy_that_refuses_is_named_without_its_password() {
    let (files, proxy) = (Certificates::new(), Server::refusing());
    let ran = history(&files, json!({"server": format!("https://{FAR}")}), json!({}))
        .env("https_proxy", format!("me:secret@{}", proxy.address))
        .env("LOG_LEVEL", "debug")
        .run();
    assert!(!ran.stderr.contains("secret") && !ran.stderr.contains(&BASE64_STANDARD.encode("me:secret")));
    ran.refuses(&[&format!("the proxy http://{} (from https_proxy) failed", proxy.address), "authorization required"]);
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_the_api_server_knows_us_by_a_version_1_certificate() {
    let (ns, lab) = (TestNamespace::new(), std::env::var("RIGHTSIZER_LAB").unwrap());
    let script = format!(
        "openssl req -x509v1 -config /dev/null -newkey rsa:2048 -nodes -subj /CN=ada -CA {lab}/ca.crt -CAkey {lab}/ca.key \
            -keyout v1.key -out v1.crt
        sed 's/token: [0-9a-f]*/client-certificate: v1.crt, client-key: v1.key/' {lab}/kubeconfig >ada
        openssl x509 -in v1.crt -noout -text"
    );
    mentions(output_of(Command::new("sh").args(["-ec", &script]).current_dir(ns.folder.path())), &["Version: 1 "]);
    let ran = Tool::new(ns.folder.path(), &format!("history -n {} --kubeconfig ada", ns.name)).run();
    mentions(ran.stderr, &["User \"ada\" cannot list"]);
}
