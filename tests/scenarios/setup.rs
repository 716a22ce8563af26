//! `init` and `check`.

use std::fs;

use serde_json::Value;
use support::{Kind, Run, World, in_every_target};

in_every_target!(check_passes_where_all_is_well_and_changes_nothing: clickhouse kafka);

/// A database as a DBA has it before Wakeline: no CDC, and a login with no rights.
fn untouched() -> (World, String) {
    let world = World::new(Kind::DuckDb);
    let login = world.server.unique("etl");
    world.sql("EXEC sys.sp_cdc_disable_db");
    world.sql(&format!("CREATE LOGIN {login} WITH PASSWORD = N'{}'", world.server.password));
    world.sql(
        "CREATE TABLE dbo.Orders (id int PRIMARY KEY, note nvarchar(max)); CREATE TABLE dbo.[It's] (a int, b int, PRIMARY KEY (a, b)); \
         CREATE TABLE dbo.Heap (a int); CREATE TABLE dbo.tmp_1 (id int PRIMARY KEY); INSERT dbo.Orders VALUES (1, N'a')",
    );
    (world, login)
}

fn with_config(world: &World, arguments: &[&str]) -> Run {
    world.run(&[arguments, &["--config", "shop.toml"]].concat())
}

#[test]
fn init_takes_a_database_from_nothing_to_synced_and_back() {
    let (world, login) = untouched();
    let connection = format!("{};Password={}", world.server.connection_string(&world.database), world.server.password);
    let init = [
        "init",
        "--connection",
        &connection,
        "--password-env",
        "TEST_PASSWORD",
        "--exclude",
        "tmp_*",
        "--login",
        &login,
    ];
    let tracked = || world.sql("SELECT name FROM sys.tables WHERE is_tracked_by_cdc = 1");
    let run = with_config(&world, &init).exits(0).says("TRUNCATE TABLE fails").says("max text repl size");
    run.says("it is small, and has no key").says("a, b").never_says("tmp_1");
    let config = fs::read_to_string(world.path("shop.toml")).unwrap();
    assert!(config.contains(&format!("User Id={login}")) && !config.contains(&world.server.password), "{config}");
    assert!(tracked().is_empty(), "nothing is run unless asked");
    with_config(&world, &init).exits(2).says("--force");

    with_config(&world, &[&init[..], &["--force", "--apply"]].concat()).exits(0);
    world.sql(&fs::read_to_string(world.path("shop.setup.sql")).unwrap());
    assert_eq!(tracked(), ["It's", "Orders"]);
    world.source.wait_for_capture();
    with_config(&world, &["check"])
        .exits(0)
        .says("unknown  Agent")
        .says("unknown  retention")
        .says("3 can be followed");
    world.sql("INSERT dbo.Orders VALUES (2, REPLICATE(CONVERT(nvarchar(max), N'x'), 70000))");
    with_config(&world, &["sync"]).exits(0);
    assert_eq!(world.rows("SELECT id FROM dbo.Orders"), ["1", "2"]);
    assert_eq!(with_config(&world, &["status", "--json"]).json()["retention_seconds"], 7 * 86_400);
    assert!(world.sql("EXEC sys.sp_cdc_help_jobs").iter().any(|job| job.contains("|10080|")));

    world.sql(&fs::read_to_string(world.path("shop.undo.sql")).unwrap());
    let left = "SELECT name FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1 \
                UNION ALL SELECT name COLLATE DATABASE_DEFAULT FROM sys.database_principals WHERE name = 'wakeline_reader'";
    assert!(world.sql(left).is_empty());
}

#[test]
fn init_grants_to_the_user_that_a_login_already_has() {
    let (world, login) = untouched();
    world.sql(&format!("CREATE USER [Night's] FOR LOGIN {login}"));
    let connection = world.server.connection_string(&world.database);
    let init = ["init", "--connection", &connection, "--password-env", "TEST_PASSWORD", "--login", &login, "--apply"];
    with_config(&world, &init).exits(0);
    with_config(&world, &["sync"]).exits(0);
    assert_eq!(world.rows("SELECT id FROM dbo.Orders"), ["1"]);
}

#[test]
fn init_without_a_terminal_asks_for_flags() {
    let (world, _) = untouched();
    with_config(&world, &["init"]).exits(2).says("--connection");
    let connection = world.server.connection_string(&world.database);
    with_config(&world, &["init", "--connection", &connection]).exits(2).says("WAKELINE_PASSWORD");
    let misspelt = ["init", "--connection", &connection, "--password-env", "TEST_PASSWORD", "--table", "Ordres"];
    with_config(&world, &misspelt).exits(2).says("dbo.Ordres matches none");
    assert!(!world.path("shop.toml").exists());
}

fn with_status<'a>(checks: &'a Value, status: &str) -> Vec<&'a str> {
    let items = checks["checks"].as_array().unwrap().iter().filter(|item| item["status"] == status);
    items.map(|item| item["subject"].as_str().unwrap()).collect()
}

#[test]
fn check_reports_everything_that_is_unmet_at_once() {
    let (world, _) = untouched();
    world.configure("[target]\npath = 'absent/warehouse.duckdb'");
    world.configure("[[table]]\nname = 'Orders'\n[[table]]\nname = 'Heap'\n[[table]]\nname = 'Misspelt'");
    let run = world
        .run(&["check", "--json"])
        .exits(1)
        .says("sp_cdc_enable_db")
        .says("sp_cdc_enable_table")
        .says("no usable key");
    assert_eq!(
        with_status(&run.json(), "failed"),
        ["CDC", "dbo.Heap", "dbo.Heap", "dbo.Misspelt", "dbo.Orders", "warehouse"]
    );
}

fn check_passes_where_all_is_well_and_changes_nothing(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.table("dbo.Codes", "code varchar(9) PRIMARY KEY");
    world.source.wait_for_capture();
    let run = world.run(&["check", "--json"]).exits(0);
    let run = if kind == Kind::Kafka { run } else { run.says("text keys").says("dbo.Codes") };
    // Kafka's brokers do not tell a user its rights.
    assert_eq!(with_status(&run.json(), "unknown").len(), usize::from(kind == Kind::Kafka));
    assert!(world.warehouse.try_rows("SELECT * FROM wakeline.tables").is_err());
}

#[test]
fn check_tells_of_a_warehouse_without_snapshots_or_rights() {
    let world = World::with_two_tables(Kind::SqlServer);
    let (name, login) = (world.rows("SELECT DB_NAME()").remove(0), world.server.unique("writer"));
    world.warehouse.execute(&format!("ALTER DATABASE [{name}] SET ALLOW_SNAPSHOT_ISOLATION OFF"));
    world.warehouse.execute(&format!(
        "CREATE LOGIN {login} WITH PASSWORD = N'{}'; CREATE USER {login} FOR LOGIN {login}",
        world.server.password
    ));
    world.edit(&format!("User Id={}", world.server.user), &format!("User Id={login}"));
    world.run(&["check"]).exits(1).says("ALLOW_SNAPSHOT_ISOLATION ON").says("db_ddladmin");
}

#[test]
fn a_config_saved_by_notepad_works() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.configure("# Заказы\n[[table]]\nname = '[DBO].[orders]'");
    let text = format!("\u{feff}{}", world.config().replace('\n', "\r\n"));
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        fs::write(world.path("shop.toml"), bytes).unwrap();
        assert_eq!(with_config(&world, &["sync", "--json"]).exits(0).table("dbo.Orders")["state"], "live");
    }
}

#[test]
fn completions_name_the_commands() {
    let world = World::new(Kind::DuckDb);
    for shell in ["bash", "powershell"] {
        world.run(&["completions", shell]).exits(0).says("reconcile").says("--dry-run");
    }
}
