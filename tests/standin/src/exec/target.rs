//! Building the rows that a table will store: conversions, defaults, generated values and checks.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::query::condition::Condition;
use crate::query::{Binder, Env, Expr};
use crate::storage::{Column, Database, Table};
use crate::types::temporal::{self, END};
use crate::types::{Kind, Row, Value, convert, decimal};

/// A column's position and its new value.
pub type Assignment = (usize, Expr);

pub struct Target {
    pub table: Arc<Table>,
    pub database: Arc<Database>,
    pub checks: Vec<(String, Condition)>,
    /// Holds the new row while its computed columns and checks are worked out.
    slot: usize,
    defaults: Vec<Option<Expr>>,
    computed: Vec<Assignment>,
    /// When the transaction began, which is when its rows' periods start.
    began: i64,
    spid: i32,
    legacy: bool,
}

impl Target {
    pub fn new(binder: &mut Binder, table: Arc<Table>, began: i64) -> Result<Self> {
        let object = table.object.clone();
        if object.view.is_some() {
            unsupported!("changing data through a view");
        }
        let (database, legacy) = (binder.context.database_of(&object).clone(), binder.context.server.legacy);
        binder.over_row(&object, |binder, slot| {
            let mut target = Self {
                table,
                database,
                checks: Vec::new(),
                slot,
                defaults: Vec::new(),
                computed: Vec::new(),
                began,
                spid: binder.context.status.spid,
                legacy,
            };
            for (position, column) in object.columns.iter().enumerate() {
                target.defaults.push(column.default.as_ref().map(|default| binder.expr(&default.1)).transpose()?);
                if let Some((formula, _)) = &column.computed {
                    target.computed.push((position, binder.expr(formula)?.to(column.ty)?));
                }
            }
            for check in object.checks.iter().filter(|check| check.enabled) {
                target.checks.push((check.constraint.name.clone(), binder.condition(&check.condition)?));
            }
            Ok(target)
        })
    }

    pub fn columns(&self) -> &[Column] {
        &self.table.object.columns
    }

    pub fn default(&self, position: usize) -> Expr {
        self.defaults[position].clone().unwrap_or_else(|| Expr::constant(self.columns()[position].ty, ()))
    }

    /// Adds what the server supplies for the columns that the statement leaves out.
    pub fn complete(&self, mut assignments: Vec<Assignment>, inserting: bool) -> Result<Vec<Assignment>> {
        let mut given = vec![false; self.columns().len()];
        for (position, value) in &assignments {
            let column = &self.columns()[*position];
            if std::mem::replace(&mut given[*position], true) {
                bail!(
                    264,
                    "The column name '{}' is specified more than once in the SET clause or column list of an INSERT.",
                    column.name
                );
            }
            if !value.untyped {
                convert::check(&value.ty, &column.ty, false)?;
            }
        }
        for (position, column) in self.columns().iter().enumerate().filter(|(position, _)| !given[*position]) {
            let ty = column.ty;
            let supplied = match (column.identity, column.generated) {
                _ if ty.kind == Kind::RowVersion => {
                    let (live, spid) = (self.database.live.clone(), self.spid);
                    Expr::new(ty, move |_| Ok(live.next_rowversion(spid).to_be_bytes()[..].into()))
                }
                (_, 1) => Expr::constant(ty, Value::Moment(self.began - self.began % temporal::unit(ty.scale), 0)),
                (_, 2) => Expr::constant(ty, temporal::fit(END - 1, 0, &ty)),
                (Some((seed, step)), _) if inserting => {
                    let last = self.table.object.last_identity.clone();
                    Expr::new(ty, move |_| {
                        let mut last = last.lock().unwrap();
                        *last = Some(
                            last.map_or(Some(seed), |last| last.checked_add(step))
                                .ok_or_else(|| convert::overflow(&ty))?,
                        );
                        convert::fit_digits(last.and_then(|next| decimal::rescale(next.into(), 0, ty.scale)), &ty)
                    })
                }
                _ if inserting && column.default.is_some() => self.default(position),
                _ => continue,
            };
            assignments.push((position, supplied));
        }
        Ok(assignments)
    }

    /// `assignments` have been through `complete`.
    pub fn build(&self, env: &mut Env, old: Option<&Row>, assignments: &[Assignment]) -> Result<Row> {
        let columns = self.columns();
        let mut values = Vec::with_capacity(columns.len() + 1);
        match old {
            Some(old) => values.extend_from_slice(old),
            None => values.resize(columns.len(), Value::Null),
        }
        for (position, expr) in assignments {
            let (value, column) = (expr.eval(env)?, &columns[*position]);
            values[*position] = match expr.column.is_some()
                && expr.ty == column.ty
                && !matches!(column.ty.kind, Kind::Char | Kind::NChar | Kind::Binary)
            {
                true => value,
                false => convert::store(value.clone(), &expr.ty, &column.ty)?
                    .ok_or_else(|| self.truncated(column, value, expr))?,
            };
        }
        if !self.computed.is_empty() {
            env.slots[self.slot] = values[..].into();
            for (position, formula) in &self.computed {
                values[*position] = formula.eval(env)?;
            }
        }
        let verb = if old.is_some() { "UPDATE" } else { "INSERT" };
        if let Some((column, _)) =
            columns.iter().zip(&values).find(|(column, value)| value.is_null() && !column.nullable)
        {
            bail!(
                515,
                "Cannot insert the value NULL into column '{}', table '{}'; column does not allow nulls. {verb} fails.",
                column.name,
                self.name()
            );
        }
        let row = self.table.row(values);
        for (name, check) in &self.checks {
            env.slots[self.slot] = row.clone();
            if check.test(env)? == Some(false) {
                bail!(
                    547,
                    "The {verb} statement conflicted with the CHECK constraint \"{name}\". The conflict occurred in \
                     database \"{}\", table \"{}\".",
                    self.database.name,
                    self.table.object.full_name()
                );
            }
        }
        Ok(row)
    }

    fn name(&self) -> String {
        format!("{}.{}", self.database.name, self.table.object.full_name())
    }

    fn truncated(&self, column: &Column, value: Value, source: &Expr) -> Error {
        if self.legacy {
            return error!(8152, "String or binary data would be truncated.");
        }
        let kept = convert::cast(value, &source.ty, &column.ty).unwrap_or_default().string();
        error!(
            2628,
            "String or binary data would be truncated in table '{}', column '{}'. Truncated value: '{kept:.100}'.",
            self.name(),
            column.name
        )
    }
}
