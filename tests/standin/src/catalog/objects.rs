//! Everything that has an object id: tables, views, constraints, CDC's functions and the system's own objects.

use std::sync::Arc;

use crate::cdc::{self, changes};
use crate::query::Context;
use crate::query::context::is_temporary;
use crate::storage::{Column, Database, Object, TEMPDB, same};
use crate::syntax::ast::Name;

/// About as many as a real server has, since queries cross-join them to generate rows.
const SYSTEM_OBJECTS: usize = 2400;

#[derive(Clone)]
pub struct Listed {
    pub id: i32,
    pub name: String,
    /// `sys.objects.type`.
    pub kind: &'static str,
    /// The object itself, or the table that it belongs to.
    pub owner: Arc<Object>,
}

impl Listed {
    pub fn columns(&self) -> Vec<Column> {
        match self.kind {
            "IF" => changes::function_columns(&self.owner),
            "U " | "V " => self.owner.columns.clone(),
            _ => Vec::new(),
        }
    }

    pub fn parent(&self) -> i32 {
        if self.id == self.owner.id || self.kind == "IF" { 0 } else { self.owner.id }
    }

    pub fn description(&self) -> &'static str {
        match self.kind {
            "U " => "USER_TABLE",
            "V " => "VIEW",
            "IF" => "SQL_INLINE_TABLE_VALUED_FUNCTION",
            "FN" => "SQL_SCALAR_FUNCTION",
            "PK" => "PRIMARY_KEY_CONSTRAINT",
            "UQ" => "UNIQUE_CONSTRAINT",
            "D " => "DEFAULT_CONSTRAINT",
            "C " => "CHECK_CONSTRAINT",
            "F " => "FOREIGN_KEY_CONSTRAINT",
            _ => "SQL_STORED_PROCEDURE",
        }
    }
}

/// A table and what belongs to it, as far as the login may know of them.
fn family(context: &Context, owner: &Arc<Object>) -> Vec<Listed> {
    let listed = |id: i32, name: &str, kind| Listed { id, name: name.into(), kind, owner: owner.clone() };
    let mut family = Vec::new();
    if context.rights_over(owner).sees(owner) {
        family.push(listed(owner.id, &owner.name, if owner.view.is_some() { "V " } else { "U " }));
        family.extend(owner.constraints().map(|(id, name, kind)| listed(id, name, kind)));
    }
    if let Some(capture) = owner.capture.as_ref().filter(|_| !family.is_empty() || cdc::may_read(context, owner)) {
        family.push(listed(capture.function, &capture.function_name(), "IF"));
    }
    family
}

pub fn all<'a>(context: &'a Context, database: &Database) -> impl Iterator<Item = Listed> + use<'a> {
    context.world.tables(database.id).flat_map(|table| family(context, &table.object))
}

fn system_object(context: &Context, number: usize, full_name: &str, kind: &'static str, columns: &str) -> Listed {
    let (schema, name) = full_name.split_once('.').unwrap_or(("sys", full_name));
    let (id, created) = (-100 - number as i32, &context.database.created);
    let columns = super::columns(columns, context.database.collation, context.server.legacy);
    let owner = Object {
        id,
        database: context.database.id,
        schema: schema.into(),
        name: name.into(),
        shipped: true,
        columns,
        created: created.clone(),
        modified: created.clone(),
        ..Object::default()
    };
    Listed { id, name: name.into(), kind, owner: owner.into() }
}

/// The views first, then the routines, then padding.
pub fn system(context: &Context) -> impl Iterator<Item = Listed> {
    let views = super::views().map(|view| (view.name.to_owned(), "V ", view.columns));
    let procedures = crate::exec::procedures::all().map(|procedure| (procedure.0.to_owned(), "P ", ""));
    let functions = changes::LSN_FUNCTIONS.map(|name| (name.to_owned(), "FN", ""));
    let padding = (0..).map(|number| (format!("padding_{number}"), "V ", "a int, b int, c int, d int"));
    let all = views.chain(procedures).chain(functions).chain(padding).take(SYSTEM_OBJECTS).enumerate();
    all.map(|(number, (name, kind, columns))| system_object(context, number, &name, kind, columns))
}

pub fn named(context: &Context, name: &Name) -> Option<Listed> {
    if let Some((number, view)) = super::find(context, name) {
        return Some(system_object(context, number, view.name, "V ", view.columns));
    }
    let (home, schema) = (context.home(name)?, name.schema.as_deref().unwrap_or("dbo"));
    let is_named = |listed: &Listed| same(&listed.name, &name.object) && same(&listed.owner.schema, schema);
    match (context.find(name), changes::function_table(context, name)) {
        // Outside tempdb, a temporary table is found only by a name that says where it lives.
        _ if is_temporary(name) && name.database.is_none() && context.database.id != TEMPDB => None,
        (Some(table), _) => family(context, &table.object).into_iter().find(|listed| listed.id == table.object.id),
        (_, Some(table)) => family(context, &table.object).into_iter().find(is_named),
        _ if same(schema, "sys") => {
            system(context).take_while(|listed| !listed.name.starts_with("padding")).find(is_named)
        }
        _ => {
            let owner = context.world.tables(home.id).find(|table| {
                same(&table.object.schema, schema)
                    && table.object.constraints().any(|constraint| same(constraint.1, &name.object))
            })?;
            family(context, &owner.object).into_iter().find(is_named)
        }
    }
}

pub fn by_id(context: &Context, database: &Database, id: i32) -> Option<Listed> {
    let has_id = |listed: &Listed| listed.id == id;
    match context.world.table((database.id, id)) {
        Some(table) => family(context, &table.object).into_iter().find(has_id),
        None if id < 0 => system(context).find(has_id),
        None => all(context, database).find(has_id),
    }
}
