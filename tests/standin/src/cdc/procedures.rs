//! The `sys.sp_cdc_*` procedures.

use std::sync::Arc;

use super::job::Settings;
use super::{LEADING_COLUMNS, instance, may_read, system_table, with_capture};
use crate::catalog::result;
use crate::error::Result;
use crate::exec::Session;
use crate::exec::procedures::{Arguments, Procedure};
use crate::query::Context;
use crate::storage::object::Capture;
use crate::storage::{Object, Table, same};
use crate::types::{Family, Kind, Type, Value, temporal};

const JOB_SETTINGS: &str = "job_type? maxtrans? maxscans? continuous? pollinginterval? retention? threshold?";

pub const ALL: [Procedure; 15] = [
    ("sp_cdc_enable_db", "", |session, _| session.as_statement(Session::enable_database)),
    ("sp_cdc_disable_db", "", |session, _| session.as_statement(Session::disable_database)),
    (
        "sp_cdc_enable_table",
        "source_schema source_name capture_instance? supports_net_changes? role_name index_name? \
         captured_column_list? filegroup_name? allow_partition_switch?",
        |session, arguments| session.as_statement(|session| session.enable_table(arguments)),
    ),
    ("sp_cdc_disable_table", "source_schema source_name capture_instance", |session, arguments| {
        session.as_statement(|session| session.disable_table(arguments))
    }),
    ("sp_cdc_help_change_data_capture", "source_schema? source_name?", help_instances),
    ("sp_cdc_get_captured_columns", "capture_instance", help_columns),
    ("sp_cdc_get_ddl_history", "capture_instance", help_history),
    ("sp_cdc_scan", "maxtrans? maxscans? continuous? pollinginterval?", scan),
    ("sp_cdc_cleanup_change_table", "capture_instance low_water_mark threshold? fcleanupfailed?", clean_up),
    ("sp_cdc_start_job", "job_type?", |session, arguments| set_running(session, arguments, true)),
    ("sp_cdc_stop_job", "job_type?", |session, arguments| set_running(session, arguments, false)),
    ("sp_cdc_help_jobs", "", help_jobs),
    ("sp_cdc_change_job", JOB_SETTINGS, change_job),
    (
        "sp_cdc_add_job",
        "job_type start_job? maxtrans? maxscans? continuous? pollinginterval? retention? threshold?",
        |session, arguments| {
            let database = session.cdc_owned()?.database;
            database.live.job.create(&session.server, &database);
            change_job(session, arguments)
        },
    ),
    ("sp_cdc_drop_job", "job_type", |session, arguments| {
        let database = session.cdc_owned()?.database;
        database.live.job.state().settings.take_if(|_| !is_cleanup(arguments));
        Ok(0)
    }),
];

fn source_of<'a>(context: &'a Context, capture: &Capture) -> Option<&'a Object> {
    Some(&context.world.table((context.database.id, capture.source))?.object)
}

fn quoted(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

fn help_instances(session: &mut Session, arguments: &Arguments) -> Result<i32> {
    let context = session.cdc_enabled()?;
    let wanted = arguments.optional("source_schema").zip(arguments.optional("source_name"));
    if let Some((schema, name)) = wanted.as_ref().filter(|(schema, name)| {
        context.world.named(context.database.id, schema, name).is_none_or(|table| table.object.captures.is_empty())
    }) {
        bail!(22985, "Change data capture has not been enabled for source table '{schema}.{name}'.");
    }
    let describe = |row: &crate::types::Row| {
        let (table, capture) = with_capture(context.world.table((context.database.id, row[0].digits() as i32))?)?;
        let source = source_of(&context, capture).filter(|source| {
            wanted.as_ref().is_none_or(|(schema, name)| {
                source.naming.same(schema, &source.schema) && source.naming.same(name, &source.name)
            })
        })?;
        let list = |columns: Vec<&String>| {
            Some(columns.into_iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", "))
                .filter(|list| !list.is_empty())
        };
        let key =
            list(source.positions(&capture.key).into_iter().map(|position| &source.columns[position].name).collect());
        let captured = list(
            table.object.columns[LEADING_COLUMNS..][..capture.columns.len()]
                .iter()
                .map(|column| &column.name)
                .collect(),
        );
        let described =
            [&row![&source.schema, &source.name, &row[3], &row[0], &row[2]], &row[4..12], &row![key, captured]]
                .concat();
        may_read(&context, &table.object).then(|| described.into())
    };
    let columns = "source_schema sysname, source_table sysname, capture_instance sysname, object_id int, \
                   source_object_id int, start_lsn binary(10),
        end_lsn binary(10), supports_net_changes bit, has_drop_pending bit, role_name sysname, index_name sysname, \
                   filegroup_name sysname,
        create_date datetime, index_column_list nvarchar(max), captured_column_list nvarchar(max)";
    session
        .send_result(result(
            &context,
            columns,
            system_table(&context, "change_tables")?.rows().filter_map(describe).collect(),
        ))
        .map(|()| 0)
}

/// The change table that the arguments name, its capture and its source.
fn readable<'a>(context: &'a Context, arguments: &Arguments) -> Result<(&'a Arc<Table>, &'a Capture, &'a Object)> {
    let found = instance(context, arguments.text("capture_instance")?.trim())
        .filter(|(table, _)| may_read(context, &table.object));
    let found = found.and_then(|(table, capture)| Some((table, capture, source_of(context, capture)?)));
    found.ok_or_else(|| error!(22981, "Object does not exist or access is denied."))
}

fn help_columns(session: &mut Session, arguments: &Arguments) -> Result<i32> {
    let context = session.cdc_enabled()?;
    let (table, capture, source) = readable(&context, arguments)?;
    let rows =
        (1..).zip(&capture.columns).zip(&table.object.columns[LEADING_COLUMNS..]).map(|((ordinal, &id), column)| {
            let (ty, number) = (column.ty, column.ty.kind.is_number());
            let radix = if ty.family() == Family::Float { 2 } else { 10 };
            row![
                &source.schema,
                &source.name,
                &capture.instance,
                &column.name,
                id,
                Value::Int(ordinal),
                ty.kind.name(),
                ty.kind.is_sized().then_some(ty.length as i32),
                number.then_some(ty.precision),
                number.then_some(radix),
                number.then_some(ty.scale),
                (ty.family() == Family::Temporal).then_some(ty.scale),
            ]
        });
    let columns = "source_schema sysname, source_table sysname, capture_instance sysname, column_name sysname, \
                   column_id int, column_ordinal int,
        data_type sysname, character_maximum_length int, numeric_precision tinyint, numeric_precision_radix smallint, \
                   numeric_scale int, datetime_precision smallint";
    session.send_result(result(&context, columns, rows.collect())).map(|()| 0)
}

fn help_history(session: &mut Session, arguments: &Arguments) -> Result<i32> {
    let context = session.cdc_enabled()?;
    let ((table, capture, source), history) = (readable(&context, arguments)?, system_table(&context, "ddl_history")?);
    let own = history.rows().filter(|row| row[1] == table.object.id.into());
    let rows =
        own.map(|row| [&row![&source.schema, &source.name, &capture.instance], &row[2..6]].concat().into()).collect();
    let columns = "source_schema sysname, source_table sysname, capture_instance sysname, required_column_update bit, \
                   ddl_command nvarchar(max), ddl_lsn binary(10), ddl_time datetime";
    session.send_result(result(&context, columns, rows)).map(|()| 0)
}

fn scan(session: &mut Session, arguments: &Arguments) -> Result<i32> {
    let live = session.cdc_owned()?.database.live.clone();
    session.require_no_transaction("sp_cdc_scan")?;
    if Some(live.job.state()).is_some_and(|state| state.running && state.settings.is_some()) {
        bail!(
            22903,
            "Another connection is already running 'sp_replcmds' for Change Data Capture in the current database."
        );
    }
    if arguments.number("continuous")? == Some(1) {
        unsupported!("a continuous sp_cdc_scan");
    }
    let _turn = live.job.scanning.lock().unwrap();
    let limit = arguments.number("maxtrans")?.unwrap_or(500).max(1) as usize;
    for _ in 0..arguments.number("maxscans")?.unwrap_or(10) {
        if session.scan(&live, limit)? < limit {
            break;
        }
    }
    Ok(0)
}

fn clean_up(session: &mut Session, arguments: &Arguments) -> Result<i32> {
    let (context, mark) = (session.cdc_owned()?, arguments.value("low_water_mark", Type::lsn())?);
    let (table, ..) = readable(&context, arguments)?;
    if !mark.is_null() && system_table(&context, "lsn_time_mapping")?.lookup(&mark).is_none() {
        bail!(
            22964,
            "The LSN specified as the new low end point for change table cleanup must represent the start_lsn value \
             of a current entry in the cdc.lsn_time_mapping table."
        );
    }
    remove_below(session, &table.object, mark, arguments.number("threshold")?.unwrap_or(5000))?;
    arguments.set_output("fcleanupfailed", false.into(), &Kind::Bit.into()).map(|()| 0)
}

fn remove_below(session: &mut Session, change_table: &Object, mark: Value, threshold: i64) -> Result<()> {
    let parameters = [
        ("@table", Kind::Int.into(), change_table.id.into()),
        ("@mark", Type::lsn(), mark),
        ("@threshold", Kind::BigInt.into(), threshold.max(1).into()),
    ];
    session.internal(&include_str!("cleanup.sql").replace("{table}", &quoted(&change_table.name)), &parameters)
}

fn is_cleanup(arguments: &Arguments) -> bool {
    arguments.optional("job_type").is_some_and(|job| same(&job, "cleanup"))
}

fn settings(context: &Context) -> Result<Settings> {
    context.database.live.job.state().settings.ok_or_else(|| {
        error!(22993, "The Change Data Capture job table has no entry for database '{}'.", context.database.name)
    })
}

fn set_running(session: &mut Session, arguments: &Arguments, running: bool) -> Result<i32> {
    let context = session.cdc_owned()?;
    let (settings, job) = (settings(&context)?, &context.database.live.job);
    if is_cleanup(arguments) && running {
        return run_cleanup(session, &context, settings).map(|()| 0);
    }
    let _between_scans = job.scanning.lock().unwrap();
    if is_cleanup(arguments) || std::mem::replace(&mut job.state().running, running) == running {
        bail!(
            22022,
            "SQLServerAgent Error: Request refused because the job is {}.",
            if running { "already running" } else { "not currently running" }
        );
    }
    Ok(0)
}

/// Retention counts back from the newest mapped commit.
fn run_cleanup(session: &mut Session, context: &Context, settings: Settings) -> Result<()> {
    let mapping = system_table(context, "lsn_time_mapping")?;
    let end_time = mapping.object.require("tran_end_time")?;
    let cutoff =
        mapping.rows().next_back().map_or(0, |row| row[end_time].moment().0) - settings.retention * temporal::MINUTE;
    let mark = Value::from(mapping.rows().find(|row| row[end_time].moment().0 >= cutoff).map(|row| &row[0]));
    let mut change_tables = context.world.tables(context.database.id).filter(|table| table.object.capture.is_some());
    change_tables.try_for_each(|table| remove_below(session, &table.object, mark.clone(), settings.threshold))
}

fn help_jobs(session: &mut Session, _: &Arguments) -> Result<i32> {
    let context = session.cdc_owned()?;
    let (job, database) = (settings(&context)?, &context.database);
    let name = |kind: &str| format!("cdc.{}_{kind}", database.name);
    let rows = vec![
        row![
            &database.guid,
            "capture",
            name("capture"),
            job.maxtrans,
            job.maxscans,
            job.continuous,
            job.pollinginterval,
            0,
            0
        ],
        row![&database.family_guid, "cleanup", name("cleanup"), 0, 0, 0, 0, job.retention, job.threshold],
    ];
    let columns = "job_id uniqueidentifier, job_type nvarchar(20), job_name sysname, maxtrans int, maxscans int, \
                   continuous bit, pollinginterval bigint, retention bigint, threshold bigint";
    session.send_result(result(&context, columns, rows)).map(|()| 0)
}

fn change_job(session: &mut Session, arguments: &Arguments) -> Result<i32> {
    let context = session.cdc_owned()?;
    let mut job = settings(&context)?;
    let fields = [
        &mut job.maxtrans,
        &mut job.maxscans,
        &mut job.continuous,
        &mut job.pollinginterval,
        &mut job.retention,
        &mut job.threshold,
    ];
    for (name, field) in JOB_SETTINGS.split(' ').skip(1).map(|name| name.trim_end_matches('?')).zip(fields) {
        match arguments.number(name)? {
            Some(value) if value < i64::from(!matches!(name, "continuous" | "pollinginterval")) => {
                bail!(22994, "The value specified for the parameter @{name} is out of range.")
            }
            given => *field = given.unwrap_or(*field),
        }
    }
    context.database.live.job.state().settings = Some(job);
    Ok(0)
}
