//! Whether the source still has the history that a position was reached in.
//!
//! After a restore, LSNs go back and then grow again, so comparing them proves nothing. But a restore to a point
//! before a position also takes back that position's row of `cdc.lsn_time_mapping`.

use crate::model::{Replica, Survey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    Unbroken,
    /// Cleanup has removed the evidence, and the login cannot see the database's identity.
    Unknown,
    /// The source has not reached the position yet, and nothing says that it never will.
    Behind,
    Rewound(&'static str),
}

pub const REPLACED: Continuity = Continuity::Rewound("its database or recovery fork has another identity");

pub fn continuity(replica: &Replica, survey: &Survey, converges: bool) -> Continuity {
    let position = &replica.position;
    let same_identity = position.identity.as_ref().zip(survey.identity.as_ref()).map(|(then, now)| then == now);
    // A load is planned again with the survey that it began from, which was not asked about its own head.
    let is_anchored = position.anchor.is_some_and(|it| survey.head == Some(it) || survey.known_commits.contains(&it));
    // Rows that were copied, or written without a transaction, can be newer than the position and its row.
    let is_ahead = converges || replica.unsettled.is_some() || replica.load.is_some();
    if same_identity == Some(false) && (is_ahead || !is_anchored) {
        return REPLACED;
    }
    let Some(anchor) = position.anchor.filter(|_| !is_anchored) else { return Continuity::Unbroken };
    let taken_back = Continuity::Rewound("it no longer has the commit that the warehouse reached");
    // Cleanup raises the instances' minimums first, and then deletes the mapping's rows below them in no order.
    let minimums = survey.tables.values().flat_map(|table| &table.instances).filter_map(|instance| instance.minimum);
    // With no minimum to go by, the oldest row may be one that cleanup has merely not got to yet.
    let floor = minimums.min().map(|minimum| survey.oldest.map_or(minimum, |oldest| oldest.lsn.max(minimum)));
    match survey.head {
        None => Continuity::Behind,
        Some(head) if head.lsn < anchor.lsn && survey.read_only => Continuity::Behind,
        Some(head) if head.lsn < anchor.lsn || floor.is_some_and(|floor| floor <= anchor.lsn) => taken_back,
        _ if same_identity == Some(true) => Continuity::Unbroken,
        _ => Continuity::Unknown,
    }
}
