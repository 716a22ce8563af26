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
    engine::{self, PATIENT_WAIT, plan::Step, poll, selection},
    error::{Error, Kind, Result},
    model::{Check, Finding, Replica, Survey, TableName, TableState, Via},
    source::Reading,
    spool::Spool,
    target::{Action, Inventory, Write},
};

/// The suspect rows of both sides, and the replica as it was before they were read.
struct Evidence {
    scanner: Scanner,
    start: Replica,
    suspects: Arc<Suspects>,
    source: Spool,
    target: Spool,
}

impl Reconciler<'_> {
    pub(super) async fn check(&mut self, name: &TableName) -> Result<TableReport> {
        let inventory = self.target.inventory().await?;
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
        let via = scanner.reading.via();
        match in_source.suspects(&in_target).map(Arc::new) {
            None => report.check.deletes_removed_at = via.misses_deletes().then_some(report.check.at),
            Some(_) if via == Via::Full => {
                self.refresh(&scanner).await?;
                report.check.result = Finding::Refreshed;
            }
            Some(suspects) => {
                let settled = Scanner { reading: settled_rows_only(&scanner.reading, &start), ..scanner.clone() };
                let (source, target) = self.scan_both(&settled, || Sieve::new(&suspects, &layout)).await?;
                let mut evidence =
                    Evidence { scanner, start, suspects, source: source.into_rows(), target: target.into_rows() };
                if !via.is_polled() {
                    self.barrier.pass_now(&*self.source).await?;
                }
                self.judge(&mut evidence, &mut report).await?;
            }
        }
        if self.options.repair && report.check.result == Finding::Equal && state.is_unproven() {
            let (state, replica, _) = self.take_turn(name).await?;
            self.target.commit(&mut [Write::new(&state, replica, Vec::new())]).await?;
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
        match (step, state.replica.clone()) {
            (Some(Step::Hold(alert)), _) => Err(Error::refused(format!("it is held: {}", alert.message))),
            (Some(Step::Follow { reading, .. }), Some(replica)) if replica.load.is_none() => {
                Ok((state, replica, reading))
            }
            (Some(Step::Wait), _) => Err(Error::refused("the source is behind the warehouse")),
            _ => Err(Error::refused(
                "`wakeline sync` has yet to load it, or to follow a change of its schema or capture",
            )),
        }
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
        let mended = if mends_drift || drift.removed > 0 { self.repair(evidence).await } else { Ok(()) };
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
    async fn repair(&mut self, evidence: &mut Evidence) -> Result<()> {
        let (reading, sampling) = (evidence.scanner.reading.clone(), self.options.sampling);
        let (state, mut replica, _) = self.take_turn(&reading.table).await?;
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
            self.target.commit(&mut [Write::new(&state, replica, vec![Action::Apply(staged)])]).await?;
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
    pub(super) async fn take_turn(&mut self, name: &TableName) -> Result<(TableState, Replica, Reading)> {
        let group = self.policy.group_of(name, self.survey.case_sensitive);
        self.target.lock(&self.policy.locks(&[group].into()), PATIENT_WAIT).await?;
        let inventory = self.target.inventory().await?;
        self.survey = selection::survey(&*self.source, &inventory, None).await?;
        self.comparable(name, &inventory, &self.survey)
    }

    /// Every key with a change from the noted position up to the present head.
    async fn changed_keys(&mut self, evidence: &Evidence) -> Result<Spool> {
        let (start, name) = (&evidence.start, &evidence.scanner.reading.table);
        let reading =
            Reading { layout: Arc::new(start.layout.key_only()), old_images: true, ..evidence.scanner.reading.clone() };
        let mut inventory = self.target.inventory().await?;
        self.target.rest().await?;
        let now = inventory.states.get_mut(name).and_then(|state| state.replica.as_mut());
        let Some(now) = now.filter(|now| (now.generation, &now.layout) == (start.generation, &start.layout)) else {
            return Err(Error::refused("it was reloaded or altered during the comparison"));
        };
        let reached = std::mem::replace(now, start.clone()).position.lsn;
        let head =
            selection::survey(&*self.source, &inventory, None).await?.head.map(|head| head.lsn).unwrap_or_default();
        let changed = if reading.via().is_polled() {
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
