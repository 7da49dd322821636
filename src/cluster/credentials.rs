//! Runs each credential plugin once, however many clusters use its credential.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Config;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::Instant;

use super::ClusterError;

/// A cloud's plugin takes a second for each cluster, so they cannot all take turns.
const PLUGINS_AT_ONCE: usize = 4;

/// `None` where the credential is no token.
pub(super) type Token = Option<Arc<AuthLayer>>;
type Obtained = Option<(Instant, Result<Token, ClusterError>)>;

pub struct Credentials {
    /// By the plugin's whole configuration.
    tokens: Mutex<HashMap<String, Arc<Mutex<Obtained>>>>,
    /// By command. Its first run goes alone, since that may open a browser for a login that the others then share.
    first_runs: Mutex<HashMap<Option<String>, Arc<OnceCell<()>>>>,
    slots: Semaphore,
}

impl Default for Credentials {
    fn default() -> Self {
        Self { tokens: Mutex::default(), first_runs: Mutex::default(), slots: Semaphore::new(PLUGINS_AT_ONCE) }
    }
}

impl Credentials {
    /// One that was obtained before `failed_since` is obtained again.
    pub(super) async fn token(&self, config: &Config, failed_since: Option<Instant>) -> Result<Token, ClusterError> {
        let Some(plugin) = &config.auth_info.exec else { return obtain(config).await };
        let key = serde_json::json!([plugin.command, plugin.args, plugin.env, plugin.cluster]).to_string();
        let shared = self.tokens.lock().await.entry(key).or_default().clone();
        let mut obtained = shared.lock().await;
        if let Some((_, token)) = obtained.as_ref().filter(|(at, _)| Some(*at) > failed_since) {
            return token.clone();
        }
        let (first_run, mut first) =
            (self.first_runs.lock().await.entry(plugin.command.clone()).or_default().clone(), None);
        first_run.get_or_init(async || first = Some(obtain(config).await)).await;
        let token = match first {
            Some(token) => token,
            None => {
                let _slot = self.slots.acquire().await;
                obtain(config).await
            }
        };
        obtained.insert((Instant::now(), token)).1.clone()
    }
}

async fn obtain(config: &Config) -> Result<Token, ClusterError> {
    let config = config.clone();
    let layer = move || config.auth_layer().map_err(|error| ClusterError::from_transport("sign in", &error));
    let obtained = tokio::task::spawn_blocking(layer).await;
    Ok(obtained.map_err(|error| ClusterError::unanswered("sign in", &error))??.map(Arc::new))
}
