//! Table names, and the patterns that users write for them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use super::expression::take_quoted;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    /// The name as a case-insensitive catalog sees it.
    pub fn folded(&self) -> Self {
        Self::new(self.schema.to_lowercase(), self.table.to_lowercase())
    }

    /// Two tables with one such key are one table in some warehouse.
    pub fn claim_key(&self) -> String {
        self.folded().bracketed()
    }

    pub fn bracketed(&self) -> String {
        format!("{}.{}", bracket(&self.schema), bracket(&self.table))
    }

    /// The name as one word of a command line.
    pub fn as_argument(&self) -> String {
        let text = self.to_string();
        if text.contains('[') { format!("\"{}\"", text.replace('"', "\\\"")) } else { text }
    }
}

/// Sixteen hex digits that stand for some names, wherever those may be too long or too odd.
pub fn digest(names: &[&str]) -> String {
    hex::encode(&Sha256::digest(names.join("\0"))[..8])
}

/// Quotes an identifier for T-SQL.
pub fn bracket(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// Quotes text for T-SQL. A backslash before a line break would join the lines, so that pair is doubled.
pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''").replace("\\\r\n", "\\\\\r\n\r\n").replace("\\\n", "\\\\\n\n"))
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |part: &str| {
            if part.chars().all(|c| c.is_alphanumeric() || c == '_') { part.to_owned() } else { bracket(part) }
        };
        write!(f, "{}.{}", shown(&self.schema), shown(&self.table))
    }
}

/// `dbo.Orders`, `[Order Details]` or `sales.*`. Within brackets or double quotes nothing is a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern {
    schema: PatternPart,
    table: PatternPart,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct PatternPart {
    text: String,
    wild: bool,
}

impl PatternPart {
    fn matches(&self, name: &str, case_sensitive: bool) -> bool {
        match (self.wild, case_sensitive) {
            (true, true) => WildMatch::new(&self.text).matches(name),
            (true, false) => WildMatch::new_case_insensitive(&self.text).matches(name),
            (false, true) => self.text == name,
            (false, false) => {
                self.text.chars().flat_map(char::to_lowercase).eq(name.chars().flat_map(char::to_lowercase))
            }
        }
    }

    /// Takes one part off the front of a dotted name.
    fn take(text: &str) -> Result<(Self, &str), String> {
        let text = text.trim_start();
        let closer = match text.chars().next() {
            Some('[') => ']',
            Some('"') => '"',
            _ => {
                let (part, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
                return Ok((Self { text: part.trim_end().to_owned(), wild: part.contains(['*', '?']) }, rest));
            }
        };
        let (name, rest) = take_quoted(&text[1..], closer).ok_or(format!("{closer} is missing"))?;
        Ok((Self { text: name, wild: false }, rest.trim_start()))
    }
}

impl NamePattern {
    pub fn matches(&self, name: &TableName, case_sensitive: bool) -> bool {
        self.schema.matches(&name.schema, case_sensitive) && self.table.matches(&name.table, case_sensitive)
    }

    /// The one table meant, unless there is a wildcard.
    pub fn exact(&self) -> Option<TableName> {
        (!self.schema.wild && !self.table.wild).then(|| TableName::new(&self.schema.text, &self.table.text))
    }

    /// Higher for a pattern that says more.
    pub fn specificity(&self) -> (bool, usize) {
        let letters = |part: &PatternPart| part.text.chars().filter(|&c| !part.wild || c != '*').count();
        (self.exact().is_some(), letters(&self.schema) + letters(&self.table))
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |cause: &str| format!("`{text}` is not a table name: {cause}");
        let (first, rest) = PatternPart::take(text).map_err(|cause| invalid(&cause))?;
        let (schema, table, rest) = match rest.strip_prefix('.') {
            Some(rest) => {
                let (table, rest) = PatternPart::take(rest).map_err(|cause| invalid(&cause))?;
                (first, table, rest)
            }
            None if first.wild && first.text == "*" => (first.clone(), first, rest),
            None => (PatternPart { text: "dbo".into(), wild: false }, first, rest),
        };
        if !rest.is_empty() || schema.text.is_empty() || table.text.is_empty() {
            return Err(invalid("write schema.table, without the database, and put a name that has a dot in brackets"));
        }
        Ok(Self { schema, table })
    }
}

impl From<&TableName> for NamePattern {
    fn from(name: &TableName) -> Self {
        let part = |text: &str| PatternPart { text: text.to_owned(), wild: false };
        Self { schema: part(&name.schema), table: part(&name.table) }
    }
}

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exact() {
            Some(name) => name.fmt(f),
            None => write!(f, "{}.{}", self.schema.text, self.table.text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> NamePattern {
        text.parse().unwrap()
    }

    #[test]
    fn takes_names_as_users_write_them() {
        assert_eq!(pattern("Orders").exact(), Some(TableName::new("dbo", "Orders")));
        assert_eq!(pattern("dbo.Order Details").exact(), Some(TableName::new("dbo", "Order Details")));
        assert_eq!(pattern(r#" [a.b] . "x""y" "#).exact(), Some(TableName::new("a.b", "x\"y")));
        assert_eq!(pattern("s.[we]]ird*]").exact(), Some(TableName::new("s", "we]ird*")));
        for wrong in ["Shop.dbo.Orders", "dbo.[Orders", "dbo.", "", "[a]b"] {
            assert!(wrong.parse::<NamePattern>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_shown_name_reads_back() {
        let name = TableName::new("a.b", "Order] *");
        assert_eq!(pattern(&name.to_string()).exact(), Some(name));
    }

    #[test]
    fn letter_case_counts_only_where_the_database_says_so() {
        let name = TableName::new("dbo", "Заказы");
        assert!(pattern("DBO.заказы").matches(&name, false));
        assert!(pattern("dbo.зак*").matches(&name, false));
        assert!(!pattern("dbo.заказы").matches(&name, true));
        assert!(pattern("dbo.O*").specificity() > pattern("dbo.*").specificity());
    }
}
