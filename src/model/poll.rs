//! Tables without CDC: how their changes are found, and how far they have been read.

use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Column, IndexColumn, Now, TableName};

/// How changes are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    #[default]
    Cdc,
    ChangeTracking,
    Rowversion,
    Key,
    Timestamp,
    Window,
    LaggedWindow,
    FramedLog,
    Full,
}

impl Via {
    pub fn is_polled(self) -> bool {
        self != Self::Cdc
    }

    /// Whether it tells what rows are now, and not how they came to be so.
    pub fn gives_states(self) -> bool {
        !matches!(self, Self::Cdc | Self::FramedLog)
    }

    pub fn goes_by_time(self) -> bool {
        matches!(self, Self::Timestamp | Self::Window | Self::LaggedWindow)
    }

    /// Whether a transaction that commits late can put a row behind the cursor.
    pub fn minds_writers(self) -> bool {
        self.goes_by_time() || self == Self::Key
    }

    /// Whether the cursor is a column of the row, and so vanishes with it.
    pub fn misses_deletes(self) -> bool {
        self.minds_writers() || self == Self::Rowversion
    }
}

impl std::fmt::Display for Via {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The clock that a table's timestamps are taken from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Zone {
    #[default]
    Local,
    Utc,
}

/// What a cursor is a place in. Under another method it means nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Method {
    pub via: Via,
    /// Of the table, or of its log. Change Tracking's version counts as one.
    pub columns: Vec<Column>,
    /// Order the rows that share a timestamp.
    pub ties: Vec<IndexColumn>,
    pub zone: Zone,
    pub log: Option<Log>,
}

/// A user's log table, and its columns beside the frame's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub table: TableName,
    pub id: String,
    pub operation: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub method: Method,
    /// The version at which Change Tracking began. Truncating the table renews it.
    pub epoch: i64,
    /// `None` until the first poll, which comes before any row is copied.
    pub cursor: Option<Cursor>,
    /// Whether it was last read at one moment with the other polled tables.
    pub is_consistent: bool,
    pub every: Option<Duration>,
    pub retention: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// For each column, the place up to which every row has been applied and no other can still appear.
    pub done: Vec<Option<Place>>,
    /// Places that have been read, and are done once the transactions that were open at that time have ended.
    pub pending: Option<(Vec<Option<Place>>, NaiveDateTime)>,
    /// As of the last poll.
    pub watch: Watch,
    /// After a change of the clock, `done` stays until all that began before this time has ended.
    pub frozen_until: Option<NaiveDateTime>,
    /// When a poll last read to the present.
    pub peeked: NaiveDateTime,
}

/// A place in the order of a cursor column and then the key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// A number, or 100 ns ticks since 1970.
    pub value: i64,
    /// In a form that only the source interprets. Without it, the place is after all rows with the value.
    pub key: Vec<String>,
}

impl Place {
    pub fn after(value: i64) -> Self {
        Self { value, key: Vec::new() }
    }
}

/// The source's clock and its open transactions. Times are local.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    #[serde(flatten)]
    pub now: Now,
    /// By our own clock.
    #[serde(default)]
    pub seen: DateTime<Utc>,
    /// Of the source's machine, which no setting of its clock affects.
    pub uptime_millis: Option<i64>,
    pub sees_writers: bool,
    pub oldest_writer: Option<NaiveDateTime>,
}
