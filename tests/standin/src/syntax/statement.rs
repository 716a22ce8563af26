//! Control flow, variables, transactions and EXEC.

use super::ast::{Argument, Execute, Expr, Statement};
use super::{Parser, Token};
use crate::error::Result;
use crate::types::Type;

impl Parser<'_> {
    pub(super) fn statements(&mut self, ends: fn(&Self) -> bool) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        // The first statement of a batch may call a procedure without EXEC.
        if self.at == 0 && self.sees_identifier() && !self.sees("throw") {
            statements.push(Statement::Execute(self.execute()?));
        }
        loop {
            while self.eat(";") {}
            if ends(self) {
                return Ok(statements);
            }
            statements.push(self.statement()?);
        }
    }

    fn block(&mut self, end: &str) -> Result<Vec<Statement>> {
        let statements = self.statements(|parser| parser.sees("end"))?;
        self.expect(end)?;
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.eat("insert bulk") {
            let (table, columns) = (self.name()?, self.bracketed_list(|parser| parser.column(&mut Vec::new()))?);
            return Ok(Statement::InsertBulk {
                table,
                columns,
                options: self.after("with", Self::options)?.unwrap_or_default(),
            });
        }
        if self.eat("update statistics") {
            self.name()?;
            self.after("with", Self::keyword)?;
            return Ok(Statement::Housekeeping);
        }
        if self.sees("with")
            && self.at > 0
            && !matches!(&self.tokens[self.at - 1].0, Token::Symbol(";" | ")") | Token::Word(_))
        {
            bail!(
                319,
                "Incorrect syntax near the keyword 'with'. The previous statement must be terminated with a semicolon."
            );
        }
        if self.sees_query() || ["with", "insert", "update", "delete", "merge"].iter().any(|verb| self.sees(verb)) {
            return self.data_statement();
        }
        if let Some(statement) = self.administration()? {
            return Ok(statement);
        }
        let start = self.at;
        if let Some(definition) = self.definition()? {
            return Ok(Statement::Define(definition, self.text_since(start)));
        }
        Ok(match self.keyword()?.as_str() {
            "begin" if self.eat("try") => {
                let body = self.block("end try")?;
                self.expect("begin catch")?;
                Statement::Try(body, self.block("end catch")?)
            }
            "begin" if self.sees("tran") || self.sees("transaction") => {
                self.transaction_name();
                Statement::Begin
            }
            "begin" => Statement::Block(self.block("end")?),
            "commit" => {
                self.transaction_name();
                Statement::Commit
            }
            "rollback" => Statement::Rollback(self.transaction_name()),
            "save" => Statement::Save(self.transaction_name().ok_or_else(|| self.unexpected())?),
            "if" => {
                let (condition, then) = (self.condition()?, self.statement()?);
                self.eat(";");
                Statement::If(condition, then.into(), self.after("else", Self::statement)?.map(Box::new))
            }
            "while" => Statement::While(self.condition()?, self.statement()?.into()),
            "break" => Statement::Break,
            "continue" => Statement::Continue,
            "return" => Statement::Return,
            "declare" => Statement::Block(self.list(Self::declaration)?),
            "set" => self.set()?,
            "use" => Statement::Use(self.identifier()?),
            "print" => Statement::Print(self.expr()?),
            "raiserror" => {
                let arguments = self.arguments()?;
                self.after("with", |parser| parser.list(Self::keyword))?;
                Statement::Raise(arguments)
            }
            "throw" if !self.legacy => match self.peek() {
                Token::Number(_) | Token::Variable(_) => Statement::Throw(self.list(Self::unary)?),
                _ => Statement::Throw(Vec::new()),
            },
            "waitfor" if self.eat("delay") => Statement::Wait(self.unary()?),
            "kill" => Statement::Kill(self.integer()? as i32),
            "checkpoint" => Statement::Housekeeping,
            "reconfigure" => {
                self.eat("with override");
                Statement::Reconfigure
            }
            "exec" | "execute" => Statement::Execute(self.execute()?),
            verb @ ("create" | "alter" | "drop" | "dbcc") => {
                unsupported!("{} {}", verb.to_uppercase(), self.any_word()?)
            }
            _ => {
                self.at = start;
                return Err(self.unexpected());
            }
        })
    }

    fn transaction_name(&mut self) -> Option<String> {
        self.eat("work");
        self.eat_any(&["transaction", "tran"])?;
        self.identifier().ok()
    }

    fn declaration(&mut self) -> Result<Statement> {
        let name = self.variable()?;
        if self.declared.contains(&name) {
            bail!(
                134,
                "The variable name '{name}' has already been declared. Variable names must be unique within a query \
                 batch or stored procedure."
            );
        }
        self.declared.push(name.clone());
        self.eat("as");
        if self.eat("table") {
            return Ok(Statement::DeclareTable(name, self.bracketed(Self::elements)?));
        }
        Ok(Statement::Declare(name, self.type_name()?, self.after("=", Self::expr)?))
    }

    fn set(&mut self) -> Result<Statement> {
        if let Ok(name) = self.variable() {
            return Ok(Statement::Assign(name.clone(), self.assigned(Expr::Variable(name))?));
        }
        if self.eat("transaction isolation level") {
            let level =
                self.eat_any(&["read uncommitted", "read committed", "repeatable read", "snapshot", "serializable"]);
            return Ok(Statement::Set("isolation".into(), level.ok_or_else(|| self.unexpected())?.into()));
        }
        if self.eat("identity_insert") {
            return Ok(Statement::IdentityInsert(self.name()?, self.keyword()? == "on"));
        }
        let (options, setting) = (self.list(Self::keyword)?, self.setting()?);
        Ok(Statement::Block(options.into_iter().map(|option| Statement::Set(option, setting.clone())).collect()))
    }

    pub(super) fn execute(&mut self) -> Result<Execute> {
        fn is_plain(text: &Expr) -> bool {
            match text {
                Expr::Binary('+', left, right) => is_plain(left) && is_plain(right),
                other => matches!(other, Expr::Literal(..) | Expr::Variable(_)),
            }
        }
        if self.sees("(") {
            let text = self.bracketed(Self::expr)?;
            return if is_plain(&text) { Ok(Execute::Text(text)) } else { Err(self.unexpected()) };
        }
        let status = self.named_variable();
        let name = self.name()?;
        let has_arguments = self.sees_identifier()
            || self.sees("null")
            || self.sees("default")
            || self.sees("-")
            || !matches!(self.peek(), Token::Word(_) | Token::Symbol(_) | Token::End);
        let arguments = if has_arguments { self.list(Self::argument)? } else { Vec::new() };
        Ok(Execute::Procedure { name, arguments, status })
    }

    /// `@name =`, if that comes next.
    fn named_variable(&mut self) -> Option<String> {
        let name = if self.is_at(1, "=") { self.variable().ok()? } else { return None };
        self.eat("=");
        Some(name)
    }

    /// Only constants and variables can be passed to a procedure.
    fn argument(&mut self) -> Result<Argument> {
        let name = self.named_variable();
        let value = if self.sees_identifier() {
            Expr::Literal(Type::sysname(), self.identifier()?.into())
        } else if self.sees("(") {
            return Err(self.unexpected());
        } else {
            self.unary()?
        };
        Ok(Argument { name, value, output: self.eat_any(&["output", "out"]).is_some() })
    }
}
