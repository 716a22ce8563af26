//! From rows and ordered changes to events.

use arrow::array::RecordBatch;

use super::{
    envelope::{Envelope, Image, Origin},
    producer::{Failure, Producer},
    values::Values,
};
use crate::{
    model::{
        Field, Layout, Via,
        change::{Change, Changes, Operation},
    },
    spool::Spool,
    target::Events,
};

pub struct Emitter<'a> {
    pub producer: &'a mut Producer,
    pub envelope: Envelope,
    pub layout: &'a Layout,
    pub via: Via,
}

/// An old image that waits for its new one.
struct Before {
    batch: RecordBatch,
    row: usize,
    change: Change,
}

fn now() -> Origin {
    Origin { lsns: None, micros: chrono::Utc::now().timestamp_micros() }
}

impl Emitter<'_> {
    pub fn truncate(&mut self) -> Result<(), Failure> {
        self.envelope.send(self.producer, b't', [None, None], now())
    }

    pub fn rows(&mut self, rows: &mut Spool) -> Result<(), Failure> {
        let (fields, origin, mut image) = (self.layout.fields(), now(), Image::default());
        for batch in rows.read()? {
            let batch = batch?;
            let values = Values::new(&batch, self.layout, &fields);
            for row in 0..batch.num_rows() {
                self.envelope.render(&mut image, &values, row);
                self.envelope.send(self.producer, b'r', [None, Some(&image)], origin)?;
            }
        }
        Ok(())
    }

    /// A filter can leave either image of an update out, and then the row has come or gone.
    pub fn changes(&mut self, events: &mut Events) -> Result<(), Failure> {
        let (fields, large) = (self.layout.fields(), self.layout.large_columns());
        let origin = |change: Change| Origin {
            lsns: (self.via == Via::Cdc).then_some((change.commit, change.sequence)),
            micros: events.timeline.time_of(change.commit).unwrap_or_else(|| now().micros),
        };
        let (mut waiting, mut old, mut new): (Option<Before>, _, _) = (None, Image::default(), Image::default());
        for batch in events.changes.read()? {
            let batch = batch?;
            let (values, changes) = (Values::new(&batch, self.layout, &fields), Changes::of(&batch));
            for row in 0..batch.num_rows() {
                let change = changes.get(row)?;
                let is_its_update = |before: &Before| {
                    change.operation == Operation::AfterUpdate
                        && (before.change.commit, before.change.sequence) == (change.commit, change.sequence)
                };
                let before = match waiting.take() {
                    Some(before) if !is_its_update(&before) => {
                        self.envelope.send(self.producer, b'd', [Some(&old), None], origin(before.change))?;
                        None
                    }
                    before => before,
                };
                if change.operation == Operation::BeforeUpdate {
                    self.envelope.render(&mut old, &values, row);
                    let has_large = !large.is_empty();
                    waiting = Some(Before {
                        batch: if has_large { batch.clone() } else { RecordBatch::new_empty(batch.schema()) },
                        row,
                        change,
                    });
                    continue;
                }
                self.envelope.render(&mut new, &values, row);
                if let Some(before) = before.as_ref().filter(|_| !large.is_empty()) {
                    // CDC leaves a large value out of the old image unless it changed.
                    let is_unchanged = |field: &Field| {
                        large
                            .iter()
                            .position(|&it| it == field.column)
                            .is_some_and(|nth| !changes.has_changed(row, nth))
                    };
                    let old_values = Values::new(&before.batch, self.layout, &fields);
                    self.envelope.render_with(&mut old, |at, out| match is_unchanged(&fields[at]) {
                        true => values.write(at, row, out),
                        false => old_values.write(at, before.row, out),
                    });
                }
                let mut send = |operation, images| self.envelope.send(self.producer, operation, images, origin(change));
                match (change.operation, before.is_some(), self.via) {
                    (Operation::Delete, ..) => send(b'd', [Some(&new), None])?,
                    (_, true, _) if old.key == new.key => send(b'u', [Some(&old), Some(&new)])?,
                    (_, true, _) => send(b'd', [Some(&old), None]).and_then(|()| send(b'c', [None, Some(&new)]))?,
                    (_, _, Via::Cdc) | (Operation::Insert, _, Via::FramedLog) => send(b'c', [None, Some(&new)])?,
                    // A poll cannot tell whether the row is new.
                    _ => send(b'u', [None, Some(&new)])?,
                }
            }
        }
        waiting
            .map_or(Ok(()), |before| self.envelope.send(self.producer, b'd', [Some(&old), None], origin(before.change)))
    }
}
