use tiberius::EncryptionLevel;

use crate::{Client, Server};

const CHANGES: &str =
    "cdc.fn_cdc_get_all_changes_dbo_t(sys.fn_cdc_get_min_lsn('dbo_t'), sys.fn_cdc_get_max_lsn(), N'all update old')";

/// Capture is stopped, so that the test decides when it runs.
async fn captured_table() -> (Server, Client) {
    let (server, mut client) = Server::with_shop().await;
    client
        .run("CREATE TABLE t (id int PRIMARY KEY, n int, note varchar(max)); INSERT t VALUES (1, 0, 'a'), (2, 0, 'b')")
        .await;
    client.run("EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = NULL").await;
    client
        .expect(&[("EXEC sys.sp_cdc_scan", Err(22903)), ("EXEC sys.sp_cdc_stop_job; EXEC sys.sp_cdc_scan", Ok(""))])
        .await;
    (server, client)
}

#[tokio::test]
async fn changes_have_the_documented_shapes() {
    let (_server, mut client) = captured_table().await;
    let read = format!("SELECT __$operation, __$update_mask, id, note FROM {CHANGES} ORDER BY __$seqval, __$operation");
    client
        .expect(&[
            ("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET id += 1", Ok("")),
            (&read, Ok("")),
            ("EXEC sys.sp_cdc_scan", Ok("")),
            (&read, Ok("3,02,1,NULL;4,02,1,a;1,07,1,a;2,07,2,a;1,07,2,b;2,07,3,b")),
            ("TRUNCATE TABLE t", Err(4711)),
            ("EXEC sp_rename 't.n', 'm', 'COLUMN'", Err(4928)),
            ("UPDATE t SET note = REPLICATE(CAST('x' AS varchar(max)), 65537)", Err(7139)),
        ])
        .await;
}

#[tokio::test]
async fn cleanup_makes_old_bounds_invalid() {
    let (_server, mut client) = captured_table().await;
    client
        .expect(&[
            ("DELETE t WHERE id = 1; WAITFOR DELAY '00:00:00.02'; DELETE t; EXEC sys.sp_cdc_scan", Ok("")),
            (
                "DECLARE @old binary(10) = sys.fn_cdc_get_min_lsn('dbo_t'), @new binary(10) = \
                 sys.fn_cdc_get_max_lsn();
            EXEC sys.sp_cdc_cleanup_change_table 'dbo_t', @new, 5000;
            SELECT id FROM cdc.fn_cdc_get_all_changes_dbo_t(@old, @new, N'all')",
                Err(313),
            ),
            (&format!("SELECT id FROM {CHANGES}"), Ok("2")),
        ])
        .await;
}

#[tokio::test]
async fn narrowing_a_column_stalls_capture() {
    let (_server, mut client) = captured_table().await;
    client
        .expect(&[
            (
                "INSERT t VALUES (3, 1000, ''); DELETE t; ALTER TABLE t ALTER COLUMN n tinyint; EXEC sys.sp_cdc_scan",
                Err(8115),
            ),
            ("SELECT error_number FROM sys.dm_cdc_errors", Ok("8115")),
            ("SELECT log_reuse_wait_desc FROM sys.databases WHERE name = 'shop'", Ok("REPLICATION")),
        ])
        .await;
}

#[tokio::test]
async fn a_reader_needs_only_the_source_columns() {
    let (server, mut admin) = captured_table().await;
    admin.run("CREATE LOGIN etl WITH PASSWORD = 'secret'; CREATE USER etl; DELETE t; EXEC sys.sp_cdc_scan").await;
    let (mut reader, count) = (
        server.login("etl", "shop", EncryptionLevel::Required).await.unwrap(),
        format!("SELECT COUNT(*) FROM {CHANGES}"),
    );
    reader.expect(&[(&count, Err(229)), ("SELECT sys.fn_cdc_get_min_lsn('dbo_t')", Ok("00000000000000000000"))]).await;
    admin.run("GRANT SELECT ON t TO etl").await;
    reader
        .expect(&[
            (&count, Ok("2")),
            ("SELECT id FROM cdc.dbo_t_CT", Err(229)),
            ("SELECT 1 FROM sys.dm_cdc_errors", Err(297)),
        ])
        .await;
}

#[tokio::test]
async fn a_restore_takes_the_log_back_and_starts_a_new_fork() {
    let (_server, mut client) = captured_table().await;
    let position = "SELECT sys.fn_cdc_get_max_lsn()";
    let fork =
        "SELECT CAST(recovery_fork_guid AS char(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()";
    let before = (client.run(position).await, client.run(fork).await);
    client.run("BACKUP DATABASE shop TO DISK = 'b'; DELETE t; EXEC sys.sp_cdc_scan").await;
    client.run("USE master; RESTORE DATABASE shop FROM DISK = 'b' WITH REPLACE; USE shop").await;
    assert_eq!(client.run(position).await, before.0);
    assert_ne!(client.run(fork).await, before.1);
    assert_eq!(client.run("SELECT COUNT(*) FROM t").await, "2");
}

#[tokio::test]
async fn change_tracking_nets_each_key() {
    let (_server, mut client) = Server::with_shop().await;
    let versions = "SELECT CHANGE_TRACKING_CURRENT_VERSION(), CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID('t'))";
    client
        .expect(&[
            ("CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t ENABLE CHANGE_TRACKING", Err(1718)),
            ("ALTER DATABASE shop SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 3 HOURS, AUTO_CLEANUP = ON)", Ok("")),
            (
                "ALTER TABLE t ENABLE CHANGE_TRACKING; INSERT t VALUES (1, 0), (2, 0); UPDATE t SET id = 3 WHERE id = \
                 2; UPDATE t SET n = 5",
                Ok(""),
            ),
            (
                "SELECT c.id, SYS_CHANGE_OPERATION, SYS_CHANGE_VERSION, n FROM CHANGETABLE(CHANGES dbo.t, 1) AS c \
                 LEFT JOIN t ON t.id = c.id ORDER BY 1",
                Ok("1,U,3,5;2,D,2,NULL;3,I,3,5"),
            ),
            (versions, Ok("3,0")),
            ("TRUNCATE TABLE t", Ok("")),
            (versions, Ok("4,4")),
        ])
        .await;
}
