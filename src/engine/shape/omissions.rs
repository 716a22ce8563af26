//! The columns that the config leaves out. Any entry that matches a table can do that, not only the table's own.

use std::collections::BTreeSet;

use super::Shaper;
use crate::{
    config::ColumnLists,
    error::{Error, Result},
    model::{Excluded, NamePattern, SourceColumn},
};

impl<'a> Shaper<'a> {
    /// The columns that the config asks for, with the computed ones.
    pub fn chosen(&self) -> Result<Vec<&'a SourceColumn>> {
        let own = &self.rule.name;
        let mut excluded = self.ids(&self.rule.exclude, "exclude", own)?;
        let mut included = self.rule.include.as_ref().map(|names| self.ids(names, "include", own)).transpose()?;
        let named_here = included.clone().unwrap_or_default();
        for ColumnLists { tables, include, exclude } in self.other_lists() {
            excluded.extend(&self.ids(exclude, "exclude", tables)? - &named_here);
            if let (None, Some(names)) = (&included, include) {
                included = Some(self.ids(names, "include", tables)?);
            }
        }
        if let Some(included) = &mut included {
            let captured = self.table.instances.last().filter(|_| !self.rule.via.is_polled());
            included.extend(self.key(captured.unwrap_or(&self.table.whole_instance()))?.0);
        }
        let is_chosen =
            |id: &i32| !excluded.contains(id) && included.as_ref().is_none_or(|included| included.contains(id));
        Ok(self.table.columns.iter().filter(|column| is_chosen(&column.id)).collect())
    }

    pub(super) fn excluded(&self) -> Result<Vec<Excluded>> {
        let chosen: BTreeSet<_> = self.chosen()?.iter().map(|column| column.id).collect();
        let excluded = |column: &'a SourceColumn| Excluded {
            id: column.id,
            name: column.name.to_lowercase(),
            stored_name: self.stored_name(column).to_lowercase(),
        };
        Ok(self.table.columns.iter().filter(|column| !chosen.contains(&column.id)).map(excluded).collect())
    }

    /// A column that was `excluded`, and has slipped past the config by a rename of itself or of its table.
    pub fn require_still_excluded(&self, excluded: &[Excluded], is_table_renamed: bool) -> Result<()> {
        // A view's columns have only their places for ids.
        if excluded.is_empty() || self.table.is_view {
            return Ok(());
        }
        let lists = || self.other_lists().flat_map(|lists| &lists.exclude).chain(&self.rule.exclude);
        for column in self.chosen()? {
            let Some(was) = excluded.iter().find(|was| was.id == column.id) else { continue };
            let former = SourceColumn { name: was.name.clone(), ..column.clone() };
            let is_renamed = was.name != column.name.to_lowercase()
                && lists().any(|name| self.is_named(&former, &name.to_lowercase()));
            if is_table_renamed || is_renamed {
                let name = &column.name;
                return Err(Error::refused(format!(
                    "the column {name} was left out before a rename, and now would be copied"
                ))
                .remedy(format!(
                    "name {name} in this table's `exclude`; or, to copy it, run `wakeline reload {}`",
                    self.name.as_argument()
                )));
            }
        }
        Ok(())
    }

    fn other_lists(&self) -> impl Iterator<Item = &'a ColumnLists> {
        let matches = |lists: &&ColumnLists| lists.tables.matches(self.name, self.survey.case_sensitive);
        self.rule.column_lists.iter().filter(|lists| lists.tables != self.rule.name).filter(matches)
    }

    /// Under a pattern a column need not be in every table, but a name that is in none is a slip.
    pub(super) fn ids<'n>(
        &self,
        names: impl IntoIterator<Item = &'n String>,
        setting: &str,
        entry: &NamePattern,
    ) -> Result<BTreeSet<i32>> {
        let is_in_a_sibling = |name: &str| {
            let mut having =
                self.survey.tables.iter().filter(|(_, it)| it.columns.iter().any(|it| self.is_named(it, name)));
            having.any(|(table, _)| entry.matches(table, self.survey.case_sensitive))
        };
        let found = names.into_iter().map(|name| (name, self.find(name, setting)));
        found.filter(|(name, found)| found.is_ok() || !is_in_a_sibling(name)).map(|(_, found)| Ok(found?.id)).collect()
    }
}
