//! Standard output for results; standard error for logs and progress.

use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    sync::Mutex,
};

use clap::ValueEnum;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::{
    engine::Observer,
    error::Error,
    model::{Alert, TableName, redact::printable},
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Console {
    json: bool,
    is_verbose: bool,
    log: LogFormat,
    /// Draws nothing unless standard error is a terminal.
    bars: MultiProgress,
    bar_of: Mutex<HashMap<TableName, ProgressBar>>,
}

/// Writes log lines above the progress bars.
#[derive(Clone)]
struct LogWriter(MultiProgress);

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

impl Console {
    pub fn start(json: bool, verbosity: u8, log: LogFormat) -> Self {
        let bars = MultiProgress::new();
        let is_terminal = io::stderr().is_terminal();
        let level = match verbosity {
            0 if is_terminal || log == LogFormat::Json => Level::INFO,
            0 => Level::WARN,
            1 => Level::DEBUG,
            _ => Level::TRACE,
        };
        let writer = LogWriter(bars.clone());
        let lines = fmt::layer().with_writer(move || writer.clone()).with_target(false).with_ansi(is_terminal);
        let lines = match log {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text if is_terminal => lines.without_time().boxed(),
            LogFormat::Text => lines.boxed(),
        };
        // Only our own events: the drivers' can hold logins and rows.
        tracing_subscriber::registry().with(lines).with(Targets::new().with_target("wakeline", level)).init();
        Self { json, is_verbose: verbosity > 0, log, bars, bar_of: Mutex::default() }
    }

    pub fn wants_json(&self) -> bool {
        self.json
    }

    /// Whether somebody wants to hear that all is well.
    pub fn is_watched(&self) -> bool {
        self.json || self.is_verbose || io::stdout().is_terminal()
    }

    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) {
        let _ = self.bars.clear();
        let output = if self.json {
            serde_json::to_string(value).expect("a result is plain data") + "\n"
        } else {
            printable(&text()).into_owned()
        };
        // A reader that has gone away, like `head`, is no failure of the command.
        let _ = io::stdout().write_all(output.as_bytes());
    }

    pub fn fail(&self, error: &Error) {
        match self.log {
            LogFormat::Json => tracing::error!(remedy = error.remedy, "{}", error.message),
            LogFormat::Text => tracing::error!("{}", printable(&error.to_string())),
        }
        self.result(&serde_json::json!({ "error": error.message, "remedy": error.remedy }), String::new);
    }
}

impl Observer for Console {
    fn alert(&self, alert: &Alert) {
        match self.log {
            LogFormat::Json => {
                tracing::warn!(alert = %alert.kind, table = alert.table, remedy = alert.remedy, "{}", alert.message);
            }
            LogFormat::Text => tracing::warn!("{}", printable(&alert.to_string())),
        }
    }

    fn progress(&self, table: &TableName, rows: u64, total: u64) {
        let mut bars = self.bar_of.lock().expect("no panic while locked");
        let bar = bars.entry(table.clone()).or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg:30!} {wide_bar} {human_pos}/{human_len} rows, {eta} left");
            self.bars.add(
                ProgressBar::no_length()
                    .with_style(style.expect("a valid template"))
                    .with_message(printable(&table.to_string()).into_owned()),
            )
        });
        bar.set_length(total.max(rows));
        bar.set_position(rows);
    }

    fn finished(&self, table: &TableName) {
        self.bar_of.lock().expect("no panic while locked").remove(table).inspect(ProgressBar::finish_and_clear);
    }
}
