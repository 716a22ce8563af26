//! Adding columns, indexes and constraints to a definition.

use super::define::column;
use crate::error::Result;
use crate::query::Binder;
use crate::storage::object::{Check, Constraint, ForeignKey, Index, new_hobt};
use crate::storage::table::key_limit;
use crate::storage::{Column, Object, TEMPDB, next_id, same};
use crate::syntax::ast::{ColumnSpec, Condition, Element, Expr, IndexSpec, Name, Placement};
use crate::types::Kind;

pub fn add_elements(binder: &mut Binder, object: &mut Object, elements: &[Element]) -> Result<()> {
    let specs: Vec<&ColumnSpec> = elements
        .iter()
        .filter_map(|element| if let Element::Column(spec) = element { Some(&**spec) } else { None })
        .collect();
    let indexes =
        || elements.iter().filter_map(|element| if let Element::Index(index) = element { Some(index) } else { None });
    // A table variable lives in tempdb but takes the current database's collation.
    let collation =
        if object.variable { &binder.context.database } else { binder.context.database_of(object) }.collation;
    for spec in &specs {
        let mut added = if spec.computed.is_some() {
            Column::new(&spec.name, Kind::Int.into(), true)
        } else {
            column(binder, spec, collation)?
        };
        let keyed = indexes()
            .any(|index| index.primary && index.columns.iter().any(|key| object.naming.same(&key.0, &spec.name)));
        added.nullable = spec.nullable.unwrap_or(added.nullable && !keyed);
        if added.identity.is_some() && object.columns.iter().any(|other| other.identity.is_some()) {
            bail!(
                2744,
                "Multiple identity columns specified for table '{}'. Only one identity column per table is allowed.",
                object.name
            );
        }
        if added.ty.kind == Kind::RowVersion && object.columns.iter().any(|other| other.ty.kind == Kind::RowVersion) {
            bail!(2738, "A table can only have one timestamp column.");
        }
        object.add_column(Column { computed: spec.computed.clone(), persisted: spec.persisted, ..added })?;
    }
    // A formula may read columns that are declared after it.
    for (spec, (formula, _)) in specs.iter().filter_map(|spec| Some((spec, spec.computed.as_ref()?))) {
        let position = object.require(&spec.name)?;
        object.columns[position].ty = super::plain(binder.over_row(object, |binder, _| binder.expr(formula))?.ty);
    }
    check_row_size(object)?;
    let clustered_given = indexes().any(|index| index.clustered == Some(true));
    for index in indexes() {
        add_index(binder, object, index, clustered_given)?;
    }
    for element in elements {
        match element {
            Element::Check(name, condition) => {
                let constraint = constraint(binder, object, name, "CK")?;
                object.checks.push(Check { constraint, condition: condition.clone(), enabled: true });
            }
            Element::Default { name, column, value } => {
                let (position, constraint) = (object.require(column)?, constraint(binder, object, name, "DF")?);
                if object.columns[position].default.replace((constraint, value.clone())).is_some() {
                    bail!(1781, "Column already has a DEFAULT bound to it.");
                }
            }
            Element::ForeignKey { name, columns, parent, parent_columns, cascades } if object.database != TEMPDB => {
                let key = foreign_key(
                    binder,
                    object,
                    constraint(binder, object, name, "FK")?,
                    columns,
                    parent,
                    parent_columns,
                )?;
                object.foreign_keys.push(ForeignKey { cascades: *cascades, ..key });
            }
            _ => {}
        }
    }
    Ok(())
}

/// Constraints share one name space with the tables of their schema.
fn constraint(binder: &Binder, object: &Object, name: &Option<String>, prefix: &str) -> Result<Constraint> {
    let id = next_id();
    let Some(name) = name else {
        return Ok(Constraint { id, name: format!("{prefix}__{:.8}__{id:016X}", object.name) });
    };
    let others = binder
        .context
        .world
        .tables(object.database)
        .map(|table| &*table.object)
        .filter(|other| other.id != object.id && other.schema == object.schema);
    if others.chain([object]).any(|other| {
        object.naming.same(&other.name, name)
            || other.constraints().any(|existing| object.naming.same(existing.1, name))
    }) {
        bail!(2714, "There is already an object named '{name}' in the database.");
    }
    Ok(Constraint { id, name: name.clone() })
}

fn ids<'a>(object: &Object, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<i32>> {
    let id = |name: &String| {
        object
            .find(name)
            .map(|position| object.columns[position].id)
            .ok_or_else(|| error!(1911, "Column name '{name}' does not exist in the target table or view."))
    };
    names.into_iter().map(id).collect()
}

fn add_index(binder: &Binder, object: &mut Object, spec: &IndexSpec, clustered_given: bool) -> Result<()> {
    let has_clustered = object.indexes.iter().any(Index::is_clustered);
    let clustered = spec.clustered.unwrap_or(spec.primary && !has_clustered && !clustered_given);
    let (constraint, name) = match spec.constraint {
        true => constraint(binder, object, &spec.name, if spec.primary { "PK" } else { "UQ" })
            .map(|made| (Some(made.id), made.name))?,
        false => (None, spec.name.clone().unwrap_or_default()),
    };
    match () {
        () if object.view.is_some() => unsupported!("indexed views"),
        () if spec.primary && object.primary_key().is_some() => {
            bail!(1779, "Table '{}' already has a primary key defined on it.", object.name)
        }
        () if clustered && has_clustered => {
            bail!(1902, "Cannot create more than one clustered index on table '{}'.", object.name)
        }
        () if object.indexes.iter().any(|index| same(&index.name, &name)) => {
            bail!(
                1913,
                "The operation failed because an index or statistics with name '{name}' already exists on table '{}'.",
                object.full_name()
            )
        }
        () => {}
    }
    let key = ids(object, spec.columns.iter().map(|column| &column.0))?;
    let mut index = Index {
        id: if clustered { 1 } else { object.indexes.iter().map(|index| index.id).max().unwrap_or(0).max(1) + 1 },
        name,
        constraint,
        columns: key.iter().copied().zip(spec.columns.iter().map(|column| column.1)).collect(),
        included: ids(object, &spec.included)?,
        primary: spec.primary,
        unique: spec.unique,
        columnstore: spec.columnstore,
        filter: spec.filter.as_ref().map(|filter| required_columns(object, filter, spec.unique)).transpose()?,
    };
    if spec.columnstore {
        (index.columns, index.included) = (Vec::new(), key);
    }
    check_key(object, &index, binder.context.server.legacy)?;
    object.indexes.push(index);
    if clustered {
        object.hobts.fill_with(new_hobt);
        place(binder, object, spec.placement.as_ref())?;
    }
    Ok(())
}

/// The bytes taken by the columns whose size does not depend on their values.
fn fixed_size<'a>(columns: impl Iterator<Item = &'a Column>) -> usize {
    let varies = |kind: Kind| {
        !kind.is_comparable()
            || matches!(kind, Kind::VarChar | Kind::NVarChar | Kind::VarBinary | Kind::Variant | Kind::HierarchyId)
    };
    columns.filter(|column| !varies(column.ty.kind)).map(|column| column.ty.max_length() as usize).sum()
}

fn check_row_size(object: &Object) -> Result<()> {
    let stored =
        object.columns.iter().filter(|column| !column.sparse && (column.computed.is_none() || column.persisted));
    let least = fixed_size(stored) + 6 + object.columns.len().div_ceil(8);
    if least > 8060 {
        bail!(
            1701,
            "Creating or altering table '{}' failed because the minimum row size would be {least}. This exceeds the \
             maximum allowable table row size of 8060 bytes.",
            object.name
        );
    }
    Ok(())
}

fn check_key(object: &Object, index: &Index, legacy: bool) -> Result<()> {
    let columns: Vec<&Column> =
        object.positions(&index.key()).into_iter().map(|position| &object.columns[position]).collect();
    let most = if legacy { 16 } else { 32 };
    if columns.len() > most {
        bail!(
            1904,
            "The index '{}' has {} columns in the key list. The maximum limit for index key column list is {most}.",
            index.name,
            columns.len()
        );
    }
    if let Some(column) = columns.iter().find(|column| column.ty.is_max() || !column.ty.kind.is_comparable()) {
        bail!(
            1919,
            "Column '{}' in table '{}' is of a type that is invalid for use as a key column in an index.",
            column.name,
            object.name
        );
    }
    if index.primary && columns.iter().any(|column| column.nullable) {
        bail!(8111, "Cannot define PRIMARY KEY constraint on nullable column in table '{}'.", object.name);
    }

    let least = fixed_size(columns.into_iter());
    if least > key_limit(index) {
        bail!(
            1944,
            "Index '{}' was not created because the index key size is at least {least} bytes. The maximum is {} bytes.",
            index.name,
            key_limit(index)
        );
    }
    Ok(())
}

/// The columns of a filter of the form `a IS NOT NULL AND ...`. Any other filter matters only to a unique index.
fn required_columns(object: &Object, filter: &Condition, unique: bool) -> Result<Vec<i32>> {
    match filter {
        Condition::And(parts) => {
            Ok(parts.iter().map(|part| required_columns(object, part, unique)).collect::<Result<Vec<_>>>()?.concat())
        }
        Condition::Not(inner) if let Condition::IsNull(Expr::Column(parts)) = &**inner => ids(object, parts.last()),
        _ if unique => unsupported!("a unique index with a filter other than IS NOT NULL"),
        _ => Ok(Vec::new()),
    }
}

fn foreign_key(
    binder: &Binder,
    child: &Object,
    constraint: Constraint,
    columns: &[String],
    parent: &Name,
    parent_columns: &[String],
) -> Result<ForeignKey> {
    let name = &constraint.name;
    let itself = child.naming.same(&parent.object, &child.name)
        && same(parent.schema.as_deref().unwrap_or("dbo"), &child.schema);
    let found = if itself { Some(child) } else { binder.context.find(parent).map(|table| &*table.object) };
    let parent = found.ok_or_else(|| error!(1767, "Foreign key '{name}' references invalid table '{parent}'."))?;
    let wanted = if parent_columns.is_empty() {
        parent.primary_key().map(Index::key).unwrap_or_default()
    } else {
        ids(parent, parent_columns)?
    };
    let own = ids(child, columns)?;
    // Kept in the order of the parent's index, so that a lookup can use it.
    let pairs = |index: &Index| {
        index
            .key()
            .into_iter()
            .map(|id| Some((*own.get(wanted.iter().position(|&other| other == id)?)?, id)))
            .collect::<Option<Vec<_>>>()
    };
    let Some(pairs) =
        parent.indexes.iter().filter(|index| index.unique && index.columns.len() == own.len()).find_map(pairs)
    else {
        bail!(
            1776,
            "There are no primary or candidate keys in the referenced table '{}' that match the referencing column \
             list in the foreign key '{name}'.",
            parent.full_name()
        );
    };
    let (columns, parent_columns): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let kinds = |object: &Object, ids: &[i32]| {
        object.positions(ids).into_iter().map(|position| object.columns[position].ty.kind).collect::<Vec<_>>()
    };
    if kinds(child, &columns) != kinds(parent, &parent_columns) {
        bail!(1778, "A referenced column is not the same data type as its referencing column in foreign key '{name}'.");
    }
    Ok(ForeignKey { constraint, columns, parent: parent.id, parent_columns, cascades: false, enabled: true })
}

pub fn place(binder: &Binder, object: &mut Object, placement: Option<&Placement>) -> Result<()> {
    let Some(Placement { scheme, column }) = placement else { return Ok(()) };
    let scheme = binder.context.database_of(object).partitioning(scheme, true)?;
    object.partitioning = Some((scheme.name.clone(), ids(object, [column])?[0]));
    object.hobts.resize_with(scheme.bounds.len() + 1, new_hobt);
    Ok(())
}
