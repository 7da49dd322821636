//! What every command does at its edges: connecting, asking, and handing over results.

use std::cell::{Cell, OnceCell};
use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};
use console::Term;
use futures::future::try_join_all;
use serde_json::json;
use tracing::Level;

use super::flags::{Global, LogLevel, Output, ReportFlags};
use super::fleet::Fleet;
use super::{Cli, Exit, Refusal, terminal};
use crate::cluster::{Address, Api, Cluster, Connection, Permission};
use crate::input::Source;
use crate::model::words;
use crate::objects::Named;
use crate::report::workbook::{self, Destination, Replace};
use crate::report::{Progress, Report};
use crate::stop::Stop;

/// Under a ConfigMap's limit, and a multiple of three, so that the parts' base64 can simply be joined.
const CONFIG_MAP_BYTES: usize = 999_999;
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
const NOT_PASSED_ON: [&str; 10] = [
    "kubeconfig",
    "context",
    "output",
    "log_level",
    "yes",
    "stopped_exit_code",
    "report",
    "report_configmap",
    "wait_for_file",
    "prometheus_header",
];

pub struct Session {
    pub global: Global,
    pub progress: Progress,
    /// Such as `20270102-1231-k7f2`, in UTC.
    pub run: String,
    started: Instant,
    matches: ArgMatches,
    stop: OnceCell<Stop>,
    is_confirmed: Cell<bool>,
}

/// Where a command's workbook goes.
pub struct ReportSink {
    file: Destination,
    config_maps: Vec<String>,
}

impl ReportSink {
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    fn config_maps(&self, cluster: &Cluster) -> impl Iterator<Item = Address> {
        let within = Api::CONFIG_MAPS.within(&cluster.identity().default_namespace);
        self.config_maps.iter().map(move |name| within.clone().named(name))
    }

    pub fn permissions(&self, cluster: &Cluster) -> Vec<Permission> {
        self.config_maps(cluster).map(|address| ("patch", address)).collect()
    }

    async fn store(&self, cluster: &Cluster, bytes: &[u8]) -> Result<(), String> {
        let mut parts = bytes.chunks(CONFIG_MAP_BYTES);
        if !self.config_maps.is_empty() && parts.len() > self.config_maps.len() {
            return Err(format!(
                "the workbook needs {} ConfigMaps, and --report-configmap names {}",
                parts.len(),
                self.config_maps.len()
            ));
        }
        let cluster = &cluster.with_retry_timeout(STORE_TIMEOUT);
        let writes = self.config_maps(cluster).map(|address| {
            let patch = json!({"binaryData": {"results.xlsx": parts.next().map(|part| BASE64_STANDARD.encode(part))}});
            async move { cluster.patch::<Named>(&address, &patch).await }
        });
        try_join_all(writes).await.map(drop).map_err(|error| error.to_string())
    }
}

impl Session {
    pub fn new(global: Global, matches: ArgMatches) -> Self {
        let level = match global.log_level {
            LogLevel::Debug => Level::DEBUG,
            LogLevel::Info => Level::INFO,
            LogLevel::Warn => Level::WARN,
            LogLevel::Error => Level::ERROR,
        };
        let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(4).collect();
        let run = format!("{}-{suffix}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M"));
        Self {
            global,
            progress: Progress::install(level),
            run,
            matches,
            started: Instant::now(),
            stop: OnceCell::new(),
            is_confirmed: Cell::new(false),
        }
    }

    pub fn connection(&self) -> Connection {
        Connection::new(self.global.kubeconfig.clone(), self.global.context.clone())
    }

    pub async fn connect(&self) -> Result<Cluster, Refusal> {
        Ok(Cluster::connect(&self.connection()).await?)
    }

    /// This run's arguments that say what to look at and how to judge it, as far as another command takes them.
    pub fn flags_for(&self, command: &str) -> Vec<String> {
        let mut cli = Cli::command();
        cli.build();
        let (Some((_, given)), Some(other)) = (self.matches.subcommand(), cli.find_subcommand(command)) else {
            return Vec::new();
        };
        let mut flags = Vec::new();
        for argument in other.get_arguments().filter(|argument| !NOT_PASSED_ON.contains(&argument.get_id().as_str())) {
            let id = argument.get_id().as_str();
            let values = given
                .try_get_raw(id)
                .ok()
                .flatten()
                .filter(|_| given.value_source(id) != Some(ValueSource::DefaultValue));
            flags.extend(values.into_iter().flatten().map(|value| {
                match (argument.get_long(), value.to_string_lossy()) {
                    (Some(name), value) if value == "true" => format!("--{name}"),
                    (Some(name @ "prometheus"), url) => format!("--{name}={}", words::without_credentials(&url)),
                    (Some(name), value) => format!("--{name}={value}"),
                    (None, value) => value.into_owned(),
                }
            }));
        }
        flags
    }

    /// Those of [`Self::flags_for`] that begin in one of these ways.
    pub fn flags_among(&self, command: &str, beginnings: &[&str]) -> Vec<String> {
        let mut flags = self.flags_for(command);
        flags.retain(|flag| beginnings.iter().any(|beginning| flag.starts_with(beginning)));
        flags
    }

    /// The namespace of a named object, as kubectl picks it.
    pub fn one_namespace(&self, cluster: &Cluster) -> Result<String, Refusal> {
        match self.global.namespaces.as_slice() {
            [] => Ok(cluster.identity().default_namespace.clone()),
            [one] => Ok(one.clone()),
            _ => Err(Refusal("a name is looked up in one namespace; give -n just one".into())),
        }
    }

    /// Listens from the start, since a container's first process ignores the signals that it does not handle.
    pub async fn prepare<T>(
        &self,
        grace: Duration,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<(T, Stop), Refusal> {
        let listen =
            || Stop::on_signals(grace).map_err(|error| Refusal(format!("could not listen for signals: {error}")));
        let stop = self.stop.get().cloned().map_or_else(listen, Ok)?;
        self.stop.get_or_init(|| stop.clone());
        let prepared = stop
            .finishing
            .run_until_cancelled(work)
            .await
            .ok_or_else(|| Refusal("interrupted; nothing was changed".into()))?;
        Ok((prepared?, stop))
    }

    pub fn was_stopped(&self) -> bool {
        self.stop.get().is_some_and(|stop| stop.aborting.is_cancelled())
    }

    pub fn will_ask(&self) -> bool {
        !self.global.yes && !self.is_confirmed.get() && terminal::has_person()
    }

    /// Shows the plan and asks on the terminal itself, since standard input may be the file and the output a log.
    pub async fn confirm(
        &self,
        cluster: &str,
        question: &str,
        plan: impl FnOnce(&mut Vec<u8>, &Term) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        if !self.will_ask() {
            return Ok(());
        }
        self.progress.flush();
        let mut text = Vec::new();
        let cluster = words::printable(cluster);
        let shown = terminal::screen()
            .and_then(|screen| plan(&mut text, &screen))
            .and_then(|()| write!(text, "\nCluster: {cluster}\n{question} [y/N] "));
        let answer = tokio::task::spawn_blocking(move || shown.and_then(|()| terminal::ask(&text)));
        match answer.await.map_err(io::Error::other).flatten() {
            Ok(answer) if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") => {
                self.is_confirmed.set(true);
                Ok(())
            }
            Ok(_) => Err(Refusal("not confirmed; nothing was changed".into())),
            Err(error) => Err(Refusal(format!("could not ask for confirmation ({error}); pass --yes"))),
        }
    }

    pub fn report_sink(&self, flags: &ReportFlags, stem: &str, input: Option<&Path>) -> Result<ReportSink, Refusal> {
        let fresh = format!("{stem}.results-{}.xlsx", self.run);
        let path = flags
            .report
            .clone()
            .map_or_else(|| PathBuf::from(&fresh), |path| if path.is_dir() { path.join(&fresh) } else { path });
        let refuse = |error| {
            Refusal(format!("cannot write the report {}: {error}; choose another path with --report", path.display()))
        };
        let replace = if self.global.yes { Replace::Anything } else { Replace::OurResults };
        Ok(ReportSink {
            file: Destination::prove(path.clone(), input, replace).map_err(refuse)?,
            config_maps: flags.report_configmap.clone(),
        })
    }

    pub fn is_json(&self) -> bool {
        self.global.output == Output::Json
    }

    /// Returns 1 if the results were lost. A reader that has gone away, as `head` does, lost nothing that it wanted.
    pub fn print(&self, write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>) -> u8 {
        self.progress.flush();
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let failure =
            write(&mut out).and_then(|()| out.flush()).err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        failure.inspect(|error| tracing::error!("could not print the results: {error}")).map_or(0, |_| 1)
    }

    pub fn print_json(&self, value: &impl serde::Serialize) -> u8 {
        self.print(|out| {
            serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out))
        })
    }

    pub fn print_report(&self, mut report: Report) -> u8 {
        report.seconds = self.started.elapsed().as_secs_f64();
        let printed = self
            .print(|out| if self.is_json() { report.write_json(out) } else { report.write_text(out, &Term::stdout()) });
        report.exit_code().max(printed)
    }

    /// Writes the workbook, and prints the results whether or not that worked.
    pub async fn finish(&self, fleet: &Fleet, mut report: Report<'_>, source: &Source, sink: &ReportSink) -> Exit {
        let (requests, workloads) =
            (fleet.clusters().map(Cluster::requests_sent).sum::<u64>(), report.summary.workloads.max(1));
        let cost = format!("{requests} ({:.1} per changed workload)", requests as f64 / workloads as f64);
        report.about.splice(0..0, [("Cluster", fleet.describe()), ("API requests", cost)]);
        (report.api_requests, report.seconds) = (Some(requests), self.started.elapsed().as_secs_f64());
        let path = sink.file.path().display();
        let failures = match workbook::build(source, Some(&report)) {
            Err(error) => vec![format!("could not build the workbook: {error}")],
            Ok(workbook::Built { bytes, notes }) => {
                report.notes.extend(notes);
                let written =
                    sink.file.write(&bytes).map_err(|error| format!("could not write the workbook {path}: {error}"));
                report.workbook = written.is_ok().then(|| path.to_string());
                let stored = match fleet.only() {
                    Some(cluster) => sink.store(cluster, &bytes).await,
                    None => Ok(()),
                };
                if stored.is_ok() && !sink.config_maps.is_empty() {
                    report.notes.push(format!("The workbook is kept in ConfigMaps {}", words::list(&sink.config_maps)));
                }
                [written, stored].into_iter().filter_map(Result::err).collect()
            }
        };
        failures.iter().for_each(|failure| tracing::error!("{failure}"));
        report.lost_workbook = !failures.is_empty();
        Ok(self.print_report(report))
    }
}
