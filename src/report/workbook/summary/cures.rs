//! What would release a skipped row, for a reader who does not know the flags.

use crate::model::Skip;
use crate::report::summary::Tally;

pub fn describe(skip: Skip, tally: &Tally) -> String {
    let flags = tally.cure(skip);
    match (skip.advice().filter(|_| !tally.is_undo), flags) {
        (Some(advice), Some(flags)) => format!("{advice}, or run with {flags}"),
        (Some(advice), None) => advice.to_owned(),
        (None, Some(flags)) => format!("Run with {flags}"),
        (None, None) => String::new(),
    }
}
