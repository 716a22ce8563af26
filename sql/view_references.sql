-- What each view reads, by id where that is an object of this database. Only a login with VIEW DEFINITION on the
-- database, and SELECT on this catalog view, gets any rows.
BEGIN TRY
    EXEC (N'SELECT d.referencing_id AS view_id, o.object_id AS id, o.type
            FROM sys.sql_expression_dependencies AS d
            JOIN sys.objects AS v WITH (NOLOCK) ON v.object_id = d.referencing_id AND v.type = ''V''
            LEFT JOIN sys.objects AS o WITH (NOLOCK) ON o.object_id = d.referenced_id
            WHERE d.referencing_class = 1 AND d.referenced_class = 1;');
END TRY
BEGIN CATCH
    SELECT 0 AS view_id WHERE 1 = 0;
END CATCH;
