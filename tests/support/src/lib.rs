//! What the tests, the demo and the benchmarks share. None of it uses the product's code: it drives the binary, and
//! talks to the servers with statements that a real one accepts.

mod clickhouse;
mod client;
mod dump;
mod helper;
mod kafka;
pub mod polled;
mod pooler;
mod postgres;
mod programs;
mod proxy;
mod run;
mod server;
mod warehouse;
pub mod workload;
mod world;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

pub use clickhouse::ClickHouse;
pub use client::Client;
pub use kafka::Kafka;
pub use pooler::Pooler;
pub use postgres::Postgres;
pub use programs::binary;
pub use proxy::{Proxy, Then};
pub use run::{Run, Running};
pub use server::Server;
pub use warehouse::{Kind, Warehouse};
pub use world::World;

/// The arguments of `openssl` that make a key and a certificate for localhost.
pub const SELF_SIGNED: &str = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out certificate.pem";

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now()
        + Duration::from_secs(std::env::var("WAKELINE_TEST_PATIENCE").map_or(900, |seconds| seconds.parse().unwrap()));
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(20));
    }
}

/// A derived table `n(i)` of the numbers 1 to `count`, in T-SQL that any version takes.
pub fn numbers(count: u64) -> String {
    let places = (count.max(2) - 1).ilog10() + 1;
    let top = count.div_ceil(10_u64.pow(places - 1));
    let digits = |place| {
        let values: Vec<_> =
            (0..if place + 1 == places { top } else { 10 }).map(|digit| format!("({digit})")).collect();
        format!("(VALUES {}) AS d{place}(d)", values.join(","))
    };
    let sum: Vec<_> = (0..places).map(|place| format!("d{place}.d * {}", 10_u64.pow(place))).collect();
    let (sum, tables) = (sum.join(" + "), (0..places).rev().map(digits).collect::<Vec<_>>().join(" CROSS JOIN "));
    format!("(SELECT {sum} + 1 AS i FROM {tables} WHERE {sum} < {count}) AS n")
}

/// Makes a test of each function for every SQL warehouse, and for the further targets that follow its name. This is
/// the conformance suite: ClickHouse and Kafka are in the tests of what they promise.
#[macro_export]
macro_rules! in_every_target {
    ($($test:ident $(: $($further:ident)+)?),+ $(,)?) => {
        $(mod $test {
            $($(#[test]
            fn $further() {
                super::$test($crate::Kind::further(stringify!($further)));
            })+)?

            #[test]
            fn duckdb() {
                super::$test($crate::Kind::DuckDb);
            }

            #[test]
            fn postgres() {
                super::$test($crate::Kind::Postgres);
            }

            #[test]
            fn sqlserver() {
                super::$test($crate::Kind::SqlServer);
            }

            #[test]
            fn sqlserver_without_merge() {
                super::$test($crate::Kind::SqlServerWithoutMerge);
            }
        })+
    };
}

/// Runs its closure when it goes out of scope, so that a failed test still stops its threads.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
