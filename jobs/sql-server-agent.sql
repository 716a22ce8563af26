-- Two SQL Server Agent jobs: sync every 15 minutes, and reconcile at 03:30 for at most an hour.
-- Set the five values below, and run this as a sysadmin. It replaces jobs of the same names.
--
-- The jobs run as a Windows account of their own, through a CmdExec proxy. Make its credential first:
--   CREATE CREDENTIAL Wakeline WITH IDENTITY = N'DOMAIN\wakeline', SECRET = N'its password';
-- The account must be able to read the config and write to its folder. Database Mail must be on for the operator.
-- Every user can read ProgramData, so close that folder to the others:
--   icacls C:\ProgramData\Wakeline /inheritance:r /grant "DOMAIN\wakeline:(OI)(CI)M" "Administrators:(OI)(CI)F"
-- The jobs set no variables, so give the config Integrated Security=True or a password_file.
-- Only SQL Server on Windows has CmdExec; for Linux, Managed Instance and RDS, use another scheduler.
DECLARE @program nvarchar(400), @config nvarchar(400), @credential sysname, @operator sysname, @email nvarchar(100);
SET @program = N'C:\Program Files\Wakeline\wakeline.exe';
SET @config = N'C:\ProgramData\Wakeline\wakeline.toml';
SET @credential = N'Wakeline';
SET @operator = N'Wakeline operator';
SET @email = N'dba@example.com';

IF NOT EXISTS (SELECT 1 FROM msdb.dbo.sysproxies WHERE name = N'Wakeline')
BEGIN
    EXEC msdb.dbo.sp_add_proxy @proxy_name = N'Wakeline', @credential_name = @credential, @enabled = 1;
    EXEC msdb.dbo.sp_grant_proxy_to_subsystem @proxy_name = N'Wakeline', @subsystem_name = N'CmdExec';
END;
IF NOT EXISTS (SELECT 1 FROM msdb.dbo.sysoperators WHERE name = @operator)
    EXEC msdb.dbo.sp_add_operator @name = @operator, @enabled = 1, @email_address = @email;

DECLARE @turn int, @job sysname, @arguments nvarchar(100), @command nvarchar(2000), @every_type int, @every int, @start int;
SET @turn = 1;
WHILE @turn <= 2
BEGIN
    IF @turn = 1
        SELECT @job = N'Wakeline sync', @arguments = N'sync --verbose', @every_type = 4, @every = 15, @start = 0;
    ELSE
        SELECT @job = N'Wakeline reconcile', @arguments = N'reconcile --sample 0 --max-duration 1h', @every_type = 1, @every = 0, @start = 33000;

    -- Exit code 4, another run holds the lock, counts as success: the lag alert catches a lock that is stuck.
    SET @command = N'cmd.exe /v:on /s /c ""' + @program + N'" ' + @arguments + N' --config "' + @config
                 + N'" & if !errorlevel! equ 4 (exit 0) else (exit !errorlevel!)"';

    IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobs WHERE name = @job)
        EXEC msdb.dbo.sp_delete_job @job_name = @job;
    EXEC msdb.dbo.sp_add_job @job_name = @job, @notify_level_email = 2, @notify_email_operator_name = @operator;
    EXEC msdb.dbo.sp_add_jobstep @job_name = @job, @step_name = @job, @subsystem = N'CmdExec', @command = @command,
         @proxy_name = N'Wakeline', @flags = 32;
    EXEC msdb.dbo.sp_add_jobschedule @job_name = @job, @name = @job, @freq_type = 4, @freq_interval = 1,
         @freq_subday_type = @every_type, @freq_subday_interval = @every, @active_start_time = @start;
    EXEC msdb.dbo.sp_add_jobserver @job_name = @job;
    SET @turn = @turn + 1;
END;
