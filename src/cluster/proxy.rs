//! Which proxy, if any, kubectl would use to reach a server. The matching is hyper-util's.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

#[derive(Clone, Debug)]
pub(super) struct Proxy {
    /// Its address, with any credentials held apart.
    pub intercept: Intercept,
    /// The setting that named it.
    source: &'static str,
}

impl std::fmt::Display for Proxy {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the proxy {} (from {})", self.intercept.uri().to_string().trim_end_matches('/'), self.source)
    }
}

impl Proxy {
    /// A kubeconfig's `proxy-url` always holds. The environment's never covers loopback or `NO_PROXY`.
    pub fn choose(
        server: &Uri,
        proxy_url: Option<&str>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
            return Self::parse("proxy-url", url, server);
        }
        let first_set = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| Some((name, environment(name).filter(|value| !value.is_empty())?)))
        };
        let names = if is_plain(server) { ["HTTP_PROXY", "http_proxy"] } else { ["HTTPS_PROXY", "https_proxy"] };
        let no_proxy = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default().1;
        match first_set(names) {
            Some((name, url)) if !is_loopback(server) && !is_exempt(server, &no_proxy) => {
                Self::parse(name, &url, server)
            }
            _ => Ok(None),
        }
    }

    fn parse(source: &'static str, url: &str, server: &Uri) -> Result<Option<Self>, String> {
        // The value may hold a password, so it is never quoted.
        let invalid =
            || format!("{source} is not a proxy's address; write it as http://, https:// or socks5://HOST:PORT");
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let scheme = scheme.to_ascii_lowercase();
        // Go ends the credentials at the last `@`, and the library at the first.
        let rest = rest.replacen('@', "%40", rest.matches('@').count().saturating_sub(1));
        let url: Uri = format!("{scheme}://{rest}").parse().map_err(|_| invalid())?;
        let authority = url.authority().ok_or_else(invalid)?;
        let default_port = match scheme.as_str() {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return Err(invalid()),
        };
        let url = match authority.port() {
            // A `/` in a password ends the authority early, and would leave part of it as the host.
            _ if url.path().contains('@') || authority.host().is_empty() => return Err(invalid()),
            Some(_) => format!("{scheme}://{authority}"),
            None if authority.as_str().ends_with(authority.host()) => format!("{scheme}://{authority}:{default_port}"),
            None => return Err(invalid()),
        };
        let matcher = Matcher::builder().all(url).build_strict().map_err(|_| invalid())?;
        Ok(matcher.intercept(server).map(|intercept| Self { intercept, source }))
    }
}

pub(super) fn is_plain(server: &Uri) -> bool {
    server.scheme_str() == Some("http")
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let entries: Vec<&str> = no_proxy.split(',').filter_map(|entry| in_curls_spelling(entry.trim(), server)).collect();
    // Only whether it intercepts matters here, so any address will do.
    let matcher = Matcher::builder().all("http://proxy.invalid").no(entries.join(",")).build_lossy();
    matcher.intercept(server).is_none()
}

/// The library reads `NO_PROXY` as curl does. Go also takes `*.domain` and a port, and to it `.domain` means only the
/// names below the domain. `None` if the entry cannot cover this server.
fn in_curls_spelling<'a>(entry: &'a str, server: &Uri) -> Option<&'a str> {
    let port = server.port_u16().unwrap_or(if is_plain(server) { 80 } else { 443 });
    let host = match entry.rsplit_once(':') {
        Some((host, only)) if host.ends_with(']') || !host.contains(':') => {
            (only.is_empty() || only.parse() == Ok(port)).then(|| host.trim_matches(['[', ']']))?
        }
        _ => entry,
    };
    let host = host.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(host);
    let is_the_domain = host.strip_prefix('.').zip(server.host()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    (!is_the_domain).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is `NAME=VALUE;NAME=VALUE`.
    fn chosen(server: &'static str, proxy_url: Option<&str>, variables: &str) -> String {
        let environment = |name: &str| {
            variables.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
        };
        match Proxy::choose(&Uri::from_static(server), proxy_url, environment) {
            Ok(proxy) => proxy.map_or("direct".to_owned(), |proxy| proxy.intercept.uri().to_string()),
            Err(error) => error,
        }
    }

    #[test]
    fn no_proxy_covers_what_it_covers_for_kubectl() {
        for (server, no_proxy, is_direct) in [
            ("https://api.corp.invalid", "a.invalid,", false),
            ("https://api.corp.invalid", ", a.invalid , ,API.corp.invalid,", true),
            ("https://api.corp.invalid", "corp.invalid", true),
            ("https://api.corp.invalid", "orp.invalid", false),
            ("https://api.corp.invalid", ".corp.invalid", true),
            ("https://api.corp.invalid", "*.corp.invalid", true),
            ("https://corp.invalid", ".corp.invalid,*.corp.invalid", false),
            ("https://api.corp.invalid", "corp.invalid:443", true),
            ("https://api.corp.invalid:6443", "corp.invalid:443", false),
            ("https://api.corp.invalid", "*", true),
            ("https://192.0.2.7:6443", "*", true),
            ("https://192.0.2.7:6443", "not/valid,192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "192.0.2.7:6443", true),
            ("https://192.0.2.7:6443", "192.0.2.128/25,192.0.2.70", false),
            ("https://[2001:db8::1]:6443", "2001:db8::1", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://[2001:db8::1]:6443", "2001:db8::/32", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:443", false),
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
        ] {
            let expected = if is_direct { "direct" } else { "http://p.invalid:1/" };
            let variables = format!("HTTPS_PROXY=p.invalid:1;NO_PROXY={no_proxy}");
            assert_eq!(chosen(server, None, &variables), expected, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_proxy_comes_from_the_setting_that_kubectl_reads() {
        let secure = "https://api.invalid";
        for (server, proxy_url, variables, expected) in [
            (secure, None, "HTTPS_PROXY=a:1;https_proxy=b:2", "http://a:1/"),
            (secure, None, "HTTPS_PROXY=;https_proxy=b:2/", "http://b:2/"),
            (secure, None, "HTTPS_PROXY=me:p@ss@a", "http://a:80/"),
            (secure, None, "HTTPS_PROXY=SOCKS5://a", "socks5://a:1080/"),
            (secure, None, "HTTP_PROXY=a:1;ALL_PROXY=a:1", "direct"),
            (secure, None, "HTTPS_PROXY=not a url;no_proxy=api.invalid", "direct"),
            ("http://api.invalid", None, "HTTPS_PROXY=a:1;http_proxy=b:2", "http://b:2/"),
            (secure, Some(""), "HTTPS_PROXY=a:1", "http://a:1/"),
            ("https://127.0.0.1", Some("https://c"), "HTTPS_PROXY=a:1;NO_PROXY=*", "https://c:443/"),
        ] {
            assert_eq!(chosen(server, proxy_url, variables), expected, "{variables}");
        }
    }

    #[test]
    fn a_bad_address_is_named_and_never_quoted() {
        for url in ["ftp://me:secret@a", "socks4://a:1", "me:secret@a b", "me:secret/x@a", "me:1/secret@a", "a:port"] {
            let said = chosen("https://api.invalid", None, &format!("https_proxy={url}"));
            assert!(said.starts_with("https_proxy is not") && !said.contains("secret"), "{url}: {said}");
        }
    }
}
