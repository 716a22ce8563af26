//! How far a table's DDL has been accounted for.
//!
//! DDL can change rows without a change row for any of them, and two statements can leave the catalog as it was. The
//! table's `modify_date` tells that something was done, and `cdc.ddl_history` counts the columns that got a new type.

use chrono::{NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};

use super::{Commit, Lsn, SourceTable};

/// How long after its DDL a transaction may go on changing rows.
const LONGEST_TRANSACTION: TimeDelta = TimeDelta::hours(1);

/// Times are on the source's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ddl {
    /// The table's `modify_date`.
    pub modified: Option<NaiveDateTime>,
    /// When that was first seen. `None` once the position has passed this time, and with it the statement.
    pub noticed: Option<NaiveDateTime>,
    /// The changes of type up to here have been counted.
    pub counted_through: Lsn,
    /// Changes of type that the catalog has shown, and the history has yet to.
    pub expected: usize,
    /// The table was copied soon after DDL. A change up to this time may be older than that DDL, and so than the copy.
    pub copied_near: Option<NaiveDateTime>,
    /// Such a change has been replayed over the copy.
    pub has_spoilt_copy: bool,
}

impl Ddl {
    /// For a table that has every change up to `lsn`.
    pub fn start(table: &SourceTable, lsn: Lsn, now: NaiveDateTime) -> Self {
        let noticed = (table.modified.is_some() && lsn != Lsn::ZERO).then_some(now);
        Self { modified: table.modified, noticed, counted_through: lsn, ..Self::default() }
    }

    /// Whether the survey must read the table's history.
    pub fn is_pending(&self, modified: Option<NaiveDateTime>) -> bool {
        self.noticed.is_some() || self.modified != modified
    }

    /// Takes in a survey that shows `retyped` columns with a new type. Also returns whether the history has more.
    pub fn next(
        self,
        table: &SourceTable,
        retyped: usize,
        reached: Option<Commit>,
        now: NaiveDateTime,
    ) -> (Self, bool) {
        let uncounted = || table.retypes.iter().filter(|&&lsn| lsn > self.counted_through);
        let is_ahead = |time: &NaiveDateTime| reached.is_none_or(|commit| commit.time <= *time);
        let noticed = if self.modified == table.modified { self.noticed.filter(is_ahead) } else { Some(now) };
        let left = (self.expected + retyped).checked_sub(uncounted().count());
        let next = Self {
            modified: table.modified,
            noticed,
            counted_through: uncounted().copied().max().unwrap_or(self.counted_through),
            expected: left.filter(|_| noticed.is_some()).unwrap_or(0),
            copied_near: self.copied_near.filter(is_ahead),
            ..self
        };
        (next, left.is_none())
    }

    /// For a copy that begins now, without waiting for capture.
    pub fn before_copy(self, table: &SourceTable, reached: Option<Commit>, now: NaiveDateTime) -> Self {
        // Enabling CDC counts as DDL too, but no change is older than that.
        let altered = table.modified.filter(|&at| table.instances.first().is_some_and(|first| first.created < at));
        let copied_near = altered.map(|at| now.min(at + LONGEST_TRANSACTION));
        let copied_near = copied_near.filter(|&time| reached.is_none_or(|commit| commit.time <= time));
        Self { copied_near, has_spoilt_copy: false, ..self }
    }
}
