//! INSERT, UPDATE, DELETE and MERGE.

use super::Parser;
use super::ast::{Action, Body, Cte, Expr, Match, Modification, Modify, Output, Rows, Source, Statement, When};
use crate::error::Result;

impl Parser<'_> {
    /// A statement that may start with common table expressions and end with query hints.
    pub(super) fn data_statement(&mut self) -> Result<Statement> {
        let with = self.ctes()?;
        let verb = self.eat_any(&["insert", "update", "delete", "merge"]);
        let statement = match verb {
            Some(verb) => Statement::Modify(self.modify(verb, with)?.into()),
            None => Statement::Select(super::ast::Query { with, ..self.query()? }),
        };
        self.after("option", Self::options)?;
        if verb == Some("merge") && !self.sees(";") {
            bail!(10713, "A MERGE statement must be terminated by a semi-colon (;).");
        }
        Ok(statement)
    }

    fn modify(&mut self, verb: &str, with: Vec<Cte>) -> Result<Modify> {
        let top = self.top()?;
        self.eat(if verb == "delete" { "from" } else { "into" });
        let (name, hints) = (self.name()?, self.hints()?);
        let alias = if verb == "merge" { self.alias()? } else { None };
        let (output, how) = match verb {
            "insert" => {
                let columns = self.optional_columns()?;
                (self.output()?, Modification::Insert(columns, self.inserted_rows()?))
            }
            "merge" => {
                let how = self.merge()?;
                (self.output()?, how)
            }
            _ => {
                let action = if verb == "update" { self.assignments()? } else { Action::Delete };
                let output = self.output()?;
                let from = self.after("from", Self::sources)?;
                (output, Modification::Search { action, from, filter: self.after("where", Self::condition)? })
            }
        };
        Ok(Modify { with, top, target: Source::Table { name, alias, hints }, output, how })
    }

    fn output(&mut self) -> Result<Option<Output>> {
        self.after("output", |parser| {
            let items = parser.list(Self::item)?;
            Ok(Output { items, into: parser.after("into", |parser| Ok((parser.name()?, parser.optional_columns()?)))? })
        })
    }

    fn inserted_rows(&mut self) -> Result<Rows> {
        if self.eat("default values") {
            return Ok(Rows::Defaults);
        }
        if self.eat_any(&["exec", "execute"]).is_some() {
            return Ok(Rows::Execute(self.execute()?));
        }
        if !self.sees("values") {
            return Ok(Rows::Query(self.query()?.into()));
        }
        let rows = self.values()?;
        if rows.len() > 1000 {
            bail!(
                10738,
                "The number of row value expressions in the INSERT statement exceeds the maximum allowed number of \
                 1000 row values."
            );
        }
        Ok(Rows::Query(Box::new(Body::Values(rows).into())))
    }

    fn assignments(&mut self) -> Result<Action> {
        self.expect("set")?;
        let assignment = |parser: &mut Self| {
            let name = parser.dotted(Self::identifier)?;
            let column = Expr::Column(name.schema.into_iter().chain([name.object.clone()]).collect());
            Ok((name.object, parser.assigned(column)?))
        };
        Ok(Action::Update(self.list(assignment)?))
    }

    fn merge(&mut self) -> Result<Modification> {
        self.expect("using")?;
        let source = self.joins()?;
        self.expect("on")?;
        let on = self.condition()?;
        let mut clauses = Vec::new();
        while clauses.is_empty() || self.sees("when") {
            self.expect("when")?;
            let case = match self.eat_any(&["matched", "not matched by source", "not matched by target", "not matched"])
            {
                Some("matched") => Match::Both,
                Some("not matched by source") => Match::TargetOnly,
                Some(_) => Match::SourceOnly,
                None => return Err(self.unexpected()),
            };
            let condition = self.after("and", Self::condition)?;
            self.expect("then")?;
            let action = if case == Match::SourceOnly {
                self.expect("insert")?;
                let columns = self.optional_columns()?;
                self.expect("values")?;
                Action::Insert(columns, self.arguments()?)
            } else if self.eat("delete") {
                Action::Delete
            } else {
                self.expect("update")?;
                self.assignments()?
            };
            let repeats = |earlier: &When| {
                earlier.case == case && std::mem::discriminant(&earlier.action) == std::mem::discriminant(&action)
            };
            if clauses.iter().any(repeats) {
                bail!(10714, "An action cannot appear more than once in one kind of WHEN clause of a MERGE statement.");
            }
            clauses.push(When { case, condition, action });
        }
        Ok(Modification::Merge { source, on, clauses })
    }
}
