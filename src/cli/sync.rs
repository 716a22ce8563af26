//! `wakeline sync` and `wakeline reload`.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::Utc;
use clap::Args;

use super::{Ending, finished_run, open_source, require_writable, serve::Endpoint};
use crate::{
    config::{Config, Shard},
    engine::{self, Faults, Outcome, Pass},
    error::{Kind, Result},
    model::{Lsn, NamePattern, Storage},
    monitor::{Findings, Monitor},
    report::{self, Console},
    source::{Source, SqlServerSource},
    target::{self, Target},
};

/// Under `--follow`, how often the source's health is read, held tables are tried again, and a pass runs even though
/// nothing was captured.
const SLOW_BEAT: Duration = Duration::from_secs(30);

/// Nothing tells of the changes to a polled table but a pass.
const POLL_BEAT: Duration = Duration::from_secs(1);

/// Kafka has no lock to wait for: starting again fences the other run, which is first given this long.
const FENCED_PAUSE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct SyncArguments {
    /// Keep running, with a pass whenever there are changes
    #[arg(long)]
    pub follow: bool,
    /// How often --follow asks whether there are changes
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = humantime::parse_duration, requires = "follow")]
    interval: Duration,
    /// Where --follow serves /metrics and /health: a port, an address with a port, or "off" [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS", requires = "follow")]
    listen: Option<String>,
    /// Write Prometheus metrics to this file after each pass
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    /// Take only this share of the groups, counting from 0; a table without a `group` is then a group of its own
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Show what a pass would do, and change nothing
    #[arg(long, conflicts_with_all = ["follow", "metrics_file"])]
    dry_run: bool,
}

#[derive(Args)]
pub struct ReloadArguments {
    /// Tables or patterns, like dbo.Orders or "sales.*"
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<NamePattern>,
}

pub async fn sync(config: &Config, arguments: SyncArguments, console: &Console) -> Result<Ending> {
    if let Some(error) = &config.missing_secret {
        if !arguments.dry_run {
            let run = finished_run("sync", Utc::now(), 0, Err(error));
            Monitor::new(config, console).conclude_pass(run, Findings::default(), false).await;
        }
        return Err(error.clone());
    }
    if arguments.dry_run {
        let intents = engine::dry_run(&*open_source(config), &mut *target::open(config), &config.policy).await?;
        console.result(&serde_json::json!({ "tables": intents }), || report::sync::intents(&intents));
        return Ok(Ending::after(intents.iter().flat_map(|intent| &intent.alerts)));
    }
    if let Some(path) = &arguments.metrics_file {
        require_writable(config, "--metrics-file", path, report::metrics::FILE)?;
    }
    let mut runner = Runner { metrics_file: arguments.metrics_file, ..Runner::new(config, "sync", console) };
    if arguments.follow {
        return runner.follow(arguments.interval, arguments.listen.as_deref(), console).await;
    }
    let outcome = runner.pass(Vec::new()).await?;
    // Cron mails whatever is printed.
    if console.is_watched() || !outcome.alerts.is_empty() {
        console.result(&outcome, || report::sync::outcome(&outcome));
    }
    Ok(Ending::after(&outcome.alerts))
}

pub async fn reload(config: &Config, arguments: ReloadArguments, console: &Console) -> Result<Ending> {
    let outcome = Runner::new(config, "reload", console).pass(arguments.tables).await?;
    console.result(&outcome, || report::sync::outcome(&outcome));
    Ok(Ending::after(&outcome.alerts))
}

struct Runner<'a> {
    config: &'a Config,
    command: &'static str,
    source: Arc<SqlServerSource>,
    target: Box<dyn Target>,
    monitor: Monitor<'a>,
    metrics_file: Option<PathBuf>,
    faults: Faults,
    last_slow_beat: Option<Instant>,
    /// The last pass of this process ran to its end, and the source has answered ever since.
    has_kept_contact: bool,
}

impl<'a> Runner<'a> {
    fn new(config: &'a Config, command: &'static str, console: &'a Console) -> Self {
        let (source, target, monitor) = (open_source(config), target::open(config), Monitor::new(config, console));
        Self {
            config,
            command,
            source,
            target,
            monitor,
            metrics_file: None,
            faults: Faults::new(),
            last_slow_beat: None,
            has_kept_contact: false,
        }
    }

    /// Lag is measured from what was last heard of capture, and must not pass its limit for want of asking.
    fn slow_beat(&self) -> Duration {
        SLOW_BEAT.min(self.config.alerting.max_lag / 3)
    }

    async fn pass(&mut self, reloads: Vec<NamePattern>) -> Result<Outcome> {
        let (started, continues) = (Utc::now(), self.last_slow_beat.is_some());
        let is_slow_beat = self.last_slow_beat.is_none_or(|at| at.elapsed() >= self.slow_beat());
        if is_slow_beat {
            self.last_slow_beat = Some(Instant::now());
            self.faults.clear();
        }
        let is_asked_for = !reloads.is_empty();
        let mut pass =
            Pass::new(self.source.clone(), &mut *self.target, &self.config.policy, &self.monitor).reloading(reloads);
        let stays = self.command == "follow";
        (pass.faults, pass.is_following) = (std::mem::take(&mut self.faults), stays);
        pass.has_kept_contact = self.has_kept_contact;
        let mut result = self.monitor.during(pass.run()).await;
        let Pass { mut outcome, faults, .. } = pass;
        (self.faults, self.has_kept_contact) = (faults, result.is_ok());
        let mut checks = Vec::new();
        if result.is_ok() {
            result = async {
                if is_slow_beat {
                    checks = self.target.checks().await?;
                }
                self.target.unlock().await
            }
            .await;
        }
        if result.is_err() || !stays {
            self.target.disconnect().await;
        }
        // A slip on the command line is no news to whoever gets the alerts.
        if is_asked_for && result.as_ref().is_err_and(|error| error.kind == Kind::Usage) {
            return result.map(|()| outcome);
        }
        // A source that cannot be reached has been reported by the pass.
        let health = if is_slow_beat { self.source.health().await.ok() } else { None };
        let rows = outcome.tables.iter().map(|table| table.loaded + table.upserted + table.deleted).sum();
        let run = finished_run(self.command, started, rows, result.as_ref().map(|()| Ending::Done));
        let findings = Findings { alerts: outcome.alerts, health, checks, lag_seconds: outcome.lag_seconds };
        outcome.alerts = self.monitor.conclude_pass(run, findings, continues).await;
        if let Some(path) = &self.metrics_file {
            result = result.and(report::metrics::FILE.write(path, &report::metrics::text(&self.monitor.status())));
        }
        result.map(|()| outcome)
    }

    async fn head(&mut self) -> Option<Option<Lsn>> {
        let head = self.source.head().await.ok();
        self.has_kept_contact &= head.is_some();
        head
    }

    /// Ends only when it is told to: whatever is wrong may be mended while it waits.
    async fn follow(&mut self, interval: Duration, listen: Option<&str>, console: &Console) -> Result<Ending> {
        let _endpoint = Endpoint::start(listen, self.config, self.monitor.board.clone())?;
        self.command = "follow";
        let beat = if self.config.policy.rules.polls() { POLL_BEAT } else { self.slow_beat() };
        let (mut pause, mut last_error) = (interval, None);
        loop {
            let (head, begun) = (self.head().await, Instant::now());
            match self.pass(Vec::new()).await {
                Ok(outcome) => {
                    (pause, last_error) = (interval, None);
                    if console.is_watched() && outcome.tables.iter().any(|it| it.loaded + it.upserted + it.deleted > 0)
                    {
                        console.result(&outcome, || report::sync::line(&outcome));
                    }
                    tokio::time::sleep(interval).await;
                    while begun.elapsed() < beat && self.head().await == head {
                        tokio::time::sleep(interval).await;
                    }
                }
                Err(error) => {
                    if error.kind != Kind::Locked
                        && last_error.replace(error.message.clone()).as_ref() != Some(&error.message)
                    {
                        tracing::error!("{error}");
                    }
                    self.source.reset();
                    pause = match error.kind {
                        Kind::Locked if self.config.policy.storage == Storage::Events => FENCED_PAUSE,
                        Kind::Locked => interval,
                        _ => (pause * 2).clamp(Duration::from_secs(1), SLOW_BEAT),
                    };
                    tokio::time::sleep(pause).await;
                }
            }
        }
    }
}
