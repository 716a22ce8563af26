//! What a pass did, as it goes and when it ends.

use serde::{Deserialize, Serialize};

use crate::{
    model::{Alert, AlertKind, Lsn, Storage, TableName, TableState},
    source::Substituted,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// In order of name.
    pub tables: Vec<TableOutcome>,
    pub alerts: Vec<Alert>,
    /// How far behind the source's head the pass found the warehouse.
    pub lag_seconds: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableOutcome {
    pub table: String,
    pub state: String,
    pub lsn: Option<Lsn>,
    pub loaded: u64,
    pub upserted: u64,
    pub deleted: u64,
}

impl Outcome {
    pub(super) fn table(&mut self, name: &TableName) -> &mut TableOutcome {
        let table = name.to_string();
        let place = self.tables.binary_search_by(|it| it.table.cmp(&table)).unwrap_or_else(|place| {
            self.tables.insert(place, TableOutcome { table, ..TableOutcome::default() });
            place
        });
        &mut self.tables[place]
    }

    /// Returns whether the alert is new.
    pub(super) fn add_alert(&mut self, alert: &Alert) -> bool {
        let is_new = !self.alerts.contains(alert);
        if is_new {
            self.alerts.push(alert.clone());
        }
        is_new
    }
}

/// SQL Server's own types take the text as it was.
pub(super) fn substitution_alert(table: &TableName, columns: &Substituted, storage: Storage) -> Option<Alert> {
    let names = columns
        .iter()
        .cloned()
        .reduce(|list, name| format!("{list}, {name}"))
        .filter(|_| storage != Storage::Native)?;
    Some(Alert::new(
        AlertKind::ReplacedCharacter,
        table,
        format!(
            "{names} holds text that the warehouse cannot store; a private-use character stands for each such unit"
        ),
        "if it matters, correct the value in the source; it is a NUL, or half a surrogate pair from a string that was cut",
    ))
}

/// Hears of a pass as it goes.
pub trait Observer: Send + Sync {
    fn alert(&self, _alert: &Alert) {}

    fn positions(&self, _states: &[&TableState]) {}

    /// `total` is an estimate.
    fn progress(&self, _table: &TableName, _rows: u64, _total: u64) {}

    fn finished(&self, _table: &TableName) {}
}

pub struct Silent;

impl Observer for Silent {}
