//! Flags that several commands share, and the parsers of their values.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum};
use jiff::{Span, SpanRelativeTo};

use crate::model::{Skip, is_label, is_subdomain};
use crate::settings::{DryRun, Prices, Settings};

const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogLevel {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The kubeconfig to use, in place of $KUBECONFIG and ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Only this namespace, or several separated by commas
    #[arg(short = 'n', long = "namespace", global = true, value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    pub namespaces: Vec<String>,
    /// The default, accepted for the sake of kubectl habits
    #[arg(short = 'A', long, global = true, hide = true, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// For the chart, whose Job must tell a run that was stopped from one that reached its verdict
    #[arg(long, global = true, hide = true)]
    pub stopped_exit_code: Option<u8>,
    /// The form of the results on standard output
    #[arg(short, long, global = true, default_value = "text", ignore_case = true)]
    pub output: Output,
    /// How much goes to standard error
    #[arg(long, global = true, env = "LOG_LEVEL", default_value = "info", ignore_case = true, value_name = "LEVEL")]
    pub log_level: LogLevel,
    /// Do not ask before changing the cluster
    #[arg(short, long, global = true)]
    pub yes: bool,
}

#[derive(Debug, Args)]
pub struct DryRunFlag {
    /// Plan with reads alone; =server also puts each patch to admission control
    #[arg(long, env = "DRY_RUN", num_args = 0..=1, require_equals = true, default_missing_value = "client", default_value = "none", hide_default_value = true, value_name = "server", value_parser = dry_run)]
    pub dry_run: DryRun,
}

/// How `apply` and `undo` work, watch, stop and report.
#[derive(Debug, Args)]
pub struct RunFlags {
    #[command(flatten)]
    dry_run: DryRunFlag,
    /// Workloads changing at once
    #[arg(long, env = "WORKERS", default_value_t = 4, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    workers: u16,
    /// Keep watching after the rollout; this soak holds no worker
    #[arg(long, env = "POST_ROLLOUT_CHECK", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "true", value_name = "BOOL", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    post_rollout_check: bool,
    /// Length of the soak, in seconds
    #[arg(long, env = "POST_ROLLOUT_CHECK_SEC", default_value = "30", value_name = "N", value_parser = duration)]
    post_rollout_check_sec: Duration,
    /// Seconds to wait for a node that fits [default: under a node autoscaler 90 before the patch and 900 after it, else 0]
    #[arg(long, env = "NODE_COMPATIBILITY_CHECK_WINDOW", value_name = "N", value_parser = duration)]
    node_compatibility_check_window: Option<Duration>,
    /// Longest wait for one more new pod, on top of its own probe delays and termination grace
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    /// Time from SIGTERM to exit, for reverting unfinished rollouts
    #[arg(long, default_value = "25s", value_name = "DURATION", value_parser = duration)]
    grace_period: Duration,
    /// Turn these skips into notes, wherever going ahead is possible
    #[arg(long, value_name = "REASON", value_delimiter = ',', ignore_case = true)]
    allow: Vec<Skip>,
    /// Start nothing more once N of the last 4N workloads failed; 0 never stops
    #[arg(long, default_value_t = 5, value_name = "N")]
    max_failures: usize,
    #[command(flatten)]
    pub report: ReportFlags,
}

#[derive(Debug, Args)]
pub struct ReportFlags {
    /// The result workbook, or a folder for it [default: a new STEM.results-RUN.xlsx here]
    #[arg(long, value_name = "PATH")]
    pub report: Option<PathBuf>,
    /// Also store the workbook in these existing ConfigMaps, 1 MB to each, so that it outlives a pod
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name, conflicts_with = "clusters")]
    pub report_configmap: Vec<String>,
}

#[derive(Debug, Args)]
pub struct PriceFlags {
    /// Price of a core-hour, to show savings in money
    #[arg(long, value_name = "PRICE", value_parser = amount)]
    cpu_price: Option<f64>,
    /// Price of a GiB-hour
    #[arg(long, value_name = "PRICE", value_parser = amount)]
    memory_price: Option<f64>,
}

impl PriceFlags {
    pub fn prices(&self) -> Option<Prices> {
        let Self { cpu_price: cpu, memory_price: memory } = *self;
        cpu.or(memory).map(|_| Prices { cpu: cpu.unwrap_or(0.0), memory: memory.unwrap_or(0.0) })
    }
}

impl RunFlags {
    pub fn settings(&self, global: &Global) -> Settings {
        Settings {
            dry_run: self.dry_run.dry_run,
            workers: self.workers.into(),
            soak: if self.post_rollout_check { self.post_rollout_check_sec } else { Duration::ZERO },
            node_window: self.node_compatibility_check_window,
            timeout: self.timeout,
            grace_period: self.grace_period,
            allow: self.allow.iter().copied().collect(),
            max_failures: self.max_failures,
            namespaces: global.namespaces.clone(),
            ..Settings::default()
        }
    }
}

fn dry_run(text: &str) -> Result<DryRun, &'static str> {
    match text.to_lowercase().as_str() {
        "none" | "false" | "0" | "no" | "off" => Ok(DryRun::Off),
        "client" | "true" | "1" | "yes" | "on" => Ok(DryRun::Client),
        "server" => Ok(DryRun::Server),
        _ => Err("expected true, false or server"),
    }
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let spelled =
        || Duration::try_from(text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok();
    let length = text.parse().ok().map(Duration::from_secs).or_else(spelled);
    length
        .filter(|length| *length <= LONGEST)
        .ok_or("expected a duration such as 90s, 5m, 24h or 7d, of at most ten years")
}

/// For how long something must have been so before it is removed, where `14` for `14d` would destroy it at once.
pub fn age(text: &str) -> Result<Duration, &'static str> {
    if matches!(text.parse::<u64>(), Ok(1..)) {
        Err("expected a unit, as in 90s, 5m, 24h or 7d")
    } else {
        duration(text)
    }
}

pub fn amount(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a number that is not negative")
}

fn namespace(text: &str) -> Result<String, &'static str> {
    is_label(text).then(|| text.to_owned()).ok_or("not a possible namespace")
}

pub fn name(text: &str) -> Result<String, &'static str> {
    is_subdomain(text).then(|| text.to_owned()).ok_or("not a possible Kubernetes name")
}
