//! Where to look for values of excluded columns.

use super::rescue;
use crate::model::{Layout, TableName, displaced_name};

pub struct Search {
    /// Those of the table itself that are known to have had such values.
    pub columns: Vec<String>,
    /// Every name that such a column has had, in lower case.
    pub names: Vec<String>,
    pub former_tables: Vec<TableName>,
}

impl Search {
    /// Of all the warehouse's `tables`, those beside the layout's own that have had its rows.
    pub(super) fn other_tables(&self, layout: &Layout, tables: impl Iterator<Item = TableName>) -> Vec<TableName> {
        let is_rescue =
            |saved: &TableName| self.former_tables.iter().chain([&layout.target]).any(|it| rescue::is_of(saved, it));
        tables.filter(is_rescue).chain(self.former_tables.iter().cloned()).collect()
    }

    /// Whether a column of the layout's own table can have such values. Its live columns have others, whatever their names.
    pub(super) fn suspects_own(&self, layout: &Layout, column: &str) -> bool {
        let is_it = |name: &String| name.to_lowercase() == column.to_lowercase();
        self.columns.iter().any(is_it)
            || (self.is_displaced(column) && !layout.retired.iter().any(|it| is_it(&it.name)))
    }

    /// Likewise, for any other table.
    pub(super) fn suspects(&self, column: &str) -> bool {
        let name = column.to_lowercase();
        let of_companion = name.strip_prefix("_wl_").and_then(|rest| Some(rest.rsplit_once('_')?.0));
        self.names.iter().any(|it| *it == name || Some(it.as_str()) == of_companion) || self.is_displaced(column)
    }

    fn is_displaced(&self, column: &str) -> bool {
        let column = column.to_lowercase();
        let version = |name: &String| column.strip_prefix(&displaced_name(name, ""))?.parse::<u64>().ok();
        self.names.iter().any(|name| version(name).is_some())
    }
}
