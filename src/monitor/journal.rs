//! The local file that remembers the last status and the alerts sent, for when the warehouse is busy or down.
//! Losing it costs only history, and one repeat of each open alert.

use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    io,
    path::Path,
    time::{Duration, Instant},
};

use chrono::{DateTime, DurationRound, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::{
    config::Alerting,
    error::Error,
    model::{Alert, AlertKind, Check, Finding, Health, Lsn, Poll, Replica, TableName, TableState, Via},
};

/// Another run holds the lock only while it writes the file.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const RUNS_KEPT: usize = 50;
const SAMPLE_PERIOD: TimeDelta = TimeDelta::minutes(5);
const SAMPLES_KEPT: TimeDelta = TimeDelta::days(7);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    pub tables: Vec<TableFacts>,
    pub tables_seen: Option<DateTime<Utc>>,
    pub checks: Vec<Check>,
    pub health: Option<Health>,
    /// The size of the source's log when capture last did not hold it.
    pub free_log_bytes: Option<u64>,
    pub runs: Vec<Run>,
    pub samples: Vec<Sample>,
    pub ledger: Ledger,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableFacts {
    pub name: TableName,
    pub state: String,
    pub via: Via,
    pub polled: Option<Polled>,
    pub lsn: Option<Lsn>,
    /// Of the last commit that it has, on the source's clock.
    pub commit_time: Option<NaiveDateTime>,
    pub generation: u64,
    pub changes_applied: u64,
    pub rows_loaded: Option<u64>,
    pub hold: Option<String>,
    /// What its state says is wrong with it.
    #[serde(skip)]
    pub alerts: Vec<Alert>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Polled {
    pub at: DateTime<Utc>,
    /// How long it is meant to be left alone.
    pub every_seconds: u64,
    /// How long the source keeps its changes, if it is known to drop them.
    pub retention_seconds: Option<u64>,
}

impl From<&TableState> for TableFacts {
    fn from(state: &TableState) -> Self {
        let replica = state.replica.as_ref();
        let poll = replica.and_then(|replica| replica.poll.as_ref());
        let polled = |poll: &Poll| {
            let (every_seconds, retention_seconds) =
                (poll.every.unwrap_or_default().as_secs(), poll.retention.map(|it| it.as_secs()));
            Some(Polled { at: poll.cursor.as_ref()?.watch.seen, every_seconds, retention_seconds })
        };
        Self {
            via: replica.map_or(Via::Cdc, Replica::via),
            polled: poll.and_then(polled),
            name: state.name.clone(),
            state: state.phase().into(),
            lsn: replica.and_then(Replica::lsn),
            commit_time: replica.and_then(|replica| Some(replica.position.anchor?.time)),
            generation: replica.map_or(0, |replica| replica.generation),
            changes_applied: replica.map_or(0, |replica| replica.changes_applied),
            rows_loaded: replica.and_then(|replica| Some(replica.load.as_ref()?.rows)),
            hold: state.hold.as_ref().map(|hold| hold.message.clone()),
            alerts: state.standing_alerts().cloned().collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub command: String,
    pub started: DateTime<Utc>,
    pub seconds: f64,
    pub exit_code: u8,
    pub rows: u64,
    pub error: Option<String>,
    #[serde(skip)]
    pub failure: Option<Error>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub at: DateTime<Utc>,
    /// The worst, as runs found it.
    pub lag_seconds: i64,
    pub rows: u64,
}

impl Run {
    pub fn alert(&self, kind: AlertKind) -> Option<Alert> {
        let Error { message, remedy, .. } = self.failure.as_ref()?;
        Some(Alert::general(kind, message, remedy.as_deref().unwrap_or("run `wakeline check`")))
    }
}

impl Journal {
    /// A file that is absent or damaged is an empty journal.
    pub fn read(path: &Path) -> Self {
        fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Reads, changes and writes the file, while other runs wait.
    pub fn update<T>(settings: &Alerting, change: impl FnOnce(&mut Self) -> T) -> io::Result<T> {
        let path = &settings.status_file;
        let lock = File::options().create(true).append(true).read(true).open(path.with_extension("lock"))?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(error),
                TryLockError::WouldBlock if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
                TryLockError::WouldBlock => return Err(io::Error::other("another process keeps it locked")),
            }
        }
        let mut journal = Self::read(path);
        let result = change(&mut journal);
        settings
            .status_file_kind
            .write(path, &serde_json::to_string(&journal)?)
            .map_err(|error| io::Error::other(error.message))?;
        Ok(result)
    }

    /// The passes of `--follow` that end alike count as one run.
    pub fn add_run(&mut self, run: Run, continues: bool) {
        match self.runs.last_mut() {
            Some(last)
                if continues
                    && (&last.command, last.exit_code, &last.error) == (&run.command, run.exit_code, &run.error) =>
            {
                last.seconds = (run.started - last.started).as_seconds_f64() + run.seconds;
                last.rows += run.rows;
            }
            _ => self.runs.push(run),
        }
        self.runs.drain(..self.runs.len().saturating_sub(RUNS_KEPT));
    }

    pub fn add_sample(&mut self, sample: Sample) {
        let at = sample.at.duration_trunc(SAMPLE_PERIOD).unwrap_or(sample.at);
        match self.samples.last_mut().filter(|last| last.at == at) {
            Some(last) => {
                *last =
                    Sample { at, lag_seconds: last.lag_seconds.max(sample.lag_seconds), rows: last.rows + sample.rows }
            }
            None => self.samples.push(Sample { at, ..sample }),
        }
        self.samples.retain(|old| at - old.at < SAMPLES_KEPT);
    }

    /// Of each table's comparisons, the latest counts.
    pub fn add_checks(&mut self, checks: &[Check]) {
        let mut all = [&self.checks[..], checks].concat();
        all.sort_by(|a, b| a.name.cmp(&b.name).then(b.at.cmp(&a.at)));
        all.dedup_by(|older, latest| older.name == latest.name);
        self.checks = all;
    }

    /// Forgets what was found wrong with the tables that have been loaded again since, or are no longer followed.
    pub fn drop_outdated_checks(&mut self, settings: &Alerting) {
        let tables: HashMap<_, _> = self.tables.iter().map(|facts| (&facts.name, facts)).collect();
        let is_outdated = |check: &mut Check| match tables.get(&check.name) {
            Some(facts) if facts.state != "dormant" => {
                matches!(check.result, Finding::Drift | Finding::Unverified)
                    && facts.rows_loaded.is_none()
                    && facts.generation > check.generation
            }
            facts => facts.is_some() || self.tables_seen.is_some_and(|seen| seen > check.at),
        };
        for check in self.checks.extract_if(.., is_outdated).collect::<Vec<_>>() {
            self.ledger.clear_but(&[], |alert| alert.kind.is_of_reconcile() && alert.is_about(&check.name), settings);
        }
    }

    /// What the last comparisons found, and nobody has mended.
    pub fn alerts_of_checks(&self) -> Vec<Alert> {
        self.checks.iter().filter_map(Check::standing_alert).collect()
    }

    pub fn set_health(&mut self, health: Health) {
        if !health.log_pinned || self.free_log_bytes.is_none() {
            self.free_log_bytes = health.log_bytes;
        }
        self.health = Some(health);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_pruned() {
        let mut journal = Journal::default();
        for quarter in 0..2000 {
            let at = DateTime::UNIX_EPOCH + TimeDelta::minutes(15 * quarter);
            journal.add_run(
                Run {
                    command: "sync".into(),
                    started: at,
                    seconds: 1.0,
                    exit_code: 0,
                    rows: 1,
                    error: None,
                    failure: None,
                },
                false,
            );
            journal.add_sample(Sample { at, lag_seconds: 0, rows: 1 });
        }
        assert_eq!((journal.runs.len(), journal.samples.len()), (50, 7 * 96));
    }
}
