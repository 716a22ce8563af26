//! Types and values to their form on the wire.

use super::code::{self, CHUNKED_NULL, UNBOUNDED};
use crate::types::convert::text_bytes;
use crate::types::value::utf16_bytes;
use crate::types::{Collation, Family, Kind, Type, Value, temporal};

pub fn put_short_text(out: &mut Vec<u8>, text: &str) {
    let units: Vec<u16> = text.encode_utf16().take(255).collect();
    out.push(units.len() as u8);
    out.extend(utf16_bytes(&units));
}

pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let units: Vec<u16> = text.encode_utf16().collect();
    out.extend((units.len() as u16).to_le_bytes());
    out.extend(utf16_bytes(&units));
}

/// Some types travel as another. Native `json` and `vector` are never negotiated.
pub fn as_sent(ty: Type) -> Type {
    match ty.kind {
        Kind::Json | Kind::Vector => {
            Type::from(Kind::VarChar).collated(Collation::named("Latin1_General_100_BIN2_UTF8").unwrap_or(ty.collation))
        }
        Kind::RowVersion => Type::sized(Kind::Binary, 8),
        _ => ty,
    }
}

/// The user type, flags and TYPE_INFO of a column or parameter.
pub fn describe(out: &mut Vec<u8>, ty: &Type, nullable: bool, flags: u16) {
    out.extend(u32::to_le_bytes(if ty.kind == Kind::RowVersion { 0x50 } else { 0 }));
    out.extend((flags | u16::from(nullable)).to_le_bytes());
    let ty = as_sent(*ty);
    if let Some(code) = code::nullable(ty.kind).filter(|_| nullable) {
        return out.extend([code, ty.max_length() as u8]);
    }
    out.push(code::of(ty.kind));
    match ty.kind {
        Kind::Guid => out.push(16),
        Kind::Xml => out.push(0),
        Kind::Variant => out.extend(8009_u32.to_le_bytes()),
        kind if kind.is_decimal() => out.extend([17, ty.precision, ty.scale]),
        kind if kind.has_fraction() => out.push(ty.scale),
        kind if kind.is_sized() => out.extend((ty.max_length() as u16).to_le_bytes()),
        kind if kind.is_legacy_lob() => out.extend((i32::MAX - i32::from(kind == Kind::NText)).to_le_bytes()),
        kind if kind.family() == Family::Clr => {
            out.extend((ty.max_length() as u16).to_le_bytes());
            ["master", "sys", kind.name()].into_iter().for_each(|part| put_short_text(out, part));
            let class = match kind {
                Kind::HierarchyId => "SqlHierarchyId",
                Kind::Geometry => "SqlGeometry",
                _ => "SqlGeography",
            };
            put_text(
                out,
                &format!(
                    "Microsoft.SqlServer.Types.{class}, Microsoft.SqlServer.Types, Version=11.0.0.0, Culture=neutral, \
                     PublicKeyToken=89845dcd8080cc91"
                ),
            );
        }
        _ => {}
    }
    if ty.kind.is_collated() {
        out.extend(ty.collation.wire());
    }
    if ty.kind.is_legacy_lob() {
        out.push(1);
        put_text(out, "t");
    }
}

/// How a value tells its length.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Fixed,
    Byte,
    Short,
    Long,
    TextPointer,
    Chunks,
}

impl Framing {
    pub fn of(ty: &Type, nullable: bool) -> Self {
        match ty.kind {
            kind if !nullable && code::nullable(kind).is_some() => Self::Fixed,
            kind if ty.is_max() || kind == Kind::Xml || kind.family() == Family::Clr => Self::Chunks,
            kind if kind.is_sized() => Self::Short,
            kind if kind.is_legacy_lob() => Self::TextPointer,
            Kind::Variant => Self::Long,
            _ => Self::Byte,
        }
    }
}

pub fn value(out: &mut Vec<u8>, value: &Value, ty: &Type, nullable: bool, text_size: usize) {
    let framing = Framing::of(ty, nullable);
    if value.is_null() {
        return match framing {
            Framing::Fixed => out.resize(out.len() + ty.max_length() as usize, 0),
            Framing::Byte | Framing::TextPointer => out.push(0),
            Framing::Short => out.extend(UNBOUNDED.to_le_bytes()),
            Framing::Long => out.extend([0; 4]),
            Framing::Chunks => out.extend(CHUNKED_NULL.to_le_bytes()),
        };
    }
    if framing == Framing::TextPointer {
        // A pointer and a timestamp, which no client looks at.
        out.extend([16; 25]);
    }
    let width = match framing {
        Framing::Fixed => 0,
        Framing::Byte => 1,
        Framing::Short => 2,
        Framing::Long | Framing::TextPointer => 4,
        Framing::Chunks => 8,
    };
    out.extend_from_slice(&[0; 8][..width]);
    let start = out.len();
    content(out, value, ty);
    if text_size > 0 && (ty.is_max() || ty.kind.is_legacy_lob()) {
        out.truncate(start + if ty.kind.is_collated() && !ty.kind.is_narrow() { text_size & !1 } else { text_size });
    }
    let length = (out.len() - start) as u64;
    out[start - width..start].copy_from_slice(&length.to_le_bytes()[..width]);
    if framing == Framing::Chunks {
        for chunk in out.split_off(start).chunks(8000).chain([&[][..]]) {
            out.extend((chunk.len() as u32).to_le_bytes());
            out.extend_from_slice(chunk);
        }
    }
}

fn content(out: &mut Vec<u8>, value: &Value, ty: &Type) {
    match value {
        Value::Null => {}
        Value::Exact(_) if ty.kind.is_decimal() => {
            out.push((value.digits() >= 0).into());
            out.extend_from_slice(&value.digits().unsigned_abs().to_le_bytes()[..ty.max_length() as usize - 1]);
        }
        Value::Exact(_) if ty.kind == Kind::Money => {
            out.extend_from_slice(&(value.digits() as i64).rotate_left(32).to_le_bytes())
        }
        Value::Int(_) | Value::Exact(_) => {
            out.extend_from_slice(&value.digits().to_le_bytes()[..ty.max_length() as usize])
        }
        Value::Float(number) if ty.kind == Kind::Real => out.extend_from_slice(&(*number as f32).to_le_bytes()),
        Value::Float(number) => out.extend_from_slice(&number.to_le_bytes()),
        Value::Moment(..) => out.extend_from_slice(&temporal::to_bytes(value, ty)),
        Value::Text(units) => out.extend_from_slice(&text_bytes(units, ty)),
        Value::Bytes(bytes) => out.extend_from_slice(bytes),
        Value::Variant(inner) => {
            let (ty, value) = &**inner;
            let size = (ty.max_length() as u16).to_le_bytes();
            let properties = match ty.kind {
                kind if kind.is_collated() => [&ty.collation.wire()[..], &size].concat(),
                kind if kind.is_sized() => size.to_vec(),
                kind if kind.is_decimal() => vec![ty.precision, ty.scale],
                kind if kind.has_fraction() => vec![ty.scale],
                _ => Vec::new(),
            };
            out.extend([code::of(ty.kind), properties.len() as u8]);
            out.extend(properties);
            content(out, value, ty);
        }
    }
}
