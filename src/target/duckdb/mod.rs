//! A DuckDB file as the warehouse.
//!
//! The file admits one writer or any number of readers, so it is attached only while there is work to do in it.
//! Runs keep each other out by locks on further files.

mod dialect;
mod errors;
mod spill;

use std::{
    collections::HashMap,
    fs::{File, TryLockError},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use arrow::{array::RecordBatch, compute::cast};
use async_trait::async_trait;
use duckdb::{Config, Connection, types::ValueRef};
use serde_json::Value;
use tokio::{
    task::block_in_place,
    time::{Instant, sleep},
};

use self::{dialect::DuckSql, errors::Class, spill::SpillFolder};
use super::Advice;
use super::sql::{Database, Dialect, NamedLock, Place, advice};
use crate::{
    error::{Cause, Error, Kind, Result},
    files,
    model::{Layout, TableName},
    spool::{Batches, Sink},
    wait,
};

/// The name that the file is attached under. Its own could clash with that of a schema.
const CATALOG: &str = "_wl_warehouse";
/// Of new files. Every DuckDB since 1.0 opens those, and a later one keeps a file in the version that it has.
const STORAGE_VERSION: &str = "v1.0.0";
const READER_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
/// What DuckDB may use before it spills to disk, for rows of ordinary size.
const BASE_MEMORY: usize = 208 << 20;
/// What cannot be spilled is met by doubling the limit, up to this.
const MOST_MEMORY: usize = 16 << 30;
const VECTOR_ROWS: usize = 2048;

pub struct DuckDb {
    path: PathBuf,
    memory: usize,
    /// By name.
    locks: HashMap<String, File>,
    engine: Option<Engine>,
}

struct Engine {
    connection: Connection,
    /// Whether the file is attached, and if so whether for writing.
    attached: Option<bool>,
    _spill_folder: SpillFolder,
}

impl DuckDb {
    pub fn new(path: PathBuf) -> Self {
        Self { path, memory: BASE_MEMORY, locks: HashMap::new(), engine: None }
    }

    fn start(&self) -> Result<Engine> {
        let spill_folder = SpillFolder::new().map_err(arrow::error::ArrowError::from)?;
        // DuckDB's threads spin while they wait for each other, and the other cores have rows to decode.
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).clamp(1, 4);
        let open = || {
            let config = (Config::default().enable_autoload_extension(false)?)
                .with("memory_limit", format!("{}B", self.memory))?
                .with("temp_directory", spill_folder.path().to_string_lossy())?
                .threads(threads as i64)?
                .with("write_buffer_row_group_count", "1")?
                .with("preserve_insertion_order", "false")?
                .with("arrow_lossless_conversion", "true")?;
            let connection = Connection::open_in_memory_with_flags(config)?;
            connection.execute_batch("SET errors_as_json = true;").map(|()| connection)
        };
        let connection = block_in_place(open).map_err(|error| Error::failed(format!("target: {error}")))?;
        Ok(Engine { connection, attached: None, _spill_folder: spill_folder })
    }

    fn with<T>(&mut self, work: impl FnOnce(&Connection) -> duckdb::Result<T>) -> Result<T> {
        let engine = self.engine.as_ref().ok_or_else(|| Error::passing("target: the warehouse is not open"))?;
        block_in_place(|| work(&engine.connection)).map_err(|error| self.classify(&error))
    }

    fn classify(&mut self, error: &duckdb::Error) -> Error {
        match errors::classify(error) {
            (Class::InUse, message) => Error::new(Kind::Locked, message).remedy("close the file in that program"),
            (Class::OutOfMemory, _) if self.memory < MOST_MEMORY => {
                self.memory *= 2;
                Error::passing(format!("target: DuckDB needs more memory, and gets {} MB", self.memory >> 20))
            }
            (Class::Storage, message) => Error::failed(message)
                .remedy(format!("check that {} can be written, and that its disk has room", self.path.display())),
            (class @ (Class::Constraint | Class::Obstacle), message) => Error::refused(message)
                .because(if class == Class::Constraint { Cause::Constraint(None) } else { Cause::Other })
                .remedy("drop or loosen the constraint, index or column named; the table then catches up"),
            (Class::OutOfMemory | Class::Other, message) => Error::refused(message),
        }
    }

    /// DuckDB holds a block of every column, and a few copies of a value, while it writes.
    fn make_room(&mut self, columns: usize, batch_bytes: usize) -> Result<()> {
        let needed = BASE_MEMORY / 2 + columns * (3 << 18) + batch_bytes * 4;
        if needed > self.memory {
            self.memory = needed;
            self.with(|connection| connection.execute_batch(&format!("SET memory_limit = '{needed}B';")))?;
        }
        Ok(())
    }

    /// An empty file is what a full disk leaves.
    fn has_file(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// The file gets its name only once it is whole.
    fn create_file(&mut self) -> Result<()> {
        let path = self.path.clone();
        let failed = |error: std::io::Error| {
            Error::failed(format!("target: cannot create {}: {error}", path.display()))
                .remedy("check that its folder exists and can be written, and that its disk has room")
        };
        let folder = tempfile::TempDir::with_prefix_in(".wakeline-", files::folder_of(&path)).map_err(failed)?;
        let draft = folder.path().join("new.duckdb");
        let sql = format!(
            "ATTACH {} AS {CATALOG} (TYPE duckdb, STORAGE_VERSION '{STORAGE_VERSION}'); DETACH {CATALOG};",
            DuckSql.literal(&draft.to_string_lossy())
        );
        self.with(|connection| connection.execute_batch(&sql)).map_err(Error::about_the_run)?;
        std::fs::rename(draft, &path).map_err(failed)
    }

    async fn attach(&mut self, to_write: bool) -> Result<()> {
        if !self.has_file() {
            // Runners of other groups and sources may be here too.
            let turn = [NamedLock { name: "new".into(), is_shared: false }];
            if !self.lock(&turn, READER_PATIENCE).await? {
                return Err(super::record::locked_out("its new file"));
            }
            if !self.has_file() {
                self.create_file()?;
            }
            self.unlock(&turn).await?;
        }
        let path = DuckSql.literal(&self.path.to_string_lossy());
        let sql = format!(
            "ATTACH {path} AS {CATALOG} (TYPE duckdb{}); USE {CATALOG}.main;",
            if to_write { "" } else { ", READ_ONLY" }
        );
        let deadline = Instant::now() + READER_PATIENCE;
        let what = format!("another program to close {}, for up to {READER_PATIENCE:?}", self.path.display());
        let attempts = async {
            loop {
                match self.with(|connection| connection.execute_batch(&sql)) {
                    Err(error) if error.kind == Kind::Locked && Instant::now() < deadline => sleep(POLL).await,
                    result => return result.map_err(|error| Error { kind: Kind::Failed, ..error }),
                }
            }
        };
        wait::blocked_by(what, attempts).await
    }
}

#[async_trait]
impl Database for DuckDb {
    async fn connect(&mut self, to_write: bool) -> Result<Option<Arc<dyn Dialect>>> {
        match self.engine.as_ref().and_then(|engine| engine.attached) {
            Some(is_writable) if is_writable || !to_write => return Ok(Some(Arc::new(DuckSql))),
            Some(_) => self.rest().await?,
            None if !to_write && !self.has_file() => return Ok(None),
            None => {}
        }
        if self.engine.is_none() {
            self.engine = Some(self.start()?);
        }
        self.attach(to_write).await?;
        self.engine.iter_mut().for_each(|engine| engine.attached = Some(to_write));
        Ok(Some(Arc::new(DuckSql)))
    }

    async fn lock(&mut self, locks: &[NamedLock], patience: Duration) -> Result<bool> {
        let failed = |error| {
            Error::failed(format!("target: cannot lock {}: {error}", self.path.display()))
                .remedy("check that its folder exists and can be written")
        };
        let deadline = Instant::now() + patience;
        for NamedLock { name, is_shared } in locks {
            let mut path = self.path.clone().into_os_string();
            path.push(format!(".{name}.lock"));
            let file = File::options().create(true).append(true).read(true).open(path).map_err(failed)?;
            loop {
                match if *is_shared { file.try_lock_shared() } else { file.try_lock() } {
                    Ok(()) => break,
                    Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
                    Err(TryLockError::WouldBlock) => return Ok(false),
                    Err(TryLockError::Error(error)) => return Err(failed(error)),
                }
            }
            self.locks.insert(name.clone(), file);
        }
        Ok(true)
    }

    async fn unlock(&mut self, locks: &[NamedLock]) -> Result<()> {
        locks.iter().for_each(|lock| drop(self.locks.remove(&lock.name)));
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        tracing::trace!("{sql}");
        self.with(|connection| connection.execute(sql, [])).map(|rows| rows as u64)
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Value>> {
        self.with(|connection| {
            let mut statement = connection.prepare(sql)?;
            let rows = statement.query_map([], |row| {
                let cell = |(index, name)| Ok((name, json(row.get_ref(index)?)));
                row.as_ref()
                    .column_names()
                    .into_iter()
                    .enumerate()
                    .map(cell)
                    .collect::<duckdb::Result<_>>()
                    .map(Value::Object)
            });
            rows?.collect()
        })
    }

    async fn append(&mut self, place: &Place, layout: &Layout, batches: Batches<'_>) -> Result<()> {
        let (catalog, schema, table) = match place {
            Place::Scratch(id) => ("temp", "main", format!("wakeline_{id}")),
            Place::Table(name) => (CATALOG, name.schema.as_str(), name.table.clone()),
        };
        let columns = layout.fields().len();
        let mut batches = batches.peekable();
        let size = |batch: &Result<RecordBatch>| batch.as_ref().map_or(0, crate::spool::size);
        let (mut rows, mut bytes) = (0, 0);
        while let Some(first) = batches.peek() {
            self.make_room(columns, size(first))?;
            let mut room = size(first).max(BASE_MEMORY / 8);
            self.with(|connection| {
                // An appender holds all that it is given until it is flushed.
                let mut appender = connection.appender_to_catalog_and_db(&table, catalog, schema)?;
                while let Some(Ok(batch)) = batches.next_if(|batch| batch.is_ok() && size(batch) <= room) {
                    let batch_bytes = crate::spool::size(&batch);
                    (rows, bytes, room) = (rows + batch.num_rows(), bytes + batch_bytes, room - batch_bytes);
                    appender.append_record_batch(batch)?;
                }
                appender.flush()
            })?;
            // To read the rows again it holds a whole vector of them, twice.
            self.make_room(columns, bytes / rows.max(VECTOR_ROWS) * VECTOR_ROWS / 2)?;
            batches.next_if(Result::is_err).transpose()?;
        }
        Ok(())
    }

    async fn scan(&mut self, layout: &Layout, absent: &[String], sink: Sink<'_>) -> Result<()> {
        let schema = layout.schema();
        self.make_room(schema.fields().len(), 0)?;
        let sql = DuckSql.select_all(layout, absent);
        let mut pass_on = |rows: arrow::array::StructArray| {
            let arrays =
                rows.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
            sink(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_, _>>()?)?)
        };
        let mut has_begun = false;
        loop {
            let limit = format!("SET memory_limit = '{}B';", self.memory);
            let outcome = self.with(|connection| {
                connection.execute_batch(&limit)?;
                let mut statement = connection.prepare(&sql)?;
                drop(statement.stream_arrow([])?);
                while let Some(rows) = statement.step()? {
                    has_begun = true;
                    if let Err(error) = pass_on(rows) {
                        return Ok(Err(error));
                    }
                }
                Ok(Ok(()))
            });
            // Only reading a vector of rows shows how much memory one takes.
            let lacked_memory = outcome.as_ref().is_err_and(|error| error.kind == Kind::Passing);
            if has_begun || !lacked_memory || self.engine.is_none() {
                return outcome?;
            }
        }
    }

    /// An update takes several times as long, and its undo records cannot be spilled. But only an update keeps the
    /// user's own columns, and gets past their indexes.
    async fn prefers_replacing(&mut self, layout: &Layout) -> Result<bool> {
        let [schema, table] = [&layout.target.schema, &layout.target.table].map(|name| DuckSql.literal(name));
        let sql = format!(
            "SELECT 1 FROM duckdb_tables() WHERE database_name = current_database() AND schema_name = {schema} \
             AND table_name = {table} AND index_count = 0 AND column_count = {};",
            layout.fields().len()
        );
        Ok(!self.query(&sql).await?.is_empty())
    }

    async fn explain(&mut self, mut error: Error, table: &TableName) -> Error {
        if matches!(error.cause, Cause::Constraint(_)) {
            let found = self.query(&DuckSql.unique_indexes(table)).await.unwrap_or_default();
            let names = Vec::from_iter(found.iter().filter_map(|row| row["name"].as_str())).join(", ");
            error.message.extend((!names.is_empty()).then(|| format!(" (the table's unique indexes: {names})")));
        }
        error
    }

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice> {
        let folder = files::folder_of(&self.path);
        let obstacle = tempfile::tempfile_in(folder).err().map(|error| {
            Error::refused(format!("cannot write in {}: {error}", folder.display()))
                .remedy("create the folder, or correct `path`")
        });
        Ok(Advice {
            obstacles: Vec::from_iter(obstacle),
            cautions: Vec::from_iter(advice::exact_text_keys(layouts)),
            are_rights_unknown: false,
        })
    }

    async fn rest(&mut self) -> Result<()> {
        if self.engine.as_mut().and_then(|engine| engine.attached.take()).is_some() {
            self.with(|connection| connection.execute_batch(&format!("USE memory.main; DETACH {CATALOG};")))?;
        }
        Ok(())
    }

    fn disconnect(&mut self) {
        self.engine = None;
        self.locks.clear();
    }
}

fn json(value: ValueRef<'_>) -> Value {
    match value {
        // Lossless Arrow gives a boolean a byte.
        ValueRef::TinyInt(flag) => (flag != 0).into(),
        ValueRef::Int(number) => number.into(),
        ValueRef::BigInt(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        _ => Value::Null,
    }
}
