//! A product and a stand-in could agree on a mistake, so clients by other authors must read the same values.

use std::process::Command;

use support::{Kind, Running, World};

#[test]
fn python_tds_and_mssql_python_read_what_the_product_reads() {
    let world = World::new(Kind::DuckDb);
    let columns = [
        ("id", "int PRIMARY KEY", "-2147483648", "-2147483648"),
        ("flag", "bit", "1", "true"),
        ("big", "bigint", "9223372036854775807", "9223372036854775807"),
        ("exact", "decimal(28,10)", "-123456789012345678.0123456789", "-123456789012345678.0123456789"),
        ("price", "money", "922337203685477.5807", "922337203685477.5807"),
        ("ratio", "float", "0.30000000000000004e0", "0.30000000000000004"),
        ("day", "date", "'0001-01-01'", "0001-01-01"),
        ("clock", "time(3)", "'23:59:59.999'", "23:59:59.999"),
        ("old", "datetime", "'1753-01-01T00:00:00.003'", "1753-01-01 00:00:00.003"),
        ("moment", "datetime2(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
        ("zoned", "datetimeoffset(3)", "'2022-05-20T11:30:11.642+02:00'", "2022-05-20 09:30:11.642+00"),
        ("latin", "varchar(9)", "'café'", "café"),
        ("wide", "nvarchar(max)", "N'Ж語😀'", "Ж語😀"),
        ("bytes", "varbinary(9)", "0x00FF", r"\x00\xFF"),
        ("guid", "uniqueidentifier", "'9c0c9eed-feac-474e-8d2b-0123456789ab'", "9c0c9eed-feac-474e-8d2b-0123456789ab"),
        ("nothing", "int", "NULL", "NULL"),
    ];
    world.table("dbo.T", &columns.map(|it| format!("\"{}\" {}", it.0, it.1)).join(", "));
    world.sync();
    world.sql(&format!("INSERT dbo.T VALUES ({})", columns.map(|it| it.2).join(", ")));
    world.sync();
    let (names, expected) = (columns.map(|it| format!("\"{}\"", it.0)).join(", "), columns.map(|it| it.3).join("|"));
    assert_eq!(world.rows(&format!("SELECT {names} FROM dbo.T")), [expected.as_str()]);

    let changes =
        "cdc.fn_cdc_get_all_changes_dbo_T(sys.fn_cdc_get_min_lsn(N'dbo_T'), sys.fn_cdc_get_max_lsn(), N'all')";
    for (client, from) in ["python-tds", "mssql-python"].into_iter().flat_map(|it| [(it, "dbo.T"), (it, changes)]) {
        let python = std::env::var_os("WAKELINE_TEST_PYTHON").expect("scripts/test sets WAKELINE_TEST_PYTHON");
        let server = &world.server;
        let mut command = Command::new(python);
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/read_rows.py"))
            .env("TEST_PASSWORD", &server.password);
        command.args([client, &server.host, &server.port.to_string(), &server.user, &world.database]);
        let run = Running::start(command.arg(format!("SELECT {names} FROM {from}"))).finish().exits(0);
        assert_eq!(run.stdout.trim_end(), expected, "{client} reading {from}");
    }
}

#[test]
fn duckdb_1_opens_a_new_warehouse() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    world.sql("DELETE dbo.Orders WHERE id > 1");
    world.sync();
    let mut command = Command::new(std::env::var_os("WAKELINE_TEST_OLD_DUCKDB").expect("scripts/test sets it"));
    let script = "import duckdb; print(duckdb.connect('warehouse.duckdb').sql('FROM dbo.Orders').fetchall())";
    Running::start(command.args(["-c", script]).current_dir(&world.folder)).finish().exits(0).says("[(1, 'a')]");
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
}
