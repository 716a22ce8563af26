//! SQL Server's data types: what they are called, how large they are, and which one wins when two meet.

pub mod collation;
pub mod convert;
pub mod decimal;
pub mod hierarchy;
pub mod key;
pub mod spatial;
pub mod temporal;
#[macro_use]
pub mod value;

pub use collation::Collation;
pub use value::{Row, Value};

use crate::error::Result;

/// In rising order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Binary,
    VarBinary,
    Char,
    VarChar,
    NChar,
    NVarChar,
    Guid,
    RowVersion,
    Image,
    Text,
    NText,
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    SmallMoney,
    Money,
    Decimal,
    Numeric,
    Real,
    Float,
    Time,
    Date,
    SmallDateTime,
    DateTime,
    DateTime2,
    DateTimeOffset,
    Xml,
    Json,
    Vector,
    Variant,
    HierarchyId,
    Geometry,
    Geography,
}

/// Types of one family share a representation and an order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Integer,
    Exact,
    Float,
    Temporal,
    Text,
    Binary,
    Guid,
    Variant,
    Clr,
}

/// Kind, name, `user_type_id`, and the size in bytes where the kind alone decides it.
pub const KINDS: [(Kind, &str, i32, i32); 35] = [
    (Kind::Binary, "binary", 173, 0),
    (Kind::VarBinary, "varbinary", 165, 0),
    (Kind::Char, "char", 175, 0),
    (Kind::VarChar, "varchar", 167, 0),
    (Kind::NChar, "nchar", 239, 0),
    (Kind::NVarChar, "nvarchar", 231, 0),
    (Kind::Guid, "uniqueidentifier", 36, 16),
    (Kind::RowVersion, "timestamp", 189, 8),
    (Kind::Image, "image", 34, 16),
    (Kind::Text, "text", 35, 16),
    (Kind::NText, "ntext", 99, 16),
    (Kind::Bit, "bit", 104, 1),
    (Kind::TinyInt, "tinyint", 48, 1),
    (Kind::SmallInt, "smallint", 52, 2),
    (Kind::Int, "int", 56, 4),
    (Kind::BigInt, "bigint", 127, 8),
    (Kind::SmallMoney, "smallmoney", 122, 4),
    (Kind::Money, "money", 60, 8),
    (Kind::Decimal, "decimal", 106, 0),
    (Kind::Numeric, "numeric", 108, 0),
    (Kind::Real, "real", 59, 4),
    (Kind::Float, "float", 62, 8),
    (Kind::Time, "time", 41, 0),
    (Kind::Date, "date", 40, 3),
    (Kind::SmallDateTime, "smalldatetime", 58, 4),
    (Kind::DateTime, "datetime", 61, 8),
    (Kind::DateTime2, "datetime2", 42, 0),
    (Kind::DateTimeOffset, "datetimeoffset", 43, 0),
    (Kind::Xml, "xml", 241, -1),
    (Kind::Json, "json", 244, -1),
    (Kind::Vector, "vector", 255, 0),
    (Kind::Variant, "sql_variant", 98, 8016),
    (Kind::HierarchyId, "hierarchyid", 128, 892),
    (Kind::Geometry, "geometry", 129, -1),
    (Kind::Geography, "geography", 130, -1),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn user_type_id(self) -> i32 {
        KINDS[self as usize].2
    }

    pub fn system_type_id(self) -> i32 {
        match self {
            Self::Vector => Self::VarBinary.user_type_id(),
            _ if self.family() == Family::Clr => 240,
            _ => self.user_type_id(),
        }
    }

    pub fn family(self) -> Family {
        use Kind::*;
        match self {
            Bit | TinyInt | SmallInt | Int | BigInt => Family::Integer,
            SmallMoney | Money | Decimal | Numeric => Family::Exact,
            Real | Float => Family::Float,
            Time | Date | SmallDateTime | DateTime | DateTime2 | DateTimeOffset => Family::Temporal,
            Char | VarChar | NChar | NVarChar | Text | NText | Xml | Json | Vector => Family::Text,
            Binary | VarBinary | RowVersion | Image => Family::Binary,
            Guid => Family::Guid,
            Variant => Family::Variant,
            HierarchyId | Geometry | Geography => Family::Clr,
        }
    }

    pub fn is_number(self) -> bool {
        (Self::Bit..=Self::Float).contains(&self)
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal | Self::Numeric)
    }

    /// Declared with a length.
    pub fn is_sized(self) -> bool {
        self <= Self::NVarChar
    }

    /// Stored in the code page of its collation.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Char | Self::VarChar | Self::Text)
    }

    pub fn is_collated(self) -> bool {
        self.is_narrow() || matches!(self, Self::NChar | Self::NVarChar | Self::NText)
    }

    pub fn is_legacy_lob(self) -> bool {
        matches!(self, Self::Text | Self::NText | Self::Image)
    }

    pub fn is_comparable(self) -> bool {
        !self.is_legacy_lob()
            && !matches!(self, Self::Xml | Self::Json | Self::Vector | Self::Geometry | Self::Geography)
    }

    pub fn has_fraction(self) -> bool {
        matches!(self, Self::Time | Self::DateTime2 | Self::DateTimeOffset)
    }

    /// The longest length that can be declared short of `max`.
    pub fn longest(self) -> u32 {
        if matches!(self, Self::NChar | Self::NVarChar) { 4000 } else { 8000 }
    }
}

/// The length of `(max)` and of every other unbounded type.
pub const MAX: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// Bytes, UTF-16 units for the national types, or a vector's dimensions.
    pub length: u32,
    pub precision: u8,
    pub scale: u8,
    pub collation: Collation,
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        let (precision, scale) = match kind {
            Kind::Bit => (1, 0),
            Kind::TinyInt => (3, 0),
            Kind::SmallInt => (5, 0),
            Kind::Int | Kind::Date => (10, 0),
            Kind::BigInt => (19, 0),
            Kind::SmallMoney => (10, 4),
            Kind::Money => (19, 4),
            Kind::Decimal | Kind::Numeric => (18, 0),
            Kind::Real => (24, 0),
            Kind::Float => (53, 0),
            Kind::SmallDateTime => (16, 0),
            Kind::DateTime => (23, 3),
            Kind::Time => (16, 7),
            Kind::DateTime2 => (27, 7),
            Kind::DateTimeOffset => (34, 7),
            _ => (0, 0),
        };
        let length = if kind == Kind::RowVersion { 8 } else { MAX };
        Self { kind, length, precision, scale, collation: Collation::SERVER }
    }
}

impl Type {
    pub fn sized(kind: Kind, length: u32) -> Self {
        Self { length: if length > kind.longest() { MAX } else { length.max(1) }, ..kind.into() }
    }

    pub fn sysname() -> Self {
        Self::sized(Kind::NVarChar, 128)
    }

    pub fn lsn() -> Self {
        Self::sized(Kind::Binary, 10)
    }

    pub fn numeric(precision: u8, scale: u8) -> Self {
        Self { precision, scale, ..Kind::Numeric.into() }
    }

    pub fn fractional(kind: Kind, scale: u8) -> Self {
        let full = Self::from(kind);
        Self { precision: full.precision - (7 - scale) - u8::from(scale == 0), scale, ..full }
    }

    pub fn collated(self, collation: Collation) -> Self {
        Self { collation, ..self }
    }

    pub fn family(&self) -> Family {
        self.kind.family()
    }

    pub fn is_max(&self) -> bool {
        self.kind.is_sized() && self.length == MAX
    }

    /// A built-in type as declared. `default_length` is 1 in a declaration and 30 in a cast.
    pub fn declared(name: &str, arguments: &[u32], default_length: u32) -> Result<Option<Self>> {
        let name = match name {
            "sysname" => return Ok(Some(Self::sysname())),
            "integer" => "int",
            "dec" => "decimal",
            "rowversion" => "timestamp",
            other => other,
        };
        let Some(&(kind, ..)) = KINDS.iter().find(|entry| entry.1 == name) else { return Ok(None) };
        let first = arguments.first().copied();
        Ok(Some(match (kind, first) {
            (Kind::VarChar | Kind::NVarChar | Kind::VarBinary, Some(MAX)) => kind.into(),
            (_, Some(length)) if kind.is_sized() && (length == 0 || length > kind.longest()) => {
                bail!(
                    131,
                    "The size ({length}) given to the type '{name}' exceeds the maximum allowed ({}).",
                    kind.longest()
                )
            }
            _ if kind.is_sized() => Self::sized(kind, first.unwrap_or(default_length)),
            (Kind::Decimal | Kind::Numeric, Some(precision)) => {
                let scale = arguments.get(1).copied().unwrap_or(0);
                if !(1..=38).contains(&precision) || scale > precision {
                    bail!(2750, "Specified column precision {precision} or scale {scale} is invalid.");
                }
                Self { kind, ..Self::numeric(precision as u8, scale as u8) }
            }
            (Kind::Float, Some(1..=24)) => Kind::Real.into(),
            (Kind::Float, Some(25..=53)) => kind.into(),
            (Kind::Vector, Some(length @ 1..=1998)) => Self { length, ..kind.into() },
            (_, Some(scale @ 0..=7)) if kind.has_fraction() => Self::fractional(kind, scale as u8),
            (_, None) if kind != Kind::Vector => kind.into(),
            _ => bail!(2716, "Cannot specify this column width on data type {name}."),
        }))
    }

    /// `sys.columns.max_length`.
    pub fn max_length(&self) -> i32 {
        let time = [3, 3, 3, 4, 4, 5, 5, 5][usize::from(self.scale.min(7))];
        match self.kind {
            _ if self.is_max() => -1,
            Kind::NChar | Kind::NVarChar => self.length as i32 * 2,
            kind if kind.is_sized() => self.length as i32,
            Kind::Decimal | Kind::Numeric => match self.precision {
                0..=9 => 5,
                10..=19 => 9,
                20..=28 => 13,
                _ => 17,
            },
            Kind::Time => time,
            Kind::DateTime2 => time + 3,
            Kind::DateTimeOffset => time + 5,
            Kind::Vector => self.length as i32 * 4 + 8,
            kind => KINDS[kind as usize].3,
        }
    }

    /// The type that values of both types take in a comparison, a CASE or a UNION.
    pub fn common(self, other: Self) -> Self {
        let (high, low) = if self.kind >= other.kind { (self, other) } else { (other, self) };
        match high.kind {
            kind if kind.is_sized() => {
                let varying = matches!(low.kind, Kind::VarChar | Kind::VarBinary) || high.length != low.length;
                let kind = match kind {
                    Kind::NChar if varying => Kind::NVarChar,
                    Kind::Char if varying => Kind::VarChar,
                    Kind::Binary if varying => Kind::VarBinary,
                    same => same,
                };
                Self::sized(kind, high.length.max(low.length)).collated(high.collation)
            }
            kind if kind.is_decimal() && low.kind.is_number() => {
                let whole = (high.precision - high.scale).max(low.precision - low.scale);
                let scale = high.scale.max(low.scale).min(38 - whole);
                Self { kind, ..Self::numeric(whole + scale, scale) }
            }
            kind if kind.has_fraction() && low.family() == Family::Temporal => {
                Self::fractional(kind, high.scale.max(low.scale))
            }
            _ => high,
        }
    }
}
