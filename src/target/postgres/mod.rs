//! PostgreSQL as the warehouse.

mod copy;
mod dialect;
mod errors;
mod names;
mod numeric;
mod session;

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, TryStreamExt};
use serde_json::Value;

use self::{
    copy::{RowReader, RowWriter},
    dialect::PgSql,
    session::Session,
};
use super::Advice;
use super::sql::{Database, Dialect, NamedLock, Place, advice, list};
use crate::{
    config::{Apply, PostgresSettings},
    error::{Error, Result},
    model::{Layout, change::VERDICT},
    spool::{Batches, Sink},
};

const FIRST_VERSION_WITH_MERGE: u32 = 15;
/// Small enough for the server to work on one piece while the next is written.
const PIECE_BYTES: usize = 128 << 10;

pub struct Postgres {
    settings: PostgresSettings,
    apply: Apply,
    session: Option<Session>,
}

impl Postgres {
    pub fn new(settings: PostgresSettings, apply: Apply) -> Self {
        Self { settings, apply, session: None }
    }

    /// A lost connection took the lock and the staged rows with it, so it is never replaced in silence.
    fn session(&self) -> Result<(&Session, PgSql)> {
        let session = self.session.as_ref().filter(|session| !session.client.is_closed());
        let session = session.ok_or_else(|| Error::passing("target: the connection was lost"))?;
        let uses_merge = self.apply == Apply::Merge && session.major_version >= FIRST_VERSION_WITH_MERGE;
        Ok((session, PgSql { uses_merge, major_version: session.major_version, has_icu: session.has_icu }))
    }
}

/// Calls `pg_advisory_lock` or `pg_advisory_unlock` for each.
fn for_locks(verb: &str, locks: &[NamedLock]) -> String {
    let call = |NamedLock { name, is_shared }: &NamedLock| {
        format!("SELECT pg_advisory_{verb}{}(x'{name}'::bigint);", if *is_shared { "_shared" } else { "" })
    };
    locks.iter().map(call).collect()
}

#[async_trait]
impl Database for Postgres {
    async fn connect(&mut self, _to_write: bool) -> Result<Option<Arc<dyn Dialect>>> {
        if self.session.is_none() {
            self.session = Some(Session::open(&self.settings).await?);
        }
        Ok(Some(Arc::new(self.session()?.1)))
    }

    async fn lock(&mut self, locks: &[NamedLock], patience: Duration) -> Result<bool> {
        self.connect(true).await?;
        self.session()?.0.lock(&for_locks("lock", locks), patience).await
    }

    async fn unlock(&mut self, locks: &[NamedLock]) -> Result<()> {
        self.execute(&for_locks("unlock", locks)).await.map(drop)
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.session()?.0.execute(sql).await
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Value>> {
        self.session()?.0.query(sql).await
    }

    async fn append(&mut self, place: &Place, layout: &Layout, batches: Batches<'_>) -> Result<()> {
        let (session, dialect) = self.session()?;
        let table = dialect.place(place);
        let sql = format!("COPY {table} FROM STDIN (FORMAT binary);");
        let mut pipe = pin!(session.wait(session.client.copy_in::<_, Bytes>(&sql)).await?);
        let (mut buffer, mut has_verdict) = (BytesMut::from(copy::HEADER), false);
        for batch in batches {
            let batch = batch?;
            has_verdict = batch.column_by_name(VERDICT).is_some();
            let writer = RowWriter::new(&batch);
            for row in 0..batch.num_rows() {
                writer.write(row, &mut buffer);
                if buffer.len() >= PIECE_BYTES {
                    session.wait(pipe.send(buffer.split().freeze())).await?;
                    buffer.reserve(PIECE_BYTES);
                }
            }
        }
        buffer.extend_from_slice(copy::TRAILER);
        session.wait(pipe.send(buffer.freeze())).await?;
        session.wait(pipe.as_mut().finish()).await?;
        // Autovacuum cannot see temporary tables, and without statistics a few changes may scan a whole table.
        if has_verdict {
            session.execute(&format!("ANALYZE {table} ({}, {VERDICT});", list(dialect.key_names(layout)))).await?;
        }
        Ok(())
    }

    async fn scan(&mut self, layout: &Layout, absent: &[String], sink: Sink<'_>) -> Result<()> {
        let (session, dialect) = self.session()?;
        let sql = format!("COPY ({}) TO STDOUT (FORMAT binary);", dialect.select_all(layout, absent));
        let mut messages = pin!(session.wait(session.client.copy_out(&sql)).await?);
        let mut reader = RowReader::new(layout.schema());
        while let Some(message) = session.wait(messages.try_next()).await? {
            if reader.push(&message)? {
                sink(reader.finish()?)?;
            }
        }
        Some(reader.finish()?).filter(|last| last.num_rows() > 0).map_or(Ok(()), sink)
    }

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice> {
        let sql = "SELECT current_setting('transaction_read_only') = 'on' AS is_read_only, \
             has_database_privilege(current_database(), 'TEMP') AND (has_database_privilege(current_database(), 'CREATE') \
             OR EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = 'wakeline' AND has_schema_privilege(oid, 'CREATE'))) AS may_write, \
             format('GRANT CREATE, TEMP ON DATABASE %I TO %I;', current_database(), current_user) AS remedy, \
             (SELECT min(pubname) FROM pg_publication WHERE puballtables) AS publication;";
        let found = self.query(sql).await?.pop().unwrap_or_default();
        let obstacles = [
            (found["is_read_only"] == true)
                .then(|| Error::refused("the database is read-only").remedy("connect to the primary")),
            (found["may_write"] != true).then(|| {
                Error::refused("the login may not create tables").remedy(found["remedy"].as_str().unwrap_or(""))
            }),
        ];
        let published = found["publication"].as_str().map(|name| {
            Error::refused(format!("the publication {name} is FOR ALL TABLES, so its subscribers are also sent the side tables of each load"))
                .remedy("publish only the tables that they need; a subscriber stops at a table that it lacks")
        });
        Ok(Advice {
            obstacles: obstacles.into_iter().flatten().collect(),
            cautions: advice::exact_text_keys(layouts).into_iter().chain(published).collect(),
            are_rights_unknown: false,
        })
    }

    fn disconnect(&mut self) {
        self.session = None;
    }
}
