//! Kafka's brokers, login and topics.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use super::{Secret, secrets::is_host, target::TargetSection};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Sasl {
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[default]
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

#[derive(Clone, Debug)]
pub struct KafkaSettings {
    pub brokers: String,
    pub login: Option<(Sasl, String, Secret)>,
    pub uses_tls: bool,
    pub ca_file: Option<PathBuf>,
    /// Our own certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub topic_prefix: String,
    pub partitions: u16,
    /// Whether each message carries its schema, as Kafka Connect's sinks need.
    pub has_schemas: bool,
    pub max_message_bytes: u32,
    pub transaction_timeout: Duration,
}

pub(super) fn settings(
    brokers: &str,
    password: Option<Secret>,
    source: &str,
    section: TargetSection,
    folder: &Path,
) -> Result<KafkaSettings> {
    let brokers: Vec<_> = brokers.split(',').map(str::trim).filter(|broker| !broker.is_empty()).collect();
    let host = |broker: &&str| {
        let (host, port) = broker.rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']);
        (port.parse::<u16>().is_ok() && is_host(host)).then(|| host.to_owned())
    };
    let hosts = brokers.iter().map(host).collect::<Option<Vec<_>>>().filter(|hosts| !hosts.is_empty());
    let hosts = hosts
        .ok_or(Error::usage("`connection` is not a list of brokers").remedy("write it like kafka1:9093,kafka2:9093"))?;
    let is_local =
        hosts.iter().all(|host| host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()));
    let identity = match (section.certificate_file, section.key_file) {
        (Some(certificate), Some(key)) => Some((folder.join(certificate), folder.join(key))),
        (None, None) => None,
        _ => return Err(Error::usage("`certificate_file` and `key_file` go together")),
    };
    let has_files = section.ca_file.is_some() || identity.is_some();
    let uses_tls = section.tls.unwrap_or(has_files || !is_local);
    let login = match (section.sasl, section.user, password) {
        (Some(Sasl::Plain), ..) if !uses_tls && !is_local => {
            return Err(Error::usage("the password would be sent in the clear").remedy("remove tls = false"));
        }
        (sasl, Some(user), Some(password)) => Some((sasl.unwrap_or_default(), user, password)),
        (None, None, None) => None,
        _ => return Err(Error::usage("a login needs both `user` and `password_env` or `password_file`")),
    };
    let transaction_timeout = section.transaction_timeout.unwrap_or(Duration::from_secs(300));
    let max_message_bytes = section.max_message_bytes.map_or(1_000_000, Into::into);
    if !(1..=86_400).contains(&transaction_timeout.as_secs()) || !(1000..=1_000_000_000).contains(&max_message_bytes) {
        return Err(Error::usage(
            "`transaction_timeout` must be 1s to 24h, and `max_message_bytes` 1000 to 1000000000",
        ));
    }
    Ok(KafkaSettings {
        brokers: brokers.join(","),
        login,
        uses_tls,
        ca_file: section.ca_file.map(|path| folder.join(path)),
        identity,
        topic_prefix: section.topic_prefix.unwrap_or(source.to_owned()),
        partitions: section.partitions.map_or(1, Into::into),
        has_schemas: section.schemas.unwrap_or(false),
        max_message_bytes,
        transaction_timeout,
    })
}
