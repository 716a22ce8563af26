//! The compacted topic that has each table's state, and the transactional id that may write it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    client::{self, PATIENCE, Reports, classify},
    topics,
};
use crate::{
    config::KafkaSettings,
    error::{Error, Result},
    model::{FORMAT_VERSION, Replica, TableName, TableState},
    target::record,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Key {
    State(TableName),
    Owner(TableName),
}

/// A key and a value.
pub type Entry = (String, String);

/// Where a table's load went, and what decides its keys' bytes and partitions. Under any other, later messages would
/// not replace the earlier ones.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub topic: String,
    partitions: u16,
    has_schemas: bool,
}

impl Stream {
    pub fn of(settings: &KafkaSettings, replica: &Replica) -> Self {
        let topic = topics::of_table(settings, &replica.layout.target);
        Self { topic, partitions: settings.partitions, has_schemas: settings.has_schemas }
    }
}

pub fn state_entry(state: &TableState, stream: Option<&Stream>, frame: i64) -> Entry {
    (
        json!(Key::State(state.name.clone())).to_string(),
        json!({ "format": FORMAT_VERSION, "frame": frame, "state": state, "stream": stream }).to_string(),
    )
}

/// `unfenced` are those who may still be writing the table; `None` once nobody can be.
pub fn owner_entry(table: &TableName, id: &str, unfenced: Option<BTreeSet<String>>) -> Entry {
    let value = json!({ "format": FORMAT_VERSION, "id": id, "unfenced": unfenced });
    (json!(Key::Owner(table.clone())).to_string(), value.to_string())
}

pub struct Ledger {
    pub topic: String,
    pub consumer: BaseConsumer<Reports>,
    /// Sees the end of the topic even behind an open transaction.
    pub lookout: BaseConsumer<Reports>,
    read_to: Option<i64>,
    pub states: BTreeMap<TableName, TableState>,
    pub streams: BTreeMap<TableName, Stream>,
    /// The last to claim each table.
    owners: BTreeMap<TableName, String>,
    /// For a table whose claim is not settled, the earlier owners and claimants.
    unfenced: BTreeMap<TableName, BTreeSet<String>>,
    pub last_frame: i64,
}

impl Ledger {
    pub fn new(settings: &KafkaSettings, topic: String) -> Result<Self> {
        let consumer = |isolation| {
            let mut config = client::config(settings);
            // The driver wants a group's name even where it joins none.
            config.set("group.id", "wakeline").set("enable.auto.commit", "false").set("isolation.level", isolation);
            config
                .set("enable.partition.eof", "true")
                .set("fetch.wait.max.ms", "10")
                .set("auto.offset.reset", "earliest");
            config.create_with_context(Reports::default()).map_err(|error| classify(&error))
        };
        Ok(Self {
            topic,
            consumer: consumer("read_committed")?,
            lookout: consumer("read_uncommitted")?,
            read_to: None,
            states: BTreeMap::new(),
            streams: BTreeMap::new(),
            owners: BTreeMap::new(),
            unfenced: BTreeMap::new(),
            last_frame: 0,
        })
    }

    pub fn is_owner(&self, id: &str, table: &TableName) -> bool {
        self.owners.get(table).is_some_and(|owner| owner == id)
    }

    pub fn note_state(&mut self, state: TableState, stream: Option<Stream>) {
        self.streams.remove(&state.name);
        self.streams.extend(stream.map(|stream| (state.name.clone(), stream)));
        self.states.insert(state.name.clone(), state);
    }

    /// Whom `id` must fence before it writes the table.
    pub fn rivals(&self, table: &TableName, id: &str) -> BTreeSet<String> {
        let all = self.unfenced.get(table).into_iter().flatten().chain(self.owners.get(table));
        all.filter(|other| *other != id).cloned().collect()
    }

    /// Reads all that is committed. Another runner's open transaction hides what follows it, so that is waited out.
    pub fn catch_up(&mut self) -> Result<()> {
        let end = |consumer: &BaseConsumer<_>| {
            Ok::<_, Error>(consumer.fetch_watermarks(&self.topic, 0, PATIENCE).map_err(|it| classify(&it))?.1)
        };
        let (goal, started) = (end(&self.lookout)?, Instant::now());
        if self.read_to.unwrap_or(0) >= goal {
            return Ok(());
        }
        while end(&self.consumer)? < goal {
            if started.elapsed() > PATIENCE {
                return Err(Error::passing(format!("target: a transaction on {} is still open", self.topic))
                    .remedy("nothing: it ends when its runner starts again, or after its `transaction_timeout`"));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut start = TopicPartitionList::new();
        let assigned =
            start.add_partition_offset(&self.topic, 0, self.read_to.map_or(Offset::Beginning, Offset::Offset));
        assigned.and_then(|()| self.consumer.assign(&start)).map_err(|error| classify(&error))?;
        loop {
            let (key, value) = match self.consumer.poll(PATIENCE) {
                Some(Ok(message)) => {
                    (message.key().unwrap_or_default().to_vec(), message.payload().map(<[u8]>::to_vec))
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                // The driver looks its group up all the same, and no right on that is needed.
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed))) => continue,
                Some(Err(error)) => return Err(classify(&error).about_the_run()),
                None => return Err(Error::passing(format!("target: {} could not be read in time", self.topic))),
            };
            self.note(&key, value.as_deref())?;
        }
        // What was read beyond the goal is read again next time, which ends in the same state.
        self.read_to = Some(goal);
        self.consumer.unassign().map_err(|error| classify(&error))
    }

    fn note(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let damaged = |error| Error::failed(format!("a message of {} is damaged: {error}", self.topic));
        let mut value: Value = value.map_or(Ok(Value::Null), serde_json::from_slice).map_err(damaged)?;
        record::require_known(value["format"].as_i64().unwrap_or(0))?;
        match serde_json::from_slice(key).map_err(damaged)? {
            Key::State(table) if value.is_null() => drop(self.states.remove(&table)),
            Key::State(_) => {
                self.last_frame = self.last_frame.max(value["frame"].as_i64().unwrap_or(0));
                let stream = serde_json::from_value(value["stream"].take()).map_err(damaged)?;
                self.note_state(serde_json::from_value(value["state"].take()).map_err(damaged)?, stream);
            }
            Key::Owner(table) => {
                let listed: Option<BTreeSet<_>> = serde_json::from_value(value["unfenced"].take()).map_err(damaged)?;
                let Some(id) = value["id"].as_str() else { return Ok(()) };
                // The claimant has not listed one whose claim came just before its own.
                let unfenced = listed.map(|listed| &listed | &self.rivals(&table, id));
                self.unfenced.insert(table.clone(), unfenced.unwrap_or_default());
                self.owners.insert(table, id.into());
            }
        }
        Ok(())
    }
}
