-- Every table and view in the warehouse, once for each table that it has a foreign key to. Without locks, since
-- anyone's open CREATE TABLE would block it.
SELECT s.name AS table_schema, o.name AS table_name, ps.name AS parent_schema, p.name AS parent_name,
       CONVERT(bit, CASE WHEN e.name IS NULL THEN 0 ELSE 1 END) AS is_marked,
       CONVERT(nvarchar(12), o.object_id) + N' ' + CONVERT(nvarchar(30), o.create_date, 126) AS id
FROM sys.objects AS o WITH (NOLOCK)
JOIN sys.schemas AS s WITH (NOLOCK) ON s.schema_id = o.schema_id
LEFT JOIN sys.extended_properties AS e WITH (NOLOCK)
    ON e.class = 1 AND e.major_id = o.object_id AND e.minor_id = 0 AND e.name = N'wakeline'
LEFT JOIN sys.foreign_keys AS f WITH (NOLOCK) ON f.parent_object_id = o.object_id AND f.is_disabled = 0
LEFT JOIN sys.objects AS p WITH (NOLOCK) ON p.object_id = f.referenced_object_id
LEFT JOIN sys.schemas AS ps WITH (NOLOCK) ON ps.schema_id = p.schema_id
WHERE o.type IN ('U', 'V', 'SN');
