//! What people do to the warehouse's tables.

use super::Story;

impl Story {
    pub fn on_warehouse(&mut self, sql: &str) -> bool {
        let is_done = self.world.warehouse.try_execute(sql).is_ok();
        self.log.push(format!("warehouse{}: {sql}", if is_done { "" } else { " refuses" }));
        is_done
    }

    pub fn warehouse_tables(&self) -> Vec<String> {
        let sql =
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA IN ('dbo', 'wakeline')";
        self.world.rows(sql).iter().map(|row| row.replace('|', ".")).collect()
    }

    pub fn all_rows(&self, table: &str) -> Vec<String> {
        self.world.rows(&format!("SELECT * FROM {table}"))
    }

    fn own(&mut self, table: &str) {
        self.unsure_tables.remove(table);
        self.own_tables.insert(table.into(), self.all_rows(table));
    }

    pub fn disown(&mut self, table: &str) {
        self.own_tables.remove(table);
        self.unsure_tables.insert(table.into());
    }

    fn drop_table(&mut self, table: &str) {
        if self.on_warehouse(&format!("DROP TABLE {table}")) {
            self.own_tables.remove(table);
            self.unsure_tables.remove(table);
        }
    }

    fn rename(&mut self, table: &str, to: &str) -> bool {
        let is_done = self.on_warehouse(&self.world.kind.rename_table(table, &to["dbo.".len()..]));
        if is_done {
            self.own_tables.remove(table);
            self.unsure_tables.remove(table);
        }
        is_done
    }

    pub fn rename_away(&mut self, table: &str) {
        let name = format!("dbo.away_{}", self.number());
        if self.rename(table, &name) {
            self.own(&name);
            self.set_aside.push((name, table.into()));
        }
    }

    pub fn drop_indexes(&mut self) {
        for index in std::mem::take(&mut self.indexes) {
            if !self.world.kind.is_sql_server() {
                self.on_warehouse(&format!("DROP INDEX dbo.{index}"));
                continue;
            }
            for table in
                self.world.rows(&format!("SELECT OBJECT_NAME(object_id) FROM sys.indexes WHERE name = '{index}'"))
            {
                self.on_warehouse(&format!("DROP INDEX {index} ON dbo.{table}"));
            }
        }
    }

    pub fn meddle(&mut self, table: usize) {
        let (target, kind, number) = (self.entries[table].target(), self.world.kind, self.number());
        match self.dice.u8(..12) {
            0 => self.drop_table(&target),
            1..3 => self.rename_away(&target),
            3 => drop(self.on_warehouse(&kind.comment_on(&target))),
            4..6 => {
                let column = self.pick(&["note", "secret", "code"]);
                self.on_warehouse(&format!("CREATE UNIQUE INDEX only_{number} ON {target} ({column})"));
                self.indexes.push(format!("only_{number}"));
            }
            6 => {
                self.drop_table(&target);
                let columns = "id int NOT NULL, code varchar(9), n decimal(14,4), note varchar(20), secret varchar(20)";
                if self.on_warehouse(&format!("CREATE TABLE {target} ({columns})")) {
                    self.on_warehouse(&format!("INSERT INTO {target} VALUES (1, 'mine', 1, 'mine', 'mine')"));
                    self.on_warehouse(&kind.comment_on(&target));
                    self.own(&target);
                }
            }
            7..9 => {
                let copy = format!("dbo.copy_{number}");
                if self.on_warehouse(&kind.copy_table(&target, &copy)) {
                    self.on_warehouse(&kind.comment_on(&copy));
                    self.own(&copy);
                    self.set_aside.push((copy, target));
                }
            }
            _ => {
                let Some((aside, name)) = self.set_aside.pop() else { return };
                self.drop_table(&name);
                match self.rename(&aside, &name) {
                    true if aside.starts_with("dbo.copy") => self.own(&name),
                    true => self.disown(&name),
                    false => {}
                }
            }
        }
    }
}
