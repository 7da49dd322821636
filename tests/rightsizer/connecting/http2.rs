//! The shared connection, against the real API server.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::harness::*;

/// Passes bytes on, and leaves TLS alone.
struct Relay {
    kubeconfig: PathBuf,
    /// One for each connection so far. Cancelling it makes that connection go silent, and stay open.
    connections: Arc<Mutex<Vec<CancellationToken>>>,
}

impl Relay {
    fn new(ns: &TestNamespace) -> Self {
        let kubeconfig = kubeconfig_of(ns, &[("relayed", account("apply"))]);
        let mut config: Value = serde_json::from_str(&std::fs::read_to_string(&kubeconfig).unwrap()).unwrap();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = &mut config["clusters"][0]["cluster"]["server"];
        let upstream = text(server).trim_start_matches("https://").to_owned();
        *server = format!("https://{}", listener.local_addr().unwrap()).into();
        config["current-context"] = "relayed".into();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let relay = Self { kubeconfig, connections: Arc::default() };
        let connections = relay.connections.clone();
        RUNTIME.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, silence) = (TcpStream::connect(&upstream).await.unwrap(), CancellationToken::new());
                connections.lock().unwrap().push(silence.clone());
                tokio::spawn(async move {
                    if silence.run_until_cancelled(tokio::io::copy_bidirectional(&mut near, &mut far)).await.is_none() {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        relay
    }

    fn take_connections(&self) -> Vec<CancellationToken> {
        std::mem::take(&mut self.connections.lock().unwrap())
    }
}

#[test]
#[ignore = "needs a cluster"]
fn lab_only_requests_share_a_connection_and_a_dead_one_is_replaced() {
    let ns = TestNamespace::new();
    ns.start([deployment("web")]);
    let relay = Relay::new(&ns);
    let applying = |flags: &str| ns.applying(&["deploy/web app 5m keep"], flags).env("KUBECONFIG", &relay.kubeconfig);
    applying("--dry-run").run().expect(&["WOULD APPLY"]);
    assert_eq!(relay.take_connections().len(), 1);
    applying("--dry-run").env("DISABLE_HTTP2", "true").run().expect(&["WOULD APPLY"]);
    assert!(relay.take_connections().len() > 1);

    let mut running = applying("--post-rollout-check-sec 5").spawn();
    running.says("soaking");
    // With no kubeconfig the client cannot be built anew, so only a ping can get rid of the connection.
    std::fs::remove_file(&relay.kubeconfig).unwrap();
    relay.take_connections().iter().for_each(CancellationToken::cancel);
    running.finish().expect(&["APPLIED"]);
}
