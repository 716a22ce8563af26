//! Proof that capture has passed a moment.
//!
//! Capture reads the log in order. So it has passed a mark once it has delivered a commit made after the mark, or
//! once a scan that began after the mark has found nothing more to deliver.

use chrono::NaiveDateTime;
use serde::Deserialize;

use super::{Barrier, SqlServerSource};
use crate::{
    error::{Error, Result},
    model::Mark,
};

#[derive(Deserialize)]
pub struct Progress {
    now: NaiveDateTime,
    head_time: Option<NaiveDateTime>,
    sees_scans: bool,
    #[serde(skip)]
    scan: Option<Scan>,
}

/// The last log scan that ended without an error. Consecutive empty scans share one.
#[derive(Deserialize)]
struct Scan {
    session_id: i32,
    start_time: NaiveDateTime,
    tran_count: i64,
    empty_scan_count: i32,
}

pub async fn progress(source: &SqlServerSource) -> Result<Progress> {
    let sql = include_str!("../../sql/capture_progress.sql");
    let mut results = source.query(sql, &[]).await.map_err(Error::about_the_run)?;
    let scan = results.rows()?.pop();
    Ok(Progress { scan, ..results.row()? })
}

impl Progress {
    pub fn mark(&self) -> Mark {
        Mark {
            time: self.now,
            scan: self.scan.as_ref().map(|scan| (scan.session_id, scan.empty_scan_count)),
            entry: None,
        }
    }

    pub fn judge(&self, mark: &Mark) -> Barrier {
        // A time beyond the present was stamped before the clock was set back.
        let is_later = |time: NaiveDateTime| mark.time < time && time <= self.now;
        let scanned_since = |scan: &Scan| {
            let empty_scans = match mark.scan {
                Some((session, count)) if session == scan.session_id => scan.empty_scan_count - count,
                Some((session, _)) if session < scan.session_id => scan.empty_scan_count,
                _ => 0,
            };
            // The first of them may have been under way at the mark.
            scan.tran_count == 0 && (is_later(scan.start_time) || empty_scans >= 2)
        };
        if self.head_time.is_some_and(is_later) || self.scan.as_ref().is_some_and(scanned_since) {
            return Barrier::Passed;
        }
        Barrier::Pending {
            pulse: Mark { time: self.head_time.unwrap_or_default(), ..self.mark() },
            sees_scans: self.sees_scans,
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    fn at(seconds: i64) -> NaiveDateTime {
        NaiveDateTime::default() + TimeDelta::seconds(seconds)
    }

    fn passed(head: i64, scan: Option<(i32, i64, i64, i32)>) -> bool {
        let scan = scan.map(|(session_id, start, tran_count, empty_scan_count)| Scan {
            session_id,
            start_time: at(start),
            tran_count,
            empty_scan_count,
        });
        let progress = Progress { now: at(110), head_time: Some(at(head)), sees_scans: true, scan };
        progress.judge(&Mark { time: at(100), scan: Some((7, 3)), entry: None }) == Barrier::Passed
    }

    #[test]
    fn a_later_commit_is_proof_unless_the_clock_went_back() {
        assert!(passed(101, None));
        assert!(!passed(100, None));
        assert!(!passed(3000, None));
    }

    #[test]
    fn a_scan_is_proof_only_if_it_began_later_and_found_nothing() {
        assert!(passed(0, Some((8, 101, 0, 1))));
        assert!(passed(0, Some((7, 50, 0, 5))));
        assert!(!passed(0, Some((7, 50, 0, 4))));
        assert!(!passed(0, Some((8, 99, 0, 1))));
        assert!(!passed(0, Some((8, 101, 500, 0))));
    }
}
