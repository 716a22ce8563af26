//! EXEC, and the system procedures.

use std::collections::HashMap;
use std::time::Duration;

use super::Session;
use crate::error::{Error, Message, Result};
use crate::query::context::{Variable, Variables};
use crate::storage::locks::{Hold, Resource, Waiter};
use crate::storage::same;
use crate::syntax;
use crate::syntax::ast::{self, Execute, Expr, Name, Security};
use crate::types::{Kind, Type, Value, convert};

/// An argument as it was passed.
#[derive(Clone)]
pub struct Passed {
    pub name: Option<String>,
    pub ty: Type,
    pub value: Value,
    pub output: Option<Variable>,
}

/// Arguments by their parameters' names, without the `@`.
pub struct Arguments(HashMap<String, Passed>);

/// A name, its parameters with `?` after the optional ones, and its body, which gives the return status.
pub type Procedure = (&'static str, &'static str, fn(&mut Session, &Arguments) -> Result<i32>);

const PROPERTY: &str = "name value? level0type? level0name? level1type? level1name? level2type? level2name?";

const GENERAL: [Procedure; 11] = [
    ("sp_getapplock", "resource lockmode lockowner? locktimeout? dbprincipal?", Session::get_application_lock),
    ("sp_releaseapplock", "resource lockowner? dbprincipal?", Session::release_application_lock),
    ("sp_configure", "configname configvalue?", Session::configure),
    ("sp_rename", "objname newname objtype?", |session, arguments| {
        session.as_statement(|session| session.rename(arguments))
    }),
    ("sp_addextendedproperty", PROPERTY, |session, arguments| {
        session.as_statement(|session| session.set_property(arguments, false, true))
    }),
    ("sp_updateextendedproperty", PROPERTY, |session, arguments| {
        session.as_statement(|session| session.set_property(arguments, true, true))
    }),
    (
        "sp_dropextendedproperty",
        "name level0type? level0name? level1type? level1name? level2type? level2name?",
        |session, arguments| session.as_statement(|session| session.set_property(arguments, true, false)),
    ),
    ("sp_addrolemember", "rolename membername", |session, arguments| session.membership(arguments, "membername", true)),
    ("sp_droprolemember", "rolename membername", |session, arguments| {
        session.membership(arguments, "membername", false)
    }),
    ("sp_addsrvrolemember", "loginame rolename", |session, arguments| session.membership(arguments, "loginame", true)),
    ("sp_dropsrvrolemember", "loginame rolename", |session, arguments| {
        session.membership(arguments, "loginame", false)
    }),
];

pub fn all() -> impl Iterator<Item = &'static Procedure> {
    GENERAL.iter().chain(&crate::cdc::procedures::ALL)
}

impl Arguments {
    fn new<'a>(
        procedure: &str,
        parameters: impl Iterator<Item = &'a str> + Clone,
        passed: Vec<Passed>,
    ) -> Result<Self> {
        let names: Vec<&str> =
            parameters.clone().map(|name| name.trim_start_matches('@').trim_end_matches('?')).collect();
        let mut arguments = HashMap::new();
        for (position, argument) in passed.into_iter().enumerate() {
            let name = match &argument.name {
                Some(given) => names
                    .get(position)
                    .into_iter()
                    .chain(&names)
                    .find(|name| same(name, given.trim_start_matches('@')))
                    .ok_or_else(|| error!(8145, "{given} is not a parameter for procedure {procedure}."))?,
                None => names.get(position).ok_or_else(|| {
                    error!(8144, "Procedure or function {procedure} has too many arguments specified.")
                })?,
            };
            arguments.insert(name.to_string(), argument);
        }
        match parameters
            .zip(&names)
            .find(|(parameter, name)| !parameter.ends_with('?') && !arguments.contains_key(**name))
        {
            Some((_, name)) => {
                bail!(201, "Procedure or function '{procedure}' expects parameter '@{name}', which was not supplied.")
            }
            None => Ok(Self(arguments)),
        }
    }

    pub fn value(&self, name: &str, ty: impl Into<Type>) -> Result<Value> {
        let (ty, Some(passed)) = (ty.into(), self.0.get(name).filter(|passed| !passed.value.is_null())) else {
            return Ok(Value::Null);
        };
        convert::check(&passed.ty, &ty, false)?;
        convert::cast(passed.value.clone(), &passed.ty, &ty)
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.value(name, Kind::BigInt)?.int())
    }

    pub fn optional(&self, name: &str) -> Option<String> {
        self.value(name, Kind::NVarChar).ok()?.text()
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.optional(name)
            .ok_or_else(|| error!(15223, "Error: The input parameter '@{name}' is not allowed to be null."))
    }

    pub fn set_output(&self, name: &str, value: Value, ty: &Type) -> Result<()> {
        self.0.get(name).and_then(|passed| passed.output.as_ref()).map_or(Ok(()), |output| output.set(value, ty))
    }
}

impl Session {
    pub(super) fn execute(&mut self, execute: &Execute) -> Result<()> {
        let status = self.invoke(execute)?;
        if !self.out.in_procedure {
            self.out.return_status(status);
            self.out.procedure_done(false);
        }
        Ok(())
    }

    fn invoke(&mut self, execute: &Execute) -> Result<i32> {
        let (name, arguments, status) = match execute {
            Execute::Text(text) => {
                return self
                    .evaluate_as(text, Kind::NVarChar)
                    .and_then(|sql| self.nested(&sql.string(), Variables::new()))
                    .map(|()| 0);
            }
            Execute::Procedure { name, arguments, status } => (name, arguments, status),
        };
        let mut passed = Vec::new();
        for argument in arguments.iter().filter(|argument| argument.value != Expr::Default) {
            let (ty, value) = self.evaluate(&argument.value)?;
            let output = match &argument.value {
                Expr::Variable(name) if argument.output => Some(self.variable(name)?),
                _ => None,
            };
            passed.push(Passed { name: argument.name.clone(), ty, value, output });
        }
        let name = match name.object.starts_with('@') {
            true => syntax::name(&self.variable(&name.object)?.get().string()).unwrap_or_default(),
            false => name.clone(),
        };
        let outer = std::mem::replace(&mut self.out.in_procedure, true);
        let result = self.call(&name, passed);
        self.out.in_procedure = outer;
        if let Some(status) = status {
            self.variable(status)?.set(result.as_ref().map_or(1, |status| *status).into(), &Kind::Int.into())?;
        }
        result
    }

    /// A system procedure runs in the database that its name points into.
    pub fn call(&mut self, name: &Name, passed: Vec<Passed>) -> Result<i32> {
        let context = self.context()?;
        let missing = || error!(2812, "Could not find stored procedure '{name}'.");
        let home = context
            .home(name)
            .filter(|_| name.schema.as_ref().is_none_or(|schema| same(schema, "sys") || same(schema, "dbo")))
            .ok_or_else(missing)?;
        context.require_access(home)?;
        self.status.database = home.id;
        let result = match all().find(|procedure| same(procedure.0, &name.object)) {
            Some((name, parameters, body)) => {
                Arguments::new(name, parameters.split_whitespace(), passed).and_then(|arguments| body(self, &arguments))
            }
            None if same(&name.object, "sp_executesql") => self.execute_sql(passed),
            None => match home.procedures.iter().find(|it| same(&it.name.object, &name.object)) {
                Some(procedure) => self.call_stored(procedure, passed),
                None => Err(missing()),
            },
        };
        self.status.database = context.database.id;
        result
    }

    /// A user's procedure runs with the caller's rights.
    fn call_stored(&mut self, procedure: &ast::Procedure, passed: Vec<Passed>) -> Result<i32> {
        let names: Vec<_> = procedure
            .parameters
            .iter()
            .map(|it| format!("{}{}", it.0, if it.2.is_some() { "?" } else { "" }))
            .collect();
        let arguments = Arguments::new(&procedure.name.object, names.iter().map(String::as_str), passed)?;
        let mut variables = Variables::new();
        for (name, ty, default) in &procedure.parameters {
            let ty = self.context()?.resolve_type(ty, 1)?.0;
            let value = match default.as_ref().filter(|_| !arguments.0.contains_key(&name[1..])) {
                Some(default) => self.evaluate_as(default, ty)?,
                None => arguments.value(&name[1..], ty)?,
            };
            variables.insert(name.clone(), Variable::new(ty, value));
        }
        self.nested(&procedure.body, variables).map(|()| 0)
    }

    pub fn execute_sql(&mut self, mut passed: Vec<Passed>) -> Result<i32> {
        let values = passed.split_off(passed.len().min(2));
        if passed.is_empty()
            || passed
                .iter()
                .any(|text| !text.value.is_null() && (!text.ty.kind.is_collated() || text.ty.kind.is_narrow()))
        {
            bail!(214, "Procedure expects parameter '@statement' of type 'ntext/nchar/nvarchar'.");
        }
        let parameters = syntax::parameters(&passed.get(1).map(|list| list.value.string()).unwrap_or_default())?;
        if parameters.len() > 2100 {
            bail!(180, "There are too many parameters in this statement. The maximum number is 2100.");
        }
        let (arguments, context) = (
            Arguments::new("sp_executesql", parameters.iter().map(|parameter| &parameter.0[..]), values)?,
            self.context()?,
        );
        let mut variables = Variables::new();
        for (name, ty) in &parameters {
            let ty = context.resolve_type(ty, 1)?.0;
            variables.insert(name.clone(), Variable::new(ty, arguments.value(&name[1..], ty)?));
        }
        self.nested(&passed[0].value.string(), variables.clone())?;
        variables
            .iter()
            .try_for_each(|(name, variable)| arguments.set_output(&name[1..], variable.get(), &variable.ty))?;
        Ok(self.status.error)
    }

    /// The body of a procedure that is one atomic change.
    pub fn as_statement(&mut self, body: impl FnMut(&mut Self) -> Result<()>) -> Result<i32> {
        self.atomically(body).map(|()| 0)
    }

    fn membership(&mut self, arguments: &Arguments, member: &str, add: bool) -> Result<i32> {
        let change = Security::Membership { role: arguments.text("rolename")?, member: arguments.text(member)?, add };
        self.as_statement(|session| session.secure(&change))
    }

    /// The lock that the arguments name, and whether the session rather than the transaction owns it.
    fn application_lock(&self, arguments: &Arguments) -> Result<(Resource, bool)> {
        let name = arguments.text("resource")?.chars().take(255).collect();
        Ok((
            Resource::Application(self.status.database, name),
            arguments.optional("lockowner").is_some_and(|owner| same(&owner, "session")),
        ))
    }

    fn get_application_lock(&mut self, arguments: &Arguments) -> Result<i32> {
        let (resource, outlives_transaction) = self.application_lock(arguments)?;
        let shared = match arguments.text("lockmode")?.to_lowercase().as_str() {
            _ if !outlives_transaction && self.status.transactions == 0 => return Ok(-999),
            "shared" | "intentshared" => true,
            "exclusive" | "update" | "intentexclusive" => false,
            _ => return Ok(-999),
        };
        let (spid, locks) = (self.status.spid, &self.server.store.locks);
        let timeout = u64::try_from(arguments.number("locktimeout")?.unwrap_or(self.status.lock_timeout))
            .ok()
            .map(Duration::from_millis);
        let waits = locks.state().holder(&resource, spid, shared).is_some();
        let waiter = Waiter { spid, timeout, priority: self.options.deadlock_priority, interrupt: &self.interrupt };
        match locks.acquire(resource, Hold { spid, shared, outlives_transaction }, waiter) {
            Err(Error::Sql(message)) => Ok(if message.number == 1205 { -3 } else { -1 }),
            other => other.map(|()| waits.into()),
        }
    }

    fn release_application_lock(&mut self, arguments: &Arguments) -> Result<i32> {
        let (resource, by_session) = self.application_lock(arguments)?;
        if !self.server.store.locks.release(&resource, self.status.spid, by_session) {
            bail!(
                1223,
                "Cannot release the application lock (Database Principal: 'public', Resource: '{}') because it is not \
                 currently held.",
                arguments.text("resource")?
            );
        }
        Ok(0)
    }

    fn configure(&mut self, arguments: &Arguments) -> Result<i32> {
        let (name, server) = (arguments.text("configname")?.to_lowercase(), self.server.clone());
        let Some(position) =
            server.settings.lock().unwrap().iter().position(|setting| setting.name.to_lowercase().contains(&name))
        else {
            bail!(15123, "The configuration option '{name}' does not exist, or it may be an advanced option.");
        };
        let Some(value) = arguments.number("configvalue")? else {
            let sql = "SELECT name, CAST(minimum AS int) AS minimum, CAST(maximum AS int) AS maximum, CAST(value AS \
                       int) AS config_value,
                CAST(value_in_use AS int) AS run_value FROM sys.configurations WHERE CHARINDEX(@name, name) > 0";
            return self.internal(sql, &[("@name", Type::sysname(), name.into())]).map(|()| 0);
        };
        self.require_sysadmin()?;
        let setting = &mut server.settings.lock().unwrap()[position];
        if !(setting.range.0..=setting.range.1).contains(&value) {
            bail!(15129, "'{value}' is not a valid value for configuration option '{}'.", setting.name);
        }
        let before = std::mem::replace(&mut setting.configured, value);
        self.out.report(&Message::new(
            15457,
            format!(
                "Configuration option '{}' changed from {before} to {value}. Run the RECONFIGURE statement to install.",
                setting.name
            ),
        ));
        Ok(0)
    }
}
