//! Altering a table from one layout to another, without ever dropping a column.

use super::dialect::Dialect;
use crate::model::{Column, Layout};

/// A column whose name is needed for other values is kept under a name made with `version`.
pub fn statements(dialect: &dyn Dialect, old: &Layout, new: &Layout, version: i64) -> Vec<String> {
    let table = &new.target;
    let old_slots = dialect.stored(old);
    let is_but_renamed = |(was, is): (&Column, &Column)| Column { name: is.name.clone(), ..was.clone() } == *is;
    if (old.columns.len(), &old.key, old.storage) == (new.columns.len(), &new.key, new.storage)
        && old.columns.iter().zip(&new.columns).all(is_but_renamed)
    {
        let pairs = old_slots.iter().zip(dialect.stored(new)).filter(|(was, is)| was.name != is.name);
        return pairs.map(|(was, is)| dialect.rename_column(table, &was.name, &is.name)).collect();
    }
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
            None => old.retired.iter().find(|name| is_named(name)),
        };
        if let Some(name) = displaced {
            let stem: String = name.char_indices().take_while(|&(at, _)| at < 36).map(|(_, c)| c).collect();
            statements.push(dialect.rename_column(table, name, &format!("_wl_old_{stem}_{version}")));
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

pub fn add_columns(dialect: &dyn Dialect, layout: &Layout, names: &[String]) -> Vec<String> {
    let slots = dialect.stored(layout).into_iter().filter(|slot| names.contains(&slot.name));
    slots.map(|slot| dialect.add_column(&layout.target, &slot)).collect()
}
