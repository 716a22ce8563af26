//! Money moves between accounts in two tables while the product is killed again and again. A reader of the
//! warehouse must never see the total change.

use std::{
    collections::BTreeSet,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use support::{Kind, Postgres, Running, World, in_every_target, numbers, wait_until};

in_every_target!(the_total_never_changes_through_200_kills, nor_does_it_in_audit_and_history_tables_with_rules);

const TABLES: [&str; 2] = ["dbo.Checking", "dbo.Savings"];
const KILLS: usize = 200;
/// On a busy machine no run catches up with the transfers, however long it may live.
const LONGEST_LIFETIME: Duration = Duration::from_secs(1);
const ACCOUNTS: u64 = 50;
const TOTAL: i64 = 2 * ACCOUNTS as i64 * 1000;

fn transfer(random: &mut Rng) -> String {
    let (from, to, amount) = (random.u64(1..=ACCOUNTS), random.u64(1..=ACCOUNTS), random.i32(-99..100));
    let renumber = if random.u8(..10) == 0 {
        format!("UPDATE dbo.Savings SET id = {} - id;", ACCOUNTS + 1)
    } else {
        String::new()
    };
    format!(
        "BEGIN TRAN; UPDATE dbo.Checking SET balance = balance - {amount} WHERE id = {from}; {renumber} \
         UPDATE dbo.Savings SET balance = balance + {amount} WHERE id = {to}; COMMIT"
    )
}

fn sums_of(tables: &[String; 2]) -> String {
    format!("SELECT (SELECT SUM(balance) FROM {}), (SELECT SUM(balance) FROM {})", tables[0], tables[1])
}

/// The two tables' sums, from one snapshot; `None` while the warehouse admits no reader.
fn look(world: &World, live: &[String; 2]) -> Option<[i64; 2]> {
    let sums = sums_of(live);
    let isolation = if world.kind.is_sql_server() { "SET TRANSACTION ISOLATION LEVEL SNAPSHOT;" } else { "" };
    let row = match world.warehouse.try_rows(&format!("{isolation} {sums}")) {
        Err(error) if error.contains("lock") => return None,
        rows => rows.unwrap().remove(0),
    };
    row.split_once('|').map(|(checking, savings)| [checking.parse().unwrap(), savings.parse().unwrap()])
}

fn the_total_never_changes_through_200_kills(kind: Kind) {
    bank(&World::new(kind), ["", ""]);
}

fn nor_does_it_in_audit_and_history_tables_with_rules(kind: Kind) {
    let world = World::new(kind);
    world.configure(
        "[[table]]\nname = 'Checking'\nmode = 'audit'\nderive = { owes = { sql = '-balance', type = 'int' } }",
    );
    world.configure("[[table]]\nname = 'Savings'\nmode = 'history'\nwhere = 'id > 0'");
    bank(&world, ["WHERE _wl_op <> 'D' AND owes = -balance", "WHERE _wl_valid_to IS NULL"]);
    // No account is ever closed, so each version but the last ends where exactly one other begins.
    let broken = "SELECT a.id FROM dbo.Savings AS a LEFT JOIN dbo.Savings AS b ON a.id = b.id AND a._wl_valid_to = b._wl_valid_from \
                  WHERE a._wl_valid_to IS NOT NULL GROUP BY a.id, a._wl_valid_from HAVING COUNT(b.id) <> 1";
    assert_eq!(world.rows(broken), [""; 0]);
}

/// `conditions` pick the rows of each table that the source has now.
fn bank(world: &World, conditions: [&str; 2]) {
    let live = [format!("dbo.Checking {}", conditions[0]), format!("dbo.Savings {}", conditions[1])];
    open_accounts(world);
    kill_under_transfers(world, KILLS, || look(world, &live));
    for (table, live) in TABLES.iter().zip(&live) {
        assert_eq!(
            world.rows(&format!("SELECT id, balance FROM {live}")),
            world.sql(&format!("SELECT * FROM {table}"))
        );
    }
}

/// The example consumer is killed too.
#[test]
fn nor_does_it_behind_a_kafka_consumer_that_waits_for_the_markers() {
    let (world, postgres) = (World::new(Kind::Kafka), Postgres::create());
    open_accounts(&world);
    let topics = TABLES.map(|table| format!("{}.{table}", world.kafka().name));
    let mut command = Command::new(support::binary("apply_frames"));
    command.args([&world.kafka().brokers, &postgres.plain_url()]).args(&topics);
    let of = |topic: &str| format!("FROM mirror WHERE topic = '{topic}'");
    let mirrors = topics
        .each_ref()
        .map(|it| format!("(SELECT (row ->> 'id')::int AS id, (row ->> 'balance')::int AS balance {}) AS t", of(it)));
    let sums = || {
        let row = postgres.try_execute(&sums_of(&mirrors)).ok()?.remove(0);
        let (checking, savings) = row.split_once('|')?;
        Some([checking.parse().ok()?, savings.parse().ok()?])
    };
    let (mut consumer, mut started) = (Some(Running::start(&mut command)), Instant::now());
    wait_until("both tables are loaded", || sums().is_some());
    kill_under_transfers(&world, KILLS / 4, || {
        if started.elapsed() > Duration::from_secs(3) {
            assert_eq!(consumer.take().unwrap().kill().code, None, "the consumer ended by itself");
            (consumer, started) = (Some(Running::start(&mut command)), Instant::now());
        }
        sums()
    });
    for (table, mirror) in TABLES.iter().zip(&mirrors) {
        let source = world.sql(&format!("SELECT * FROM {table}"));
        wait_until("the consumer has caught up", || {
            postgres.try_execute(&format!("SELECT * FROM {mirror}")).unwrap() == source
        });
    }
}

fn open_accounts(world: &World) {
    for table in TABLES {
        world.table(table, "id int PRIMARY KEY, balance int NOT NULL");
        world.sql(&format!("INSERT {table} SELECT i, 1000 FROM {}", numbers(ACCOUNTS)));
    }
    world.set("frame_transactions = 10");
    world.sync();
}

/// Goes on until it has killed so many runs, and `look` has seen half as many states.
fn kill_under_transfers(world: &World, least_kills: usize, mut look: impl FnMut() -> Option<[i64; 2]>) {
    let (is_over, mut states) = (AtomicBool::new(false), BTreeSet::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (client, mut random) = (world.server.connect(&world.database), Rng::with_seed(1));
            while !is_over.load(Relaxed) {
                client.execute(&transfer(&mut random));
                thread::sleep(Duration::from_millis(20));
            }
        });
        let _stop_the_writer = support::OnDrop(|| is_over.store(true, Relaxed));
        let (mut random, mut kills, mut lifetime) = (Rng::with_seed(2), 0, Duration::from_millis(200));
        let mut watch = || {
            let Some([checking, savings]) = look() else { return 0 };
            assert_eq!(checking + savings, TOTAL, "a reader saw half a transaction");
            states.insert(checking);
            states.len()
        };
        while kills < least_kills || watch() < least_kills / 2 {
            let (mut running, end) = (world.start(&["sync"]), Instant::now() + lifetime.mul_f64(random.f64() * 2.0));
            while Instant::now() < end && !running.has_ended() {
                // A reader of a DuckDB file only keeps the writer out, so it looks once the run is dead.
                if world.kind != Kind::DuckDb {
                    watch();
                }
                thread::sleep(Duration::from_millis(2));
            }
            // Keeps the kills spread over a whole run, however fast this machine is.
            match running.kill() {
                run if run.code.is_none_or(|code| cfg!(windows) && code == 1) => {
                    (kills, lifetime) = (kills + 1, lifetime.mul_f64(1.02).min(LONGEST_LIFETIME))
                }
                run => (_, lifetime) = (run.exits(0), lifetime.mul_f64(0.9)),
            }
            watch();
        }
    });
    world.sync();
}
