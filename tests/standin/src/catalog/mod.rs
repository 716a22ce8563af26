//! The system views. Each is a list of columns and a function that makes its rows from the session's view of the world.

mod database;
pub mod objects;
mod server;
mod tables;

use std::cell::OnceCell;

use crate::error::Result;
use crate::query::{Context, Field, Query, each};
use crate::storage::{Column, same};
use crate::syntax::ast::Name;
use crate::types::{Collation, Kind, MAX, Row, Type};

struct View {
    /// With its schema.
    name: &'static str,
    /// Names and types. Those after a `|` came after SQL Server 2008 R2.
    columns: &'static str,
    rows: fn(&Context) -> Result<Vec<Row>>,
}

fn views() -> impl Iterator<Item = &'static View> {
    tables::VIEWS.iter().chain(&database::VIEWS).chain(&server::VIEWS)
}

fn find(context: &Context, name: &Name) -> Option<(usize, &'static View)> {
    let schema = name.schema.as_ref().filter(|schema| same(schema, "sys") || same(schema, "information_schema"))?;
    let (full, naming) = (format!("{schema}.{}", name.object), context.home(name)?.naming());
    views().enumerate().find(|(_, view)| naming.same(view.name, &full))
}

fn columns(list: &str, collation: Collation, legacy: bool) -> Vec<Column> {
    let list = if legacy { list.split('|').next().unwrap_or(list) } else { list };
    let column = |(id, entry): (i32, &str)| {
        let mut parts = entry.split([' ', '\n', '(', ')']).filter(|part| !part.is_empty());
        let (name, kind) = (parts.next()?, parts.next()?);
        let ty = Type::declared(kind, &parts.map(|size| size.parse().unwrap_or(MAX)).collect::<Vec<_>>(), 1).ok()??;
        // Codes and descriptions have one collation in every database.
        let fixed = Collation::named("Latin1_General_CI_AS_KS_WS")
            .ok()
            .filter(|_| ty.kind == Kind::Char || name.ends_with("_desc"));
        Some(Column { id, ..Column::new(name, ty.collated(fixed.unwrap_or(collation)), true) })
    };
    (1..).zip(list.split([',', '|'])).filter_map(column).collect()
}

fn fields(context: &Context, list: &str, collation: Collation) -> Vec<Field> {
    columns(list, collation, context.server.legacy).iter().map(Field::from).collect()
}

/// Rows under a list of columns written as for a view.
pub fn result(context: &Context, list: &str, rows: Vec<Row>) -> Query {
    Query::fixed(fields(context, list, context.database.collation), rows)
}

pub fn view(context: &Context, name: &Name) -> Result<Option<Query>> {
    let (Some((_, view)), Some(home)) = (find(context, name), context.home(name)) else { return Ok(None) };
    context.require_access(home)?;
    let server_wide = server::VIEWS.iter().any(|other| other.name == view.name);
    let (context, rows) = (context.within(home), OnceCell::new());
    Ok(Some(Query::new(
        fields(&context, view.columns, if server_wide { Collation::SERVER } else { home.collation }),
        100,
        move |env, emit| {
            let rows = rows.get_or_init(|| (view.rows)(&context)).as_ref().map_err(Clone::clone)?;
            each(rows, |row| emit(env, row.clone()))
        },
    )))
}
