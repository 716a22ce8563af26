//! The `[alerts]` section: when to raise the alarm, and whom to tell.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use lettre::message::Mailbox;
use serde::Deserialize;

use super::{Secret, Secrets};
use crate::{
    error::{Error, Result},
    files::FileKind,
};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [alerts] section")]
pub struct AlertsSection {
    webhook: Option<String>,
    webhook_env: Option<String>,
    webhook_file: Option<PathBuf>,
    webhook_format: Option<WebhookFormat>,
    command: Option<Vec<String>>,
    heartbeat: Option<String>,
    heartbeat_env: Option<String>,
    heartbeat_file: Option<PathBuf>,
    email: Option<EmailSection>,
    #[serde(default, with = "humantime_serde")]
    max_lag: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    stalled_after: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    repeat_after: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    retention: Option<Duration>,
    status_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [alerts.email] section")]
struct EmailSection {
    server: String,
    port: Option<u16>,
    #[serde(default)]
    tls: MailTls,
    user: Option<String>,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
    from: String,
    to: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    Json,
    Slack,
    Teams,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MailTls {
    #[default]
    StartTls,
    Tls,
    None,
}

#[derive(Clone, Debug)]
pub struct Email {
    pub server: String,
    pub port: u16,
    pub tls: MailTls,
    pub login: Option<(String, Secret)>,
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
}

#[derive(Clone, Debug)]
pub enum Channel {
    /// Whoever knows the URL can post to it, so it is a secret.
    Webhook(Secret, WebhookFormat),
    Email(Box<Email>),
    /// A program and its arguments, and the folder to run it in.
    Command(Vec<String>, PathBuf),
}

impl Channel {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Webhook(..) => "webhook",
            Self::Email(_) => "email",
            Self::Command(..) => "command",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Alerting {
    pub channels: Vec<Channel>,
    pub heartbeat: Option<Secret>,
    pub max_lag: Duration,
    pub stalled_after: Duration,
    pub repeat_after: Duration,
    /// CDC's retention, for a login that may not read it.
    pub retention: Option<Duration>,
    pub status_file: PathBuf,
    pub status_file_kind: FileKind,
}

impl AlertsSection {
    /// A channel whose secret is missing is left out, and the others can tell of that.
    pub(super) fn checked(self, config: &Path, secrets: &mut Secrets<'_>) -> Result<Alerting> {
        let folder = secrets.folder;
        let mut url = |key: &str, literal: Option<String>, variable: Option<String>, file: Option<PathBuf>| {
            if literal.is_some() && (variable.is_some() || file.is_some()) {
                return Err(Error::usage(format!("set only one of `{key}`, `{key}_env` and `{key}_file`")));
            }
            Ok(literal.map(Secret::new).or_else(|| secrets.find(key, variable, file)))
        };
        let webhook = url("webhook", self.webhook, self.webhook_env, self.webhook_file)?;
        let heartbeat = url("heartbeat", self.heartbeat, self.heartbeat_env, self.heartbeat_file)?;
        let mut channels = Vec::new();
        if let Some(url) = webhook {
            let format = self.webhook_format.unwrap_or(format_for(&host_of("webhook", &url)?));
            channels.push(Channel::Webhook(url, format));
        }
        channels.extend(self.email.map(|email| email.checked(secrets)).transpose()?.flatten());
        match self.command {
            Some(command) if command.is_empty() => return Err(Error::usage("`command` is empty")),
            command => channels.extend(command.map(|command| Channel::Command(command, folder.into()))),
        }
        heartbeat.as_ref().map(|url| host_of("heartbeat", url)).transpose()?;
        Ok(Alerting {
            channels,
            heartbeat,
            max_lag: self.max_lag.unwrap_or(Duration::from_secs(3600)),
            // An idle database shows a sign of life only every five minutes.
            stalled_after: self.stalled_after.unwrap_or(Duration::from_secs(600)),
            repeat_after: self.repeat_after.unwrap_or(Duration::from_secs(12 * 3600)),
            retention: self.retention,
            // Under its usual name it is ours, however damaged.
            status_file_kind: FileKind {
                name: "a status file",
                beginnings: if self.status_file.is_some() { &["{\"tables\":["] } else { &[""] },
            },
            status_file: self.status_file.map_or(config.with_extension("status.json"), |path| folder.join(path)),
        })
    }
}

fn host_of(key: &str, url: &Secret) -> Result<String> {
    let uri =
        url.expose().parse::<ureq::http::Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let host = uri.and_then(|uri| uri.host().map(str::to_lowercase));
    host.ok_or_else(|| Error::usage(format!("`{key}` is not an http or https URL")))
}

fn format_for(host: &str) -> WebhookFormat {
    match host {
        "hooks.slack.com" => WebhookFormat::Slack,
        _ if [".webhook.office.com", ".logic.azure.com", ".api.powerplatform.com"]
            .iter()
            .any(|it| host.ends_with(it)) =>
        {
            WebhookFormat::Teams
        }
        _ => WebhookFormat::Json,
    }
}

impl EmailSection {
    fn checked(self, secrets: &mut Secrets<'_>) -> Result<Option<Channel>> {
        let mailbox = |text: &String| text.parse().map_err(|_| Error::usage(format!("{text:?} is not a mail address")));
        let login = match (self.user, secrets.password(self.password_env, self.password_file)) {
            (Some(_), Some(_)) if self.tls == MailTls::None => {
                return Err(
                    Error::usage("the mail password would be sent in the clear").remedy("remove tls = \"none\"")
                );
            }
            (user, password) if user.is_some() == password.is_some() => user.zip(password),
            _ => return Err(Error::usage("a mail login needs both `user` and `password_env` or `password_file`")),
        };
        if self.to.is_empty() {
            return Err(Error::usage("`to` is empty"));
        }
        let standard_port = match self.tls {
            MailTls::StartTls => 587,
            MailTls::Tls => 465,
            MailTls::None => 25,
        };
        let lacks_password = login.as_ref().is_some_and(|(_, password)| password.expose().is_empty());
        let email = Email {
            server: self.server,
            port: self.port.unwrap_or(standard_port),
            tls: self.tls,
            login,
            from: mailbox(&self.from)?,
            to: self.to.iter().map(mailbox).collect::<Result<_>>()?,
        };
        Ok((!lacks_password).then(|| Channel::Email(Box::new(email))))
    }
}
