//! A warehouse in memory, and one run's connection to it as a [`Target`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use wakeline::{
    error::{Error, Kind, Result},
    model::{Check, Layout, TableName, TableState, change::Verdict},
    spool::Sink,
    target::{Action, Fit, Inventory, Staged, Target, Verdicts, Write},
};

use crate::{
    batches, invariants,
    workload::{Key, Row, Rows, Values},
    world::Run,
};

#[derive(Clone, Default)]
struct SideTables {
    copy: Rows,
    kept: BTreeMap<Key, (Verdict, Values)>,
}

#[derive(Clone, Default)]
pub struct Warehouse {
    pub states: BTreeMap<TableName, TableState>,
    /// What readers see, less the columns that are no longer written.
    pub tables: BTreeMap<TableName, (Arc<Layout>, Rows)>,
    pub rescued: Vec<(TableName, Row)>,
    side: BTreeMap<TableName, SideTables>,
    /// The run that holds the lock.
    pub lock: Option<i64>,
}

type StagedRows = (Layout, Vec<(Verdict, Row)>);

impl Warehouse {
    fn act(&mut self, name: &TableName, layout: &Arc<Layout>, action: &mut Action, staged: &[StagedRows]) {
        let verdicts = |which: &Staged| {
            assert_eq!(staged[which.id].0, **layout, "verdicts were staged in another layout");
            staged[which.id].1.clone()
        };
        match action {
            Action::Reshape(old) => {
                let (had, rows) = &self.tables[name];
                assert_eq!(had, old, "a table was altered from a layout that it does not have");
                self.tables.insert(name.clone(), (layout.clone(), batches::in_layout(rows, layout)));
            }
            Action::Adopt(_) | Action::Rescue { .. } => unreachable!("a pass adopts and repairs no table"),
            Action::Rename { .. } | Action::Empty(_) => unreachable!("the model's config never changes"),
            Action::Witness(which) => drop(verdicts(which)),
            Action::StartLoad => drop(self.side.insert(name.clone(), SideTables::default())),
            Action::Send(_) => unreachable!("the model takes verdicts"),
            Action::Copy { rows, .. } => {
                let copy = &mut self.side.get_mut(name).unwrap().copy;
                for (key, values) in batches::rows(layout, rows) {
                    assert!(copy.insert(key, values).is_none(), "a finished range was copied again");
                }
            }
            Action::Apply(which) => {
                let (has, rows) = self.tables.get_mut(name).unwrap();
                assert_eq!(has.columns, layout.columns, "changes were applied to a table of another layout");
                batches::apply(rows, verdicts(which));
            }
            Action::Keep(which) => {
                let kept = &mut self.side.get_mut(name).unwrap().kept;
                for (verdict, (key, values)) in verdicts(which) {
                    let earlier = kept.get(&key).map(|it| it.0).filter(|_| verdict == Verdict::UpdateIfPresent);
                    kept.insert(key, (earlier.unwrap_or(verdict), values));
                }
            }
            Action::Publish { over, rescue, .. } => {
                let SideTables { mut copy, kept } = self.side.remove(name).unwrap();
                batches::apply(&mut copy, kept.into_iter().map(|(key, (verdict, values))| (verdict, (key, values))));
                let (had, old) = self.tables.insert(name.clone(), (layout.clone(), copy.clone())).unzip();
                assert_eq!(had, *over, "a load was published over something else than it expected");
                let lost = old.into_iter().flatten().filter(|(key, values)| copy.get(key) != Some(values));
                self.rescued.extend(lost.filter(|_| rescue.is_some()).map(|row| (name.clone(), row)));
            }
        }
    }
}

pub struct ModelTarget {
    run: Arc<Run>,
    staged: Vec<StagedRows>,
}

impl ModelTarget {
    pub fn new(run: Arc<Run>) -> Self {
        Self { run, staged: Vec::new() }
    }

    fn write_all(&self, writes: &mut [Write]) -> Result<()> {
        let version = |name| self.run.world().warehouse.states.get(name).map_or(0, |state| state.version);
        if writes.iter().any(|write| version(&write.state.name) + 1 != write.state.version) {
            return Err(Error::new(Kind::Locked, "another run has moved the warehouse on"));
        }
        for write in writes.iter().filter(|write| !write.actions.is_empty()) {
            self.run.maybe_refuse().map_err(|error| error.in_table(&write.state.name))?;
        }
        let world = &mut *self.run.world();
        let before = world.warehouse.clone();
        for Write { state, actions, .. } in writes.iter_mut() {
            let lsn = state.replica.as_ref().map(|replica| replica.position.lsn);
            world.note(format_args!(
                "run {} commits {} {} {lsn:?} {actions:?}",
                self.run.id,
                state.name,
                state.phase()
            ));
            for action in actions {
                world.warehouse.act(&state.name, &state.replica.as_ref().unwrap().layout, action, &self.staged);
            }
            world.warehouse.states.insert(state.name.clone(), state.clone());
        }
        invariants::after_commit(world, &self.run, &before, writes);
        Ok(())
    }
}

#[async_trait]
impl Target for ModelTarget {
    async fn lock(&mut self, _locks: &[wakeline::config::Lock], _patience: Duration) -> Result<()> {
        self.run.step().await?;
        let holder = *self.run.world().warehouse.lock.get_or_insert(self.run.id);
        if holder == self.run.id { Ok(()) } else { Err(Error::new(Kind::Locked, "another run holds the lock")) }
    }

    async fn unlock(&mut self) -> Result<()> {
        self.disconnect().await;
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        self.run.step().await?;
        let Warehouse { states, tables, .. } = &self.run.world().warehouse;
        let mut inventory = Inventory::default();
        inventory.states.clone_from(states);
        inventory.tables.extend(tables.keys().cloned());
        Ok(inventory)
    }

    async fn stage(&mut self, layout: &Layout, mut verdicts: Verdicts) -> Result<Staged> {
        self.run.step().await?;
        self.run.maybe_refuse()?;
        self.staged.push((layout.clone(), batches::verdicts(layout, &mut verdicts.rows)));
        Ok(verdicts.staged_as(self.staged.len() - 1))
    }

    async fn has_any(&mut self, layout: &Layout, staged: Staged) -> Result<bool> {
        self.run.step().await?;
        let rows = &self.run.world().warehouse.tables[&layout.target].1;
        Ok(self.staged[staged.id].1.iter().any(|(_, (key, _))| rows.contains_key(key)))
    }

    async fn find_values(&mut self, _: &Layout, _: &wakeline::target::Search) -> Result<Vec<String>> {
        unreachable!("the model's config excludes nothing")
    }

    async fn commit(&mut self, writes: &mut [Write]) -> Result<()> {
        self.run.step().await?;
        self.write_all(writes)?;
        // The answer can be lost.
        self.run.step().await
    }

    async fn scan(&mut self, _layout: &Layout, _sink: Sink<'_>) -> Result<()> {
        unreachable!("a pass compares no table")
    }

    async fn fit(&mut self, _layout: &Layout) -> Result<Fit> {
        unreachable!("a pass adopts no table")
    }

    async fn advise(&mut self, _layouts: &[std::sync::Arc<Layout>]) -> Result<wakeline::target::Advice> {
        unreachable!("a pass asks for no advice")
    }

    async fn checks(&mut self) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    async fn record(&mut self, _check: &Check) -> Result<()> {
        unreachable!("a pass compares no table")
    }

    async fn rest(&mut self) -> Result<()> {
        self.staged.clear();
        self.run.step().await
    }

    async fn disconnect(&mut self) {
        self.staged.clear();
        self.run.world().warehouse.lock.take_if(|holder| *holder == self.run.id);
    }
}
