-- How far capture has got. The clock is read last, so that no commit seen here lies after it.
DECLARE @head_time datetime, @sees_scans bit;
SELECT @head_time = tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = sys.fn_cdc_get_max_lsn();

-- In an availability group, a scan can come up empty because it waits for a secondary, so scans prove nothing.
SET @sees_scans = 0;
IF HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE') = 1
   AND ISNULL(CONVERT(int, SERVERPROPERTY('IsHadrEnabled')), 0) = 0
    SET @sees_scans = 1;

IF @sees_scans = 1
    SELECT TOP (1) session_id, start_time, tran_count, empty_scan_count
    FROM sys.dm_cdc_log_scan_sessions
    WHERE session_id > 0 AND end_time IS NOT NULL AND error_count = 0
    ORDER BY session_id DESC;
ELSE
    SELECT 0 AS session_id WHERE 1 = 0;

SELECT GETDATE() AS now, @head_time AS head_time, @sees_scans AS sees_scans;
