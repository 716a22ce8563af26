//! The procedures that rename and annotate tables and their parts.

use super::Session;
use super::procedures::Arguments;
use crate::catalog::objects;
use crate::error::{Message, Result};
use crate::storage::object::Property;
use crate::storage::{Object, same};
use crate::syntax::{self, ast::Name};
use crate::types::{Kind, temporal};

impl Session {
    pub(super) fn rename(&mut self, arguments: &Arguments) -> Result<()> {
        let (old, new, context) = (arguments.text("objname")?, arguments.text("newname")?, self.context()?);
        let kind = arguments.optional("objtype").unwrap_or_default().to_lowercase();
        let not_found = || {
            error!(
                15248,
                "Either the parameter @objname is ambiguous or the claimed @objtype ({kind}) is wrong: '{old}'."
            )
        };
        let name = syntax::name(&old).ok_or_else(not_found)?;
        let listed = objects::named(&context, &name).filter(|_| matches!(&kind[..], "" | "object"));
        let owner = match &listed {
            Some(listed) => Name {
                database: name.database.clone(),
                schema: Some(listed.owner.schema.clone()),
                object: listed.owner.name.clone(),
            },
            None => Name {
                database: None,
                schema: name.database.clone(),
                object: name.schema.clone().ok_or_else(not_found)?,
            },
        };
        self.alterable(&owner).map_err(|_| not_found())?;
        let table = self.locked(&owner)?;
        let mut object = Object { modified: temporal::getdate(), ..Object::clone(&table.object) };
        let taken = || {
            error!(
                15335,
                "Error: The new name '{new}' is already in use and would cause a duplicate that is not permitted."
            )
        };
        if listed.is_some_and(|listed| listed.id == object.id) {
            if context
                .world
                .named(object.database, &object.schema, &new)
                .is_some_and(|other| other.object.id != object.id)
            {
                return Err(taken());
            }
            if !object.naming.same(&object.name, &new) {
                self.claim_name(object.database, &object.schema, &new)?;
            }
            object.name = new;
        } else if let Some(position) = object.find(&name.object).filter(|_| matches!(&kind[..], "" | "column")) {
            let column = &object.columns[position];
            if crate::cdc::instances(&context, &object).any(|(_, capture)| capture.columns.contains(&column.id)) {
                bail!(
                    4928,
                    "Cannot alter column '{}' because it is 'enabled for Replication or Change Data Capture'.",
                    column.name
                );
            }
            if object.find(&new).is_some_and(|other| other != position) {
                return Err(taken());
            }
            object.columns[position].name = new;
        } else {
            let defaults = object.columns.iter_mut().filter_map(|column| Some(&mut column.default.as_mut()?.0));
            let constraints = defaults
                .chain(object.checks.iter_mut().map(|check| &mut check.constraint))
                .chain(object.foreign_keys.iter_mut().map(|key| &mut key.constraint));
            let mut names = object
                .indexes
                .iter_mut()
                .map(|index| &mut index.name)
                .chain(constraints.map(|constraint| &mut constraint.name));
            *names.find(|existing| same(existing, &name.object)).ok_or_else(not_found)? = new;
        }
        self.put_table(table.redefined(|same| *same = object));
        self.out.report(&Message::new(
            15477,
            "Caution: Changing any part of an object name could break scripts and stored procedures.".into(),
        ));
        Ok(())
    }

    /// Adds, updates or drops an extended property, according to whether it must exist before and after.
    pub(super) fn set_property(&mut self, arguments: &Arguments, before: bool, after: bool) -> Result<()> {
        let level = |name: &str| arguments.optional(name).unwrap_or_default().to_lowercase();
        if level("level0type") != "schema"
            || !matches!(&level("level1type")[..], "table" | "view")
            || !matches!(&level("level2type")[..], "" | "column")
        {
            unsupported!("extended properties on anything but tables, views and their columns");
        }
        let owner =
            Name { database: None, schema: arguments.optional("level0name"), object: arguments.text("level1name")? };
        let invalid = || {
            error!(
                15135,
                "Object is invalid. Extended properties are not permitted on '{owner}', or the object does not exist."
            )
        };
        self.alterable(&owner).map_err(|_| invalid())?;
        let (table, name) = (self.locked(&owner)?, arguments.text("name")?);
        let column = match arguments.optional("level2name") {
            Some(column) => table.object.columns[table.object.find(&column).ok_or_else(invalid)?].id,
            None => 0,
        };
        let matches = |property: &Property| property.column == column && same(&property.name, &name);
        match (table.object.properties.iter().any(matches), before) {
            (true, false) => bail!(15233, "Property cannot be added. Property '{name}' already exists for '{owner}'."),
            (false, true) => {
                bail!(15217, "Property cannot be updated or deleted. Property '{name}' does not exist for '{owner}'.")
            }
            _ => {}
        }
        let value = arguments.value("value", Kind::Variant)?;
        self.put_table(table.redefined(|object| {
            object.properties.retain(|property| !matches(property));
            object.properties.extend(after.then(|| Property { column, name: name.clone(), value }));
        }));
        Ok(())
    }
}
