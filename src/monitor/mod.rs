//! Watching runs: their history, the source's health, and telling people of trouble. None of it needs the warehouse.

mod board;
mod deliver;
mod journal;
mod ledger;
mod look;
mod status;

use std::{
    collections::HashMap,
    convert::Infallible,
    mem,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

pub use board::Board;
use chrono::Utc;
pub use journal::{Journal, Run, Sample, TableFacts};
pub use look::{Stored, status_now};
pub use status::{Status, TableStatus, stall};

use crate::{
    config::Config,
    engine::Observer,
    model::{Alert, AlertKind, Check, Finding, Health, TableName, TableState},
};

/// How soon a long run's alerts go out, and `status` sees its progress.
const TICK: Duration = Duration::from_secs(2);
/// How long one process leaves a channel or the status file alone after it failed, and between heartbeats.
const PAUSE: Duration = Duration::from_secs(60);

pub struct Monitor<'a> {
    config: &'a Config,
    console: &'a dyn Observer,
    inner: Mutex<Inner>,
    pub board: Board,
}

/// What a pass has learnt.
#[derive(Default)]
pub struct Findings {
    pub alerts: Vec<Alert>,
    pub health: Option<Health>,
    /// As the warehouse has them, wherever `reconcile` has run.
    pub checks: Vec<Check>,
    /// How far behind it found the warehouse.
    pub lag_seconds: i64,
}

#[derive(Default)]
struct Inner {
    /// Since the last tick.
    raised: Vec<Alert>,
    tables: Option<Vec<TableFacts>>,
    /// By the last pass of this process, which need not log them again.
    logged: Vec<Alert>,
    /// When the file last could not be written. The board's journal takes its place.
    failed_write: Option<Instant>,
    failed_deliveries: HashMap<&'static str, Instant>,
    last_beat: Option<Instant>,
}

impl<'a> Monitor<'a> {
    pub fn new(config: &'a Config, console: &'a dyn Observer) -> Self {
        Self { config, console, inner: Mutex::default(), board: Board::default() }
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("no panic while locked")
    }

    /// Changes the journal, having brought it up to date with what was observed.
    fn update<T>(&self, change: impl Fn(&mut Journal) -> T) -> T {
        let mut inner = self.inner();
        let (raised, tables) = (mem::take(&mut inner.raised), inner.tables.take());
        let change = |journal: &mut Journal| {
            if let Some(tables) = &tables {
                (journal.tables, journal.tables_seen) = (tables.clone(), Some(Utc::now()));
            }
            raised.iter().for_each(|alert| journal.ledger.raise(alert, &self.config.alerting, Utc::now()));
            change(journal)
        };
        let (path, failed_write) = (&self.config.alerting.status_file, inner.failed_write);
        if failed_write.is_none_or(|at| at.elapsed() >= PAUSE) {
            let written = Journal::update(&self.config.alerting, |journal| {
                if failed_write.is_some() {
                    journal.clone_from(&self.board.posted().journal);
                }
                (change(journal), journal.clone())
            });
            inner.failed_write = written.is_err().then(Instant::now);
            match written {
                Ok((result, journal)) => {
                    self.board.posted().journal = journal;
                    return result;
                }
                Err(error) if failed_write.is_none() => {
                    tracing::warn!(
                        "cannot write {}: {error}; every run will repeat its alerts until `status_file` names a place that works",
                        path.display()
                    );
                    let mut posted = self.board.posted();
                    if !posted.has_passed && posted.journal.tables_seen.is_none() {
                        posted.journal = Journal::read(path);
                    }
                }
                Err(_) => {}
            }
        }
        change(&mut self.board.posted().journal)
    }

    pub fn status(&self) -> Status {
        self.board.status(self.config)
    }

    /// Runs `work`, and meanwhile passes on what is observed.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        self.board.note_progress();
        let delivering = tokio::sync::Mutex::new(());
        let ticks = async {
            loop {
                tokio::time::sleep(TICK).await;
                let _turn = delivering.lock().await;
                let has_news = {
                    let inner = self.inner();
                    !inner.raised.is_empty() || inner.tables.is_some()
                };
                if has_news {
                    self.update(|_| ());
                    self.deliver().await;
                }
            }
        };
        let mut ticks = std::pin::pin!(ticks);
        let never = |never: Infallible| match never {};
        let result = tokio::select! { result = &mut work => result, ended = &mut ticks => never(ended) };
        // A delivery that is under way is let finish, or its notices would stay leased.
        tokio::select! { biased; _ = delivering.lock() => result, ended = &mut ticks => never(ended) }
    }

    /// Records a pass, and returns its alerts with all others that need attention.
    pub async fn conclude_pass(&self, run: Run, findings: Findings, continues: bool) -> Vec<Alert> {
        let Findings { mut alerts, health, checks, lag_seconds } = findings;
        let (settings, is_locked_out, is_whole) = (&self.config.alerting, run.exit_code == 4, run.error.is_none());
        let standing = self.update(|journal| {
            health.iter().for_each(|health| journal.set_health(health.clone()));
            journal.add_checks(&checks);
            journal.drop_outdated_checks(settings);
            let of_tables = journal.tables.iter().flat_map(|facts| facts.alerts.clone());
            let is_untold = |it: &Alert| !alerts.iter().any(|told| (told.kind, &told.table) == (it.kind, &it.table));
            let conditions = Status::of(journal, self.config, Utc::now()).conditions(settings);
            Vec::from_iter(of_tables.chain(journal.alerts_of_checks()).filter(is_untold).chain(conditions))
        });
        standing.iter().for_each(|alert| self.alert(alert));
        alerts.extend(standing);
        let failure = run.alert(AlertKind::RunFailed).filter(|_| !is_locked_out);
        let status = self.update(|journal| {
            failure.iter().for_each(|alert| journal.ledger.raise(alert, settings, Utc::now()));
            let has_looked_at = |alert: &Alert| match alert.kind {
                AlertKind::Repaired | AlertKind::ReconcileFailed => false,
                AlertKind::Lag => health.is_some() || is_whole,
                kind if kind.is_of_health() => health.is_some(),
                _ => is_whole,
            };
            journal.ledger.clear_but(&alerts, has_looked_at, settings);
            let status = Status::of(journal, self.config, Utc::now());
            let exit_code = if is_whole && !status.is_healthy { 3 } else { run.exit_code };
            journal.add_sample(Sample { at: run.started, lag_seconds, rows: run.rows });
            journal.add_run(Run { exit_code, ..run.clone() }, continues);
            status
        });
        let is_untold = |it: &&Alert| !alerts.iter().any(|told| (told.kind, &told.table) == (it.kind, &it.table));
        alerts.extend(Vec::from_iter(status.troubles().filter(is_untold).cloned()));
        self.inner().logged.clone_from(&alerts);
        self.board.note_progress();
        self.board.posted().has_passed |= !is_locked_out;
        self.deliver().await;
        if is_whole && status.is_healthy {
            self.beat().await;
        }
        alerts
    }

    pub async fn conclude_reconcile(&self, run: Run, checks: &[&Check]) {
        let checks: Vec<_> = checks.iter().copied().filter(|check| check.result != Finding::Skipped).cloned().collect();
        let alerts: Vec<_> =
            checks.iter().flat_map(|check| check.alert().into_iter().chain(check.standing_alert())).collect();
        let has_looked_at = |alert: &Alert| match checks.iter().any(|check| alert.is_about(&check.name)) {
            true => alert.kind.is_of_reconcile(),
            false => alert.kind == AlertKind::ReconcileFailed && run.error.is_none(),
        };
        self.update(|journal| {
            let settings = &self.config.alerting;
            run.alert(AlertKind::ReconcileFailed).iter().for_each(|it| journal.ledger.raise(it, settings, Utc::now()));
            journal.ledger.clear_but(&alerts, has_looked_at, settings);
            journal.add_checks(&checks);
            journal.add_run(run.clone(), false);
        });
        self.deliver().await;
    }

    /// What a channel does not take after a second try stays in the outbox for a later run.
    async fn deliver(&self) {
        for channel in &self.config.alerting.channels {
            if self.inner().failed_deliveries.get(channel.name()).is_some_and(|at| at.elapsed() < PAUSE) {
                continue;
            }
            let notices = self.update(|journal| journal.ledger.lease(channel.name(), Utc::now()));
            if notices.is_empty() {
                continue;
            }
            let send = || deliver::deliver(channel, &self.config.source.name, &notices);
            let mut outcome = send().await;
            if outcome.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                outcome = send().await;
            }
            self.update(|journal| journal.ledger.settle(channel.name(), &notices, outcome.is_ok()));
            if let Err(cause) = outcome {
                tracing::warn!("alerts could not be sent by {}, and will be tried again: {cause}", channel.name());
                self.inner().failed_deliveries.insert(channel.name(), Instant::now());
            }
        }
    }

    async fn beat(&self) {
        let Some(url) = &self.config.alerting.heartbeat else { return };
        if self.inner().last_beat.is_some_and(|at| at.elapsed() < PAUSE) {
            return;
        }
        self.inner().last_beat = Some(Instant::now());
        if let Err(cause) = deliver::beat(url).await {
            tracing::warn!("the heartbeat could not be sent: {cause}");
        }
    }
}

impl Observer for Monitor<'_> {
    fn alert(&self, alert: &Alert) {
        let mut inner = self.inner();
        let is_logged = |it: &Alert| if alert.kind.is_of_health() { it.kind == alert.kind } else { it == alert };
        if !inner.logged.iter().any(is_logged) {
            self.console.alert(alert);
        }
        inner.raised.push(alert.clone());
    }

    fn positions(&self, states: &[&TableState]) {
        self.board.note_progress();
        self.inner().tables = Some(states.iter().copied().map(TableFacts::from).collect());
    }

    fn progress(&self, table: &TableName, rows: u64, total: u64) {
        self.board.note_progress();
        self.console.progress(table, rows, total);
    }

    fn finished(&self, table: &TableName) {
        self.console.finished(table);
    }
}
