//! What every target does alike with the state that it stores.

use crate::{
    error::{Error, Kind, Result},
    model::{Check, TableState},
};

/// Raised whenever an older binary would misread what a newer one writes.
pub const FORMAT_VERSION: i64 = 1;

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

pub fn damaged_state(error: serde_json::Error) -> Error {
    Error::failed(format!("a row of wakeline.tables is damaged: {error}"))
}

pub fn parse_check(json: &str) -> Result<Check> {
    let damaged = |error| Error::failed(format!("a row of wakeline.checks is damaged: {error}")).remedy("delete it");
    serde_json::from_str(json).map_err(damaged)
}
