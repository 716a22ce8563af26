//! Gaps and rewinds: what to say of them, and the reload that mends a gap.

use super::{Case, Step, start::covering};
use crate::{
    engine::shape::{Remedy, differences},
    error::{Error, Result},
    model::{Alert, AlertKind, Clock, Lsn, Mode, Position, Replica, SourceTable},
};

impl<'a> Case<'a> {
    pub(super) fn gap(&mut self, table: &'a SourceTable, replica: &Replica, rescue: bool) -> Result<Step> {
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
        let prevention = "sync more often or raise the retention with sys.sp_cdc_change_job";
        self.after_loss(
            table,
            replica,
            rescue,
            format!("any changes from {first} to {last} are lost: {why}"),
            prevention,
        )
    }

    pub(super) fn after_loss(
        &mut self,
        table: &'a SourceTable,
        replica: &Replica,
        rescue: bool,
        message: String,
        prevention: &str,
    ) -> Result<Step> {
        let alert = |remedy: String| Alert::new(AlertKind::Gap, self.name, &message, remedy);
        let prevention = format!("to keep it from recurring, {prevention}");
        if let Some(Error { message: change, remedy, .. }) = self.unconsented(table, replica)? {
            let message = format!("{message}; and {change}");
            return Ok(Step::Hold(Alert::new(AlertKind::Gap, self.name, message, remedy.unwrap_or_default())));
        }
        if !self.planner.mends_gaps {
            return Ok(Step::Hold(alert(format!("run `wakeline reload {}`; {prevention}", self.name.as_argument()))));
        }
        self.mend(
            table,
            replica,
            rescue,
            Some(alert(format!("nothing, since `wakeline sync` reloads the table; {prevention}"))),
        )
    }

    /// What keeps a load from the present from going ahead unasked.
    pub(super) fn unconsented(&self, table: &'a SourceTable, replica: &Replica) -> Result<Option<Error>> {
        let Some(((instance, _), old)) = self.present(table).zip(replica.published()) else { return Ok(None) };
        let found = differences(old, &self.reading(table, &instance, Some(old))?.layout);
        Ok(found.iter().find(|(remedy, _)| *remedy == Remedy::Consent).map(|(_, reason)| self.needs_consent(reason)))
    }

    pub(super) fn rewind(&self, replica: &Replica, evidence: &str) -> Alert {
        let message = format!(
            "the source was restored or replaced: {evidence}. The warehouse{} may be the only copy of some rows",
            replica.lsn().map_or(String::new(), |_| at(replica) + ",")
        );
        let remedy = format!(
            "run `wakeline reload {}`, which saves the rows that it removes or overwrites. If this is a second \
             database of the same name, give it its own `name` under [source]",
            self.name.as_argument()
        );
        Alert::new(AlertKind::Rewind, self.name, message, remedy)
    }

    /// Reloads a table that has missed changes. One that keeps the past first gets those that can still be read.
    pub(super) fn mend(
        &mut self,
        table: &'a SourceTable,
        old: &Replica,
        rescue: bool,
        cause: Option<Alert>,
    ) -> Result<Step> {
        let survey = self.planner.survey;
        let first = table.instances.iter().filter_map(|instance| instance.minimum).min().map(Lsn::previous);
        let can_go_on = old.poll.is_none()
            && old.layout.mode != Mode::Mirror
            && old.feeds_table()
            && table.id == old.capture.table_id;
        let resumed =
            first.filter(|&lsn| can_go_on && lsn > old.position.lsn).and_then(|lsn| Some((lsn, covering(table, lsn)?)));
        let Some((lsn, instance)) = resumed else { return self.start_over(table, Some(old), rescue, cause) };
        let replica = Replica {
            position: Position { lsn, anchor: None, identity: survey.identity.clone() },
            clock: Clock::start(old.position.anchor, survey.now, Some(old.clock)),
            obstacle: None,
            ..old.clone()
        };
        let mut step = self.go_on(table, instance, &replica, true)?.after_gap(Some(old));
        if let Some(load) = step.load() {
            (load.rescue, load.cause) = (load.rescue || rescue, cause.or(load.cause.take()));
        }
        Ok(step)
    }
}

pub(super) fn at(replica: &Replica) -> String {
    replica.lsn().map_or(String::new(), |lsn| format!(", at {lsn}"))
}
