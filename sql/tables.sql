-- The tables whose ids are listed. Looking them up by id, nothing here waits for DDL on other tables.
SELECT o.object_id AS id, s.name AS [schema], o.name AS [table], CONVERT(bit, ISNULL(t.is_tracked_by_cdc, 0)) AS tracked,
       CONVERT(bit, CASE WHEN o.type = 'V' THEN 1 ELSE 0 END) AS is_view, o.modify_date AS modified
FROM sys.objects AS o
JOIN sys.schemas AS s ON s.schema_id = o.schema_id
LEFT JOIN sys.tables AS t ON t.object_id = o.object_id
WHERE o.object_id IN (NULL);

-- A partition that is switched takes its id with it.
SELECT p.object_id AS table_id, p.partition_id AS id, p.[rows],
       (SELECT SUM(a.used_pages) FROM sys.allocation_units AS a WITH (NOLOCK) WHERE a.container_id = p.partition_id) AS pages
FROM sys.partitions AS p
WHERE p.object_id IN (NULL) AND p.index_id IN (0, 1);

IF COL_LENGTH(N'sys.tables', N'is_memory_optimized') IS NULL
    SELECT 0 AS id WHERE 1 = 0;
ELSE
    EXEC (N'SELECT object_id AS id FROM sys.tables WHERE object_id IN (NULL) AND is_memory_optimized = 1;');

-- From 2016 on, a SELECT can get other values and fewer rows than CDC does: masked columns, and row-level security.
IF OBJECT_ID(N'sys.masked_columns') IS NOT NULL
    EXEC (N'SELECT object_id AS table_id, column_id FROM sys.masked_columns
            WHERE object_id IN (NULL) AND is_masked = 1
              AND HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N''DATABASE'', N''UNMASK'') = 0;
            SELECT f.target_object_id AS table_id, CONVERT(int, NULL) AS column_id
            FROM sys.security_predicates AS f JOIN sys.security_policies AS p ON p.object_id = f.object_id
            WHERE f.predicate_type = 0 AND p.is_enabled = 1;');
