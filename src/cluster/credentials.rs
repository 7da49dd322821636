//! Runs each credential plugin once, however many clusters use its credential.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Config;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use rustls::client::ResolvesClientCert;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::Instant;

use super::ClusterError;
use super::tls::Tls;

/// A cloud's plugin takes a second for each cluster, so they cannot all take turns.
const PLUGINS_AT_ONCE: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Credential {
    pub token: Option<Arc<AuthLayer>>,
    /// From a plugin. One that is in the kubeconfig is read with the cluster's other TLS settings.
    pub certificate: Option<Arc<dyn ResolvesClientCert>>,
}

type Obtained = Option<(Instant, Result<Credential, ClusterError>)>;

pub struct Credentials {
    /// By the plugin's whole configuration.
    obtained: Mutex<HashMap<String, Arc<Mutex<Obtained>>>>,
    /// By command. Its first run goes alone, since that may open a browser for a login that the others then share.
    first_runs: Mutex<HashMap<Option<String>, Arc<OnceCell<()>>>>,
    slots: Semaphore,
}

impl Default for Credentials {
    fn default() -> Self {
        Self { obtained: Mutex::default(), first_runs: Mutex::default(), slots: Semaphore::new(PLUGINS_AT_ONCE) }
    }
}

impl Credentials {
    /// One that was obtained before `failed_since` is obtained again.
    pub(super) async fn get(&self, config: &Config, failed_since: Option<Instant>) -> Result<Credential, ClusterError> {
        let user = &config.auth_info;
        // These outrank a plugin, and are one user's own.
        let has_other_login = user.token.is_some()
            || user.token_file.is_some()
            || user.password.is_some()
            || user.auth_provider.is_some();
        let Some(plugin) = user.exec.as_ref().filter(|_| !has_other_login) else { return obtain(config).await };
        let key = serde_json::json!([plugin.command, plugin.args, plugin.env, plugin.cluster]).to_string();
        let shared = self.obtained.lock().await.entry(key).or_default().clone();
        let mut obtained = shared.lock().await;
        if let Some((_, credential)) = obtained.as_ref().filter(|(at, _)| Some(*at) > failed_since) {
            return credential.clone();
        }
        let (first_run, mut first) =
            (self.first_runs.lock().await.entry(plugin.command.clone()).or_default().clone(), None);
        first_run.get_or_init(async || first = Some(obtain(config).await)).await;
        let credential = match first {
            Some(credential) => credential,
            None => {
                let _slot = self.slots.acquire().await;
                obtain(config).await
            }
        };
        obtained.insert((Instant::now(), credential)).1.clone()
    }
}

async fn obtain(config: &Config) -> Result<Credential, ClusterError> {
    let mut config = config.clone();
    // The credential may be shared, so it must not fail for how one server is verified.
    (config.root_cert, config.root_cert_file, config.tls_server_name) = (Some(Vec::new()), None, None);
    let run_plugin = move || {
        let token = config.auth_layer().map_err(|error| ClusterError::from_transport("sign in", &error))?;
        // kube hands out a certificate only by running the plugin again.
        let gives_certificate = token.is_none() && config.auth_info.exec.is_some();
        let certificate = gives_certificate.then(|| Tls::new(&config).map(Tls::into_certificate)).transpose()?;
        Ok(Credential { token: token.map(Arc::new), certificate })
    };
    tokio::task::spawn_blocking(run_plugin).await.map_err(|error| ClusterError::unanswered("sign in", &error))?
}
