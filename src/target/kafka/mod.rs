//! Kafka as the target: a topic for each table, and a transaction for each group's frame.
//!
//! There is no lock. A run starts its groups' producers, which fences any earlier run, and only then reads the
//! positions. A table that comes from another group is first claimed, and that group's producer fenced.

mod client;
mod envelope;
mod events;
mod frames;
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
use tokio::task::block_in_place;

use self::{
    ledger::{Ledger, Stream},
    producer::Producer,
    topics::Admin,
};
use super::{Advice, Fit, Inventory, Search, Staged, Target, Verdicts, Write, has_no_tables};
use crate::{
    config::{KafkaSettings, Lock},
    error::{Error, Kind, Result},
    model::{Check, Layout, Replica, TableName},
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
    /// The topics that have been seen to have messages.
    used: BTreeSet<String>,
    /// As [`Inventory::lost`].
    lost: BTreeSet<TableName>,
    /// The topics that take no marker in this pass.
    refusing: BTreeSet<String>,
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
            self.session = Some(Session {
                ledger,
                topics,
                producers: HashMap::new(),
                used: BTreeSet::new(),
                lost: BTreeSet::new(),
                refusing: BTreeSet::new(),
            });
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
}

#[async_trait]
impl Target for Kafka {
    async fn lock(&mut self, locks: &[Lock], _patience: Duration) -> Result<()> {
        let is_first = self.session.is_none();
        let Session { ledger, topics, refusing, .. } = self.session()?;
        refusing.clear();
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
        let Session { ledger, topics, used, lost, .. } = self.session()?;
        if topics.contains_key(&ledger.topic) {
            block_in_place(|| ledger.catch_up())?;
        }
        let topic = |replica: &Replica| topics::of_table(&settings, &replica.layout.target);
        if ledger.states.values().flat_map(|state| &state.replica).any(|it| !topics.contains_key(&topic(it))) {
            // Another runner may have made it.
            *topics = topics::list(&ledger.consumer, &settings)?;
        }
        // Every load begins with a marker, so an empty topic is one that was made again.
        let wanted = ledger.streams.values().map(|stream| &stream.topic);
        let unknown: Vec<_> = wanted.filter(|it| topics.contains_key(*it) && !used.contains(*it)).collect();
        used.extend(block_in_place(|| topics::with_messages(&ledger.lookout, &unknown))?);
        let is_intact = |name: &TableName, replica: &Replica| {
            let stream = Stream::of(&settings, replica);
            ledger.streams.get(name) == Some(&stream)
                && topics.contains_key(&stream.topic)
                && used.contains(&stream.topic)
        };
        for state in ledger.states.values() {
            match &state.replica {
                Some(replica) if is_intact(&state.name, replica) => {
                    inventory.tables.extend(replica.published().map(|_| replica.layout.target.folded()));
                }
                Some(_) => drop(inventory.lost.insert(state.name.clone())),
                None => {}
            }
            inventory.add(&source, state.clone());
        }
        lost.clone_from(&inventory.lost);
        Ok(inventory)
    }

    async fn stage(&mut self, _layout: &Layout, _verdicts: Verdicts) -> Result<Staged> {
        Err(has_no_tables())
    }

    async fn has_any(&mut self, _layout: &Layout, _staged: Staged) -> Result<bool> {
        Err(has_no_tables())
    }

    /// A message cannot be changed, and a topic that is deleted is loaded again.
    async fn find_values(&mut self, layout: &Layout, search: &Search) -> Result<Vec<String>> {
        let own = (!search.columns.is_empty()).then_some(&layout.target);
        let names =
            Vec::from_iter(own.into_iter().chain(&search.former_tables).map(|it| topics::of_table(&self.settings, it)));
        let topics = &self.session()?.topics;
        let remedy = |topic| format!("Delete the topic {topic} once its consumers have read it.");
        Ok(names.into_iter().filter(|topic| topics.contains_key(topic)).map(remedy).collect())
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
