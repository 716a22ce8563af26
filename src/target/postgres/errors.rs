//! The driver's errors, sorted by what to do next.

use std::{error::Error as _, io};

use tokio_postgres::error::DbError;

use crate::error::{Error, Kind};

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
    Error { remedy: remedy.map(String::from), ..Error::new(kind, format!("target: {message}")) }
}

/// The detail names the key or the view in the way. For NOT NULL and CHECK it is a whole row, which no log should get.
fn words(error: &DbError) -> String {
    match error.detail().filter(|_| !matches!(error.code().code(), "23502" | "23514")) {
        Some(detail) => format!("{}: {}", error.message(), detail.replace('\n', "; ")),
        None => error.message().to_owned(),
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
        (_, "54") => {
            (Kind::Refused, Some("set `companions = false` under [target], or name some columns in `exclude`"))
        }
        _ => (Kind::Refused, None),
    }
}
