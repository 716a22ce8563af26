//! SQL Server's column types, and which of them can stand in for which.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Characters or bytes; `None` is `max`.
pub type Length = Option<u16>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text {
    pub length: Length,
    pub unicode: bool,
    pub padded: bool,
    pub collation: String,
    /// Of the collation. It matters only where `unicode` is false.
    pub code_page: u16,
}

/// The type columns of a row of `sys.columns`, with the name of its base type.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CatalogType {
    pub type_name: Option<String>,
    pub max_length: i16,
    pub precision: u8,
    pub scale: u8,
    pub collation_name: Option<String>,
    pub code_page: Option<u16>,
    /// Made under `ANSI_PADDING OFF`, so that a nullable `char` is stored like a `varchar`.
    pub is_trimmed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SqlType {
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Float,
    Decimal(u8, u8),
    SmallMoney,
    Money,
    Date,
    Time(u8),
    SmallDateTime,
    DateTime,
    DateTime2(u8),
    DateTimeOffset(u8),
    Text(Text),
    Binary { length: Length, padded: bool },
    Guid,
    Xml,
    Variant,
    HierarchyId,
    Geography,
    Geometry,
}

/// Tells any two strings apart, trailing spaces aside, and exists in every version.
const BINARY_COLLATION: &str = "Latin1_General_BIN2";

impl SqlType {
    pub fn unicode(length: Length) -> Self {
        Self::Text(Text { length, unicode: true, padded: false, collation: BINARY_COLLATION.into(), code_page: 1252 })
    }

    /// Deprecated and brand-new types become the plain ones that hold the same values.
    pub fn from_catalog(row: &CatalogType) -> Option<Self> {
        let (name, precision, scale) = (row.type_name.as_deref()?, row.precision, row.scale);
        let bytes = u16::try_from(row.max_length).ok();
        let text = |length: Length, unicode: bool| {
            let collation = row.collation_name.clone().unwrap_or(BINARY_COLLATION.into());
            let padded = name == "nchar" || (name == "char" && !row.is_trimmed);
            Self::Text(Text { length, unicode, padded, collation, code_page: row.code_page.unwrap_or(1252) })
        };
        Some(match name {
            "bit" => Self::Bit,
            "tinyint" => Self::TinyInt,
            "smallint" => Self::SmallInt,
            "int" => Self::Int,
            "bigint" => Self::BigInt,
            "real" => Self::Real,
            "float" => Self::Float,
            "decimal" | "numeric" => Self::Decimal(precision, scale),
            "smallmoney" => Self::SmallMoney,
            "money" => Self::Money,
            "date" => Self::Date,
            "time" => Self::Time(scale),
            "smalldatetime" => Self::SmallDateTime,
            "datetime" => Self::DateTime,
            "datetime2" => Self::DateTime2(scale),
            "datetimeoffset" => Self::DateTimeOffset(scale),
            "char" | "varchar" => text(bytes, false),
            "nchar" | "nvarchar" => text(bytes.map(|bytes| bytes / 2), true),
            "text" => text(None, false),
            "ntext" => text(None, true),
            "json" | "vector" => Self::unicode(None),
            "binary" | "timestamp" => Self::Binary { length: bytes, padded: name == "timestamp" || !row.is_trimmed },
            "varbinary" => Self::Binary { length: bytes, padded: false },
            "image" => Self::Binary { length: None, padded: false },
            "uniqueidentifier" => Self::Guid,
            "xml" => Self::Xml,
            "sql_variant" => Self::Variant,
            "hierarchyid" => Self::HierarchyId,
            "geography" => Self::Geography,
            "geometry" => Self::Geometry,
            _ => return None,
        })
    }

    pub fn collation(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(&text.collation) } else { None }
    }

    /// Precision and scale, for the types that are exact fractions.
    pub fn decimal(&self) -> Option<(u8, u8)> {
        match *self {
            Self::Decimal(precision, scale) => Some((precision, scale)),
            Self::Money => Some((19, 4)),
            Self::SmallMoney => Some((10, 4)),
            _ => None,
        }
    }

    /// The most decimal digits of an integer type.
    fn integer_digits(&self) -> Option<u8> {
        match self {
            Self::Bit => Some(1),
            Self::TinyInt => Some(3),
            Self::SmallInt => Some(5),
            Self::Int => Some(10),
            Self::BigInt => Some(19),
            _ => None,
        }
    }

    /// The most bytes that a value takes in an index; `None` for the types that no index takes.
    pub fn key_bytes(&self) -> Option<usize> {
        match self {
            Self::Text(text) => text.length.map(|length| usize::from(length) << u8::from(text.unicode)),
            Self::Binary { length, .. } => length.map(usize::from),
            Self::Xml | Self::Geography | Self::Geometry => None,
            Self::Variant => Some(8016),
            Self::HierarchyId => Some(892),
            Self::Guid | Self::Decimal(..) => Some(17),
            Self::DateTimeOffset(_) => Some(10),
            _ => Some(8),
        }
    }

    /// Whether two values can differ although SQL Server calls them equal: `a` and `A `, or one instant in two zones.
    pub fn compares_loosely(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Binary { padded: false, .. } | Self::DateTimeOffset(_) | Self::Variant)
    }

    /// Whether every value of `other` converts to this type without loss.
    pub fn holds(&self, other: &Self) -> bool {
        let fits = |outer: Length, inner: Length| outer.is_none_or(|outer| inner.is_some_and(|inner| inner <= outer));
        if let (Some(outer), Some(inner)) = (self.integer_digits(), other.integer_digits()) {
            return outer >= inner;
        }
        match (self, other) {
            (Self::Decimal(precision, scale), _) => (other.decimal())
                .or(other.integer_digits().map(|digits| (digits, 0)))
                .is_some_and(|(p, s)| *scale >= s && precision - scale >= p - s),
            (Self::Time(outer), Self::Time(inner))
            | (Self::DateTime2(outer), Self::DateTime2(inner))
            | (Self::DateTimeOffset(outer), Self::DateTimeOffset(inner)) => outer >= inner,
            (Self::DateTime2(scale), Self::DateTime) => *scale >= 3,
            (Self::DateTime2(_), Self::SmallDateTime | Self::Date)
            | (Self::DateTime, Self::SmallDateTime)
            | (Self::Money, Self::SmallMoney)
            | (Self::Float, Self::Real) => true,
            (Self::Text(outer), Self::Text(inner)) => {
                let same_alphabet = outer.unicode || (!inner.unicode && outer.code_page == inner.code_page);
                same_alphabet && fits(outer.length, inner.length) && (!outer.padded || inner.padded)
            }
            (Self::Binary { length: outer, padded }, Self::Binary { length: inner, padded: inner_padded }) => {
                fits(*outer, *inner) && (!padded || *inner_padded)
            }
            _ => self == other,
        }
    }

    /// Whether a column of this type gives back the values of `other` as they were: it holds them and pads nothing.
    pub fn carries(&self, other: &Self) -> bool {
        let pads = matches!(self, Self::Text(Text { padded: true, .. }) | Self::Binary { padded: true, .. });
        self.holds(other) && !(pads && self.length() != other.length())
    }

    fn length(&self) -> Length {
        match self {
            Self::Text(Text { length, .. }) | Self::Binary { length, .. } => *length,
            _ => None,
        }
    }

    /// Whether `ALTER COLUMN` from this type to `new` leaves every value as it was. CDC records no change for the
    /// values that it rounds or pads.
    pub fn alter_keeps_values(&self, new: &Self) -> bool {
        match (self, new) {
            (_, Self::Text(Text { padded: true, .. }) | Self::Binary { padded: true, .. } | Self::Bit) => self == new,
            // Shortening fails rather than cut a value, but it does cut trailing spaces.
            (Self::Text(_), _) | (Self::Binary { .. }, _) => new.holds(self),
            (Self::DateTime, Self::DateTime2(_)) => false,
            _ => new.holds(self) || (self.integer_digits().is_some() && new.integer_digits().is_some()),
        }
    }
}

/// The T-SQL name, without collation.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let varying = |padded: bool| if padded { "" } else { "var" };
        let size = |length: Length| length.map_or("max".to_owned(), |length| length.to_string());
        let name = match self {
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::Time(scale) => return write!(f, "time({scale})"),
            Self::DateTime2(scale) => return write!(f, "datetime2({scale})"),
            Self::DateTimeOffset(scale) => return write!(f, "datetimeoffset({scale})"),
            Self::Text(text) => {
                let national = if text.unicode { "n" } else { "" };
                return write!(f, "{national}{}char({})", varying(text.padded), size(text.length));
            }
            Self::Binary { length, padded } => return write!(f, "{}binary({})", varying(*padded), size(*length)),
            Self::Bit => "bit",
            Self::TinyInt => "tinyint",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Real => "real",
            Self::Float => "float",
            Self::SmallMoney => "smallmoney",
            Self::Money => "money",
            Self::Date => "date",
            Self::SmallDateTime => "smalldatetime",
            Self::DateTime => "datetime",
            Self::Guid => "uniqueidentifier",
            Self::Xml => "xml",
            Self::Variant => "sql_variant",
            Self::HierarchyId => "hierarchyid",
            Self::Geography => "geography",
            Self::Geometry => "geometry",
        };
        f.write_str(name)
    }
}

#[cfg(test)]
mod tests {
    use super::{SqlType::*, *};

    fn text(name: &str, max_length: i16, code_page: u16) -> SqlType {
        let row =
            CatalogType { type_name: Some(name.into()), max_length, code_page: Some(code_page), ..Default::default() };
        SqlType::from_catalog(&row).unwrap()
    }

    #[test]
    fn a_type_holds_another_only_without_loss() {
        assert!(BigInt.holds(&Int) && !Int.holds(&BigInt));
        assert!(Decimal(12, 2).holds(&Int) && !Decimal(11, 2).holds(&Int));
        assert!(Decimal(19, 4).holds(&Money) && !Money.holds(&Decimal(19, 4)) && !Float.holds(&Money));
        assert!(DateTime2(3).holds(&DateTime) && !DateTime.holds(&DateTime2(3)));
        assert!(text("nvarchar", 20, 1252).holds(&text("varchar", 10, 1251)));
        assert!(!text("varchar", -1, 1252).holds(&text("nvarchar", 2, 1252)));
        assert!(!text("varchar", 20, 1252).holds(&text("varchar", 10, 1251)));
    }

    #[test]
    fn padding_and_rounding_change_values() {
        assert!(Int.alter_keeps_values(&BigInt) && BigInt.alter_keeps_values(&Int));
        assert!(text("varchar", 5, 1252).alter_keeps_values(&text("nvarchar", -1, 1252)));
        assert!(!text("char", 5, 1252).alter_keeps_values(&text("char", 9, 1252)));
        assert!(!Decimal(9, 4).alter_keeps_values(&Decimal(9, 2)));
        assert!(!DateTime.alter_keeps_values(&DateTime2(7)));
        assert!(!Int.alter_keeps_values(&Bit));
    }
}
