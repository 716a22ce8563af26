//! The `[alerts]` section: when to raise the alarm, and whom to tell.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use lettre::message::Mailbox;
use serde::Deserialize;

use super::{Secret, secret};
use crate::error::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [alerts] section")]
pub struct AlertsSection {
    webhook: Option<String>,
    webhook_env: Option<String>,
    webhook_format: Option<WebhookFormat>,
    command: Option<Vec<String>>,
    heartbeat: Option<String>,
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
}

impl AlertsSection {
    pub fn checked(self, config: &Path, folder: &Path) -> Result<Alerting> {
        let webhook = match (self.webhook, secret("webhook", self.webhook_env, None, folder)?) {
            (Some(_), Some(_)) => return Err(Error::usage("set `webhook` or `webhook_env`, not both")),
            (literal, from_variable) => literal.map(Secret::new).or(from_variable),
        };
        let mut channels = Vec::new();
        if let Some(url) = webhook {
            let format = self.webhook_format.unwrap_or(format_for(&host_of("webhook", &url)?));
            channels.push(Channel::Webhook(url, format));
        }
        channels.extend(self.email.map(|email| email.checked(folder)).transpose()?);
        match self.command {
            Some(command) if command.is_empty() => return Err(Error::usage("`command` is empty")),
            command => channels.extend(command.map(|command| Channel::Command(command, folder.into()))),
        }
        let heartbeat = self.heartbeat.map(Secret::new);
        heartbeat.as_ref().map(|url| host_of("heartbeat", url)).transpose()?;
        Ok(Alerting {
            channels,
            heartbeat,
            max_lag: self.max_lag.unwrap_or(Duration::from_secs(3600)),
            // An idle database shows a sign of life only every five minutes.
            stalled_after: self.stalled_after.unwrap_or(Duration::from_secs(600)),
            repeat_after: self.repeat_after.unwrap_or(Duration::from_secs(12 * 3600)),
            retention: self.retention,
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
    fn checked(self, folder: &Path) -> Result<Channel> {
        let mailbox = |text: &String| text.parse().map_err(|_| Error::usage(format!("{text:?} is not a mail address")));
        let login = match (self.user, secret("password", self.password_env, self.password_file, folder)?) {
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
        Ok(Channel::Email(Box::new(Email {
            server: self.server,
            port: self.port.unwrap_or(standard_port),
            tls: self.tls,
            login,
            from: mailbox(&self.from)?,
            to: self.to.iter().map(mailbox).collect::<Result<_>>()?,
        })))
    }
}
