//! A SQL Server: the real one that `WAKELINE_TEST_MSSQL` names, or else a stand-in of the caller's own.

use std::{
    env,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use tempfile::TempDir;

use crate::{Client, binary};

/// Of every server that the tests start.
pub(crate) const PASSWORD: &str = "S3cret-of-the-tests";

pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    /// On a real server, where they must be dropped again.
    databases: Mutex<Vec<String>>,
    standin: Option<(Child, TempDir)>,
}

impl Server {
    pub fn start() -> Self {
        env::var("WAKELINE_TEST_MSSQL").map_or_else(|_| Self::standin(&[]), |connection| Self::real(&connection))
    }

    fn real(connection: &str) -> Self {
        let setting = |names: &[&str]| {
            let mut pairs = connection.split(';').filter_map(|pair| pair.split_once('='));
            let value = pairs.find(|(name, _)| names.contains(&name.trim().to_lowercase().as_str()));
            value.unwrap_or_else(|| panic!("WAKELINE_TEST_MSSQL has no {}", names[0])).1.trim().to_owned()
        };
        let address = setting(&["server", "data source"]);
        let (host, port) = address.trim_start_matches("tcp:").split_once(',').unwrap_or((&address, "1433"));
        let (user, password) = (setting(&["user id", "uid"]), setting(&["password", "pwd"]));
        Self {
            host: host.into(),
            port: port.parse().unwrap(),
            user,
            password,
            databases: Mutex::default(),
            standin: None,
        }
    }

    /// For what only a stand-in can be asked: its certificate, or to be an old version.
    pub fn standin(arguments: &[&str]) -> Self {
        Self::standin_in_zone(arguments, None)
    }

    /// The zone is a POSIX `TZ` rule.
    pub fn standin_in_zone(arguments: &[&str], zone: Option<&str>) -> Self {
        let (folder, password) = (tempfile::tempdir().unwrap(), PASSWORD.to_owned());
        let mut command = Command::new(binary("standin"));
        command.args(["--port", "0", "--password", &password, "--exit-with-stdin"]).args(arguments);
        command.envs(zone.map(|zone| ("TZ", zone)));
        command.arg("--cert-out").arg(folder.path().join("certificate.pem"));
        command
            .args(env::var_os("WAKELINE_TEST_SQL_LOG").iter().flat_map(|log| ["--log-sql".as_ref(), log.as_os_str()]));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let port = line.trim().rsplit(':').next().unwrap().parse().expect("the stand-in says where it listens");
        let (host, user) = ("127.0.0.1".into(), "sa".into());
        Self { host, port, user, password, databases: Mutex::default(), standin: Some((child, folder)) }
    }

    pub fn certificate(&self) -> PathBuf {
        self.standin.as_ref().expect("a stand-in").1.path().join("certificate.pem")
    }

    pub fn connect(&self, database: &str) -> Client {
        self.connect_as(&self.user, database)
    }

    pub fn connect_as(&self, login: &str, database: &str) -> Client {
        Client::connect(self, login, database)
    }

    /// A name that nobody else uses on this server.
    pub fn unique(&self, stem: &str) -> String {
        if self.standin.is_some() { stem.to_owned() } else { format!("{stem}_{:08x}", fastrand::u32(..)) }
    }

    pub fn create_database(&self, stem: &str, collation: &str) -> String {
        let name = self.unique(stem);
        self.connect("master").execute(&format!("CREATE DATABASE [{name}] COLLATE {collation}"));
        self.databases.lock().unwrap().push(name.clone());
        name
    }

    /// Without the password.
    pub fn connection_string(&self, database: &str) -> String {
        format!(
            "Server={},{};Database={database};User Id={};TrustServerCertificate=True",
            self.host, self.port, self.user
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.standin {
            let _ = child.kill();
            let _ = child.wait();
            return;
        }
        for name in self.databases.lock().unwrap().iter() {
            let sql =
                format!("ALTER DATABASE [{name}] SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE [{name}]");
            let _ = self.connect("master").try_execute(&sql);
        }
    }
}
