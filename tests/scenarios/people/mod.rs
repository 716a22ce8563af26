//! Seeded runs of what people do to a source, a config and a warehouse, with the binary in between.
//!
//! After a sync that exits 0, each selected table equals the source, no excluded value can be read, and no table of the
//! user's has changed. `WAKELINE_TEST_SEEDS`, like `0..300` or `7,23`, runs those seeds in place of the usual few.

mod analyst;
mod dba;
mod entry;
mod operator;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
};

use entry::Entry;
use support::{Kind, World};

const STEPS: usize = 20;

struct Story {
    world: World,
    dice: fastrand::Rng,
    login: String,
    entries: [Entry; 3],
    /// Whether an entry for all tables excludes `secret`.
    hides_all_secrets: bool,
    /// The rules, as the config has them now.
    rules: String,
    /// The user's tables in the warehouse, with their rows.
    own_tables: BTreeMap<String, Vec<String>>,
    /// Those that were put back or offered for adoption, and may be anybody's.
    unsure_tables: BTreeSet<String>,
    /// Tables that were renamed or copied, with the name that they had.
    set_aside: Vec<(String, String)>,
    indexes: Vec<String>,
    last_number: u32,
    log: Vec<String>,
}

impl Story {
    fn begin(kind: Kind, seed: u64) -> Self {
        let (world, rules) = (World::new(kind), "# rules".to_owned());
        world.configure(&rules);
        let mut story = Self {
            login: world.use_least_privilege(&[]),
            world,
            dice: fastrand::Rng::with_seed(seed),
            entries: ["a", "b", "p"].map(Entry::new),
            hides_all_secrets: false,
            rules,
            own_tables: BTreeMap::new(),
            unsure_tables: BTreeSet::new(),
            set_aside: Vec::new(),
            indexes: Vec::new(),
            last_number: 0,
            log: Vec::new(),
        };
        story.create_source();
        story.entries[1].mode = story.pick(&entry::MODES);
        story
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.usize(..choices.len())]
    }

    fn number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    fn unfold(&mut self) {
        if self.dice.u8(..4) > 0 {
            self.sync();
        }
        // Most steps are about one table, so that they meet.
        let favourite = self.dice.usize(..3);
        for _ in 0..STEPS {
            let table = if self.dice.u8(..3) > 0 { favourite } else { self.dice.usize(..3) };
            match self.dice.u8(..100) {
                0..24 => self.write_rows(table),
                24..44 => self.edit_config(table),
                44..56 => self.alter_source(table),
                56..70 => self.meddle(table),
                70..78 => self.command(table),
                78..80 => self.mend_everything(),
                _ => drop(self.sync()),
            }
        }
        self.mend_everything();
    }

    fn check_tables(&mut self) {
        for entry in self.entries.iter().filter(|entry| !entry.skip) {
            let [source, warehouse] = entry.queries(self.hides_all_secrets);
            assert_eq!(self.world.rows(&warehouse), self.world.sql(&source), "{warehouse}");
            self.unsure_tables.remove(&entry.target());
        }
        let hidden = self.entries.iter().filter(|it| !it.skip && it.hides_secret(self.hides_all_secrets));
        let secrets = Vec::from_iter(hidden.map(|entry| entry.secret()));
        let tables = if secrets.is_empty() { Vec::new() } else { self.warehouse_tables() };
        for table in tables.iter().filter(|it| !self.own_tables.contains_key(*it) && !self.unsure_tables.contains(*it))
        {
            let rows = self.all_rows(table).join("\n");
            assert!(!secrets.iter().any(|secret| rows.contains(secret)), "{table} has excluded values:\n{rows}");
        }
        for (table, rows) in &self.own_tables {
            assert_eq!(&self.all_rows(table), rows, "the user's {table} has changed");
        }
    }
}

fn run(kind: Kind, lane: u64) {
    let seeds = std::env::var("WAKELINE_TEST_SEEDS").unwrap_or("0..4".into());
    let number = |text: &str| text.parse::<u64>().expect("WAKELINE_TEST_SEEDS is like 0..300 or 7,23");
    let range = |part: &str| {
        part.split_once("..").map_or_else(|| number(part)..number(part) + 1, |(first, end)| number(first)..number(end))
    };
    let mut failed = Vec::new();
    for seed in seeds.split(',').flat_map(range).filter(|seed| seed % 2 == lane) {
        // Each warehouse gets other stories.
        let mut story = Story::begin(kind, seed * 4 + kind as u64);
        if catch_unwind(AssertUnwindSafe(|| story.unfold())).is_err() {
            eprintln!("seed {seed} went:\n{}\n", story.log.join("\n"));
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

macro_rules! in_two_lanes {
    ($($name:ident: $kind:ident),+) => {
        $(mod $name {
            #[test]
            fn even_seeds() {
                super::run(support::Kind::$kind, 0);
            }

            #[test]
            fn odd_seeds() {
                super::run(support::Kind::$kind, 1);
            }
        })+
    };
}

in_two_lanes!(duckdb: DuckDb, postgres: Postgres, sqlserver: SqlServer);
