//! Turning capture on and off, for a database and for a table.

use super::{instance, instances, system_table};
use crate::error::Result;
use crate::exec::procedures::Arguments;
use crate::exec::{Session, plain};
use crate::query::Context;
use crate::storage::locks::Resource;
use crate::storage::log::{Record, lsn};
use crate::storage::object::{Capture, Index};
use crate::storage::{Change, Column, Object, Table, next_id, same};
use crate::syntax::{self, ast::Name};
use crate::types::{Kind, Row, Type, temporal};

impl Session {
    pub(super) fn enable_database(&mut self) -> Result<()> {
        let database = self.cdc_administered()?.database;
        if database.is_system() {
            bail!(
                22989,
                "Could not enable Change Data Capture for database '{}'. Change data capture is not supported on \
                 system databases.",
                database.name
            );
        }
        if database.cdc_enabled {
            return Ok(());
        }
        self.change_database("CONTROL", |database| {
            database.cdc_enabled = true;
            database.access.add("cdc", false, None);
            database.add_schema("cdc")
        })?;
        self.internal(include_str!("tables.sql"), &[])?;
        for table in self.context()?.world.tables(database.id).filter(|table| table.object.schema == "cdc") {
            self.put_table(table.redefined(|object| object.shipped = true));
        }
        Ok(())
    }

    pub(super) fn disable_database(&mut self) -> Result<()> {
        let context = self.cdc_administered()?;
        for table in context
            .world
            .tables(context.database.id)
            .filter(|table| table.object.shipped || !table.object.captures.is_empty())
        {
            self.lock(Resource::Schema(table.object.key()))?;
            let released = (!table.object.shipped).then(|| table.redefined(|object| object.captures.clear()));
            self.transaction().set_table(table.object.key(), released);
        }
        self.change_database("CONTROL", |database| {
            database.cdc_enabled = false;
            database.schemas.retain(|schema| schema.1 != "cdc");
            database.access.principals.retain(|principal| principal.name != "cdc");
            Ok(())
        })?;
        context.database.live.job.state().settings = None;
        context.database.live.log.pending.lock().unwrap().clear();
        Ok(())
    }

    fn cdc_administered(&self) -> Result<Context> {
        self.require_sysadmin().map_err(|_| {
            error!(
                22902,
                "Caller is not authorized to initiate the requested action. Sysadmin privileges are required."
            )
        })?;
        self.context()
    }

    pub(super) fn cdc_enabled(&self) -> Result<Context> {
        let context = self.context()?;
        if !context.database.cdc_enabled {
            bail!(
                22901,
                "The database '{}' is not enabled for Change Data Capture. Ensure that the correct database context \
                 is set and retry the operation.",
                context.database.name
            );
        }
        Ok(context)
    }

    pub(super) fn cdc_owned(&self) -> Result<Context> {
        let context = self.cdc_enabled()?;
        if !context.rights().is_owner() {
            bail!(22904, "Caller is not authorized to initiate the requested action. DBO privileges are required.");
        }
        Ok(context)
    }

    fn source_table(&mut self, arguments: &Arguments) -> Result<std::sync::Arc<Table>> {
        let name = Name {
            database: None,
            schema: Some(arguments.text("source_schema")?),
            object: arguments.text("source_name")?,
        };
        if self.context()?.find(&name).is_none_or(|table| table.object.view.is_some()) {
            bail!(
                22931,
                "Source table '{name}' does not exist in the current database. Ensure that the correct database \
                 context is set."
            );
        }
        self.locked(&name)
    }

    pub(super) fn enable_table(&mut self, arguments: &Arguments) -> Result<()> {
        let (context, table) = (self.cdc_owned()?, self.source_table(arguments)?);
        let source = &table.object;
        let name =
            arguments.optional("capture_instance").unwrap_or_else(|| format!("{}_{}", source.schema, source.name));
        match () {
            () if name.chars().count() > 100 => {
                bail!(22927, "Capture instance name '{name}' exceeds the length limit of 100 characters.")
            }
            () if instance(&context, &name).is_some() => bail!(
                22926,
                "Could not create a capture instance because the capture instance name '{name}' already exists in the \
                 current database."
            ),
            () if source.captures.len() == 2 => bail!(
                22962,
                "Two capture instances already exist for source table '{}'. A table can have only two capture \
                 instances.",
                source.full_name()
            ),
            () => {}
        }
        let index = identifying_index(source, arguments)?;
        let net_changes = arguments.number("supports_net_changes")?.map_or(index.is_some(), |flag| flag != 0);
        let (columns, key) = (captured_columns(source, arguments)?, index.map(Index::key).unwrap_or_default());
        if net_changes && (index.is_none() || !key.iter().all(|id| columns.iter().any(|column| column.id == *id))) {
            bail!(
                22939,
                "The parameter @supports_net_changes is set to 1, but the source table has no primary key or unique \
                 index, or its columns are not all captured."
            );
        }
        let role = arguments.optional("role_name");
        if let Some(role) = role.as_ref().filter(|role| context.database.access.principal(role).is_none()) {
            self.change_database("CONTROL", |database| {
                database.access.add(role, true, None);
                Ok(())
            })?;
        }
        let allows_switch = source.partitioning.is_none() || arguments.number("allow_partition_switch")? != Some(0);
        let capture = Capture {
            instance: name.clone(),
            source: source.id,
            columns: columns.iter().map(|column| column.id).collect(),
            key: key.clone(),
            role: role.clone(),
            function: next_id(),
            allows_switch,
        };
        let id = self.create_change_table(capture, &columns)?;
        self.put_table(table.redefined(|object| {
            object.captures.push(id);
            object.modified = temporal::getdate();
        }));

        let start = lsn(context.database.live.log.reserve(1));
        let (index_name, filegroup) = (index.map(|index| &index.name), arguments.optional("filegroup_name"));
        self.register(
            &context,
            "change_tables",
            [row![
                id,
                0,
                source.id,
                name,
                start,
                (),
                net_changes,
                (),
                role,
                index_name,
                filegroup,
                temporal::getdate(),
                allows_switch
            ]],
        )?;
        let captured = |(ordinal, column): (i32, &&Column)| {
            row![id, &column.name, column.id, column.ty.kind.name(), ordinal, column.computed.is_some()]
        };
        self.register(&context, "captured_columns", (1..).zip(&columns).map(captured))?;
        let keyed = |(ordinal, position): (i32, usize)| {
            row![id, &source.columns[position].name, ordinal, source.columns[position].id]
        };
        self.register(&context, "index_columns", (1..).zip(source.positions(&key)).map(keyed))?;
        self.transaction().log(source.database, Record::Enabled);
        context.database.live.job.create(&self.server, &context.database);
        Ok(())
    }

    fn register(&mut self, context: &Context, table: &str, rows: impl IntoIterator<Item = Row>) -> Result<()> {
        self.write(&*system_table(context, table)?, rows.into_iter().map(Change::insert).collect())
    }

    fn create_change_table(&mut self, capture: Capture, captured: &[&Column]) -> Result<i32> {
        let name = Name { database: None, schema: Some("cdc".into()), object: format!("{}_CT", capture.instance) };
        let mut object = Object { shipped: true, capture: Some(capture), ..self.new_object(&name)? };
        let leading = [
            Column::new("__$start_lsn", Type::lsn(), false),
            Column::new("__$end_lsn", Type::lsn(), true),
            Column::new("__$seqval", Type::lsn(), false),
            Column::new("__$operation", Kind::Int.into(), false),
            Column::new("__$update_mask", Type::sized(Kind::VarBinary, 128), true),
        ];
        let copies = captured
            .iter()
            .map(|column| Column { alias: column.alias, ..Column::new(&column.name, plain(column.ty), true) });
        let command_id = (!self.server.legacy).then(|| Column::new("__$command_id", Kind::Int.into(), true));
        leading.into_iter().chain(copies).chain(command_id).try_for_each(|column| object.add_column(column))?;
        let key = ["__$start_lsn", "__$command_id", "__$seqval", "__$operation"]
            .into_iter()
            .filter_map(|name| object.find(name));
        let columns = key.map(|position| (object.columns[position].id, false)).collect();
        object.indexes.push(Index {
            id: 1,
            name: format!("{}_clustered_idx", object.name),
            constraint: None,
            columns,
            included: Vec::new(),
            primary: false,
            unique: true,
            columnstore: false,
            filter: None,
        });
        let id = object.id;
        self.put_table(Table::new(object));
        Ok(id)
    }

    pub(super) fn disable_table(&mut self, arguments: &Arguments) -> Result<()> {
        let (context, table, name) =
            (self.cdc_owned()?, self.source_table(arguments)?, arguments.text("capture_instance")?);
        let named = instances(&context, &table.object)
            .filter(|(_, capture)| same(&name, "all") || table.object.naming.same(&name, &capture.instance));
        let ids: Vec<i32> = named.map(|(change_table, _)| change_table.object.id).collect();
        if ids.is_empty() {
            bail!(
                22960,
                "Change data capture instance '{name}' has not been enabled for the source table '{}'.",
                table.object.full_name()
            );
        }
        ids.iter().try_for_each(|&id| self.drop_instance(id))?;
        self.put_table(table.redefined(|object| object.captures.retain(|id| !ids.contains(id))));
        Ok(())
    }

    /// Drops a change table of the current database, unread rows and all.
    pub fn drop_instance(&mut self, id: i32) -> Result<()> {
        let key = (self.status.database, id);
        self.lock(Resource::Schema(key))?;
        self.transaction().set_table(key, None);
        let deletes = ["change_tables", "captured_columns", "index_columns", "ddl_history"]
            .map(|table| format!("DELETE cdc.{table} WHERE object_id = @id;"));
        self.internal(&deletes.concat(), &[("@id", Kind::Int.into(), id.into())])
    }
}

fn identifying_index<'a>(source: &'a Object, arguments: &Arguments) -> Result<Option<&'a Index>> {
    let Some(name) = arguments.optional("index_name") else { return Ok(source.primary_key()) };
    let usable = |index: &&Index| {
        index.unique && source.positions(&index.key()).iter().all(|&position| !source.columns[position].nullable)
    };
    match source.indexes.iter().find(|index| same(&index.name, &name)).filter(usable) {
        None => bail!(
            22936,
            "Index '{name}' is not a unique index of source table '{}' whose columns are all NOT NULL.",
            source.full_name()
        ),
        index => Ok(index),
    }
}

/// In the order of the source's columns, whatever the order of the list.
fn captured_columns<'a>(source: &'a Object, arguments: &Arguments) -> Result<Vec<&'a Column>> {
    let Some(list) = arguments.optional("captured_column_list") else { return Ok(source.columns.iter().collect()) };
    let names = syntax::names(&list)?;
    if let Some(name) = names.iter().find(|name| source.find(name).is_none()) {
        bail!(
            22932,
            "Column '{name}' in the captured column list is not a column of source table '{}'.",
            source.full_name()
        );
    }
    Ok(source.columns.iter().filter(|column| names.iter().any(|name| source.naming.same(name, &column.name))).collect())
}
