//! Chooses the cluster as kubectl does. `Config::infer` would fall back to in-cluster credentials on any kubeconfig
//! error, which can pick the wrong cluster.

use std::path::PathBuf;
use std::sync::Arc;

use kube::client::AuthError;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use tokio::time::Instant;

use super::ClusterError;
use super::credentials::Credentials;
use super::kubeconfig::{describe, resolve};
use crate::contexts::Context;
use crate::model::words;

#[derive(Clone, Default)]
pub struct Connection {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    /// So that a fleet's kubeconfig is parsed once, and not once for each of its clusters.
    loaded: Option<Arc<Kubeconfig>>,
    credentials: Arc<Credentials>,
}

/// Which cluster a run talks to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// `None` inside a cluster.
    pub context: Option<String>,
    /// The one that was named with `--kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    pub server: String,
    pub default_namespace: String,
    /// All that the kubeconfig has.
    pub contexts: Vec<Context>,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} ({})", self.context.as_deref().unwrap_or("in-cluster"), self.server)
    }
}

impl Connection {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, ..Self::default() }
    }

    /// With the kubeconfig as it is now.
    pub fn load(&self) -> Result<Self, ClusterError> {
        Ok(Self { loaded: self.read_kubeconfig()?.map(Arc::new), ..self.clone() })
    }

    /// Those of the kubeconfig that has been loaded.
    pub fn contexts(&self) -> Vec<Context> {
        self.loaded.iter().flat_map(|config| &config.contexts).map(context_names).collect()
    }

    /// Another context, which shares any credential that is the same.
    pub fn to(&self, context: &str) -> Self {
        Self { context: Some(context.to_owned()), ..self.clone() }
    }

    /// After a failure, the kubeconfig is read again, and so is any credential that is as old as that failure.
    pub(super) async fn open(&self, failed_since: Option<Instant>) -> Result<(Client, Identity), ClusterError> {
        let current = if self.loaded.is_some() && failed_since.is_none() { self.clone() } else { self.load()? };
        let (contexts, kubeconfig) = (current.contexts(), current.loaded);
        let ((mut config, proxy), context) = match kubeconfig {
            Some(kubeconfig) => {
                let context =
                    self.context.clone().or(kubeconfig.current_context.clone()).filter(|name| !name.is_empty());
                let context = context.ok_or_else(|| unusable("it has no current context; pass --context"))?;
                (resolve(&kubeconfig, &context).map_err(unusable)?, Some(context))
            }
            None if self.context.is_some() => return Err(unusable("--context was given, but there is no kubeconfig")),
            None => {
                let hint = "there is no kubeconfig and this is not a pod; set KUBECONFIG or pass --kubeconfig";
                let config = Config::incluster().map_err(|_| ClusterError::new("find a cluster", hint))?;
                // A pod reaches its own API server directly, whatever proxy was injected for the outside.
                ((config, None), None)
            }
        };
        let agent = concat!("k8s-rightsizer/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        let url = &config.cluster_url;
        // Any credentials in the URL stay out of reports.
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let server = format!("{}://{host}{}", url.scheme_str().unwrap_or("https"), url.path().trim_end_matches('/'));
        let kubeconfig =
            self.kubeconfig.as_ref().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
        let identity =
            Identity { kubeconfig, context, contexts, server, default_namespace: config.default_namespace.clone() };
        let credential = self.credentials.get(&config, failed_since).await?;
        let built = tokio::task::spawn_blocking(|| super::client::build(config, credential, proxy)).await;
        let client = built.map_err(|error| ClusterError::unanswered("sign in", &error))?;
        Ok((client?, identity))
    }

    /// Merges the files in `KUBECONFIG`, passing over those that do not exist.
    fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>, ClusterError> {
        let listed: Vec<PathBuf> = std::env::var_os("KUBECONFIG")
            .iter()
            .flat_map(std::env::split_paths)
            .filter(|path| !path.as_os_str().is_empty())
            .collect();
        let paths: Vec<PathBuf> = match &self.kubeconfig {
            Some(path) => vec![path.clone()],
            None if listed.is_empty() => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .filter(|path| path.exists())
                .collect(),
            None if listed.iter().any(|path| path.exists()) => {
                listed.into_iter().filter(|path| path.exists()).collect()
            }
            None => return Err(unusable("KUBECONFIG names no file that exists")),
        };
        paths.iter().try_fold(None, |merged: Option<Kubeconfig>, path| {
            let next = Kubeconfig::read_from(path).and_then(|mut next| {
                // kubectl writes an empty name for "none", and looks on to the next file.
                next.current_context.take_if(|name| name.is_empty());
                merged.unwrap_or_default().merge(next)
            });
            next.map(Some).map_err(|error| unusable(format!("{}: {}", path.display(), describe(&error))))
        })
    }
}

fn context_names(named: &kube::config::NamedContext) -> Context {
    let context = named.context.clone().unwrap_or_default();
    Context { name: named.name.clone(), cluster: context.cluster, user: context.user.unwrap_or_default() }
}

fn unusable(why: impl Into<String>) -> ClusterError {
    ClusterError::new("use the kubeconfig", why)
}

/// A failed plugin's own message includes its standard output, which may hold a token.
pub(super) fn describe_auth(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { cmd, out } => {
            let said = words::excerpt(&String::from_utf8_lossy(&out.stderr));
            format!("the credential plugin {cmd} failed with {} {said}", out.status).trim_end().to_owned()
        }
        AuthError::AuthExecParse(_) => "the kubeconfig's credential plugin printed no ExecCredential".to_owned(),
        AuthError::AuthExecStart(error) => format!("the kubeconfig's credential plugin could not be run: {error}"),
        _ => "the kubeconfig's credentials could not be obtained".to_owned(),
    }
}
