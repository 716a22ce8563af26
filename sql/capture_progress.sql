-- How far capture has got. The clock is read last, so that no commit seen here lies after it.
DECLARE @head_time datetime, @sees_scans bit, @in_group bit;

-- In an availability group capture can be waiting for a secondary. It then still makes empty scans, and still
-- writes the rows that mark an idle database, so only a real commit proves anything.
SET @in_group = 0;
IF CONVERT(int, SERVERPROPERTY('IsHadrEnabled')) = 1
    EXEC sys.sp_executesql N'SELECT @is = 1 FROM sys.databases WHERE name = DB_NAME() AND replica_id IS NOT NULL;',
                           N'@is bit OUTPUT', @in_group OUTPUT;
SELECT TOP (1) @head_time = tran_end_time FROM cdc.lsn_time_mapping
WHERE @in_group = 0 OR tran_id <> 0x00
ORDER BY start_lsn DESC;

SET @sees_scans = 0;
IF HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE') = 1 AND @in_group = 0
    SET @sees_scans = 1;

IF @sees_scans = 1
    SELECT TOP (1) session_id, start_time, tran_count, empty_scan_count
    FROM sys.dm_cdc_log_scan_sessions
    WHERE session_id > 0 AND scan_phase = N'Done' AND error_count = 0
    ORDER BY session_id DESC;
ELSE
    SELECT 0 AS session_id WHERE 1 = 0;

SELECT GETDATE() AS now, @head_time AS head_time, @sees_scans AS sees_scans;
