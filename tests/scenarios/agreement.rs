//! Green means current, and `sync`, `check`, `status`, `/health`, the metrics and the heartbeat all say the same.

use std::{fs, net::TcpListener, thread::sleep, time::Duration};

use support::{Kind, Running, Then, World, wait_until};

use crate::alerts::Hook;

fn with_heartbeat(more: &str) -> (World, Hook) {
    let (world, hook) = (World::with_two_tables(Kind::Postgres), Hook::start());
    world.configure(&format!("[alerts]\nheartbeat = '{}'\n{more}", hook.url));
    (world, hook)
}

struct Follower {
    _running: Running,
    port: u16,
}

impl Follower {
    fn start(world: &World) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { _running: world.start(&["sync", "--follow", "--listen", &port.to_string()]), port }
    }

    fn get(&self, path: &str) -> Option<(u16, String)> {
        let request = ureq::get(format!("http://127.0.0.1:{}{path}", self.port)).config().http_status_as_error(false);
        let mut answer = request.build().call().ok()?;
        Some((answer.status().as_u16(), answer.body_mut().read_to_string().ok()?))
    }

    #[track_caller]
    fn comes_to(&self, health: &str) {
        let code = if health == "ok" { 200 } else { 503 };
        wait_until(&format!("/health says {health}"), || self.get("/health") == Some((code, format!("{health}\n"))));
        assert_eq!(says_healthy(&self.get("/metrics").unwrap().1), health == "ok");
    }
}

fn says_healthy(metrics: &str) -> bool {
    metrics.lines().find(|line| line.starts_with("wakeline_healthy{")).unwrap().ends_with(" 1")
}

/// `trouble` is the kind of alert, or "ok".
#[track_caller]
fn all_say(world: &World, heartbeat: &Hook, trouble: &str) {
    let is_well = trouble == "ok";
    heartbeat.take();
    world.source.wait_for_capture();
    world.run(&["sync", "--metrics-file", "m.prom"]).exits(if is_well { 0 } else { 3 });
    assert_eq!(heartbeat.take().len(), usize::from(is_well));
    assert_eq!(says_healthy(&fs::read_to_string(world.path("m.prom")).unwrap()), is_well);
    // As on another machine.
    fs::remove_file(world.path("wakeline.status.json")).unwrap();
    assert_eq!(world.run(&["status", "--json"]).exits(if is_well { 0 } else { 3 }).json()["is_healthy"], is_well);
    world.run(&["check"]).exits(i32::from(!is_well));
    Follower::start(world).comes_to(trouble);
}

#[test]
fn a_revoked_grant_is_red_until_it_is_back_or_the_table_is_skipped() {
    let (world, heartbeat) = with_heartbeat("");
    let login = world.use_least_privilege(&["dbo.Orders", "dbo.Other"]);
    world.sql(&format!("GRANT VIEW DATABASE STATE TO {login}"));
    all_say(&world, &heartbeat, "ok");
    world.sql(&format!("REVOKE SELECT ON dbo.Other FROM {login}"));
    world.run(&["status"]).exits(3).says("GRANT SELECT ON [dbo].[Other]");
    world.sync_exits(3).says("GRANT SELECT ON [dbo].[Other]");
    all_say(&world, &heartbeat, "held");
    world.run(&["reconcile"]).exits(3);
    world.sql(&format!("GRANT SELECT ON dbo.Other TO {login}"));
    all_say(&world, &heartbeat, "ok");
    world.sql(&format!("REVOKE SELECT ON dbo.Other FROM {login}"));
    world.configure("[[table]]\nname = '*'\n[[table]]\nname = 'Other'\nskip = true");
    all_say(&world, &heartbeat, "ok");
}

#[test]
fn a_table_that_the_warehouse_refuses_is_red() {
    let (world, heartbeat) = with_heartbeat("");
    world.sync();
    world.warehouse.execute("CREATE UNIQUE INDEX by_v ON dbo.Orders (v)");
    world.sql("UPDATE dbo.Orders SET v = 'a'");
    all_say(&world, &heartbeat, "held");
}

#[test]
fn drift_is_red_until_it_is_mended() {
    let (world, heartbeat) = with_heartbeat("");
    world.sync();
    for mending in [&["reconcile", "--repair"][..], &["reload", "Orders"]] {
        world.warehouse.update("dbo.Orders", "v = 'wrong'", "id = 1");
        world.run(&["reconcile"]).exits(3);
        all_say(&world, &heartbeat, "drift");
        world.run(mending).exits(0);
        all_say(&world, &heartbeat, "ok");
    }
}

#[test]
fn lag_grows_while_capture_is_stopped() {
    let (world, heartbeat) = with_heartbeat("max_lag = '8s'");
    world.sync();
    world.stop_capture();
    world.sql("UPDATE dbo.Orders SET v = 'new'");
    sleep(Duration::from_secs(3));
    assert!(world.run(&["status", "--json"]).table("dbo.Orders")["lag_seconds"].as_u64().unwrap() >= 3);
    Follower::start(&world).comes_to("lag");
    heartbeat.take();
    world.run(&["sync"]).exits(3).says("behind the source");
    world.run(&["check"]).exits(1);
    assert!(heartbeat.take().is_empty());
    world.start_capture();
    world.sync();
}

#[test]
fn status_shows_a_gap_before_a_sync_has_met_it() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    world.sql("UPDATE dbo.Orders SET v = 'x'");
    world.sql("UPDATE dbo.Orders SET v = 'y'");
    world.source.wait_for_capture();
    world.sql(&World::cleanup("dbo_Orders"));
    let run = world.run(&["status", "--json"]).exits(3);
    assert_eq!(run.alerts(), ["gap dbo.Orders"]);
    assert_eq!(
        (&run.table("dbo.Orders")["state"], &run.table("dbo.Orders")["seconds_until_gap"]),
        (&"gap".into(), &0.into())
    );
}

#[test]
fn health_needs_no_status_file() {
    let (world, _heartbeat) = with_heartbeat("status_file = 'no/such/folder.json'");
    let follower = Follower::start(&world);
    follower.comes_to("ok");
    world.warehouse.execute("UPDATE wakeline.format SET version = 99");
    world.sql("DELETE dbo.Orders");
    follower.comes_to("run_failed");
}

#[test]
fn health_fails_while_a_frozen_connection_stops_all_progress() {
    let (world, _heartbeat) = with_heartbeat("");
    let proxy = world.proxy_target();
    let follower = Follower::start(&world);
    follower.comes_to("ok");
    proxy.before("BEGIN TRANSACTION", 0, || Then::Stall);
    world.sql("DELETE dbo.Orders");
    follower.comes_to("stuck");
}

#[test]
fn a_variable_that_is_unset_is_named_and_told_of() {
    for command in ["sync", "reconcile"] {
        let (world, hook) = (World::with_two_tables(Kind::DuckDb), Hook::start());
        fs::write(world.path("hook"), &hook.url).unwrap();
        world.configure("[alerts]\nwebhook_file = 'hook'\nheartbeat_env = 'UNSET_HEARTBEAT'");
        Running::start(world.command(&[command]).env_remove("TEST_PASSWORD")).finish().exits(2).says("TEST_PASSWORD");
        assert!(hook.take().concat().contains("TEST_PASSWORD"));
    }
}
