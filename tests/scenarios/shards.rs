//! Groups, and runners that share them out.

use std::collections::BTreeSet;

use support::{Kind, Running, World, in_every_target, wait_until};

use crate::faults::READ;

in_every_target!(runners_can_die_and_change_in_number: clickhouse kafka, a_group_has_a_lock_of_its_own: clickhouse);

const TABLES: usize = 7;

fn with_tables(kind: Kind) -> World {
    let world = World::new(kind);
    for number in 0..TABLES {
        world.table(&format!("dbo.T{number}"), "id int PRIMARY KEY");
        world.sql(&format!("INSERT dbo.T{number} VALUES (0)"));
    }
    world.configure(
        "[[table]]\nname = '*'\n[[table]]\nname = 'T0'\ngroup = 'pair'\n[[table]]\nname = 'T1'\ngroup = 'pair'",
    );
    world
}

#[test]
fn each_group_has_one_shard_and_that_never_changes() {
    let world = with_tables(Kind::DuckDb);
    world.source.wait_for_capture();
    let tables = |arguments: &[&str]| {
        let result = world.run(&[&["sync", "--json", "--shard"], arguments].concat()).exits(0).json();
        result["tables"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["table"].as_str().unwrap().replace("dbo.T", ""))
            .collect::<String>()
    };
    let shares = ["0/3", "1/3", "2/3"].map(|shard| (tables(&[shard, "--dry-run"]), tables(&[shard])));
    assert_eq!(shares.each_ref().map(|(planned, _)| planned), ["4", "01256", "3"]);
    assert!(shares.iter().all(|(planned, synced)| planned == synced));
    assert_eq!(tables(&["99/100"]), "");
    assert_eq!(world.run(&["status", "--json"]).exits(0).json()["tables"].as_array().unwrap().len(), TABLES);
    world.run(&["sync", "--shard", "3/3"]).exits(2).says("counts from 0");
}

fn runners_can_die_and_change_in_number(kind: Kind) {
    let world = with_tables(kind);
    let runner =
        |shard: &str| world.start(&["sync", "--follow", "--listen", "off", "--interval", "500ms", "--shard", shard]);
    let mut rows = 1;
    let mut insert_and_see = |between: &mut dyn FnMut()| {
        for _ in 0..3 {
            world.sql(&(0..TABLES).map(|number| format!("INSERT dbo.T{number} VALUES ({rows});")).collect::<String>());
            rows += 1;
        }
        between();
        let counts: Vec<_> = (0..TABLES).map(|number| format!("(SELECT COUNT(*) FROM dbo.T{number})")).collect();
        wait_until("every table has every row", || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            world.warehouse.try_rows(&format!("SELECT {}", counts.join(" + "))) == Ok(vec![(rows * TABLES).to_string()])
        });
    };
    let mut runners: Vec<Running> = ["0/3", "1/3", "2/3"].map(runner).into();
    insert_and_see(&mut || {});
    insert_and_see(&mut || {
        runners.remove(1).kill();
        runners.push(runner("1/3"));
    });
    runners.extend(["0/2", "1/2"].map(runner));
    insert_and_see(&mut || {});
    insert_and_see(&mut || runners.drain(..3).for_each(|old| drop(old.kill())));
    drop(runners);
    if kind == Kind::Kafka {
        for number in 0..TABLES {
            let created: Vec<_> =
                world.kafka().events(&format!("dbo.T{number}")).into_iter().filter(|it| it.starts_with('c')).collect();
            assert_eq!(created.len(), BTreeSet::from_iter(&created).len(), "{created:?}");
            assert!(created.len() >= 9);
        }
    } else {
        world.run(&["reconcile"]).exits(0);
    }
}

fn a_group_has_a_lock_of_its_own(kind: Kind) {
    let world = with_tables(kind);
    world.sync();
    world.sql(&(0..TABLES).map(|number| format!("DELETE dbo.T{number};")).collect::<String>());
    world.source.wait_for_capture();
    let proxy = world.proxy_source();
    let (resume, paused) = std::sync::mpsc::channel();
    proxy.before(READ, 0, move || paused.recv().map_or(support::Then::Cut, |()| support::Then::Continue));
    let first = world.start(&["sync", "--shard", "0/3"]);
    wait_until("the run pauses", || proxy.acted() == 1);
    for arguments in [&["sync"][..], &["sync", "--shard", "0/1"]] {
        world.run(arguments).exits(4);
    }
    // A DuckDB file has one writer, whatever the locks say.
    if kind != Kind::DuckDb {
        world.run(&["sync", "--shard", "1/3"]).exits(0);
    }
    resume.send(()).unwrap();
    first.finish().exits(0);
}
