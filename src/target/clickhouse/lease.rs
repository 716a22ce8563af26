//! A lock, where the server has none: a run writes its claim, and then looks for others'. Of two that do so at once,
//! at least one sees the other. A claim that is not renewed lapses.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{ddl::literal, http::Http};
use crate::{
    config::Lock,
    error::{Error, Result},
    target::sql::list,
};

const BEAT: Duration = Duration::from_secs(1);
const LIFE: Duration = Duration::from_secs(10);

pub const COLUMNS: &str =
    "source String, run String, beat UInt64, held Array(String), shared Array(String), seen DateTime DEFAULT now()";

#[derive(Clone)]
struct Claim {
    http: Http,
    source: String,
    run: String,
    locks: Vec<Lock>,
}

#[derive(Deserialize)]
struct Rival {
    run: String,
    beat: u64,
}

impl Claim {
    fn groups(&self, is_shared: bool) -> Vec<&str> {
        self.locks.iter().filter(|lock| lock.is_shared == is_shared).map(|lock| lock.group.as_str()).collect()
    }

    async fn write(&self, beat: u64) -> Result<()> {
        let row = json!({ "source": self.source, "run": self.run, "beat": beat, "held": self.groups(false), "shared": self.groups(true) });
        self.http.insert_rows("wakeline.locks", [row].into_iter()).await
    }

    async fn withdraw(&self) -> Result<()> {
        Self { locks: Vec::new(), ..self.clone() }.write(u64::MAX).await
    }

    async fn rivals(&self) -> Result<Vec<Rival>> {
        let [held, shared] =
            [false, true].map(|is_shared| format!("[{}]", list(self.groups(is_shared).into_iter().map(literal))));
        let sql = format!(
            "SELECT run, beat FROM wakeline.locks FINAL WHERE source = {} AND run != {} AND seen > now() - {} \
             AND (hasAny(arrayConcat(held, shared), {held}) OR hasAny(held, {shared}))",
            literal(&self.source),
            literal(&self.run),
            LIFE.as_secs()
        );
        self.http.query(&sql).await
    }
}

pub struct Lease {
    claim: Claim,
    renewed: Arc<Mutex<Instant>>,
    _heart: AbortOnDropHandle<()>,
}

impl Lease {
    /// Waits for `patience`, and beyond it for a rival that may be dead. `None` if a live one keeps the lock.
    pub async fn take(http: &Http, source: &str, locks: &[Lock], patience: Duration) -> Result<Option<Self>> {
        let (deadline, mut first_seen) = (Instant::now() + patience, Vec::<Rival>::new());
        loop {
            let id = uuid::Uuid::new_v4();
            let claim = Claim { http: http.clone(), source: source.into(), run: id.to_string(), locks: locks.into() };
            let mut rivals = claim.rivals().await?;
            if rivals.is_empty() {
                let claimed = Instant::now();
                claim.write(0).await?;
                rivals = claim.rivals().await?;
                if rivals.is_empty() {
                    return Ok(Some(Self::keep(claim, claimed)));
                }
                claim.withdraw().await?;
            }
            let is_stale =
                |rival: &Rival| first_seen.iter().any(|first| (&first.run, first.beat) == (&rival.run, rival.beat));
            if Instant::now() >= deadline && !first_seen.is_empty() && !rivals.iter().all(is_stale) {
                return Ok(None);
            }
            if first_seen.is_empty() {
                first_seen = rivals;
            }
            // At random, so that two who collided do not do so again.
            sleep(Duration::from_millis(50 + u64::from(id.as_bytes()[0]))).await;
        }
    }

    fn keep(claim: Claim, claimed: Instant) -> Self {
        let renewed = Arc::new(Mutex::new(claimed));
        let (beating, noted) = (claim.clone(), renewed.clone());
        let heart = tokio::spawn(async move {
            for beat in 1.. {
                sleep(BEAT).await;
                let sent = Instant::now();
                let is_renewed = beating.write(beat).await.is_ok();
                let mut renewed = noted.lock().expect("no panic while locked");
                match renewed.elapsed() < LIFE - BEAT {
                    true if is_renewed => *renewed = sent,
                    true => {}
                    // Another run may have had the lock meanwhile.
                    false => return,
                }
            }
        });
        Self { claim, renewed, _heart: AbortOnDropHandle::new(heart) }
    }

    pub fn require_held(&self) -> Result<()> {
        match self.renewed.lock().expect("no panic while locked").elapsed() < LIFE / 2 + BEAT {
            true => Ok(()),
            false => Err(Error::passing("target: the lock could not be renewed in time")),
        }
    }

    pub async fn release(self) -> Result<()> {
        self.claim.withdraw().await
    }
}
