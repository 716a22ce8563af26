-- The clock, and when the oldest transaction began that may still commit a row. One that has written nothing yet may
-- be waiting for a lock with its values in hand, and counts for @P1 seconds. The clock is read first.
-- If @P2 is 1, the transactions of every database but tempdb count, since a view may read any of them.
DECLARE @now datetime, @offset int, @sees_writers bit, @oldest datetime, @uptime bigint;
SELECT @now = GETDATE(), @offset = DATEPART(TZOFFSET, SYSDATETIMEOFFSET()), @sees_writers = 0;

-- A secondary knows nothing of the primary's transactions.
IF CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Updateability')) = N'READ_WRITE'
BEGIN TRY
    EXEC sys.sp_executesql
        N'SELECT @oldest = MIN(a.transaction_begin_time)
          FROM sys.dm_tran_database_transactions AS d
          JOIN sys.dm_tran_active_transactions AS a ON a.transaction_id = d.transaction_id
          WHERE (d.database_id = DB_ID() OR @everywhere = 1 AND d.database_id <> 2) AND a.transaction_type IN (1, 4)
            AND (d.database_transaction_begin_time IS NOT NULL
                 OR a.transaction_begin_time > DATEADD(second, -@limit, GETDATE()));',
        N'@limit int, @everywhere int, @oldest datetime OUTPUT', @P1, @P2, @oldest OUTPUT;
    SET @sees_writers = 1;
    EXEC sys.sp_executesql N'SELECT @ticks = ms_ticks FROM sys.dm_os_sys_info;', N'@ticks bigint OUTPUT', @uptime OUTPUT;
END TRY
BEGIN CATCH
    SET @uptime = NULL;
END CATCH;

SELECT @now AS [local], @offset AS offset_minutes, @sees_writers AS sees_writers, @oldest AS oldest_writer,
       @uptime AS uptime_millis;
