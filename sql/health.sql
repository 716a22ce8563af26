-- What tells of trouble with capture. Whatever the login may not see, or this version lacks, stays NULL.
DECLARE @agent_running bit, @last_scan datetime, @scan_is_empty bit, @scan_errors int, @latency int,
        @error nvarchar(1024), @error_number int, @head binary(10), @head_time datetime, @cdc_enabled bit, @log_wait nvarchar(60),
        @text_limit bigint;
SELECT @cdc_enabled = is_cdc_enabled, @log_wait = log_reuse_wait_desc FROM sys.databases WHERE name = DB_NAME();

BEGIN TRY
    EXEC sys.sp_executesql
        N'SELECT @running = CASE WHEN status = 4 THEN 1 ELSE 0 END FROM sys.dm_server_services
          WHERE servicename LIKE N''SQL Server Agent%'';',
        N'@running bit OUTPUT', @agent_running OUTPUT;
END TRY
BEGIN CATCH
    SET @agent_running = NULL;
END CATCH;

BEGIN TRY
    EXEC sys.sp_executesql
        N'SELECT @limit = CONVERT(bigint, value_in_use) FROM sys.configurations WHERE name LIKE N''max text repl size%'';',
        N'@limit bigint OUTPUT', @text_limit OUTPUT;
END TRY
BEGIN CATCH
    SET @text_limit = NULL;
END CATCH;

IF @cdc_enabled = 1
BEGIN
    EXEC sys.sp_executesql
        N'SELECT @lsn = start_lsn, @time = tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = sys.fn_cdc_get_max_lsn();',
        N'@lsn binary(10) OUTPUT, @time datetime OUTPUT', @head OUTPUT, @head_time OUTPUT;
    BEGIN TRY
        -- A scan that has no end yet is at work on a large transaction.
        EXEC sys.sp_executesql
            N'SELECT TOP (1) @at = CASE WHEN scan_phase = N''Done'' OR error_count > 0 THEN end_time ELSE GETDATE() END,
                     @empty = CASE WHEN tran_count = 0 AND scan_phase = N''Done'' THEN 1 ELSE 0 END,
                     @errors = error_count, @latency = latency
              FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 ORDER BY session_id DESC;
              IF @errors > 0 SELECT TOP (1) @error = error_message, @number = error_number
              FROM sys.dm_cdc_errors ORDER BY entry_time DESC;',
            N'@at datetime OUTPUT, @empty bit OUTPUT, @errors int OUTPUT, @latency int OUTPUT, @error nvarchar(1024) OUTPUT,
              @number int OUTPUT',
            @last_scan OUTPUT, @scan_is_empty OUTPUT, @scan_errors OUTPUT, @latency OUTPUT, @error OUTPUT, @error_number OUTPUT;
        SET @scan_errors = ISNULL(@scan_errors, 0);
    END TRY
    BEGIN CATCH
        SET @scan_errors = NULL;
    END CATCH;
END;

SELECT GETDATE() AS now, CONVERT(nvarchar(128), SERVERPROPERTY('ProductVersion')) AS version,
       CONVERT(int, SERVERPROPERTY('EngineEdition')) AS engine_edition,
       CONVERT(bit, CASE WHEN DB_ID(N'rdsadmin') IS NULL THEN 0 ELSE 1 END) AS is_rds,
       CONVERT(bit, CASE WHEN IS_MEMBER(N'db_owner') = 1 OR IS_SRVROLEMEMBER(N'sysadmin') = 1 THEN 1 ELSE 0 END) AS is_owner,
       USER_NAME() AS [user], @cdc_enabled AS cdc_enabled, @agent_running AS agent_running,
       (SELECT MAX(modify_date) FROM sys.tables WITH (NOLOCK) WHERE is_tracked_by_cdc = 1) AS last_table_change,
       @head AS head, @head_time AS head_time, @last_scan AS last_scan, @scan_is_empty AS scan_is_empty,
       @scan_errors AS scan_errors, @error AS capture_error, @error_number AS capture_error_number,
       @latency AS latency_seconds, @text_limit AS text_limit,
       (SELECT SUM(CONVERT(bigint, size)) * 8192 FROM sys.database_files WHERE type = 1) AS log_bytes,
       CONVERT(bit, CASE WHEN @log_wait = N'REPLICATION' THEN 1 ELSE 0 END) AS log_pinned;

-- There are no jobs before the first table is enabled, or on a secondary.
IF @cdc_enabled = 1 AND (IS_MEMBER(N'db_owner') = 1 OR IS_SRVROLEMEMBER(N'sysadmin') = 1)
BEGIN TRY
    EXEC sys.sp_cdc_help_jobs;
END TRY
BEGIN CATCH
    SET @error = NULL;
END CATCH;
