//! A database's settings and what it holds besides tables.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::log::Log;
use super::security::{Access, Login};
use super::{Naming, same};
use crate::cdc::job::Job;
use crate::error::Result;
use crate::syntax::ast::Procedure;
use crate::types::value::new_guid;
use crate::types::{Collation, Type, Value, temporal};

#[derive(Clone)]
pub struct Database {
    pub id: i32,
    pub name: String,
    pub collation: Collation,
    pub created: Value,
    pub guid: Value,
    pub family_guid: Value,
    pub fork_guid: Value,
    pub allows_snapshot: bool,
    pub read_committed_snapshot: bool,
    pub read_only: bool,
    pub single_user: bool,
    pub simple_recovery: bool,
    pub cdc_enabled: bool,
    pub tracks_changes: bool,
    /// Change Tracking's period and its unit: 1 for minutes, 2 for hours, 3 for days.
    pub retention: (i32, u8),
    pub max_bytes: Option<u64>,
    pub schemas: Vec<(i32, String)>,
    pub aliases: Vec<Alias>,
    pub procedures: Vec<Procedure>,
    /// Partition functions, and schemes as copies of their function under their own name.
    pub partitionings: Vec<Partitioning>,
    pub access: Access,
    /// Only `master` has any.
    pub logins: Vec<Login>,
    pub live: Arc<Live>,
}

/// What changes outside transactions. A restore starts a new one.
#[derive(Default)]
pub struct Live {
    pub log: Log,
    pub rowversion: AtomicU64,
    /// The first row version of each session's open transaction.
    pub active_rowversions: Mutex<BTreeMap<i32, u64>>,
    pub job: Job,
}

impl Live {
    pub fn next_rowversion(&self, spid: i32) -> u64 {
        let mut active = self.active_rowversions.lock().unwrap();
        let next = self.rowversion.fetch_add(1, Ordering::Relaxed) + 1;
        active.entry(spid).or_insert(next);
        next
    }

    pub fn min_active_rowversion(&self) -> u64 {
        let active = self.active_rowversions.lock().unwrap();
        active.values().copied().min().unwrap_or(self.rowversion.load(Ordering::Relaxed) + 1)
    }
}

#[derive(Clone)]
pub struct Alias {
    pub id: i32,
    pub schema: String,
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
}

#[derive(Clone)]
pub struct Partitioning {
    pub name: String,
    pub is_scheme: bool,
    pub ty: Type,
    pub right: bool,
    pub bounds: Vec<Value>,
}

impl Partitioning {
    /// Counted from zero.
    pub fn partition_of(&self, value: &Value) -> usize {
        self.bounds.partition_point(|bound| {
            let order = crate::types::key::compare(bound, value, &self.ty);
            order.is_lt() || (order.is_eq() && self.right)
        })
    }
}

impl Database {
    pub fn new(id: i32, name: &str, collation: Collation) -> Self {
        let family_guid = new_guid();
        Self {
            id,
            name: name.into(),
            collation,
            created: temporal::getdate(),
            guid: new_guid(),
            fork_guid: family_guid.clone(),
            family_guid,
            allows_snapshot: id == super::MASTER,
            read_committed_snapshot: false,
            read_only: false,
            single_user: false,
            simple_recovery: false,
            cdc_enabled: false,
            tracks_changes: false,
            retention: (2, 3),
            max_bytes: None,
            schemas: (1..).zip(["dbo", "guest", "INFORMATION_SCHEMA", "sys"].map(String::from)).collect(),
            aliases: Vec::new(),
            procedures: Vec::new(),
            partitionings: Vec::new(),
            access: Access::default(),
            logins: Vec::new(),
            live: Arc::new(Live { rowversion: 2000.into(), ..Live::default() }),
        }
    }

    pub fn naming(&self) -> Naming {
        Naming { case_matters: !self.collation.ignores_case }
    }

    pub fn is_system(&self) -> bool {
        self.id <= 4
    }

    pub fn schema(&self, name: &str) -> Option<&(i32, String)> {
        self.schemas.iter().find(|schema| self.naming().same(&schema.1, name))
    }

    pub fn schema_id(&self, name: &str) -> Option<i32> {
        self.schema(name).map(|schema| schema.0)
    }

    /// The schema's name as it was created.
    pub fn require_schema(&self, name: &str) -> Result<&str> {
        match self.schema(name) {
            Some(schema) => Ok(&schema.1),
            None => bail!(
                2760,
                "The specified schema name \"{name}\" either does not exist or you do not have permission to use it."
            ),
        }
    }

    pub fn add_schema(&mut self, name: &str) -> Result<()> {
        if self.schema(name).is_some() {
            bail!(2714, "There is already an object named '{name}' in the database.");
        }
        self.schemas.push((self.schemas.last().map_or(1, |last| last.0 + 1), name.into()));
        Ok(())
    }

    pub fn alias(&self, schema: Option<&str>, name: &str) -> Option<&Alias> {
        self.aliases.iter().find(|alias| same(&alias.name, name) && same(&alias.schema, schema.unwrap_or("dbo")))
    }

    pub fn partitioning(&self, name: &str, is_scheme: bool) -> Result<&Partitioning> {
        let found = self.partitionings.iter().find(|found| found.is_scheme == is_scheme && same(&found.name, name));
        found.ok_or_else(|| {
            error!(1921, "Invalid partition {} '{name}' specified.", if is_scheme { "scheme" } else { "function" })
        })
    }

    pub fn require_writable(&self) -> Result<()> {
        if self.read_only {
            bail!(3906, "Failed to update database \"{}\" because the database is read-only.", self.name);
        }
        Ok(())
    }
}
