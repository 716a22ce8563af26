//! What is excluded stays out, and no password, constant or row's value reaches a message or the state.

use std::fs;

use support::{Kind, World, in_every_target};

in_every_target!(
    a_mirror_is_emptied_of_a_column_that_is_excluded_later: clickhouse,
    an_alert_stands_while_the_past_has_excluded_values,
    a_refused_row_is_named_without_its_values,
    the_state_keeps_no_salt: clickhouse,
);

const SSN: &str = "078-05-1120";

fn customers(kind: Kind) -> World {
    let world = World::new(kind);
    world.table("dbo.Customer", "id int PRIMARY KEY, email varchar(40), ssn varchar(11)");
    world.sql(&format!("INSERT dbo.Customer VALUES (1, 'ann@example.com', '{SSN}'), (2, 'bob@example.com', '{SSN}')"));
    world
}

fn has_ssn(world: &World, table: &str) -> bool {
    world.rows(&format!("SELECT * FROM {table}")).concat().contains(SSN)
}

#[test]
fn an_exclusion_from_any_entry_holds() {
    let world = customers(Kind::DuckDb);
    world.configure("[[table]]\nname = 'dbo.C*'\nexclude = ['SSN']");
    world.sync();
    world.configure("[[table]]\nname = 'dbo.Customer'\nwhere = 'id > 0'");
    world.sync();
    assert!(!has_ssn(&world, "dbo.Customer"));
    world.configure("include = ['email', 'ssn']");
    world.sync();
    assert!(has_ssn(&world, "dbo.Customer"));
}

#[test]
fn an_exclusion_outlasts_a_rename_of_its_table() {
    let world = customers(Kind::DuckDb);
    world.configure("[[table]]\nname = 'dbo.*'\n[[table]]\nname = 'dbo.Cu*'\nexclude = ['ssn']");
    world.sync();
    world.sql("EXEC sp_rename 'dbo.Customer', 'Client'");
    world.sync_exits(3).says("was left out before a rename");
    assert!(world.warehouse.try_rows("SELECT * FROM dbo.Client").is_err());
}

fn a_mirror_is_emptied_of_a_column_that_is_excluded_later(kind: Kind) {
    let world = customers(kind);
    world.configure("[[table]]\nname = 'Customer'");
    world.sync();
    world.configure("exclude = ['ssn']");
    world.sync();
    assert_eq!(world.rows("SELECT id, ssn FROM dbo.Customer"), ["1|NULL", "2|NULL"]);
    world.edit("exclude = ['ssn']", "");
    world.sync();
    assert!(has_ssn(&world, "dbo.Customer"));
}

fn an_alert_stands_while_the_past_has_excluded_values(kind: Kind) {
    let world = customers(kind);
    world.configure("[[table]]\nname = 'Customer'\nmode = 'audit'");
    world.sync();
    world.warehouse.update("dbo.Customer", "email = 'wrong'", "id = 1");
    let repair = world.run(&["reconcile", "--repair", "--json"]).exits(0).table("dbo.Customer");
    world.configure("exclude = ['ssn']");
    world.sync_exits(3);
    let run = world.sync_exits(3);
    assert_eq!(run.alerts(), ["exposed dbo.Customer"]);
    world.run(&["status"]).exits(3).says("exposed");
    world.configure("where = 'typo = 1'");
    world.warehouse.execute(run.json()["alerts"][0]["remedy"].as_str().unwrap());
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Customer"]);
    world.edit("where = 'typo = 1'", "");
    world.sync();
    assert!(!has_ssn(&world, "dbo.Customer") && !has_ssn(&world, repair["saved_in"].as_str().unwrap()));
}

#[test]
fn a_table_under_an_earlier_name_is_searched_too() {
    let world = customers(Kind::DuckDb);
    world.configure("[[table]]\nname = 'Customer'");
    world.sync();
    world.configure("target_table = 'Client'\nexclude = ['ssn']");
    world.sync_exits(3).says(r#"UPDATE \"dbo\".\"Customer\" SET"#);
}

#[test]
fn kafka_names_the_topic_that_has_excluded_values() {
    let world = customers(Kind::Kafka);
    world.configure("[[table]]\nname = 'Customer'");
    world.sync();
    world.configure("exclude = ['ssn']");
    world.sync_exits(3).says("Delete the topic");
}

#[test]
fn clickhouse_keeps_only_the_key_of_a_deleted_row() {
    let world = customers(Kind::ClickHouse);
    world.sync();
    world.sql("DELETE dbo.Customer");
    world.sync();
    let storage = format!("dbo.{}", world.rows("SHOW TABLES FROM dbo LIKE '_wl_rows_%'")[0]);
    world.warehouse.execute(&format!("OPTIMIZE TABLE {storage} FINAL"));
    assert!(!has_ssn(&world, &storage));
}

fn a_refused_row_is_named_without_its_values(kind: Kind) {
    let world = customers(kind);
    world.sync();
    world.warehouse.execute("CREATE UNIQUE INDEX one_email ON dbo.Customer (email)");
    world.sql("UPDATE dbo.Customer SET email = 'ann@example.com'");
    world.source.wait_for_capture();
    world.run(&["sync", "-vv"]).exits(3).says("email").never_says("ann@");
    assert!(!fs::read_to_string(world.path("wakeline.status.json")).unwrap().contains("ann@"));
    assert!(!world.rows("SELECT * FROM wakeline.tables").concat().contains("ann@"));
}

#[test]
fn a_value_that_the_source_cannot_convert_is_not_quoted() {
    let world = customers(Kind::DuckDb);
    world.configure("[[table]]\nname = 'Customer'\nderive = { n = { sql = 'email', type = 'int' } }");
    world.sync_exits(3).says("Conversion failed").never_says("@example");
}

#[test]
fn what_a_trigger_says_of_a_row_is_not_quoted() {
    let world = customers(Kind::Postgres);
    world.sync();
    world.warehouse.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', NEW.ssn USING ERRCODE = '23514'; END $$; \
         CREATE TRIGGER refuse BEFORE UPDATE ON dbo.customer FOR EACH ROW EXECUTE FUNCTION refuse()",
    );
    world.sql("UPDATE dbo.Customer SET email = NULL");
    world.sync_exits(3).says("a trigger").never_says(SSN);
}

fn the_state_keeps_no_salt(kind: Kind) {
    let world = customers(kind);
    world.configure(
        "[[table]]\nname = 'Customer'\nderive = { tag = { sql = \"LEN('pepper' + email)\", type = 'int' } }",
    );
    world.run(&["sync", "-vv"]).exits(0).never_says("pepper");
    assert!(!world.rows("SELECT * FROM wakeline.tables").concat().contains("pepper"));
    world.edit("pepper", "salt");
    world.sync();
    assert_eq!(world.rows("SELECT tag FROM dbo.Customer"), ["19", "19"]);
}

#[test]
fn a_mistyped_connection_string_shows_no_password() {
    let world = World::with_two_tables(Kind::DuckDb);
    let source = |connection: &str| format!("[source]\nconnection = \"{connection}\"\n");
    let with_target =
        |connection: &str| format!("{}\n[target]\nkind = 'postgres'\nconnection = \"{connection}\"\n", world.config());
    for config in [
        source("Server=127.0.0.1,1;Database=x;User Id=sa Password=hunter2"),
        source("Server=127.0.0.1,1;Database=x,Password=hunter2;User Id=sa;Pwd=x"),
        source("Server=sa:hunter2@127.0.0.1,1;Database=x;User Id=sa;Pwd=x"),
        source("Server=127.0.0.1,1;Database=x;User Id=sa;Password=a;hunter2=b"),
        with_target("host=127.0.0.1 port=1 user=u dbname=dw;password=hunter2"),
        with_target("host=127.0.0.1;port=1;user=u;password=hunter2"),
        with_target("postgres://u:hunter2/x@127.0.0.1:1/dw"),
        with_target("postgres://u@127.0.0.1:1/dw&password=hunter2"),
    ] {
        fs::write(world.path("typo.toml"), &config).unwrap();
        let run = world.run(&["check", "--config", "typo.toml", "-vv"]).never_says("hunter2");
        assert_ne!(run.code, Some(0), "{config}");
    }
}

#[test]
fn a_name_with_escape_codes_stays_text() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.[a\u{1b}[2Jb]", "id int PRIMARY KEY");
    world.table("dbo.[c\u{1b}[2Jd]", "id int");
    for command in [&["sync", "-v"][..], &["status"], &["reconcile"], &["check"]] {
        world.run(command).says("[2J").never_says("\u{1b}");
    }
}

#[cfg(unix)]
#[test]
fn files_are_closed_to_other_users_and_a_killed_run_leaves_no_rows_behind() {
    use std::os::unix::fs::PermissionsExt;

    use support::{Running, Then, wait_until};

    let (world, temporary) = (customers(Kind::DuckDb), tempfile::tempdir().unwrap());
    let (proxy, mode) =
        (world.proxy_source(), |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777);
    let start = || Running::start(world.command(&["sync", "--metrics-file", "m.prom"]).env("TMPDIR", temporary.path()));
    let left = || Vec::from_iter(fs::read_dir(&temporary).unwrap().map(|entry| mode(&entry.unwrap().path())));
    proxy.before("FROM [dbo].[Customer]", 0, || Then::Stall);
    let running = start();
    wait_until("the load stands still", || proxy.acted() == 1);
    running.kill();
    assert_eq!(left(), [0o700]);
    start().finish().exits(0);
    assert_eq!(left(), [0; 0]);
    assert_eq!(["warehouse.duckdb", "wakeline.status.json", "m.prom"].map(|name| mode(&world.path(name))), [0o600; 3]);

    fs::set_permissions(world.path("m.prom"), PermissionsExt::from_mode(0o644)).unwrap();
    start().finish().exits(0);
    assert_eq!(mode(&world.path("m.prom")), 0o644, "its reader has been let in");
}
