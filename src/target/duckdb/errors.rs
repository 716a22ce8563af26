//! DuckDB's errors, by their class. A row's value can be anywhere in a message but at its start.

use serde::Deserialize;

use crate::model::redact;

#[derive(Debug, PartialEq, Eq)]
pub enum Class {
    /// Another program has the file open.
    InUse,
    OutOfMemory,
    /// The file or the disk is at fault.
    Storage,
    /// A constraint or unique index refuses a row.
    Constraint,
    /// An index, view or column of the user's is in the way of a statement.
    Obstacle,
    Other,
}

/// What `errors_as_json` makes of a message.
#[derive(Deserialize)]
struct Exception {
    exception_type: String,
    exception_message: String,
}

impl Exception {
    /// An appender's errors are not JSON, and begin with their type.
    fn of(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|_| {
            let (exception_type, exception_message) = text.split_once(" Error: ").unwrap_or(("", text));
            Self { exception_type: exception_type.into(), exception_message: exception_message.into() }
        })
    }
}

/// Also gives the message, without the values that it quotes.
pub fn classify(error: &duckdb::Error) -> (Class, String) {
    let Exception { exception_type, exception_message } = Exception::of(&error.to_string());
    let message = exception_message.lines().next().unwrap_or("");
    // A failed commit has only the words of its cause, and a lock that is held has no class of its own on Windows.
    let cause = message.trim_start_matches("Failed to commit: ");
    let begins = |beginnings: &[&str]| beginnings.iter().any(|beginning| cause.starts_with(beginning));
    let is_in_use = begins(&["Could not set lock"]) || cause.contains("used by another process");
    let (class, shown) = match exception_type.as_str() {
        "IO" if is_in_use => (Class::InUse, message.split(" See also").next().unwrap_or(message).into()),
        "IO" => (Class::Storage, message.into()),
        "Out of Memory" => (Class::OutOfMemory, message.into()),
        "TransactionContext" | "FATAL" if begins(&["failed to pin block", "could not allocate", "Out of Memory"]) => {
            (Class::OutOfMemory, message.into())
        }
        "TransactionContext" if begins(&["Could not "]) => (Class::Storage, message.into()),
        "TransactionContext" | "FATAL" | "INTERNAL" => (Class::Storage, redact::before_values(cause)),
        "Constraint" if begins(&["NOT NULL", "CHECK"]) => (Class::Constraint, message.into()),
        // These name the first column before its value.
        "Constraint" if begins(&["Duplicate key \"", "Violates foreign key constraint because key \""]) => {
            (Class::Constraint, redact::before(&message.replacen('"', "in ", 1), |c| c == ':'))
        }
        "Constraint" => (Class::Constraint, redact::before_values(message)),
        "Dependency" | "Catalog" | "Binder" | "Not implemented" => (Class::Obstacle, message.into()),
        _ => (Class::Other, redact::before_values(message)),
    };
    (class, format!("target: {exception_type} Error: {shown}"))
}
