//! The flags that bring in Prometheus.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use http::{HeaderName, HeaderValue, Uri, header};

use super::Refusal;
use super::flags::age;
use super::policies::share;
use crate::prometheus::{Client, Config};

/// The beginnings of the flags by which `guard` judges a change.
pub const PROMETHEUS_FLAGS: &[&str] = &["--prometheus", "--gate", "--max-throttling"];

/// The URL and the headers are parsed by us, since clap would quote a bad value with its secret.
#[derive(Args)]
#[command(next_help_heading = "Prometheus")]
pub struct PrometheusFlags {
    /// Judge sizes by this Prometheus, Thanos, Mimir or VictoriaMetrics too
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// A header to send to it; may be repeated
    #[arg(long, env = "PROMETHEUS_HEADER", hide_env_values = true, value_name = "NAME: VALUE")]
    prometheus_header: Vec<String>,
    /// Label matchers for a store that holds many clusters, such as cluster="$cluster"
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    prometheus_selector: Option<String>,
    /// How far back to look for a container's peak
    #[arg(long, default_value = "14d", value_name = "DURATION", value_parser = age, requires = "prometheus")]
    lookback: Duration,
    /// The share of its CPU periods in which a container may be throttled
    #[arg(long, default_value = "25", value_name = "PERCENT", value_parser = share, requires = "prometheus")]
    max_throttling: f64,
    /// Fail a workload when this returns a series; $namespace, $workload, $container and $cluster are filled in; may be repeated
    #[arg(long, value_name = "PROMQL", requires = "prometheus")]
    gate: Vec<String>,
}

impl std::fmt::Debug for PrometheusFlags {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("PrometheusFlags")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum WhenAway {
    Refuse,
    /// What the pods themselves show is still worth having.
    GoOn,
}

impl PrometheusFlags {
    pub async fn connect(&self, when_away: WhenAway) -> Result<Option<Arc<Config>>, Refusal> {
        let Some(text) = &self.prometheus else { return Ok(None) };
        let (url, login) =
            url(text).ok_or_else(|| Refusal("--prometheus takes a URL such as https://HOST:9090".into()))?;
        let headers = self.prometheus_header.iter().filter(|line| !line.is_empty()).map(|line| parse_header(line));
        let headers: Option<Vec<_>> = login.map(Some).into_iter().chain(headers).collect();
        let headers = headers.ok_or_else(|| Refusal("--prometheus-header takes 'NAME: VALUE'".into()))?;
        let selector = self
            .prometheus_selector
            .as_deref()
            .unwrap_or_default()
            .trim()
            .trim_start_matches('{')
            .trim_end_matches('}');
        let config = Arc::new(Config {
            client: Client::new(url, headers)?,
            selector: selector.to_owned(),
            lookback: self.lookback,
            max_throttling: self.max_throttling,
            gates: self.gate.clone(),
        });
        match config.check().await {
            Err(error) if error.is_transient() && when_away == WhenAway::GoOn => tracing::warn!("{error}"),
            checked => checked?,
        }
        Ok(Some(config))
    }
}

/// With any user and password in it as a header.
fn url(text: &str) -> Option<(Uri, Option<(HeaderName, HeaderValue)>)> {
    let url: Uri = text.trim_end_matches('/').trim_end_matches("/api/v1/query").parse().ok()?;
    let (scheme, authority) =
        (url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?, url.authority()?.as_str());
    let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
    let basic = |login: &str| {
        let decoded = form_urlencoded::parse(format!("={}", login.replace('+', "%2B").replace('&', "%26")).as_bytes())
            .next()?
            .1
            .into_owned();
        parse_header(&format!("{}: Basic {}", header::AUTHORIZATION, BASE64_STANDARD.encode(decoded)))
    };
    Some((format!("{scheme}://{host}{}", url.path()).parse().ok()?, login.and_then(basic)))
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once([':', '='])?;
    let mut value: HeaderValue = value.trim().parse().ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}
