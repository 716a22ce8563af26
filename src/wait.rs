//! Saying what a wait is for. Each wait has its own limit.

use std::{fmt::Display, pin::pin, time::Duration};

use tokio::time::timeout;

/// For a wait that somebody else's lock causes. It is told of even under a scheduler.
pub async fn blocked_by<T>(what: impl Display, work: impl Future<Output = T>) -> T {
    telling(Duration::from_secs(2), work, || tracing::warn!("waiting for {what}")).await
}

/// For work that can take long with nothing wrong.
pub async fn busy_with<T>(what: impl Display, work: impl Future<Output = T>) -> T {
    telling(Duration::from_secs(5), work, || tracing::info!("waiting for {what}")).await
}

async fn telling<T>(after: Duration, work: impl Future<Output = T>, tell: impl FnOnce()) -> T {
    let mut work = pin!(work);
    if let Ok(result) = timeout(after, &mut work).await {
        return result;
    }
    tell();
    work.await
}
