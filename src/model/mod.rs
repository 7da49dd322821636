//! The values that every stage shares. Nothing here does I/O.

mod change;
mod outcome;
mod quantity;
mod reason;
mod resources;
mod row;
mod target;
pub mod words;

pub use change::{Change, ContainerChange, HpaChange, HpaTarget};
pub use outcome::{Diagnosis, Method, Note, NoteKind, Outcome, Status};
pub use quantity::{Decimal, GI, MI, Quantity, suffix_scale};
pub(crate) use reason::display_as_serialized;
pub use reason::{Cause, Reason, Skip};
pub use resources::{Amount, Edits, Field, Resource, Resources};
pub use row::{Recommendation, Row};
pub use target::{WorkloadRef, is_label, is_subdomain};

pub use crate::kinds::Kind;
