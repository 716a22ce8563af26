//! The results of `sync` and `reload`.

use super::table::table;
use crate::{
    engine::{Intent, Outcome},
    model::render::count,
};

pub fn outcome(outcome: &Outcome) -> String {
    let rows = outcome.tables.iter().map(|table| {
        let lsn = table.lsn.map(|lsn| lsn.to_string()).unwrap_or_default();
        vec![
            table.table.clone(),
            table.state.clone(),
            count(table.loaded),
            count(table.upserted),
            count(table.deleted),
            lsn,
        ]
    });
    table(&["TABLE", "STATE", ">LOADED", ">UPSERTED", ">DELETED", "LSN"], rows)
}

pub fn intents(intents: &[Intent]) -> String {
    let rows = intents.iter().map(|intent| vec![intent.table.clone(), intent.step.into(), intent.detail.clone()]);
    let alerts = intents.iter().flat_map(|intent| &intent.alerts).map(|alert| format!("\n{alert}\n"));
    table(&["TABLE", "WOULD", ""], rows) + &alerts.collect::<String>()
}
