//! Instant queries over Prometheus's HTTP API, which Thanos, Mimir and VictoriaMetrics serve too.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};

use crate::cluster::{ClusterError, http_client};
use crate::model::words;
use crate::objects::Labels;

const QUERIES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Deserialize)]
pub struct Series {
    #[serde(rename = "metric")]
    pub labels: Labels,
    value: Option<(f64, String)>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl Series {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// As seconds since 1970 and values, oldest first.
    pub fn samples(&self) -> impl Iterator<Item = (f64, f64)> {
        let parsed =
            self.value.iter().chain(&self.values).filter_map(|(at, value)| Some((*at, value.parse::<f64>().ok()?)));
        parsed.filter(|(_, value)| value.is_finite())
    }
}

pub type Answer = Result<Arc<Vec<Series>>, ClusterError>;

#[derive(Clone, Copy)]
pub enum Span {
    /// It is about now, so its answer is soon old, and a soak is waiting for it.
    Present,
    /// Likewise, and it must have been asked no earlier than this.
    PresentSince(Instant),
    /// It is about the days before this moment, or before now.
    Past(Option<Timestamp>),
}

/// With the time from asking to the answer.
type Remembered = Arc<Mutex<Option<(Range<Instant>, Answer)>>>;

pub struct Client {
    http: kube::Client,
    slots: Semaphore,
    /// The workloads of a namespace all ask the same.
    answers: Mutex<HashMap<String, Remembered>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    status: String,
    error: String,
    warnings: Vec<String>,
    is_partial: bool,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    result: Option<Box<serde_json::value::RawValue>>,
}

impl Client {
    pub fn new(url: Uri, headers: Vec<(HeaderName, HeaderValue)>) -> Result<Self, ClusterError> {
        Ok(Self { http: http_client(url, headers)?, slots: Semaphore::new(QUERIES_AT_ONCE), answers: Mutex::default() })
    }

    pub async fn query(&self, query: &str, span: Span) -> Answer {
        let (time, keeps, longest) = match span {
            Span::Present | Span::PresentSince(_) => (None, Duration::from_secs(2), Duration::from_secs(10)),
            Span::Past(time) => (time, Duration::from_secs(600), Duration::from_secs(120)),
        };
        let mut form = form_urlencoded::Serializer::new(String::new());
        // Thanos and VictoriaMetrics would otherwise answer from whichever of their stores are up.
        form.extend_pairs([("query", query), ("partial_response", "false"), ("deny_partial_response", "1")]);
        let form = form.extend_pairs(time.map(|time| ("time", time.as_second().to_string()))).finish();
        let remembered = self.answers.lock().await.entry(form.clone()).or_default().clone();
        let mut remembered = remembered.lock().await;
        let is_fresh = |(took, answer): &&(Range<Instant>, Answer)| {
            let is_too_early = answer.is_ok() && matches!(span, Span::PresentSince(moment) if took.start < moment);
            !is_too_early && took.end.elapsed() < if answer.is_ok() { keeps } else { Duration::from_secs(2) }
        };
        if let Some((_, answer)) = remembered.as_ref().filter(is_fresh) {
            return answer.clone();
        }
        let _slot = self.slots.acquire().await;
        let asked = Instant::now();
        let answer = timeout(longest, self.send(form)).await;
        let answer = answer.unwrap_or_else(|_| Err(failure(format!("no answer in {}", words::duration(longest)))));
        remembered.insert((asked..Instant::now(), answer)).1.clone()
    }

    async fn send(&self, form: String) -> Answer {
        let request =
            http::Request::post("/api/v1/query").header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let request = request.body(form.into_bytes().into()).map_err(|error| failure(error.to_string()))?;
        let unanswered = |error: kube::Error| ClusterError::from_transport(ACTION, &error);
        let response = self.http.send(request).await.map_err(unanswered)?;
        let code = response.status().as_u16();
        read_answer(code, &response.into_body().collect().await.map_err(unanswered)?.to_bytes()).map(Arc::new)
    }
}

const ACTION: &str = "query Prometheus";

pub fn failure(why: impl Into<String>) -> ClusterError {
    ClusterError::new(ACTION, why)
}

/// The body of anything but Prometheus's own answer is never quoted, since a proxy may echo our headers in it.
fn read_answer(code: u16, body: &[u8]) -> Result<Vec<Series>, ClusterError> {
    let envelope: Envelope = serde_json::from_slice(body).unwrap_or_default();
    let refused = |code: u16, why: String| Err(failure(why).with_code(code));
    // Prometheus puts its advice on a query's style among the warnings.
    let warning = envelope.warnings.iter().find(|warning| !warning.starts_with("PromQL "));
    match (envelope.status.as_str(), warning) {
        ("error", _) => refused(code, words::excerpt(&envelope.error)),
        ("success", Some(warning)) => Err(failure(format!("its answer is partial ({})", words::excerpt(warning)))),
        ("success", None) if envelope.is_partial => Err(failure("its answer is partial")),
        ("success", None) => {
            let series = envelope.data.result.and_then(|result| serde_json::from_str(result.get()).ok());
            series.map_or_else(|| refused(400, "the query gives a number or a text, and no series".to_owned()), Ok)
        }
        _ => {
            refused(if code == 200 { 400 } else { code }, format!("its API is not at that URL, or refused us ({code})"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_answer_counts() {
        let data = r#""data": {"result": [{"metric": {}, "value": [1, "2"]}]}"#;
        for (code, body, expected) in [
            (200, format!(r#"{{"status": "success", {data}}}"#), Ok(1)),
            (200, format!(r#"{{"status": "success", "warnings": ["PromQL info: style"], {data}}}"#), Ok(1)),
            (200, format!(r#"{{"status": "success", "warnings": ["a store is down"], {data}}}"#), Err("partial")),
            (200, format!(r#"{{"status": "success", "isPartial": true, {data}}}"#), Err("partial")),
            (200, r#"{"status": "success", "data": {"result": [1, "2"]}}"#.to_owned(), Err("no series")),
            (400, r#"{"status": "error", "error": "parse error"}"#.to_owned(), Err("parse error")),
            (401, "bad token hunter2".to_owned(), Err("refused us (401)")),
            (200, "<html>".to_owned(), Err("not at that URL")),
        ] {
            match (read_answer(code, body.as_bytes()), expected) {
                (Ok(series), Ok(count)) => assert_eq!(series.len(), count),
                (Err(error), Err(part)) => assert!(error.message.contains(part) && !error.message.contains("hunter2")),
                (found, _) => panic!("{body}: {found:?}"),
            }
        }
    }
}
