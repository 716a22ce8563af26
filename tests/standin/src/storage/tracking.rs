//! Change Tracking: which keys each committed version touched. Unlike CDC, it is written by the commit itself.

use std::sync::Arc;

use imbl::OrdMap;

use super::{Change, Table};
use crate::types::Row;

#[derive(Clone, Default)]
pub struct Tracking {
    pub version: i64,
    /// By object id.
    pub tables: OrdMap<i32, History>,
}

#[derive(Clone, Default)]
pub struct History {
    pub min_valid: i64,
    /// By version and the order of events within it.
    pub touches: OrdMap<(i64, usize), Arc<[Touch]>>,
}

/// `I`, `U` or `D`, and a primary key.
pub type Touch = (char, Row);

pub enum Event {
    Touched(i32, Arc<[Touch]>),
    /// Tracking was enabled for the table, or the table was truncated.
    Started(i32),
    /// The database was restored.
    Replaced(Tracking),
}

impl Event {
    /// A change of key is a delete and an insert, and the deletes come first.
    pub fn of(table: &Table, changes: &[Change]) -> Self {
        let primary = table
            .trees
            .iter()
            .map(|tree| &tree.layout)
            .find(|layout| layout.index.as_ref().is_some_and(|index| index.primary));
        let Some(layout) = primary else { return Self::Started(table.object.id) };
        let key = |row: &Row| layout.columns.iter().map(|column| row[column.0].clone()).collect::<Row>();
        let stays = |change: &Change| {
            change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| layout.key(old) == layout.key(new))
        };
        let deletes =
            changes.iter().filter(|change| !stays(change)).filter_map(|change| Some(('D', key(change.old.as_ref()?))));
        let writes = changes
            .iter()
            .filter_map(|change| Some((if stays(change) { 'U' } else { 'I' }, key(change.new.as_ref()?))));
        Self::Touched(table.object.id, deletes.chain(writes).collect())
    }
}

impl Tracking {
    pub fn commit(&mut self, events: Vec<Event>) {
        let invalidates = |event: &Event| matches!(event, Event::Started(id) if self.tables.contains_key(id));
        self.version += i64::from(events.iter().any(|event| matches!(event, Event::Touched(..)) || invalidates(event)));
        for (order, event) in events.into_iter().enumerate() {
            match event {
                Event::Touched(id, touches) => {
                    drop(self.tables.entry(id).or_default().touches.insert((self.version, order), touches))
                }
                Event::Started(id) => {
                    drop(self.tables.insert(id, History { min_valid: self.version, touches: OrdMap::new() }))
                }
                Event::Replaced(tracking) => *self = tracking,
            }
        }
    }
}
