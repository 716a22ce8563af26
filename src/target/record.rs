//! What every target does alike with the state that it stores.

use crate::{
    error::{Error, Kind, Result},
    model::{Check, FORMAT_VERSION, TableName, TableState},
};

pub fn require_known(format: i64) -> Result<()> {
    if format <= FORMAT_VERSION {
        return Ok(());
    }
    let message = format!("the warehouse's state is of format {format}, and this Wakeline knows only {FORMAT_VERSION}");
    Err(Error::failed(message).remedy("upgrade Wakeline on this machine"))
}

/// The warehouse's table that a state keeps others from, as [`super::Inventory::claims`] has it.
pub fn claim(state: &TableState) -> Option<String> {
    state.replica.as_ref().filter(|_| !state.dormant).map(|replica| replica.layout.target.claim_key())
}

pub fn locked_out(source: &str) -> Error {
    Error::new(Kind::Locked, format!("another run holds the warehouse's lock for {source}"))
        .remedy("nothing, if it is still at work; this run has changed nothing")
}

pub fn overtaken() -> Error {
    Error::new(Kind::Locked, "another run has moved the warehouse on, so this one wrote nothing more")
}

pub fn no_format() -> Error {
    Error::failed("wakeline.format is empty, so the warehouse's state cannot be read")
        .remedy(format!("run INSERT INTO wakeline.format VALUES ({FORMAT_VERSION}); in the warehouse"))
}

/// Stands in for a state that cannot be read. Its table in the warehouse is then anybody's, and is left alone.
pub fn damaged_state(name: TableName, version: i64, error: &serde_json::Error) -> TableState {
    tracing::warn!("the row of {name} in wakeline.tables is damaged ({:?}), and counts as absent", error.classify());
    TableState { version, ..TableState::new(name) }
}

/// One that is damaged is replaced by the next comparison.
pub fn parse_check(json: &str) -> Option<Check> {
    serde_json::from_str(json).ok()
}
