//! Keeping a target in step with a source. Nothing here knows a driver or writes SQL.

mod continuity;
mod dry_run;
mod exclusions;
pub mod fold;
mod frame;
mod load;
mod outcome;
mod pass;
pub mod plan;
pub mod poll;
mod read;
pub mod retry;
pub mod selection;
pub mod shape;

pub use dry_run::{Intent, dry_run, foresee, troubles, vet};
pub use frame::read_changes;
pub use load::range_rows;
pub use outcome::{Observer, Outcome, Silent, TableOutcome};
pub use pass::{ANOTHER_RUN, Faults, PATIENT_WAIT, Pass};
