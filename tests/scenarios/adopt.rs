//! Taking over from another tool.

use support::{Kind, World, in_every_target};

use crate::{ORDERS, OTHER};

in_every_target!(adopts_by_comparing_and_mending, adopts_from_an_lsn, refuses_types_that_would_lose_data);

fn adopts_by_comparing_and_mending(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.Orders", "id int PRIMARY KEY, v varchar(20), made datetime, exact datetime2(7)");
    world.sql("INSERT dbo.Orders SELECT id, v, '2020-01-01 00:00:00.003', NULL FROM (VALUES (1, 'a'), (2, 'b'), (3, 'c')) AS r(id, v)");
    let (text, time) = if kind.is_sql_server() { ("nvarchar(255)", "datetime2") } else { ("varchar", "timestamp") };
    world.warehouse.execute(&format!(
        "CREATE TABLE dbo.Orders (batch int, ID bigint PRIMARY KEY, v {text}, made {time}, exact {time}); \
         INSERT INTO dbo.Orders VALUES (71, 1, 'a', '2020-01-01 00:00:00.003', NULL), (72, 2, 'stale', NULL, NULL), (73, 9, 'gone', NULL, NULL)"
    ));
    world.source.wait_for_capture();
    world.run(&["adopt", "dbo.*", "--dry-run"]).exits(0).says("would be adopted");
    assert_eq!(world.rows("SELECT batch, v FROM dbo.Orders WHERE id = 9"), ["73|gone"]);

    let check = &world.run(&["adopt", "dbo.*", "--json"]).exits(0).json()["checks"][0];
    assert_eq!([&check["missing"], &check["extra"], &check["different"]], [1, 1, 1]);
    world.sql("UPDATE dbo.Orders SET v = 'next' WHERE id = 1");
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
    assert_eq!(world.rows("SELECT id, v, batch FROM dbo.Orders"), ["1|next|71", "2|b|72", "3|c|NULL"]);
    world.run(&["reconcile"]).exits(0);
    world.run(&["adopt", "dbo.Orders"]).exits(3).says("already");
}

fn adopts_from_an_lsn(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.source.wait_for_capture();
    let lsn = world.sql("SELECT CONVERT(varchar(22), sys.fn_cdc_get_max_lsn(), 1)").remove(0);
    world.warehouse.execute(
        "CREATE TABLE dbo.Orders (id int, v varchar(20)); INSERT INTO dbo.Orders VALUES (1, 'trusted'), (2, 'b')",
    );
    world.sql("DELETE dbo.Orders WHERE id = 2");
    for wrong in ["0x00000000000000000001", "0xFF000000000000000000"] {
        world.run(&["adopt", "dbo.Orders", "--lsn", wrong]).exits(3).says("CDC cannot go on from");
    }
    world.run(&["adopt", "dbo.Orders", "--lsn", &lsn]).exits(0);
    world.sync();
    assert_eq!(world.rows(ORDERS), ["1|trusted"]);
    assert_eq!(world.rows(OTHER), crate::FIRST_ROWS);
}

fn refuses_types_that_would_lose_data(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id bigint PRIMARY KEY, price money, note int");
    world.warehouse.execute("CREATE TABLE dbo.T (id int, price decimal(19,2), batch int NOT NULL)");
    world.source.wait_for_capture();
    let run = world.run(&["adopt", "dbo.T"]).exits(3).says("id is int, which cannot hold every bigint");
    run.says("price is decimal(19,2)").says("no column note").says("batch is NOT NULL");
    world.sync_exits(3).says("not made for this table");
}

#[test]
fn postgres_limits_and_quoted_names_are_honoured() {
    let world = World::new(Kind::Postgres);
    world.table("dbo.T", "id int PRIMARY KEY, v nvarchar(20), made datetime, Price money");
    world.sql("INSERT dbo.T VALUES (1, N'a', NULL, 1.0001)");
    world.warehouse.execute(r#"CREATE TABLE dbo.t (id int, v varchar(19), made timestamp(2), "Price" numeric)"#);
    world.source.wait_for_capture();
    world.run(&["adopt", "dbo.T"]).exits(3).says("v is nvarchar(19)").says("made is").says("no column price");
    world.warehouse.execute(
        r#"ALTER TABLE dbo.t ALTER v TYPE varchar(20), ALTER made TYPE timestamp(3); ALTER TABLE dbo.t RENAME "Price" TO price"#,
    );
    world.run(&["adopt", "dbo.T"]).exits(0);
    assert_eq!(world.rows("SELECT * FROM dbo.t"), ["1|a|NULL|1.0001"]);
}

#[test]
fn an_unfinished_adoption_can_be_finished_after_a_gap() {
    let world = World::with_two_tables(Kind::Postgres);
    world.configure("[[table]]\nname = 'Orders'");
    world.warehouse.execute("CREATE TABLE dbo.Orders (id int, v varchar(20), CONSTRAINT picky CHECK (v <> 'b'))");
    world.source.wait_for_capture();
    world.run(&["adopt", "Orders"]).exits(3);
    world.warehouse.execute("ALTER TABLE dbo.Orders DROP CONSTRAINT picky");
    world.untrack("dbo.Orders", "all");
    world.track("dbo.Orders", "");
    assert_eq!(world.sync_exits(3).alerts(), ["unproven dbo.Orders", "drift dbo.Orders"]);
    world.run(&["adopt", "Orders"]).exits(0);
    world.sync();
    assert_eq!(world.rows(ORDERS), crate::FIRST_ROWS);
}
