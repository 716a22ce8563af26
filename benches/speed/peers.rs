//! What users would run instead. They are given loopback addresses only.

use std::{env, fs, path::PathBuf, process::Command};

use support::{Warehouse, World};

use crate::{
    lane::{Lane, Target},
    measure::{Cost, measure},
};

fn python() -> PathBuf {
    env::var_os("WAKELINE_BENCH_PYTHON").expect("scripts/bench sets WAKELINE_BENCH_PYTHON").into()
}

/// Writes Parquet files, and applies nothing.
pub struct Rivet(tempfile::TempDir);

impl Rivet {
    /// Its first run for changes only finds its place.
    pub fn new(world: &World) -> Self {
        let (rivet, server) = (Self(tempfile::tempdir().unwrap()), &world.server);
        let url = format!(
            "sqlserver://{}:{}@{}:{}/{}",
            server.user, server.password, server.host, server.port, world.database
        );
        let changes = ", cdc: {capture_instance: dbo_T, checkpoint: ./checkpoint, until_current: true}";
        for (mode, more) in [("full", ""), ("cdc", changes)] {
            let config = format!(
                "source: {{type: mssql, url: '{url}', tls: {{accept_invalid_certs: true}}}}\nexports:\n\
                 - {{name: {mode}, mode: {mode}, table: dbo.T, format: parquet, destination: {{type: local, path: ./{mode}}}{more}}}\n"
            );
            fs::write(rivet.0.path().join(format!("{mode}.yaml")), config).unwrap();
        }
        measure(rivet.command("cdc"));
        rivet
    }

    fn command(&self, mode: &str) -> Command {
        let mut command = Command::new(python().with_file_name("rivet"));
        command.args(["--no-notify", "run", "--config", &format!("{mode}.yaml")]).current_dir(self.0.path());
        command.env("DO_NOT_TRACK", "1").stderr(fs::File::create(self.0.path().join("log")).unwrap());
        command
    }

    pub fn time(&self, mode: &str, rows: u64) -> Cost {
        let cost = measure(self.command(mode));
        let files = self.0.path().join(mode).join("*.parquet");
        let count = "SELECT COUNT(*) FROM read_parquet(?)";
        let written: u64 =
            duckdb::Connection::open_in_memory().unwrap().query_row(count, [files.to_str()], |row| row.get(0)).unwrap();
        assert_eq!(written, rows, "rivet's {mode}");
        cost
    }
}

pub fn arrow_script(world: &World, expected: &[String]) -> Cost {
    let server = &world.server;
    let connection = format!(
        "Server={},{};Database={};UID={};TrustServerCertificate=yes",
        server.host, server.port, world.database, server.user
    );
    let mut command = Command::new(python());
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/arrow_to_duckdb.py"))
        .arg(connection)
        .env("TEST_PASSWORD", &server.password);
    Lane::new(world, Target::Duckdb, "mirror").time(command, expected)
}

fn psql(lane: &Lane, lines: &[&str]) -> Command {
    let Warehouse::Postgres(postgres) = &lane.warehouse else { panic!("psql needs PostgreSQL") };
    let mut command = postgres.psql();
    command.args(lines.iter().flat_map(|line| ["-c", line])).current_dir(lane.folder.path());
    command
}

/// The least that any tool must spend: COPY and MERGE of the changes, already folded and in files. `behind` has not
/// had them yet, and `caught_up` has.
pub fn copy_and_merge(behind: &Lane, caught_up: &Lane, rows: u64, has_deletes: bool, expected: &[String]) -> Cost {
    let upserts = behind.folder.path().join("upserts");
    let export = format!(
        "\\copy (SELECT * FROM dbo.t WHERE n > {rows} OR qty <> n % 10) TO '{}' (FORMAT binary)",
        upserts.display()
    );
    measure(psql(caught_up, &[&export]));
    measure(psql(
        behind,
        &[&format!("\\copy (SELECT id FROM dbo.t WHERE n % 10 = 1 AND {has_deletes}) TO deletes (FORMAT binary)")],
    ));
    let columns = "SELECT column_name FROM information_schema.columns WHERE table_name = 't' AND column_name <> 'id'";
    let columns = behind.warehouse.try_rows(columns).unwrap();
    let list = |item: fn(&String) -> String| columns.iter().map(item).collect::<Vec<_>>().join(", ");
    let merge = format!(
        "MERGE INTO dbo.t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET {} WHEN NOT MATCHED THEN INSERT (id, {}) VALUES (s.id, {})",
        list(|name| format!("{name} = s.{name}")),
        list(String::clone),
        list(|name| format!("s.{name}"))
    );
    let lines = [
        "BEGIN; CREATE TEMP TABLE s (LIKE dbo.t); CREATE TEMP TABLE d AS SELECT id FROM dbo.t LIMIT 0",
        "\\copy s FROM upserts (FORMAT binary)",
        "\\copy d FROM deletes (FORMAT binary)",
        "ANALYZE s (id), d; DELETE FROM dbo.t USING d WHERE t.id = d.id",
        &merge,
        "COMMIT",
    ];
    behind.time(psql(behind, &lines), expected)
}
