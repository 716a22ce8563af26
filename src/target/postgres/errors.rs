//! The driver's errors, sorted by what to do next.

use std::{error::Error as _, io};

use tokio_postgres::error::DbError;

use crate::{
    error::{Cause, Error, Kind},
    model::{TableName, redact},
};

const CHECK_LOGIN: &str = "check the user name and password, and that pg_hba.conf admits them from this machine";

pub fn classify(error: &tokio_postgres::Error) -> Error {
    let cause = error.source();
    let text = cause.map_or(error.to_string(), |cause| format!("{error}: {cause}"));
    let (kind, message, remedy) = match error.as_db_error() {
        Some(refusal) => {
            let (kind, remedy) = by_state(refusal.code().code());
            (kind, format!("{} (SQLSTATE {})", words(refusal), refusal.code().code()), remedy)
        }
        None if error.is_closed() || cause.is_some_and(|cause| cause.is::<io::Error>()) => (Kind::Passing, text, None),
        None if text.contains("does not support TLS") => (
            Kind::Failed,
            "the server does not offer TLS".into(),
            Some("turn `ssl` on in the server, or add sslmode=disable to the connection string to go without"),
        ),
        None if text.to_lowercase().contains("certificate") => (
            Kind::Failed,
            format!("the server's certificate is not trusted: {text}"),
            Some(
                "add sslrootcert=FILE with its issuer's certificate to the connection string, and use the host name \
                 that it was made for; or sslmode=require to go without the check",
            ),
        ),
        None if cause.is_some_and(|cause| cause.is::<native_tls::Error>()) => (Kind::Passing, text, None),
        None if text.contains("password missing") => {
            (Kind::Failed, "the server asks for a password".into(), Some("set `password_env` or `password_file`"))
        }
        None => (Kind::Failed, text, None),
    };
    let cause = error.as_db_error().map_or(Cause::Other, |refusal| match refusal.code().code() {
        "55P03" => Cause::LockTimeout,
        code if code.starts_with("23") => Cause::Constraint(
            refusal.schema().zip(refusal.table()).map(|(schema, table)| TableName::new(schema, table).into()),
        ),
        _ => Cause::Other,
    });
    Error { remedy: remedy.map(String::from), cause, ..Error::new(kind, format!("target: {message}")) }
}

/// With names, and without values.
fn words(error: &DbError) -> String {
    let (code, message) = (error.code().code(), error.message());
    // A trigger chooses its own code and words.
    if code.starts_with("P0")
        || error.routine().is_some_and(|routine| routine == "exec_stmt_raise" || routine.starts_with("PLy"))
    {
        return format!("a trigger or function raised an error{}", redact::before(message, |_| true));
    }
    match (&code[..2], error.detail()) {
        // The key's columns come before its values, in every language.
        ("23", Some(detail)) if matches!(code, "23503" | "23505" | "23P01") => {
            format!("{message}: {}", redact::before(detail, |c| c == '='))
        }
        ("2B" | "0A", Some(detail)) => format!("{message}: {}", detail.replace('\n', "; ")),
        // A mistyped connection string can have the password in the name of the user or database.
        ("22" | "28" | "3D" | "38" | "39" | "XX", _) => redact::before_values(message),
        _ => message.to_owned(),
    }
}

fn by_state(state: &str) -> (Kind, Option<&'static str>) {
    match (state, state.get(..2).unwrap_or("")) {
        ("53100", _) => (Kind::Failed, Some("make room on the server's disk")),
        ("25006", _) => (Kind::Failed, Some("make the database writable, or connect to the primary")),
        ("3D000", _) => (Kind::Failed, Some("check the database name")),
        (_, "28") => (Kind::Failed, Some(CHECK_LOGIN)),
        (_, "58" | "XX") => (Kind::Failed, Some("look in the server's log")),
        // A lock timeout, an idle session ended; the connection, a deadlock or conflict, resources, a shutdown.
        ("55P03" | "25P03", _) | (_, "08" | "40" | "53" | "57") => (Kind::Passing, None),
        ("42501", _) => (Kind::Refused, Some("grant the permission, or make Wakeline's user the table's owner")),
        ("2BP01" | "0A000", _) => {
            (Kind::Refused, Some("drop the view or constraint named, let the table catch up, and create it again"))
        }
        ("22001" | "22003", _) | (_, "23") => {
            (Kind::Refused, Some("drop or loosen the constraint, index or column named; the table then catches up"))
        }
        ("55000", _) => {
            (Kind::Refused, Some("if a publication has the table, give it a primary key or REPLICA IDENTITY FULL"))
        }
        (_, "54") => {
            (Kind::Refused, Some("set `companions = false` under [target], or name some columns in `exclude`"))
        }
        _ => (Kind::Refused, None),
    }
}
