//! A real Prometheus on loopback, which ends with its test.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use super::*;

pub struct Prometheus {
    pub url: String,
    _server: Running,
}

impl Prometheus {
    /// Holds what the lab's cAdvisor says of this namespace.
    pub fn scraping(ns: &TestNamespace) -> Self {
        let admin = output_of(kubectl().args(["config", "view", "--raw", "--minify", "-o", "json"]));
        let admin: Value = serde_json::from_str(&admin).unwrap();
        let cluster = &admin["clusters"][0]["cluster"];
        let job = json!({
            "job_name": "cadvisor",
            "scrape_interval": "4s",
            "scheme": "https",
            "metrics_path": "/api/v1/nodes/lab-node/proxy/metrics/cadvisor",
            "authorization": {"credentials": admin["users"][0]["user"]["token"]},
            "tls_config": {"ca_file": cluster["certificate-authority"]},
            "static_configs": [{"targets": [text(&cluster["server"]).trim_start_matches("https://")]}],
            "metric_relabel_configs": [{"source_labels": ["namespace"], "regex": ns.name, "action": "keep"}],
        });
        Self::start(ns, json!({"scrape_configs": [job]}))
    }

    pub fn empty(ns: &TestNamespace) -> Self {
        Self::start(ns, json!({}))
    }

    /// By remote write, since conda-forge's package has no promtool to make blocks with.
    pub fn backfilled(self, past: impl IntoIterator<Item = Series>) -> Self {
        let request: Vec<u8> = past.into_iter().flat_map(|series| field(1, &series.encode())).collect();
        // Snappy, as one literal with a length of four bytes.
        let length = u32::try_from(request.len()).unwrap();
        let body = [varint(length.into()), vec![63 << 2], (length - 1).to_le_bytes().into(), request].concat();
        mentions(self.post("write", "application/x-protobuf", &body), &["204 No Content"]);
        self
    }

    fn post(&self, endpoint: &str, kind: &str, body: &[u8]) -> String {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let head = format!(
            "POST /api/v1/{endpoint} HTTP/1.0\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    fn start(ns: &TestNamespace, config: Value) -> Self {
        ns.write("prometheus.yml", config.to_string());
        // Below the range that the kernel hands out, so that no outgoing connection takes it first.
        let address = eventually("a free port", || {
            TcpListener::bind(("127.0.0.1", fastrand::u16(20000..32000))).ok()?.local_addr().ok()
        });
        let listen = format!("--web.listen-address={address}");
        // It takes samples as old as half a block.
        let arguments = [&listen, "--web.enable-remote-write-receiver", "--storage.tsdb.min-block-duration=24h"];
        let mut server = Tool::wrapped(ns.folder.path(), "prometheus", arguments).spawn();
        server.says("Server is ready");
        Self { url: format!("http://{address}"), _server: server }
    }

    pub fn flag(&self) -> String {
        format!("--prometheus {}", self.url)
    }

    /// Waits until the query returns a series.
    #[track_caller]
    pub fn has(&self, query: &str) {
        let form = form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        until(query, || {
            self.post("query", "application/x-www-form-urlencoded", form.as_bytes()).contains("\"metric\"")
        });
    }
}

pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// Seconds since 1970, and values.
    pub samples: Vec<(u64, f64)>,
}

impl Series {
    /// As the protobuf message `prometheus.TimeSeries`.
    fn encode(&self) -> Vec<u8> {
        let label = |(name, value): (&String, &String)| {
            field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat())
        };
        let sample = |(at, value): &(u64, f64)| {
            field(2, &[vec![1 << 3 | 1], value.to_le_bytes().into(), vec![2 << 3], varint(at * 1000)].concat())
        };
        self.labels.iter().flat_map(label).chain(self.samples.iter().flat_map(sample)).collect()
    }
}

fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [vec![number << 3 | 2], varint(content.len() as u64), content.into()].concat()
}

fn varint(number: u64) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], varint(number >> 7)].concat(),
    }
}
