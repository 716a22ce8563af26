//! The names of topics, and making them.

use std::{collections::HashMap, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use tokio::{task::block_in_place, time::sleep};

use super::client::{self, PATIENCE, Reports, classify};
use crate::{
    config::KafkaSettings,
    error::{Error, Kind, Result},
    model::{TableName, digest},
};

/// Not every service that speaks Kafka's protocol has a controller to ask.
const ADMIN_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_NAME: usize = 230;

/// Kafka allows few characters in a name. One that had to be altered ends in a hash, so that two never become one.
pub fn legal(parts: &[&str]) -> String {
    let name = parts.join(".");
    let plain: String = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' })
        .take(LONGEST_NAME)
        .collect();
    if plain == name && parts[1..].iter().all(|part| !part.contains('.')) {
        name
    } else {
        format!("{plain}-{}", &digest(parts)[..8])
    }
}

pub fn of_table(settings: &KafkaSettings, table: &TableName) -> String {
    legal(&[&settings.topic_prefix, &table.schema, &table.table])
}

/// Each topic's number of partitions.
pub fn list(consumer: &BaseConsumer<Reports>, settings: &KafkaSettings) -> Result<HashMap<String, usize>> {
    let started = std::time::Instant::now();
    loop {
        let error = match block_in_place(|| consumer.fetch_metadata(None, Duration::from_secs(2))) {
            Ok(all) => {
                return Ok(all
                    .topics()
                    .iter()
                    .map(|topic| (topic.name().to_owned(), topic.partitions().len()))
                    .collect());
            }
            Err(error) => error,
        };
        while consumer.poll(Duration::from_millis(10)).is_some() {}
        let trouble = consumer.context().trouble.lock().expect("no panic while locked").take();
        if trouble.is_some() || started.elapsed() > PATIENCE {
            return Err(Error::passing(format!(
                "target: cannot reach {}: {}",
                settings.brokers,
                trouble.unwrap_or(error.to_string())
            ))
            .remedy("check the brokers, `tls`, `ca_file` and the login"));
        }
    }
}

/// Those of the topics that have ever had a message, in one request to each broker.
pub fn with_messages(consumer: &BaseConsumer<Reports>, topics: &[&String]) -> Result<Vec<String>> {
    if topics.is_empty() {
        return Ok(Vec::new());
    }
    let mut ends = TopicPartitionList::new();
    let asked = topics.iter().try_for_each(|topic| ends.add_partition_offset(topic, 0, Offset::End));
    let ends = asked.and_then(|()| consumer.offsets_for_times(ends, PATIENCE));
    let ends =
        ends.and_then(|ends| ends.elements().iter().try_for_each(|end| end.error()).map(|()| ends.to_topic_map()));
    let ends = ends.map_err(|error| classify(&error).about_the_run())?;
    Ok(ends.into_iter().filter(|(_, end)| *end != Offset::Offset(0)).map(|((topic, _), _)| topic).collect())
}

pub struct Admin<'a> {
    settings: &'a KafkaSettings,
    client: AdminClient<Reports>,
    options: AdminOptions,
}

impl<'a> Admin<'a> {
    pub fn new(settings: &'a KafkaSettings) -> Result<Self> {
        let client =
            client::config(settings).create_with_context(Reports::default()).map_err(|error| classify(&error))?;
        Ok(Self { settings, client, options: AdminOptions::new().request_timeout(Some(ADMIN_PATIENCE)) })
    }

    /// With the brokers' own replication factor. Returns whether the controller answered; if not, the brokers are
    /// left to make the topic as they do for any producer.
    pub async fn create(
        &self,
        name: &str,
        partitions: u16,
        config: &[(&str, &str)],
        has_controller: bool,
    ) -> Result<bool> {
        let topic =
            NewTopic { config: config.into(), ..NewTopic::new(name, partitions.into(), TopicReplication::Fixed(-1)) };
        let answer = if has_controller { self.client.create_topics([&topic], &self.options).await.ok() } else { None };
        if let Some(Err((_, code))) =
            answer.iter().flatten().next().filter(|it| !matches!(it, Err((_, Code::TopicAlreadyExists))))
        {
            let may_pass = matches!(code, Code::RequestTimedOut | Code::NotController);
            let kind = if may_pass { Kind::Passing } else { Kind::Refused };
            return Err(Error::new(kind, format!("target: cannot create the topic {name}: {code}"))
                .remedy("allow the user to, or create it"));
        }
        let mut config = client::config(self.settings);
        config.set("allow.auto.create.topics", answer.is_none().to_string());
        let asker: BaseConsumer<_> =
            config.create_with_context(Reports::default()).map_err(|error| classify(&error))?;
        for _ in 0..50 {
            let found =
                block_in_place(|| asker.fetch_metadata(Some(name), PATIENCE)).map_err(|error| classify(&error))?;
            if found.topics().iter().any(|topic| topic.error().is_none() && !topic.partitions().is_empty()) {
                return Ok(answer.is_some());
            }
            sleep(Duration::from_millis(100)).await;
        }
        Err(Error::passing(format!("target: the topic {name} has not appeared")).remedy("create it"))
    }

    /// Under any other policy, the position of a table that stands still would expire. Returns whether the brokers
    /// told the policy.
    pub async fn require_compacted(&self, name: &str) -> Result<bool> {
        let described: Result<_, KafkaError> =
            self.client.describe_configs([&ResourceSpecifier::Topic(name)], &self.options).await;
        let policy = described.ok().and_then(|mut all| all.pop()?.ok()?.get("cleanup.policy")?.value.clone());
        match policy.as_deref() {
            Some("compact") => Ok(true),
            Some(policy) => Err(Error::failed(format!(
                "target: the topic {name}, which has the positions, has cleanup.policy={policy}"
            ))
            .remedy("set cleanup.policy=compact on it")),
            None => Ok(false),
        }
    }
}

pub fn unconfirmed(name: &str) -> Error {
    Error::refused(format!("the brokers do not say whether the topic {name} has cleanup.policy=compact"))
        .remedy("see to it that it has, and allow the user to DescribeConfigs it")
}
