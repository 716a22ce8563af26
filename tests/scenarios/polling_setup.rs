//! `init` and `check` for tables without CDC.

use std::fs;

use support::{Kind, Running, Server, World, binary, numbers};

#[test]
fn init_proposes_the_best_kind_that_is_allowed_and_its_script_is_enough() {
    let world = World::without_cdc(Server::start(), Kind::DuckDb, "Latin1_General_CI_AS");
    world.sql(&format!(
        "CREATE TABLE dbo.Versioned (id int PRIMARY KEY, rv rowversion);
         CREATE TABLE dbo.Stamped (id int PRIMARY KEY, CreatedOn datetime NOT NULL, UpdatedOn datetime);
         CREATE TABLE dbo.Heap (a int);
         CREATE TABLE dbo.Events (id int IDENTITY PRIMARY KEY, a int); INSERT dbo.Events SELECT i FROM {}",
        numbers(100_001)
    ));
    let login = world.server.unique("reader");
    world.sql(&format!("CREATE LOGIN {login} WITH PASSWORD = N'{}'", world.server.password));
    let connection = world.server.connection_string(&world.database);
    let run = |arguments: &[&str]| {
        let mut command = std::process::Command::new(binary("wakeline"));
        command.args(arguments).current_dir(world.folder.path()).env("WAKELINE_PASSWORD", &world.server.password);
        Running::start(&mut command).finish().exits(0)
    };
    for (without, expected) in [
        ("cdc,change-tracking", ["rowversion", "window", "full", "key"]),
        ("cdc", ["change-tracking", "change-tracking", "full", "change-tracking"]),
    ] {
        let init = run(&[
            "init",
            "--connection",
            &connection,
            "--login",
            &login,
            "--without",
            without,
            "--apply",
            "--force",
            "--json",
        ]);
        let tables = ["Versioned", "Stamped", "Heap", "Events"].map(|name| init.table(&format!("dbo.{name}")));
        assert_eq!(tables.each_ref().map(|table| table["via"].as_str().unwrap()), expected);
        assert!(tables.iter().all(|table| table["why"].is_string()));
        run(&["check"]).never_says("CDC");
        assert_eq!(run(&["sync", "--json"]).table("dbo.Events")["loaded"], 100_001);
    }
    assert_eq!(world.sql("SELECT COUNT(*) FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1"), ["0"]);
    world.sql(&fs::read_to_string(world.path("wakeline.undo.sql")).unwrap());
    assert_eq!(world.sql("SELECT COUNT(*) FROM sys.change_tracking_databases WHERE database_id = DB_ID()"), ["0"]);
}

/// The stand-in has no such tables, so the question is turned round on its way.
#[test]
fn init_proposes_neither_cdc_nor_change_tracking_for_a_memory_optimized_table() {
    let world = World::new(Kind::DuckDb);
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY)");
    let proxy = world.proxy_source();
    let connection = world.config().split('\'').nth(1).unwrap().to_owned();
    let init = ["init", "--connection", &connection, "--password-env", "TEST_PASSWORD", "--force", "--json"];
    assert_eq!(world.run(&init).exits(0).table("dbo.T")["via"], "cdc");
    proxy.rewrite_once("is_memory_optimized = 1", "is_memory_optimized = 0");
    assert_eq!(world.run(&init).exits(0).table("dbo.T")["via"], "full");
}

#[test]
fn check_names_what_each_kind_lacks() {
    let world = World::for_polling(Kind::DuckDb, false);
    let cases = [
        ("via = 'change-tracking'", "ENABLE CHANGE_TRACKING"),
        ("via = 'rowversion'", "no column that via = \"rowversion\" can go by"),
        ("via = 'key'\ncursor = ['v']", "cannot go by a column of the type of v"),
        ("via = 'window'\ncursor = ['modifed']", "the nearest name is modified"),
        ("via = 'framed-log'", "run sql/framed_log.sql"),
    ];
    for (number, (entry, _)) in cases.iter().enumerate() {
        world.sql(&format!("CREATE TABLE dbo.T{number} (id int PRIMARY KEY, v varchar(9), modified datetime)"));
        world.configure(&format!("[[table]]\nname = 'T{number}'\n{entry}"));
    }
    world.polled_table("Logged", "framed-log", "");
    world.sql("ALTER TABLE dbo.Logged_log DROP COLUMN v");
    let check = world
        .run(&["check"])
        .exits(1)
        .says("ALLOW_SNAPSHOT_ISOLATION")
        .says("its log: source: Invalid column name 'v'");
    cases.iter().fold(check, |check, (_, words)| check.says(words));
    assert_eq!(world.sync_exits(3).alerts().len(), cases.len());
}

#[test]
fn a_key_that_does_not_go_with_the_via_is_refused() {
    for (entry, words) in [
        ("cursor = ['at']", "`cursor` does not go with via = \"cdc\""),
        ("via = 'window'", "needs its timestamp columns"),
        ("via = 'key'\ncursor = ['a', 'b']", "takes one column"),
        ("via = 'rowversion'\nevery = '1h'", "`every` does not go"),
        ("via = 'change_tracking'", "the nearest right name is `change-tracking`"),
    ] {
        let world = World::for_polling(Kind::DuckDb, false);
        world.configure(&format!("[[table]]\nname = 'T'\n{entry}"));
        world.run(&["sync"]).exits(2).says(words);
    }
}
