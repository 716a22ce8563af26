//! What the source looks like at one moment.

use std::collections::{BTreeMap, HashSet};

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use super::{Commit, Lsn, Now, SqlType, TableName};

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The newest captured commit, read before all the rest. `None` if capture has never run.
    pub head: Option<Commit>,
    /// The oldest commit that cleanup has left.
    pub oldest: Option<Commit>,
    /// `None` if the login may not see it.
    pub identity: Option<Identity>,
    /// Those of the commits asked about that the source still knows.
    pub known_commits: HashSet<Commit>,
    /// True of a readable secondary, which may lag.
    pub read_only: bool,
    pub case_sensitive: bool,
    pub collation: Option<String>,
    pub now: Now,
    pub allows_snapshots: bool,
    /// Only where some table is polled.
    pub bounds: Bounds,
    pub tables: BTreeMap<TableName, SourceTable>,
}

impl Survey {
    /// Zero until something has been captured.
    pub fn head_lsn(&self) -> Lsn {
        self.head.map_or(Lsn::ZERO, |head| head.lsn)
    }
}

/// Up to where the database's counters have nothing uncommitted.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Bounds {
    pub rowversion: i64,
    /// `None` without Change Tracking.
    pub tracking_version: Option<i64>,
    pub tracking_minutes: Option<u64>,
    #[serde(skip)]
    pub logs: Vec<ListedLog>,
}

impl Bounds {
    /// One stamp covers all logs.
    pub fn last_frame(&self) -> i64 {
        self.logs.iter().map(|log| log.last_frame).max().unwrap_or(0)
    }
}

/// A row of `dbo.wakeline_logs`.
#[derive(Clone, Debug, Deserialize)]
pub struct ListedLog {
    pub log_schema: String,
    pub log_table: String,
    pub id_column: String,
    pub frame_column: String,
    pub operation_column: String,
    pub last_frame: i64,
    pub pruned_through: i64,
    pub seconds_since_stamp: Option<i64>,
}

impl ListedLog {
    pub fn name(&self) -> TableName {
        TableName::new(&self.log_schema, &self.log_table)
    }
}

/// A table's Change Tracking.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Tracking {
    pub epoch: i64,
    /// The oldest version from which no change is missing; `None` if the login may not read the changes.
    pub minimum: Option<i64>,
}

/// Changes when a database is replaced, or restored to an earlier point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub database: String,
    pub fork: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceTable {
    pub id: i32,
    pub is_view: bool,
    /// A view that is not known to read only this database.
    pub may_be_remote: bool,
    /// It exists, and the login may know nothing else of it.
    pub is_hidden: bool,
    pub modified: Option<NaiveDateTime>,
    /// The commit of each change of a captured column's type, where [`super::Ddl::is_pending`].
    pub retypes: Vec<Lsn>,
    /// A memory-optimized table has no CDC or Change Tracking, and cannot be read under snapshot isolation.
    pub is_in_memory: bool,
    /// CDC is enabled, whether or not the login may read the changes. The rest is filled in only if so, or if it is
    /// polled.
    pub tracked: bool,
    pub tracking: Option<Tracking>,
    /// Column ids.
    pub rowversion: Option<i32>,
    pub identity: Option<i32>,
    pub leading_an_index: Vec<i32>,
    pub columns: Vec<SourceColumn>,
    /// The primary key first.
    pub indexes: Vec<UniqueIndex>,
    /// The oldest first.
    pub instances: Vec<Instance>,
    pub partitions: Vec<Partition>,
    pub bytes: u64,
    /// The ids of the columns that this login gets masked.
    pub masked_columns: Vec<i32>,
    /// A filter may hide rows from a SELECT that CDC still delivers.
    pub has_row_security: bool,
}

impl SourceTable {
    pub fn rows(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.rows).sum()
    }

    /// What a capture instance would be that has every column, as a SELECT does.
    pub fn whole_instance(&self) -> Instance {
        Instance { column_ids: self.columns.iter().map(|column| column.id).collect(), ..Instance::default() }
    }

    pub fn instance(&self, id: i32) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id == id)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceColumn {
    pub name: String,
    pub id: i32,
    /// The type, or a description of one that cannot be carried.
    pub sql_type: Result<SqlType, String>,
    pub nullable: bool,
    pub computed: bool,
    /// Of a computed column, if it is deterministic and the login may see it.
    pub definition: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UniqueIndex {
    pub name: String,
    pub primary: bool,
    pub clustered: bool,
    pub columns: Vec<IndexColumn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexColumn {
    pub id: i32,
    pub descending: bool,
}

/// A capture instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub name: String,
    /// The object id of its change table.
    pub id: i32,
    pub created: NaiveDateTime,
    /// The lowest LSN that can be read; `None` until capture has established it.
    pub minimum: Option<Lsn>,
    pub column_ids: Vec<i32>,
    pub index: Option<String>,
    pub role: Option<String>,
    pub filegroup: Option<String>,
    pub net_changes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub id: i64,
    /// Approximate.
    pub rows: u64,
}
