//! A Kafka consumer that applies whole frames, so that a reader of its database sees the source as of one commit.
//!
//!     cargo run --example apply_frames -- BROKERS POSTGRES_CONNECTION TOPIC...
//!
//! The topics must be of one group, with one partition each. Rows go to the table `mirror` as JSON, and the offsets
//! commit with them, so it can be killed at any time. Both connections are without TLS, to keep it short.

use std::{
    collections::{BTreeMap, VecDeque},
    env,
    error::Error,
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    message::{Headers, OwnedMessage},
};
use serde::Deserialize;
use serde_json::Value;
use tokio_postgres::{Client, NoTls, Transaction};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A topic's messages that have not been applied.
#[derive(Default)]
struct Backlog {
    /// Each with its number, and its marker last.
    frames: VecDeque<(i64, Vec<OwnedMessage>)>,
    unfinished: Vec<OwnedMessage>,
    /// Its last marker said that its table is no longer followed.
    is_dormant: bool,
}

#[derive(Deserialize)]
struct Marker {
    frame: i64,
    state: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [brokers, postgres, topics @ ..] = &arguments[..] else {
        return Err("give brokers, PostgreSQL and topics".into());
    };
    let (mut database, connection) = tokio_postgres::connect(postgres, NoTls).await?;
    tokio::spawn(connection);
    // Unlike jsonb, json can hold a NUL.
    let tables = "CREATE TABLE IF NOT EXISTS mirror (topic text, key text, row json, PRIMARY KEY (topic, key));
                  CREATE TABLE IF NOT EXISTS offsets (topic text PRIMARY KEY, next bigint, is_dormant bool)";
    database.batch_execute(tables).await?;

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "apply_frames").set("enable.auto.commit", "false");
    // Messages that have expired unread must not be skipped.
    config.set("isolation.level", "read_committed").set("auto.offset.reset", "error");
    let (consumer, mut start, mut backlogs): (StreamConsumer, _, _) =
        (config.create()?, TopicPartitionList::new(), BTreeMap::new());
    for topic in topics {
        let saved = database.query_opt("SELECT next, is_dormant FROM offsets WHERE topic = $1", &[topic]).await?;
        let (next, is_dormant) = saved.map_or((Offset::Beginning, false), |it| (Offset::Offset(it.get(0)), it.get(1)));
        start.add_partition_offset(topic, 0, next)?;
        backlogs.insert(topic.as_str(), Backlog { is_dormant, ..Backlog::default() });
    }
    consumer.assign(&start)?;

    loop {
        let message = consumer.recv().await?.detach();
        let backlog = backlogs.get_mut(message.topic()).ok_or("a message of another topic")?;
        let marker = marker(&message)?;
        backlog.unfinished.push(message);
        if let Some(Marker { frame, state }) = marker {
            backlog.frames.push_back((frame, std::mem::take(&mut backlog.unfinished)));
            backlog.is_dormant = state == "dormant";
            apply_whole_frames(&mut database, &mut backlogs).await?;
        }
    }
}

fn marker(message: &OwnedMessage) -> Result<Option<Marker>> {
    let header = message.headers().and_then(|all| all.iter().find(|header| header.key == "wakeline.frame")?.value);
    Ok(header.map(serde_json::from_slice).transpose()?)
}

/// A frame is whole once every topic has reached its marker, or a later one if the topic joined the group later.
async fn apply_whole_frames(database: &mut Client, backlogs: &mut BTreeMap<&str, Backlog>) -> Result<()> {
    let next = |backlog: &Backlog| Some(backlog.frames.front()?.0);
    let is_awaited = |backlog: &&Backlog| !backlog.is_dormant || !backlog.frames.is_empty();
    while let Some(oldest) = backlogs.values().filter(is_awaited).map(next).min().flatten() {
        let transaction = database.transaction().await?;
        for backlog in backlogs.values_mut().filter(|backlog| next(backlog) == Some(oldest)) {
            for message in backlog.frames.pop_front().into_iter().flat_map(|(_, messages)| messages) {
                apply(&transaction, &message).await?;
            }
        }
        transaction.commit().await?;
    }
    Ok(())
}

async fn apply(transaction: &Transaction<'_>, message: &OwnedMessage) -> Result<()> {
    // The rows of a table without a key are only ever added, or truncated.
    let (topic, key) = (message.topic(), message.key_view::<str>().transpose()?);
    let key = key.map_or(message.offset().to_string(), String::from);
    let event: Value = message.payload().map(serde_json::from_slice).transpose()?.unwrap_or_default();
    match event["op"].as_str() {
        Some("t") => transaction.execute("DELETE FROM mirror WHERE topic = $1", &[&topic]).await?,
        Some("d") => transaction.execute("DELETE FROM mirror WHERE topic = $1 AND key = $2", &[&topic, &key]).await?,
        Some(_) => {
            let sql = "INSERT INTO mirror VALUES ($1, $2, $3::text::json) ON CONFLICT (topic, key) DO UPDATE SET row = excluded.row";
            transaction.execute(sql, &[&topic, &key, &event["after"].to_string()]).await?
        }
        None => {
            let Some(marker) = marker(message)? else { return Ok(()) };
            let sql =
                "INSERT INTO offsets VALUES ($1, $2, $3) ON CONFLICT (topic) DO UPDATE SET next = $2, is_dormant = $3";
            transaction.execute(sql, &[&topic, &(message.offset() + 1), &(marker.state == "dormant")]).await?
        }
    };
    Ok(())
}
