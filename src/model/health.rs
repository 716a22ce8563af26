//! The state of capture on the source. `None` is "unknown", never "fine".

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::Lsn;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// When this was read, by our clock and by the source's. The other times are on the source's.
    pub seen: DateTime<Utc>,
    pub now: NaiveDateTime,
    pub version: String,
    pub engine_edition: i32,
    pub is_rds: bool,
    pub is_owner: bool,
    pub user: String,
    pub cdc_enabled: bool,
    /// When a table with CDC was last enabled or altered.
    pub last_table_change: Option<NaiveDateTime>,
    pub agent_running: Option<bool>,
    pub head: Option<Lsn>,
    pub head_time: Option<NaiveDateTime>,
    pub last_scan: Option<NaiveDateTime>,
    pub scan_is_empty: Option<bool>,
    /// In the last scan; `None` if the login cannot see the scans.
    pub scan_errors: Option<i32>,
    pub capture_error: Option<String>,
    pub capture_error_number: Option<u32>,
    pub latency_seconds: Option<i64>,
    /// `max text repl size`; -1 is none.
    pub text_limit: Option<i64>,
    pub log_bytes: Option<u64>,
    /// The log cannot be reused until capture has read it.
    pub log_pinned: bool,
    pub retention_minutes: Option<i64>,
}

impl Health {
    /// Azure SQL Database runs capture by itself.
    pub fn needs_agent(&self) -> bool {
        self.engine_edition != 5
    }

    /// Express edition has none, and Standard only from 2016 SP1 on.
    pub fn has_cdc(&self) -> bool {
        let version: Vec<u32> = self.version.split('.').filter_map(|part| part.parse().ok()).collect();
        self.cdc_enabled || (self.engine_edition != 4 && (self.engine_edition != 2 || version[..] >= [13, 0, 4001][..]))
    }

    /// The source's clock at another moment.
    pub fn clock_at(&self, moment: DateTime<Utc>) -> NaiveDateTime {
        self.now + (moment - self.seen)
    }

    /// How long ago capture last showed that it works; `None` if it never has.
    pub fn silence(&self) -> Option<TimeDelta> {
        self.head_time.max(self.last_scan).map(|time| self.now - time)
    }
}
