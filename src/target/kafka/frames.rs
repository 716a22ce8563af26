//! One group's commit: claiming its tables, and sending their events, markers and states in one transaction.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    Kafka, Session,
    envelope::Envelope,
    events::Emitter,
    ledger::{self, Entry, Stream},
    producer::{Failure, Message, Producer},
    topics,
};
use crate::{
    config::KafkaSettings,
    error::{Cause, Error, Kind, Result},
    model::{Replica, TableName, TableState},
    target::{Action, Write, has_no_tables, record},
};

impl Kafka {
    /// Returns whether it is new.
    pub(super) fn start_producer(&mut self, id: &str) -> Result<bool> {
        let is_new = !self.session()?.producers.contains_key(id);
        if is_new {
            let producer = Producer::start(&self.settings, id)?;
            self.session()?.producers.insert(id.into(), producer);
        }
        Ok(is_new)
    }

    /// In a transaction of their own.
    fn put_on_record(&mut self, id: &str, entries: Vec<Entry>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let Session { ledger, producers, .. } = self.session()?;
        let producer = producers.get_mut(id).expect("it has been started");
        producer
            .transact(|producer| write_ledger(producer, &ledger.topic, &entries))
            .map_err(|it| it.about_the_run())?;
        ledger.catch_up()
    }

    /// Whoever wrote the tables under another id is fenced once the claim is on record: if it starts again, it finds
    /// the claim, and must itself fence this one before it writes. A run that dies before it has settled its claim is
    /// followed by one that fences again.
    fn claim(&mut self, id: &str, writes: &[&mut Write]) -> Result<()> {
        let ledger = &self.session()?.ledger;
        let is_settled = |name: &&TableName| ledger.is_owner(id, name) && ledger.rivals(name, id).is_empty();
        let tables: Vec<_> = writes.iter().map(|write| &write.state.name).filter(|name| !is_settled(name)).collect();
        let claims =
            tables.iter().map(|table| ledger::owner_entry(table, id, Some(ledger.rivals(table, id)))).collect();
        self.put_on_record(id, claims)?;
        let ledger = &self.session()?.ledger;
        let rivals: BTreeSet<_> = tables.iter().flat_map(|table| ledger.rivals(table, id)).collect();
        for rival in &rivals {
            self.session()?.producers.remove(rival);
            Producer::start(&self.settings, rival)?;
        }
        let ledger = &mut self.session()?.ledger;
        if !rivals.is_empty() {
            ledger.catch_up()?;
        }
        let is_next = |write: &&mut Write| write.follows(ledger.states.get(&write.state.name).map(|it| it.version));
        if !writes.iter().all(|write| ledger.is_owner(id, &write.state.name) && is_next(write)) {
            return Err(record::overtaken());
        }
        let settled = tables.iter().filter(|_| !rivals.is_empty()).map(|table| ledger::owner_entry(table, id, None));
        self.put_on_record(id, settled.collect())
    }

    /// Even an aborted load leaves a topic looking used, so first the state stops vouching for it.
    fn disown_streams(&mut self, id: &str, writes: &[&mut Write]) -> Result<()> {
        let Session { ledger, lost, .. } = self.session()?;
        let names = writes.iter().filter(|write| write.starts_load()).map(|write| &write.state.name);
        let vouched = names.filter(|name| lost.contains(name) && ledger.streams.contains_key(name));
        let entries = vouched.map(|name| ledger::state_entry(&ledger.states[name], None, ledger.last_frame)).collect();
        self.put_on_record(id, entries)
    }

    pub(super) fn commit_group(&mut self, id: &str, mut writes: Vec<&mut Write>) -> Result<()> {
        // Another group's failure has kept the engine from learning that these went through.
        writes.retain(|write| !write.is_committed);
        if writes.is_empty() {
            return Ok(());
        }
        if self.start_producer(id)? {
            self.session()?.ledger.catch_up()?;
        }
        self.claim(id, &writes)?;
        self.disown_streams(id, &writes)?;
        while let Err(failure) = self.send_frame(id, &mut writes)? {
            self.blame(failure, &writes)?;
        }
        Ok(())
    }

    fn send_frame(&mut self, id: &str, writes: &mut [&mut Write]) -> Result<Result<(), Failure>> {
        self.session()?;
        let Self { settings, database, session: Some(session), .. } = self else { unreachable!("it has a session") };
        let Session { ledger, topics, producers, lost, refusing, .. } = session;
        let idle = ledger.states.values().filter(|state| ledger.is_owner(id, &state.name) && !state.dormant);
        let mut members: BTreeMap<_, _> =
            idle.chain(writes.iter().map(|write| &write.state)).map(|it| (it.name.clone(), it.clone())).collect();
        // A marker would make a topic that was made again look used.
        members.retain(|name, _| {
            !lost.contains(name) || writes.iter().any(|it| it.state.name == *name && it.starts_load())
        });
        let (group, frame) =
            (writes[0].group.clone(), (ledger.last_frame + 1).max(chrono::Utc::now().timestamp_micros()));
        let stream = |write: &&mut Write| match &write.state.replica {
            Some(replica) if write.starts_load() => Some(Stream::of(settings, replica)),
            _ => ledger.streams.get(&write.state.name).cloned(),
        };
        let streams: Vec<_> = writes.iter().map(stream).collect();
        let entries: Vec<_> = writes
            .iter()
            .zip(&streams)
            .map(|(it, stream)| ledger::state_entry(&it.state, stream.as_ref(), frame))
            .collect();
        let envelope = |state: &TableState| {
            let layout = &state.replica.as_ref()?.layout;
            let partitions = *topics.get(&topics::of_table(settings, &layout.target))?;
            Some(Envelope::new(settings, database, &state.name, layout, partitions))
        };
        let sent = producers.get_mut(id).expect("it has been started").transact(|producer| {
            for write in writes.iter_mut().filter(|write| !write.actions.is_empty()) {
                send(producer, envelope(&write.state).expect("its topic has been made"), write)?;
            }
            for state in members.values() {
                let Some(mut envelope) = envelope(state).filter(|it| !refusing.contains(&it.topic)) else { continue };
                let lsn = state.replica.as_ref().and_then(Replica::lsn);
                envelope.end_frame(
                    producer,
                    &json!({ "frame": frame, "group": group, "state": state.phase(), "lsn": lsn }),
                )?;
            }
            // Every runner's reading of the positions waits while this transaction is open on their topic.
            producer.flush()?;
            write_ledger(producer, &ledger.topic, &entries)
        });
        if sent.is_ok() {
            ledger.last_frame = frame;
            for (write, stream) in writes.iter_mut().zip(streams) {
                if write.starts_load() {
                    lost.remove(&write.state.name);
                }
                ledger.note_state(write.state.clone(), stream);
                write.is_committed = true;
            }
        }
        Ok(sent)
    }

    /// Succeeds if the frame can go without the marker that was refused.
    fn blame(&mut self, failure: Failure, writes: &[&mut Write]) -> Result<()> {
        let heaviest = writes.iter().filter(|write| write.bytes() > 0).max_by_key(|write| write.bytes());
        let (topic, error) = match (failure, heaviest) {
            (Failure::TooSlow, Some(write)) => return Err(too_slow(&self.settings).in_table(&write.state.name)),
            (Failure::Error(Some(topic), error), _) if error.kind == Kind::Refused => (String::from(topic), *error),
            (failure, _) => return Err(failure.about_the_run()),
        };
        let has_topic = |it: &Replica| topics::of_table(&self.settings, &it.layout.target) == topic;
        let write = writes.iter().find(|write| write.state.replica.as_ref().is_some_and(has_topic));
        let session = self.session()?;
        match write {
            Some(write) if !write.actions.is_empty() || (write.state.hold.is_none() && !write.state.dormant) => {
                Err(error.in_table(&write.state.name))
            }
            _ if topic != session.ledger.topic && session.refusing.insert(topic) => Ok(()),
            _ => Err(error.about_the_run()),
        }
    }
}

fn write_ledger(producer: &mut Producer, topic: &str, entries: &[Entry]) -> Result<(), Failure> {
    entries.iter().try_for_each(|(key, value)| {
        producer.send(Message { topic, key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Message::default() })
    })
}

fn send(producer: &mut Producer, envelope: Envelope, write: &mut Write) -> Result<(), Failure> {
    let Write { state: TableState { replica: Some(replica), .. }, actions, .. } = write else { return Ok(()) };
    let mut emitter = Emitter { producer, envelope, layout: &replica.layout, via: replica.via() };
    actions.iter_mut().try_for_each(|action| match action {
        Action::StartLoad if replica.generation > 1 || replica.load.is_none() => emitter.truncate(),
        Action::Copy { rows, .. } => emitter.rows(rows),
        Action::Send(events) => emitter.changes(events),
        Action::StartLoad | Action::Reshape(_) | Action::Rename { .. } | Action::Publish { .. } => Ok(()),
        Action::Adopt(_) | Action::Empty(_) | Action::Rescue { .. } => Err(has_no_tables().into()),
        Action::Apply(_) | Action::Keep(_) | Action::Witness(_) => Err(has_no_tables().into()),
    })
}

fn too_slow(settings: &KafkaSettings) -> Error {
    let limit = humantime::format_duration(settings.transaction_timeout);
    let error = Error::refused(format!("one source transaction or range is too large to send within Kafka's {limit}"))
        .remedy(
            "raise `transaction_timeout` and the brokers' transaction.max.timeout.ms; for a load, lower `range_rows`",
        );
    error.because(Cause::Oversized)
}
