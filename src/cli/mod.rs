//! The command line: arguments in, a report out.

mod adopt;
mod reconcile;
mod signals;
mod sync;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use clap::{Parser, Subcommand};

use crate::{
    config::Config,
    error::{Error, Kind, Result},
    model::Alert,
    report::{Console, LogFormat},
    source::SqlServerSource,
};

#[derive(Parser)]
#[command(version, about, after_help = EXIT_CODES)]
struct Arguments {
    /// The config file
    #[arg(long, short, global = true, value_name = "FILE", default_value = "wakeline.toml")]
    config: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Log more; twice, every statement
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The form of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Bring the warehouse up to date, loading any table that is new
    Sync(sync::SyncArguments),
    /// Compare the warehouse with the source by checksum, name the keys that differ, and mend them if asked
    Reconcile(reconcile::ReconcileArguments),
    /// Take over tables that another tool has filled
    Adopt(adopt::AdoptArguments),
    /// Load tables again
    Reload(sync::ReloadArguments),
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 failed; 2 usage or config; 3 finished, but data needs attention; \
                          4 another run holds the lock.";

/// How a command that did not fail has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Done,
    NeedsAttention,
}

impl Ending {
    fn after<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Self {
        if alerts.into_iter().any(|alert| alert.kind.needs_attention()) { Self::NeedsAttention } else { Self::Done }
    }
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let console = Console::start(arguments.json, arguments.verbose, arguments.log);
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Error::failed(format!("cannot start: {error}")));
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(signals::until_stopped(run(arguments, &console)));
        runtime.shutdown_background();
        result
    });
    ExitCode::from(match result {
        Ok(Ending::Done) => 0,
        Ok(Ending::NeedsAttention) => 3,
        Err(error) => {
            console.fail(&error);
            match error.kind {
                Kind::Usage => 2,
                Kind::Locked => 4,
                Kind::Passing | Kind::Refused | Kind::Failed => 1,
            }
        }
    })
}

async fn run(arguments: Arguments, console: &Console) -> Result<Ending> {
    let config = || Config::load(&arguments.config);
    match arguments.command {
        Command::Sync(arguments) => sync::sync(&config()?, arguments, console).await,
        Command::Reconcile(arguments) => reconcile::reconcile(&config()?, arguments, console).await,
        Command::Adopt(arguments) => adopt::adopt(&config()?, arguments, console).await,
        Command::Reload(arguments) => sync::reload(&config()?, arguments, console).await,
    }
}

fn open_source(config: &Config) -> Arc<SqlServerSource> {
    Arc::new(SqlServerSource::new(config.source.server.clone(), config.policy.connections))
}
