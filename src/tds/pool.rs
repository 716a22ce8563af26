//! A capped set of connections to the source: one for questions, and the others for streams of rows.

use std::{
    convert::Infallible,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bb8::{ManageConnection, PooledConnection};

use super::{Connection, Decoder, Parameter, Role, fast::FastConnection};
use crate::{
    config::ServerSettings,
    error::{Error, Result},
    spool::Sink,
};

/// Yields to the application in a deadlock, and never queues behind its locks for long.
const SESSION: &str = "SET NOCOUNT ON; SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT 120000; SET TEXTSIZE 2147483647; \
                       SET TRANSACTION ISOLATION LEVEL READ COMMITTED;";

/// Room for one connection. Whoever leases it logs in, and so sees the error; bb8 would report only a timeout.
enum Slot {
    Empty,
    Plain(Box<Connection>),
    Fast(FastConnection),
}

struct Manager;

impl ManageConnection for Manager {
    type Connection = Slot;
    type Error = Infallible;

    async fn connect(&self) -> Result<Slot, Infallible> {
        Ok(Slot::Empty)
    }

    async fn is_valid(&self, _: &mut Slot) -> Result<(), Infallible> {
        Ok(())
    }

    /// Only the connection is given up, and the slot stays.
    fn has_broken(&self, slot: &mut Slot) -> bool {
        if matches!(slot, Slot::Plain(it) if !it.is_usable()) || matches!(slot, Slot::Fast(it) if it.busy) {
            *slot = Slot::Empty;
        }
        false
    }
}

pub struct Lease<'a> {
    slot: PooledConnection<'static, Manager>,
    settings: &'a ServerSettings,
    is_in_snapshot: bool,
}

impl Drop for Lease<'_> {
    /// Nobody else must inherit the transaction.
    fn drop(&mut self) {
        if self.is_in_snapshot {
            *self.slot = Slot::Empty;
        }
    }
}

impl Lease<'_> {
    pub async fn connection(&mut self) -> Result<&mut Connection> {
        if !matches!(*self.slot, Slot::Plain(_)) {
            *self.slot = Slot::Empty;
            let mut connection = Connection::open(self.settings, Role::Source).await?;
            connection.query(SESSION, &[]).await?;
            *self.slot = Slot::Plain(Box::new(connection));
        }
        let Slot::Plain(connection) = &mut *self.slot else { unreachable!("it was just put there") };
        Ok(connection)
    }

    pub async fn stream(
        &mut self,
        sql: &str,
        parameters: &[Parameter],
        decoder: &mut Decoder,
        sink: Sink<'_>,
    ) -> Result<()> {
        match &mut *self.slot {
            Slot::Fast(connection) => connection.stream(sql, parameters, decoder, sink).await,
            _ => self.connection().await?.stream(sql, parameters, decoder, sink).await,
        }
    }

    /// The moment that it sees is that of its first stream.
    pub async fn begin_snapshot(&mut self) -> Result<()> {
        self.is_in_snapshot = true;
        self.execute("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION;").await
    }

    pub async fn end_snapshot(&mut self) -> Result<()> {
        self.execute("COMMIT TRANSACTION; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;").await?;
        self.is_in_snapshot = false;
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        match &mut *self.slot {
            Slot::Fast(connection) => connection.execute(sql).await,
            _ => self.connection().await?.query(sql, &[]).await.map(drop),
        }
    }
}

pub struct Pool {
    settings: ServerSettings,
    size: u32,
    /// For questions, and for streams.
    current: Mutex<Option<[bb8::Pool<Manager>; 2]>>,
    /// The fast driver speaks only the protocol of 2012 and later.
    pub is_recent_server: AtomicBool,
}

impl Pool {
    pub fn new(settings: ServerSettings, size: usize) -> Self {
        Self { settings, size: size as u32, current: Mutex::default(), is_recent_server: false.into() }
    }

    pub async fn lease(&self) -> Result<Lease<'_>> {
        self.lease_from(0).await
    }

    /// A connection for streams, of the driver that can fill all these decoders.
    pub async fn lease_for(&self, decoders: &[Decoder]) -> Result<Lease<'_>> {
        let mut lease = self.lease_from(usize::from(self.size > 1)).await?;
        let may_be_fast =
            self.size > 1 && self.is_recent_server.load(Relaxed) && decoders.iter().all(Decoder::has_a_cell_per_column);
        match *lease.slot {
            Slot::Empty if may_be_fast => {
                *lease.slot = FastConnection::open(&self.settings, SESSION).await.map_or(Slot::Empty, Slot::Fast);
            }
            Slot::Fast(_) if !may_be_fast => *lease.slot = Slot::Empty,
            _ => {}
        }
        Ok(lease)
    }

    /// Drops the idle connections. When one has broken, the others most likely have too.
    pub fn reset(&self) {
        *self.current.lock().expect("no panic while locked") = None;
    }

    async fn lease_from(&self, which: usize) -> Result<Lease<'_>> {
        let build = |size: u32| {
            let pool = bb8::Pool::builder()
                .max_size(size.max(1))
                .test_on_check_out(false)
                .queue_strategy(bb8::QueueStrategy::Lifo);
            pool.connection_timeout(Duration::from_secs(24 * 3600)).build_unchecked(Manager)
        };
        let pool =
            self.current.lock().expect("no panic while locked").get_or_insert_with(|| [1, self.size - 1].map(build))
                [which]
                .clone();
        let slot = pool.get_owned().await.map_err(|_| Error::passing("source: no connection became free"))?;
        Ok(Lease { slot, settings: &self.settings, is_in_snapshot: false })
    }
}
