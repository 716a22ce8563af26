//! What the warehouse remembers of each table. It commits with the rows, and is all that a run needs to resume.

use std::sync::Arc;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use super::{Alert, AlertKind, Clock, Commit, Identity, Layout, Lsn, Partition, Poll, Storage, TableName, Via};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// The name in the source.
    pub name: TableName,
    /// Raised by every write, so that a stale run changes nothing. 0 before the first.
    pub version: i64,
    pub hold: Option<Alert>,
    /// No longer selected, and the operator has been told.
    pub dormant: bool,
    /// `None` until a load has begun.
    pub replica: Option<Replica>,
}

impl TableState {
    pub fn new(name: TableName) -> Self {
        Self { name, version: 0, hold: None, dormant: false, replica: None }
    }

    /// Whether it was adopted, and has yet to be compared with the source.
    pub fn is_unproven(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.kind == AlertKind::Unproven)
    }

    /// One word for people. Only a `live` table is as of one commit with the others.
    pub fn phase(&self) -> &'static str {
        match &self.replica {
            _ if self.dormant => "dormant",
            _ if self.hold.is_some() => "held",
            Some(Replica { load: None, poll: Some(poll), .. }) if poll.is_consistent => "polled",
            Some(Replica { load: None, poll: Some(_), .. }) => "converging",
            Some(Replica { load: None, unsettled: None, .. }) => "live",
            Some(Replica { load: None, .. }) => "settling",
            _ => "loading",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    pub layout: Arc<Layout>,
    pub capture: Capture,
    pub position: Position,
    /// For a table without CDC. Its `capture` then has no instance, and its `position` only the database's identity.
    pub poll: Option<Poll>,
    /// Only in an audit or history table does it advance.
    pub clock: Clock,
    pub load: Option<Load>,
    /// When rows were last copied. They may be ahead of the position until capture has passed this mark.
    pub unsettled: Option<Mark>,
    /// Counts the loads, so that work begun for one is not taken for work on the next.
    pub generation: u64,
    pub partitions: Vec<Partition>,
    /// The ids of the computed columns that cannot be carried, and have been told of.
    #[serde(default)]
    pub left_out: Vec<i32>,
    pub changes_applied: u64,
    /// How long its last changes took to read; the slowest tables start first.
    pub read_millis: u64,
}

impl Replica {
    pub fn via(&self) -> Via {
        self.poll.as_ref().map_or(Via::Cdc, |poll| poll.method.via)
    }

    /// Events cannot be taken back, and a range that was read before a change must not follow it. So the changes wait
    /// in the source until the copy is done.
    pub fn defers_changes(&self) -> bool {
        self.layout.storage == Storage::Events
            && self.load.as_ref().is_some_and(|load| matches!(load.progress, Progress::After(_)))
    }

    pub fn lsn(&self) -> Option<Lsn> {
        self.poll.is_none().then_some(self.position.lsn)
    }

    /// The layout of the table that readers see, if there is one yet.
    pub fn published(&self) -> Option<&Arc<Layout>> {
        match self.load.as_ref().map(|load| &load.replaces) {
            None | Some(Replaces::Live) => Some(&self.layout),
            Some(Replaces::Stale(layout)) => Some(layout),
            Some(Replaces::Nothing) => None,
        }
    }

    /// Whether changes go to the table that readers see.
    pub fn feeds_table(&self) -> bool {
        self.load.as_ref().is_none_or(|load| load.replaces == Replaces::Live)
    }
}

/// Where a table's changes come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub table_id: i32,
    pub instance: String,
    pub instance_id: i32,
    pub created: NaiveDateTime,
    pub column_ids: Vec<i32>,
}

/// Every change up to and including `lsn` has been applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub lsn: Lsn,
    /// The last commit at or before `lsn`. While the source knows it, no restore has taken back what was delivered.
    pub anchor: Option<Commit>,
    pub identity: Option<Identity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub replaces: Replaces,
    pub progress: Progress,
    pub rows: u64,
    /// The warehouse may be the only copy of some rows: save those that the load removes or overwrites.
    pub rescue: bool,
    /// The columns that are new or redefined, and get their values from this load.
    pub filling: Vec<String>,
    /// From when on an audit or history table has missed changes, by its clock.
    pub gap_from: Option<i64>,
    /// Raised by every run that works on the load, so that a crash cannot hush it up.
    pub cause: Option<Alert>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replaces {
    Nothing,
    /// A table that keeps receiving changes during the load.
    Live,
    /// A table that stands still, in this layout, until the load is published.
    Stale(Arc<Layout>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// A partition was switched, or a table changed without an entry in its framed log, and older changes must not be
    /// replayed over those rows. So the copy begins once the position has passed [`Replica::unsettled`].
    AwaitingSwitch,
    /// Every row up to this key is in the side table; none, if there is no key.
    After(Option<RangeBound>),
    Copied,
}

/// A key in a form that only the source interprets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeBound {
    /// Names the order that the key is a place in.
    pub order: String,
    pub values: Vec<String>,
}

/// A moment on the source, of which one can later ask whether capture has passed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// On the source's local clock.
    pub time: NaiveDateTime,
    /// The last finished log scan and its count of empty scans, if the login may see them.
    pub scan: Option<(i32, i32)>,
    /// In place of both, for a framed log: the id of its last entry that had no frame yet.
    pub entry: Option<i64>,
}
