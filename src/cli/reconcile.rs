//! `wakeline reconcile`.

use std::time::Duration;

use chrono::Utc;
use clap::Args;

use super::{Ending, finished_run, open_source};
use crate::{
    config::Config,
    error::{Kind, Result},
    model::NamePattern,
    monitor::Monitor,
    reconcile::{self, Options, Sampling},
    report::{self, Console},
    target,
};

#[derive(Args)]
pub struct ReconcileArguments {
    /// Mend the rows that differ, having saved them in a table
    #[arg(long)]
    repair: bool,
    /// Only this table or pattern; can be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<NamePattern>,
    /// Show the values that differ, and not only the keys and columns
    #[arg(long)]
    values: bool,
    /// How many keys to name for each table [default: 20, or 1000 with --json]
    #[arg(long, value_name = "COUNT")]
    sample: Option<usize>,
    /// Stop after this long, like 45m; the next run begins with the tables that were left
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_duration: Option<Duration>,
    /// How long capture may be silent before a table is given up as unverified [default: 45s, or 330s if the login
    /// cannot see the log scans]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    capture_wait: Option<Duration>,
}

pub async fn reconcile(config: &Config, arguments: ReconcileArguments, console: &Console) -> Result<Ending> {
    let ReconcileArguments { repair, tables, values, sample, max_duration, capture_wait } = arguments;
    let sampling = Sampling { keys: sample.unwrap_or(if console.wants_json() { 1000 } else { 20 }), values };
    let options = Options { tables, repair, sampling, max_duration, capture_wait };
    let (monitor, started, mut target) = (Monitor::new(config, console), Utc::now(), target::open(config));
    let result = match &config.missing_secret {
        Some(error) => Err(error.clone()),
        None => {
            monitor
                .during(reconcile::reconcile(open_source(config), &mut *target, &config.policy, &options, &monitor))
                .await
        }
    };
    // A slip on the command line is no news to whoever gets the alerts.
    if config.missing_secret.is_none() && result.as_ref().is_err_and(|error| error.kind == Kind::Usage) {
        return result.map(|_| Ending::Done);
    }
    let checks: Vec<_> = result.iter().flatten().map(|report| &report.check).collect();
    let alerts: Vec<_> = result.iter().flatten().flat_map(|report| report.alerts()).collect();
    let (rows, ending) = (checks.iter().map(|check| check.rows).sum(), Ending::after(&alerts));
    monitor
        .conclude_reconcile(finished_run("reconcile", started, rows, result.as_ref().map(|_| ending)), &checks)
        .await;
    let reports = result?;
    console.result(&serde_json::json!({ "tables": reports, "alerts": alerts }), || report::reconcile::checks(&reports));
    Ok(ending)
}
