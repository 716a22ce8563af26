//! What an operator should hear of.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::TableName;
use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    /// Changes were removed before they were read.
    Gap,
    /// The source was restored or replaced.
    Rewind,
    Held,
    /// A table was adopted, and has not been compared with the source yet.
    Unproven,
    /// Values of an excluded column can still be read in the warehouse.
    Exposed,
    /// A table needs a new copy, which has to wait for capture.
    ReloadPending,
    Drift,
    Repaired,
    Unverified,
    /// A table that was followed has been dropped.
    Vanished,
    Deselected,
    SchemaChange,
    UncapturedColumn,
    /// A computed column that cannot be carried.
    LeftOut,
    ReplacedCharacter,
    /// A reload has saved the rows that it replaced.
    Rescued,
    /// The source is behind the warehouse, as a lagging secondary can be.
    SourceBehind,
    GapApproaching,
    CaptureStalled,
    /// Nothing gives the new rows of a framed log their frame.
    StampingStalled,
    LogGrowing,
    Lag,
    RunFailed,
    /// A process under `--follow` has made no progress for a while.
    Stuck,
    ReconcileFailed,
}

impl AlertKind {
    /// Whether the warehouse is wrong, stale or unproven while this is open. Every exit code, `/health`, the metrics
    /// and the heartbeat go by it.
    pub fn needs_attention(self) -> bool {
        use AlertKind::*;
        matches!(self, Gap | Held | Exposed | ReloadPending | Drift | Unverified | Vanished)
            || matches!(self, CaptureStalled | StampingStalled | Lag | RunFailed | Stuck)
            || self.outlasts_its_cause()
    }

    /// Whether it tells of something that happened, and so is never "resolved".
    pub fn is_event(self) -> bool {
        use AlertKind::*;
        matches!(self, Vanished | Deselected | SchemaChange | LeftOut | ReplacedCharacter | Rescued | Repaired)
    }

    pub fn is_of_health(self) -> bool {
        matches!(self, Self::GapApproaching | Self::CaptureStalled | Self::LogGrowing | Self::Lag)
    }

    pub fn is_of_reconcile(self) -> bool {
        matches!(self, Self::Drift | Self::Unverified | Self::Repaired | Self::ReconcileFailed)
    }

    /// Whether a hold of this kind stays until the user ends it.
    pub fn outlasts_its_cause(self) -> bool {
        matches!(self, Self::Rewind | Self::Unproven)
    }
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    /// As it is shown; `None` for an alert about the whole source or run.
    pub table: Option<String>,
    pub message: String,
    pub remedy: String,
}

impl Alert {
    pub fn new(kind: AlertKind, table: &TableName, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { kind, table: Some(table.to_string()), message: message.into(), remedy: remedy.into() }
    }

    pub fn general(kind: AlertKind, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { kind, table: None, message: message.into(), remedy: remedy.into() }
    }

    /// All but the remedy.
    pub fn headline(&self) -> String {
        let table = self.table.as_ref().map_or(String::new(), |table| format!("{table}: "));
        format!("{}: {table}{}", self.kind, self.message)
    }

    pub fn is_about(&self, table: &TableName) -> bool {
        self.table == Some(table.to_string())
    }

    pub fn held(table: &TableName, cause: Error) -> Self {
        let remedy = cause.remedy.unwrap_or(format!(
            "remove the cause, and the next run goes on; if it lies in a past change, mend the row and run `wakeline reload {}`",
            table.as_argument()
        ));
        Self::new(AlertKind::Held, table, cause.message, remedy)
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  remedy: {}", self.headline(), self.remedy)
    }
}
