//! One warehouse, with a config of its own, so that several can be filled from one source.

use std::{fs, process::Command};

use clap::ValueEnum;
use support::{Kind, Server, Warehouse, World};

use crate::{
    measure::{Cost, measure},
    tables::FINGERPRINT,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Target {
    Duckdb,
    Postgres,
    Sqlserver,
    Clickhouse,
    Kafka,
}

impl Target {
    pub fn kind(self) -> Kind {
        match self {
            Self::Duckdb => Kind::DuckDb,
            Self::Postgres => Kind::Postgres,
            Self::Sqlserver => Kind::SqlServer,
            Self::Clickhouse => Kind::ClickHouse,
            Self::Kafka => Kind::Kafka,
        }
    }
}

pub struct Lane {
    pub warehouse: Warehouse,
    pub folder: tempfile::TempDir,
    live_rows: &'static str,
    _server: Option<Server>,
}

impl Lane {
    pub fn new(world: &World, target: Target, mode: &str) -> Self {
        Self::with_entry(world, target, mode, "[[table]]\nname = 'T'\n")
    }

    pub fn with_entry(world: &World, target: Target, mode: &str, entry: &str) -> Self {
        let (folder, server) = (tempfile::tempdir().unwrap(), (target == Target::Sqlserver).then(Server::start));
        let (warehouse, section) =
            Warehouse::create(target.kind(), server.as_ref().unwrap_or(&world.server), folder.path());
        let config = format!("{}\n{section}\n{entry}mode = '{mode}'\n", world.config());
        fs::write(folder.path().join("wakeline.toml"), config).unwrap();
        let live_rows = match mode {
            "audit" => "_wl_op <> 'D'",
            "history" => "_wl_valid_to IS NULL",
            _ => "1 = 1",
        };
        Self { warehouse, folder, live_rows, _server: server }
    }

    /// Afterwards the warehouse must have the `expected` fingerprint.
    pub fn time(&self, mut command: Command, expected: &[String]) -> Cost {
        command.current_dir(self.folder.path());
        let cost = measure(command);
        assert_eq!(self.warehouse.try_rows(&format!("{FINGERPRINT} WHERE {}", self.live_rows)).unwrap(), expected);
        cost
    }
}
