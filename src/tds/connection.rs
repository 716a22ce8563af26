//! One connection: logging in, and running statements.

use std::{borrow::Cow, fmt, pin::Pin, time::Duration};

use futures_util::TryStreamExt;
use socket2::{SockRef, TcpKeepalive};
use tiberius::{
    AuthMethod, Client, ColumnData, Config, EncryptionLevel, QueryItem, QueryStream, SqlBrowser, ToSql,
    error::Error as DriverError,
};
use tokio::net::TcpStream;
use tokio_io_timeout::TimeoutStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::{
    Decoder, Results,
    errors::{classify, no_result},
};
use crate::{
    config::{CONNECT_TIMEOUT, Encryption, Secret, ServerSettings, Token},
    error::{Error, Result},
    model::{Lsn, redact},
    spool::Sink,
};

/// The largest that SQL Server allows under TLS.
pub(super) const PACKET_SIZE: u16 = 16_383;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Target,
}

impl Role {
    /// The longest silence to put up with. A target says nothing while it publishes a large table.
    pub(super) fn patience(self, settings: &ServerSettings) -> Duration {
        settings.command_timeout.unwrap_or(Duration::from_secs(if self == Self::Source { 600 } else { 4 * 3600 }))
    }
}

pub(super) fn login_patience(settings: &ServerSettings) -> Duration {
    settings.connect_timeout.unwrap_or(CONNECT_TIMEOUT)
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Source { "source" } else { "target" })
    }
}

/// `@P1`, `@P2` and so on in a statement.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Integer(i64),
    Bytes(Vec<u8>),
}

impl From<Lsn> for Parameter {
    fn from(lsn: Lsn) -> Self {
        Self::Bytes(lsn.to_bytes().into())
    }
}

impl ToSql for Parameter {
    fn to_sql(&self) -> ColumnData<'_> {
        match self {
            Self::Integer(number) => ColumnData::I64(Some(*number)),
            Self::Bytes(bytes) => ColumnData::Binary(Some(Cow::Borrowed(bytes))),
        }
    }
}

type Driver = Client<Compat<Pin<Box<TimeoutStream<TcpStream>>>>>;

pub struct Connection {
    pub(super) client: Driver,
    pub(super) role: Role,
    /// Set while an answer is outstanding, so that a connection dropped in mid-stream is never used again.
    pub(super) busy: bool,
}

impl Connection {
    pub async fn open(settings: &ServerSettings, role: Role) -> Result<Self> {
        let token = settings.access_token.as_ref().map(Token::read).transpose()?;
        let driver_config = |settings: &ServerSettings| driver_config(settings, token.as_ref());
        let config = driver_config(settings);
        let patience = role.patience(settings);
        let attempt = async {
            match log_in(config, patience).await {
                // Azure SQL's gateway and an availability group's listener both pass clients on.
                Err(DriverError::Routing { host, port }) => {
                    let host = host.split('\\').next().unwrap_or(&host).to_owned();
                    log_in(driver_config(&ServerSettings { host, port: Some(port), ..settings.clone() }), patience)
                        .await
                }
                outcome => outcome,
            }
        };
        let unreachable = |cause: &str| {
            Error::passing(format!("{role}: cannot reach {settings}: {cause}"))
                .remedy("check the server's name and port, that it accepts TCP, and the firewall")
        };
        match tokio::time::timeout(login_patience(settings), attempt).await {
            Ok(Ok(client)) => Ok(Self { client, role, busy: false }),
            Ok(Err(DriverError::Io { message, .. })) => Err(unreachable(&message)),
            Ok(Err(DriverError::Conversion(message))) => Err(unreachable(&message)),
            Ok(Err(error)) => Err(classify(error, role).about_the_run()),
            Err(_) => Err(unreachable("no answer")),
        }
    }

    /// Runs statements and collects what they return. Without parameters they go as a plain batch, which is the only
    /// way for temporary tables, settings and transactions to outlive the call.
    pub async fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Results> {
        let role = self.role;
        tracing::trace!("{sql}");
        let outcome =
            async { start(&mut self.client, &mut self.busy, sql, parameters).await?.into_results().await }.await;
        // The driver reports the server's error only once the answer has ended.
        self.busy = !matches!(outcome, Ok(_) | Err(DriverError::Server(_)));
        outcome.map(Results::new).map_err(|error| classify(error, role))
    }

    /// Streams one result into `sink`. Success means that the stream ended cleanly.
    pub async fn stream(
        &mut self,
        sql: &str,
        parameters: &[Parameter],
        decoder: &mut Decoder,
        sink: Sink<'_>,
    ) -> Result<()> {
        let role = self.role;
        let failed = |error| classify(error, role);
        tracing::trace!("{}", redact::without_constants(sql));
        let mut items = start(&mut self.client, &mut self.busy, sql, parameters).await.map_err(failed)?;
        let mut has_result = false;
        while let Some(item) = items.try_next().await.map_err(failed)? {
            match item {
                QueryItem::Metadata(_) => has_result = true,
                QueryItem::Row(row) => {
                    if decoder.push(&row)? {
                        drop(row);
                        sink(decoder.finish()?)?;
                    }
                }
            }
        }
        if !has_result {
            return Err(no_result(role));
        }
        self.busy = false;
        sink(decoder.finish()?)
    }

    pub fn is_usable(&self) -> bool {
        !self.busy
    }
}

async fn start<'a>(
    client: &'a mut Driver,
    busy: &mut bool,
    sql: &str,
    parameters: &[Parameter],
) -> tiberius::Result<QueryStream<'a>> {
    *busy = true;
    if parameters.is_empty() {
        return client.simple_query(sql).await;
    }
    let parameters: Vec<_> = parameters.iter().map(|parameter| parameter as &dyn ToSql).collect();
    client.query(sql, &parameters).await
}

async fn log_in(config: Config, patience: Duration) -> tiberius::Result<Driver> {
    let socket = TcpStream::connect_named(&config).await?;
    // Finds a dead peer long before the patience for a slow one runs out.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    let mut socket = TimeoutStream::new(socket);
    socket.set_read_timeout(Some(patience));
    socket.set_write_timeout(Some(patience));
    Client::connect(config, Box::pin(socket).compat_write()).await
}

fn driver_config(settings: &ServerSettings, token: Option<&Secret>) -> Config {
    let mut config = Config::new();
    config.host(&settings.host);
    match (settings.port, &settings.instance) {
        (Some(port), _) => config.port(port),
        (None, Some(instance)) => config.instance_name(instance),
        (None, None) => {}
    }
    config.database(&settings.database);
    config.application_name(settings.application_name());
    config.authentication(authentication(settings, token));
    config.encryption(match settings.encryption {
        Encryption::Required => EncryptionLevel::Required,
        Encryption::Strict => EncryptionLevel::Strict,
        Encryption::LoginOnly => EncryptionLevel::Off,
        Encryption::Plaintext => EncryptionLevel::NotSupported,
    });
    match &settings.certificate_authority {
        Some(path) => config.trust_cert_ca(path.display()),
        None if settings.skips_certificate_check() => config.trust_cert(),
        None => {}
    }
    if let Some(host) = &settings.host_in_certificate {
        config.hostname_in_certificate(host);
    }
    config.readonly(settings.read_only_intent);
    // Tries all of a name's addresses at once, as a listener across subnets needs.
    config.multi_subnet_failover(true);
    config.packet_size(PACKET_SIZE.into());
    // The socket has the timeouts, since the driver's own do not cover writing.
    config.handshake_timeout(None);
    config.command_timeout(None);
    config.lossy_utf16_decoding(true);
    config
}

fn authentication(settings: &ServerSettings, token: Option<&Secret>) -> AuthMethod {
    let user = settings.user.as_deref().unwrap_or("");
    let password = settings.password.as_ref().map_or("", |password| password.expose());
    match token {
        Some(token) => AuthMethod::aad_token(token.expose()),
        #[cfg(windows)]
        None if settings.user.is_none() => AuthMethod::Integrated,
        #[cfg(windows)]
        None if settings.integrated => AuthMethod::windows(user, password),
        None => AuthMethod::sql_server(user, password),
    }
}
