//! librdkafka's clients as the settings make them, and their errors.

use std::{sync::Mutex, time::Duration};

use rdkafka::{
    ClientConfig, ClientContext, Message,
    config::RDKafkaLogLevel,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext},
};

use crate::{
    config::{KafkaSettings, Sasl},
    error::{Error, Kind},
};

/// For a question that a healthy cluster answers at once.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn config(settings: &KafkaSettings) -> ClientConfig {
    // If librdkafka were first, OpenSSL would clean up at exit, and race with the threads that are still ending.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    let transport = if settings.uses_tls { "ssl" } else { "plaintext" };
    config.set("bootstrap.servers", &settings.brokers).set("client.id", "wakeline").set("socket.nagle.disable", "true");
    // A topic that a broker makes by itself would not be compacted.
    config.set("allow.auto.create.topics", "false").set("security.protocol", transport);
    config.set("retry.backoff.ms", "20").set("enable.metrics.push", "false");
    if let Some((sasl, user, password)) = &settings.login {
        let mechanism = match sasl {
            Sasl::Plain => "PLAIN",
            Sasl::ScramSha256 => "SCRAM-SHA-256",
            Sasl::ScramSha512 => "SCRAM-SHA-512",
        };
        config.set("security.protocol", format!("sasl_{transport}")).set("sasl.mechanism", mechanism);
        config.set("sasl.username", user).set("sasl.password", password.expose());
    }
    if let Some(path) = &settings.ca_file {
        config.set("ssl.ca.location", path.to_string_lossy());
    }
    if let Some((certificate, key)) = &settings.identity {
        config
            .set("ssl.certificate.location", certificate.to_string_lossy())
            .set("ssl.key.location", key.to_string_lossy());
    }
    config
}

/// What a client's threads have to report.
#[derive(Default)]
pub struct Reports {
    /// Why a broker could not be reached. The call that fails for it says only that it timed out.
    pub trouble: Mutex<Option<String>>,
    /// The first message that was refused, by its topic.
    pub refusal: Mutex<Option<(String, KafkaError)>>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, _facility: &str, _message: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.trouble.lock().expect("no panic while locked") = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        // Once one has failed, the rest are purged.
        if let Err((error, message)) = result
            && !matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight))
        {
            self.refusal
                .lock()
                .expect("no panic while locked")
                .get_or_insert((message.topic().to_owned(), error.clone()));
        }
    }
}

pub fn classify(error: &KafkaError) -> Error {
    let code = match error {
        KafkaError::Transaction(error) => Some(error.code()),
        KafkaError::ClientCreation(cause) => return Error::usage(format!("target: {cause}")),
        other => other.rdkafka_error_code(),
    };
    let (kind, remedy) = match code {
        Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => {
            return Error::new(Kind::Locked, "a newer run has fenced this one, which wrote nothing more");
        }
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => (
            Kind::Refused,
            "raise the topic's max.message.bytes and `max_message_bytes`, or name the large column in this table's `exclude`",
        ),
        Some(Code::TopicAuthorizationFailed) => (
            Kind::Refused,
            "allow the user to Create, Describe and Write the topics, and to Read that of the positions",
        ),
        Some(Code::InvalidRecord | Code::InvalidTopic | Code::PolicyViolation) => {
            (Kind::Refused, "see the broker's log")
        }
        Some(Code::TransactionalIdAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
            (Kind::Failed, "allow the user to Write and Describe the transactional ids that begin with `wakeline.`")
        }
        Some(Code::InvalidTransactionTimeout) => {
            (Kind::Failed, "set `transaction_timeout` within the broker's transaction.max.timeout.ms")
        }
        _ => (Kind::Passing, "check the brokers"),
    };
    Error::new(kind, format!("target: {error}")).remedy(remedy)
}
