//! Batches, control flow, SET, and what an error does to them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Session;
use crate::error::{Ends, Error, Message, Result};
use crate::query::context::{Variable, Variables};
use crate::server::ADMINISTRATOR;
use crate::syntax;
use crate::syntax::ast::{Condition, Expr, Name, Statement};
use crate::tds::Command;
use crate::types::{Kind, Type, Value, convert, temporal};

#[derive(PartialEq)]
pub enum Flow {
    Next,
    Break,
    Continue,
    Return,
}

impl Session {
    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.variables = Rc::default();
        // A batch that does not parse never starts, so not even XACT_ABORT acts on it.
        self.run(&syntax::batch(sql, self.server.legacy)?).map(drop)
    }

    /// Ends a request: reports the error that cut it short, if any, and tidies up.
    pub fn conclude<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let (outcome, rolls_back) = match result {
            Ok(value) => (Ok(Some(value)), false),
            Err(Error::Sql(message)) => {
                self.out.report(&message);
                (Ok(None), message.ends == Ends::Transaction)
            }
            Err(other) => (Err(other), self.options.abort_on_error),
        };
        if self.status.doomed && !rolls_back {
            self.out.report(&Message::new(
                3998,
                "Uncommittable transaction is detected at the end of the batch. The transaction is rolled back.".into(),
            ));
        }
        if rolls_back || self.status.doomed {
            self.roll_back();
        }
        self.expire_temporaries(|table| table.name.starts_with('@'));
        outcome
    }

    /// Runs a batch in a scope of its own, as EXEC does.
    pub(super) fn nested(&mut self, sql: &str, variables: Variables) -> Result<()> {
        if self.depth == 32 {
            bail!(217, "Maximum stored procedure, function, trigger, or view nesting level exceeded (limit 32).");
        }
        let (options, status) = (self.options.clone(), self.status.clone());
        let outer = (
            std::mem::replace(&mut self.variables, variables.into()),
            std::mem::replace(&mut self.out.in_procedure, true),
        );
        self.depth += 1;
        let result = syntax::batch(sql, self.server.legacy).and_then(|statements| self.run(&statements));
        self.depth -= 1;
        (self.variables, self.out.in_procedure) = outer;
        (self.options, self.status.database, self.status.lock_timeout) =
            (options, status.database, status.lock_timeout);
        let depth = self.depth;
        self.expire_temporaries(|table| table.depth > depth);
        match result {
            Err(Error::Sql(message)) if message.ends == Ends::Scope => {
                Err(Error::Sql(Message { ends: Ends::Statement, ..*message }.into()))
            }
            Ok(_) if self.status.transactions != status.transactions => {
                let text = format!(
                    "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT statements. \
                     Previous count = {}, current count = {}.",
                    status.transactions, self.status.transactions
                );
                Err(Error::Sql(Message { ends: Ends::Nothing, ..Message::new(266, text) }.into()))
            }
            other => other.map(drop),
        }
    }

    /// Runs the T-SQL of a system procedure: with full rights, no row counts, and stopping at the first error.
    pub fn internal(&mut self, sql: &str, parameters: &[(&str, Type, Value)]) -> Result<()> {
        let variables =
            parameters.iter().map(|(name, ty, value)| (name.to_string(), Variable::new(*ty, value.clone())));
        let login = std::mem::replace(&mut self.status.login, ADMINISTRATOR.into());
        self.trying += 1;
        let result = self.nested(&format!("SET NOCOUNT ON; {sql}"), variables.collect());
        self.trying -= 1;
        self.status.login = login;
        result
    }

    pub fn run(&mut self, statements: &[Statement]) -> Result<Flow> {
        for statement in statements {
            match self.flow(statement) {
                Ok(Flow::Next) => {}
                Err(Error::Sql(message)) => self.raise(*message)?,
                other => return other,
            }
        }
        Ok(Flow::Next)
    }

    /// Reports the error and goes on, or passes it up to whatever it ends.
    pub(super) fn raise(&mut self, mut message: Message) -> Result<()> {
        self.status.error = message.number;
        if self.options.abort_on_error && message.ends != Ends::Nothing {
            message.ends = Ends::Transaction;
        }
        if self.trying > 0 || !matches!(message.ends, Ends::Nothing | Ends::Statement) {
            return Err(Error::Sql(message.into()));
        }
        self.out.report(&message);
        Ok(())
    }

    fn flow(&mut self, statement: &Statement) -> Result<Flow> {
        let one = std::slice::from_ref;
        match statement {
            Statement::Block(statements) => self.run(statements),
            Statement::If(condition, then, _) if self.holds(condition)? => self.run(one(then)),
            Statement::If(_, _, otherwise) => {
                otherwise.as_ref().map_or(Ok(Flow::Next), |otherwise| self.run(one(otherwise)))
            }
            Statement::While(condition, body) => {
                while self.holds(condition)? {
                    self.interrupt.check()?;
                    match self.run(one(body))? {
                        Flow::Break => break,
                        Flow::Return => return Ok(Flow::Return),
                        Flow::Next | Flow::Continue => {}
                    }
                }
                Ok(Flow::Next)
            }
            Statement::Try(body, handler) => self.try_catch(body, handler),
            Statement::Break => Ok(Flow::Break),
            Statement::Continue => Ok(Flow::Continue),
            Statement::Return => Ok(Flow::Return),
            simple => {
                let result = self.perform(simple);
                if let Ok(Some(count)) = result {
                    self.status.row_count = count as i64;
                }
                result?;
                self.status.error = 0;
                Ok(Flow::Next)
            }
        }
    }

    fn try_catch(&mut self, body: &[Statement], handler: &[Statement]) -> Result<Flow> {
        self.trying += 1;
        let result = self.run(body);
        self.trying -= 1;
        match result {
            Err(Error::Sql(message)) if message.ends != Ends::Scope => {
                self.status.doomed |= message.ends == Ends::Transaction && self.status.transactions > 0;
                let outer = self.status.caught.replace(*message);
                let handled = self.run(handler);
                self.status.caught = outer;
                handled
            }
            other => other,
        }
    }

    /// Returns the new `@@ROWCOUNT`, unless the statement leaves it alone.
    fn perform(&mut self, statement: &Statement) -> Result<Option<usize>> {
        let opens = matches!(statement, Statement::Modify(_) | Statement::Define(..) | Statement::InsertBulk { .. });
        if opens && self.options.implicit_transactions && self.transaction.is_none() {
            self.begin();
        }
        match statement {
            Statement::Select(query) => return self.select(query).map(Some),
            Statement::Modify(modify) => return self.modify(modify).map(Some),
            Statement::Execute(execute) => return self.execute(execute).map(|()| None),
            Statement::Assign(name, value) => return self.assign(name, value).map(|()| Some(1)),
            Statement::Declare(name, ty, value) => {
                // In a loop, the variable keeps its value from the last round.
                if !self.variables.contains_key(name) {
                    let ty = self.context()?.resolve_type(ty, 1)?.0;
                    Rc::make_mut(&mut self.variables).insert(name.clone(), Variable::new(ty, Value::Null));
                }
                return value.as_ref().map(|value| self.assign(name, value).map(|()| 1)).transpose();
            }
            Statement::DeclareTable(name, elements) => {
                let name = Name { object: name.clone(), ..Name::default() };
                self.atomically(|session| session.create_table(&name, elements, None).map(drop))?;
            }
            Statement::Set(option, setting) => self.set(option, setting)?,
            Statement::IdentityInsert(name, on) => self.set_identity_insert(name, *on)?,
            Statement::Use(name) => self.use_database(name)?,
            Statement::Print(text) => {
                let text = self.evaluate_as(text, Kind::NVarChar)?.string();
                self.out.report(&Message::new(0, text));
            }
            Statement::Raise(arguments) => self.raise_error(arguments)?,
            Statement::Throw(arguments) => {
                return Err(Error::Sql(Message { ends: Ends::Batch, ..self.thrown(arguments)? }.into()));
            }
            Statement::Wait(delay) => self.wait(delay)?,
            Statement::Kill(spid) => self.kill(*spid)?,
            Statement::Begin => self.begin(),
            Statement::Commit => self.commit()?,
            Statement::Rollback(name) => self.roll_back_to(name.as_deref())?,
            Statement::Save(name) => self.save(name)?,
            Statement::InsertBulk { table, columns, options } => {
                self.bulk = Some(self.prepare_bulk(table, columns, options)?)
            }
            Statement::Define(definition, text) => self.atomically(|session| session.define(definition, text))?,
            Statement::Database(name, action) => self.administer(name, action)?,
            Statement::Security(security) => self.atomically(|session| session.secure(security))?,
            Statement::Reconfigure => {
                self.server.settings.lock().unwrap().iter_mut().for_each(|setting| setting.in_use = setting.configured)
            }
            _ => {}
        }
        if !self.out.in_procedure {
            self.out.done(Command::Other, None);
        }
        Ok(Some(0))
    }

    pub(super) fn report_count(&mut self, command: Command, count: usize) {
        self.out.done(command, (!self.options.no_count).then_some(count as u64));
    }

    fn holds(&mut self, condition: &Condition) -> Result<bool> {
        let holds = self.reading(|binder| binder.condition(condition), |condition, env| condition.holds(env))?;
        (self.status.row_count, self.status.error) = (0, 0);
        Ok(holds)
    }

    pub(super) fn evaluate(&mut self, expr: &Expr) -> Result<(Type, Value)> {
        self.reading(|binder| binder.expr(expr), |expr, env| Ok((expr.ty, expr.eval(env)?)))
    }

    pub(super) fn evaluate_as(&mut self, expr: &Expr, ty: impl Into<Type>) -> Result<Value> {
        let ty = ty.into();
        self.reading(|binder| binder.expr(expr)?.to(ty), |expr, env| expr.eval(env))
    }

    pub(super) fn variable(&self, name: &str) -> Result<Variable> {
        self.variables.get(name).cloned().ok_or_else(|| error!(137, "Must declare the scalar variable \"{name}\"."))
    }

    fn assign(&mut self, name: &str, value: &Expr) -> Result<()> {
        let variable = self.variable(name)?;
        variable.set(self.evaluate_as(value, variable.ty)?, &variable.ty)
    }

    fn set(&mut self, option: &str, setting: &str) -> Result<()> {
        let (options, on, number) = (&mut self.options, setting == "on", setting.parse::<i32>().ok());
        match (option, setting) {
            ("isolation", level) => {
                (options.snapshot, options.dirty_reads) = (level == "snapshot", level == "read uncommitted");
                self.transaction.iter_mut().for_each(|transaction| transaction.pinned &= level == "snapshot");
            }
            ("nocount", _) => options.no_count = on,
            ("xact_abort", _) => options.abort_on_error = on,
            ("implicit_transactions", _) => options.implicit_transactions = on,
            ("fmtonly", _) => options.format_only = on,
            ("deadlock_priority", "low") => options.deadlock_priority = -5,
            ("deadlock_priority", "high") => options.deadlock_priority = 5,
            ("deadlock_priority", _) => options.deadlock_priority = number.unwrap_or(0),
            ("lock_timeout", _) => self.status.lock_timeout = number.unwrap_or(-1).into(),
            ("textsize", _) => {
                self.out.text_size = match number {
                    Some(0) => 4096,
                    other => other.unwrap_or(0).max(0) as usize,
                }
            }
            // Only the settings that are in force anyway.
            (
                "ansi_nulls"
                | "ansi_padding"
                | "ansi_warnings"
                | "ansi_null_dflt_on"
                | "quoted_identifier"
                | "concat_null_yields_null",
                "on",
            )
            | ("numeric_roundabort" | "cursor_close_on_commit" | "ansi_null_dflt_off" | "noexec", "off")
            | ("arithabort", _)
            | ("language", "us_english" | "english")
            | ("dateformat", "mdy" | "ymd")
            | ("datefirst", "7")
            | ("rowcount", "0") => {}
            _ => unsupported!("SET {} {setting}", option.to_uppercase()),
        }
        Ok(())
    }

    fn set_identity_insert(&mut self, name: &Name, on: bool) -> Result<()> {
        let object = self.atomically(|session| session.alterable(name))?.object.clone();
        if object.columns.iter().all(|column| column.identity.is_none()) {
            bail!(8106, "Table '{name}' does not have the identity property. Cannot perform SET operation.");
        }
        match self.options.identity_insert.filter(|&other| {
            other != object.key() && self.context().is_ok_and(|context| context.world.table(other).is_some())
        }) {
            Some(_) if on => bail!(
                8107,
                "IDENTITY_INSERT is already ON for another table. Cannot perform SET operation for table '{name}'."
            ),
            Some(_) => {}
            None => self.options.identity_insert = on.then(|| object.key()),
        }
        Ok(())
    }

    fn raise_error(&mut self, arguments: &[Expr]) -> Result<()> {
        let [text, class, state, substitutes @ ..] = arguments else { bail!(102, "Incorrect syntax near ')'.") };
        let template = self.evaluate_as(text, Kind::NVarChar)?.string();
        let (mut parts, mut substitutes) = (template.split('%'), substitutes.iter());
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            text += &match part
                .strip_prefix(['s', 'd', 'i', 'u'])
                .or(part.strip_prefix("I64d"))
                .and_then(|rest| Some((substitutes.next()?, rest)))
            {
                Some((substitute, rest)) => {
                    self.evaluate(substitute).map(|(ty, value)| convert::display(&value, &ty) + rest)?
                }
                None => format!("%{part}"),
            };
        }
        let (class, state) = (
            self.evaluate_as(class, Kind::TinyInt)?.digits() as u8,
            self.evaluate_as(state, Kind::TinyInt)?.digits() as u8,
        );
        let message = Message { number: 50_000, class, state, text, ends: Ends::Nothing };
        if class > 10 {
            return Err(Error::Sql(message.into()));
        }
        self.out.report(&message);
        Ok(())
    }

    fn thrown(&mut self, arguments: &[Expr]) -> Result<Message> {
        let [number, text, state] = arguments else {
            return self.status.caught.clone().ok_or_else(|| {
                error!(10704, "To rethrow an error, a THROW statement must be used inside a CATCH block.")
            });
        };
        let number = self.evaluate_as(number, Kind::Int)?.digits() as i32;
        if number < 50_000 {
            bail!(
                35100,
                "Error number {number} in the THROW statement is outside the valid range. Specify an error number in \
                 the valid range of 50000 to 2147483647."
            );
        }
        Ok(Message {
            state: self.evaluate_as(state, Kind::TinyInt)?.digits() as u8,
            ..Message::new(number, self.evaluate_as(text, Kind::NVarChar)?.string())
        })
    }

    fn wait(&mut self, delay: &Expr) -> Result<()> {
        let ticks = self.evaluate_as(delay, Kind::DateTime)?.moment().0 % temporal::DAY;
        let until = Instant::now() + Duration::from_nanos(ticks as u64 * 100);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            self.interrupt.check()?;
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        Ok(())
    }

    fn kill(&mut self, spid: i32) -> Result<()> {
        self.require_sysadmin()?;
        if spid == self.status.spid {
            bail!(6104, "Cannot use KILL to kill your own process.");
        }
        if self.server.kill(spid) {
            Ok(())
        } else {
            Err(error!(6106, "Process ID {spid} is not an active process ID."))
        }
    }
}
