//! The `[[table]]` entries: which tables are kept, and how.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;

use crate::{
    error::{Error, Result},
    model::{CatalogType, Mode, NamePattern, SqlType, TableName, Via, Zone, expression},
};

const LONGEST_TRANSACTION: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[table]] entry, with two brackets")]
pub struct TableRule {
    pub name: NamePattern,
    #[serde(default)]
    pub skip: bool,
    pub group: Option<String>,
    pub key: Option<Vec<String>>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub via: Via,
    pub cursor: Option<Vec<String>>,
    pub clock: Option<Zone>,
    #[serde(default, with = "humantime_serde")]
    pub max_transaction: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub every: Option<Duration>,
    pub log: Option<NamePattern>,
    pub snapshot: Option<bool>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub include: Option<Vec<String>>,
    #[serde(default)]
    pub exclude: Vec<String>,
    pub target_schema: Option<String>,
    pub target_table: Option<String>,
    /// From the source's column name to the warehouse's.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
    #[serde(default)]
    pub derive: BTreeMap<String, Derived>,
    #[serde(default)]
    pub sees_all_rows: bool,
    #[serde(default)]
    pub trust_rebuilds: bool,
    /// Of all entries, the most specific first. What one of them leaves out stays out under another.
    #[serde(skip)]
    pub column_lists: Arc<[ColumnLists]>,
}

/// An entry's `include` and `exclude`.
#[derive(Debug)]
pub struct ColumnLists {
    pub tables: NamePattern,
    pub include: Option<Vec<String>>,
    pub exclude: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a derived column, like { sql = \"qty * price\", type = \"money\" }")]
pub struct Derived {
    pub sql: String,
    #[serde(rename = "type")]
    pub sql_type: DerivedType,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct DerivedType(CatalogType);

impl DerivedType {
    /// Text is stored as Unicode, in the given collation.
    pub fn with_collation(&self, collation: Option<&str>) -> Option<SqlType> {
        SqlType::from_catalog(&CatalogType { collation_name: collation.map(String::from), ..self.0.clone() })
    }
}

impl TryFrom<String> for DerivedType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let compact = text.to_lowercase().replace(' ', "");
        let (name, sizes) = compact.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((&compact, ""));
        let sizes = sizes
            .split_terminator(',')
            .map(|size| if size == "max" { Some(-1) } else { size.parse().ok().filter(|&n| n >= 0) });
        let (name, max_length, precision, scale) = match (name, sizes.collect::<Option<Vec<i16>>>().as_deref()) {
            ("varchar" | "nvarchar", Some(&[length @ (-1 | 1..=4000)])) => ("nvarchar", (length * 2).max(-1), 0, 0),
            ("varbinary", Some(&[length @ (-1 | 1..=8000)])) => (name, length, 0, 0),
            ("decimal" | "numeric", Some(&[precision @ 1..=38])) => (name, 0, precision, 0),
            ("decimal" | "numeric", Some(&[precision @ 1..=38, scale @ 0..=38])) if scale <= precision => {
                (name, 0, precision, scale)
            }
            ("time" | "datetime2" | "datetimeoffset", Some(&[scale @ 0..=7])) => (name, 0, 0, scale),
            ("time" | "datetime2" | "datetimeoffset", Some([])) => (name, 0, 0, 7),
            (
                "bit" | "tinyint" | "smallint" | "int" | "bigint" | "real" | "float" | "money" | "date" | "datetime"
                | "uniqueidentifier",
                Some([]),
            ) => (name, 0, 0, 0),
            _ => {
                return Err(format!(
                    "{text} is not a type for a derived column; write one like int, decimal(18,2) or nvarchar(50)"
                ));
            }
        };
        let (precision, scale) = (precision as u8, scale as u8);
        Ok(Self(CatalogType { type_name: Some(name.into()), max_length, precision, scale, ..CatalogType::default() }))
    }
}

impl TableRule {
    pub fn new(name: NamePattern) -> Self {
        Self {
            name,
            skip: false,
            group: None,
            key: None,
            mode: Mode::default(),
            via: Via::default(),
            cursor: None,
            clock: None,
            max_transaction: None,
            every: None,
            log: None,
            snapshot: None,
            filter: None,
            include: None,
            exclude: Vec::new(),
            target_schema: None,
            target_table: None,
            rename: BTreeMap::new(),
            derive: BTreeMap::new(),
            sees_all_rows: false,
            trust_rebuilds: false,
            column_lists: Arc::default(),
        }
    }

    /// A pattern takes no views.
    pub fn polls(&self, is_view: bool) -> bool {
        self.via.is_polled() && (!is_view || self.name.exact().is_some())
    }

    pub fn target(&self, source: &TableName) -> TableName {
        TableName::new(
            self.target_schema.as_ref().unwrap_or(&source.schema),
            self.target_table.as_ref().unwrap_or(&source.table),
        )
    }

    /// A key that would be ignored means that the table is not read as the user thinks.
    fn polling_fault(&self) -> Option<String> {
        let (via, cursors) = (self.via, self.cursor.as_ref().map(Vec::len));
        let foreign = [
            ("cursor", cursors.is_some() && !via.misses_deletes()),
            ("clock", self.clock.is_some() && !via.goes_by_time()),
            ("max_transaction", self.max_transaction.is_some() && !via.minds_writers()),
            ("every", self.every.is_some() && via != Via::Full),
            ("log", self.log.is_some() && via != Via::FramedLog),
        ];
        Some(match foreign.iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => format!("`{key}` does not go with via = \"{via}\""),
            None if via.goes_by_time() && cursors.unwrap_or(0) == 0 => {
                format!("via = \"{via}\" needs its timestamp columns, like cursor = [\"modified_at\"]")
            }
            None if !via.goes_by_time() && cursors.is_some_and(|count| count != 1) => {
                format!("via = \"{via}\" takes one column in `cursor`")
            }
            None if self.log.as_ref().is_some_and(|log| log.exact().is_none() || self.name.exact().is_none()) => {
                "`log` goes with one table, and names one".into()
            }
            None if self.max_transaction > Some(LONGEST_TRANSACTION) => "`max_transaction` is over 30 days".into(),
            None => return None,
        })
    }

    fn fault(&self) -> Option<String> {
        let mut names = self
            .rename
            .values()
            .chain(self.derive.keys())
            .chain(&self.target_schema)
            .chain(&self.target_table)
            .chain(&self.group);
        let expressions =
            self.derive.iter().map(|(name, derived)| (format!("the derived column {name}"), &derived.sql));
        let mut expressions = self.filter.iter().map(|sql| ("`where`".to_owned(), sql)).chain(expressions);
        match () {
            () if self.key.as_ref().is_some_and(Vec::is_empty) => Some("`key` is empty".into()),
            () if self.target_table.is_some() && self.name.exact().is_none() => {
                Some("a pattern cannot have `target_table`".into())
            }
            () if names.any(|name| !(1..=128).contains(&name.encode_utf16().count())) => {
                Some("a name must have 1 to 128 characters".into())
            }
            () => expressions.find_map(|(what, sql)| {
                expression::mentions(sql).err().map(|cause| format!("{what} cannot be used: {cause}"))
            }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rules(Vec<TableRule>);

impl Default for Rules {
    fn default() -> Self {
        Self(vec![TableRule::new("*".parse().expect("a valid pattern"))])
    }
}

impl Rules {
    pub fn new(mut entries: Vec<TableRule>) -> Result<Self> {
        for (index, entry) in entries.iter().enumerate() {
            // Only one entry applies to a table, so the other's keys would be lost in silence.
            if entries[..index].iter().any(|earlier| earlier.name == entry.name) {
                return Err(
                    Error::usage(format!("{} has two [[table]] entries", entry.name)).remedy("join them in one")
                );
            }
            if let Some(fault) = entry.fault().or(entry.polling_fault()) {
                return Err(Error::usage(format!("[[table]] {}: {fault}", entry.name)));
            }
        }
        if entries.iter().all(|entry| entry.skip) {
            entries.splice(..0, Self::default().0);
        }
        let with_lists = entries.iter().rev().filter(|entry| entry.include.is_some() || !entry.exclude.is_empty());
        let mut lists =
            Vec::from_iter(with_lists.cloned().map(|TableRule { name, include, exclude, .. }| ColumnLists {
                tables: name,
                include,
                exclude,
            }));
        lists.sort_by_key(|lists| Reverse(lists.tables.specificity()));
        let lists = Arc::<[_]>::from(lists);
        entries.iter_mut().for_each(|entry| entry.column_lists = lists.clone());
        Ok(Self(entries))
    }

    /// The most specific entry that matches, unless it skips the table.
    pub fn find(&self, name: &TableName, case_sensitive: bool) -> Option<&TableRule> {
        let matching = self.0.iter().filter(|entry| entry.name.matches(name, case_sensitive));
        matching.max_by_key(|entry| entry.name.specificity()).filter(|entry| !entry.skip)
    }

    /// Whether the user has said which tables are wanted, and not only which are not.
    pub fn is_explicit(&self) -> bool {
        self.selecting().any(|entry| entry.name != Self::default().0[0].name)
    }

    pub fn polls(&self) -> bool {
        self.selecting().any(|entry| entry.via.is_polled())
    }

    pub fn selecting(&self) -> impl Iterator<Item = &TableRule> {
        self.0.iter().filter(|entry| !entry.skip)
    }
}
