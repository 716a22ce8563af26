//! What a change of layout calls for.

use crate::model::Layout;

/// What it takes to get a table from one layout to the next, from least to most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// The rows stay right as they are.
    Alter,
    /// Changes can go on at once, but the rows that are there need new values.
    Refill,
    /// Nothing can be applied until a new copy is in place.
    Rebuild,
    /// As `Rebuild`, and it changes what the user's queries get, so the user must ask for it.
    Consent,
}

/// Each way in which `new` differs from `old`, in words, and what it calls for.
pub fn differences(old: &Layout, new: &Layout) -> Vec<(Remedy, String)> {
    let mut found = Vec::new();
    for column in &new.columns {
        let name = &column.name;
        let Some(was) = old.column(name) else {
            found.push((Remedy::Refill, format!("column {name} was added")));
            continue;
        };
        let fits = column.carried.holds(&was.carried);
        if was.id != column.id || was.origin != column.origin {
            found.push((
                if fits { Remedy::Refill } else { Remedy::Rebuild },
                format!("column {name} was made again or redefined"),
            ));
        } else if was.declared != column.declared {
            let has_new_parts = part_count(new, name) > part_count(old, name);
            let remedy = match was.declared.alter_keeps_values(&column.declared) {
                _ if !fits => Remedy::Consent,
                true if !has_new_parts => Remedy::Alter,
                _ => Remedy::Refill,
            };
            let (from, to) = (was.declared.to_string(), column.declared.to_string());
            let change =
                if from == to { "changed its collation".into() } else { format!("changed from {from} to {to}") };
            found.push((remedy, format!("column {name} {change}")));
        }
    }
    let gone = old.columns.iter().filter(|column| new.column(&column.name).is_none());
    found.extend(
        gone.map(|column| (Remedy::Alter, format!("column {} is no longer carried and stays as it is", column.name))),
    );
    if old.storage != new.storage && old.fields() != new.fields() {
        found.push((Remedy::Refill, "the `companions` setting changed".into()));
    }
    if old.filter != new.filter {
        found.push((Remedy::Refill, "its filter changed".into()));
    }
    if !new.has_key_of(old) {
        found.push((Remedy::Rebuild, "its key changed".into()));
    }
    found
}

fn part_count(layout: &Layout, name: &str) -> usize {
    layout.fields().iter().filter(|field| layout.columns[field.column].name == name).count()
}
