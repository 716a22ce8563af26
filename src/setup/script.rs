//! The script that a DBA reviews and runs, and the one that undoes exactly what that one does.

use std::{collections::BTreeSet, time::Duration};

use super::Candidate;
use crate::{
    files::FileKind,
    model::{Health, Storage, Survey, Via, bracket, literal},
    source::{change_table, scripts},
};

const ROLE: &str = "wakeline_reader";

pub const FILE: FileKind = FileKind {
    name: "a script",
    beginnings: &["-- With CDC on a table, ", "-- Run this as a sysadmin. ", "-- Undoes the set-up for Wakeline. "],
};

pub const EFFECTS: &str = "\
With CDC on a table, the application will notice:
  - TRUNCATE TABLE fails (error 4711); use DELETE.
  - Renaming a captured column, or altering a key column, fails.
  - A write of more than `max text repl size` (64 KB by default) to a large-value column fails (error 7139).
  - The transaction log cannot be reused while capture is stopped, even under simple recovery.
  - The change tables take room in the database for as long as the retention.";

pub const AZURE_TEXT_LIMIT: &str = "Azure SQL Database cannot lift the limit on large values. Leave such columns out of capture, or use another `via`.";

pub struct Wishes<'a> {
    pub database: &'a str,
    pub retention: Duration,
    /// The login to give the least that Wakeline needs.
    pub login: Option<&'a str>,
    /// Its user in the database, if it has one already.
    pub user: Option<String>,
}

pub struct Scripts {
    pub setup: String,
    pub undo: String,
}

/// A comment, a statement that can be run twice, and what takes it back.
struct Step(&'static str, String, Option<String>);

pub fn write(tables: &[&Candidate<'_>], health: &Health, survey: &Survey, wishes: &Wishes<'_>) -> Scripts {
    let by = |via| tables.iter().copied().filter(|table| table.via == via).collect::<Vec<_>>();
    let (by_cdc, mut steps, mut setup) = (by(Via::Cdc), Vec::new(), String::new());
    if !by_cdc.is_empty() {
        steps.extend(database_steps(&by_cdc, health, wishes).into_iter().chain(table_steps(&by_cdc, health, wishes)));
        setup.extend(EFFECTS.lines().map(|line| format!("-- {line}\n")));
    }
    steps.extend(
        tracking_steps(&by(Via::ChangeTracking), survey, wishes).into_iter().chain(grant_steps(tables, wishes)),
    );
    let database = format!("USE {};\n", bracket(wishes.database));
    setup += &format!("-- Run this as a sysadmin. It can be run again.\n{database}");
    for group in steps.chunk_by(|a, b| a.0 == b.0) {
        setup += &format!("\n-- {}\n", group[0].0);
        setup.extend(group.iter().filter(|step| !step.1.is_empty()).map(|step| format!("{}\n", step.1)));
    }
    let undo: String = steps.into_iter().rev().filter_map(|step| Some(step.2? + "\n")).collect();
    Scripts {
        setup,
        undo: format!("-- Undoes the set-up for Wakeline. Changes that have not been read are lost.\n{database}{undo}"),
    }
}

fn database_steps(tables: &[&Candidate<'_>], health: &Health, wishes: &Wishes<'_>) -> Vec<Step> {
    let mut steps = Vec::new();
    if tables.iter().any(|table| table.has_large_values()) && health.text_limit != Some(-1) {
        let set = |limit: i64| format!("EXEC sys.sp_configure N'max text repl size', {limit}; RECONFIGURE;");
        steps.push(match health.is_rds {
            _ if !health.needs_agent() => Step(AZURE_TEXT_LIMIT, String::new(), None),
            true => Step(
                "First set `max text repl size (b)` to 2147483647 in the instance's parameter group.",
                String::new(),
                None,
            ),
            false => Step(
                "Let writes of large values through. This is a setting of the whole server.",
                set(-1),
                health.text_limit.map(set),
            ),
        });
    }
    if !health.cdc_enabled {
        let switch = |verb: &str, from: u8| {
            let call = match health.is_rds {
                true => format!("msdb.dbo.rds_cdc_{verb}_db {}", literal(wishes.database)),
                false => format!("sys.sp_cdc_{verb}_db"),
            };
            format!("IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = {from})")
                + if from == 1 { " AND NOT EXISTS (SELECT 1 FROM sys.tables WHERE is_tracked_by_cdc = 1)" } else { "" }
                + &format!("\n    EXEC {call};")
        };
        steps.push(Step("Enable CDC on the database.", switch("enable", 0), Some(switch("disable", 1))));
    }
    steps
}

fn table_steps(tables: &[&Candidate<'_>], health: &Health, wishes: &Wishes<'_>) -> Vec<Step> {
    let enable = |table: &&Candidate<'_>| {
        let id = format!("OBJECT_ID({})", literal(&table.name.bracketed()));
        let when = |tracked: u8, sql: String| {
            format!(
                "IF EXISTS (SELECT 1 FROM sys.tables WHERE object_id = {id} AND is_tracked_by_cdc = {tracked})\n    {sql}"
            )
        };
        let comment = "Enable CDC on each table. That takes a brief schema lock.";
        Step(
            comment,
            when(0, scripts::enable_table(table.name)),
            Some(when(1, scripts::drop_instance(table.name, "all"))),
        )
    };
    let mut steps: Vec<_> = tables.iter().filter(|table| !table.table.tracked).map(enable).collect();
    let minutes = (wishes.retention.as_secs() / 60).cast_signed();
    // Other readers may count on a longer one.
    if health.retention_minutes.is_none_or(|now| now < minutes) {
        let set = |minutes: i64| format!("EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = {minutes};");
        let raise = format!(
            "IF ISNULL((SELECT MAX(retention) FROM {}), 0) < {minutes}\n    {}",
            jobs_table(health),
            set(minutes)
        );
        let is_known = health.is_owner || !health.cdc_enabled;
        let comment = "Keep changes for this many minutes, so that a long weekend without sync loses none.";
        steps.push(Step(comment, if is_known { set(minutes) } else { raise }, health.retention_minutes.map(set)));
    }
    steps
}

fn tracking_steps(tables: &[&Candidate<'_>], survey: &Survey, wishes: &Wishes<'_>) -> Vec<Step> {
    let (mut steps, database) = (Vec::new(), bracket(wishes.database));
    let is_on = "EXISTS (SELECT 1 FROM sys.change_tracking_databases WHERE database_id = DB_ID())";
    if !tables.is_empty() && survey.bounds.tracking_version.is_none() {
        let options =
            format!("CHANGE_RETENTION = {} MINUTES, AUTO_CLEANUP = ON", (wishes.retention.as_secs() / 60).max(1));
        steps.push(Step(
            "Enable Change Tracking on the database.",
            format!("IF NOT {is_on}\n    ALTER DATABASE {database} SET CHANGE_TRACKING = ON ({options});"),
            Some(format!(
                "IF {is_on} AND NOT EXISTS (SELECT 1 FROM sys.change_tracking_tables)\n    \
                 ALTER DATABASE {database} SET CHANGE_TRACKING = OFF;"
            )),
        ));
    }
    for table in tables.iter().filter(|table| table.table.tracking.is_none()) {
        let id = format!("OBJECT_ID({})", literal(&table.name.bracketed()));
        let is_on = format!("EXISTS (SELECT 1 FROM sys.change_tracking_tables WHERE object_id = {id})");
        steps.push(Step(
            "Enable Change Tracking on each table. Its partitions can then no longer be switched.",
            format!("IF NOT {is_on}\n    {}", scripts::switch_tracking(table.name, "ENABLE")),
            Some(format!("IF {is_on}\n    {}", scripts::switch_tracking(table.name, "DISABLE"))),
        ));
    }
    steps
}

fn jobs_table(health: &Health) -> &'static str {
    if health.needs_agent() { "msdb.dbo.cdc_jobs WHERE database_id = DB_ID()" } else { "cdc.cdc_jobs" }
}

fn grant_steps(tables: &[&Candidate<'_>], wishes: &Wishes<'_>) -> Vec<Step> {
    let Some(login) = wishes.login else { return Vec::new() };
    let comment = "The least that Wakeline needs: to read the tables, and to see whether capture is at work.";
    let exists = |name: &str| format!("EXISTS (SELECT 1 FROM sys.database_principals WHERE name = {})", literal(name));
    let user = wishes.user.as_deref().unwrap_or(login);
    if user == "dbo" {
        return Vec::new();
    }
    let membership = |role: &str| {
        let call = |verb| format!("EXEC sys.sp_{verb}rolemember {}, {};", literal(role), literal(user));
        Step(comment, call("add"), Some(format!("IF {} AND {} {}", exists(role), exists(user), call("drop"))))
    };
    let mut steps = vec![
        Step(
            comment,
            format!("IF NOT {} CREATE USER {} FOR LOGIN {};", exists(user), bracket(user), bracket(login)),
            None,
        ),
        Step(
            comment,
            format!("IF NOT {} CREATE ROLE {ROLE};", exists(ROLE)),
            Some(format!("IF {} DROP ROLE {ROLE};", exists(ROLE))),
        ),
        Step(comment, format!("GRANT VIEW DATABASE STATE TO {ROLE};"), None),
    ];
    steps.extend(tables.iter().map(|table| {
        Step(
            comment,
            format!(
                "GRANT SELECT{}{} ON {} TO {ROLE};",
                if table.via == Via::ChangeTracking { ", VIEW CHANGE TRACKING" } else { "" },
                if table.table.columns.iter().any(|it| it.computed) { ", VIEW DEFINITION" } else { "" },
                table.name.bracketed()
            ),
            None,
        )
    }));
    let logs = tables
        .iter()
        .filter_map(|it| Some(it.reading.as_ref().ok()?.polling.as_ref()?.method.log.as_ref()?.table.bracketed()));
    let logs: BTreeSet<_> = logs.flat_map(|log| [log, "dbo.wakeline_logs".into()]).collect();
    steps.extend(logs.iter().map(|log| Step(comment, format!("GRANT SELECT ON {log} TO {ROLE};"), None)));
    for table in tables
        .iter()
        .filter(|it| it.via == Via::Cdc && it.reading.as_ref().is_ok_and(|it| it.layout.storage == Storage::Events))
    {
        let by_default =
            table.table.instances.is_empty().then(|| format!("{}_{}", table.name.schema, table.name.table));
        let instances = table.table.instances.iter().map(|instance| instance.name.clone()).chain(by_default);
        steps.extend(
            instances.map(|name| Step(comment, format!("GRANT SELECT ON {} TO {ROLE};", change_table(&name)), None)),
        );
    }
    let gates: BTreeSet<_> =
        tables.iter().flat_map(|it| &it.table.instances).filter_map(|it| it.role.as_deref()).collect();
    steps.extend(gates.into_iter().chain([ROLE]).map(membership));
    steps
}
