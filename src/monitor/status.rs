//! The one picture that `sync`, `check`, `status`, `/health`, the metrics and the heartbeat all go by.

use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use serde::Serialize;

use super::{
    journal::{Journal, Run, Sample, TableFacts},
    ledger::OpenAlert,
};
use crate::{
    config::{Alerting, Config, TargetConfig},
    model::{Alert, AlertKind, Check, Health, Via, render},
};

/// SQL Server's default.
const USUAL_RETENTION: TimeDelta = TimeDelta::days(3);
/// Twelve of capture's default polls.
const RECENT: TimeDelta = TimeDelta::minutes(1);

#[derive(Serialize)]
pub struct Status {
    pub name: String,
    pub at: DateTime<Utc>,
    /// No alert is open that needs attention.
    pub is_healthy: bool,
    /// The last that is known; see its `seen`.
    pub source: Option<Health>,
    pub source_error: Option<String>,
    pub warehouse_error: Option<String>,
    pub tables_seen: Option<DateTime<Utc>>,
    pub retention_seconds: i64,
    pub retention_is_assumed: bool,
    pub tables: Vec<TableStatus>,
    pub alerts: Vec<OpenAlert>,
    pub runs: Vec<Run>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
    #[serde(skip)]
    pub free_log_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct TableStatus {
    pub table: String,
    #[serde(flatten)]
    pub facts: TableFacts,
    /// The age of the last moment at which it is known to have been equal to the source.
    pub lag_seconds: Option<i64>,
    /// Until cleanup may remove changes that have not been read, if no sync runs meanwhile.
    pub seconds_until_gap: Option<i64>,
    #[serde(skip)]
    pub retention_seconds: Option<i64>,
    pub last_reconcile: Option<Check>,
}

impl Status {
    /// Lag and capture are judged afresh, so that they show also while no run gets far enough to tell of them.
    pub fn of(journal: &Journal, config: &Config, at: DateTime<Utc>) -> Self {
        let mut status = Self::as_recorded(journal, config, at);
        status.conditions(&config.alerting).into_iter().for_each(|alert| status.raise(alert));
        status
    }

    pub fn raise(&mut self, alert: Alert) {
        self.is_healthy &= !alert.kind.needs_attention();
        if !self.alerts.iter().any(|open| (open.alert.kind, &open.alert.table) == (alert.kind, &alert.table)) {
            self.alerts.push(OpenAlert::new(alert, self.at));
        }
    }

    /// The open alerts that keep it from being healthy.
    pub fn troubles(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.iter().map(|open| &open.alert).filter(|alert| alert.kind.needs_attention())
    }

    fn as_recorded(journal: &Journal, config: &Config, at: DateTime<Utc>) -> Self {
        let health = journal.health.as_ref();
        let configured = config.alerting.retention.and_then(|retention| TimeDelta::from_std(retention).ok());
        let known = health.and_then(|health| health.retention_minutes).map(TimeDelta::minutes).or(configured);
        let retention = known.unwrap_or(USUAL_RETENTION);
        let table = |facts: &TableFacts| {
            let followed = health.filter(|_| facts.state != "dormant");
            let age_of = |time: NaiveDateTime| Some((followed?.clock_at(at) - time).num_seconds().max(0));
            // A scan that found nothing shows that a table at capture's head had every change up to then.
            let idle_scan = followed
                .filter(|it| facts.lsn >= it.head && it.scan_is_empty == Some(true) && it.scan_errors == Some(0));
            let reflected =
                facts.commit_time.max(idle_scan.and_then(|health| health.last_scan).filter(|_| facts.lsn.is_some()));
            let (lag_seconds, retention_seconds, age) = match facts.polled.as_ref().filter(|_| facts.state != "dormant")
            {
                Some(polled) => {
                    let age = (at - polled.at).num_seconds().max(0);
                    let retention = polled.retention_seconds.map(u64::cast_signed);
                    (Some(age), retention, Some(age))
                }
                None => (reflected.and_then(age_of), Some(retention.num_seconds()), facts.commit_time.and_then(age_of)),
            };
            let has_gap =
                journal.ledger.open.iter().any(|it| it.alert.kind == AlertKind::Gap && it.alert.is_about(&facts.name));
            let has_gap = has_gap && facts.hold.is_some();
            TableStatus {
                table: facts.name.to_string(),
                lag_seconds,
                retention_seconds,
                seconds_until_gap: retention_seconds
                    .zip(age)
                    .map(|(retention, age)| if has_gap { 0 } else { (retention - age).max(0) }),
                last_reconcile: journal.checks.iter().find(|check| check.name == facts.name).cloned(),
                facts: TableFacts { state: shown_state(&facts.state, config).into(), ..facts.clone() },
            }
        };
        Self {
            name: config.source.name.clone(),
            at,
            is_healthy: !journal.ledger.open.iter().any(|open| open.alert.kind.needs_attention()),
            source: journal.health.clone(),
            source_error: None,
            warehouse_error: None,
            tables_seen: journal.tables_seen,
            retention_seconds: retention.num_seconds(),
            retention_is_assumed: known.is_none(),
            tables: journal.tables.iter().map(table).collect(),
            alerts: journal.ledger.open.clone(),
            runs: journal.runs.clone(),
            samples: journal.samples.clone(),
            free_log_bytes: journal.free_log_bytes,
        }
    }

    pub fn uses_cdc(&self) -> bool {
        self.tables.is_empty()
            || self.tables.iter().any(|table| table.facts.via == Via::Cdc && table.facts.state != "dormant")
    }

    /// A held table has an alert of its own.
    fn following(&self) -> impl Iterator<Item = &TableStatus> {
        self.tables.iter().filter(|table| table.facts.hold.is_none())
    }

    /// A table that is meant to be left alone for a while may be that much further behind.
    fn worst_lag(&self, max_lag: Duration) -> Option<(&TableStatus, i64)> {
        let is_late = |(table, lag): &(&TableStatus, i64)| {
            lag.cast_unsigned()
                > max_lag.as_secs() + table.facts.polled.as_ref().map_or(0, |polled| polled.every_seconds)
        };
        self.following()
            .filter_map(|table| Some((table, table.lag_seconds?)))
            .filter(is_late)
            .max_by_key(|&(_, lag)| lag)
    }

    /// What the source's health and the tables' positions give cause for.
    pub fn conditions(&self, settings: &Alerting) -> Vec<Alert> {
        let Some(health) = &self.source else { return Vec::new() };
        let lag = self.worst_lag(settings.max_lag).map(|(table, lag)| {
            Alert::general(
                AlertKind::Lag,
                format!("the warehouse is {} behind the source, at worst in {}", render::duration(lag), table.table),
                "see `wakeline status` for failed runs, a run that holds the lock, or capture that lags",
            )
        });
        let of_capture =
            [stall(health, settings), self.log_growing(health)].map(|alert| alert.filter(|_| self.uses_cdc()));
        let [stall, log_growing] = of_capture;
        [stall, self.gap_approaching(), log_growing, lag].into_iter().flatten().collect()
    }

    /// A table that has its gap or rewind already has nothing more to lose.
    fn gap_approaching(&self) -> Option<Alert> {
        let is_past_it = |table: &TableStatus| {
            let is_lost =
                |it: &Alert| matches!(it.kind, AlertKind::Gap | AlertKind::Rewind) && it.is_about(&table.facts.name);
            self.alerts.iter().any(|open| is_lost(&open.alert))
        };
        let left =
            self.tables.iter().filter(|table| !is_past_it(table)).filter_map(|it| Some((it.seconds_until_gap?, it)));
        let at_risk: Vec<_> = left.filter(|&(left, it)| Some(left * 3) <= it.retention_seconds).collect();
        let (left, TableStatus { table, facts, .. }) = at_risk.iter().min_by_key(|(left, _)| left)?;
        let gain_time = match facts.via {
            Via::Cdc => "EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 20160;",
            _ => "raise the database's CHANGE_RETENTION",
        };
        let others = if at_risk.len() > 1 { format!(" and {} more", at_risk.len() - 1) } else { String::new() };
        Some(Alert::general(
            AlertKind::GapApproaching,
            format!("in {}, cleanup may remove unread changes of {table}{others}", render::duration(*left)),
            format!("get sync running for those tables, or gain time: {gain_time}"),
        ))
    }

    fn log_growing(&self, health: &Health) -> Option<Alert> {
        let (before, now) =
            self.free_log_bytes.zip(health.log_bytes).filter(|(before, now)| health.log_pinned && now > before)?;
        let (before, now) = (render::bytes(before), render::bytes(now));
        Some(Alert::general(
            AlertKind::LogGrowing,
            format!(
                "the source's transaction log has grown from {before} to {now}, and cannot be reused until capture has read it"
            ),
            "get the capture job running, or let it take more at a time with sys.sp_cdc_change_job, before the disk fills",
        ))
    }
}

/// A warehouse without transactions has no two tables as of one commit.
fn shown_state<'a>(state: &'a str, config: &Config) -> &'a str {
    let converges = matches!(config.target, TargetConfig::ClickHouse(_)) && matches!(state, "live" | "polled");
    if converges { "converging" } else { state }
}

/// An idle database is not stalled: capture still scans it, and still records a commit every five minutes.
pub fn stall(health: &Health, settings: &Alerting) -> Option<Alert> {
    let silence = health.silence();
    let is_silent_for = |limit| silence.is_none_or(|silence| silence.to_std().unwrap_or_default() > limit);
    let start_job =
        "run EXEC sys.sp_cdc_start_job @job_type = N'capture'; and see that job's history in SQL Server Agent";
    let (message, remedy) = match (&health.capture_error, silence) {
        // There is no capture job without a table, and a new one takes a moment to start.
        (_, None) if health.last_table_change.is_none_or(|at| health.now - at < RECENT) => return None,
        (Some(error), _) => (format!("capture fails: {error}"), "see sys.dm_cdc_errors, and remove the cause"),
        _ if health.agent_running == Some(false)
            && is_silent_for(RECENT.to_std().ok()?.min(settings.stalled_after)) =>
        {
            ("SQL Server Agent is not running, so nothing is captured".into(), "start the SQL Server Agent service")
        }
        (_, None) => ("capture has never run in this database".into(), start_job),
        (_, Some(silence)) if is_silent_for(settings.stalled_after) => {
            (format!("capture has shown no sign of life for {}", render::duration(silence.num_seconds())), start_job)
        }
        _ => return None,
    };
    Some(Alert::general(AlertKind::CaptureStalled, message, remedy))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::model::{Lsn, TableName};

    /// The kinds of alert, with a table whose last commit and a capture whose last sign of life are so many minutes old.
    fn kinds(commit_age: i64, health: impl FnOnce(&mut Health)) -> Vec<AlertKind> {
        let config = Config::parse("[source]\nconnection = 'Server=a;Database=b;Uid=c;Pwd=d'", Path::new("x")).unwrap();
        let now = NaiveDateTime::default();
        let mut known =
            Health { now, cdc_enabled: true, head: Some(Lsn::new(9)), head_time: Some(now), ..Health::default() };
        health(&mut known);
        let facts = TableFacts {
            name: TableName::new("dbo", "T"),
            state: "live".into(),
            via: Via::Cdc,
            polled: None,
            lsn: Some(Lsn::new(5)),
            commit_time: Some(now - TimeDelta::minutes(commit_age)),
            generation: 1,
            changes_applied: 0,
            rows_loaded: None,
            hold: None,
            alerts: Vec::new(),
        };
        let journal =
            Journal { tables: vec![facts], health: Some(known), free_log_bytes: Some(100), ..Journal::default() };
        Status::of(&journal, &config, DateTime::default())
            .conditions(&config.alerting)
            .iter()
            .map(|it| it.kind)
            .collect()
    }

    fn silent_for(minutes: i64) -> impl Fn(&mut Health) {
        move |health| health.head_time = Some(health.now - TimeDelta::minutes(minutes))
    }

    #[test]
    fn lag_comes_first_and_then_the_gap() {
        assert_eq!(kinds(59, |_| {}), []);
        assert_eq!(kinds(61, |_| {}), [AlertKind::Lag]);
        assert_eq!(kinds(49 * 60, |_| {}), [AlertKind::GapApproaching, AlertKind::Lag]);
        assert_eq!(kinds(49 * 60, |health| health.retention_minutes = Some(7 * 24 * 60)), [AlertKind::Lag]);
    }

    #[test]
    fn an_idle_database_is_not_stalled_but_one_without_agent_is() {
        assert_eq!(kinds(5, silent_for(5)), []);
        assert_eq!(kinds(11, silent_for(11)), [AlertKind::CaptureStalled]);
        let without_agent = |health: &mut Health| {
            silent_for(2)(health);
            health.agent_running = Some(false);
        };
        assert_eq!(kinds(2, without_agent), [AlertKind::CaptureStalled]);
    }

    #[test]
    fn a_log_that_grows_matters_only_while_capture_holds_it() {
        assert_eq!(kinds(0, |health| health.log_bytes = Some(200)), []);
        assert_eq!(kinds(0, |health| (health.log_bytes, health.log_pinned) = (Some(100), true)), []);
        assert_eq!(
            kinds(0, |health| (health.log_bytes, health.log_pinned) = (Some(200), true)),
            [AlertKind::LogGrowing]
        );
    }
}
