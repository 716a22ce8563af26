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
use serde_json::Value;
use tokio_postgres::{Client, NoTls, Transaction};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A topic's messages that have not been applied.
#[derive(Default)]
struct Backlog {
    /// Each with its number, and its marker last.
    frames: VecDeque<(i64, Vec<OwnedMessage>)>,
    unfinished: Vec<OwnedMessage>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [brokers, postgres, topics @ ..] = &arguments[..] else {
        return Err("give brokers, PostgreSQL and topics".into());
    };
    let (mut database, connection) = tokio_postgres::connect(postgres, NoTls).await?;
    tokio::spawn(connection);
    let tables = "CREATE TABLE IF NOT EXISTS mirror (topic text, key text, row jsonb, PRIMARY KEY (topic, key));
                  CREATE TABLE IF NOT EXISTS offsets (topic text PRIMARY KEY, next bigint)";
    database.batch_execute(tables).await?;

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "apply_frames").set("enable.auto.commit", "false");
    let consumer: StreamConsumer = config.set("isolation.level", "read_committed").create()?;
    let mut start = TopicPartitionList::new();
    for topic in topics {
        let next = database.query_opt("SELECT next FROM offsets WHERE topic = $1", &[topic]).await?;
        start.add_partition_offset(topic, 0, next.map_or(Offset::Beginning, |row| Offset::Offset(row.get(0))))?;
    }
    consumer.assign(&start)?;

    let mut backlogs: BTreeMap<_, _> = topics.iter().map(|topic| (topic.as_str(), Backlog::default())).collect();
    loop {
        let message = consumer.recv().await?.detach();
        let backlog = backlogs.get_mut(message.topic()).ok_or("a message of another topic")?;
        let frame = frame_of(&message)?;
        backlog.unfinished.push(message);
        backlog.frames.extend(frame.map(|frame| (frame, std::mem::take(&mut backlog.unfinished))));
        apply_whole_frames(&mut database, &mut backlogs).await?;
    }
}

/// The number of the frame that a marker ends.
fn frame_of(message: &OwnedMessage) -> Result<Option<i64>> {
    let marker =
        message.headers().and_then(|headers| headers.iter().find(|header| header.key == "wakeline.frame")?.value);
    Ok(marker.map(serde_json::from_slice::<Value>).transpose()?.and_then(|marker| marker["frame"].as_i64()))
}

/// A frame is whole once every topic has reached its marker, or a later one if the topic joined the group later.
async fn apply_whole_frames(database: &mut Client, backlogs: &mut BTreeMap<&str, Backlog>) -> Result<()> {
    while let Some(oldest) = backlogs.values().map(|backlog| Some(backlog.frames.front()?.0)).min().flatten() {
        let transaction = database.transaction().await?;
        for backlog in backlogs.values_mut().filter(|backlog| backlog.frames[0].0 == oldest) {
            for message in backlog.frames.pop_front().into_iter().flat_map(|(_, messages)| messages) {
                apply(&transaction, &message).await?;
            }
        }
        transaction.commit().await?;
    }
    Ok(())
}

async fn apply(transaction: &Transaction<'_>, message: &OwnedMessage) -> Result<()> {
    let (topic, key) = (message.topic(), message.key_view::<str>().transpose()?);
    let event: Value = message.payload().map(serde_json::from_slice).transpose()?.unwrap_or_default();
    match event["op"].as_str() {
        Some("t") => transaction.execute("DELETE FROM mirror WHERE topic = $1", &[&topic]).await?,
        Some("d") => transaction.execute("DELETE FROM mirror WHERE topic = $1 AND key = $2", &[&topic, &key]).await?,
        Some(_) => {
            let sql = "INSERT INTO mirror VALUES ($1, $2, $3::text::jsonb) ON CONFLICT (topic, key) DO UPDATE SET row = excluded.row";
            transaction.execute(sql, &[&topic, &key, &event["after"].to_string()]).await?
        }
        // A tombstone or a marker.
        None => {
            let sql = "INSERT INTO offsets VALUES ($1, $2) ON CONFLICT (topic) DO UPDATE SET next = excluded.next";
            transaction.execute(sql, &[&topic, &(message.offset() + 1)]).await?
        }
    };
    Ok(())
}
