//! What a commit does to one table.

use std::{fmt, sync::Arc};

use crate::{
    model::{Alert, FORMAT_VERSION, Layout, Replica, TableName, TableState, Timeline},
    spool::Spool,
};

/// Verdicts that wait in the target.
#[derive(Clone, Copy, Debug)]
pub struct Staged {
    pub id: usize,
    pub deletes: u64,
    pub upserts: u64,
    /// They tell what rows are, and not how they came to be so.
    pub are_states: bool,
}

/// Changes in the order in which they were made, and the times of their commits.
pub struct Events {
    pub changes: Spool,
    pub timeline: Timeline,
}

pub enum Action {
    /// Alters the table from this layout to the state's.
    Reshape(Arc<Layout>),
    /// Gives the table's columns other names, and changes nothing else.
    Rename { from: Arc<Layout>, to: Arc<Layout> },
    /// Sets these columns, which are no longer written, to NULL in every row.
    Empty(Vec<String>),
    /// Makes someone else's table ours, and adds these columns of the layout to it.
    Adopt(Vec<String>),
    /// Empties the side tables for a new load.
    StartLoad,
    /// Adds rows to the load's copy.
    Copy { rows: Box<Spool>, is_key_unique: bool },
    /// In place of the next two, for a target that takes events.
    Send(Box<Events>),
    /// Saves the rows that these verdicts would remove or overwrite in a new table.
    Rescue { staged: Staged, into: TableName },
    /// Applies verdicts to the table.
    Apply(Staged),
    /// Folds verdicts into those kept for the load.
    Keep(Staged),
    /// Adds to the images of the rows that changed during the load. Any other row with one of their keys is a second.
    Witness(Staged),
    /// Replays the kept verdicts over the copy, and makes the table equal to the result.
    Publish {
        /// The layout of the table, if it exists.
        over: Option<Arc<Layout>>,
        /// Where to save the rows that are removed or overwritten.
        rescue: Option<TableName>,
        is_key_unique: bool,
        /// The time at which an audit or history table records the differences.
        at: i64,
        gap_from: Option<i64>,
        /// Columns whose new values are no change in the source.
        filling: Vec<String>,
    },
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reshape(_) | Self::Rename { .. } | Self::Adopt(_) => "altering the table",
            Self::Empty(_) => "emptying the excluded columns",
            Self::Rescue { .. } => "saving the old rows",
            Self::StartLoad => "starting the load",
            Self::Copy { .. } => "loading",
            Self::Send(_) | Self::Apply(_) | Self::Keep(_) | Self::Witness(_) => "applying changes",
            Self::Publish { .. } => "publishing the load",
        })
    }
}

/// A table's next state, and what commits with it.
pub struct Write {
    pub state: TableState,
    pub has_new_layout: bool,
    pub actions: Vec<Action>,
    pub group: String,
    /// Set by a target whose groups commit one by one, so that it can be handed the same writes again.
    pub is_committed: bool,
}

impl Write {
    pub fn new(old: &TableState, replica: Replica, actions: Vec<Action>) -> Self {
        let has_new_layout =
            old.format < FORMAT_VERSION || old.replica.as_ref().is_none_or(|old| old.layout != replica.layout);
        let state =
            TableState { version: old.version + 1, replica: Some(replica), ..TableState::new(old.name.clone()) };
        Self { state, has_new_layout, actions, group: String::new(), is_committed: false }
    }

    /// Of the rows that it brings, unless they have been staged.
    pub fn bytes(&self) -> usize {
        let bytes = |action: &Action| match action {
            Action::Copy { rows, .. } => rows.bytes(),
            Action::Send(events) => events.changes.bytes(),
            _ => 0,
        };
        self.actions.iter().map(bytes).sum()
    }

    pub fn starts_load(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::StartLoad))
    }

    /// Whether it makes the table that readers see, or takes one over.
    pub fn gains_table(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::Adopt(_) | Action::Publish { over: None, .. }))
    }

    /// The layout of the table that readers see, if this changes it.
    pub fn changed_table(&self) -> Option<&Arc<Layout>> {
        let is_aside =
            |it: &Action| matches!(it, Action::StartLoad | Action::Copy { .. } | Action::Keep(_) | Action::Witness(_));
        self.state.replica.as_ref()?.published().filter(|_| !self.actions.iter().all(is_aside))
    }

    /// Whether nobody else has written the table since this was planned.
    pub fn follows(&self, stored: Option<i64>) -> bool {
        self.state.version == stored.unwrap_or(0) + 1
    }

    pub fn held(old: &TableState, hold: Alert) -> Self {
        Self::of_state(TableState { hold: Some(hold), dormant: false, ..old.clone() })
    }

    pub fn dormant(old: &TableState) -> Self {
        Self::of_state(TableState { dormant: true, ..old.clone() })
    }

    /// Stores a state as it is, in today's format.
    pub fn of_state(state: TableState) -> Self {
        let has_new_layout = state.format < FORMAT_VERSION;
        let state = TableState { version: state.version + 1, format: FORMAT_VERSION, ..state };
        Self { state, has_new_layout, actions: Vec::new(), group: String::new(), is_committed: false }
    }
}
