-- Takes @table, @mark and @threshold. {table} stands for the change table's name.
IF @mark IS NOT NULL
BEGIN
    -- Commits that share a time are kept or removed together.
    DECLARE @time datetime = sys.fn_cdc_map_lsn_to_time(@mark);
    SELECT @mark = MIN(start_lsn) FROM cdc.lsn_time_mapping WHERE tran_end_time = @time;
    UPDATE cdc.change_tables SET start_lsn = @mark WHERE object_id = @table AND start_lsn < @mark;
END;

SELECT @mark = start_lsn FROM cdc.change_tables WHERE object_id = @table;
WHILE EXISTS (SELECT 1 FROM cdc.{table} WHERE __$start_lsn < @mark)
    DELETE TOP (@threshold) FROM cdc.{table} WHERE __$start_lsn < @mark;

SELECT @mark = MIN(start_lsn) FROM cdc.change_tables;
DELETE cdc.lsn_time_mapping WHERE start_lsn < @mark AND start_lsn < sys.fn_cdc_get_max_lsn();
