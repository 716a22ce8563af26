//! The table that is timed, and the changes made to it.

use clap::ValueEnum;
use support::{World, numbers};

/// Tells whether all rows, and their latest values, arrived.
pub const FINGERPRINT: &str = "SELECT COUNT(*), SUM(CAST(n AS bigint)), SUM(CAST(qty AS bigint)) FROM dbo.T";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Shape {
    /// 3 columns
    Narrow,
    /// 13 columns of the everyday types
    Typical,
    /// 200 columns
    Wide,
    /// With a value of 100 KB
    Large,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Key {
    Int,
    Guid,
    Text,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Changes {
    Inserts,
    /// Four tenths inserts, half updates, a tenth deletes
    Mixed,
    /// A hundredth of the rows, each updated a hundred times
    Hot,
}

const EVERYDAY: [(&str, &str); 10] = [
    ("bigint", "CONVERT(bigint, i) * 7919"),
    ("nvarchar(60)", "N'Customer number ' + CONVERT(nvarchar(12), i % 100000)"),
    ("varchar(80)", "'somebody.' + CONVERT(varchar(12), i) + '@example.com'"),
    ("decimal(18,2)", "(i % 99991) * 0.37"),
    ("money", "(i % 9973) * 1.01"),
    ("datetime", "DATEADD(s, i, '2020-01-01')"),
    ("datetime2(7)", "DATEADD(ms, i, CONVERT(datetime2(7), '2024-01-01 00:00:00.1234567'))"),
    ("bit", "i % 2"),
    ("uniqueidentifier", "NEWID()"),
    (
        "nvarchar(200)",
        "CASE WHEN i % 3 > 0 THEN N'Leave it with the neighbour at number ' + CONVERT(nvarchar(9), i % 500) END",
    ),
];

/// The type and the value of each column after `id`, `n` and `qty`.
fn further_columns(shape: Shape) -> Vec<(&'static str, &'static str)> {
    match shape {
        Shape::Narrow => Vec::new(),
        Shape::Typical => EVERYDAY.into(),
        Shape::Wide => EVERYDAY.into_iter().cycle().take(197).collect(),
        Shape::Large => vec![("varchar(max)", "REPLICATE(CONVERT(varchar(max), CONVERT(char(10), i)), 10000)")],
    }
}

fn key_column(key: Key) -> (&'static str, &'static str) {
    match key {
        Key::Int => ("int", "i"),
        Key::Guid => ("uniqueidentifier", "NEWID()"),
        Key::Text => ("varchar(30)", "'ORDER-' + CONVERT(varchar(12), i)"),
    }
}

fn insert(world: &World, shape: Shape, key: Key, after: u64, rows: u64) {
    let values: String = further_columns(shape).iter().map(|(_, value)| format!(", {value}")).collect();
    let source = format!("(SELECT i + {after} AS i FROM {}) AS shifted", numbers(rows));
    world.sql(&format!("INSERT dbo.T SELECT {}, i, i % 10{values} FROM {source}", key_column(key).1));
}

pub fn create(world: &World, shape: Shape, key: Key, rows: u64) {
    let columns: String =
        further_columns(shape).iter().enumerate().map(|(place, it)| format!(", c{place} {}", it.0)).collect();
    world.sql("EXEC sp_configure 'max text repl size', -1; RECONFIGURE");
    world.sql(&format!("CREATE TABLE dbo.T (id {} PRIMARY KEY, n int, qty int{columns})", key_column(key).0));
    insert(world, shape, key, 0, rows);
    world.track("dbo.T", "");
}

/// As many changes as the table has rows.
pub fn change(world: &World, shape: Shape, key: Key, changes: Changes, rows: u64) {
    match changes {
        Changes::Inserts => insert(world, shape, key, rows, rows),
        Changes::Mixed => {
            world.sql("UPDATE dbo.T SET qty = qty + 1 WHERE n % 2 = 0; DELETE dbo.T WHERE n % 10 = 1");
            insert(world, shape, key, rows, rows * 4 / 10);
        }
        Changes::Hot => drop(world.sql(&"UPDATE dbo.T SET qty = qty + 1 WHERE n % 100 = 0;".repeat(100))),
    }
}
