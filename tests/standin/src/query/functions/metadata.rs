//! Functions that look things up in the catalog.

use crate::catalog::objects::{self, Listed};
use crate::error::Result;
use crate::query::context::SYSNAME_ID;
use crate::query::{Binder, Context, Expr};
use crate::server::NAME;
use crate::storage::security::Login;
use crate::storage::{Column, MASTER, same};
use crate::syntax;
use crate::types::{Collation, KINDS, Kind, Type, Value};

/// Functions that make a computed column non-deterministic.
const VOLATILE: [&str; 12] = [
    "getdate",
    "getutcdate",
    "sysdatetime",
    "sysutcdatetime",
    "sysdatetimeoffset",
    "current_timestamp",
    "newid",
    "rand",
    "db_name",
    "suser_sname",
    "user_name",
    "app_name",
];

impl Binder {
    /// A function of the catalog and of its arguments as text.
    pub(super) fn lookup(
        &self,
        ty: impl Into<Type>,
        arguments: &[Expr],
        find: fn(&Context, &[String]) -> Result<Value>,
    ) -> Result<Expr> {
        let context = self.context.clone();
        let arguments = arguments.iter().map(|argument| argument.clone().to(Kind::NVarChar)).collect::<Result<_>>()?;
        Ok(Expr::strict(ty, arguments, move |values| {
            find(&context, &values.iter().map(Value::string).collect::<Vec<_>>())
        }))
    }

    pub(super) fn metadata_function(&self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let (sysname, int, variant) =
            (self.text_type(Kind::NVarChar, 128), Type::from(Kind::Int), Type::from(Kind::Variant));
        type Find = fn(&Context, &[String]) -> Result<Value>;
        let (ty, find): (Type, Find) = match (name, arguments.len()) {
            ("db_name", 0) => (sysname, |context, _| Ok((&context.database.name).into())),
            ("db_name", 1) => (sysname, |context, id| {
                Ok(context.world.databases.get(&number(&id[0])).map(|database| &database.name).into())
            }),
            ("db_id", 0) => (Kind::SmallInt.into(), |context, _| Ok(context.database.id.into())),
            ("db_id", 1) => (Kind::SmallInt.into(), |context, name| {
                Ok(context.world.database(&name[0]).map(|database| database.id).into())
            }),
            ("schema_name", 0) => (sysname, |_, _| Ok("dbo".into())),
            ("schema_name", 1) => (sysname, |context, id| {
                Ok(context
                    .database
                    .schemas
                    .iter()
                    .find(|schema| schema.0 == number(&id[0]))
                    .map(|schema| &schema.1)
                    .into())
            }),
            ("schema_id", 0 | 1) => {
                (int, |context, name| Ok(context.database.schema_id(name.first().map_or("dbo", |name| name)).into()))
            }
            ("object_id", 1 | 2) => (int, |context, texts| {
                let found = syntax::name(&texts[0]).and_then(|name| objects::named(context, &name));
                Ok(found
                    .filter(|found| texts.get(1).is_none_or(|kind| same(kind.trim(), found.kind.trim())))
                    .map(|found| found.id)
                    .into())
            }),
            ("object_name", 1 | 2) => (sysname, |context, ids| Ok(object(context, ids).map(|found| found.name).into())),
            ("object_schema_name", 1 | 2) => {
                (sysname, |context, ids| Ok(object(context, ids).map(|found| found.owner.schema.clone()).into()))
            }
            ("suser_sid", 1) => (Type::sized(Kind::VarBinary, 85), |context, name| {
                let logins = &context.world.databases[&MASTER].logins;
                Ok(logins.iter().find(|login| same(&login.name, &name[0])).map(|it| Login::sid(&it.name)).into())
            }),
            ("objectproperty", 2) => (int, object_property),
            ("col_length", 2) => (Kind::SmallInt.into(), |context, names| {
                let table = syntax::name(&names[0]).and_then(|name| objects::named(context, &name));
                Ok(table.and_then(|table| column(&table, &names[1])).map(|column| column.ty.max_length()).into())
            }),
            ("col_name", 2) => (sysname, |context, ids| {
                let columns = object(context, &ids[..1]).map(|table| table.columns()).unwrap_or_default();
                Ok(columns.iter().find(|column| column.id == number(&ids[1])).map(|column| &column.name).into())
            }),
            ("columnproperty", 3) => (int, column_property),
            ("type_name", 1) => {
                (sysname, |context, id| Ok(types(context).find(|ty| ty.0 == number(&id[0])).map(|ty| ty.1).into()))
            }
            ("type_id", 1) => (int, |context, name| {
                Ok(syntax::name(&name[0])
                    .and_then(|name| types(context).find(|ty| same(ty.1, &name.object)))
                    .map(|ty| ty.0)
                    .into())
            }),
            ("ident_current", 1) => (Type::numeric(38, 0), |context, name| {
                let table = syntax::name(&name[0]).and_then(|name| context.find(&name));
                let last = table.and_then(|table| {
                    table.object.last_identity.lock().unwrap().or(table
                        .object
                        .columns
                        .iter()
                        .find_map(|column| Some(column.identity?.0)))
                });
                Ok(last.map(|last| Value::exact(last.into())).into())
            }),
            ("change_tracking_current_version", 0) => {
                (Kind::BigInt.into(), |context, _| Ok(context.tracking_version().into()))
            }
            ("change_tracking_min_valid_version", 1) => (Kind::BigInt.into(), |context, id| {
                Ok(object(context, id).and_then(|table| context.min_valid_version(&table.owner)).into())
            }),
            ("serverproperty", 1) => (variant, server_property),
            ("databasepropertyex", 2) => (variant, database_property),
            ("collationproperty", 2) => (variant, |_, names| {
                let Ok(collation) = Collation::named(&names[0]) else { return Ok(Value::Null) };
                Ok(match names[1].to_lowercase().as_str() {
                    "codepage" => Value::int_variant(i32::from(collation.code_page)),
                    "lcid" => Value::int_variant(i64::from(collation.lcid)),
                    "version" => Value::variant(Kind::TinyInt, collation.version),
                    "comparisonstyle" => Value::int_variant(collation.comparison_style()),
                    _ => Value::Null,
                })
            }),
            _ => return Ok(None),
        };
        self.lookup(ty, arguments, find).map(Some)
    }
}

fn number(text: &str) -> i32 {
    text.parse().unwrap_or(-1)
}

/// By object id, and database id if there is one.
fn object(context: &Context, ids: &[String]) -> Option<Listed> {
    let database = ids.get(1).map_or(Some(&context.database), |id| context.world.databases.get(&number(id)))?;
    objects::by_id(context, database, number(&ids[0]))
}

fn column(table: &Listed, name: &str) -> Option<Column> {
    table.columns().into_iter().find(|column| table.owner.naming.same(&column.name, name))
}

fn types(context: &Context) -> impl Iterator<Item = (i32, &str)> {
    let aliases = context.database.aliases.iter().map(|alias| (alias.id, &alias.name[..]));
    KINDS.iter().map(|kind| (kind.2, kind.1)).chain([(SYSNAME_ID, "sysname")]).chain(aliases)
}

fn object_property(context: &Context, texts: &[String]) -> Result<Value> {
    let Some(found) = object(context, &texts[..1]) else { return Ok(Value::Null) };
    Ok(match texts[1].to_lowercase().as_str() {
        "istable" | "isusertable" => found.kind == "U ",
        "isview" => found.kind == "V ",
        "ismsshipped" => found.owner.shipped,
        "tablehasidentity" => found.owner.columns.iter().any(|column| column.identity.is_some()),
        "tablehasprimarykey" => found.owner.primary_key().is_some(),
        "tablehasforeignref" => context
            .world
            .tables(found.owner.database)
            .any(|table| table.object.foreign_keys.iter().any(|key| key.parent == found.id)),
        other => unsupported!("the object property {other}"),
    }
    .into())
}

fn column_property(context: &Context, texts: &[String]) -> Result<Value> {
    let Some(column) = object(context, &texts[..1]).and_then(|table| column(&table, &texts[1])) else {
        return Ok(Value::Null);
    };
    Ok(match texts[2].to_lowercase().as_str() {
        "allowsnull" => column.nullable.into(),
        "columnid" => column.id.into(),
        "isidentity" => column.identity.is_some().into(),
        "iscomputed" => column.computed.is_some().into(),
        "isdeterministic" => column
            .computed
            .map(|(_, text)| !syntax::words(&text).iter().any(|word| VOLATILE.iter().any(|name| same(name, word))))
            .into(),
        "issparse" => column.sparse.into(),
        "iscolumnset" => false.into(),
        "ishidden" | "generatedalwaystype" if context.server.legacy => Value::Null,
        "ishidden" => column.hidden.into(),
        "generatedalwaystype" => column.generated.into(),
        other => unsupported!("the column property {other}"),
    })
}

fn server_property(context: &Context, names: &[String]) -> Result<Value> {
    let (server, text) = (&context.server, Value::text_variant);
    let [major, minor, build, revision] = server.version();
    Ok(match names[0].to_lowercase().as_str() {
        "productversion" => text(&format!("{major}.{minor}.{build}.{revision}")),
        "productmajorversion" if !server.legacy => text(&major.to_string()),
        "productlevel" => text(if server.legacy { "SP3" } else { "RTM" }),
        "edition" => text("Developer Edition (64-bit)"),
        "engineedition" => Value::int_variant(3),
        "collation" => text(Collation::SERVER.name),
        "servername" | "machinename" => text(NAME),
        "isclustered" | "isintegratedsecurityonly" => Value::int_variant(0),
        "ishadrenabled" if !server.legacy => Value::int_variant(0),
        // SQL Server answers NULL for a property that it does not know.
        _ => Value::Null,
    })
}

fn database_property(context: &Context, names: &[String]) -> Result<Value> {
    let (Some(database), text) = (context.world.database(&names[0]), Value::text_variant) else {
        return Ok(Value::Null);
    };
    Ok(match names[1].to_lowercase().as_str() {
        "collation" => text(database.collation.name),
        "status" => text("ONLINE"),
        "updateability" => text(if database.read_only { "READ_ONLY" } else { "READ_WRITE" }),
        "useraccess" => text(if database.single_user { "SINGLE_USER" } else { "MULTI_USER" }),
        "recovery" => text(if database.simple_recovery { "SIMPLE" } else { "FULL" }),
        "comparisonstyle" => Value::int_variant(database.collation.comparison_style()),
        _ => Value::Null,
    })
}
