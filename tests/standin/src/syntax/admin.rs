//! Databases, backups, logins and permissions.

use super::Parser;
use super::ast::{DatabaseAction, Securable, Security, Statement};
use crate::error::Result;

impl Parser<'_> {
    pub(super) fn administration(&mut self) -> Result<Option<Statement>> {
        let Some(verb) = self.eat_any(&[
            "create database",
            "drop database",
            "alter database",
            "backup database",
            "restore database",
        ]) else {
            return Ok(self.security()?.map(Statement::Security));
        };
        let if_exists = self.eat_modern("if exists");
        // The empty name stands for the current database.
        let name = if self.eat_modern("current") { String::new() } else { self.identifier()? };
        let action = match verb {
            "create database" => DatabaseAction::Create(self.after("collate", Self::identifier)?),
            "drop database" => DatabaseAction::Drop { if_exists },
            "alter database" => self.database_change()?,
            _ => {
                self.expect(if verb == "backup database" { "to disk =" } else { "from disk =" })?;
                let device = self.unary()?;
                let options = self.after("with", |parser| parser.list(Self::backup_option))?.unwrap_or_default();
                if verb == "backup database" {
                    DatabaseAction::Backup(device)
                } else {
                    DatabaseAction::Restore { device, options }
                }
            }
        };
        Ok(Some(Statement::Database(name, action)))
    }

    fn backup_option(&mut self) -> Result<String> {
        let option = self.keyword()?;
        if option == "move" {
            self.unary()?;
            self.expect("to")?;
            self.unary()?;
        }
        self.after("=", Self::unary)?;
        Ok(option)
    }

    fn database_change(&mut self) -> Result<DatabaseAction> {
        if self.eat("collate") {
            return Ok(DatabaseAction::Collate(self.identifier()?));
        }
        if self.eat("modify file") {
            let mut limit = None;
            self.bracketed_list(|parser| {
                let property = parser.keyword()?;
                parser.expect("=")?;
                let size = parser.setting()?.parse::<u64>().ok();
                let shift = match parser.eat_any(&["kb", "mb", "gb", "%"]) {
                    Some("kb") => 10,
                    Some("gb") => 30,
                    _ => 20,
                };
                if property == "maxsize" {
                    limit = Some(size.map(|size| size << shift));
                }
                Ok(())
            })?;
            return Ok(
                limit.map_or(DatabaseAction::Set { options: Vec::new(), disconnect: false }, DatabaseAction::MaxSize)
            );
        }
        self.expect("set")?;
        let options = self.list(|parser| {
            let mut words = vec![parser.keyword()?];
            if words[0] == "change_tracking" {
                words.push(parser.after("=", Self::keyword)?.unwrap_or("on".into()));
                if parser.sees("(") {
                    words.extend(parser.bracketed_list(Self::tracking_option)?.concat());
                }
                return Ok(words);
            }
            if !matches!(
                words[0].as_str(),
                "read_only" | "read_write" | "single_user" | "multi_user" | "restricted_user" | "online" | "offline"
            ) {
                parser.eat("=");
                words.push(parser.setting()?);
            }
            Ok(words)
        })?;
        let disconnect = self.eat_any(&["with rollback immediate", "with no_wait"]) == Some("with rollback immediate");
        Ok(DatabaseAction::Set { options, disconnect })
    }

    /// The retention period and its unit, if that is the option.
    fn tracking_option(&mut self) -> Result<Vec<String>> {
        if self.eat("change_retention =") {
            return Ok(vec![self.setting()?, self.keyword()?]);
        }
        self.expect("auto_cleanup =")?;
        self.keyword().map(|_| Vec::new())
    }

    fn security(&mut self) -> Result<Option<Security>> {
        let verbs = [
            "create login",
            "drop login",
            "create user",
            "create role",
            "drop user",
            "drop role",
            "alter role",
            "alter server role",
            "grant",
            "deny",
            "revoke",
        ];
        let Some(verb) = self.eat_any(&verbs) else { return Ok(None) };
        Ok(Some(match verb {
            "create login" => {
                let name = self.identifier()?;
                self.expect("with password =")?;
                let password = self.string()?;
                while self.eat(",") {
                    self.keyword()?;
                    self.expect("=")?;
                    self.setting()?;
                }
                Security::CreateLogin { name, password }
            }
            "drop login" => Security::DropLogin(self.identifier()?),
            "create role" => Security::CreatePrincipal { name: self.identifier()?, login: None, role: true },
            "create user" => {
                let name = self.identifier()?;
                let login = match self.eat_any(&["for login", "from login", "without login"]) {
                    Some("without login") => None,
                    Some(_) => Some(self.identifier()?),
                    None => Some(name.clone()),
                };
                Security::CreatePrincipal { name, login, role: false }
            }
            "drop user" | "drop role" => {
                let if_exists = self.eat_modern("if exists");
                Security::DropPrincipal(self.identifier()?, if_exists)
            }
            "alter role" | "alter server role" => {
                let role = self.identifier()?;
                let add = self.eat_modern("add member");
                if !add && !self.eat_modern("drop member") {
                    return Err(self.unexpected());
                }
                Security::Membership { role, member: self.identifier()?, add }
            }
            _ => self.permit(verb)?,
        }))
    }

    fn permit(&mut self, verb: &str) -> Result<Security> {
        let mut columns = Vec::new();
        let permissions = self.list(|parser| {
            let mut words = Vec::new();
            while !["on", "to", "from", ",", "("].iter().any(|end| parser.sees(end)) {
                words.push(parser.any_word()?.to_uppercase());
            }
            columns.extend(parser.optional_columns()?);
            Ok(words.join(" "))
        })?;
        let on = match self.eat_any(&["on schema ::", "on database ::", "on object ::", "on"]) {
            Some("on schema ::") => Securable::Schema(self.identifier()?),
            Some("on database ::") => self.identifier().map(|_| Securable::Current)?,
            Some(_) => Securable::Object(self.name()?),
            None => Securable::Current,
        };
        columns.extend(self.optional_columns()?);
        self.eat_any(&["to", "from"]).ok_or_else(|| self.unexpected())?;
        let to = self.list(Self::any_word)?;
        self.eat_any(&["with grant option", "cascade"]);
        Ok(Security::Permit { allow: (verb != "revoke").then_some(verb == "grant"), permissions, on, columns, to })
    }
}
