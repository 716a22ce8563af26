//! Every prerequisite, each with what mends it. What the login may not see is unknown, never fine.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Candidate, candidates};
use crate::{
    config::Config,
    engine::{
        self,
        plan::{Plan, Step},
        selection,
    },
    error::{Error, Result},
    files,
    model::{Alert, AlertKind, Health, TableName, Via, bracket, render},
    monitor::{Journal, Stored, stall, status_now},
    source::{SqlServerSource, scripts},
    target::{Inventory, Target},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Ok,
    Unknown,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Item {
    pub status: Grade,
    pub subject: String,
    pub message: String,
    pub remedy: Option<String>,
}

#[derive(Default)]
pub(super) struct Checklist(Vec<Item>);

impl Checklist {
    pub(super) fn ok(&mut self, subject: &str, message: impl Into<String>) {
        self.0.push(Item { status: Grade::Ok, subject: subject.into(), message: message.into(), remedy: None });
    }

    pub(super) fn add(&mut self, status: Grade, subject: &str, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Item { status, subject: subject.into(), message: message.into(), remedy: Some(remedy.into()) });
    }

    fn error(&mut self, status: Grade, subject: &str, error: Error) {
        let message = error.message.trim_start_matches("source: ").trim_start_matches("target: ").into();
        self.0.push(Item { status, subject: subject.into(), message, remedy: error.remedy });
    }

    fn alert(&mut self, subject: &str, alert: Alert) {
        let status = if alert.kind.needs_attention() { Grade::Failed } else { Grade::Warning };
        self.add(status, alert.table.as_deref().unwrap_or(subject), alert.message, alert.remedy);
    }

    /// Adds what keeps `status` from being healthy, unless it is listed.
    fn trouble(&mut self, alert: &Alert) {
        let is_listed =
            |item: &Item| item.message == alert.message && alert.table.as_ref().is_none_or(|it| *it == item.subject);
        let Alert { message, remedy, .. } = alert;
        match alert.kind {
            _ if self.0.iter().any(is_listed) => {}
            // Whether its cause is still there is what the other items say.
            AlertKind::RunFailed => self.add(Grade::Warning, "last sync", message, remedy),
            AlertKind::Held => {
                let remedy = format!("{remedy}; if that is done, the next `wakeline sync` takes it up again");
                self.alert("sync", Alert { remedy, ..alert.clone() });
            }
            _ => self.alert("sync", alert.clone()),
        }
    }

    pub(super) fn attempt<T>(&mut self, subject: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.error(Grade::Failed, subject, error)).ok()
    }
}

pub async fn check(config: &Config, source: &SqlServerSource, target: &mut dyn Target) -> Vec<Item> {
    let mut list = Checklist::default();
    let stored = Stored::read(target).await;
    let (mut known_health, mut foreseen) = (None, Vec::new());
    let described = async { Ok((source.health().await?, source.survey_everything().await?)) }.await;
    let mut layouts = Vec::new();
    if let Some((health, survey)) = list.attempt("source", described) {
        list.ok("source", format!("{}, SQL Server {}, as {}", config.source.server, health.version, health.user));
        let tables = candidates(&survey, &config.policy);
        if config.policy.rules.selecting().any(|rule| rule.via == Via::Cdc) {
            capture(&mut list, config, &health);
        }
        effects(&mut list, config, &health, &tables, survey.allows_snapshots);
        super::polled::check(&mut list, config, source, (&health, &survey), &tables).await;
        let inventory = stored.as_ref().ok().map(|stored| &stored.inventory);
        // Where there is CDC, a sync's own survey tells what a sync would do.
        let real = if health.cdc_enabled || config.policy.rules.polls() {
            Some(selection::survey(source, inventory.unwrap_or(&Inventory::default()), None).await)
        } else {
            None
        };
        let real = real.and_then(|real| list.attempt("source", real));
        let (survey, none) = (real.as_ref().unwrap_or(&survey), Inventory::default());
        let mut plans = selection::plan_all(&config.policy, survey, inventory.unwrap_or(&none), &BTreeSet::new());
        let vetted = engine::vet(source, &mut plans).await;
        list.attempt("source", vetted);
        foreseen = engine::troubles(&plans, inventory.unwrap_or(&none), &config.policy, survey);
        table_items(&mut list, config, plans, &tables);
        known_health = Some(health.clone());
        let wanted = |table: &&Candidate<'_>| {
            table.table.tracked || table.via.is_polled() || tables.iter().all(|it| !it.table.tracked)
        };
        layouts
            .extend(tables.iter().filter(wanted).filter_map(|table| Some(table.reading.as_ref().ok()?.layout.clone())));
    }
    for layout in layouts.iter().filter(|layout| layout.is_key_unenforced) {
        let message = "nothing in the source enforces its key, so it is held as soon as two rows have the same";
        list.add(Grade::Warning, &layout.target.to_string(), message, "give the key's columns a unique index");
    }
    let status =
        status_now(config, Journal::read(&config.alerting.status_file), known_health, stored.as_ref().ok(), &foreseen);
    status.troubles().for_each(|alert| list.trouble(alert));
    let advice = async {
        stored.map(drop)?;
        target.advise(&layouts).await
    }
    .await;
    if let Some(advice) = list.attempt("warehouse", advice) {
        match (advice.obstacles.is_empty(), advice.are_rights_unknown) {
            (true, true) => list.add(
                Grade::Unknown,
                "warehouse",
                "it can be reached, and does not tell whether it can be written",
                "the first sync names any right that is missing",
            ),
            (true, false) => list.ok("warehouse", "it can be reached and written"),
            (false, _) => {}
        }
        advice.obstacles.into_iter().for_each(|error| list.error(Grade::Failed, "warehouse", error));
        advice.cautions.into_iter().for_each(|error| list.error(Grade::Warning, "warehouse", error));
    }
    for file in config.secret_files.iter().filter(|file| files::is_open_to_all(file)) {
        let file = file.display();
        list.add(
            Grade::Warning,
            "secrets",
            format!("every user of this machine can read {file}"),
            format!("chmod o-r {file}"),
        );
    }
    if config.alerting.channels.is_empty() {
        list.add(Grade::Warning, "alerts", "they go only to the log", "set a webhook, email or command under [alerts]");
    }
    list.0
}

fn capture(list: &mut Checklist, config: &Config, health: &Health) {
    match (health.cdc_enabled, !health.has_cdc()) {
        (true, _) => list.ok("CDC", "enabled on the database"),
        (false, true) => list.add(
            Grade::Failed,
            "CDC",
            "this edition has none",
            "give each table another `via`; `wakeline init` proposes them",
        ),
        (false, false) => list.add(Grade::Failed, "CDC", "not enabled on the database", "EXEC sys.sp_cdc_enable_db;"),
    }
    match health.agent_running {
        _ if !health.needs_agent() => list.ok("Agent", "not needed on this host"),
        Some(true) => list.ok("Agent", "running"),
        Some(false) => {
            list.add(Grade::Failed, "Agent", "not running", "start SQL Server Agent, and set it to start automatically")
        }
        None => list.add(
            Grade::Unknown,
            "Agent",
            "this login cannot see it",
            "optional, in master: GRANT VIEW SERVER STATE TO the login",
        ),
    }
    if !health.cdc_enabled {
        return;
    }
    match (stall(health, &config.alerting), health.scan_errors) {
        (Some(alert), _) => list.alert("capture", alert),
        (None, _) if health.silence().is_none() => {
            list.add(Grade::Unknown, "capture", "it has not run yet", "check again a minute after a table has CDC")
        }
        (None, Some(_)) => list.ok("capture", "at work, without errors"),
        (None, None) => list.add(
            Grade::Unknown,
            "capture",
            "this login cannot see its scans or errors, so on an idle database loads settle late and reconcile is slow",
            format!("GRANT VIEW DATABASE STATE TO {};", bracket(&health.user)),
        ),
    }
    let raise = "EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 10080;";
    match health.retention_minutes.map(|minutes| (minutes, render::duration(minutes * 60))) {
        Some((minutes, shown)) if minutes > 3 * 24 * 60 => list.ok("retention", shown),
        Some((_, shown)) => {
            list.add(Grade::Warning, "retention", format!("{shown}, which a long weekend outlasts"), raise)
        }
        None => list.add(
            Grade::Unknown,
            "retention",
            "this login cannot see it",
            "have a DBA run EXEC sys.sp_cdc_help_jobs; and set `retention` under [alerts]",
        ),
    }
}

fn effects(list: &mut Checklist, config: &Config, health: &Health, tables: &[Candidate<'_>], allows_snapshots: bool) {
    let lift = match health.needs_agent() {
        true => "EXEC sys.sp_configure N'max text repl size', -1; RECONFIGURE;",
        false => super::script::AZURE_TEXT_LIMIT,
    };
    match (tables.iter().find(|table| table.has_large_values()), health.text_limit) {
        (None, _) | (_, Some(-1 | 2_147_483_647)) => {}
        (Some(table), Some(limit)) => {
            let message =
                format!("with CDC, the application's writes of over {limit} bytes to tables like {} fail", table.name);
            list.add(Grade::Warning, "large values", message, lift);
        }
        (Some(_), None) => list.add(Grade::Unknown, "large values", "this login cannot see `max text repl size`", lift),
    }
    if config.policy.manage_capture && !health.is_owner {
        let remedy = format!("EXEC sys.sp_addrolemember N'db_owner', {};", crate::model::literal(&health.user));
        list.add(Grade::Failed, "manage_capture", "it needs a login in db_owner", remedy);
    }
    let reads = if allows_snapshots {
        "use snapshots, and take no locks"
    } else {
        "take brief row and page locks, unless the database has READ_COMMITTED_SNAPSHOT"
    };
    list.ok("loads", reads);
}

fn table_items(list: &mut Checklist, config: &Config, plans: BTreeMap<TableName, Plan>, tables: &[Candidate<'_>]) {
    // Without a [[table]] entry, the tables without CDC are simply not wanted.
    let is_wanted =
        |table: &&Candidate<'_>| config.policy.rules.is_explicit() || plans.is_empty() && !table.table.tracked;
    for table in tables.iter().filter(|table| !table.table.tracked && table.via == Via::Cdc).filter(is_wanted) {
        let status = if plans.contains_key(table.name) || plans.is_empty() { Grade::Failed } else { Grade::Warning };
        if let Err(error) = &table.reading {
            list.error(status, &table.name.to_string(), error.clone());
        }
        if !plans.contains_key(table.name) {
            list.add(
                status,
                &table.name.to_string(),
                "CDC is not enabled on this table",
                scripts::enable_table(table.name),
            );
        }
    }
    if plans.is_empty() && tables.is_empty() {
        list.add(
            Grade::Failed,
            "tables",
            "the config selects none that the login can see",
            "GRANT SELECT on them, or correct the config",
        );
    }
    let mut ready = 0;
    for plan in plans.into_values() {
        plan.alerts.into_iter().for_each(|alert| list.alert("table", alert));
        match plan.step {
            Step::Hold(alert) => list.alert("table", alert),
            Step::Change { replica, .. } => {
                replica.load.and_then(|load| load.cause).into_iter().for_each(|alert| list.alert("table", alert));
                ready += 1;
            }
            _ => ready += 1,
        }
    }
    if ready > 0 {
        list.ok("tables", format!("{ready} can be followed"));
    }
}
