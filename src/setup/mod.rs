//! Getting a source ready: what is missing, and the script that supplies it.

pub mod check;
pub mod config_text;
mod polled;
pub mod propose;
pub mod script;

use crate::{
    config::Policy,
    engine::shape::Shaper,
    error::Result,
    model::{Instance, SourceTable, Survey, TableName, Tracking, Via},
    source::Reading,
};

/// A table that the config's rules match, whether or not it has CDC yet.
pub struct Candidate<'a> {
    pub name: &'a TableName,
    pub table: &'a SourceTable,
    pub via: Via,
    /// As it would be with every column captured, or with Change Tracking on.
    pub reading: Result<Reading>,
}

impl Candidate<'_> {
    /// With CDC, a write of more than `max text repl size` to such a column fails.
    pub fn has_large_values(&self) -> bool {
        self.via == Via::Cdc
            && self
                .table
                .columns
                .iter()
                .any(|it| !it.computed && it.sql_type.as_ref().is_ok_and(|it| it.key_bytes().is_none()))
    }
}

pub fn candidates<'a>(survey: &'a Survey, policy: &Policy) -> Vec<Candidate<'a>> {
    let candidate = |(name, table): (&'a TableName, &'a SourceTable)| {
        let rule = policy
            .rules
            .find(name, survey.case_sensitive)
            .filter(|rule| !table.is_view || rule.name.exact().is_some())?;
        let index =
            table.instances.last().filter(|_| !rule.via.is_polled()).and_then(|instance| instance.index.clone());
        let tracked = SourceTable { tracking: Some(Tracking { epoch: 0, minimum: Some(0) }), ..table.clone() };
        let shaper = Shaper { name, table: &tracked, rule, storage: policy.storage, survey };
        let reading = shaper.reading(&Instance { index, ..table.whole_instance() }, None);
        Some(Candidate { name, table, via: rule.via, reading })
    };
    survey.tables.iter().filter_map(candidate).collect()
}
