//! The capture job of one database, and its record of scans.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::error::Message;
use crate::exec::Session;
use crate::server::Server;
use crate::storage::Database;
use crate::tds::{Interrupt, Response};
use crate::types::{Value, temporal};

/// Far shorter than the real five seconds, whatever `pollinginterval` says, so that tests are quick.
const POLLING_INTERVAL: Duration = Duration::from_millis(100);
const SCANS_KEPT: usize = 32;

#[derive(Default)]
pub struct Job {
    state: Mutex<State>,
    /// Held for the length of a scan.
    pub scanning: Mutex<()>,
}

#[derive(Default)]
pub struct State {
    /// Absent until the first table is enabled.
    pub settings: Option<Settings>,
    pub running: bool,
    pub scans: VecDeque<Scan>,
    /// Each with its scan's id and its time.
    pub errors: VecDeque<(i32, Value, Message)>,
    pub last_mapped: Option<Instant>,
    has_thread: bool,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub maxtrans: i64,
    pub maxscans: i64,
    pub continuous: i64,
    pub pollinginterval: i64,
    pub retention: i64,
    pub threshold: i64,
}

#[derive(Clone, Default)]
pub struct Scan {
    pub id: i32,
    pub started: Value,
    pub ended: Value,
    pub transactions: usize,
    pub commands: usize,
    pub errors: usize,
    /// How many empty scans in a row this one stands for.
    pub empty: usize,
    pub last_position: u64,
    pub last_commit_time: Value,
}

impl State {
    pub fn record(&mut self, mut scan: Scan, error: Option<Message>) {
        (scan.ended, scan.errors) = (temporal::getdate(), error.iter().count());
        scan.empty = usize::from(scan.transactions == 0 && error.is_none());
        if let Some(last) = self.scans.back_mut().filter(|last| last.empty > 0 && scan.empty > 0) {
            (last.ended, last.empty) = (scan.ended, last.empty + 1);
            return;
        }
        scan.id = self.scans.back().map_or(1, |last| last.id + 1);
        self.errors.extend(error.map(|error| (scan.id, scan.ended.clone(), error)));
        self.errors.retain(|error| error.0 > scan.id - SCANS_KEPT as i32);
        self.scans.push_back(scan);
        self.scans.drain(..self.scans.len().saturating_sub(SCANS_KEPT));
    }
}

impl Job {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes the job and starts it, unless it exists.
    pub fn create(&self, server: &Arc<Server>, database: &Database) {
        let mut state = self.state();
        if state.settings.is_none() {
            state.settings = Some(Settings {
                maxtrans: 500,
                maxscans: 10,
                continuous: 1,
                pollinginterval: 5,
                retention: 4320,
                threshold: 5000,
            });
            state.running = true;
        }
        if !std::mem::replace(&mut state.has_thread, true) {
            let (server, database) = (server.clone(), database.clone());
            std::thread::spawn(move || run(&server, &database));
        }
    }

    pub fn take_over(&self, old: &Self, server: &Arc<Server>, database: &Database) {
        let old = old.state();
        if old.settings.is_some() {
            *self.state() = State { settings: old.settings, running: old.running, ..State::default() };
            self.create(server, database);
        }
    }
}

/// Runs until the database is dropped or restored.
fn run(server: &Arc<Server>, database: &Database) {
    let mut session = Session::new(server, Response::default(), Interrupt::default());
    // It must not wait for ever on a transaction that is itself waiting for the scan to end.
    (session.status.database, session.status.lock_timeout, session.status.spid) =
        (database.id, 1000, -session.status.spid);
    let (job, mut behind) = (&database.live.job, false);
    loop {
        if !behind {
            std::thread::sleep(POLLING_INTERVAL);
        }
        let _turn = job.scanning.lock().unwrap();
        let Some(current) = server
            .store
            .latest()
            .databases
            .get(&database.id)
            .filter(|current| Arc::ptr_eq(&current.live, &database.live))
            .cloned()
        else {
            return;
        };
        let limit = Some(job.state())
            .filter(|state| state.running && !current.read_only)
            .and_then(|state| state.settings)
            .map(|settings| settings.maxtrans as usize);
        behind = limit.is_some_and(|limit| session.scan(&database.live, limit).is_ok_and(|captured| captured == limit));
    }
}
