//! What a pass did, as it goes and when it ends.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Alert, AlertKind, Lsn, TableName},
    source::Substituted,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// By the name that is shown.
    pub tables: BTreeMap<String, TableOutcome>,
    pub alerts: Vec<Alert>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableOutcome {
    pub state: String,
    pub lsn: Option<Lsn>,
    pub loaded: u64,
    pub upserted: u64,
    pub deleted: u64,
}

impl Outcome {
    pub fn needs_attention(&self) -> bool {
        self.alerts.iter().any(|alert| alert.kind.needs_attention())
    }

    pub(super) fn table(&mut self, name: &TableName) -> &mut TableOutcome {
        self.tables.entry(name.to_string()).or_default()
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

pub(super) fn substitution_alert(table: &TableName, columns: &Substituted) -> Option<Alert> {
    let names = columns.iter().cloned().reduce(|list, name| format!("{list}, {name}"))?;
    Some(Alert::new(
        AlertKind::ReplacedCharacter,
        table,
        format!(
            "{names} holds text that the warehouse cannot store; a private-use character stands for each such unit"
        ),
        "if it matters, correct the value in the source; half a surrogate pair usually comes from cutting a string",
    ))
}

/// Hears of a pass as it goes.
pub trait Observer: Send + Sync {
    fn alert(&self, _alert: &Alert) {}

    /// `total` is an estimate.
    fn progress(&self, _table: &TableName, _rows: u64, _total: u64) {}

    fn finished(&self, _table: &TableName) {}
}

pub struct Silent;

impl Observer for Silent {}
