//! Functions of numbers.

use super::typed;
use crate::error::Result;
use crate::query::{Binder, Expr};
use crate::types::convert::{self, fit_digits, fit_float};
use crate::types::{Family, Kind, Type, Value, decimal};

/// Small integers widen to `int`, and anything that is not exact to `float`.
fn widened(number: &Expr) -> Result<Expr> {
    match number.ty.family() {
        Family::Integer if number.ty.kind != Kind::Bit => number.clone().to(number.ty.kind.max(Kind::Int)),
        Family::Exact => Ok(number.clone()),
        _ => number.clone().to(Kind::Float),
    }
}

fn of_any_number(
    arguments: Vec<Expr>,
    ty: Type,
    float: impl Fn(f64, &[Value]) -> f64 + 'static,
    exact: impl Fn(i128, &[Value]) -> Option<i128> + 'static,
) -> Expr {
    Expr::strict(ty, arguments, move |values| match &values[0] {
        Value::Float(number) => fit_float(float(*number, values), &ty),
        other => fit_digits(exact(other.digits(), values), &ty),
    })
}

fn of_floats(arguments: &[Expr], ty: Type, function: fn(f64, f64) -> f64) -> Result<Expr> {
    let float = Type::from(Kind::Float);
    Ok(Expr::strict(ty, typed(arguments, &[Kind::Float; 2])?, move |values| {
        match function(values[0].float(), values.get(1).map_or(0.0, Value::float)) {
            number if number.is_nan() => bail!(3623, "An invalid floating point operation occurred."),
            number => convert::cast(fit_float(number, &float)?, &float, &ty),
        }
    }))
}

impl Binder {
    pub(super) fn math_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let float = Type::from(Kind::Float);
        Ok(Some(match (name, arguments) {
            ("abs" | "sign" | "floor" | "ceiling", [number]) => {
                let number = widened(number)?;
                let (ty, unit) = (number.ty, decimal::power(number.ty.scale));
                let whole = if ty.kind.is_decimal() { Type { scale: 0, ..ty } } else { ty };
                let result_unit = decimal::power(whole.scale);
                match name {
                    "abs" => of_any_number(vec![number], ty, |number, _| number.abs(), |digits, _| Some(digits.abs())),
                    "sign" => of_any_number(
                        vec![number],
                        ty,
                        |number, _| if number == 0.0 { 0.0 } else { number.signum() },
                        move |digits, _| Some(digits.signum() * unit),
                    ),
                    "floor" => of_any_number(
                        vec![number],
                        whole,
                        |number, _| number.floor(),
                        move |digits, _| Some(digits.div_euclid(unit) * result_unit),
                    ),
                    _ => of_any_number(
                        vec![number],
                        whole,
                        |number, _| number.ceil(),
                        move |digits, _| Some(-(-digits).div_euclid(unit) * result_unit),
                    ),
                }
            }
            ("round", [number, rest @ ..]) if matches!(rest.len(), 1 | 2) => {
                let arguments = [vec![widened(number)?], typed(rest, &[Kind::Int; 2])?].concat();
                let ty = arguments[0].ty;
                let rounds = |values: &[Value]| values.get(2).is_none_or(|mode| mode.digits() == 0);
                let float = move |number: f64, values: &[Value]| {
                    let unit = 10_f64.powi(values[1].digits() as i32);
                    (if rounds(values) { (number * unit).round() } else { (number * unit).trunc() }) / unit
                };
                of_any_number(arguments, ty, float, move |digits, values| {
                    let dropped = (i128::from(ty.scale) - values[1].digits()).clamp(0, 39) as i32;
                    decimal::ratio(decimal::ratio(digits, 1, -dropped, 1, rounds(values))?, 1, dropped, 1, false)
                })
            }
            ("power", [base, _]) => {
                let ty = widened(base)?.ty;
                of_floats(arguments, if ty.kind.is_decimal() { Type { precision: 38, ..ty } } else { ty }, f64::powf)?
            }
            ("sqrt", [_]) => of_floats(arguments, float, |number, _| number.sqrt())?,
            ("square", [_]) => of_floats(arguments, float, |number, _| number * number)?,
            ("exp", [_]) => of_floats(arguments, float, |number, _| number.exp())?,
            ("log", [_]) => of_floats(arguments, float, |number, _| number.ln())?,
            ("log10", [_]) => of_floats(arguments, float, |number, _| number.log10())?,
            ("sin", [_]) => of_floats(arguments, float, |number, _| number.sin())?,
            ("cos", [_]) => of_floats(arguments, float, |number, _| number.cos())?,
            ("pi", []) => Expr::constant(float, Value::Float(std::f64::consts::PI)),
            // Without a seed it has one value for the whole statement.
            ("rand", []) => Expr::constant(float, Value::Float(fastrand::f64())),
            ("rand", [_]) => Expr::strict(float, typed(arguments, &[Kind::Int])?, |values| {
                Ok(Value::Float(fastrand::Rng::with_seed(values[0].digits() as u64).f64()))
            }),
            _ => return Ok(None),
        }))
    }
}
