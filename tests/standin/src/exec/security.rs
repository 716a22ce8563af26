//! Statements on logins, users, roles and permissions.

use super::Session;
use crate::catalog::objects;
use crate::error::{Error, Result};
use crate::storage::security::{Grant, Login, Scope};
use crate::storage::{MASTER, same};
use crate::syntax::ast::{Securable, Security};

fn not_found(what: &str, name: impl std::fmt::Display) -> Error {
    error!(15151, "Cannot find the {what} '{name}', because it does not exist or you do not have permission.")
}

impl Session {
    pub fn require_sysadmin(&self) -> Result<()> {
        if self.context()?.login.sysadmin {
            Ok(())
        } else {
            Err(error!(15247, "User does not have permission to perform this action."))
        }
    }

    fn change_logins(&mut self, change: impl FnOnce(&mut Vec<Login>) -> Result<()>) -> Result<()> {
        self.require_sysadmin()?;
        self.update_database(MASTER, |master| change(&mut master.logins))
    }

    fn change_login(&mut self, name: &str, change: impl FnOnce(&mut Login)) -> Result<()> {
        self.change_logins(|logins| {
            logins.iter_mut().find(|login| same(&login.name, name)).map(change).ok_or_else(|| not_found("login", name))
        })
    }

    pub(super) fn secure(&mut self, statement: &Security) -> Result<()> {
        match statement {
            Security::CreateLogin { name, password } => self.change_logins(|logins| {
                if logins.iter().any(|login| same(&login.name, name)) {
                    bail!(15025, "The server principal '{name}' already exists.");
                }
                logins.push(Login { name: name.clone(), password: password.clone(), ..Login::default() });
                Ok(())
            }),
            Security::DropLogin(name) => self.change_logins(|logins| {
                logins
                    .extract_if(.., |login| same(&login.name, name))
                    .next()
                    .map(drop)
                    .ok_or_else(|| not_found("login", name))
            }),
            Security::CreatePrincipal { name, login, role } => {
                let world = self.context()?.world;
                if let Some(login) = login
                    .as_ref()
                    .filter(|login| !world.databases[&MASTER].logins.iter().any(|known| same(&known.name, login)))
                {
                    bail!(15007, "'{login}' is not a valid login or you do not have permission.");
                }
                self.change_database("CONTROL", |database| {
                    if database.access.principal(name).is_some() {
                        bail!(15023, "User, group, or role '{name}' already exists in the current database.");
                    }
                    let mut mapped = database.access.principals.iter().flat_map(|principal| &principal.login);
                    if login.as_ref().is_some_and(|login| mapped.any(|other| same(other, login))) {
                        bail!(15063, "The login already has an account under a different user name.");
                    }
                    database.access.add(name, *role, login.clone());
                    Ok(())
                })
            }
            Security::DropPrincipal(name, if_exists) => self.change_database("CONTROL", |database| {
                let access = &mut database.access;
                let Some(id) = access.principal(name).map(|principal| principal.id) else {
                    return if *if_exists { Ok(()) } else { Err(not_found("user", name)) };
                };
                access.principals.retain(|principal| principal.id != id);
                access.principals.iter_mut().for_each(|member| member.member_of.retain(|&role| role != id));
                access.grants.retain(|grant| grant.principal != id);
                Ok(())
            }),
            Security::Membership { role, member, add } if same(role, "sysadmin") => {
                self.change_login(member, |login| login.sysadmin = *add)
            }
            Security::Membership { role, member, add } => self.change_database("CONTROL", |database| {
                let role = database
                    .access
                    .principal(role)
                    .filter(|found| found.role)
                    .ok_or_else(|| not_found("role", role))?
                    .id;
                let member = database
                    .access
                    .principals
                    .iter_mut()
                    .find(|principal| same(&principal.name, member))
                    .ok_or_else(|| not_found("user", member))?;
                member.member_of.retain(|&other| other != role);
                member.member_of.extend(add.then_some(role));
                Ok(())
            }),
            Security::Permit { allow, permissions, on, columns, to } => {
                let scopes = self.scopes(on, columns)?;
                let mut pairs =
                    permissions.iter().flat_map(|permission| to.iter().map(move |grantee| (permission, grantee)));
                pairs.try_for_each(|(permission, grantee)| self.permit(*allow, permission, &scopes, grantee))
            }
        }
    }

    fn scopes(&self, on: &Securable, columns: &[String]) -> Result<Vec<Scope>> {
        let context = self.context()?;
        Ok(match on {
            Securable::Current => vec![Scope::Database],
            Securable::Schema(name) => {
                vec![Scope::Schema(context.database.schema_id(name).ok_or_else(|| not_found("schema", name))?)]
            }
            Securable::Object(name) => {
                let object = objects::named(&context, name).ok_or_else(|| not_found("object", name))?;
                let column =
                    |name: &String| Ok(Scope::Column(object.id, object.owner.columns[object.owner.require(name)?].id));
                if columns.is_empty() {
                    vec![Scope::Object(object.id)]
                } else {
                    columns.iter().map(column).collect::<Result<_>>()?
                }
            }
        })
    }

    fn permit(&mut self, allow: Option<bool>, permission: &str, scopes: &[Scope], grantee: &str) -> Result<()> {
        if permission.contains("SERVER")
            || matches!(permission, "VIEW ANY DEFINITION" | "VIEW ANY DATABASE" | "CONNECT SQL")
        {
            if self.status.database != MASTER {
                bail!(4621, "Permissions at the server scope can only be granted when the current database is master");
            }
            return self.change_login(grantee, |login| {
                login.granted.retain(|granted| granted != permission);
                login.granted.extend((allow == Some(true)).then(|| permission.into()));
                login.denied.retain(|denied| denied != permission);
                login.denied.extend((allow == Some(false)).then(|| permission.into()));
            });
        }
        self.change_database("CONTROL", |database| {
            let principal = database.access.principal(grantee).ok_or_else(|| not_found("user", grantee))?.id;
            let grants = &mut database.access.grants;
            grants.retain(|grant| {
                !(grant.principal == principal && grant.permission == permission && scopes.contains(&grant.scope))
            });
            grants.extend(
                scopes.iter().filter_map(|&scope| {
                    Some(Grant { principal, permission: permission.into(), scope, allow: allow? })
                }),
            );
            Ok(())
        })
    }
}
