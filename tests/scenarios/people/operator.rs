//! The commands, and what the operator does about their alerts.

use serde_json::Value;
use support::Run;

use super::Story;

impl Story {
    fn wakeline(&mut self, arguments: &[&str]) -> Run {
        self.save_config();
        self.world.source.wait_for_capture();
        let run = self.world.run(&[arguments, &["--json"]].concat());
        let alerts = run.json()["alerts"].as_array().cloned().unwrap_or_default();
        let alerts = alerts.iter().map(|it| format!("\n    {} {}: {}", it["kind"], it["table"], it["message"]));
        self.log.push(format!("wakeline {} exits {:?}{}", arguments.join(" "), run.code, String::from_iter(alerts)));
        assert!(!run.stderr.contains("SECRET-") && !run.stderr.contains("panicked"), "{}", run.stderr);
        run
    }

    /// Returns its alerts, unless it exits 0.
    pub fn sync(&mut self) -> Option<Vec<Value>> {
        let run = self.wakeline(&["sync"]);
        if run.code == Some(0) {
            self.check_tables();
            return None;
        }
        run.exits(3).json()["alerts"].as_array().cloned()
    }

    pub fn command(&mut self, table: usize) {
        let name = format!("dbo.{}", self.entries[table].name);
        match self.dice.u8(..3) {
            0 => drop(self.wakeline(&["reload", &name])),
            1 => drop(self.wakeline(&["reconcile", "--repair", "--sample", "0"])),
            _ => {
                self.disown(&self.entries[table].target());
                self.wakeline(&["adopt", &name]);
            }
        }
    }

    /// Whatever has happened, the remedies must lead back to exit code 0.
    pub fn mend_everything(&mut self) {
        self.log.push("the operator mends everything".into());
        self.drop_indexes();
        for table in 0..3 {
            self.grant(table);
            self.entries[table].has_typo = false;
        }
        let mut attempts = [0; 3];
        for _ in 0..8 {
            let Some(mut alerts) = self.sync() else { return };
            // Its statement names the table, which another remedy may rename.
            alerts.sort_by_key(|alert| alert["kind"] != "exposed");
            for alert in alerts {
                let name = alert["table"].as_str().unwrap_or("");
                let Some(table) = self.entries.iter().position(|it| name.strip_prefix("dbo.") == Some(it.name)) else {
                    continue;
                };
                match (alert["kind"].as_str().unwrap(), attempts[table]) {
                    ("exposed", _) => self.empty_columns(alert["remedy"].as_str().unwrap()),
                    ("drift" | "unverified", _) => drop(self.wakeline(&["reconcile", "--repair", "--table", name])),
                    ("held" | "gap" | "unproven", tried) => {
                        attempts[table] += 1;
                        match tried {
                            0 => drop(self.wakeline(&["reload", name])),
                            1 if self.entries[table].is_keyed_by_code => self.entries[table].is_keyed_by_code = false,
                            _ => self.rename_away(&self.entries[table].target()),
                        }
                    }
                    _ => {}
                }
            }
        }
        panic!("the remedies do not lead to exit code 0");
    }

    fn empty_columns(&mut self, remedy: &str) {
        let own = Vec::from_iter(self.own_tables.keys().cloned());
        assert!(self.on_warehouse(remedy), "the remedy does not run");
        for table in own {
            self.own_tables.insert(table.clone(), self.all_rows(&table));
        }
    }
}
