//! `wakeline status`.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use tokio::time::timeout;

use super::{Ending, open_source, require_writable};
use crate::{
    config::Config,
    engine,
    error::{Error, Result},
    model::{Alert, AlertKind},
    monitor::{Journal, Status, Stored, status_now},
    report::{self, Console},
    target,
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct StatusArguments {
    /// Write one self-contained page, with plots of lag and volume
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "wakeline-status.html")]
    html: Option<PathBuf>,
}

/// Changes nothing, and says what it can whichever side is away.
pub async fn status(config: &Config, arguments: StatusArguments, console: &Console) -> Result<Ending> {
    if let Some(path) = &arguments.html {
        require_writable(config, "--html", path, report::html::FILE)?;
    }
    let journal = Journal::read(&config.alerting.status_file);
    // A sync keeps others out of a DuckDB file, and out of the rows that it is writing elsewhere.
    let patience = if journal.tables_seen.is_some() { PATIENCE / 10 } else { PATIENCE };
    let (source, mut target) = (open_source(config), target::open(config));
    let (mut health, stored) = match &config.missing_secret {
        Some(error) => (Err(error.clone()), Err(error.clone())),
        None => tokio::join!(within(PATIENCE, source.health()), within(patience, Stored::read(&mut *target))),
    };
    target.disconnect().await;
    let mut foreseen = Vec::new();
    if let (Ok(_), Ok(Stored { inventory, .. })) = (&health, &stored)
        && !inventory.states.is_empty()
    {
        match within(PATIENCE, engine::foresee(&*source, inventory, &config.policy)).await {
            Ok(alerts) => foreseen = alerts,
            Err(error) => health = Err(error),
        }
    }
    let mut status = Status {
        source_error: health.as_ref().err().map(|error| error.message.clone()),
        warehouse_error: stored.as_ref().err().map(|error| error.message.clone()),
        ..status_now(config, journal, health.clone().ok(), stored.as_ref().ok(), &foreseen)
    };
    // While something is known of both sides, the lag tells when that is too old.
    let unknown = health.as_ref().err().filter(|_| status.source.is_none());
    if let Some(error) = unknown.or(stored.as_ref().err().filter(|_| status.tables_seen.is_none())) {
        let remedy = error.remedy.as_deref().unwrap_or("run `wakeline check`");
        status.raise(Alert::general(
            AlertKind::RunFailed,
            format!("nothing shows that the warehouse is current: {}", error.message),
            remedy,
        ));
    }
    if let Some(path) = &arguments.html {
        report::html::FILE.write(path, &report::html::page(&status))?;
    }
    console.result(&status, || match &arguments.html {
        Some(path) => format!("{}\n", path.display()),
        None => report::status::text(&status),
    });
    Ok(Ending::after(status.troubles()))
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let busy = || Error::passing("it is busy, or slow to answer");
    timeout(patience, work).await.unwrap_or_else(|_| Err(busy()))
}
