//! Who holds what, and waiting for it, with time-outs and deadlock detection.
//!
//! There is no table of row locks. A transaction holds a row when its own version of the table differs there from
//! the version that it started from, so five million changed rows cost nothing to lock.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::{Table, TableId};
use crate::error::Result;
use crate::tds::Interrupt;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Resource {
    /// A table's definition, which blocks even readers.
    Schema(TableId),
    /// All of a table's rows.
    Rows(TableId),
    Database(i32),
    Name((i32, String)),
    Application(i32, String),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Hold {
    pub spid: i32,
    pub shared: bool,
    pub outlives_transaction: bool,
}

pub struct Writer {
    pub spid: i32,
    /// Its transaction, in UTC ticks.
    pub began: i64,
    pub base: Arc<Table>,
    pub own: Arc<Table>,
}

#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub spid: i32,
    pub timeout: Option<Duration>,
    pub priority: i32,
    pub interrupt: &'a Interrupt,
}

#[derive(Default)]
pub struct Locks {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
pub struct State {
    pub held: HashMap<Resource, Vec<Hold>>,
    pub writers: HashMap<TableId, Vec<Writer>>,
    /// For each waiting session, the one it waits for and its own deadlock priority.
    waits: HashMap<i32, (i32, i32)>,
    victims: HashSet<i32>,
}

impl State {
    /// Another session whose hold on the resource keeps this one out.
    pub fn holder(&self, resource: &Resource, spid: i32, shared: bool) -> Option<i32> {
        self.held.get(resource)?.iter().find(|hold| hold.spid != spid && !(shared && hold.shared)).map(|hold| hold.spid)
    }

    pub fn other_writers(&self, table: TableId, spid: i32) -> impl Iterator<Item = &Writer> {
        self.writers.get(&table).into_iter().flatten().filter(move |writer| writer.spid != spid)
    }

    pub fn table_holder(&self, table: TableId, spid: i32) -> Option<i32> {
        self.holder(&Resource::Schema(table), spid, false).or_else(|| self.holder(&Resource::Rows(table), spid, false))
    }

    pub fn forget_writes(&mut self, spid: i32) {
        self.writers.retain(|_, writers| {
            writers.retain(|writer| writer.spid != spid);
            !writers.is_empty()
        });
    }

    /// If the session's wait closes a cycle, the member to sacrifice.
    fn victim(&self, spid: i32) -> Option<i32> {
        let mut cycle = vec![spid];
        loop {
            match self.waits.get(cycle.last()?)?.0 {
                next if next == spid => return cycle.into_iter().min_by_key(|member| self.waits[member].1),
                next if cycle.contains(&next) => return None,
                next => cycle.push(next),
            }
        }
    }
}

impl Locks {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns once `blocker` names nobody.
    pub fn wait<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        waiter: Waiter,
        blocker: impl Fn(&State) -> Option<i32>,
    ) -> Result<MutexGuard<'a, State>> {
        let (spid, began) = (waiter.spid, Instant::now());
        while let Some(other) = blocker(&state) {
            if waiter.timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
                bail!(1222, "Lock request time out period exceeded.");
            }
            waiter.interrupt.check()?;
            state.waits.insert(spid, (other, waiter.priority));
            let victim = state.victim(spid);
            state.victims.extend(victim);
            if victim != Some(spid) {
                state = self.released.wait_timeout(state, Duration::from_millis(20)).unwrap().0;
            }
            state.waits.remove(&spid);
            if state.victims.remove(&spid) {
                bail!(
                    1205,
                    "Transaction (Process ID {spid}) was deadlocked on lock resources with another process and has \
                     been chosen as the deadlock victim. Rerun the transaction."
                );
            }
        }
        Ok(state)
    }

    pub fn acquire(&self, resource: Resource, hold: Hold, waiter: Waiter) -> Result<()> {
        let mut state = self.wait(self.state(), waiter, |state| match resource {
            Resource::Schema(table) | Resource::Rows(table) => state
                .table_holder(table, hold.spid)
                .or_else(|| state.other_writers(table, hold.spid).next().map(|writer| writer.spid)),
            _ => state.holder(&resource, hold.spid, hold.shared),
        })?;
        state.held.entry(resource).or_default().push(hold);
        Ok(())
    }

    /// Gives up one hold, if there is one.
    pub fn release(&self, resource: &Resource, spid: i32, outlives_transaction: bool) -> bool {
        let mut state = self.state();
        let Some(holds) = state.held.get_mut(resource) else { return false };
        let found =
            holds.iter().rposition(|hold| hold.spid == spid && hold.outlives_transaction == outlives_transaction);
        self.released.notify_all();
        found.map(|position| holds.remove(position)).is_some()
    }

    /// Frees what a transaction held, or everything that its session held.
    pub fn release_all(&self, state: &mut State, spid: i32, whole_session: bool) {
        state.held.retain(|_, holds| {
            holds.retain(|hold| hold.spid != spid || (hold.outlives_transaction && !whole_session));
            !holds.is_empty()
        });
        state.forget_writes(spid);
        state.waits.retain(|_, wait| wait.0 != spid);
        self.released.notify_all();
    }
}
