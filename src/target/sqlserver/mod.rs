//! SQL Server as the warehouse.

mod dialect;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use self::dialect::TSql;
use super::{
    Advice,
    sql::{Database, Dialect, NamedLock, Place, advice, is_live},
};
use crate::{
    config::{Apply, ServerSettings},
    error::{Error, Result},
    model::{Layout, bracket, literal},
    spool::{Batches, Sink},
    tds::{Connection, Decoder, Role, major_version, wire},
};

/// Any error ends the transaction, and nothing is cut short or rounded without one. A table that a reader has
/// locked is waited for, but not for ever.
const SESSION: &str = "SET NOCOUNT ON; SET XACT_ABORT ON; SET ANSI_WARNINGS ON; SET ANSI_PADDING ON; SET ARITHABORT ON; \
    SET LOCK_TIMEOUT 60000; SET TEXTSIZE 2147483647; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SELECT CONVERT(nvarchar(128), SERVERPROPERTY('ProductVersion'));";

pub struct SqlServer {
    settings: ServerSettings,
    apply: Apply,
    session: Option<(Connection, TSql)>,
}

impl SqlServer {
    pub fn new(settings: ServerSettings, apply: Apply) -> Self {
        Self { settings, apply, session: None }
    }

    /// A lost connection took the lock and the staged rows with it, so it is never replaced in silence.
    fn session(&mut self) -> Result<(&mut Connection, TSql)> {
        match &mut self.session {
            Some((connection, dialect)) if connection.is_usable() => Ok((connection, *dialect)),
            _ => Err(Error::passing("target: the connection was lost")),
        }
    }
}

#[derive(Deserialize)]
struct Readiness {
    user: String,
    collation_name: String,
    is_read_only: bool,
    has_snapshots: bool,
    may_write: bool,
}

#[async_trait]
impl Database for SqlServer {
    async fn connect(&mut self, _to_write: bool) -> Result<Option<Arc<dyn Dialect>>> {
        if self.session.is_none() {
            let mut connection = Connection::open(&self.settings, Role::Target).await?;
            let version: String = connection.query(SESSION, &[]).await?.row()?;
            self.session = Some((connection, TSql { major_version: major_version(&version), apply: self.apply }));
        }
        Ok(Some(Arc::new(self.session()?.1)))
    }

    async fn lock(&mut self, locks: &[NamedLock], patience: Duration) -> Result<bool> {
        self.connect(true).await?;
        let take = |NamedLock { name, is_shared }: &NamedLock| {
            let (mode, millis) = (if *is_shared { "Shared" } else { "Exclusive" }, patience.as_millis());
            format!(
                "IF @result >= 0 EXEC @result = sys.sp_getapplock N'wakeline:{name}', '{mode}', 'Session', {millis}; "
            )
        };
        let sql = format!(
            "DECLARE @result int; SET @result = 0; {}SELECT @result;",
            locks.iter().map(take).collect::<String>()
        );
        match self.session()?.0.query(&sql, &[]).await?.row::<i32>()? {
            0.. => Ok(true),
            -3..0 => Ok(false),
            code => Err(Error::failed(format!("target: sp_getapplock returned {code}"))),
        }
    }

    async fn unlock(&mut self, locks: &[NamedLock]) -> Result<()> {
        let release = |lock: &NamedLock| format!("EXEC sys.sp_releaseapplock N'wakeline:{}', 'Session'; ", lock.name);
        self.execute(&locks.iter().map(release).collect::<String>()).await.map(drop)
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        // The user's triggers may return results of their own.
        self.session()?.0.query(&format!("{sql} SELECT ROWCOUNT_BIG();"), &[]).await?.last_row()
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Value>> {
        self.session()?.0.query(sql, &[]).await?.rows()
    }

    async fn append(&mut self, place: &Place, layout: &Layout, batches: Batches<'_>) -> Result<()> {
        let (connection, dialect) = self.session()?;
        connection.bulk_load(&dialect.place(place), layout, batches).await
    }

    async fn scan(&mut self, layout: &Layout, _absent: &[String], sink: Sink<'_>) -> Result<()> {
        let sql = format!(
            "SELECT {} FROM {} AS t WHERE {};",
            wire::stored_list(layout),
            layout.target.bracketed(),
            is_live(layout.mode)
        );
        self.session()?.0.stream(&sql, &[], &mut Decoder::for_rows(layout), sink).await
    }

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice> {
        let found: Readiness =
            self.session()?.0.query(include_str!("../../../sql/warehouse_readiness.sql"), &[]).await?.row()?;
        let (database, user) = (bracket(&self.settings.database), literal(&found.user));
        let grants = ["db_ddladmin", "db_datareader", "db_datawriter"]
            .map(|role| format!("EXEC sys.sp_addrolemember N'{role}', {user};"));
        let finding =
            |is_so: bool, message: &str, remedy: String| is_so.then(|| Error::refused(message).remedy(remedy));
        let obstacles = [
            finding(
                found.is_read_only,
                "the database is read-only",
                format!("ALTER DATABASE {database} SET READ_WRITE;"),
            ),
            finding(!found.may_write, "the login may not create and write tables", grants.join(" ")),
        ];
        let cautions = [
            finding(
                !found.has_snapshots,
                "readers have no snapshot isolation, so they wait for a sync and can see one table before it and another after",
                format!("ALTER DATABASE {database} SET ALLOW_SNAPSHOT_ISOLATION ON; and read under SNAPSHOT"),
            ),
            advice::text_keys(
                layouts,
                |collation| collation != found.collation_name,
                &format!("they keep the source's collation, and the warehouse's own is {}", found.collation_name),
                "add COLLATE DATABASE_DEFAULT where they are joined with the warehouse's own tables",
            ),
        ];
        Ok(Advice {
            obstacles: obstacles.into_iter().flatten().collect(),
            cautions: cautions.into_iter().flatten().collect(),
            are_rights_unknown: false,
        })
    }

    fn disconnect(&mut self) {
        self.session = None;
    }
}
