//! Built-in scalar functions.

mod clr;
mod date;
mod math;
mod metadata;
mod session;
mod text;

use super::condition::Condition;
use super::expression::choice;
use super::{Binder, Expr};
use crate::error::Result;
use crate::syntax::ast::{self, Comparison};
use crate::types::{Kind, Value, convert};

const AFTER_2008: [&str; 11] = [
    "concat",
    "concat_ws",
    "trim",
    "datediff_big",
    "datefromparts",
    "eomonth",
    "greatest",
    "least",
    "choose",
    "translate",
    "isjson",
];

impl Binder {
    pub(super) fn call(&mut self, call: &ast::Call) -> Result<Expr> {
        let name = call.name.as_str();
        let unknown = || {
            error!(
                195,
                "'{name}' is not a recognized built-in function name, or not with {} arguments.",
                call.arguments.len()
            )
        };
        if self.context.server.legacy && AFTER_2008.contains(&name) {
            return Err(unknown());
        }
        if let Some(over) = &call.over {
            return self.window(call, over);
        }
        if let Some(aggregate) = self.grouped(call)? {
            return Ok(aggregate);
        }
        if let Some(function) = self.date_part_function(name, &call.arguments)? {
            return Ok(function);
        }
        let arguments = self.exprs(&call.arguments)?;
        let families = [
            Self::general_function,
            Self::text_function,
            Self::math_function,
            Self::date_function,
            Self::session_function,
            Self::metadata_function,
        ];
        for family in families {
            if let Some(function) = family(self, name, &arguments)? {
                return Ok(function);
            }
        }
        crate::cdc::changes::lsn_function(&self.context, name, &arguments)?.ok_or_else(unknown)
    }

    fn general_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        Ok(Some(match (name, arguments) {
            ("coalesce", [_, _, ..]) => choice(arguments.to_vec(), first_not_null)?,
            ("isnull", [value, fallback]) => {
                let ty = if value.untyped { fallback.ty } else { value.ty };
                let alternatives = [value.clone().to(ty)?, fallback.clone().to(ty)?];
                let mut result = Expr::new(ty, move |env| first_not_null(env, &alternatives));
                (result.nullable, result.strength) = (value.nullable && fallback.nullable, value.strength);
                result
            }
            ("nullif", [value, other]) => {
                let equal = Condition::compare(Comparison::Equal, value.clone(), other.clone())?;
                let mut result =
                    choice(
                        vec![value.clone()],
                        move |env, value| if equal.holds(env)? { Ok(Value::Null) } else { value[0].eval(env) },
                    )?;
                result.nullable = true;
                result
            }
            ("choose", [index, alternatives @ ..]) => {
                let index = index.clone().to(Kind::Int)?;
                let mut result = choice(alternatives.to_vec(), move |env, alternatives| {
                    let chosen = alternatives.get((index.eval(env)?.digits() as usize).wrapping_sub(1));
                    chosen.map_or(Ok(Value::Null), |chosen| chosen.eval(env))
                })?;
                result.nullable = true;
                result
            }
            ("greatest" | "least", [_, ..]) => {
                let greatest = name == "greatest";
                choice(arguments.to_vec(), move |env, all| {
                    let mut values = all.iter().map(|expr| expr.eval(env)).collect::<Result<Vec<_>>>()?;
                    values.retain(|value| !value.is_null());
                    values.sort_by(|a, b| crate::types::key::compare(a, b, &all[0].ty));
                    Ok(if greatest { values.last() } else { values.first() }.into())
                })?
            }
            ("datalength", [value]) => {
                let ty = value.ty;
                Expr::strict(if ty.is_max() { Kind::BigInt } else { Kind::Int }, arguments.to_vec(), move |values| {
                    Ok(convert::data_length(&values[0], &ty).into())
                })
            }
            ("newid" | "newsequentialid", []) => Expr::new(Kind::Guid, |_| Ok(crate::types::value::new_guid())),
            ("sql_variant_property", [value, property]) => Expr::strict(
                Kind::Variant,
                vec![value.clone().to(Kind::Variant)?, property.clone().to(Kind::NVarChar)?],
                |values| {
                    let Value::Variant(inner) = &values[0] else { return Ok(Value::Null) };
                    let (ty, value) = &**inner;
                    let header = match ty.kind {
                        kind if kind.is_collated() => 8,
                        kind if kind.is_sized() || kind.is_decimal() => 4,
                        kind => 2 + usize::from(kind.has_fraction()),
                    };
                    Ok(match values[1].string().to_lowercase().as_str() {
                        "basetype" => Value::text_variant(ty.kind.name()),
                        "precision" => Value::int_variant(ty.precision),
                        "scale" => Value::int_variant(ty.scale),
                        "maxlength" => Value::int_variant(ty.max_length()),
                        "totalbytes" => Value::int_variant(header + convert::data_length(value, ty)),
                        "collation" if ty.kind.is_collated() => Value::text_variant(ty.collation.name),
                        _ => Value::Null,
                    })
                },
            ),
            _ => return Ok(None),
        }))
    }
}

fn first_not_null(env: &mut super::Env, alternatives: &[Expr]) -> Result<Value> {
    alternatives
        .iter()
        .map(|alternative| alternative.eval(env))
        .find(|value| !matches!(value, Ok(Value::Null)))
        .unwrap_or(Ok(Value::Null))
}

/// The arguments, each converted to the kind at its position.
fn typed(arguments: &[Expr], kinds: &[Kind]) -> Result<Vec<Expr>> {
    arguments.iter().zip(kinds).map(|(argument, &kind)| argument.clone().to(kind)).collect()
}
