//! The status as of now, from both servers and the journal, without changing any of them.

use chrono::Utc;

use super::{Journal, Status, TableFacts};
use crate::{
    config::Config,
    error::Result,
    model::{Alert, AlertKind, Check, Health},
    target::{Inventory, Target},
};

/// What the warehouse knows, which counts also on a machine where nothing has run.
pub struct Stored {
    pub inventory: Inventory,
    pub checks: Vec<Check>,
}

impl Stored {
    pub async fn read(target: &mut dyn Target) -> Result<Self> {
        let inventory = target.inventory().await?;
        let checks = if inventory.states.is_empty() { Vec::new() } else { target.checks().await? };
        Ok(Self { inventory, checks })
    }
}

/// The journal stands in for a side that is away. `foreseen` is what the next pass would find.
pub fn status_now(
    config: &Config,
    mut journal: Journal,
    health: Option<Health>,
    stored: Option<&Stored>,
    foreseen: &[Alert],
) -> Status {
    let (settings, now, has_health) = (&config.alerting, Utc::now(), health.is_some());
    health.into_iter().for_each(|health| journal.set_health(health));
    let mut alerts = Vec::new();
    if let Some(Stored { inventory, checks }) = stored {
        journal.tables = inventory.states.values().map(TableFacts::from).collect();
        journal.tables_seen = Some(now);
        journal.add_checks(checks);
        journal.drop_outdated_checks(settings);
        alerts.extend(journal.tables.iter().flat_map(|facts| facts.alerts.clone()).chain(journal.alerts_of_checks()));
    }
    for facts in journal.tables.iter_mut().filter(|facts| facts.hold.is_none() && facts.rows_loaded.is_none()) {
        let stops_it = |it: &&Alert| {
            matches!(it.kind, AlertKind::Gap | AlertKind::Rewind | AlertKind::Held) && it.is_about(&facts.name)
        };
        if let Some(alert) = foreseen.iter().find(stops_it) {
            (facts.state, facts.hold) = (alert.kind.to_string(), Some(alert.message.clone()));
        }
    }
    alerts.extend(foreseen.iter().cloned());
    alerts.iter().for_each(|alert| journal.ledger.raise(alert, settings, now));
    alerts.extend(Status::of(&journal, config, now).conditions(settings));
    let has_looked_at = |alert: &Alert| match alert.kind {
        AlertKind::Drift | AlertKind::Unverified => stored.is_some(),
        kind => kind.is_of_health() && has_health,
    };
    journal.ledger.clear_but(&alerts, has_looked_at, settings);
    alerts.iter().for_each(|alert| journal.ledger.raise(alert, settings, now));
    Status::of(&journal, config, now)
}
