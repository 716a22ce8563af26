//! Changes that are gone before they were read, and sources that go back in time.

use support::{Kind, Then, World, in_every_target, numbers};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(a_gap_is_told_of_and_mended: clickhouse kafka, a_restore_is_noticed_after_its_lsns_have_overtaken: clickhouse);

/// The delete falls into the gap.
fn lose_a_delete(world: &World) {
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id = 1");
    world.sql("UPDATE dbo.Orders SET v = 'B' WHERE id = 2; UPDATE dbo.Other SET v = 'new' WHERE id = 3");
    world.source.wait_for_capture();
    world.sql(&World::cleanup("dbo_Orders"));
}

fn a_gap_is_told_of_and_mended(kind: Kind) {
    let world = World::with_two_tables(kind);
    lose_a_delete(&world);
    let run = world.sync_exits(3).says("changes from 0x").says("cleanup removed them").says("retention");
    assert_eq!(run.alerts(), ["gap dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), ["2|B", "3|c"]);
    assert_eq!(world.rows(OTHER), ["1|a", "2|b", "3|new"]);
    assert!(world.sync().alerts().is_empty());
}

#[test]
fn on_gap_stop_holds_the_table_until_it_is_reloaded() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.set("on_gap = 'stop'");
    lose_a_delete(&world);
    for _ in 0..2 {
        assert_eq!(world.sync_exits(3).says("wakeline reload dbo.Orders").table("dbo.Orders")["state"], "held");
    }
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    world.run(&["reload", "orders"]).exits(0);
    assert_eq!(world.rows(ORDERS), ["2|B", "3|c"]);
    world.run(&["reload", "dbo.Absent"]).exits(2).says("matches none");
}

#[test]
fn cleanup_during_a_read_is_a_gap() {
    let world = World::with_two_tables(Kind::DuckDb);
    let proxy = world.proxy_source();
    world.sync();
    world.sql(&format!("INSERT dbo.Orders SELECT i + 3, 'some text to send' FROM {}", numbers(50_000)));
    world.sql("DELETE dbo.Orders WHERE id = 1");
    let source = world.source.clone();
    proxy.during_answer("[__$seqval]", 20_000, move || {
        source.execute(&World::cleanup("dbo_Orders"));
        Then::Continue
    });
    assert_eq!(world.sync_exits(3).alerts(), ["gap dbo.Orders"]);
    assert_eq!(world.rows("SELECT COUNT(*), MIN(id) FROM dbo.Orders"), ["50002|2"]);
}

/// The table looked idle only because its changes were gone by the time it was probed.
#[test]
fn an_instance_made_again_during_a_pass_is_a_gap() {
    let world = std::sync::Arc::new(World::with_two_tables(Kind::DuckDb));
    let proxy = world.proxy_source();
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id = 1");
    let meddler = world.clone();
    proxy.before("IF EXISTS", 0, move || {
        meddler.untrack("dbo.Orders", "dbo_Orders");
        meddler.track("dbo.Orders", "");
        Then::Continue
    });
    assert_eq!(world.sync_exits(3).says("dropped and made again").alerts(), ["gap dbo.Orders"]);
    assert_eq!(world.rows(ORDERS), ["2|b", "3|c"]);
}

fn a_restore_is_noticed_after_its_lsns_have_overtaken(kind: Kind) {
    let mut world = World::with_two_tables(kind);
    world.configure("[[table]]\nname = 'dbo.Orders'");
    world.sync();
    world.undo_by_restore(|world| {
        world.sql("INSERT dbo.Orders VALUES (4, 'only here'); UPDATE dbo.Orders SET v = 'also' WHERE id = 3");
        world.sync();
    });
    for round in 0..50 {
        world.sql(&format!("UPDATE dbo.Orders SET v = 'after {round}' WHERE id = 1"));
    }
    for _ in 0..2 {
        assert_eq!(world.sync_exits(3).says("restored or replaced").alerts(), ["rewind dbo.Orders"]);
    }
    world.run(&["reconcile", "--repair"]).exits(3).says("it is held");
    assert_eq!(world.rows(ORDERS), ["1|a", "2|b", "3|also", "4|only here"]);

    let reload = world.run(&["reload", "dbo.Orders", "--json"]).exits(0).json();
    assert_eq!(world.rows(ORDERS), ["1|after 49", "2|b", "3|c"]);
    let saved = reload["alerts"][0]["message"].as_str().unwrap().rsplit(' ').next().unwrap();
    // ClickHouse saves the unchanged rows too.
    let differing = if kind == Kind::ClickHouse { "WHERE id <> 2" } else { "" };
    assert_eq!(world.rows(&format!("SELECT id, v FROM {saved} {differing}")), ["1|a", "3|also", "4|only here"]);
    assert!(world.sync().alerts().is_empty());
}

/// The server gives such a login zeros for the minimum LSN, beside which any position would look safe.
#[test]
fn a_login_that_has_lost_its_right_does_not_move_on() {
    let world = World::with_two_tables(Kind::DuckDb);
    let login = world.use_least_privilege(&["dbo.Orders", "dbo.Other"]);
    world.configure("[[table]]\nname = 'Orders'");
    world.sync();
    world.sql(&format!("REVOKE SELECT ON dbo.Orders TO {login}; DELETE dbo.Orders WHERE id = 1"));
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Orders"]);
    world.sql(&format!("GRANT SELECT ON dbo.Orders TO {login}"));
    world.sync();
    assert_eq!(world.rows(ORDERS), ["2|b", "3|c"]);
}
