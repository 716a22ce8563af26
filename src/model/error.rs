//! Errors, classified by what happens next.

use std::fmt;

use crate::model::TableName;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The user must change the command or the config.
    Usage,
    /// Another run holds the lock, or has overtaken this one.
    Locked,
    /// Likely to pass: reconnect, read the positions again and retry.
    Passing,
    /// One statement or value was refused. The table concerned is held; the others go on.
    Refused,
    /// The run cannot go on.
    Failed,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub remedy: Option<String>,
    /// The table at fault, where one call served several.
    pub table: Option<TableName>,
    /// The target might take the same changes in smaller frames.
    pub is_oversized: bool,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, table: None, is_oversized: false }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn passing(message: impl Into<String>) -> Self {
        Self::new(Kind::Passing, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Kind::Refused, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn during(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// For a refusal that no single table is to blame for.
    pub fn about_the_run(self) -> Self {
        Self { kind: if self.kind == Kind::Refused { Kind::Failed } else { self.kind }, ..self }
    }

    pub fn in_table(self, table: &TableName) -> Self {
        Self { table: Some(table.clone()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.remedy.as_ref().map_or(Ok(()), |remedy| write!(f, "\n  remedy: {remedy}"))
    }
}

impl std::error::Error for Error {}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::IoError(_, cause) => {
                Self::failed(format!("cannot use a temporary file: {cause}"))
                    .remedy("free some space in the temporary folder, or name another in TMPDIR (TMP on Windows)")
            }
            other => Self::refused(other.to_string()),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::failed(format!("internal error: {error}"))
    }
}
