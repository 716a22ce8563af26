//! What to do next about one table: a pure function of its state and a survey of the source.

mod blind_spots;
mod losses;
mod polled;
mod start;
mod unlogged;

use std::sync::Arc;

use losses::at;
pub use polled::head;
use start::{Occasion, capture, covering};
pub use start::{capture_has_not_run, fresh_replica};
pub use unlogged::CHEAP_RELOAD_ROWS;

use super::{
    continuity::{Continuity, continuity},
    shape::{Remedy, Shaper, differences, retyped_columns},
};
use crate::{
    config::{Policy, TableRule},
    error::{Error, Result},
    model::{
        Alert, AlertKind, Clock, Column, Ddl, Instance, Layout, Load, Lsn, Mode, Obstacle, Origin, Position, Replaces,
        Replica, SourceTable, Storage, Survey, TableName, TableState,
    },
    source::{Reading, scripts},
    target::{Action, Inventory},
};

/// While two rows have one key, a table up to this size is copied by every run, to see whether they still do.
const RETRIED_ROWS: u64 = 100_000;

#[derive(Debug)]
pub enum Step {
    /// Read changes from the position on, but not beyond `until`, where another capture instance takes over.
    Follow {
        reading: Reading,
        until: Option<Lsn>,
        /// To be recorded with the next position.
        ddl: Ddl,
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

impl Step {
    fn load(&mut self) -> Option<&mut Load> {
        if let Self::Change { replica, .. } = self { replica.load.as_mut() } else { None }
    }

    /// Notes in a load from when on the table that it replaces knows nothing of the past.
    fn after_gap(mut self, old: Option<&Replica>) -> Self {
        if let (Some(load), Some(old)) = (self.load(), old.filter(|old| old.layout.mode != Mode::Mirror)) {
            load.gap_from.get_or_insert(old.clock.utc);
            load.mends_rows = true;
        }
        self
    }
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
        let target = self.rule.target(self.name);
        if state.dormant {
            self.planner.inventory.require_unclaimed(&target, self.name)?;
        }
        if state.replica.as_ref().and_then(Replica::published).is_some_and(|it| self.is_its_target(&it.target))
            && self.planner.inventory.replaced.contains(self.name)
        {
            return Err(Error::refused(format!(
                "the warehouse's {target} is no longer the table that Wakeline made: it was replaced, or put back from a copy"
            ))
            .remedy(format!("rename or drop it, or take it over with `wakeline adopt {}`", self.name.as_argument())));
        }
        if !forced {
            self.require_still_excluded(state)?;
        }
        let Some(replica) = &state.replica else { return self.start_over(self.table(None)?, None, false, None) };
        let is_published = replica.published().is_some();
        let survey = self.planner.survey;
        let continuity = match &replica.poll {
            Some(poll) => polled::continuity(replica, poll, survey.tables.get(self.name), survey),
            None => continuity(replica, survey, self.planner.policy.converges),
        };
        let rewind = match continuity {
            Continuity::Rewound(evidence) => Some(self.rewind(replica, evidence)),
            _ => state.hold.clone().filter(|hold| hold.kind.outlasts_its_cause()),
        };
        match rewind {
            Some(_) if forced || !is_published => {
                let table = self.table(None)?;
                return self.rename(table, state).map_or_else(|| self.start_over(table, Some(replica), true, None), Ok);
            }
            Some(alert) => return Ok(Step::Hold(alert)),
            None => {}
        }
        let table = self.table(Some(replica))?;
        if let Some(step) = self.rename(table, state) {
            return Ok(step);
        }
        let rescue = continuity != Continuity::Unbroken;
        if self.method(table)?.as_ref() != replica.poll.as_ref().map(|poll| &poll.method) {
            let cause = self.notice("its changes are now found in another way, so it is loaded again");
            return self.start_over(table, Some(replica), rescue, Some(cause));
        }
        if continuity == Continuity::Behind && !forced {
            let message = format!("the source has not reached the warehouse's position{}", at(replica));
            self.alert(
                AlertKind::SourceBehind,
                message,
                "wait for it; if it is a secondary, check that it is synchronising",
            );
            return Ok(Step::Wait);
        }
        if self.planner.inventory.lost.contains(self.name) {
            let cause = self.notice(match replica.layout.storage {
                Storage::Events => {
                    "its topic is gone, or its name, `partitions` or `schemas` changed, so it is loaded again"
                }
                _ => "the table beneath its view is gone or was replaced, so it is loaded again",
            });
            return self.start_over(table, Some(replica), false, Some(cause));
        }
        if replica.published().is_some_and(|layout| !self.planner.inventory.has(&layout.target)) {
            let cause = self.notice("its table in the warehouse is gone, so it is loaded again");
            return self.start_over(table, Some(replica), false, Some(cause));
        }
        if !self.is_its_target(&replica.layout.target) {
            let cause = self.notice(format!("it is loaded into {target}; {} stays as it is", replica.layout.target));
            return self.start_over(table, Some(replica), false, Some(cause));
        }
        if let Some(step) = self.get_past_obstacle(table, state, replica, (forced, rescue))? {
            return Ok(step);
        }
        match &replica.poll {
            Some(_) if rescue => return self.start_over(table, Some(replica), true, None),
            Some(poll) => return self.poll_on(table, replica, poll, forced),
            None => {}
        }
        // Where a restore cannot be ruled out, an instance made after it could cover the position by chance.
        let is_ours = |it: &Instance| (it.id, it.created) == (replica.capture.instance_id, replica.capture.created);
        let is_same = table.id == replica.capture.table_id && (!rescue || table.instances.iter().any(is_ours));
        match covering(table, replica.position.lsn).filter(|_| is_same) {
            Some(instance) if !rescue || !forced => self.go_on(table, instance, replica, forced),
            _ if forced || !is_published => self.mend(table, replica, rescue, None),
            _ => self.gap(table, replica, rescue),
        }
    }

    /// A load from the position would be followed by the very change that holds the table, so it begins at the present.
    fn get_past_obstacle(
        &mut self,
        table: &'a SourceTable,
        state: &TableState,
        replica: &Replica,
        (forced, rescue): (bool, bool),
    ) -> Result<Option<Step>> {
        // An audit or history table loses the changes that are skipped.
        let loses_nothing = replica.layout.mode == Mode::Mirror || replica.published().is_none();
        let wanted = || {
            let instance = self.present(table).ok_or_else(capture_has_not_run)?.0;
            Ok::<_, Error>(self.reading(table, &instance, replica.published())?.layout)
        };
        let skips = match replica.obstacle {
            Some(Obstacle::DuplicateKeys) => {
                let wanted = wanted()?;
                let is_mended = !wanted.is_key_unenforced || !wanted.has_key_of(&replica.layout);
                if !(forced || (loses_nothing && (is_mended || table.rows() <= RETRIED_ROWS))) {
                    return Err(Error::duplicate_keys());
                }
                true
            }
            _ if !forced => false,
            Some(Obstacle::UnreadableChange) if !loses_nothing => differences(&replica.layout, &*wanted()?).is_empty(),
            _ => state.hold.is_some() && replica.layout.mode == Mode::Mirror,
        };
        if skips
            && !forced
            && let Some(error) = self.unconsented(table, replica)?
        {
            return Err(error);
        }
        skips.then(|| self.start_over(table, Some(replica), rescue, None)).transpose()
    }

    /// An exclusion goes by names, and must not end because the source has changed one.
    fn require_still_excluded(&self, state: &TableState) -> Result<()> {
        let Planner { survey, inventory, .. } = self.planner;
        let Some(table) = survey.tables.get(self.name).filter(|table| !table.columns.is_empty()) else { return Ok(()) };
        let under_its_old_name = || {
            let gone = inventory.states.values().filter(|other| !survey.tables.contains_key(&other.name));
            gone.filter_map(|other| other.replica.as_ref()).find(|other| other.capture.table_id == table.id)
        };
        match state.replica.as_ref().or_else(under_its_old_name).filter(|known| known.capture.table_id == table.id) {
            Some(known) => self.shaper(table).require_still_excluded(&known.layout.excluded, state.replica.is_none()),
            None => Ok(()),
        }
    }

    /// Gives the warehouse's columns the names that the config now has for them, before anything goes by those names.
    fn rename(&mut self, table: &'a SourceTable, state: &TableState) -> Option<Step> {
        let (replica, Planner { inventory, policy, .. }) = (state.replica.as_ref()?, self.planner);
        let from = replica.published().filter(|it| self.is_its_target(&it.target) && inventory.has(&it.target))?;
        let to = Arc::new(self.shaper(table).renamed(from, state.version)?);
        let changed = || from.columns.iter().zip(&to.columns).filter(|(was, is)| was.name != is.name);
        // Without transactions, a name that passes from one column to another would pass again after a crash.
        let passes_a_name_on = changed().any(|(_, is)| from.column(&is.name).is_some()) || from.retired != to.retired;
        let is_too_much = passes_a_name_on || replica.load.is_some() || !to.has_key_of(from);
        if inventory.lost.contains(self.name) || (policy.appends() && is_too_much) {
            return None;
        }
        self.alerts.push(self.notice("some of its columns were renamed in the warehouse, as the config says"));
        let (action, mut next) = (Action::Rename { from: from.clone(), to: to.clone() }, replica.clone());
        next.leftovers.aliases.extend(changed().filter_map(|(was, _)| match &was.origin {
            Origin::Column(source) => Some((source.to_lowercase(), was.name.to_lowercase())),
            Origin::Expression(_) => None,
        }));
        next.leftovers.aliases.sort();
        next.leftovers.aliases.dedup();
        Some(match &replica.load {
            Some(Load { replaces: Replaces::Live, .. }) => {
                self.load(Replica { layout: to, ..next }, table, Replaces::Live, Occasion::default(), Some(action))
            }
            Some(load) => {
                let load = Some(Load { replaces: Replaces::Stale(to), ..load.clone() });
                Step::Change { replica: Box::new(Replica { load, ..next }), actions: vec![action] }
            }
            None => Step::Change { replica: Box::new(Replica { layout: to, ..next }), actions: vec![action] },
        })
    }

    fn is_its_target(&self, table: &TableName) -> bool {
        let wanted = self.rule.target(self.name);
        if self.planner.policy.appends() { *table == wanted } else { table.folded() == wanted.folded() }
    }

    fn table(&self, replica: Option<&Replica>) -> Result<&'a SourceTable> {
        let tables = &self.planner.survey.tables;
        match tables.get(self.name) {
            Some(table) if table.is_hidden => Err(Error::refused("the login may no longer read it").remedy(format!(
                "GRANT SELECT ON {} to the login's user; or, if it is no longer wanted, give it `skip = true` in the config",
                self.name.bracketed()
            ))),
            Some(table) if !table.instances.is_empty() || self.rule.via.is_polled() => self.require_unveiled(table).map(|()| table),
            Some(table) if table.is_view => {
                Err(Error::refused("a view cannot have CDC").remedy("give it another `via`, like \"full\""))
            }
            Some(table) if table.tracked => Err(Error::refused("the login may not read its changes").remedy(format!(
                "GRANT SELECT ON {} to the login's user, and add the user to the capture instance's gating role, if any",
                self.name.bracketed()
            ))),
            Some(_) => Err(Error::refused("CDC is not enabled on this table")
                .remedy(format!("give it `skip = true` in the config, or have a DBA run {}", scripts::enable_table(self.name)))),
            None => Err(match tables.iter().find(|(_, table)| Some(table.id) == replica.map(|it| it.capture.table_id)) {
                Some((new_name, _)) => Error::refused(format!("it has been renamed to {new_name}"))
                    .remedy("give it the new name in the config"),
                None => Error::refused("the source has no such table, or the login may not see it")
                    .remedy("correct its name in the config, or grant SELECT on it"),
            }),
        }
    }

    /// A load or a repair from a veiled table would write masks, or delete rows that are only hidden.
    fn require_unveiled(&self, table: &'a SourceTable) -> Result<()> {
        if table.has_row_security && !self.rule.sees_all_rows {
            return Err(Error::refused("row-level security may hide some of its rows from this login").remedy(
                "exempt the login in the policy's predicate, and then set `sees_all_rows = true` for this table",
            ));
        }
        match self.shaper(table).wanted()?.iter().find(|column| table.masked_columns.contains(&column.id)) {
            Some(column) => Err(Error::refused(format!("this login gets the column {} masked", column.name))
                .remedy("GRANT UNMASK to the login's user, or name the column in this table's `exclude`")),
            None => Ok(()),
        }
    }

    fn shaper(&self, table: &'a SourceTable) -> Shaper<'a> {
        let Planner { policy, survey, .. } = self.planner;
        Shaper { name: self.name, table, rule: self.rule, storage: policy.storage, survey }
    }

    /// How to read the table into one that is `published`, or into a new one.
    fn reading(&self, table: &'a SourceTable, instance: &Instance, published: Option<&Arc<Layout>>) -> Result<Reading> {
        let reading = self.shaper(table).reading(instance, published.map(|layout| &**layout))?;
        let change = match (published, &reading.layout) {
            (Some(old), new) if old.mode != new.mode => format!("its mode changed from {} to {}", old.mode, new.mode),
            (Some(old), new) if new.mode != Mode::Mirror && !new.keeps_key_of(old) => "its key changed".into(),
            _ => return Ok(reading),
        };
        Err(Error::refused(format!("{change}, and the rows in the warehouse cannot be carried over"))
            .remedy("rename the warehouse's table, or set `target_table`; the next run then loads a new one"))
    }

    /// No change since the position is missing from `instance`.
    fn go_on(&mut self, table: &'a SourceTable, instance: &Instance, replica: &Replica, forced: bool) -> Result<Step> {
        let reading = self.reading(table, instance, replica.published())?;
        let (remedies, mut reasons): (Vec<_>, Vec<_>) =
            differences(&replica.layout, &reading.layout).into_iter().unzip();
        let mut remedy = remedies.into_iter().max();
        let retyped = retyped_columns(&replica.layout, &reading.layout);
        let unlogged = self.unlogged(table, replica, retyped);
        let restart = match replica.load {
            Some(_) if self.planner.inventory.lost_copies.contains(self.name) => Some("its unfinished copy is gone"),
            Some(_) if reading.layout.is_key_unenforced != replica.layout.is_key_unenforced => {
                Some("the index on its key changed")
            }
            _ => None,
        };
        for reason in unlogged.recopy.into_iter().chain(restart) {
            remedy = remedy.max(Some(Remedy::Refill));
            reasons.push(reason.into());
        }
        let reasons = reasons.join("; ");
        if remedy == Some(Remedy::Consent) && !forced && replica.published().is_some() {
            return Err(self.needs_consent(&reasons));
        }
        let capture = capture(table, instance, unlogged.ddl);
        let mut next = Replica { layout: reading.layout.clone(), capture, ..replica.clone() };
        if unlogged.doubt.is_some() {
            (next.doubt, next.partitions) = (unlogged.doubt, table.partitions.clone());
        }
        if remedy.is_none() && !forced {
            if replica.poll.is_none() {
                self.note_uncaptured(table, instance)?;
                // An adoption compares its table before it has settled, and needs a plan to follow it.
                if replica.unsettled.is_none() {
                    next.left_out = self.note_computed(table, &next.layout, &replica.left_out)?;
                }
            }
            // That alone is no reason for a commit, which would cost the frame that is under way.
            let ddl = std::mem::replace(&mut next.capture.ddl, replica.capture.ddl);
            if next != *replica {
                next.capture.ddl = ddl;
                return Ok(Step::Change { replica: Box::new(next), actions: Vec::new() });
            }
            let newer = table.instances.iter().skip_while(|other| other.id != instance.id).nth(1);
            return Ok(Step::Follow { reading, until: newer.and_then(|newer| newer.minimum).map(Lsn::previous), ddl });
        }
        // An audit or history table must get every change that can be read, whatever its other rows are waiting for.
        let keeps_the_past = next.layout.mode != Mode::Mirror && next.layout.keeps_key_of(&replica.layout);
        let keeps_feeding = replica.feeds_table() && (remedy < Some(Remedy::Rebuild) || keeps_the_past);
        let reshape = (keeps_feeding && next.layout != replica.layout).then(|| Action::Reshape(replica.layout.clone()));
        if remedy == Some(Remedy::Alter) && replica.load.is_none() && !forced {
            self.alerts.push(self.notice(reasons));
            return Ok(Step::Change { replica: Box::new(next), actions: reshape.into_iter().collect() });
        }
        let replaces = match replica.published() {
            _ if keeps_feeding => Replaces::Live,
            published => published.cloned().map_or(Replaces::Nothing, Replaces::Stale),
        };
        let is_news = remedy.is_some() && !replica.capture.ddl.has_spoilt_copy;
        let cause = is_news.then(|| self.notice(format!("{reasons}; the table is being copied again")));
        let follows_ddl = retyped > 0 || unlogged.recopy.is_some();
        let is_unsettled = |column: &&Column| replica.layout.column(&column.name) != Some(column);
        let filling: Vec<_> =
            next.layout.columns.iter().filter(is_unsettled).map(|column| column.name.clone()).collect();
        // After a restore that took nothing back, the copy is of the database as it now is.
        let identity = self.planner.survey.identity.clone().or(next.position.identity.clone());
        let next = Replica { position: Position { identity, ..next.position.clone() }, ..next };
        let mut step = self.load(next, table, replaces, Occasion { rescue: false, cause, follows_ddl }, reshape);
        step.load().into_iter().for_each(|load| load.filling.extend(filling.clone()));
        Ok(step)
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
        let Some((instance, lsn)) = self.present(table) else { return Ok(Step::AwaitCapture) };
        let published =
            old.and_then(Replica::published).filter(|it| inventory.has(&it.target) && self.is_its_target(&it.target));
        let layout = self.reading(table, &instance, published)?.layout;
        if published.is_none() {
            self.require_free(&layout)?;
        }
        let left_out = self.note_computed(table, &layout, old.map_or(&[], |old| &old.left_out))?;
        let mut leftovers = old.map(|old| old.leftovers.clone()).unwrap_or_default();
        match old.map(Replica::published) {
            Some(Some(left)) if !self.is_its_target(&left.target) && !inventory.replaced.contains(self.name) => {
                leftovers.tables.push(left.target.clone());
                leftovers.cleared.clear();
            }
            Some(_) => {}
            None => leftovers.cleared = layout.excluded.iter().map(|column| column.name.clone()).collect(),
        }
        leftovers.tables.retain(|table| inventory.has(table));
        let replica = Replica {
            leftovers,
            load: old.and_then(|old| old.load.clone()),
            clock: Clock::start(survey.head, survey.now, old.map(|old| old.clock)),
            generation: old.map_or(0, |old| old.generation),
            left_out,
            changes_applied: old.map_or(0, |old| old.changes_applied),
            partitions: old
                .filter(|old| old.capture.table_id == table.id)
                .map_or(Vec::new(), |it| it.partitions.clone()),
            ..self.new_replica(layout, table, &instance, lsn)?
        };
        let replaces = published.cloned().map_or(Replaces::Nothing, Replaces::Stale);
        let occasion = Occasion { rescue, cause, follows_ddl: false };
        Ok(self.load(replica, table, replaces, occasion, None).after_gap(old.filter(|_| published.is_some())))
    }

    fn require_free(&self, layout: &Layout) -> Result<()> {
        self.planner.inventory.require_unclaimed(&layout.target, self.name)?;
        // In Kafka, a name in other letter case is another topic.
        let mut replicas = self.planner.inventory.states.values().flat_map(|state| &state.replica);
        let is_new_topic = layout.storage == Storage::Events && replicas.all(|it| it.layout.target != layout.target);
        if !self.planner.inventory.has(&layout.target) || is_new_topic {
            return Ok(());
        }
        Err(Error::refused(format!("the warehouse already has a {} that was not made for this table", layout.target))
            .remedy(format!(
                "rename or drop that one, or take it over with `wakeline adopt {}`",
                self.name.as_argument()
            )))
    }

    fn needs_consent(&self, reasons: &str) -> Error {
        Error::refused(format!("{reasons}; the warehouse's column cannot take the new values")).remedy(format!(
            "run `wakeline reload {}`, which keeps the old column under another name and adds the new one",
            self.name.as_argument()
        ))
    }

    fn notice(&self, message: impl Into<String>) -> Alert {
        Alert::new(AlertKind::SchemaChange, self.name, message, "nothing to do")
    }

    fn alert(&mut self, kind: AlertKind, message: impl Into<String>, remedy: impl Into<String>) {
        self.alerts.push(Alert::new(kind, self.name, message, remedy));
    }
}
