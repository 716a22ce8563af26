//! What PostgreSQL calls the source's schemas, tables and columns. Mapping a name twice changes nothing more.

use crate::model::{TableName, digest};

/// In bytes. PostgreSQL would cut a longer name without an error, and so merge two.
const LONGEST: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub fn column(name: &str) -> String {
    mapped(name, |name| SYSTEM_COLUMNS.contains(&name))
}

pub fn schema(name: &str) -> String {
    mapped(name, |name| name.starts_with("pg_"))
}

pub fn table(name: &TableName) -> TableName {
    TableName::new(schema(&name.schema), mapped(&name.table, |_| false))
}

fn mapped(name: &str, is_reserved: fn(&str) -> bool) -> String {
    let mut name = name.to_lowercase();
    if is_reserved(&name) {
        name.insert_str(0, "_wl_");
    }
    if name.len() <= LONGEST {
        return name;
    }
    let suffix = format!("_{}", digest(&[&name]));
    while name.len() + suffix.len() > LONGEST {
        name.pop();
    }
    name + &suffix
}
