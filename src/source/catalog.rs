//! The survey of a SQL Server database, in two to six round trips however many tables there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::NaiveDateTime;
use serde::Deserialize;

use crate::{
    config::Rules,
    error::{Error, Kind, Result},
    model::{
        Bounds, Capture, CatalogType, Commit, Identity, IndexColumn, Instance, Lsn, Now, Partition, SourceColumn,
        SourceTable, SqlType, Survey, TableName, Tracking, UniqueIndex, literal,
    },
    tds::{self, Connection, Parameter},
};

/// Remembers between surveys what only DDL can change.
#[derive(Default)]
pub struct Catalog {
    rules: Rules,
    pub major_version: u32,
    /// Describes the tables without CDC too, in a database that may have none.
    covers_untracked: bool,
    /// When each table that is described was last altered, as of the reading of `shapes`.
    modified: BTreeMap<i32, NaiveDateTime>,
    /// With only their columns and indexes.
    shapes: HashMap<i32, SourceTable>,
    /// An instance's columns are fixed for its life.
    captured: HashMap<(i32, NaiveDateTime), Vec<i32>>,
    /// The views that are known to read only this database, as of the reading of `shapes`.
    local_views: BTreeSet<i32>,
}

#[derive(Deserialize)]
struct DatabaseRow {
    cdc_enabled: bool,
    snapshot_isolation_state: u8,
    read_only: bool,
    case_sensitive: bool,
    collation_name: Option<String>,
    version: String,
    #[serde(flatten)]
    now: Now,
}

#[derive(Deserialize)]
struct RecoveryRow {
    database_guid: Option<String>,
    recovery_fork_guid: Option<String>,
}

#[derive(Deserialize)]
struct InstanceRow {
    capture_instance: String,
    object_id: i32,
    source_object_id: i32,
    start_lsn: Option<Lsn>,
    supports_net_changes: bool,
    role_name: Option<String>,
    index_name: Option<String>,
    filegroup_name: Option<String>,
    create_date: NaiveDateTime,
}

#[derive(Deserialize)]
struct TableRow {
    id: i32,
    schema: String,
    table: String,
    tracked: bool,
    is_view: bool,
    modified: NaiveDateTime,
}

#[derive(Deserialize)]
struct IdRow {
    id: i32,
}

#[derive(Deserialize)]
struct PartitionRow {
    table_id: i32,
    id: i64,
    rows: i64,
    pages: Option<u64>,
}

#[derive(Deserialize)]
struct ColumnRow {
    table_id: i32,
    id: i32,
    name: String,
    #[serde(flatten)]
    declared: CatalogType,
    is_nullable: bool,
    is_computed: bool,
    is_column_set: bool,
    is_identity: bool,
    definition: Option<String>,
}

#[derive(Deserialize)]
struct IndexRow {
    table_id: i32,
    index_id: i32,
    name: String,
    is_primary_key: bool,
    is_unique: bool,
    key_ordinal: u8,
    column_id: i32,
    is_descending_key: bool,
}

/// A masked column or, without one, a table under row-level security.
#[derive(Deserialize)]
struct VeiledRow {
    table_id: i32,
    column_id: Option<i32>,
}

#[derive(Deserialize)]
struct TrackingRow {
    table_id: i32,
    #[serde(flatten)]
    tracking: Tracking,
}

#[derive(Deserialize)]
struct CapturedRow {
    column_id: i32,
}

#[derive(Deserialize)]
struct HistoryRow {
    required_column_update: Option<bool>,
    ddl_lsn: Lsn,
}

impl Catalog {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn of_every_table(&self) -> Self {
        Self { covers_untracked: true, ..Self::new(self.rules.clone()) }
    }

    fn describes(&self, row: &TableRow, case_sensitive: bool) -> bool {
        let rule = || self.rules.find(&TableName::new(&row.schema, &row.table), case_sensitive);
        row.tracked || self.covers_untracked || rule().is_some_and(|rule| rule.polls(row.is_view))
    }

    pub async fn survey(
        &mut self,
        connection: &mut Connection,
        commits: &[Commit],
        known: &[&Capture],
    ) -> Result<Survey> {
        let polls = self.covers_untracked || self.rules.polls();
        let (sql, parameters) = survey_statement(commits, polls);
        let mut results = connection.query(&sql, &parameters).await?;
        let database: DatabaseRow = results.row()?;
        if !database.cdc_enabled && !polls {
            return Err(Error::failed("source: Change Data Capture is not enabled on this database")
                .remedy("have a sysadmin run EXEC sys.sp_cdc_enable_db; `wakeline init` writes the whole script"));
        }
        self.major_version = tds::major_version(&database.version);
        let identity = (results.rows::<RecoveryRow>()?.pop())
            .and_then(|row| Some(Identity { database: row.database_guid?, fork: row.recovery_fork_guid? }));

        let (mut head, mut known_commits, mut oldest, mut instances) =
            (None, Vec::new(), None, Vec::<InstanceRow>::new());
        if database.cdc_enabled {
            (head, known_commits, oldest) = (results.rows()?.pop(), results.rows()?, results.rows()?.pop());
            instances = results.rows()?;
            instances.sort_by_key(|row| (row.create_date, row.start_lsn));
        }
        let (listed, mut tables): (Vec<TableRow>, _) =
            results.rows::<TableRow>()?.into_iter().partition(|table| self.describes(table, database.case_sensitive));
        let (mut bounds, mut tracked) = (Bounds::default(), Vec::<TrackingRow>::new());
        if polls {
            (bounds, tracked) = (results.row()?, results.rows()?);
            bounds.logs = results.rows()?;
        }
        let ids: BTreeSet<_> =
            listed.iter().map(|table| table.id).chain(instances.iter().map(|it| it.source_object_id)).collect();
        let mut results = connection.query(&for_tables(include_str!("../../sql/tables.sql"), &ids), &[]).await?;
        let (described, partitions) = (results.rows::<TableRow>()?, results.rows()?);
        let (in_memory, veiled) = (results.rows::<IdRow>()?, results.all_rows()?);
        self.refresh_shapes(connection, &described).await?;
        tables.retain(|table| !ids.contains(&table.id));
        tables.extend(described);
        self.captured.extend(known.iter().map(|it| ((it.instance_id, it.created), it.column_ids.clone())));
        self.refresh_captured(connection, &instances).await?;
        let mut tables = self.assemble(tables, instances, partitions, veiled);
        let tracked: HashMap<_, _> = tracked.into_iter().map(|row| (row.table_id, row.tracking)).collect();
        for table in tables.values_mut() {
            table.tracking = tracked.get(&table.id).copied();
            table.is_in_memory = in_memory.iter().any(|row| row.id == table.id);
            table.may_be_remote = table.is_view && !self.local_views.contains(&table.id);
        }
        read_histories(connection, &mut tables, known).await?;
        Ok(Survey {
            head,
            oldest,
            identity,
            known_commits: known_commits.into_iter().collect(),
            read_only: database.read_only,
            case_sensitive: database.case_sensitive,
            collation: database.collation_name,
            now: database.now,
            allows_snapshots: database.snapshot_isolation_state == 1,
            bounds,
            tables,
        })
    }

    async fn refresh_shapes(&mut self, connection: &mut Connection, tables: &[TableRow]) -> Result<()> {
        let modified: BTreeMap<_, _> = tables.iter().map(|table| (table.id, table.modified)).collect();
        if self.modified == modified {
            return Ok(());
        }
        let mut results =
            connection.query(&for_tables(include_str!("../../sql/columns.sql"), modified.keys()), &[]).await?;
        let (mut columns, mut indexes) = (results.rows::<ColumnRow>()?, results.rows::<IndexRow>()?);
        columns.sort_by_key(|row| row.id);
        indexes.sort_by_key(|row| (row.table_id, !row.is_primary_key, row.index_id, row.key_ordinal));
        self.shapes.clear();
        // A column set is only a view of the sparse columns.
        for row in columns.into_iter().filter(|row| !row.is_column_set) {
            let shape = self.shapes.entry(row.table_id).or_default();
            shape.identity = shape.identity.or(row.is_identity.then_some(row.id));
            shape.rowversion =
                shape.rowversion.or((row.declared.type_name.as_deref() == Some("timestamp")).then_some(row.id));
            shape.columns.push(column(row));
        }
        for rows in indexes.chunk_by(|a, b| (a.table_id, a.index_id) == (b.table_id, b.index_id)) {
            let shape = self.shapes.entry(rows[0].table_id).or_default();
            shape.leading_an_index.push(rows[0].column_id);
            if !rows[0].is_unique {
                continue;
            }
            shape.indexes.push(UniqueIndex {
                name: rows[0].name.clone(),
                primary: rows[0].is_primary_key,
                clustered: rows[0].index_id == 1,
                columns: rows
                    .iter()
                    .map(|row| IndexColumn { id: row.column_id, descending: row.is_descending_key })
                    .collect(),
            });
        }
        if tables.iter().any(|table| table.is_view) {
            self.local_views = super::views::local(connection).await?;
        }
        self.modified = modified;
        Ok(())
    }

    async fn refresh_captured(&mut self, connection: &mut Connection, instances: &[InstanceRow]) -> Result<()> {
        let unknown: Vec<_> =
            instances.iter().filter(|row| !self.captured.contains_key(&(row.object_id, row.create_date))).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        let call =
            |row: &&InstanceRow| format!("EXEC sys.sp_cdc_get_captured_columns {};\n", literal(&row.capture_instance));
        let mut results =
            connection.query(&unknown.iter().map(call).collect::<String>(), &[]).await.map_err(just_dropped)?;
        for row in unknown {
            let ids = results.rows::<CapturedRow>()?.iter().map(|row| row.column_id).collect::<BTreeSet<_>>();
            self.captured.insert((row.object_id, row.create_date), ids.into_iter().collect());
        }
        Ok(())
    }

    fn assemble(
        &self,
        tables: Vec<TableRow>,
        instances: Vec<InstanceRow>,
        mut partitions: Vec<PartitionRow>,
        veiled: Vec<VeiledRow>,
    ) -> BTreeMap<TableName, SourceTable> {
        let mut by_id: HashMap<_, _> = (tables.into_iter())
            .map(|row| {
                let shape = self.shapes.get(&row.id).cloned().unwrap_or_default();
                let table = SourceTable {
                    id: row.id,
                    tracked: row.tracked,
                    is_view: row.is_view,
                    modified: Some(row.modified),
                    ..shape
                };
                (row.id, (TableName::new(row.schema, row.table), table))
            })
            .collect();
        for row in instances {
            let Some((_, table)) = by_id.get_mut(&row.source_object_id) else { continue };
            table.instances.push(Instance {
                column_ids: self.captured[&(row.object_id, row.create_date)].clone(),
                name: row.capture_instance,
                id: row.object_id,
                created: row.create_date,
                // Zeros are no LSN: a position compared with them would always look safe.
                minimum: row.start_lsn.filter(|&lsn| lsn != Lsn::ZERO),
                index: row.index_name,
                role: row.role_name,
                filegroup: row.filegroup_name,
                net_changes: row.supports_net_changes,
            });
        }
        partitions.sort_by_key(|row| row.id);
        for row in partitions {
            let Some((_, table)) = by_id.get_mut(&row.table_id) else { continue };
            table.partitions.push(Partition { id: row.id, rows: row.rows.max(0).cast_unsigned() });
            table.bytes += row.pages.unwrap_or(0) * 8192;
        }
        for row in veiled {
            let Some((_, table)) = by_id.get_mut(&row.table_id) else { continue };
            table.masked_columns.extend(row.column_id);
            table.has_row_security |= row.column_id.is_none();
        }
        by_id.into_values().collect()
    }
}

/// The instances were listed a moment ago, so a refusal means that one has just been dropped.
fn just_dropped(error: Error) -> Error {
    if error.kind == Kind::Refused { Error { kind: Kind::Passing, ..error } } else { error }
}

/// Fills in [`SourceTable::retypes`] for the tables that have been altered of late.
async fn read_histories(
    connection: &mut Connection,
    tables: &mut BTreeMap<TableName, SourceTable>,
    known: &[&Capture],
) -> Result<()> {
    let mut by_table = HashMap::<_, Vec<_>>::new();
    known.iter().for_each(|capture| by_table.entry(capture.table_id).or_default().push(capture.ddl));
    let is_pending = |table: &&mut SourceTable| {
        by_table.get(&table.id).is_some_and(|known| known.iter().any(|ddl| ddl.is_pending(table.modified)))
    };
    let altered: Vec<_> = tables.values_mut().filter(is_pending).collect();
    let call = |instance: &Instance| format!("EXEC sys.sp_cdc_get_ddl_history {};\n", literal(&instance.name));
    let sql: String = altered.iter().flat_map(|table| &table.instances).map(call).collect();
    if sql.is_empty() {
        return Ok(());
    }
    let mut results = connection.query(&sql, &[]).await.map_err(just_dropped)?;
    for table in altered {
        // Two instances both record a statement, if both have its column.
        let mut counts = BTreeMap::<Lsn, usize>::new();
        for _ in &table.instances {
            let rows = results.rows::<HistoryRow>()?.into_iter().filter(|row| row.required_column_update == Some(true));
            let mut lsns: Vec<_> = rows.map(|row| row.ddl_lsn).collect();
            lsns.sort_unstable();
            for same in lsns.chunk_by(|a, b| a == b) {
                counts.entry(same[0]).and_modify(|count| *count = same.len().max(*count)).or_insert(same.len());
            }
        }
        table.retypes = counts.into_iter().flat_map(|(lsn, count)| std::iter::repeat_n(lsn, count)).collect();
    }
    Ok(())
}

fn survey_statement(commits: &[Commit], polls: bool) -> (String, Vec<Parameter>) {
    let lsns: BTreeSet<_> = commits.iter().map(|commit| commit.lsn).collect();
    let places: String = (1..=lsns.len()).map(|place| format!(", CONVERT(binary(10), @P{place})")).collect();
    let capture = include_str!("../../sql/survey.sql").replace("IN (NULL)", &format!("IN (NULL{places})"));
    let bounds = if polls { include_str!("../../sql/polling.sql") } else { "" };
    let sql =
        [include_str!("../../sql/database.sql"), &capture, include_str!("../../sql/table_names.sql"), bounds].concat();
    (sql, lsns.into_iter().map(Parameter::from).collect())
}

fn for_tables<'a>(sql: &str, ids: impl IntoIterator<Item = &'a i32>) -> String {
    sql.replace("IN (NULL)", &format!("IN (NULL{})", ids.into_iter().map(|id| format!(", {id}")).collect::<String>()))
}

fn column(row: ColumnRow) -> SourceColumn {
    let sql_type = SqlType::from_catalog(&row.declared);
    let name = row.declared.type_name.unwrap_or("a user-defined CLR type".into());
    SourceColumn {
        name: row.name,
        id: row.id,
        sql_type: sql_type.ok_or(name),
        nullable: row.is_nullable,
        computed: row.is_computed,
        definition: row.definition,
    }
}
