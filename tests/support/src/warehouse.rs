//! A warehouse of any kind, as an analyst uses it.

use std::path::{Path, PathBuf};

use duckdb::{AccessMode, Config, Connection};

use crate::{ClickHouse, Client, Kafka, Postgres, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    DuckDb,
    SqlServer,
    SqlServerWithoutMerge,
    Postgres,
    ClickHouse,
    Kafka,
}

impl Kind {
    pub fn further(name: &str) -> Self {
        [Self::ClickHouse, Self::Kafka].into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name)).unwrap()
    }

    pub fn is_sql_server(self) -> bool {
        matches!(self, Self::SqlServer | Self::SqlServerWithoutMerge)
    }

    /// These give statements for a table in `dbo`.
    pub fn rename_table(self, table: &str, name: &str) -> String {
        match self.is_sql_server() {
            true => format!("EXEC sp_rename '{table}', '{name}'"),
            false => format!("ALTER TABLE {table} RENAME TO {name}"),
        }
    }

    pub fn copy_table(self, table: &str, copy: &str) -> String {
        match self.is_sql_server() {
            true => format!("SELECT * INTO {copy} FROM {table}"),
            false => format!("CREATE TABLE {copy} AS SELECT * FROM {table}"),
        }
    }

    pub fn comment_on(self, table: &str) -> String {
        let name = &table["dbo.".len()..];
        match self.is_sql_server() {
            true => format!(
                "EXEC sys.sp_addextendedproperty N'MS_Description', N'Ours', N'SCHEMA', N'dbo', N'TABLE', N'{name}'"
            ),
            false => format!("COMMENT ON TABLE {table} IS 'Ours'"),
        }
    }
}

pub enum Warehouse {
    DuckDb(PathBuf),
    Postgres(Box<Postgres>),
    ClickHouse(ClickHouse),
    Kafka(Kafka),
    SqlServer { database: String, client: Box<Client> },
}

impl Warehouse {
    /// Also returns its section of the config.
    pub fn create(kind: Kind, server: &Server, folder: &Path) -> (Self, String) {
        if kind == Kind::DuckDb {
            return (Self::DuckDb(folder.join("warehouse.duckdb")), String::new());
        }
        if kind == Kind::ClickHouse {
            let server = ClickHouse::start();
            let section = server.section();
            return (Self::ClickHouse(server), section);
        }
        if kind == Kind::Kafka {
            let kafka = Kafka::start();
            let section = kafka.section();
            return (Self::Kafka(kafka), section);
        }
        if kind == Kind::Postgres {
            let postgres = Box::new(Postgres::create());
            let section = postgres.section(folder);
            return (Self::Postgres(postgres), section);
        }
        // Unlike the source's, and blind to case and accents, so that nothing works by sharing a collation.
        let database = server.create_database("Warehouse", "Latin1_General_CI_AI");
        server.connect("master").execute(&format!("ALTER DATABASE [{database}] SET ALLOW_SNAPSHOT_ISOLATION ON"));
        let section = format!(
            "[target]\nkind = 'sqlserver'\nconnection = '{}'\npassword_env = 'TEST_PASSWORD'\n{}",
            server.connection_string(&database),
            if kind == Kind::SqlServerWithoutMerge { "apply = 'update-insert'\n" } else { "" }
        );
        (Self::SqlServer { client: Box::new(server.connect(&database)), database }, section)
    }

    /// Each row as its values with `|` between them, sorted. Names in double quotes work in every kind.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        match self {
            Self::SqlServer { client, .. } => client.try_execute(sql),
            Self::Postgres(postgres) => postgres.try_execute(sql),
            Self::ClickHouse(server) => server.try_execute(sql),
            Self::Kafka(kafka) => duckdb_rows(&kafka.replay(), sql).map_err(|error| error.to_string()),
            Self::DuckDb(path) => {
                let config = Config::default().access_mode(AccessMode::ReadOnly).and_then(|it| it.threads(1)).unwrap();
                Connection::open_with_flags(path, config)
                    .and_then(|it| duckdb_rows(&it, sql))
                    .map_err(|error| error.to_string())
            }
        }
    }

    pub fn try_execute(&self, sql: &str) -> Result<(), String> {
        let with_schema = format!("CREATE SCHEMA IF NOT EXISTS dbo; {sql}");
        match self {
            Self::Postgres(postgres) => postgres.try_execute(&with_schema).map(drop),
            Self::SqlServer { client, .. } => client.try_execute(sql).map(drop),
            Self::ClickHouse(server) => server.try_execute(sql).map(drop),
            Self::Kafka(_) => Err("Kafka runs no SQL".into()),
            Self::DuckDb(path) => {
                (Config::default().threads(1).and_then(|config| Connection::open_with_flags(path, config)))
                    .and_then(|connection| connection.execute_batch(&with_schema))
                    .map_err(|error| error.to_string())
            }
        }
    }

    /// Changes rows behind the product's back. In ClickHouse the table is a view, and the rows are beneath it.
    #[track_caller]
    pub fn update(&self, table: &str, assignment: &str, condition: &str) {
        if !matches!(self, Self::ClickHouse(_)) {
            return self.execute(&format!("UPDATE {table} SET {assignment} WHERE {condition}"));
        }
        let (schema, name) = table.split_once('.').unwrap();
        let storage = self.try_rows(&format!("SHOW TABLES FROM {schema} LIKE '_wl_rows_{name}_%'")).unwrap().remove(0);
        self.execute(&format!(
            "ALTER TABLE {schema}.{storage} UPDATE {assignment} WHERE {condition} SETTINGS mutations_sync = 2"
        ));
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        if let Err(error) = self.try_execute(sql) {
            panic!("{error}\nin: {sql}");
        }
    }
}

fn duckdb_rows(connection: &Connection, sql: &str) -> duckdb::Result<Vec<String>> {
    let mut statement = connection.prepare(&format!("SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ({sql})"))?;
    let rows = statement.query_map([], |row| {
        let cell = |index| Ok(row.get::<_, Option<String>>(index)?.unwrap_or("NULL".into()));
        Ok((0..row.as_ref().column_count()).map(cell).collect::<duckdb::Result<Vec<_>>>()?.join("|"))
    });
    let mut rows = rows?.collect::<duckdb::Result<Vec<_>>>()?;
    rows.sort();
    Ok(rows)
}
