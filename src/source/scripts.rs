//! The T-SQL that changes the set-up of CDC and Change Tracking: for a DBA to run, or for `manage_capture`.

use crate::model::{Instance, TableName, bracket, literal};

fn table_arguments(table: &TableName) -> String {
    format!("@source_schema = {}, @source_name = {}", literal(&table.schema), literal(&table.table))
}

pub fn enable_table(table: &TableName) -> String {
    format!("EXEC sys.sp_cdc_enable_table {}, @role_name = NULL, @supports_net_changes = 0;", table_arguments(table))
}

/// A second instance like `current`, for these columns.
pub fn add_instance(table: &TableName, current: &Instance, columns: &[String]) -> String {
    let (stem, number) = (current.name.rsplit_once("_v"))
        .and_then(|(stem, number)| Some((stem, number.parse::<u32>().ok()?)))
        .unwrap_or((&current.name, 1));
    let name = format!("{}_v{}", stem.chars().take(90).collect::<String>(), u64::from(number) + 1);
    let columns: Vec<_> = columns.iter().map(|column| bracket(column)).collect();
    let optional = |argument: &str, value: &Option<String>| {
        value.as_ref().map_or(String::new(), |value| format!(", {argument} = {}", literal(value)))
    };
    format!(
        "EXEC sys.sp_cdc_enable_table {}, @capture_instance = {}, @role_name = {}, @supports_net_changes = {}{}{}, \
         @captured_column_list = {};",
        table_arguments(table),
        literal(&name),
        current.role.as_deref().map_or("NULL".into(), literal),
        u8::from(current.net_changes),
        optional("@index_name", &current.index),
        optional("@filegroup_name", &current.filegroup),
        literal(&columns.join(", ")),
    )
}

pub fn drop_instance(table: &TableName, instance: &str) -> String {
    format!("EXEC sys.sp_cdc_disable_table {}, @capture_instance = {};", table_arguments(table), literal(instance))
}

pub fn switch_tracking(table: &TableName, verb: &str) -> String {
    format!("ALTER TABLE {} {verb} CHANGE_TRACKING;", table.bracketed())
}
