//! Seeing to it that no value of an excluded column stays readable.
//!
//! A mirror's column is emptied, since the source can fill it again. Anywhere else the warehouse may have the only
//! copy, so an alert stands until the user has emptied it.

use std::{collections::BTreeSet, sync::Arc};

use super::Pass;
use crate::{
    error::Result,
    model::{Alert, AlertKind, Layout, Mode, Replica, Storage, TableName, TableState},
    target::{Action, Search, Write},
};

impl Pass<'_> {
    pub(super) async fn remove_excluded(&mut self) -> Result<()> {
        let writes = self.settled_followers().iter().filter_map(|name| self.emptying(name)).collect();
        self.commit(writes).await?;
        let mut writes = Vec::new();
        // The user may have emptied the columns of a table that is held.
        let is_exposed = |state: &&TableState| state.standing_alerts().any(|alert| alert.kind == AlertKind::Exposed);
        let mut names = BTreeSet::from_iter(self.states().filter(is_exposed).map(|state| state.name.clone()));
        names.retain(|name| self.owns_its_table(name));
        names.extend(self.settled_followers());
        for name in names {
            let (state, replica) = self.followed(&name);
            let (state, mut next) = (state.clone(), replica.clone());
            let noted = |next: Replica| Write {
                has_new_layout: true,
                ..Write::of_state(TableState { replica: Some(next), ..state })
            };
            let excluded = Vec::from_iter(next.layout.excluded.iter().map(|column| column.name.clone()));
            let search = self.search(&next);
            if exposed_columns(&next.layout).is_empty()
                && next.leftovers.cleared == excluded
                && next.leftovers.alert.is_none()
            {
                continue;
            }
            let remedies = match excluded.is_empty() {
                true => Ok(Vec::new()),
                false => self.target.find_values(&next.layout, &search).await,
            };
            match remedies {
                Err(error) => writes.extend(self.blame(&name, error.blaming_its_lock())?),
                Ok(remedies) if remedies.is_empty() => {
                    (next.leftovers.cleared, next.leftovers.alert) = (excluded, None);
                    next.layout = emptied(&next.layout, &search.columns);
                    writes.push(noted(next));
                }
                Ok(remedies) => {
                    let message = "the warehouse still has values of columns that the config excludes, and may have \
                                   the only copy of them";
                    let alert = Alert::new(AlertKind::Exposed, &name, message, remedies.join(" "));
                    self.raise(&alert);
                    if next.leftovers.alert.replace(alert.clone()) != Some(alert) {
                        writes.push(noted(next));
                    }
                }
            }
        }
        self.commit(writes).await.map(drop)
    }

    /// Whether this pass may write its state, and the warehouse's table is the one that the state describes.
    fn owns_its_table(&self, name: &TableName) -> bool {
        self.groups.contains(&self.group_of(name))
            && !self.inventory.replaced.contains(name)
            && self.followed(name).1.load.is_none()
    }

    fn settled_followers(&self) -> Vec<TableName> {
        self.followers.keys().filter(|name| self.followed(name).1.load.is_none()).cloned().collect()
    }

    fn emptying(&self, name: &TableName) -> Option<Write> {
        let (state, replica) = self.followed(name);
        let columns = exposed_columns(&replica.layout);
        if columns.is_empty() || replica.layout.mode != Mode::Mirror || replica.layout.storage == Storage::Events {
            return None;
        }
        let next = Replica { layout: emptied(&replica.layout, &columns), ..replica.clone() };
        Some(self.write(state, next, vec![Action::Empty(columns)]))
    }

    fn search(&self, replica: &Replica) -> Search {
        let Replica { layout, leftovers, .. } = replica;
        let is_excluded = |source: &String| layout.excluded.iter().any(|column| column.name == *source);
        let aliases =
            leftovers.aliases.iter().filter(|(source, _)| is_excluded(source)).map(|(_, alias)| alias.clone());
        let own = layout.excluded.iter().flat_map(|column| [column.name.clone(), column.stored_name.clone()]);
        let retired = layout.retired_and_excluded().map(|retired| retired.name.to_lowercase());
        Search {
            columns: layout.retired_and_excluded().map(|retired| retired.name.clone()).collect(),
            names: own.chain(aliases).chain(retired).collect(),
            former_tables: leftovers.tables.iter().filter(|table| !self.inventory.is_claimed(table)).cloned().collect(),
        }
    }
}

fn exposed_columns(layout: &Layout) -> Vec<String> {
    layout.retired_and_excluded().filter(|retired| !retired.is_emptied).map(|retired| retired.name.clone()).collect()
}

fn emptied(layout: &Layout, columns: &[String]) -> Arc<Layout> {
    let mut layout = layout.clone();
    layout.retired.iter_mut().for_each(|retired| retired.is_emptied |= columns.contains(&retired.name));
    Arc::new(layout)
}
