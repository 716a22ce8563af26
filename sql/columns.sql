-- The columns of the tables whose ids are listed. An alias type counts as its base type, which is found by id because the
-- login may not see the alias. CLR types (240), json and vector are known by their own names.
SELECT c.object_id AS table_id, c.column_id AS id, c.name,
       CASE WHEN c.system_type_id = 240 OR own.name IN (N'json', N'vector') AND own.is_user_defined = 0
            THEN own.name ELSE base.name END AS type_name,
       c.max_length, c.[precision], c.scale, c.collation_name,
       CONVERT(int, COLLATIONPROPERTY(c.collation_name, 'CodePage')) AS code_page,
       CONVERT(bit, CASE WHEN c.is_ansi_padded = 0 AND c.is_nullable = 1 THEN 1 ELSE 0 END) AS is_trimmed,
       c.is_nullable, c.is_computed, c.is_column_set, c.is_identity,
       CASE WHEN COLUMNPROPERTY(x.object_id, x.name, 'IsDeterministic') = 1 THEN x.definition END AS definition
FROM sys.columns AS c
LEFT JOIN sys.computed_columns AS x ON x.object_id = c.object_id AND x.column_id = c.column_id
LEFT JOIN sys.types AS own ON own.user_type_id = c.user_type_id
LEFT JOIN sys.types AS base ON base.user_type_id = c.system_type_id
WHERE c.object_id IN (NULL);

-- Their indexes that cover every row.
SELECT i.object_id AS table_id, i.index_id, i.name, i.is_primary_key, i.is_unique,
       k.key_ordinal, k.column_id, k.is_descending_key
FROM sys.indexes AS i
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id IN (NULL) AND i.has_filter = 0 AND i.is_disabled = 0
  AND i.is_hypothetical = 0 AND k.key_ordinal > 0;
