//! USE, and creating, changing, dropping, backing up and restoring databases.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Session;
use crate::error::Result;
use crate::storage::database::Live;
use crate::storage::locks::Resource;
use crate::storage::log::{Commit, Log};
use crate::storage::tracking::{Event, Tracking};
use crate::storage::{Database, MASTER, Table, same};
use crate::syntax::ast::{DatabaseAction, Expr};
use crate::types::value::new_guid;
use crate::types::{Collation, Kind};

pub struct Backup {
    database: Arc<Database>,
    tables: Vec<Table>,
    tracking: Tracking,
    position: u64,
    pending: VecDeque<Arc<Commit>>,
    rowversion: u64,
}

fn new_database_id() -> i32 {
    static NEXT: AtomicI32 = AtomicI32::new(5);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The same rows in another database, with an identity counter of their own.
fn copy(table: &Table, database: i32) -> Table {
    let last = *table.object.last_identity.lock().unwrap();
    table.redefined(|object| (object.database, object.last_identity) = (database, Mutex::new(last).into()))
}

impl Session {
    fn database_named(&self, name: &str) -> Result<Arc<Database>> {
        let context = self.context()?;
        let found = if name.is_empty() { Some(&context.database) } else { context.world.database(name) };
        found.cloned().ok_or_else(|| {
            error!(911, "Database '{name}' does not exist. Make sure that the name is entered correctly.")
        })
    }

    pub fn use_database(&mut self, name: &str) -> Result<()> {
        let (database, context) = (self.database_named(name)?, self.context()?);
        context.require_access(&database)?;
        if database.single_user && !self.server.others_in(database.id, self.status.spid).is_empty() {
            bail!(924, "Database '{name}' is already open and can only have one user at a time.");
        }
        self.status.database = database.id;
        if self.depth == 0 {
            self.out.database_changed(&database, &context.database.name);
            self.announce(true);
        }
        Ok(())
    }

    pub(super) fn administer(&mut self, name: &str, action: &DatabaseAction) -> Result<()> {
        self.require_sysadmin()?;
        self.require_no_transaction("A DATABASE")?;
        let existing = self.database_named(name);
        match action {
            DatabaseAction::Create(collation) => self.atomically(|session| {
                session.lock(Resource::Database(MASTER))?;
                session.transaction().refresh();
                if session.database_named(name).is_ok() {
                    bail!(1801, "Database '{name}' already exists. Choose a different database name.");
                }
                let database = Database::new(
                    new_database_id(),
                    name,
                    collation.as_deref().map_or(Ok(Collation::SERVER), Collation::named)?,
                );
                session.transaction().set_database(database.id, Some(database));
                Ok(())
            }),
            DatabaseAction::Drop { if_exists } => match existing {
                Ok(database) if database.is_system() => {
                    bail!(3708, "Cannot drop the database '{name}' because it is a system database.")
                }
                Ok(database) if !self.has_to_itself(&database)? || database.id == self.status.database => {
                    bail!(3702, "Cannot drop database \"{name}\" because it is currently in use.")
                }
                Ok(database) => self.replace_database(Some(&database), None),
                Err(_) if *if_exists => Ok(()),
                Err(_) => bail!(
                    3701,
                    "Cannot drop the database '{name}', because it does not exist or you do not have permission."
                ),
            },
            DatabaseAction::Backup(device) => self.back_up(&existing?, device),
            DatabaseAction::Restore { device, options } => self.restore(name, existing.ok(), device, options),
            change => {
                let database = existing?;
                if let DatabaseAction::Set { disconnect: true, .. } = change {
                    for spid in self.server.others_in(database.id, self.status.spid) {
                        self.server.kill(spid);
                    }
                    self.has_to_itself(&database)?;
                }
                self.atomically(|session| {
                    session.update_database(database.id, |database| alter(database, change))?;
                    if matches!(change, DatabaseAction::Collate(_)) {
                        session.follow_collation(database.id)
                    } else {
                        Ok(())
                    }
                })
            }
        }
    }

    fn follow_collation(&mut self, database: i32) -> Result<()> {
        let world = self.context()?.world;
        for table in world.tables(database) {
            self.lock(Resource::Schema(table.object.key()))?;
            self.put_table(table.redefined(|object| object.naming = world.databases[&database].naming()));
        }
        Ok(())
    }

    /// Gives sessions that are on their way out a moment to leave.
    fn has_to_itself(&self, database: &Database) -> Result<bool> {
        let until = Instant::now() + Duration::from_secs(3);
        while !self.server.others_in(database.id, self.status.spid).is_empty() {
            if Instant::now() > until {
                return Ok(false);
            }
            self.interrupt.check()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(true)
    }

    fn replace_database(&mut self, old: Option<&Database>, new: Option<(&Database, &Backup)>) -> Result<()> {
        let _capture_paused = old.map(|old| old.live.job.scanning.lock().unwrap());
        self.atomically(|session| {
            let transaction = session.transaction();
            if let Some(old) = old {
                let tables: Vec<_> = transaction.view().tables(old.id).map(|table| table.object.key()).collect();
                tables.into_iter().for_each(|id| transaction.set_table(id, None));
                transaction.set_database(old.id, None);
            }
            if let Some((database, backup)) = new {
                transaction.track(database.id, Event::Replaced(backup.tracking.clone()));
                transaction.set_database(database.id, Some(database.clone()));
                backup.tables.iter().for_each(|table| session.put_table(copy(table, database.id)));
            }
            Ok(())
        })
    }

    fn back_up(&mut self, database: &Arc<Database>, device: &Expr) -> Result<()> {
        let (device, live) = (self.evaluate_as(device, Kind::NVarChar)?.string(), &database.live);
        // With capture and commits both paused, the tables and the unread log agree.
        let _capture_paused = live.job.scanning.lock().unwrap();
        let world = self.server.store.committed.lock().unwrap();
        let backup = Backup {
            database: database.clone(),
            tables: world.tables(database.id).map(|table| copy(table, database.id)).collect(),
            tracking: world.tracking.get(&database.id).cloned().unwrap_or_default(),
            pending: live.log.pending.lock().unwrap().clone(),
            position: live.log.position.load(Ordering::Relaxed),
            rowversion: live.rowversion.load(Ordering::Relaxed),
        };
        self.server.backups.lock().unwrap().insert(device, backup.into());
        Ok(())
    }

    fn restore(
        &mut self,
        name: &str,
        existing: Option<Arc<Database>>,
        device: &Expr,
        options: &[String],
    ) -> Result<()> {
        let (device, has) = (self.evaluate_as(device, Kind::NVarChar)?.string(), |option: &str| {
            options.iter().any(|given| given == option)
        });
        let Some(backup) = self.server.backups.lock().unwrap().get(&device).cloned() else {
            bail!(
                3201,
                "Cannot open backup device '{device}'. Operating system error 2(The system cannot find the file \
                 specified.)."
            );
        };
        match &existing {
            _ if has("norecovery") || has("standby") => unsupported!("a restore without recovery"),
            Some(old) if old.id == self.status.database => {
                bail!(3102, "RESTORE cannot process database '{name}' because it is in use by this session.")
            }
            Some(old) if !self.has_to_itself(old)? => {
                bail!(3101, "Exclusive access could not be obtained because the database is in use.")
            }
            Some(old) if !has("replace") && !old.simple_recovery => bail!(
                3159,
                "The tail of the log for the database \"{name}\" has not been backed up. Use the WITH REPLACE clause \
                 to overwrite the contents of the log."
            ),
            _ => {}
        }
        let log = Log { position: backup.position.into(), pending: backup.pending.clone().into() };
        let database = Database {
            id: existing.as_ref().map_or_else(new_database_id, |old| old.id),
            name: name.into(),
            guid: existing.as_ref().map_or_else(new_guid, |old| old.guid.clone()),
            fork_guid: new_guid(),
            live: Live { log, rowversion: backup.rowversion.into(), ..Live::default() }.into(),
            ..Database::clone(&backup.database)
        };
        self.replace_database(existing.as_deref(), Some((&database, &backup)))?;
        if database.cdc_enabled && !has("keep_cdc") && !same(name, &backup.database.name) {
            let home = std::mem::replace(&mut self.status.database, database.id);
            let disabled = self.internal("EXEC sys.sp_cdc_disable_db", &[]);
            self.status.database = home;
            return disabled;
        }
        // The jobs belong to the server, so they survive only where the database was there before.
        if let Some(old) = existing.filter(|_| database.cdc_enabled) {
            database.live.job.take_over(&old.live.job, &self.server, &database);
        }
        Ok(())
    }
}

fn alter(database: &mut Database, change: &DatabaseAction) -> Result<()> {
    match change {
        DatabaseAction::Collate(name) => database.collation = Collation::named(name)?,
        DatabaseAction::MaxSize(limit) => database.max_bytes = *limit,
        DatabaseAction::Set { options, .. } => {
            for option in options {
                let setting = option.get(1).map_or("", String::as_str);
                match option[0].as_str() {
                    "allow_snapshot_isolation" => database.allows_snapshot = setting == "on",
                    "read_committed_snapshot" => database.read_committed_snapshot = setting == "on",
                    access @ ("read_only" | "read_write") => database.read_only = access == "read_only",
                    users @ ("single_user" | "multi_user") => database.single_user = users == "single_user",
                    "change_tracking" => {
                        database.tracks_changes = setting != "off";
                        if let [.., period, unit] = &option[..]
                            && let Ok(period) = period.parse()
                        {
                            database.retention = (
                                period,
                                match unit.as_str() {
                                    "minutes" => 1,
                                    "hours" => 2,
                                    _ => 3,
                                },
                            );
                        }
                    }
                    "recovery" => database.simple_recovery = setting == "simple",
                    "auto_close"
                    | "auto_shrink"
                    | "auto_create_statistics"
                    | "auto_update_statistics"
                    | "delayed_durability"
                    | "online" => {}
                    other => unsupported!("the database option {}", other.to_uppercase()),
                }
            }
        }
        _ => {}
    }
    Ok(())
}
