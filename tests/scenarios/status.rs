//! `status`, whatever is busy or down.

use std::{fs, sync::mpsc};

use support::{Kind, Then, World, in_every_target, wait_until};

in_every_target!(shows_tables_source_and_runs, answers_while_a_sync_runs_and_when_the_source_is_down);

fn shows_tables_source_and_runs(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.run(&["status"]).exits(0).says("TABLE");
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id < 3");
    world.sync();
    world.run(&["reconcile", "--table", "Orders"]).exits(0);
    let run = world.run(&["status", "--json"]).exits(0);
    let (orders, status) = (run.table("dbo.Orders"), run.json());
    assert_eq!((&orders["state"], &orders["changes_applied"]), (&"live".into(), &2.into()));
    assert_eq!(orders["last_reconcile"]["result"], "equal");
    assert!((2 * 86_400..=3 * 86_400).contains(&orders["seconds_until_gap"].as_i64().unwrap()));
    assert_eq!((&status["source"]["agent_running"], &status["source"]["scan_errors"]), (&true.into(), &0.into()));
    assert!(status["source"]["log_bytes"].as_u64() > Some(0));
    assert_eq!(status["runs"].as_array().unwrap().iter().map(|run| run["rows"].clone()).collect::<Vec<_>>(), [6, 2, 1]);

    // The local file is disposable.
    world.warehouse.execute("DELETE FROM dbo.Orders");
    world.run(&["reconcile"]).exits(3);
    fs::write(world.path("wakeline.status.json"), "{ damaged").unwrap();
    world.run(&["status"]).exits(3).says("drift: dbo.Orders").says("1 missing");
}

fn answers_while_a_sync_runs_and_when_the_source_is_down(kind: Kind) {
    let world = World::with_two_tables(kind);
    world.sync();
    world.sql("DELETE dbo.Orders");
    world.source.wait_for_capture();
    let (proxy, (resume, paused)) = (world.proxy_source(), mpsc::channel());
    proxy.before("[__$seqval]", 0, move || paused.recv().map_or(Then::Cut, |()| Then::Continue));
    let running = world.start(&["sync"]);
    wait_until("the sync pauses", || proxy.acted() == 1);
    assert_eq!(world.run(&["status", "--json"]).exits(0).table("dbo.Orders")["state"], "live");
    resume.send(()).unwrap();
    running.finish().exits(0);

    proxy.before("SET NOCOUNT", 0, || Then::Cut);
    let run = world.run(&["status", "--json"]).exits(0);
    assert!(run.json()["source_error"].is_string());
    assert!(run.table("dbo.Orders")["seconds_until_gap"].as_i64() > Some(0));
}

#[test]
fn the_page_stands_alone_and_names_stay_text() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.[<script>alert(1)</script>]", "id int PRIMARY KEY");
    world.table("dbo.[<img src=x>]", "id int");
    world.sync_exits(3);
    world.run(&["status", "--html", "page.html"]).exits(3);
    let page = fs::read_to_string(world.path("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("&lt;img src=x&gt;"));
    assert_eq!(page.matches("<svg").count(), 2);
    assert!(["<script", "<img", "<link", "http"].iter().all(|tag| !page.contains(tag)), "{page}");
}
