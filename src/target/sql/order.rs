//! The order in which to write tables that the user has tied together with foreign keys.

use std::collections::HashMap;

use super::Dialect;
use crate::{model::TableName, target::Write};

/// The index of each write, referenced tables before those that refer to them, and whether any table refers to it.
pub fn parents_first(
    dialect: &dyn Dialect,
    writes: &[Write],
    references: &[(TableName, TableName)],
) -> Vec<(usize, bool)> {
    let mut depths: HashMap<&TableName, usize> = HashMap::new();
    // No chain is longer than the number of references, unless it is a cycle, which has no right order.
    for _ in references {
        let mut is_stable = true;
        for (child, parent) in references.iter().filter(|(child, parent)| child != parent) {
            let below_parent = depths.get(parent).map_or(1, |depth| depth + 1);
            if depths.get(child).is_none_or(|&depth| depth < below_parent) {
                depths.insert(child, below_parent);
                is_stable = false;
            }
        }
        if is_stable {
            break;
        }
    }
    let tables = writes.iter().enumerate().filter(|(_, write)| !write.actions.is_empty());
    let mut tables: Vec<_> = tables
        .filter_map(|(index, write)| Some((index, dialect.listed_name(&write.state.replica.as_ref()?.layout.target))))
        .collect();
    tables.sort_by_key(|(_, table)| depths.get(table).copied());
    tables.into_iter().map(|(index, table)| (index, references.iter().any(|(_, parent)| *parent == table))).collect()
}
