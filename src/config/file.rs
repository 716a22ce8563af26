//! The keys of `wakeline.toml`, and its syntax errors.

use std::{
    num::{NonZeroU8, NonZeroU32},
    path::PathBuf,
};

use serde::Deserialize;

use super::{TableRule, alerts::AlertsSection, target::TargetSection};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnGap {
    Reload,
    Stop,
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
        let likeness = |name: &str| strsim::jaro_winkler(&wrong, name);
        let nearest = quoted.filter(|name| likeness(name) >= 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
        return Some(format!("the nearest right name is `{nearest}`"));
    }
    if message.starts_with("expected a nonzero") {
        return Some("write a whole number above 0, without quotes".into());
    }
    if line.contains('\u{a0}') {
        return Some("the line has a no-break space, as from a web page; type an ordinary one".into());
    }
    if line.starts_with("```") {
        return Some("remove the lines of backticks".into());
    }
    if line.contains(['“', '”', '‘', '’']) {
        return Some("use straight quotes (\") in place of curly ones".into());
    }
    line.contains('\\').then(|| r"put text that has a backslash in single quotes, like 'Server=db1\SALES'".into())
}
