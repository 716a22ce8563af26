//! The keys of `wakeline.toml`, and its syntax errors.

use std::{
    num::{NonZeroU8, NonZeroU32},
    path::PathBuf,
};

use serde::Deserialize;

use super::{TableRule, alerts::AlertsSection};
use crate::error::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub source: SourceSection,
    pub target: Option<TargetSection>,
    #[serde(default)]
    pub table: Vec<TableRule>,
    #[serde(default)]
    pub alerts: AlertsSection,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source] section")]
pub struct SourceSection {
    pub connection: String,
    pub password_env: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_env: Option<String>,
    pub token_file: Option<PathBuf>,
    pub name: Option<String>,
    pub connections: Option<NonZeroU8>,
    pub on_gap: Option<OnGap>,
    #[serde(default)]
    pub manage_capture: bool,
    pub consistent: Option<bool>,
    pub range_rows: Option<NonZeroU32>,
    pub frame_transactions: Option<NonZeroU32>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [target] section")]
pub struct TargetSection {
    #[serde(default)]
    pub kind: TargetKind,
    pub path: Option<PathBuf>,
    pub connection: Option<String>,
    pub password_env: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_env: Option<String>,
    pub token_file: Option<PathBuf>,
    pub apply: Option<Apply>,
    pub companions: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    #[default]
    DuckDb,
    SqlServer,
    Postgres,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Apply {
    #[default]
    Merge,
    UpdateInsert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnGap {
    Reload,
    Stop,
}

impl TargetSection {
    /// A key that would be ignored means that the rows are about to go somewhere else than intended.
    pub fn refuse_keys_of_other_kinds(&self) -> Result<()> {
        let has_login = self.password_env.is_some() || self.password_file.is_some();
        let has_token = self.token_env.is_some() || self.token_file.is_some();
        let (kind, foreign) = match self.kind {
            TargetKind::DuckDb => (
                "duckdb",
                vec![
                    ("`connection`", self.connection.is_some()),
                    ("`apply`", self.apply.is_some()),
                    ("a password or token", has_login || has_token),
                ],
            ),
            TargetKind::Postgres => ("postgres", vec![("`path`", self.path.is_some()), ("a token", has_token)]),
            TargetKind::SqlServer => {
                ("sqlserver", vec![("`path`", self.path.is_some()), ("`companions`", self.companions.is_some())])
            }
        };
        foreign.iter().find(|(_, present)| *present).map_or(Ok(()), |(key, _)| {
            Err(Error::usage(format!("{key} does not go with kind = \"{kind}\"")).remedy("remove it, or set `kind`"))
        })
    }
}

/// The parser's own report quotes the line, which may hold a password, so only its message is used.
pub fn parse(text: &str) -> Result<File> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        let line = text.as_bytes()[..start.min(text.len())].iter().filter(|&&byte| byte == b'\n').count() + 1;
        let message = without_values(error.message());
        let remedy = remedy(&message, text.lines().nth(line - 1).unwrap_or(""));
        Error { remedy, ..Error::usage(format!("line {line}: {message}")) }
    })
}

fn without_values(message: &str) -> String {
    match (message.strip_prefix("invalid type: "), message.rsplit_once(", expected ")) {
        (Some(_), Some((_, expected))) => format!("expected {expected}"),
        (None, Some((found, expected))) if found.contains(['=', '@']) => format!("expected {expected}"),
        _ => message.to_owned(),
    }
}

fn remedy(message: &str, line: &str) -> Option<String> {
    if message.starts_with("unknown field") || message.starts_with("unknown variant") {
        let mut quoted = message.split('`').skip(1).step_by(2);
        let wrong = quoted.next()?.to_lowercase();
        let nearest =
            quoted.max_by(|a, b| strsim::jaro_winkler(&wrong, a).total_cmp(&strsim::jaro_winkler(&wrong, b)))?;
        return Some(format!("the nearest right name is `{nearest}`"));
    }
    if line.contains(['“', '”', '‘', '’']) {
        return Some("use straight quotes (\") in place of curly ones".into());
    }
    line.contains('\\').then(|| r"put text that has a backslash in single quotes, like 'Server=db1\SALES'".into())
}
