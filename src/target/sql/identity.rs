//! Telling the very table that a state describes from any other of its name.
//!
//! A name, a comment and even the rows can be copied. So the state keeps the table's object id, where the warehouse
//! has those. In DuckDB it keeps a token that each change of the table renews, in the default of one of its columns.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Database, Dialect, SqlTarget, catalog::Catalog};
use crate::{
    error::{Error, Result},
    model::{FORMAT_VERSION, Layout, TableName, digest},
    target::{Inventory, MARK, Write},
};

/// Keeps a `UNION ALL` within every parser's depth.
const TABLES_PER_QUERY: usize = 200;

/// By the source's table.
pub type Identities = HashMap<TableName, Identity>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    id: String,
    /// Of the state's own tables. A dump and restore of the whole warehouse changes it, with every other id.
    state_id: String,
    /// When the table became this state's, in microseconds. Another state can have adopted it since.
    since: i64,
    /// Another table, or none, had its name when it was last looked for.
    is_away: bool,
}

/// A table's id; in DuckDB, a row for each column.
#[derive(Deserialize)]
struct Identified {
    place: usize,
    id: Option<String>,
    column_name: Option<String>,
    #[serde(default)]
    has_default: bool,
}

/// Fills [`Inventory::replaced`], and gives the identities as they are to be stored. `others` are those of the dormant
/// tables of other sources.
pub fn judge(catalog: &Catalog, mut stored: Identities, others: &[Identity], inventory: &mut Inventory) -> Identities {
    let state_id = catalog.state_id();
    let published = |name: &TableName| catalog.get(&inventory.states.get(name)?.replica.as_ref()?.published()?.target);
    let from_elsewhere = stored.iter().filter(|(_, it)| it.state_id != state_id);
    let kept_ids = Vec::from_iter(from_elsewhere.filter_map(|(name, it)| Some(published(name)?.id == it.id)));
    // Otherwise only the state was put back, and the tables may have gone on without it.
    let is_moved = kept_ids.iter().filter(|is_kept| **is_kept).count() * 2 <= kept_ids.len();
    let mut latest = HashMap::new();
    for Identity { id, since, .. } in stored.values().chain(others).filter(|it| it.state_id == state_id) {
        latest.entry(id.clone()).and_modify(|it: &mut i64| *it = (*it).max(*since)).or_insert(*since);
    }
    for state in inventory.states.values_mut() {
        let Some(layout) = state.replica.as_ref().and_then(|replica| replica.published()) else { continue };
        let table = catalog.get(&layout.target);
        let is_marked = table.is_some_and(|table| table.is_marked);
        let known = stored.get(&state.name);
        let is_ours = match known {
            Some(it) if it.state_id == state_id => {
                table.is_some_and(|table| table.id == it.id) && latest[&it.id] == it.since
            }
            Some(it) => is_moved && is_marked && !it.is_away,
            None => state.format < FORMAT_VERSION && is_marked,
        };
        let next = match (table.filter(|_| is_ours), known) {
            (Some(table), _) => {
                let since = known.map_or(0, |it| it.since);
                Some(Identity { id: table.id.clone(), state_id: state_id.clone(), since, is_away: false })
            }
            (None, known) => known.map(|it| Identity { is_away: true, ..it.clone() }),
        };
        // Has the next pass store the state at once.
        if next.as_ref() != known {
            state.format = 0;
        }
        stored.extend(next.map(|it| (state.name.clone(), it)));
        inventory.replaced.extend((table.is_some() && !is_ours).then(|| state.name.clone()));
    }
    stored
}

/// A default that gives NULL, as no default does.
fn stamp(dialect: &dyn Dialect, layout: &Layout, columns: &[&Identified], token: &str) -> String {
    let is_written = |name: &&String| layout.column(name).is_some();
    let written = columns.iter().filter_map(|it| Some((it.column_name.as_ref().filter(is_written)?, it)));
    let has_token = |it: &Identified| it.id.as_ref().is_some_and(|id| !id.is_empty());
    let best = written.min_by_key(|(_, it)| (!has_token(it), it.has_default));
    let (table, column) = (dialect.table(&layout.target), best.map_or(&layout.columns[0].name, |(name, _)| name));
    let default = format!("CASE WHEN '{MARK}: {token}' IS NULL THEN NULL END");
    format!("ALTER TABLE {table} ALTER COLUMN {} SET DEFAULT {default};", dialect.quote(column))
}

impl<D: Database> SqlTarget<D> {
    /// The identities that the writes begin with. Tokens are in order of time, and the newest in a table counts.
    pub(super) fn next_identities(&self, dialect: &dyn Dialect, writes: &[Write]) -> Identities {
        let now = chrono::Utc::now().timestamp_micros();
        let next = |write: &Write| {
            let (name, known) = (&write.state.name, self.identities.get(&write.state.name));
            let mut next = match write.gains_table() {
                true => Identity { state_id: self.catalog.state_id(), since: now, ..Identity::default() },
                false => known?.clone(),
            };
            if !dialect.has_object_ids() && (write.changed_table().is_some() || (next.id.is_empty() && !next.is_away)) {
                let last = known.and_then(|it| i64::from_str_radix(it.id.get(..16)?, 16).ok());
                let owner = digest(&[&self.source, &name.schema, &name.table]);
                next.id = format!("{:016x}{owner}", now.max(last.unwrap_or(0) + 1));
            }
            Some((name.clone(), next))
        };
        writes.iter().filter_map(next).collect()
    }

    /// Once the writes hold their locks: refuses if a table has been swapped since the inventory, and completes `next`.
    pub(super) async fn confirm(
        &mut self,
        dialect: &dyn Dialect,
        writes: &[Write],
        next: &mut Identities,
    ) -> Result<()> {
        let mut tables = Vec::new();
        for write in writes {
            let (known, name) = (self.identities.get(&write.state.name), &write.state.name);
            let is_renewed = known.map(|it| &it.id) != next.get(name).map(|it| &it.id);
            let published = write.state.replica.as_ref().and_then(|replica| replica.published());
            tables.extend(write.changed_table().or(published.filter(|_| is_renewed)).map(|layout| (write, layout)));
        }
        for tables in tables.chunks(TABLES_PER_QUERY) {
            let selects = tables.iter().enumerate().map(|(place, (_, layout))| dialect.identify(place, &layout.target));
            let rows: Vec<Identified> =
                self.query(&format!("{};", Vec::from_iter(selects).join(" UNION ALL "))).await?;
            for (place, (write, layout)) in tables.iter().enumerate() {
                let (name, rows) = (&write.state.name, Vec::from_iter(rows.iter().filter(|row| row.place == place)));
                let id = rows.iter().filter_map(|row| row.id.clone()).max().unwrap_or_default();
                let is_ours = write.gains_table() || self.identities.get(name).is_some_and(|it| it.id == id);
                let Some(next) = next.get_mut(name).filter(|_| is_ours) else {
                    return Err(Error::passing(format!(
                        "the warehouse's {} was replaced during the run",
                        layout.target
                    )));
                };
                if !dialect.has_object_ids() {
                    let stamped = self.database.execute(&stamp(dialect, layout, &rows, &next.id)).await;
                    stamped.map_err(|error| error.during("marking the table").in_table(name))?;
                } else if write.gains_table() {
                    next.id = id;
                    self.database.execute(&super::state::rewrite(dialect, &self.source, &write.state, next)).await?;
                }
            }
        }
        Ok(())
    }
}
