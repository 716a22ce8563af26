//! The binder. It resolves names, gives every expression a type, and turns a query into closures that run it.
//!
//! Each table in a statement gets a slot, which holds its current row while the statement runs. A column is a slot
//! and a position, so correlated subqueries and joins need nothing more than to run in the right order.

mod aggregate;
mod arithmetic;
pub mod condition;
pub mod context;
pub mod expression;
mod functions;
pub mod join;
mod scope;
mod seek;
mod select;
mod source;
mod tracking;
mod window;

use std::rc::Rc;

pub use context::Context;
use context::Variables;
pub use expression::Expr;
use expression::Strength;
use scope::Scope;
pub use select::row_limit;

use crate::error::Result;
use crate::storage::{Column, TableId};
use crate::syntax::ast::Cte;
use crate::tds::Interrupt;
use crate::types::{Row, Type};

/// Called for each row; returns whether it wants more. So does whatever drives it.
pub type Visit<'a> = &'a mut dyn FnMut(&mut Env) -> Result<bool>;
pub type Emit<'a> = &'a mut dyn FnMut(&mut Env, Row) -> Result<bool>;
/// Puts each combination of rows in its slots in turn.
pub type Scan = Rc<dyn Fn(&mut Env, Visit) -> Result<bool>>;
pub type Producer = Rc<dyn Fn(&mut Env, Emit) -> Result<bool>>;

/// The state of a running statement.
pub struct Env {
    /// An empty row stands for the missing side of an outer join.
    pub slots: Vec<Row>,
    /// Rows read under UPDLOCK or XLOCK.
    pub locked: Vec<(TableId, Row)>,
    interrupt: Rc<Interrupt>,
    steps: u32,
}

impl Env {
    /// Notices, now and then, that the client has cancelled or gone.
    fn step(&mut self) -> Result<()> {
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(1 << 14) { self.interrupt.check() } else { Ok(()) }
    }

    fn save(&self, slots: &[usize]) -> Saved {
        slots.iter().map(|&slot| self.slots[slot].clone()).collect()
    }

    fn load(&mut self, slots: &[usize], rows: impl IntoIterator<Item = Row>) {
        slots.iter().zip(rows).for_each(|(&slot, row)| self.slots[slot] = row);
    }

    fn clear(&mut self, slots: &[usize]) {
        self.load(slots, std::iter::repeat(Row::default()));
    }
}

/// The rows of some slots, set aside to be sorted or grouped.
type Saved = smallvec::SmallVec<Row, 1>;

/// A column of a result or of something in a FROM clause.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    pub origin: Origin,
    strength: Strength,
    hidden: bool,
    /// Every value is the literal NULL, which has no type of its own.
    pub untyped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Stored,
    Identity,
    Derived,
}

impl Field {
    pub fn new(name: &str, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            nullable: true,
            origin: Origin::Derived,
            strength: Strength::Column,
            hidden: false,
            untyped: false,
        }
    }
}

impl From<&Column> for Field {
    fn from(column: &Column) -> Self {
        let origin = match column.identity {
            Some(_) => Origin::Identity,
            None if column.is_derived() => Origin::Derived,
            None => Origin::Stored,
        };
        Self { nullable: column.nullable, origin, hidden: column.hidden, ..Self::new(&column.name, column.ty) }
    }
}

#[derive(Clone)]
pub struct Query {
    pub fields: Vec<Field>,
    pub rows: Producer,
    /// Slots of enclosing queries that it reads.
    uses: Vec<usize>,
    /// A rough number of rows, by which joins are ordered.
    estimate: usize,
    /// Its FROM and WHERE, where it can return a row only if they yield one.
    origin: Option<Rc<(join::Relation, Vec<condition::Condition>)>>,
}

impl Query {
    pub fn new(fields: Vec<Field>, estimate: usize, rows: impl Fn(&mut Env, Emit) -> Result<bool> + 'static) -> Self {
        Self { fields, rows: Rc::new(rows), uses: Vec::new(), estimate, origin: None }
    }

    pub fn fixed(fields: Vec<Field>, rows: Vec<Row>) -> Self {
        Self::new(fields, rows.len(), move |env, emit| each(&rows, |row| emit(env, row.clone())))
    }

    pub fn collect(&self, env: &mut Env) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        (self.rows)(env, &mut |_, row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }
}

/// Visits items until the visitor has had enough.
pub fn each<T>(items: impl IntoIterator<Item = T>, mut visit: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for item in items {
        if !visit(item)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A table that the statement reads, and how its hints say to lock it.
pub struct Read {
    pub table: TableId,
    pub exclusive: bool,
    pub dirty: bool,
}

pub struct Binder {
    pub context: Rc<Context>,
    variables: Rc<Variables>,
    scopes: Vec<Scope>,
    ctes: Vec<Rc<Cte>>,
    slots: usize,
    /// The slot of every column bound so far, in order.
    referenced: Vec<usize>,
    pub reads: Vec<Read>,
    /// The tables and views that the statement itself names.
    pub named: Vec<TableId>,
    /// Whether some table is read with a hint that locks its rows.
    pub locks_rows: bool,
    /// The statement assigns variables while it runs, so they are not constants.
    pub assigns: bool,
    /// Inside a view or a constraint, whose owner's permissions apply.
    trusted: bool,
}

impl Binder {
    pub fn new(context: Context, variables: Rc<Variables>) -> Self {
        Self {
            context: context.into(),
            variables,
            scopes: vec![Scope::default()],
            ctes: Vec::new(),
            slots: 0,
            referenced: Vec::new(),
            reads: Vec::new(),
            named: Vec::new(),
            locks_rows: false,
            assigns: false,
            trusted: false,
        }
    }

    /// Call once everything is bound.
    pub fn env(&self, interrupt: &Rc<Interrupt>) -> Env {
        Env { slots: vec![Row::default(); self.slots], locked: Vec::new(), interrupt: interrupt.clone(), steps: 0 }
    }

    pub fn define(&mut self, ctes: &[Cte]) {
        self.ctes.extend(ctes.iter().cloned().map(Rc::new));
    }

    fn slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    /// Binds something and reports which of the slots that existed before it reads.
    fn tracking<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<usize>)> {
        let (mark, existing) = (self.referenced.len(), self.slots);
        let bound = bind(self)?;
        let mut uses: Vec<usize> = self.referenced.drain(mark..).filter(|&slot| slot < existing).collect();
        uses.sort_unstable();
        uses.dedup();
        self.referenced.extend(&uses);
        Ok((bound, uses))
    }

    fn text_type(&self, kind: crate::types::Kind, length: u32) -> Type {
        Type::sized(kind, length).collated(self.context.database.collation)
    }
}
