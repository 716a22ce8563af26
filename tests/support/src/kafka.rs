//! The Kafka that `WAKELINE_TEST_KAFKA` names, or else a broker of the caller's own, and a consumer's view of it.

use std::{collections::BTreeMap, env, time::Duration};

use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::{BorrowedMessage, Headers},
};
use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::{clickhouse::shown, helper::Helper};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub struct Kafka {
    pub brokers: String,
    /// The source's name, and so the topics' prefix.
    pub name: String,
    pub own: Option<Helper>,
}

#[derive(Debug)]
pub struct Message {
    pub topic: String,
    pub partition: i32,
    pub key: Value,
    pub value: Value,
    /// Of an end-of-frame marker.
    pub frame: Option<Value>,
}

impl Kafka {
    pub fn start() -> Self {
        env::var("WAKELINE_TEST_KAFKA").map_or_else(|_| Self::own(tempfile::tempdir().unwrap(), &[]), Self::at)
    }

    pub fn at(brokers: String) -> Self {
        Self { brokers, name: format!("shop{:08x}", fastrand::u32(..)), own: None }
    }

    /// With the arguments of kafka_broker.py.
    pub fn own(folder: TempDir, arguments: &[&str]) -> Self {
        let helper = Helper::start("kafka_broker.py", folder, arguments);
        let brokers = format!("localhost:{}", helper.port);
        Self { own: Some(helper), ..Self::at(brokers) }
    }

    /// Ends the `[source]` section with its name.
    pub fn section(&self) -> String {
        format!("name = '{}'\n[target]\nkind = 'kafka'\nconnection = '{}'\n", self.name, self.brokers)
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("broker.address.family", "v4");
        config
    }

    /// Hands over all messages of the topics that are `wanted`, each partition's in order.
    pub(crate) fn read_raw(
        &self,
        isolation: &str,
        wanted: impl Fn(&str) -> bool,
        mut take: impl FnMut(&BorrowedMessage),
    ) {
        let mut config = self.client();
        config.set("group.id", "tests").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("isolation.level", isolation).set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10");
        let (consumer, mut all): (BaseConsumer, _) =
            (config.set("check.crcs", "true").create().unwrap(), TopicPartitionList::new());
        for topic in consumer.fetch_metadata(None, PATIENCE).unwrap().topics().iter().filter(|it| wanted(it.name())) {
            for partition in topic.partitions() {
                all.add_partition_offset(topic.name(), partition.id(), Offset::Beginning).unwrap();
            }
        }
        consumer.assign(&all).unwrap();
        let mut left = all.count();
        while left > 0 {
            match consumer.poll(PATIENCE).expect("a message, or the end of a partition") {
                Err(KafkaError::PartitionEOF(_)) => left -= 1,
                message => take(&message.unwrap()),
            }
        }
    }

    /// Hands over all messages of the tables' topics, each partition's in order.
    pub fn read(&self, isolation: &str, mut take: impl FnMut(Message)) {
        let json = |bytes: Option<&[u8]>| bytes.map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap());
        self.read_raw(
            isolation,
            |topic| topic.starts_with(&self.name),
            |message| {
                take(Message {
                    topic: message.topic()[self.name.len() + 1..].into(),
                    partition: message.partition(),
                    key: json(message.key()),
                    value: json(message.payload()),
                    frame: (message.headers().and_then(|all| all.iter().find(|it| it.key == "wakeline.frame")))
                        .map(|header| json(header.value)),
                });
            },
        );
    }

    /// Of one partition.
    pub fn create_topic(&self, name: &str, config: (&str, &str)) {
        let admin: AdminClient<_> = self.client().create().unwrap();
        let topic = NewTopic::new(name, 1, TopicReplication::Fixed(1)).set(config.0, config.1);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// The committed ones of a table like `dbo.Orders`.
    pub fn messages(&self, table: &str) -> Vec<Message> {
        let mut messages = Vec::new();
        self.read("read_committed", |message| messages.extend((message.topic == table).then_some(message)));
        messages
    }

    /// Each event as its operation, and its images' values.
    pub fn events(&self, table: &str) -> Vec<String> {
        let image =
            |image: &Value| Some(format!(" {}", image.as_object()?.values().map(shown).collect::<Vec<_>>().join("|")));
        let event = |Message { value, .. }: Message| {
            Some(
                value["op"].as_str()?.to_owned()
                    + &[&value["before"], &value["after"]].into_iter().filter_map(image).collect::<String>(),
            )
        };
        self.messages(table).into_iter().filter_map(event).collect()
    }

    /// The tables that a consumer has who applies every message, and knows nothing of markers.
    pub fn replay(&self) -> duckdb::Connection {
        let mut tables = BTreeMap::<String, (Map<String, Value>, BTreeMap<(i32, String), Value>)>::new();
        let mut count = 0;
        self.read("read_committed", |Message { topic, partition, key, mut value, .. }| {
            let (columns, rows) = tables.entry(topic).or_default();
            count += 1;
            let key = (partition, if key.is_null() { count.to_string() } else { key.to_string() });
            match (value["op"].as_str(), value["after"].as_object()) {
                (Some("t"), _) => rows.retain(|key, _| key.0 != partition),
                (_, Some(row)) => {
                    for (name, value) in
                        row.iter().filter(|(name, _)| columns.get(*name).is_none_or(Value::is_null)).collect::<Vec<_>>()
                    {
                        columns.insert(name.clone(), value.clone());
                    }
                    rows.insert(key, value["after"].take());
                }
                _ => drop(rows.remove(&key)),
            }
        });
        let connection = duckdb::Connection::open_in_memory().unwrap();
        for (topic, (columns, rows)) in tables.iter().filter(|(_, (columns, _))| !columns.is_empty()) {
            let (schema, table) = topic.split_once('.').unwrap();
            let types: Vec<_> = columns
                .iter()
                .map(|(name, it)| format!("\"{name}\" {}", if it.is_i64() { "BIGINT" } else { "VARCHAR" }))
                .collect();
            connection
                .execute_batch(&format!(
                    "CREATE SCHEMA IF NOT EXISTS {schema}; CREATE TABLE {schema}.\"{table}\" ({})",
                    types.join(", ")
                ))
                .unwrap();
            let mut appender = connection.appender_to_db(table, schema).unwrap();
            for row in rows.values() {
                let values = columns.keys().map(|name| Some(&row[name]).filter(|it| !it.is_null()).map(shown));
                appender.append_row(duckdb::appender_params_from_iter(values)).unwrap();
            }
        }
        connection
    }
}
