//! The frames of tables without CDC: look, read, fold, stage, verify, commit.

mod cursor;
mod look;

use std::{collections::VecDeque, time::Duration};

use chrono::Utc;
pub use cursor::{Look, Stride, beyond};
use futures_util::{StreamExt, stream};
pub use look::first_cursor;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Pass,
    frame::MOST_DISCARDS,
    read::{ByTable, Folded, Read},
    selection,
};
use crate::{
    error::{Cause, Error, Kind, Result},
    model::{Clock, Cursor, Now, Poll, Progress, Replica, TableName, Via, change},
    source::{Reader, Reading, Span, Substituted},
    spool::Spool,
    target::{Action, Write},
};

/// Within one long pass, how soon the tables are polled again.
const PAUSE: Duration = Duration::from_secs(5);
/// Under `--follow`: how often a table is replaced unless the config says, and a poll that found nothing is recorded.
const FOLLOWED_EVERY: Duration = Duration::from_secs(60);

/// One table's part in a poll.
struct Job {
    reading: Reading,
    pages: VecDeque<Span>,
    /// As of the pages that have been taken, and of all.
    cursor: Cursor,
    goal: Cursor,
    /// The goal is not the present, which would be too much at once.
    stops_short: bool,
}

impl Job {
    fn take(&mut self, count: usize) -> Vec<Span> {
        let pages: Vec<_> = self.pages.drain(..count.min(self.pages.len())).collect();
        for (column, end) in pages.iter().filter_map(|page| page.column.zip(page.up_to.as_ref())) {
            let value = |cursor: &Cursor| cursor.done[column].as_ref().map(|place| place.value);
            if value(&self.cursor) <= Some(end.value) && Some(end.value) < value(&self.goal) {
                self.cursor.done[column] = Some(end.clone());
            }
        }
        if self.pages.is_empty() {
            self.cursor = self.goal.clone();
        }
        pages
    }
}

/// What one table's pages came to, and its clock afterwards.
struct Polled {
    folded: Folded,
    clock: Clock,
}

pub async fn read_spans(reader: &mut dyn Reader, reading: &Reading, spans: &[Span]) -> Result<(Spool, Substituted)> {
    let layout = &reading.layout;
    let mut rows = Spool::new(if reading.via() == Via::Full { layout.schema() } else { change::change_schema(layout) });
    let mut substituted = Substituted::new();
    for (page, span) in (1..).zip(spans) {
        let mut sink = |batch| change::require_keys(&batch, layout).and_then(|()| rows.push(batch));
        substituted.extend(reader.read(reading, span, page, &mut sink).await?);
    }
    Ok((rows, substituted))
}

/// Makes a table's rows these, within one transaction.
pub fn replacement(reading: &Reading, rows: Spool, at: i64, rescue: Option<TableName>) -> Vec<Action> {
    let (over, is_key_unique) = (Some(reading.layout.clone()), reading.is_key_unique());
    let publish = Action::Publish { over, rescue, is_key_unique, at, gap_from: None, filling: Vec::new() };
    vec![Action::StartLoad, Action::Copy { rows: Box::new(rows), is_key_unique }, publish]
}

async fn read_pages(reader: &mut dyn Reader, part: &Part, now: Now, memory: usize) -> Result<Polled> {
    let (Part { reading, replica, pages }, started) = (part, Instant::now());
    let (rows, substituted) = read_spans(reader, reading, pages).await?;
    let mut clock = replica.clock;
    let timeline = clock.count_from(now, if reading.via() == Via::FramedLog { rows.rows() } else { 1 });
    Ok(Polled { folded: Folded::new(reading, replica, (rows, substituted), Some(timeline), memory, started)?, clock })
}

/// One table's part in one frame.
struct Part {
    reading: Reading,
    replica: Replica,
    pages: Vec<Span>,
}

impl Pass<'_> {
    pub(super) async fn poll(&mut self) -> Result<()> {
        let mut discards = 0;
        loop {
            let faults = self.faults.len();
            if self.try_poll().await? {
                return Ok(());
            }
            discards += u32::from(self.faults.len() == faults);
            if discards > MOST_DISCARDS {
                return Err(Error::passing("the source's tables keep changing while they are read"));
            }
            self.prepare().await?;
        }
    }

    fn shares_the_snapshot(&self, reading: &Reading) -> bool {
        self.policy.consistent && reading.uses_snapshots && !self.splits_polls
    }

    fn due(&self) -> Vec<Reading> {
        let polled = self.followers.iter().filter_map(|(name, follower)| {
            let replica = self.followed(name).1;
            Some((&follower.reading, replica, replica.poll.as_ref()?))
        });
        let polled: Vec<_> = polled.collect();
        // A copy begins and ends with a poll.
        let is_awaited = |(_, replica, poll): &(&Reading, &Replica, &Poll)| {
            poll.cursor.is_none()
                || replica.load.as_ref().is_some_and(|load| !matches!(load.progress, Progress::After(_)))
        };
        if self.last_poll.is_some_and(|at| at.elapsed() < PAUSE) && !polled.iter().any(is_awaited) {
            return Vec::new();
        }
        let is_due = |(reading, replica, poll): &&(&Reading, &Replica, &Poll)| {
            let every = poll.every.or(self.is_following.then_some(FOLLOWED_EVERY)).unwrap_or_default();
            let is_fresh = self.refreshed.contains(&reading.table) || is_younger(poll, every);
            match poll.method.via {
                _ if poll.cursor.is_none() => true,
                Via::Full => replica.load.is_none() && !is_fresh,
                _ => !replica.defers_changes(),
            }
        };
        polled.iter().filter(is_due).map(|(reading, ..)| (*reading).clone()).collect()
    }

    /// Returns false if it must begin again, because the source changed or a table has been held.
    async fn try_poll(&mut self) -> Result<bool> {
        let due = self.due();
        if due.is_empty() {
            return Ok(true);
        }
        let (together, apart): (Vec<_>, Vec<_>) = due.into_iter().partition(|it| self.shares_the_snapshot(it));
        for (mut due, in_snapshot) in [(together, true), (apart, false)] {
            while !due.is_empty() {
                let Some(behind) = self.poll_tables(due, in_snapshot).await? else { return Ok(false) };
                due = behind;
            }
        }
        self.last_poll = Some(Instant::now());
        Ok(true)
    }

    /// Returns those that have more to read, or `None` if the poll must begin again.
    async fn poll_tables(&mut self, due: Vec<Reading>, in_snapshot: bool) -> Result<Option<Vec<Reading>>> {
        let mut jobs = match self.look(due, in_snapshot).await {
            Ok(jobs) => jobs,
            Err(error) => {
                let Some(name) = error.table.clone() else { return Err(error) };
                return self.conclude([(name, Err(error))].into(), &[]).await.map(|_| None);
            }
        };
        jobs.sort_by_key(|job| std::cmp::Reverse(self.followed(&job.reading.table).1.read_millis));
        let mut behind: Vec<_> = jobs.iter().filter(|job| job.stops_short).map(|job| job.reading.clone()).collect();
        while !jobs.is_empty() {
            let part = |job: &mut Job| Part {
                reading: job.reading.clone(),
                replica: self.followed(&job.reading.table).1.clone(),
                pages: job.take(if in_snapshot { usize::MAX } else { 1 }),
            };
            let parts: Vec<_> = jobs.iter_mut().map(part).filter(|part| !part.pages.is_empty()).collect();
            let reads = if in_snapshot { self.read_together(parts).await? } else { self.read_apart(parts).await? };
            // A failed read ends the snapshot, so the other tables are read again.
            let is_broken = in_snapshot && reads.values().any(Result::is_err);
            if !self.conclude(reads, if is_broken { &[] } else { &jobs }).await? || is_broken {
                return Ok(None);
            }
            jobs.retain(|job| !job.pages.is_empty() && self.followers.contains_key(&job.reading.table));
            if !jobs.is_empty() || !behind.is_empty() {
                self.backoff.note_progress();
            }
        }
        behind.retain(|reading| self.followers.contains_key(&reading.table));
        Ok(Some(behind))
    }

    async fn read_together(&mut self, parts: Vec<Part>) -> Result<ByTable<Result<(Read, Clock)>>> {
        let (source, mut reads) = (self.source.clone(), ByTable::new());
        if parts.is_empty() {
            return Ok(reads);
        }
        let readings: Vec<_> = parts.iter().map(|part| part.reading.clone()).collect();
        let mut reader = source.poller().reader(Some(&readings)).await.map_err(Error::about_the_run)?;
        for part in parts {
            let polled = read_pages(&mut *reader, &part, self.survey.now, self.fold_memory(1)).await;
            if !self.stage_polled(&part.reading, polled, &mut reads).await? {
                return Ok(reads);
            }
        }
        reader.end().await.map(|()| reads)
    }

    async fn read_apart(&mut self, parts: Vec<Part>) -> Result<ByTable<Result<(Read, Clock)>>> {
        let (source, now, memory) = (self.source.clone(), self.survey.now, self.fold_memory(parts.len()));
        let spawn = |part: Part| {
            let source = source.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                let polled = async { read_pages(&mut *source.poller().reader(None).await?, &part, now, memory).await };
                let polled = polled.await;
                (part.reading, polled)
            }))
        };
        let (mut polls, mut reads) =
            (stream::iter(parts).map(spawn).buffer_unordered(self.policy.connections), ByTable::new());
        while let Some(joined) = polls.next().await {
            let (reading, polled) = joined?;
            self.stage_polled(&reading, polled, &mut reads).await?;
        }
        Ok(reads)
    }

    /// Returns whether the table is still in the frame.
    async fn stage_polled(
        &mut self,
        reading: &Reading,
        polled: Result<Polled>,
        reads: &mut ByTable<Result<(Read, Clock)>>,
    ) -> Result<bool> {
        let read = async {
            let Polled { folded, clock } = polled?;
            Ok::<_, Error>((self.stage(reading, folded).await?, clock))
        };
        match read.await {
            Err(error) if error.kind != Kind::Refused => Err(error),
            read => Ok(reads.entry(reading.table.clone()).or_insert(read).is_ok()),
        }
    }

    /// Holds the tables that failed and moves the `jobs` on, unless a new survey shows that the source has changed.
    async fn conclude(&mut self, mut reads: ByTable<Result<(Read, Clock)>>, jobs: &[Job]) -> Result<bool> {
        let tables: Vec<_> = reads.keys().chain(jobs.iter().map(|job| &job.reading.table)).cloned().collect();
        let survey = selection::survey(&*self.source, &self.inventory, None).await?;
        let before = std::mem::replace(&mut self.survey, survey);
        if !self.still_follows(&tables, &before) {
            return self.target.rest().await.map(|()| false);
        }
        let (mut writes, mut applied) = (Vec::new(), Vec::new());
        for (name, error) in reads.iter().filter_map(|(name, read)| Some((name, read.as_ref().err()?))) {
            writes.extend(self.blame_change(name, error.clone())?);
        }
        let is_quiet = |job: &Job| {
            self.followed(&job.reading.table).1.poll.as_ref().is_some_and(|it| is_younger(it, FOLLOWED_EVERY))
        };
        let jobs: Vec<_> = jobs.iter().filter(|job| self.followers.contains_key(&job.reading.table)).collect();
        let is_no_news = self.is_following && reads.is_empty() && jobs.iter().copied().all(is_quiet);
        let is_divisible = jobs.iter().any(|job| self.shares_the_snapshot(&job.reading));
        let jobs = if is_no_news { Vec::new() } else { jobs };
        for job in &jobs {
            let name = &job.reading.table;
            let mut read = reads.remove(name).transpose()?;
            writes.push(self.move_on(job, read.as_mut()));
            applied.extend(read.map(|(read, _)| (name.clone(), read)));
        }
        match self.commit_reads(writes, applied, is_divisible).await {
            Err(error) if error.cause == Cause::Oversized => {
                self.splits_polls = true;
                return Err(Error::passing("the poll was too large for the target, and is split"));
            }
            committed => committed?,
        }
        self.refreshed.extend(jobs.iter().map(|job| job.reading.table.clone()));
        self.target.rest().await.map(|()| true)
    }

    fn move_on(&self, job: &Job, read: Option<&mut (Read, Clock)>) -> Write {
        let (state, replica) = self.followed(&job.reading.table);
        // Framed logs need no snapshot, as long as they are all read in one go.
        let is_with_the_rest = job.reading.uses_snapshots || !self.survey.allows_snapshots;
        let is_consistent =
            self.shares_the_snapshot(&job.reading) || (job.reading.via() == Via::FramedLog && is_with_the_rest);
        let poll = replica.poll.clone().map(|poll| Poll { cursor: Some(job.cursor.clone()), is_consistent, ..poll });
        let mut next = Replica { poll, obstacle: None, ..self.planned(&job.reading.table) };
        if job.reading.via() != Via::Full {
            next.partitions.clone_from(&self.survey.tables[&job.reading.table].partitions);
        }
        next.position.identity.clone_from(&self.survey.identity);
        let actions = read.map_or(Vec::new(), |(read, clock)| {
            next.clock = *clock;
            read.actions(&job.reading, &mut next)
        });
        self.write(state, next, actions)
    }
}

fn is_younger(poll: &Poll, age: Duration) -> bool {
    // A scheduler's runs come a little sooner or later, and must not miss their turn by that.
    let age = age - age / 50;
    poll.cursor.as_ref().is_some_and(|cursor| (Utc::now() - cursor.watch.seen).to_std().is_ok_and(|since| since < age))
}
