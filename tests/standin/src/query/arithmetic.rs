//! Operators, and the types of their results.

use super::expression::{Expr, collation_of};
use crate::error::{Error, Result};
use crate::types::convert::{self, fit_digits, fit_float};
use crate::types::temporal::{self, EPOCH};
use crate::types::{Family, Kind, Type, Value, decimal};

pub fn invalid_operand(ty: &Type, operator: impl std::fmt::Display) -> Error {
    error!(8117, "Operand data type {} is invalid for {operator} operator.", ty.kind.name())
}

fn division_by_zero() -> Error {
    error!(8134, "Divide by zero error encountered.")
}

pub fn unary(operator: char, operand: Expr) -> Result<Expr> {
    let ty = if operand.ty.kind == Kind::TinyInt && operator == '-' { Kind::SmallInt.into() } else { operand.ty };
    if !ty.kind.is_number() || (operator == '~' && ty.family() != Family::Integer) {
        return Err(invalid_operand(&ty, operator));
    }
    let nullable = operand.nullable;
    let mut result = Expr::strict(ty, vec![operand], move |values| match (&values[0], operator, ty.kind) {
        (Value::Float(number), ..) => Ok(Value::Float(-number)),
        (value, '-', _) => fit_digits(Some(-value.digits()), &ty),
        (value, _, Kind::Bit) => Ok((value.digits() == 0).into()),
        (value, _, Kind::TinyInt) => Ok((!(value.digits() as u8)).into()),
        (value, ..) => fit_digits(Some(!value.digits()), &ty),
    });
    result.nullable = nullable;
    Ok(result)
}

pub fn binary(operator: char, left: Expr, right: Expr) -> Result<Expr> {
    let ty = match (left.untyped, right.untyped) {
        (true, _) => right.ty,
        (_, true) => left.ty,
        _ => left.ty.common(right.ty),
    };
    let bitwise = matches!(operator, '&' | '|' | '^');
    Ok(match ty.family() {
        Family::Text | Family::Binary if operator == '+' && ty.kind.is_sized() => concatenate(left, right, ty)?,
        Family::Integer if bitwise || ty.kind != Kind::Bit => {
            let widened =
                |operand: Expr| if operand.ty.family() == Family::Integer { Ok(operand) } else { operand.to(ty) };
            Expr::strict(ty, vec![widened(left)?, widened(right)?], move |values| {
                let (a, b) = (values[0].digits(), values[1].digits());
                let digits = match operator {
                    '+' => a + b,
                    '-' => a - b,
                    '*' => a * b,
                    '&' => a & b,
                    '|' => a | b,
                    '^' => a ^ b,
                    '/' => a.checked_div(b).ok_or_else(division_by_zero)?,
                    _ => a.checked_rem(b).ok_or_else(division_by_zero)?,
                };
                fit_digits(Some(digits), &ty)
            })
        }
        Family::Exact if !bitwise => exact(operator, left, right, ty)?,
        Family::Float if !bitwise && operator != '%' => {
            Expr::strict(ty, vec![left.to(ty)?, right.to(ty)?], move |values| {
                let (a, b) = (values[0].float(), values[1].float());
                let number = match operator {
                    '+' => a + b,
                    '-' => a - b,
                    '*' => a * b,
                    _ if b == 0.0 => return Err(division_by_zero()),
                    _ => a / b,
                };
                fit_float(number, &ty)
            })
        }
        _ if matches!(ty.kind, Kind::DateTime | Kind::SmallDateTime) && matches!(operator, '+' | '-') => {
            Expr::strict(ty, vec![left.to(ty)?, right.to(Kind::DateTime)?], move |values| {
                let span = (values[1].moment().0 - EPOCH) * if operator == '+' { 1 } else { -1 };
                temporal::fit(values[0].moment().0 + span, 0, &ty).ok_or_else(|| convert::overflow(&ty))
            })
        }
        _ => return Err(invalid_operand(&ty, operator)),
    })
}

/// Unless an operand is a `max` type, the result is cut at 8,000 bytes.
pub fn joined_type(kind: Kind, parts: &[Expr]) -> Result<Type> {
    let lengths =
        parts.iter().filter(|part| !part.untyped).map(|part| if part.ty.kind.is_sized() { part.ty.length } else { 40 });
    let ty = match lengths.fold(0, u32::saturating_add) {
        crate::types::MAX => kind.into(),
        length => Type::sized(kind, length.min(kind.longest())),
    };
    Ok(collation_of(parts, "add")?.map_or(ty, |winner| ty.collated(winner.0)))
}

pub fn varying(kind: Kind) -> Kind {
    match kind {
        Kind::Binary | Kind::VarBinary | Kind::Image | Kind::RowVersion => Kind::VarBinary,
        Kind::NChar | Kind::NVarChar | Kind::NText => Kind::NVarChar,
        _ => Kind::VarChar,
    }
}

fn concatenate(left: Expr, right: Expr, common: Type) -> Result<Expr> {
    if !left.untyped && !right.untyped && left.ty.family() != right.ty.family() {
        bail!(
            402,
            "The data types {} and {} are incompatible in the add operator.",
            left.ty.kind.name(),
            right.ty.kind.name()
        );
    }
    let parts = vec![left, right];
    let ty = joined_type(varying(common.kind), &parts)?;
    Ok(Expr::strict(ty, parts, move |values| {
        let joined = match ty.family() {
            Family::Text => [values[0].units(), values[1].units()].concat().into(),
            _ => [values[0].bytes(), values[1].bytes()].concat().into(),
        };
        convert::cast(joined, &ty, &ty)
    }))
}

fn exact(operator: char, left: Expr, right: Expr, common: Type) -> Result<Expr> {
    let operand = |operand: Expr| match &operand.constant {
        // An integer constant has only as many digits as it is written with.
        Some(Value::Int(number)) if common.kind.is_decimal() && !operand.nullable => {
            let digits = number.unsigned_abs().to_string().len();
            operand.to(Type::numeric(digits as u8, 0))
        }
        _ if operand.ty.kind.is_number() => Ok(operand),
        _ => operand.to(common),
    };
    let (left, right) = (operand(left)?, operand(right)?);
    let ty = if common.kind.is_decimal() {
        Type { kind: common.kind, ..decimal_result(operator, &left.ty, &right.ty) }
    } else {
        common
    };
    let [s1, s2, scale] = [left.ty.scale, right.ty.scale, ty.scale].map(i32::from);
    Ok(Expr::strict(ty, vec![left, right], move |values| {
        let (a, b) = (values[0].digits(), values[1].digits());
        let at =
            |scale: i32| Some((decimal::ratio(a, 1, scale - s1, 1, true)?, decimal::ratio(b, 1, scale - s2, 1, true)?));
        let digits = match operator {
            '+' => at(scale).and_then(|(a, b)| a.checked_add(b)),
            '-' => at(scale).and_then(|(a, b)| a.checked_sub(b)),
            '*' => decimal::ratio(a, b, scale - s1 - s2, 1, true),
            _ if b == 0 => return Err(division_by_zero()),
            '/' => decimal::ratio(a, 1, scale - s1 + s2, b, false),
            _ => at(scale).and_then(|(a, b)| a.checked_rem(b)),
        };
        fit_digits(digits, &ty)
    }))
}

fn decimal_result(operator: char, left: &Type, right: &Type) -> Type {
    let [p1, s1, p2, s2] = [left.precision, left.scale, right.precision, right.scale].map(i32::from);
    let (whole, scale) = match operator {
        '+' | '-' => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        '*' => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        '/' => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        _ => ((p1 - s1).min(p2 - s2), s1.max(s2)),
    };
    // Past 38 digits the scale gives way, though a product or quotient keeps six places.
    let kept = if matches!(operator, '*' | '/') { scale.min((38 - whole).max(6)) } else { scale.min(39 - whole) };
    Type::numeric((whole + scale).clamp(1, 38) as u8, kept as u8)
}
