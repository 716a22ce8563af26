//! Looking for values of excluded columns, also in the storages that a view no longer shows.

use serde_json::Value;

use super::{
    ClickHouse,
    ddl::{quote, table},
    rows::Rows,
};
use crate::{
    error::Result,
    model::{Layout, TableName},
    target::Search,
};

impl ClickHouse {
    pub(super) async fn find_leftovers(&self, layout: &Layout, search: &Search) -> Result<Vec<String>> {
        let (rows, listed) = (Rows::new(&self.site, layout), self.list_tables().await?);
        let own = self.site.parts(&rows.storage).swap_remove(0);
        let views = Vec::from_iter(search.former_tables.iter().chain([&layout.target]));
        let is_shown_by_another = |storage: &TableName| {
            listed.iter().any(|view| view.shows(&storage.table) && !views.contains(&&view.name()))
        };
        let is_storage =
            |name: &TableName| views.iter().any(|view| Rows::may_store(name, view)) && !is_shown_by_another(name);
        let tables = || listed.iter().filter(|it| it.engine.ends_with("MergeTree")).map(|it| it.name());
        let mut remedies = Vec::new();
        for name in
            tables().filter(|name| *name == own || is_storage(name)).chain(search.other_tables(layout, tables()))
        {
            let mut columns = Vec::from_iter(self.columns(&name).await?.into_keys());
            columns.retain(|it| if name == own { search.suspects_own(layout, it) } else { search.suspects(it) });
            columns.sort();
            let has_value = Vec::from_iter(columns.iter().map(|it| format!("{} IS NOT NULL", quote(it)))).join(" OR ");
            let query = format!("SELECT 1 FROM {} WHERE {has_value} LIMIT 1", table(&name));
            if !columns.is_empty() && !views.contains(&&name) && !self.http.query::<Value>(&query).await?.is_empty() {
                remedies
                    .push(if name == own { rows.empty(&name, &columns) } else { self.site.drop_table(&name) } + ";");
            }
        }
        Ok(remedies)
    }
}
