//! A source database, a warehouse, and the config that joins them.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use tempfile::TempDir;

use crate::{ClickHouse, Client, Kafka, Kind, Postgres, Proxy, Run, Running, Server, Warehouse, binary, wait_until};

pub struct World {
    pub kind: Kind,
    pub source: Arc<Client>,
    pub warehouse: Warehouse,
    pub database: String,
    pub folder: TempDir,
    /// `[source]`, and all that follows it.
    config: Mutex<[String; 2]>,
    pub server: Arc<Server>,
}

impl World {
    pub fn new(kind: Kind) -> Self {
        Self::on(Server::start(), kind, "SQL_Latin1_General_CP1_CI_AS")
    }

    pub fn on(server: Server, kind: Kind, collation: &str) -> Self {
        let world = Self::without_cdc(server, kind, collation);
        set_up_cdc(&world.source, "EXEC sys.sp_cdc_enable_db");
        world
    }

    pub fn without_cdc(server: Server, kind: Kind, collation: &str) -> Self {
        let (database, folder) = (server.create_database("Shop", collation), tempfile::tempdir().unwrap());
        let source = Arc::new(server.connect(&database));
        let (warehouse, target) = Warehouse::create(kind, &server, folder.path());
        let section = format!(
            "[source]\nconnection = '{}'\npassword_env = 'TEST_PASSWORD'\n",
            server.connection_string(&database)
        );
        Self {
            kind,
            source,
            warehouse,
            database,
            folder,
            config: Mutex::new([section, target]),
            server: Arc::new(server),
        }
    }

    /// A world with `dbo.Orders(id, v)` and `dbo.Other(id, v)`, of three rows each.
    pub fn with_two_tables(kind: Kind) -> Self {
        let world = Self::new(kind);
        for table in ["dbo.Orders", "dbo.Other"] {
            world.table(table, "id int PRIMARY KEY, v varchar(20)");
            world.sql(&format!("INSERT {table} VALUES (1, 'a'), (2, 'b'), (3, 'c')"));
        }
        world
    }

    /// By an empty one of its kind.
    pub fn replace_warehouse(&mut self) {
        if let Warehouse::SqlServer { database, client } = &mut self.warehouse {
            let name = self.server.create_database("Moved", "Latin1_General_CI_AI");
            let old = std::mem::replace(database, name.clone());
            **client = self.server.connect(&name);
            return self.edit(&old, &name);
        }
        self.move_to(Postgres::create());
    }

    /// Replaces the warehouse, and all that follows `[source]`.
    pub fn move_to(&mut self, postgres: Postgres) {
        self.config.lock().unwrap()[1] = postgres.section(self.folder.path());
        (self.kind, self.warehouse) = (Kind::Postgres, Warehouse::Postgres(Box::new(postgres)));
    }

    pub fn move_to_clickhouse(&mut self, server: ClickHouse) {
        self.config.lock().unwrap()[1] = server.section();
        (self.kind, self.warehouse) = (Kind::ClickHouse, Warehouse::ClickHouse(server));
    }

    pub fn move_to_kafka(&mut self, kafka: Kafka) {
        self.config.lock().unwrap()[1] = kafka.section();
        (self.kind, self.warehouse) = (Kind::Kafka, Warehouse::Kafka(kafka));
    }

    pub fn kafka(&self) -> &Kafka {
        let Warehouse::Kafka(kafka) = &self.warehouse else { panic!("the target is not Kafka") };
        kafka
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.source.execute(sql)
    }

    /// Creates a table with CDC.
    #[track_caller]
    pub fn table(&self, name: &str, columns: &str) {
        self.sql(&format!("CREATE TABLE {name} ({columns})"));
        self.track(name, "");
    }

    /// Enables CDC, with any further arguments.
    #[track_caller]
    pub fn track(&self, name: &str, arguments: &str) {
        self.call_for(name, "sp_cdc_enable_table", &format!("@role_name = NULL{arguments}"));
    }

    #[track_caller]
    pub fn untrack(&self, name: &str, instance: &str) {
        self.call_for(name, "sp_cdc_disable_table", &format!("@capture_instance = N'{instance}'"));
    }

    #[track_caller]
    fn call_for(&self, name: &str, procedure: &str, arguments: &str) {
        let id = format!("OBJECT_ID(N'{}')", name.replace('\'', "''"));
        set_up_cdc(
            &self.source,
            &format!(
                "DECLARE @schema sysname = OBJECT_SCHEMA_NAME({id}), @table sysname = OBJECT_NAME({id}); \
             EXEC sys.{procedure} @source_schema = @schema, @source_name = @table, {arguments}"
            ),
        );
    }

    pub fn stop_capture(&self) {
        self.source.wait_for_capture();
        self.sql("EXEC sys.sp_cdc_stop_job @job_type = N'capture'");
    }

    pub fn start_capture(&self) {
        wait_until("the capture job starts", || {
            self.source.try_execute("EXEC sys.sp_cdc_start_job @job_type = N'capture'").is_ok()
        });
    }

    /// The statement that removes all but the newest of an instance's changes.
    pub fn cleanup(instance: &str) -> String {
        Self::cleanup_below(instance, "sys.fn_cdc_get_max_lsn()")
    }

    /// For a cleanup that must take nothing unread: the maximum LSN moves on even in an idle database.
    pub fn cleanup_below(instance: &str, lsn: &str) -> String {
        format!(
            "DECLARE @mark binary(10) = {lsn}; \
             EXEC sys.sp_cdc_cleanup_change_table @capture_instance = N'{instance}', @low_water_mark = @mark"
        )
    }

    /// Runs `between` after a backup, and then restores it.
    pub fn undo_by_restore(&mut self, between: impl FnOnce(&Self)) {
        let (name, master) = (self.database.clone(), self.server.connect("master"));
        master.execute(&format!("BACKUP DATABASE [{name}] TO DISK = N'{name}.bak' WITH INIT"));
        between(self);
        // The job could take the single user's place.
        self.stop_capture();
        master.execute(&format!("ALTER DATABASE [{name}] SET SINGLE_USER WITH ROLLBACK IMMEDIATE"));
        master.execute(&format!("RESTORE DATABASE [{name}] FROM DISK = N'{name}.bak' WITH REPLACE, KEEP_CDC"));
        master.execute(&format!("ALTER DATABASE [{name}] SET MULTI_USER"));
        self.source = Arc::new(self.server.connect(&name));
        // The job may have outlived the restore.
        let _ = self.source.try_execute("EXEC sys.sp_cdc_start_job @job_type = N'capture'");
    }

    /// Makes Wakeline log in to the source with nothing but SELECT on these tables. Returns the login.
    pub fn use_least_privilege(&self, tables: &[&str]) -> String {
        let login = self.server.unique("reader");
        self.sql(&format!("CREATE LOGIN {login} WITH PASSWORD = N'{}'", self.server.password));
        self.sql(&format!("CREATE USER {login} FOR LOGIN {login}"));
        tables.iter().for_each(|table| drop(self.sql(&format!("GRANT SELECT ON {table} TO {login}"))));
        self.edit_source(&format!("User Id={}", self.server.user), &format!("User Id={login}"));
        login
    }

    /// Adds keys to `[source]`.
    pub fn set(&self, keys: &str) {
        self.config.lock().unwrap()[0] += &format!("{keys}\n");
    }

    /// Adds to the end of the config.
    pub fn configure(&self, text: &str) {
        self.config.lock().unwrap()[1] += &format!("{text}\n");
    }

    pub fn edit_source(&self, old: &str, new: &str) {
        self.edit_part(0, old, new);
    }

    /// Edits what follows `[source]`.
    pub fn edit(&self, old: &str, new: &str) {
        self.edit_part(1, old, new);
    }

    fn edit_part(&self, part: usize, old: &str, new: &str) {
        let text = &mut self.config.lock().unwrap()[part];
        assert!(text.contains(old), "no {old} in {text}");
        *text = text.replace(old, new);
    }

    pub fn proxy_source(&self) -> Proxy {
        self.proxy(0)
    }

    pub fn proxy_target(&self) -> Proxy {
        let (host, port) = match &self.warehouse {
            Warehouse::Postgres(postgres) => (postgres.host.as_str(), postgres.port),
            Warehouse::ClickHouse(server) => {
                let (host, port) = server.url["http://".len()..].split_once(':').unwrap();
                (host, port.parse().unwrap())
            }
            _ => return self.proxy(1),
        };
        let proxy = Proxy::to(host, port);
        self.edit(&format!("@{host}:{port}"), &format!("@127.0.0.1:{}", proxy.port));
        proxy
    }

    fn proxy(&self, part: usize) -> Proxy {
        let Server { host, port, .. } = &*self.server;
        let proxy = Proxy::to(host, *port);
        self.edit_part(
            part,
            &format!("Server={host},{port}"),
            &format!("Encrypt=False;Server=127.0.0.1,{}", proxy.port),
        );
        proxy
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config(&self) -> String {
        self.config.lock().unwrap().join("\n")
    }

    /// The binary, in the folder of the config.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let (path, config) = (self.path("wakeline.toml"), self.config());
        if fs::read_to_string(&path).ok().as_ref() != Some(&config) {
            fs::write(path, config).unwrap();
        }
        let mut command = Command::new(binary("wakeline"));
        command.args(arguments).current_dir(self.folder.path()).env("TEST_PASSWORD", &self.server.password);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    /// No run may ever show the password.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Run {
        self.start(arguments).finish().never_says(&self.server.password)
    }

    /// Syncs all that has been committed, and expects this exit code.
    #[track_caller]
    pub fn sync_exits(&self, code: i32) -> Run {
        self.source.wait_for_capture();
        self.run(&["sync", "--json"]).exits(code)
    }

    #[track_caller]
    pub fn sync(&self) -> Run {
        self.sync_exits(0)
    }

    /// From the warehouse: each row as its values with `|` between them, sorted.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self.warehouse.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }
}

/// On a real server these procedures deadlock with each other in msdb.
#[track_caller]
fn set_up_cdc(client: &Client, sql: &str) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    client.execute(sql);
}
