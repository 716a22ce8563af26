//! A frame: all changes of all tables up to one commit, read, folded, staged, verified and committed together.

use std::cmp::Reverse;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Pass,
    read::{ByTable, Folded, Read},
    selection,
};
use crate::{
    error::{Cause, Error, Kind, Result},
    model::{Clock, Commit, Lsn, Mode, Position, Replica, Storage, Survey, TableName, Timeline, change},
    source::{Reading, Source, Substituted},
    spool::Spool,
    target::Write,
    wait,
};

/// How many frames in a row may be overtaken by DDL or cleanup before the pass backs off.
pub(super) const MOST_DISCARDS: u32 = 5;

pub async fn read_changes(source: &dyn Source, reading: &Reading, after: Lsn, to: Lsn) -> Result<(Spool, Substituted)> {
    let mut changes = Spool::new(change::change_schema(&reading.layout));
    let substituted = source.changes(reading, after, to, &mut |batch| changes.push(batch)).await?;
    Ok((changes, substituted))
}

impl Pass<'_> {
    /// Brings every follower with CDC up to the head of a new survey.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        self.take_survey().await?;
        let goal = self.survey.head_lsn();
        let mut discards = 0;
        loop {
            self.prepare().await?;
            let untils = self.captured().filter_map(|(name, _)| self.followers[name].until);
            let limit = untils.fold(goal.min(self.survey.head_lsn()), Lsn::min);
            let positions = self.captured().map(|(_, lsn)| lsn);
            let Some(from) = positions.min().filter(|&from| from < limit) else { return Ok(()) };
            let end = self.source.frame_end(from, limit, self.frame_transactions).await?;
            let to = end.map_or(limit, |end| end.lsn);
            let is_committed = match self.frame(to, end).await {
                Err(error) if error.cause == Cause::Oversized => {
                    self.frame_transactions = (self.source.commits(from, to).await?.len() as u64 / 4).max(1);
                    self.backoff.note_progress();
                    return Err(Error::passing("the frame was too large for the target, and is split"));
                }
                is_committed => is_committed?,
            };
            self.target.rest().await?;
            discards = if is_committed { 0 } else { discards + 1 };
            if discards > MOST_DISCARDS {
                return Err(Error::passing("the source's capture instances keep changing while they are read"));
            }
        }
    }

    /// The followers with CDC whose changes can be read now, and their positions.
    fn captured(&self) -> impl Iterator<Item = (&TableName, Lsn)> {
        let replicas = self.followers.keys().map(|name| (name, self.followed(name).1));
        replicas
            .filter(|(_, replica)| !replica.defers_changes())
            .filter_map(|(name, replica)| Some((name, replica.lsn()?)))
    }

    /// Returns false if the source changed under the reading, and nothing was committed.
    async fn frame(&mut self, to: Lsn, anchor: Option<Commit>) -> Result<bool> {
        let mut tables: Vec<_> = self.captured().filter(|&(_, lsn)| lsn < to).map(|(name, _)| name.clone()).collect();
        tables.sort_by_key(|name| Reverse(self.followed(name).1.read_millis));
        let moved = self.moved(&tables, to).await?;
        let (clocks, timelines) = self.clocks(&tables, &moved, to).await?;
        let spoilt = self.spoilt_copies(&moved, to).await?;
        let mut reads = wait::busy_with("the source's changes", self.read_and_stage(moved, to, timelines)).await?;
        let before = std::mem::take(&mut self.survey);
        self.survey = selection::survey(&*self.source, &self.inventory, anchor).await?;
        if !self.is_as_read(&tables, &before, to, anchor) {
            return Ok(false);
        }
        let oldest = tables.iter().filter_map(|name| self.followed(name).1.position.anchor).map(|it| it.time).min();
        let lag = before
            .head
            .zip(oldest)
            .filter(|_| !reads.is_empty())
            .map(|(head, oldest)| (head.time - oldest).num_seconds());
        self.outcome.lag_seconds = self.outcome.lag_seconds.max(lag.unwrap_or(0));
        let (mut writes, mut applied) = (Vec::new(), Vec::new());
        for name in tables {
            match reads.remove(&name).transpose() {
                Err(error) => writes.extend(self.blame_change(&name, error)?),
                Ok(mut read) => {
                    if spoilt.contains(&name) {
                        self.followers.get_mut(&name).expect("it was read").ddl.has_spoilt_copy = true;
                    }
                    writes.push(self.advance(&name, &before, (to, anchor), clocks.get(&name).copied(), read.as_mut()));
                    applied.extend(read.map(|read| (name, read)));
                }
            }
        }
        let faults = self.faults.len();
        self.commit_reads(writes, applied, self.frame_transactions > 1).await?;
        // Frames that were split grow again, and at once if their cause has been held.
        let larger = if self.faults.len() > faults {
            u64::MAX
        } else {
            self.frame_transactions + self.frame_transactions / 8 + 1
        };
        self.frame_transactions = larger.min(self.policy.frame_transactions);
        // Frames that only keep up with a busy source must not keep a load that always fails alive for ever.
        if before.head.is_some_and(|head| to < head.lsn) {
            self.backoff.note_progress();
        }
        Ok(true)
    }

    /// Those of `tables` that may have changes.
    async fn moved(&mut self, tables: &[TableName], to: Lsn) -> Result<Vec<TableName>> {
        let instances: Vec<_> = (tables.iter().map(|name| self.followed(name).1))
            .map(|replica| (replica.capture.instance.as_str(), replica.position.lsn))
            .collect();
        match self.source.moved(&instances, to).await {
            Ok(moved) => {
                Ok(tables.iter().zip(moved).filter(|(_, moved)| *moved).map(|(name, _)| name.clone()).collect())
            }
            // Reading each one shows which was at fault.
            Err(error) if error.kind == Kind::Refused => Ok(tables.to_vec()),
            Err(error) => Err(error),
        }
    }

    /// Those of the tables that `moved` whose changes may be older than DDL that came before their copy.
    async fn spoilt_copies(&self, moved: &[TableName], to: Lsn) -> Result<Vec<TableName>> {
        let at_risk = |name| Some((name, self.followers[name].ddl.copied_near?, self.followed(name).1));
        let at_risk: Vec<_> = moved.iter().filter_map(at_risk).collect();
        let Some(from) = at_risk.iter().map(|(.., replica)| replica.position.lsn).min() else { return Ok(Vec::new()) };
        let (commits, mut spoilt) = (self.source.commits(from, to).await?, Vec::new());
        for (name, time, Replica { capture, position, .. }) in at_risk {
            let Some(last) = commits.iter().rfind(|it| it.time <= time && it.lsn > position.lsn) else { continue };
            match self.source.moved(&[(&capture.instance, position.lsn)], last.lsn).await {
                Err(error) if error.kind != Kind::Refused => return Err(error),
                Ok(moved) if moved == [false] => {}
                _ => spoilt.push(name.clone()),
            }
        }
        Ok(spoilt)
    }

    /// For the tables that keep the past or make events: their clocks as of `to`, and the commit times of those that `moved`.
    async fn clocks(
        &mut self,
        tables: &[TableName],
        moved: &[TableName],
        to: Lsn,
    ) -> Result<(ByTable<Clock>, ByTable<Timeline>)> {
        let states = &self.inventory.states;
        let timed = || {
            tables
                .iter()
                .filter_map(|name| Some((name, states[name].replica.as_ref()?)))
                .filter(|(_, it)| it.layout.mode != Mode::Mirror || it.layout.storage == Storage::Events)
        };
        let (mut clocks, mut timelines) = (ByTable::new(), ByTable::new());
        let Some(from) = timed().map(|(_, replica)| replica.position.lsn).min() else { return Ok((clocks, timelines)) };
        let commits = self.source.commits(from, to).await?;
        for (name, replica) in timed() {
            let (mut clock, first) = (replica.clock, commits.partition_point(|it| it.lsn <= replica.position.lsn));
            let timeline = clock.advance(&commits[first..], self.survey.now);
            timelines.extend(moved.contains(name).then(|| (name.clone(), timeline)));
            clocks.insert(name.clone(), clock);
        }
        Ok((clocks, timelines))
    }

    /// Reads and folds the tables in parallel, and stages each as it is ready.
    async fn read_and_stage(
        &mut self,
        tables: Vec<TableName>,
        to: Lsn,
        mut timelines: ByTable<Timeline>,
    ) -> Result<ByTable<Result<Read>>> {
        let job = |name: &TableName| (self.followers[name].reading.clone(), self.planned(name), timelines.remove(name));
        let (jobs, source): (Vec<_>, _) = (tables.iter().map(job).collect(), self.source.clone());
        let memory = self.fold_memory(jobs.len());
        let spawn = |(reading, replica, timeline): (Reading, Replica, Option<Timeline>)| {
            let source = source.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                let started = Instant::now();
                let changes = read_changes(&*source, &reading, replica.position.lsn, to).await;
                let folded = changes.and_then(|it| Folded::new(&reading, &replica, it, timeline, memory, started));
                (reading, folded)
            }))
        };
        let mut folds = stream::iter(jobs).map(spawn).buffer_unordered(self.policy.connections);
        let mut reads = ByTable::new();
        while let Some(joined) = folds.next().await {
            let (reading, folded) = joined?;
            match async { self.stage(&reading, folded?).await }.await {
                Err(error) if error.kind != Kind::Refused => return Err(error),
                read => reads.insert(reading.table, read),
            };
        }
        Ok(reads)
    }

    /// The query functions read without locks, so cleanup can take rows from under them unannounced, and idle tables
    /// were not read at all. What was read is whole only if a later survey still gives the same plan for every table.
    fn is_as_read(&self, tables: &[TableName], before: &Survey, to: Lsn, anchor: Option<Commit>) -> bool {
        let after = &self.survey;
        after.head.is_some_and(|head| head.lsn >= to)
            && anchor.is_none_or(|anchor| after.known_commits.contains(&anchor))
            && self.still_follows(tables, before)
    }

    fn advance(
        &self,
        name: &TableName,
        planned_from: &Survey,
        (to, anchor): (Lsn, Option<Commit>),
        clock: Option<Clock>,
        read: Option<&mut Read>,
    ) -> Write {
        let (state, replica) = self.followed(name);
        let mut next = Replica {
            position: Position {
                lsn: to,
                anchor: anchor.or(replica.position.anchor),
                identity: self.survey.identity.clone(),
            },
            clock: clock.unwrap_or(replica.clock),
            partitions: planned_from.tables[name].partitions.clone(),
            obstacle: None,
            ..self.planned(name)
        };
        let actions = read.map_or(Vec::new(), |read| read.actions(&self.followers[name].reading, &mut next));
        self.write(state, next, actions)
    }
}
