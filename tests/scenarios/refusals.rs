//! Each thing that can be wrong gets one clear message, its exit code, and harms nothing.

use std::fs;

use support::{Kind, World, in_every_target};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(a_table_that_is_not_ours_is_left_alone, a_key_that_is_not_unique_holds_its_table: clickhouse);

#[test]
fn a_wrong_config_names_the_line_and_the_remedy() {
    let world = World::new(Kind::DuckDb);
    let source = "[source]\nconnection = 'Server=127.0.0.1,1;Database=x;User Id=u;Password=hunter2'\n";
    for (config, message, remedy) in [
        (format!("{source}conections = 2"), "line 3: unknown field `conections`", "`connections`"),
        (format!("{source}[target]\nkind = 'mssqlserver'"), "line 4", "`sqlserver`"),
        (format!("{source}[target]\nconnection = 'Server=dw'"), "does not go with kind = \"duckdb\"", "set `kind`"),
        (format!("{source}[table]\nname = 'a'"), "line 3", "expected"),
        (format!("{source}[[table]]\nname = 'a.b.c'"), "line 4", "without the database"),
        (format!("{source}password_env = 'TEST_PASSWORD'"), "given twice", "remove it"),
        ("[source]\nconnection = \"Server=db\\SALES;Password=hunter2\"".into(), "line 2", "single quotes"),
        ("source = 'Server=a;Password=hunter2'".into(), "line 1", "a [source] section"),
        (
            "[source]\nconnection = 'Server=a;Database=b;User Id=c'\npassword_env = 'hunter2'".into(),
            "is not set",
            "its name",
        ),
        ("[source]\nconnection = 'Server=a;User Id=c;Password=hunter2'".into(), "no Database", "Database=Shop"),
    ] {
        fs::write(world.path("wrong.toml"), config).unwrap();
        world.run(&["sync", "--config", "wrong.toml"]).exits(2).says(message).says(remedy).never_says("hunter2");
    }
    world.run(&["sync", "--config", "absent.toml"]).exits(2).says("absent.toml");
    assert!(!world.path("warehouse.duckdb").exists());
}

#[test]
fn a_database_without_cdc_fails_the_run() {
    let world = World::new(Kind::DuckDb);
    world.run(&["sync"]).exits(1).says("no table that the config selects has CDC");
    world.sql("EXEC sys.sp_cdc_disable_db");
    world.run(&["sync"]).exits(1).says("not enabled on this database").says("sys.sp_cdc_enable_db");
}

#[test]
fn a_table_that_cannot_be_followed_holds_up_no_other() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.table("dbo.Heap", "a int, b int UNIQUE");
    world.table("dbo.Derived", "a int NOT NULL, b AS a * 2 PERSISTED NOT NULL PRIMARY KEY");
    world.sql("CREATE TABLE dbo.Untracked (id int PRIMARY KEY)");
    world.configure("[[table]]\nname = '*'\n[[table]]\nname = 'untracked'\n[[table]]\nname = 'Misspelt'");
    world.configure("[[table]]\nname = 'Other'\nexclude = ['vv']");
    let run = world.sync_exits(3);
    assert_eq!(
        run.alerts(),
        ["Derived", "Heap", "Misspelt", "Other", "Untracked"].map(|name| format!("held dbo.{name}"))
    );
    run.says("no usable key").says("no such table").says("the nearest name is v").says("sp_cdc_enable_table");
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}

fn a_table_that_is_not_ours_is_left_alone(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.warehouse.execute("CREATE TABLE dbo.orders (mine int); INSERT INTO dbo.orders VALUES (7)");
    let run = world.sync_exits(3).says("wakeline adopt dbo.Orders");
    assert_eq!(run.alerts(), ["held dbo.Orders"]);
    world.run(&["reload", "dbo.Orders"]).exits(3);
    assert_eq!(world.rows("SELECT * FROM dbo.orders"), ["7"]);
    assert_eq!(world.rows(OTHER), FIRST_ROWS);
}

fn a_key_that_is_not_unique_holds_its_table(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sql("UPDATE dbo.Orders SET v = 'a'; UPDATE dbo.Other SET v = NULL WHERE id = 2");
    world.configure("[[table]]\nname = 'dbo.*'\nkey = ['v']");
    world.sync_exits(3).says("the same key").says("NULL in the key column v");
    assert!(world.warehouse.try_rows(ORDERS).is_err());

    world.edit("key = ['v']", "");
    world.sync();
    assert_eq!(world.rows(ORDERS), ["1|a", "2|a", "3|a"]);
}

#[test]
fn removing_one_of_two_rows_with_a_key_does_not_lose_the_other() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sql("UPDATE dbo.Orders SET v = 'a' WHERE id = 2");
    world.configure("[[table]]\nname = 'Orders'\nkey = ['v']");
    world.sync_exits(3);
    world.sql("DELETE dbo.Orders WHERE id = 2");
    world.sync();
    assert_eq!(world.rows(ORDERS), ["1|a", "3|c"]);
}

#[test]
fn a_reload_gets_past_a_change_that_cannot_be_read() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.configure("[[table]]\nname = 'Orders'\nderive = { share = { sql = '6 / id', type = 'int' } }");
    world.sync();
    world.sql("INSERT dbo.Orders VALUES (0, 'z'); UPDATE dbo.Orders SET id = 6 WHERE id = 0");
    world.sync_exits(3).says("wakeline reload dbo.Orders");
    world.run(&["reload", "Orders"]).exits(0);
    assert_eq!(world.rows("SELECT id, share FROM dbo.Orders"), ["1|6", "2|3", "3|2", "6|1"]);
}

#[test]
fn names_that_differ_only_in_case_are_never_merged() {
    let world = World::on(support::Server::start(), Kind::DuckDb, "Latin1_General_CS_AS");
    world.table("dbo.T", "id int PRIMARY KEY");
    world.sql("CREATE TABLE dbo.t (id int PRIMARY KEY); INSERT dbo.T VALUES (1); INSERT dbo.t VALUES (2)");
    world.track("dbo.t", ", @capture_instance = N'lower'");
    world.table("dbo.Twins", "id int PRIMARY KEY, a int, A int");
    let run = world.sync_exits(3).says("would share the warehouse table").says("would share its name");
    assert_eq!(run.alerts().len(), 2);
    assert_eq!(world.rows("SELECT id FROM dbo.T"), ["1"]);
}
