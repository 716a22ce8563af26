//! Sending notices by webhook, mail or command. Names and messages are the user's text, and stay text in each.

use std::{path::Path, process::Stdio, time::Duration};

use lettre::{
    Message, SmtpTransport, Transport, message::header::ContentType, transport::smtp::authentication::Credentials,
};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, task::spawn_blocking};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::ledger::{Notice, NoticeStatus};
use crate::config::{Channel, Email, MailTls, Secret, WebhookFormat};

const TIMEOUT: Duration = Duration::from_secs(20);
/// Chat services refuse long messages.
const MOST_IN_CHAT: usize = 15;

type Outcome = Result<(), String>;

pub async fn deliver(channel: &Channel, source: &str, notices: &[Notice]) -> Outcome {
    let subject = subject(source, notices);
    let plain = json!({ "source": source, "summary": subject, "alerts": notices });
    match channel.clone() {
        Channel::Webhook(url, WebhookFormat::Json) => request(url, Some(plain)).await,
        Channel::Webhook(url, format) => {
            let more = (notices.len() > MOST_IN_CHAT)
                .then(|| format!("and {} more: see `wakeline status`", notices.len() - MOST_IN_CHAT));
            let paragraphs = [subject].into_iter().chain(notices.iter().take(MOST_IN_CHAT).map(paragraph)).chain(more);
            request(url, Some(if format == WebhookFormat::Slack { slack(paragraphs) } else { teams(paragraphs) })).await
        }
        Channel::Email(email) => {
            let body = notices.iter().map(|notice| paragraph(notice) + "\n\n").collect();
            blocking(move || mail(&email, subject, body).map_err(|error| error.to_string())).await
        }
        Channel::Command(command, folder) => run(&command, &folder, &plain).await,
    }
}

pub async fn beat(url: &Secret) -> Outcome {
    request(url.clone(), None).await
}

/// One line, whatever the names hold.
fn subject(source: &str, notices: &[Notice]) -> String {
    let first = notices.iter().max_by_key(|it| (it.status == NoticeStatus::Firing, it.alert.kind.needs_attention()));
    let what = first.map_or(String::new(), |Notice { status, alert, .. }| {
        let over = if *status == NoticeStatus::Resolved { "resolved: " } else { "" };
        format!("{over}{} {}", alert.kind, alert.table.as_deref().unwrap_or(""))
    });
    let more = if notices.len() > 1 { format!(" and {} more", notices.len() - 1) } else { String::new() };
    format!("Wakeline {source}: {}{more}", what.trim_end()).replace(char::is_control, " ")
}

fn paragraph(notice: &Notice) -> String {
    match notice.status {
        NoticeStatus::Firing => notice.alert.to_string(),
        NoticeStatus::Resolved => format!("resolved: {}", notice.alert.headline()),
    }
}

fn slack(paragraphs: impl Iterator<Item = String>) -> Value {
    let text =
        paragraphs.collect::<Vec<_>>().join("\n\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({ "text": text, "mrkdwn": false, "unfurl_links": false })
}

/// Unlike a `TextBlock`, a `TextRun` is not Markdown.
fn teams(paragraphs: impl Iterator<Item = String>) -> Value {
    let block = |text| json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text }] });
    let card = json!({ "type": "AdaptiveCard", "version": "1.2", "body": paragraphs.map(block).collect::<Vec<_>>() });
    json!({ "type": "message", "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }] })
}

async fn blocking(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    spawn_blocking(work).await.map_err(|error| error.to_string())?
}

async fn request(url: Secret, body: Option<Value>) -> Outcome {
    blocking(move || {
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
        let config = ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT));
        // A redirected POST would arrive as a GET, without the alert, and look delivered.
        let agent = config.max_redirects(if body.is_some() { 0 } else { 5 }).build().new_agent();
        let answer = match body {
            Some(body) => agent.post(url.expose()).content_type("application/json").send(body.to_string()),
            None => agent.get(url.expose()).call(),
        };
        match answer {
            Ok(answer) if answer.status().is_success() => Ok(()),
            Ok(answer) => Err(format!("http status: {}", answer.status().as_u16())),
            Err(error) => Err(error.to_string().replace(url.expose(), "the URL")),
        }
    })
    .await
}

fn mail(email: &Email, subject: String, body: String) -> Result<(), Box<dyn std::error::Error>> {
    let message =
        Message::builder().from(email.from.clone()).subject(subject).message_id(None).header(ContentType::TEXT_PLAIN);
    let message = email.to.iter().fold(message, |message, to| message.to(to.clone())).body(body)?;
    let mut transport = match email.tls {
        MailTls::StartTls => SmtpTransport::starttls_relay(&email.server)?,
        MailTls::Tls => SmtpTransport::relay(&email.server)?,
        MailTls::None => SmtpTransport::builder_dangerous(&email.server),
    };
    if let Some((user, password)) = &email.login {
        transport = transport.credentials(Credentials::new(user.clone(), password.expose().into()));
    }
    transport.port(email.port).timeout(Some(TIMEOUT)).build().send(&message)?;
    Ok(())
}

/// No shell is involved, and the alerts come on standard input, never as arguments.
async fn run(command: &[String], folder: &Path, input: &Value) -> Outcome {
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).current_dir(Path::new(".").join(folder)).kill_on_drop(true);
    let mut child = program
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .map_err(|error| format!("{}: {error}", command[0]))?;
    let finished = async {
        if let Some(mut stdin) = child.stdin.take() {
            // A program need not read its input.
            let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
        }
        child.wait().await
    };
    match tokio::time::timeout(TIMEOUT, finished).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("{} ended with {status}", command[0])),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("{} took more than {TIMEOUT:?}", command[0])),
    }
}
