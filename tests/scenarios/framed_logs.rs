//! What is particular to the users' own logs: loads under unstamped entries, backlogs, and a job that never ran.

use support::{Kind, World, polled::Polled, wait_until};

fn logged(more: &str) -> (World, Polled) {
    let world = World::for_polling(Kind::DuckDb, true);
    let table = world.polled_table("T", "framed-log", more);
    (world, table)
}

/// The job runs only once the command has asked whether it has.
fn run_with_a_late_stamp(world: &World, arguments: &[&str]) {
    let proxy = world.proxy_source();
    proxy.before("AS [first]", 2, || support::Then::Continue);
    let running = world.start(arguments);
    wait_until("the load waits for a stamp", || proxy.acted() == 1);
    world.stamp_frame();
    running.finish().exits(0);
}

#[test]
fn entries_from_before_a_load_do_not_override_what_the_log_never_saw() {
    let (world, table) = logged("");
    world.sync();
    world.sql(&table.insert("VALUES (1, 10), (2, 20)"));
    world.stamp_frame();
    world.sql(&table.update("11", "id = 1"));
    world.sql("ALTER TABLE dbo.T ADD w int NOT NULL DEFAULT 5; ALTER TABLE dbo.T_log ADD w int");
    world.sql("DELETE dbo.T WHERE id = 2");
    run_with_a_late_stamp(&world, &["sync"]);
    world.sync();
    assert_eq!(world.rows("SELECT id, v, w FROM dbo.T"), ["1|11|5"]);
}

#[test]
fn history_begins_after_the_entries_that_its_load_already_has() {
    let (world, table) = logged("mode = 'history'");
    world.sql(&(table.insert("VALUES (1, 1)") + &table.update("2", "id = 1")));
    run_with_a_late_stamp(&world, &["sync"]);
    world.sync();
    assert_eq!(table.rows(&world), ["1|2"]);
}

#[test]
fn a_backlog_goes_in_pages_of_whole_frames_across_the_logs() {
    let (world, table) = logged("");
    let other = world.polled_table("U", "framed-log", "");
    world.set("range_rows = 3");
    world.sql(&(table.insert("VALUES (1, 0)") + &other.insert("VALUES (1, 0)")));
    world.stamp_frame();
    world.sync();
    for _ in 0..6 {
        world.sql(&(table.update("v + 1", "id = 1").repeat(2) + &other.update("v + 2", "id = 1")));
        world.stamp_frame();
    }
    let run = world.sync();
    assert_eq!([&run.table("dbo.T")["upserted"], &run.table("dbo.U")["upserted"]], [3, 3]);
    assert_eq!([table.rows(&world), other.rows(&world)], [["1|12"], ["1|12"]]);
}

#[test]
fn a_job_that_has_never_run_is_told_of() {
    let (world, _) = logged("");
    world.sync();
    world.sql("UPDATE dbo.wakeline_logs SET stamped_at = DATEADD(hour, -1, stamped_at)");
    assert_eq!(world.sync_exits(3).alerts(), ["stamping_stalled dbo.T"]);
}

#[test]
fn a_log_keeps_every_version_and_refuses_what_it_cannot_read() {
    let world = World::for_polling(Kind::DuckDb, true);
    let (table, other) =
        (world.polled_table("T", "framed-log", "mode = 'history'"), world.polled_table("U", "key", ""));
    world.sync();
    world.sql(
        &[
            table.insert("VALUES (1, 1)"),
            table.update("2", "id = 1"),
            table.delete("id = 1"),
            table.insert("VALUES (1, 3)"),
        ]
        .concat(),
    );
    world.sync();
    assert_eq!(table.rows(&world), [""; 0], "rows wait for their frame");
    world.stamp_frame();
    world.sync();
    assert_eq!(
        world.rows("SELECT string_agg(v, '' ORDER BY _wl_valid_from), COUNT(_wl_valid_to) FROM dbo.T"),
        ["123|2"]
    );
    world.sql(
        &("INSERT dbo.T_log (id, at, operation) VALUES (1, GETDATE(), 'X');".to_owned()
            + &other.insert("VALUES (1, 1)")),
    );
    world.stamp_frame();
    assert_eq!(world.sync_exits(3).says("other than insert").alerts(), ["held dbo.T"]);
    assert_eq!(other.rows(&world), ["1|1"]);
}
