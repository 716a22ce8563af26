//! Waiting until capture has delivered every change that a scan could have seen.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    error::{Error, Result},
    source::{Barrier, Source},
};

/// How long capture may show no sign of life: two scans of Azure SQL Database, which has the slowest.
const QUIET_SCANS: Duration = Duration::from_secs(45);
/// Without a view of the scans, the only sign is the commit that an idle database gets every five minutes.
const QUIET_COMMITS: Duration = Duration::from_secs(330);
/// How long to wait for capture that is alive, but works through a backlog.
const LONGEST: Duration = Duration::from_secs(900);

pub struct BarrierWait {
    /// Overrides how long capture may be quiet.
    pub patience: Option<Duration>,
    /// Once capture has been given up on, further tables get no wait of their own.
    pub has_given_up: bool,
}

impl BarrierWait {
    /// Afterwards, the head of any survey covers all that was committed before the call.
    pub async fn pass_now(&mut self, source: &dyn Source) -> Result<()> {
        let mark = source.mark().await?;
        let started = Instant::now();
        let (mut last_pulse, mut last_sign) = (None, started);
        while let Some(Barrier::Pending { pulse, sees_scans }) = source.barriers(&[mark]).await?.pop() {
            if last_pulse.replace(pulse) != Some(pulse) {
                last_sign = Instant::now();
            }
            let quiet = self.patience.unwrap_or(if sees_scans { QUIET_SCANS } else { QUIET_COMMITS });
            if self.has_given_up || last_sign.elapsed() > quiet || started.elapsed() > LONGEST.max(quiet) {
                self.has_given_up = true;
                return Err(Error::refused(
                    "some rows differ, but capture has stopped or lags far behind, so they may be changes on their way",
                ));
            }
            sleep((started.elapsed() / 2).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        }
        Ok(())
    }
}
