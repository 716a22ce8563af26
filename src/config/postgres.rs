//! PostgreSQL connection strings, in both of libpq's forms.
//!
//! No error here repeats any part of the string: a password with a stray `/` or space looks like further settings.

use std::{fmt, path::PathBuf, time::Duration};

use super::{
    Secret,
    secrets::{is_host, runs_into_a_password},
};
use crate::error::{Error, Result};

/// As in libpq, but for the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    #[default]
    VerifyFull,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PostgresSettings {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Option<Secret>,
    pub ssl_mode: SslMode,
    /// Trusted in place of the system's authorities.
    pub root_certificate: Option<PathBuf>,
    pub requires_channel_binding: bool,
    /// Begins with TLS, without asking the server first.
    pub is_tls_direct: bool,
    pub application: Option<String>,
    pub options: Option<String>,
    pub connect_timeout: Option<Duration>,
    /// The longest silence from the server.
    pub command_timeout: Option<Duration>,
}

type Pairs = Vec<(String, String)>;

/// Settings of other clients that change nothing here.
const IGNORED: &[&str] = &[
    "client_encoding",
    "connection_limit",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pgbouncer",
    "sslsni",
    "supa",
    "target_session_attrs",
];
/// What Azure and Supabase print.
const PLACEHOLDERS: &[&str] = &["{your_password}", "{your-password}", "[YOUR-PASSWORD]"];

/// Neon and RDS print the whole command.
fn without_psql(text: &str) -> &str {
    text.strip_prefix("psql ").map_or(text, |argument| argument.trim().trim_matches(['\'', '"']))
}

impl PostgresSettings {
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |cause: &str| {
            Error::usage(format!("the connection string {cause}")).remedy(
                "write it like postgres://etl@dw:5432/warehouse?sslmode=verify-full, \
                 and give the password by `password_env` or `password_file`",
            )
        };
        let text = without_psql(text.trim());
        let text = text.strip_prefix("jdbc:").unwrap_or(text);
        let url = text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://"));
        let pairs = url.map_or_else(|| keyword_pairs(text), url_pairs);
        let mut settings = Self { port: 5432, ..Self::default() };
        for (key, value) in pairs.ok_or_else(|| wrong("is neither a URL nor key=value pairs"))? {
            if !value.is_empty() {
                settings.set(&key, value).map_err(wrong)?;
            }
        }
        for (value, name) in [(&settings.host, "host"), (&settings.database, "database"), (&settings.user, "user")] {
            if value.is_empty() {
                return Err(wrong(&format!("names no {name}")));
            }
        }
        settings.ssl_mode = match (settings.ssl_mode, &settings.root_certificate) {
            _ if settings.host.starts_with('/') => SslMode::Disable,
            (SslMode::Require, Some(_)) => SslMode::VerifyCa,
            // Anyone can get a certificate from a public authority, for some name.
            (SslMode::VerifyCa, None) => return Err(wrong("has sslmode=verify-ca without a file in sslrootcert")),
            (mode, _) => mode,
        };
        settings.require_no_pooler()?;
        Ok(settings)
    }

    /// The services' own transaction poolers are known by their addresses. Any other shows when it is connected to.
    fn require_no_pooler(&self) -> Result<()> {
        let is_at = |domain| self.host.to_lowercase().ends_with(domain);
        let remedy = match self.port {
            _ if is_at(".neon.tech") && self.host.contains("-pooler.") => {
                format!("use the host {}", self.host.replacen("-pooler.", ".", 1))
            }
            6543 if is_at(".supabase.com") || is_at(".supabase.co") => "use port 5432 in place of 6543".into(),
            _ => return Ok(()),
        };
        Err(Error::usage(format!("{self} is a transaction pooler, which cannot keep Wakeline's lock")).remedy(remedy))
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), &'static str> {
        // In libpq, 0 waits for ever. Here nothing does.
        let seconds = || -> Result<_, &'static str> {
            let seconds: u32 = value.parse().map_err(|_| "has a timeout that is not in seconds")?;
            Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
        };
        match key {
            "password" if PLACEHOLDERS.contains(&value.as_str()) => {
                return Err("still has the service's placeholder for the password");
            }
            "password" => self.password = Some(Secret::new(value)),
            // Servers and messages repeat these, and so would show it.
            _ if runs_into_a_password(&value) || (matches!(key, "dbname" | "user") && value.contains(['=', ';'])) => {
                return Err("has a setting that runs into the next one");
            }
            "host" if value.contains(',') => return Err("names several hosts"),
            "host" if !is_host(&value) && !value.starts_with('/') => {
                return Err("has a host that is not a name or address");
            }
            "host" => self.host = value,
            "port" => self.port = value.parse().map_err(|_| "has a port that is not a number")?,
            "dbname" => self.database = value,
            "user" => self.user = value,
            "sslmode" => {
                self.ssl_mode = match value.as_str() {
                    "disable" => SslMode::Disable,
                    "allow" | "prefer" => SslMode::Prefer,
                    "require" => SslMode::Require,
                    "verify-ca" => SslMode::VerifyCa,
                    "verify-full" => SslMode::VerifyFull,
                    _ => return Err("has an sslmode other than disable, prefer, require, verify-ca or verify-full"),
                }
            }
            "sslrootcert" => self.root_certificate = (value != "system").then(|| value.into()),
            "channel_binding" => self.requires_channel_binding = value == "require",
            "application_name" => self.application = Some(value),
            "options" => self.options = Some(value),
            "connect_timeout" => self.connect_timeout = seconds()?,
            "command_timeout" => self.command_timeout = seconds()?,
            "sslnegotiation" => self.is_tls_direct = value == "direct",
            "ssl" if value == "true" => {}
            "gssencmode" if value == "require" => return Err("asks for GSS encryption, which Wakeline does not have"),
            _ if IGNORED.contains(&key) => {}
            _ => {
                return Err("has a setting that Wakeline does not know. It takes host, port, dbname, user, password, \
                            sslmode, sslrootcert, sslnegotiation, channel_binding, application_name, options, \
                            connect_timeout and command_timeout");
            }
        }
        Ok(())
    }
}

/// Database, host and port: enough to recognise it by.
impl fmt::Display for PostgresSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}:{}", self.database, self.host, self.port)
    }
}

/// Of `user:password@host:port/dbname?key=value&key=value`, where every part may be missing.
fn url_pairs(url: &str) -> Option<Pairs> {
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = url.split_once('/').unwrap_or((url, ""));
    if database.contains('@') {
        return None;
    }
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
    let host = host.trim_matches(['[', ']']);
    let parts = [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)];
    let parameters = query.split_terminator('&').map(|pair| pair.split_once('='));
    let decoded = |(key, value): (&str, &str)| Some((key.to_owned(), percent_decoded(value)?));
    parts.into_iter().map(Some).chain(parameters).map(|pair| decoded(pair?)).collect()
}

pub(super) fn percent_decoded(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Of `key=value key = 'value'`, where a backslash escapes the next character.
fn keyword_pairs(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=')?;
        let rest = rest.trim_start();
        let is_quoted = rest.starts_with('\'');
        let (mut chars, mut value) = (rest[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match chars.next() {
                Some('\\') => value.push(chars.next()?),
                Some('\'') if is_quoted => break,
                None if is_quoted => return None,
                Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
                _ => break,
            }
        }
        pairs.push((key.trim().to_owned(), value));
        text = chars.as_str().trim_start();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_and_is_strict_by_default() {
        let url = PostgresSettings::parse("postgresql://etl:p%40%20'@[::1]:6432/dw?connect_timeout=3").unwrap();
        let pairs = r"host=::1 port = 6432 dbname=dw user=etl password='p@ \'' connect_timeout=3";
        assert_eq!(url, PostgresSettings::parse(pairs).unwrap());
        assert_eq!((url.to_string().as_str(), url.ssl_mode), ("dw on ::1:6432", SslMode::VerifyFull));
        assert_eq!(url.password, Some(Secret::new("p@ '")));
    }

    #[test]
    fn takes_what_the_services_print() {
        for (text, shown) in [
            (
                "psql \"host=a.rds.amazonaws.com port=5432 dbname=dw user=u sslrootcert=/ca.pem\"",
                "dw on a.rds.amazonaws.com:5432",
            ),
            (
                "jdbc:postgresql://a.postgres.database.azure.com:5432/dw?user=u&ssl=true",
                "dw on a.postgres.database.azure.com:5432",
            ),
            (
                "psql 'postgresql://u:p@ep-1.neon.tech/dw?sslmode=require&channel_binding=require'",
                "dw on ep-1.neon.tech:5432",
            ),
            (
                "postgres://u.x:p@a.pooler.supabase.com:5432/dw?supa=base-pooler.x&pgbouncer=true",
                "dw on a.pooler.supabase.com:5432",
            ),
            (
                "postgres://u@a/dw?sslnegotiation=direct&gssencmode=disable&target_session_attrs=read-write",
                "dw on a:5432",
            ),
        ] {
            assert_eq!(PostgresSettings::parse(text).unwrap().to_string(), shown);
        }
        for (text, words) in [
            ("postgres://u@ep-1-pooler.eu.neon.tech/dw", "use the host ep-1.eu.neon.tech"),
            ("postgres://u@a.pooler.supabase.com:6543/dw", "use port 5432"),
            ("postgres://u:[YOUR-PASSWORD]@db.a.supabase.co/dw", "placeholder"),
        ] {
            assert!(PostgresSettings::parse(text).unwrap_err().to_string().contains(words), "{text}");
        }
    }

    #[test]
    fn a_socket_needs_no_tls() {
        for url in ["postgres://etl@%2Frun%2Fpostgresql/dw", "postgres:///dw?host=/run/postgresql&user=etl"] {
            let settings = PostgresSettings::parse(url).unwrap();
            assert_eq!((settings.host.as_str(), settings.ssl_mode), ("/run/postgresql", SslMode::Disable));
        }
    }

    #[test]
    fn never_repeats_a_piece_of_a_password() {
        let urls = ["1/hunter2", "hunter2?x", "hunter2%"].map(|password| format!("postgres://a:{password}@b/c"));
        let pairs = ["a hunter2", "a hunter2=x", "'hunter2"].map(|it| format!("host=b dbname=c user=a password={it}"));
        let run_on = [
            "host=b user=a dbname=c;password=hunter2",
            "postgres://a@b/c&password=hunter2",
            "postgres://a;hunter2@b/c",
        ];
        for text in urls.iter().chain(&pairs).chain(&run_on.map(String::from)) {
            assert!(!format!("{:?}", PostgresSettings::parse(text).unwrap_err()).contains("hunter2"), "{text}");
        }
    }
}
