//! Which views read only the source's own database, whose transactions and row versions a cursor can go by.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::{error::Result, tds::Connection};

#[derive(Deserialize)]
struct Reference {
    view_id: i32,
    id: Option<i32>,
    #[serde(rename = "type")]
    object_type: Option<String>,
}

/// Those that read only tables of this database, and views that do. A synonym or a function can lead anywhere.
pub async fn local(connection: &mut Connection) -> Result<BTreeSet<i32>> {
    let references: Vec<Reference> =
        connection.query(include_str!("../../sql/view_references.sql"), &[]).await?.all_rows()?;
    let mut by_view = BTreeMap::<_, Vec<_>>::new();
    references.iter().for_each(|reference| by_view.entry(reference.view_id).or_default().push(reference));
    let mut local = BTreeSet::new();
    loop {
        let is_local = |reference: &&Reference| {
            reference.object_type.as_deref().map(str::trim_end) == Some("U")
                || reference.id.is_some_and(|id| local.contains(&id))
        };
        let proven = Vec::from_iter(by_view.extract_if(.., |_, references| references.iter().all(is_local)));
        if proven.is_empty() {
            return Ok(local);
        }
        local.extend(proven.into_iter().map(|(view, _)| view));
    }
}
