//! Which columns a rule asks for, and whether its filter and expressions can be evaluated on CDC's images.

use std::collections::BTreeSet;

use super::Shaper;
use crate::{
    error::{Error, Result},
    model::{Column, Instance, Layout, Origin, SourceColumn, SqlType, expression},
};

/// No column of the source has this id.
const DERIVED: i32 = -1;

impl<'a> Shaper<'a> {
    /// The columns that the rule asks for and that CDC would have to capture.
    pub fn wanted(&self) -> Result<Vec<&'a SourceColumn>> {
        Ok(self.chosen()?.into_iter().filter(|column| !column.computed).collect())
    }

    /// With the computed ones.
    pub fn chosen(&self) -> Result<Vec<&'a SourceColumn>> {
        let excluded = self.ids(&self.rule.exclude, "exclude")?;
        let mut included = self.rule.include.as_ref().map(|names| self.ids(names, "include")).transpose()?;
        if let Some(included) = &mut included {
            let captured = self.table.instances.last().filter(|_| !self.rule.via.is_polled());
            included.extend(self.key(captured.unwrap_or(&self.table.whole_instance()))?.0);
        }
        let is_chosen =
            |id: &i32| !excluded.contains(id) && included.as_ref().is_none_or(|included| included.contains(id));
        Ok(self.table.columns.iter().filter(|column| is_chosen(&column.id)).collect())
    }

    /// Where a target table exists in layout `old`, its wider types are kept.
    pub(super) fn columns(&self, instance: &Instance, old: Option<&Layout>) -> Result<Vec<Column>> {
        let chosen = self.chosen()?;
        let captured: Vec<_> =
            chosen.iter().copied().filter(|it| !it.computed && instance.column_ids.contains(&it.id)).collect();
        self.ids(self.rule.rename.keys(), "rename")?;
        let mut columns = Vec::new();
        for source in chosen {
            let origin = match &source.definition {
                Some(sql) if self.is_computable(sql, &captured) => Origin::Expression(sql.clone()),
                _ if !source.computed && instance.column_ids.contains(&source.id) => {
                    Origin::Column(source.name.clone())
                }
                _ => continue,
            };
            let declared = source.sql_type.clone().map_err(|name| {
                Error::refused(format!("the column {} is of a type that cannot be carried: {name}", source.name))
                    .remedy("name the column in this table's `exclude`")
            })?;
            columns.push(carried(Column { origin, ..Column::new(self.stored_name(source), source.id, declared) }, old));
        }
        for (name, derived) in &self.rule.derive {
            let declared = derived.sql_type.with_collation(self.survey.collation.as_deref());
            let column = declared
                .map(|it| Column { origin: Origin::Expression(derived.sql.clone()), ..Column::new(name, DERIVED, it) });
            columns.extend(column.map(|column| carried(column, old)));
        }
        Ok(columns)
    }

    fn stored_name(&self, column: &'a SourceColumn) -> &'a String {
        self.rule.rename.iter().find(|(from, _)| self.is_named(column, from)).map_or(&column.name, |(_, to)| to)
    }

    /// `old` with the names that the rule now gives to the same columns, if any differ.
    pub fn renamed(&self, old: &Layout) -> Option<Layout> {
        let mut layout = None;
        for (place, column) in old.columns.iter().enumerate() {
            let is_same = |it: &&SourceColumn| {
                it.id == column.id
                    && (it.computed || matches!(&column.origin, Origin::Column(name) if *name == it.name))
            };
            let name = self.table.columns.iter().find(is_same).map(|source| self.stored_name(source));
            if let Some(name) =
                name.filter(|name| **name != column.name && name.to_lowercase() != column.name.to_lowercase())
            {
                layout.get_or_insert_with(|| old.clone()).columns[place].name.clone_from(name);
            }
        }
        layout
    }

    /// A computed column must not bring in, by another road, a column that is left out.
    fn is_computable(&self, sql: &str, carried: &[&SourceColumn]) -> bool {
        self.inputs(sql).is_ok_and(|inputs| inputs.iter().all(|input| carried.iter().any(|it| it.id == input.id)))
    }

    fn inputs(&self, sql: &str) -> Result<Vec<&'a SourceColumn>, String> {
        let mentions = expression::mentions(sql)?;
        let column = |name: &String| self.table.columns.iter().find(|column| column.name.to_lowercase() == *name);
        match mentions.before_a_dot.iter().find(|name| column(name).is_none()) {
            Some(name) => Err(format!("calls a user function, or qualifies a name, with {name}")),
            None => Ok(mentions.names.iter().filter_map(column).collect()),
        }
    }

    /// The columns that the filter and the derived columns use. CDC must have each in every image that is read.
    pub(super) fn uses(&self, instance: &Instance, old: Option<&Layout>) -> Result<Vec<String>> {
        let derived = self.rule.derive.iter().map(|(name, it)| (format!("the derived column {name}"), &it.sql, false));
        let mut uses = BTreeSet::new();
        for (what, sql, is_filter) in self.rule.filter.iter().map(|sql| ("`where`".into(), sql, true)).chain(derived) {
            let refuse = |cause: String| Error::refused(format!("{what} {cause}")).remedy("correct it in the config");
            for SourceColumn { name, id, sql_type, computed, .. } in self.inputs(sql).map_err(refuse)? {
                if *computed || !instance.column_ids.contains(id) || self.table.masked_columns.contains(id) {
                    return Err(refuse(format!("uses {name}, which is computed, masked or not captured")));
                }
                if is_filter
                    && !self.rule.via.is_polled()
                    && sql_type.as_ref().ok().and_then(SqlType::key_bytes).is_none()
                {
                    return Err(refuse(format!(
                        "uses the large-value column {name}, which CDC leaves out of old images"
                    )));
                }
                uses.insert(name.to_lowercase());
            }
            // The change table still has it, full of NULLs, so the source would not complain.
            let mentioned = expression::mentions(sql).unwrap_or_default().names;
            if let Some(name) =
                old.iter().flat_map(|old| &old.uses).find(|it| mentioned.contains(it) && !uses.contains(*it))
            {
                return Err(refuse(format!("uses {name}, which has been dropped")));
            }
        }
        Ok(uses.into_iter().collect())
    }

    /// Under a pattern a column need not be in every table, but a name that is in none is a slip.
    fn ids<'n>(&self, names: impl IntoIterator<Item = &'n String>, setting: &str) -> Result<BTreeSet<i32>> {
        let is_in_a_sibling = |name: &str| {
            let mut having =
                self.survey.tables.iter().filter(|(_, it)| it.columns.iter().any(|it| self.is_named(it, name)));
            having.any(|(table, _)| self.rule.name.matches(table, self.survey.case_sensitive))
        };
        let found = names.into_iter().map(|name| (name, self.find(name, setting)));
        found.filter(|(name, found)| found.is_ok() || !is_in_a_sibling(name)).map(|(_, found)| Ok(found?.id)).collect()
    }

    fn is_named(&self, column: &SourceColumn, name: &str) -> bool {
        let lower = |name| str::chars(name).flat_map(char::to_lowercase);
        let is_same = |name: &str| {
            column.name == name
                || (!self.survey.case_sensitive && name.chars().flat_map(char::to_lowercase).eq(lower(&column.name)))
        };
        is_same(name)
            || name
                .strip_prefix('[')
                .and_then(|it| expression::take_quoted(it, ']'))
                .is_some_and(|(bare, _)| is_same(&bare))
    }

    pub(super) fn find(&self, name: &str, setting: &str) -> Result<&'a SourceColumn> {
        self.table.columns.iter().find(|column| self.is_named(column, name)).ok_or_else(|| {
            let likeness =
                |column: &SourceColumn| strsim::jaro_winkler(&column.name.to_lowercase(), &name.to_lowercase());
            let nearest = self.table.columns.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            Error::refused(format!("`{setting}` names the column {name}, which the table does not have")).remedy(
                format!("correct the config; the nearest name is {}", nearest.map_or("", |column| &column.name)),
            )
        })
    }
}

fn carried(column: Column, old: Option<&Layout>) -> Column {
    let declared = &column.declared;
    let stays =
        |old: &&Column| old.declared == *declared || (!declared.holds(&old.carried) && old.carried.carries(declared));
    match old.and_then(|old| old.column(&column.name)).filter(stays) {
        Some(old) => Column { carried: old.carried.clone(), ..column },
        None => column,
    }
}
