-- Every table and view in the warehouse, once for each table that it has a foreign key to.
SELECT s.name AS table_schema, o.name AS table_name, ps.name AS parent_schema, p.name AS parent_name
FROM sys.objects AS o
JOIN sys.schemas AS s ON s.schema_id = o.schema_id
LEFT JOIN sys.foreign_keys AS f ON f.parent_object_id = o.object_id AND f.is_disabled = 0
LEFT JOIN sys.objects AS p ON p.object_id = f.referenced_object_id
LEFT JOIN sys.schemas AS ps ON ps.schema_id = p.schema_id
WHERE o.type IN ('U', 'V', 'SN');
