//! Alerts reach people once, again after a long time, and when they are over.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use serde_json::Value;
use support::{Kind, World};

/// A web server that keeps what it is sent.
pub struct Hook {
    pub url: String,
    bodies: Arc<Mutex<Vec<String>>>,
    is_down: Arc<AtomicBool>,
}

impl Hook {
    pub fn start() -> Self {
        let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let url = format!("http://{}/token-hunter2", server.server_addr());
        let (bodies, is_down) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let hook = Self { url, bodies: bodies.clone(), is_down: is_down.clone() };
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let code = if is_down.load(Relaxed) { 503 } else { 200 };
                if code == 200 {
                    bodies.lock().unwrap().push(std::io::read_to_string(request.as_reader()).unwrap());
                }
                request.respond(tiny_http::Response::empty(code)).unwrap();
            }
        });
        hook
    }

    fn for_world(world: &World, settings: &str) -> Self {
        let hook = Self::start();
        world.configure(&format!("[alerts]\nwebhook = '{}'\n{settings}", hook.url));
        hook
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.bodies.lock().unwrap())
    }

    /// Since the last call, as `firing held`.
    fn notices(&self) -> Vec<String> {
        let bodies: Vec<Value> = self.take().iter().map(|body| serde_json::from_str(body).unwrap()).collect();
        let alerts = bodies.iter().flat_map(|body| body["alerts"].as_array().unwrap());
        alerts.map(|it| format!("{} {}", it["status"].as_str().unwrap(), it["kind"].as_str().unwrap())).collect()
    }
}

#[test]
fn sent_once_repeated_later_retried_and_cleared() {
    let world = World::with_two_tables(Kind::DuckDb);
    let hook = Hook::for_world(&world, "repeat_after = '12h'");
    world.table("dbo.Heap", "id int NOT NULL");
    hook.is_down.store(true, Relaxed);
    world.sync_exits(3).says("could not be sent by webhook").never_says("hunter2");
    hook.is_down.store(false, Relaxed);
    world.sync_exits(3);
    assert_eq!(hook.notices(), ["firing held"]);
    world.sync_exits(3).says("no usable key");
    assert!(hook.notices().is_empty());
    world.edit("12h", "1ms");
    world.sync_exits(3);
    assert_eq!(hook.notices(), ["firing held"]);
    world.sql("CREATE UNIQUE INDEX by_id ON dbo.Heap (id)");
    world.sync();
    assert_eq!(hook.notices(), ["resolved held"]);

    world.edit("1ms", "12h");
    world.warehouse.execute("DELETE FROM dbo.Orders");
    world.run(&["reconcile"]).exits(3);
    world.sync_exits(3);
    assert_eq!(hook.notices(), ["firing drift"]);
    world.run(&["reconcile", "--repair"]).exits(0);
    assert_eq!(hook.notices(), ["firing repaired", "resolved drift"]);
}

#[test]
fn stalled_capture_then_lag_then_a_gap_approaching() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.use_least_privilege(&["dbo.Orders", "dbo.Other"]);
    let hook = Hook::for_world(&world, "stalled_after = '1h'\nmax_lag = '2h'\nretention = '3d'");
    world.sync();
    world.stop_capture();
    world.sql("DELETE dbo.Orders");
    thread::sleep(Duration::from_secs(2));
    world.run(&["sync"]).exits(0);
    assert!(hook.notices().is_empty());
    world.edit("'1h'", "'1s'");
    world.edit("'3d'", "'2s'");
    world.run(&["sync"]).exits(3).says("sp_cdc_start_job");
    assert_eq!(hook.notices(), ["firing capture_stalled", "firing gap_approaching"]);
    world.start_capture();
    world.edit("'1s'", "'1h'");
    world.edit("'2s'", "'3d'");
    world.sync();
    assert_eq!(hook.notices(), ["resolved capture_stalled", "resolved gap_approaching"]);
}

#[test]
fn a_stuck_lock_shows_as_lag_and_stops_the_heartbeat() {
    let world = World::with_two_tables(Kind::DuckDb);
    let heart = Hook::start();
    let hook = Hook::for_world(&world, &format!("max_lag = '1h'\nheartbeat = '{}'", heart.url));
    world.sync();
    assert_eq!(heart.take().len(), 1);
    world.sql("DELETE dbo.Orders");
    world.source.wait_for_capture();
    let proxy = world.proxy_source();
    proxy.before("[__$seqval]", 0, || support::Then::Stall);
    let _stuck = world.start(&["sync"]);
    support::wait_until("the run is stuck", || proxy.acted() == 1);
    thread::sleep(Duration::from_secs(1));
    world.edit("'1h'", "'1s'");
    world.run(&["sync"]).exits(4);
    assert_eq!((hook.notices(), heart.take().len()), (vec!["firing lag".into()], 0));
}

#[test]
fn a_warehouse_that_is_down_is_told_of() {
    let world = World::with_two_tables(Kind::SqlServer);
    let hook = Hook::for_world(&world, "");
    world.edit("Database=Warehouse", "Database=Absent");
    world.run(&["sync"]).exits(1);
    assert_eq!(hook.notices(), ["firing run_failed"]);
    world.run(&["status"]).says("Cannot open database");
    world.edit("Database=Absent", "Database=Warehouse");
    world.sync();
    assert_eq!(hook.notices(), ["resolved run_failed"]);
}

const AWKWARD: &str = "dbo.[<!channel> *x* $(touch oops)\r\nBcc: x@example.com]";

fn with_an_awkward_alert() -> World {
    let world = World::with_two_tables(Kind::DuckDb);
    world.configure(&format!("[[table]]\nname = {}\n[[table]]\nname = 'Orders'", Value::from(AWKWARD)));
    world
}

#[test]
fn names_stay_text_in_slack_and_teams() {
    for (format, pointer, expected) in [
        ("slack", "/text", "dbo.[&lt;!channel&gt; *x*"),
        ("teams", "/attachments/0/content/body/1/inlines/0/text", "dbo.[<!channel> *x*"),
    ] {
        let world = with_an_awkward_alert();
        let hook = Hook::for_world(&world, &format!("webhook_format = '{format}'"));
        world.sync_exits(3);
        let body: Value = serde_json::from_str(&hook.take()[0]).unwrap();
        assert!(body.pointer(pointer).unwrap().as_str().unwrap().contains(expected), "{body}");
    }
}

#[test]
fn names_stay_text_in_mail() {
    let (world, listener) = (with_an_awkward_alert(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    world.configure(&format!("[alerts.email]\nserver = '127.0.0.1'\nport = {port}\ntls = 'none'\nfrom = 'a@example.com'\nto = ['dba@example.com']"));
    let server = thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        let (mut heard, mut in_message) = (Vec::new(), false);
        socket.write_all(b"220 ready\r\n").unwrap();
        for line in BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok) {
            in_message = line == "DATA" || (in_message && line != ".");
            let _ = socket.write_all(if line == "DATA" {
                b"354 go\r\n"
            } else if in_message {
                b""
            } else {
                b"250 ok\r\n"
            });
            heard.push(line);
        }
        heard
    });
    world.sync_exits(3).never_says("could not be sent");
    let heard = server.join().unwrap();
    let head: Vec<_> = heard.iter().take_while(|line| !line.is_empty()).collect();
    assert_eq!(head.iter().filter(|line| line.starts_with("RCPT")).collect::<Vec<_>>(), [&"RCPT TO:<dba@example.com>"]);
    assert!(head.iter().any(|line| line.starts_with("Subject: Wakeline") && line.contains("held")), "{head:?}");
    assert!(!head.iter().any(|line| line.starts_with("Bcc")), "{head:?}");
}

#[test]
fn names_stay_text_for_a_command() {
    let world = with_an_awkward_alert();
    let python = std::env::var("WAKELINE_TEST_PYTHON").expect("scripts/test sets WAKELINE_TEST_PYTHON");
    let command = [&python, "-c", "import sys; open('got.json', 'wb').write(sys.stdin.buffer.read())"];
    world.configure(&format!("[alerts]\ncommand = {}", serde_json::json!(command)));
    world.sync_exits(3);
    let got: Value = serde_json::from_slice(&std::fs::read(world.path("got.json")).unwrap()).unwrap();
    assert_eq!(got["alerts"][0]["table"], AWKWARD);
    assert!(!world.path("oops").exists());
}

#[test]
fn a_password_that_has_gone_missing_is_told_of() {
    let world = World::with_two_tables(Kind::DuckDb);
    let hook = Hook::for_world(&world, "");
    world.sync();
    world.edit_source("password_env = 'TEST_PASSWORD'", "password_file = 'absent'");
    world.run(&["sync"]).exits(2).says("absent");
    assert_eq!(hook.notices(), ["firing run_failed"]);
    world.run(&["status"]).says("dbo.Orders").says("run_failed");
}
