IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1)
BEGIN
    -- The newest captured commit comes first: all that follows is then at least as new as it is.
    DECLARE @head binary(10);
    SET @head = sys.fn_cdc_get_max_lsn();
    SELECT start_lsn AS lsn, tran_end_time AS [time] FROM cdc.lsn_time_mapping WHERE start_lsn = @head;

    -- Whether the commits that the warehouse has reached are still known. Before the minimums, so that a row which
    -- cleanup has just removed is seen to lie below them.
    SELECT start_lsn AS lsn, tran_end_time AS [time] FROM cdc.lsn_time_mapping WHERE start_lsn IN (NULL);

    SELECT TOP (1) start_lsn AS lsn, tran_end_time AS [time] FROM cdc.lsn_time_mapping ORDER BY start_lsn;

    -- Unlike cdc.change_tables, this needs no grant beyond SELECT on the source table.
    EXEC sys.sp_cdc_help_change_data_capture;
END;
