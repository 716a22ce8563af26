//! The driver's errors, sorted by what to do next.

use std::io::ErrorKind;

use tiberius::error::Error as DriverError;

use super::Role;
use crate::{
    error::{Cause, Error, Kind},
    model::redact,
};

/// Deadlock victim, lock timeout, snapshot conflict, a scan or plan overtaken by a change, short of memory or locks,
/// a killed session, failover, and Azure SQL's "try again".
const PASSING: &[u32] = &[
    233, 539, 596, 601, 701, 921, 922, 927, 952, 976, 978, 983, 1204, 1205, 1222, 2801, 3960, 3961, 4221, 4891, 6005,
    8645, 8651, 10928, 10929, 40143, 40197, 40501, 40540, 40613, 49918, 49919, 49920,
];

/// The errors whose messages have names and no values: of unknown objects, rights, constraints, room and types.
const WITHOUT_VALUES: &[u32] = &[
    195, 207, 208, 229, 230, 262, 297, 300, 313, 468, 511, 515, 544, 547, 916, 1101, 1105, 1701, 2705, 2714, 2760,
    3701, 3726, 3906, 3952, 4060, 4104, 4922, 4924, 5074, 7139, 8114, 8115, 9002,
];
const FIRST_OF_USERS: u32 = 50_000;

/// A server's message, without the values that it quotes.
pub fn shown(code: u32, message: &str) -> String {
    match code {
        // Those of the system's procedures, and of CDC.
        15_000..16_000 | 22_000..23_000 => message.to_owned(),
        _ if PASSING.contains(&code) || WITHOUT_VALUES.contains(&code) => message.to_owned(),
        // The names come first, and the key is in parentheses.
        1505 | 2601 | 2627 => redact::before(message, |c| c == '('),
        FIRST_OF_USERS.. => format!("a trigger or procedure raised an error{}", redact::before(message, |_| true)),
        _ => redact::before_values(message),
    }
}

pub fn classify(error: DriverError, role: Role) -> Error {
    let (kind, message, remedy) = match error {
        DriverError::Server(token) => return from_server(token.code(), token.class().into(), token.message(), role),
        DriverError::Io { kind: ErrorKind::TimedOut, .. } => return timed_out(role),
        DriverError::Io { message, .. } => (Kind::Passing, format!("the connection broke: {message}"), None),
        DriverError::Tls(message) if message.to_lowercase().contains("certificate") => (
            Kind::Failed,
            format!("the server's certificate is not trusted: {message}"),
            Some(
                "add TrustServerCertificateCA=FILE with its issuer's certificate to the connection string, \
                 or TrustServerCertificate=True to go without the check",
            ),
        ),
        DriverError::Tls(message) => (
            Kind::Passing,
            format!("TLS failed: {message}"),
            Some("if the server has only TLS 1.0, install Microsoft's TLS 1.2 update, or set Encrypt=DANGER_PLAINTEXT"),
        ),
        other => (Kind::Refused, redact::before_values(&other.to_string()), None),
    };
    Error { remedy: remedy.map(String::from), ..Error::new(kind, format!("{role}: {message}")) }
}

pub fn from_server(code: u32, class: i32, message: &str, role: Role) -> Error {
    let (kind, remedy) = match code {
        _ if PASSING.contains(&code) => (Kind::Passing, None),
        18456 | 18452 | 18486..=18488 => {
            (Kind::Failed, Some("check the user name and password, and that the login may open the database"))
        }
        4060 | 916 => (Kind::Failed, Some("check the database name, and that the login has a user in it")),
        1101 | 1105 | 9002 | 40544 => (Kind::Failed, Some("make room in the database, its log or tempdb")),
        3906 => (Kind::Failed, Some("make the database writable, or connect to the primary")),
        3952 | 7420 | 41332 if role == Role::Source => (Kind::Refused, Some("set `snapshot = false` for this table")),
        511 | 1701 => (Kind::Refused, Some("its rows are too wide to stage; name some of its columns in `exclude`")),
        229 | 230 | 262 | 2760 => (Kind::Refused, Some("grant the permission; `wakeline check` gives the SQL")),
        547 | 515 | 2601 | 2627 | 5074 if role == Role::Target => {
            (Kind::Refused, Some("drop or loosen the constraint, index or column named; the table then catches up"))
        }
        // A trigger chooses its own severity.
        _ if class >= 20 && code < FIRST_OF_USERS => (Kind::Passing, None),
        _ => (Kind::Refused, None),
    };
    let cause = match code {
        207 => Cause::UnknownColumn,
        1222 => Cause::LockTimeout,
        _ => Cause::Other,
    };
    let message = format!("{role}: {} (error {code})", shown(code, message));
    Error { remedy: remedy.map(String::from), cause, ..Error::new(kind, message) }
}

pub fn timed_out(role: Role) -> Error {
    Error::passing(format!("{role}: the server did not answer in time"))
        .remedy("if it is only slow, raise Command Timeout in the connection string")
}

pub fn no_result(role: Role) -> Error {
    Error::passing(format!("{role}: the server ended a query without a result"))
}
