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
    pub tables: BTreeMap<TableName, SourceTable>,
}

impl Survey {
    /// Zero until something has been captured.
    pub fn head_lsn(&self) -> Lsn {
        self.head.map_or(Lsn::ZERO, |head| head.lsn)
    }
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
    /// CDC is enabled, whether or not the login may read the changes. The rest is filled in only if so.
    pub tracked: bool,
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

#[derive(Clone, Copy, Debug, PartialEq)]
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
