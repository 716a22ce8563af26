//! Taking over tables that another tool has filled.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    config::{Policy, TableRule},
    engine::{ANOTHER_RUN, PATIENT_WAIT, plan, poll, selection, shape::Shaper},
    error::{Error, Kind, Result},
    model::{Alert, AlertKind, Lsn, NamePattern, Replica, Retired, Survey, TableName, TableState},
    source::Source,
    target::{Action, Inventory, Target, Write},
    wait,
};

#[derive(Debug, Serialize)]
pub struct Adoption {
    pub table: String,
    #[serde(skip)]
    pub name: TableName,
    /// Changes after this are still to be applied.
    pub lsn: Option<Lsn>,
    pub added_columns: Vec<String>,
    /// Its rows cannot be taken on trust, so it is held until it has been compared and mended.
    pub needs_repair: bool,
    pub refusal: Option<Alert>,
    /// What a dry run would have stored.
    #[serde(skip)]
    pub state: Option<TableState>,
}

pub struct Adopter<'a> {
    pub source: &'a dyn Source,
    pub target: &'a mut dyn Target,
    pub policy: &'a Policy,
    /// The user vouches that the tables have every change up to this.
    pub lsn: Option<Lsn>,
    pub dry_run: bool,
}

impl Adopter<'_> {
    pub async fn adopt(&mut self, patterns: &[NamePattern]) -> Result<Vec<Adoption>> {
        if !self.dry_run {
            let locks = self.policy.locks(&self.policy.all_groups());
            wait::blocked_by(ANOTHER_RUN, self.target.lock(&locks, PATIENT_WAIT)).await?;
        }
        let mut inventory = self.target.inventory().await?;
        let survey = selection::survey(self.source, &inventory, None).await?;
        let selected = selection::select(self.policy, &survey, &inventory);
        let mut adoptions = Vec::new();
        for name in selection::pick(patterns, selected.keys(), survey.case_sensitive)? {
            let mut adoption = Adoption {
                table: name.to_string(),
                name: name.clone(),
                lsn: None,
                added_columns: Vec::new(),
                needs_repair: false,
                refusal: None,
                state: None,
            };
            match self.take_over(&mut adoption, selected[&name], &survey, &inventory).await {
                Err(error) if error.kind == Kind::Refused => adoption.refusal = Some(Alert::held(&name, error)),
                other => other?,
            }
            if adoption.refusal.is_none() {
                let claim = ("of this config".into(), name.clone());
                inventory.claims.insert(selected[&name].target(&name).claim_key(), claim);
            }
            adoptions.push(adoption);
        }
        match self.dry_run {
            true => self.target.rest().await?,
            false => self.target.unlock().await?,
        }
        Ok(adoptions)
    }

    async fn take_over(
        &mut self,
        adoption: &mut Adoption,
        rule: &TableRule,
        survey: &Survey,
        inventory: &Inventory,
    ) -> Result<()> {
        let name = &adoption.name;
        let state = inventory.state(name);
        // An unfinished adoption begins again, since the table or its capture may have changed meanwhile.
        let is_unfinished = state.is_unproven();
        let published = state.replica.as_ref().and_then(Replica::published);
        if !is_unfinished
            && published.is_some_and(|it| {
                it.target.folded() == rule.target(name).folded() && !inventory.replaced.contains(name)
            })
        {
            adoption.lsn = state.replica.as_ref().and_then(Replica::lsn);
            return Err(Error::refused("it is Wakeline's already").remedy("nothing; `wakeline reconcile` compares it"));
        }
        let fresh = plan::fresh_replica(name, rule, self.policy, survey, self.lsn)?;
        let target = &fresh.layout.target;
        if !inventory.has(target) {
            return Err(
                Error::refused(format!("the warehouse has no {target}")).remedy("run `wakeline sync`, which loads it")
            );
        }
        inventory.require_unclaimed(target, name)?;
        let fit = self.target.fit(&fresh.layout).await?;
        if !fit.obstacles.is_empty() {
            return Err(Error::refused(format!("{target} cannot be adopted: {}", fit.obstacles.join("; ")))
                .remedy("alter those columns in the warehouse, or name them in this table's `exclude`"));
        }
        adoption.lsn = fresh.lsn();
        adoption.needs_repair = is_unfinished || self.lsn.is_none() || !fit.to_add.is_empty();
        adoption.added_columns = fit.to_add.clone();
        let table = &survey.tables[name];
        let shaper = Shaper { name, table, rule, storage: self.policy.storage, survey };
        let mut replica =
            inheriting(Replica { layout: Arc::new(fit.layout), ..fresh }, state.replica.as_ref(), &shaper);
        match &mut replica.poll {
            Some(polled) => {
                let reading = shaper.reading(&table.whole_instance(), None)?;
                polled.cursor = Some(poll::first_cursor(self.source.poller(), &reading, survey).await?);
            }
            // The other tool may have got further than the position.
            None => replica.unsettled = Some(self.source.mark().await?),
        }
        let mut write = Write::new(&state, replica, vec![Action::Adopt(fit.to_add)]);
        write.state.hold = adoption.needs_repair.then(|| {
            let remedy = format!("run `wakeline adopt {}` again", name.as_argument());
            Alert::new(AlertKind::Unproven, name, "its adoption has not finished comparing it with the source", remedy)
        });
        if self.dry_run {
            adoption.state = Some(write.state);
            return Ok(());
        }
        self.target.commit(&mut [write]).await
    }
}

/// A table that is put back from a copy can have the values of columns that have been excluded since. The next `sync`
/// looks for those, and leaves it to the user to empty them. Those of a table that was never ours are its owner's.
fn inheriting(mut replica: Replica, old: Option<&Replica>, shaper: &Shaper<'_>) -> Replica {
    let Some(old) = old else {
        replica.leftovers.cleared = replica.layout.excluded.iter().map(|column| column.name.clone()).collect();
        return replica;
    };
    let layout = Arc::make_mut(&mut replica.layout);
    let names = layout.fields().into_iter().map(|field| field.name.to_lowercase()).collect();
    let retired = shaper.retired(old.published().unwrap_or(&old.layout), &names).into_iter();
    layout.retired = Vec::from_iter(retired.map(|retired| Retired { is_emptied: true, ..retired }));
    replica.leftovers = old.leftovers.clone();
    if old.layout.target.folded() != layout.target.folded() {
        replica.leftovers.tables.push(old.layout.target.clone());
    }
    if old.generation > 0 {
        replica.leftovers.cleared.clear();
    }
    replica
}
