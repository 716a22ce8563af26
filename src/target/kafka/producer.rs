//! One group's transactional producer. Starting one fences any earlier one of the same id.

use std::time::{Duration, Instant};

use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer as _},
};

use super::client::{self, PATIENCE, Reports, classify};
use crate::{
    config::KafkaSettings,
    error::{Error, Result},
};

const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub header: Option<(&'a str, &'a [u8])>,
}

/// Why a transaction did not go through.
pub enum Failure {
    /// With the topic, if one message was the cause.
    Error(Option<Box<str>>, Box<Error>),
    TooSlow,
}

impl Failure {
    pub fn about_the_run(self) -> Error {
        match self {
            Self::Error(_, error) => error.about_the_run(),
            Self::TooSlow => Error::passing("target: the brokers did not answer in time"),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(None, error.into())
    }
}

pub struct Producer {
    client: BaseProducer<Reports>,
    timeout: Duration,
    begun: Instant,
    sent: u64,
}

impl Producer {
    pub fn start(settings: &KafkaSettings, id: &str) -> Result<Self> {
        let mut config = client::config(settings);
        config
            .set("transactional.id", id)
            .set("transaction.timeout.ms", settings.transaction_timeout.as_millis().to_string());
        config.set("message.max.bytes", settings.max_message_bytes.to_string()).set("compression.type", "lz4");
        let queue_kilobytes = (settings.max_message_bytes / 512).max(16 << 10);
        config
            .set("queue.buffering.max.kbytes", queue_kilobytes.to_string())
            .set("queue.buffering.max.messages", "40000");
        config.set("delivery.report.only.error", "true");
        let client: BaseProducer<_> =
            config.create_with_context(Reports::default()).map_err(|error| classify(&error))?;
        client.init_transactions(PATIENCE).map_err(|error| classify(&error).about_the_run())?;
        Ok(Self { client, timeout: settings.transaction_timeout, begun: Instant::now(), sent: 0 })
    }

    /// Commits all that `send` sends, or aborts.
    pub fn transact(&mut self, send: impl FnOnce(&mut Self) -> Result<(), Failure>) -> Result<(), Failure> {
        self.client.begin_transaction().map_err(|error| self.explain(&error))?;
        self.begun = Instant::now();
        let Err(failure) = send(self).and_then(|()| self.flush()) else {
            return self
                .client
                .commit_transaction(self.timeout.max(PATIENCE))
                .map_err(|error| self.explain(&error).into());
        };
        self.client.purge(rdkafka::producer::PurgeConfig::default().queue().non_blocking());
        self.drain(|| true);
        let aborted = self.client.abort_transaction(PATIENCE);
        self.client.context().refusal.lock().expect("no panic while locked").take();
        match (aborted, failure) {
            (Err(error), Failure::Error(..)) => Err(self.explain(&error).about_the_run().into()),
            (_, failure) => Err(failure),
        }
    }

    pub fn send(&mut self, message: Message<'_>) -> Result<(), Failure> {
        let Message { topic, partition, key, value, header } = message;
        let headers = header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
        let mut record = BaseRecord { key, payload: value, headers, ..BaseRecord::to(topic).partition(partition) };
        self.sent += 1;
        if self.sent.is_multiple_of(1024) {
            self.client.poll(Duration::ZERO);
            self.require_well()?;
        }
        while let Err((error, unsent)) = self.client.send(record) {
            self.client.poll(MOMENT);
            self.require_well()?;
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) => record = unsent,
                _ => return Err(Failure::Error(Some(topic.into()), self.explain(&error).into())),
            }
        }
        Ok(())
    }

    /// Waits until the brokers have all that was sent.
    pub fn flush(&mut self) -> Result<(), Failure> {
        self.drain(|| self.is_in_time());
        self.require_well()
    }

    fn drain(&self, may_wait: impl Fn() -> bool) {
        while self.client.in_flight_count() > 0 && may_wait() {
            self.client.poll(MOMENT);
        }
    }

    /// The rest of the time is for the commit.
    fn is_in_time(&self) -> bool {
        self.begun.elapsed() < self.timeout * 4 / 5
    }

    fn require_well(&self) -> Result<(), Failure> {
        match self.client.context().refusal.lock().expect("no panic while locked").clone() {
            Some((topic, error)) => Err(Failure::Error(Some(topic.into()), self.explain(&error).into())),
            None if self.is_in_time() => Ok(()),
            None => Err(Failure::TooSlow),
        }
    }

    /// After a fatal error every call fails, without saying why.
    fn explain(&self, error: &KafkaError) -> Error {
        classify(&self.client.client().fatal_error().map_or(error.clone(), |(code, _)| KafkaError::Global(code)))
    }
}
