//! What a process that stays knows of itself, for the thread that answers for it. It needs no file.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use chrono::Utc;

use super::{Journal, Status};
use crate::{
    config::Config,
    model::{Alert, AlertKind, render},
};

/// Twice as long as `--follow` ever rests.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<Posted>>);

#[derive(Default)]
pub(super) struct Posted {
    /// As it was last changed.
    pub journal: Journal,
    pub last_progress: Option<Instant>,
    /// A pass of this process has failed, or run to its end.
    pub has_passed: bool,
}

impl Board {
    pub(super) fn posted(&self) -> MutexGuard<'_, Posted> {
        self.0.lock().expect("no panic while locked")
    }

    pub(super) fn note_progress(&self) {
        self.posted().last_progress = Some(Instant::now());
    }

    pub fn status(&self, config: &Config) -> Status {
        let posted = self.posted();
        let mut status = Status::of(&posted.journal, config, Utc::now());
        if let Some(idle) = posted.last_progress.map(|at| at.elapsed()).filter(|idle| *idle > STUCK_AFTER) {
            let message = format!("it has made no progress for {}", render::duration(idle.as_secs().cast_signed()));
            status.raise(Alert::general(AlertKind::Stuck, message, "see the log for what it waits for"));
        }
        status.is_healthy &= posted.has_passed;
        status
    }
}
