//! The result of comparing one table with its source.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Alert, AlertKind, TableName, render::count};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: TableName,
    pub at: DateTime<Utc>,
    pub result: Finding,
    /// Of the table's load. A later load makes this check out of date.
    pub generation: u64,
    /// In the source.
    pub rows: u64,
    #[serde(flatten)]
    pub drift: Drift,
    pub reason: Option<String>,
    /// It was not compared because `sync` has work to do on it, and `sync` tells of that.
    #[serde(default)]
    pub awaits_sync: bool,
    /// Has the rows that were removed or overwritten, as they were.
    #[serde(default)]
    pub saved_in: Option<String>,
    /// For a table whose polls cannot see deletes: when a comparison last removed what the source had deleted.
    pub deletes_removed_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Equal,
    Drift,
    Repaired,
    /// A table that is replaced whole had changed, and was replaced.
    Refreshed,
    Unverified,
    /// The time ran out before its turn.
    Skipped,
}

/// Counts of keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drift {
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    pub duplicated: u64,
    /// Keys that differ but have changes on their way. They are no drift.
    pub in_flight: u64,
    /// Rows that the source has deleted where no poll can see that. They are no drift either.
    pub removed: u64,
}

impl Drift {
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.different + self.duplicated
    }

    fn in_words(&self) -> String {
        let counts = [
            (self.missing, "missing"),
            (self.extra, "extra"),
            (self.different, "different"),
            (self.duplicated, "duplicated"),
        ];
        let words = counts.iter().filter(|(keys, _)| *keys > 0).map(|(keys, what)| format!("{} {what}", count(*keys)));
        words.collect::<Vec<_>>().join(", ")
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Check {
    pub fn new(name: &TableName, result: Finding, reason: Option<String>) -> Self {
        Self {
            name: name.clone(),
            at: Utc::now(),
            result,
            generation: 0,
            rows: 0,
            drift: Drift::default(),
            reason,
            awaits_sync: false,
            saved_in: None,
            deletes_removed_at: None,
        }
    }

    /// The alert that stands until the table is compared or loaded again.
    pub fn standing_alert(&self) -> Option<Alert> {
        match self.result {
            // Drift that could not be looked for again has not gone.
            Finding::Unverified if self.drift.total() > 0 => {
                Self { result: Finding::Drift, reason: None, ..self.clone() }.alert()
            }
            _ => self.alert().filter(|alert| alert.kind.needs_attention() && !self.awaits_sync),
        }
    }

    pub fn alert(&self) -> Option<Alert> {
        let (table, keys) = (self.name.as_argument(), self.drift.in_words());
        let (kind, message, remedy) = match (self.result, &self.reason) {
            (Finding::Equal | Finding::Refreshed | Finding::Skipped, _) => return None,
            (Finding::Drift, None) => (
                AlertKind::Drift,
                format!("rows differ from the source: {keys}"),
                format!("run `wakeline reconcile --repair --table {table}`"),
            ),
            (Finding::Drift, Some(reason)) => (
                AlertKind::Drift,
                format!("rows differ from the source: {keys}; {reason}"),
                format!("remove the cause and repair again, or run `wakeline reload {table}`"),
            ),
            (Finding::Repaired, _) => (
                AlertKind::Repaired,
                format!(
                    "rows differed from the source and were mended: {keys}{}",
                    self.saved_in
                        .as_ref()
                        .map_or(String::new(), |table| format!("; the old rows are saved in {table}"))
                ),
                "find out what else writes to the warehouse's table".into(),
            ),
            (Finding::Unverified, reason) => (
                AlertKind::Unverified,
                format!("it could not be compared: {}", reason.as_deref().unwrap_or("")),
                format!("remove the cause, and run `wakeline reconcile --table {table}`"),
            ),
        };
        Some(Alert::new(kind, &self.name, message, remedy))
    }
}
