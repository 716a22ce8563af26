//! Rows that may have changed with no change row for them: by a partition switch, or by a new type for a column.

use super::Case;
use crate::model::{Alert, Ddl, Partition, Progress, Replica, SourceTable, Via};

/// A table this small is copied again on mere suspicion.
pub const CHEAP_RELOAD_ROWS: u64 = 1_000_000;

/// What the catalog tells of a table's DDL since its state was written.
pub(super) struct Unlogged {
    pub ddl: Ddl,
    /// Why the table must be copied again, if it must.
    pub recopy: Option<&'static str>,
    /// In place of that, for a large table that has most likely kept its rows.
    pub doubt: Option<Alert>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Switch {
    None,
    Possible,
    Likely,
}

/// A switch and an index rebuild both replace partitions, but a rebuild keeps their number of rows.
fn switch(before: &[Partition], table: &SourceTable) -> Switch {
    let only_in = |these: &[Partition], those: &[Partition]| {
        let is_shared = |partition: &&Partition| those.binary_search_by_key(&partition.id, |it| it.id).is_ok();
        Vec::from_iter(these.iter().filter(|it| !is_shared(it)).map(|partition| partition.rows))
    };
    let (gone, come) = (only_in(before, &table.partitions), only_in(&table.partitions, before));
    let total_before = before.iter().map(|partition| partition.rows).sum::<u64>();
    let smallest = |rows: &[u64]| rows.iter().copied().filter(|&rows| rows > 0).min();
    let is_likely = match (smallest(&gone), smallest(&come)) {
        _ if before.is_empty() || (gone.is_empty() && come.is_empty()) => return Switch::None,
        _ if !gone.is_empty() && !come.is_empty() => {
            let [gone, come] = [gone, come].map(|rows| rows.iter().sum::<u64>());
            gone.abs_diff(come) * 10 > gone.max(come)
        }
        // A merge or a split moves rows within the table. A switch beside it moves the total.
        (Some(rows), _) => total_before.saturating_sub(table.rows()) * 2 > rows,
        (_, Some(rows)) => table.rows().saturating_sub(total_before) * 2 > rows,
        // An empty one may have been split off with rows, and then been switched out.
        (None, None) => false,
    };
    if is_likely { Switch::Likely } else { Switch::Possible }
}

impl Case<'_> {
    /// `retyped` columns have a new type that the catalog shows.
    pub(super) fn unlogged(&self, table: &SourceTable, replica: &Replica, retyped: usize) -> Unlogged {
        const SWITCHED: &str =
            "a partition was switched, split, merged or rebuilt, and the rows that a switch moves are not logged";
        const ALTERED: &str = "it was altered, which can change rows without a poll seeing that";
        let (old, via) = (replica.capture.ddl, replica.via());
        let (ddl, has_hidden_retypes) = match via {
            Via::Cdc => old.next(table, retyped, replica.position.anchor, self.planner.survey.now.local),
            _ => (Ddl { modified: table.modified, ..old }, false),
        };
        let is_yet_to_copy = replica.load.as_ref().is_some_and(|load| load.progress == Progress::AwaitingSwitch);
        let was_altered = via.is_polled() && old.modified.is_some() && old.modified != table.modified;
        let (reason, is_sure) = match switch(&replica.partitions, table) {
            _ if via == Via::Full => (None, false),
            Switch::Likely => (Some(SWITCHED), true),
            _ if has_hidden_retypes && !is_yet_to_copy => {
                (Some("a column's type was changed more than once, which can round or pad its values"), true)
            }
            _ if old.has_spoilt_copy => (Some("it was altered just before it was copied"), true),
            Switch::Possible => (Some(SWITCHED), false),
            Switch::None => (was_altered.then_some(ALTERED), false),
        };
        match reason {
            Some(reason) if !is_sure && table.rows() > CHEAP_RELOAD_ROWS => {
                let doubt = (!self.rule.trust_rebuilds).then(|| {
                    let remedy =
                        "if index maintenance is all that ever does this to the table, set `trust_rebuilds = true`";
                    replica.doubt_of(self.name, reason, self.planner.survey.now.local, Some(remedy))
                });
                Unlogged { ddl, recopy: None, doubt }
            }
            recopy => Unlogged { ddl, recopy, doubt: None },
        }
    }
}
