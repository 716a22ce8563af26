//! `wakeline adopt`.

use clap::Args;

use super::{Ending, open_source};
use crate::{
    config::Config,
    engine::Observer,
    error::Result,
    model::{Alert, AlertKind, Lsn, NamePattern},
    reconcile::{self, Options, Sampling, adopt::Adopter},
    report::{self, Console},
    target,
};

#[derive(Args)]
pub struct AdoptArguments {
    /// Tables or patterns, like dbo.Orders or "sales.*"
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<NamePattern>,
    /// Trust that the tables have every change up to this LSN, in place of comparing and mending them
    #[arg(long)]
    lsn: Option<Lsn>,
    /// Say whether the tables can be adopted, count the rows that would be mended, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// That an adopted table needed mending is no news.
struct Expecting<'a>(&'a Console, AlertKind);

impl Observer for Expecting<'_> {
    fn alert(&self, alert: &Alert) {
        if alert.kind != self.1 {
            self.0.alert(alert);
        }
    }

    fn progress(&self, table: &crate::model::TableName, rows: u64, total: u64) {
        self.0.progress(table, rows, total);
    }

    fn finished(&self, table: &crate::model::TableName) {
        self.0.finished(table);
    }
}

pub async fn adopt(config: &Config, arguments: AdoptArguments, console: &Console) -> Result<Ending> {
    let AdoptArguments { tables, lsn, dry_run } = arguments;
    let (source, mut target, policy) = (open_source(config), target::open(config), &config.policy);
    let adoptions = Adopter { source: &*source, target: &mut *target, policy, lsn, dry_run }.adopt(&tables).await?;
    let mut alerts: Vec<_> = adoptions.iter().filter_map(|adoption| adoption.refusal.clone()).collect();
    alerts.iter().for_each(|alert| console.alert(alert));

    let unproven = adoptions.iter().filter(|it| it.needs_repair && it.refusal.is_none());
    let tables: Vec<_> = unproven.map(|adoption| NamePattern::from(&adoption.name)).collect();
    let mut checks = Vec::new();
    if !tables.is_empty() {
        let sampling = Sampling { keys: 0, values: false };
        let options = Options { tables, repair: !dry_run, sampling, max_duration: None, capture_wait: None };
        let expected = if dry_run { AlertKind::Drift } else { AlertKind::Repaired };
        let supposed = Vec::from_iter(adoptions.iter().filter_map(|adoption| adoption.state.clone()));
        checks = reconcile::supposing(&supposed, source, &mut *target, policy, &options, &Expecting(console, expected))
            .await?;
        alerts.extend(checks.iter().flat_map(|report| report.alerts()).filter(|alert| alert.kind != expected));
    }
    let result = serde_json::json!({ "tables": adoptions, "checks": checks });
    console.result(&result, || report::reconcile::adoptions(&adoptions, &checks, dry_run));
    Ok(Ending::after(&alerts))
}
