//! The status in Prometheus's text format.

use std::{collections::BTreeMap, fmt::Write};

use crate::{
    files::FileKind,
    monitor::{Status, TableStatus},
};

pub const FILE: FileKind = FileKind { name: "a metrics file", beginnings: &["# HELP wakeline_"] };

pub fn text(status: &Status) -> String {
    let label = |name: &str, value: &str| {
        format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let mut text = String::new();
    let mut metric = |name: &str, help: &str, series: Vec<(String, i64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP wakeline_{name} {help}\n# TYPE wakeline_{name} {kind}");
        for (labels, value) in series {
            let _ = writeln!(text, "wakeline_{name}{{{}{labels}}} {value}", label("source", &status.name));
        }
    };
    let per_table = |value: fn(&TableStatus) -> Option<i64>| {
        status.tables.iter().filter_map(|it| Some((format!(",{}", label("table", &it.table)), value(it)?))).collect()
    };
    let single = |value: Option<i64>| value.map(|value| (String::new(), value)).into_iter().collect();
    let syncs = || status.runs.iter().rev().filter(|run| run.command != "reconcile");
    let health = status.source.as_ref();
    let mut alerts = BTreeMap::new();
    status
        .alerts
        .iter()
        .for_each(|open| *alerts.entry(format!(",{}", label("kind", &open.alert.kind.to_string()))).or_insert(0) += 1);

    metric(
        "healthy",
        "Whether the warehouse is current, and nothing needs attention.",
        single(Some(status.is_healthy.into())),
    );
    metric(
        "table_live",
        "Whether the table is as of one commit with the others.",
        per_table(|it| Some((it.facts.state == "live").into())),
    );
    metric(
        "table_lag_seconds",
        "The age of the moment that the table is known to reflect.",
        per_table(|it| it.lag_seconds),
    );
    metric(
        "table_until_gap_seconds",
        "Time until cleanup may remove unread changes.",
        per_table(|it| it.seconds_until_gap),
    );
    metric(
        "table_changes_total",
        "Keys upserted or deleted.",
        per_table(|it| Some(it.facts.changes_applied.cast_signed())),
    );
    metric(
        "table_drift_keys",
        "Keys that the last reconcile found to differ.",
        per_table(|it| Some(it.last_reconcile.as_ref()?.drift.total().cast_signed())),
    );
    metric("alerts_open", "Open alerts.", alerts.into_iter().collect());
    metric("last_exit_code", "The exit code of the last sync.", single(syncs().next().map(|run| run.exit_code.into())));
    let succeeded = syncs().find(|run| run.error.is_none()).map(|run| run.started.timestamp() + run.seconds as i64);
    metric("last_success_timestamp_seconds", "When a sync last ran to its end.", single(succeeded));
    metric(
        "capture_silence_seconds",
        "Time since capture last showed life.",
        single(health.and_then(|it| Some(it.silence()?.num_seconds()))),
    );
    metric(
        "source_log_bytes",
        "The size of the source's transaction log.",
        single(health.and_then(|it| Some(it.log_bytes?.cast_signed()))),
    );
    text
}
