//! Whether a polled table can go on from its cursor.

use std::time::Duration;

use super::{Case, Step};
use crate::{
    engine::continuity::{Continuity, REPLACED},
    error::Result,
    model::{AlertKind, Method, Poll, Replica, SourceTable, Survey, Via, render},
};

/// The job runs four times a minute.
const LONGEST_WITHOUT_STAMP: i64 = 600;

fn reached(poll: &Poll) -> Option<i64> {
    Some(poll.cursor.as_ref()?.done.first()?.as_ref()?.value)
}

/// The database's counter that a kind goes by, if any.
pub fn head(via: Via, survey: &Survey) -> Option<i64> {
    match via {
        Via::ChangeTracking => survey.bounds.tracking_version,
        Via::Rowversion => Some(survey.bounds.rowversion),
        Via::FramedLog => (!survey.bounds.logs.is_empty()).then(|| survey.bounds.last_frame()),
        _ => None,
    }
}

pub(super) fn continuity(replica: &Replica, poll: &Poll, table: Option<&SourceTable>, survey: &Survey) -> Continuity {
    let via = poll.method.via;
    let is_replaced = replica.position.identity.as_ref().zip(survey.identity.as_ref()).is_some_and(|(a, b)| a != b);
    // Switching Change Tracking off and on again also starts its versions anew.
    let is_same_count =
        via != Via::ChangeTracking || table.and_then(|it| it.tracking).is_some_and(|it| it.epoch == poll.epoch);
    match reached(poll).zip(head(via, survey)) {
        _ if via == Via::Full => Continuity::Unbroken,
        _ if is_replaced => REPLACED,
        Some((reached, head)) if head < reached && survey.read_only => Continuity::Behind,
        Some((reached, head)) if head < reached && is_same_count => {
            Continuity::Rewound("its counter is below the one that the warehouse reached")
        }
        _ => Continuity::Unbroken,
    }
}

impl<'a> Case<'a> {
    pub(super) fn method(&self, table: &'a SourceTable) -> Result<Option<Method>> {
        if !self.rule.via.is_polled() {
            return Ok(None);
        }
        Ok(Some(self.shaper(table).reading(&table.whole_instance(), None)?.polled().method.clone()))
    }

    pub(super) fn new_poll(&self, table: &'a SourceTable) -> Result<Option<Poll>> {
        let tracking = table.tracking.filter(|_| self.rule.via == Via::ChangeTracking);
        let minutes = tracking.and(self.planner.survey.bounds.tracking_minutes);
        Ok(self.method(table)?.map(|method| Poll {
            method,
            epoch: tracking.map_or(0, |tracking| tracking.epoch),
            cursor: None,
            is_consistent: false,
            every: self.rule.every,
            retention: minutes.map(|minutes| Duration::from_secs(minutes * 60)),
        }))
    }

    pub(super) fn poll_on(
        &mut self,
        table: &'a SourceTable,
        replica: &Replica,
        poll: &Poll,
        forced: bool,
    ) -> Result<Step> {
        let Some((why, prevention)) = self.loss(table, replica, poll)? else {
            let fresh = self.new_poll(table)?;
            let poll = fresh.map(|it| Poll { every: it.every, retention: it.retention, ..poll.clone() });
            return match self.go_on(
                table,
                &table.whole_instance(),
                &Replica { poll: poll.clone(), ..replica.clone() },
                forced,
            )? {
                Step::Follow { .. } if poll != replica.poll => {
                    Ok(Step::Change { replica: Box::new(Replica { poll, ..replica.clone() }), actions: Vec::new() })
                }
                step => Ok(step),
            };
        };
        if forced || replica.published().is_none() {
            return self.start_over(table, Some(replica), false, None);
        }
        // Nothing then rules out a restore that the login cannot see.
        let rescue = self.planner.survey.identity.is_none();
        self.after_loss(table, replica, rescue, format!("any changes since the last poll are lost: {why}"), prevention)
    }

    /// Why changes are missing, if any may be, and what keeps that from recurring.
    fn loss(
        &mut self,
        table: &'a SourceTable,
        replica: &Replica,
        poll: &Poll,
    ) -> Result<Option<(&'static str, &'static str)>> {
        let is_below = |minimum: i64| reached(poll).is_some_and(|reached| reached < minimum);
        Ok(match (poll.method.via, table.tracking) {
            (Via::Full, _) => None,
            _ if table.id != replica.capture.table_id => {
                Some(("the table was dropped and made again", "alter it in place"))
            }
            (Via::ChangeTracking, Some(tracking)) if tracking.epoch != poll.epoch => {
                Some(("the table was truncated, or its tracking was begun again", "use DELETE, and leave tracking on"))
            }
            (Via::ChangeTracking, Some(tracking)) if tracking.minimum.is_some_and(is_below) => {
                Some(("its version has expired", "sync more often or raise the database's CHANGE_RETENTION"))
            }
            (Via::FramedLog, _) => {
                let log = self.shaper(table).listed_log()?;
                if let Some(seconds) = log.seconds_since_stamp.filter(|&seconds| seconds > LONGEST_WITHOUT_STAMP) {
                    self.alert(
                        AlertKind::StampingStalled,
                        format!("its log has not been stamped for {}", render::duration(seconds)),
                        "start the Agent job that runs dbo.wakeline_stamp_frame, and see its history",
                    );
                }
                is_below(log.pruned_through).then_some((
                    "its log was pruned first",
                    "sync more often or raise the procedure's @retention_minutes",
                ))
            }
            _ => None,
        })
    }
}
