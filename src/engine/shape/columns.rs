//! Which columns a rule asks for, and whether its filter and expressions can be evaluated on CDC's images.

use std::collections::BTreeSet;

use super::Shaper;
use crate::{
    error::{Error, Result},
    model::{Column, Expression, Field, Input, Instance, Layout, Origin, Retired, SourceColumn, SqlType, expression},
};

impl<'a> Shaper<'a> {
    /// The columns that the rule asks for and that CDC would have to capture.
    pub fn wanted(&self) -> Result<Vec<&'a SourceColumn>> {
        Ok(self.chosen()?.into_iter().filter(|column| !column.computed).collect())
    }

    /// Where a target table exists in layout `old`, its wider types are kept.
    pub(super) fn columns(&self, instance: &Instance, old: Option<&Layout>) -> Result<Vec<Column>> {
        let chosen = self.chosen()?;
        let captured: Vec<_> =
            chosen.iter().copied().filter(|it| !it.computed && instance.column_ids.contains(&it.id)).collect();
        self.ids(self.rule.rename.keys(), "rename", &self.rule.name)?;
        let mut columns = Vec::new();
        for source in chosen {
            let origin = match &source.definition {
                Some(sql) if self.is_computable(sql, &captured) => Origin::Expression(Expression::new(sql)),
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
            let origin = Origin::Expression(Expression::new(&derived.sql));
            let column = declared.map(|declared| Column { origin, ..Column::new(name, Column::DERIVED, declared) });
            columns.extend(column.map(|column| carried(column, old)));
        }
        Ok(columns)
    }

    pub(super) fn stored_name(&self, column: &'a SourceColumn) -> &'a String {
        self.rule.rename.iter().find(|(from, _)| self.is_named(column, from)).map_or(&column.name, |(_, to)| to)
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

    /// The columns that a layout's expressions read.
    pub(super) fn inputs_of(&self, layout: &Layout) -> Vec<Input> {
        let names: BTreeSet<_> = layout.expressions().flat_map(|expression| &expression.names).collect();
        let read = self.table.columns.iter().filter(|it| !names.is_empty() && names.contains(&it.name.to_lowercase()));
        let input =
            |it: &SourceColumn| Some(Input { name: it.name.clone(), id: it.id, declared: it.sql_type.clone().ok()? });
        read.filter_map(input).collect()
    }

    /// The columns of `old` that a table whose columns have these `names` no longer writes.
    pub fn retired(&self, old: &Layout, names: &BTreeSet<String>) -> Vec<Retired> {
        let retired = |field: Field| {
            let column = &old.columns[field.column];
            let sources = match &column.origin {
                Origin::Column(name) => vec![name.to_lowercase()],
                Origin::Expression(expression) => {
                    let computed = self.table.columns.iter().filter(|it| it.computed && it.id == column.id);
                    computed.map(|it| it.name.to_lowercase()).chain(expression.names.clone()).collect()
                }
            };
            Retired { name: field.name, sources, is_emptied: false }
        };
        let is_gone = |name: &str| !names.contains(&name.to_lowercase());
        let now = old.fields().into_iter().filter(|field| is_gone(&field.name)).map(retired);
        old.retired.iter().filter(|retired| is_gone(&retired.name)).cloned().chain(now).collect()
    }

    pub(super) fn is_named(&self, column: &SourceColumn, name: &str) -> bool {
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
