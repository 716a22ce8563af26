//! Logins, users, roles and what each may do.

use super::{Database, Object, same};
use crate::types::Value;

#[derive(Clone, Default)]
pub struct Login {
    pub name: String,
    pub password: String,
    pub sysadmin: bool,
    /// Server permissions.
    pub granted: Vec<String>,
    pub denied: Vec<String>,
}

impl Login {
    /// Real ones are random, which only shows if a login is dropped and made again.
    pub fn sid(name: &str) -> Value {
        name.to_lowercase().into_bytes().into()
    }
}

#[derive(Clone)]
pub struct Principal {
    pub id: i32,
    pub name: String,
    pub role: bool,
    pub login: Option<String>,
    pub member_of: Vec<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Database,
    Schema(i32),
    Object(i32),
    Column(i32, i32),
}

#[derive(Clone)]
pub struct Grant {
    pub principal: i32,
    pub permission: String,
    pub scope: Scope,
    pub allow: bool,
}

#[derive(Clone)]
pub struct Access {
    pub principals: Vec<Principal>,
    pub grants: Vec<Grant>,
}

const PUBLIC: i32 = 0;
const DBO: i32 = 1;
const OWNER: i32 = 16384;
const DDL_ADMIN: i32 = 16387;
const READER: i32 = 16390;
const WRITER: i32 = 16391;

impl Default for Access {
    fn default() -> Self {
        let fixed = [
            (PUBLIC, "public"),
            (DBO, "dbo"),
            (OWNER, "db_owner"),
            (DDL_ADMIN, "db_ddladmin"),
            (READER, "db_datareader"),
            (WRITER, "db_datawriter"),
        ];
        let principal = |(id, name): (i32, &str)| Principal {
            id,
            name: name.into(),
            role: id != DBO,
            login: None,
            member_of: Vec::new(),
        };
        Self { principals: fixed.map(principal).into(), grants: Vec::new() }
    }
}

impl Access {
    pub fn principal(&self, name: &str) -> Option<&Principal> {
        self.principals.iter().find(|principal| same(&principal.name, name))
    }

    pub fn add(&mut self, name: &str, role: bool, login: Option<String>) {
        let id =
            self.principals.iter().map(|principal| principal.id).filter(|&id| id < OWNER).max().unwrap_or(0).max(4) + 1;
        self.principals.push(Principal { id, name: name.into(), role, login, member_of: Vec::new() });
    }
}

/// One login's standing in one database.
pub struct Rights<'a> {
    database: &'a Database,
    login: &'a Login,
    /// The user first, then its roles. Empty when the login has no access.
    principals: Vec<i32>,
}

impl<'a> Rights<'a> {
    pub fn new(database: &'a Database, login: &'a Login) -> Self {
        let all = &database.access.principals;
        let mut principals =
            match all.iter().find(|user| user.login.as_ref().is_some_and(|name| same(name, &login.name))) {
                _ if login.sysadmin => vec![DBO, OWNER, PUBLIC],
                Some(user) => vec![user.id, PUBLIC],
                None if database.is_system() => vec![PUBLIC],
                None => Vec::new(),
            };
        while let Some(&role) = all
            .iter()
            .filter(|member| principals.contains(&member.id))
            .flat_map(|member| &member.member_of)
            .find(|role| !principals.contains(role))
        {
            principals.push(role);
        }
        Self { database, login, principals }
    }

    pub fn has_access(&self) -> bool {
        !self.principals.is_empty()
    }

    pub fn is_owner(&self) -> bool {
        self.principals.contains(&OWNER)
    }

    pub fn user(&self) -> &'a str {
        let user = self.database.access.principals.iter().find(|user| !user.role && self.principals.contains(&user.id));
        user.map_or("guest", |user| &user.name)
    }

    pub fn is_member(&self, role: &str) -> Option<bool> {
        Some(self.principals.contains(&self.database.access.principal(role)?.id))
    }

    pub fn on_server(&self, permission: &str) -> bool {
        self.login.sysadmin || self.login.granted.iter().any(|granted| implies(granted, permission))
    }

    /// Every login has VIEW ANY DATABASE through the role `public`, unless it is denied that.
    pub fn sees_all_databases(&self) -> bool {
        self.login.sysadmin || self.login.denied.iter().all(|denied| denied != "VIEW ANY DATABASE")
    }

    fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.database.access.grants.iter().filter(|grant| self.principals.contains(&grant.principal))
    }

    fn by_role(&self, permission: &str) -> bool {
        let role = match permission {
            "SELECT" => READER,
            "INSERT" | "UPDATE" | "DELETE" => WRITER,
            _ if permission == "ALTER" || permission.starts_with("CREATE ") => DDL_ADMIN,
            _ => OWNER,
        };
        self.is_owner() || self.principals.contains(&role)
    }

    /// Whether the permission is granted, and not denied, on the database or any of these scopes within it.
    pub fn allows(&self, permission: &str, scopes: &[Scope]) -> bool {
        if self.login.sysadmin || self.database.id == super::TEMPDB {
            return true;
        }
        let applies = |grant: &&Grant| {
            implies(&grant.permission, permission) && (grant.scope == Scope::Database || scopes.contains(&grant.scope))
        };
        let verdict = self.grants().filter(applies).map(|grant| grant.allow).min();
        verdict.unwrap_or_else(|| self.by_role(permission) || self.on_server(permission))
    }

    fn scopes(&self, object: &Object, column: i32) -> [Scope; 3] {
        [
            Scope::Schema(self.database.schema_id(&object.schema).unwrap_or(0)),
            Scope::Object(object.id),
            Scope::Column(object.id, column),
        ]
    }

    pub fn on_object(&self, permission: &str, object: &Object) -> bool {
        self.on_column(permission, object, 0)
    }

    pub fn on_column(&self, permission: &str, object: &Object, column: i32) -> bool {
        let public = object.shipped && object.name == "lsn_time_mapping" && permission == "SELECT";
        self.login.sysadmin || public || self.allows(permission, &self.scopes(object, column))
    }

    /// The catalog shows an object to those who hold some permission on it.
    pub fn sees(&self, object: &Object) -> bool {
        ["SELECT", "VIEW DEFINITION", "INSERT", "UPDATE", "DELETE", "ALTER"]
            .iter()
            .any(|permission| self.on_object(permission, object))
            || self.grants().any(|grant| grant.allow && matches!(grant.scope, Scope::Column(id, _) if id == object.id))
    }
}

fn implies(held: &str, wanted: &str) -> bool {
    let covered: &[&str] = match held {
        "CONTROL" => return true,
        "VIEW SERVER STATE" => {
            &["VIEW DATABASE STATE", "VIEW DATABASE PERFORMANCE STATE", "VIEW SERVER PERFORMANCE STATE"]
        }
        "VIEW DATABASE STATE" | "VIEW SERVER PERFORMANCE STATE" => &["VIEW DATABASE PERFORMANCE STATE"],
        "VIEW ANY DEFINITION" => &["VIEW DEFINITION"],
        _ => &[],
    };
    held == wanted || covered.contains(&wanted)
}
