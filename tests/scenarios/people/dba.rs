//! What the application and the DBA do to the source.

use support::World;

use super::Story;

const TYPES: [&str; 4] = ["int", "decimal(9,4)", "decimal(9,1)", "decimal(14,4)"];
/// Few, so that they meet; some in two spellings.
const CODES: [&str; 12] = ["k1", "K1", "k2", "k2 ", "k3", "K3", "k4", "k5", "k6", "k7", "é", "É"];

impl Story {
    /// A statement that the source refuses is one that nobody notices.
    fn on_source(&mut self, sql: &str) -> bool {
        let is_done = self.world.source.try_execute(sql).is_ok();
        self.log.push(format!("source{}: {sql}", if is_done { "" } else { " refuses" }));
        is_done
    }

    pub fn create_source(&mut self) {
        self.world.alter_database("CHANGE_TRACKING = ON");
        self.world.sql(&format!("GRANT VIEW DATABASE STATE TO {}", self.login));
        for table in 0..3 {
            let (name, is_polled) = (self.entries[table].name, self.entries[table].is_polled());
            let (key, number) = (if is_polled { "code" } else { "id" }, self.pick(&TYPES));
            self.on_source(&format!(
                "CREATE TABLE dbo.{name} (id int NOT NULL, code nvarchar(9) NOT NULL, n {number}, note varchar(20), \
                 secret varchar(20), PRIMARY KEY ({key}))"
            ));
            for code in ["k1", "k2", "k3"] {
                self.insert(table, code);
            }
            if is_polled {
                self.world.prepare_polling(name, "change-tracking");
                self.world.sql(&format!("GRANT VIEW CHANGE TRACKING ON dbo.{name} TO {}", self.login));
            } else {
                self.add_instance(name);
            }
            self.grant(table);
        }
    }

    pub fn grant(&mut self, table: usize) {
        self.world.sql(&format!("GRANT SELECT ON dbo.{} TO {}", self.entries[table].name, self.login));
    }

    fn insert(&mut self, table: usize, code: &str) {
        let (id, n, entry) = (self.number(), self.dice.u32(..1_000_000), &self.entries[table]);
        self.on_source(&format!(
            "INSERT dbo.{} (id, code, n, note, secret) VALUES ({id}, N'{code}', {n} / 10000.0, 'note {id}', '{}{id}')",
            entry.name,
            entry.secret()
        ));
    }

    pub fn write_rows(&mut self, table: usize) {
        for _ in 0..self.dice.u8(1..4) {
            let (name, code, n) = (self.entries[table].name, self.pick(&CODES), self.dice.u32(..1_000_000));
            let some = format!("id % 4 = {}", self.dice.u8(..4));
            let sql = match self.dice.u8(..12) {
                0..4 => {
                    self.insert(table, code);
                    continue;
                }
                4..6 => format!("UPDATE dbo.{name} SET n = {n} / 10000.0 WHERE {some}"),
                6 => format!("UPDATE dbo.{name} SET note = 'same' WHERE {some}"),
                7 => format!("UPDATE dbo.{name} SET code = N'{code}' WHERE code = N'{code}'"),
                8 => format!("UPDATE dbo.{name} SET id = id + 1001, code = N'{code}' WHERE {some}"),
                9 => format!("DELETE dbo.{name} WHERE code = N'{code}'"),
                _ => format!("DELETE dbo.{name} WHERE {some}"),
            };
            self.on_source(&sql);
        }
    }

    /// Oldest first.
    fn instances(&self, name: &str) -> Vec<String> {
        self.world.sql(&format!(
            "SELECT capture_instance FROM cdc.change_tables WHERE source_object_id = OBJECT_ID('dbo.{name}')"
        ))
    }

    fn add_instance(&mut self, name: &str) {
        if let [oldest, _] = &self.instances(name)[..] {
            self.world.untrack(&format!("dbo.{name}"), oldest);
        }
        let instance = format!("{name}_{:04}", self.number());
        self.world.track(&format!("dbo.{name}"), &format!(", @capture_instance = N'{instance}'"));
        self.log.push(format!("source: {instance} is captured"));
    }

    fn retype(&mut self, name: &str) {
        let sql_type = self.pick(&TYPES);
        self.on_source(&format!("ALTER TABLE dbo.{name} ALTER COLUMN n {sql_type}"));
    }

    pub fn alter_source(&mut self, table: usize) {
        let (name, is_captured) = (self.entries[table].name, !self.entries[table].is_polled());
        match self.dice.u8(..12) {
            0..3 => self.retype(name),
            3..5 => (0..2).for_each(|_| self.retype(name)),
            5..7 if self.entries[table].has_extra => {
                self.entries[table].has_extra = !self.on_source(&format!("ALTER TABLE dbo.{name} DROP COLUMN extra"));
            }
            5..7 => {
                self.entries[table].has_extra = self.on_source(&format!("ALTER TABLE dbo.{name} ADD extra int"));
                let number = self.number();
                self.on_source(&format!("UPDATE dbo.{name} SET extra = id + {number} WHERE id % 2 = 0"));
                if is_captured {
                    self.add_instance(name);
                }
            }
            7 if is_captured => {
                self.instances(name).iter().for_each(|instance| self.world.untrack(&format!("dbo.{name}"), instance));
                self.log.push(format!("source: {name} has no CDC"));
                self.write_rows(table);
                self.add_instance(name);
            }
            8 if is_captured => {
                self.world.source.wait_for_capture();
                for instance in self.instances(name) {
                    self.on_source(&World::cleanup(&instance));
                }
            }
            9 => drop(self.on_source(&format!("REVOKE SELECT ON dbo.{name} FROM {}", self.login))),
            10 => self.grant(table),
            _ => drop(self.on_source(&format!("ALTER INDEX ALL ON dbo.{name} REBUILD"))),
        }
    }
}
