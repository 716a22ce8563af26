//! The largest transaction, table and value that the docs promise.

use std::sync::Mutex;

use support::{Kind, World, in_every_target, numbers};

in_every_target!(a_table_of_1000_columns, a_value_of_100_mb, a_transaction_of_5_million_rows);

/// The stand-in keeps everything in memory.
pub static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn a_transaction_of_5_million_rows(kind: Kind) {
    let _alone = ONE_AT_A_TIME.lock();
    let world = World::new(kind);
    world.table("dbo.T", "id int PRIMARY KEY, v int");
    world.sync();
    world.sql(&format!(
        "BEGIN TRAN; INSERT dbo.T SELECT i, i % 7 FROM {}; DELETE dbo.T WHERE id <= 7; UPDATE dbo.T SET v = 100 WHERE id = 14; COMMIT",
        numbers(5_000_000)
    ));
    // The seven keys that came and went count too: their verdict is to update the row if it is present.
    assert_eq!(world.sync().table("dbo.T")["upserted"], 5_000_000);
    assert_eq!(world.rows("SELECT COUNT(*), MIN(id), SUM(v) FROM dbo.T"), ["4999993|8|15000079"]);
}

fn a_table_of_1000_columns(kind: Kind) {
    let world = World::new(kind);
    let types = [("int", "7"), ("varchar(9)", "'x'"), ("time(7)", "'01:02:03.0000004'"), ("bit", "1")];
    let (columns, values): (Vec<_>, Vec<_>) =
        (1..1000).map(|n| (format!("c{n} {}", types[n % 4].0), types[n % 4].1)).unzip();
    world.table("dbo.T", &format!("id int PRIMARY KEY, {}", columns.join(", ")));
    world.sql(&format!("INSERT dbo.T SELECT i, {} FROM {}", values.join(", "), numbers(3000)));
    world.sync();
    world.sql("UPDATE dbo.T SET c996 = id WHERE id <= 2000; DELETE dbo.T WHERE id > 2500");
    world.sync();
    assert_eq!(world.rows("SELECT COUNT(*), SUM(c996), SUM(c4), MIN(c997) FROM dbo.T"), ["2500|2004500|17500|x"]);
    world.run(&["reload", "dbo.T"]).exits(0);
    world.run(&["reconcile"]).exits(0);
}

fn a_value_of_100_mb(kind: Kind) {
    let _alone = ONE_AT_A_TIME.lock();
    let world = World::new(kind);
    world.sql("EXEC sp_configure 'max text repl size', -1; RECONFIGURE");
    world.table("dbo.T", "id int PRIMARY KEY, v varchar(max)");
    for id in [1, 2] {
        world.sql(&format!(
            "INSERT dbo.T VALUES ({id}, REPLICATE(CONVERT(varchar(max), '0123456789'), 10485760) + 'end {id}')"
        ));
        world.sync();
    }
    let length = if kind == Kind::Postgres { "LENGTH" } else { "LEN" };
    assert_eq!(
        world.rows(&format!("SELECT id, {length}(v), RIGHT(v, 7) FROM dbo.T")),
        ["1|104857605|89end 1", "2|104857605|89end 2"]
    );
    world.run(&["reconcile"]).exits(0);
}

#[test]
fn a_million_rows_with_one_timestamp_page_correctly() {
    let _alone = ONE_AT_A_TIME.lock();
    let world = World::for_polling(Kind::DuckDb, false);
    world.polled_table("T", "timestamp", "");
    world.set("range_rows = 30000");
    world.sync();
    world.sql(&format!(
        "DECLARE @at datetime2 = SYSDATETIME(); INSERT dbo.T SELECT i, i % 7, @at FROM {}",
        numbers(1_000_000)
    ));
    assert_eq!(world.sync().table("dbo.T")["upserted"], 1_000_000);
    assert_eq!(world.rows("SELECT COUNT(*), COUNT(DISTINCT id), SUM(v) FROM dbo.T"), ["1000000|1000000|2999998"]);
}

#[test]
fn a_value_past_the_limit_holds_its_table() {
    let _alone = ONE_AT_A_TIME.lock();
    let world = World::with_two_tables(Kind::DuckDb);
    world.sql("CREATE TABLE dbo.T (id int PRIMARY KEY, v varchar(max))");
    world.sql("INSERT dbo.T VALUES (1, REPLICATE(CONVERT(varchar(max), '0123456789'), 27000000))");
    world.track("dbo.T", "");
    assert_eq!(
        world.sync_exits(3).says("column v: a value is larger than the limit of 512 MB").alerts(),
        ["held dbo.T"]
    );
}
