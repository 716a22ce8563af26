//! A connection to PostgreSQL on which nothing waits for ever.

use std::{fs, time::Duration};

use native_tls::{Certificate, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use serde::Deserialize;
use serde_json::Value;
use tokio::{task::AbortHandle, time::timeout};
use tokio_postgres::{
    Client, Config, SimpleQueryMessage,
    config::{ChannelBinding, SslMode as Negotiation, SslNegotiation},
    error::SqlState,
};

use super::errors::classify;
use crate::{
    config::{CONNECT_TIMEOUT, PostgresSettings, SslMode},
    error::{Error, Result},
};

/// Building the primary key of a large table is one silent statement.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
const KEEPALIVE: Duration = Duration::from_secs(30);
const OLDEST_VERSION: u32 = 12;

/// Whatever the role's own defaults are. The keepalives free the lock of a run whose machine has vanished, and with
/// `row_security` off a policy is an error rather than rows that are missed. Staged rows are in no order, and a merge
/// join, unlike a hash join, writes them in that of the index, which halves the time.
const SETTINGS: &str = "SET standard_conforming_strings = on; SET default_transaction_isolation = 'read committed'; \
    SET lock_timeout = '1min'; SET statement_timeout = 0; SET client_min_messages = error; SET jit = off; \
    SET row_security = off; SET enable_hashjoin = off; \
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10;";

const FACTS: &str = "SELECT current_setting('server_version_num')::int / 10000 AS major_version, \
    current_setting('server_encoding') AS encoding, pg_backend_pid() AS backend, \
    EXISTS (SELECT 1 FROM pg_collation WHERE collname = 'und-x-icu') AS has_icu";
const BACKEND: &str = "SELECT pg_backend_pid() AS backend";
/// A pooler in session mode may have no second connection to give.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Facts {
    major_version: u32,
    encoding: String,
    backend: i64,
    has_icu: bool,
}

pub struct Session {
    pub client: Client,
    pub major_version: u32,
    pub has_icu: bool,
    patience: Duration,
    /// The task that owns the socket.
    transport: AbortHandle,
}

impl Session {
    async fn connect(settings: &PostgresSettings) -> Result<Self> {
        let (config, tls) = (config(settings), tls(settings)?);
        let (client, connection) = timeout(settings.connect_timeout.unwrap_or(CONNECT_TIMEOUT), config.connect(tls))
            .await
            .map_or_else(|_| Err(Error::passing("target: no answer")), |result| result.map_err(|it| classify(&it)))
            .map_err(|error| error.during(format_args!("cannot reach {settings}")).about_the_run())?;
        Ok(Self {
            client,
            major_version: 0,
            has_icu: false,
            patience: settings.command_timeout.unwrap_or(COMMAND_TIMEOUT),
            transport: tokio::spawn(connection).abort_handle(),
        })
    }

    pub async fn open(settings: &PostgresSettings) -> Result<Self> {
        let mut session = Self::connect(settings).await?;
        let facts = session.query(FACTS).await.map_err(Error::about_the_run)?.pop().unwrap_or_default();
        let Facts { major_version, encoding, backend, has_icu } = serde_json::from_value(facts).map_err(unexpected)?;
        if major_version < OLDEST_VERSION {
            return Err(Error::failed(format!("target: {settings} is PostgreSQL {major_version}"))
                .remedy(format!("use version {OLDEST_VERSION} or later")));
        }
        if encoding != "UTF8" {
            return Err(Error::failed(format!("target: {settings} is in {encoding}, which cannot hold all text"))
                .remedy("use a database made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"));
        }
        if session.is_pooled(settings, backend).await.map_err(Error::about_the_run)? {
            return Err(Error::failed(format!(
                "target: {settings} is a pooler in transaction mode, which cannot keep Wakeline's lock and temporary tables"
            ))
            .remedy("connect to the server's own host and port, or to a pool in session mode"));
        }
        (session.major_version, session.has_icu) = (major_version, has_icu);
        session.execute(SETTINGS).await.map_err(Error::about_the_run)?;
        Ok(session)
    }

    /// Whether a second connection gets this one's backend, or this one gets another. Nothing has been set in it yet.
    async fn is_pooled(&self, settings: &PostgresSettings, backend: i64) -> Result<bool> {
        let is_the_same = |rows: Vec<Value>| rows.iter().any(|row| row["backend"] == backend);
        let second = timeout(PROBE_PATIENCE, async { Self::connect(settings).await?.query(BACKEND).await }).await;
        Ok(second.is_ok_and(|rows| rows.is_ok_and(is_the_same)) || !is_the_same(self.query(BACKEND).await?))
    }

    /// Waits for the driver. A server that stays silent loses the connection, and so ends the transaction.
    pub async fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.wait_longer(Duration::ZERO, work).await
    }

    async fn wait_longer<T>(
        &self,
        more: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let Ok(result) = timeout(self.patience + more, work).await else {
            self.transport.abort();
            return Err(Error::passing("target: the server did not answer in time")
                .remedy("if it is only slow, raise command_timeout in the connection string"));
        };
        result.map_err(|error| classify(&error))
    }

    /// Returns how many rows the last statement changed.
    pub async fn execute(&self, sql: &str) -> Result<u64> {
        tracing::trace!("{sql}");
        match self.wait(self.client.simple_query(sql)).await?.last() {
            Some(SimpleQueryMessage::CommandComplete(rows)) => Ok(*rows),
            _ => Ok(0),
        }
    }

    pub async fn query(&self, sql: &str) -> Result<Vec<Value>> {
        let sql = format!("SELECT row_to_json(q) FROM ({}) AS q;", sql.trim_end_matches(';'));
        let messages = self.wait(self.client.simple_query(&sql)).await?;
        let rows =
            messages.iter().filter_map(|it| if let SimpleQueryMessage::Row(row) = it { row.get(0) } else { None });
        rows.map(|json| serde_json::from_str(json).map_err(unexpected)).collect()
    }

    /// Runs statements that take locks, and returns whether all were granted.
    pub async fn lock(&self, calls: &str, patience: Duration) -> Result<bool> {
        let sql = format!("SET LOCAL lock_timeout = {}; {calls}", patience.as_millis().max(1));
        let attempt = async {
            match self.client.batch_execute(&sql).await {
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Ok(false),
                result => result.map(|()| true),
            }
        };
        self.wait_longer(patience, attempt).await
    }
}

impl Drop for Session {
    /// The driver would wait for the answers that are due, and the server would keep the lock meanwhile.
    fn drop(&mut self) {
        self.transport.abort();
    }
}

fn unexpected(error: serde_json::Error) -> Error {
    Error::failed(format!("target: unexpected answer: {error}"))
}

fn config(settings: &PostgresSettings) -> Config {
    let mut config = Config::new();
    config.host(&settings.host).port(settings.port).dbname(&settings.database).user(&settings.user);
    config.application_name(settings.application.as_deref().unwrap_or("wakeline"));
    config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE / 3);
    config.ssl_mode(match settings.ssl_mode {
        SslMode::Disable => Negotiation::Disable,
        SslMode::Prefer => Negotiation::Prefer,
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => Negotiation::Require,
    });
    if settings.is_tls_direct {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    if settings.requires_channel_binding {
        config.channel_binding(ChannelBinding::Require);
    }
    if let Some(password) = &settings.password {
        config.password(password.expose());
    }
    if let Some(options) = &settings.options {
        config.options(options);
    }
    config
}

fn tls(settings: &PostgresSettings) -> Result<MakeTlsConnector> {
    let is_checked = matches!(settings.ssl_mode, SslMode::VerifyCa | SslMode::VerifyFull);
    let mut builder = TlsConnector::builder();
    if settings.is_tls_direct {
        postgres_native_tls::set_postgresql_alpn(&mut builder);
    }
    builder.danger_accept_invalid_certs(!is_checked);
    builder.danger_accept_invalid_hostnames(settings.ssl_mode != SslMode::VerifyFull);
    if let Some(path) = settings.root_certificate.as_ref().filter(|_| is_checked) {
        let unusable = |cause: String| Error::usage(format!("cannot use sslrootcert {}: {cause}", path.display()));
        let pem = fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let roots = Certificate::stack_from_pem(&pem).ok().filter(|roots| !roots.is_empty());
        builder.disable_built_in_roots(true);
        for root in roots.ok_or_else(|| unusable("it has no certificate in PEM form".into()))? {
            builder.add_root_certificate(root);
        }
    }
    builder.build().map(MakeTlsConnector::new).map_err(|error| Error::failed(format!("target: TLS failed: {error}")))
}
