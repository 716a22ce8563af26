//! A capped set of connections to the source.

use std::{sync::Mutex, time::Duration};

use bb8::{ManageConnection, PooledConnection};

use super::{Connection, Role};
use crate::{
    config::ServerSettings,
    error::{Error, Result},
};

/// Yields to the application in a deadlock, and never queues behind its locks for long.
const SESSION: &str = "SET NOCOUNT ON; SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT 120000; SET TEXTSIZE 2147483647; \
                       SET TRANSACTION ISOLATION LEVEL READ COMMITTED;";

pub struct Manager {
    settings: ServerSettings,
}

/// A failed login is handed to the caller as a connection that is already broken. Left to itself, bb8 would keep the
/// caller waiting, and report only a timeout.
impl ManageConnection for Manager {
    type Connection = Result<Connection>;
    type Error = Error;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok(async {
            let mut connection = Connection::open(&self.settings, Role::Source).await?;
            connection.query(SESSION, &[]).await?;
            Ok(connection)
        }
        .await)
    }

    async fn is_valid(&self, _: &mut Self::Connection) -> Result<()> {
        Ok(())
    }

    fn has_broken(&self, connection: &mut Self::Connection) -> bool {
        !connection.as_ref().is_ok_and(Connection::is_usable)
    }
}

pub struct Lease(PooledConnection<'static, Manager>);

impl Lease {
    pub fn connection(&mut self) -> Result<&mut Connection> {
        self.0.as_mut().map_err(|error| error.clone())
    }
}

pub struct Pool {
    settings: ServerSettings,
    size: u32,
    current: Mutex<Option<bb8::Pool<Manager>>>,
}

impl Pool {
    pub fn new(settings: ServerSettings, size: usize) -> Self {
        Self { settings, size: size as u32, current: Mutex::default() }
    }

    pub async fn lease(&self) -> Result<Lease> {
        let pool = self.current.lock().expect("no panic while locked").get_or_insert_with(|| self.build()).clone();
        pool.get_owned().await.map(Lease).map_err(|_| Error::passing("source: no connection became free"))
    }

    /// Drops the idle connections. When one has broken, the others most likely have too.
    pub fn reset(&self) {
        *self.current.lock().expect("no panic while locked") = None;
    }

    fn build(&self) -> bb8::Pool<Manager> {
        bb8::Pool::builder()
            .max_size(self.size)
            .test_on_check_out(false)
            .connection_timeout(Duration::from_secs(24 * 3600))
            .build_unchecked(Manager { settings: self.settings.clone() })
    }
}
