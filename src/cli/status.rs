//! `wakeline status`.

use std::{path::PathBuf, time::Duration};

use chrono::Utc;
use clap::Args;
use tokio::time::timeout;

use super::{Ending, open_source};
use crate::{
    config::Config,
    error::{Error, Result},
    model::AlertKind,
    monitor::{Journal, Status, TableFacts, replace_file},
    report::{self, Console},
    target,
};

#[derive(Args)]
pub struct StatusArguments {
    /// Write one self-contained page, with plots of lag and volume
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "wakeline-status.html")]
    html: Option<PathBuf>,
}

/// Changes nothing, and says what it can whichever side is away.
pub async fn status(config: &Config, arguments: StatusArguments, console: &Console) -> Result<Ending> {
    let mut journal = Journal::read(&config.alerting.status_file);
    // A sync keeps others out of a DuckDB file, and out of the rows that it is writing elsewhere.
    let patience = Duration::from_secs(if journal.tables_seen.is_some() { 3 } else { 30 });
    let (source, mut target) = (open_source(config), target::open(config));
    let stored = async {
        let states = target.inventory().await?.states;
        let checks = if states.is_empty() { Vec::new() } else { target.checks().await? };
        target.disconnect().await;
        Ok((states, checks))
    };
    let (health, stored) = match &config.missing_secret {
        Some(error) => (Err(error.clone()), Ok(Err(error.clone()))),
        None => tokio::join!(source.health(), timeout(patience, stored)),
    };
    let source_error = health.map(|health| journal.set_health(health)).err();
    let warehouse_error =
        stored.unwrap_or(Err(Error::passing("it is busy, or slow to answer"))).map(|(states, checks)| {
            journal.tables = states.values().map(TableFacts::from).collect();
            (journal.checks, journal.tables_seen) = (checks, Some(Utc::now()));
            // What the warehouse knows counts also on a machine where nothing has run.
            let holds = states.values().filter(|state| !state.dormant).filter_map(|state| state.hold.clone());
            journal.drop_outdated_checks(&config.alerting);
            let drift = journal
                .checks
                .iter()
                .filter_map(|check| check.alert())
                .filter(|alert| alert.kind != AlertKind::Repaired);
            holds.chain(drift).for_each(|alert| journal.ledger.raise(&alert, &config.alerting, Utc::now()));
        });
    let conditions = Status::of(&journal, config, Utc::now()).conditions(&config.alerting);
    conditions.iter().for_each(|alert| journal.ledger.raise(alert, &config.alerting, Utc::now()));
    journal.ledger.clear_but(
        &conditions,
        |alert| alert.kind.is_of_health() && source_error.is_none(),
        &config.alerting,
    );
    let status = Status {
        source_error: source_error.map(|error| error.message),
        warehouse_error: warehouse_error.err().map(|error| error.message),
        ..Status::of(&journal, config, Utc::now())
    };
    if let Some(path) = &arguments.html {
        replace_file(path, report::html::page(&status).as_bytes())
            .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
    }
    console.result(&status, || match &arguments.html {
        Some(path) => format!("{}\n", path.display()),
        None => report::status::text(&status),
    });
    Ok(Ending::after(status.alerts.iter().map(|open| &open.alert)))
}
