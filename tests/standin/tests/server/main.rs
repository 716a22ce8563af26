//! The stand-in through its binary and a client by others. Expected values are literals.

mod capture;
mod language;
mod transactions;
mod wire;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tiberius::{AuthMethod, ColumnData, Config, EncryptionLevel};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

struct Server {
    process: Child,
    port: u16,
}

struct Client(tiberius::Client<Compat<TcpStream>>);

impl Server {
    fn start(version: &str) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_standin"))
            .args(["--port", "0", "--password", "secret", "--exit-with-stdin", "--version", version])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, port: line.strip_prefix("listening on 127.0.0.1:").unwrap().parse().unwrap() }
    }

    /// A server with a database `shop`, and a client in it.
    async fn with_shop() -> (Self, Client) {
        let server = Self::start("2025");
        server.login("sa", "master", EncryptionLevel::Required).await.unwrap().run("CREATE DATABASE shop").await;
        let client = server.connect().await;
        (server, client)
    }

    async fn connect(&self) -> Client {
        self.login("sa", "shop", EncryptionLevel::Required).await.unwrap()
    }

    async fn login(&self, user: &str, database: &str, encryption: EncryptionLevel) -> tiberius::Result<Client> {
        let mut config = Config::new();
        config.authentication(AuthMethod::sql_server(user, "secret"));
        config.database(database);
        config.encryption(encryption);
        config.trust_cert();
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
        socket.set_nodelay(true)?;
        tiberius::Client::connect(config, socket.compat_write()).await.map(Client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        self.process.wait().unwrap();
    }
}

impl Client {
    /// Values separated by commas and rows by semicolons, or the error's number.
    async fn attempt(&mut self, sql: &str) -> Result<String, u32> {
        let results = async { self.0.simple_query(sql).await?.into_results().await }.await;
        let rows = results.map_err(|error| error.code().unwrap_or_else(|| panic!("{error}")))?.into_iter().flatten();
        Ok(rows.map(|row| row.into_iter().map(show).collect::<Vec<_>>().join(",")).collect::<Vec<_>>().join(";"))
    }

    async fn run(&mut self, sql: &str) -> String {
        self.attempt(sql).await.unwrap_or_else(|number| panic!("error {number} from {sql}"))
    }

    async fn expect(&mut self, cases: &[(&str, Result<&str, u32>)]) {
        for (sql, expected) in cases {
            assert_eq!(self.attempt(sql).await, expected.map(String::from), "{sql}");
        }
    }
}

fn show(value: ColumnData) -> String {
    let shown = match value {
        ColumnData::U8(number) => number.map(|number| number.to_string()),
        ColumnData::I16(number) => number.map(|number| number.to_string()),
        ColumnData::I32(number) => number.map(|number| number.to_string()),
        ColumnData::I64(number) => number.map(|number| number.to_string()),
        ColumnData::Bit(flag) => flag.map(|flag| u8::from(flag).to_string()),
        ColumnData::String(text) => text.map(String::from),
        ColumnData::Binary(bytes) => bytes.map(|bytes| bytes.iter().map(|byte| format!("{byte:02X}")).collect()),
        other => panic!("cast {other:?} to text"),
    };
    shown.unwrap_or("NULL".into())
}
