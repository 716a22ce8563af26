//! Random transactions on three tables, and a model of what they leave behind.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::World;

#[derive(Clone, Default)]
struct Model {
    /// `id` to `code`, which is unique, and `qty`.
    items: BTreeMap<i32, (i32, i32)>,
    /// `(item, n)` to `note`.
    lines: BTreeMap<(i32, i32), Option<String>>,
    /// The key in lower case, to the key and `uses`.
    tags: BTreeMap<String, (String, i32)>,
}

pub struct Workload {
    random: Rng,
    model: Model,
    counter: i32,
}

impl Workload {
    pub const TABLES: [&str; 3] = ["dbo.Items", "dbo.Lines", "dbo.Tags"];

    pub fn create(world: &World, seed: u64) -> Self {
        world.table("dbo.Items", "id int PRIMARY KEY, code int NOT NULL UNIQUE, qty int NOT NULL");
        world.table("dbo.Lines", "item int, n int, note nvarchar(max), PRIMARY KEY (item, n)");
        world.table("dbo.Tags", "tag varchar(20) PRIMARY KEY, uses int NOT NULL");
        Self { random: Rng::with_seed(seed), model: Model::default(), counter: 0 }
    }

    /// The T-SQL of one transaction, which the model takes as done. Some roll back.
    pub fn transaction(&mut self) -> String {
        let before = self.model.clone();
        let statements: String = (0..self.random.usize(1..6)).map(|_| self.statement() + "; ").collect();
        if self.random.u8(..10) == 0 {
            self.model = before;
            return format!("BEGIN TRAN; {statements} ROLLBACK;\n");
        }
        format!("BEGIN TRAN; {statements} COMMIT;\n")
    }

    pub fn transactions(&mut self, count: usize) -> String {
        (0..count).map(|_| self.transaction()).collect()
    }

    fn statement(&mut self) -> String {
        self.counter += 1;
        match self.random.u8(..4) {
            0 | 1 => self.item_statement(),
            2 => self.line_statement(),
            _ => self.tag_statement(),
        }
    }

    fn item_statement(&mut self) -> String {
        let (id, other, fresh, items) =
            (self.random.i32(1..30), self.random.i32(1..30), self.counter, &mut self.model.items);
        let mut rekey = |new: &dyn Fn(i32) -> i32| *items = items.iter().map(|(&id, &row)| (new(id), row)).collect();
        match self.random.u8(..10) {
            0 => {
                rekey(&|old| if old >= id { old + 1 } else { old });
                format!("UPDATE dbo.Items SET id = id + 1 WHERE id >= {id}")
            }
            1 => {
                rekey(&|old| if old == id || old == other { id + other - old } else { old });
                format!("UPDATE dbo.Items SET id = {} - id WHERE id IN ({id}, {other})", id + other)
            }
            2 => {
                items.values_mut().for_each(|(code, _)| *code = -*code);
                "UPDATE dbo.Items SET code = -code".into()
            }
            3 | 4 => {
                items.range_mut(id..).for_each(|(_, (_, qty))| *qty += 1);
                format!("UPDATE dbo.Items SET qty = qty + 1 WHERE id >= {id}")
            }
            5 => {
                items.retain(|&old, _| old != id && old < 35);
                format!("DELETE dbo.Items WHERE id = {id} OR id >= 35")
            }
            _ => {
                items.insert(id, (fresh, other));
                format!("DELETE dbo.Items WHERE id = {id}; INSERT dbo.Items VALUES ({id}, {fresh}, {other})")
            }
        }
    }

    fn line_statement(&mut self) -> String {
        let (key @ (item, n), lines) = ((self.random.i32(1..5), self.random.i32(1..6)), &mut self.model.lines);
        let note = self.random.bool().then(|| format!("заметка {}", self.counter));
        let literal = note.as_ref().map_or("NULL".into(), |note| format!("N'{note}'"));
        match self.random.u8(..6) {
            0 => {
                *lines = lines
                    .iter()
                    .map(|(&(i, n), note)| ((i, if i == item { 6 - n } else { n }), note.clone()))
                    .collect();
                format!("UPDATE dbo.Lines SET n = 6 - n WHERE item = {item}")
            }
            1 => {
                lines.retain(|&(i, old), _| i != item || old > n);
                format!("DELETE dbo.Lines WHERE item = {item} AND n <= {n}")
            }
            _ if lines.insert(key, note).is_some() => {
                format!("UPDATE dbo.Lines SET note = {literal} WHERE item = {item} AND n = {n}")
            }
            _ => format!("INSERT dbo.Lines VALUES ({item}, {n}, {literal})"),
        }
    }

    /// The source takes `ab`, `Ab` and `ab ` for one key.
    fn tag_statement(&mut self) -> String {
        let base = ["ab", "cd", "ef", "gh"][self.random.usize(..4)];
        let letters = base.chars().map(|c| if self.random.bool() { c.to_ascii_uppercase() } else { c });
        let spelling = letters.collect::<String>() + ["", "", " "][self.random.usize(..3)];
        match (self.model.tags.get_mut(base), self.random.u8(..4)) {
            (None, _) => {
                self.model.tags.insert(base.into(), (spelling.clone(), 0));
                format!("INSERT dbo.Tags VALUES ('{spelling}', 0)")
            }
            (Some(_), 0) => {
                self.model.tags.remove(base);
                format!("DELETE dbo.Tags WHERE tag = '{base}'")
            }
            (Some((_, uses)), 1) => {
                *uses += 1;
                format!("UPDATE dbo.Tags SET uses = uses + 1 WHERE tag = '{base}'")
            }
            (Some((tag, _)), _) => {
                tag.clone_from(&spelling);
                format!("UPDATE dbo.Tags SET tag = '{spelling}' WHERE tag = '{base}'")
            }
        }
    }

    /// Each table's columns, and the rows that it should have.
    pub fn expected(&self) -> [(&'static str, &'static str, Vec<String>); 3] {
        let Model { items, lines, tags } = &self.model;
        let sorted = |rows: BTreeSet<String>| Vec::from_iter(rows);
        let line = |((item, n), note): (&(i32, i32), &Option<String>)| {
            format!("{item}|{n}|{}", note.as_deref().unwrap_or("NULL"))
        };
        [
            (
                "dbo.Items",
                "id, code, qty",
                sorted(items.iter().map(|(id, (code, qty))| format!("{id}|{code}|{qty}")).collect()),
            ),
            ("dbo.Lines", "item, n, note", sorted(lines.iter().map(line).collect())),
            ("dbo.Tags", "tag, uses", sorted(tags.values().map(|(tag, uses)| format!("{tag}|{uses}")).collect())),
        ]
    }

    #[track_caller]
    pub fn assert_delivered(&self, world: &World) {
        for (table, columns, rows) in self.expected() {
            assert_eq!(world.rows(&format!("SELECT {columns} FROM {table}")), rows, "{table}");
        }
    }
}
