use super::file::FileArgs;
use super::policies::PolicyFlags;
use super::{Exit, Session};
use crate::input::select::environments;
use crate::model::{Outcome, Status, words};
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
    let mut input = args.file.read(session, &Settings { policies, ..Settings::default() }).await?;
    for row in input.rows.iter_mut().filter(|row| row.outcome.is_none()) {
        let advice = &row.recommendation;
        let inferred = advice.inferred_units.iter().map(|(_, cell)| cell);
        row.notes.extend((inferred.len() > 0).then(|| format!("The unit of {} is inferred.", words::list(inferred))));
        let adjusted = policies.adjust(&advice.target, &advice.current);
        let detail =
            if adjusted.target.is_empty() { "leaves every value alone".to_owned() } else { adjusted.target.describe() };
        row.set_outcome(policies.report(adjusted, Outcome::new(Status::Valid, detail)));
    }
    if !(Policies { headroom_percent: 0.0, ..policies }).change_nothing() {
        let note = "Floors and steps went by the sheet's current values, and --limits raise and ratio need live ones; apply --dry-run shows them all.";
        input.notes.push(note.to_owned());
    }
    let named = environments(&input.rows, false);
    if named.len() > 1 {
        input.notes.push(format!(
            "The file names several environments ({}), so apply needs --environment and --context.",
            words::list(named)
        ));
    }
    let code = session
        .print_report(Report { notes: std::mem::take(&mut input.notes), ..Report::new(&session.run, &input.rows) });
    // The process is about to end, and freeing a large sheet cell by cell would take a tenth of the run.
    std::mem::forget(input);
    Ok(code)
}
