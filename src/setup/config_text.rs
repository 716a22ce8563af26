//! The config that `init` writes.

use std::time::Duration;

use toml::Value;

use super::{Candidate, propose::Proposal};
use crate::{
    config::{Rules, TableRule},
    error::Result,
    model::{NamePattern, TableName, Via},
};

/// A `[[table]]` entry, and the reason for its `via`.
pub struct Entry {
    pub rule: TableRule,
    why: Option<String>,
}

/// The user's `patterns` and `exclusions`, with an entry for each table that cannot go by CDC.
pub fn entries(
    patterns: &[NamePattern],
    exclusions: &[NamePattern],
    tables: &[(&Candidate<'_>, Option<Proposal>)],
    case_sensitive: bool,
) -> Vec<Entry> {
    let own_entry = |(table, proposal): &(&Candidate<'_>, Option<Proposal>)| {
        let rule = TableRule::new(table.name.into());
        match proposal {
            Some(Proposal { via: Via::Cdc, .. }) => None,
            Some(Proposal { via, cursor, why }) => {
                let cursor = Some(cursor.clone()).filter(|cursor| !cursor.is_empty());
                Some(Entry { rule: TableRule { via: *via, cursor, ..rule }, why: Some(why.clone()) })
            }
            None => table.table.tracked.then_some(Entry { rule: TableRule { skip: true, ..rule }, why: None }),
        }
    };
    let own: Vec<_> = tables.iter().filter_map(own_entry).collect();
    let by_cdc: Vec<&TableName> =
        tables.iter().filter(|it| it.1.as_ref().is_some_and(|it| it.via == Via::Cdc)).map(|it| it.0.name).collect();
    let needs_all = patterns.is_empty() && own.iter().any(|entry| !entry.rule.skip);
    let all = needs_all.then(|| Rules::default().selecting().map(|rule| rule.name.clone()).collect::<Vec<_>>());
    let selecting = all.as_deref().unwrap_or(patterns).iter();
    let selecting = selecting.filter(|pattern| by_cdc.iter().any(|name| pattern.matches(name, case_sensitive)));
    let skipping = exclusions.iter().map(|name| TableRule { skip: true, ..TableRule::new(name.clone()) });
    selecting.cloned().map(TableRule::new).chain(skipping).map(|rule| Entry { rule, why: None }).chain(own).collect()
}

pub fn rules(entries: &[Entry]) -> Result<Rules> {
    Rules::new(entries.iter().map(|entry| entry.rule.clone()).collect())
}

/// `connection` has no password.
pub fn text(connection: &str, password_env: Option<&str>, retention: Duration, entries: &[Entry]) -> String {
    let mut text = format!("[source]\nconnection = {}\n", Value::from(connection));
    text.extend(password_env.map(|name| format!("password_env = {}\n", Value::from(name))));
    text += "\n# Without a [target], the warehouse is the DuckDB file warehouse.duckdb beside this one.\n";
    text += "# [target]\n# kind = \"sqlserver\"\n# connection = \"Server=dw;Database=Warehouse;User Id=etl\"\n# password_env = \"WAREHOUSE_PASSWORD\"\n";
    let retention = humantime::format_duration(retention);
    text += &format!("\n[alerts]\nretention = \"{retention}\"\n# webhook_env = \"WAKELINE_WEBHOOK\"\n");
    for Entry { rule, why } in entries {
        text += &format!("\n[[table]]\nname = {}\n", Value::from(rule.name.to_string()));
        text.extend(rule.skip.then_some("skip = true\n"));
        text.extend(why.iter().map(|why| format!("via = \"{}\" # {}\n", rule.via, why.replace(char::is_control, " "))));
        text.extend(rule.cursor.iter().map(|cursor| format!("cursor = {}\n", Value::from(cursor.clone()))));
    }
    text
}
