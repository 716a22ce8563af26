//! Sessions, and running statements in them.

mod alter;
mod constraints;
mod control;
mod database;
mod define;
mod modify;
pub mod procedures;
mod rename;
mod security;
mod select;
mod target;
mod transactions;
mod write;

use std::rc::Rc;
use std::sync::Arc;

pub use database::Backup;
pub use define::plain;
pub use procedures::Passed;

use crate::error::Result;
use crate::query::context::{Status, Variables};
use crate::query::{Context, Field};
use crate::server::{ADMINISTRATOR, Server};
use crate::storage::transaction::{Savepoint, Transaction};
use crate::storage::{MASTER, TableId};
use crate::tds::{Interrupt, Response};
use crate::types::Row;

pub struct Session {
    pub server: Arc<Server>,
    pub status: Status,
    pub out: Response,
    /// The database named at login.
    pub home: String,
    /// Set by INSERT BULK until its rows arrive.
    pub bulk: Option<modify::Bulk>,
    interrupt: Rc<Interrupt>,
    options: Options,
    /// Also present for the length of a statement that commits by itself.
    transaction: Option<Transaction>,
    savepoints: Vec<(String, Savepoint)>,
    variables: Rc<Variables>,
    /// How many EXECs deep the session is.
    depth: usize,
    /// How many TRY blocks are open.
    trying: usize,
    /// Under INSERT ... EXEC, the results that would have gone to the client.
    diverted: Option<Vec<(Vec<Field>, Vec<Row>)>>,
    /// Temporary tables out of scope, to be dropped once no transaction could bring them back.
    expired: Vec<i32>,
}

/// SET options. They revert when an EXEC returns.
#[derive(Clone, Default)]
struct Options {
    snapshot: bool,
    dirty_reads: bool,
    no_count: bool,
    abort_on_error: bool,
    implicit_transactions: bool,
    format_only: bool,
    deadlock_priority: i32,
    identity_insert: Option<TableId>,
}

impl Session {
    pub fn new(server: &Arc<Server>, out: Response, interrupt: Interrupt) -> Self {
        let status = Status {
            spid: server.new_spid(),
            login: ADMINISTRATOR.into(),
            database: MASTER,
            lock_timeout: -1,
            ..Status::default()
        };
        Self {
            server: server.clone(),
            status,
            out,
            home: String::new(),
            bulk: None,
            interrupt: interrupt.into(),
            options: Options::default(),
            transaction: None,
            savepoints: Vec::new(),
            variables: Rc::default(),
            depth: 0,
            trying: 0,
            diverted: None,
            expired: Vec::new(),
        }
    }

    /// The world as this session sees it now.
    pub fn context(&self) -> Result<Context> {
        let world = self
            .transaction
            .as_ref()
            .map_or_else(|| self.server.store.latest(), |transaction| transaction.view().clone());
        Context::new(&self.server, world, &self.status)
    }

    /// Updates what other sessions can see of this one.
    pub fn announce(&self, running: bool) {
        if let Some(connection) = self.server.connections.lock().unwrap().get_mut(&self.status.spid) {
            (connection.database, connection.transactions, connection.running) =
                (self.status.database, self.status.transactions, running);
        }
    }

    fn release_everything(&mut self) {
        self.roll_back();
        self.expire_temporaries(|_| true);
        let locks = &self.server.store.locks;
        locks.release_all(&mut locks.state(), self.status.spid, true);
    }

    /// Back to the state just after login.
    pub fn reset(&mut self) -> Result<()> {
        self.release_everything();
        (self.options, self.status.lock_timeout) = (Options::default(), -1);
        self.use_database(&self.home.clone())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.release_everything();
        self.server.connections.lock().unwrap().remove(&self.status.spid);
    }
}
