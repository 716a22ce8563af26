//! Kafka as the target: a topic for each table, and a transaction for each group's frame.
//!
//! There is no lock. A run starts its groups' producers, which fences any earlier run, and only then reads the
//! positions. A table that comes from another group is first claimed, and that group's producer fenced.

mod client;
mod envelope;
mod events;
mod ledger;
mod producer;
mod topics;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use serde_json::json;
use tokio::task::block_in_place;

use self::{
    envelope::Envelope,
    events::Emitter,
    ledger::{Entry, Ledger},
    producer::{Failure, Message, Producer},
    topics::Admin,
};
use super::{Action, Advice, Fit, Inventory, Staged, Target, Verdicts, Write, has_no_tables, record};
use crate::{
    config::{KafkaSettings, Lock},
    error::{Error, Kind, Result},
    model::{Check, Layout, Progress, Replica, TableName, TableState},
    spool::Sink,
};

pub struct Kafka {
    settings: KafkaSettings,
    source: String,
    database: String,
    session: Option<Session>,
    has_controller: bool,
}

struct Session {
    ledger: Ledger,
    /// With their numbers of partitions.
    topics: HashMap<String, usize>,
    /// By transactional id.
    producers: HashMap<String, Producer>,
}

impl Kafka {
    pub fn new(settings: KafkaSettings, source: String, database: String) -> Self {
        Self { settings, source, database, session: None, has_controller: true }
    }

    fn id(&self, group: &str) -> String {
        format!("wakeline.{}.{group}", self.source)
    }

    fn session(&mut self) -> Result<&mut Session> {
        if self.session.is_none() {
            let ledger = Ledger::new(&self.settings, topics::legal(&["wakeline", &self.source, "state"]))?;
            let topics = topics::list(&ledger.consumer, &self.settings)?;
            self.session = Some(Session { ledger, topics, producers: HashMap::new() });
        }
        Ok(self.session.as_mut().expect("it was just put there"))
    }

    async fn ensure_topic(&mut self, name: &str, partitions: u16, config: &[(&str, &str)]) -> Result<()> {
        match self.session()?.topics.get(name) {
            Some(&count) if count >= partitions.into() => return Ok(()),
            Some(count) => {
                return Err(
                    Error::refused(format!("the topic {name} has {count} partitions")).remedy("lower `partitions`")
                );
            }
            None => {}
        }
        self.has_controller = Admin::new(&self.settings)?.create(name, partitions, config, self.has_controller).await?;
        self.session()?.topics.insert(name.into(), partitions.into());
        Ok(())
    }

    /// Returns whether it is new.
    fn start_producer(&mut self, id: &str) -> Result<bool> {
        let is_new = !self.session()?.producers.contains_key(id);
        if is_new {
            let producer = Producer::start(&self.settings, id)?;
            self.session()?.producers.insert(id.into(), producer);
        }
        Ok(is_new)
    }

    /// Whoever wrote the tables under another id is fenced once the claim is on record: if it starts again, it finds
    /// the claim, and must itself fence this one before it writes. The claim is settled by the first frame, so a run
    /// that dies before then is followed by one that fences again.
    fn claim(&mut self, id: &str, tables: &[&TableName]) -> Result<()> {
        let Session { ledger, producers, .. } = self.session()?;
        let claims: Vec<_> =
            tables.iter().map(|table| ledger::owner_entry(table, id, Some(ledger.rivals(table, id)))).collect();
        let producer = producers.get_mut(id).expect("it has been started");
        producer.transact(|producer| write_ledger(producer, &ledger.topic, &claims)).map_err(
            |failure| match failure {
                Failure::Error(_, error) => error.about_the_run(),
                Failure::TooSlow => Error::passing("target: the brokers did not answer in time"),
            },
        )?;
        ledger.catch_up()?;
        let rivals: BTreeSet<_> = tables.iter().flat_map(|table| ledger.rivals(table, id)).collect();
        for rival in rivals {
            self.session()?.producers.remove(&rival);
            Producer::start(&self.settings, &rival)?;
        }
        Ok(())
    }

    fn commit_group(&mut self, id: &str, mut writes: Vec<&mut Write>) -> Result<()> {
        let mut may_be_behind = self.start_producer(id)?;
        let ledger = &mut self.session()?.ledger;
        // Another group's failure has kept the engine from learning that these went through.
        writes.retain(|write| !write.is_committed);
        let unclaimed: Vec<_> = writes
            .iter()
            .map(|it| &it.state.name)
            .filter(|it| ledger.owners.get(it).is_none_or(|owner| owner != id) || !ledger.rivals(it, id).is_empty())
            .collect();
        if !unclaimed.is_empty() {
            self.claim(id, &unclaimed)?;
            may_be_behind = true;
        }
        let settled: Vec<_> = unclaimed.iter().map(|table| ledger::owner_entry(table, id, None)).collect();
        self.session()?;
        let Self { settings, database, session: Some(Session { ledger, topics, producers }), .. } = self else {
            unreachable!("it has a session")
        };
        if may_be_behind {
            ledger.catch_up()?;
        }
        let is_ours = |name: &TableName| ledger.owners.get(name).is_some_and(|owner| owner == id);
        if !writes.iter().all(|it| {
            is_ours(&it.state.name) && it.follows(ledger.states.get(&it.state.name).map(|state| state.version))
        }) {
            return Err(record::overtaken());
        }
        let Some(group) = writes.first().map(|write| write.group.clone()) else { return Ok(()) };
        let mut members: BTreeMap<_, _> = ledger
            .states
            .iter()
            .filter(|(name, state)| is_ours(name) && !state.dormant)
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        members.extend(writes.iter().map(|write| (write.state.name.clone(), write.state.clone())));
        let frame = (ledger.last_frame + 1).max(chrono::Utc::now().timestamp_micros());
        let entries: Vec<_> =
            writes.iter().map(|write| ledger::state_entry(&write.state, frame)).chain(settled).collect();
        let heaviest = writes
            .iter()
            .max_by_key(|write| write.bytes())
            .filter(|write| write.bytes() > 0)
            .map(|write| write.state.name.clone());
        let sent = producers.get_mut(id).expect("it has been started").transact(|producer| {
            writes.iter_mut().try_for_each(|write| send(producer, settings, database, write))?;
            for state in members.values() {
                let has_topic = |it: &&Replica| topics.contains_key(&topics::of_table(settings, &it.layout.target));
                let Some(replica) = state.replica.as_ref().filter(has_topic) else { continue };
                let marker = json!({ "frame": frame, "group": group, "state": state.phase(), "lsn": replica.lsn() });
                Envelope::new(settings, database, &state.name, &replica.layout).end_frame(producer, &marker)?;
            }
            // Every runner's reading of the positions waits while this transaction is open on their topic.
            producer.flush()?;
            write_ledger(producer, &ledger.topic, &entries)
        });
        sent.map_err(|failure| blame(failure, settings, &writes, heaviest))?;
        ledger.last_frame = frame;
        for write in writes {
            ledger.states.insert(write.state.name.clone(), write.state.clone());
            ledger.unfenced.remove(&write.state.name);
            write.is_committed = true;
        }
        Ok(())
    }
}

fn write_ledger(producer: &mut Producer, topic: &str, entries: &[Entry]) -> Result<(), Failure> {
    entries.iter().try_for_each(|(key, value)| {
        producer.send(Message { topic, key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Message::default() })
    })
}

fn send(producer: &mut Producer, settings: &KafkaSettings, database: &str, write: &mut Write) -> Result<(), Failure> {
    let Write { state: TableState { name, replica: Some(replica), .. }, actions, .. } = write else { return Ok(()) };
    let (layout, envelope) = (&*replica.layout, Envelope::new(settings, database, name, &replica.layout));
    let mut emitter = Emitter { producer, envelope, layout, via: replica.via() };
    actions.iter_mut().try_for_each(|action| match action {
        Action::StartLoad if replica.generation > 1 || replica.load.is_none() => emitter.truncate(),
        Action::Copy { rows, .. } => emitter.rows(rows),
        Action::Send(events) => emitter.changes(events),
        Action::StartLoad | Action::Reshape(_) | Action::Publish { .. } => Ok(()),
        Action::Adopt { .. } | Action::Apply(_) | Action::Keep(_) => Err(has_no_tables().into()),
    })
}

fn blame(failure: Failure, settings: &KafkaSettings, writes: &[&mut Write], heaviest: Option<TableName>) -> Error {
    match (failure, heaviest) {
        (Failure::TooSlow, None) => Error::passing("target: the brokers did not answer in time"),
        (Failure::TooSlow, Some(table)) => {
            let limit = humantime::format_duration(settings.transaction_timeout);
            let error = Error::refused(format!("one source transaction or range is too large to send within Kafka's {limit}"))
                .remedy("raise `transaction_timeout` and the brokers' transaction.max.timeout.ms; for a load, lower `range_rows`");
            Error { is_oversized: true, ..error.in_table(&table) }
        }
        (Failure::Error(topic, error), _) => {
            let has_topic = |write: &&&mut Write| {
                write.state.replica.as_ref().map(|it| topics::of_table(settings, &it.layout.target).into()) == topic
            };
            match writes.iter().filter(|write| !write.actions.is_empty()).find(has_topic) {
                Some(write) if error.kind == Kind::Refused => error.in_table(&write.state.name),
                _ => error.about_the_run(),
            }
        }
    }
}

#[async_trait]
impl Target for Kafka {
    async fn lock(&mut self, locks: &[Lock], _patience: Duration) -> Result<()> {
        let is_first = self.session.is_none();
        let Session { ledger, topics, .. } = self.session()?;
        let (topic, is_new) = (ledger.topic.clone(), !topics.contains_key(&ledger.topic));
        // Only closed segments are compacted. Confluent Cloud allows no smaller ones.
        self.ensure_topic(&topic, 1, &[("cleanup.policy", "compact"), ("segment.bytes", "52428800")])
            .await
            .map_err(Error::about_the_run)?;
        block_in_place(|| {
            let ids: Vec<_> = locks.iter().filter(|lock| !lock.is_shared).map(|lock| self.id(&lock.group)).collect();
            ids.iter().try_for_each(|id| self.start_producer(id).map(drop))?;
            self.session()?.ledger.catch_up()
        })?;
        let is_known = match (is_first, self.has_controller) {
            (true, true) if !is_new => Admin::new(&self.settings)?.require_compacted(&topic).await?,
            (is_first, has_controller) => !is_first || has_controller,
        };
        if !is_known && self.session()?.ledger.states.is_empty() {
            tracing::warn!("{}", topics::unconfirmed(&topic));
        }
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let (settings, source, mut inventory) = (self.settings.clone(), self.source.clone(), Inventory::default());
        let Session { ledger, topics, .. } = self.session()?;
        if topics.contains_key(&ledger.topic) {
            block_in_place(|| ledger.catch_up())?;
        }
        let topic = |replica: &Replica| topics::of_table(&settings, &replica.layout.target);
        if ledger.states.values().flat_map(|state| &state.replica).any(|it| !topics.contains_key(&topic(it))) {
            // Another runner may have made it.
            *topics = topics::list(&ledger.consumer, &settings)?;
        }
        for mut state in ledger.states.values().cloned() {
            match &mut state.replica {
                Some(replica) if topics.contains_key(&topic(replica)) => {
                    inventory.tables.extend(replica.published().map(|_| replica.layout.target.folded()));
                }
                // What a load had sent has gone with the topic.
                Some(Replica { load: Some(load), unsettled, .. }) if load.progress != Progress::AwaitingSwitch => {
                    (load.progress, load.rows, *unsettled) = (Progress::After(None), 0, None);
                }
                _ => {}
            }
            inventory.add(&source, state);
        }
        Ok(inventory)
    }

    async fn stage(&mut self, _layout: &Layout, _verdicts: Verdicts) -> Result<Staged> {
        Err(has_no_tables())
    }

    /// Each group commits by itself.
    async fn commit(&mut self, writes: &mut [Write]) -> Result<()> {
        let (mut groups, largest) =
            (BTreeMap::<_, Vec<_>>::new(), (self.settings.max_message_bytes + 1024).to_string());
        for write in writes {
            if let Some(replica) = write.state.replica.as_ref().filter(|_| !write.actions.is_empty()) {
                let topic = topics::of_table(&self.settings, &replica.layout.target);
                let made =
                    self.ensure_topic(&topic, self.settings.partitions, &[("max.message.bytes", &largest)]).await;
                made.map_err(
                    |error| if error.kind == Kind::Refused { error.in_table(&write.state.name) } else { error },
                )?;
            }
            groups.entry(self.id(&write.group)).or_default().push(write);
        }
        block_in_place(|| groups.into_iter().try_for_each(|(id, writes)| self.commit_group(&id, writes)))
    }

    async fn scan(&mut self, _layout: &Layout, _sink: Sink<'_>) -> Result<()> {
        Err(has_no_tables())
    }

    async fn fit(&mut self, _layout: &Layout) -> Result<Fit> {
        Err(has_no_tables())
    }

    async fn advise(&mut self, _layouts: &[Arc<Layout>]) -> Result<Advice> {
        let Session { ledger, topics, .. } = self.session()?;
        let Some(topic) = topics.contains_key(&ledger.topic).then(|| ledger.topic.clone()) else {
            return Ok(Advice { are_rights_unknown: true, ..Advice::default() });
        };
        let is_known = Admin::new(&self.settings)?.require_compacted(&topic).await;
        let cautions = Vec::from_iter(matches!(is_known, Ok(false)).then(|| topics::unconfirmed(&topic)));
        Ok(Advice { obstacles: Vec::from_iter(is_known.err()), cautions, are_rights_unknown: true })
    }

    async fn checks(&mut self) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    async fn record(&mut self, _check: &Check) -> Result<()> {
        Err(has_no_tables())
    }

    async fn rest(&mut self) -> Result<()> {
        Ok(())
    }

    async fn disconnect(&mut self) {
        block_in_place(|| self.session = None);
    }
}
