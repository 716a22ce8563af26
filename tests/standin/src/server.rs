//! What all sessions share.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::exec::Backup;
use crate::storage::security::Login;
use crate::storage::transaction::Store;
use crate::storage::{Database, MASTER};
use crate::types::{Collation, Value};

pub const NAME: &str = "standin";
pub const ADMINISTRATOR: &str = "sa";

pub struct Server {
    pub store: Arc<Store>,
    /// Acts as SQL Server 2008 R2.
    pub legacy: bool,
    pub started: Instant,
    pub connections: Mutex<BTreeMap<i32, Connection>>,
    pub backups: Mutex<HashMap<String, Arc<Backup>>>,
    pub settings: Mutex<[Setting; 2]>,
    next_spid: AtomicI32,
    sql_log: Option<File>,
}

pub struct Connection {
    pub socket: TcpStream,
    pub login: String,
    pub application: String,
    pub host: String,
    pub since: Value,
    pub database: i32,
    pub transactions: i32,
    pub running: bool,
}

/// An option of `sp_configure`.
pub struct Setting {
    pub id: i32,
    pub name: &'static str,
    pub range: (i64, i64),
    pub configured: i64,
    pub in_use: i64,
}

impl Server {
    pub fn new(password: &str, legacy: bool, sql_log: Option<File>) -> Self {
        let store = Store::default();
        for (id, name) in (MASTER..).zip(["master", "tempdb", "model", "msdb"]) {
            let mut database = Database::new(id, name, Collation::SERVER);
            if id == MASTER {
                database.logins.push(Login {
                    name: ADMINISTRATOR.into(),
                    password: password.into(),
                    sysadmin: true,
                    ..Login::default()
                });
            }
            store.committed.lock().unwrap().databases.insert(id, database.into());
        }
        let setting = |id, name, range, value| Setting { id, name, range, configured: value, in_use: value };
        let settings = [
            setting(1536, "max text repl size (B)", (-1, i32::MAX.into()), 65_536),
            setting(518, "show advanced options", (0, 1), 0),
        ];
        Self {
            store: store.into(),
            legacy,
            started: Instant::now(),
            connections: Mutex::default(),
            backups: Mutex::default(),
            settings: settings.into(),
            next_spid: 0.into(),
            sql_log,
        }
    }

    pub fn version(&self) -> [u16; 4] {
        if self.legacy { [10, 50, 6560, 0] } else { [17, 0, 1000, 7] }
    }

    pub fn banner(&self) -> String {
        let version = self.version().map(|part| part.to_string()).join(".");
        format!(
            "Microsoft SQL Server {} - {version} (X64)\n\tDeveloper Edition (64-bit), as modelled by a stand-in",
            if self.legacy { "2008 R2 (SP3)" } else { "2025 (RTM)" }
        )
    }

    /// The largest value that may be written to a captured column.
    pub fn max_replicated_bytes(&self) -> usize {
        usize::try_from(self.settings.lock().unwrap()[0].in_use).unwrap_or(usize::MAX)
    }

    /// From 51, as for user sessions, to the most that `@@SPID` holds.
    pub fn new_spid(&self) -> i32 {
        let connections = self.connections.lock().unwrap();
        let mut candidates = std::iter::repeat_with(|| 51 + self.next_spid.fetch_add(1, Ordering::Relaxed) % 32_000);
        candidates.find(|spid| !connections.contains_key(spid)).unwrap_or_default()
    }

    pub fn others_in(&self, database: i32, spid: i32) -> Vec<i32> {
        let connections = self.connections.lock().unwrap();
        connections
            .iter()
            .filter(|(other, connection)| **other != spid && connection.database == database)
            .map(|(other, _)| *other)
            .collect()
    }

    /// The session notices that its socket is closed, and rolls back.
    pub fn kill(&self, spid: i32) -> bool {
        self.connections
            .lock()
            .unwrap()
            .get(&spid)
            .is_some_and(|connection| connection.socket.shutdown(Shutdown::Both).is_ok())
    }

    pub fn log(&self, sql: &str, application: &str) {
        let Some(mut file) = self.sql_log.as_ref() else { return };
        let line =
            format!("{{\"sql\":{},\"app\":{}}}\n", serde_json::Value::from(sql), serde_json::Value::from(application));
        if let Err(error) = file.write_all(line.as_bytes()) {
            eprintln!("cannot write the SQL log: {error}");
        }
    }
}
