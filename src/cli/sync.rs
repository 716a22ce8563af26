//! `wakeline sync` and `wakeline reload`.

use clap::Args;

use super::{Ending, open_source};
use crate::{
    config::Config,
    engine::{self, Pass},
    error::Result,
    model::NamePattern,
    report::{self, Console},
    target,
};

#[derive(Args)]
pub struct SyncArguments {
    /// Show what a pass would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct ReloadArguments {
    /// Tables or patterns, like dbo.Orders or "sales.*"
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<NamePattern>,
}

pub async fn sync(config: &Config, arguments: SyncArguments, console: &Console) -> Result<Ending> {
    if !arguments.dry_run {
        return pass(config, Vec::new(), console).await;
    }
    let intents = engine::dry_run(&*open_source(config), &mut *target::open(config), &config.policy).await?;
    console.result(&serde_json::json!({ "tables": intents }), || report::sync::intents(&intents));
    Ok(Ending::after(intents.iter().flat_map(|intent| &intent.alerts)))
}

pub async fn reload(config: &Config, arguments: ReloadArguments, console: &Console) -> Result<Ending> {
    pass(config, arguments.tables, console).await
}

async fn pass(config: &Config, reloads: Vec<NamePattern>, console: &Console) -> Result<Ending> {
    let mut target = target::open(config);
    let mut pass = Pass::new(open_source(config), &mut *target, &config.policy, console).reloading(reloads);
    pass.run().await?;
    let outcome = pass.outcome;
    target.rest().await?;
    console.result(&outcome, || report::sync::outcome(&outcome));
    Ok(Ending::after(&outcome.alerts))
}
