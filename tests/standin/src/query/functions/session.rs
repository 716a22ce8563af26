//! Functions and `@@` variables that describe the session and its permissions.

use std::sync::atomic::Ordering;

use crate::error::Result;
use crate::query::{Binder, Context, Expr};
use crate::server::NAME;
use crate::storage::same;
use crate::storage::security::{Rights, Scope};
use crate::syntax;
use crate::types::{Kind, Type, Value};

impl Binder {
    pub(in crate::query) fn global(&self, name: &str) -> Result<Expr> {
        let (context, status) = (&self.context, &self.context.status);
        Ok(match name {
            "@@rowcount" => Expr::constant(Kind::Int, status.row_count),
            "@@trancount" => Expr::constant(Kind::Int, status.transactions),
            "@@error" => Expr::constant(Kind::Int, status.error),
            "@@spid" => Expr::constant(Kind::SmallInt, status.spid),
            "@@lock_timeout" => Expr::constant(Kind::Int, status.lock_timeout),
            "@@max_precision" => Expr::constant(Kind::TinyInt, 38),
            "@@identity" => self.last_identity(),
            "@@version" => Expr::constant(self.text_type(Kind::NVarChar, 300), context.server.banner()),
            "@@servername" => self.name_constant(NAME),
            "@@language" => self.name_constant("us_english"),
            "@@dbts" => Expr::constant(
                Type::sized(Kind::VarBinary, 8),
                &context.database.live.rowversion.load(Ordering::Relaxed).to_be_bytes()[..],
            ),
            _ => bail!(137, "Must declare the scalar variable \"{name}\"."),
        })
    }

    fn name_constant(&self, name: &str) -> Expr {
        Expr::constant(self.text_type(Kind::NVarChar, 128), name)
    }

    fn last_identity(&self) -> Expr {
        Expr::constant(Type::numeric(38, 0), self.context.status.identity.map(|last| Value::exact(last.into())))
    }

    pub(super) fn session_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let (context, status) = (&self.context, &self.context.status);
        let caught = status.caught.as_ref();
        Ok(Some(match (name, arguments.len()) {
            ("rowcount_big", 0) => Expr::constant(Kind::BigInt, status.row_count),
            ("min_active_rowversion", 0) => Expr::constant(
                Type::sized(Kind::Binary, 8),
                &context.database.live.min_active_rowversion().to_be_bytes()[..],
            ),
            ("scope_identity", 0) => self.last_identity(),
            ("xact_state", 0) => {
                Expr::constant(Kind::SmallInt, if status.doomed { -1 } else { status.transactions.min(1) })
            }
            ("error_number", 0) => Expr::constant(Kind::Int, caught.map(|error| error.number)),
            ("error_severity", 0) => Expr::constant(Kind::Int, caught.map(|error| error.class)),
            ("error_state", 0) => Expr::constant(Kind::Int, caught.map(|error| error.state)),
            ("error_line", 0) => Expr::constant(Kind::Int, caught.map(|_| 1)),
            ("error_message", 0) => {
                Expr::constant(self.text_type(Kind::NVarChar, 4000), caught.map(|error| &error.text))
            }
            ("app_name", 0) => self.name_constant(&status.application),
            ("suser_name" | "suser_sname" | "system_user" | "original_login", 0) => self.name_constant(&status.login),
            ("user_name" | "current_user" | "session_user" | "user", 0) => self.name_constant(context.rights().user()),
            ("is_member" | "is_rolemember", 1) => {
                self.lookup(Kind::Int, arguments, |context, names| Ok(context.rights().is_member(&names[0]).into()))?
            }
            ("is_srvrolemember", 1) => self.lookup(Kind::Int, arguments, |context, names| {
                Ok((context.login.sysadmin || same(&names[0], "public")).into())
            })?,
            ("user_id" | "database_principal_id", 1) => self.lookup(Kind::Int, arguments, |context, names| {
                Ok(context.database.access.principal(&names[0]).map(|principal| principal.id).into())
            })?,
            ("has_dbaccess", 1) => self.lookup(Kind::Int, arguments, |context, names| {
                Ok(context
                    .world
                    .database(&names[0])
                    .map(|database| Rights::new(database, &context.login).has_access())
                    .into())
            })?,
            ("has_perms_by_name", 3 | 5) => {
                let context = context.clone();
                Expr::apply(Kind::Int, super::typed(arguments, &[Kind::NVarChar; 5])?, move |values| {
                    Ok(has_permission(&context, values).into())
                })
            }
            _ => return Ok(None),
        }))
    }
}

fn has_permission(context: &Context, values: &[Value]) -> Option<bool> {
    let (securable, permission) = (values[0].string(), values[2].text()?.to_uppercase());
    let name = syntax::name(&securable);
    Some(match values[1].string().to_uppercase().as_str() {
        "" | "SERVER" => context.rights().on_server(&permission),
        "DATABASE" => {
            let database = if values[0].is_null() {
                Some(&context.database)
            } else {
                context.world.database(&name.map_or(securable, |name| name.object))
            };
            database.is_some_and(|database| Rights::new(database, &context.login).allows(&permission, &[]))
        }
        "SCHEMA" => context
            .database
            .schema_id(&name?.object)
            .is_some_and(|id| context.rights().allows(&permission, &[Scope::Schema(id)])),
        "OBJECT" => {
            let name = name?;
            let Some(table) = context.find(&name) else {
                return Some(
                    crate::cdc::changes::function_table(context, &name)
                        .is_some_and(|table| crate::cdc::may_read(context, &table.object)),
                );
            };
            let (object, rights) = (&table.object, context.rights_over(&table.object));
            match values.get(3).and_then(Value::text) {
                Some(column) => object
                    .find(&syntax::name(&column).map_or(column, |name| name.object))
                    .is_some_and(|at| rights.on_column(&permission, object, object.columns[at].id)),
                None => rights.on_object(&permission, object),
            }
        }
        _ => return None,
    })
}
