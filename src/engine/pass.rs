//! One pass: lock, read the positions, survey, plan, and bring every table up to the source's head.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    outcome::{Observer, Outcome},
    plan::{self, Plan, Step, Upkeep},
    retry::Backoff,
    selection,
};
use crate::{
    config::Policy,
    error::{Cause, Error, Kind, Result},
    model::{
        Alert, AlertKind, Ddl, FORMAT_VERSION, Lsn, NamePattern, Obstacle, Replica, Survey, TableName, TableState, Via,
    },
    source::{Reading, Source},
    target::{Action, Inventory, Target, Write},
    wait,
};

/// How long a scheduled run waits for the lock: only as long as a server takes to notice that its holder is dead.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
pub const ANOTHER_RUN: &str = "the warehouse's lock, which another run may hold";
/// How long a command that a person gave waits for its turn.
pub const PATIENT_WAIT: Duration = Duration::from_secs(60);

/// A table whose plan changes, or whose copy begins, more often than this in one pass is held.
const MOST_CHANGES: usize = 50;

pub type Faults = BTreeMap<TableName, Alert>;

/// A table whose changes can be read from its position on.
pub(super) struct Follower {
    pub reading: Reading,
    pub until: Option<Lsn>,
    pub ddl: Ddl,
}

pub struct Pass<'a> {
    pub(super) source: Arc<dyn Source>,
    pub(super) target: &'a mut dyn Target,
    pub(super) policy: &'a Policy,
    pub(super) observer: &'a dyn Observer,
    /// Those that are locked.
    pub(super) groups: BTreeSet<String>,
    /// The most source transactions in a frame, for now.
    pub(super) frame_transactions: u64,
    pub(super) inventory: Inventory,
    pub(super) followers: BTreeMap<TableName, Follower>,
    /// Tables that can go on as soon as capture has run again.
    pub(super) awaiting_capture: BTreeSet<TableName>,
    /// Tables that something was refused for. They are tried again by the next pass.
    pub faults: Faults,
    /// What the user asked to reload, until it has been matched against the tables.
    reloads: Vec<NamePattern>,
    pub(super) forced: BTreeSet<TableName>,
    pub(super) backoff: Backoff,
    /// Another pass follows at once.
    pub is_following: bool,
    /// One snapshot was too much for the target, so polls go page by page.
    pub(super) splits_polls: bool,
    pub(super) last_poll: Option<Instant>,
    /// The tables that this pass has polled. One that is replaced whole needs no second time.
    pub(super) refreshed: BTreeSet<TableName>,
    /// How often each table's plan has changed, or its copy begun again.
    changes: BTreeMap<TableName, usize>,
    /// No connection to the source has been lost since the last pass, so it has not been restored.
    pub has_kept_contact: bool,
    pub outcome: Outcome,
    /// The last survey.
    pub survey: Survey,
}

impl<'a> Pass<'a> {
    pub fn new(
        source: Arc<dyn Source>,
        target: &'a mut dyn Target,
        policy: &'a Policy,
        observer: &'a dyn Observer,
    ) -> Self {
        Self {
            source,
            target,
            policy,
            observer,
            groups: BTreeSet::new(),
            frame_transactions: policy.frame_transactions,
            inventory: Inventory::default(),
            followers: BTreeMap::new(),
            awaiting_capture: BTreeSet::new(),
            faults: BTreeMap::new(),
            reloads: Vec::new(),
            forced: BTreeSet::new(),
            backoff: Backoff::default(),
            is_following: false,
            splits_polls: false,
            last_poll: None,
            refreshed: BTreeSet::new(),
            changes: BTreeMap::new(),
            has_kept_contact: false,
            outcome: Outcome::default(),
            survey: Survey::default(),
        }
    }

    pub fn reloading(self, reloads: Vec<NamePattern>) -> Self {
        Self { reloads, ..self }
    }

    /// Of this runner's tables.
    pub fn states(&self) -> impl Iterator<Item = &TableState> {
        self.inventory.states.values().filter(|state| self.policy.owns(&state.name, self.survey.case_sensitive))
    }

    /// The lock is still held afterwards.
    pub async fn run(&mut self) -> Result<()> {
        let result = loop {
            let Err(error) = self.attempt().await else { break Ok(()) };
            // Whether the last commit went through is unknown, so all is read again.
            self.source.reset();
            self.has_kept_contact = false;
            self.target.disconnect().await;
            if let Err(error) = self.backoff.pause_after(error).await {
                break Err(error.about_the_run());
            }
        };
        for state in self.states().filter(|state| !state.dormant).cloned().collect::<Vec<_>>() {
            let outcome = self.outcome.table(&state.name);
            outcome.state = state.phase().into();
            outcome.lsn = state.replica.as_ref().and_then(Replica::lsn);
        }
        result
    }

    async fn attempt(&mut self) -> Result<()> {
        self.groups = self.find_groups().await?;
        let patience = if self.reloads.is_empty() { BRIEF_WAIT } else { PATIENT_WAIT };
        wait::blocked_by(ANOTHER_RUN, self.target.lock(&self.policy.locks(&self.groups), patience)).await?;
        self.inventory = self.target.inventory().await?;
        self.observer.positions(&Vec::from_iter(self.states()));
        let outdated = self.states().filter(|state| state.format < FORMAT_VERSION);
        self.commit(outdated.map(|state| Write::of_state(state.clone())).collect()).await?;
        self.finish_loads_and_catch_up().await?;
        let recovered = self.followers.keys().map(|name| &self.inventory.states[name]);
        let recovered = recovered.filter(|state| state.hold.is_some() || state.dormant);
        let writes =
            recovered.filter_map(|state| Some(Write::new(state, state.replica.clone()?, Vec::new()))).collect();
        self.commit(writes).await?;
        self.remove_excluded().await?;
        let doubts = self.followers.keys().filter_map(|name| self.followed(name).1.doubt.clone());
        Vec::from_iter(doubts).iter().for_each(|alert| self.raise(alert));
        Ok(())
    }

    /// Counts one more change of plan for a table. Past the limit, gives the error to hold it with.
    pub(super) fn count_change(&mut self, name: &TableName) -> Result<()> {
        let count = self.changes.entry(name.clone()).or_default();
        *count += 1;
        if *count <= MOST_CHANGES {
            return Ok(());
        }
        Err(Error::refused("it keeps being altered while it is read").remedy("the next run tries again"))
    }

    /// In a shard every table can be a group, and only the source knows the tables.
    async fn find_groups(&mut self) -> Result<BTreeSet<String>> {
        if self.policy.shard.is_none() {
            return Ok(self.policy.all_groups());
        }
        self.survey = selection::survey(&*self.source, &self.inventory, None).await?;
        let selected = selection::select(self.policy, &self.survey, &self.inventory).into_keys();
        Ok(selected
            .filter(|name| self.policy.owns(name, self.survey.case_sensitive))
            .map(|name| self.group_of(&name))
            .collect())
    }

    pub(super) fn group_of(&self, name: &TableName) -> String {
        self.policy.group_of(name, self.survey.case_sensitive)
    }

    pub(super) async fn take_survey(&mut self) -> Result<()> {
        self.survey =
            wait::busy_with("the source's catalog", selection::survey(&*self.source, &self.inventory, None)).await?;
        self.backoff.note_contact();
        let selected = selection::select(self.policy, &self.survey, &self.inventory);
        if !self.reloads.is_empty() {
            self.forced = selection::pick(&self.reloads, selected.keys(), self.survey.case_sensitive)?;
            self.reloads.clear();
        }
        if selected.is_empty() && self.states().all(|state| state.dormant) {
            return Err(Error::failed(
                "no table that the config selects has CDC or another `via`, and is visible to the login",
            )
            .remedy("`wakeline init` writes the script that enables it, and `wakeline check` shows what is missing"));
        }
        Ok(())
    }

    /// Carries out the plans for the last survey, until each table either follows its changes or cannot.
    pub(super) async fn prepare(&mut self) -> Result<()> {
        let mut kept_up = BTreeSet::new();
        loop {
            self.followers.clear();
            self.awaiting_capture.clone_from(&kept_up);
            let mut plans = selection::plan_all(self.policy, &self.survey, &self.inventory, &self.forced);
            // Any survey can be the first to miss a table, which must not stay live while the others go on.
            let dropped = self.states().filter(|state| !state.dormant && !plans.contains_key(&state.name));
            let farewell = |state| (selection::farewell(state, self.policy, &self.survey), Write::dormant(state));
            let (alerts, mut writes): (Vec<_>, Vec<_>) = dropped.map(farewell).unzip();
            alerts.iter().for_each(|alert| self.raise(alert));
            plans.retain(|name, _| self.groups.contains(&self.group_of(name)));
            super::vet(&*self.source, &mut plans).await?;
            let (mut changed, mut upkeeps) = (Vec::new(), Vec::new());
            for (name, mut plan) in plans {
                if matches!(plan.step, Step::Change { .. })
                    && let Err(error) = self.count_change(&name)
                {
                    self.faults.entry(name.clone()).or_insert(Alert::held(&name, error));
                }
                if let Some(fault) = self.faults.get(&name) {
                    plan = Plan { step: Step::Hold(fault.clone()), alerts: Vec::new(), upkeep: None };
                }
                plan.alerts.iter().for_each(|alert| self.raise(alert));
                upkeeps.extend(plan.upkeep.filter(|_| !kept_up.contains(&name)).map(|upkeep| (name.clone(), upkeep)));
                if let Step::Change { actions, .. } = &plan.step {
                    // A rename comes before the reload that was asked for.
                    changed.push((name.clone(), !matches!(actions[..], [Action::Rename { .. }, ..])));
                }
                writes.extend(self.take_step(name, plan.step));
            }
            self.commit(writes).await?;
            if !changed.is_empty() {
                self.forced.retain(|name| !changed.contains(&(name.clone(), true)));
                continue;
            }
            let count = kept_up.len();
            for (name, upkeep) in upkeeps {
                if self.keep_up(&name, upkeep).await? {
                    kept_up.insert(name);
                }
            }
            if kept_up.len() == count {
                return Ok(());
            }
            // Only here, where no plan that was made from the old survey is left.
            self.survey = selection::survey(&*self.source, &self.inventory, None).await?;
        }
    }

    /// A table that was held or dormant stays so until it has caught up with the live ones.
    pub(super) fn write(&self, old: &TableState, replica: Replica, actions: Vec<Action>) -> Write {
        let lsn = replica.position.lsn;
        let is_ahead = |other: &TableState| {
            other.phase() == "live" && other.replica.as_ref().is_some_and(|other| other.position.lsn > lsn)
        };
        let mut write = Write::new(old, replica, actions);
        if old.phase() != "live" && write.state.phase() == "live" && self.states().any(is_ahead) {
            (write.state.hold, write.state.dormant) = (old.hold.clone(), old.dormant);
        }
        write
    }

    fn take_step(&mut self, name: TableName, step: Step) -> Option<Write> {
        let state = self.inventory.state(&name).into_owned();
        match step {
            Step::Change { replica, actions } => {
                let is_rename = matches!(actions[..], [Action::Rename { .. }, ..]);
                let mut write = self.write(&state, *replica, actions);
                // It says nothing of what holds the table.
                if is_rename {
                    write.state.hold = state.hold;
                }
                return Some(write);
            }
            Step::Hold(alert) => return self.hold(&state, alert),
            Step::Follow { reading, until, ddl } => {
                let cause = state.replica.and_then(|replica| replica.load?.cause);
                cause.iter().for_each(|alert| self.raise(alert));
                if until.is_some() {
                    self.awaiting_capture.insert(name.clone());
                }
                self.followers.insert(name, Follower { reading, until, ddl });
            }
            Step::AwaitCapture => {
                let hold = Alert::held(&name, plan::capture_has_not_run());
                self.awaiting_capture.insert(name);
                // The others go on without it. Nobody is alerted unless the wait is in vain.
                return (state.phase() == "live").then(|| Write::held(&state, hold));
            }
            Step::Wait => {}
        }
        None
    }

    /// Returns whether the source was changed.
    async fn keep_up(&mut self, name: &TableName, upkeep: Upkeep) -> Result<bool> {
        let is_refused_already = |alert: &Alert| alert.kind == AlertKind::UncapturedColumn && alert.is_about(name);
        if self.outcome.alerts.iter().any(is_refused_already) {
            return Ok(false);
        }
        let result = match &upkeep {
            Upkeep::AddInstance { like, columns } => self.source.add_instance(name, like, columns).await,
            Upkeep::DropInstance(instance) => self.source.drop_instance(name, instance).await,
        };
        match result {
            Err(error) if error.kind == Kind::Refused => self.raise(&Alert::new(
                AlertKind::UncapturedColumn,
                name,
                format!("its capture instance could not be replaced: {}", error.message),
                "manage_capture needs a login in db_owner, on the primary",
            )),
            Err(error) => return Err(error),
            Ok(()) => return Ok(true),
        }
        Ok(false)
    }

    pub(super) fn raise(&mut self, alert: &Alert) {
        if self.outcome.add_alert(alert) {
            self.observer.alert(alert);
        }
    }

    /// The write that records a hold, unless it is on record or the warehouse has never heard of the table.
    fn hold(&mut self, state: &TableState, alert: Alert) -> Option<Write> {
        self.raise(&alert);
        self.outcome.table(&state.name).state = "held".into();
        let hold = state.hold.clone().filter(|hold| hold.kind.outlasts_its_cause()).unwrap_or(alert);
        let is_on_record = !state.dormant && state.hold.as_ref() == Some(&hold);
        // On waking, it would claim the warehouse's table that another has taken meanwhile.
        let is_taken = |it: &Replica| self.inventory.require_unclaimed(&it.layout.target, &state.name).is_err();
        let stays_dormant = state.dormant && state.replica.as_ref().is_some_and(is_taken);
        (state.version > 0 && !is_on_record && !stays_dormant).then(|| Write::held(state, hold))
    }

    /// Holds a table for the rest of the pass if `error` is about that table alone. Any other error is passed on.
    pub(super) fn blame(&mut self, name: &TableName, error: Error) -> Result<Option<Write>> {
        if error.kind != Kind::Refused {
            return Err(error);
        }
        let obstacle = (error.cause == Cause::DuplicateKeys).then_some(Obstacle::DuplicateKeys);
        Ok(self.hold_for_the_pass(name, error, obstacle))
    }

    /// As [`Pass::blame`], for an error in reading a table's changes, which a later run may well meet again.
    pub(super) fn blame_change(&mut self, name: &TableName, error: Error) -> Result<Option<Write>> {
        if error.kind != Kind::Refused || error.cause != Cause::Other {
            return self.blame(name, error);
        }
        Ok(self.hold_for_the_pass(name, error, Some(Obstacle::UnreadableChange)))
    }

    fn hold_for_the_pass(&mut self, name: &TableName, error: Error, obstacle: Option<Obstacle>) -> Option<Write> {
        let alert = Alert::held(name, error);
        self.followers.remove(name);
        self.faults.insert(name.clone(), alert.clone());
        let mut state = self.inventory.state(name).into_owned();
        // A table that is replaced whole has no changes to get past, once it has been published.
        let is_whole = |replica: &Replica| replica.via() == Via::Full && replica.load.is_none();
        match state.replica.as_mut().filter(|it| obstacle.is_some() && it.obstacle != obstacle && !is_whole(it)) {
            Some(replica) => replica.obstacle = obstacle,
            None => return self.hold(&state, alert),
        }
        self.hold(&state, alert).or(Some(Write::of_state(state)))
    }

    /// Commits the writes together, less those that the target refuses. Returns the tables that were refused.
    pub(super) async fn commit(&mut self, writes: Vec<Write>) -> Result<Vec<TableName>> {
        self.commit_frame(writes, false).await
    }

    /// Where the frame `is_divisible`, no table is blamed for its size.
    pub(super) async fn commit_frame(&mut self, mut writes: Vec<Write>, is_divisible: bool) -> Result<Vec<TableName>> {
        let mut refused = Vec::new();
        if writes.is_empty() {
            return Ok(refused);
        }
        writes.iter_mut().for_each(|write| write.group = self.group_of(&write.state.name));
        while let Err(error) =
            wait::busy_with("the warehouse to take the changes", self.target.commit(&mut writes)).await
        {
            let Some(name) = error.table.clone().filter(|_| !(error.cause == Cause::Oversized && is_divisible)) else {
                return Err(error);
            };
            writes.retain(|write| write.state.name != name);
            let group = self.group_of(&name);
            writes.extend(self.blame(&name, error)?.map(|write| Write { group, ..write }));
            refused.push(name);
        }
        writes.into_iter().for_each(|write| self.inventory.record(write));
        self.observer.positions(&Vec::from_iter(self.states()));
        Ok(refused)
    }

    /// A follower's replica, with what its plan has learnt.
    pub(super) fn planned(&self, name: &TableName) -> Replica {
        let mut replica = self.followed(name).1.clone();
        replica.capture.ddl = self.followers[name].ddl;
        replica
    }

    /// A follower's state and replica.
    pub(super) fn followed(&self, name: &TableName) -> (&TableState, &Replica) {
        let state = &self.inventory.states[name];
        (state, state.replica.as_ref().expect("a follower has a replica"))
    }
}
