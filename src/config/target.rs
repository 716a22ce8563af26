//! The `[target]` section.

use std::{
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    ClickHouseSettings, KafkaSettings, PostgresSettings, Sasl, Secrets, ServerSettings, kafka, one_password,
    server_settings,
};
use crate::{
    error::{Error, Result},
    model::Storage,
};

#[derive(Clone, Debug)]
pub enum TargetConfig {
    DuckDb { path: PathBuf },
    SqlServer { server: Box<ServerSettings>, apply: Apply },
    Postgres { server: Box<PostgresSettings>, apply: Apply },
    ClickHouse(Box<ClickHouseSettings>),
    Kafka(Box<KafkaSettings>),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [target] section")]
pub struct TargetSection {
    #[serde(default)]
    pub kind: TargetKind,
    path: Option<PathBuf>,
    connection: Option<String>,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
    token_env: Option<String>,
    token_file: Option<PathBuf>,
    apply: Option<Apply>,
    companions: Option<bool>,
    cluster: Option<String>,
    pub(super) user: Option<String>,
    pub(super) sasl: Option<Sasl>,
    pub(super) tls: Option<bool>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) certificate_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) topic_prefix: Option<String>,
    pub(super) partitions: Option<NonZeroU16>,
    pub(super) schemas: Option<bool>,
    pub(super) max_message_bytes: Option<NonZeroU32>,
    #[serde(default, with = "humantime_serde")]
    pub(super) transaction_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    #[default]
    DuckDb,
    SqlServer,
    Postgres,
    ClickHouse,
    Kafka,
}

impl std::fmt::Display for TargetKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Apply {
    #[default]
    Merge,
    UpdateInsert,
}

impl TargetSection {
    pub fn storage(&self) -> Storage {
        match (self.kind, self.companions) {
            (TargetKind::SqlServer, _) => Storage::Native,
            (TargetKind::Kafka, _) => Storage::Events,
            (TargetKind::Postgres, Some(false)) => Storage::PostgresRounded,
            (TargetKind::Postgres, _) => Storage::Postgres,
            (_, Some(false)) => Storage::Rounded,
            _ => Storage::Companions,
        }
    }

    /// A key that would be ignored means that the rows are about to go somewhere else than intended.
    fn refuse_keys_of_other_kinds(&self) -> Result<()> {
        use TargetKind::*;
        let servers = &[SqlServer, Postgres, ClickHouse, Kafka][..];
        let keys = [
            ("`path`", self.path.is_some(), &[DuckDb][..]),
            ("`connection`", self.connection.is_some(), servers),
            ("a password", self.password_env.is_some() || self.password_file.is_some(), servers),
            ("a token", self.token_env.is_some() || self.token_file.is_some(), &[SqlServer]),
            ("`apply`", self.apply.is_some(), &[SqlServer, Postgres]),
            ("`companions`", self.companions.is_some(), &[DuckDb, Postgres, ClickHouse]),
            ("`cluster`", self.cluster.is_some(), &[ClickHouse]),
            ("`user`", self.user.is_some(), &[Kafka]),
            ("`sasl`", self.sasl.is_some(), &[Kafka]),
            ("`tls`", self.tls.is_some(), &[Kafka]),
            ("`ca_file`", self.ca_file.is_some(), &[Kafka]),
            ("`certificate_file`", self.certificate_file.is_some(), &[Kafka]),
            ("`key_file`", self.key_file.is_some(), &[Kafka]),
            ("`topic_prefix`", self.topic_prefix.is_some(), &[Kafka]),
            ("`partitions`", self.partitions.is_some(), &[Kafka]),
            ("`schemas`", self.schemas.is_some(), &[Kafka]),
            ("`max_message_bytes`", self.max_message_bytes.is_some(), &[Kafka]),
            ("`transaction_timeout`", self.transaction_timeout.is_some(), &[Kafka]),
        ];
        keys.iter().find(|(_, is_set, kinds)| *is_set && !kinds.contains(&self.kind)).map_or(Ok(()), |(key, ..)| {
            Err(Error::usage(format!("{key} does not go with kind = \"{}\"", self.kind))
                .remedy("remove it, or set `kind`"))
        })
    }

    pub(super) fn checked(mut self, source: &str, secrets: &mut Secrets<'_>) -> Result<TargetConfig> {
        let (folder, apply) = (secrets.folder, self.apply.unwrap_or_default());
        self.refuse_keys_of_other_kinds()?;
        let password = secrets.password(self.password_env.take(), self.password_file.take());
        let token = secrets.token(self.token_env.take(), self.token_file.take());
        let connection = self.connection.take().ok_or(Error::usage("`connection` is missing"));
        Ok(match self.kind {
            TargetKind::DuckDb => {
                TargetConfig::DuckDb { path: folder.join(self.path.unwrap_or("warehouse.duckdb".into())) }
            }
            TargetKind::Postgres => {
                let mut server = PostgresSettings::parse(&connection?)?;
                server.password = one_password(server.password, password)?;
                server.root_certificate = server.root_certificate.map(|path| folder.join(path));
                TargetConfig::Postgres { server: Box::new(server), apply }
            }
            TargetKind::SqlServer => TargetConfig::SqlServer {
                server: Box::new(server_settings(&connection?, password, token, folder)?),
                apply,
            },
            TargetKind::ClickHouse if cfg!(feature = "clickhouse") => {
                let mut server = ClickHouseSettings::parse(&connection?, self.cluster)?;
                server.password = one_password(server.password, password)?;
                TargetConfig::ClickHouse(Box::new(server))
            }
            TargetKind::Kafka if cfg!(feature = "kafka") => {
                TargetConfig::Kafka(Box::new(kafka::settings(&connection?, password, source, self, folder)?))
            }
            kind => {
                return Err(Error::usage(format!("this build has no {kind} target"))
                    .remedy(format!("build it with --features {kind}")));
            }
        })
    }
}
