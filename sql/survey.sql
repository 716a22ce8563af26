-- The newest captured commit comes first: all that follows is then at least as new as it is.
DECLARE @head binary(10);
SET @head = sys.fn_cdc_get_max_lsn();
SELECT start_lsn AS lsn, tran_end_time AS [time] FROM cdc.lsn_time_mapping WHERE start_lsn = @head;

SELECT TOP (1) start_lsn AS lsn, tran_end_time AS [time] FROM cdc.lsn_time_mapping ORDER BY start_lsn;

-- Unlike cdc.change_tables, this needs no grant beyond SELECT on the source table.
EXEC sys.sp_cdc_help_change_data_capture;

SELECT t.object_id AS id, s.name AS [schema], t.name AS [table], t.is_tracked_by_cdc AS tracked,
       t.modify_date AS modified
FROM sys.tables AS t
JOIN sys.schemas AS s ON s.schema_id = t.schema_id
WHERE t.is_ms_shipped = 0 AND s.name <> N'cdc';

-- A partition that is switched takes its id with it.
SELECT p.object_id AS table_id, p.partition_id AS id, p.[rows],
       (SELECT SUM(a.used_pages) FROM sys.allocation_units AS a WHERE a.container_id = p.partition_id) AS pages
FROM sys.partitions AS p
JOIN sys.tables AS t ON t.object_id = p.object_id
WHERE t.is_tracked_by_cdc = 1 AND p.index_id IN (0, 1);
