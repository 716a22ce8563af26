//! The model database as a [`Source`]. The world goes on inside every call, and between the batches of a stream.

use std::sync::Arc;

use async_trait::async_trait;
use wakeline::{
    error::{Error, Result},
    model::{Capture, Commit, Identity, Instance, Lsn, Mark, RangeBound, Survey, TableName, change::Operation},
    source::{Barrier, Range, Reading, Source, Substituted},
    spool::Sink,
};

use crate::{
    batches,
    database::{ChangeTable, Database, Table, column_name, time},
    workload::{ChangeRow, KEYS},
    world::{Run, World},
};

pub struct ModelSource(pub Arc<Run>);

impl ModelSource {
    fn restores(&self) -> usize {
        self.0.world().abandoned.len()
    }

    /// A further step of a call that began after so many restores. A restore ends every session.
    async fn step_since(&self, restores: usize) -> Result<()> {
        self.0.step().await?;
        if self.restores() == restores { Ok(()) } else { Err(Error::passing("the session was killed")) }
    }

    async fn alter(&self, name: &TableName, change: impl FnOnce(&mut Table, &mut World) -> Result<()>) -> Result<()> {
        self.0.step().await?;
        self.0.maybe_refuse()?;
        {
            let world = &mut *self.0.world();
            let mut table = world.database.tables.get(name).cloned().ok_or(Error::refused("no such table"))?;
            change(&mut table, world)?;
            world.database.tables.insert(name.clone(), table);
            world.database.commit(true, &mut world.dice);
            world.note(format_args!("{name}: the engine changed its capture instances"));
        }
        self.0.step().await
    }
}

/// The check that a query function makes, once, before its first row.
fn validate<'a>(database: &'a Database, instance: &str, after: Lsn, to: Lsn) -> Result<&'a ChangeTable> {
    assert!(after < to, "an empty interval was asked for");
    let table = database.change_table(instance).ok_or(Error::refused("error 208"))?;
    let is_within = table.instance.minimum.is_some_and(|minimum| minimum <= after.next())
        && database.head().is_some_and(|head| to <= head.lsn);
    if is_within { Ok(table) } else { Err(Error::refused("error 313")) }
}

fn readable<'a>(database: &'a Database, reading: &Reading) -> Result<&'a Table> {
    let table = database.tables.get(&reading.table).ok_or(Error::refused("error 208"))?;
    let has_columns = reading.layout.columns.iter().all(|column| table.column_ids().contains(&column.id));
    if has_columns { Ok(table) } else { Err(Error::refused("error 207")) }
}

fn is_descending(reading: &Reading) -> bool {
    reading.index.as_ref().is_some_and(|index| index.columns[0].descending)
}

/// The key's number at a place in the index, and the other way round.
fn number_at(reading: &Reading, place: i32) -> i32 {
    if is_descending(reading) { KEYS - 1 - place } else { place }
}

fn place_of(bound: Option<&RangeBound>) -> Option<i32> {
    bound.map(|bound| bound.values[0].parse().unwrap())
}

#[async_trait]
impl Source for ModelSource {
    async fn hidden(&self, tables: &[&TableName]) -> Result<Vec<bool>> {
        self.0.step().await?;
        Ok(vec![false; tables.len()])
    }

    async fn survey(&self, commits: &[Commit], _known: &[&Capture]) -> Result<Survey> {
        self.0.step().await?;
        let (restores, head) = (self.restores(), self.0.world().database.head());
        self.step_since(restores).await?;
        *self.0.surveyed_restores.lock().unwrap() = restores;
        let World { database, shows_identity, .. } = &*self.0.world();
        let is_known = |commit: &Commit| database.mapping.get(&commit.lsn) == Some(commit);
        Ok(Survey {
            head,
            oldest: database.mapping.values().next().copied(),
            identity: shows_identity.then(|| Identity { database: "shop".into(), fork: restores.to_string() }),
            known_commits: commits.iter().copied().filter(is_known).collect(),
            tables: database.tables.iter().map(|(name, table)| (name.clone(), table.describe())).collect(),
            ..Survey::default()
        })
    }

    async fn frame_end(&self, after: Lsn, to: Lsn, limit: u64) -> Result<Option<Commit>> {
        self.0.step().await?;
        Ok(self.0.world().database.mapping.range(after.next()..=to).take(limit as usize).last().map(|(_, it)| *it))
    }

    async fn commits(&self, after: Lsn, to: Lsn) -> Result<Vec<Commit>> {
        self.0.step().await?;
        Ok(self.0.world().database.mapping.range(after.next()..=to).map(|(_, commit)| *commit).collect())
    }

    async fn moved(&self, instances: &[(&str, Lsn)], to: Lsn) -> Result<Vec<bool>> {
        let mut moved = Vec::new();
        for &(instance, after) in instances {
            self.0.step().await?;
            let world = &mut *self.0.world();
            validate(&world.database, instance, after, to)?;
            // Cleanup can come between the check and the first row.
            if world.dice.chance(world.weather.cleanup) {
                world.clean_up();
            }
            let rows = &world.database.change_table(instance).unwrap().rows;
            moved.push(rows.iter().any(|row| after < row.commit && row.commit <= to));
        }
        Ok(moved)
    }

    async fn changes(&self, reading: &Reading, after: Lsn, to: Lsn, sink: Sink<'_>) -> Result<Substituted> {
        self.0.step().await?;
        self.0.maybe_refuse()?;
        let restores = self.restores();
        let (id, mut pending) = {
            let world = &mut *self.0.world();
            let ChangeTable { instance, rows, .. } = validate(&world.database, &reading.instance, after, to)?;
            if !reading.layout.columns.iter().all(|column| instance.column_ids.contains(&column.id)) {
                return Err(Error::refused("error 207"));
            }
            let is_wanted = |row: &&ChangeRow| {
                after < row.commit
                    && row.commit <= to
                    && (reading.old_images || row.operation != Operation::BeforeUpdate)
            };
            let mut pending: Vec<_> = rows.iter().filter(is_wanted).cloned().collect();
            world.dice.rng.shuffle(&mut pending);
            (instance.id, pending)
        };
        for part in pending.clone().chunks(pending.len().div_ceil(2).max(1)) {
            self.step_since(restores).await?;
            let world = self.0.world();
            // The function reads without locks: rows that cleanup has taken meanwhile are just missing.
            let left = world.database.change_table(&reading.instance).filter(|it| it.instance.id == id);
            let left = &left.ok_or(Error::refused("error 208"))?.rows;
            let is_left =
                |row: &&ChangeRow| left.iter().any(|it| (it.sequence, it.operation) == (row.sequence, row.operation));
            pending = part.iter().filter(is_left).cloned().collect();
            sink(batches::of_changes(&reading.layout, &pending)?)?;
        }
        Ok(Substituted::new())
    }

    async fn range(&self, reading: &Reading, start: Option<RangeBound>, rows: u64) -> Result<Option<Range>> {
        let order = is_descending(reading).to_string();
        if start.as_ref().is_some_and(|start| start.order != order) {
            return Ok(None);
        }
        self.0.step().await?;
        let world = self.0.world();
        let keys = readable(&world.database, reading)?.rows.keys();
        let mut places: Vec<_> = keys.map(|key| number_at(reading, key.number)).collect();
        places.sort_unstable();
        let end = places.into_iter().filter(|&place| Some(place) >= place_of(start.as_ref())).nth(rows as usize);
        let end = end.map(|place| RangeBound { order, values: vec![place.to_string()] });
        Ok(Some(Range { start, end, ..Range::default() }))
    }

    /// As under locking READ COMMITTED, rows are read at different moments.
    async fn rows(&self, reading: &Reading, range: &Range, sink: Sink<'_>) -> Result<Substituted> {
        self.0.maybe_refuse()?;
        let restores = self.restores();
        let places = place_of(range.start.as_ref()).unwrap_or(0)..place_of(range.end.as_ref()).unwrap_or(KEYS);
        for places in Vec::from_iter(places).chunks(3) {
            self.step_since(restores).await?;
            let mut rows = (*readable(&self.0.world().database, reading)?.rows).clone();
            rows.retain(|key, _| places.contains(&number_at(reading, key.number)));
            sink(batches::of_rows(&reading.layout, &Vec::from_iter(rows))?)?;
        }
        Ok(Substituted::new())
    }

    async fn mark(&self) -> Result<Mark> {
        self.0.step().await?;
        Ok(Mark { time: time(self.0.world().dice.next_stamp()), ..Mark::default() })
    }

    async fn barriers(&self, marks: &[Mark]) -> Result<Vec<Barrier>> {
        self.0.step().await?;
        let World { database, shows_scans, .. } = &*self.0.world();
        let proven = database.head().map(|head| head.time).max(shows_scans.then_some(database.drained));
        let pulse = Mark { time: proven.unwrap_or_default(), ..Mark::default() };
        let pending = Barrier::Pending { pulse, sees_scans: *shows_scans };
        Ok(marks.iter().map(|mark| if mark.time < pulse.time { Barrier::Passed } else { pending }).collect())
    }

    async fn add_instance(&self, name: &TableName, _current: &Instance, columns: &[String]) -> Result<()> {
        self.alter(name, |table, world| {
            let ids: Vec<_> = table.column_ids().into_iter().filter(|&id| columns.contains(&column_name(id))).collect();
            if table.change_tables.len() == 2 || ids.len() < columns.len() {
                return Err(Error::refused("a third instance, or an unknown column"));
            }
            table.add_instance(world.database.next_lsn(), ids, &mut world.dice);
            Ok(())
        })
        .await
    }

    async fn drop_instance(&self, name: &TableName, instance: &str) -> Result<()> {
        self.alter(name, |table, _| {
            let place = table.change_tables.iter().position(|it| it.instance.name == instance);
            table.change_tables.remove(place.ok_or(Error::refused("no such instance"))?);
            Ok(())
        })
        .await
    }

    fn poller(&self) -> &dyn wakeline::source::Poller {
        unreachable!("every table of the model has CDC")
    }

    fn reset(&self) {}
}
