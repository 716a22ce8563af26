//! Loads: copying tables in ranges while the changes of all tables go on, and publishing the copies.
//!
//! A load starts at a position that was captured before any row is read. The rows go to a side table, and the
//! table's changes from that position on are kept beside it, so the load does not depend on CDC's retention. Once
//! capture has passed the end of the copy and the position has caught up, the kept changes are replayed over the
//! copy, which makes it the source as of that position exactly.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, mpsc},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Pass, outcome::substitution_alert, plan};
use crate::{
    config::Policy,
    error::{Error, Kind, Result},
    model::{
        Alert, AlertKind, Layout, Load, Mark, Mode, Progress, RangeBound, Replica, Storage, TableName, TableState, Via,
        change,
    },
    source::{Barrier, Range, Reading, Source, Substituted},
    spool::Spool,
    target::{Action, Write},
};

/// How long to copy before the other tables get their changes again.
const TURN: Duration = Duration::from_secs(5);
/// How long to wait for capture or stamping to pass a copy: longer than either rests by default. After that the copy
/// is published as it is, and settles with a later pass.
const SETTLE_WAIT: Duration = Duration::from_secs(20);

/// About 60 MB of narrow rows, in whole row groups of DuckDB; fewer where rows are wide.
pub fn range_rows(policy: &Policy, layout: &Layout) -> u64 {
    policy.range_rows.unwrap_or((2 * 122_880 * 16 / layout.columns.len().max(16) as u64).max(10_000))
}

struct Job {
    reading: Reading,
    generation: u64,
    start: Option<RangeBound>,
    range_rows: u64,
}

enum Copied {
    Range {
        rows: Box<Spool>,
        substituted: Substituted,
        next: Next,
    },
    /// The index that the load went by has changed.
    Lost,
}

enum Next {
    After(RangeBound),
    /// That was the last range, and it had been read by this mark.
    Done(Mark),
}

type Copying = AbortOnDropHandle<Result<Copied>>;

/// Reads ranges ahead, several at once, and hands them over in order, so that progress is a single key.
struct Copier {
    loads: BTreeSet<(TableName, u64)>,
    queue: mpsc::Receiver<(TableName, Copying)>,
    next: Option<(TableName, Copying)>,
    _producer: AbortOnDropHandle<()>,
}

impl Copier {
    fn start(source: Arc<dyn Source>, jobs: Vec<Job>, connections: usize) -> Self {
        let loads = jobs.iter().map(|job| (job.reading.table.clone(), job.generation)).collect();
        // One connection finds the ranges, and one is left for the other tables' changes.
        let readers = connections.saturating_sub(2).max(1);
        let (sender, queue) = mpsc::channel(readers);
        let turns = Arc::new(Semaphore::new(readers));
        let producer = tokio::spawn(async move {
            for Job { reading, mut start, range_rows, .. } in jobs {
                loop {
                    let Ok(slot) = sender.reserve().await else { return };
                    let range = source.range(&reading, start, range_rows).await;
                    start = range.as_ref().ok().and_then(|range| range.as_ref()?.end.clone());
                    let copying = tokio::spawn(copy(source.clone(), reading.clone(), range, turns.clone()));
                    slot.send((reading.table.clone(), AbortOnDropHandle::new(copying)));
                    if start.is_none() {
                        break;
                    }
                }
            }
        });
        Self { loads, queue, next: None, _producer: AbortOnDropHandle::new(producer) }
    }

    /// Loses nothing if it is cancelled.
    async fn take(&mut self) -> Option<(TableName, Result<Copied>)> {
        if self.next.is_none() {
            self.next = Some(self.queue.recv().await?);
        }
        let copied = (&mut self.next.as_mut()?.1).await;
        Some((self.next.take()?.0, copied.map_err(Error::from).flatten()))
    }
}

async fn copy(
    source: Arc<dyn Source>,
    reading: Reading,
    range: Result<Option<Range>>,
    turns: Arc<Semaphore>,
) -> Result<Copied> {
    let Some(range) = range? else { return Ok(Copied::Lost) };
    let _turn = turns.acquire().await;
    let mut rows = Spool::new(reading.layout.schema());
    let mut sink = |batch| change::require_keys(&batch, &reading.layout).and_then(|()| rows.push(batch));
    let substituted = source.rows(&reading, &range, &mut sink).await?;
    let next = match range.end {
        Some(end) => Next::After(end),
        None => Next::Done(mark(&*source, &reading).await?),
    };
    Ok(Copied::Range { rows: Box::new(rows), substituted, next })
}

/// Empty if a poll would find all that has been committed.
async fn mark(source: &dyn Source, reading: &Reading) -> Result<Mark> {
    if !reading.via().is_polled() {
        return source.mark().await;
    }
    Ok(Mark { entry: source.poller().unstamped(reading).await?.map(|[_, last]| last), ..Mark::default() })
}

impl Pass<'_> {
    pub(super) async fn finish_loads_and_catch_up(&mut self) -> Result<()> {
        let mut copier: Option<Copier> = None;
        let (mut waiting_since, mut has_told_of_wait) = (None, false);
        loop {
            let passed = self.passed_marks().await?;
            self.catch_up().await?;
            self.distrust_interrupted_copies().await?;
            self.poll().await?;
            self.publish(|mark| passed.contains(mark), true).await?;
            self.await_switches(&passed).await?;
            let jobs = self.jobs();
            if !jobs.is_empty() {
                let loads = jobs.iter().map(|job| (job.reading.table.clone(), job.generation)).collect();
                let running = copier.take().filter(|copier| copier.loads == loads);
                let running =
                    running.unwrap_or_else(|| Copier::start(self.source.clone(), jobs, self.policy.connections));
                self.copy_for_a_turn(copier.insert(running)).await?;
                self.target.rest().await?;
                waiting_since = None;
                continue;
            }
            let is_loading = self.followers.keys().any(|name| self.followed(name).1.load.is_some());
            if !is_loading && self.awaiting_capture.is_empty() {
                return Ok(());
            }
            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            if waited >= SETTLE_WAIT / 4 && !std::mem::replace(&mut has_told_of_wait, true) {
                tracing::info!(
                    "waiting up to {SETTLE_WAIT:?} for the source's capture to catch up with the copied rows"
                );
            }
            if waited >= SETTLE_WAIT {
                return self.stop_waiting().await;
            }
            self.target.rest().await?;
            sleep((waited / 2).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }

    /// Copied rows are newer than the position, so a restore can take them back and leave the position's commit. Only
    /// the database's identity shows that. Without it, a copy is safe only while the connection lasts.
    async fn distrust_interrupted_copies(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_kept_contact, true) || self.survey.identity.is_some() {
            return Ok(());
        }
        let mut writes = Vec::new();
        for name in self.followers.keys() {
            let (state, replica) = self.followed(name);
            let is_ahead = replica.load.as_ref().map_or(replica.unsettled.is_some(), |load| load.rows > 0);
            // An adopted table has its mark, but no copy.
            if !is_ahead || replica.generation == 0 || replica.via() == Via::Full {
                continue;
            }
            if replica.load.is_some() && self.survey.tables[name].rows() <= plan::CHEAP_RELOAD_ROWS {
                writes.push(copy_afresh(state, replica));
            } else if replica.doubt.is_none() {
                let reason =
                    "its copy spans two runs, and the login cannot see whether the source was restored between them";
                let remedy = "to spare this, in master: GRANT VIEW ANY DATABASE to the login";
                let doubt = Some(replica.doubt_of(name, reason, self.survey.now.local, Some(remedy)));
                writes.push(self.write(state, Replica { doubt, ..replica.clone() }, Vec::new()));
            }
        }
        self.commit(writes).await.map(drop)
    }

    /// Asked before a survey, so that the survey's head is a barrier for each mark returned.
    async fn passed_marks(&mut self) -> Result<Vec<Mark>> {
        let (mut marks, mut passed, mut unstamped) = (Vec::new(), Vec::new(), Vec::new());
        let active =
            self.states().filter(|state| !state.dormant).filter_map(|it| Some((&it.name, it.replica.as_ref()?)));
        for (name, replica) in Vec::from_iter(active) {
            let Some(mark) = replica.unsettled else { continue };
            match mark.entry.filter(|_| replica.load.is_some()) {
                _ if replica.poll.is_none() => marks.push(mark),
                Some(entry) if !self.is_stamped(name, entry).await? => unstamped.push(mark),
                _ => passed.push(mark),
            }
        }
        // Two logs can have one mark.
        passed.retain(|mark| !unstamped.contains(mark));
        if !marks.is_empty() {
            let barriers = self.source.barriers(&marks).await?;
            passed
                .extend(marks.into_iter().zip(barriers).filter(|(_, it)| *it == Barrier::Passed).map(|(mark, _)| mark));
        }
        Ok(passed)
    }

    /// Whether a table's log has been stamped up to that entry. A poll tells of a log that cannot be read.
    async fn is_stamped(&self, name: &TableName, entry: i64) -> Result<bool> {
        let Some(follower) = self.followers.get(name) else { return Ok(false) };
        match self.source.poller().unstamped(&follower.reading).await {
            Err(error) if error.kind == Kind::Refused => Ok(false),
            ids => Ok(ids?.is_none_or(|[first, _]| first > entry)),
        }
    }

    /// Marks the loads that await a partition switch, and begins the copy of those whose mark has passed.
    async fn await_switches(&mut self, passed: &[Mark]) -> Result<()> {
        let (mut writes, mut failures) = (Vec::new(), Vec::new());
        let waiting = self.followers.keys().filter(|name| awaits_switch(self.followed(name).1));
        for name in waiting.collect::<Vec<_>>() {
            let state = &self.inventory.states[name];
            let replica = state.replica.clone().expect("a follower has a replica");
            match replica.unsettled {
                None => match mark(&*self.source, &self.followers[name].reading).await {
                    Ok(mark) => {
                        writes.push(Write::new(state, Replica { unsettled: Some(mark), ..replica }, Vec::new()))
                    }
                    Err(error) => failures.push((name.clone(), error)),
                },
                Some(mark) if passed.contains(&mark) => writes.push(copy_afresh(state, &replica)),
                Some(_) => {}
            }
        }
        for (name, error) in failures {
            writes.extend(self.blame(&name, error)?);
        }
        self.commit(writes).await.map(drop)
    }

    /// The smallest tables first, so that they need not wait for the large ones.
    fn jobs(&self) -> Vec<Job> {
        let job = |(name, follower): (&TableName, &super::pass::Follower)| {
            let replica = self.followed(name).1;
            let Progress::After(start) = replica.load.as_ref()?.progress.clone() else { return None };
            if replica.poll.as_ref().is_some_and(|poll| poll.cursor.is_none()) {
                return None;
            }
            let range_rows = range_rows(self.policy, &replica.layout);
            Some(Job { reading: follower.reading.clone(), generation: replica.generation, start, range_rows })
        };
        let mut jobs: Vec<_> = self.followers.iter().filter_map(job).collect();
        jobs.sort_by_key(|job| self.survey.tables[&job.reading.table].bytes);
        jobs
    }

    async fn copy_for_a_turn(&mut self, copier: &mut Copier) -> Result<()> {
        let end = Instant::now() + TURN;
        while Instant::now() < end
            && let Ok(Some((name, copied))) = timeout_at(end, copier.take()).await
        {
            match copied {
                Ok(Copied::Range { rows, substituted, next }) => {
                    substitution_alert(&name, &substituted, self.policy.storage)
                        .iter()
                        .for_each(|alert| self.raise(alert));
                    if matches!(next, Next::Done(_)) {
                        copier.loads.retain(|(table, _)| *table != name);
                    }
                    if !self.commit_range(&name, rows, next).await? {
                        break;
                    }
                }
                Ok(Copied::Lost) => {
                    let write = match self.count_change(&name) {
                        Ok(()) => Some(self.followed(&name)).map(|(state, replica)| copy_afresh(state, replica)),
                        Err(error) => self.blame(&name, error)?,
                    };
                    self.commit(write.into_iter().collect()).await?;
                    break;
                }
                Err(error) => {
                    // If DDL was the cause, the new plan starts the load afresh.
                    let generation = self.followed(&name).1.generation;
                    self.catch_up().await?;
                    if self.followers.contains_key(&name) && self.followed(&name).1.generation == generation {
                        let write = self.blame(&name, error)?;
                        self.commit(write.into_iter().collect()).await?;
                    }
                    copier.loads.clear();
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns whether the target took it.
    async fn commit_range(&mut self, name: &TableName, rows: Box<Spool>, next: Next) -> Result<bool> {
        let (state, replica) = self.followed(name);
        let count = rows.rows() as u64;
        let (progress, unsettled) = match next {
            Next::After(bound) => (Progress::After(Some(bound)), None),
            Next::Done(mark) => (Progress::Copied, Some(mark)),
        };
        let load = replica.load.clone().map(|load| Load { progress, rows: load.rows + count, ..load });
        let copied = load.as_ref().map_or(0, |load| load.rows);
        let write = Write::new(
            state,
            Replica { load, unsettled, ..replica.clone() },
            vec![Action::Copy { rows, is_key_unique: self.followers[name].reading.is_key_unique() }],
        );
        if !self.commit(vec![write]).await?.is_empty() {
            return Ok(false);
        }
        self.backoff.note_progress();
        self.outcome.table(name).loaded += count;
        self.observer.progress(name, copied, self.survey.tables[name].rows());
        Ok(true)
    }

    /// Publishes the copies whose marks are `ready`, all in one transaction.
    async fn publish(&mut self, ready: impl Fn(&Mark) -> bool, is_settled: bool) -> Result<()> {
        let (mut writes, mut rescues) = (Vec::new(), Vec::new());
        for (name, follower) in &self.followers {
            let (state, replica) = self.followed(name);
            let is_ready = replica.unsettled.as_ref().is_some_and(&ready) && !awaits_switch(replica);
            if !is_ready || (replica.load.is_none() && !is_settled) || replica.capture.ddl.has_spoilt_copy {
                continue;
            }
            let mut clock = replica.clock;
            if replica.poll.is_some() {
                clock.count_from(self.survey.now, 0);
            }
            let action = replica.load.as_ref().map(|load| {
                let rescue =
                    (load.rescue && replica.layout.mode != Mode::History && replica.layout.storage != Storage::Events)
                        .then(|| self.inventory.rescue_table(&replica.layout.target, state.version));
                rescues.extend(rescue.clone().map(|table| (name.clone(), table)));
                let is_key_unique = follower.reading.is_key_unique();
                Action::Publish {
                    over: replica.published().cloned(),
                    rescue,
                    is_key_unique,
                    at: clock.tick(),
                    gap_from: load.gap_from,
                    filling: load.filling.clone(),
                }
            });
            let next =
                Replica { load: None, clock, unsettled: replica.unsettled.filter(|_| !is_settled), ..replica.clone() };
            writes.push(Write::new(state, next, action.into_iter().collect()));
            self.observer.finished(name);
        }
        let refused = self.commit(writes).await?;
        for (name, table) in rescues.into_iter().filter(|(name, _)| !refused.contains(name)) {
            let message = format!("the rows that the reload removed or overwrote are saved in {table}");
            self.raise(&Alert::new(AlertKind::Rescued, &name, message, "drop that table once nobody needs them"));
        }
        Ok(())
    }

    async fn stop_waiting(&mut self) -> Result<()> {
        self.publish(|_| true, false).await?;
        let pending = self.followers.keys().filter(|name| self.followed(name).1.load.is_some()).map(|name| {
            let message = "it needs a new copy, which waits until the source has logged what came before";
            Alert::new(
                AlertKind::ReloadPending,
                name,
                message,
                "the next run goes on; see that capture, or stamping, is running",
            )
        });
        Vec::from_iter(pending).iter().for_each(|alert| self.raise(alert));
        let mut writes = Vec::new();
        for name in std::mem::take(&mut self.awaiting_capture) {
            if !self.followers.contains_key(&name) {
                writes.extend(self.blame(&name, plan::capture_has_not_run())?);
            }
        }
        self.commit(writes).await.map(drop)
    }
}

fn awaits_switch(replica: &Replica) -> bool {
    replica.load.as_ref().is_some_and(|load| load.progress == Progress::AwaitingSwitch)
}

/// Begins a load's copy again, at the position that the load has reached.
fn copy_afresh(state: &TableState, replica: &Replica) -> Write {
    let load = replica.load.clone().map(|load| Load { progress: Progress::After(None), rows: 0, ..load });
    let replica = Replica { load, unsettled: None, generation: replica.generation + 1, ..replica.clone() };
    Write::new(state, replica, vec![Action::StartLoad])
}
