//! Comparing and mending one table, while the source is written to and `sync` runs.
//!
//! The position is noted first, then both sides are read, and then capture is awaited. A key with no change between
//! that position and capture's head had one value all along, on both sides, whenever each was read. If the two
//! differ, that is drift. A repair takes the lock and looks for changes again, up to a head that `sync` cannot have
//! passed, so the value that it writes is never older than the one it replaces.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::timeout;

use super::{
    Reconciler, TableReport,
    diff::{Diff, Mending, Sides},
    digest::{Digest, Suspects},
    polled::{settled_rows_only, unsettled_spans},
    scan::{Collector, Scanner, Sieve},
};
use crate::{
    engine::{self, ANOTHER_RUN, PATIENT_WAIT, plan::Step, poll, selection},
    error::{Cause, Error, Kind, Result},
    model::{Check, Finding, Mode, Replica, Survey, TableName, TableState, Via},
    source::Reading,
    spool::Spool,
    target::{Action, Inventory, Write},
    wait,
};

/// The suspect rows of both sides, and the replica as it was before they were read.
struct Evidence {
    scanner: Scanner,
    start: Replica,
    suspects: Arc<Suspects>,
    source: Spool,
    target: Spool,
}

/// A table's state, as it is under the lock.
pub(super) struct Turn {
    pub state: TableState,
    pub replica: Replica,
    pub reading: Reading,
    /// Where a repair saves the rows that it removes or overwrites.
    pub rescue: Option<TableName>,
}

/// Mending a table's rows does not bring it up to the others.
pub(super) fn keeping_its_hold(state: &TableState, replica: Replica, actions: Vec<Action>) -> Write {
    let mut write = Write::new(state, replica, actions);
    (write.state.hold, write.state.dormant) = (state.hold.clone(), state.dormant);
    write
}

impl Reconciler<'_> {
    pub(super) async fn check(&mut self, name: &TableName) -> Result<TableReport> {
        let inventory = self.inventory().await?;
        // A survey knows only the commits that it was asked about, and `sync` may have reached others since.
        let anchor = inventory.states.get(name).and_then(|state| state.replica.as_ref()?.position.anchor);
        let is_polled = inventory.state(name).replica.as_ref().is_some_and(|replica| replica.poll.is_some());
        if is_polled || anchor.is_some_and(|anchor| !self.survey.known_commits.contains(&anchor)) {
            self.survey = selection::survey(&*self.source, &inventory, None).await?;
        }
        let (state, start, reading) = self.comparable(name, &inventory, &self.survey)?;
        let layout = reading.layout.clone();
        let scanner = Scanner {
            source: self.source.clone(),
            range_rows: engine::range_rows(self.policy, &layout),
            reading,
            connections: self.policy.connections,
            deadline: self.deadline,
            rows_read: Arc::default(),
        };
        let (in_source, in_target) = self.scan_both(&scanner, || Digest::new(&layout)).await?;
        let mut report = TableReport::new(Check {
            rows: in_source.rows,
            generation: start.generation,
            ..Check::new(name, Finding::Equal, None)
        });
        report.hold = state.hold.clone().filter(|_| !state.is_unproven());
        let (via, doubt) = (scanner.reading.via(), start.doubt.clone());
        match in_source.suspects(&in_target).map(Arc::new) {
            None => report.check.deletes_removed_at = via.misses_deletes().then_some(report.check.at),
            // Without a key, every row gives way to a new one.
            Some(_) if self.is_dry_run() && layout.key.is_empty() => {
                (report.check.drift.missing, report.check.drift.extra) = (in_source.rows, in_target.rows);
                report.check.result = Finding::Drift;
            }
            Some(_) if via == Via::Full && !self.is_dry_run() => {
                report.check.saved_in = self.refresh(&scanner).await?.map(|table| table.to_string());
                report.check.result = Finding::Refreshed;
            }
            Some(suspects) => {
                let settled = Scanner { reading: settled_rows_only(&scanner.reading, &start), ..scanner.clone() };
                let (source, target) = self.scan_both(&settled, || Sieve::new(&suspects, &layout)).await?;
                let mut evidence =
                    Evidence { scanner, start, suspects, source: source.into_rows(), target: target.into_rows() };
                if !via.is_polled() {
                    wait::busy_with("capture to pass the rows that were read", self.barrier.pass_now(&*self.source))
                        .await?;
                }
                self.judge(&mut evidence, &mut report).await?;
            }
        }
        let is_proven = matches!(report.check.result, Finding::Equal | Finding::Repaired | Finding::Refreshed);
        if is_proven && !self.is_dry_run() && (doubt.is_some() || (self.options.repair && state.is_unproven())) {
            let Turn { state, mut replica, .. } = self.take_turn(name).await?;
            replica.doubt.take_if(|standing| Some(&*standing) == doubt.as_ref());
            let mut write = keeping_its_hold(&state, replica, Vec::new());
            write.state.hold.take_if(|_| self.options.repair && state.is_unproven());
            self.target.commit(&mut [write]).await?;
            self.target.unlock().await?;
        }
        Ok(report)
    }

    /// The table's state, if its rows can be compared.
    fn comparable(
        &self,
        name: &TableName,
        inventory: &Inventory,
        survey: &Survey,
    ) -> Result<(TableState, Replica, Reading)> {
        let state = inventory.state(name).into_owned();
        let mut inventory = inventory.clone();
        inventory.states.values_mut().filter(|state| state.is_unproven()).for_each(|state| state.hold = None);
        let step = selection::plan_one(name, self.policy, survey, &inventory).map(|plan| plan.step);
        let reason = match (step, state.replica.clone()) {
            (Some(Step::Follow { reading, .. }), Some(replica)) if replica.load.is_none() => {
                return Ok((state, replica, reading));
            }
            (Some(Step::Hold(alert)), _) => format!("it is held: {}", alert.message),
            (Some(Step::Wait), _) => "the source is behind the warehouse".into(),
            _ => "`wakeline sync` has yet to load it, or to follow a change of its schema or capture".into(),
        };
        Err(Error::refused(reason).because(Cause::AwaitsSync))
    }

    async fn scan_both<C: Collector>(&mut self, scanner: &Scanner, collector: impl Fn() -> C) -> Result<(C, C)> {
        let (name, observer) = (&scanner.reading.table, self.observer);
        let total = self.survey.tables[name].rows();
        scanner.rows_read.store(0, Ordering::Relaxed);
        let mut in_source = pin!(scanner.source_rows(collector()));
        let watched = async {
            loop {
                observer.progress(name, scanner.rows_read.load(Ordering::Relaxed), total);
                if let Ok(joined) = timeout(Duration::from_millis(200), &mut in_source).await {
                    return joined?;
                }
            }
        };
        tokio::try_join!(watched, scanner.target_rows(self.target, collector()))
    }

    async fn judge(&mut self, evidence: &mut Evidence, report: &mut TableReport) -> Result<()> {
        let mut changed = self.changed_keys(evidence).await?;
        let reading = evidence.scanner.reading.clone();
        let Diff { drift, sample, .. } = Diff::of(&reading, evidence.sides(&mut changed), self.options.sampling, None)?;
        (report.check.drift, report.differences) = (drift, sample);
        let mends_drift = drift.total() > 0 && self.options.repair;
        let mends = (mends_drift || drift.removed > 0) && !self.is_dry_run();
        let mended = if mends { self.repair(evidence, &mut report.check).await } else { Ok(()) };
        match mended {
            Ok(()) => report.check.deletes_removed_at = reading.via().misses_deletes().then_some(report.check.at),
            Err(error) if drift.total() == 0 || matches!(error.kind, Kind::Passing | Kind::Failed) => {
                return Err(error);
            }
            Err(error) => {
                self.target.disconnect().await;
                report.check.reason = Some(format!("the repair failed: {}", error.message));
            }
        }
        if drift.total() > 0 {
            report.check.result =
                if mends_drift && report.check.reason.is_none() { Finding::Repaired } else { Finding::Drift };
        }
        Ok(())
    }

    /// Removes the rows whose deletes were not seen and, if that is asked for, mends the rest.
    async fn repair(&mut self, evidence: &mut Evidence, check: &mut Check) -> Result<()> {
        let (reading, sampling) = (evidence.scanner.reading.clone(), self.options.sampling);
        let Turn { state, mut replica, rescue, .. } = self.take_turn(&reading.table).await?;
        if state.is_unproven() && !self.options.repair {
            return Err(Error::refused("its adoption has not finished"));
        }
        let mut changed = self.changed_keys(evidence).await?;
        if replica.poll.is_some() {
            replica.clock.count_from(self.survey.now, 0);
        }
        let mending = Mending { at: replica.clock.tick(), drift: self.options.repair };
        if let Some(repairs) = Diff::of(&reading, evidence.sides(&mut changed), sampling, Some(mending))?.repairs {
            let staged = self.target.stage(&reading.layout, repairs).await?;
            let rescue = rescue.filter(|_| check.drift.total() + check.drift.removed > check.drift.missing);
            let actions =
                rescue.clone().map(|into| Action::Rescue { staged, into }).into_iter().chain([Action::Apply(staged)]);
            self.target.commit(&mut [keeping_its_hold(&state, replica, actions.collect())]).await?;
            check.saved_in = rescue.map(|table| table.to_string());
        }
        let sieve = Sieve::new(&evidence.suspects, &reading.layout);
        evidence.target = evidence.scanner.target_rows(self.target, sieve).await?.into_rows();
        self.target.unlock().await?;
        let left = Diff::of(&reading, evidence.sides(&mut changed), sampling, None)?.drift;
        match left.removed + if mending.drift { left.total() } else { 0 } {
            0 => Ok(()),
            left => Err(Error::refused(format!(
                "{left} keys still differ; a trigger may alter what is written, or the key may not be unique"
            ))),
        }
    }

    /// Takes the lock, and reads the table's state under it.
    pub(super) async fn take_turn(&mut self, name: &TableName) -> Result<Turn> {
        let locks = self.policy.locks(&[self.policy.group_of(name, self.survey.case_sensitive)].into());
        wait::blocked_by(ANOTHER_RUN, self.target.lock(&locks, PATIENT_WAIT)).await?;
        let inventory = self.inventory().await?;
        self.survey = selection::survey(&*self.source, &inventory, None).await?;
        let (state, replica, reading) = self.comparable(name, &inventory, &self.survey)?;
        // A history table only gains versions.
        let saves_rows = self.options.repair && replica.layout.mode != Mode::History;
        let rescue = saves_rows.then(|| inventory.rescue_table(&replica.layout.target, state.version));
        Ok(Turn { state, replica, reading, rescue })
    }

    /// Every key with a change from the noted position up to the present head.
    async fn changed_keys(&mut self, evidence: &Evidence) -> Result<Spool> {
        let (start, name) = (&evidence.start, &evidence.scanner.reading.table);
        let layout = Arc::new(evidence.scanner.reading.layout.key_only());
        let reading = Reading { layout, old_images: true, ..evidence.scanner.reading.clone() };
        let mut inventory = self.inventory().await?;
        self.target.rest().await?;
        let now = inventory.states.get_mut(name).and_then(|state| state.replica.as_mut());
        let Some(now) = now.filter(|now| (now.generation, &now.layout) == (start.generation, &start.layout)) else {
            return Err(Error::refused("it was reloaded or altered during the comparison"));
        };
        let reached = std::mem::replace(now, start.clone()).position.lsn;
        let head =
            selection::survey(&*self.source, &inventory, None).await?.head.map(|head| head.lsn).unwrap_or_default();
        let changed = if reading.via() == Via::Full {
            Spool::new(reading.layout.schema())
        } else if reading.via().is_polled() {
            let mut reader = self.source.poller().reader(None).await?;
            poll::read_spans(&mut *reader, &reading, &unsettled_spans(&reading, start)).await?.0
        } else if head > start.position.lsn {
            engine::read_changes(&*self.source, &reading, start.position.lsn, head).await?.0
        } else {
            Spool::new(reading.layout.schema())
        };
        // As after a frame: no cleanup, restore or DDL may have come between the noted position and now.
        let survey = selection::survey(&*self.source, &inventory, None).await?;
        let still = self.comparable(name, &inventory, &survey).map_err(|error| error.during("during the comparison"));
        if still?.2.instance != reading.instance || (reached > head && reached > start.position.lsn) {
            return Err(Error::refused(
                "the source changed its capture instance, or fell behind, during the comparison",
            ));
        }
        Ok(changed)
    }
}

impl Evidence {
    fn sides<'a>(&'a mut self, changed: &'a mut Spool) -> Sides<'a> {
        Sides { source: &mut self.source, target: &mut self.target, changed }
    }
}
