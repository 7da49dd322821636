//! The JSON that scripts read. docs/results.md gives its form.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{ClusterSummary, Report};
use crate::model::{Amount, Diagnosis, Edits, Method, Reason, Resources, Row, Status};
use crate::policy::Adjustment;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonRow<'a> {
    row: u32,
    environment: Option<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    context: &'a str,
    namespace: &'a str,
    kind: &'a str,
    workload: &'a str,
    container: &'a str,
    status: Status,
    reason: Option<Reason>,
    detail: &'a str,
    notes: Vec<&'a str>,
    before: Option<Edits>,
    target: &'a Edits,
    after: Option<Edits>,
    diagnosis: Option<&'a Diagnosis>,
    #[serde(skip_serializing_if = "Edits::is_empty")]
    current: &'a Edits,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    policies: &'a [Adjustment],
    #[serde(skip_serializing_if = "Option::is_none")]
    final_target: Option<&'a Edits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<Method>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restarts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    files: &'a [String],
}

pub(super) fn amount_json(amount: Amount) -> Value {
    json!({"cores": round(amount.cores(), 3), "gib": round(amount.gib(), 4)})
}

pub(super) fn round(number: f64, places: i32) -> f64 {
    (number * 10_f64.powi(places)).round() / 10_f64.powi(places)
}

fn json_row(row: &Row) -> JsonRow<'_> {
    let outcome = row.result();
    JsonRow {
        row: row.number,
        environment: Some(row.environment.as_str()).filter(|name| !name.is_empty()),
        context: &row.context,
        files: &outcome.files,
        namespace: &row.namespace,
        kind: &row.kind,
        workload: &row.workload,
        container: &row.container,
        status: outcome.status,
        reason: outcome.reason,
        detail: &outcome.detail,
        notes: row.all_notes().collect(),
        before: outcome.before.map(Resources::to_edits),
        target: &row.recommendation.target,
        after: outcome.after.map(Resources::to_edits),
        diagnosis: outcome.diagnosis.as_deref(),
        current: &row.recommendation.current,
        policies: outcome.adjusted.as_ref().map_or(&[], |adjusted| &adjusted.adjustments),
        final_target: outcome.final_target(),
        method: outcome.method,
        restarts: outcome.restarts,
        seconds: outcome.seconds.map(|seconds| round(seconds, 2)),
    }
}

/// Holding them all at once would take a kilobyte a row.
fn one_by_one<S: serde::Serializer>(rows: &[Row], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rows.iter().map(json_row))
}

impl Report<'_> {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Whole<'a> {
            run: &'a str,
            #[serde(serialize_with = "one_by_one")]
            rows: &'a [Row],
            summary: Value,
        }
        serde_json::to_writer_pretty(
            &mut *out,
            &Whole { run: self.run, rows: self.rows, summary: self.summary_json() },
        )?;
        writeln!(out)
    }

    fn summary_json(&self) -> Value {
        let summary = &self.summary;
        let skips = summary.skips.iter().map(|(skip, tally)| {
            (
                skip.to_string(),
                json!({"rows": tally.rows, "heldBack": amount_json(tally.amount), "releasedBy": tally.release_flag(*skip)}),
            )
        });
        let mut json = json!({
            "rows": self.rows.len(),
            "statuses": summary.statuses,
            "workloads": summary.workloads,
            "freed": amount_json(summary.freed),
            "freedByNamespace": summary.by_namespace.iter().map(|(name, tally)| (name.clone(), amount_json(tally.amount))).collect::<Map<_, _>>(),
            "skips": skips.collect::<Map<_, _>>(),
            "restarts": summary.restarts,
            "restartsThatAutoWouldSave": summary.avoidable_restarts,
            "notes": Vec::from_iter(self.all_notes()),
            "report": self.workbook,
            "apiRequests": self.api_requests,
            "seconds": round(self.seconds, 2),
            "exitCode": self.exit_code(),
        });
        let of_cluster = |ClusterSummary { context, wave, trouble, summary }: &ClusterSummary| json!({"context": context, "wave": wave, "error": trouble, "statuses": summary.statuses, "freed": amount_json(summary.freed)});
        if !self.clusters.is_empty() {
            json["clusters"] = self.clusters.iter().map(of_cluster).collect();
        }
        if let Some(diff) = &self.diff {
            json["diff"] = diff.as_str().into();
        }
        if let Some(prices) = self.prices {
            json["savings"] = json!({"perHour": round(prices.per_hour(summary.freed), 6), "perMonth": round(prices.per_month(summary.freed), 2)});
        }
        json
    }
}
