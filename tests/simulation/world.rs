//! All that surrounds the engine in one simulation, and what can happen there between any two of its steps.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::Notify, time::sleep};
use wakeline::{
    error::{Error, Result},
    model::TableName,
};

use crate::{
    database::{Database, Dice, Table},
    invariants::Ledger,
    warehouse::Warehouse,
    workload::{KEY_SHAPES, KeyShape},
};

/// The chance of each kind of event at each step. A seed leaves some kinds out, or they would mask each other.
#[derive(Debug, Default)]
pub struct Weather {
    pub write: f64,
    pub capture: f64,
    pub cleanup: f64,
    pub ddl: f64,
    pub restore: f64,
    pub error: f64,
    pub refusal: f64,
    pub interruption: f64,
    pub slowness: f64,
}

impl Weather {
    fn random(dice: &mut Dice) -> Self {
        let mut one_of = |chances: &[f64]| *dice.rng.choice(chances).unwrap();
        Self {
            write: one_of(&[0.02, 0.1, 0.3]),
            capture: one_of(&[0.05, 0.2, 0.7]),
            cleanup: one_of(&[0.0, 0.0, 0.01, 0.05]),
            ddl: one_of(&[0.0, 0.01, 0.05]),
            restore: one_of(&[0.0, 0.0, 0.01]),
            error: one_of(&[0.0, 0.005, 0.03]),
            refusal: one_of(&[0.0, 0.03]),
            interruption: one_of(&[0.004, 0.01, 0.03]),
            slowness: one_of(&[0.0, 0.05, 0.3]),
        }
    }

    pub fn calm() -> Self {
        Self { capture: 1.0, ..Self::default() }
    }
}

pub struct World {
    pub dice: Dice,
    pub weather: Weather,
    pub shapes: BTreeMap<TableName, KeyShape>,
    pub database: Database,
    /// The database as it was before each restore.
    pub abandoned: Vec<Database>,
    /// With the stamp of its making.
    backup: Option<(Database, i64)>,
    pub is_capture_stopped: bool,
    pub shows_identity: bool,
    pub shows_scans: bool,
    pub warehouse: Warehouse,
    pub ledger: Ledger,
    pub is_narrated: bool,
}

impl World {
    pub fn new(seed: u64, is_narrated: bool) -> Self {
        let mut dice = Dice::new(seed);
        let names = (0..dice.rng.usize(1..4)).map(|number| TableName::new("dbo", format!("t{number}")));
        let mut world = Self {
            shapes: names.map(|name| (name, dice.rng.choice(KEY_SHAPES).unwrap())).collect(),
            weather: Weather::random(&mut dice),
            shows_identity: dice.rng.bool(),
            shows_scans: dice.rng.bool(),
            dice,
            database: Database::default(),
            abandoned: Vec::new(),
            backup: None,
            is_capture_stopped: false,
            warehouse: Warehouse::default(),
            ledger: Ledger::default(),
            is_narrated,
        };
        world.note(format_args!("{:?}, identity shown: {}", world.weather, world.shows_identity));
        world.enable_all();
        world
    }

    pub fn note(&self, event: fmt::Arguments) {
        if self.is_narrated {
            println!("log {} head {:?}: {event}", self.database.next_lsn(), self.database.head().map(|it| it.lsn));
        }
    }

    pub fn enable_all(&mut self) {
        self.shapes.clone().keys().for_each(|name| self.enable(name));
    }

    /// Makes the table and its capture instance, where they are missing.
    fn enable(&mut self, name: &TableName) {
        let Self { database, dice, shapes, .. } = self;
        database.tables.entry(name.clone()).or_insert_with(|| Table::new(shapes[name], dice));
        database.commit(false, dice);
        let (start, table) = (database.next_lsn(), database.tables.get_mut(name).unwrap());
        if table.change_tables.is_empty() {
            table.add_instance(start, table.column_ids(), dice);
        }
        database.commit(dice.rng.bool(), dice);
    }

    pub fn go_on(&mut self) {
        if self.dice.chance(self.weather.write) {
            self.write();
        }
        if self.dice.chance(self.weather.ddl) {
            self.alter();
        }
        // The capture job stops now and then, and is started again sooner.
        self.is_capture_stopped ^=
            self.dice.chance(if self.is_capture_stopped { 0.03 } else { self.weather.error / 3.0 });
        if !self.is_capture_stopped && self.dice.chance(self.weather.capture) {
            let most = self.dice.rng.choice([1, 3, usize::MAX]).unwrap();
            self.database.capture(most, &mut self.dice);
        }
        if self.dice.chance(self.weather.cleanup) {
            self.clean_up();
        }
        if self.dice.chance(self.weather.cleanup * 10.0) {
            self.database.delete_some_expired(&mut self.dice);
        }
        if self.dice.chance(self.weather.restore) {
            self.backup = Some((self.database.clone(), self.dice.stamp));
        }
        if self.dice.chance(self.weather.restore) {
            self.restore();
        }
    }

    /// One transaction, over any of the tables. Over none, it is the row that capture maps for an idle database.
    fn write(&mut self) {
        let commit = self.database.next_lsn();
        for table in self.database.tables.values_mut() {
            if self.dice.chance(0.6) {
                table.write(commit, &mut self.dice);
            }
        }
        self.database.commit(true, &mut self.dice);
    }

    pub fn clean_up(&mut self) {
        let Some(&low_water) = self.database.mapping.keys().rev().nth(self.dice.rng.usize(0..6)) else { return };
        self.note(format_args!("cleanup below {low_water}"));
        self.ledger.may_reload = true;
        self.database.raise_minimums(low_water);
        self.database.delete_some_expired(&mut self.dice);
    }

    fn alter(&mut self) {
        let name = self.dice.rng.choice(self.shapes.keys()).unwrap().clone();
        let may_switch = self.would_notice_switch(&name);
        let Self { database, dice, ledger, .. } = self;
        ledger.may_reload = true;
        let start = database.next_lsn();
        let Some(table) = database.tables.get_mut(&name).filter(|table| !table.change_tables.is_empty()) else {
            self.note(format_args!("{name}: enable CDC"));
            return self.enable(&name);
        };
        let column = dice.rng.choice(table.columns.keys().copied().collect::<Vec<_>>());
        let kinds = ["add column", "drop column", "widen", "rotate", "rotate", "disable", "drop", "switch", "reorder"];
        let kind = dice.rng.choice(kinds).unwrap();
        match kind {
            "add column" => table.add_column(dice),
            "drop column" => column.into_iter().for_each(|id| table.drop_column(id)),
            "widen" => table.columns.extend(column.map(|id| (id, true))),
            "rotate" if table.change_tables.len() == 1 => table.add_instance(start, table.column_ids(), dice),
            "rotate" => drop(table.change_tables.remove(dice.rng.usize(0..4) / 3)),
            "disable" => table.change_tables.clear(),
            "drop" => drop(database.tables.remove(&name)),
            "switch" if !may_switch => return,
            "switch" => table.switch_partition(dice),
            _ => table.descending ^= true,
        }
        // A switch is mapped so that there is a position as of which the new rows are right.
        database.commit(dice.rng.bool() || kind == "switch", dice);
        self.note(format_args!("{name}: {kind}"));
        if matches!(kind, "disable" | "drop") && self.dice.rng.bool() {
            self.enable(&name);
        }
    }

    /// A known limit: a load that has no earlier partitions to compare cannot know of a switch just before it, and
    /// replays over the moved rows whatever older changes capture had yet to read.
    fn would_notice_switch(&self, name: &TableName) -> bool {
        let replica = self.warehouse.states.get(name).and_then(|state| state.replica.as_ref());
        let is_known =
            replica.zip(self.database.tables.get(name)).is_some_and(|(it, table)| it.capture.table_id == table.id);
        is_known && self.weather.restore == 0.0
    }

    /// A known limit: without the database's identity, only a position's commit shows a restore, and copied rows can
    /// be newer than that commit.
    fn would_notice_restore(&self, backup: &Database) -> bool {
        let replicas = self.warehouse.states.values().filter_map(|state| state.replica.as_ref());
        let mut ahead = replicas.filter(|replica| replica.load.is_some() || replica.unsettled.is_some());
        self.shows_identity || ahead.all(|it| it.position.anchor.is_some_and(|anchor| anchor.lsn >= backup.next_lsn()))
    }

    fn restore(&mut self) {
        let Some((backup, stamp)) = self.backup.clone().filter(|it| self.would_notice_restore(&it.0)) else { return };
        self.note(format_args!("restore to before {}", backup.next_lsn()));
        self.abandoned.push(std::mem::replace(&mut self.database, backup));
        self.ledger.may_reload = true;
        self.ledger.taken_back.push(stamp + 1..=self.dice.stamp);
        // The new LSNs may overtake the old ones before the engine looks again.
        if self.dice.rng.bool() {
            (0..self.dice.rng.usize(0..30)).for_each(|_| self.write());
            self.database.capture(usize::MAX, &mut self.dice);
        }
    }
}

pub type Shared = Arc<Mutex<World>>;

/// One process of the product, as the world sees it.
pub struct Run {
    pub world: Shared,
    pub id: i64,
    /// What the user asked it to reload.
    pub reloads: BTreeSet<TableName>,
    /// How many restores there had been at its last survey.
    pub surveyed_restores: Mutex<usize>,
    /// Kills the process, or freezes it.
    pub interruption: Notify,
}

impl Run {
    pub fn new(world: &Shared, reloads: BTreeSet<TableName>) -> Arc<Self> {
        let id = world.lock().unwrap().dice.next_stamp();
        let (surveyed_restores, interruption) = Default::default();
        Arc::new(Self { world: world.clone(), id, reloads, surveyed_restores, interruption })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Half a round trip: time passes, the world goes on, and anything may go wrong.
    pub async fn step(&self) -> Result<()> {
        let (latency, is_cut) = {
            let world = &mut *self.world();
            world.go_on();
            if world.dice.chance(world.weather.interruption) {
                self.interruption.notify_waiters();
            }
            let most = if world.dice.chance(world.weather.slowness) { 4000 } else { 10 };
            (Duration::from_millis(world.dice.rng.u64(1..most)), world.dice.chance(world.weather.error))
        };
        sleep(latency).await;
        if is_cut { Err(Error::passing("the connection was cut")) } else { Ok(()) }
    }

    /// For a statement that is about one table.
    pub fn maybe_refuse(&self) -> Result<()> {
        let world = &mut *self.world();
        if world.dice.chance(world.weather.refusal) { Err(Error::refused("permission denied")) } else { Ok(()) }
    }
}
