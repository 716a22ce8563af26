//! A database in the PostgreSQL that `WAKELINE_TEST_POSTGRES` names, or else in a throw-away one of this process's own.

use std::{
    env, fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use tokio::runtime::Runtime;
use tokio_postgres::{Config, NoTls, SimpleQueryMessage, config::Host};

use crate::{server::PASSWORD, wait_until};

/// Runs the server until standard input closes, as it does however this process ends, and then cleans up.
pub(crate) const SUPERVISE: &str = r#""$0" "$@" >log 2>&1 & read -r _; kill -QUIT $!; wait; rm -rf "$PWD""#;
const SETTINGS: &str = "listen_addresses=127.0.0.1 unix_socket_directories= max_connections=200 fsync=off \
    full_page_writes=off ssl=on ssl_cert_file=../certificate.pem ssl_key_file=../key.pem";

static OWN: LazyLock<Cluster> = LazyLock::new(Cluster::start);

struct Cluster {
    config: Config,
    folder: PathBuf,
    _supervisor: Child,
}

impl Cluster {
    fn start() -> Self {
        let (programs, folder) = (programs(), tempfile::tempdir().unwrap().keep());
        fs::write(folder.join("password"), PASSWORD).unwrap();
        let run = |program: &Path, arguments: &str| {
            let output = unprivileged(program, &folder).args(arguments.split(' ')).output();
            let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        run(&programs.join("initdb"), "-D data -U postgres --pwfile password -A scram-sha-256 -E UTF8 --locale C -N");
        run("openssl".as_ref(), crate::SELF_SIGNED);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = unprivileged("sh".as_ref(), &folder);
        command.args(["-c", SUPERVISE]).arg(programs.join("postgres")).args(["-D", "data", "-p", &port.to_string()]);
        command.args(SETTINGS.split(' ').flat_map(|setting| ["-c", setting]));
        let supervisor = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut config = Config::new();
        config.host("127.0.0.1").port(port).user("postgres").password(PASSWORD).dbname("postgres");
        wait_until(&format!("PostgreSQL has started in {}", folder.display()), || Connection::open(&config).is_ok());
        Self { config, folder, _supervisor: supervisor.unwrap() }
    }
}

/// The folder of `initdb` and `postgres`.
fn programs() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|it| it.path().join("bin"));
    env::split_paths(&path).chain(debian).find(|folder| folder.join("initdb").exists()).expect(
        "the tests need PostgreSQL: run `sudo apt-get install postgresql` or `brew install postgresql`, \
         or set WAKELINE_TEST_POSTGRES to the URL of a server",
    )
}

/// PostgreSQL refuses to run as root.
pub(crate) fn unprivileged(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder);
    #[cfg(unix)]
    {
        use std::os::unix::{
            fs::{MetadataExt, chown},
            process::CommandExt,
        };
        const NOBODY: u32 = 65_534;
        if fs::metadata(folder.join("password")).unwrap().uid() == 0 {
            chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        // Out of reach of Ctrl-C, so that it lives to clean up.
        command.process_group(0);
    }
    command
}

struct Connection {
    client: tokio_postgres::Client,
    runtime: Runtime,
}

impl Connection {
    fn open(config: &Config) -> Result<Self, tokio_postgres::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, transport) = runtime.block_on(config.connect(NoTls))?;
        runtime.spawn(transport);
        Ok(Self { client, runtime })
    }

    fn try_execute(&self, sql: &str) -> Result<Vec<String>, String> {
        let messages = self.runtime.block_on(self.client.simple_query(sql));
        let messages = messages.map_err(|error| error.as_db_error().map_or(error.to_string(), ToString::to_string))?;
        let row = |message: &SimpleQueryMessage| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        };
        let mut rows: Vec<_> = messages.iter().filter_map(row).collect();
        rows.sort();
        Ok(rows)
    }
}

pub struct Postgres {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub(crate) server: Config,
    connection: Connection,
}

impl Postgres {
    pub fn create() -> Self {
        match env::var("WAKELINE_TEST_POSTGRES") {
            Ok(url) => Self::create_in(url.parse().expect("WAKELINE_TEST_POSTGRES is a URL"), ""),
            Err(_) => Self::own(""),
        }
    }

    /// In the server whose certificate is known, with further options for `CREATE DATABASE`.
    pub fn own(options: &str) -> Self {
        Self::create_in(OWN.config.clone(), options)
    }

    /// Of this process's own server: for `localhost`, and its own issuer.
    pub fn certificate() -> PathBuf {
        OWN.folder.join("certificate.pem")
    }

    fn create_in(server: Config, options: &str) -> Self {
        let database = format!("warehouse_{:08x}", fastrand::u32(..));
        let create = format!("CREATE DATABASE {database} TEMPLATE template0 {options}");
        Connection::open(&server).unwrap().try_execute(&create).unwrap();
        let connection = Connection::open(server.clone().dbname(&database).options("-c TimeZone=UTC")).unwrap();
        let [Host::Tcp(host)] = server.get_hosts() else { panic!("the tests reach PostgreSQL by TCP") };
        let port = server.get_ports().first().copied().unwrap_or(5432);
        Self { host: host.clone(), port, database, server, connection }
    }

    /// Its section of a config in `folder`. In plain text, for the proxy.
    pub fn section(&self, folder: &Path) -> String {
        let Self { host, port, database, server, .. } = self;
        fs::write(folder.join("postgres-password"), server.get_password().unwrap_or_default()).unwrap();
        format!(
            "[target]\nkind = 'postgres'\nconnection = 'postgres://{}@{host}:{port}/{database}?sslmode=disable'\n\
             password_file = 'postgres-password'\n",
            server.get_user().unwrap_or("postgres")
        )
    }

    /// With the password, and without TLS.
    pub fn plain_url(&self) -> String {
        let password = String::from_utf8_lossy(self.server.get_password().unwrap_or_default());
        let user = self.server.get_user().unwrap_or("postgres");
        format!("postgres://{user}:{password}@{}:{}/{}", self.host, self.port, self.database)
    }

    /// psql, logged in to this database.
    pub fn psql(&self) -> Command {
        let mut command = self.client_program("psql");
        command.args(["-X", "-q", "-v", "ON_ERROR_STOP=1"]);
        command
    }

    /// One of PostgreSQL's own clients, logged in to this database.
    pub fn client_program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env("PGHOST", &self.host).env("PGPORT", self.port.to_string()).env("PGDATABASE", &self.database);
        command.env("PGUSER", self.server.get_user().unwrap_or("postgres")).env("PGSSLMODE", "disable");
        command.env("PGPASSWORD", &*String::from_utf8_lossy(self.server.get_password().unwrap_or_default()));
        command
    }

    /// Each row as its values with `|` between them, sorted.
    pub fn try_execute(&self, sql: &str) -> Result<Vec<String>, String> {
        self.connection.try_execute(sql)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Ok(connection) = Connection::open(&self.server) {
            let _ = connection.try_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.database));
        }
    }
}
