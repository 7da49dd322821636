//! One context of a kubeconfig as a client's settings. `Config::from_custom_kubeconfig` also applies kube's own proxy
//! rules, which fail on a `NO_PROXY` that kubectl accepts and cannot be turned off.

use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy::Proxy;

pub(super) fn resolve(kubeconfig: &Kubeconfig, name: &str) -> Result<(Config, Option<Proxy>), String> {
    let context = kubeconfig.contexts.iter().find(|known| known.name == name).and_then(|known| known.context.as_ref());
    let context = context.ok_or_else(|| format!("it has no context named {name}"))?;
    let cluster = kubeconfig.clusters.iter().find(|known| known.name == context.cluster);
    let cluster = cluster.and_then(|known| known.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| format!("it has no cluster named {}", context.cluster))?;
    // kubectl goes on anonymously without one.
    let user = kubeconfig.auth_infos.iter().find(|known| Some(&known.name) == context.user.as_ref());

    let server = cluster.server.as_deref().and_then(|server| server.parse().ok());
    let mut config = Config::new(server.ok_or_else(|| format!("its cluster {} has no valid server", context.cluster))?);
    // This reads the certificate authority, whether inline or in a file.
    let loaded = ExecAuthCluster::try_from(cluster).map_err(|error| describe(&error))?;
    config.root_cert = loaded.certificate_authority_data.as_deref().map(authorities).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.auth_info = user.and_then(|known| known.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    if let Some(namespace) = context.namespace.clone().filter(|namespace| !namespace.is_empty()) {
        config.default_namespace = namespace;
    }
    let proxy = Proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), |name| std::env::var(name).ok())?;
    Ok((config, proxy))
}

fn authorities(pem: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let certificates: Result<_, _> =
        CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec())).collect();
    certificates.map_err(|_| "its certificate authority is not valid PEM".to_owned())
}

/// A parser's own message quotes the lines around the fault, which may hold credentials.
pub(super) fn describe(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig; `kubectl config view` shows where".to_owned(),
        other => other.to_string(),
    }
}
