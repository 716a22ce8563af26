//! Views of one database as a whole.

use super::View;
use crate::cdc::job::Scan;
use crate::error::Result;
use crate::query::Context;
use crate::query::context::SYSNAME_ID;
use crate::storage::Object;
use crate::storage::log::lsn;
use crate::storage::security::{Login, Scope};
use crate::types::value::hex;
use crate::types::{Family, KINDS, Kind, Row, Type, Value, temporal};

pub const VIEWS: [View; 10] = [
    View {
        name: "sys.change_tracking_tables",
        columns: "object_id int, is_track_columns_updated_on bit, min_valid_version bigint, begin_version bigint, \
                  cleanup_version bigint",
        rows: |context| {
            let describe = |object: &Object| {
                context.min_valid_version(object).map(|version| row![object.id, false, version, version, ()])
            };
            Ok(context.visible_tables().filter_map(|table| describe(&table.object)).collect())
        },
    },
    View {
        name: "sys.sql_expression_dependencies",
        columns: "referencing_id int, referencing_minor_id int, referencing_class tinyint, is_schema_bound_reference \
                  bit, referenced_class tinyint, referenced_schema_name sysname, referenced_entity_name sysname, \
                  referenced_id int, referenced_minor_id int",
        rows: dependencies,
    },
    View {
        name: "sys.schemas",
        columns: "name sysname, schema_id int, principal_id int",
        rows: |context| Ok(context.database.schemas.iter().map(|(id, name)| row![name, *id, 1]).collect()),
    },
    View {
        name: "sys.types",
        columns: "name sysname, system_type_id tinyint, user_type_id int, schema_id int, principal_id int, max_length \
                  smallint, precision tinyint, scale tinyint,
            collation_name sysname, is_nullable bit, is_user_defined bit, is_assembly_type bit, is_table_type bit",
        rows: types,
    },
    View {
        name: "sys.database_principals",
        columns: "name sysname, principal_id int, type char(1), type_desc nvarchar(60), sid varbinary(85)",
        rows: |context| {
            let principals = context.database.access.principals.iter();
            Ok(principals
                .map(|one| {
                    row![
                        &one.name,
                        one.id,
                        if one.role { "R" } else { "S" },
                        if one.role { "DATABASE_ROLE" } else { "SQL_USER" },
                        one.login.as_deref().map(Login::sid)
                    ]
                })
                .collect())
        },
    },
    View {
        name: "sys.database_role_members",
        columns: "role_principal_id int, member_principal_id int",
        rows: |context| {
            Ok(context
                .database
                .access
                .principals
                .iter()
                .flat_map(|member| member.member_of.iter().map(|role| row![*role, member.id]))
                .collect())
        },
    },
    View {
        name: "sys.database_permissions",
        columns: "class tinyint, class_desc nvarchar(60), major_id int, minor_id int, grantee_principal_id int, \
                  grantor_principal_id int, permission_name nvarchar(128), state char(1), state_desc nvarchar(60)",
        rows: permissions,
    },
    View {
        name: "sys.database_files",
        columns: "file_id int, type tinyint, type_desc nvarchar(60), name sysname, physical_name nvarchar(260), size \
                  int, max_size int, growth int",
        rows: |context| {
            let (name, pages) = (&context.database.name, |bytes: u64| bytes.div_ceil(8192) as i64);
            let (size, limit) = (
                pages(context.world.data_bytes(context.database.id)).max(1024),
                context.database.max_bytes.map_or(-1, pages),
            );
            Ok(vec![
                row![1, 0, "ROWS", name, format!("{name}.mdf"), size, limit, 8192],
                row![2, 1, "LOG", format!("{name}_log"), format!("{name}_log.ldf"), 1024, 268_435_456, 8192],
            ])
        },
    },
    View {
        name: "sys.dm_cdc_log_scan_sessions",
        columns: "session_id int, start_time datetime, end_time datetime, duration bigint, scan_phase nvarchar(200), \
                  error_count int, tran_count bigint,
            last_commit_lsn nvarchar(23), last_commit_time datetime, log_record_count bigint, command_count bigint, \
                  last_commit_cdc_lsn nvarchar(23),
            last_commit_cdc_time datetime, latency int, empty_scan_count int, failed_sessions_count int",
        rows: scans,
    },
    View {
        name: "sys.dm_cdc_errors",
        columns: "session_id int, phase_number int, entry_time datetime, error_number int, error_severity int, \
                  error_state int, error_message nvarchar(1024),
            start_lsn nvarchar(23), begin_lsn nvarchar(23), sequence_value nvarchar(23)",
        rows: |context| {
            require_state(context)?;
            let state = context.database.live.job.state();
            Ok(state
                .errors
                .iter()
                .map(|(scan, time, error)| {
                    row![
                        *scan,
                        7,
                        time,
                        error.number,
                        error.class,
                        error.state,
                        format!("{:.1000}", error.text),
                        lsn_text(0),
                        lsn_text(0),
                        lsn_text(0)
                    ]
                })
                .collect())
        },
    },
];

pub fn require_state(context: &Context) -> Result<()> {
    if !context.rights().allows("VIEW DATABASE PERFORMANCE STATE", &[]) {
        bail!(297, "The user does not have permission to perform this action.");
    }
    Ok(())
}

fn types(context: &Context) -> Result<Vec<Row>> {
    let database = &context.database;
    let describe = |name: &str, id: i32, schema: &str, ty: Type, nullable: bool| {
        let collation = ty.kind.is_collated().then_some(database.collation.name);
        row![
            name,
            ty.kind.system_type_id(),
            id,
            database.schema_id(schema),
            (),
            ty.max_length(),
            ty.precision,
            ty.scale,
            collation,
            nullable,
            id > SYSNAME_ID,
            ty.family() == Family::Clr,
            false
        ]
    };
    let widest = |kind: Kind| match kind {
        Kind::Vector => Type { length: 1998, ..kind.into() },
        _ if kind.is_decimal() => Type { kind, ..Type::numeric(38, 38) },
        _ if kind.is_sized() => Type::sized(kind, kind.longest()),
        _ => kind.into(),
    };
    let known = KINDS.iter().filter(|entry| !context.server.legacy || !matches!(entry.0, Kind::Json | Kind::Vector));
    let built_in = known.map(|&(kind, name, id, _)| describe(name, id, "sys", widest(kind), kind != Kind::RowVersion));
    let aliases =
        database.aliases.iter().map(|alias| describe(&alias.name, alias.id, &alias.schema, alias.ty, alias.nullable));
    Ok(built_in.chain([describe("sysname", SYSNAME_ID, "sys", Type::sysname(), false)]).chain(aliases).collect())
}

/// Those of views, and of computed columns on the columns beside them. An object of another database has no id.
fn dependencies(context: &Context) -> Result<Vec<Row>> {
    if !context.rights().allows("VIEW DEFINITION", &[]) {
        bail!(
            229,
            "The SELECT permission was denied on the object 'sql_expression_dependencies', database \
             'mssqlsystemresource', schema 'sys'."
        );
    }
    let mut rows = Vec::new();
    for object in context.visible_tables().map(|table| &table.object) {
        for &(database, id) in &object.references {
            let Some(named) = context.world.tables(database).map(|it| &it.object).find(|it| it.id == id) else {
                continue;
            };
            let id = (database == object.database).then_some(id);
            rows.push(row![object.id, 0, 1, false, 1, &named.schema, &named.name, id, 0]);
        }
        for (id, words) in object
            .columns
            .iter()
            .filter_map(|column| Some((column.id, crate::syntax::words(&column.computed.as_ref()?.1))))
        {
            let read =
                object.columns.iter().filter(|column| words.iter().any(|word| object.naming.same(word, &column.name)));
            rows.extend(
                read.map(|column| row![object.id, id, 1, true, 1, &object.schema, &object.name, object.id, column.id]),
            );
        }
    }
    Ok(rows)
}

fn permissions(context: &Context) -> Result<Vec<Row>> {
    let rows = context.database.access.grants.iter().map(|grant| {
        let (class, description, major, minor) = match grant.scope {
            Scope::Database => (0, "DATABASE", 0, 0),
            Scope::Schema(id) => (3, "SCHEMA", id, 0),
            Scope::Object(id) => (1, "OBJECT_OR_COLUMN", id, 0),
            Scope::Column(id, column) => (1, "OBJECT_OR_COLUMN", id, column),
        };
        let state = if grant.allow { "GRANT" } else { "DENY" };
        row![class, description, major, minor, grant.principal, 1, &grant.permission, &state[..1], state]
    });
    Ok(rows.collect())
}

fn lsn_text(position: u64) -> String {
    let digits = if position == 0 { "0".repeat(20) } else { hex(lsn(position).bytes()) };
    format!("{}:{}:{}", &digits[..8], &digits[8..16], &digits[16..])
}

/// Session 0 sums up the others.
fn scans(context: &Context) -> Result<Vec<Row>> {
    require_state(context)?;
    let scans = context.database.live.job.state().scans.clone();
    let total = scans.iter().cloned().reduce(|sum, scan| Scan {
        id: 0,
        started: sum.started,
        transactions: sum.transactions + scan.transactions,
        commands: sum.commands + scan.commands,
        errors: sum.errors + scan.errors,
        empty: sum.empty + scan.empty,
        last_position: sum.last_position.max(scan.last_position),
        last_commit_time: if scan.last_position == 0 { sum.last_commit_time } else { scan.last_commit_time },
        ended: scan.ended,
    });
    let seconds = |from: &Value, to: &Value| {
        if from.is_null() { 0 } else { (to.moment().0 - from.moment().0) / temporal::SECOND }
    };
    let describe = |scan: Scan| {
        let (phase, last) = (if scan.id == 0 { "Aggregate" } else { "Done" }, lsn_text(scan.last_position));
        row![
            scan.id,
            &scan.started,
            &scan.ended,
            seconds(&scan.started, &scan.ended),
            phase,
            scan.errors,
            scan.transactions,
            &last,
            &scan.last_commit_time,
            scan.commands,
            scan.commands,
            &last,
            &scan.last_commit_time,
            seconds(&scan.last_commit_time, &scan.ended),
            scan.empty,
            scan.errors,
        ]
    };
    Ok(total.map(|total| Scan { id: 0, ..total }).into_iter().chain(scans).map(describe).collect())
}
