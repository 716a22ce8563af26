//! What was read of one table, however it was found: folded, staged, and turned into a write.

use std::collections::BTreeMap;

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
    time::Instant,
};

use super::{
    Pass,
    fold::{self, Fold, Method, fold},
    outcome::substitution_alert,
    plan::Step,
    poll, selection,
};
use crate::{
    error::{Error, Result},
    model::{
        Layout, Replica, Storage, Survey, TableName, Timeline, Via,
        change::{self, Changes, Operation},
    },
    source::{Reading, Substituted},
    spool::Spool,
    target::{Action, Events, Staged, Verdicts, Write},
};

pub(super) type ByTable<T> = BTreeMap<TableName, T>;

/// Verdicts, before or after they are staged.
pub(super) struct Harvest<V> {
    /// For the table, in its mode, and for a load.
    applied: Option<V>,
    kept: Option<V>,
    /// Where no index enforces the key: the keys that the table must not have yet, and for a load every image.
    new_keys: Option<V>,
    images: Option<V>,
    /// In place of either, all rows of a table that is replaced whole, or changes that go out as they are.
    whole: Option<Spool>,
    events: Option<Events>,
    whole_rows: u64,
    /// Upserts and deletes.
    event_counts: (u64, u64),
    substituted: Substituted,
    millis: u64,
}

pub(super) type Folded = Harvest<Verdicts>;
pub(super) type Read = Harvest<Staged>;

impl Folded {
    pub fn new(
        reading: &Reading,
        replica: &Replica,
        (mut rows, substituted): (Spool, Substituted),
        timeline: Option<Timeline>,
        memory: usize,
        started: Instant,
    ) -> Result<Self> {
        let mut folded = Self {
            applied: None,
            kept: None,
            new_keys: None,
            images: None,
            whole: None,
            events: None,
            whole_rows: 0,
            event_counts: (0, 0),
            substituted,
            millis: 0,
        };
        match timeline {
            _ if reading.via() == Via::Full => (folded.whole_rows, folded.whole) = (rows.rows() as u64, Some(rows)),
            _ if rows.rows() == 0 => {}
            Some(timeline) if reading.layout.storage == Storage::Events => {
                folded.event_counts = count_events(&mut rows, &reading.layout)?;
                folded.events = Some(Events { changes: rows, timeline });
            }
            timeline => {
                let layout = &*reading.layout;
                // The index can have been away for a while, unless it is the one that CDC goes by.
                let lacked_index = !reading.is_cdc_key && replica.capture.ddl.noticed.is_some();
                let checks_key =
                    matches!(reading.via(), Via::Cdc | Via::FramedLog) && (layout.is_key_unenforced || lacked_index);
                let (old_images, is_table_stale) = (reading.old_images, replica.is_stale());
                let method = Method { old_images, timeline: timeline.as_ref(), checks_key, is_table_stale };
                if replica.feeds_table() {
                    let Fold { verdicts, new_keys } = aside(|| fold(&mut rows, layout, method, memory))?;
                    let is_at_its_position = !is_table_stale && (replica.load.is_some() || replica.unsettled.is_none());
                    let can_tell = new_keys.rows.rows() > 0
                        && (is_at_its_position || (layout.is_key_unenforced && !is_table_stale));
                    (folded.applied, folded.new_keys) = (Some(verdicts), can_tell.then_some(new_keys));
                }
                if replica.load.is_some() {
                    folded.kept = Some(aside(|| fold(&mut rows, &layout.mirrored(), method, memory))?.verdicts);
                    let is_witnessed = layout.is_key_unenforced && reading.via() == Via::Cdc;
                    folded.images = is_witnessed.then(|| fold::images(&mut rows, &layout.mirrored())).transpose()?;
                }
            }
        }
        Ok(Self { millis: started.elapsed().as_millis() as u64, ..folded })
    }
}

/// Long work must not keep the runtime from other tables' streams, or from renewing a lease.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread { work() } else { block_in_place(work) }
}

fn count_events(changes: &mut Spool, layout: &Layout) -> Result<(u64, u64)> {
    let (mut upserts, mut deletes) = (0, 0);
    for batch in changes.read()? {
        let batch = batch?;
        change::require_keys(&batch, layout)?;
        let changes = Changes::of(&batch);
        for row in 0..batch.num_rows() {
            match changes.get(row)?.operation {
                Operation::Delete => deletes += 1,
                Operation::BeforeUpdate => {}
                Operation::Insert | Operation::AfterUpdate => upserts += 1,
            }
        }
    }
    Ok((upserts, deletes))
}

impl Read {
    fn counts(&self) -> (u64, u64) {
        self.applied.or(self.kept).map_or(self.event_counts, |staged| (staged.upserts, staged.deletes))
    }

    /// Also notes them in the replica that they lead to.
    pub fn actions(&mut self, reading: &Reading, next: &mut Replica) -> Vec<Action> {
        next.changes_applied += self.counts().0 + self.counts().1;
        next.read_millis = self.millis;
        match (self.whole.take(), self.events.take()) {
            (Some(rows), _) => poll::replacement(reading, rows, next.clock.utc, None),
            (_, Some(events)) => vec![Action::Send(Box::new(events))],
            _ => [self.applied.map(Action::Apply), self.kept.map(Action::Keep), self.images.map(Action::Witness)]
                .into_iter()
                .flatten()
                .collect(),
        }
    }
}

impl Pass<'_> {
    /// What each of so many folds may take.
    pub(super) fn fold_memory(&self, tables: usize) -> usize {
        fold::MEMORY * 2 / tables.clamp(1, self.policy.connections).max(2)
    }

    pub(super) async fn stage(&mut self, reading: &Reading, folded: Folded) -> Result<Read> {
        let Folded { applied, kept, new_keys, images, whole, events, whole_rows, event_counts, substituted, millis } =
            folded;
        let mut read = Read {
            applied: None,
            kept: None,
            new_keys: None,
            images: None,
            whole,
            events,
            whole_rows,
            event_counts,
            substituted,
            millis,
        };
        if let Some(keys) = new_keys {
            let staged = self.target.stage(&reading.layout, keys).await?;
            if self.target.has_any(&reading.layout, staged).await.map_err(Error::blaming_its_lock)? {
                return Err(Error::duplicate_keys());
            }
        }
        if let Some(images) = images {
            read.images = Some(self.target.stage(&reading.layout.mirrored(), images).await?);
        }
        if let Some(verdicts) = applied {
            let mut staged = self.target.stage(&reading.layout, verdicts).await?;
            if reading.via().is_polled() {
                let sifted = self.target.sift(&reading.layout, staged, reading.via().gives_states()).await;
                staged = sifted.map_err(Error::blaming_its_lock)?;
            }
            read.applied = Some(staged);
        }
        if let Some(verdicts) = kept {
            let staged = self.target.stage(&reading.layout.mirrored(), verdicts).await?;
            read.kept = Some(Staged { are_states: reading.via().gives_states(), ..staged });
        }
        Ok(read)
    }

    /// Whether the last survey gives these tables the plan that they had `before` they were read.
    pub(super) fn still_follows(&self, tables: &[TableName], before: &Survey) -> bool {
        let plans = selection::plan_all(self.policy, &self.survey, &self.inventory, &self.forced);
        let follows = |name| plans.get(name).is_some_and(|plan| matches!(plan.step, Step::Follow { .. }));
        self.survey.identity == before.identity && tables.iter().all(follows)
    }

    pub(super) async fn commit_reads(
        &mut self,
        writes: Vec<Write>,
        reads: Vec<(TableName, Read)>,
        is_divisible: bool,
    ) -> Result<()> {
        let refused = self.commit_frame(writes, is_divisible).await?;
        for (name, read) in reads.into_iter().filter(|(name, _)| !refused.contains(name)) {
            let (outcome, (upserts, deletes)) = (self.outcome.table(&name), read.counts());
            outcome.upserted += upserts;
            outcome.deleted += deletes;
            outcome.loaded += read.whole_rows;
            substitution_alert(&name, &read.substituted, self.policy.storage)
                .iter()
                .for_each(|alert| self.raise(alert));
        }
        Ok(())
    }
}
