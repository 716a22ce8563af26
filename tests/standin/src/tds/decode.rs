//! Types and values from their form on the wire.

use super::code::{self, CHUNKED_NULL, UNBOUNDED};
use super::encode::Framing;
use crate::error::{Error, Result};
use crate::types::value::utf16_units;
use crate::types::{Collation, Family, KINDS, Kind, MAX, Type, Value, convert, temporal};

pub struct Reader<'a>(pub &'a [u8]);

/// A type as the client described it.
#[derive(Clone, Copy)]
pub struct Described {
    pub ty: Type,
    pub framing: Framing,
}

pub fn malformed() -> Error {
    error!(4002, "The incoming tabular data stream (TDS) protocol stream is incorrect.")
}

fn kind_with(matches: impl Fn(Kind) -> bool) -> Result<Kind> {
    KINDS.iter().map(|entry| entry.0).find(|&kind| matches(kind)).ok_or_else(malformed)
}

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn text(&mut self, units: usize) -> Result<String> {
        Ok(String::from_utf16_lossy(&utf16_units(self.take(units * 2)?)))
    }

    pub fn short_text(&mut self) -> Result<String> {
        self.u8().and_then(|units| self.text(units.into()))
    }

    pub fn long_text(&mut self) -> Result<String> {
        self.u16().and_then(|units| self.text(units.into()))
    }

    /// Text without a known collation is taken to be in `default`.
    pub fn described(&mut self, default: Collation) -> Result<Described> {
        let code = self.u8()?;
        if code == code::UNTYPED_NULL {
            return Ok(Described { ty: Type::sized(Kind::NVarChar, 1), framing: Framing::Fixed });
        }
        if kind_with(|kind| code::nullable(kind) == Some(code)).is_ok() {
            let size = i32::from(self.u8()?);
            let kind = kind_with(|kind| code::nullable(kind) == Some(code) && Type::from(kind).max_length() == size)?;
            return Ok(Described { ty: kind.into(), framing: Framing::Byte });
        }
        if code == code::CLR {
            let [_, _, name] = [self.short_text()?, self.short_text()?, self.short_text()?];
            return Ok(Described { ty: kind_with(|kind| kind.name() == name)?.into(), framing: Framing::Chunks });
        }
        let kind = kind_with(|kind| code::of(kind) == code && kind != Kind::Json)?;
        let skipped = match kind {
            Kind::Guid | Kind::Xml | Kind::Decimal | Kind::Numeric => 1,
            Kind::Variant | Kind::Text | Kind::NText | Kind::Image => 4,
            _ => 0,
        };
        self.take(skipped)?;
        let ty = self.parameters(kind)?;
        let ty = if kind.is_collated() { ty.collated(self.collation(default)?) } else { ty };
        Ok(Described { ty, framing: Framing::of(&ty, false) })
    }

    fn collation(&mut self, default: Collation) -> Result<Collation> {
        Ok(Collation::from_wire(self.take(5)?).unwrap_or(default))
    }

    /// The length, precision or scale that the kind has.
    fn parameters(&mut self, kind: Kind) -> Result<Type> {
        let arguments = match kind {
            _ if kind.is_decimal() => vec![self.u8()?.into(), self.u8()?.into()],
            _ if kind.has_fraction() => vec![self.u8()?.into()],
            _ if kind.is_sized() => match self.u16()? {
                UNBOUNDED => vec![MAX],
                bytes => vec![(u32::from(bytes) / (8000 / kind.longest())).max(1)],
            },
            _ => Vec::new(),
        };
        Type::declared(kind.name(), &arguments, 1)?.ok_or_else(malformed)
    }

    pub fn value(&mut self, Described { ty, framing }: &Described) -> Result<Value> {
        let length = match framing {
            Framing::Fixed => (!ty.kind.is_sized()).then(|| ty.max_length() as usize),
            Framing::Byte => Some(self.u8()?.into()).filter(|&length| length != 0),
            Framing::Short => Some(self.u16()?).filter(|&length| length != UNBOUNDED).map(usize::from),
            Framing::Long => Some(self.u32()?)
                .filter(|&length| length != u32::MAX && (length != 0 || ty.kind != Kind::Variant))
                .map(|length| length as usize),
            Framing::TextPointer => match self.u8()? {
                0 => None,
                pointer => Some(self.take(usize::from(pointer) + 8).and_then(|_| self.u32())? as usize),
            },
            Framing::Chunks if self.array().map(u64::from_le_bytes)? == CHUNKED_NULL => None,
            Framing::Chunks => {
                let mut whole = Vec::new();
                while let length @ 1.. = self.u32()? {
                    whole.extend_from_slice(self.take(length as usize)?);
                }
                return content(&whole, ty);
            }
        };
        length.map_or(Ok(Value::Null), |length| content(self.take(length)?, ty))
    }
}

fn content(bytes: &[u8], ty: &Type) -> Result<Value> {
    let mut reader = Reader(bytes);
    let unsigned = |bytes: &[u8]| bytes.iter().rev().fold(0_u128, |sum, &byte| sum << 8 | u128::from(byte));
    let invalid = || {
        error!(
            8023,
            "The incoming tabular data stream (TDS) protocol stream is incorrect. The supplied value is not a valid \
             instance of data type {}.",
            ty.kind.name()
        )
    };
    Ok(match ty.family() {
        Family::Exact if ty.kind.is_decimal() => {
            let sign = if reader.u8()? == 0 { -1 } else { 1 };
            convert::fit_digits(i128::try_from(unsigned(reader.0)).ok().map(|digits| digits * sign), ty)
                .map_err(|_| invalid())?
        }
        Family::Integer | Family::Exact | Family::Float | Family::Guid if bytes.len() != ty.max_length() as usize => {
            return Err(invalid());
        }
        Family::Integer | Family::Exact => {
            let digits = match (ty.kind, unsigned(bytes)) {
                (Kind::SmallInt, bits) => (bits as i16).into(),
                (Kind::Int | Kind::SmallMoney, bits) => (bits as i32).into(),
                (Kind::Money, bits) => (bits as i64).rotate_left(32),
                (_, bits) => bits as i64,
            };
            convert::fit_digits(Some(digits.into()), ty)?
        }
        Family::Float if ty.kind == Kind::Real => {
            convert::fit_float(f32::from_le_bytes(reader.array()?).into(), ty).map_err(|_| invalid())?
        }
        Family::Float => convert::fit_float(f64::from_le_bytes(reader.array()?), ty).map_err(|_| invalid())?,
        Family::Temporal => temporal::from_bytes(bytes, ty).ok_or_else(invalid)?,
        Family::Text if ty.kind.is_narrow() => ty.collation.decode(bytes).into(),
        Family::Text if ty.kind == Kind::Xml => utf16_units(bytes.strip_prefix(&[0xFF, 0xFE]).unwrap_or(bytes)).into(),
        Family::Text => utf16_units(bytes).into(),
        Family::Variant => {
            let [code, _] = reader.array()?;
            let kind = kind_with(|kind| code::of(kind) == code)?;
            let collation = if kind.is_collated() { reader.collation(ty.collation)? } else { ty.collation };
            let inner = reader.parameters(kind)?.collated(collation);
            Value::variant(inner, content(reader.0, &inner)?)
        }
        Family::Binary | Family::Guid | Family::Clr => bytes.into(),
    })
}
