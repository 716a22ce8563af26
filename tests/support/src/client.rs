//! A blocking connection to SQL Server.

use std::sync::Mutex;

use tiberius::{AuthMethod, ColumnData, Config};
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::{Server, wait_until};

pub struct Client {
    runtime: Runtime,
    driver: Mutex<tiberius::Client<Compat<TcpStream>>>,
}

impl Client {
    pub(crate) fn connect(server: &Server, login: &str, database: &str) -> Self {
        let mut config = Config::new();
        config.host(&server.host);
        config.port(server.port);
        config.database(database);
        config.authentication(AuthMethod::sql_server(login, &server.password));
        config.application_name("tests");
        config.trust_cert();
        config.command_timeout(None);
        config.handshake_timeout(None);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let driver = runtime.block_on(async {
            let socket = TcpStream::connect(config.get_addr()).await.unwrap();
            socket.set_nodelay(true).unwrap();
            tiberius::Client::connect(config, socket.compat_write()).await.unwrap()
        });
        Self { runtime, driver: Mutex::new(driver) }
    }

    /// Each row as its values with `|` between them, sorted.
    pub fn try_execute(&self, sql: &str) -> Result<Vec<String>, String> {
        let mut driver = self.driver.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let results = self.runtime.block_on(async { driver.simple_query(sql).await?.into_results().await });
        let row = |row: tiberius::Row| row.cells().map(|(_, cell)| text(cell)).collect::<Vec<_>>().join("|");
        let mut rows: Vec<_> = results.map_err(|error| error.to_string())?.into_iter().flatten().map(row).collect();
        rows.sort();
        Ok(rows)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) -> Vec<String> {
        match self.try_execute(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {}", sql.chars().take(2000).collect::<String>()),
        }
    }

    /// Returns once capture has delivered all that is committed: it has twice looked and found nothing.
    pub fn wait_for_capture(&self) {
        let sql = "SELECT TOP (1) session_id, empty_scan_count, tran_count FROM sys.dm_cdc_log_scan_sessions \
                   WHERE session_id > 0 AND scan_phase = N'Done' ORDER BY session_id DESC";
        // A real server has no capture job without a table.
        if self.execute("SELECT TOP (1) 1 FROM sys.tables WHERE is_tracked_by_cdc = 1").is_empty() {
            return;
        }
        let (mut last, mut scans) = (self.execute(sql), 0);
        wait_until("capture has caught up", || {
            let scan = self.execute(sql);
            scans += usize::from(scan != last);
            last = scan;
            scans >= 2 && last[0].ends_with("|0")
        });
    }
}

/// Other types must be converted to text by the query, so that the server says what they are.
fn text(cell: &ColumnData<'_>) -> String {
    let text = match cell {
        ColumnData::Bit(value) => value.map(|bit| bit.to_string()),
        ColumnData::U8(value) => value.map(|number| number.to_string()),
        ColumnData::I16(value) => value.map(|number| number.to_string()),
        ColumnData::I32(value) => value.map(|number| number.to_string()),
        ColumnData::I64(value) => value.map(|number| number.to_string()),
        ColumnData::Numeric(value) => value.map(|n| if n.scale() == 0 { n.value().to_string() } else { n.to_string() }),
        ColumnData::String(value) => value.as_ref().map(|text| text.to_string()),
        ColumnData::Guid(value) => value.map(|guid| guid.to_string()),
        other => Some(format!("{other:?}")),
    };
    text.unwrap_or("NULL".into())
}
