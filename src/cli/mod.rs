//! Flags into validated settings, one file per command, and the one place that picks the exit code.

mod apply;
mod change;
mod explain;
mod export;
mod file;
mod flags;
mod fleet;
mod git;
mod guard;
mod history;
mod policies;
mod prometheus;
mod remediate;
mod session;
mod stop_job;
mod terminal;
mod undo;
mod validate;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::flags::Global;
use self::session::Session;
use crate::cluster::ClusterError;

const EXAMPLES: &str = "\
Examples:
  k8s-rightsizer export sizes.xlsx                     Start a workbook from the cluster
  k8s-rightsizer apply sizes.xlsx --dry-run            See the plan
  k8s-rightsizer apply sizes.xlsx --mode auto          Apply it, without restarts where possible
  k8s-rightsizer apply sizes.xlsx --git ~/platform     Make the change in Git
  k8s-rightsizer guard                                 Roll back sizes that have failed since
  k8s-rightsizer undo deployment/web -n shop           Take the last change back
  k8s-rightsizer explain web-5d9c-x2k8p -n shop        Say why a pod died

Exit codes: 0 all is well, 1 a row failed, 2 it could not start and touched nothing, 3 a person is needed.";

/// Applies CPU and memory recommendations to Kubernetes workloads, and rolls back the ones that fail.
#[derive(Debug, Parser)]
#[command(name = "k8s-rightsizer", version, after_help = EXAMPLES, max_term_width = 120, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Apply a recommendation file, watch each rollout, and roll back those that fail
    Apply(Box<apply::Args>),
    /// Show how a file is read, with no cluster
    Validate(validate::Args),
    /// Write a workbook of the cluster's containers, ready to fill in
    Export(export::Args),
    /// Say whether each row is live on every pod, and healthy
    Verify(verify::Args),
    /// Check the recorded changes that are in force, and roll back those whose size has failed
    Guard(guard::Args),
    /// List the changes recorded on the cluster's workloads
    History(history::Args),
    /// Restore what a run, or the last change to a workload, replaced
    Undo(undo::Args),
    /// Clean up stuck pods and orphaned claims
    Remediate(remediate::Args),
    /// Say why a pod, or a workload's pods, stopped
    Explain(explain::Args),
    #[command(hide = true)]
    StopJob(stop_job::Args),
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
}

/// The command could not start, and touched nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

impl From<ClusterError> for Refusal {
    fn from(error: ClusterError) -> Self {
        Self(error.to_string())
    }
}

type Exit = Result<u8, Refusal>;

pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches_from(arguments());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let session = Session::new(cli.global, matches);
    // Each watch is a connection, and laptops allow few open files by default.
    let _ = rlimit::increase_nofile_limit(65_536);
    let exit = tokio::runtime::Runtime::new().map_err(|error| Refusal(error.to_string())).and_then(|runtime| {
        let exit = runtime.block_on(dispatch(cli.command, &session));
        // A prompt or a credential plugin may still be blocking a thread.
        runtime.shutdown_background();
        exit
    });
    let code = exit.unwrap_or_else(|refusal| {
        tracing::error!("{refusal}");
        2
    });
    session.progress.flush();
    ExitCode::from(session.global.stopped_exit_code.filter(|_| code != 0 && session.was_stopped()).unwrap_or(code))
}

/// The Go k8s-rightsizer has no subcommands, so a bare `--file-path` means `apply`.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let names_file = arguments.iter().any(|argument| argument.as_encoded_bytes().starts_with(b"--file-path"));
    if names_file && !arguments.iter().skip(1).any(|argument| argument.to_str().is_some_and(Command::has_subcommand)) {
        arguments.insert(1, "apply".into());
    }
    arguments
}

async fn dispatch(command: Command, session: &Session) -> Exit {
    match command {
        Command::Apply(args) => apply::run(*args, session).await,
        Command::Validate(args) => validate::run(args, session).await,
        Command::Export(args) => export::run(args, session).await,
        Command::Verify(args) => verify::run(args, session).await,
        Command::Guard(args) => guard::run(args, session).await,
        Command::History(args) => history::run(args, session).await,
        Command::Undo(args) => undo::run(args, session).await,
        Command::Remediate(args) => remediate::run(args, session).await,
        Command::Explain(args) => explain::run(args, session).await,
        Command::StopJob(args) => stop_job::run(args, session).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "k8s-rightsizer", &mut script);
            Ok(session.print(|out| std::io::Write::write_all(out, &script)))
        }
    }
}
