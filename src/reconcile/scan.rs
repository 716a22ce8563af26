//! Reading all rows of a table from both sides at once.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering},
};

use arrow::array::RecordBatch;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::digest::{Digest, Suspects};
use crate::{
    error::{Error, Result},
    model::{Layout, RangeBound},
    source::{Reading, Source},
    spool::Spool,
    target::Target,
};

/// What a scan makes of the rows. Each range has its own, and they are merged.
pub trait Collector: Send + Sized + 'static {
    fn sibling(&self, layout: &Layout) -> Self;

    fn take(&mut self, batch: &RecordBatch) -> Result<()>;

    fn absorb(&mut self, sibling: Self);
}

impl Collector for Digest {
    fn sibling(&self, layout: &Layout) -> Self {
        Self::new(layout)
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<()> {
        self.add(batch);
        Ok(())
    }

    fn absorb(&mut self, sibling: Self) {
        self.merge(&sibling);
    }
}

/// Sets aside the rows of the buckets that differ.
#[derive(Clone)]
pub struct Sieve {
    suspects: Arc<Suspects>,
    rows: Arc<Mutex<Spool>>,
}

impl Sieve {
    pub fn new(suspects: &Arc<Suspects>, layout: &Layout) -> Self {
        Self { suspects: suspects.clone(), rows: Arc::new(Mutex::new(Spool::new(layout.schema()))) }
    }

    pub fn into_rows(self) -> Spool {
        let rows = Arc::into_inner(self.rows).expect("every sibling has been absorbed");
        rows.into_inner().expect("no panic while locked")
    }
}

impl Collector for Sieve {
    fn sibling(&self, _: &Layout) -> Self {
        self.clone()
    }

    fn take(&mut self, batch: &RecordBatch) -> Result<()> {
        let suspects = self.suspects.among(batch)?;
        self.rows.lock().expect("no panic while locked").push(suspects)
    }

    fn absorb(&mut self, _: Self) {}
}

#[derive(Clone)]
pub struct Scanner {
    pub source: Arc<dyn Source>,
    pub reading: Reading,
    pub range_rows: u64,
    pub connections: usize,
    pub deadline: Option<Instant>,
    /// Rows read so far from the source.
    pub rows_read: Arc<AtomicU64>,
}

impl Scanner {
    /// Runs on tasks of its own, since a scan of the target may keep the caller's busy.
    pub fn source_rows<C: Collector>(&self, collector: C) -> AbortOnDropHandle<Result<C>> {
        AbortOnDropHandle::new(tokio::spawn(self.clone().read_ranges(collector)))
    }

    async fn read_ranges<C: Collector>(self, mut whole: C) -> Result<C> {
        let (scanner, pattern) = (&self, whole.sibling(&self.reading.layout));
        let ranges = stream::try_unfold(Some(None), move |start: Option<Option<RangeBound>>| async move {
            let Some(start) = start else { return Ok(None) };
            let range = scanner.source.range(&scanner.reading, start, scanner.range_rows).await?;
            let range = range.ok_or_else(|| Error::refused("its key's index changed while it was read"))?;
            Ok::<_, Error>(Some((range.clone(), range.end.map(Some))))
        });
        let read = move |range| {
            let Self { source, reading, rows_read, .. } = scanner.clone();
            let mut part = pattern.sibling(&reading.layout);
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let mut sink = |batch: RecordBatch| {
                    rows_read.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
                    part.take(&batch)
                };
                source.rows(&reading, &range, &mut sink).await?;
                Ok::<_, Error>(part)
            }));
            async { task.await? }
        };
        let mut parts = ranges.map_ok(read).try_buffer_unordered(self.connections).boxed();
        while let Some(part) = parts.try_next().await? {
            whole.absorb(part);
        }
        Ok(whole)
    }

    pub async fn target_rows<C: Collector>(&self, target: &mut dyn Target, mut collector: C) -> Result<C> {
        let mut sink = |batch: RecordBatch| match self.deadline {
            // A scan of an embedded database cannot be cancelled from outside.
            Some(deadline) if Instant::now() >= deadline => Err(Error::refused("the time ran out")),
            _ => collector.take(&batch),
        };
        target.scan(&self.reading.layout, &mut sink).await?;
        target.rest().await?;
        Ok(collector)
    }
}
