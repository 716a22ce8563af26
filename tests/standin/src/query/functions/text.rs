//! Functions of text and binary strings, and hashes.

use std::hash::{DefaultHasher, Hash, Hasher};

use sha2::Digest;

use super::typed;
use crate::error::Result;
use crate::query::arithmetic::{joined_type, varying};
use crate::query::expression::collation_of;
use crate::query::{Binder, Expr};
use crate::types::value::{SPACE, trim_end};
use crate::types::{Collation, Family, Kind, Type, Value, convert, key};

fn invalid_argument(ty: &Type, function: &str) -> crate::error::Error {
    error!(8116, "Argument data type {} is invalid for argument 1 of {function} function.", ty.kind.name())
}

fn length(value: &Value) -> Result<usize> {
    usize::try_from(value.digits())
        .map_err(|_| error!(537, "Invalid length parameter passed to the LEFT or SUBSTRING function."))
}

fn slice(value: &Value, from: usize, to: usize) -> Value {
    let within = |length: usize| from.min(length)..to.clamp(from.min(length), length);
    match value {
        Value::Bytes(bytes) => bytes[within(bytes.len())].into(),
        text => text.units()[within(text.units().len())].into(),
    }
}

fn trim_start(units: &[u16]) -> &[u16] {
    &units[units.iter().take_while(|&&unit| unit == SPACE).count()..]
}

fn find(text: &[u16], wanted: &[u16], collation: Collation) -> Option<usize> {
    let equal =
        |window: &[u16]| window.iter().zip(wanted).all(|(&a, &b)| a == b || collation.fold(a) == collation.fold(b));
    if wanted.is_empty() { None } else { text.windows(wanted.len()).position(equal) }
}

fn map_case(units: &[u16], upper: bool) -> Value {
    let map = |&unit: &u16| {
        let Some(character) = char::from_u32(unit.into()) else { return unit };
        let mapped: Vec<char> =
            if upper { character.to_uppercase().collect() } else { character.to_lowercase().collect() };
        if let [single] = mapped[..] { single as u16 } else { unit }
    };
    Value::Text(units.iter().map(map).collect())
}

impl Binder {
    pub(super) fn text_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let text = |expr: &Expr| {
            if expr.ty.kind.is_legacy_lob() {
                Err(invalid_argument(&expr.ty, name))
            } else {
                self.textual(expr.clone())
            }
        };
        let number = |expr: &Expr| expr.clone().to(Kind::BigInt);
        // A function whose result is no longer than its first argument.
        let shortening = |arguments: Vec<Expr>, function: fn(&[Value]) -> Result<Value>| {
            Expr::strict(Type { kind: varying(arguments[0].ty.kind), ..arguments[0].ty }, arguments, function)
        };
        Ok(Some(match (name, arguments) {
            ("len", [value]) if value.ty.family() == Family::Binary => {
                Expr::strict(Kind::Int, arguments.to_vec(), |values| Ok(values[0].bytes().len().into()))
            }
            ("len", [value]) => {
                Expr::strict(if value.ty.is_max() { Kind::BigInt } else { Kind::Int }, vec![text(value)?], |values| {
                    Ok(trim_end(values[0].units()).len().into())
                })
            }
            ("left", [value, count]) => {
                shortening(vec![text(value)?, number(count)?], |values| Ok(slice(&values[0], 0, length(&values[1])?)))
            }
            ("right", [value, count]) => shortening(vec![text(value)?, number(count)?], |values| {
                Ok(slice(&values[0], values[0].units().len().saturating_sub(length(&values[1])?), usize::MAX))
            }),
            ("substring", [value, start, count]) => {
                if !matches!(value.ty.family(), Family::Text | Family::Binary) {
                    return Err(invalid_argument(&value.ty, name));
                }
                shortening(vec![value.clone(), number(start)?, number(count)?], |values| {
                    let start = values[1].digits() - 1;
                    Ok(slice(&values[0], start.max(0) as usize, (start + length(&values[2])? as i128).max(0) as usize))
                })
            }
            ("upper", [value]) => shortening(vec![text(value)?], |values| Ok(map_case(values[0].units(), true))),
            ("lower", [value]) => shortening(vec![text(value)?], |values| Ok(map_case(values[0].units(), false))),
            ("ltrim", [value]) => shortening(vec![text(value)?], |values| Ok(trim_start(values[0].units()).into())),
            ("rtrim", [value]) => shortening(vec![text(value)?], |values| Ok(trim_end(values[0].units()).into())),
            ("trim", [value]) => {
                shortening(vec![text(value)?], |values| Ok(trim_start(trim_end(values[0].units())).into()))
            }
            ("reverse", [value]) => shortening(vec![text(value)?], |values| {
                Ok(Value::Text(values[0].units().iter().rev().copied().collect()))
            }),
            ("replicate", [value, count]) => growing(vec![text(value)?, number(count)?], |values, ty| {
                let most = (ty.length as usize).min(1 << 30) / values[0].units().len().max(1);
                Ok(length(&values[1]).ok().map(|count| values[0].units().repeat(count.min(most))).into())
            })?,
            ("space", [count]) => Expr::strict(self.text_type(Kind::VarChar, 8000), vec![number(count)?], |values| {
                Ok(length(&values[0]).ok().map(|count| vec![SPACE; count.min(8000)]).into())
            }),
            ("replace", [_, _, _]) => growing(arguments.iter().map(text).collect::<Result<_>>()?, |values, ty| {
                let (mut rest, mut result) = (values[0].units(), Vec::new());
                while let Some(at) = find(rest, values[1].units(), ty.collation) {
                    result.extend(rest[..at].iter().chain(values[2].units()));
                    rest = &rest[at + values[1].units().len()..];
                }
                Ok([&result, rest].concat().into())
            })?,
            ("stuff", [value, start, count, insert]) => {
                growing(vec![text(value)?, number(start)?, number(count)?, text(insert)?], |values, _| {
                    let (units, start) = (values[0].units(), (values[1].digits() as usize).wrapping_sub(1));
                    let Some(count) = length(&values[2]).ok().filter(|_| start < units.len()) else {
                        return Ok(Value::Null);
                    };
                    Ok([&units[..start], values[3].units(), &units[(start + count).min(units.len())..]].concat().into())
                })?
            }
            ("charindex", [wanted, value, start @ ..]) if start.len() < 2 => {
                let arguments =
                    [vec![text(wanted)?, self.textual(value.clone())?], typed(start, &[Kind::BigInt])?].concat();
                let collation = collation_of(&arguments, name)?.map_or(Collation::SERVER, |winner| winner.0);
                Expr::strict(Kind::Int, arguments, move |values| {
                    let skipped = values.get(2).map_or(0, |start| (start.digits() - 1).max(0) as usize);
                    let found =
                        find(values[1].units().get(skipped..).unwrap_or_default(), values[0].units(), collation);
                    Ok(found.map_or(0, |at| skipped + at + 1).into())
                })
            }
            ("concat" | "concat_ws", [_, _, ..]) => {
                let parts = arguments.iter().map(text).collect::<Result<Vec<_>>>()?;
                let (ty, separated) = (joined_type(widest(&parts), &parts)?, name == "concat_ws");
                let ty = if separated { Type { length: ty.length.max(ty.kind.longest()), ..ty } } else { ty };
                Expr::apply(ty, parts, move |values| {
                    let (separator, values) = values.split_at(separated.into());
                    let parts: Vec<&[u16]> = values.iter().filter(|value| !value.is_null()).map(Value::units).collect();
                    convert::cast(parts.join(separator.first().map_or(&[][..], Value::units)).into(), &ty, &ty)
                })
            }
            ("nchar", [_]) => Expr::strict(self.text_type(Kind::NChar, 1), typed(arguments, &[Kind::Int])?, |values| {
                Ok(u16::try_from(values[0].digits()).ok().map(|unit| vec![unit]).into())
            }),
            ("char", [_]) => {
                let ty = self.text_type(Kind::Char, 1);
                Expr::strict(ty, typed(arguments, &[Kind::Int])?, move |values| {
                    Ok(u8::try_from(values[0].digits()).ok().map(|byte| ty.collation.decode(&[byte])).into())
                })
            }
            ("unicode", [value]) => Expr::strict(Kind::Int, vec![text(value)?], |values| {
                Ok(values[0].units().first().map(|&unit| i32::from(unit)).into())
            }),
            ("ascii", [value]) => {
                let collation = value.ty.collation;
                Expr::strict(Kind::Int, vec![text(value)?], move |values| {
                    Ok(collation.encode(values[0].units()).first().copied().into())
                })
            }
            ("quotename", [_] | [_, _]) => Expr::strict(
                self.text_type(Kind::NVarChar, 258),
                arguments.iter().map(text).collect::<Result<_>>()?,
                |values| {
                    let (open, close) = match values.get(1).map(Value::string).as_deref() {
                        None | Some("[" | "]") => ("[", "]"),
                        Some("'") => ("'", "'"),
                        Some("\"") => ("\"", "\""),
                        Some(_) => return Ok(Value::Null),
                    };
                    Ok((values[0].units().len() <= 128)
                        .then(|| format!("{open}{}{close}", values[0].string().replace(close, &close.repeat(2))))
                        .into())
                },
            ),
            ("isjson", [value]) => Expr::strict(Kind::Int, vec![text(value)?], |values| {
                Ok(convert::cast(values[0].clone(), &Kind::NVarChar.into(), &Kind::Json.into()).is_ok().into())
            }),
            ("sys.fn_varbintohexstr", [_]) => Expr::strict(
                self.text_type(Kind::NVarChar, crate::types::MAX),
                typed(arguments, &[Kind::VarBinary])?,
                |values| Ok(format!("0x{}", crate::types::value::hex(values[0].bytes()).to_lowercase()).into()),
            ),
            ("hashbytes", [algorithm, input]) if input.ty.kind.is_sized() => {
                self.hash_bytes(text(algorithm)?, input.clone())
            }
            ("hashbytes", [_, input]) => return Err(invalid_argument(&input.ty, name)),
            ("checksum" | "binary_checksum", [_, ..]) => checksum(arguments, name == "checksum")?,
            _ => return Ok(None),
        }))
    }

    fn hash_bytes(&self, algorithm: Expr, input: Expr) -> Expr {
        let (ty, legacy) = (input.ty, self.context.server.legacy);
        Expr::strict(Type::sized(Kind::VarBinary, 8000), vec![algorithm, input], move |values| {
            let bytes = if ty.family() == Family::Text {
                convert::text_bytes(values[1].units(), &ty)
            } else {
                values[1].bytes().to_vec()
            };
            if legacy && bytes.len() > 8000 {
                bail!(8152, "String or binary data would be truncated.");
            }
            Ok(match values[0].string().to_uppercase().as_str() {
                "MD5" => md5::Md5::digest(bytes)[..].into(),
                "SHA" | "SHA1" => sha1::Sha1::digest(bytes)[..].into(),
                "SHA2_256" if !legacy => sha2::Sha256::digest(bytes)[..].into(),
                "SHA2_512" if !legacy => sha2::Sha512::digest(bytes)[..].into(),
                _ => Value::Null,
            })
        })
    }
}

fn widest(parts: &[Expr]) -> Kind {
    parts
        .iter()
        .filter(|part| part.ty.kind.is_collated())
        .map(|part| varying(part.ty.kind))
        .max()
        .unwrap_or(Kind::VarChar)
}

/// A function whose result may be longer than its first argument, up to 8,000 bytes unless that is a `max` type.
fn growing(arguments: Vec<Expr>, function: fn(&[Value], &Type) -> Result<Value>) -> Result<Expr> {
    let kind = widest(&arguments);
    let length = if arguments[0].ty.is_max() { crate::types::MAX } else { kind.longest() };
    let ty = Type { length, ..joined_type(kind, &arguments)? };
    Ok(Expr::strict(ty, arguments, move |values| convert::cast(function(values, &ty)?, &ty, &ty)))
}

/// Equal values give equal sums, as documented; the sums themselves are not SQL Server's.
fn checksum(arguments: &[Expr], by_collation: bool) -> Result<Expr> {
    let (usable, skipped): (Vec<Expr>, Vec<Expr>) =
        arguments.iter().cloned().partition(|argument| argument.ty.kind.is_comparable());
    if let Some(skipped) = skipped.first().filter(|_| by_collation) {
        return Err(invalid_argument(&skipped.ty, "checksum"));
    }
    let binary = Collation::named("Latin1_General_BIN2")?;
    let types: Vec<Type> =
        usable.iter().map(|argument| if by_collation { argument.ty } else { argument.ty.collated(binary) }).collect();
    Ok(Expr::apply(Kind::Int, usable, move |values| {
        if let [Value::Int(number)] = values
            && let Ok(number) = i32::try_from(*number)
        {
            return Ok(number.into());
        }
        let mut hasher = DefaultHasher::new();
        values.iter().zip(&types).for_each(|(value, ty)| key::of(value, ty).hash(&mut hasher));
        Ok((hasher.finish() as i32).into())
    }))
}
