//! A new user's first week, with nothing but what `init` wrote. `--nocapture` shows all that the user reads.

use std::fs;

use support::{Kind, Server, World};

use crate::ORDERS;

#[test]
fn from_init_to_repair() {
    let world = World::without_cdc(Server::start(), Kind::DuckDb, "SQL_Latin1_General_CP1_CI_AS");
    let wakeline = |arguments: &[&str], code| {
        let run = world.run(&[arguments, &["--config", "shop.toml"]].concat());
        println!("$ wakeline {}\n{}{}", arguments.join(" "), run.stdout, run.stderr);
        run.exits(code)
    };
    let sync = |code| {
        world.source.wait_for_capture();
        wakeline(&["sync"], code)
    };
    world
        .sql("CREATE TABLE dbo.Orders (id int PRIMARY KEY, v varchar(9)); INSERT dbo.Orders VALUES (1, 'a'), (2, 'b')");
    let connection = world.server.connection_string(&world.database);
    wakeline(&["init", "--connection", &connection, "--password-env", "TEST_PASSWORD"], 0).says("shop.setup.sql");
    wakeline(&["check"], 1).says("sp_cdc_enable_db");
    world.sql(&fs::read_to_string(world.path("shop.setup.sql")).unwrap());
    world.source.wait_for_capture();
    wakeline(&["check"], 0);
    sync(0);
    world.sql("UPDATE dbo.Orders SET v = 'B' WHERE id = 2");
    assert_eq!(sync(0).stdout, "", "a scheduled run is silent");
    assert_eq!(world.rows(ORDERS), ["1|a", "2|B"]);

    world.sql("ALTER TABLE dbo.Orders ADD n int NOT NULL DEFAULT 7");
    let told = sync(0).says("sp_cdc_enable_table").stderr;
    let remedy = &told[told.find("EXEC sys.sp_cdc_enable_table").unwrap()..];
    world.sql(remedy.split_once(';').unwrap().0);
    sync(0);
    assert_eq!(world.rows("SELECT * FROM dbo.Orders"), ["1|a|7", "2|B|7"]);

    world.stop_capture();
    world.sql("DELETE dbo.Orders WHERE id = 1");
    let config = fs::read_to_string(world.path("shop.toml")).unwrap();
    fs::write(world.path("shop.toml"), config.replace("\n[alerts]\n", "\n[alerts]\nstalled_after = '1s'\n")).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    wakeline(&["sync"], 3).says("capture_stalled");
    fs::write(world.path("shop.toml"), config).unwrap();
    world.start_capture();
    sync(0);
    assert_eq!(world.rows(ORDERS), ["2|B"]);

    world.sql("INSERT dbo.Orders (id, v) VALUES (3, 'lost')");
    world.source.wait_for_capture();
    world.sql("INSERT dbo.Orders (id, v) VALUES (4, 'd')");
    world.source.wait_for_capture();
    for instance in world.sql("SELECT capture_instance FROM cdc.change_tables") {
        world.sql(&World::cleanup(&instance));
    }
    sync(3).says("gap");
    assert_eq!(world.rows(ORDERS), ["2|B", "3|lost", "4|d"]);

    world.warehouse.update("dbo.Orders", "v = 'wrong'", "id = 4");
    wakeline(&["reconcile"], 3).says("--repair");
    wakeline(&["reconcile", "--repair"], 0);
    sync(0);
    wakeline(&["status"], 0).says("live");
    assert_eq!(world.rows(ORDERS), ["2|B", "3|lost", "4|d"]);
}
