//! A session's transaction, and the atomicity of each statement in it.

use std::rc::Rc;
use std::time::Duration;

use super::Session;
use crate::error::{Error, Result};
use crate::query::context::Temporary;
use crate::query::{Binder, Env, Read};
use crate::storage::locks::{Resource, Waiter};
use crate::storage::transaction::Transaction;
use crate::storage::{Database, TEMPDB};

impl Session {
    /// The open transaction, and how the session waits for locks.
    pub fn locking(&mut self) -> (&mut Transaction, Waiter<'_>) {
        let (spid, timeout) =
            (self.status.spid, u64::try_from(self.status.lock_timeout).ok().map(Duration::from_millis));
        let waiter = Waiter { spid, timeout, priority: self.options.deadlock_priority, interrupt: &self.interrupt };
        (self.transaction.get_or_insert_with(|| Transaction::begin(&self.server.store, spid)), waiter)
    }

    pub fn transaction(&mut self) -> &mut Transaction {
        self.locking().0
    }

    pub fn lock(&mut self, resource: Resource) -> Result<()> {
        self.require_committable()?;
        let (transaction, waiter) = self.locking();
        transaction.lock(resource, waiter)
    }

    /// Runs one statement: all or nothing, again if it met a newer commit, and committed if no transaction is open.
    pub fn atomically<T>(&mut self, mut statement: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let commits = self.transaction.is_none();
        let result = loop {
            let transaction = self.transaction();
            if !transaction.pinned {
                transaction.refresh();
            }
            let savepoint = transaction.savepoint();
            let result = statement(self);
            if result.is_err() {
                self.transaction().restore(savepoint);
            }
            if !matches!(result, Err(Error::Retry)) {
                break result;
            }
        };
        if commits && let Some(transaction) = self.transaction.take() {
            transaction.commit();
        }
        result
    }

    /// Binds against the transaction's view, then takes or awaits the table locks that reading needs.
    pub fn bind<T>(&mut self, bind: impl FnOnce(&mut Binder) -> Result<T>) -> Result<(T, Env)> {
        let mut binder = Binder::new(self.context()?, self.variables.clone());
        let bound = bind(&mut binder)?;
        for &Read { table, exclusive, dirty } in binder.reads.iter().filter(|read| read.table.0 != TEMPDB) {
            let database = &binder.context.world.databases[&table.0];
            if exclusive {
                self.lock(Resource::Rows(table))?;
            }
            let versioned =
                dirty || self.options.dirty_reads || self.options.snapshot || database.read_committed_snapshot;
            let (transaction, waiter) = self.locking();
            transaction.await_readable(table, !versioned, waiter)?;
            if !dirty {
                self.touch_data(database)?;
            }
        }
        Ok((bound, binder.env(&self.interrupt)))
    }

    /// Under SNAPSHOT isolation, the first access to data fixes what the transaction sees.
    pub(super) fn touch_data(&mut self, database: &Database) -> Result<()> {
        if self.options.snapshot && database.id != TEMPDB {
            if !database.allows_snapshot {
                bail!(
                    3952,
                    "Snapshot isolation transaction failed accessing database '{}' because snapshot isolation is not \
                     allowed in this database. Use ALTER DATABASE to allow snapshot isolation.",
                    database.name
                );
            }
            self.transaction().pinned = true;
        }
        Ok(())
    }

    pub(super) fn require_committable(&self) -> Result<()> {
        if self.status.doomed {
            bail!(
                3930,
                "The current transaction cannot be committed and cannot support operations that write to the log \
                 file. Roll back the transaction."
            );
        }
        Ok(())
    }

    pub fn require_no_transaction(&self, what: &str) -> Result<()> {
        if self.status.transactions > 0 {
            bail!(226, "{what} statement not allowed within multi-statement transaction.");
        }
        Ok(())
    }

    pub(super) fn begin(&mut self) {
        if self.status.transactions == 0 {
            self.transaction();
            self.out.transaction_began();
        }
        self.status.transactions += 1;
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.require_committable()?;
        match self.status.transactions {
            0 => bail!(3902, "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION."),
            1 => self.end_transaction(true),
            _ => self.status.transactions -= 1,
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        self.end_transaction(false);
    }

    fn end_transaction(&mut self, commit: bool) {
        if let Some(transaction) = self.transaction.take() {
            if commit {
                transaction.commit()
            } else {
                transaction.roll_back()
            }
            self.out.transaction_ended(commit);
        }
        (self.status.transactions, self.status.doomed) = (0, false);
        self.savepoints.clear();
    }

    pub(super) fn save(&mut self, name: &str) -> Result<()> {
        let Some(transaction) = &self.transaction else {
            bail!(628, "Cannot issue SAVE TRANSACTION when there is no active transaction.")
        };
        self.savepoints.push((name.into(), transaction.savepoint()));
        Ok(())
    }

    /// A name that is not a savepoint's is taken for the transaction's own.
    pub(super) fn roll_back_to(&mut self, name: Option<&str>) -> Result<()> {
        match self.savepoints.iter().rposition(|savepoint| Some(&savepoint.0[..]) == name) {
            _ if self.status.transactions == 0 => {
                bail!(3903, "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION.")
            }
            Some(at) => {
                self.require_committable()?;
                self.savepoints.truncate(at + 1);
                let savepoint = self.savepoints[at].1.clone();
                self.transaction().restore(savepoint);
            }
            None => self.roll_back(),
        }
        Ok(())
    }

    pub(super) fn expire_temporaries(&mut self, expires: impl Fn(&Temporary) -> bool) {
        if self.status.temporaries.iter().any(&expires) {
            self.expired.extend(
                Rc::make_mut(&mut self.status.temporaries).extract_if(.., |table| expires(table)).map(|table| table.id),
            );
        }
        if self.transaction.is_none() && !self.expired.is_empty() {
            let mut transaction = Transaction::begin(&self.server.store, self.status.spid);
            self.expired.drain(..).for_each(|id| transaction.set_table((TEMPDB, id), None));
            transaction.commit();
        }
    }
}
