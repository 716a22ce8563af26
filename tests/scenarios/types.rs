//! Every type arrives exactly: as a value and as a key, by first load and by CDC.

use support::{Kind, World, in_every_target};

use crate::type_cases::{CASES, Case};

in_every_target!(
    every_type_as_a_value,
    every_type_as_a_key,
    columns_that_the_server_fills,
    values_too_large_for_bulk_load: clickhouse,
    half_a_surrogate_pair_blocks_nothing: clickhouse,
);

fn world_with_types(kind: Kind) -> World {
    let world = World::new(kind);
    world.sql("CREATE TYPE dbo.Phone FROM varchar(12)");
    world
}

/// The values get the ids from `first` on.
fn inserts(table: &str, case: &Case, first: usize) -> String {
    (first..)
        .zip(case.values)
        .map(|(id, (value, _))| format!("INSERT {table} (id, v) VALUES ({id}, {value});"))
        .collect()
}

/// The table has the case's values with ids from each of `firsts`, and no others but NULL.
#[track_caller]
fn assert_values(world: &World, table: &str, case: &Case, firsts: &[usize]) {
    if world.kind.is_sql_server() {
        // The warehouse makes the same values from the literals, and shows the bytes of both.
        let declared = case.stored.unwrap_or(case.declared);
        let collate = if declared.contains("char") && !declared.contains("COLLATE") {
            "COLLATE SQL_Latin1_General_CP1_CI_AS"
        } else {
            ""
        };
        world.warehouse.execute(&format!("CREATE TABLE #expected (id int, v {declared} {collate})"));
        firsts.iter().for_each(|&first| world.warehouse.execute(&inserts("#expected", case, first)));
        let shown = match declared {
            "sql_variant" => {
                "CONVERT(varchar(30), SQL_VARIANT_PROPERTY(v, 'BaseType')), CONVERT(int, SQL_VARIANT_PROPERTY(v, 'Scale')), \
                              (SELECT MIN(e.id) FROM #expected AS e WHERE e.v = t.v)"
            }
            _ => "CONVERT(varchar(max), CONVERT(varbinary(max), v), 1)",
        };
        let rows = |table| world.rows(&format!("SELECT id, {shown} FROM {table} AS t WHERE v IS NOT NULL"));
        assert_eq!(rows(table), rows("#expected"), "{}", case.declared);
        return world.warehouse.execute("DROP TABLE #expected");
    }
    let companions: String = case.companions.iter().map(|suffix| format!(", _wl_v_{suffix}")).collect();
    let shown = match world.kind {
        Kind::Postgres if !case.in_postgres.is_empty() => case.in_postgres.to_vec(),
        _ => case.values.iter().map(|(_, shown)| *shown).collect(),
    };
    let expected = firsts.iter().flat_map(|&first| (first..).zip(&shown)).map(|(id, shown)| format!("{id}|{shown}"));
    let mut expected: Vec<_> = expected.collect();
    expected.sort();
    assert_eq!(
        world.rows(&format!("SELECT id, v{companions} FROM {table} WHERE v IS NOT NULL")),
        expected,
        "{}",
        case.declared
    );
}

fn every_type_as_a_value(kind: Kind) {
    deliver_every_value(&world_with_types(kind));
}

/// With one connection, tiberius carries the rows in place of the faster driver.
#[test]
fn every_type_through_the_other_driver() {
    let world = world_with_types(Kind::DuckDb);
    world.set("connections = 1");
    deliver_every_value(&world);
}

fn deliver_every_value(world: &World) {
    let tables = || CASES.iter().enumerate().map(|(number, case)| (format!("dbo.T{number}"), case));
    for (table, case) in tables() {
        world.table(&table, &format!("id int PRIMARY KEY, v {} NULL", case.declared));
        world.sql(&format!("{} INSERT {table} (id) VALUES (0), (99)", inserts(&table, case, 1)));
    }
    world.sync();
    for (table, case) in tables() {
        world.sql(&format!("{} INSERT {table} (id) VALUES (100)", inserts(&table, case, 101)));
        world.sql(&format!(
            "UPDATE {table} SET v = {} WHERE id = 99; UPDATE {table} SET v = NULL WHERE id = 99",
            case.values[0].0
        ));
    }
    world.sync();
    world.run(&["reconcile"]).exits(0);
    world.run(&["reload", "*"]).exits(0);
    for (table, case) in tables() {
        assert_values(world, &table, case, &[1, 101]);
        assert_eq!(
            world.rows(&format!("SELECT id FROM {table} WHERE v IS NULL")),
            ["0", "100", "99"],
            "{}",
            case.declared
        );
    }
}

fn every_type_as_a_key(kind: Kind) {
    let world = world_with_types(kind);
    world.set("range_rows = 1");
    let tables = || {
        CASES.iter().filter(|case| case.can_be_key).enumerate().map(|(number, case)| (format!("dbo.T{number}"), case))
    };
    for (table, case) in tables() {
        world.table(&table, &format!("id int, v {} PRIMARY KEY", case.declared));
        world.sql(&inserts(&table, case, 1));
    }
    world.sync();
    tables().for_each(|(table, _)| drop(world.sql(&format!("UPDATE {table} SET id = id + 100"))));
    world.sync();
    tables().for_each(|(table, case)| assert_values(&world, &table, case, &[101]));
    tables().for_each(|(table, _)| drop(world.sql(&format!("DELETE {table}"))));
    world.sync();
    tables().for_each(|(table, case)| assert_values(&world, &table, case, &[]));
    tables().for_each(|(table, case)| drop(world.sql(&inserts(&table, case, 201))));
    world.sync();
    world.run(&["reconcile"]).exits(0);
    tables().for_each(|(table, case)| assert_values(&world, &table, case, &[201]));
}

fn columns_that_the_server_fills(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "id int IDENTITY(5, 5) PRIMARY KEY, rare int SPARSE NULL, version rowversion");
    world.sql(
        "CREATE TABLE dbo.Temporal (id int PRIMARY KEY, since datetime2(3) GENERATED ALWAYS AS ROW START HIDDEN, \
         till datetime2(3) GENERATED ALWAYS AS ROW END HIDDEN, PERIOD FOR SYSTEM_TIME (since, till)) WITH (SYSTEM_VERSIONING = ON)",
    );
    world.track("dbo.Temporal", "");
    for round in 1..=2 {
        world.sql(&format!("INSERT dbo.T (rare) VALUES (NULL), (7); INSERT dbo.Temporal (id) VALUES ({round})"));
        world.sync();
    }
    assert_eq!(world.rows("SELECT id, rare FROM dbo.T"), ["10|7", "15|NULL", "20|7", "5|NULL"]);
    let as_hex = "SELECT id, CONVERT(varchar(16), CONVERT(binary(8), version), 2) FROM dbo.T";
    let in_warehouse = match kind {
        Kind::DuckDb | Kind::ClickHouse => "SELECT id, hex(version) FROM dbo.T",
        Kind::Postgres => "SELECT id, upper(encode(version, 'hex')) FROM dbo.T",
        _ => as_hex,
    };
    assert_eq!(world.rows(in_warehouse), world.sql(as_hex));
    assert_eq!(
        world.rows("SELECT id FROM dbo.Temporal WHERE till = '9999-12-31 23:59:59.999' AND since > '2020-01-01'"),
        ["1", "2"]
    );
}

/// CDC has NULL for it, so a copy would be right after the load and wrong after the first change.
#[test]
fn a_computed_column_is_left_out_with_a_notice() {
    let world = World::new(Kind::DuckDb);
    world.table("dbo.T", "id int PRIMARY KEY, stamp AS GETDATE()");
    world.sql("INSERT dbo.T VALUES (1)");
    world.sync().says("computed column stamp");
    world.sql("INSERT dbo.T VALUES (2)");
    assert!(world.sync().alerts().is_empty());
    assert_eq!(world.rows("SELECT * FROM dbo.T"), ["1", "2"]);
}

fn values_too_large_for_bulk_load(kind: Kind) {
    let world = World::new(kind);
    world.sql("EXEC sp_configure 'max text repl size', -1; RECONFIGURE");
    world.table("dbo.T", "id int PRIMARY KEY, body nvarchar(max), d decimal(38,38), made datetime, g uniqueidentifier");
    let lengths = [32_767, 32_768, 1, 300_000];
    for first in [0, 10] {
        for (id, length) in (first..).zip(lengths) {
            let body = format!("REPLICATE(CONVERT(nvarchar(max), N'ж'), {length})");
            world.sql(&format!("INSERT dbo.T VALUES ({id}, {body}, 0.5, '2020-01-01T00:00:00.003', NULL)"));
        }
        world.sync();
    }
    let expected = [0, 10]
        .into_iter()
        .flat_map(|first| (first..).zip(lengths))
        .map(|(id, length)| format!("{id}|{}", "ж".repeat(length)));
    let mut expected: Vec<_> = expected.collect();
    expected.sort();
    assert!(
        world.rows("SELECT id, body FROM dbo.T WHERE d = 0.5 AND made = '2020-01-01T00:00:00.003' AND g IS NULL")
            == expected
    );
}

fn half_a_surrogate_pair_blocks_nothing(kind: Kind) {
    let world = World::new(kind);
    world.table("dbo.T", "k nvarchar(2) COLLATE Latin1_General_BIN2 PRIMARY KEY, id int");
    world.sql("INSERT dbo.T VALUES (NCHAR(55357), 1), (NCHAR(55358), 2), (NCHAR(65533), 3)");
    let alerts = world.sync().alerts();
    world.sql("DELETE dbo.T WHERE id = 2");
    world.sync();
    if kind.is_sql_server() {
        assert_eq!(
            (world.rows("SELECT id, UNICODE(k) FROM dbo.T"), alerts),
            (vec!["1|55357".into(), "3|65533".into()], vec![])
        );
    } else {
        assert_eq!(alerts, ["replaced_character dbo.T"]);
        assert_eq!(world.rows("SELECT id, k FROM dbo.T"), ["1|\u{10F03D}", "3|\u{FFFD}"]);
    }
    world.run(&["reconcile"]).exits(0);
}

#[test]
fn companions_can_be_turned_off_except_in_keys() {
    let world = World::new(Kind::DuckDb);
    world.configure("[target]\ncompanions = false");
    world.table("dbo.T", "k time(7) PRIMARY KEY, v time(7)");
    world.sql("INSERT dbo.T VALUES ('00:00:00.0000001', '00:00:00.0000019')");
    world.sync();
    assert_eq!(world.rows("SELECT * FROM dbo.T"), ["00:00:00|00:00:00.000001|100"]);
    world.run(&["reconcile"]).exits(0);
    world.edit("companions = false", "");
    world.sync();
    assert_eq!(world.rows("SELECT * FROM dbo.T"), ["00:00:00|00:00:00.000001|100|900"]);
}

#[test]
fn postgres_gets_a_substitute_for_nul_that_merges_no_keys() {
    let world = World::new(Kind::Postgres);
    world.table("dbo.T", "k nvarchar(2) COLLATE Latin1_General_BIN2 PRIMARY KEY, id int");
    world.sql("INSERT dbo.T VALUES (N'a' + NCHAR(0), 1), (N'a', 2), (N'\u{10F800}', 3)");
    assert_eq!(world.sync().alerts(), ["replaced_character dbo.T"]);
    world.sql("INSERT dbo.T VALUES (NCHAR(0), 4); DELETE dbo.T WHERE id = 2");
    world.sync();
    assert_eq!(world.rows("SELECT id, k FROM dbo.T"), ["1|a\u{10F800}", "3|\u{10F3FE}\u{10F400}", "4|\u{10F800}"]);
    world.run(&["reconcile"]).exits(0);
}

#[test]
fn postgres_takes_no_more_than_1600_columns() {
    let world = World::new(Kind::Postgres);
    let columns: String = (0..540).map(|n| format!(", c{n} datetimeoffset(7)")).collect();
    world.table("dbo.T", &format!("id int PRIMARY KEY{columns}"));
    world.sql("INSERT dbo.T (id) VALUES (1)");
    world.sync_exits(3).says("1621 columns").says("companions = false").says("exclude");
    world.configure("companions = false");
    world.sync();
    assert_eq!(world.rows("SELECT id FROM dbo.T"), ["1"]);
}
