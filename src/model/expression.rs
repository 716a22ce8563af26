//! The T-SQL of filters and derived columns: enough of a look to know that it is one expression, which gives the same
//! answer for a row whenever and wherever it is asked. The source does the rest.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::digest;

/// T-SQL that the source evaluates. Its text can hold a salt or a customer's number, so only a digest is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "StoredExpression")]
pub struct Expression {
    digest: String,
    /// As [`Mentions::names`].
    pub names: Vec<String>,
    #[serde(skip)]
    text: Option<Arc<str>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredExpression {
    Digest { digest: String, names: Vec<String> },
    Format1(String),
}

impl From<StoredExpression> for Expression {
    fn from(stored: StoredExpression) -> Self {
        match stored {
            StoredExpression::Digest { digest, names } => Self { digest, names, text: None },
            StoredExpression::Format1(text) => Self { text: None, ..Self::new(&text) },
        }
    }
}

impl Expression {
    pub fn new(text: &str) -> Self {
        Self { digest: digest(&[text]), names: mentions(text).unwrap_or_default().names, text: Some(text.into()) }
    }

    /// Not so of one that was read from the state.
    pub fn has_text(&self) -> bool {
        self.text.is_some()
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Expression {}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.digest)
    }
}

/// The T-SQL.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.as_deref().expect("the source is read with the config's expressions, not the state's"))
    }
}

/// With these, a row's answer could change without any change to the row.
const NOT_OF_THE_ROW: &[&str] = &[
    "app_name",
    "crypt_gen_random",
    "current_date",
    "current_timestamp",
    "current_user",
    "getdate",
    "getutcdate",
    "host_name",
    "newid",
    "over",
    "rand",
    "select",
    "session_context",
    "session_user",
    "suser_name",
    "suser_sname",
    "sysdatetime",
    "sysdatetimeoffset",
    "system_user",
    "sysutcdatetime",
    "user",
    "user_name",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mentions {
    /// Every name that may be a column's, in lower case.
    pub names: Vec<String>,
    /// Those that have a dot after them: a column with a method, or the schema of a function.
    pub before_a_dot: Vec<String>,
}

pub fn mentions(sql: &str) -> Result<Mentions, String> {
    let (mut found, mut depth, mut rest) = (Mentions::default(), 0_u32, sql.trim());
    if rest.is_empty() {
        return Err("it is empty".into());
    }
    while let Some(first) = rest.chars().next() {
        let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$' | '#');
        let name;
        (name, rest) = match first {
            _ if rest.starts_with("--") || rest.starts_with("/*") => return Err("it has a comment".into()),
            ';' | '@' => return Err(format!("it has a `{first}`")),
            '\'' => (None, take_quoted(&rest[1..], '\'').ok_or("a ' is missing")?.1),
            '[' | '"' => {
                let (name, after) =
                    take_quoted(&rest[1..], if first == '[' { ']' } else { '"' }).ok_or("a name is not closed")?;
                (Some(name.to_lowercase()), after)
            }
            _ if is_word(first) => {
                let (word, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
                let word = word.to_lowercase();
                if NOT_OF_THE_ROW.contains(&word.as_str()) {
                    return Err(format!("it uses {}, and may depend only on the row", word.to_uppercase()));
                }
                let is_a_name = !(first.is_ascii_digit() || after.starts_with('\'') || after.starts_with('('));
                (is_a_name.then_some(word), after)
            }
            _ => {
                depth = depth
                    .checked_add_signed(i32::from(first == '(') - i32::from(first == ')'))
                    .ok_or("a ( is missing")?;
                (None, &rest[first.len_utf8()..])
            }
        };
        found.before_a_dot.extend(name.clone().filter(|_| rest.starts_with('.')));
        found.names.extend(name);
    }
    if depth > 0 { Err("a ) is missing".into()) } else { Ok(found) }
}

/// Splits text after its closing quote. A doubled one stands for itself.
pub fn take_quoted(mut rest: &str, closer: char) -> Option<(String, &str)> {
    let mut text = String::new();
    loop {
        let (piece, after) = rest.split_once(closer)?;
        text.push_str(piece);
        let Some(after) = after.strip_prefix(closer) else { return Some((text, after)) };
        text.push(closer);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_names_but_not_in_strings() {
        let found = mentions("Region = N'it''s; --' AND LEN([a]]b]) > 1e3 AND [dbo].[f](x) = 0").unwrap();
        assert_eq!(found.names, ["region", "and", "a]b", "and", "dbo", "f", "x"]);
        assert_eq!(found.before_a_dot, ["dbo"]);
    }

    #[test]
    fn refuses_what_is_not_one_expression_of_the_row() {
        for sql in [
            "1=1) OR (1=1",
            "a = 1; DROP TABLE t",
            "a = 1 --",
            "a > GetDate()",
            "a IN (SELECT 1)",
            "a = 'x",
            "@P1 = 1",
            " ",
        ] {
            assert!(mentions(sql).is_err(), "{sql}");
        }
    }
}
