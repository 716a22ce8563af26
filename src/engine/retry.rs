//! Back-off after a fault that is likely to pass.

use std::time::Duration;

use crate::error::{Error, Kind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// About half a minute in all: enough for a failover, and well within the time to the next scheduled run.
const RETRIES: u32 = 7;
/// A server that has not answered yet is more often misnamed than away.
const RETRIES_BEFORE_CONTACT: u32 = 2;

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    has_contact: bool,
}

impl Backoff {
    pub fn note_contact(&mut self) {
        self.has_contact = true;
    }

    pub fn note_progress(&mut self) {
        *self = Self { failures: 0, has_contact: true };
    }

    /// Pauses before another attempt, or gives the error back.
    pub async fn pause_after(&mut self, error: Error) -> Result<()> {
        let limit = if self.has_contact { RETRIES } else { RETRIES_BEFORE_CONTACT };
        // The server may take a moment to see that the connection which held our own lock is dead.
        let may_pass = error.kind == Kind::Passing || (error.kind == Kind::Locked && self.failures > 0);
        if !may_pass || self.failures >= limit {
            return Err(error);
        }
        let pause = FIRST_PAUSE * 2_u32.pow(self.failures);
        self.failures += 1;
        if self.has_contact {
            tracing::warn!("{}; trying again in {pause:?}", error.message);
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }
}
