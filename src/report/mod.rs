//! Outcomes into a workbook, text, JSON, progress and Events.

mod commands;
pub mod git;
mod json;
mod progress;
mod savings;
mod stages;
mod summary;
pub mod text;
mod verdict;
pub mod workbook;

pub use self::commands::Commands;
pub use self::progress::{Line, Progress};
pub use self::savings::SavingsReport;
pub use self::stages::RunProgress;
pub use self::summary::{ClusterSummary, Summary};
pub use self::verdict::{cluster_event, describe_halt, outcome};
use crate::model::{Outcome, Row, Status, words};
use crate::settings::Prices;

/// Everything that a report says, derived from the rows' outcomes.
pub struct Report<'a> {
    pub run: &'a str,
    pub rows: &'a [Row],
    pub summary: Summary,
    /// The cluster, the file and the settings, as labelled lines.
    pub about: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
    /// Empty without `--clusters`.
    pub clusters: Vec<ClusterSummary>,
    /// What a dry run would change in a checkout.
    pub diff: Option<String>,
    pub prices: Option<Prices>,
    pub workbook: Option<String>,
    pub lost_workbook: bool,
    pub api_requests: Option<u64>,
    pub seconds: f64,
}

static NOT_STARTED: std::sync::LazyLock<Outcome> =
    std::sync::LazyLock::new(|| Outcome::new(Status::NotStarted, "the run stopped first"));

impl Row {
    pub fn result(&self) -> &Outcome {
        self.outcome.as_deref().unwrap_or(&NOT_STARTED)
    }

    pub fn all_notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().chain(self.result().notes.iter().map(|note| &note.text)).map(String::as_str)
    }
}

impl<'a> Report<'a> {
    pub fn new(run: &'a str, rows: &'a [Row]) -> Self {
        Self {
            run,
            rows,
            summary: Summary::of(rows),
            about: Vec::new(),
            notes: Vec::new(),
            clusters: Vec::new(),
            diff: None,
            prices: None,
            workbook: None,
            lost_workbook: false,
            api_requests: None,
            seconds: 0.0,
        }
    }

    /// For `verify` and `guard`, to which the flags that release a row of `apply` mean nothing.
    pub fn without_release_flags(mut self) -> Self {
        self.summary.skips.values_mut().for_each(|tally| tally.is_only_judged = true);
        self
    }

    /// What went unchecked and what has further to go, then the run's own notes.
    fn all_notes(&self) -> impl Iterator<Item = String> {
        let is_on_its_way =
            |outcome: &&Outcome| outcome.status.tone() == Tone::Good && outcome.final_target().is_some();
        let stepping = self.rows.iter().map(Row::result).filter(is_on_its_way).count();
        let steps = (stepping > 0).then(|| {
            format!(
                "Further to go under --max-decrease: {}; each run takes one more step",
                words::count(stepping, "row")
            )
        });
        self.summary.unchecked_notes().chain(steps).chain(self.notes.iter().cloned())
    }

    pub fn exit_code(&self) -> u8 {
        let has_trouble = self.lost_workbook || self.clusters.iter().any(|cluster| cluster.trouble.is_some());
        self.rows.iter().map(|row| row.result().exit_code()).fold(has_trouble.into(), u8::max)
    }
}

/// How a status should strike the eye.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Quiet,
    Caution,
    Bad,
}

impl Status {
    pub fn tone(self) -> Tone {
        use Status::*;
        match self {
            Applied | WouldApply | Written | WouldWrite | Valid | Live => Tone::Good,
            Unchanged | NotStarted => Tone::Quiet,
            Skipped | Unverified | Superseded | NotLive => Tone::Caution,
            Invalid | Failed | RolledBack | RollbackIncomplete | Unhealthy => Tone::Bad,
        }
    }
}
