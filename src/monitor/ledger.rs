//! Which alerts are open, and what is still to be told to whom: once, again after a long time, and when it is over.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::{config::Alerting, model::Alert};

/// Undelivered notices beyond this are dropped, oldest first.
const MOST_WAITING: usize = 5000;
/// How long a run that has taken notices to deliver keeps other runs from them.
const LEASE: TimeDelta = TimeDelta::minutes(3);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub open: Vec<OpenAlert>,
    outbox: Vec<Parcel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenAlert {
    #[serde(flatten)]
    pub alert: Alert,
    pub since: DateTime<Utc>,
    told: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub status: NoticeStatus,
    #[serde(flatten)]
    pub alert: Alert,
    pub since: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeStatus {
    Firing,
    Resolved,
}

#[derive(Clone, Serialize, Deserialize)]
struct Parcel {
    channel: String,
    notice: Notice,
    leased_until: Option<DateTime<Utc>>,
}

impl OpenAlert {
    pub fn new(alert: Alert, now: DateTime<Utc>) -> Self {
        Self { alert, since: now, told: now }
    }
}

/// A condition is the same one however its figures change; an event is not.
fn is_same(a: &Alert, b: &Alert) -> bool {
    (a.kind, &a.table) == (b.kind, &b.table) && (!a.kind.is_event() || a.message == b.message)
}

impl Ledger {
    pub fn raise(&mut self, alert: &Alert, settings: &Alerting, now: DateTime<Utc>) {
        let since = match self.open.iter_mut().find(|open| is_same(&open.alert, alert)) {
            Some(open) => {
                open.alert = alert.clone();
                if (now - open.told).to_std().unwrap_or_default() < settings.repeat_after {
                    return;
                }
                open.told = now;
                open.since
            }
            None => {
                self.open.push(OpenAlert::new(alert.clone(), now));
                now
            }
        };
        self.post(&Notice { status: NoticeStatus::Firing, alert: alert.clone(), since }, settings);
    }

    /// Closes the open alerts that a run `has_looked_at` and did not raise.
    pub fn clear_but(&mut self, raised: &[Alert], has_looked_at: impl Fn(&Alert) -> bool, settings: &Alerting) {
        let is_over =
            |open: &mut OpenAlert| has_looked_at(&open.alert) && !raised.iter().any(|it| is_same(it, &open.alert));
        for OpenAlert { alert, since, .. } in self.open.extract_if(.., is_over).collect::<Vec<_>>() {
            if !alert.kind.is_event() {
                self.post(&Notice { status: NoticeStatus::Resolved, alert, since }, settings);
            }
        }
    }

    fn post(&mut self, notice: &Notice, settings: &Alerting) {
        for channel in &settings.channels {
            let is_waiting = |it: &Parcel| it.channel == channel.name() && it.notice == *notice;
            if !self.outbox.iter().any(is_waiting) {
                self.outbox.push(Parcel { channel: channel.name().into(), notice: notice.clone(), leased_until: None });
            }
        }
        self.outbox.drain(..self.outbox.len().saturating_sub(MOST_WAITING));
    }

    /// They stay in the outbox until [`Ledger::settle`], so a run that dies loses none.
    pub fn lease(&mut self, channel: &str, now: DateTime<Utc>) -> Vec<Notice> {
        let free =
            self.outbox.iter_mut().filter(|it| it.channel == channel && it.leased_until.is_none_or(|end| end < now));
        free.map(|parcel| {
            parcel.leased_until = Some(now + LEASE);
            parcel.notice.clone()
        })
        .collect()
    }

    pub fn settle(&mut self, channel: &str, notices: &[Notice], is_delivered: bool) {
        self.outbox.retain_mut(|parcel| {
            let is_theirs = parcel.channel == channel && notices.contains(&parcel.notice);
            if is_theirs {
                parcel.leased_until = None;
            }
            !(is_theirs && is_delivered)
        });
    }
}
