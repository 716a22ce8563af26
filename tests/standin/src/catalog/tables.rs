//! Views of objects, their columns, indexes and storage.

use std::sync::Arc;

use super::View;
use super::objects::{self, Listed};
use crate::error::Result;
use crate::query::Context;
use crate::storage::object::Index;
use crate::storage::{Column, Object, Table};
use crate::types::{Family, Kind, Row, Value};

macro_rules! object_columns {
    ($more:literal) => {
        concat!(
            "name sysname, object_id int, principal_id int, schema_id int, parent_object_id int, type char(2), \
             type_desc nvarchar(60),
            create_date datetime, modify_date datetime, is_ms_shipped bit, is_published bit, is_schema_published \
             bit",
            $more
        )
    };
}

macro_rules! column_columns {
    ($more:literal) => {
        concat!(
            "object_id int, name sysname, column_id int, system_type_id tinyint, user_type_id int, max_length \
             smallint, precision tinyint,
            scale tinyint, collation_name sysname, is_nullable bit, is_ansi_padded bit, is_rowguidcol bit, \
             is_identity bit, is_computed bit,
            is_filestream bit, is_replicated bit, is_xml_document bit, xml_collection_id int, default_object_id \
             int, rule_object_id int,
            is_sparse bit, is_column_set bit",
            $more
        )
    };
}

const OBJECTS: &str = object_columns!("");
const COLUMNS: &str = column_columns!(
    "| generated_always_type tinyint, generated_always_type_desc nvarchar(60), encryption_type int, is_hidden bit,
    is_masked bit, graph_type int, vector_dimensions int, vector_base_type tinyint, vector_base_type_desc nvarchar(10)"
);

pub const VIEWS: [View; 22] = [
    View {
        name: "sys.objects",
        columns: OBJECTS,
        rows: |context| Ok(own(context).map(|listed| object_row(context, &listed, &[])).collect()),
    },
    View {
        name: "sys.all_objects",
        columns: OBJECTS,
        rows: |context| Ok(with_system(context).map(|listed| object_row(context, &listed, &[])).collect()),
    },
    View { name: "sys.views", columns: OBJECTS, rows: |context| of_kind(context, &["V "], |_| Row::default()) },
    View {
        name: "sys.tables",
        columns: object_columns!(
            ", is_replicated bit, is_merge_published bit, is_tracked_by_cdc bit, max_column_id_used int | \
             is_filetable bit,
            is_memory_optimized bit, temporal_type tinyint, temporal_type_desc nvarchar(60), history_table_id int, \
             is_external bit, is_node bit, is_edge bit, ledger_type tinyint"
        ),
        rows: tables,
    },
    View {
        name: "sys.key_constraints",
        columns: object_columns!(", unique_index_id int"),
        rows: |context| {
            of_kind(context, &["PK", "UQ"], |key| {
                row![key.owner.indexes.iter().find(|index| index.constraint == Some(key.id)).map(|index| index.id)]
            })
        },
    },
    View {
        name: "sys.default_constraints",
        columns: object_columns!(", parent_column_id int"),
        rows: |context| {
            of_kind(context, &["D "], |default| {
                row![
                    default
                        .owner
                        .columns
                        .iter()
                        .find(|column| column.default.as_ref().is_some_and(|own| own.0.id == default.id))
                        .map(|column| column.id)
                ]
            })
        },
    },
    View {
        name: "sys.check_constraints",
        columns: object_columns!(", is_disabled bit"),
        rows: |context| {
            of_kind(context, &["C "], |listed| {
                row![listed.owner.checks.iter().any(|check| check.constraint.id == listed.id && !check.enabled)]
            })
        },
    },
    View {
        name: "sys.foreign_keys",
        columns: object_columns!(
            ", referenced_object_id int, is_disabled bit, delete_referential_action tinyint, \
             delete_referential_action_desc nvarchar(60), update_referential_action tinyint"
        ),
        rows: |context| {
            of_kind(context, &["F "], |listed| {
                let key = listed.owner.foreign_keys.iter().find(|key| key.constraint.id == listed.id);
                key.map(|key| {
                    row![key.parent, !key.enabled, key.cascades, if key.cascades { "CASCADE" } else { "NO_ACTION" }, 0]
                })
                .unwrap_or_default()
            })
        },
    },
    View {
        name: "sys.foreign_key_columns",
        columns: "constraint_object_id int, constraint_column_id int, parent_object_id int, parent_column_id int, \
                  referenced_object_id int, referenced_column_id int",
        rows: |context| {
            per_table(context, |table, rows| {
                for key in &table.object.foreign_keys {
                    rows.extend((1_i32..).zip(key.columns.iter().zip(&key.parent_columns)).map(
                        |(number, (own, parent))| {
                            row![key.constraint.id, number, table.object.id, *own, key.parent, *parent]
                        },
                    ));
                }
            })
        },
    },
    View {
        name: "sys.columns",
        columns: COLUMNS,
        rows: |context| columns(own(context), |_, column| Some(modern_column(column))),
    },
    View {
        name: "sys.all_columns",
        columns: COLUMNS,
        rows: |context| columns(with_system(context), |_, column| Some(modern_column(column))),
    },
    View {
        name: "sys.computed_columns",
        columns: column_columns!(", definition nvarchar(max), is_persisted bit"),
        rows: |context| {
            columns(own(context), |_, column| {
                Some(row![format!("({})", column.computed.as_ref()?.1), column.persisted])
            })
        },
    },
    View {
        name: "sys.identity_columns",
        columns: column_columns!(", seed_value sql_variant, increment_value sql_variant, last_value sql_variant"),
        rows: |context| {
            columns(own(context), |owner, column| {
                let (seed, step) = column.identity?;
                Some(
                    [Some(seed), Some(step), *owner.last_identity.lock().unwrap()]
                        .map(|number| Value::variant(Kind::BigInt, number))
                        .into(),
                )
            })
        },
    },
    View {
        name: "sys.indexes",
        columns: "object_id int, name sysname, index_id int, type tinyint, type_desc nvarchar(60), is_unique bit, \
                  data_space_id int, ignore_dup_key bit,
            is_primary_key bit, is_unique_constraint bit, fill_factor tinyint, is_disabled bit, is_hypothetical bit, \
                  has_filter bit",
        rows: |context| {
            per_table(context, |table, rows| {
                rows.extend(storage(&table.object).map(|index| index_row(&table.object, index)))
            })
        },
    },
    View {
        name: "sys.index_columns",
        columns: "object_id int, index_id int, index_column_id int, column_id int, key_ordinal tinyint, \
                  partition_ordinal tinyint, is_descending_key bit, is_included_column bit",
        rows: |context| {
            per_table(context, |table, rows| {
                for index in &table.object.indexes {
                    for (number, (id, descending)) in
                        (1..).zip(index.columns.iter().copied().chain(index.included.iter().map(|&id| (id, false))))
                    {
                        let (keyed, partitions) = (
                            number <= index.columns.len(),
                            table.object.partitioning.as_ref().is_some_and(|by| by.1 == id),
                        );
                        rows.push(row![
                            table.object.id,
                            index.id,
                            number,
                            id,
                            if keyed { number } else { 0 },
                            partitions,
                            descending,
                            !keyed
                        ]);
                    }
                }
            })
        },
    },
    View {
        name: "sys.partitions",
        columns: "partition_id bigint, object_id int, index_id int, partition_number int, hobt_id bigint, rows \
                  bigint, data_compression tinyint",
        rows: |context| {
            partitions(context, |part| row![part.id, part.object, part.index, part.number, part.id, part.rows, 0])
        },
    },
    View {
        name: "sys.allocation_units",
        columns: "allocation_unit_id bigint, type tinyint, type_desc nvarchar(60), container_id bigint, data_space_id \
                  int, total_pages bigint, used_pages bigint, data_pages bigint",
        rows: |context| {
            partitions(context, |part| {
                row![part.id + 1, 1, "IN_ROW_DATA", part.id, 1, part.pages, part.pages, part.pages]
            })
        },
    },
    View {
        name: "sys.dm_db_partition_stats",
        columns: "partition_id bigint, object_id int, index_id int, partition_number int, in_row_data_page_count \
                  bigint, used_page_count bigint, reserved_page_count bigint, row_count bigint",
        rows: |context| {
            super::database::require_state(context)?;
            partitions(context, |part| {
                row![part.id, part.object, part.index, part.number, part.pages, part.pages, part.pages, part.rows]
            })
        },
    },
    View {
        name: "sys.extended_properties",
        columns: "class tinyint, class_desc nvarchar(60), major_id int, minor_id int, name sysname, value sql_variant",
        rows: |context| {
            per_table(context, |table, rows| {
                rows.extend(table.object.properties.iter().map(|property| {
                    row![1, "OBJECT_OR_COLUMN", table.object.id, property.column, &property.name, &property.value]
                }))
            })
        },
    },
    // No trigger can be made here, so this is truly empty.
    View {
        name: "sys.triggers",
        columns: "name sysname, object_id int, parent_class tinyint, parent_id int, is_ms_shipped bit, is_disabled \
                  bit, is_instead_of_trigger bit",
        rows: |_| Ok(Vec::new()),
    },
    View {
        name: "INFORMATION_SCHEMA.TABLES",
        columns: "TABLE_CATALOG sysname, TABLE_SCHEMA sysname, TABLE_NAME sysname, TABLE_TYPE varchar(10)",
        rows: |context| {
            per_table(context, |Table { object, .. }, rows| {
                rows.push(row![
                    &context.database.name,
                    &object.schema,
                    &object.name,
                    if object.view.is_some() { "VIEW" } else { "BASE TABLE" }
                ])
            })
        },
    },
    View {
        name: "INFORMATION_SCHEMA.COLUMNS",
        columns: "TABLE_CATALOG sysname, TABLE_SCHEMA sysname, TABLE_NAME sysname, COLUMN_NAME sysname, \
                  ORDINAL_POSITION int, IS_NULLABLE varchar(3), DATA_TYPE sysname,
            CHARACTER_MAXIMUM_LENGTH int, CHARACTER_OCTET_LENGTH int, NUMERIC_PRECISION tinyint, NUMERIC_SCALE int, \
                  DATETIME_PRECISION smallint, COLLATION_NAME sysname",
        rows: |context| {
            per_table(context, |Table { object, .. }, rows| {
                for (ordinal, Column { name, ty, nullable, .. }) in (1_i32..).zip(&object.columns) {
                    let (sized, number) = (ty.kind.is_sized(), ty.kind.is_number() && ty.kind != Kind::Bit);
                    rows.push(row![
                        &context.database.name,
                        &object.schema,
                        &object.name,
                        name,
                        ordinal,
                        if *nullable { "YES" } else { "NO" },
                        ty.kind.name(),
                        sized.then_some(ty.length as i32),
                        sized.then_some(ty.max_length()),
                        number.then_some(ty.precision),
                        (number && ty.family() != Family::Float).then_some(ty.scale),
                        (ty.family() == Family::Temporal).then_some(ty.scale),
                        ty.kind.is_collated().then_some(ty.collation.name),
                    ]);
                }
            })
        },
    },
];

fn own(context: &Context) -> impl Iterator<Item = Listed> {
    objects::all(context, &context.database)
}

fn with_system(context: &Context) -> impl Iterator<Item = Listed> {
    own(context).chain(objects::system(context))
}

fn per_table(context: &Context, add: impl Fn(&Table, &mut Vec<Row>)) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    context.visible_tables().for_each(|table| add(table, &mut rows));
    Ok(rows)
}

fn object_row(context: &Context, listed: &Listed, more: &[Value]) -> Row {
    let (owner, schema) = (&listed.owner, context.database.schema_id(&listed.owner.schema));
    let common = row![
        &listed.name,
        listed.id,
        (),
        schema,
        listed.parent(),
        listed.kind,
        listed.description(),
        &owner.created,
        &owner.modified,
        owner.shipped,
        false,
        false
    ];
    [&common, more].concat().into()
}

fn of_kind(context: &Context, kinds: &[&str], more: impl Fn(&Listed) -> Row) -> Result<Vec<Row>> {
    Ok(own(context)
        .filter(|listed| kinds.contains(&listed.kind))
        .map(|listed| object_row(context, &listed, &more(&listed)))
        .collect())
}

fn tables(context: &Context) -> Result<Vec<Row>> {
    let histories: Vec<i32> =
        context.world.tables(context.database.id).filter_map(|table| table.object.history).collect();
    of_kind(context, &["U "], |Listed { owner, .. }| {
        let temporal = if owner.history.is_some() { 2 } else { usize::from(histories.contains(&owner.id)) };
        let (description, captured) = (
            ["NON_TEMPORAL_TABLE", "HISTORY_TABLE", "SYSTEM_VERSIONED_TEMPORAL_TABLE"][temporal],
            !owner.captures.is_empty(),
        );
        row![
            captured,
            false,
            captured,
            owner.last_column_id,
            false,
            false,
            temporal,
            description,
            owner.history,
            false,
            false,
            false,
            0
        ]
    })
}

/// A row for each column for which `more` gives the rest.
fn columns(objects: impl Iterator<Item = Listed>, more: fn(&Arc<Object>, &Column) -> Option<Row>) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for listed in objects {
        for column in listed.columns() {
            let (ty, Some(more)) = (column.ty, more(&listed.owner, &column)) else { continue };
            let common = row![
                listed.id,
                &column.name,
                column.id,
                ty.kind.system_type_id(),
                column.alias.unwrap_or(ty.kind.user_type_id()),
                ty.max_length(),
                ty.precision,
                ty.scale,
                ty.kind.is_collated().then_some(ty.collation.name),
                column.nullable,
                ty.kind.is_sized(),
                false,
                column.identity.is_some(),
                column.computed.is_some(),
                false,
                false,
                false,
                0,
                column.default.as_ref().map_or(0, |default| default.0.id),
                0,
                column.sparse,
                false,
            ];
            rows.push([common, more].concat().into());
        }
    }
    Ok(rows)
}

fn modern_column(column: &Column) -> Row {
    let (generated, vector) = (
        ["NOT_APPLICABLE", "AS_ROW_START", "AS_ROW_END"][usize::from(column.generated)],
        column.ty.kind == Kind::Vector,
    );
    row![
        column.generated,
        generated,
        (),
        column.hidden,
        false,
        (),
        vector.then_some(column.ty.length as i32),
        vector.then_some(0),
        vector.then_some("float32")
    ]
}

/// Each index, with `None` for the heap of a table that has no clustered one.
fn storage(object: &Object) -> impl Iterator<Item = Option<&Index>> {
    let heap = object.view.is_none() && !object.indexes.iter().any(Index::is_clustered);
    heap.then_some(None).into_iter().chain(object.indexes.iter().map(Some))
}

fn index_row(object: &Object, index: Option<&Index>) -> Row {
    let space = if object.partitioning.is_some() { 65_601 } else { 1 };
    let Some(index) = index else {
        return row![object.id, (), 0, 0, "HEAP", false, space, false, false, false, 0, false, false, false];
    };
    let (kind, description) = match (index.columnstore, index.is_clustered()) {
        (false, true) => (1, "CLUSTERED"),
        (false, false) => (2, "NONCLUSTERED"),
        (true, true) => (5, "CLUSTERED COLUMNSTORE"),
        (true, false) => (6, "NONCLUSTERED COLUMNSTORE"),
    };
    let unique_constraint = index.constraint.is_some() && !index.primary;
    row![
        object.id,
        &index.name,
        index.id,
        kind,
        description,
        index.unique,
        space,
        false,
        index.primary,
        unique_constraint,
        0,
        false,
        false,
        index.filter.is_some()
    ]
}

struct Partition {
    id: i64,
    object: i32,
    index: i32,
    number: usize,
    rows: usize,
    pages: usize,
}

fn partitions(context: &Context, describe: fn(Partition) -> Row) -> Result<Vec<Row>> {
    per_table(context, |table, rows| {
        let mut counts = vec![0; table.object.hobts.len()];
        if let [only] = &mut counts[..] {
            *only = table.count();
        } else {
            table.rows().map(table.partitioner(&context.database)).for_each(|partition| counts[partition] += 1);
        }
        for index in storage(&table.object).map(|index| index.map_or(0, |index| index.id)) {
            let row_size = if index > 1 { 20 } else { table.bytes as usize / table.count().max(1) };
            for (number, (hobt, &count)) in (1..).zip(table.object.hobts.iter().zip(&counts)) {
                let id = hobt + i64::from((index - 1).max(0)) * 16;
                rows.push(describe(Partition {
                    id,
                    object: table.object.id,
                    index,
                    number,
                    rows: count,
                    pages: (count * row_size).div_ceil(8096),
                }));
            }
        }
    })
}
