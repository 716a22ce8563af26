-- The database's settings and identity.
SELECT d.is_cdc_enabled AS cdc_enabled,
       d.snapshot_isolation_state,
       CONVERT(bit, CASE WHEN CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Updateability')) = N'READ_ONLY'
                         THEN 1 ELSE 0 END) AS read_only,
       CONVERT(bit, CASE WHEN N'a' = N'A' THEN 0 ELSE 1 END) AS case_sensitive,
       d.collation_name, GETDATE() AS [local], DATEPART(TZOFFSET, SYSDATETIMEOFFSET()) AS offset_minutes,
       CONVERT(nvarchar(128), SERVERPROPERTY('ProductVersion')) AS version
FROM sys.databases AS d
WHERE d.name = DB_NAME();

-- Not every host has this view, and not every login sees its row.
IF OBJECT_ID(N'sys.database_recovery_status') IS NOT NULL
    EXEC (N'SELECT database_guid, recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID();');
ELSE
    SELECT 0 AS database_guid WHERE 1 = 0;
