//! What to do next about one table: a pure function of its state and a survey of the source.

use std::sync::Arc;

use super::{
    continuity::{Continuity, continuity},
    shape::{Remedy, Shaper, differences},
};
use crate::{
    config::{Policy, TableRule},
    error::{Error, Result},
    model::{
        Alert, AlertKind, Capture, Instance, Layout, Load, Lsn, Partition, Position, Progress, Replaces, Replica,
        SourceTable, Survey, TableName, TableState, bracket,
    },
    source::{Reading, scripts},
    target::{Action, Inventory},
};

/// A table this small is copied again on the mere suspicion of a partition switch.
const CHEAP_RELOAD_ROWS: u64 = 1_000_000;

#[derive(Debug)]
pub enum Step {
    /// Read changes from the position on, but not beyond `until`, where another capture instance takes over.
    Follow {
        reading: Reading,
        until: Option<Lsn>,
    },
    /// Commit this state, and then plan again.
    Change {
        replica: Box<Replica>,
        actions: Vec<Action>,
    },
    /// Capture has not given the instance its first LSN yet.
    AwaitCapture,
    /// The source is behind the warehouse.
    Wait,
    Hold(Alert),
}

/// Work on the source that `manage_capture` allows.
#[derive(Debug)]
pub enum Upkeep {
    AddInstance { like: Instance, columns: Vec<String> },
    DropInstance(String),
}

#[derive(Debug)]
pub struct Plan {
    pub step: Step,
    pub alerts: Vec<Alert>,
    pub upkeep: Option<Upkeep>,
}

pub struct Planner<'a> {
    pub survey: &'a Survey,
    pub inventory: &'a Inventory,
    pub policy: &'a Policy,
    /// Whether a gap is mended by a reload, rather than held.
    pub mends_gaps: bool,
}

impl Planner<'_> {
    /// With `forced`, the user has asked for a reload.
    pub fn plan(&self, state: &TableState, rule: &TableRule, forced: bool) -> Plan {
        let mut case = Case { planner: self, name: &state.name, rule, alerts: Vec::new(), upkeep: None };
        let step = case.step(state, forced).unwrap_or_else(|error| Step::Hold(Alert::held(&state.name, error)));
        Plan { step, alerts: case.alerts, upkeep: case.upkeep }
    }
}

struct Case<'a> {
    planner: &'a Planner<'a>,
    name: &'a TableName,
    rule: &'a TableRule,
    alerts: Vec<Alert>,
    upkeep: Option<Upkeep>,
}

impl<'a> Case<'a> {
    fn step(&mut self, state: &TableState, forced: bool) -> Result<Step> {
        let Some(replica) = &state.replica else { return self.start_over(self.table(None)?, None, false, None) };
        let is_published = replica.published().is_some();
        let continuity = continuity(replica, self.planner.survey);
        let rewind = match continuity {
            Continuity::Rewound(evidence) => Some(self.rewind(replica, evidence)),
            _ => state.hold.clone().filter(|hold| hold.kind.outlasts_its_cause()),
        };
        match rewind {
            Some(_) if forced || !is_published => return self.start_over(self.table(None)?, Some(replica), true, None),
            Some(alert) => return Ok(Step::Hold(alert)),
            None => {}
        }
        let table = self.table(Some(replica))?;
        let rescue = continuity != Continuity::Unbroken;
        if continuity == Continuity::Behind && !forced {
            let message = format!("the source has not reached the warehouse's position, {}", replica.position.lsn);
            self.alert(
                AlertKind::SourceBehind,
                message,
                "wait for it; if it is a secondary, check that it is synchronising",
            );
            return Ok(Step::Wait);
        }
        if replica.published().is_some_and(|layout| !self.planner.inventory.has(&layout.target)) {
            let cause = self.notice("its table in the warehouse is gone, so it is loaded again");
            return self.start_over(table, Some(replica), false, Some(cause));
        }
        // Where a restore cannot be ruled out, an instance made after it could cover the position by chance.
        let is_ours = |it: &Instance| (it.id, it.created) == (replica.capture.instance_id, replica.capture.created);
        let is_same = table.id == replica.capture.table_id && (!rescue || table.instances.iter().any(is_ours));
        match covering(table, replica.position.lsn).filter(|_| is_same) {
            Some(instance) if !rescue || !forced => self.go_on(table, instance, replica, forced),
            _ if forced || !is_published => self.start_over(table, Some(replica), rescue, None),
            _ => self.gap(table, replica, rescue),
        }
    }

    fn table(&self, replica: Option<&Replica>) -> Result<&'a SourceTable> {
        let tables = &self.planner.survey.tables;
        match tables.get(self.name) {
            Some(table) if !table.instances.is_empty() => Ok(table),
            Some(table) if table.tracked => Err(Error::refused("the login may not read its changes").remedy(format!(
                "GRANT SELECT ON {} to the login's user, and add the user to the capture instance's gating role, if any",
                self.name.bracketed()
            ))),
            Some(_) => Err(Error::refused("CDC is not enabled on this table")
                .remedy(format!("have a DBA run {}", scripts::enable_table(self.name)))),
            None => Err(match tables.iter().find(|(_, table)| Some(table.id) == replica.map(|it| it.capture.table_id)) {
                Some((new_name, _)) => Error::refused(format!("it has been renamed to {new_name}"))
                    .remedy("give it the new name in the config"),
                None => Error::refused("the source has no such table, or the login may not see it")
                    .remedy("correct its name in the config, or grant SELECT on it"),
            }),
        }
    }

    fn shaper(&self, table: &'a SourceTable) -> Shaper<'a> {
        let Planner { policy, survey, .. } = self.planner;
        Shaper {
            name: self.name,
            table,
            rule: self.rule,
            storage: policy.storage,
            case_sensitive: survey.case_sensitive,
        }
    }

    /// No change since the position is missing from `instance`.
    fn go_on(&mut self, table: &'a SourceTable, instance: &Instance, replica: &Replica, forced: bool) -> Result<Step> {
        let reading = self.shaper(table).reading(instance, replica.published().map(|layout| &**layout))?;
        let (remedies, mut reasons): (Vec<_>, Vec<_>) =
            differences(&replica.layout, &reading.layout).into_iter().unzip();
        let mut remedy = remedies.into_iter().max();
        if self.was_switched(&replica.partitions, table) {
            remedy = remedy.max(Some(Remedy::Refill));
            reasons.push("a partition was switched or rebuilt, and CDC captures no rows that a switch moves".into());
        }
        let reasons = reasons.join("; ");
        if remedy == Some(Remedy::Consent) && !forced && replica.published().is_some() {
            return Err(self.needs_consent(&reasons));
        }
        let next = Replica { layout: reading.layout.clone(), capture: capture(table, instance), ..replica.clone() };
        if remedy.is_none() && !forced {
            self.note_uncaptured(table, instance)?;
            if next != *replica {
                return Ok(Step::Change { replica: Box::new(next), actions: Vec::new() });
            }
            let newer = table.instances.iter().skip_while(|other| other.id != instance.id).nth(1);
            return Ok(Step::Follow { reading, until: newer.and_then(|newer| newer.minimum).map(Lsn::previous) });
        }
        let keeps_feeding = replica.feeds_table() && remedy < Some(Remedy::Rebuild);
        let reshape = (keeps_feeding && next.layout != replica.layout).then(|| Action::Reshape(replica.layout.clone()));
        if remedy == Some(Remedy::Alter) && replica.load.is_none() && !forced {
            self.alerts.push(self.notice(reasons));
            return Ok(Step::Change { replica: Box::new(next), actions: reshape.into_iter().collect() });
        }
        let replaces = match replica.published() {
            _ if keeps_feeding => Replaces::Live,
            published => published.cloned().map_or(Replaces::Nothing, Replaces::Stale),
        };
        let cause = remedy.map(|_| self.notice(format!("{reasons}; the table is being copied again")));
        Ok(load(next, table, replaces, false, cause, reshape))
    }

    /// Begins a load from the present, whatever the position was.
    fn start_over(
        &mut self,
        table: &'a SourceTable,
        old: Option<&Replica>,
        rescue: bool,
        cause: Option<Alert>,
    ) -> Result<Step> {
        let Planner { survey, inventory, .. } = self.planner;
        let Some((instance, lsn)) = present(table, survey) else {
            return Ok(Step::AwaitCapture);
        };
        let published = old.and_then(Replica::published).filter(|layout| inventory.has(&layout.target));
        let layout = self.shaper(table).reading(instance, published.map(|layout| &**layout))?.layout;
        if published.is_none() {
            self.require_free(&layout)?;
            self.note_computed(table, &layout);
        }
        let replica = Replica {
            load: old.and_then(|old| old.load.clone()),
            generation: old.map_or(0, |old| old.generation),
            changes_applied: old.map_or(0, |old| old.changes_applied),
            partitions: old
                .filter(|old| old.capture.table_id == table.id)
                .map_or(Vec::new(), |it| it.partitions.clone()),
            ..new_replica(layout, table, instance, lsn, survey)
        };
        let replaces = published.cloned().map_or(Replaces::Nothing, Replaces::Stale);
        Ok(load(replica, table, replaces, rescue, cause, None))
    }

    fn note_computed(&mut self, table: &SourceTable, layout: &Layout) {
        for column in table.columns.iter().filter(|column| column.computed && layout.column(&column.name).is_none()) {
            let message = format!("the computed column {} is left out, because CDC has only NULL for it", column.name);
            self.alert(AlertKind::LeftOut, message, "compute it in a view in the warehouse");
        }
    }

    fn require_free(&self, layout: &Layout) -> Result<()> {
        if !self.planner.inventory.has(&layout.target) {
            return Ok(());
        }
        Err(Error::refused(format!("the warehouse already has a {} that was not made for this table", layout.target))
            .remedy(format!(
                "rename or drop that one, or take it over with `wakeline adopt {}`",
                self.name.as_argument()
            )))
    }

    fn gap(&mut self, table: &'a SourceTable, replica: &Replica, rescue: bool) -> Result<Step> {
        let Some(minimum) = table.instances.iter().filter_map(|instance| instance.minimum).min() else {
            return Ok(Step::AwaitCapture);
        };
        let why = match table.instance(replica.capture.instance_id) {
            _ if table.id != replica.capture.table_id => "the table was dropped and made again",
            Some(instance) if instance.created == replica.capture.created => {
                "cleanup removed them before they were read"
            }
            _ => "its capture instance was dropped and made again",
        };
        let (first, last) = (replica.position.lsn.next(), minimum.previous().max(replica.position.lsn.next()));
        let alert = |remedy: String| {
            Alert::new(AlertKind::Gap, self.name, format!("any changes from {first} to {last} are lost: {why}"), remedy)
        };
        let prevention = "to keep it from recurring, sync more often or raise the retention with sys.sp_cdc_change_job";
        if !self.planner.mends_gaps {
            return Ok(Step::Hold(alert(format!("run `wakeline reload {}`; {prevention}", self.name.as_argument()))));
        }
        self.start_over(
            table,
            Some(replica),
            rescue,
            Some(alert(format!("the table is reloaded by this run; {prevention}"))),
        )
    }

    fn rewind(&self, replica: &Replica, evidence: &str) -> Alert {
        let message = format!(
            "the source was restored or replaced: {evidence}. The warehouse, at {}, may be the only copy of some rows",
            replica.position.lsn
        );
        let remedy = format!(
            "run `wakeline reload {}`, which saves the rows that it removes or overwrites. If this is a second \
             database of the same name, give it its own `name` under [source]",
            self.name.as_argument()
        );
        Alert::new(AlertKind::Rewind, self.name, message, remedy)
    }

    fn needs_consent(&self, reasons: &str) -> Error {
        Error::refused(format!("{reasons}; the warehouse's column cannot take the new values")).remedy(format!(
            "run `wakeline reload {}`, which keeps the old column under another name and adds the new one",
            self.name.as_argument()
        ))
    }

    /// A switch and an index rebuild both replace partitions, but a rebuild keeps their number of rows.
    fn was_switched(&mut self, before: &[Partition], table: &SourceTable) -> bool {
        let rows_only_in = |these: &[Partition], those: &[Partition]| {
            let is_shared = |partition: &&Partition| those.binary_search_by_key(&partition.id, |it| it.id).is_ok();
            these.iter().filter(|it| !is_shared(it)).map(|partition| partition.rows).reduce(|a, b| a + b)
        };
        let (gone, come) = (rows_only_in(before, &table.partitions), rows_only_in(&table.partitions, before));
        // Without both, a boundary was split or merged, which moves no row into or out of the table.
        let (Some(gone), Some(come)) = (gone, come) else { return false };
        if table.rows() <= CHEAP_RELOAD_ROWS || gone.abs_diff(come) * 10 > gone.max(come) {
            return true;
        }
        self.alert(
            AlertKind::SchemaChange,
            "a partition was replaced by one of about the same size, as by an index rebuild",
            format!("if it was switched, run `wakeline reconcile --repair --table {}`", self.name.as_argument()),
        );
        false
    }

    fn note_uncaptured(&mut self, table: &'a SourceTable, current: &Instance) -> Result<()> {
        let (oldest, newest) = (&table.instances[0], &table.instances[table.instances.len() - 1]);
        let manages = self.planner.policy.manage_capture;
        if manages && oldest.id != current.id {
            self.upkeep = Some(Upkeep::DropInstance(oldest.name.clone()));
            return Ok(());
        }
        let wanted = self.shaper(table).wanted()?;
        let missing: Vec<_> = wanted.iter().filter(|column| !newest.column_ids.contains(&column.id)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        // Other readers of the changes may want the columns that this one leaves out.
        let kept =
            table.columns.iter().filter(|column| newest.column_ids.contains(&column.id) || wanted.contains(column));
        let columns: Vec<_> = kept.map(|column| column.name.clone()).collect();
        if manages && table.instances.len() == 1 {
            self.upkeep = Some(Upkeep::AddInstance { like: newest.clone(), columns });
            return Ok(());
        }
        let make_room =
            if oldest.id == newest.id { String::new() } else { scripts::drop_instance(self.name, &oldest.name) + " " };
        let names: Vec<_> = missing.iter().map(|column| bracket(&column.name)).collect();
        self.alert(
            AlertKind::UncapturedColumn,
            format!("CDC does not capture {}, so the warehouse goes without", names.join(", ")),
            format!(
                "name it in this table's `exclude`, or set manage_capture = true, or have a DBA run: {make_room}{}",
                scripts::add_instance(self.name, newest, &columns)
            ),
        );
        Ok(())
    }

    fn notice(&self, message: impl Into<String>) -> Alert {
        Alert::new(AlertKind::SchemaChange, self.name, message, "nothing to do")
    }

    fn alert(&mut self, kind: AlertKind, message: impl Into<String>, remedy: impl Into<String>) {
        self.alerts.push(Alert::new(kind, self.name, message, remedy));
    }
}

fn capture(table: &SourceTable, instance: &Instance) -> Capture {
    Capture {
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
    let (_, present) = present(table, survey).ok_or_else(capture_has_not_run)?;
    let lsn = lsn.unwrap_or(present);
    let Some(instance) = covering(table, lsn).filter(|_| lsn <= present) else {
        let first = table.instances.iter().filter_map(|instance| instance.minimum).min().unwrap_or_default();
        return Err(Error::refused(format!(
            "CDC cannot go on from {lsn}: it has this table's changes from {first} to {present}"
        ))
        .remedy("leave --lsn out, and the table is compared and mended instead"));
    };
    Ok(new_replica(case.shaper(table).reading(instance, None)?.layout, table, instance, lsn, survey))
}

pub fn capture_has_not_run() -> Error {
    Error::refused("its capture instance has no first LSN yet, so capture has not run for it")
        .remedy("start SQL Server Agent and the database's capture job")
}

/// The newest instance that has every change after `lsn`.
fn covering(table: &SourceTable, lsn: Lsn) -> Option<&Instance> {
    table.instances.iter().rfind(|instance| instance.minimum.is_some_and(|minimum| minimum <= lsn.next()))
}

/// The newest instance that can be read, and the position at which to begin with it. Right after CDC is enabled,
/// an instance begins above all that has been captured.
fn present<'a>(table: &'a SourceTable, survey: &Survey) -> Option<(&'a Instance, Lsn)> {
    let (instance, minimum) = table.instances.iter().rev().find_map(|it| Some((it, it.minimum?)))?;
    Some((instance, survey.head.map_or(Lsn::ZERO, |head| head.lsn).max(minimum.previous())))
}

fn new_replica(layout: Arc<Layout>, table: &SourceTable, instance: &Instance, lsn: Lsn, survey: &Survey) -> Replica {
    Replica {
        layout,
        capture: capture(table, instance),
        position: Position {
            lsn,
            anchor: survey.head.filter(|head| head.lsn <= lsn),
            identity: survey.identity.clone(),
        },
        load: None,
        unsettled: None,
        generation: 0,
        partitions: table.partitions.clone(),
        changes_applied: 0,
        read_millis: 0,
    }
}

/// Begins a load at the replica's position. It takes over what an unfinished load still owed.
fn load(
    replica: Replica,
    table: &SourceTable,
    replaces: Replaces,
    rescue: bool,
    cause: Option<Alert>,
    first: Option<Action>,
) -> Step {
    let (owed_rescue, owed_cause) = replica.load.clone().map_or((false, None), |load| (load.rescue, load.cause));
    let is_gone = |old: &Partition| table.partitions.binary_search_by_key(&old.id, |it| it.id).is_err();
    let awaits_switch = replica.partitions.iter().any(is_gone)
        || replica.load.as_ref().is_some_and(|load| load.progress == Progress::AwaitingSwitch);
    let load = Load {
        rescue: (rescue || owed_rescue) && replaces != Replaces::Nothing,
        cause: [owed_cause, cause].into_iter().flatten().max_by_key(|alert| alert.kind.needs_attention()),
        replaces,
        progress: if awaits_switch { Progress::AwaitingSwitch } else { Progress::After(None) },
        rows: 0,
    };
    let (generation, partitions) = (replica.generation + 1, table.partitions.clone());
    let replica = Replica { load: Some(load), unsettled: None, generation, partitions, ..replica };
    Step::Change { replica: Box::new(replica), actions: first.into_iter().chain([Action::StartLoad]).collect() }
}
