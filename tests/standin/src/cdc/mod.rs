//! Change Data Capture. Its `cdc.*` tables are ordinary tables, written by a capture job that lags behind commits.

mod capture;
pub mod changes;
mod enable;
pub mod job;
pub mod procedures;

use std::sync::Arc;

use crate::error::Result;
use crate::query::Context;
use crate::query::context::invalid_object;
use crate::storage::object::Capture;
use crate::storage::{Object, Table, same};

/// The columns of a change table before the captured ones.
const LEADING_COLUMNS: usize = 5;

/// The change tables that capture a table.
pub fn instances<'a>(context: &'a Context, source: &'a Object) -> impl Iterator<Item = (&'a Arc<Table>, &'a Capture)> {
    source.captures.iter().filter_map(|&id| with_capture(context.world.table((source.database, id))?))
}

fn with_capture(table: &Arc<Table>) -> Option<(&Arc<Table>, &Capture)> {
    Some((table, table.object.capture.as_ref()?))
}

fn instance<'a>(context: &'a Context, name: &str) -> Option<(&'a Arc<Table>, &'a Capture)> {
    with_capture(context.world.named(context.database.id, "cdc", &format!("{name}_CT"))?)
}

fn system_table(context: &Context, name: &str) -> Result<Arc<Table>> {
    context.world.named(context.database.id, "cdc", name).cloned().ok_or_else(|| invalid_object(format!("cdc.{name}")))
}

/// Whether the login may query an instance: it can read every captured column, and is in the gating role if any.
pub fn may_read(context: &Context, change_table: &Object) -> bool {
    let rights = context.rights_over(change_table);
    let Some(capture) = &change_table.capture else { return false };
    let Some(source) = context.world.table((change_table.database, capture.source)) else { return false };
    let in_role = capture.role.as_ref().is_none_or(|role| same(role, "public") || rights.is_member(role) == Some(true));
    rights.is_owner()
        || (in_role && capture.columns.iter().all(|&column| rights.on_column("SELECT", &source.object, column)))
}
