//! Watching runs: their history, the source's health, and telling people of trouble. None of it needs the warehouse.

mod deliver;
mod journal;
mod ledger;
mod status;

use std::{
    collections::HashMap,
    convert::Infallible,
    mem,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use chrono::Utc;
pub use journal::{Journal, Run, Sample, TableFacts, replace_file};
pub use status::{Status, TableStatus, stall};

use crate::{
    config::Config,
    engine::Observer,
    model::{Alert, AlertKind, Check, Finding, Health, TableName, TableState},
};

/// How soon a long run's alerts go out, and `status` sees its progress.
const TICK: Duration = Duration::from_secs(2);
/// How long one process leaves a channel alone after it failed, and between heartbeats.
const PAUSE: Duration = Duration::from_secs(60);

pub struct Monitor<'a> {
    config: &'a Config,
    console: &'a dyn Observer,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// Since the last tick.
    raised: Vec<Alert>,
    tables: Option<Vec<TableFacts>>,
    /// By the last pass of this process, which need not log them again.
    logged: Vec<Alert>,
    /// Takes the place of a file that cannot be written.
    in_memory: Option<Journal>,
    failed_deliveries: HashMap<&'static str, Instant>,
    last_beat: Option<Instant>,
}

impl<'a> Monitor<'a> {
    pub fn new(config: &'a Config, console: &'a dyn Observer) -> Self {
        Self { config, console, inner: Mutex::default() }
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
        let path = &self.config.alerting.status_file;
        if inner.in_memory.is_none() {
            match Journal::update(path, change) {
                Ok(result) => return result,
                Err(error) => tracing::warn!(
                    "cannot write {}: {error}; every run will repeat its alerts until `status_file` names a place that works",
                    path.display()
                ),
            }
        }
        change(inner.in_memory.get_or_insert_with(|| Journal::read(path)))
    }

    pub fn status(&self) -> Status {
        let journal =
            self.inner().in_memory.clone().unwrap_or_else(|| Journal::read(&self.config.alerting.status_file));
        Status::of(&journal, self.config, Utc::now())
    }

    /// Runs `work`, and meanwhile passes on what is observed.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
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

    /// Records a pass, and returns its alerts with those that the source's health adds. `lag` is how far behind the
    /// pass found the warehouse.
    pub async fn conclude_pass(
        &self,
        run: Run,
        mut alerts: Vec<Alert>,
        health: Option<Health>,
        lag: i64,
        continues: bool,
    ) -> Vec<Alert> {
        let (settings, is_locked_out) = (&self.config.alerting, run.exit_code == 4);
        let conditions = self.update(|journal| {
            health.iter().for_each(|health| journal.set_health(health.clone()));
            Status::of(journal, self.config, Utc::now()).conditions(settings)
        });
        conditions.iter().for_each(|alert| self.alert(alert));
        alerts.extend(conditions);
        let is_whole = run.error.is_none();
        let failure = run.error.as_ref().filter(|_| !is_locked_out).map(|error| failure(AlertKind::RunFailed, error));
        let exit_code = if is_whole && alerts.iter().any(|it| it.kind.needs_attention()) { 3 } else { run.exit_code };
        self.update(|journal| {
            failure.iter().for_each(|alert| journal.ledger.raise(alert, settings, Utc::now()));
            let has_looked_at = |alert: &Alert| {
                if alert.kind.is_of_health() { health.is_some() } else { is_whole && !alert.kind.is_of_reconcile() }
            };
            journal.ledger.clear_but(&alerts, has_looked_at, settings);
            journal.drop_outdated_checks(settings);
            journal.add_sample(Sample { at: run.started, lag_seconds: lag, rows: run.rows });
            journal.add_run(Run { exit_code, ..run.clone() }, continues);
        });
        self.inner().logged.clone_from(&alerts);
        self.deliver().await;
        if is_whole {
            self.beat().await;
        }
        alerts
    }

    pub async fn conclude_reconcile(&self, run: Run, checks: &[&Check]) {
        let checks: Vec<_> = checks.iter().copied().filter(|check| check.result != Finding::Skipped).collect();
        let alerts: Vec<_> = checks.iter().filter_map(|check| check.alert()).collect();
        let has_looked_at = |alert: &Alert| match checks.iter().find(|check| alert.is_about(&check.name)) {
            // Drift that could not be looked for again has not gone.
            Some(check) => {
                alert.kind.is_of_reconcile() && (check.result != Finding::Unverified || alert.kind != AlertKind::Drift)
            }
            None => alert.kind == AlertKind::ReconcileFailed && run.error.is_none(),
        };
        self.update(|journal| {
            let settings = &self.config.alerting;
            run.error
                .iter()
                .for_each(|it| journal.ledger.raise(&failure(AlertKind::ReconcileFailed, it), settings, Utc::now()));
            journal.ledger.clear_but(&alerts, has_looked_at, settings);
            journal.checks.retain(|old| checks.iter().all(|check| check.name != old.name));
            journal.checks.extend(checks.iter().copied().cloned());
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

fn failure(kind: AlertKind, error: &str) -> Alert {
    let (message, remedy) = error.split_once("\n  remedy: ").unwrap_or((error, "run `wakeline check`"));
    Alert::general(kind, message, remedy)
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
        self.inner().tables = Some(states.iter().copied().map(TableFacts::from).collect());
    }

    fn progress(&self, table: &TableName, rows: u64, total: u64) {
        self.console.progress(table, rows, total);
    }

    fn finished(&self, table: &TableName) {
        self.console.finished(table);
    }
}
