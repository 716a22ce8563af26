//! What a pass would do, found without a lock and without writing anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use super::{
    plan::{Plan, Step},
    selection,
};
use crate::{
    config::Policy,
    error::{Kind, Result},
    model::{Alert, Expression, Layout, Lsn, Progress, Replica, Storage, Survey, TableName, render},
    source::{Range, Reading, Source},
    target::{Action, Inventory, Target},
};

#[derive(Debug, Serialize)]
pub struct Intent {
    pub table: String,
    /// `idle`, `apply`, `poll`, `load`, `alter`, `wait`, `hold` or `leave`.
    pub step: &'static str,
    pub detail: String,
    pub alerts: Vec<Alert>,
}

/// Has the source compile a layout's filter and expressions, without reading a row.
async fn try_expressions(source: &dyn Source, name: &TableName, layout: &Layout) -> Result<()> {
    if layout.expressions().next().is_none() {
        return Ok(());
    }
    let wanted = layout.filter.as_ref().map_or("1 = 1".into(), Expression::to_string);
    let filter = Some(Expression::new(&format!("1 = 0 AND ({wanted})")));
    let reading = bare_reading(name, Arc::new(Layout { filter, ..layout.clone() }));
    let tried = source.rows(&reading, &Range::default(), &mut |_| Ok(())).await;
    tried.map(drop).map_err(|error| match error.kind {
        Kind::Refused => error.during("its `where` or a derived column").remedy("correct it in the config"),
        _ => error,
    })
}

/// Events are read from the change table, which takes a grant of its own.
async fn try_change_table(source: &dyn Source, name: &TableName, replica: &Replica) -> Result<()> {
    if replica.layout.storage != Storage::Events || replica.poll.is_some() {
        return Ok(());
    }
    let reading = Reading { instance: replica.capture.instance.clone(), ..bare_reading(name, replica.layout.clone()) };
    source.changes(&reading, Lsn::ZERO, Lsn::ZERO, &mut |_| Ok(())).await.map(drop)
}

fn bare_reading(name: &TableName, layout: Arc<Layout>) -> Reading {
    Reading {
        table: name.clone(),
        layout,
        instance: String::new(),
        index: None,
        old_images: false,
        is_cdc_key: false,
        uses_snapshots: false,
        polling: None,
    }
}

/// Holds the tables whose next layout the source refuses.
pub async fn vet(source: &dyn Source, plans: &mut BTreeMap<TableName, Plan>) -> Result<()> {
    for (name, plan) in plans {
        let Step::Change { replica, .. } = &plan.step else { continue };
        // A layout that comes from the state has been tried before.
        if !replica.layout.expressions().all(Expression::has_text) {
            continue;
        }
        let tried = async {
            try_expressions(source, name, &replica.layout).await?;
            try_change_table(source, name, replica).await
        };
        match tried.await {
            Err(error) if error.kind == Kind::Refused => plan.step = Step::Hold(Alert::held(name, error)),
            other => other?,
        }
    }
    Ok(())
}

/// What needs attention in the tables as they are, by their states and by what the next pass would find.
pub async fn foresee(source: &dyn Source, inventory: &Inventory, policy: &Policy) -> Result<Vec<Alert>> {
    let survey = selection::survey(source, inventory, None).await?;
    let mut plans = selection::plan_all(policy, &survey, inventory, &BTreeSet::new());
    vet(source, &mut plans).await?;
    Ok(troubles(&plans, inventory, policy, &survey))
}

/// As [`foresee`], from plans that have been made.
pub fn troubles(
    plans: &BTreeMap<TableName, Plan>,
    inventory: &Inventory,
    policy: &Policy,
    survey: &Survey,
) -> Vec<Alert> {
    let left = inventory.states.values().filter(|state| !state.dormant && !plans.contains_key(&state.name));
    let mut alerts = Vec::from_iter(left.map(|state| selection::farewell(state, policy, survey)));
    for (name, Plan { step, alerts: raised, .. }) in plans {
        alerts.extend(raised.iter().cloned());
        let replica = match step {
            Step::Change { replica, .. } => Some(&**replica),
            _ => inventory.states.get(name).and_then(|state| state.replica.as_ref()),
        };
        alerts.extend(replica.and_then(|replica| replica.doubt.clone()));
        alerts.extend(replica.and_then(|replica| replica.load.as_ref()?.cause.clone()));
        if let Step::Hold(alert) = step {
            alerts.push(alert.clone());
        }
    }
    alerts.retain(|alert| alert.kind.needs_attention());
    alerts
}

pub async fn dry_run(source: &dyn Source, target: &mut dyn Target, policy: &Policy) -> Result<Vec<Intent>> {
    let inventory = target.inventory().await?;
    target.rest().await?;
    let survey = selection::survey(source, &inventory, None).await?;
    let head = survey.head.map(|head| head.lsn).unwrap_or_default();
    let mut plans = selection::plan_all(policy, &survey, &inventory, &BTreeSet::new());
    let is_own = |name: &TableName| policy.owns(name, survey.case_sensitive);
    plans.retain(|name, _| is_own(name));
    vet(source, &mut plans).await?;
    let mut intents = Vec::new();
    for state in inventory
        .states
        .values()
        .filter(|state| !state.dormant && is_own(&state.name) && !plans.contains_key(&state.name))
    {
        let alerts = vec![selection::farewell(state, policy, &survey)];
        intents.push(Intent { table: state.name.to_string(), step: "leave", detail: String::new(), alerts });
    }
    let mut behind = Vec::new();
    for (name, plan) in plans {
        let mut alerts = plan.alerts;
        let about_rows = || format!("about {} rows", render::count(survey.tables[&name].rows()));
        let replica = inventory.states.get(&name).and_then(|state| state.replica.as_ref());
        let (step, detail) = match (plan.step, replica) {
            (Step::Change { replica, actions }, _) if matches!(actions.last(), Some(Action::StartLoad)) => {
                alerts.extend(replica.load.and_then(|load| load.cause));
                ("load", about_rows())
            }
            (Step::Change { replica, .. }, _) if replica.poll.is_some() => ("alter", "then poll".into()),
            (Step::Change { replica, .. }, _) => ("alter", format!("then follow {}", replica.capture.instance)),
            (Step::Follow { reading, .. }, Some(replica)) => match &replica.load {
                Some(load) if load.progress == Progress::Copied => ("load", "publish the finished copy".into()),
                Some(load) => ("load", format!("resume after {} of {}", render::count(load.rows), about_rows())),
                None if reading.via().is_polled() => ("poll", format!("via {}", reading.via())),
                None => {
                    if replica.position.lsn < head {
                        behind.push((intents.len(), (replica.capture.instance.as_str(), replica.position.lsn)));
                    }
                    ("idle", String::new())
                }
            },
            (Step::Hold(alert), _) => {
                alerts.push(alert);
                ("hold", String::new())
            }
            _ => ("wait", "for the source's capture".into()),
        };
        intents.push(Intent { table: name.to_string(), step, detail, alerts });
    }
    let (places, instances): (Vec<_>, Vec<_>) = behind.into_iter().unzip();
    let moved = source.moved(&instances, head).await?;
    for ((place, (_, after)), _) in places.into_iter().zip(instances).zip(moved).filter(|(_, moved)| *moved) {
        (intents[place].step, intents[place].detail) = ("apply", format!("changes after {after}, up to {head}"));
    }
    Ok(intents)
}
