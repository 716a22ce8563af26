//! Reading Change Tracking.

use std::collections::BTreeMap;

use super::{Binder, Context, Expr, Field, Query, each};
use crate::error::Result;
use crate::storage::Object;
use crate::storage::tracking::History;
use crate::syntax::ast::{self, Name};
use crate::types::key::{self, Key};
use crate::types::{Kind, Row, Type, Value};

fn history<'a>(context: &'a Context, object: &Object) -> Option<&'a History> {
    context.world.tracking.get(&object.database)?.tables.get(&object.id).filter(|_| object.tracked)
}

impl Context {
    pub fn tracking_version(&self) -> Option<i64> {
        self.database
            .tracks_changes
            .then(|| self.world.tracking.get(&self.database.id).map_or(0, |tracking| tracking.version))
    }

    pub fn min_valid_version(&self, object: &Object) -> Option<i64> {
        history(self, object).map(|history| history.min_valid)
    }
}

impl Binder {
    /// `CHANGETABLE(CHANGES table, since)`. A version that is too old gives what is left, without an error.
    pub(super) fn changed_keys(&mut self, name: &Name, since: &ast::Expr) -> Result<Query> {
        let object = self.context.table(name)?.object.clone();
        let Some(history) = history(&self.context, &object).cloned() else {
            bail!(22105, "Change tracking is not enabled on table '{name}'.")
        };
        self.context.require("VIEW CHANGE TRACKING", &object)?;
        self.reads.push(super::Read { table: object.key(), exclusive: false, dirty: false });
        let positions = object.primary_key().map(|index| object.positions(&index.key())).unwrap_or_default();
        let types: Vec<Type> = positions.iter().map(|&position| object.columns[position].ty).collect();
        let mut fields = vec![
            Field::new("SYS_CHANGE_VERSION", Kind::BigInt.into()),
            Field::new("SYS_CHANGE_CREATION_VERSION", Kind::BigInt.into()),
            Field::new("SYS_CHANGE_OPERATION", self.text_type(Kind::NChar, 1)),
            Field::new("SYS_CHANGE_COLUMNS", Type::sized(Kind::VarBinary, 4100)),
            Field::new("SYS_CHANGE_CONTEXT", Type::sized(Kind::VarBinary, 128)),
        ];
        fields.extend(
            positions.iter().map(|&position| Field::new(&object.columns[position].name, object.columns[position].ty)),
        );
        let since: Expr = self.expr(since)?.to(Kind::BigInt)?;
        Ok(Query::new(fields, 1, move |env, emit| {
            let mut latest: BTreeMap<Key, (i64, Option<i64>, char, &Row)> = BTreeMap::new();
            for (&(version, _), touches) in history.touches.range((since.eval(env)?.int().unwrap_or(-1), usize::MAX)..)
            {
                for (operation, values) in touches.iter() {
                    let mut key = Key::new();
                    values.iter().zip(&types).for_each(|(value, ty)| key::push(value, ty, &mut key));
                    let created =
                        if *operation == 'I' { Some(version) } else { latest.get(&key).and_then(|earlier| earlier.1) };
                    latest.insert(
                        key,
                        (
                            version,
                            created,
                            if *operation == 'U' && created.is_some() { 'I' } else { *operation },
                            values,
                        ),
                    );
                }
            }
            // Backwards, since nothing promises an order.
            each(latest.into_values().rev(), |(version, created, operation, values)| {
                emit(
                    env,
                    [&row![version, created, operation.to_string(), Value::Null, Value::Null], &values[..]]
                        .concat()
                        .into(),
                )
            })
        }))
    }
}
