//! What CDC does not capture: partition switches, columns added since its instance was made, and computed columns.

use super::{Case, Upkeep};
use crate::{
    error::Result,
    model::{AlertKind, Instance, Layout, Partition, SourceTable, bracket},
    source::scripts,
};

/// A table this small is copied again on the mere suspicion of a partition switch.
const CHEAP_RELOAD_ROWS: u64 = 1_000_000;

impl<'a> Case<'a> {
    /// A switch and an index rebuild both replace partitions, but a rebuild keeps their number of rows.
    pub(super) fn was_switched(&mut self, before: &[Partition], table: &SourceTable) -> bool {
        let rows_only_in = |these: &[Partition], those: &[Partition]| {
            let is_shared = |partition: &&Partition| those.binary_search_by_key(&partition.id, |it| it.id).is_ok();
            these.iter().filter(|it| !is_shared(it)).map(|partition| partition.rows).reduce(|a, b| a + b)
        };
        let (gone, come) = (rows_only_in(before, &table.partitions), rows_only_in(&table.partitions, before));
        // Without both, a boundary was split or merged, which moves no row into or out of the table.
        let (Some(gone), Some(come)) = (gone, come) else { return false };
        if table.rows() <= CHEAP_RELOAD_ROWS || gone.abs_diff(come) * 10 > gone.max(come) {
            return true;
        }
        self.alert(
            AlertKind::SchemaChange,
            "a partition was replaced by one of about the same size, as by an index rebuild",
            format!("if it was switched, run `wakeline reconcile --repair --table {}`", self.name.as_argument()),
        );
        false
    }

    pub(super) fn note_uncaptured(&mut self, table: &'a SourceTable, current: &Instance) -> Result<()> {
        let (oldest, newest) = (&table.instances[0], &table.instances[table.instances.len() - 1]);
        let manages = self.planner.policy.manage_capture;
        if manages && oldest.id != current.id {
            self.upkeep = Some(Upkeep::DropInstance(oldest.name.clone()));
            return Ok(());
        }
        let wanted = self.shaper(table).wanted()?;
        let missing: Vec<_> = wanted.iter().filter(|column| !newest.column_ids.contains(&column.id)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        // Other readers of the changes may want the columns that this one leaves out.
        let kept =
            table.columns.iter().filter(|column| newest.column_ids.contains(&column.id) || wanted.contains(column));
        let columns: Vec<_> = kept.map(|column| column.name.clone()).collect();
        if manages && table.instances.len() == 1 {
            self.upkeep = Some(Upkeep::AddInstance { like: newest.clone(), columns });
            return Ok(());
        }
        let make_room =
            if oldest.id == newest.id { String::new() } else { scripts::drop_instance(self.name, &oldest.name) + " " };
        let names: Vec<_> = missing.iter().map(|column| bracket(&column.name)).collect();
        self.alert(
            AlertKind::UncapturedColumn,
            format!("CDC does not capture {}, so the warehouse goes without", names.join(", ")),
            format!(
                "name it in this table's `exclude`, or set manage_capture = true, or have a DBA run: {make_room}{}",
                scripts::add_instance(self.name, newest, &columns)
            ),
        );
        Ok(())
    }

    pub(super) fn note_computed(&mut self, table: &'a SourceTable, layout: &Layout) -> Result<()> {
        let is_carried = |id| layout.columns.iter().any(|column| column.id == id);
        for column in
            self.shaper(table).chosen()?.into_iter().filter(|column| column.computed && !is_carried(column.id))
        {
            let message = format!(
                "the computed column {} is left out: CDC has only NULL for it, and its definition is hidden from the \
                 login, is not deterministic, or uses more than the columns that are carried",
                column.name
            );
            self.alert(AlertKind::LeftOut, message, "GRANT VIEW DEFINITION on the table, or compute it in a view");
        }
        Ok(())
    }
}
