-- The name of every table and view. Anyone's open CREATE TABLE would block this, so it reads without locks; those
-- that matter are read again by tables.sql.
SELECT o.object_id AS id, s.name AS [schema], o.name AS [table], CONVERT(bit, ISNULL(t.is_tracked_by_cdc, 0)) AS tracked,
       CONVERT(bit, CASE WHEN o.type = 'V' THEN 1 ELSE 0 END) AS is_view, o.modify_date AS modified
FROM sys.objects AS o WITH (NOLOCK)
JOIN sys.schemas AS s WITH (NOLOCK) ON s.schema_id = o.schema_id
LEFT JOIN sys.tables AS t WITH (NOLOCK) ON t.object_id = o.object_id
WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0 AND s.name <> N'cdc';
