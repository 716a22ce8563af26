//! What must hold after every commit, and in the end. The judge is the model's log, never the engine's account.

use std::{collections::BTreeSet, iter::once, ops::RangeInclusive};

use wakeline::{
    engine::Observer,
    model::{Alert, AlertKind, Lsn, TableName, TableState},
    target::{Action, Write},
};

use crate::{
    batches::{in_layout, project},
    database::Database,
    warehouse::Warehouse,
    workload::WIDE,
    world::{Run, World},
};

#[derive(Default)]
pub struct Ledger {
    /// Something has happened that can be a reason to load a table a second time.
    pub may_reload: bool,
    /// The stamps of the values that restores have taken back.
    pub taken_back: Vec<RangeInclusive<i64>>,
    /// Tables whose position has leapt over changes, of which nobody has been told yet.
    untold: BTreeSet<TableName>,
    /// The kinds of thing that have happened, to show that a simulation is not idle.
    pub seen: BTreeSet<String>,
}

impl Observer for Run {
    fn alert(&self, alert: &Alert) {
        let world = &mut *self.world();
        world.note(format_args!("alert {} {:?}: {}", alert.kind, alert.table, alert.message));
        world.ledger.seen.insert(alert.kind.to_string());
        assert!(
            alert.kind != AlertKind::Rewind || !world.abandoned.is_empty(),
            "a rewind was alerted without a restore"
        );
        if matches!(alert.kind, AlertKind::Gap | AlertKind::Rewind) {
            world.ledger.untold.retain(|name| !alert.is_about(name));
        }
    }
}

pub fn after_commit(world: &mut World, run: &Run, before: &Warehouse, writes: &[Write]) {
    for write in writes {
        world.ledger.seen.insert(write.state.phase().into());
        position_moves_for_a_reason(world, run, before, write);
        rows_taken_back_are_kept(world, run, before, &write.state.name);
        settled_table_is_as_of_its_position(world, &write.state);
    }
    live_tables_are_as_of_one_commit(world);
}

/// A commit can be under way when the source is restored, so it may belong to any of these.
fn histories(world: &World) -> impl Iterator<Item = &Database> {
    once(&world.database).chain(&world.abandoned)
}

fn position(state: &TableState) -> Option<Lsn> {
    state.replica.as_ref().map(|replica| replica.position.lsn)
}

fn settled_table_is_as_of_its_position(world: &World, state: &TableState) {
    let Some(replica) = state.replica.as_ref().filter(|it| it.load.is_none() && it.unsettled.is_none()) else { return };
    let (name, lsn) = (&state.name, replica.position.lsn);
    let rows = &world.warehouse.tables[name].1;
    let source_rows = |history: &Database| Some(in_layout(history.as_of(lsn)?.rows.get(name)?, &replica.layout));
    assert!(
        histories(world).any(|history| source_rows(history).as_ref() == Some(rows)),
        "a settled table is not the source as of its position\n{name} at {lsn}: {rows:?}\nsource: {:?}",
        source_rows(&world.database)
    );
}

/// Positions may differ only where no live table changed between them.
fn live_tables_are_as_of_one_commit(world: &World) {
    let live = world.warehouse.states.values().filter(|state| state.phase() == "live");
    let positions: Vec<_> = live.filter_map(|state| Some((&state.name, position(state)?))).collect();
    let Some(front) = positions.iter().map(|&(_, lsn)| lsn).max() else { return };
    let is_level = |history: &Database| {
        let rows = |name, lsn| Some(in_layout(history.as_of(lsn)?.rows.get(name)?, &world.warehouse.tables[name].0));
        positions.iter().all(|&(name, lsn)| lsn == front || rows(name, lsn) == rows(name, front))
    };
    assert!(histories(world).any(is_level), "live tables are as of different commits\n{positions:?}");
}

fn position_moves_for_a_reason(world: &mut World, run: &Run, before: &Warehouse, write: &Write) {
    let name = &write.state.name;
    let Some((old, new)) = before.states.get(name).and_then(position).zip(position(&write.state)) else { return };
    let ledger = &mut world.ledger;
    if write.actions.iter().any(|action| matches!(action, Action::StartLoad)) {
        // Only the identity shows that a copy which was interrupted has not been undone by a restore.
        assert!(ledger.may_reload || !world.shows_identity, "a load began again for no reason");
        if new != old && before.tables.contains_key(name) && !run.reloads.contains(name) {
            ledger.untold.insert(name.clone());
        }
    } else {
        assert!(new >= old, "a position went back without a load");
    }
    if write.actions.iter().any(|action| matches!(action, Action::Publish { .. })) {
        assert!(!ledger.untold.contains(name), "changes were lost without an alert");
    }
}

/// The warehouse is the only copy of a value that a restore took back.
fn rows_taken_back_are_kept(world: &World, run: &Run, before: &Warehouse, name: &TableName) {
    let (Some((_, old)), Some((layout, new))) = (before.tables.get(name), world.warehouse.tables.get(name)) else {
        return;
    };
    let knowable = &world.ledger.taken_back[..*run.surveyed_restores.lock().unwrap()];
    let is_taken_back = |value: &i64| knowable.iter().any(|stamps| stamps.contains(&(value % WIDE)));
    for (key, values) in in_layout(old, layout).iter().filter(|(_, values)| values.values().any(is_taken_back)) {
        let is_rescued = world.warehouse.rescued.contains(&(name.clone(), (*key, old[key].clone())));
        assert!(
            new.get(key) == Some(values) || is_rescued,
            "a row that a restore took back was destroyed\n{name} {key:?}"
        );
    }
}

/// Every table is live and equal to the source, in all columns that CDC captures or could be made to.
pub fn has_converged(world: &World, manages_capture: bool) -> bool {
    world.database.tables.iter().all(|(name, table)| {
        let Some(newest) = table.change_tables.last() else { return false };
        let expected = project(&table.rows, |id| manages_capture || newest.instance.column_ids.contains(&id));
        world.warehouse.states.get(name).is_some_and(|state| state.phase() == "live")
            && world.warehouse.tables[name].1 == expected
    })
}
