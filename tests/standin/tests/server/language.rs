use tiberius::EncryptionLevel;

use crate::Server;

#[tokio::test]
async fn values_convert_as_documented() {
    let (_server, mut client) = Server::with_shop().await;
    for (expression, text) in [
        ("CAST('2020-01-01 23:59:59.999' AS datetime), 121", "2020-01-02 00:00:00.000"),
        ("CAST(CAST('2020-01-01 00:00:00.003' AS datetime) AS datetime2)", "2020-01-01 00:00:00.0033333"),
        ("SWITCHOFFSET(CAST('2020-01-01 01:00 +05:30' AS datetimeoffset(0)), 0)", "2019-12-31 19:30:00 +00:00"),
        ("DATEADD(month, 1, CAST('2020-01-31' AS date))", "2020-02-29"),
        ("CAST(-922337203685477.5808 AS money), 2", "-922337203685477.5808"),
        ("10 / 3.0", "3.333333"),
        ("CAST(0.0000009 AS decimal(30, 20)) * CAST(1 AS decimal(30, 20))", "0.00000090000000000"),
        ("CAST(0xFF19966F868B11D0B42D00C04FC964FF AS uniqueidentifier)", "6F9619FF-8B86-D011-B42D-00C04FC964FF"),
        ("CAST(N'Жук' AS varchar(5))", "???"),
        ("CAST(N'Жук' COLLATE Cyrillic_General_CI_AS AS varchar(5))", "Жук"),
        ("DATALENGTH(CAST(N'日本' COLLATE Japanese_CI_AS AS varchar(5)))", "4"),
        ("CAST(hierarchyid::Parse('/1/2/3/') AS varbinary(892)), 1", "0x5B5E"),
        ("CAST(geometry::Point(5, 10, 4326) AS varbinary(max)), 2", "E6100000010C00000000000014400000000000002440"),
        ("SQL_VARIANT_PROPERTY(1.25, 'BaseType')", "numeric"),
    ] {
        assert_eq!(client.run(&format!("SELECT CONVERT(nvarchar(100), {expression})")).await, text, "{expression}");
    }
}

#[tokio::test]
async fn constraints_and_collations_refuse_what_they_should() {
    let (_server, mut client) = Server::with_shop().await;
    client
        .expect(&[
            (
                "CREATE TABLE t (k varchar(3) PRIMARY KEY, n tinyint NOT NULL CHECK (n <> 7)); INSERT t VALUES ('a', \
                 1)",
                Ok(""),
            ),
            ("INSERT t VALUES ('A ', 1)", Err(2627)),
            ("INSERT t VALUES ('long', 1)", Err(2628)),
            ("INSERT t VALUES ('b', 1), ('c', NULL)", Err(515)),
            ("INSERT t VALUES ('b', 7)", Err(547)),
            ("ALTER TABLE t ALTER COLUMN k nvarchar(3) NOT NULL", Err(5074)),
            ("MERGE t USING (VALUES ('a'), ('A')) s (k) ON t.k = s.k WHEN MATCHED THEN UPDATE SET n = 2;", Err(8672)),
            ("CREATE TABLE u (k varchar(3) COLLATE Latin1_General_BIN2)", Ok("")),
            ("SELECT 1 FROM t JOIN u ON t.k = u.k", Err(468)),
            ("EXEC ('CREATE TABLE #gone (a int)'); SELECT * FROM #gone", Err(208)),
            ("SELECT k, COUNT(*) FROM t", Err(8120)),
            ("SELECT * FROM t", Ok("a,1")),
        ])
        .await;
}

#[tokio::test]
async fn seeks_find_the_rows_that_scans_find() {
    let (_server, mut client) = Server::with_shop().await;
    client
        .run(
            "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b)); INSERT t SELECT value / 10, value % 10 FROM \
             GENERATE_SERIES(0, 999)",
        )
        .await;
    client.run("SELECT a, b INTO #few FROM t WHERE a = 7 AND b < 2").await;
    client
        .expect(&[
            ("SELECT TOP 3 * FROM t WHERE a >= 4 AND (a > 4 OR (a = 4 AND b > 7)) ORDER BY a, b", Ok("4,8;4,9;5,0")),
            ("SELECT TOP 2 * FROM t WHERE a < 4.5 ORDER BY a DESC, b DESC", Ok("4,9;4,8")),
            ("SELECT MIN(a), MAX(a) FROM t WHERE a IN (3, 90, 200)", Ok("3,90")),
            (
                "SELECT * FROM t WHERE EXISTS (SELECT 1 FROM #few f WHERE f.a = t.a AND f.b = t.b) ORDER BY b",
                Ok("7,0;7,1"),
            ),
            ("SELECT COUNT(*) FROM t WHERE NOT EXISTS (SELECT 1 FROM #few f WHERE f.b = t.b)", Ok("800")),
            ("SELECT COUNT(*), COUNT(f.a) FROM t LEFT JOIN #few f ON f.a = t.a WHERE t.b = 0", Ok("101,2")),
            (
                "SELECT f.b, x.a FROM #few f CROSS APPLY (SELECT TOP 1 a FROM t WHERE a > f.b ORDER BY a) x ORDER BY 1",
                Ok("0,1;1,2"),
            ),
        ])
        .await;
}

#[tokio::test]
async fn the_old_version_refuses_what_came_later() {
    let server = Server::start("2008r2");
    let mut client = server.login("sa", "master", EncryptionLevel::Required).await.unwrap();
    client
        .expect(&[
            ("SELECT CAST(SERVERPROPERTY('ProductVersion') AS char(5)), HASHBYTES('SHA2_256', 'a')", Ok("10.50,NULL")),
            ("SELECT CONCAT(1, 2)", Err(195)),
            ("DROP TABLE IF EXISTS t", Err(156)),
            ("SELECT is_hidden FROM sys.columns", Err(207)),
        ])
        .await;
}

#[tokio::test]
async fn names_follow_the_collation_of_their_database() {
    let (_server, mut client) = Server::with_shop().await;
    client.run("CREATE DATABASE strict COLLATE Latin1_General_CS_AS").await;
    client
        .run("USE strict; CREATE TABLE t (a int, A int); CREATE TABLE T (b int); INSERT t (A, a) VALUES (2, 1)")
        .await;
    client
        .expect(&[
            ("SELECT A, a FROM (SELECT * FROM t) x", Ok("2,1")),
            ("SELECT B FROM T", Err(207)),
            ("SELECT 1 FROM DBO.t", Err(208)),
            ("DROP TABLE T; SELECT name FROM sys.tables", Ok("t")),
        ])
        .await;
}
