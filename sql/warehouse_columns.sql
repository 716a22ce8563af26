-- The columns of one table in the warehouse.
SELECT c.name,
       ISNULL(TYPE_NAME(CASE WHEN c.system_type_id = 240 THEN c.user_type_id ELSE c.system_type_id END), N'') AS type_name,
       c.max_length, c.[precision], c.scale, c.collation_name,
       CONVERT(int, COLLATIONPROPERTY(c.collation_name, 'CodePage')) AS code_page,
       CONVERT(bit, CASE WHEN c.is_nullable = 0 AND c.default_object_id = 0 THEN 1 ELSE 0 END) AS is_required,
       CONVERT(bit, CASE WHEN c.is_identity = 1 OR c.is_computed = 1 OR c.system_type_id = 189 THEN 1 ELSE 0 END) AS is_generated
FROM sys.columns AS c
WHERE c.object_id = OBJECT_ID(N'dbo.Orders');
