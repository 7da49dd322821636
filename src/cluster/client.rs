//! The HTTP client, which is kube's own stack with kubectl's proxies, and without two delays and its retries.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::middleware::AuthLayer;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use super::ClusterError;
use super::credentials::Credential;
use super::forwarded::Forwarded;
use super::proxy::{Proxy, is_plain};
use super::tls::{self, Tls};

/// A network that drops packets, as when a VPN is down, gives no other sign.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that times out leaves a shared connection open, so only a ping shows that it is dead. The ping has as
/// long again for its answer.
const PING_AFTER: Duration = Duration::from_secs(5);

/// Marks a request that is not to share its connection.
#[derive(Clone)]
pub(super) struct OwnConnection;

pub(super) fn build(mut config: Config, credential: Credential, proxy: Option<Proxy>) -> Result<Client, ClusterError> {
    // kube would run the plugin again to look for a certificate, and a cloud's plugin takes a second each time.
    config.auth_info.exec = None;
    let (mut tls, Credential { token, certificate }) = (Tls::new(&config)?, credential);
    if let Some(certificate) = certificate {
        tls.set_certificate(certificate);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // Otherwise the first request on each connection waits 40 ms for the handshake to be acknowledged.
    tcp.set_nodelay(true);

    let Some(proxy) = proxy else { return assemble(config, token, &tls, tcp) };
    let (address, password) = (proxy.intercept.uri().clone(), proxy.intercept.basic_auth().cloned());
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.intercept.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        assemble(config, token, &tls, socks.map_err(move |error| blame(&proxy, error)))
    } else if is_plain(&config.cluster_url) {
        // Proxies commonly refuse to tunnel to a port that is not for TLS.
        config.headers.extend(password.map(|password| (http::header::PROXY_AUTHORIZATION, password)));
        let forward = tls.over(tcp).map_request(move |_: Uri| address.clone()).map_response(Forwarded);
        assemble(config, token, &tls, forward.map_err(move |error| blame(&proxy, error)))
    } else {
        let mut tunnel = Tunnel::new(address, tls.over(tcp));
        if let Some(password) = password {
            tunnel = tunnel.with_auth(password);
        }
        assemble(config, token, &tls, tunnel.map_err(move |error| blame(&proxy, error)))
    }
}

/// For a server that is no cluster, with the system's authorities and the environment's proxies.
pub fn http_client(url: Uri, headers: Vec<(http::HeaderName, http::HeaderValue)>) -> Result<Client, ClusterError> {
    let proxy = Proxy::choose(&url, None, |name| std::env::var(name).ok());
    let mut config = Config::new(url);
    config.headers = headers;
    build(config, Credential::default(), proxy.map_err(|why| ClusterError::new("use the proxy", why))?)
}

/// Without this, a proxy that is down reads as a cluster that is down.
fn blame(proxy: &Proxy, error: impl Into<BoxError>) -> BoxError {
    format!("{proxy} failed: {}", ClusterError::unanswered("connect", &*error.into()).message).into()
}

fn assemble<C>(config: Config, token: Option<Arc<AuthLayer>>, tls: &Tls, connector: C) -> Result<Client, ClusterError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let headers = config.extra_headers_layer().map_err(|error| ClusterError::from_transport("sign in", &error))?;
    let pool = |https: HttpsConnector<C>| {
        hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_AFTER)
            .build(https.map_err(tls::explain))
    };
    // Sharing one connection saves each request a handshake.
    let (shared, separate) = (pool(tls.multiplexed_over(connector.clone())), pool(tls.over(connector)));
    let send = move |request: Request<Body>| match request.extensions().get::<OwnConnection>() {
        Some(OwnConnection) => separate.request(request),
        None => shared.request(request),
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(token.as_deref())
        .layer(headers)
        .map_err(BoxError::from)
        .service_fn(send);
    Ok(Client::new(service, config.default_namespace))
}
