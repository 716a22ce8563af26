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
        let total = |partitions: &[Partition]| partitions.iter().map(|partition| partition.rows).sum::<u64>();
        let is_clear = match (gone, come) {
            (Some(gone), Some(come)) => gone.abs_diff(come) * 10 > gone.max(come),
            // A merge or a split moves rows within the table, but can come with a switch, which moves the total.
            (Some(gone @ 1..), None) => total(before).saturating_sub(table.rows()) * 2 > gone,
            // Ordinary inserts look the same.
            (None, Some(1..)) if !before.is_empty() => false,
            _ => return false,
        };
        if is_clear || table.rows() <= CHEAP_RELOAD_ROWS {
            return true;
        }
        self.alert(
            AlertKind::SchemaChange,
            "its partitions have changed, in a way that an index rebuild, a split or a merge can explain",
            format!("if one was switched, run `wakeline reconcile --repair --table {}`", self.name.as_argument()),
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

    /// Returns the ids of those that are left out, and tells of any that is not among the `told`.
    pub(super) fn note_computed(&mut self, table: &'a SourceTable, layout: &Layout, told: &[i32]) -> Result<Vec<i32>> {
        let mut left_out = self.shaper(table).chosen()?;
        left_out.retain(|column| column.computed && layout.columns.iter().all(|carried| carried.id != column.id));
        for column in left_out.iter().filter(|column| !told.contains(&column.id)) {
            let message = format!(
                "the computed column {} is left out: CDC has only NULL for it, and its definition is hidden from the \
                 login, is not deterministic, or uses more than the columns that are carried",
                column.name
            );
            self.alert(AlertKind::LeftOut, message, "GRANT VIEW DEFINITION on the table, or compute it in a view");
        }
        Ok(left_out.iter().map(|column| column.id).collect())
    }
}
