//! What a change of layout calls for.

use std::collections::BTreeSet;

use crate::model::{Column, Input, Layout, Origin, SqlType};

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
    found.extend(gone.map(|column| {
        let is_excluded = new.retired_and_excluded().any(|retired| retired.name == column.name);
        let fate = if is_excluded { "is now excluded" } else { "is no longer carried and stays as it is" };
        (Remedy::Alter, format!("column {} {fate}", column.name))
    }));
    for input in new
        .inputs
        .iter()
        .filter(|input| input_as_it_was(old, input).is_some_and(|was| was != (input.id, &input.declared)))
    {
        found.push((Remedy::Refill, format!("column {}, which a filter or an expression reads, changed", input.name)));
    }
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

/// How many of the source's columns that are carried or read have another type in `new`.
pub fn retyped_columns(old: &Layout, new: &Layout) -> usize {
    if old.columns == new.columns && old.inputs == new.inputs {
        return 0;
    }
    let is_retyped = |column: &&Column| {
        let mut same = old.columns.iter().filter(|was| was.id == column.id && matches!(was.origin, Origin::Column(_)));
        same.any(|was| was.declared != column.declared)
    };
    let inputs = new.inputs.iter().filter(|input| {
        input_as_it_was(old, input).is_some_and(|(id, declared)| id == input.id && *declared != input.declared)
    });
    let ids = new.columns.iter().filter(is_retyped).map(|column| column.id);
    ids.chain(inputs.map(|input| input.id)).collect::<BTreeSet<_>>().len()
}

/// Its id and type, if `old` read it too. Format 1 knows those only of the columns that it carried.
fn input_as_it_was<'a>(old: &'a Layout, input: &Input) -> Option<(i32, &'a SqlType)> {
    let carried = || {
        let is_it = |column: &&Column| matches!(&column.origin, Origin::Column(name) if *name == input.name);
        let column = old.columns.iter().find(is_it).filter(|_| old.uses.contains(&input.name.to_lowercase()))?;
        Some((column.id, &column.declared))
    };
    old.inputs.iter().find(|was| was.name == input.name).map(|was| (was.id, &was.declared)).or_else(carried)
}

fn part_count(layout: &Layout, name: &str) -> usize {
    layout.fields().iter().filter(|field| layout.columns[field.column].name == name).count()
}
