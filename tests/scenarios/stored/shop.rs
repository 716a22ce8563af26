//! The source and the config that every fixture was written from. They must never change.

use serde_json::{Value, json};
use support::{Kafka, Kind, Server, World};

/// The tables with CDC.
pub const TABLES: [&str; 7] = ["Mirror", "Audit", "History", "Shaped", "Held", "Loading", "Dormant"];
pub const TYPO: &str = "exclude = ['no such column']\n";
pub const DORMANT: &str = "[[table]]\nname = 'Dormant'\n";
pub const LOADING: &str = "[[table]]\nname = 'Loading'\n";

/// What the application does, in steps. Wakeline runs after the first and the second, and is killed after the fourth.
pub const STEPS: [&str; 4] = [
    "INSERT dbo.Tracked VALUES (1, 10, '2024-01-01'); INSERT dbo.Whole VALUES (1, 10, '2024-01-01');
     INSERT dbo.Loading (id) VALUES (3), (4), (5), (6), (7), (8)",
    "UPDATE dbo.Mirror SET price = 2 WHERE id = 2; UPDATE dbo.Audit SET price = 2 WHERE id = 2;
     UPDATE dbo.History SET price = 2 WHERE id = 2; UPDATE dbo.Shaped SET price = 2 WHERE id = 2",
    "UPDATE dbo.Held SET note = 'waiting' WHERE id = 1; DELETE dbo.Dormant WHERE id = 1",
    "UPDATE dbo.Loading SET note = 'kept' WHERE id = 1; DELETE dbo.Loading WHERE id = 2",
];

pub fn keeps_the_past(kind: Kind) -> bool {
    !matches!(kind, Kind::ClickHouse | Kind::Kafka)
}

/// Before the first step. The config has all tables but Loading.
pub fn open(kind: Kind) -> World {
    let mut world = World::on(Server::standin(&[]), kind, "SQL_Latin1_General_CP1_CI_AS");
    if kind == Kind::Kafka {
        world.move_to_kafka(Kafka { name: "shop".into(), ..Kafka::own(tempfile::tempdir().unwrap(), &[]) });
    }
    world.set("range_rows = 2\nconnections = 3");
    world.configure("[[table]]\nname = 'Mirror'\nrename = { note = 'remark' }");
    for (table, mode) in [("Audit", "audit"), ("History", "history")] {
        let mode = if keeps_the_past(kind) { mode } else { "mirror" };
        world.configure(&format!("[[table]]\nname = '{table}'\nmode = '{mode}'"));
    }
    world.configure(
        "[[table]]\nname = 'Shaped'\nwhere = 'id > 1'\nderive = { twice = { sql = 'id * 2', type = 'int' } }",
    );
    world.configure(DORMANT);
    world.alter_database("CHANGE_TRACKING = ON");
    world.polled_table("Tracked", "change-tracking", "");
    world.polled_table("Whole", "full", "");
    world.configure("[[table]]\nname = 'Held'");
    for table in TABLES {
        world.table(&format!("dbo.{table}"), "id int PRIMARY KEY, note nvarchar(9), at datetime2(7), price money");
        world.sql(&format!(
            "INSERT dbo.{table} VALUES (1, N'один', '2024-02-29T01:02:03.1234567', 1.5), (2, NULL, NULL, NULL)"
        ));
    }
    world
}

/// Returns the last commit, as the state has it.
pub fn take_step(world: &World, step: &str) -> Value {
    world.sql(step);
    world.source.wait_for_capture();
    let last = world.sql(
        "SELECT TOP (1) CONVERT(varchar(22), start_lsn, 1), CONVERT(varchar(30), tran_end_time, 126) \
         FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC",
    );
    let (lsn, time) = last[0].split_once('|').unwrap();
    json!({ "lsn": lsn, "time": time })
}
