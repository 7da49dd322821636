//! The HTTP client, which is kube's own stack with kubectl's proxies, and without two delays and its retries.

use http::Uri;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use super::ClusterError;
use super::credentials::Token;
use super::forwarded::Forwarded;
use super::proxy::{Proxy, is_plain};
use super::tls::{self, Tls};

/// Blocks while any exec plugin runs.
pub(super) fn build(mut config: Config, token: Token, proxy: Option<Proxy>) -> Result<Client, ClusterError> {
    // kube would run the plugin again to look for a certificate, and a cloud's plugin takes a second each time.
    config.auth_info.exec.take_if(|_| token.is_some());
    let tls = Tls::new(&config)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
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
    build(config, None, proxy.map_err(|why| ClusterError::new("use the proxy", why))?)
}

/// Without this, a proxy that is down reads as a cluster that is down.
fn blame(proxy: &Proxy, error: impl Into<BoxError>) -> BoxError {
    format!("{proxy} failed: {}", ClusterError::unanswered("connect", &*error.into()).message).into()
}

fn assemble<C>(config: Config, token: Token, tls: &Tls, connector: C) -> Result<Client, ClusterError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let headers = config.extra_headers_layer().map_err(|error| ClusterError::from_transport("sign in", &error))?;
    let https = tls.over(connector).map_err(tls::explain);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(token.as_deref())
        .layer(headers)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https));
    Ok(Client::new(service, config.default_namespace))
}
