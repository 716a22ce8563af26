//! ClickHouse as the warehouse. It has no transactions, so it converges: every write can be repeated without harm,
//! and the positions are written last.

mod advice;
mod calendar;
mod ddl;
mod http;
mod lease;
mod leftovers;
mod native;
mod rows;
mod state;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use self::{
    ddl::{Site, literal, table},
    http::Http,
    lease::Lease,
    rows::{Rows, Version},
};
use super::{Action, Advice, Fit, Inventory, STATE_SCHEMA, Search, Staged, Target, Verdicts, Write, record, sql};
use crate::{
    config::{ClickHouseSettings, Lock},
    error::{Error, Kind, Result},
    model::{Check, FORMAT_VERSION, Layout, Replaces, Replica, TableName},
    spool::{Sink, Spool},
};

pub struct ClickHouse {
    http: Http,
    site: Site,
    source: String,
    is_reached: bool,
    has_all_years: bool,
    lease: Option<Lease>,
    /// Plain tables on the one server that we talk to.
    scratch: Vec<String>,
    has_swept: bool,
    /// For each of the source's tables, the UUID of the table beneath its view.
    storages: HashMap<TableName, String>,
    format: i64,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(default, rename = "type")]
    sql_type: String,
}

impl ClickHouse {
    pub fn new(settings: &ClickHouseSettings, source: String) -> Self {
        let (http, site) = (Http::new(settings), Site { cluster: settings.cluster.clone() });
        Self {
            http,
            site,
            source,
            is_reached: false,
            has_all_years: false,
            lease: None,
            scratch: Vec::new(),
            has_swept: false,
            storages: HashMap::new(),
            format: FORMAT_VERSION,
        }
    }

    async fn reach(&mut self) -> Result<()> {
        if !self.is_reached {
            self.http.ping().await?;
            self.has_all_years = !self.http.query::<Value>(calendar::HAS_ALL_YEARS).await?.is_empty();
            self.is_reached = true;
        }
        Ok(())
    }

    async fn execute_all(&self, statements: impl IntoIterator<Item = String>) -> Result<()> {
        for sql in statements {
            self.http.execute(&sql).await?;
        }
        Ok(())
    }

    /// With their types; none if there is no such table.
    async fn columns(&self, name: &TableName) -> Result<HashMap<String, String>> {
        let sql = format!(
            "SELECT name, type FROM system.columns WHERE database = {} AND table = {}",
            literal(&name.schema),
            literal(&name.table)
        );
        Ok(self.http.query::<Named>(&sql).await?.into_iter().map(|column| (column.name, column.sql_type)).collect())
    }

    /// Drops the scratch tables of runs that were killed.
    async fn sweep(&self) -> Result<()> {
        let sql = "SELECT name FROM system.tables WHERE database = 'wakeline' AND startsWith(name, 'scratch_') \
                   AND metadata_modification_time < now() - INTERVAL 1 DAY";
        let names =
            self.http.query::<Named>(sql).await?.into_iter().map(|it| table(&TableName::new(STATE_SCHEMA, it.name)));
        self.execute_all(names.map(|name| format!("DROP TABLE IF EXISTS {name}"))).await
    }

    async fn fill_scratch(&mut self, rows: &mut Spool) -> Result<usize> {
        if !self.has_all_years {
            rows.read()?.try_for_each(|batch| calendar::require_years_of_older_servers(&batch?))?;
        }
        let name = format!("{STATE_SCHEMA}.scratch_{}", uuid::Uuid::new_v4().simple());
        let column = |(at, field): (usize, &Arc<arrow::datatypes::Field>)| {
            format!("c{at} Nullable({}) CODEC(NONE)", native::type_name(field.data_type()))
        };
        let columns = sql::list(rows.schema().fields().iter().enumerate().map(column));
        self.scratch.push(name.clone());
        self.http.execute(&format!("CREATE TABLE {name} ({columns}) ENGINE = MergeTree ORDER BY tuple()")).await?;
        if rows.rows() > 0 {
            self.http.insert(&name, rows.read()?).await?;
        }
        Ok(self.scratch.len() - 1)
    }

    async fn reshape(&self, rows: &Rows<'_>, old: Option<&Layout>, version: i64) -> Result<()> {
        for part in self.site.parts(&rows.storage) {
            self.execute_all(rows.alter(&part, &self.columns(&part).await?, old, version)).await?;
        }
        Ok(())
    }

    async fn show(&self, rows: &Rows<'_>) -> Result<()> {
        self.http.execute(&rows.create_view(&self.columns(&rows.storage).await?)).await
    }

    /// A load overwrites rows as it goes, so all are saved before it begins.
    async fn rescue(&self, rows: &Rows<'_>, view: &TableName) -> Result<()> {
        if !self.columns(&rows.rescued()).await?.is_empty() {
            return Ok(());
        }
        let (saved, draft) =
            (table(&rows.rescued()), format!("{STATE_SCHEMA}.scratch_{}", uuid::Uuid::new_v4().simple()));
        let copy = format!("CREATE TABLE {draft} ENGINE = MergeTree ORDER BY tuple() AS SELECT * FROM {}", table(view));
        self.execute_all([copy, format!("RENAME TABLE {draft} TO {saved}")]).await
    }

    async fn act(
        &mut self,
        version: Version,
        replica: &Replica,
        action: &mut Action,
        is_replacement: bool,
    ) -> Result<()> {
        let site = self.site.clone();
        let (rows, copied) =
            (Rows::new(&site, &replica.layout), if is_replacement { version } else { Version::of_copy(replica) });
        match action {
            Action::Reshape(old) => {
                self.reshape(&rows, Some(old), version.state).await?;
                self.show(&rows).await
            }
            Action::Rename { from, to } => {
                let rows = Rows::new(&site, to);
                self.reshape(&rows, Some(from), version.state).await?;
                self.show(&rows).await
            }
            Action::Empty(columns) => {
                let part = site.parts(&rows.storage).swap_remove(0);
                let has = self.columns(&part).await?;
                let columns = Vec::from_iter(columns.iter().filter(|it| has.contains_key(*it)).cloned());
                self.execute_all((!columns.is_empty()).then(|| rows.empty(&part, &columns))).await
            }
            Action::Rescue { staged, into } => {
                let saved = rows.matching(&self.scratch[staged.id]);
                self.http
                    .execute(&format!("CREATE TABLE {} ENGINE = MergeTree ORDER BY tuple() AS {saved}", table(into)))
                    .await
            }
            // The storage keeps one row for each key, so a second cannot be looked for afterwards.
            Action::Witness(_) => Err(Error {
                message: "it changed during its load, and no index keeps two of its rows from having one key".into(),
                ..Error::duplicate_keys()
                    .remedy("give its key a unique index, or `wakeline reload` it while nothing writes to it")
            }),
            Action::StartLoad => {
                let Some(load) = &replica.load else { return Ok(()) };
                if load.rescue {
                    self.rescue(&rows, &replica.layout.target).await?;
                }
                self.execute_all(rows.create()).await?;
                if !self.http.query::<Value>(&rows.find_newer(copied)).await?.is_empty() {
                    self.execute_all(rows.set_aside()).await?;
                }
                let old = if let Replaces::Stale(old) = &load.replaces { Some(&**old) } else { None };
                self.reshape(&rows, old, version.state).await?;
                self.execute_all(rows.renew_kept(replica.generation)).await
            }
            Action::Copy { rows: copy, is_key_unique } => {
                let id = self.fill_scratch(copy).await?;
                if !*is_key_unique
                    && !self.http.query::<Value>(&rows.find_duplicate(&self.scratch[id])).await?.is_empty()
                {
                    return Err(Error::duplicate_keys());
                }
                self.http.execute(&rows.copy(&self.scratch[id], copied)).await
            }
            Action::Apply(staged) => {
                let scratch = &self.scratch[staged.id];
                let respelled = rows.delete_respelled(scratch, version).filter(|_| staged.are_states);
                self.execute_all(respelled.into_iter().chain([rows.apply(scratch, version)])).await
            }
            Action::Keep(staged) => {
                let scratch = &self.scratch[staged.id];
                let respelled = rows.delete_respelled(scratch, version).filter(|_| staged.are_states);
                self.execute_all(respelled.into_iter().chain(rows.keep(scratch, version))).await
            }
            Action::Publish { rescue, over, .. } => {
                if !is_replacement && !replica.layout.key.is_empty() {
                    let respelled =
                        rows.delete_respelled_copies(copied, version).filter(|_| replica.via().gives_states());
                    self.execute_all([rows.replay_kept(copied)].into_iter().chain(respelled)).await?;
                }
                if over.is_some() || replica.generation > 1 {
                    self.http.execute(&rows.delete_older(copied, version)).await?;
                }
                if let Some(name) = rescue
                    && !self.columns(&rows.rescued()).await?.is_empty()
                {
                    self.http.execute(&format!("RENAME TABLE {} TO {}", table(&rows.rescued()), table(name))).await?;
                }
                if is_replacement { Ok(()) } else { self.show(&rows).await }
            }
            Action::Adopt(_) | Action::Send(_) => unreachable!("ClickHouse adopts nothing, and takes verdicts"),
        }
    }
}

#[async_trait]
impl Target for ClickHouse {
    async fn lock(&mut self, locks: &[Lock], patience: Duration) -> Result<()> {
        self.reach().await?;
        if !std::mem::replace(&mut self.has_swept, true) {
            let prepared = async { self.create_state().await.and(self.sweep().await) }.await;
            self.has_swept = prepared.is_ok();
            prepared.map_err(|error| error.during("preparing the database wakeline").about_the_run())?;
        }
        self.unlock().await?;
        let lease = Lease::take(&self.http, &self.source, locks, patience).await.map_err(Error::about_the_run)?;
        self.lease = Some(lease.ok_or_else(|| record::locked_out(&self.source))?);
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.rest().await?;
        let Some(lease) = self.lease.take() else { return Ok(()) };
        lease.release().await
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        self.reach().await?;
        self.read_inventory().await.map_err(Error::about_the_run)
    }

    async fn stage(&mut self, _layout: &Layout, mut verdicts: Verdicts) -> Result<Staged> {
        let id = self.fill_scratch(&mut verdicts.rows).await?;
        Ok(verdicts.staged_as(id))
    }

    async fn has_any(&mut self, layout: &Layout, staged: Staged) -> Result<bool> {
        let rows = Rows::new(&self.site, layout).matching(&self.scratch[staged.id]);
        Ok(!self.http.query::<Value>(&format!("SELECT 1 FROM ({rows}) LIMIT 1")).await?.is_empty())
    }

    async fn find_values(&mut self, layout: &Layout, search: &Search) -> Result<Vec<String>> {
        self.find_leftovers(layout, search).await
    }

    /// After an error that names a table, other tables may be ahead of their positions. They go on unharmed.
    async fn commit(&mut self, writes: &mut [Write]) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        self.require_versions(writes).await.map_err(Error::about_the_run)?;
        let mut drops = Vec::new();
        for Write { state, actions, .. } in writes.iter_mut() {
            let Some(replica) = &state.replica else { continue };
            let is_replacement = replica.load.is_none() && matches!(actions.first(), Some(Action::StartLoad));
            let ended_load = match actions.last() {
                Some(Action::Publish { .. }) if !is_replacement => Some(replica.generation),
                Some(Action::StartLoad) => Some(replica.generation - 1),
                _ => None,
            };
            drops.extend(ended_load.into_iter().flat_map(|it| Rows::new(&self.site, &replica.layout).drop_kept(it)));
            let (generation, millis) = (replica.generation, chrono::Utc::now().timestamp_millis());
            let version = Version { generation, lsn: replica.position.lsn, state: state.version, millis };
            for action in actions {
                self.lease.iter().try_for_each(Lease::require_held)?;
                let context = format!("{action:?}");
                self.act(version, replica, action, is_replacement).await.map_err(|error| match error.kind {
                    Kind::Refused => error.during(context).in_table(&state.name),
                    _ => error,
                })?;
            }
        }
        self.lease.iter().try_for_each(Lease::require_held)?;
        self.save(writes).await.map_err(Error::about_the_run)?;
        self.execute_all(drops).await?;
        self.rest().await
    }

    async fn scan(&mut self, layout: &Layout, sink: Sink<'_>) -> Result<()> {
        self.http.stream(&Rows::new(&self.site, layout).select_all(), &layout.schema(), sink).await
    }

    async fn fit(&mut self, layout: &Layout) -> Result<Fit> {
        let obstacles =
            vec!["in ClickHouse a table must have Wakeline's versions, so let `wakeline sync` load a new one".into()];
        Ok(Fit { layout: layout.clone(), to_add: Vec::new(), obstacles })
    }

    async fn advise(&mut self, layouts: &[Arc<Layout>]) -> Result<Advice> {
        let mut advice =
            Advice { cautions: Vec::from_iter(sql::advice::exact_text_keys(layouts)), ..Advice::default() };
        self.check_rights(layouts, &mut advice).await?;
        advice.obstacles.extend(self.check_cluster().await?);
        Ok(advice)
    }

    async fn checks(&mut self) -> Result<Vec<Check>> {
        self.read_checks().await
    }

    async fn record(&mut self, check: &Check) -> Result<()> {
        self.write_check(check).await
    }

    async fn rest(&mut self) -> Result<()> {
        let drops: Vec<_> = self.scratch.drain(..).map(|name| format!("DROP TABLE IF EXISTS {name} SYNC")).collect();
        self.execute_all(drops).await
    }

    async fn disconnect(&mut self) {
        // If the server is away, the lease lapses and a later run sweeps.
        let _ = tokio::time::timeout(Duration::from_secs(5), self.unlock()).await;
        (self.is_reached, self.lease) = (false, None);
    }
}
