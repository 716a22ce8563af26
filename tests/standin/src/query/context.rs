//! What a statement can see: one version of the world, from one session's point of view.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::error::{Error, Message, Result};
use crate::server::Server;
use crate::storage::security::{Login, Rights};
use crate::storage::{Database, MASTER, Object, TEMPDB, Table, World, same};
use crate::syntax::ast::{Name, TypeName};
use crate::types::{Kind, Type, Value};

/// The part of a session that expressions can read.
#[derive(Clone, Default)]
pub struct Status {
    pub spid: i32,
    pub login: String,
    pub application: Rc<str>,
    pub database: i32,
    pub row_count: i64,
    pub error: i32,
    pub transactions: i32,
    /// The transaction met an error inside TRY and can only be rolled back.
    pub doomed: bool,
    pub identity: Option<i64>,
    pub lock_timeout: i64,
    pub caught: Option<Message>,
    pub temporaries: Rc<Vec<Temporary>>,
}

/// A `#table` or table variable. In tempdb it has a name of its own.
#[derive(Clone)]
pub struct Temporary {
    pub name: String,
    pub id: i32,
    pub depth: usize,
}

#[derive(Clone)]
pub struct Variable {
    pub ty: Type,
    pub value: Rc<RefCell<Value>>,
}

pub type Variables = HashMap<String, Variable>;

impl Variable {
    pub fn new(ty: Type, value: Value) -> Self {
        Self { ty, value: Rc::new(value.into()) }
    }

    pub fn get(&self) -> Value {
        self.value.borrow().clone()
    }

    pub fn set(&self, value: Value, from: &Type) -> Result<()> {
        *self.value.borrow_mut() = crate::types::convert::cast(value, from, &self.ty)?;
        Ok(())
    }
}

#[derive(Clone)]
pub struct Context {
    pub server: Arc<Server>,
    pub world: World,
    pub database: Arc<Database>,
    pub login: Login,
    pub status: Status,
}

pub const SYSNAME_ID: i32 = 256;

pub fn invalid_object(name: impl std::fmt::Display) -> Error {
    error!(208, "Invalid object name '{name}'.")
}

pub fn is_temporary(name: &Name) -> bool {
    name.object.starts_with(['#', '@']) && !name.object.starts_with("##")
}

impl Context {
    pub fn new(server: &Arc<Server>, world: World, status: &Status) -> Result<Self> {
        let database = world.databases.get(&status.database).cloned().ok_or(Error::Disconnected)?;
        let login = world.databases[&MASTER]
            .logins
            .iter()
            .find(|login| login.name == status.login)
            .cloned()
            .unwrap_or_default();
        Ok(Self { server: server.clone(), world, database, login, status: status.clone() })
    }

    pub fn rights(&self) -> Rights<'_> {
        Rights::new(&self.database, &self.login)
    }

    pub fn database_of(&self, object: &Object) -> &Arc<Database> {
        &self.world.databases[&object.database]
    }

    pub fn rights_over(&self, object: &Object) -> Rights<'_> {
        Rights::new(self.database_of(object), &self.login)
    }

    /// The database that a name points into.
    pub fn home(&self, name: &Name) -> Option<&Arc<Database>> {
        match &name.database {
            _ if name.object.starts_with(['#', '@']) => self.world.databases.get(&TEMPDB),
            Some(database) => self.world.database(database),
            None => Some(&self.database),
        }
    }

    pub fn within(&self, database: &Arc<Database>) -> Self {
        Self { database: database.clone(), ..self.clone() }
    }

    pub fn require_access(&self, database: &Database) -> Result<()> {
        if !Rights::new(database, &self.login).has_access() {
            bail!(
                916,
                "The server principal \"{}\" is not able to access the database \"{}\" under the current security \
                 context.",
                self.login.name,
                database.name
            );
        }
        Ok(())
    }

    pub fn find(&self, name: &Name) -> Option<&Arc<Table>> {
        if is_temporary(name) {
            let mut named =
                self.status.temporaries.iter().rev().filter(|temporary| same(&temporary.name, &name.object));
            return named.find_map(|temporary| self.world.table((TEMPDB, temporary.id)));
        }
        self.world.named(self.home(name)?.id, name.schema.as_deref().unwrap_or("dbo"), &name.object)
    }

    pub fn table(&self, name: &Name) -> Result<Arc<Table>> {
        match self.find(name) {
            Some(table) => self.require_access(self.database_of(&table.object)).map(|()| table.clone()),
            None if name.object.starts_with('@') => bail!(1087, "Must declare the table variable \"{name}\"."),
            None => Err(invalid_object(name)),
        }
    }

    pub fn denied(&self, permission: &str, object: &Object, name: &str) -> Error {
        error!(
            229,
            "The {permission} permission was denied on the object '{name}', database '{}', schema '{}'.",
            self.database_of(object).name,
            object.schema
        )
    }

    pub fn require(&self, permission: &str, object: &Object) -> Result<()> {
        if self.rights_over(object).on_object(permission, object) {
            Ok(())
        } else {
            Err(self.denied(permission, object, &object.name))
        }
    }

    /// The tables and views of the current database that the login may know of.
    pub fn visible_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let rights = self.rights();
        self.world.tables(self.database.id).filter(move |table| rights.sees(&table.object))
    }

    /// The type, with the id and nullability of its alias if it is one.
    pub fn resolve_type(&self, ty: &TypeName, default_length: u32) -> Result<(Type, Option<(i32, bool)>)> {
        let name = ty.name.object.to_lowercase();
        let too_new = |found: &Type| self.server.legacy && matches!(found.kind, Kind::Json | Kind::Vector);
        if let Some(found) = Type::declared(&name, &ty.arguments, default_length)?.filter(|found| !too_new(found)) {
            return Ok((found.collated(self.database.collation), (name == "sysname").then_some((SYSNAME_ID, false))));
        }
        match self.database.alias(ty.name.schema.as_deref(), &name) {
            Some(alias) => Ok((alias.ty, Some((alias.id, alias.nullable)))),
            None => bail!(2715, "Cannot find data type {}.", ty.name),
        }
    }
}
