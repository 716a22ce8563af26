//! The results of `sync` and `reload`.

use super::table::table;
use crate::{
    engine::{Intent, Outcome, TableOutcome},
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

/// One pass of `--follow`.
pub fn line(outcome: &Outcome) -> String {
    let total = |rows: fn(&TableOutcome) -> u64| count(outcome.tables.iter().map(rows).sum());
    let (loaded, upserted, deleted) = (total(|it| it.loaded), total(|it| it.upserted), total(|it| it.deleted));
    format!("{}  {loaded} loaded, {upserted} upserted, {deleted} deleted\n", chrono::Local::now().format("%H:%M:%S"))
}
