//! Getting a source ready: what is missing, and the script that supplies it.

pub mod check;
pub mod script;

use crate::{
    config::Policy,
    engine::shape::Shaper,
    error::Result,
    model::{Instance, Layout, SourceTable, Survey, TableName},
};

/// A table that the config's rules match, whether or not it has CDC yet.
pub struct Candidate<'a> {
    pub name: &'a TableName,
    pub table: &'a SourceTable,
    /// As it would be with every column captured.
    pub layout: Result<std::sync::Arc<Layout>>,
}

impl Candidate<'_> {
    /// With CDC, a write of more than `max text repl size` to such a column fails.
    pub fn has_large_values(&self) -> bool {
        self.table
            .columns
            .iter()
            .any(|it| !it.computed && it.sql_type.as_ref().is_ok_and(|it| it.key_bytes().is_none()))
    }
}

pub fn candidates<'a>(survey: &'a Survey, policy: &Policy) -> Vec<Candidate<'a>> {
    let candidate = |(name, table): (&'a TableName, &'a SourceTable)| {
        let rule = policy.rules.find(name, survey.case_sensitive)?;
        let column_ids = table.columns.iter().map(|column| column.id).collect();
        let instance = Instance { column_ids, ..table.instances.last().cloned().unwrap_or_default() };
        let shaper = Shaper { name, table, rule, storage: policy.storage, survey };
        Some(Candidate { name, table, layout: shaper.reading(&instance, None).map(|reading| reading.layout) })
    };
    survey.tables.iter().filter_map(candidate).collect()
}
