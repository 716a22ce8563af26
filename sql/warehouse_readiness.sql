-- Whether this login can keep a warehouse here, and whether readers can see it whole.
DECLARE @database nvarchar(258);
SET @database = QUOTENAME(DB_NAME());
SELECT USER_NAME() AS [user], collation_name, is_read_only,
       CONVERT(bit, CASE WHEN snapshot_isolation_state = 1 OR is_read_committed_snapshot_on = 1 THEN 1 ELSE 0 END) AS has_snapshots,
       CONVERT(bit, CASE WHEN HAS_PERMS_BY_NAME(@database, N'DATABASE', N'CREATE TABLE') = 1
                          AND (HAS_PERMS_BY_NAME(@database, N'DATABASE', N'INSERT') = 1
                               OR HAS_PERMS_BY_NAME(N'wakeline', N'SCHEMA', N'CONTROL') = 1)
                         THEN 1 ELSE 0 END) AS may_write
FROM sys.databases
WHERE name = DB_NAME();
