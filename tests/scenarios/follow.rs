//! `sync --follow`, and how runs sound to a scheduler.

use std::{fs, net::TcpListener};

use support::{Kind, Then, World, in_every_target, wait_until};

use crate::ORDERS;

in_every_target!(follows_through_faults_and_takes_turns: clickhouse);

fn follows_through_faults_and_takes_turns(kind: Kind) {
    let world = World::with_two_tables(kind);
    let (proxy, port) = (world.proxy_source(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let mut running = world.start(&["sync", "--follow", "--listen", &port.to_string()]);
    let shows =
        |sql: &str, rows: &[&str]| wait_until(sql, || world.warehouse.try_rows(sql).is_ok_and(|found| found == rows));
    shows(ORDERS, &crate::FIRST_ROWS);

    proxy.before("[__$seqval]", 0, || Then::Cut);
    world.sql("DELETE dbo.Orders WHERE id > 1");
    shows(ORDERS, &["1|a"]);
    world.table("dbo.New", "id int PRIMARY KEY");
    world.sql("INSERT dbo.New VALUES (7)");
    shows("SELECT id FROM dbo.New", &["7"]);
    world.run(&["reload", "dbo.Orders"]).exits(0);

    let get = |path: &str| {
        ureq::get(format!("http://127.0.0.1:{port}{path}")).call().unwrap().body_mut().read_to_string().unwrap()
    };
    assert_eq!(get("/health"), "ok\n");
    assert!(get("/metrics").contains(r#"table="dbo.Orders"} 2"#), "{}", get("/metrics"));
    assert!(!running.has_ended());
    #[cfg(unix)]
    {
        std::process::Command::new("kill").arg(running.child.id().to_string()).status().unwrap();
        running.finish().exits(0);
    }
}

#[test]
fn a_good_run_is_quiet_under_cron_and_can_write_its_metrics() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.table(r#"dbo.[a"b\c]"#, "id int PRIMARY KEY");
    let run = world.run(&["sync", "--metrics-file", "wakeline.prom"]).exits(0);
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("", ""));
    let metrics = fs::read_to_string(world.path("wakeline.prom")).unwrap();
    assert!(
        metrics
            .lines()
            .any(|line| line.starts_with("wakeline_table_live{") && line.ends_with(r#"table="dbo.[a\"b\\c]"} 1"#)),
        "{metrics}"
    );

    world.table("dbo.Heap", "id int");
    let line: serde_json::Value = serde_json::from_str(&world.run(&["sync", "--log", "json"]).exits(3).stderr).unwrap();
    assert_eq!((&line["alert"], &line["table"]), (&"held".into(), &"dbo.Heap".into()));
}
