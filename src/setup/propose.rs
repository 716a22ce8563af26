//! The best way of finding changes that a table allows.

use super::Candidate;
use crate::model::{Health, SourceColumn, SqlType, Via};

/// Up to here, reading a table whole in every run is cheaper than the risk of a guess.
const SMALL_ROWS: u64 = 100_000;

pub struct Proposal {
    pub via: Via,
    pub cursor: Vec<String>,
    pub why: String,
}

/// `None` if nothing will do. `table` is as CDC would have it, and `without` is what the user rules out.
pub fn propose(candidate: &Candidate<'_>, health: &Health, without: &[Via]) -> Option<Proposal> {
    let (table, has_key) = (candidate.table, candidate.reading.is_ok());
    let name = |id: i32| table.columns.iter().find(|column| column.id == id).map(|column| column.name.clone());
    let is_own_key =
        |id: &i32| table.indexes.first().is_some_and(|it| it.columns.len() == 1 && it.columns[0].id == *id);
    let timestamps = timestamps(&table.columns);
    let options = [
        (
            Via::Cdc,
            has_key && !table.is_view && (table.tracked || health.has_cdc() && !table.is_in_memory),
            "it sees every change".into(),
        ),
        (
            Via::ChangeTracking,
            has_key && !table.is_in_memory && table.indexes.iter().any(|index| index.primary),
            "it has a primary key; this sees deletes too".into(),
        ),
        (
            Via::Rowversion,
            has_key && table.rowversion.is_some(),
            format!("{} misses no insert or update", table.rowversion.and_then(name).unwrap_or_default()),
        ),
        (
            Via::Window,
            has_key && !timestamps.is_empty(),
            format!(
                "going by the name, every write sets {}; add clock = \"utc\" if not local",
                timestamps.join(" or ")
            ),
        ),
        (
            Via::Full,
            table.rows() <= SMALL_ROWS,
            if has_key { "it is small, and nothing marks its changes" } else { "it is small, and has no key" }.into(),
        ),
        (
            Via::Key,
            has_key && table.identity.as_ref().is_some_and(is_own_key),
            "its key rises; this is right only if no row is ever updated".to_owned(),
        ),
    ];
    let (via, _, why) = options.into_iter().find(|(via, is_allowed, _)| *is_allowed && !without.contains(via))?;
    Some(Proposal { via, cursor: if via == Via::Window { timestamps } else { Vec::new() }, why })
}

/// The column that seems to hold the time of the last write and, if a new row can lack it, that of its creation.
fn timestamps(columns: &[SourceColumn]) -> Vec<String> {
    let named = |stems: &[&str]| {
        columns.iter().find(|column| {
            let is_time =
                matches!(column.sql_type, Ok(SqlType::DateTime | SqlType::DateTime2(_) | SqlType::DateTimeOffset(_)));
            is_time && stems.iter().any(|stem| column.name.to_lowercase().contains(stem))
        })
    };
    let Some(modified) = named(&["modif", "updat", "chang", "edited"]) else { return Vec::new() };
    let created = named(&["creat", "insert", "added"]).filter(|created| modified.nullable && created.id != modified.id);
    created.into_iter().chain([modified]).map(|column| column.name.clone()).collect()
}
