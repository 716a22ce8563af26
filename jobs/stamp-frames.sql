-- A SQL Server Agent job that stamps the framed logs every 15 seconds. Run sql/framed_log.sql first, and then this,
-- in the source database.
DECLARE @database sysname, @job sysname;
SET @database = DB_NAME();
SET @job = N'Wakeline frames: ' + LEFT(@database, 100);

EXEC msdb.dbo.sp_add_job @job_name = @job;
EXEC msdb.dbo.sp_add_jobstep @job_name = @job, @step_name = N'Stamp', @subsystem = N'TSQL',
     @database_name = @database, @command = N'EXEC dbo.wakeline_stamp_frame @retention_minutes = 10080;';
EXEC msdb.dbo.sp_add_jobschedule @job_name = @job, @name = @job, @freq_type = 4, @freq_interval = 1,
     @freq_subday_type = 2, @freq_subday_interval = 15;
EXEC msdb.dbo.sp_add_jobserver @job_name = @job;
