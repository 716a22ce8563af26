-- For via = "framed-log": the list of log tables, and the procedure that stamps their new rows with a frame.
-- Run this once in the source database, which must allow snapshot isolation. Then list each log, like
--     INSERT dbo.wakeline_logs (log_schema, log_table) VALUES (N'dbo', N'Orders_log');
-- and schedule the procedure with jobs/stamp-frames.sql.

-- The procedure keeps these. sqlcmd turns the second off, and then a log with a filtered index cannot be written.
SET ANSI_NULLS ON;
SET QUOTED_IDENTIFIER ON;
CREATE TABLE dbo.wakeline_logs (
    log_schema sysname NOT NULL,
    log_table sysname NOT NULL,
    id_column sysname NOT NULL DEFAULT N'log_id',
    frame_column sysname NOT NULL DEFAULT N'frame_id',
    operation_column sysname NOT NULL DEFAULT N'operation',
    -- The procedure keeps the rest.
    last_frame bigint NOT NULL DEFAULT 0,
    pruned_through bigint NOT NULL DEFAULT 0,
    stamped_at datetime NOT NULL DEFAULT GETUTCDATE(),
    PRIMARY KEY (log_schema, log_table)
);
GO
CREATE PROCEDURE dbo.wakeline_stamp_frame @retention_minutes int = 10080
AS
SET NOCOUNT ON;
SET XACT_ABORT ON;
IF @@TRANCOUNT > 0
BEGIN
    RAISERROR (N'wakeline_stamp_frame needs a transaction of its own.', 16, 1);
    RETURN;
END;

DECLARE @frame bigint, @sql nvarchar(max), @prune nvarchar(max), @log nvarchar(517), @column nvarchar(258);

-- One snapshot sees each of the application's transactions whole or not at all, and waits for none of them.
SET TRANSACTION ISOLATION LEVEL SNAPSHOT;
BEGIN TRANSACTION;

-- Frames count seconds, so that they tell their age, and so that none is used again after a restore.
SELECT @frame = MAX(last_frame) + 1 FROM dbo.wakeline_logs;
IF @frame < DATEDIFF(second, '20200101', GETUTCDATE())
    SET @frame = DATEDIFF(second, '20200101', GETUTCDATE());

-- Of two calls at once, the second fails here.
UPDATE dbo.wakeline_logs SET last_frame = @frame, stamped_at = GETUTCDATE();

SELECT @log = N'', @sql = N'', @prune = N'';
WHILE 1 = 1
BEGIN
    SELECT TOP (1) @log = QUOTENAME(log_schema) + N'.' + QUOTENAME(log_table), @column = QUOTENAME(frame_column)
    FROM dbo.wakeline_logs
    WHERE QUOTENAME(log_schema) + N'.' + QUOTENAME(log_table) > @log
    ORDER BY QUOTENAME(log_schema) + N'.' + QUOTENAME(log_table);
    IF @@ROWCOUNT = 0 BREAK;
    SET @sql = @sql + N'UPDATE ' + @log + N' SET ' + @column + N' = @frame WHERE ' + @column + N' IS NULL; ';
    -- The mark goes first, so that a reader who misses a row also learns of it.
    SET @prune = @prune + N'SELECT @last = MAX(' + @column + N') FROM ' + @log + N' WHERE ' + @column + N' <= @frame; '
        + N'IF @last IS NOT NULL BEGIN UPDATE dbo.wakeline_logs SET pruned_through = @last WHERE pruned_through < @last '
        + N'AND QUOTENAME(log_schema) + N''.'' + QUOTENAME(log_table) = N''' + REPLACE(@log, N'''', N'''''') + N'''; '
        + N'DELETE TOP (4000) FROM ' + @log + N' WHERE ' + @column + N' <= @last; '
        + N'WHILE @@ROWCOUNT > 0 DELETE TOP (4000) FROM ' + @log + N' WHERE ' + @column + N' <= @last; END; ';
END;
EXEC sys.sp_executesql @sql, N'@frame bigint', @frame;
COMMIT TRANSACTION;

SET @frame = @frame - CONVERT(bigint, @retention_minutes) * 60;
EXEC sys.sp_executesql @prune, N'@frame bigint, @last bigint', @frame, NULL;
GO
