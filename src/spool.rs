//! Batches set aside to be read again: in memory while they are few, then in a temporary file.

use std::{
    fs::File,
    hash::BuildHasher,
    io::{BufReader, BufWriter, Seek},
};

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::SchemaRef,
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use foldhash::quality::FixedState;

use crate::{error::Result, model::canonical::Encoder};

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// Takes the batches of a stream as they arrive.
pub type Sink<'a> = &'a mut (dyn FnMut(RecordBatch) -> Result<()> + Send);

/// What one spool keeps in memory by default.
pub const MEMORY: usize = 2 << 20;

/// The bytes of a batch's own values. Arrays read from a file share one allocation, which each would count in full.
pub fn size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

pub struct Spool {
    schema: SchemaRef,
    room: usize,
    rows: usize,
    bytes: usize,
    held: Vec<RecordBatch>,
    /// Has no name, so the system removes it even if the process is killed.
    overflow: Option<StreamWriter<BufWriter<File>>>,
}

impl Spool {
    pub fn new(schema: SchemaRef) -> Self {
        Self::with_memory(schema, MEMORY)
    }

    pub fn with_memory(schema: SchemaRef, bytes: usize) -> Self {
        Self { schema, room: bytes, rows: 0, bytes: 0, held: Vec::new(), overflow: None }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Must not follow a call of [`Spool::read`].
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let bytes = size(&batch);
        self.rows += batch.num_rows();
        self.bytes += bytes;
        let file = match (&mut self.overflow, self.room.checked_sub(bytes)) {
            (Some(file), _) => file,
            (None, Some(room)) => {
                self.room = room;
                self.held.push(batch);
                return Ok(());
            }
            (overflow, None) => {
                let file = tempfile::tempfile().map_err(ArrowError::from)?;
                overflow.insert(StreamWriter::try_new_buffered(file, &self.schema)?)
            }
        };
        Ok(file.write(&batch)?)
    }

    /// Every batch, in the order pushed. Can be called again.
    pub fn read(&mut self) -> Result<Batches<'_>> {
        let spilled = self.reopen()?;
        Ok(Box::new(self.held.iter().cloned().map(Ok).chain(spilled)))
    }

    /// Like [`Spool::read`], but frees each batch once it has been taken.
    pub fn into_batches(mut self) -> Result<Batches<'static>> {
        let spilled = self.reopen()?;
        Ok(Box::new(self.held.into_iter().map(Ok).chain(spilled)))
    }

    fn reopen(&mut self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let reader = self.overflow.as_mut().map(|writer| {
            writer.flush()?;
            let mut file = writer.get_ref().get_ref().try_clone()?;
            file.rewind()?;
            StreamReader::try_new(BufReader::new(file), None)
        });
        Ok(reader.transpose()?.into_iter().flatten().map(|batch| Ok(batch?)))
    }

    /// Deals the rows out by a hash of their key. Spools split with one seed and count split alike.
    pub fn split(&mut self, key_fields: &[usize], count: usize, seed: u64) -> Result<Vec<Self>> {
        let hasher = FixedState::with_seed(seed);
        let mut parts: Vec<_> = (0..count).map(|_| Self::with_memory(self.schema.clone(), 0)).collect();
        let mut key = Vec::new();
        for batch in self.read()? {
            let batch = batch?;
            let keys = Encoder::new(&batch, key_fields.iter().copied());
            let mut rows = vec![Vec::new(); count];
            for row in 0..batch.num_rows() {
                rows[hasher.hash_one(keys.encode(row, &mut key)) as usize % count].push(row as u32);
            }
            for (part, rows) in parts.iter_mut().zip(rows) {
                part.push(take_record_batch(&batch, &UInt32Array::from(rows))?)?;
            }
        }
        Ok(parts)
    }
}
