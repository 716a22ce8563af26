//! SQL Server connection strings, in the ADO.NET form that users already have.
//!
//! No error here repeats any part of the string: a password with a stray `;` looks like further settings.

use std::{fmt, path::PathBuf, time::Duration};

use super::{
    Secret, Token,
    secrets::{is_host, runs_into_a_password},
};
use crate::{
    error::{Error, Result},
    model::expression::take_quoted,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    #[default]
    Required,
    /// TDS 8.0: TLS from the first byte.
    Strict,
    /// `Encrypt=False`.
    LoginOnly,
    Plaintext,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerSettings {
    pub host: String,
    pub port: Option<u16>,
    pub instance: Option<String>,
    pub database: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub access_token: Option<Token>,
    pub integrated: bool,
    pub encryption: Encryption,
    pub trust_certificate: bool,
    pub certificate_authority: Option<PathBuf>,
    pub host_in_certificate: Option<String>,
    pub read_only_intent: bool,
    pub application: Option<String>,
    pub connect_timeout: Option<Duration>,
    /// The longest silence from the server.
    pub command_timeout: Option<Duration>,
}

/// Settings of other drivers that mean nothing here.
const IGNORED: &[&str] = &[
    "asynchronousprocessing",
    "columnencryptionsetting",
    "connectionlifetime",
    "connectionreset",
    "connectretrycount",
    "connectretryinterval",
    "driver",
    "enlist",
    "ipaddresspreference",
    "loadbalancetimeout",
    "mars_connection",
    "maxpoolsize",
    "minpoolsize",
    "multipleactiveresultsets",
    "multisubnetfailover",
    "networklibrary",
    "packetsize",
    "persistsecurityinfo",
    "poolblockingperiod",
    "pooling",
    "provider",
    "autotranslate",
    "transparentnetworkipresolution",
    "typesystemversion",
    "workstationid",
    "wsid",
];

impl ServerSettings {
    pub fn parse(text: &str) -> Result<Self> {
        let mut settings = Self::default();
        for (place, pair) in (1..).zip(pairs(text)) {
            pair.and_then(Pair::alone).and_then(|pair| settings.set(&pair.key, pair.value)).map_err(|cause| {
                Error::usage(format!("setting {place} of the connection string {cause}"))
                    .remedy("write Name=Value pairs with `;` between them, and put a value that has a `;`, a `=` or the word password in single quotes")
            })?;
        }
        for (value, name) in [(&settings.host, "Server"), (&settings.database, "Database")] {
            if value.is_empty() {
                return Err(Error::usage(format!("the connection string has no {name}"))
                    .remedy("write it like Server=db1,1433;Database=Shop;User Id=etl"));
            }
        }
        Ok(settings)
    }

    /// A pasted string names the tool that it was copied from, and a DBA looks for ours.
    pub fn application_name(&self) -> String {
        self.application.as_ref().map_or("wakeline".into(), |name| format!("wakeline ({name})"))
    }

    /// Microsoft's drivers do not check it under `Encrypt=False` either.
    pub fn skips_certificate_check(&self) -> bool {
        self.trust_certificate || self.encryption == Encryption::LoginOnly
    }

    /// A valid string without its password, and with another login if one is given.
    pub fn rewritten(text: &str, login: Option<&str>) -> String {
        let is_kept = |pair: &Pair<'_>| {
            let mut alone = Self::default();
            let _ = alone.set(&pair.key, pair.value.clone());
            alone.password.is_none() && (login.is_none() || (alone.user.is_none() && !alone.integrated))
        };
        let login = login.map(|name| match name.contains([';', '\'', '"', '{']) {
            true => format!("User Id='{}'", name.replace('\'', "''")),
            false => format!("User Id={name}"),
        });
        let kept = pairs(text).flatten().filter(is_kept).map(|pair| pair.text.trim_end_matches([';', ' ']).to_owned());
        kept.chain(login).collect::<Vec<_>>().join(";")
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), &'static str> {
        let word = value.to_lowercase().replace(' ', "");
        let flag = || match word.as_str() {
            "true" | "yes" | "sspi" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err("must be True or False"),
        };
        // In .NET, 0 waits for ever. Here nothing does.
        let seconds = || word.parse().map(|n| (n > 0).then(|| Duration::from_secs(n))).map_err(|_| "must be seconds");
        match key {
            "server" | "datasource" | "address" | "addr" | "networkaddress" => self.set_server(&value)?,
            "database" | "initialcatalog" => self.database = value,
            "userid" | "uid" | "user" | "username" => self.user = Some(value),
            "password" | "pwd" => self.password = (!value.is_empty()).then(|| Secret::new(value)),
            "integratedsecurity" | "trusted_connection" => self.integrated = flag()?,
            "authentication" if word == "sqlpassword" => {}
            "authentication" => {
                return Err("asks for an Entra login; give a token in `token_env` or `token_file` instead");
            }
            "encrypt" => {
                self.encryption = match word.as_str() {
                    "true" | "yes" | "mandatory" => Encryption::Required,
                    "false" | "no" | "optional" => Encryption::LoginOnly,
                    "strict" => Encryption::Strict,
                    "danger_plaintext" => Encryption::Plaintext,
                    _ => return Err("must be True, False, Strict or DANGER_PLAINTEXT"),
                }
            }
            "trustservercertificate" => self.trust_certificate = flag()?,
            "trustservercertificateca" | "servercertificate" => self.certificate_authority = Some(value.into()),
            "hostnameincertificate" => self.host_in_certificate = Some(value),
            "applicationintent" => self.read_only_intent = word == "readonly",
            "applicationname" | "app" => self.application = Some(value),
            "connecttimeout" | "connectiontimeout" | "timeout" => self.connect_timeout = seconds()?,
            "commandtimeout" => self.command_timeout = seconds()?,
            _ if IGNORED.contains(&key) => {}
            _ => return Err("has a name that is not known"),
        }
        Ok(())
    }

    fn set_server(&mut self, value: &str) -> Result<(), &'static str> {
        let address = match value.split_once(':') {
            Some((protocol, address)) if protocol.eq_ignore_ascii_case("tcp") => address,
            Some((_, port)) if port.parse::<u16>().is_ok() => {
                return Err("must part host and port by a comma: db1,1433");
            }
            Some(("np" | "lpc", _)) => return Err("names a protocol other than TCP"),
            _ => value,
        };
        let (address, port) = address.split_once(',').map_or((address, None), |(address, port)| (address, Some(port)));
        self.port = port.map(|port| port.trim().parse()).transpose().map_err(|_| "has a port that is not a number")?;
        let (host, instance) = address.split_once('\\').map_or((address, None), |(host, name)| (host, Some(name)));
        self.instance = instance.map(|name| name.trim().to_owned());
        self.host = match host.trim() {
            "." | "(local)" => "localhost".into(),
            host => host.trim_matches(['[', ']']).into(),
        };
        let is_instance = |name: &String| name.chars().all(|c| c.is_alphanumeric() || "_$#-".contains(c));
        if is_host(&self.host) && self.instance.iter().all(is_instance) {
            Ok(())
        } else {
            Err("is not a server's name")
        }
    }
}

/// Host, port and database: enough to recognise it by.
impl fmt::Display for ServerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.database, self.host)?;
        self.instance.iter().try_for_each(|instance| write!(f, "\\{instance}"))?;
        self.port.iter().try_for_each(|port| write!(f, ",{port}"))
    }
}

struct Pair<'a> {
    /// In lower case, without spaces.
    key: String,
    value: String,
    text: &'a str,
}

impl Pair<'_> {
    /// Refuses a value that has swallowed the next setting. Servers and messages repeat names, and so would show it.
    fn alone(self) -> Result<Self, &'static str> {
        let is_quoted =
            self.text.split_once('=').is_some_and(|(_, value)| value.trim_start().starts_with(['\'', '"', '{']));
        let is_password = matches!(self.key.as_str(), "password" | "pwd");
        let runs_on = !is_quoted && !is_password && (self.value.contains('=') || runs_into_a_password(&self.value));
        if runs_on { Err("runs into the next one, with no `;` between them") } else { Ok(self) }
    }
}

/// Ends after the first fault.
fn pairs(mut rest: &str) -> impl Iterator<Item = Result<Pair<'_>, &'static str>> {
    std::iter::from_fn(move || {
        let start = std::mem::take(&mut rest).trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        (!start.is_empty()).then(|| {
            let (key, after) = start.split_once('=').filter(|(key, _)| !key.contains(';')).ok_or("has no `=`")?;
            let value;
            (value, rest) = take_value(after).ok_or("has a quote that does not close at its end")?;
            Ok(Pair {
                key: key.to_lowercase().replace(char::is_whitespace, ""),
                value,
                text: &start[..start.len() - rest.len()],
            })
        })
    })
}

/// Takes a value, bare or quoted, off the front. A doubled closing quote stands for itself.
fn take_value(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start();
    let closer = match text.chars().next() {
        Some(quote @ ('\'' | '"')) => quote,
        Some('{') => '}',
        _ => {
            let (value, rest) = text.split_once(';').unwrap_or((text, ""));
            return Some((value.trim_end().to_owned(), rest));
        }
    };
    let (value, rest) = take_quoted(&text[1..], closer)?;
    let rest = rest.trim_start();
    (rest.is_empty() || rest.starts_with(';')).then_some((value, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_string_pasted_from_management_studio() {
        let settings = ServerSettings::parse(
            r#"Data Source=tcp:db1\SALES, 1500;Initial Catalog=Склад;Persist Security Info=True;User ID=etl;
               Password='p;a''ß';Pooling=False;Encrypt=Mandatory;Trust Server Certificate=True;Command Timeout=0;"#,
        )
        .unwrap();
        assert_eq!(settings.to_string(), r"Склад on db1\SALES,1500");
        assert_eq!(settings.password, Some(Secret::new("p;a'ß")));
        assert_eq!((settings.encryption, settings.trust_certificate), (Encryption::Required, true));
        assert_eq!(settings.command_timeout, None);
    }

    #[test]
    fn is_strict_about_certificates_by_default() {
        let settings = ServerSettings::parse("Server=.;Database=Shop").unwrap();
        assert_eq!((settings.encryption, settings.trust_certificate), (Encryption::Required, false));
    }

    #[test]
    fn never_repeats_a_piece_of_a_password() {
        for password in ["ab;hunter2", "ab;hunter2=x", "'hunter2", "{hunter2}x", "ab;Encrypt=hunter2"] {
            let error = ServerSettings::parse(&format!("Server=a;Database=b;Password={password}")).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
        for mistyped in
            ["Uid=sa Password=hunter2", "Uid=sa,Pwd:hunter2", "Uid=sa pasword=hunter2", "Server=sa:hunter2@a"]
        {
            let error = ServerSettings::parse(&format!("Server=a;Database=b;{mistyped}")).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
        assert_eq!(ServerSettings::parse("Server=a;Database=Passwords;App='a=b'").unwrap().database, "Passwords");
    }
}
