//! Errors, classified by what happens next.

use std::fmt;

use crate::model::{TableName, redact};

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

/// The causes that some caller deals with in a way of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Other,
    /// Two rows have, or had, one key.
    DuplicateKeys,
    /// Somebody else's lock outlasted the wait for it.
    LockTimeout,
    UnknownColumn,
    /// A constraint or unique index in the warehouse refuses a row; with its table, if the server names it.
    Constraint(Option<Box<TableName>>),
    /// The target might take the same changes in smaller frames.
    Oversized,
    /// A table cannot be compared before `sync` has done its work on it.
    AwaitsSync,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub cause: Cause,
    pub message: String,
    pub remedy: Option<String>,
    /// The table at fault, where one call served several.
    pub table: Option<TableName>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, cause: Cause::Other, message: message.into(), remedy: None, table: None }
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

    pub fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub fn duplicate_keys() -> Self {
        Self::refused("several rows have, or had, the same key").because(Cause::DuplicateKeys).remedy(
            "set `key` for this table to columns that are unique and never NULL, or mend the rows and `wakeline reload` it",
        )
    }

    /// For an error of a statement on one table, whose lock must not keep the other tables waiting.
    pub fn blaming_its_lock(self) -> Self {
        if self.cause != Cause::LockTimeout {
            return self;
        }
        Self { kind: Kind::Refused, ..self }
            .remedy("end the transaction that has the table locked; the next run tries again")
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
            other => {
                Self::refused(format!("a value cannot be converted: {}", redact::before_values(&other.to_string())))
            }
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::failed(format!("internal error: {error}"))
    }
}
