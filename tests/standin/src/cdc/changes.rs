//! The functions that read changes and LSNs.

use std::sync::Arc;

use super::capture::BEFORE_UPDATE;
use super::{LEADING_COLUMNS, instance, may_read, system_table};
use crate::error::Result;
use crate::query::context::invalid_object;
use crate::query::{Context, Expr, Field, Query, each};
use crate::storage::table::starting_with;
use crate::storage::{Column, Object, Table, TableId};
use crate::syntax::ast::Name;
use crate::types::{Kind, Row, Type, Value, key};

/// The function's output is reversed in blocks of this many rows, since the real one promises no order.
const BLOCK: usize = 1000;

pub const LSN_FUNCTIONS: [&str; 7] = [
    "fn_cdc_get_max_lsn",
    "fn_cdc_get_min_lsn",
    "fn_cdc_increment_lsn",
    "fn_cdc_decrement_lsn",
    "fn_cdc_map_lsn_to_time",
    "fn_cdc_get_column_ordinal",
    "fn_cdc_is_bit_set",
];

/// The change table behind `cdc.fn_cdc_get_all_changes_<instance>`.
pub fn function_table<'a>(context: &'a Context, name: &Name) -> Option<&'a Arc<Table>> {
    let prefix = "fn_cdc_get_all_changes_";
    let (start, instance) = name.object.split_at_checked(prefix.len())?;
    let table = context.world.named(context.home(name)?.id, name.schema.as_ref()?, &format!("{instance}_CT"))?;
    (table.object.naming.same(start, prefix) && table.object.capture.is_some()).then_some(table)
}

/// The change table's positions of what the function returns: all but `__$end_lsn` and `__$command_id`.
fn returned(change_table: &Object) -> impl Iterator<Item = usize> + use<> {
    (0..LEADING_COLUMNS + change_table.capture.as_ref().map_or(0, |capture| capture.columns.len()))
        .filter(|&position| position != 1)
}

pub fn function_columns(change_table: &Object) -> Vec<Column> {
    (1..)
        .zip(returned(change_table))
        .map(|(id, position)| Column { id, nullable: true, ..change_table.columns[position].clone() })
        .collect()
}

fn maximum(context: &Context) -> Result<Value> {
    Ok(system_table(context, "lsn_time_mapping")?.rows().next_back().map(|row| &row[0]).into())
}

fn minimum(context: &Context, change_table: &Object) -> Result<Value> {
    let instances = system_table(context, "change_tables")?;
    let start_lsn = instances.object.require("start_lsn")?;
    Ok(instances.lookup(&change_table.id.into()).map(|row| &row[start_lsn]).into())
}

pub fn all_changes(context: &Context, name: &Name, arguments: Vec<Expr>) -> Result<(Query, TableId)> {
    let bound = function_table(context, name).ok_or_else(|| invalid_object(name))?.object.clone();
    if !may_read(context, &bound) {
        return Err(context.denied("SELECT", &bound, &name.object));
    }
    let insufficient = || {
        error!(
            313,
            "An insufficient number of arguments were supplied for the procedure or function \
             cdc.fn_cdc_get_all_changes_ ... ."
        )
    };
    let [from, to, option] = <[Expr; 3]>::try_from(arguments).map_err(|_| insufficient())?;
    let (from, to, option) = (from.to(Type::lsn())?, to.to(Type::lsn())?, option.to(Kind::NVarChar)?);
    let (context, id) = (context.within(context.database_of(&bound)), bound.key());
    let (fields, positions) =
        (function_columns(&bound).iter().map(Field::from).collect(), returned(&bound).collect::<Vec<_>>());
    let query = Query::new(fields, 1000, move |env, emit| {
        let (from, to, option) = (from.eval(env)?, to.eval(env)?, option.eval(env)?.string().trim().to_lowercase());
        // It reads WITH (NOLOCK), so no snapshot shields it from cleanup.
        let now = Context { world: context.server.store.latest(), ..context.clone() };
        let table = now
            .world
            .table(id)
            .filter(|table| Arc::ptr_eq(&table.object, &bound))
            .or(context.world.table(id))
            .ok_or_else(insufficient)?;
        let timeline = [minimum(&now, &bound)?, from.clone(), to.clone(), maximum(&now)?];
        if timeline.iter().any(Value::is_null)
            || !timeline.is_sorted_by_key(Value::bytes)
            || !matches!(&option[..], "all" | "all update old")
        {
            return Err(insufficient());
        }
        let range = (key::of(&from, &Type::lsn()), starting_with(key::of(&to, &Type::lsn())).1);
        let mut rows = table.trees[0].range(range).filter(|row| option != "all" || row[3] != BEFORE_UPDATE.into());
        each(
            std::iter::from_fn(|| {
                Some(rows.by_ref().take(BLOCK).collect::<Vec<&Row>>()).filter(|block| !block.is_empty())
            }),
            |block| {
                let latest = context.server.store.latest();
                let oldest = latest
                    .table(id)
                    .ok_or_else(|| error!(601, "Could not continue scan with NOLOCK due to data movement."))?
                    .rows()
                    .next();
                let surviving = block
                    .into_iter()
                    .rev()
                    .filter(|row| oldest.is_some_and(|oldest| row[0].bytes() >= oldest[0].bytes()));
                each(surviving, |row| emit(env, positions.iter().map(|&position| row[position].clone()).collect()))
            },
        )
    });
    Ok((query, id))
}

/// `None` if the name is not one of `LSN_FUNCTIONS`.
pub fn lsn_function(context: &Context, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
    let lsn = |argument: &Expr| argument.clone().to(Type::lsn()).map(|lsn| vec![lsn]);
    Ok(Some(match (name, arguments) {
        ("sys.fn_cdc_get_max_lsn", []) => Expr::constant(Type::lsn(), maximum(context)?),
        ("sys.fn_cdc_get_min_lsn", [name]) => {
            let context = system_table(context, "change_tables").map(|_| context.clone())?;
            Expr::apply(Type::lsn(), vec![name.clone().to(Type::sysname())?], move |values| {
                let readable = instance(&context, values[0].string().trim())
                    .filter(|(table, _)| may_read(&context, &table.object));
                readable.map_or(Ok(vec![0_u8; 10].into()), |(table, _)| minimum(&context, &table.object))
            })
        }
        ("sys.fn_cdc_increment_lsn" | "sys.fn_cdc_decrement_lsn", [argument]) => {
            let step = if name.contains("increment") { 1 } else { -1 };
            Expr::strict(Type::lsn(), lsn(argument)?, move |values| {
                let number = values[0].bytes().iter().fold(0, |sum, &byte| sum << 8 | i128::from(byte));
                Ok((number + step).to_be_bytes()[6..].into())
            })
        }
        ("sys.fn_cdc_get_column_ordinal", [name, column]) => {
            let (context, names) =
                (context.clone(), vec![name.clone().to(Type::sysname())?, column.clone().to(Type::sysname())?]);
            Expr::strict(Kind::Int, names, move |values| {
                let ordinal = instance(&context, &values[0].string()).and_then(|(_, capture)| {
                    let source = &context.world.table((context.database.id, capture.source))?.object;
                    let id = source.columns[source.find(&values[1].string())?].id;
                    capture.columns.iter().position(|&captured| captured == id)
                });
                Ok(ordinal.map(|at| at as i32 + 1).into())
            })
        }
        ("sys.fn_cdc_is_bit_set", [ordinal, mask]) => {
            let arguments = vec![ordinal.clone().to(Kind::Int)?, mask.clone().to(Type::sized(Kind::VarBinary, 128))?];
            Expr::strict(Kind::Bit, arguments, |values| {
                let bit = values[0].digits() as usize - 1;
                Ok(values[1].bytes().iter().rev().nth(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1).into())
            })
        }
        ("sys.fn_cdc_map_lsn_to_time", [argument]) => {
            let mapping = system_table(context, "lsn_time_mapping")?;
            let end_time = mapping.object.require("tran_end_time")?;
            Expr::strict(Kind::DateTime, lsn(argument)?, move |values| {
                Ok(mapping.lookup(&values[0]).map(|row| &row[end_time]).into())
            })
        }
        _ => return Ok(None),
    }))
}
