//! `wakeline.toml`, read into checked settings.

mod alerts;
mod clickhouse;
mod connection;
mod file;
mod groups;
mod kafka;
mod postgres;
mod rules;
mod secrets;
mod target;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

pub use alerts::{Alerting, Channel, Email, MailTls, WebhookFormat};
pub use clickhouse::ClickHouseSettings;
pub use connection::{Encryption, ServerSettings};
pub use file::OnGap;
use file::SourceSection;
pub use groups::{Lock, Shard};
pub use kafka::{KafkaSettings, Sasl};
pub use postgres::{PostgresSettings, SslMode};
pub use rules::{ColumnLists, Rules, TableRule};
use secrets::Secrets;
pub use secrets::{Secret, Token};
use target::TargetKind;
pub use target::{Apply, TargetConfig};

use crate::{
    error::{Error, Result},
    files,
    model::{Mode, Storage},
};

/// For any server, unless its connection string says otherwise.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub source: SourceConfig,
    pub target: TargetConfig,
    pub policy: Policy,
    pub alerting: Alerting,
    /// A password or token that could not be had. No server can be asked, but people can still be told.
    pub missing_secret: Option<Error>,
    /// Those that hold a secret.
    pub secret_files: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct SourceConfig {
    /// What the warehouse keys this source's state and lock by.
    pub name: String,
    pub server: ServerSettings,
}

/// The settings that the engine decides by.
#[derive(Clone, Debug)]
pub struct Policy {
    pub rules: Rules,
    pub storage: Storage,
    /// The target has no transactions, so its rows can be ahead of their positions.
    pub converges: bool,
    pub shard: Option<Shard>,
    /// `None`: reload, unless the tables are large.
    pub on_gap: Option<OnGap>,
    pub manage_capture: bool,
    /// Whether polled tables are read in one snapshot, where the source allows that.
    pub consistent: bool,
    pub connections: usize,
    pub range_rows: Option<u64>,
    pub frame_transactions: u64,
}

impl Policy {
    /// Whether the target replaces a row by writing its key again, so that no name in that key or its table can change.
    pub fn appends(&self) -> bool {
        self.converges || self.storage == Storage::Events
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            storage: Storage::Companions,
            converges: false,
            shard: None,
            on_gap: None,
            manage_capture: false,
            consistent: true,
            connections: 4,
            range_rows: None,
            frame_transactions: 100_000,
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path).map_err(|error| match path.exists() {
            true => error,
            false => error.remedy("name the config with --config FILE, or write one with `wakeline init`"),
        })?;
        Self::parse(&text, path).map_err(|error| error.during(path.display()))
    }

    /// Each shard has a status file of its own, or it would take the others' alerts for over.
    pub fn for_shard(mut self, shard: Option<Shard>) -> Self {
        if let Some(shard) = shard {
            self.alerting.status_file.set_extension(format!("{shard}.json"));
        }
        Self { policy: Policy { shard, ..self.policy }, ..self }
    }

    /// For the commands that can do nothing without the servers.
    pub fn with_secrets(self) -> Result<Self> {
        self.missing_secret.clone().map_or(Ok(self), Err)
    }

    /// Paths in the text count from the folder of `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let file = file::parse(text)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let target = file.target.unwrap_or_default();
        let defaults = Policy::default();
        let policy = Policy {
            rules: Rules::new(file.table)?,
            storage: target.storage(),
            converges: target.kind == TargetKind::ClickHouse,
            shard: None,
            on_gap: file.source.on_gap,
            manage_capture: file.source.manage_capture,
            consistent: file.source.consistent.unwrap_or(defaults.consistent),
            connections: file.source.connections.map_or(defaults.connections, |count| count.get().into()),
            range_rows: file.source.range_rows.map(|rows| rows.get().into()),
            frame_transactions: (file.source.frame_transactions)
                .map_or(defaults.frame_transactions, |n| n.get().into()),
        };
        let mut secrets = Secrets { folder, missing: None, files: Vec::new() };
        let source = source_config(file.source, &mut secrets).map_err(|error| error.during("[source]"))?;
        let keeps_the_past = policy.rules.selecting().find(|rule| rule.mode != Mode::Mirror);
        if let (Some(rule), TargetKind::ClickHouse | TargetKind::Kafka) = (keeps_the_past, target.kind) {
            let message = format!(
                "[[table]] {}: mode = \"{}\" does not go with kind = \"{}\"",
                rule.name, rule.mode, target.kind
            );
            return Err(Error::usage(message).remedy("remove `mode`"));
        }
        let target = target.checked(&source.name, &mut secrets).map_err(|error| error.during("[target]"))?;
        let alerting = file.alerts.checked(path, &mut secrets).map_err(|error| error.during("[alerts]"))?;
        let Secrets { missing: missing_secret, files: secret_files, .. } = secrets;
        let config = Self { path: path.to_owned(), source, target, policy, alerting, missing_secret, secret_files };
        config.require_unused("`status_file`", &config.alerting.status_file)?;
        Ok(config)
    }

    /// Refuses to write `what` where the config, a secret or the warehouse is, or will be.
    pub fn require_unused(&self, what: &str, path: &Path) -> Result<()> {
        let warehouse = match &self.target {
            TargetConfig::DuckDb { path } => vec![path.clone(), path.with_added_extension("wal")],
            _ => Vec::new(),
        };
        match warehouse.iter().chain([&self.path]).chain(&self.secret_files).find(|used| files::is_same(used, path)) {
            Some(used) => Err(Error::usage(format!("{what} names {}, which has another use", used.display()))
                .remedy("name a file of its own")),
            None => Ok(()),
        }
    }
}

fn source_config(section: SourceSection, secrets: &mut Secrets<'_>) -> Result<SourceConfig> {
    let folder = secrets.folder;
    let password = secrets.password(section.password_env, section.password_file);
    let token = secrets.token(section.token_env, section.token_file);
    let server = server_settings(&section.connection, password, token, folder)?;
    let name = section.name.unwrap_or_else(|| server.database.to_lowercase());
    if !(1..=128).contains(&name.encode_utf16().count()) {
        return Err(Error::usage("`name` must have 1 to 128 characters"));
    }
    Ok(SourceConfig { name, server })
}

pub fn server_settings(
    connection: &str,
    password: Option<Secret>,
    token: Option<Token>,
    folder: &Path,
) -> Result<ServerSettings> {
    let mut server = ServerSettings::parse(connection)?;
    server.password = one_password(server.password, password)?;
    server.access_token = token;
    server.certificate_authority = server.certificate_authority.map(|path| folder.join(path));
    match (&server.user, &server.password) {
        _ if server.access_token.is_some() => Ok(server),
        _ if server.integrated && !cfg!(windows) => Err(Error::usage("Integrated Security works only on Windows")
            .remedy("use a SQL Server login: User Id=NAME, and `password_env`")),
        (Some(_), Some(_)) => Ok(server),
        (None, _) if server.integrated => Ok(server),
        (None, _) => Err(Error::usage("the connection string names no login")
            .remedy("add User Id=NAME, or Integrated Security=True for the Windows account that runs Wakeline")),
        (Some(_), None) => Err(Error::usage("the login has no password")
            .remedy("set `password_env` to the name of an environment variable that holds it, or `password_file`")),
    }
}

fn one_password(in_connection: Option<Secret>, apart: Option<Secret>) -> Result<Option<Secret>> {
    if in_connection.is_some() && apart.is_some() {
        return Err(Error::usage("the password is given twice").remedy("remove it from the connection string"));
    }
    Ok(in_connection.or(apart))
}

/// Reads UTF-8, or the UTF-16 that Notepad and PowerShell write.
fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::usage(format!("{} is not UTF-8; save it as UTF-8", path.display()))),
    }
}
