//! Altering a table from one layout to another, without ever dropping a column.

use super::dialect::{Dialect, list};
use crate::model::{Layout, TableName, displaced_name};

/// A column whose name is needed for other values is kept under a name made with `version`.
pub fn statements(dialect: &dyn Dialect, old: &Layout, new: &Layout, version: i64) -> Vec<String> {
    let table = &new.target;
    let old_slots = dialect.stored(old);
    let has_new_key = !new.has_key_of(old);
    let mut statements = if has_new_key && !old.key.is_empty() { dialect.drop_key(&old.indexed()) } else { Vec::new() };
    for slot in dialect.stored(new) {
        let is_named = |name: &str| dialect.column_name(name).to_lowercase() == slot.name.to_lowercase();
        let displaced = match old_slots.iter().find(|was| is_named(&was.name)) {
            Some(was) if new.columns[slot.column].carried.holds(&old.columns[was.column].carried) => {
                statements.extend((was.sql_type != slot.sql_type).then(|| dialect.alter_column(table, &slot)));
                continue;
            }
            Some(was) => Some(&was.name),
            None => old.retired.iter().map(|retired| &retired.name).find(|name| is_named(name)),
        };
        if let Some(name) = displaced {
            statements.push(dialect.rename_column(table, name, &displaced_name(name, version)));
        }
        statements.push(dialect.add_column(table, &slot));
    }
    if !new.keeps_key_of(old) {
        statements.push(format!("DELETE FROM {};", dialect.table(table)));
    }
    if has_new_key {
        statements.extend(dialect.add_key(&new.indexed()));
    }
    statements
}

/// By way of other names, since one column may take that of another. Only those are renamed that the table `has`.
pub fn renames(dialect: &dyn Dialect, from: &Layout, to: &Layout, has: impl Fn(&str) -> bool) -> Vec<String> {
    let names = |layout: &Layout| {
        let retired = layout.retired.iter().map(|retired| dialect.column_name(&retired.name));
        Vec::from_iter(dialect.stored(layout).into_iter().map(|slot| slot.name).chain(retired))
    };
    let changed = Vec::from_iter(names(from).into_iter().zip(names(to)).filter(|(was, is)| was != is && has(was)));
    let rename = |old: &str, new: &str| dialect.rename_column(&to.target, old, new);
    let steps = changed.iter().enumerate().map(|(place, (was, is))| {
        let between = format!("_wl_renamed_{place}");
        (rename(was, &between), rename(&between, is))
    });
    let (away, back): (Vec<_>, Vec<_>) = steps.unzip();
    [away, back].concat()
}

pub fn empty(dialect: &dyn Dialect, table: &TableName, columns: &[String]) -> String {
    let assignments = list(columns.iter().map(|name| format!("{} = NULL", dialect.quote(name))));
    format!("UPDATE {} SET {assignments} WHERE {};", dialect.table(table), has_value(dialect, columns))
}

pub fn has_value(dialect: &dyn Dialect, columns: &[String]) -> String {
    Vec::from_iter(columns.iter().map(|name| format!("{} IS NOT NULL", dialect.quote(name)))).join(" OR ")
}

pub fn add_columns(dialect: &dyn Dialect, layout: &Layout, names: &[String]) -> Vec<String> {
    let slots = dialect.stored(layout).into_iter().filter(|slot| names.contains(&slot.name));
    slots.map(|slot| dialect.add_column(&layout.target, &slot)).collect()
}
