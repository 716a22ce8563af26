//! A scan: committed changes go from the log to the change tables.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::Scan;
use super::{LEADING_COLUMNS, instances, system_table};
use crate::error::{Error, Message, Result};
use crate::exec::{Session, plain};
use crate::query::Context;
use crate::storage::database::Live;
use crate::storage::locks::Resource;
use crate::storage::log::{Commit, Record, lsn};
use crate::storage::object::Capture;
use crate::storage::{Change, Object, Table};
use crate::types::{Row, Type, Value, key, temporal};

/// Five minutes on a real server.
const IDLE_MAPPING_INTERVAL: Duration = Duration::from_secs(5);

const DELETE: i32 = 1;
const INSERT: i32 = 2;
pub const BEFORE_UPDATE: i32 = 3;
const AFTER_UPDATE: i32 = 4;

/// Rows to be added, by object id.
type Pending = BTreeMap<i32, Vec<Change>>;

impl Session {
    /// Captures up to `limit` transactions and returns how many. The caller holds the job's `scanning` lock.
    pub(super) fn scan(&mut self, live: &Live, limit: usize) -> Result<usize> {
        let mut scan = Scan { started: temporal::getdate(), ..Scan::default() };
        if live.job.state().last_mapped.get_or_insert_with(Instant::now).elapsed() > IDLE_MAPPING_INTERVAL
            && live.log.pending.lock().unwrap().is_empty()
        {
            live.log.append(temporal::getdate(), Vec::new());
        }
        let commits: Vec<Arc<Commit>> = live.log.pending.lock().unwrap().iter().take(limit).cloned().collect();
        if let Some(last) = commits.last() {
            match self.atomically(|session| session.deliver(&commits)) {
                Ok(commands) => scan.commands = commands,
                Err(Error::Sql(message)) if !matches!(message.number, 1205 | 1222) => {
                    live.job.state().record(scan, Some(Message::clone(&message)));
                    return Err(Error::Sql(message));
                }
                Err(blocked) => return Err(blocked),
            }
            live.log.pending.lock().unwrap().retain(|commit| commit.position > last.position);
            live.job.state().last_mapped = Some(Instant::now());
            (scan.transactions, scan.last_position, scan.last_commit_time) =
                (commits.len(), last.position, last.ended.clone());
        }
        live.job.state().record(scan, None);
        Ok(commits.len())
    }

    fn deliver(&mut self, commits: &[Arc<Commit>]) -> Result<usize> {
        let (mut context, mut pending, mut commands) = (self.context()?, Pending::new(), 0);
        let (mapping, history) = (system_table(&context, "lsn_time_mapping")?, system_table(&context, "ddl_history")?);
        for commit in commits {
            let (commit_lsn, mut command_ids) = (lsn(commit.position), BTreeMap::new());
            let mut first_position = commit.position;
            for record in &commit.records {
                match record {
                    Record::Rows { source, changes, first } => {
                        (commands, first_position) = (commands + changes.len(), first_position.min(*first - 1));
                        for (table, capture) in instances(&context, source) {
                            let images = Images::new(table, capture, source, &commit_lsn);
                            images.add(
                                changes,
                                *first,
                                command_ids.entry(table.object.id).or_default(),
                                pending.entry(table.object.id).or_default(),
                            );
                        }
                    }
                    Record::Ddl { source, command, retyped } => {
                        self.add_rows(&context, std::mem::take(&mut pending))?;
                        context = self.context()?;
                        for (table, capture) in instances(&context, source) {
                            let converted = self.follow_type(table, capture, *retyped)?;
                            let row = row![source.id, table.object.id, converted, command, &commit_lsn, &commit.ended];
                            pending
                                .entry(history.object.id)
                                .or_default()
                                .push(Change::insert(history.row(row.to_vec())));
                        }
                        context = self.context()?;
                    }
                    Record::Enabled => {}
                }
            }
            let (id, began) = match commit.records.is_empty() {
                true => (Value::from(vec![0_u8]), Value::from(vec![0_u8; 10])),
                false => (commit.position.to_be_bytes()[2..].into(), lsn(first_position)),
            };
            pending.entry(mapping.object.id).or_default().push(Change::insert(row![
                commit_lsn,
                &commit.began,
                &commit.ended,
                id,
                began
            ]));
        }
        self.add_rows(&context, pending).map(|()| commands)
    }

    fn add_rows(&mut self, context: &Context, pending: Pending) -> Result<()> {
        pending.into_iter().try_for_each(|(id, changes)| {
            self.write(context.world.table((context.database.id, id)).ok_or(Error::Retry)?, changes)
        })
    }

    /// Gives the change table's column the source's new type, and returns whether it had to.
    fn follow_type(&mut self, table: &Table, capture: &Capture, retyped: Option<(i32, Type)>) -> Result<bool> {
        let Some((ordinal, ty)) =
            retyped.and_then(|(id, ty)| Some((capture.columns.iter().position(|&column| column == id)?, plain(ty))))
        else {
            return Ok(false);
        };
        self.lock(Resource::Schema(table.object.key()))?;
        let mut object = Object { modified: temporal::getdate(), ..Object::clone(&table.object) };
        object.columns[LEADING_COLUMNS + ordinal].ty = ty;
        self.rebuild(table, object, &[], false)?;
        let parameters = [
            ("@type", Type::sysname(), ty.kind.name().into()),
            ("@table", crate::types::Kind::Int.into(), table.object.id.into()),
            ("@ordinal", crate::types::Kind::Int.into(), (ordinal + 1).into()),
        ];
        self.internal(
            "UPDATE cdc.captured_columns SET column_type = @type WHERE object_id = @table AND column_ordinal = \
             @ordinal",
            &parameters,
        )?;
        Ok(true)
    }
}

/// Turns one statement's changes into rows of one change table.
struct Images<'a> {
    source: &'a Object,
    commit: &'a Value,
    /// The source's position of each captured column, unless it is dropped or computed.
    positions: Vec<Option<usize>>,
    /// Changing any of these makes an update a delete and an insert.
    unique: Vec<usize>,
    has_command_id: bool,
    full_mask: Value,
}

impl<'a> Images<'a> {
    fn new(table: &Table, capture: &Capture, source: &'a Object, commit: &'a Value) -> Self {
        let positions: Vec<_> = capture
            .columns
            .iter()
            .map(|&id| source.position(id).filter(|&at| source.columns[at].computed.is_none()))
            .collect();
        let unique = source
            .indexes
            .iter()
            .filter(|index| index.unique || index.is_clustered())
            .flat_map(|index| source.positions(&index.key()))
            .collect();
        let has_command_id = table.object.columns.len() > LEADING_COLUMNS + positions.len();
        Self { source, commit, unique, has_command_id, full_mask: mask(&vec![true; positions.len()]), positions }
    }

    fn moves(&self, change: &Change) -> bool {
        let (Some(old), Some(new)) = (&change.old, &change.new) else { return false };
        self.unique.iter().any(|&at| key::compare(&old[at], &new[at], &self.source.columns[at].ty).is_ne())
    }

    /// Both halves of a moved row share its sequence value, but all the deletes get their command ids first.
    fn add(&self, changes: &[Change], first: u64, command: &mut i64, rows: &mut Vec<Change>) {
        let mut next = || {
            *command += 1;
            *command
        };
        for (position, change) in (first..).zip(changes).filter(|(_, change)| self.moves(change)) {
            rows.extend(change.old.iter().map(|old| self.image(position, next(), DELETE, old, None)));
        }
        for (position, change) in (first..).zip(changes) {
            match (&change.old, &change.new) {
                (Some(old), Some(new)) if !self.moves(change) => {
                    let changed: Vec<bool> =
                        self.positions.iter().map(|at| at.is_some_and(|at| old[at] != new[at])).collect();
                    if changed.contains(&true) {
                        let command = next();
                        rows.extend(
                            [(BEFORE_UPDATE, old), (AFTER_UPDATE, new)]
                                .map(|(operation, row)| self.image(position, command, operation, row, Some(&changed))),
                        );
                    }
                }
                (_, Some(new)) => rows.push(self.image(position, next(), INSERT, new, None)),
                (old, None) => rows.extend(old.iter().map(|old| self.image(position, next(), DELETE, old, None))),
            }
        }
    }

    fn image(&self, position: u64, command: i64, operation: i32, row: &Row, changed: Option<&[bool]>) -> Change {
        let mut values = Vec::with_capacity(LEADING_COLUMNS + self.positions.len() + 1);
        values.extend([
            self.commit.clone(),
            Value::Null,
            lsn(position),
            operation.into(),
            changed.map_or_else(|| self.full_mask.clone(), mask),
        ]);
        for (ordinal, at) in self.positions.iter().enumerate() {
            let logged = |&at: &usize| match (&self.source.columns[at].ty, operation) {
                (ty, DELETE | BEFORE_UPDATE) if ty.kind.is_legacy_lob() => false,
                (ty, BEFORE_UPDATE) if ty.is_max() => changed.is_some_and(|changed| changed[ordinal]),
                _ => true,
            };
            values.push(at.filter(logged).map(|at| &row[at]).into());
        }
        values.extend(self.has_command_id.then_some(command.into()));
        Change::insert(values.into())
    }
}

/// The first column is the lowest bit of the last byte.
fn mask(set: &[bool]) -> Value {
    Value::Bytes(
        set.chunks(8).rev().map(|bits| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))).collect(),
    )
}
