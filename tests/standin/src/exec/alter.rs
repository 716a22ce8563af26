//! ALTER TABLE, and the statements on indexes.

use std::sync::Arc;

use super::Session;
use super::constraints::add_elements;
use super::define::column;
use super::target::Target;
use super::write::{check_parents, references};
use crate::error::{Error, Result};
use crate::query::{Context, Expr, Field};
use crate::storage::log::Record;
use crate::storage::object::new_hobt;
use crate::storage::tracking::Event;
use crate::storage::{Change, Column, Object, Table, same};
use crate::syntax::ast::{self, Alteration, ColumnSpec, Element, Name};
use crate::types::{Kind, Row, Type, temporal};

impl Session {
    pub(super) fn alter(&mut self, name: &Name, alteration: &Alteration, text: &str) -> Result<()> {
        let (table, context) = (self.locked(name)?, self.context()?);
        let mut object = Object { modified: temporal::getdate(), ..Object::clone(&table.object) };
        let (mut filled, mut retyped, mut validates) = (Vec::new(), None, false);
        match alteration {
            Alteration::Add { elements, validate } => {
                self.bind(|binder| add_elements(binder, &mut object, elements))?;
                filled = filled_columns(&table, &object, elements)?;
                validates = *validate;
            }
            Alteration::Column(spec) => retyped = Some(self.retype(&context, &mut object, spec)?),
            Alteration::DropColumns(names, if_exists) => {
                names.iter().try_for_each(|name| drop_column(&context, &mut object, name, *if_exists))?
            }
            Alteration::DropNamed(names, if_exists) => {
                names.iter().try_for_each(|name| drop_named(&context, &mut object, name, *if_exists))?
            }
            Alteration::Enforce(name, on) => {
                let checks = object.checks.iter_mut().map(|check| (&check.constraint, &mut check.enabled));
                let all = checks.chain(object.foreign_keys.iter_mut().map(|key| (&key.constraint, &mut key.enabled)));
                all.filter(|(constraint, _)| name.as_ref().is_none_or(|name| same(name, &constraint.name)))
                    .for_each(|(_, enabled)| *enabled = *on);
            }
            Alteration::Transfer(schema) => {
                object.schema = context.database_of(&object).require_schema(schema)?.into();
                self.claim_name(object.database, &object.schema, &object.name)?;
            }
            Alteration::Track(on) => {
                match (on, object.tracked) {
                    (true, true) => bail!(4996, "Change tracking is already enabled for table '{name}'."),
                    (false, false) => bail!(4998, "Change tracking is not enabled on table '{name}'."),
                    _ if !context.database_of(&object).tracks_changes => bail!(
                        1718,
                        "Change tracking must be enabled on the database before it can be enabled on table '{name}'."
                    ),
                    _ if object.primary_key().is_none() => bail!(
                        4997,
                        "Cannot enable change tracking on table '{name}'. Change tracking requires a primary key on \
                         the table."
                    ),
                    _ => object.tracked = *on,
                }
                self.transaction().track(object.database, Event::Started(object.id));
            }
            Alteration::Rebuild => object.hobts.fill_with(new_hobt),
            Alteration::Versioning(versioning) => return self.set_versioning(&table, versioning),
            Alteration::Switch { partition, target, target_partition } => {
                return self.switch(&table, partition.as_deref(), target, target_partition.as_deref());
            }
        }
        let altered = self.rebuild(&table, object, &filled, validates)?;
        if validates && altered.object.foreign_keys.len() > table.object.foreign_keys.len() {
            check_parents(&self.context()?.world, &altered.object, altered.rows().collect::<Vec<_>>().into_iter())?;
        }
        if !altered.object.captures.is_empty() && text.split_whitespace().nth(1).is_some_and(|word| same(word, "table"))
        {
            self.transaction().log(
                altered.object.database,
                Record::Ddl { source: altered.object.clone(), command: text.into(), retyped },
            );
        }
        Ok(())
    }

    /// Moves the rows under a new definition. New columns are NULL, but for those whose ids are `filled`.
    pub fn rebuild(&mut self, old: &Table, object: Object, filled: &[i32], validates: bool) -> Result<Table> {
        let shape = |object: &Object| {
            let columns: Vec<_> = object.columns.iter().map(|column| (column.id, column.ty, column.nullable)).collect();
            (
                columns,
                object
                    .indexes
                    .iter()
                    .filter(|index| !index.columnstore)
                    .map(|index| index.name.clone())
                    .collect::<Vec<_>>(),
                object.checks.len(),
            )
        };
        let mut table = if shape(&object) == shape(&old.object) {
            old.redefined(|same| *same = object)
        } else {
            Table::new(object)
        };
        let began = self.transaction().began;
        let ((target, slot, assignments), mut env) = self.bind(|binder| {
            let mut target = Target::new(binder, Arc::new(table.clone()), began).map_err(|error| match error {
                Error::Sql(message)
                    if message.number == 207 && table.object.columns.len() < old.object.columns.len() =>
                {
                    dependent("constraint or computed column", "dropped")
                }
                other => other,
            })?;
            target
                .checks
                .retain(|(name, _)| validates && old.object.checks.iter().all(|check| check.constraint.name != *name));
            let slot = binder.expose("", Vec::new());
            let carried = |(position, column): (usize, &Column)| match old.object.position(column.id) {
                _ if column.computed.is_some() || filled.contains(&column.id) => None,
                Some(from) => Some((position, Expr::column(slot, from, &Field::from(&old.object.columns[from])))),
                None => Some((position, Expr::constant(column.ty, ()))),
            };
            let assignments =
                target.complete(table.object.columns.iter().enumerate().filter_map(carried).collect(), true)?;
            Ok((target, slot, assignments))
        })?;
        if table.count() != old.count() {
            let moved = |row: &Row| {
                env.slots[slot] = row.clone();
                target.build(&mut env, None, &assignments).map(Change::insert)
            };
            table.apply(&old.rows().map(moved).collect::<Result<Vec<_>>>()?).map_err(|error| match error {
                Error::Sql(message) if matches!(message.number, 2601 | 2627) => error!(
                    1505,
                    "The CREATE UNIQUE INDEX statement terminated because a duplicate key was found. {}", message.text
                ),
                other => other,
            })?;
        }
        self.put_table(table.clone());
        Ok(table)
    }

    fn retype(&mut self, context: &Context, object: &mut Object, spec: &ColumnSpec) -> Result<(i32, Type)> {
        let position = existing(object, &spec.name)?;
        let old = object.columns[position].clone();
        let (new, _) = self.bind(|binder| column(binder, spec, context.database_of(object).collation))?;
        if old.is_derived() || new.ty.kind == Kind::RowVersion {
            bail!(4928, "Cannot alter column '{}' because it is 'COMPUTED' or 'timestamp'.", old.name);
        }
        let same_kind = new.ty.kind == old.ty.kind;
        let grows = same_kind
            && matches!(new.ty.kind, Kind::VarChar | Kind::NVarChar | Kind::VarBinary)
            && !new.ty.is_max()
            && new.ty.length >= old.ty.length
            && new.ty.collation == old.ty.collation;
        let harmless = (grows || new.ty == old.ty) && (new.nullable || !old.nullable);
        let index =
            object.indexes.iter().find(|index| uses(index, old.id) && (!harmless || (index.primary && new.nullable)));
        let default = old.default.as_ref().filter(|_| !same_kind).map(|default| &default.0.name);
        let key = object
            .foreign_keys
            .iter()
            .find(|key| key.columns.contains(&old.id) && new.ty != old.ty)
            .map(|key| &key.constraint.name);
        if let Some(name) = index.map(|index| &index.name).or(default).or(key) {
            return Err(dependent(name, &old.name));
        }
        require_not_capture_key(context, object, &old)?;
        object.columns[position] = Column {
            ty: new.ty,
            alias: new.alias,
            nullable: new.nullable && old.identity.is_none(),
            sparse: new.sparse,
            ..old
        };
        Ok((object.columns[position].id, new.ty))
    }

    /// The rows move without being logged, so CDC never sees them.
    fn switch(
        &mut self,
        source: &Table,
        partition: Option<&ast::Expr>,
        target: &Name,
        target_partition: Option<&ast::Expr>,
    ) -> Result<()> {
        let (target, context) = (self.locked(target)?, self.context()?);
        let shape = |table: &Table| {
            table
                .object
                .columns
                .iter()
                .map(|column| (column.name.to_lowercase(), column.ty, column.nullable))
                .collect::<Vec<_>>()
        };
        if shape(source) != shape(&target) {
            bail!(
                4943,
                "ALTER TABLE SWITCH statement failed because the columns of table '{}' and table '{}' differ.",
                source.object.full_name(),
                target.object.full_name()
            );
        }
        let mut sides = Vec::new();
        for (table, partition) in [(source, partition), (&*target, target_partition)] {
            let object = &table.object;
            if crate::cdc::instances(&context, object).any(|(_, capture)| !capture.allows_switch) {
                bail!(
                    22850,
                    "The ALTER TABLE SWITCH statement failed because table '{}' is enabled for Change Data Capture, \
                     which does not allow partition switching.",
                    object.full_name()
                );
            }
            let number = match partition {
                Some(number) if object.partitioning.is_some() => {
                    (self.evaluate_as(number, Kind::Int)?.digits() as usize).wrapping_sub(1)
                }
                None if object.partitioning.is_some() => bail!(
                    4911,
                    "Cannot specify a partitioned table without partition number in ALTER TABLE SWITCH statement."
                ),
                _ => 0,
            };
            if number >= object.hobts.len() {
                bail!(
                    4950,
                    "ALTER TABLE SWITCH statement failed because the partition number does not exist in table '{}'.",
                    object.full_name()
                );
            }
            sides.push((number, table.partitioner(context.database_of(object))));
        }
        let ((from, source_partition), (to, target_partition)) = (&sides[0], &sides[1]);
        if target.rows().any(|row| target_partition(row) == *to) {
            bail!(
                4905,
                "ALTER TABLE SWITCH statement failed. The target table or partition '{}' must be empty.",
                target.object.full_name()
            );
        }
        let rows: Vec<&Row> = source.rows().filter(|row| source_partition(row) == *from).collect();
        if rows.iter().any(|row| target_partition(row) != *to) {
            bail!(
                4972,
                "ALTER TABLE SWITCH statement failed. The source table allows values that the target partition does \
                 not."
            );
        }
        let removals = rows.iter().map(|&row| Change::delete(row.clone())).collect::<Vec<_>>();
        let additions = rows.iter().map(|row| Change::insert(target.row(source.values(row).to_vec()))).collect();
        for (table, number, hobt, changes) in
            [(source, from, target.object.hobts[*to], removals), (&*target, to, source.object.hobts[*from], additions)]
        {
            let mut table =
                table.redefined(|object| (object.hobts[*number], object.modified) = (hobt, temporal::getdate()));
            table.apply(&changes)?;
            self.put_table(table);
        }
        Ok(())
    }
}

/// The ids of the added columns that existing rows get a value for.
fn filled_columns(table: &Table, object: &Object, elements: &[Element]) -> Result<Vec<i32>> {
    let mut filled = Vec::new();
    for column in &object.columns[table.object.columns.len()..] {
        let with_values = elements
            .iter()
            .any(|element| matches!(element, Element::Column(spec) if spec.name == column.name && spec.with_values));
        if !column.nullable
            && column.default.is_none()
            && column.identity.is_none()
            && !column.is_derived()
            && table.count() > 0
        {
            bail!(
                4901,
                "ALTER TABLE only allows columns to be added that can contain nulls, or have a DEFAULT definition \
                 specified, or the column being added is an identity or timestamp column, or alternatively if none of \
                 the previous conditions are satisfied the table must be empty. Column '{}' cannot be added to \
                 non-empty table '{}'.",
                column.name,
                object.name
            );
        }
        if !column.nullable || with_values || column.is_derived() {
            filled.push(column.id);
        }
    }
    Ok(filled)
}

fn existing(object: &Object, name: &str) -> Result<usize> {
    object.find(name).ok_or_else(|| {
        error!(4924, "ALTER TABLE failed because column '{name}' does not exist in table '{}'.", object.name)
    })
}

fn uses(index: &crate::storage::object::Index, column: i32) -> bool {
    index.key().iter().chain(&index.included).chain(index.filter.iter().flatten()).any(|&id| id == column)
}

fn dependent(name: &str, column: &str) -> Error {
    error!(5074, "The object '{name}' is dependent on column '{column}'.")
}

fn require_not_capture_key(context: &Context, object: &Object, column: &Column) -> Result<()> {
    match crate::cdc::instances(context, object).find(|(_, capture)| capture.key.contains(&column.id)) {
        Some((_, capture)) => Err(dependent(&capture.instance, &column.name)),
        None => Ok(()),
    }
}

fn drop_column(context: &Context, object: &mut Object, name: &str, if_exists: bool) -> Result<()> {
    if if_exists && object.find(name).is_none() {
        return Ok(());
    }
    let column = object.columns.remove(existing(object, name)?);
    let index = object.indexes.iter().find(|index| uses(index, column.id)).map(|index| &index.name);
    let key = object.foreign_keys.iter().find(|key| key.columns.contains(&column.id)).map(|key| &key.constraint);
    if let Some(name) =
        index.or(key.or(column.default.as_ref().map(|default| &default.0)).map(|constraint| &constraint.name))
    {
        return Err(dependent(name, &column.name));
    }
    if object.columns.is_empty() {
        bail!(
            4923,
            "ALTER TABLE DROP COLUMN failed because '{name}' is the only data column in table '{}'.",
            object.name
        );
    }
    object.properties.retain(|property| property.column != column.id);
    require_not_capture_key(context, object, &column)
}

fn drop_named(context: &Context, object: &mut Object, name: &str, if_exists: bool) -> Result<()> {
    if let Some(index) = object.indexes.iter().find(|index| same(&index.name, name)) {
        if let Some((child, key)) =
            references(&context.world, object).find(|(_, key)| index.unique && key.parent_columns == index.key())
        {
            bail!(
                3725,
                "The constraint '{name}' is being referenced by table '{}', foreign key constraint '{}'.",
                child.object.name,
                key.constraint.name
            );
        }
        if index.primary && object.tracked {
            bail!(
                3735,
                "The primary key constraint '{name}' cannot be dropped because change tracking is enabled on the \
                 table."
            );
        }
        if index.is_clustered() {
            object.hobts.fill_with(new_hobt);
        }
    } else if !if_exists && !object.constraints().any(|constraint| same(constraint.1, name)) {
        bail!(3728, "'{name}' is not a constraint or an index.");
    }
    object.indexes.retain(|index| !same(&index.name, name));
    object.checks.retain(|check| !same(&check.constraint.name, name));
    object.foreign_keys.retain(|key| !same(&key.constraint.name, name));
    object.columns.iter_mut().for_each(|column| drop(column.default.take_if(|default| same(&default.0.name, name))));
    Ok(())
}
