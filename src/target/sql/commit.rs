//! One transaction: the states first, and then what each table's write brings.

use super::{Database, Dialect, SqlTarget, apply::Statements, identity::Identities, modes, order, reshape, state};
use crate::{
    error::{Cause, Error, Kind, Result},
    model::{FORMAT_VERSION, Layout, Mode, TableName},
    target::{Action, Write, record},
};

/// A table's deletes, where other tables' rows may refer to its rows until those have changed too.
type Late = Option<Vec<String>>;

/// Gives back what is to be run now.
fn defer(late: &mut Late, deletes: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut now = Vec::new();
    late.as_mut().unwrap_or(&mut now).extend(deletes);
    now
}

impl<D: Database> SqlTarget<D> {
    pub(super) async fn commit_all(&mut self, writes: &mut [Write]) -> Result<()> {
        let dialect = &*self.writer().await?;
        let Err(error) = self.attempt(dialect, writes, None).await else { return Ok(()) };
        if error.kind != Kind::Refused || error.table.is_some() {
            return Err(error);
        }
        // It was refused at the commit. Unless the server names a table of ours, checking after each one shows which.
        let is_named = |write: &&Write| match (&error.cause, write.changed_table()) {
            (Cause::Constraint(Some(named)), Some(layout)) => dialect.listed_name(&layout.target) == **named,
            _ => false,
        };
        match (writes.iter().find(is_named), dialect.check_deferred()) {
            (Some(write), _) => Err(error.during("committing").in_table(&write.state.name)),
            (None, Some(check)) => self.attempt(dialect, writes, Some(check)).await,
            (None, None) => Err(error),
        }
    }

    async fn attempt(&mut self, dialect: &dyn Dialect, writes: &mut [Write], check: Option<&str>) -> Result<()> {
        let mut identities = self.next_identities(dialect, writes);
        let (layout, rows) = state::rows(&self.source, writes, &identities)?;
        let states = self.fill_scratch(&layout, false, Box::new([Ok(rows)].into_iter())).await?;
        let Err(error) = self.write_all(dialect, writes, (states, &mut identities), check).await else {
            self.identities.extend(identities);
            self.format = FORMAT_VERSION;
            return Ok(());
        };
        if error.kind != Kind::Refused {
            return Err(Error { table: None, ..error });
        }
        // If this fails the connection is lost, and the next call says so.
        let _ = self.drop_scratch(states, dialect.rollback()).await;
        match writes
            .iter()
            .filter(|write| error.table.as_ref() == Some(&write.state.name))
            .find_map(Write::changed_table)
        {
            Some(layout) => Err(self.database.explain(error, &layout.target).await),
            None => Err(error),
        }
    }

    async fn write_all(
        &mut self,
        dialect: &dyn Dialect,
        writes: &mut [Write],
        (states, identities): (usize, &mut Identities),
        check: Option<&str>,
    ) -> Result<()> {
        let mut save = state::save(dialect, states);
        save[0].insert_str(0, "BEGIN TRANSACTION; ");
        // First, so that a stale run waits here for the newer one, and then fails.
        if self.execute_all(save).await.map_err(Error::about_the_run)? != writes.len() as u64 {
            return Err(record::overtaken());
        }
        self.execute_all((self.format < FORMAT_VERSION).then(|| state::raise_format(dialect))).await?;
        let blame =
            |error: Error, context: &str, name: &TableName| error.blaming_its_lock().during(context).in_table(name);
        let (check, mut late_deletes) = (check.map(str::to_owned), Vec::new());
        for (index, is_referenced) in order::parents_first(dialect, writes, &self.catalog.references) {
            let Write { state, actions, .. } = &mut writes[index];
            let Some(replica) = &state.replica else { continue };
            let statements = Statements::new(dialect, replica, &self.source, &state.name);
            for action in actions {
                // Without a key, a late delete would take the new rows too.
                let mut late = (is_referenced && !replica.layout.key.is_empty()).then(Vec::new);
                let context = format!("{action:?}");
                let acted = self.act(&statements, action, state.version, &mut late).await;
                acted.map_err(|error| blame(error, &context, &state.name))?;
                late_deletes.extend(late.map(|sql| (state.name.clone(), sql)));
            }
            self.execute_all(check.clone()).await.map_err(|error| blame(error, "committing", &state.name))?;
        }
        for (name, statements) in late_deletes.into_iter().rev() {
            let deleted = self.execute_all(statements.into_iter().chain(check.clone())).await;
            deleted.map_err(|error| blame(error, "deleting", &name))?;
        }
        self.confirm(dialect, writes, identities).await?;
        self.drop_scratch(0, "COMMIT;").await
    }

    /// Tells whether a table has a column. The user may have dropped those that are no longer written.
    async fn columns_of(&mut self, dialect: &dyn Dialect, table: &TableName) -> Result<impl Fn(&str) -> bool + use<D>> {
        let names = self.column_names(dialect, table).await?;
        Ok(move |name: &str| names.iter().any(|it| it.to_lowercase() == name.to_lowercase()))
    }

    async fn reshaping(&mut self, sql: &Statements<'_>, old: &Layout, version: i64) -> Result<Vec<String>> {
        let mut old = old.clone();
        if !old.retired.is_empty() {
            let has = self.columns_of(sql.dialect, &old.target).await?;
            old.retired.retain(|retired| has(&sql.dialect.column_name(&retired.name)));
        }
        Ok(reshape::statements(sql.dialect, &old, sql.layout, version))
    }

    async fn act(&mut self, sql: &Statements<'_>, action: &mut Action, version: i64, late: &mut Late) -> Result<()> {
        let (dialect, layout) = (sql.dialect, sql.layout);
        let statements: Vec<_> = match action {
            Action::Reshape(old) => self.reshaping(sql, old, version).await?,
            Action::Rename { from, to } => {
                reshape::renames(dialect, from, to, self.columns_of(dialect, &to.target).await?)
            }
            Action::Empty(columns) => {
                let has = self.columns_of(dialect, &layout.target).await?;
                let columns = Vec::from_iter(columns.iter().filter(|it| has(&dialect.column_name(it))).cloned());
                Vec::from_iter((!columns.is_empty()).then(|| reshape::empty(dialect, &layout.target, &columns)))
            }
            Action::Adopt(columns) => {
                let is_marked = self.catalog.get(&layout.target).is_some_and(|table| table.is_marked);
                let rest = (!is_marked)
                    .then(|| dialect.mark(&layout.target))
                    .into_iter()
                    .chain(dialect.allow_updates(&layout.target));
                reshape::add_columns(dialect, &layout.stored(), columns)
                    .into_iter()
                    .chain(rest)
                    .chain(sql.drop_side_tables())
                    .collect()
            }
            Action::StartLoad => {
                let is_stray = |table: &&TableName| {
                    sql.is_side_table(table) && sql.side_tables().all(|it| dialect.listed_name(it) != table.folded())
                };
                let strays = self.catalog.side_tables().filter(is_stray).map(|table| dialect.drop_if_exists(table));
                strays.chain(sql.start_load()).collect()
            }
            Action::Send(_) => unreachable!("a SQL warehouse takes verdicts"),
            Action::Copy { rows, .. } => return self.database.append(&sql.copy_place(), layout, rows.read()?).await,
            Action::Rescue { staged, into } => sql.rescue_staged(staged, into),
            Action::Apply(staged) if staged.deletes + staged.upserts == 0 => Vec::new(),
            Action::Apply(staged) if layout.mode != Mode::Mirror => {
                [sql.end_respelled(staged), modes::apply(dialect, layout, staged)].concat()
            }
            Action::Apply(staged) if self.database.prefers_replacing(layout).await? => {
                [sql.end_respelled(staged), sql.replace(staged)].concat()
            }
            Action::Apply(staged) => {
                let respell = sql.respell(Some(staged)).filter(|_| late.is_some() || staged.are_states);
                let deletes = defer(late, sql.end_respelled(staged).into_iter().chain(sql.delete(staged)));
                deletes.into_iter().chain(respell).chain(sql.upsert(staged)).collect()
            }
            Action::Keep(staged) => sql.keep(staged),
            Action::Witness(staged) => Vec::from_iter(sql.witness(staged)),
            Action::Publish { over, rescue, is_key_unique, at, gap_from, filling } => {
                self.replay(sql, *is_key_unique).await?;
                let mut statements = Vec::new();
                if let Some(old) = over {
                    statements.extend(rescue.iter().flat_map(|table| sql.rescue(old, table)));
                    statements.extend(dialect.allow_updates(&layout.target).filter(|_| old.key.is_empty()));
                    statements.extend(self.reshaping(sql, old, version).await?);
                }
                match (&over, layout.mode) {
                    (None, Mode::Mirror) => statements.extend(sql.promote()),
                    (Some(_), Mode::Mirror) => {
                        statements.extend(defer(late, [sql.remove_absent()]));
                        statements.extend(sql.respell(None).filter(|_| late.is_some()));
                        statements.extend(sql.overwrite());
                        statements.extend(defer(late, sql.drop_side_tables()));
                    }
                    (over, _) => {
                        if over.is_none() {
                            statements.extend([dialect.create_table(&layout.indexed()), dialect.mark(&layout.target)]);
                        }
                        statements.extend(sql.record_differences(*at, filling));
                        statements.extend(
                            gap_from.map(|from| state::record_gap(dialect, &self.source, &layout.target, from, *at)),
                        );
                    }
                }
                statements
            }
        };
        let [before, after] = sql.around_growth(action).map_or([None, None], |both| both.map(Some));
        self.execute_all(before.into_iter().chain(statements).chain(after)).await.map(drop)
    }

    /// Replays the kept verdicts over the copy. That goes by key, so first no key may have two rows.
    async fn replay(&mut self, sql: &Statements<'_>, is_key_unique: bool) -> Result<()> {
        let duplicate = (!is_key_unique).then(|| sql.find_duplicate());
        let (before, after) = if sql.layout.is_key_unenforced { (duplicate, None) } else { (None, duplicate) };
        self.require_none(before.into_iter().chain(sql.find_bystander()).collect()).await?;
        self.execute_all(sql.replay()).await?;
        self.require_none(Vec::from_iter(after)).await
    }

    async fn require_none(&mut self, duplicates: Vec<String>) -> Result<()> {
        for sql in duplicates {
            if self.finds(&sql).await? {
                return Err(Error::duplicate_keys());
            }
        }
        Ok(())
    }
}
