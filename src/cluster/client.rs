//! The HTTP client, which is kube's own stack with two delays taken out.

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

/// Blocks while any exec plugin runs.
pub(super) fn build(mut config: Config) -> Result<Client, kube::Error> {
    if config.proxy_url.is_some() {
        // The built-in retry would stall for minutes on an eviction that a budget refuses.
        config.default_retry = false;
        return Client::try_from(config);
    }
    let token = config.auth_layer()?;
    // kube would run the plugin again to look for a certificate, and a cloud's plugin takes a second each time.
    config.auth_info.exec.take_if(|_| token.is_some());
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Otherwise the first request on each connection waits 40 ms for the handshake to be acknowledged.
    tcp.set_nodelay(true);
    let https = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(token)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https));
    Ok(Client::new(service, config.default_namespace))
}
