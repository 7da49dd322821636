//! TLS as the kubeconfig asks for it, and the cure where rustls is stricter than kubectl.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_rustls::builderstates::WantsProtocols2;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::Config;
use kube::client::{ConfigExt, RustlsTlsError};
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;

use super::ClusterError;

const UNUSABLE_KEY: &str = "the client key is of a kind that cannot be used here; have the certificate reissued for \
    an RSA key of 2048 to 4096 bits, or a P-256, P-384 or Ed25519 key";
const UNREADABLE_FROM_PLUGIN: &str = "the credential plugin's certificate is X.509 v1 or otherwise unreadable; have it \
    issued as v3, or put it in the kubeconfig as client-certificate and client-key";
const AUTHORITY_AS_SERVER: &str = "the server's own certificate is marked as a certificate authority, which cannot be \
    verified here; give it one with CA:FALSE, or connect through `kubectl proxy`";

pub(super) struct Tls {
    settings: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Blocks while any exec plugin runs.
    pub fn new(config: &Config) -> Result<Self, ClusterError> {
        let settings = match config.rustls_client_config() {
            Err(kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(error))) => match error {
                rustls::Error::InvalidCertificate(_) => with_unparsed_certificate(config)?,
                rustls::Error::InconsistentKeys(_) => {
                    return Err(refused("the client key is not the certificate's key"));
                }
                _ => return Err(refused(UNUSABLE_KEY)),
            },
            other => other.map_err(|error| ClusterError::from_transport("sign in", &error))?,
        };
        let name = config.tls_server_name.clone().filter(|name| !name.is_empty());
        let server_name = name.map(ServerName::try_from).transpose();
        Ok(Self { settings, server_name: server_name.map_err(|_| refused("tls-server-name is not a host name"))? })
    }

    pub fn into_certificate(self) -> Arc<dyn ResolvesClientCert> {
        self.settings.client_auth_cert_resolver
    }

    pub fn set_certificate(&mut self, certificate: Arc<dyn ResolvesClientCert>) {
        self.settings.client_auth_cert_resolver = certificate;
    }

    pub fn over<C>(&self, connector: C) -> HttpsConnector<C> {
        self.builder().wrap_connector(connector)
    }

    /// Likewise, but with HTTP/2 where the server has it.
    pub fn multiplexed_over<C>(&self, connector: C) -> HttpsConnector<C> {
        // kubectl's switch, for a middlebox that offers it and then breaks it.
        match std::env::var_os("DISABLE_HTTP2").is_some_and(|value| !value.is_empty()) {
            true => self.over(connector),
            false => self.builder().enable_http2().wrap_connector(connector),
        }
    }

    fn builder(&self) -> HttpsConnectorBuilder<WantsProtocols2> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.settings.clone()).https_or_http();
        if let Some(name) = &self.server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1()
    }
}

/// rustls parses our own certificate only to see that the key fits it, and cannot parse X.509 v1, which plain
/// `openssl x509 -req` writes. Judging it is the server's job, so it is sent as it is.
fn with_unparsed_certificate(config: &Config) -> Result<ClientConfig, ClusterError> {
    let user = &config.auth_info;
    let certificate = inline_or_file(user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let key =
        inline_or_file(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref());
    let (certificate, key) = certificate.zip(key).ok_or_else(|| refused(UNREADABLE_FROM_PLUGIN))?;

    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut settings =
        anonymous.rustls_client_config().map_err(|error| ClusterError::from_transport("sign in", &error))?;
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(&certificate).collect();
    let chain = chain.map_err(|_| refused("the client certificate is not valid PEM"))?;
    let provider = settings.crypto_provider().key_provider;
    let key = PrivateKeyDer::from_pem_slice(&key).ok().and_then(|key| provider.load_private_key(key).ok());
    let identity = CertifiedKey::new(chain, key.ok_or_else(|| refused(UNUSABLE_KEY))?);
    settings.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(settings)
}

fn inline_or_file(base64: Option<&str>, path: Option<&str>) -> Option<Vec<u8>> {
    match base64 {
        Some(base64) => BASE64_STANDARD.decode(base64).ok(),
        None => std::fs::read(path?).ok(),
    }
}

fn refused(why: &str) -> ClusterError {
    ClusterError::new("sign in", why)
}

/// Gives the cure for a handshake that kubectl would have finished.
pub(super) fn explain(error: tower::BoxError) -> tower::BoxError {
    // By name, since rustls passes this one on from its verifier with no variant of its own.
    if error.to_string().contains("CaUsedAsEndEntity") { AUTHORITY_AS_SERVER.into() } else { error }
}
