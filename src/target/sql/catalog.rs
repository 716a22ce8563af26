//! The tables and views that a SQL warehouse lists.

use std::{collections::HashMap, sync::Arc};

use serde::Deserialize;

use super::{Dialect, state};
use crate::{model::TableName, target::STATE_SCHEMA};

/// A table or view, once for each table that it has a foreign key to.
#[derive(Deserialize)]
pub struct Listed {
    table_schema: String,
    table_name: String,
    parent_schema: Option<String>,
    parent_name: Option<String>,
    /// It has our mark or, where that is a comment, any comment: users write their own.
    pub is_marked: bool,
    /// As [`Dialect::identify`] gives it.
    pub id: String,
}

/// Names are in lower case.
#[derive(Default)]
pub struct Catalog {
    tables: HashMap<TableName, Listed>,
    /// Pairs of a table and one that it has a foreign key to.
    pub references: Vec<(TableName, TableName)>,
    side_tables: Vec<TableName>,
    dialect: Option<Arc<dyn Dialect>>,
}

impl Catalog {
    pub fn new(dialect: Arc<dyn Dialect>, rows: Vec<Listed>) -> Self {
        let name = |row: &Listed| TableName::new(&row.table_schema, &row.table_name).folded();
        let reference = |row: &Listed| {
            Some((name(row), TableName::new(row.parent_schema.as_ref()?, row.parent_name.as_ref()?).folded()))
        };
        let references = rows.iter().filter_map(reference).collect();
        let side_tables = rows.iter().filter(|row| row.table_name.starts_with("_wl_"));
        let side_tables = side_tables.map(|row| TableName::new(&row.table_schema, &row.table_name)).collect();
        Self {
            side_tables,
            tables: rows.into_iter().map(|row| (name(&row), row)).collect(),
            references,
            dialect: Some(dialect),
        }
    }

    pub fn get(&self, table: &TableName) -> Option<&Listed> {
        self.tables.get(&self.dialect.as_ref()?.listed_name(table))
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.keys()
    }

    /// Those that loads have made.
    pub fn side_tables(&self) -> impl Iterator<Item = &TableName> {
        self.side_tables.iter()
    }

    /// That of two tables, since in a new database one could get its old id again by chance.
    pub fn state_id(&self) -> String {
        let id = |table| self.get(&TableName::new(STATE_SCHEMA, table)).map_or("", |listed| &listed.id);
        format!("{} {}", id(state::TABLES), id(state::GAPS))
    }
}
