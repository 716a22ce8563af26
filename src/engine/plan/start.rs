//! Where a table begins: its instance, its first position, and its load.

use std::{borrow::Cow, sync::Arc};

use super::{Case, Planner, Step};
use crate::{
    config::{Policy, TableRule},
    error::{Error, Result},
    model::{
        Alert, Capture, Clock, Ddl, Instance, Layout, Leftovers, Load, Lsn, Partition, Poll, Position, Progress,
        Replaces, Replica, SourceTable, Survey, TableName, Via,
    },
    target::{Action, Inventory},
};

pub(super) fn capture(table: &SourceTable, instance: &Instance, ddl: Ddl) -> Capture {
    Capture {
        ddl,
        table_id: table.id,
        instance: instance.name.clone(),
        instance_id: instance.id,
        created: instance.created,
        column_ids: instance.column_ids.clone(),
    }
}

/// The state of a table that has every change up to `lsn`, or up to the present.
pub fn fresh_replica(
    name: &TableName,
    rule: &TableRule,
    policy: &Policy,
    survey: &Survey,
    lsn: Option<Lsn>,
) -> Result<Replica> {
    let planner = Planner { survey, inventory: &Inventory::default(), policy, mends_gaps: false };
    let case = Case { planner: &planner, name, rule, alerts: Vec::new(), upkeep: None };
    let table = case.table(None)?;
    let (whole, present) = case.present(table).ok_or_else(capture_has_not_run)?;
    if rule.via.is_polled() {
        if lsn.is_some() {
            return Err(Error::refused("a table without CDC has no LSN").remedy("leave --lsn out"));
        }
        return case.new_replica(case.shaper(table).reading(&whole, None)?.layout, table, &whole, present);
    }
    let lsn = lsn.unwrap_or(present);
    let Some(instance) = covering(table, lsn).filter(|_| lsn <= present) else {
        let first = table.instances.iter().filter_map(|instance| instance.minimum).min().unwrap_or_default();
        return Err(Error::refused(format!(
            "CDC cannot go on from {lsn}: it has this table's changes from {first} to {present}"
        ))
        .remedy("leave --lsn out, and the table is compared and mended instead"));
    };
    case.new_replica(case.shaper(table).reading(instance, None)?.layout, table, instance, lsn)
}

pub fn capture_has_not_run() -> Error {
    Error::refused("its capture instance has no first LSN yet, so capture has not run for it")
        .remedy("start SQL Server Agent and the database's capture job")
}

/// The newest instance that has every change after `lsn`.
pub(super) fn covering(table: &SourceTable, lsn: Lsn) -> Option<&Instance> {
    table.instances.iter().rfind(|instance| instance.minimum.is_some_and(|minimum| minimum <= lsn.next()))
}

impl<'a> Case<'a> {
    /// The newest instance that can be read, and the position at which to begin with it. Right after CDC is enabled,
    /// an instance begins above all that has been captured.
    pub(super) fn present(&self, table: &'a SourceTable) -> Option<(Cow<'a, Instance>, Lsn)> {
        if self.rule.via.is_polled() {
            return Some((Cow::Owned(table.whole_instance()), Lsn::ZERO));
        }
        let (instance, minimum) = table.instances.iter().rev().find_map(|it| Some((it, it.minimum?)))?;
        Some((Cow::Borrowed(instance), self.planner.survey.head_lsn().max(minimum.previous())))
    }

    pub(super) fn new_replica(
        &self,
        layout: Arc<Layout>,
        table: &'a SourceTable,
        instance: &Instance,
        lsn: Lsn,
    ) -> Result<Replica> {
        let (survey, poll) = (self.planner.survey, self.new_poll(table)?);
        let anchor = survey.head.filter(|head| head.lsn <= lsn);
        Ok(Replica {
            layout,
            capture: capture(table, instance, Ddl::start(table, lsn, survey.now.local)),
            position: Position { lsn, anchor, identity: survey.identity.clone() },
            clock: Clock::start(anchor, survey.now, None),
            load: None,
            unsettled: None,
            generation: 0,
            partitions: watched_partitions(table, poll.as_ref()),
            poll,
            left_out: Vec::new(),
            obstacle: None,
            doubt: None,
            leftovers: Leftovers::default(),
            changes_applied: 0,
            read_millis: 0,
        })
    }
}

/// A table that is replaced whole needs no watching.
fn watched_partitions(table: &SourceTable, poll: Option<&Poll>) -> Vec<Partition> {
    if poll.is_some_and(|poll| poll.method.via == Via::Full) { Vec::new() } else { table.partitions.clone() }
}

/// Why a load begins, and what it must see to.
#[derive(Default)]
pub(super) struct Occasion {
    pub rescue: bool,
    pub cause: Option<Alert>,
    /// DDL has changed rows, and older changes must not be replayed over them.
    pub follows_ddl: bool,
}

impl Case<'_> {
    /// Begins a load at the replica's position. It takes over what an unfinished load still owed.
    pub(super) fn load(
        &self,
        mut replica: Replica,
        table: &SourceTable,
        replaces: Replaces,
        occasion: Occasion,
        first: Option<Action>,
    ) -> Step {
        let (owed, is_captured) = (replica.load.take(), replica.poll.is_none());
        let ids = |partitions: &[Partition]| Vec::from_iter(partitions.iter().map(|partition| partition.id));
        let is_switched = !replica.partitions.is_empty() && ids(&replica.partitions) != ids(&table.partitions);
        let was_waiting = owed.as_ref().is_some_and(|load| load.progress == Progress::AwaitingSwitch);
        let waits = (is_captured && (occasion.follows_ddl || is_switched || was_waiting))
            || (replica.via() == Via::FramedLog && replica.generation > 0);
        // Under another key, the old rows cannot be matched, and go with whatever the user had added to them.
        let loses_rows = matches!(&replaces, Replaces::Stale(old) if !replica.layout.keeps_key_of(old));
        let has_table = replaces != Replaces::Nothing;
        let owed_cause = owed.as_ref().and_then(|load| load.cause.clone());
        let load = Load {
            rescue: has_table && (occasion.rescue || loses_rows || owed.as_ref().is_some_and(|load| load.rescue)),
            mends_rows: has_table && (is_switched || owed.as_ref().is_some_and(|load| load.mends_rows)),
            cause: [owed_cause, occasion.cause].into_iter().flatten().max_by_key(|alert| alert.kind.needs_attention()),
            gap_from: owed.as_ref().and_then(|load| load.gap_from).filter(|_| has_table),
            filling: owed.map_or(Vec::new(), |load| load.filling),
            replaces,
            progress: if waits { Progress::AwaitingSwitch } else { Progress::After(None) },
            rows: 0,
        };
        let ddl = replica.capture.ddl;
        replica.capture.ddl = match waits || !is_captured {
            true => Ddl { copied_near: None, has_spoilt_copy: false, ..ddl },
            false => ddl.before_copy(table, replica.position.anchor, self.planner.survey.now.local),
        };
        let (generation, partitions) = (replica.generation + 1, watched_partitions(table, replica.poll.as_ref()));
        let replica = Replica { load: Some(load), unsettled: None, doubt: None, generation, partitions, ..replica };
        Step::Change { replica: Box::new(replica), actions: first.into_iter().chain([Action::StartLoad]).collect() }
    }
}
