//! Conditions, in three-valued logic.

use std::collections::HashSet;
use std::rc::Rc;

use super::expression::{Expr, cached, collation_of};
use super::join::Relation;
use super::{Binder, Env};
use crate::error::Result;
use crate::syntax::ast::{self, Comparison};
use crate::types::key::{self, Key};
use crate::types::value::trim_end;
use crate::types::{Collation, Family, Kind, MAX, Type, Value, convert};

type Test = Rc<dyn Fn(&mut Env) -> Result<Option<bool>>>;

#[derive(Clone)]
pub struct Condition {
    test: Test,
    pub(super) uses: Vec<usize>,
    pub(super) shape: Rc<Shape>,
}

/// What the planner can make of a condition.
pub(super) enum Shape {
    Compare(Comparison, Operands),
    IsNull(Expr),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// Some row of the relation meets these conditions.
    Exists(Rc<(Relation, Vec<Condition>)>),
    Opaque,
}

/// Two expressions whose values can be compared as one type.
#[derive(Clone)]
pub(super) struct Operands {
    pub ty: Type,
    pub sides: [Expr; 2],
    /// For a side that is a column: slot, position and type, before any conversion.
    pub columns: [Option<(usize, usize, Type)>; 2],
}

impl Operands {
    pub fn new(left: Expr, right: Expr) -> Result<Self> {
        if let Some(side) = [&left, &right].into_iter().find(|side| !side.ty.kind.is_comparable()) {
            bail!(
                402,
                "The data type {} cannot be compared or sorted, except when using the IS NULL operator.",
                side.ty.kind.name()
            );
        }
        let mut ty = if left.untyped {
            right.ty
        } else if right.untyped {
            left.ty
        } else {
            left.ty.common(right.ty)
        };
        if let Some((collation, _)) = collation_of([&left, &right], "equal to")? {
            ty.collation = collation;
        }
        let columns = [&left, &right].map(|side| side.column.map(|(slot, position)| (slot, position, side.ty)));
        let side = |side: Expr| match ty.family() {
            Family::Exact if side.ty.scale != ty.scale => side.to(ty),
            family if family == side.ty.family() && side.ty.kind != Kind::Time => Ok(side),
            _ if ty.kind.is_sized() => side.to(Type { length: MAX, ..ty }),
            _ => side.to(ty),
        };
        Ok(Self { ty, sides: [side(left)?, side(right)?], columns })
    }
}

impl Condition {
    fn new(shape: Shape, test: impl Fn(&mut Env) -> Result<Option<bool>> + 'static) -> Self {
        Self { test: Rc::new(test), uses: Vec::new(), shape: shape.into() }
    }

    pub fn test(&self, env: &mut Env) -> Result<Option<bool>> {
        (self.test)(env)
    }

    pub fn holds(&self, env: &mut Env) -> Result<bool> {
        Ok(self.test(env)? == Some(true))
    }

    pub(super) fn compare(comparison: Comparison, left: Expr, right: Expr) -> Result<Self> {
        let operands = Operands::new(left, right)?;
        let Operands { ty, sides: [left, right], .. } = operands.clone();
        Ok(Self::new(Shape::Compare(comparison, operands), move |env| {
            let (left, right) = (left.eval(env)?, right.eval(env)?);
            if left.is_null() || right.is_null() {
                return Ok(None);
            }
            let order = key::compare(&left, &right, &ty);
            Ok(Some(match comparison {
                Comparison::Equal => order.is_eq(),
                Comparison::NotEqual => order.is_ne(),
                Comparison::Less => order.is_lt(),
                Comparison::AtMost => order.is_le(),
                Comparison::Greater => order.is_gt(),
                Comparison::AtLeast => order.is_ge(),
            }))
        }))
    }

    /// The parts that must all hold.
    pub fn conjuncts(&self) -> Vec<Self> {
        match &*self.shape {
            Shape::All(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self.clone()],
        }
    }
}

/// AND when `decisive` is false, OR when it is true.
fn connect(parts: Vec<Condition>, decisive: bool) -> Condition {
    let shape = if decisive { Shape::Any(parts.clone()) } else { Shape::All(parts.clone()) };
    Condition::new(shape, move |env| {
        let mut result = Some(!decisive);
        for part in &parts {
            match part.test(env)? {
                Some(value) if value == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result)
    })
}

impl Binder {
    pub fn condition(&mut self, condition: &ast::Condition) -> Result<Condition> {
        let (bound, uses) = self.tracking(|binder| binder.bind_condition(condition))?;
        Ok(Condition { uses, ..bound })
    }

    pub fn conjuncts(&mut self, condition: Option<&ast::Condition>) -> Result<Vec<Condition>> {
        condition.map_or(Ok(Vec::new()), |condition| Ok(self.condition(condition)?.conjuncts()))
    }

    fn bind_condition(&mut self, condition: &ast::Condition) -> Result<Condition> {
        Ok(match condition {
            ast::Condition::And(parts) | ast::Condition::Or(parts) => {
                let parts = parts.iter().map(|part| self.condition(part)).collect::<Result<_>>()?;
                connect(parts, matches!(condition, ast::Condition::Or(_)))
            }
            ast::Condition::Not(inner) => {
                let inner = self.condition(inner)?;
                Condition::new(Shape::Opaque, move |env| Ok(inner.test(env)?.map(|value| !value)))
            }
            ast::Condition::Compare(comparison, left, right) => {
                Condition::compare(*comparison, self.expr(left)?, self.expr(right)?)?
            }
            ast::Condition::IsNull(value) => {
                let value = self.expr(value)?;
                Condition::new(Shape::IsNull(value.clone()), move |env| Ok(Some(value.eval(env)?.is_null())))
            }
            ast::Condition::Exists(query) => {
                let query = self.query(query)?;
                let shape = query.origin.clone().map_or(Shape::Opaque, Shape::Exists);
                let exists = cached(query, |query, env| Ok(Some(!(query.rows)(env, &mut |_, _| Ok(false))?)));
                Condition::new(shape, exists)
            }
            ast::Condition::In(value, query) => self.membership(value, query)?,
            ast::Condition::Like(text, pattern, escape) => {
                let operands = [text, pattern]
                    .into_iter()
                    .chain(escape)
                    .map(|operand| self.expr(operand).and_then(|operand| self.textual(operand)));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                let collation = collation_of(&operands, "like")?.map_or(Collation::SERVER, |winner| winner.0);
                let narrow = operands.iter().all(|operand| operand.ty.kind.is_narrow());
                let matched = Expr::strict(Kind::Bit, operands, move |values| {
                    let like = |text| {
                        Like { collation, escape: values.get(2).and_then(|escape| escape.units().first().copied()) }
                            .matches(text, values[1].units())
                    };
                    Ok((like(values[0].units()) || (narrow && like(trim_end(values[0].units())))).into())
                });
                Condition::new(Shape::Opaque, move |env| Ok(matched.eval(env)?.int().map(|bit| bit == 1)))
            }
        })
    }

    fn membership(&mut self, value: &ast::Expr, query: &ast::Query) -> Result<Condition> {
        let (value, query) = (self.expr(value)?, self.single_column(query)?);
        let slot = self.slot();
        let Operands { ty, sides: [value, member], .. } =
            Operands::new(value, Expr::column(slot, 0, &query.fields[0]))?;
        let members = cached(query, move |query, env| {
            let mut members: HashSet<Key> = HashSet::new();
            (query.rows)(env, &mut |env, row| {
                env.slots[slot] = row;
                members.insert(key::of(&member.eval(env)?, &ty));
                Ok(true)
            })?;
            Ok(Rc::new(members))
        });
        Ok(Condition::new(Shape::Opaque, move |env| {
            let (value, members) = (value.eval(env)?, members(env)?);
            let contains = |value: &Value| members.contains(&key::of(value, &ty));
            Ok(if members.is_empty() {
                Some(false)
            } else if value.is_null() {
                None
            } else if contains(&value) {
                Some(true)
            } else {
                (!contains(&Value::Null)).then_some(false)
            })
        }))
    }

    /// The expression as text, converted implicitly if it is anything else.
    pub(super) fn textual(&self, expr: Expr) -> Result<Expr> {
        if expr.ty.kind.is_collated() {
            return Ok(expr);
        }
        convert::check(&expr.ty, &Kind::VarChar.into(), false)?;
        let length = if expr.ty.kind.is_sized() { expr.ty.length } else { 41 };
        expr.to(self.text_type(Kind::VarChar, length))
    }
}

struct Like {
    collation: Collation,
    escape: Option<u16>,
}

impl Like {
    fn matches(&self, mut text: &[u16], mut pattern: &[u16]) -> bool {
        // On a mismatch, the last `%` takes one more character and matching resumes after it.
        let mut resume = None;
        loop {
            if pattern.first() == Some(&b'%'.into()) && self.escape != Some(b'%'.into()) {
                pattern = &pattern[1..];
                resume = Some((text, pattern));
            } else if text.is_empty() {
                return pattern.is_empty();
            } else if let Some(length) = self.accepts(text[0], pattern) {
                (text, pattern) = (&text[1..], &pattern[length..]);
            } else if let Some((from, rest)) = resume {
                (text, pattern) = (&from[1..], rest);
                resume = Some((text, pattern));
            } else {
                return false;
            }
        }
    }

    /// The length of the pattern's first element, if it matches the character.
    fn accepts(&self, unit: u16, pattern: &[u16]) -> Option<usize> {
        let fold = |unit: u16| self.collation.fold(unit);
        let is = |unit: u16, symbol: u8| unit == u16::from(symbol);
        match *pattern {
            [first, literal, ..] if Some(first) == self.escape => (fold(literal) == fold(unit)).then_some(2),
            [first, ..] if is(first, b'_') => Some(1),
            [first, ..] if is(first, b'[') => {
                let end = pattern.iter().position(|&unit| is(unit, b']'))?;
                let negated = is(pattern[1], b'^');
                let (mut set, mut found) = (&pattern[1 + usize::from(negated)..end], false);
                while let [low, rest @ ..] = set {
                    let high;
                    (high, set) = match rest {
                        [dash, high, rest @ ..] if is(*dash, b'-') => (high, rest),
                        _ => (low, rest),
                    };
                    found |= (fold(*low)..=fold(*high)).contains(&fold(unit));
                }
                (found != negated).then_some(end + 1)
            }
            [first, ..] => (fold(first) == fold(unit)).then_some(1),
            [] => None,
        }
    }
}
