-- The name of every table. Anyone's open CREATE TABLE would block this, so it reads without locks; the tables that
-- matter are read again by tables.sql.
SELECT t.object_id AS id, s.name AS [schema], t.name AS [table], t.is_tracked_by_cdc AS tracked,
       t.modify_date AS modified
FROM sys.tables AS t WITH (NOLOCK)
JOIN sys.schemas AS s WITH (NOLOCK) ON s.schema_id = t.schema_id
WHERE t.is_ms_shipped = 0 AND s.name <> N'cdc';
