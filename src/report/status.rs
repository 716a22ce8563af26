//! The result of `status`, as sections that the terminal and the HTML page both show.

use chrono::{DateTime, Utc};

use super::table::table;
use crate::{
    model::{
        Health,
        render::{bytes, count, duration},
    },
    monitor::{Status, TableStatus},
};

const RUNS_SHOWN: usize = 10;
pub const TABLE_HEADINGS: [&str; 8] = ["TABLE", "VIA", "STATE", "LSN", ">LAG", ">APPLIED", ">GAP IN", "LAST RECONCILE"];
pub const RUN_HEADINGS: [&str; 6] = ["RUN", "STARTED (UTC)", ">TOOK", ">ROWS", ">EXIT", "ERROR"];

pub fn text(status: &Status) -> String {
    let mut text: String = facts(status).iter().map(|(label, value)| format!("{label:<11}{value}\n")).collect();
    text += &format!("\n{}", table(&TABLE_HEADINGS, table_rows(status)));
    text.extend(status.alerts.iter().map(|open| format!("\n[{}] {}\n", ago(status, open.since), open.alert)));
    if !status.runs.is_empty() {
        text += &format!("\n{}", table(&RUN_HEADINGS, run_rows(status)));
    }
    text
}

pub fn ago(status: &Status, moment: DateTime<Utc>) -> String {
    format!("{} ago", duration((status.at - moment).num_seconds()))
}

pub fn facts(status: &Status) -> Vec<(&'static str, String)> {
    let stale = |error: &String, seen: Option<DateTime<Utc>>| match seen {
        Some(seen) => format!("{error}; what follows is from {}", ago(status, seen)),
        None => error.clone(),
    };
    let mut facts = vec![("Source", status.name.clone())];
    facts.extend(
        status.source_error.iter().map(|it| ("Problem", stale(it, status.source.as_ref().map(|health| health.seen)))),
    );
    if status.uses_cdc() {
        facts.extend(status.source.iter().flat_map(source_facts));
        let assumed = if status.retention_is_assumed { " (assumed: set `retention` under [alerts])" } else { "" };
        facts.push(("Retention", duration(status.retention_seconds) + assumed));
    }
    facts.extend(polling_facts(status));
    facts.extend(status.warehouse_error.iter().map(|error| ("Warehouse", stale(error, status.tables_seen))));
    facts
}

fn polling_facts(status: &Status) -> Vec<(&'static str, String)> {
    let converge = status.tables.iter().any(|table| table.facts.state == "converging");
    let converge =
        converge.then(|| ("Converging", "these tables only converge, and need not be as of one moment".into()));
    let blind = status.tables.iter().filter(|table| table.facts.via.misses_deletes() && table.facts.state != "dormant");
    let removed =
        blind.map(|table| (table.last_reconcile.as_ref().and_then(|check| check.deletes_removed_at), &table.table));
    let deletes = removed.min().map(|(at, table)| match at {
        Some(at) => format!("no poll sees them; reconcile last removed them {}, at worst in {table}", ago(status, at)),
        None => format!("no poll sees them, and reconcile has not yet removed them from {table}"),
    });
    converge.into_iter().chain(deletes.map(|text| ("Deletes", text))).collect()
}

fn source_facts(health: &Health) -> [(&'static str, String); 3] {
    let agent = match health.agent_running {
        _ if !health.needs_agent() => "not needed",
        Some(true) => "running",
        Some(false) => "STOPPED",
        None => "unknown to this login",
    };
    let life =
        health.silence().map_or("has never run".into(), |it| format!("last active {} ago", duration(it.num_seconds())));
    let detail = match (&health.capture_error, health.scan_errors) {
        (Some(error), _) => format!("FAILING: {error}"),
        (None, None) => "latency and errors unknown to this login".into(),
        (None, Some(_)) => format!("latency {}, no errors", duration(health.latency_seconds.unwrap_or(0))),
    };
    let pinned = if health.log_pinned { "held by CDC until capture has read it" } else { "not held by CDC" };
    let log = format!("{}, {pinned}", health.log_bytes.map_or("size unknown".into(), bytes));
    [("Agent", agent.into()), ("Capture", format!("{life}; {detail}")), ("Log", log)]
}

pub fn table_rows(status: &Status) -> impl Iterator<Item = Vec<String>> {
    let time = |seconds: Option<i64>| seconds.map_or("-".into(), duration);
    status.tables.iter().map(
        move |TableStatus { table, facts, lag_seconds, seconds_until_gap, last_reconcile, .. }| {
            vec![
                table.clone(),
                facts.via.to_string(),
                facts.rows_loaded.map_or(facts.state.clone(), |rows| format!("{} ({} rows)", facts.state, count(rows))),
                facts.lsn.map_or("-".into(), |lsn| lsn.to_string()),
                time(*lag_seconds),
                count(facts.changes_applied),
                time(*seconds_until_gap),
                last_reconcile
                    .as_ref()
                    .map_or("never".into(), |check| format!("{}, {}", check.result, ago(status, check.at))),
            ]
        },
    )
}

pub fn run_rows(status: &Status) -> impl Iterator<Item = Vec<String>> {
    status.runs.iter().rev().take(RUNS_SHOWN).map(|run| {
        vec![
            run.command.clone(),
            run.started.format("%Y-%m-%d %H:%M:%S").to_string(),
            if run.seconds < 60.0 { format!("{:.1}s", run.seconds) } else { duration(run.seconds as i64) },
            count(run.rows),
            run.exit_code.to_string(),
            run.error.as_deref().and_then(|error| error.lines().next()).unwrap_or("").into(),
        ]
    })
}
