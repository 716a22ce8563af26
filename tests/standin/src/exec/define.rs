//! Creating and dropping tables, views, schemas and types.

use std::rc::Rc;
use std::sync::Arc;

use super::Session;
use super::constraints::{add_elements, place};
use super::target::Target;
use super::write::references;
use crate::error::Result;
use crate::query::Binder;
use crate::query::context::{Temporary, is_temporary};
use crate::storage::database::{Alias, Partitioning};
use crate::storage::locks::Resource;
use crate::storage::security::{Rights, Scope};
use crate::storage::tracking::Event;
use crate::storage::{Column, Database, Object, TEMPDB, Table, name_key, same};
use crate::syntax::ast::{ColumnSpec, Definition, Element, Name, Placement, Query, Versioning};
use crate::types::{Collation, Family, Kind, Type, key};

/// A stored column as specified. Text takes `collation` unless it names its own.
pub fn column(binder: &Binder, spec: &ColumnSpec, collation: Collation) -> Result<Column> {
    let (ty, alias) = binder.context.resolve_type(
        spec.ty
            .as_ref()
            .ok_or_else(|| error!(173, "The definition for column '{}' must include a data type.", spec.name))?,
        1,
    )?;
    let collation = match &spec.collation {
        Some(_) if !ty.kind.is_collated() => {
            bail!(447, "Expression type {} is invalid for COLLATE clause.", ty.kind.name())
        }
        Some(name) => binder.collation(name)?,
        None => collation,
    };
    if spec.identity.is_some()
        && (spec.nullable == Some(true) || !(ty.family() == Family::Integer || ty.kind.is_decimal()) || ty.scale != 0)
    {
        bail!(
            2749,
            "Identity column '{}' must be of data type int, bigint, smallint, tinyint, or decimal or numeric with a \
             scale of 0, and constrained to be nonnullable.",
            spec.name
        );
    }
    let implied = spec.identity.is_none()
        && spec.generated == 0
        && ty.kind != Kind::RowVersion
        && alias.is_none_or(|alias| alias.1);
    Ok(Column {
        alias: alias.map(|alias| alias.0),
        identity: spec.identity,
        sparse: spec.sparse,
        hidden: spec.hidden,
        generated: spec.generated,
        ..Column::new(&spec.name, ty.collated(collation), spec.nullable.unwrap_or(implied))
    })
}

impl Session {
    pub(super) fn define(&mut self, definition: &Definition, text: &str) -> Result<()> {
        match definition {
            Definition::CreateTable { name, elements, placement, versioning } => {
                let table = self.create_table(name, elements, placement.as_ref())?;
                versioning.as_ref().map_or(Ok(()), |versioning| self.set_versioning(&table, versioning))
            }
            Definition::CreateView { name, columns, query, replace } => {
                self.create_view(name, columns, query, *replace)
            }
            Definition::Drop { names, view, if_exists } => {
                names.iter().try_for_each(|name| self.drop_named(name, *view, *if_exists))
            }
            Definition::CreateProcedure(procedure) => self.change_database("CREATE PROCEDURE", |database| {
                if database.procedures.iter().any(|it| crate::storage::same(&it.name.object, &procedure.name.object)) {
                    bail!(2714, "There is already an object named '{}' in the database.", procedure.name.object);
                }
                database.procedures.push(procedure.clone());
                Ok(())
            }),
            Definition::Truncate(name) => self.truncate(name),
            Definition::Alter(name, alteration) => self.alter(name, alteration, text),
            Definition::CreateSchema(name) => {
                self.change_database("CREATE SCHEMA", |database| database.add_schema(name))
            }
            Definition::DropSchema(name, if_exists) => {
                let context = self.context()?;
                if let Some(table) = context
                    .world
                    .tables(context.database.id)
                    .find(|table| table.object.naming.same(&table.object.schema, name))
                {
                    bail!(
                        3729,
                        "Cannot drop schema '{name}' because it is being referenced by object '{}'.",
                        table.object.name
                    );
                }
                if context.database.schema(name).is_none() && !if_exists {
                    bail!(
                        15151,
                        "Cannot drop the schema '{name}', because it does not exist or you do not have permission."
                    );
                }
                self.change_database("CONTROL", |database| {
                    database.schemas.retain(|schema| !context.database.naming().same(&schema.1, name));
                    Ok(())
                })
            }
            Definition::CreateType(name, base, nullable) => {
                let ty = self.context()?.resolve_type(base, 1)?.0;
                self.change_database("CREATE TYPE", |database| {
                    if database.alias(name.schema.as_deref(), &name.object).is_some() {
                        bail!(219, "The type '{name}' already exists, or you do not have permission to create it.");
                    }
                    let schema = database.require_schema(name.schema.as_deref().unwrap_or("dbo"))?.into();
                    database.aliases.push(Alias {
                        id: 257 + database.aliases.len() as i32,
                        schema,
                        name: name.object.clone(),
                        ty,
                        nullable: *nullable,
                    });
                    Ok(())
                })
            }
            Definition::CreatePartitionFunction { name, ty, right, bounds } => {
                let ty = self.context()?.resolve_type(ty, 1)?.0;
                let mut bounds = bounds.iter().map(|bound| self.evaluate_as(bound, ty)).collect::<Result<Vec<_>>>()?;
                bounds.sort_by(|a, b| key::compare(a, b, &ty));
                self.add_partitioning(Partitioning { name: name.clone(), is_scheme: false, ty, right: *right, bounds })
            }
            Definition::CreatePartitionScheme { name, function } => {
                let function = self.context()?.database.partitioning(function, false)?.clone();
                self.add_partitioning(Partitioning { name: name.clone(), is_scheme: true, ..function })
            }
        }
    }

    fn add_partitioning(&mut self, new: Partitioning) -> Result<()> {
        self.change_database("ALTER ANY DATASPACE", |database| {
            if database.partitioning(&new.name, new.is_scheme).is_ok() {
                bail!(2714, "There is already an object named '{}' in the database.", new.name);
            }
            database.partitionings.push(new);
            Ok(())
        })
    }

    /// Changes the current database, given a permission on it.
    pub fn change_database(
        &mut self,
        permission: &str,
        change: impl FnOnce(&mut Database) -> Result<()>,
    ) -> Result<()> {
        let context = self.context()?;
        context.database.require_writable()?;
        if !context.rights().allows(permission, &[]) {
            bail!(262, "{permission} permission denied in database '{}'.", context.database.name);
        }
        self.update_database(context.database.id, change)
    }

    pub(super) fn update_database(&mut self, id: i32, change: impl FnOnce(&mut Database) -> Result<()>) -> Result<()> {
        self.lock(Resource::Database(id))?;
        let mut database = Database::clone(&self.transaction().view().databases[&id]);
        change(&mut database)?;
        self.transaction().set_database(id, Some(database));
        Ok(())
    }

    /// Claims a name for this transaction.
    pub(super) fn claim_name(&mut self, database: i32, schema: &str, name: &str) -> Result<()> {
        self.lock(Resource::Name(name_key(database, schema, name)))?;
        if self.transaction().view().named(database, schema, name).is_some() {
            bail!(2714, "There is already an object named '{name}' in the database.");
        }
        Ok(())
    }

    /// An empty definition under a name that is free.
    pub fn new_object(&mut self, name: &Name) -> Result<Object> {
        let context = self.context()?;
        if is_temporary(name) {
            let exists = |table: &Temporary| {
                same(&table.name, &name.object)
                    && table.depth == self.depth
                    && context.world.table((TEMPDB, table.id)).is_some()
            };
            let variable = name.object.starts_with('@');
            if !variable && self.status.temporaries.iter().any(exists) {
                bail!(2714, "There is already an object named '{}' in the database.", name.object);
            }
            let mut object = Object { variable, ..Object::new(TEMPDB, "dbo", "") };
            object.name = format!("{:_<116}{:012X}", name.object, object.id);
            Rc::make_mut(&mut self.status.temporaries).push(Temporary {
                name: name.object.clone(),
                id: object.id,
                depth: self.depth,
            });
            return Ok(object);
        }
        let database = context.home(name).ok_or_else(|| {
            error!(2702, "Database '{}' does not exist.", name.database.as_deref().unwrap_or_default())
        })?;
        database.require_writable()?;
        let (schema, rights) =
            (database.require_schema(name.schema.as_deref().unwrap_or("dbo"))?, Rights::new(database, &context.login));
        if !rights.allows("CREATE TABLE", &[])
            || !rights.allows("ALTER", &Vec::from_iter(database.schema_id(schema).map(Scope::Schema)))
        {
            bail!(262, "CREATE TABLE permission denied in database '{}'.", database.name);
        }
        self.claim_name(database.id, schema, &name.object)?;
        Ok(Object { naming: database.naming(), ..Object::new(database.id, schema, &name.object) })
    }

    pub fn put_table(&mut self, table: Table) {
        self.transaction().set_table(table.object.key(), Some(table));
    }

    pub(super) fn create_table(
        &mut self,
        name: &Name,
        elements: &[Element],
        placement: Option<&Placement>,
    ) -> Result<Table> {
        let mut object = self.new_object(name)?;
        let (table, _) = self.bind(|binder| {
            add_elements(binder, &mut object, elements)?;
            place(binder, &mut object, placement)?;
            let table = Table::new(object);
            Target::new(binder, table.clone().into(), 0).map(|_| table)
        })?;
        self.put_table(table.clone());
        Ok(table)
    }

    fn create_view(&mut self, name: &Name, names: &[String], query: &Query, replace: bool) -> Result<()> {
        let ((bound, references), _) = self.bind(|binder| Ok((binder.query(query)?, binder.named.clone())))?;
        let mut object = match self.context()?.find(name).filter(|existing| replace && existing.object.view.is_some()) {
            Some(_) => Object { columns: Vec::new(), last_column_id: 0, ..Object::clone(&self.locked(name)?.object) },
            None => self.new_object(name)?,
        };
        for (position, field) in bound.fields.iter().enumerate() {
            match names.get(position).unwrap_or(&field.name).as_str() {
                "" => bail!(
                    4511,
                    "Create View or Function failed because no column name was specified for column {}.",
                    position + 1
                ),
                name => object.add_column(Column::new(name, field.ty, field.nullable))?,
            }
        }
        self.put_table(Table::new(Object { view: Some(query.clone().into()), references, ..object }));
        Ok(())
    }

    pub(super) fn set_versioning(&mut self, table: &Table, versioning: &Versioning) -> Result<()> {
        let object = &table.object;
        let history = match versioning {
            Versioning::Off => None,
            Versioning::On(_)
                if object.primary_key().is_none() || object.columns.iter().all(|column| column.generated == 0) =>
            {
                bail!(
                    13553,
                    "System versioned temporal table '{}' must have a primary key and a SYSTEM_TIME period defined.",
                    object.full_name()
                )
            }
            Versioning::On(name) => {
                let unnamed = Name {
                    database: None,
                    schema: Some(object.schema.clone()),
                    object: format!("MSSQL_TemporalHistoryFor_{}", object.id),
                };
                Some(self.history_table(name.as_ref().unwrap_or(&unnamed), object)?)
            }
        };
        self.put_table(table.redefined(|object| object.history = history));
        Ok(())
    }

    fn history_table(&mut self, name: &Name, current: &Object) -> Result<i32> {
        if let Some(existing) = self.context()?.find(name) {
            return Ok(existing.object.id);
        }
        let mut history = self.new_object(name)?;
        current
            .columns
            .iter()
            .try_for_each(|column| history.add_column(Column::new(&column.name, plain(column.ty), column.nullable)))?;
        let id = history.id;
        self.put_table(Table::new(history));
        Ok(id)
    }

    pub(super) fn alterable(&self, name: &Name) -> Result<Arc<Table>> {
        let context = self.context()?;
        let table =
            context.find(name).filter(|table| context.rights_over(&table.object).on_object("ALTER", &table.object));
        table.cloned().ok_or_else(|| {
            error!(1088, "Cannot find the object \"{name}\" because it does not exist or you do not have permissions.")
        })
    }

    /// The table, locked so that its definition can change.
    pub fn locked(&mut self, name: &Name) -> Result<Arc<Table>> {
        let table = self.alterable(name)?;
        self.context()?.database_of(&table.object).require_writable()?;
        self.lock(Resource::Schema(table.object.key()))?;
        Ok(table)
    }

    fn drop_named(&mut self, name: &Name, view: bool, if_exists: bool) -> Result<()> {
        let noun = if view { "view" } else { "table" };
        if self.alterable(name).is_err() {
            return if if_exists {
                Ok(())
            } else {
                Err(error!(
                    3701,
                    "Cannot drop the {noun} '{name}', because it does not exist or you do not have permission."
                ))
            };
        }
        let (object, world) = (self.locked(name)?.object.clone(), self.context()?.world);
        if object.view.is_some() != view {
            bail!(3705, "Cannot use DROP {} with '{name}' because '{name}' is not a {noun}.", noun.to_uppercase());
        }
        if references(&world, &object).any(|(child, _)| child.object.id != object.id) {
            bail!(3726, "Could not drop object '{name}' because it is referenced by a FOREIGN KEY constraint.");
        }
        if object.history.is_some() {
            bail!(
                13552,
                "Drop table operation failed on table '{name}' because it is not a supported operation on \
                 system-versioned temporal tables."
            );
        }
        object.captures.iter().try_for_each(|&id| self.drop_instance(id))?;
        self.transaction().set_table(object.key(), None);
        Ok(())
    }

    fn truncate(&mut self, name: &Name) -> Result<()> {
        let (table, world) = (self.locked(name)?, self.context()?.world);
        if !table.object.captures.is_empty() {
            bail!(
                4711,
                "Cannot truncate table '{name}' because it is published for replication or enabled for Change Data \
                 Capture."
            );
        }
        if references(&world, &table.object).any(|(child, _)| child.object.id != table.object.id) {
            bail!(4712, "Cannot truncate table '{name}' because it is being referenced by a FOREIGN KEY constraint.");
        }
        if table.object.history.is_some() {
            bail!(
                13545,
                "Truncate failed on table '{name}' because it is not a supported operation on system-versioned tables."
            );
        }
        if table.object.tracked {
            self.transaction().track(table.object.database, Event::Started(table.object.id));
        }
        self.put_table(Table::new(Object { last_identity: Arc::default(), ..Object::clone(&table.object) }));
        Ok(())
    }
}

/// The type that a copy of a column has: `rowversion` is then just bytes.
pub fn plain(ty: Type) -> Type {
    if ty.kind == Kind::RowVersion { Type::sized(Kind::Binary, 8) } else { ty }
}
