//! SELECT and its clauses.

use super::ast::{Body, Cte, Expr, Item, JoinKind, Order, Query, Select, SetOperator, Source};
use super::{Parser, Token};
use crate::error::Result;

const TABLE_HINTS: [&str; 21] = [
    "nolock",
    "readuncommitted",
    "readcommitted",
    "readcommittedlock",
    "repeatableread",
    "serializable",
    "holdlock",
    "updlock",
    "xlock",
    "rowlock",
    "paglock",
    "tablock",
    "tablockx",
    "nowait",
    "readpast",
    "index",
    "forceseek",
    "forcescan",
    "noexpand",
    "keepidentity",
    "keepdefaults",
];

impl Parser<'_> {
    /// Whether a query comes next, in any number of brackets.
    pub(super) fn sees_query(&self) -> bool {
        self.is_at((0..).take_while(|&distance| self.is_at(distance, "(")).count(), "select")
    }

    pub(super) fn ctes(&mut self) -> Result<Vec<Cte>> {
        let cte = |parser: &mut Self| {
            let (name, columns) = (parser.identifier()?, parser.optional_columns()?);
            parser.expect("as")?;
            Ok(Cte { name, columns, query: parser.subquery()? })
        };
        Ok(self.after("with", |parser| parser.list(cte))?.unwrap_or_default())
    }

    pub(super) fn subquery(&mut self) -> Result<Query> {
        let query = self.bracketed(Self::query)?;
        let limited = query.offset.is_some() || matches!(&query.body, Body::Select(select) if select.top.is_some());
        if !query.order.is_empty() && !limited {
            bail!(
                1033,
                "The ORDER BY clause is invalid in views, inline functions, derived tables, subqueries, and common \
                 table expressions, unless TOP, OFFSET or FOR XML is also specified."
            );
        }
        Ok(query)
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        let unions =
            [("union all", SetOperator::UnionAll), ("union", SetOperator::Union), ("except", SetOperator::Except)];
        let mut query =
            self.set_of(&unions, |parser| parser.set_of(&[("intersect", SetOperator::Intersect)], Self::select))?;
        if self.sees("order by") {
            query.order = self.order_by()?;
            if self.eat_modern("offset") {
                query.offset = Some(self.row_count()?);
                if self.eat_any(&["fetch next", "fetch first"]).is_some() {
                    query.fetch = Some(self.row_count()?);
                    self.expect("only")?;
                }
            }
        }
        if let Some(clause) = self.eat_any(&["for xml", "for json"]) {
            unsupported!("{}", clause.to_uppercase());
        }
        Ok(query)
    }

    fn row_count(&mut self) -> Result<Expr> {
        let count = self.expr()?;
        self.eat_any(&["rows", "row"]).ok_or_else(|| self.unexpected())?;
        Ok(count)
    }

    fn set_of(&mut self, operators: &[(&str, SetOperator)], operand: fn(&mut Self) -> Result<Query>) -> Result<Query> {
        let mut left = operand(self)?;
        while let Some(&(_, operator)) = operators.iter().find(|entry| self.eat(entry.0)) {
            let right = operand(self)?;
            match &mut left.body {
                Body::Set(same, parts) if *same == operator && left.order.is_empty() => parts.push(right),
                _ => left = Body::Set(operator, vec![left, right]).into(),
            }
        }
        Ok(left)
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<Order>> {
        let order = |parser: &mut Self| Ok(Order { by: parser.expr()?, descending: parser.descending() });
        Ok(self.after("order by", |parser| parser.list(order))?.unwrap_or_default())
    }

    pub(super) fn descending(&mut self) -> bool {
        self.eat_any(&["asc", "desc"]) == Some("desc")
    }

    pub(super) fn top(&mut self) -> Result<Option<Expr>> {
        self.after("top", |parser| match parser.peek() {
            Token::Number(_) => parser.unary(),
            _ => parser.bracketed(|parser| {
                if parser.sees("select") { Ok(Expr::Subquery(parser.query()?.into())) } else { parser.expr() }
            }),
        })
    }

    fn select(&mut self) -> Result<Query> {
        if self.sees("(") {
            return self.subquery();
        }
        self.expect("select")?;
        let select = Select {
            distinct: self.eat_any(&["distinct", "all"]) == Some("distinct"),
            top: self.top()?,
            items: self.list(Self::item)?,
            into: self.after("into", Self::name)?,
            from: self.after("from", Self::sources)?,
            filter: self.after("where", Self::condition)?,
            group: self.after("group by", |parser| parser.list(Self::expr))?.unwrap_or_default(),
            having: self.after("having", Self::condition)?,
        };
        Ok(Body::Select(select.into()).into())
    }

    pub(super) fn item(&mut self) -> Result<Item> {
        if self.eat("*") {
            return Ok(Item::All(None));
        }
        if self.is_at(1, ".") && self.is_at(2, "*") {
            let table = self.identifier()?;
            self.expect(". *")?;
            return Ok(Item::All(Some(table)));
        }
        if matches!(self.peek(), Token::Variable(_)) && ["=", "+=", "-="].iter().any(|symbol| self.is_at(1, symbol)) {
            let name = self.variable()?;
            return Ok(Item::Assign(name.clone(), self.assigned(Expr::Variable(name))?));
        }
        if self.sees_identifier() && self.is_at(1, "=") {
            let alias = self.identifier()?;
            self.expect("=")?;
            return Ok(Item::Value(self.expr()?, Some(alias)));
        }
        let value = self.expr()?;
        if matches!(self.ahead(usize::from(self.sees("as"))), Token::Text { .. }) {
            self.eat("as");
            return Ok(Item::Value(value, Some(self.string()?)));
        }
        Ok(Item::Value(value, self.alias()?))
    }

    pub(super) fn alias(&mut self) -> Result<Option<String>> {
        let present = self.eat("as") || (self.sees_identifier() && !self.sees("using") && !self.sees("output"));
        present.then(|| self.identifier()).transpose()
    }

    pub(super) fn sources(&mut self) -> Result<Source> {
        let mut left = self.joins()?;
        while self.eat(",") {
            left = Source::Join {
                kind: JoinKind::Inner,
                lateral: false,
                left: left.into(),
                right: self.joins()?.into(),
                on: None,
            };
        }
        Ok(left)
    }

    pub(super) fn joins(&mut self) -> Result<Source> {
        let mut left = self.source()?;
        loop {
            let (kind, lateral, conditional) =
                match self.eat_any(&["cross join", "cross apply", "outer apply", "inner", "left", "right", "full"]) {
                    Some("cross join") => (JoinKind::Inner, false, false),
                    Some("cross apply") => (JoinKind::Inner, true, false),
                    Some("outer apply") => (JoinKind::Left, true, false),
                    Some("left") => (JoinKind::Left, false, true),
                    Some("right") => (JoinKind::Right, false, true),
                    Some("full") => (JoinKind::Full, false, true),
                    None if !self.sees("join") => return Ok(left),
                    _ => (JoinKind::Inner, false, true),
                };
            let (right, on) = if conditional {
                self.eat("outer");
                self.eat_any(&["loop", "hash", "merge"]);
                self.expect("join")?;
                let right = self.joins()?;
                self.expect("on")?;
                (right, Some(self.condition()?.into()))
            } else {
                (self.source()?, None)
            };
            left = Source::Join { kind, lateral, left: left.into(), right: right.into(), on };
        }
    }

    pub(super) fn values(&mut self) -> Result<Vec<Vec<Expr>>> {
        self.expect("values")?;
        self.list(|parser| parser.bracketed_list(Self::expr))
    }

    fn source(&mut self) -> Result<Source> {
        if self.sees_query() || self.sees("( values") {
            let query = if self.sees("( values") {
                Body::Values(self.bracketed(Self::values)?).into()
            } else {
                self.subquery()?
            };
            let alias = self.alias()?.ok_or_else(|| self.unexpected())?;
            return Ok(Source::Derived { query: query.into(), alias, columns: self.optional_columns()? });
        }
        if self.sees("(") {
            return self.bracketed(Self::joins);
        }
        if self.eat("changetable ( changes") {
            let table = self.name()?;
            self.expect(",")?;
            let since = self.unary()?.into();
            self.expect(")")?;
            let alias = self
                .alias()?
                .ok_or_else(|| error!(22104, "A table returned by the CHANGETABLE function must be aliased."))?;
            return Ok(Source::Changes { table, since, alias });
        }
        let name = self.name()?;
        if self.sees("(") && !self.sees("( nolock") {
            return Ok(Source::Function {
                name,
                arguments: self.arguments()?,
                alias: self.alias()?,
                columns: self.optional_columns()?,
            });
        }
        Ok(Source::Table { name, alias: self.alias()?, hints: self.hints()? })
    }

    pub(super) fn hints(&mut self) -> Result<Vec<String>> {
        if !self.sees("with (") && !self.sees("( nolock") {
            return Ok(Vec::new());
        }
        self.eat("with");
        let hints = self.options()?;
        match hints.iter().find(|hint| !TABLE_HINTS.contains(&hint.as_str())) {
            Some(hint) => bail!(321, "\"{hint}\" is not a recognized table hints option."),
            None => Ok(hints),
        }
    }
}
