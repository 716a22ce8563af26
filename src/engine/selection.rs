//! Which tables a pass is about, and the plans for all of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::plan::{Plan, Planner, Step};
use crate::{
    config::{OnGap, Policy, TableRule},
    error::{Error, Result},
    model::{Alert, AlertKind, Commit, NamePattern, SourceTable, Survey, TableName, TableState},
    source::Source,
    target::Inventory,
};

/// Unless the config says otherwise, gaps are mended by reloading no more than this without being asked.
const AUTOMATIC_RELOAD_BYTES: u64 = 10 << 30;

/// A survey that also looks for the commits that the tables have reached, and for `also`.
pub async fn survey(source: &dyn Source, inventory: &Inventory, also: Option<Commit>) -> Result<Survey> {
    let replicas = || inventory.states.values().filter_map(|state| state.replica.as_ref());
    let commits: Vec<_> = replicas().filter_map(|replica| replica.position.anchor).chain(also).collect();
    let mut survey = source.survey(&commits, &replicas().map(|replica| &replica.capture).collect::<Vec<_>>()).await?;
    // The catalog is as silent of a table that the login has lost its right on as of one that was dropped.
    let missing = inventory.states.values().filter(|state| !survey.tables.contains_key(&state.name));
    let missing: Vec<_> =
        missing.filter_map(|state| Some((&state.name, state.replica.as_ref()?.capture.table_id))).collect();
    if !missing.is_empty() {
        let hidden = source.hidden(&Vec::from_iter(missing.iter().map(|(name, _)| *name))).await?;
        for ((name, id), _) in missing.into_iter().zip(hidden).filter(|(_, is_hidden)| *is_hidden) {
            survey.tables.insert(name.clone(), SourceTable { id, is_hidden: true, ..SourceTable::default() });
        }
    }
    Ok(survey)
}

/// The tables that a rule matches and that have CDC, are polled or have been followed, and those that a rule names
/// outright. Some of them may be past following.
pub fn select<'a>(policy: &'a Policy, survey: &Survey, inventory: &Inventory) -> BTreeMap<TableName, &'a TableRule> {
    let mut selected = BTreeMap::new();
    for (name, table) in &survey.tables {
        let was_followed = inventory.states.get(name).is_some_and(|state| state.replica.is_some());
        if table.tracked || was_followed || !table.columns.is_empty() {
            let is_taken =
                |rule: &&TableRule| table.tracked || rule.polls(table.is_view) || (was_followed && !table.is_view);
            selected.extend(
                policy.rules.find(name, survey.case_sensitive).filter(is_taken).map(|rule| (name.clone(), rule)),
            );
        }
    }
    for (rule, typed) in policy.rules.selecting().filter_map(|rule| Some((rule, rule.name.exact()?))) {
        if !selected.contains_key(&typed) {
            let mut known = survey.tables.keys().chain(inventory.states.keys());
            let name = known.find(|name| rule.name.matches(name, survey.case_sensitive));
            selected.insert(name.cloned().unwrap_or(typed), rule);
        }
    }
    selected
}

/// Those of `names` that the patterns on a command line match; all of them if there are no patterns.
pub fn pick<'a>(
    patterns: &[NamePattern],
    names: impl Iterator<Item = &'a TableName> + Clone,
    case_sensitive: bool,
) -> Result<BTreeSet<TableName>> {
    if let Some(idle) = patterns.iter().find(|it| !names.clone().any(|name| it.matches(name, case_sensitive))) {
        return Err(Error::usage(format!("{idle} matches none of the tables that the config selects"))
            .remedy("`wakeline sync --dry-run` lists them"));
    }
    let is_picked =
        |name: &&TableName| patterns.is_empty() || patterns.iter().any(|it| it.matches(name, case_sensitive));
    Ok(names.filter(is_picked).cloned().collect())
}

pub fn plan_all(
    policy: &Policy,
    survey: &Survey,
    inventory: &Inventory,
    forced: &BTreeSet<TableName>,
) -> BTreeMap<TableName, Plan> {
    let selected = select(policy, survey, inventory);
    let plan = |mends_gaps| -> BTreeMap<_, _> {
        let planner = Planner { survey, inventory, policy, mends_gaps };
        let plan = |name: &TableName, rule| planner.plan(&inventory.state(name), rule, forced.contains(name));
        selected.iter().map(|(name, rule)| (name.clone(), plan(name, rule))).collect()
    };
    let mut plans = plan(policy.on_gap == Some(OnGap::Reload));
    let has_gap = |plan: &Plan| matches!(&plan.step, Step::Hold(alert) if alert.kind == AlertKind::Gap);
    let to_reload = plans.iter().filter(|(_, plan)| has_gap(plan)).map(|(name, _)| survey.tables[name].bytes);
    if policy.on_gap.is_none() && to_reload.reduce(|a, b| a + b).is_some_and(|bytes| bytes <= AUTOMATIC_RELOAD_BYTES) {
        plans = plan(true);
    }
    hold_namesakes(&mut plans, inventory);
    plans
}

/// The plan for one table, with a gap shown as a hold.
pub fn plan_one(name: &TableName, policy: &Policy, survey: &Survey, inventory: &Inventory) -> Option<Plan> {
    let rule = policy.rules.find(name, survey.case_sensitive)?;
    Some(Planner { survey, inventory, policy, mends_gaps: false }.plan(&inventory.state(name), rule, false))
}

/// Two tables must never share one in the warehouse, which may not tell letter case apart.
fn hold_namesakes(plans: &mut BTreeMap<TableName, Plan>, inventory: &Inventory) {
    let active = inventory.states.values().filter(|state| !state.dormant);
    let claims = active.filter_map(|state| Some((state.replica.as_ref()?.layout.target.folded(), state.name.clone())));
    let mut owners: HashMap<_, _> = claims.collect();
    for (name, plan) in plans {
        let Step::Change { replica, .. } = &plan.step else { continue };
        let owner = owners.entry(replica.layout.target.folded()).or_insert(name.clone());
        if owner != name {
            let message = format!("it would share the warehouse table {} with {owner}", replica.layout.target);
            plan.step = Step::Hold(Alert::new(AlertKind::Held, name, message, "leave one of them out of the config"));
        }
    }
}

/// What to tell the operator, once, of a table that was followed and is no longer selected.
pub fn farewell(state: &TableState, policy: &Policy, survey: &Survey) -> Alert {
    let selects = |name| policy.rules.find(name, survey.case_sensitive).is_some();
    let id = state.replica.as_ref().map(|replica| replica.capture.table_id);
    let renamed =
        survey.tables.iter().find(|(name, table)| Some(table.id) == id && !table.columns.is_empty() && selects(name));
    let (kind, cause) = match renamed {
        _ if !selects(&state.name) => (AlertKind::Deselected, "the config no longer selects it".into()),
        Some((name, _)) => (AlertKind::SchemaChange, format!("it has been renamed, and goes on as {name}")),
        None if survey.tables.contains_key(&state.name) => (AlertKind::Deselected, "a pattern selects no view".into()),
        None => (AlertKind::Vanished, "it has been dropped".into()),
    };
    let message = format!("{cause}; its table in the warehouse stays as it is");
    Alert::new(kind, &state.name, message, "if that is meant, drop the warehouse's table once nobody needs it")
}
