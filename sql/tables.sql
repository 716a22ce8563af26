-- Every table, and the partitions of those that have CDC.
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
