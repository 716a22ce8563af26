//! Typed scalar expressions.

use std::cell::OnceCell;
use std::rc::Rc;

use super::{Binder, Env, Field, Origin, Query, arithmetic};
use crate::error::Result;
use crate::storage::same;
use crate::syntax::ast;
use crate::types::key::{self, Key};
use crate::types::{Collation, Family, Kind, Type, Value, convert};

/// How firmly an expression holds to its collation when it meets another.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Strength {
    Default,
    Column,
    Explicit,
}

type Evaluate = Rc<dyn Fn(&mut Env) -> Result<Value>>;

#[derive(Clone)]
pub struct Expr {
    pub ty: Type,
    pub nullable: bool,
    /// The literal NULL, which takes whatever type it meets.
    pub untyped: bool,
    pub constant: Option<Value>,
    /// Slot and position, when it is a bare column.
    pub column: Option<(usize, usize)>,
    pub uses: Vec<usize>,
    pub(super) strength: Strength,
    origin: Origin,
    evaluate: Evaluate,
}

impl Expr {
    pub fn new(ty: impl Into<Type>, evaluate: impl Fn(&mut Env) -> Result<Value> + 'static) -> Self {
        Self {
            ty: ty.into(),
            nullable: true,
            untyped: false,
            constant: None,
            column: None,
            uses: Vec::new(),
            strength: Strength::Default,
            origin: Origin::Derived,
            evaluate: Rc::new(evaluate),
        }
    }

    pub fn constant(ty: impl Into<Type>, value: impl Into<Value>) -> Self {
        let value = value.into();
        Self { nullable: value.is_null(), constant: Some(value.clone()), ..Self::new(ty, move |_| Ok(value.clone())) }
    }

    pub fn column(slot: usize, position: usize, field: &Field) -> Self {
        Self {
            nullable: field.nullable,
            untyped: field.untyped,
            column: Some((slot, position)),
            uses: vec![slot],
            strength: field.strength,
            origin: field.origin,
            ..Self::new(field.ty, move |env| Ok(env.slots[slot].get(position).cloned().unwrap_or_default()))
        }
    }

    pub fn eval(&self, env: &mut Env) -> Result<Value> {
        (self.evaluate)(env)
    }

    pub fn field(&self, name: &str) -> Field {
        Field {
            nullable: self.nullable,
            origin: self.origin,
            strength: self.strength,
            untyped: self.untyped,
            ..Field::new(name, self.ty)
        }
    }

    /// A pure function of the arguments, NULL or not. It is worked out at once if they are all constants.
    pub fn apply(
        ty: impl Into<Type>,
        arguments: Vec<Self>,
        function: impl Fn(&[Value]) -> Result<Value> + 'static,
    ) -> Self {
        let strength = arguments
            .iter()
            .map(|argument| argument.strength)
            .fold(Strength::Default, |a, b| if b > a { b } else { a });
        let uses = arguments.iter().flat_map(|argument| argument.uses.clone()).collect();
        let constants: Option<Vec<Value>> = arguments.iter().map(|argument| argument.constant.clone()).collect();
        let applied = match constants.and_then(|values| function(&values).ok()) {
            Some(value) => Self::constant(ty, value),
            None => Self::new(ty, move |env| match &arguments[..] {
                [only] => function(&[only.eval(env)?]),
                [left, right] => function(&[left.eval(env)?, right.eval(env)?]),
                all => function(&all.iter().map(|argument| argument.eval(env)).collect::<Result<Vec<_>>>()?),
            }),
        };
        Self { strength, uses, nullable: true, ..applied }
    }

    /// Like `apply`, but NULL if any argument is.
    pub fn strict(
        ty: impl Into<Type>,
        arguments: Vec<Self>,
        function: impl Fn(&[Value]) -> Result<Value> + 'static,
    ) -> Self {
        Self::apply(
            ty,
            arguments,
            move |values| if values.iter().any(Value::is_null) { Ok(Value::Null) } else { function(values) },
        )
    }

    /// Converts implicitly.
    pub fn to(self, ty: impl Into<Type>) -> Result<Self> {
        let (from, to) = (self.ty, ty.into());
        if from == to {
            return Ok(self);
        }
        if !self.untyped {
            convert::check(&from, &to, false)?;
        }
        Ok(Self {
            nullable: self.nullable,
            ..Self::apply(to, vec![self], move |values| convert::cast(values[0].clone(), &from, &to))
        })
    }
}

pub fn key_of(exprs: &[Expr], env: &mut Env) -> Result<Key> {
    let mut key = Key::new();
    for expr in exprs {
        key::push(&expr.eval(env)?, &expr.ty, &mut key);
    }
    Ok(key)
}

/// The collation that wins among the text operands of an operation.
pub fn collation_of<'a>(
    operands: impl IntoIterator<Item = &'a Expr>,
    operation: &str,
) -> Result<Option<(Collation, Strength)>> {
    let texts: Vec<&Expr> = operands.into_iter().filter(|operand| operand.ty.kind.is_collated()).collect();
    let Some(winner) =
        texts.iter().copied().reduce(|best, next| if next.strength > best.strength { next } else { best })
    else {
        return Ok(None);
    };
    let rival =
        texts.iter().find(|other| other.strength == winner.strength && other.ty.collation != winner.ty.collation);
    if let Some(rival) = rival.filter(|_| winner.strength != Strength::Default) {
        bail!(
            468,
            "Cannot resolve the collation conflict between \"{}\" and \"{}\" in the {operation} operation.",
            rival.ty.collation.name,
            winner.ty.collation.name
        );
    }
    Ok(Some((winner.ty.collation, winner.strength)))
}

/// The column that alternatives have in common.
pub fn common_field(operands: &[Expr], operation: &str) -> Result<Field> {
    let typed = operands.iter().filter(|operand| !operand.untyped).map(|operand| operand.ty).reduce(Type::common);
    let (collation, strength) = collation_of(operands, operation)?.unwrap_or((Collation::SERVER, Strength::Default));
    let ty = typed.unwrap_or(Kind::Int.into()).collated(collation);
    Ok(Field {
        strength,
        untyped: typed.is_none(),
        nullable: operands.iter().any(|operand| operand.nullable),
        ..Field::new("", ty)
    })
}

/// An expression whose value `choose` takes from one of the alternatives, converted to their common type.
pub fn choice(alternatives: Vec<Expr>, choose: impl Fn(&mut Env, &[Expr]) -> Result<Value> + 'static) -> Result<Expr> {
    let field = common_field(&alternatives, "CASE")?;
    if field.untyped {
        bail!(
            8133,
            "At least one of the result expressions in a CASE specification must be an expression other than the NULL \
             constant."
        );
    }
    let alternatives =
        alternatives.into_iter().map(|alternative| alternative.to(field.ty)).collect::<Result<Vec<_>>>()?;
    Ok(Expr {
        strength: field.strength,
        nullable: field.nullable,
        ..Expr::new(field.ty, move |env| choose(env, &alternatives))
    })
}

/// Runs `compute` once if the query reads nothing from outside itself, and otherwise every time.
pub fn cached<T: Clone>(
    query: Query,
    compute: impl Fn(&Query, &mut Env) -> Result<T>,
) -> impl Fn(&mut Env) -> Result<T> {
    let cache: OnceCell<T> = OnceCell::new();
    move |env| match cache.get() {
        Some(known) => Ok(known.clone()),
        None if query.uses.is_empty() => compute(&query, env).map(|result| cache.get_or_init(|| result).clone()),
        None => compute(&query, env),
    }
}

impl Binder {
    pub fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let grouped = self.scope().grouping.as_ref().is_some_and(|grouping| grouping.is_key(expr));
        let (bound, uses) = self
            .tracking(|binder| if grouped { binder.shielded(|binder| binder.bind(expr)) } else { binder.bind(expr) })?;
        Ok(Expr { uses, ..bound })
    }

    pub fn exprs(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn collation(&self, name: &str) -> Result<Collation> {
        if same(name, "database_default") {
            return Ok(self.context.database.collation);
        }
        let collation = Collation::named(name)?;
        if self.context.server.legacy
            && (collation.version > 2 || name.to_uppercase().contains("_SC") || collation.name.ends_with("UTF8"))
        {
            bail!(448, "Invalid collation '{name}'.");
        }
        Ok(collation)
    }

    fn bind(&mut self, expr: &ast::Expr) -> Result<Expr> {
        Ok(match expr {
            ast::Expr::Null => Expr { untyped: true, ..Expr::constant(Kind::Int, ()) },
            ast::Expr::Default => bail!(156, "Incorrect syntax near the keyword 'DEFAULT'."),
            ast::Expr::Literal(ty, value) if ty.kind.is_narrow() => {
                let collation = self.context.database.collation;
                let bytes = collation.encode(value.units());
                Expr::constant(self.text_type(ty.kind, bytes.len() as u32), collation.decode(&bytes))
            }
            ast::Expr::Literal(ty, value) => Expr::constant(ty.collated(self.context.database.collation), value),
            ast::Expr::Variable(name) => self.variable(name)?,
            ast::Expr::Column(parts) => self.column(parts).or_else(|error| match parts.split_last() {
                Some((member, owner))
                    if !owner.is_empty()
                        && let Ok(owner) = self.column(owner) =>
                {
                    self.member(owner, &member.to_lowercase())
                }
                _ => Err(error),
            })?,
            ast::Expr::Binary(operator, left, right) => {
                arithmetic::binary(*operator, self.expr(left)?, self.expr(right)?)?
            }
            ast::Expr::Unary(operator, operand) => arithmetic::unary(*operator, self.expr(operand)?)?,
            ast::Expr::Collate(text, name) => {
                let (text, collation) = (self.expr(text)?, self.collation(name)?);
                if !text.ty.kind.is_collated() && !text.untyped {
                    bail!(447, "Expression type {} is invalid for COLLATE clause.", text.ty.kind.name());
                }
                let ty = text.ty.collated(collation);
                Expr { strength: Strength::Explicit, ..text.to(ty)? }
            }
            ast::Expr::Cast { value, to, style, or_null } => self.cast(value, to, style.as_deref(), *or_null)?,
            ast::Expr::Case(branches, otherwise) => {
                let conditions = branches.iter().map(|branch| self.condition(&branch.0)).collect::<Result<Vec<_>>>()?;
                let results = branches
                    .iter()
                    .map(|branch| &branch.1)
                    .chain([&**otherwise])
                    .map(|result| self.expr(result))
                    .collect::<Result<_>>()?;
                choice(results, move |env, results| {
                    for (condition, result) in conditions.iter().zip(results) {
                        if condition.holds(env)? {
                            return result.eval(env);
                        }
                    }
                    results[conditions.len()].eval(env)
                })?
            }
            ast::Expr::Call(call) => self.call(call)?,
            ast::Expr::Member(owner, member, arguments) if arguments.is_empty() => {
                let owner = self.expr(owner)?;
                self.member(owner, member)?
            }
            ast::Expr::Member(_, member, _) => unsupported!("the method or function {member}"),
            ast::Expr::Static(ty, method, arguments) => self.constructor(ty, method, arguments)?,
            ast::Expr::Subquery(query) => {
                let query = self.single_column(query)?;
                let Field { ty, strength, .. } = query.fields[0];
                Expr { strength, ..Expr::new(ty, cached(query, only_value)) }
            }
        })
    }

    pub(super) fn single_column(&mut self, query: &ast::Query) -> Result<Query> {
        let query = self.query(query)?;
        if query.fields.len() != 1 {
            bail!(
                116,
                "Only one expression can be specified in the select list when the subquery is not introduced with \
                 EXISTS."
            );
        }
        Ok(query)
    }

    fn variable(&mut self, name: &str) -> Result<Expr> {
        let Some(variable) = self.variables.get(name).cloned() else { return self.global(name) };
        Ok(match self.assigns {
            true => Expr::new(variable.ty, move |_| Ok(variable.get())),
            false => Expr { nullable: true, ..Expr::constant(variable.ty, variable.get()) },
        })
    }

    fn cast(
        &mut self,
        value: &ast::Expr,
        to: &ast::TypeName,
        style: Option<&ast::Expr>,
        or_null: bool,
    ) -> Result<Expr> {
        let value = self.expr(value)?;
        let (from, mut to) = (value.ty, self.context.resolve_type(to, 30)?.0);
        let keeps_collation = from.kind.is_collated() && to.family() == Family::Text;
        if keeps_collation {
            to.collation = from.collation;
        }
        if !value.untyped {
            convert::check(&from, &to, true)?;
        }
        let strength = if keeps_collation { value.strength } else { Strength::Default };
        let mut arguments = vec![value];
        arguments.extend(style.map(|style| self.expr(style)?.to(Kind::Int)).transpose()?);
        let cast = Expr::strict(to, arguments, move |values| {
            match convert::convert(values[0].clone(), &from, &to, values.get(1).and_then(Value::int)) {
                Err(_) if or_null => Ok(Value::Null),
                converted => converted,
            }
        });
        Ok(Expr { strength, ..cast })
    }
}

fn only_value(query: &Query, env: &mut Env) -> Result<Value> {
    let mut found = None;
    if !(query.rows)(env, &mut |_, row| Ok(found.replace(row[0].clone()).is_none()))? {
        bail!(
            512,
            "Subquery returned more than 1 value. This is not permitted when the subquery follows =, !=, <, <= , >, \
             >= or when the subquery is used as an expression."
        );
    }
    Ok(found.unwrap_or_default())
}
