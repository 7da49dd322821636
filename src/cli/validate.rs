use super::file::FileArgs;
use super::policies::PolicyFlags;
use super::{Exit, Refusal, Session};
use crate::input::Input;
use crate::input::select::{environments, visible};
use crate::model::{Outcome, Row, Status, words};
use crate::policy::Policies;
use crate::report::Report;
use crate::settings::Settings;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  k8s-rightsizer validate sizes.csv --use-limits")]
pub struct Args {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    policies: PolicyFlags,
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let policies = args.policies.policies()?;
    let Input { source, mut rows, mut notes } =
        args.file.read(session, &Settings { policies, ..Settings::default() }).await?;
    // On the reader's thread, since only there does the allocator reuse the memory of the cells.
    let describing = tokio::task::spawn_blocking(move || {
        // Names left among the cells would cut that memory into pieces too small to use.
        rows.iter_mut().for_each(|row| row.workload = row.workload.as_str().into());
        drop(source);
        describe(rows, &policies)
    });
    let rows = describing.await.map_err(|error| Refusal(error.to_string()))?;
    if !(Policies { headroom_percent: 0.0, ..policies }).change_nothing() {
        let note = "Floors and steps went by the sheet's current values, and --limits raise and ratio need live ones; apply --dry-run shows them all.";
        notes.push(note.to_owned());
    }
    let named = environments(visible(&rows));
    if named.len() > 1 {
        notes.push(format!(
            "The file names several environments ({}), so apply needs --environment and --context, or --clusters.",
            words::list(named)
        ));
    }
    let code = session.print_report(Report { notes, ..Report::new(&session.run, &rows) });
    // The process is about to end, and freeing a large sheet row by row would take a tenth of the run.
    std::mem::forget(rows);
    Ok(code)
}

fn describe(mut rows: Vec<Row>, policies: &Policies) -> Vec<Row> {
    for row in rows.iter_mut().filter(|row| row.outcome.is_none()) {
        let advice = &row.recommendation;
        let inferred = advice.inferred_units.iter().map(|(_, cell)| cell);
        row.notes.extend((inferred.len() > 0).then(|| format!("The unit of {} is inferred.", words::list(inferred))));
        let adjusted = policies.adjust(&advice.target, &advice.current);
        let detail =
            if adjusted.target.is_empty() { "leaves every value alone".to_owned() } else { adjusted.target.describe() };
        row.set_outcome(policies.report(adjusted, Outcome::new(Status::Valid, detail)));
    }
    rows
}
