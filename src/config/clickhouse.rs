//! ClickHouse's address. No error here repeats any part of it, since it may hold a password.

use std::fmt;

use super::{
    Secret,
    postgres::percent_decoded,
    secrets::{is_host, runs_into_a_password},
};
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct ClickHouseSettings {
    /// Without the login.
    pub url: String,
    pub user: String,
    pub password: Option<Secret>,
    pub cluster: Option<String>,
}

impl ClickHouseSettings {
    pub fn parse(text: &str, cluster: Option<String>) -> Result<Self> {
        let parsed = || {
            let (scheme, rest) =
                text.trim().split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https"))?;
            let (login, address) =
                rest.trim_end_matches('/').rsplit_once('@').unwrap_or(("", rest.trim_end_matches('/')));
            let authority: ureq::http::uri::Authority = address.parse().ok()?;
            let has_odd_port = authority.port().is_none() && authority.host() != address;
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let (user, password) = (percent_decoded(user)?, percent_decoded(password)?);
            (!has_odd_port && is_host(authority.host().trim_matches(['[', ']'])) && !runs_into_a_password(&user)).then(
                || Self {
                    url: format!("{scheme}://{address}"),
                    user: if user.is_empty() { "default".into() } else { user },
                    password: (!password.is_empty()).then(|| Secret::new(password)),
                    cluster,
                },
            )
        };
        parsed().ok_or_else(|| {
            Error::usage("`connection` is not the URL of ClickHouse's HTTP interface").remedy(
                "write it like https://etl@dw:8443, with no database: each schema of the source becomes one, or `target_schema` names it",
            )
        })
    }
}

impl fmt::Display for ClickHouseSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}
