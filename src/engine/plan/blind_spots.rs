//! What CDC does not capture: columns added since its instance was made, and computed columns.

use super::{Case, Upkeep};
use crate::{
    error::Result,
    model::{AlertKind, Instance, Layout, SourceTable, bracket},
    source::scripts,
};

impl<'a> Case<'a> {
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
