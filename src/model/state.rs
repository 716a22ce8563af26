//! What the warehouse remembers of each table. It commits with the rows, and is all that a run needs to resume.

use std::sync::Arc;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use super::{Alert, AlertKind, Clock, Commit, Ddl, Identity, Layout, Lsn, Partition, Poll, Storage, TableName, Via};

/// Raised whenever an older binary would misread what a newer one writes.
pub const FORMAT_VERSION: i64 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// That in which it is stored. Format 1 does not say, and reads as 0.
    #[serde(default)]
    pub format: i64,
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
        Self { format: FORMAT_VERSION, name, version: 0, hold: None, dormant: false, replica: None }
    }

    /// Whether it was adopted, and has yet to be compared with the source.
    pub fn is_unproven(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.kind == AlertKind::Unproven)
    }

    /// What is wrong with the table until something is done about it.
    pub fn standing_alerts(&self) -> impl Iterator<Item = &Alert> {
        let of_replica = self.replica.iter().flat_map(|it| it.doubt.iter().chain(&it.leftovers.alert));
        self.hold.iter().chain(of_replica).filter(|_| !self.dormant)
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
    #[serde(default)]
    pub obstacle: Option<Obstacle>,
    /// Why its rows may differ from the source. A comparison or a new copy settles that.
    #[serde(default)]
    pub doubt: Option<Alert>,
    #[serde(default)]
    pub leftovers: Leftovers,
    pub changes_applied: u64,
    /// How long its last changes took to read; the slowest tables start first.
    pub read_millis: u64,
}

/// What lies between the position and the present that no later run can get past, whatever else holds the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// Two rows had one key. Deleting one would be replayed over both, so only a new copy will do.
    DuplicateKeys,
    /// The source refused to give a change, or it could not be used. The cause may yet be removed.
    UnreadableChange,
}

/// Where the values of excluded columns may lie, beside the table itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leftovers {
    /// Those that the table was kept in before its name in the warehouse changed.
    pub tables: Vec<TableName>,
    /// Columns of the source, each with a name that it once had in the warehouse; in lower case.
    pub aliases: Vec<(String, String)>,
    /// The excluded columns of which no value has been found.
    pub cleared: Vec<String>,
    pub alert: Option<Alert>,
}

impl Replica {
    /// The alert for a table that may be wrong, and is too large to copy again on suspicion.
    pub fn doubt_of(&self, name: &TableName, reason: &str, now: NaiveDateTime, or: Option<&str>) -> Alert {
        let command = if self.layout.storage == Storage::Events { "reload" } else { "reconcile --repair --table" };
        let or = or.map_or(String::new(), |or| format!("; {or}"));
        let message = format!("its rows may differ from the source since {}: {reason}", now.format("%F %T"));
        Alert::new(AlertKind::Unverified, name, message, format!("run `wakeline {command} {}`{or}", name.as_argument()))
    }

    /// Whether the table that readers see has missed changes, and so cannot say which rows the source has.
    pub fn is_stale(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.mends_rows)
    }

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
    #[serde(default)]
    pub ddl: Ddl,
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
    /// The table that it replaces lacks rows that the source has, or has rows that the source lacks.
    #[serde(default)]
    pub mends_rows: bool,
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
    /// Rows were changed by DDL, or without an entry in a framed log, and older changes must not be replayed over
    /// those rows. So the copy begins once the position has passed [`Replica::unsettled`].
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
