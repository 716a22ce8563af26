//! Polls that meet locks, broken connections, loads and a slow target.

use support::{Kafka, Kind, Server, Then, World, numbers};

use crate::{faults::kill_before, loads::COPY};

#[test]
fn a_locked_table_is_held_and_the_others_are_polled() {
    let world = World::without_cdc(Server::start(), Kind::DuckDb, "Latin1_General_CI_AS");
    let [locked, free] = ["Locked", "Free"].map(|name| world.polled_table(name, "key", ""));
    world.sync();
    let writer = world.server.connect(&world.database);
    writer.execute("BEGIN TRAN; INSERT dbo.Locked WITH (TABLOCKX) (id, v) VALUES (1, 10)");
    world.sql(&free.insert("VALUES (2, 20)"));
    assert_eq!(world.sync_exits(3).says("an open transaction").alerts(), ["held dbo.Locked"]);
    writer.execute("COMMIT");
    assert_eq!(free.rows(&world), ["2|20"]);
    world.sync();
    assert_eq!(locked.rows(&world), ["1|10"]);
}

#[test]
fn a_lock_that_ends_while_its_table_is_sought_holds_nothing() {
    let world = World::without_cdc(Server::start(), Kind::DuckDb, "Latin1_General_CI_AS");
    let table = world.polled_table("T", "key", "");
    world.sync();
    let (writer, proxy) = (world.server.connect(&world.database), world.proxy_source());
    writer.execute("BEGIN TRAN; INSERT dbo.T WITH (TABLOCKX) (id, v) VALUES (1, 10)");
    proxy.before("SET LOCK_TIMEOUT 15000", 1, move || {
        writer.execute("COMMIT");
        Then::Continue
    });
    world.sync();
    assert_eq!(table.rows(&world), ["1|10"]);
}

#[test]
fn a_whole_copy_whose_commit_was_cut_is_made_again() {
    let world = World::for_polling(Kind::Postgres, true);
    let table = world.polled_table("T", "full", "");
    world.sync();
    world.sql(&table.insert("VALUES (1, 10)"));
    let proxy = world.proxy_target();
    proxy.before("COMMIT;", 0, || Then::Cut);
    world.sync().says("trying again");
    assert_eq!(table.rows(&world), ["1|10"]);
}

#[test]
fn a_key_that_changes_its_spelling_during_a_load_holds_nothing() {
    let world = World::for_polling(Kind::SqlServer, true);
    world.sql("CREATE TABLE dbo.T (k varchar(9) PRIMARY KEY, id int, rv rowversion)");
    world.sql(&format!("INSERT dbo.T (k) SELECT 'key' + CONVERT(varchar(3), i) FROM {}", numbers(100)));
    world.set("range_rows = 10");
    world.configure("[[table]]\nname = 'T'\nvia = 'rowversion'");
    let proxy = world.proxy_source();
    for spelling in ["Key1", "KEY1"] {
        kill_before(&world, &proxy, COPY, 3, &["sync"]);
        world.sql(&format!("UPDATE dbo.T SET k = '{spelling}' WHERE k = 'key1'"));
    }
    world.sync();
    assert_eq!(world.rows("SELECT k FROM dbo.T WHERE k = 'key1'"), ["KEY1"]);
}

#[test]
fn a_poll_that_is_too_slow_for_kafka_goes_page_by_page() {
    let mut world = World::for_polling(Kind::DuckDb, true);
    world.move_to_kafka(Kafka::own(tempfile::tempdir().unwrap(), &["--bytes-per-second", "100000"]));
    world.set("range_rows = 1000");
    world.configure("transaction_timeout = '5s'\n[[table]]\nname = 'T'\nvia = 'key'");
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY, v uniqueidentifier)");
    world.sync();
    world.sql(&format!("INSERT dbo.T SELECT i, NEWID() FROM {}", numbers(10_000)));
    assert_eq!(world.sync().says("is split").table("dbo.T")["state"], "converging");
    assert_eq!(world.kafka().events("dbo.T").len(), 10_000);
}
