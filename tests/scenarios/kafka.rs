//! Kafka's messages, transactions and logins.

use std::{fs, process::Command};

use rdkafka::mocking::MockCluster;
use serde_json::{Value, json};
use support::{Kafka, Kind, Postgres, Running, Server, World, numbers, wait_until};

use crate::{
    ORDERS,
    faults::{READ, paused_sync},
};

fn on(kafka: Kafka) -> World {
    let mut world = World::with_two_tables(Kind::DuckDb);
    world.move_to_kafka(kafka);
    world
}

fn on_broker(arguments: &[&str]) -> World {
    on(Kafka::own(tempfile::tempdir().unwrap(), arguments))
}

const LOADED: [&str; 3] = ["r 1|a", "r 2|b", "r 3|c"];

#[test]
fn kcat_reads_debeziums_envelope_from_librdkafkas_mock_cluster() {
    let cluster = MockCluster::new(3).unwrap();
    let world = on(Kafka::at(cluster.bootstrap_servers()));
    world.sync();
    world.sql("UPDATE dbo.Orders SET v = 'B' WHERE id = 2; DELETE dbo.Orders WHERE id = 1");
    world.sync();
    assert!(world.sync().alerts().is_empty());
    let topic = format!("{}.dbo.Orders", world.kafka().name);
    let read =
        Command::new("kcat").args(["-C", "-e", "-q", "-J", "-b", &cluster.bootstrap_servers(), "-t", &topic]).output();
    let lines = String::from_utf8(read.expect("kcat is installed").stdout).unwrap();
    let parsed = |text: &Value| text.as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
    let all: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (markers, messages): (Vec<_>, Vec<_>) =
        all.iter().partition(|message| message["headers"][0] == "wakeline.frame");
    let events: Vec<_> = messages.iter().map(|message| parsed(&message["payload"])).collect();
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event["op"].as_str().unwrap_or("-"))),
        ["r", "r", "r", "u", "d", "-"]
    );
    assert_eq!(
        (&events[3]["before"], &events[3]["after"]),
        (&json!({ "id": 2, "v": "b" }), &json!({ "id": 2, "v": "B" }))
    );
    assert_eq!(parsed(&messages[5]["key"]), json!({ "id": 1 }));
    let source = &events[3]["source"];
    assert_eq!([&source["db"], &source["schema"], &source["table"]], [&world.database, "dbo", "Orders"]);
    assert_eq!(source["commit_lsn"].as_str().unwrap().split(':').map(str::len).collect::<Vec<_>>(), [8, 8, 4]);
    assert!((chrono::Utc::now().timestamp_millis() - source["ts_ms"].as_i64().unwrap()).abs() < 600_000);
    assert!(
        markers.len() > 2
            && markers.iter().all(|it| it["payload"].is_null() && parsed(&it["key"]) == json!({ "id": null }))
    );
    assert!(messages.iter().all(|message| message["partition"] == 0));
}

#[test]
fn every_change_comes_in_order_with_both_images() {
    let world = World::new(Kind::Kafka);
    world.table("dbo.T", "k varchar(9) PRIMARY KEY, n int, big nvarchar(max)");
    world.configure("[[table]]\nname = 'T'\nwhere = 'n < 100'");
    world.sync();
    world.sql(
        "BEGIN TRAN; INSERT dbo.T VALUES ('a', 1, 'x'); UPDATE dbo.T SET n = 2; UPDATE dbo.T SET big = NULL;
         UPDATE dbo.T SET big = 'y'; UPDATE dbo.T SET k = 'A'; UPDATE dbo.T SET k = 'b'; UPDATE dbo.T SET n = 100;
         UPDATE dbo.T SET n = 3; DELETE dbo.T; COMMIT",
    );
    world.sync();
    let expected = [
        "c a|1|x",
        "u a|1|x a|2|x",
        "u a|2|x a|2|NULL",
        "u a|2|NULL a|2|y",
        "d a|2|y",
        "c A|2|y",
        "d A|2|y",
        "c b|2|y",
        "d b|2|NULL",
        "c b|3|y",
        "d b|3|y",
    ];
    assert_eq!(world.kafka().events("dbo.T"), expected);
}

#[test]
fn values_are_exact_and_can_come_with_their_schemas() {
    let cases = [
        ("bit", "1", json!(true)),
        ("bigint", "-9223372036854775808", json!(i64::MIN)),
        ("real", "0.1", json!(0.1)),
        (
            "decimal(38,10)",
            "-9999999999999999999999999999.0000000001",
            json!("-9999999999999999999999999999.0000000001"),
        ),
        ("money", "0.01", json!("0.0100")),
        ("date", "'0001-01-01'", json!("0001-01-01Z")),
        ("time(7)", "'23:59:59.9999999'", json!("23:59:59.9999999Z")),
        ("time(0)", "'01:02:03'", json!("01:02:03Z")),
        ("datetime", "'1753-01-01T00:00:00.003'", json!("1753-01-01T00:00:00.003Z")),
        ("datetime2(7)", "'9999-12-31T23:59:59.9999999'", json!("9999-12-31T23:59:59.9999999Z")),
        ("datetimeoffset(7)", "'2020-01-01T00:00:00.0000001-09:30'", json!("2020-01-01T00:00:00.0000001-09:30")),
        ("uniqueidentifier", "'00112233-4455-6677-8899-aabbccddeeff'", json!("00112233-4455-6677-8899-AABBCCDDEEFF")),
        ("varbinary(9)", "0x00FF", json!("AP8=")),
        ("nvarchar(9)", "N'\"ж\\' + NCHAR(10)", json!("\"ж\\\n")),
    ];
    let world = World::new(Kind::Kafka);
    let columns: String = cases.iter().enumerate().map(|(at, case)| format!(", c{at} {}", case.0)).collect();
    world.table("dbo.T", &format!("id int PRIMARY KEY{columns}"));
    world.configure("schemas = true");
    for id in [1, 2] {
        world.sql(&format!(
            "INSERT dbo.T VALUES ({id}{})",
            cases.iter().map(|case| format!(", {}", case.1)).collect::<String>()
        ));
        world.sync();
    }
    let events: Vec<_> =
        world.kafka().messages("dbo.T").into_iter().filter(|message| message.frame.is_none()).collect();
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event.key["payload"]["id"])), [1, 2]);
    for event in events {
        let (row, fields) =
            (event.value["payload"]["after"].as_object().unwrap(), &event.value["schema"]["fields"][1]["fields"]);
        assert!(row.values().skip(1).eq(cases.iter().map(|case| &case.2)), "{row:?}");
        assert!(row.keys().eq(fields.as_array().unwrap().iter().map(|field| field["field"].as_str().unwrap())));
        assert_eq!(fields[10]["name"], "io.debezium.time.IsoTimestamp");
    }
}

#[test]
fn a_reload_begins_with_a_truncate_and_every_frame_marks_every_partition() {
    let world = World::with_two_tables(Kind::Kafka);
    world.configure("partitions = 3");
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id > 1");
    world.sync();
    world.run(&["reload", "Orders"]).exits(0);
    assert_eq!(world.rows(ORDERS), ["1|a"]);
    assert_eq!(world.kafka().events("dbo.Orders").iter().filter(|event| *event == "t").count(), 3);
    let frames = |table, partition| {
        let messages = world.kafka().messages(table).into_iter().filter(move |message| message.partition == partition);
        messages.filter_map(|message| message.frame?["frame"].as_i64()).collect::<Vec<_>>()
    };
    let first = frames("dbo.Orders", 0);
    assert!(first.len() > 3 && first.is_sorted());
    assert_eq!([frames("dbo.Orders", 2), frames("dbo.Other", 1)], [first.clone(), first]);
    world.run(&["reconcile"]).exits(2).says("nothing can be compared");
    world.run(&["status"]).exits(0).says("live");
}

/// The events that a reader has after a run was killed just before its commit, and another has finished.
fn after_a_kill_before_the_commit(arguments: &[&str]) -> [Vec<String>; 2] {
    let world = on_broker(arguments);
    world.sync();
    world.sql("INSERT dbo.Orders VALUES (4, 'd')");
    world.source.wait_for_capture();
    let switch = world.kafka().own.as_ref().unwrap().folder.path().join("no-commits");
    fs::write(&switch, "").unwrap();
    let running = world.start(&["sync"]);
    wait_until("the event has been sent", || {
        let mut is_sent = false;
        world.kafka().read("read_uncommitted", |message| is_sent |= message.value["op"] == "c");
        is_sent
    });
    running.kill();
    fs::remove_file(switch).unwrap();
    let meanwhile = world.kafka().events("dbo.Orders");
    world.sync();
    [meanwhile, world.kafka().events("dbo.Orders")]
}

#[test]
fn a_frame_is_seen_whole_or_not_at_all() {
    let expected = [LOADED.to_vec(), [&LOADED[..], &["c 4|d"]].concat()];
    assert_eq!(after_a_kill_before_the_commit(&[]), expected);
    assert_ne!(after_a_kill_before_the_commit(&["--no-isolation"]), expected);
}

/// The exit code of a run that was overtaken while it read, and how often its change was sent.
fn after_being_overtaken(arguments: &[&str], by: &[&str]) -> (Option<i32>, usize) {
    let world = on_broker(arguments);
    world.sync();
    world.sql("INSERT dbo.Orders VALUES (4, 'd')");
    world.source.wait_for_capture();
    let proxy = world.proxy_source();
    let (stale, resume) = paused_sync(&world, &proxy, READ);
    world.run(by).exits(0);
    resume.send(()).unwrap();
    (stale.finish().code, world.kafka().events("dbo.Orders").len() - LOADED.len())
}

#[test]
fn a_stale_producer_is_fenced_even_by_a_run_with_other_groups() {
    for by in [&["sync"][..], &["sync", "--shard", "0/1"]] {
        assert_eq!(after_being_overtaken(&[], by), (Some(4), 1));
        assert_eq!(after_being_overtaken(&["--no-fencing"], by), (Some(0), 2));
    }
}

#[test]
fn a_run_that_dies_between_its_claim_and_its_fencing_is_followed_by_one_that_fences() {
    let world = on_broker(&[]);
    world.sync();
    world.sql("INSERT dbo.Orders VALUES (4, 'd')");
    world.source.wait_for_capture();
    let (proxy, folder) = (world.proxy_source(), world.kafka().own.as_ref().unwrap().folder.path());
    let (stale, resume) = paused_sync(&world, &proxy, READ);
    world.configure("[[table]]\nname = 'Orders'\ngroup = 'new'\n[[table]]\nname = 'Other'\ngroup = 'new'");
    fs::write(folder.join("no-start"), format!("wakeline.{}.", world.kafka().name)).unwrap();
    let claimant = world.start(&["sync"]);
    wait_until("it has claimed the tables", || folder.join("refused").exists());
    claimant.kill();
    fs::remove_file(folder.join("no-start")).unwrap();
    world.sync();
    resume.send(()).unwrap();
    stale.finish().exits(4);
    assert_eq!(world.kafka().events("dbo.Orders")[LOADED.len()..], ["c 4|d"]);
}

#[test]
fn a_reload_gets_its_turn_under_follow() {
    let world = World::with_two_tables(Kind::Kafka);
    let _follower = world.start(&["sync", "--follow", "--listen", "off"]);
    let is_sent = |event: &str| world.kafka().events("dbo.Orders").iter().any(|it| it == event);
    wait_until("the load is sent", || is_sent("r 3|c"));
    world.run(&["reload", "Orders"]).exits(0);
    world.sql("INSERT dbo.Orders VALUES (4, 'd')");
    wait_until("the follower goes on", || is_sent("c 4|d"));
    assert_eq!(world.kafka().events("dbo.Orders"), [&LOADED[..], &["t"], &LOADED, &["c 4|d"]].concat());
}

#[test]
fn the_example_consumer_takes_any_text_and_goes_on_without_a_table_that_has_left() {
    let (world, postgres) = (World::with_two_tables(Kind::Kafka), Postgres::create());
    world.sync();
    let mut command = Command::new(support::binary("apply_frames"));
    command.args([&world.kafka().brokers, &postgres.plain_url()]);
    command.args(["Orders", "Other"].map(|table| format!("{}.dbo.{table}", world.kafka().name)));
    world.configure("[[table]]\nname = 'Orders'");
    for id in [4, 5] {
        let _consumer = Running::start(&mut command);
        world.sql(&format!("INSERT dbo.Orders VALUES ({id}, 'a' + CHAR(0))"));
        world.sync();
        let count = || postgres.try_execute("SELECT COUNT(*) FROM mirror");
        wait_until("the row is applied", || count().is_ok_and(|rows| rows == [(id + 3).to_string()]));
    }
}

#[test]
fn a_frame_that_is_too_slow_is_split_and_a_transaction_that_is_holds_its_table() {
    let world = on_broker(&["--bytes-per-second", "100000"]);
    world.table("dbo.T", "id int PRIMARY KEY, v uniqueidentifier");
    world.configure("transaction_timeout = '5s'");
    world.sync();
    let insert = |first, count| world.sql(&format!("INSERT dbo.T SELECT i + {first}, NEWID() FROM {}", numbers(count)));
    (0..8).for_each(|part| drop(insert(part * 1000, 1000)));
    world.sync().says("is split");
    assert_eq!(world.kafka().events("dbo.T").len(), 8000);
    insert(10_000, 8000);
    world.sql("DELETE dbo.Orders WHERE id > 1");
    assert_eq!(world.sync_exits(3).says("transaction_timeout").alerts(), ["held dbo.T"]);
    assert_eq!((world.kafka().events("dbo.T").len(), world.rows(ORDERS)), (8000, vec!["1|a".to_owned()]));
}

#[test]
fn a_source_that_cannot_tell_the_order_is_held() {
    let world = World::on(Server::standin(&["--version", "2008r2"]), Kind::Kafka, "Latin1_General_CI_AS");
    world.table("dbo.T", "id int PRIMARY KEY");
    world.sync_exits(3).says("KB3030352");

    let world = World::with_two_tables(Kind::Kafka);
    let login = world.use_least_privilege(&["dbo.Orders"]);
    world.run(&["check"]).exits(1).says("GRANT SELECT ON cdc.[dbo_Orders_CT]");
    world.sql(&format!("GRANT SELECT ON cdc.dbo_Orders_CT TO {login}; GRANT VIEW DATABASE STATE TO {login}"));
    world.sync();
}

#[test]
fn tls_and_sasl() {
    let folder = tempfile::tempdir().unwrap();
    let request = support::SELF_SIGNED.split(' ');
    assert!(Command::new("openssl").args(request).current_dir(&folder).output().unwrap().status.success());
    let ca = format!("ca_file = '{}'", folder.path().join("certificate.pem").display());
    let world = on(Kafka::own(folder, &["--tls", "--password", "kafka-Secret"]));
    world.configure("user = 'etl'\npassword_file = 'password'\ntls = true\nsasl = 'plain'");
    fs::write(world.path("password"), "kafka-Secret\n").unwrap();
    world.sync_exits(1).says("certificate verify failed");
    world.configure(&ca);
    for (old, new) in [("plain", "plain"), ("plain", "scram-sha-256"), ("scram-sha-256", "scram-sha-512")] {
        world.edit(old, new);
        assert_eq!(world.sync().never_says("kafka-Secret").table("dbo.Orders")["state"], "live");
    }
    fs::write(world.path("password"), "wrong-Secret").unwrap();
    world.sync_exits(1).says("Authentication failed").never_says("wrong-Secret");
}

#[test]
fn every_kind_of_polling_sends_events() {
    let world = World::for_polling(Kind::Kafka, true);
    let kinds = support::polled::KINDS.iter().filter(|via| **via != "lagged-window");
    let tables =
        Vec::from_iter(kinds.map(|via| (*via, world.polled_table(&format!("by_{}", via.replace('-', "_")), via, ""))));
    for rows in ["VALUES (1, 10), (2, 20)", "VALUES (3, 30)"] {
        tables.iter().for_each(|(_, table)| drop(world.sql(&table.insert(rows))));
        world.stamp_frame();
        world.sync();
    }
    world.run(&["check"]).exits(0).says("consumers keep deleted rows");
    for (via, table) in &tables {
        assert_eq!(table.rows(&world), ["1|10", "2|20", "3|30"], "{via}");
    }
}
