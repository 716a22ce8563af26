//! The local file that remembers the last status and the alerts sent, for when the warehouse is busy or down.
//! Losing it costs only history, and one repeat of each open alert.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use chrono::{DateTime, DurationRound, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::{
    config::Alerting,
    model::{Check, Finding, Health, Lsn, Poll, Replica, TableName, TableState, Via},
};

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
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub at: DateTime<Utc>,
    /// The worst, as runs found it.
    pub lag_seconds: i64,
    pub rows: u64,
}

impl Journal {
    /// A file that is absent or damaged is an empty journal.
    pub fn read(path: &Path) -> Self {
        fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Reads, changes and writes the file, while other runs wait.
    pub fn update<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> io::Result<T> {
        let lock = File::options().create(true).append(true).read(true).open(path.with_extension("lock"))?;
        lock.lock()?;
        let mut journal = Self::read(path);
        let result = change(&mut journal);
        replace_file(path, &serde_json::to_vec(&journal)?)?;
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

    /// Forgets the drift of the tables that have been loaded again since, or are no longer followed.
    pub fn drop_outdated_checks(&mut self, settings: &Alerting) {
        let is_outdated = |check: &mut Check| {
            let is_reloaded = |facts: &TableFacts| {
                check.result == Finding::Drift && facts.rows_loaded.is_none() && facts.generation > check.generation
            };
            self.tables.iter().any(|facts| facts.name == check.name && (facts.state == "dormant" || is_reloaded(facts)))
        };
        for check in self.checks.extract_if(.., is_outdated).collect::<Vec<_>>() {
            self.ledger.clear_but(&[], |alert| alert.kind.is_of_reconcile() && alert.is_about(&check.name), settings);
        }
    }

    pub fn set_health(&mut self, health: Health) {
        if !health.log_pinned || self.free_log_bytes.is_none() {
            self.free_log_bytes = health.log_bytes;
        }
        self.health = Some(health);
    }
}

/// Nobody ever reads half of it.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}.tmp", std::process::id()));
    File::create(&draft)?.write_all(bytes)?;
    fs::rename(&draft, path)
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
                Run { command: "sync".into(), started: at, seconds: 1.0, exit_code: 0, rows: 1, error: None },
                false,
            );
            journal.add_sample(Sample { at, lag_seconds: 0, rows: 1 });
        }
        assert_eq!((journal.runs.len(), journal.samples.len()), (50, 7 * 96));
    }
}
