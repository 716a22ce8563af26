//! Networks, servers and other runs that get in the way.

use std::{sync::mpsc, thread, time::Duration};

use support::{Kind, Proxy, Running, Then, World, in_every_target, numbers, wait_until};

use crate::{FIRST_ROWS, ORDERS, OTHER};

in_every_target!(a_second_run_finds_the_lock_taken: clickhouse);

/// Only the statement that reads changes has this.
pub const READ: &str = "[__$seqval]";
const COUNT: &str = "SELECT COUNT(*) FROM dbo.Orders";

/// A synced world in which ten thousand more orders are waiting.
fn with_a_backlog(kind: Kind) -> World {
    let world = World::with_two_tables(kind);
    world.sync();
    world.sql(&format!("INSERT dbo.Orders SELECT i + 3, 'x' FROM {}", numbers(10_000)));
    world.source.wait_for_capture();
    world
}

/// Starts a sync and holds it before `request`, until the sender is used or dropped.
pub fn paused_sync(world: &World, proxy: &Proxy, request: &str) -> (Running, mpsc::Sender<()>) {
    let (resume, paused) = mpsc::channel();
    proxy.before(request, 0, move || paused.recv().map_or(Then::Cut, |()| Then::Continue));
    let running = world.start(&["sync"]);
    wait_until("the run pauses", || proxy.acted() == 1);
    (running, resume)
}

/// Starts a command, and kills it before a request that has `text`, having let `skip` such requests by.
pub fn kill_before(world: &World, proxy: &Proxy, text: &str, skip: usize, arguments: &[&str]) {
    let acted = proxy.acted();
    proxy.before(text, skip, || Then::Stall);
    let running = world.start(arguments);
    wait_until("the run stalls", || proxy.acted() > acted);
    running.kill();
}

#[test]
fn a_stream_that_breaks_or_stalls_is_read_again() {
    // With one connection, the other driver carries the rows.
    for (fault, connections) in [(Then::Cut, 4), (Then::Stall, 4), (Then::Cut, 1), (Then::Stall, 1)] {
        let world = with_a_backlog(Kind::DuckDb);
        world.set(&format!("connections = {connections}"));
        let proxy = world.proxy_source();
        world.edit_source("Encrypt", "Command Timeout=2;Encrypt");
        proxy.during_answer(READ, 100_000, || fault);
        assert_eq!(world.sync().says("trying again").table("dbo.Orders")["upserted"], 10_000);
        assert_eq!(world.rows(COUNT), ["10003"]);
    }
}

#[test]
fn a_target_that_breaks_or_stalls_at_any_step_gets_each_change_once() {
    let world = World::with_two_tables(Kind::SqlServer);
    world.sync();
    let proxy = world.proxy_target();
    world.edit("Encrypt", "Command Timeout=2;Encrypt");
    let steps = ["sp_getapplock", "INSERT BULK", "BEGIN TRAN", "DELETE t FROM", "MERGE INTO [dbo]", "COMMIT"];
    break_at_each_step(&world, &proxy, steps);
}

#[test]
fn postgres_that_breaks_or_stalls_at_any_step_gets_each_change_once() {
    for (apply, upsert) in [("merge", r#"MERGE INTO "dbo""#), ("update-insert", r#"INSERT INTO "dbo""#)] {
        let world = World::with_two_tables(Kind::Postgres);
        world.configure(&format!("apply = '{apply}'"));
        world.sync();
        let proxy = world.proxy_target();
        world.edit("?", "?command_timeout=2&");
        break_at_each_step(
            &world,
            &proxy,
            ["pg_advisory_lock", "PGCOPY", "BEGIN TRAN", "DELETE FROM", upsert, "COMMIT"],
        );
    }
}

/// Cuts the connection at each step, and stalls it at the last before the commit.
fn break_at_each_step(world: &World, proxy: &Proxy, steps: [&str; 6]) {
    let faults = steps.map(|step| (step, Then::Cut)).into_iter().chain([(steps[4], Then::Stall)]);
    for (round, (step, fault)) in faults.enumerate() {
        world.sql(&format!("DELETE dbo.Orders WHERE id > 1; INSERT dbo.Orders VALUES ({}, 'x')", round + 10));
        // The server has done it, and the answer is lost.
        proxy.during_answer(step, 0, || fault);
        world.sync();
        assert_eq!(proxy.acted(), round + 1, "{step}");
        assert_eq!(world.rows(ORDERS), [format!("{}|x", round + 10), "1|a".into()], "{step}");
    }
}

#[test]
fn a_range_whose_commit_is_not_answered_is_not_copied_twice() {
    let world = World::with_two_tables(Kind::SqlServer);
    world.set("range_rows = 1");
    let proxy = std::sync::Arc::new(world.proxy_target());
    let armed = proxy.clone();
    proxy.before("INSERT BULK [wakeline]", 1, move || {
        armed.during_answer("COMMIT", 0, || Then::Cut);
        Then::Continue
    });
    world.sync().says("trying again");
    assert_eq!([world.rows(ORDERS), world.rows(OTHER)], [FIRST_ROWS, FIRST_ROWS]);
}

#[test]
fn a_deadlock_is_retried() {
    let world = World::with_two_tables(Kind::SqlServer);
    world.sync();
    world.sql("UPDATE dbo.Orders SET v = 'new'; UPDATE dbo.Other SET v = 'new'");
    world.source.wait_for_capture();
    world.warehouse.execute("SET DEADLOCK_PRIORITY HIGH; BEGIN TRAN; UPDATE dbo.Other SET v = v");
    let proxy = world.proxy_target();
    let (running, resume) = paused_sync(&world, &proxy, "MERGE INTO [dbo].[Other]");
    thread::scope(|scope| {
        scope.spawn(|| world.warehouse.execute("UPDATE dbo.Orders SET v = v; COMMIT"));
        thread::sleep(Duration::from_millis(500));
        resume.send(()).unwrap();
    });
    running.finish().exits(0).says("error 1205");
    assert_eq!(world.rows("SELECT v FROM dbo.Orders UNION SELECT v FROM dbo.Other"), ["new"]);
}

#[test]
fn a_full_or_read_only_target_fails_the_run_and_loses_nothing() {
    let world = with_a_backlog(Kind::SqlServer);
    world.sql(&format!("INSERT dbo.Orders SELECT i + 20000, REPLICATE('x', 20) FROM {}", numbers(400_000)));
    let name = world.rows("SELECT DB_NAME()").remove(0);
    let limit = |size| format!("MODIFY FILE (NAME = N'{name}', MAXSIZE = {size})");
    for (fault, words, cure) in [
        ("SET READ_ONLY".into(), "make the database writable", "SET READ_WRITE".into()),
        (limit("8MB"), "make room", limit("UNLIMITED")),
    ] {
        world.warehouse.execute(&format!("ALTER DATABASE [{name}] {fault}"));
        world.sync_exits(1).says(words);
        assert!(world.rows(COUNT) != ["410003"]);
        world.warehouse.execute(&format!("ALTER DATABASE [{name}] {cure}"));
    }
    world.sync();
    assert_eq!(world.rows(COUNT), ["410003"]);
}

fn a_second_run_finds_the_lock_taken(kind: Kind) {
    let world = with_a_backlog(kind);
    let proxy = world.proxy_source();
    let (first, resume) = paused_sync(&world, &proxy, READ);
    world.run(&["sync"]).exits(4).says("another run holds");
    resume.send(()).unwrap();
    first.finish().exits(0);
    assert_eq!(world.rows(COUNT), ["10003"]);
}

/// The lock makes this rare, and the version makes it harmless. The network here turns the lock into a shared one.
#[test]
fn a_stale_run_changes_nothing() {
    let world = World::with_two_tables(Kind::SqlServer);
    world.sync();
    world.sql("UPDATE dbo.Orders SET v = 'older'");
    world.source.wait_for_capture();
    let proxy = world.proxy_target();
    proxy.rewrite_once("'Exclusive'", "'Shared'   ");
    let (stale, resume) = paused_sync(&world, &proxy, "BEGIN TRAN");
    world.sql("UPDATE dbo.Orders SET v = 'newer'");
    proxy.rewrite_once("'Exclusive'", "'Shared'   ");
    world.sync();
    resume.send(()).unwrap();
    stale.finish().exits(4).says("another run has moved the warehouse on");
    assert_eq!(world.rows("SELECT DISTINCT v FROM dbo.Orders"), ["newer"]);
}

#[test]
fn an_analyst_who_has_the_file_open_is_waited_for() {
    let world = with_a_backlog(Kind::DuckDb);
    let analyst = duckdb::Connection::open(world.path("warehouse.duckdb")).unwrap();
    let mut running = world.start(&["sync"]);
    thread::sleep(Duration::from_secs(1));
    assert!(!running.has_ended());
    drop(analyst);
    running.finish().exits(0);
    assert_eq!(world.rows(COUNT), ["10003"]);
}

#[cfg(unix)]
#[test]
fn sigterm_and_ctrl_c_stop_cleanly() {
    for signal in ["-TERM", "-INT"] {
        let world = with_a_backlog(Kind::DuckDb);
        let proxy = world.proxy_source();
        let (running, _resume) = paused_sync(&world, &proxy, READ);
        std::process::Command::new("kill").args([signal, &running.child.id().to_string()]).status().unwrap();
        running.finish().exits(1).says("stopped on request");
        assert_eq!(world.rows(ORDERS), FIRST_ROWS);
        assert_eq!(world.sync().table("dbo.Orders")["upserted"], 10_000);
    }
}

/// The server sends some rows, and then an error in place of the rest.
#[test]
fn a_stream_that_ends_in_an_error_moves_no_position() {
    for connections in [4, 1] {
        let world = World::with_two_tables(Kind::DuckDb);
        world.set(&format!("connections = {connections}"));
        world.configure("[[table]]\nname = 'Orders'\nderive = { d = { sql = '1 / (id - 5000)', type = 'int' } }");
        world.sync();
        let position = || world.rows("SELECT lsn FROM wakeline.tables");
        let before = position();
        world.sql(&format!("INSERT dbo.Orders SELECT i + 3, 'x' FROM {}", numbers(10_000)));
        world.sync_exits(3).says("Divide by zero");
        assert_eq!((world.rows(ORDERS), position()), (FIRST_ROWS.map(String::from).into(), before));
    }
}
