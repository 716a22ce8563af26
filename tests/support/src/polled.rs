//! Tables that are followed without CDC.

use crate::{Kind, Server, World};

pub const KINDS: [&str; 8] =
    ["change-tracking", "rowversion", "key", "timestamp", "window", "lagged-window", "framed-log", "full"];

impl World {
    /// A source without CDC. Its readers never wait for writers, but get `snapshots` across tables only if asked.
    pub fn for_polling(kind: Kind, snapshots: bool) -> Self {
        let world = Self::without_cdc(Server::start(), kind, "SQL_Latin1_General_CP1_CI_AS");
        world.alter_database("READ_COMMITTED_SNAPSHOT ON");
        world.alter_database("CHANGE_TRACKING = ON");
        if snapshots {
            world.alter_database("ALLOW_SNAPSHOT_ISOLATION ON");
        }
        world
    }

    pub fn alter_database(&self, setting: &str) {
        self.sql(&format!("ALTER DATABASE [{}] SET {setting}", self.database));
    }

    /// Gives a table that has `id int` as its key what `via` needs, and returns its entry for the config.
    pub fn prepare_polling(&self, table: &str, via: &str) -> String {
        let index = |column| format!("CREATE INDEX by_cursor ON dbo.{table} ({column})");
        let mut entry = format!("[[table]]\nname = 'dbo.{table}'\nvia = '{via}'\n");
        let statements = match via {
            "change-tracking" => vec![format!("ALTER TABLE dbo.{table} ENABLE CHANGE_TRACKING")],
            "rowversion" => vec![format!("ALTER TABLE dbo.{table} ADD rv rowversion"), index("rv")],
            "timestamp" | "window" | "lagged-window" => {
                entry += "cursor = ['at']\n";
                vec![index("at")]
            }
            "framed-log" => {
                if self.sql("SELECT 1 FROM sys.tables WHERE name = 'wakeline_logs'").is_empty() {
                    let script = include_str!("../../../sql/framed_log.sql");
                    script.split_terminator("\nGO\n").for_each(|batch| drop(self.sql(batch)));
                }
                vec![
                    format!("SELECT TOP (0) * INTO dbo.{table}_log FROM dbo.{table}"),
                    format!(
                        "ALTER TABLE dbo.{table}_log ADD operation char(1), frame_id bigint, log_id bigint IDENTITY"
                    ),
                    format!("CREATE INDEX by_frame ON dbo.{table}_log (frame_id, log_id)"),
                    format!("INSERT dbo.wakeline_logs (log_schema, log_table) VALUES ('dbo', '{table}_log')"),
                ]
            }
            _ => Vec::new(),
        };
        statements.iter().for_each(|sql| drop(self.sql(sql)));
        entry
    }

    /// Creates `table(id, v, at)`, and adds its entry with any `more` keys to the config.
    pub fn polled_table(&self, table: &str, via: &str, more: &str) -> Polled {
        self.sql(&format!(
            "CREATE TABLE dbo.{table} (id int PRIMARY KEY, v int, at datetime2 NOT NULL DEFAULT SYSDATETIME())"
        ));
        self.configure(&(self.prepare_polling(table, via) + more));
        Polled { table: table.into(), is_logged: via == "framed-log" }
    }

    pub fn stamp_frame(&self) {
        self.sql("EXEC dbo.wakeline_stamp_frame");
    }
}

/// Writes the statements of an application that keeps a table's timestamp and log.
pub struct Polled {
    pub table: String,
    is_logged: bool,
}

impl Polled {
    fn output(&self, rows: &str, operation: char) -> String {
        let into = format!("INTO dbo.{}_log (id, v, at, operation)", self.table);
        if self.is_logged {
            format!("OUTPUT {rows}.id, {rows}.v, {rows}.at, '{operation}' {into}")
        } else {
            String::new()
        }
    }

    /// `rows` gives `id` and `v`.
    pub fn insert(&self, rows: &str) -> String {
        format!("INSERT dbo.{} (id, v) {} {rows};", self.table, self.output("inserted", 'I'))
    }

    pub fn update(&self, v: &str, condition: &str) -> String {
        let output = self.output("inserted", 'U');
        format!("UPDATE dbo.{} SET v = {v}, at = SYSDATETIME() {output} WHERE {condition};", self.table)
    }

    pub fn delete(&self, condition: &str) -> String {
        format!("DELETE dbo.{} {} WHERE {condition};", self.table, self.output("deleted", 'D'))
    }

    pub fn rows(&self, world: &World) -> Vec<String> {
        world.rows(&format!("SELECT id, v FROM dbo.{}", self.table))
    }
}
