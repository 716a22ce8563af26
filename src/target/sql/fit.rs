//! Whether a table that another tool made can take a layout's rows without loss.

use serde::Deserialize;

use super::Dialect;
use crate::{
    model::{CatalogType, Layout, SqlType},
    target::Fit,
};

/// A column of a table in the warehouse.
#[derive(Deserialize)]
pub struct Existing {
    pub name: String,
    /// NOT NULL, and without a default.
    pub is_required: bool,
    /// The server fills it, and lets nobody else.
    pub is_generated: bool,
    /// Other servers than SQL Server give only the name.
    #[serde(flatten)]
    pub declared: CatalogType,
}

pub fn fit(dialect: &dyn Dialect, layout: &Layout, existing: &[Existing]) -> Fit {
    let mut fit = Fit { layout: layout.clone(), to_add: Vec::new(), obstacles: Vec::new() };
    let find = |name: &str| existing.iter().find(|column| column.name.to_lowercase() == name.to_lowercase());
    for (index, slot) in dialect.stored(layout).iter().take(layout.columns.len()).enumerate() {
        let (name, declared) = (&slot.name, &layout.columns[index].declared);
        let Some(column) = find(name) else {
            fit.obstacles.push(format!("it has no column {name}"));
            continue;
        };
        let type_name = column.declared.type_name.as_deref().unwrap_or("");
        match dialect.existing_type(column) {
            _ if column.is_generated => {
                fit.obstacles.push(format!("{name} is an identity, computed or rowversion column"))
            }
            _ if dialect.serves_as(type_name, slot) => {}
            Some(held) if layout.key.contains(&index) && merges_keys(&held, declared) => {
                fit.obstacles.push(format!("the collation of {name} takes keys for equal that differ in the source"));
            }
            Some(held) if held.carries(declared) => fit.layout.columns[index].carried = held,
            held => {
                let shown = held.map_or(type_name.to_owned(), |held| held.to_string());
                fit.obstacles.push(format!("{name} is {shown}, which cannot hold every {declared} as it is"));
            }
        }
    }
    let slots = dialect.stored(&fit.layout);
    fit.to_add = slots[layout.columns.len()..]
        .iter()
        .map(|slot| slot.name.clone())
        .filter(|name| find(name).is_none())
        .collect();
    let is_ours = |column: &Existing| slots.iter().any(|slot| slot.name.to_lowercase() == column.name.to_lowercase());
    let unfilled = existing.iter().filter(|column| column.is_required && !column.is_generated && !is_ours(column));
    fit.obstacles
        .extend(unfilled.map(|column| format!("its own column {} is NOT NULL and has no default", column.name)));
    fit
}

fn merges_keys(target: &SqlType, source: &SqlType) -> bool {
    let (Some(target), Some(source)) = (target.collation(), source.collation()) else { return false };
    ["_CI", "_AI"].iter().any(|insensitive| target.contains(insensitive) && !source.contains(insensitive))
}
