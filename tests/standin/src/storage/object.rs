//! The definition of a table or view.

use std::sync::{Arc, Mutex};

use super::{Naming, TableId, next_id};
use crate::error::Result;
use crate::syntax::ast::{Condition, Expr, Query};
use crate::types::{Kind, Type, Value, temporal};

#[derive(Clone, Default)]
pub struct Object {
    pub database: i32,
    pub id: i32,
    pub schema: String,
    pub name: String,
    pub naming: Naming,
    pub created: Value,
    pub modified: Value,
    /// Made by the server itself, as the CDC tables are.
    pub shipped: bool,
    /// A table variable, which a rollback leaves alone.
    pub variable: bool,
    pub view: Option<Arc<Query>>,
    /// The tables and views that a view names.
    pub references: Vec<TableId>,
    pub columns: Vec<Column>,
    pub last_column_id: i32,
    pub indexes: Vec<Index>,
    pub checks: Vec<Check>,
    pub foreign_keys: Vec<ForeignKey>,
    pub properties: Vec<Property>,
    /// Shared between versions, since a rollback does not give identity values back.
    pub last_identity: Arc<Mutex<Option<i64>>>,
    /// The partition scheme's name and the partitioning column's id.
    pub partitioning: Option<(String, i32)>,
    /// The storage id of each partition. It follows the rows when a partition is switched.
    pub hobts: Vec<i64>,
    /// The history table of a system-versioned table.
    pub history: Option<i32>,
    /// Change Tracking is on.
    pub tracked: bool,
    /// The change tables that capture this table.
    pub captures: Vec<i32>,
    /// Set on a change table.
    pub capture: Option<Capture>,
}

#[derive(Clone)]
pub struct Column {
    pub id: i32,
    pub name: String,
    pub ty: Type,
    /// The `user_type_id` of an alias type.
    pub alias: Option<i32>,
    pub nullable: bool,
    pub identity: Option<(i64, i64)>,
    pub computed: Option<(Expr, String)>,
    pub persisted: bool,
    pub default: Option<(Constraint, Expr)>,
    pub sparse: bool,
    pub hidden: bool,
    pub generated: u8,
}

#[derive(Clone)]
pub struct Constraint {
    pub id: i32,
    pub name: String,
}

/// Columns are given by id throughout.
#[derive(Clone)]
pub struct Index {
    pub id: i32,
    pub name: String,
    /// The object id of a PRIMARY KEY or UNIQUE constraint.
    pub constraint: Option<i32>,
    pub columns: Vec<(i32, bool)>,
    pub included: Vec<i32>,
    pub primary: bool,
    pub unique: bool,
    pub columnstore: bool,
    /// For a filtered index, the columns that its filter requires not to be NULL.
    pub filter: Option<Vec<i32>>,
}

#[derive(Clone)]
pub struct Check {
    pub constraint: Constraint,
    pub condition: Condition,
    pub enabled: bool,
}

#[derive(Clone)]
pub struct ForeignKey {
    pub constraint: Constraint,
    pub columns: Vec<i32>,
    pub parent: i32,
    pub parent_columns: Vec<i32>,
    pub cascades: bool,
    pub enabled: bool,
}

#[derive(Clone)]
pub struct Property {
    /// Zero for the table itself.
    pub column: i32,
    pub name: String,
    pub value: Value,
}

#[derive(Clone)]
pub struct Capture {
    pub instance: String,
    pub source: i32,
    /// The source's id for each captured column.
    pub columns: Vec<i32>,
    /// The source's ids for the columns that identify a row.
    pub key: Vec<i32>,
    pub role: Option<String>,
    pub function: i32,
    pub allows_switch: bool,
}

impl Capture {
    pub fn function_name(&self) -> String {
        format!("fn_cdc_get_all_changes_{}", self.instance)
    }
}

impl Column {
    pub fn new(name: &str, ty: Type, nullable: bool) -> Self {
        Self {
            id: 0,
            name: name.into(),
            ty,
            alias: None,
            nullable,
            identity: None,
            computed: None,
            persisted: false,
            default: None,
            sparse: false,
            hidden: false,
            generated: 0,
        }
    }

    /// Whether the server alone decides its value.
    pub fn is_derived(&self) -> bool {
        self.computed.is_some() || self.generated != 0 || self.ty.kind == Kind::RowVersion
    }
}

impl Index {
    pub fn is_clustered(&self) -> bool {
        self.id == 1
    }

    pub fn key(&self) -> Vec<i32> {
        self.columns.iter().map(|column| column.0).collect()
    }
}

pub fn new_hobt() -> i64 {
    (1 << 56) + (i64::from(next_id()) << 16)
}

impl Object {
    pub fn new(database: i32, schema: &str, name: &str) -> Self {
        let now = temporal::getdate();
        Self {
            database,
            id: next_id(),
            schema: schema.into(),
            name: name.into(),
            created: now.clone(),
            modified: now,
            hobts: vec![new_hobt()],
            ..Self::default()
        }
    }

    pub fn key(&self) -> TableId {
        (self.database, self.id)
    }

    pub fn full_name(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| self.naming.same(&column.name, name))
    }

    pub fn require(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| error!(207, "Invalid column name '{name}'."))
    }

    pub fn position(&self, id: i32) -> Option<usize> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok()
    }

    pub fn positions(&self, ids: &[i32]) -> Vec<usize> {
        ids.iter().filter_map(|&id| self.position(id)).collect()
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.primary)
    }

    pub fn add_column(&mut self, column: Column) -> Result<()> {
        if self.find(&column.name).is_some() {
            bail!(
                2705,
                "Column names in each table must be unique. Column name '{}' in table '{}' is specified more than \
                 once.",
                column.name,
                self.name
            );
        }
        if self.columns.len() == 1024 {
            bail!(
                1702,
                "CREATE TABLE failed because column '{}' in table '{}' exceeds the maximum of 1024 columns.",
                column.name,
                self.name
            );
        }
        self.last_column_id += 1;
        self.columns.push(Column { id: self.last_column_id, ..column });
        Ok(())
    }

    /// Each constraint's id, name and `sys.objects.type`.
    pub fn constraints(&self) -> impl Iterator<Item = (i32, &str, &'static str)> {
        let keys = self
            .indexes
            .iter()
            .filter_map(|index| Some((index.constraint?, &index.name[..], if index.primary { "PK" } else { "UQ" })));
        let defaults = self.columns.iter().filter_map(|column| Some((&column.default.as_ref()?.0, "D ")));
        let checks = self.checks.iter().map(|check| (&check.constraint, "C "));
        let foreign = self.foreign_keys.iter().map(|key| (&key.constraint, "F "));
        keys.chain(
            defaults.chain(checks).chain(foreign).map(|(constraint, kind)| (constraint.id, &constraint.name[..], kind)),
        )
    }
}
