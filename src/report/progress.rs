//! Standard error: a bar with a live line per workload on a terminal, and plain lines elsewhere.

use std::cell::{OnceCell, RefCell};
use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use super::text::uses_colour;
use crate::model::words::printable;
use crate::model::{Outcome, Status, WorkloadRef};

const TICK: Duration = Duration::from_millis(120);

enum Message {
    Text(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

/// Lines are written by a thread of their own, so that a closed or full pipe never holds up a rollback.
#[derive(Clone)]
struct Log(mpsc::Sender<Message>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.send(Message::Text(bytes.to_vec()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Format {
    with_time: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Format {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> std::fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        if self.with_time {
            write!(out, "{} ", jiff::Timestamp::now().strftime("%H:%M:%S%.3f"))?;
        }
        let level = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        };
        writeln!(out, "{level}{}", printable(&message))
    }
}

pub struct Progress {
    /// `None` off a terminal.
    screen: Option<MultiProgress>,
    log: Log,
}

impl Progress {
    /// Also routes our own `tracing` events here. Those of libraries may quote whole objects, so they are dropped.
    pub fn install(level: Level) -> Self {
        let terminal = Term::stderr();
        console::set_colors_enabled_stderr(uses_colour(&terminal));
        let screen = Some(MultiProgress::new()).filter(|screen| !screen.is_hidden());
        let (sender, messages) = mpsc::channel();
        let (log, shared) = (Log(sender), screen.clone());
        std::thread::spawn(move || {
            for message in messages {
                let _ = match (message, &shared) {
                    (Message::Text(text), Some(screen)) => screen.suspend(|| io::stderr().write_all(&text).is_ok()),
                    (Message::Text(text), None) => io::stderr().write_all(&text).is_ok(),
                    (Message::Flush(done), _) => done.send(()).is_ok(),
                };
            }
        });
        let writer = log.clone();
        let layer = tracing_subscriber::fmt::layer()
            .event_format(Format { with_time: !terminal.is_term() })
            .with_writer(move || writer.clone());
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer).with(ours));
        Self { screen, log }
    }

    /// Waits, briefly, until every line is out.
    pub fn flush(&self) {
        let (done, written) = mpsc::channel();
        if self.log.0.send(Message::Flush(done)).is_ok() {
            let _ = written.recv_timeout(Duration::from_secs(2));
        }
    }

    /// `context` is empty for the one cluster of a run without `--clusters`.
    pub fn of_cluster<'a>(&'a self, context: &'a str) -> ClusterProgress<'a> {
        ClusterProgress { screen: self.screen.as_ref(), context, bar: OnceCell::new() }
    }
}

/// One cluster's bar. Among several, it also carries the latest news, and workloads get no lines of their own.
pub struct ClusterProgress<'a> {
    screen: Option<&'a MultiProgress>,
    context: &'a str,
    bar: OnceCell<ProgressBar>,
}

impl ClusterProgress<'_> {
    pub fn expect(&self, workloads: usize) {
        if let Some(screen) = self.screen.filter(|_| workloads > 0) {
            let template = "{prefix}{bar:30.cyan/blue} {pos}/{len} workloads  {elapsed}  {wide_msg}";
            let add = || {
                styled(screen.add(ProgressBar::new(0)), template).with_prefix(printable(&self.prefix()).into_owned())
            };
            self.bar.get_or_init(add).inc_length(workloads as u64);
        }
    }

    fn prefix(&self) -> String {
        if self.context.is_empty() { String::new() } else { format!("{}: ", self.context) }
    }

    pub fn line(&self, target: &WorkloadRef) -> Line<'_> {
        Line { progress: self, target: target.to_string(), spinner: OnceCell::new(), said: RefCell::default() }
    }
}

impl Drop for ClusterProgress<'_> {
    fn drop(&mut self) {
        self.bar.get().inspect(|bar| bar.finish_and_clear());
    }
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.enable_steady_tick(TICK);
    bar
}

/// One workload in flight.
pub struct Line<'a> {
    progress: &'a ClusterProgress<'a>,
    target: String,
    spinner: OnceCell<ProgressBar>,
    said: RefCell<String>,
}

impl Line<'_> {
    /// A new stage, which a log keeps.
    pub fn say(&self, text: &str) {
        if self.show(text) && self.progress.screen.is_none() {
            tracing::info!("{}{}: {text}", self.progress.prefix(), self.target);
        }
    }

    /// Progress within a stage.
    pub fn update(&self, text: &str) {
        if self.show(text) {
            tracing::debug!("{}{}: {text}", self.progress.prefix(), self.target);
        }
    }

    fn show(&self, text: &str) -> bool {
        let is_news = self.said.replace(text.to_owned()) != text;
        if let Some(screen) = self.progress.screen.as_ref().filter(|_| is_news) {
            let spinner = || styled(screen.add(ProgressBar::new_spinner()), "{spinner} {wide_msg}");
            let shared = self.progress.bar.get().filter(|_| !self.progress.context.is_empty());
            shared
                .unwrap_or_else(|| self.spinner.get_or_init(spinner))
                .set_message(printable(&format!("{}: {text}", self.target)).into_owned());
        }
        is_news
    }

    /// On a terminal only the bad news, since the table follows.
    pub fn report(&self, outcomes: &[(String, Outcome)]) {
        let is_worth_a_line = |outcome: &Outcome| {
            outcome.status != Status::NotStarted && (self.progress.screen.is_none() || outcome.exit_code() > 0)
        };
        for (container, outcome) in outcomes.iter().filter(|(_, outcome)| is_worth_a_line(outcome)) {
            let line = format!(
                "{}{}, container {container}: {}. {}",
                self.progress.prefix(),
                self.target,
                outcome.status,
                outcome.detail
            );
            match outcome.exit_code() {
                0 => tracing::info!("{line}"),
                1 => tracing::warn!("{line}"),
                _ => tracing::error!("{line}"),
            }
        }
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.spinner.get().inspect(|spinner| spinner.finish_and_clear());
        self.progress.bar.get().inspect(|bar| bar.inc(1));
    }
}
