//! Proving that the warehouse equals the source, and mending it where it does not.

pub mod adopt;
mod barrier;
mod diff;
mod digest;
mod polled;
mod scan;
mod table;

use std::{collections::HashMap, sync::Arc, time::Duration};

use barrier::BarrierWait;
pub use diff::{Difference, Fault, Sampling};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use crate::{
    config::Policy,
    engine::{Observer, retry::Backoff, selection},
    error::{Cause, Error, Kind, Result},
    model::{Alert, AlertKind, Check, Finding, NamePattern, Survey, TableName, TableState},
    source::Source,
    target::{Inventory, Target},
};

#[derive(Clone, Debug)]
pub struct Options {
    /// All, if there are none.
    pub tables: Vec<NamePattern>,
    pub repair: bool,
    pub sampling: Sampling,
    pub max_duration: Option<Duration>,
    pub capture_wait: Option<Duration>,
}

#[derive(Debug, Serialize)]
pub struct TableReport {
    pub table: String,
    #[serde(flatten)]
    pub check: Check,
    /// Some of the keys that differ.
    pub differences: Vec<Difference>,
    /// What keeps the table behind, though its rows could be compared.
    #[serde(skip)]
    pub hold: Option<Alert>,
}

impl TableReport {
    fn new(check: Check) -> Self {
        Self { table: check.name.to_string(), check, differences: Vec::new(), hold: None }
    }

    pub fn alerts(&self) -> impl Iterator<Item = Alert> {
        self.check.alert().into_iter().chain(self.hold.clone())
    }
}

struct Reconciler<'a> {
    source: Arc<dyn Source>,
    target: &'a mut dyn Target,
    policy: &'a Policy,
    observer: &'a dyn Observer,
    options: &'a Options,
    survey: Survey,
    deadline: Option<Instant>,
    barrier: BarrierWait,
    /// The last comparison of each table.
    earlier: HashMap<TableName, Check>,
    /// Of each table's load, when the run began.
    generations: HashMap<TableName, u64>,
    /// In a dry run of an adoption, which writes nothing: the states that it would store.
    supposed: &'a [TableState],
}

/// Compares the tables one after another, beginning with the one that was compared longest ago.
pub async fn reconcile(
    source: Arc<dyn Source>,
    target: &mut dyn Target,
    policy: &Policy,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Vec<TableReport>> {
    supposing(&[], source, target, policy, options, observer).await
}

/// Only counts the differences, if any states are `supposed`.
pub async fn supposing(
    supposed: &[TableState],
    source: Arc<dyn Source>,
    target: &mut dyn Target,
    policy: &Policy,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Vec<TableReport>> {
    let mut reconciler = Reconciler {
        source,
        target,
        policy,
        observer,
        options,
        survey: Survey::default(),
        deadline: options.max_duration.and_then(|duration| Instant::now().checked_add(duration)),
        barrier: BarrierWait { patience: options.capture_wait, has_given_up: false },
        earlier: HashMap::new(),
        generations: HashMap::new(),
        supposed,
    };
    let mut backoff = Backoff::default();
    let queue = loop {
        match reconciler.queue().await {
            Ok(queue) => break queue,
            Err(error) => reconciler.recover(&mut backoff, error).await?,
        }
    };
    let mut reports = Vec::new();
    for name in queue {
        backoff.note_progress();
        let report = loop {
            match reconciler.check_and_record(&name, reports.is_empty()).await {
                Ok(report) => break report,
                Err(error) => reconciler.recover(&mut backoff, error).await?,
            }
        };
        observer.finished(&name);
        report.alerts().for_each(|alert| observer.alert(&alert));
        reports.push(report);
    }
    reports.sort_by(|a, b| a.check.name.cmp(&b.check.name));
    Ok(reports)
}

impl Reconciler<'_> {
    async fn recover(&mut self, backoff: &mut Backoff, error: Error) -> Result<()> {
        self.source.reset();
        self.target.disconnect().await;
        backoff.pause_after(error).await.map_err(Error::about_the_run)
    }

    fn is_dry_run(&self) -> bool {
        !self.supposed.is_empty()
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let mut inventory = self.target.inventory().await?;
        for state in self.supposed {
            inventory.replaced.remove(&state.name);
            inventory.states.insert(state.name.clone(), state.clone());
        }
        Ok(inventory)
    }

    async fn queue(&mut self) -> Result<Vec<TableName>> {
        let inventory = self.inventory().await?;
        if inventory.states.is_empty() {
            return Err(
                Error::failed("the warehouse has no table of this source yet").remedy("run `wakeline sync` first")
            );
        }
        if !self.is_dry_run() {
            self.earlier = self.target.checks().await?.into_iter().map(|check| (check.name.clone(), check)).collect();
        }
        let generation = |state: &TableState| Some((state.name.clone(), state.replica.as_ref()?.generation));
        self.generations = inventory.states.values().filter_map(generation).collect();
        self.target.rest().await?;
        self.survey = selection::survey(&*self.source, &inventory, None).await?;
        let selected = selection::select(self.policy, &self.survey, &inventory);
        let mut queue =
            Vec::from_iter(selection::pick(&self.options.tables, selected.keys(), self.survey.case_sensitive)?);
        queue.sort_by_key(|name| self.earlier.get(name).map(|check| check.at));
        Ok(queue)
    }

    fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    async fn check_and_record(&mut self, name: &TableName, is_first: bool) -> Result<TableReport> {
        let generation = self.generations.get(name).copied().unwrap_or(0);
        let without_rows = |result, reason: &str| {
            TableReport::new(Check { generation, ..Check::new(name, result, Some(reason.into())) })
        };
        let skipped = || without_rows(Finding::Skipped, "the time ran out; it goes first next time");
        let checked = match self.deadline {
            Some(_) if self.is_out_of_time() => return Ok(skipped()),
            Some(deadline) => {
                timeout_at(deadline, self.check(name)).await.unwrap_or(Err(Error::refused("the time ran out")))
            }
            None => self.check(name).await,
        };
        let mut report = match checked {
            Ok(report) => report,
            Err(error) if error.kind != Kind::Refused => return Err(error),
            Err(error) => {
                self.target.disconnect().await;
                let mut report = match self.is_out_of_time() {
                    true if !is_first => return Ok(skipped()),
                    // Recorded, so that it does not keep every other table from its turn for ever.
                    true => without_rows(Finding::Unverified, "it alone takes longer than --max-duration"),
                    false => without_rows(Finding::Unverified, &error.message),
                };
                report.check.awaits_sync = error.cause == Cause::AwaitsSync;
                report
            }
        };
        let earlier = self.earlier.get(name);
        report.check.deletes_removed_at =
            report.check.deletes_removed_at.or(earlier.and_then(|it| it.deletes_removed_at));
        let is_drift = |it: &&Check| {
            it.generation == generation && it.standing_alert().is_some_and(|it| it.kind == AlertKind::Drift)
        };
        if let Some(earlier) = earlier.filter(is_drift).filter(|_| report.check.result == Finding::Unverified) {
            report.check.drift = earlier.drift;
        }
        if !self.is_dry_run() {
            self.target.record(&report.check).await?;
        }
        self.target.rest().await?;
        Ok(report)
    }
}
