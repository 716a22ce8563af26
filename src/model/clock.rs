//! Commit times in UTC that never run backwards.
//!
//! The source stamps commits with its local time, which need not rise with the LSN and which jumps twice a year, and
//! it tells only its present offset from UTC. So the offset is carried along from commit to commit, and changed where
//! the local time jumps by the difference; an idle database has a commit every five minutes to show that.

use chrono::{NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};

use super::{Commit, Lsn};

/// The source's clock when it was surveyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub local: NaiveDateTime,
    pub offset_minutes: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// Of the last commit.
    local: NaiveDateTime,
    offset_minutes: i32,
    /// The last time that was given out, in microseconds since 1970.
    pub utc: i64,
}

/// The time of each commit of a frame.
pub enum Timeline {
    /// In order.
    Listed(Vec<(Lsn, i64)>),
    /// Commits that are numbered from 1 follow this time by a microsecond each.
    Counted(i64),
}

fn utc(local: NaiveDateTime, offset_minutes: i32) -> i64 {
    (local - TimeDelta::minutes(offset_minutes.into())).and_utc().timestamp_micros()
}

impl Clock {
    /// At a recent commit, or else at the present; never before `earlier`.
    pub fn start(commit: Option<Commit>, now: Now, earlier: Option<Self>) -> Self {
        let local = commit.map_or(now.local, |commit| commit.time.min(now.local));
        let utc = utc(local, now.offset_minutes).max(earlier.map_or(i64::MIN, |clock| clock.utc));
        Self { local, offset_minutes: now.offset_minutes, utc }
    }

    /// For a change that no commit made, such as a repair.
    pub fn tick(&mut self) -> i64 {
        self.utc += 1;
        self.utc
    }

    /// `commits` are all that follow the last one, in order.
    pub fn advance(&mut self, commits: &[Commit], now: Now) -> Timeline {
        let mut times = Vec::with_capacity(commits.len());
        for commit in commits {
            let (shift, step) =
                (i64::from(now.offset_minutes - self.offset_minutes), (commit.time - self.local).num_minutes());
            let is_the_jump = if shift < 0 { step <= shift / 2 } else { step >= shift - 1 };
            if is_the_jump {
                self.offset_minutes = now.offset_minutes;
            }
            self.local = commit.time;
            self.utc = utc(commit.time, self.offset_minutes).max(self.utc + 1);
            times.push((commit.lsn, self.utc));
        }
        // The jump is never seen if the server was down over it.
        if (now.local - self.local).abs() < TimeDelta::minutes(6)
            && self.utc <= utc(now.local, now.offset_minutes) - HALF_A_JUMP
        {
            self.offset_minutes = now.offset_minutes;
        }
        Timeline::Listed(times)
    }

    /// For what a poll has found. Nothing says when it happened, so it counts as of now.
    pub fn count_from(&mut self, now: Now, commits: usize) -> Timeline {
        let start = utc(now.local, now.offset_minutes).max(self.utc);
        self.utc = start + commits as i64;
        Timeline::Counted(start)
    }
}

/// In microseconds.
const HALF_A_JUMP: i64 = 15 * 60 * 1_000_000;

impl Timeline {
    pub fn time_of(&self, commit: Lsn) -> Option<i64> {
        match self {
            Self::Listed(times) => times.binary_search_by_key(&commit, |&(lsn, _)| lsn).ok().map(|at| times[at].1),
            Self::Counted(start) => Some(start + commit.number()?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> NaiveDateTime {
        format!("2026-10-25T{time}").parse().unwrap()
    }

    /// The UTC of each commit, for a clock that was started at the first with `offsets[0]`, and is read at `now`.
    fn times(locals: &[&str], offsets: [i32; 2], now: &str) -> Vec<String> {
        let commits: Vec<_> =
            (0..).zip(locals).map(|(lsn, time)| Commit { lsn: Lsn::new(lsn), time: at(time) }).collect();
        let mut clock =
            Clock::start(Some(commits[0]), Now { local: commits[0].time, offset_minutes: offsets[0] }, None);
        let timeline = clock.advance(&commits[1..], Now { local: at(now), offset_minutes: offsets[1] });
        let shown = |it: &Commit| {
            chrono::DateTime::from_timestamp_micros(timeline.time_of(it.lsn).unwrap()).unwrap().time().to_string()
        };
        commits[1..].iter().map(shown).collect()
    }

    #[test]
    fn the_lsn_decides_where_commit_times_run_backwards() {
        assert_eq!(
            times(&["10:00:00", "10:00:00.943", "10:00:00.940"], [0, 0], "10:01:00"),
            ["10:00:00.943", "10:00:00.943001"]
        );
    }

    #[test]
    fn a_backlog_across_a_change_of_the_clock_gets_both_offsets() {
        assert_eq!(
            times(&["02:50:00", "02:55:00", "02:00:00", "02:05:00"], [120, 60], "09:00:00"),
            ["00:55:00", "01:00:00", "01:05:00"]
        );
        assert_eq!(
            times(&["01:50:00", "01:55:00", "03:00:00", "03:05:00"], [60, 120], "09:00:00"),
            ["00:55:00", "01:00:00", "01:05:00"]
        );
    }

    #[test]
    fn a_change_while_the_server_was_down_is_caught_up_with() {
        let mut clock = Clock::start(None, Now { local: at("01:00:00"), offset_minutes: 120 }, None);
        let now = Now { local: at("06:01:00"), offset_minutes: 60 };
        clock.advance(&[Commit { lsn: Lsn::new(1), time: at("06:00:00") }], now);
        clock.advance(&[Commit { lsn: Lsn::new(2), time: at("06:00:30") }], now);
        assert_eq!(clock.utc, at("05:00:30").and_utc().timestamp_micros());
    }
}
