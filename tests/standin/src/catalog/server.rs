//! Views of the whole server.

use std::collections::BTreeMap;

use super::View;
use crate::error::Result;
use crate::query::Context;
use crate::storage::MASTER;
use crate::types::{Kind, Row, Value, temporal};

pub const VIEWS: [View; 10] = [
    View {
        name: "sys.dm_tran_active_transactions",
        columns: "transaction_id bigint, transaction_begin_time datetime, transaction_type int",
        rows: |context| {
            let by_session: BTreeMap<_, _> =
                writers(context)?.into_iter().map(|((spid, _), began)| (spid, began)).collect();
            Ok(by_session.into_iter().map(|(spid, began)| row![spid, began, 1]).collect())
        },
    },
    View {
        name: "sys.dm_tran_database_transactions",
        columns: "transaction_id bigint, database_id int, database_transaction_begin_time datetime, \
                  database_transaction_state int",
        rows: |context| {
            Ok(writers(context)?.into_iter().map(|((spid, database), began)| row![spid, database, began, 4]).collect())
        },
    },
    View {
        name: "sys.dm_os_sys_info",
        columns: "ms_ticks bigint",
        rows: |context| {
            require_server_state(context)?;
            Ok(vec![row![context.server.started.elapsed().as_millis() as i64]])
        },
    },
    View {
        name: "sys.databases",
        columns: "name sysname, database_id int, source_database_id int, create_date datetime, compatibility_level \
                  tinyint, collation_name sysname, user_access tinyint,
            user_access_desc nvarchar(60), is_read_only bit, state tinyint, state_desc nvarchar(60), is_in_standby \
                  bit, snapshot_isolation_state tinyint,
            snapshot_isolation_state_desc nvarchar(60), is_read_committed_snapshot_on bit, recovery_model tinyint, \
                  recovery_model_desc nvarchar(60),
            is_published bit, log_reuse_wait tinyint, log_reuse_wait_desc nvarchar(60), is_cdc_enabled bit | \
                  replica_id uniqueidentifier, group_database_id uniqueidentifier",
        rows: databases,
    },
    View {
        name: "sys.database_recovery_status",
        columns: "database_id int, database_guid uniqueidentifier, family_guid uniqueidentifier, last_log_backup_lsn \
                  numeric(25),
            recovery_fork_guid uniqueidentifier, first_recovery_fork_guid uniqueidentifier, fork_point_lsn numeric(25)",
        rows: |context| {
            Ok(context
                .world
                .databases
                .values()
                .filter(|one| context.rights().sees_all_databases() || one.id <= crate::storage::TEMPDB)
                .map(|one| row![one.id, &one.guid, &one.family_guid, (), &one.fork_guid, (), ()])
                .collect())
        },
    },
    View {
        name: "sys.change_tracking_databases",
        columns: "database_id int, is_auto_cleanup_on tinyint, retention_period int, retention_period_units tinyint",
        rows: |context| {
            Ok(context
                .world
                .databases
                .values()
                .filter(|one| one.tracks_changes)
                .map(|one| row![one.id, 1, one.retention.0, one.retention.1])
                .collect())
        },
    },
    View {
        name: "sys.server_principals",
        columns: "name sysname, principal_id int, type char(1), type_desc nvarchar(60), is_disabled bit",
        rows: |context| {
            let logins = (1_i32..)
                .zip(&context.world.databases[&MASTER].logins)
                .filter(|(id, login)| *id == 1 || context.login.sysadmin || login.name == context.login.name);
            Ok(logins.map(|(id, login)| row![&login.name, id, "S", "SQL_LOGIN", false]).collect())
        },
    },
    View {
        name: "sys.configurations",
        columns: "configuration_id int, name nvarchar(35), value sql_variant, minimum sql_variant, maximum \
                  sql_variant, value_in_use sql_variant",
        rows: |context| {
            let (settings, variant) = (context.server.settings.lock().unwrap(), Value::int_variant);
            Ok(settings
                .iter()
                .map(|one| {
                    row![
                        one.id,
                        one.name,
                        variant(one.configured),
                        variant(one.range.0),
                        variant(one.range.1),
                        variant(one.in_use)
                    ]
                })
                .collect())
        },
    },
    View {
        name: "sys.dm_server_services",
        columns: "servicename nvarchar(256), startup_type int, startup_type_desc nvarchar(256), status int, \
                  status_desc nvarchar(256)",
        rows: |context| {
            require_server_state(context)?;
            Ok(["SQL Server (MSSQLSERVER)", "SQL Server Agent (MSSQLSERVER)"]
                .map(|name| row![name, 2, "Automatic", 4, "Running"])
                .into())
        },
    },
    View {
        name: "sys.dm_exec_sessions",
        columns: "session_id smallint, login_time datetime, host_name nvarchar(128), program_name nvarchar(128), \
                  login_name nvarchar(128), status nvarchar(30),
            is_user_process bit | database_id smallint, open_transaction_count int",
        rows: |context| {
            let (connections, sees_all) = (
                context.server.connections.lock().unwrap(),
                context.rights().on_server("VIEW SERVER PERFORMANCE STATE"),
            );
            let visible = connections.iter().filter(|(spid, _)| sees_all || **spid == context.status.spid);
            Ok(visible
                .map(|(spid, one)| {
                    row![
                        *spid,
                        &one.since,
                        &one.host,
                        &one.application,
                        &one.login,
                        if one.running { "running" } else { "sleeping" },
                        true,
                        one.database,
                        one.transactions
                    ]
                })
                .collect())
        },
    },
];

fn require_server_state(context: &Context) -> Result<()> {
    if !context.rights().on_server("VIEW SERVER STATE") {
        bail!(300, "VIEW SERVER STATE permission was denied on object 'server', database 'master'.");
    }
    Ok(())
}

/// When each transaction that has written began, by its session and the database that it wrote to.
fn writers(context: &Context) -> Result<BTreeMap<(i32, i32), Value>> {
    require_server_state(context)?;
    let state = context.server.store.locks.state();
    let writers = state.writers.iter().flat_map(|(table, writers)| writers.iter().map(|writer| (table.0, writer)));
    let local = |ticks| temporal::fit(temporal::local((ticks, temporal::now().1)), 0, &Kind::DateTime.into());
    Ok(writers.map(|(database, writer)| ((writer.spid, database), local(writer.began).into())).collect())
}

fn databases(context: &Context) -> Result<Vec<Row>> {
    let rows = context.world.databases.values().map(|one| {
        let (recovery, recovery_name) = if one.simple_recovery { (3, "SIMPLE") } else { (1, "FULL") };
        let (wait, wait_name) =
            if one.live.log.pending.lock().unwrap().is_empty() { (0, "NOTHING") } else { (6, "REPLICATION") };
        row![
            &one.name,
            one.id,
            (),
            &one.created,
            i32::from(context.server.version()[0]) * 10,
            one.collation.name,
            one.single_user,
            if one.single_user { "SINGLE_USER" } else { "MULTI_USER" },
            one.read_only,
            0,
            "ONLINE",
            false,
            one.allows_snapshot,
            if one.allows_snapshot { "ON" } else { "OFF" },
            one.read_committed_snapshot,
            recovery,
            recovery_name,
            false,
            wait,
            wait_name,
            one.cdc_enabled,
            (),
            (),
        ]
    });
    Ok(rows.collect())
}
