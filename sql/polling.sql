-- What bounds a poll. It is read before any row, so that all below a bound has been committed by then.
-- A secondary refuses to speak of Change Tracking.
DECLARE @version bigint, @is_primary bit;
SET @is_primary = CASE WHEN CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Updateability')) = N'READ_WRITE' THEN 1 ELSE 0 END;
IF @is_primary = 1
    EXEC sys.sp_executesql N'SELECT @version = CHANGE_TRACKING_CURRENT_VERSION();', N'@version bigint OUTPUT', @version OUTPUT;

SELECT @version AS tracking_version, CONVERT(bigint, MIN_ACTIVE_ROWVERSION()) - 1 AS rowversion,
       (SELECT retention_period * CASE retention_period_units WHEN 1 THEN 1 WHEN 2 THEN 60 ELSE 1440 END
        FROM sys.change_tracking_databases WHERE database_id = DB_ID()) AS tracking_minutes;

IF @version IS NOT NULL
    EXEC (N'SELECT object_id AS table_id, begin_version AS epoch, CHANGE_TRACKING_MIN_VALID_VERSION(object_id) AS minimum
            FROM sys.change_tracking_tables;');
ELSE
    SELECT 0 AS table_id WHERE 1 = 0;

IF HAS_PERMS_BY_NAME(N'dbo.wakeline_logs', N'OBJECT', N'SELECT') = 1
    EXEC (N'SELECT log_schema, log_table, id_column, frame_column, operation_column, last_frame, pruned_through,
                   DATEDIFF(second, stamped_at, GETUTCDATE()) AS seconds_since_stamp
            FROM dbo.wakeline_logs;');
ELSE
    SELECT 0 AS last_frame WHERE 1 = 0;
