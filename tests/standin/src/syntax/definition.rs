//! Tables, indexes, views and the other objects of a database.

use super::ast::{Alteration, ColumnSpec, Definition, Element, IndexSpec, Placement, Query, Versioning};
use super::{Parser, Token};
use crate::error::Result;

impl Parser<'_> {
    pub(super) fn definition(&mut self) -> Result<Option<Definition>> {
        let first_in_batch = self.tokens[..self.at].iter().all(|token| token.0 == Token::Symbol(";"));
        let Some(opening) = self.eat_any(&[
            "create table",
            "alter table",
            "drop table",
            "truncate table",
            "create procedure",
            "create view",
            "create or alter view",
            "alter view",
            "drop view",
            "create schema",
            "drop schema",
            "alter schema",
            "create type",
            "drop index",
            "alter index",
            "create partition function",
            "create partition scheme",
        ]) else {
            let index = self.sees("create")
                && ["unique", "clustered", "nonclustered", "columnstore", "index"]
                    .iter()
                    .any(|word| self.is_at(1, word));
            return index.then(|| self.create_index()).transpose();
        };
        let stands_alone = matches!(opening, "create schema" | "create procedure")
            || (opening.ends_with("view") && opening != "drop view");
        if stands_alone && !first_in_batch {
            bail!(111, "'{}' must be the first statement in a query batch.", opening.to_uppercase());
        }
        let if_exists = opening.starts_with("drop") && self.eat_modern("if exists");
        Ok(Some(match opening {
            "create table" => {
                let (name, elements, placement) = (self.name()?, self.bracketed(Self::elements)?, self.placement()?);
                self.after("textimage_on", Self::any_word)?;
                let versioning = if self.sees("with (") && self.eat("with") { self.table_options()? } else { None };
                Definition::CreateTable { name, elements, placement, versioning }
            }
            "alter table" => Definition::Alter(self.name()?, self.alteration()?),
            "create procedure" => {
                let name = self.name()?;
                let parameter =
                    |parser: &mut Self| Ok((parser.variable()?, parser.type_name()?, parser.after("=", Self::unary)?));
                let parameters = if self.sees("as") { Vec::new() } else { self.list(parameter)? };
                self.expect("as")?;
                let start = self.at;
                self.statements(|parser| *parser.peek() == super::Token::End)?;
                Definition::CreateProcedure(super::ast::Procedure { name, parameters, body: self.text_since(start) })
            }
            "drop table" | "drop view" => {
                Definition::Drop { names: self.list(Self::name)?, view: opening == "drop view", if_exists }
            }
            "truncate table" => Definition::Truncate(self.name()?),
            "create schema" => {
                let name = self.identifier()?;
                self.after("authorization", Self::identifier)?;
                Definition::CreateSchema(name)
            }
            "drop schema" => Definition::DropSchema(self.identifier()?, if_exists),
            "alter schema" => {
                let schema = self.identifier()?;
                self.expect("transfer")?;
                self.eat("object ::");
                Definition::Alter(self.name()?, Alteration::Transfer(schema))
            }
            "create type" => {
                let name = self.name()?;
                self.expect("from")?;
                Definition::CreateType(name, self.type_name()?, self.eat_any(&["null", "not null"]) != Some("not null"))
            }
            "drop index" | "alter index" => {
                let index = self.any_word()?;
                self.expect("on")?;
                let table = self.name()?;
                Definition::Alter(
                    table,
                    if opening == "drop index" {
                        Alteration::DropNamed(vec![index], if_exists)
                    } else {
                        self.alteration()?
                    },
                )
            }
            "create partition function" => {
                let (name, ty) = (self.identifier()?, self.bracketed(Self::type_name)?);
                self.expect("as range")?;
                let right = self.eat_any(&["left", "right"]) == Some("right");
                self.expect("for values")?;
                Definition::CreatePartitionFunction { name, ty, right, bounds: self.arguments()? }
            }
            "create partition scheme" => {
                let name = self.identifier()?;
                self.expect("as partition")?;
                let function = self.identifier()?;
                self.eat("all");
                self.expect("to")?;
                self.options()?;
                Definition::CreatePartitionScheme { name, function }
            }
            _ => {
                let (name, columns) = (self.name()?, self.optional_columns()?);
                self.eat("with schemabinding");
                self.expect("as")?;
                let with = self.ctes()?;
                Definition::CreateView {
                    name,
                    columns,
                    query: Query { with, ..self.query()? }.into(),
                    replace: opening != "create view",
                }
            }
        }))
    }

    fn placement(&mut self) -> Result<Option<Placement>> {
        let Some(scheme) = self.after("on", Self::any_word)? else { return Ok(None) };
        Ok(self.optional_columns()?.pop().map(|column| Placement { scheme, column }))
    }

    fn table_options(&mut self) -> Result<Option<Versioning>> {
        let option = |parser: &mut Self| {
            if parser.eat_modern("system_versioning = off") {
                return Ok(Some(Versioning::Off));
            }
            if !parser.eat_modern("system_versioning = on") {
                parser.eat_any(&["data_compression =", "lock_escalation ="]).ok_or_else(|| parser.unexpected())?;
                return parser.keyword().map(|_| None);
            }
            let history = parser.after("( history_table =", Self::name)?;
            if history.is_some() {
                parser.after(", data_consistency_check =", Self::keyword)?;
                parser.expect(")")?;
            }
            Ok(Some(Versioning::On(history)))
        };
        Ok(self.bracketed_list(option)?.into_iter().flatten().next())
    }

    fn create_index(&mut self) -> Result<Definition> {
        self.expect("create")?;
        let mut index = IndexSpec {
            unique: self.eat("unique"),
            clustered: self.clustering(),
            columnstore: self.eat_modern("columnstore"),
            ..IndexSpec::default()
        };
        self.expect("index")?;
        index.name = Some(self.identifier()?);
        self.expect("on")?;
        let table = self.name()?;
        let elements = vec![self.index_body(index, None)?];
        Ok(Definition::Alter(table, Alteration::Add { elements, validate: true }))
    }

    fn clustering(&mut self) -> Option<bool> {
        self.eat_any(&["clustered", "nonclustered"]).map(|word| word == "clustered")
    }

    fn index_body(&mut self, mut index: IndexSpec, column: Option<&str>) -> Result<Element> {
        index.columns = match self.sees("(") {
            true => self.bracketed_list(|parser| Ok((parser.identifier()?, parser.descending())))?,
            false => column.iter().map(|name| (name.to_string(), false)).collect(),
        };
        index.included = self.after("include", Self::optional_columns)?.unwrap_or_default();
        index.filter = self.after("where", Self::condition)?;
        if self.sees("with (") && self.eat("with") && self.options()?.join(" ").contains("ignore_dup_key on") {
            unsupported!("IGNORE_DUP_KEY");
        }
        index.placement = self.placement()?;
        Ok(Element::Index(index))
    }

    pub(super) fn elements(&mut self) -> Result<Vec<Element>> {
        let mut elements = Vec::new();
        self.list(|parser| {
            if let Some(constraint) = parser.constraint(None)? {
                parser.eat("with values");
                elements.push(constraint);
            } else if parser.eat_modern("period for system_time") {
                parser.optional_columns()?;
                elements.push(Element::Period);
            } else if !parser.sees(")") {
                let column = parser.column(&mut elements)?;
                elements.push(Element::Column(column.into()));
            }
            Ok(())
        })?;
        Ok(elements)
    }

    pub(super) fn column(&mut self, constraints: &mut Vec<Element>) -> Result<ColumnSpec> {
        let mut column = ColumnSpec { name: self.identifier()?, ..ColumnSpec::default() };
        if self.eat("as") {
            let start = self.at;
            column.computed = Some((self.expr()?, self.text_since(start)));
        } else {
            column.ty = Some(self.type_name()?);
        }
        loop {
            match self.eat_any(&[
                "null",
                "not null",
                "collate",
                "identity",
                "persisted",
                "sparse",
                "with values",
                "rowguidcol",
                "not for replication",
            ]) {
                Some("null") => column.nullable = Some(true),
                Some("not null") => column.nullable = Some(false),
                Some("collate") => column.collation = Some(self.identifier()?),
                Some("identity") if self.sees("(") => match self.bracketed_list(Self::integer)?[..] {
                    [seed, step] => column.identity = Some((seed, step)),
                    _ => return Err(self.unexpected()),
                },
                Some("identity") => column.identity = Some((1, 1)),
                Some("persisted") => column.persisted = true,
                Some("sparse") => column.sparse = true,
                Some("with values") => column.with_values = true,
                Some(_) => {}
                None if self.eat_modern("hidden") => column.hidden = true,
                None if self.eat_modern("generated always as row start") => column.generated = 1,
                None if self.eat_modern("generated always as row end") => column.generated = 2,
                None => match self.constraint(Some(&column.name))? {
                    Some(constraint) => constraints.push(constraint),
                    None => return Ok(column),
                },
            }
        }
    }

    /// A constraint or index, on the table or on the given column.
    fn constraint(&mut self, column: Option<&str>) -> Result<Option<Element>> {
        let name = self.after("constraint", Self::identifier)?;
        if self.eat_modern("index") {
            let name = Some(self.identifier()?);
            let index = IndexSpec {
                name,
                unique: self.eat("unique"),
                clustered: self.clustering(),
                columnstore: self.eat("columnstore"),
                ..IndexSpec::default()
            };
            return self.index_body(index, column).map(Some);
        }
        if self.eat("foreign key") || self.sees("references") {
            let mut columns = self.optional_columns()?;
            columns.extend(column.filter(|_| columns.is_empty()).map(String::from));
            self.expect("references")?;
            let (parent, parent_columns) = (self.name()?, self.optional_columns()?);
            let mut cascades = false;
            while let Some(rule) = self.eat_any(&["on delete cascade", "on delete no action", "on update no action"]) {
                cascades |= rule.ends_with("cascade");
            }
            return Ok(Some(Element::ForeignKey { name, columns, parent, parent_columns, cascades }));
        }
        Ok(Some(match self.eat_any(&["primary key", "unique", "check", "default"]) {
            Some("check") => Element::Check(name, self.bracketed(Self::condition)?),
            Some("default") => {
                let value = self.expr()?;
                let column = match column {
                    Some(column) => column.into(),
                    None => self.after("for", Self::identifier)?.ok_or_else(|| self.unexpected())?,
                };
                Element::Default { name, column, value }
            }
            Some(kind) => {
                let index = IndexSpec {
                    name,
                    primary: kind != "unique",
                    unique: true,
                    constraint: true,
                    clustered: self.clustering(),
                    ..IndexSpec::default()
                };
                self.index_body(index, column)?
            }
            None if name.is_some() => return Err(self.unexpected()),
            None => return Ok(None),
        }))
    }

    fn alteration(&mut self) -> Result<Alteration> {
        if let Some(switch) = self.eat_any(&["enable change_tracking", "disable change_tracking"]) {
            if self.eat("with") && self.options()? != ["track_columns_updated", "off"] {
                unsupported!("TRACK_COLUMNS_UPDATED");
            }
            return Ok(Alteration::Track(switch.starts_with("enable")));
        }
        let validate = self.eat_any(&["with check", "with nocheck"]) != Some("with nocheck");
        let verbs = [
            "add",
            "alter column",
            "drop column",
            "drop constraint",
            "check constraint",
            "nocheck constraint",
            "switch",
            "set",
            "rebuild",
            "reorganize",
        ];
        Ok(match self.eat_any(&verbs) {
            Some("add") => Alteration::Add { elements: self.elements()?, validate },
            Some("alter column") => Alteration::Column(self.column(&mut Vec::new())?.into()),
            Some(verb @ ("drop column" | "drop constraint")) => {
                let (if_exists, names) = (self.eat_modern("if exists"), self.list(Self::identifier)?);
                if verb == "drop column" {
                    Alteration::DropColumns(names, if_exists)
                } else {
                    Alteration::DropNamed(names, if_exists)
                }
            }
            Some(verb @ ("check constraint" | "nocheck constraint")) => Alteration::Enforce(
                if self.eat("all") { None } else { Some(self.identifier()?) },
                verb == "check constraint",
            ),
            Some("switch") => {
                let partition = self.after("partition", Self::expr)?.map(Box::new);
                self.expect("to")?;
                Alteration::Switch {
                    partition,
                    target: self.name()?,
                    target_partition: self.after("partition", Self::expr)?.map(Box::new),
                }
            }
            Some("set") => self.table_options()?.map_or(Alteration::Rebuild, Alteration::Versioning),
            Some(_) => {
                self.after("with", Self::options)?;
                Alteration::Rebuild
            }
            None => unsupported!("ALTER TABLE ... {}", self.any_word()?),
        })
    }
}
