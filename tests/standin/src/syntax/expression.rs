//! Scalar expressions and conditions, which T-SQL keeps apart.

use super::ast::{Call, Comparison, Condition, Expr, Window};
use super::{Parser, Token};
use crate::error::Result;
use crate::types::{Kind, Type, Value, decimal};

const COMPARISONS: [(&str, Comparison); 7] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];

impl Parser<'_> {
    pub(super) fn condition(&mut self) -> Result<Condition> {
        self.joined("or", Condition::Or, |parser| parser.joined("and", Condition::And, Self::predicate))
    }

    fn joined(
        &mut self,
        word: &str,
        join: fn(Vec<Condition>) -> Condition,
        part: fn(&mut Self) -> Result<Condition>,
    ) -> Result<Condition> {
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn predicate(&mut self) -> Result<Condition> {
        if self.eat("not") {
            return Ok(Condition::Not(self.predicate()?.into()));
        }
        if self.eat("exists") {
            return Ok(Condition::Exists(self.subquery()?.into()));
        }
        // A bracket may open a condition or merely its first operand.
        let start = self.at;
        if self.sees("(")
            && let Ok(inner) = self.bracketed(Self::condition)
        {
            return Ok(inner);
        }
        self.at = start;
        let left = self.expr()?;
        if let Some(&(_, comparison)) = COMPARISONS.iter().find(|entry| self.eat(entry.0)) {
            return Ok(Condition::Compare(comparison, left, self.expr()?));
        }
        let is = self.eat("is");
        let negated = self.eat("not");
        let condition = if is {
            self.expect("null")?;
            Condition::IsNull(left)
        } else if self.eat("like") {
            Condition::Like(left, self.expr()?, self.after("escape", Self::expr)?)
        } else if self.eat("between") {
            let low = Condition::Compare(Comparison::AtLeast, left.clone(), self.expr()?);
            self.expect("and")?;
            Condition::And(vec![low, Condition::Compare(Comparison::AtMost, left, self.expr()?)])
        } else if !self.eat("in") {
            bail!(
                4145,
                "An expression of non-boolean type specified in a context where a condition is expected, near \
                 '{:.80}'.",
                self.text_since(start)
            );
        } else if self.sees("( select") {
            Condition::In(left, self.subquery()?.into())
        } else {
            Condition::Or(
                self.bracketed_list(|parser| Ok(Condition::Compare(Comparison::Equal, left.clone(), parser.expr()?)))?,
            )
        };
        Ok(if negated { Condition::Not(condition.into()) } else { condition })
    }

    pub(super) fn expr(&mut self) -> Result<Expr> {
        self.operators(&["+", "-", "&", "|", "^"], |parser| parser.operators(&["*", "/", "%"], Self::unary))
    }

    fn operators(&mut self, symbols: &[&'static str], operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let mut left = operand(self)?;
        while let Some(symbol) = self.eat_any(symbols) {
            left = binary(symbol, left, operand(self)?);
        }
        Ok(left)
    }

    /// The right side of `=`, `+=` and their like, given what is assigned to.
    pub(super) fn assigned(&mut self, target: Expr) -> Result<Expr> {
        if let Some(symbol) = self.eat_any(&["+=", "-=", "*=", "/=", "|="]) {
            return Ok(binary(symbol, target, self.expr()?));
        }
        self.expect("=")?;
        self.expr()
    }

    pub(super) fn unary(&mut self) -> Result<Expr> {
        match self.eat_any(&["-", "~", "+"]) {
            Some("+") => return self.unary(),
            Some(symbol) => return Ok(Expr::Unary(symbol.as_bytes()[0].into(), self.unary()?.into())),
            None => {}
        }
        let mut value = self.primary()?;
        loop {
            if self.eat("collate") {
                value = Expr::Collate(value.into(), self.identifier()?);
            } else if self.eat(".") {
                let member = self.keyword()?;
                value = Expr::Member(value.into(), member, if self.sees("(") { self.arguments()? } else { Vec::new() });
            } else {
                return Ok(value);
            }
        }
    }

    pub(super) fn arguments(&mut self) -> Result<Vec<Expr>> {
        if self.eat("( )") { Ok(Vec::new()) } else { self.bracketed_list(Self::expr) }
    }

    fn primary(&mut self) -> Result<Expr> {
        let literal = match self.peek() {
            Token::Number(digits) => number(digits)?,
            Token::Text { text, national } => {
                let value = Value::from(text);
                let kind = if *national { Kind::NVarChar } else { Kind::VarChar };
                Expr::Literal(Type::sized(kind, value.units().len() as u32), value)
            }
            Token::Binary(bytes) => Expr::Literal(Type::sized(Kind::VarBinary, bytes.len() as u32), bytes[..].into()),
            Token::Variable(name) => Expr::Variable(name.clone()),
            _ => return self.compound(),
        };
        self.at += 1;
        Ok(literal)
    }

    fn compound(&mut self) -> Result<Expr> {
        if self.sees("( select") {
            return Ok(Expr::Subquery(self.subquery()?.into()));
        }
        if self.sees("(") {
            return self.bracketed(Self::expr);
        }
        if self.eat("$ action") {
            return Ok(Expr::Column(vec!["$action".into()]));
        }
        if self.eat("$") {
            let digits =
                self.take(|token| if let Token::Number(digits) = token { decimal::parse(digits, 4) } else { None })?;
            return Ok(Expr::Literal(Kind::Money.into(), Value::exact(digits)));
        }
        match self.eat_any(&[
            "null",
            "default",
            "case",
            "current_timestamp",
            "current_user",
            "session_user",
            "system_user",
            "user",
        ]) {
            Some("null") => return Ok(Expr::Null),
            Some("default") => return Ok(Expr::Default),
            Some("case") => return self.case(),
            Some(name) => return Ok(Expr::Call(Call { name: name.into(), ..Call::default() }.into())),
            None => {}
        }
        if self.is_at(1, "::") {
            let ty = self.keyword()?;
            self.expect("::")?;
            return Ok(Expr::Static(ty, self.keyword()?, self.arguments()?));
        }
        let reserved_function =
            ["left (", "right (", "convert (", "coalesce (", "nullif ("].iter().any(|call| self.sees(call));
        let mut parts = vec![if reserved_function { self.any_word()? } else { self.identifier()? }];
        while self.eat(".") {
            parts.push(self.identifier()?);
        }
        if !self.sees("(") {
            return Ok(Expr::Column(parts));
        }
        let name = parts.pop().unwrap_or_default().to_lowercase();
        match parts.last() {
            None => self.call(name),
            Some(schema) if schema.eq_ignore_ascii_case("sys") => self.call(format!("sys.{name}")),
            Some(_) => Ok(Expr::Member(Expr::Column(parts).into(), name, self.arguments()?)),
        }
    }

    fn call(&mut self, name: String) -> Result<Expr> {
        let or_null = name.starts_with("try_");
        if self.legacy && (or_null || name == "iif") {
            bail!(195, "'{name}' is not a recognized built-in function name.");
        }
        self.expect("(")?;
        let special = match name.as_str() {
            "cast" | "try_cast" => {
                let value = self.expr()?.into();
                self.expect("as")?;
                Expr::Cast { value, to: self.type_name()?, style: None, or_null }
            }
            "convert" | "try_convert" => {
                let to = self.type_name()?;
                self.expect(",")?;
                Expr::Cast {
                    to,
                    value: self.expr()?.into(),
                    style: self.after(",", Self::expr)?.map(Box::new),
                    or_null,
                }
            }
            "iif" => {
                let condition = self.condition()?;
                self.expect(",")?;
                let then = self.expr()?;
                self.expect(",")?;
                Expr::Case(vec![(condition, then)], self.expr()?.into())
            }
            _ => {
                let distinct = self.eat("distinct");
                let starred = matches!(name.as_str(), "count" | "count_big") && self.eat("*");
                let arguments = if starred || self.sees(")") { Vec::new() } else { self.list(Self::expr)? };
                self.expect(")")?;
                let order = self.after("within group", |parser| parser.bracketed(Self::order_by))?.unwrap_or_default();
                let over = self.after("over", |parser| parser.bracketed(Self::window))?;
                return Ok(Expr::Call(Call { name, arguments, distinct, order, over }.into()));
            }
        };
        self.expect(")")?;
        Ok(special)
    }

    fn window(&mut self) -> Result<Window> {
        let partition = self.after("partition by", |parser| parser.list(Self::expr))?.unwrap_or_default();
        Ok(Window { partition, order: self.order_by()? })
    }

    fn case(&mut self) -> Result<Expr> {
        let subject = if self.sees("when") { None } else { Some(self.expr()?) };
        let mut branches = Vec::new();
        while self.eat("when") {
            let condition = match &subject {
                Some(subject) => Condition::Compare(Comparison::Equal, subject.clone(), self.expr()?),
                None => self.condition()?,
            };
            self.expect("then")?;
            branches.push((condition, self.expr()?));
        }
        let otherwise = self.after("else", Self::expr)?.unwrap_or(Expr::Null);
        self.expect("end")?;
        Ok(Expr::Case(branches, otherwise.into()))
    }
}

fn binary(symbol: &str, left: Expr, right: Expr) -> Expr {
    Expr::Binary(symbol.as_bytes()[0].into(), left.into(), right.into())
}

fn number(text: &str) -> Result<Expr> {
    if let Ok(number) = text.parse::<i32>() {
        return Ok(Expr::Literal(Kind::Int.into(), number.into()));
    }
    if text.contains(['e', 'E']) {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        let number = number.ok_or_else(|| {
            error!(168, "The floating point value '{text}' is out of the range of computer representation (8 bytes).")
        })?;
        return Ok(Expr::Literal(Kind::Float.into(), Value::Float(number)));
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
    match decimal::parse(text, fraction.len() as u8).filter(|_| precision <= 38) {
        Some(digits) => Ok(Expr::Literal(Type::numeric(precision as u8, fraction.len() as u8), Value::exact(digits))),
        None => {
            bail!(1007, "The number '{text}' is out of the range for numeric representation (maximum precision 38).")
        }
    }
}
