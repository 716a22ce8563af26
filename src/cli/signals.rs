//! Stopping on Ctrl-C, SIGTERM and their counterparts on Windows.
//!
//! Rows and positions commit together, so work can be dropped at any point: the warehouse rolls back what was open.

use std::{io, process, time::Duration};

use tokio::sync::oneshot;

use super::Ending;
use crate::error::{Error, Result};

/// DuckDB's statements cannot be dropped half-way; this is how long one is waited for.
const GRACE: Duration = Duration::from_secs(5);

/// Without an ending for `when_stopped`, being stopped is a failure.
pub async fn until_stopped(work: impl Future<Output = Result<Ending>>, when_stopped: Option<Ending>) -> Result<Ending> {
    let stop = listen().map_err(|error| Error::failed(format!("cannot listen for signals: {error}")))?;
    let (tell, told) = oneshot::channel();
    tokio::spawn(async move {
        stop.await;
        let _ = tell.send(());
        tokio::time::sleep(GRACE).await;
        tracing::error!("{}", stopped());
        process::exit(when_stopped.map_or(1, |ending| ending as i32));
    });
    tokio::select! {
        result = work => result,
        _ = told => when_stopped.ok_or_else(stopped),
    }
}

fn stopped() -> Error {
    Error::failed("stopped on request; what was committed stays, and the next run goes on from there")
}

#[cfg(unix)]
fn listen() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(windows)]
fn listen() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_shutdown};
    let (mut interrupt, mut break_key, mut shutdown) = (ctrl_c()?, ctrl_break()?, ctrl_shutdown()?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = break_key.recv() => {}, _ = shutdown.recv() => {} }
    })
}
