//! The command line: arguments in, a report out.

mod adopt;
mod check;
mod init;
mod reconcile;
mod serve;
mod signals;
mod status;
mod sync;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use chrono::{DateTime, Utc};
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    config::Config,
    error::{Error, Kind, Result},
    files::{self, FileKind},
    model::{Alert, Storage},
    monitor::Run,
    report::{Console, LogFormat},
    source::SqlServerSource,
    target,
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
    /// Write a config for a live source, and the SQL that a DBA must run
    Init(init::InitArguments),
    /// Test every prerequisite, and say how to mend each that is unmet
    Check,
    /// Bring the warehouse up to date, loading any table that is new
    Sync(sync::SyncArguments),
    /// Show positions, lag, the time left until a gap, the source's health, alerts and recent runs
    Status(status::StatusArguments),
    /// Compare the warehouse with the source by checksum, name the keys that differ, and mend them if asked
    Reconcile(reconcile::ReconcileArguments),
    /// Take over tables that another tool has filled
    Adopt(adopt::AdoptArguments),
    /// Load tables again
    Reload(sync::ReloadArguments),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 failed; 2 usage or config; 3 finished, but data needs attention; \
                          4 another run holds the lock.";

/// How a command that did not fail has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Done = 0,
    Unmet = 1,
    NeedsAttention = 3,
}

impl Ending {
    fn after<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Self {
        if alerts.into_iter().any(|alert| alert.kind.needs_attention()) { Self::NeedsAttention } else { Self::Done }
    }
}

pub fn main() -> ExitCode {
    files::keep_private();
    let arguments = Arguments::parse();
    let console = Console::start(arguments.json, arguments.verbose, arguments.log);
    // Being stopped is how `--follow` is meant to end.
    let when_stopped = matches!(&arguments.command, Command::Sync(sync) if sync.follow).then_some(Ending::Done);
    let runtime = tokio::runtime::Runtime::new().map_err(|error| Error::failed(format!("cannot start: {error}")));
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(signals::until_stopped(run(arguments, &console), when_stopped));
        runtime.shutdown_background();
        result
    });
    ExitCode::from(exit_code(result.as_ref().copied().inspect_err(|error| console.fail(error))))
}

fn exit_code(result: Result<Ending, &Error>) -> u8 {
    match result.map_err(|error| error.kind) {
        Ok(ending) => ending as u8,
        Err(Kind::Usage) => 2,
        Err(Kind::Locked) => 4,
        Err(Kind::Passing | Kind::Refused | Kind::Failed) => 1,
    }
}

fn finished_run(command: &str, started: DateTime<Utc>, rows: u64, result: Result<Ending, &Error>) -> Run {
    let (seconds, error) = ((Utc::now() - started).as_seconds_f64(), result.err().map(Error::to_string));
    Run {
        command: command.into(),
        started,
        seconds,
        exit_code: exit_code(result),
        rows,
        error,
        failure: result.err().cloned(),
    }
}

async fn run(arguments: Arguments, console: &Console) -> Result<Ending> {
    let load = |shard| {
        let config = Config::load(&arguments.config)?.for_shard(shard);
        config.alerting.status_file_kind.require_at(&config.alerting.status_file).map(|()| config)
    };
    let config = || load(None)?.with_secrets();
    match arguments.command {
        Command::Init(init) => init::init(&arguments.config, init, console).await,
        Command::Check => check::check(&config()?, console).await,
        Command::Status(status) => status::status(&load(None)?, status, console).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "wakeline", &mut script);
            let script = String::from_utf8_lossy(&script);
            console.result(&script, || script.to_string());
            Ok(Ending::Done)
        }
        Command::Sync(sync) => sync::sync(&load(sync.shard)?, sync, console).await,
        Command::Reconcile(arguments) => reconcile::reconcile(&with_tables(load(None)?)?, arguments, console).await,
        Command::Adopt(arguments) => adopt::adopt(&with_tables(config()?)?, arguments, console).await,
        Command::Reload(arguments) => sync::reload(&config()?, arguments, console).await,
    }
}

/// Refuses early, before any producer is started that would fence a running sync.
fn with_tables(config: Config) -> Result<Config> {
    if config.policy.storage == Storage::Events { Err(target::has_no_tables()) } else { Ok(config) }
}

fn require_writable(config: &Config, option: &str, path: &Path, kind: FileKind) -> Result<()> {
    config.require_unused(option, path)?;
    if files::is_same(path, &config.alerting.status_file) {
        return Err(Error::usage(format!("{option} names the status file")).remedy("name a file of its own"));
    }
    kind.require_at(path)
}

fn open_source(config: &Config) -> Arc<SqlServerSource> {
    Arc::new(SqlServerSource::new(config.source.server.clone(), config.policy.connections, config.policy.rules.clone()))
}
