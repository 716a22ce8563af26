//! The syntax tree.

use crate::types::{Type, Value};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Name {
    pub database: Option<String>,
    pub schema: Option<String>,
    pub object: String,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.database.iter().chain(&self.schema).try_for_each(|part| write!(f, "{part}."))?;
        f.write_str(&self.object)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct TypeName {
    pub name: Name,
    pub arguments: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Null,
    Default,
    Literal(Type, Value),
    Variable(String),
    Column(Vec<String>),
    /// The operator is its symbol.
    Binary(char, Box<Expr>, Box<Expr>),
    Unary(char, Box<Expr>),
    Collate(Box<Expr>, String),
    Cast {
        value: Box<Expr>,
        to: TypeName,
        style: Option<Box<Expr>>,
        or_null: bool,
    },
    Case(Vec<(Condition, Expr)>, Box<Expr>),
    Call(Box<Call>),
    /// A method or property of a CLR value.
    Member(Box<Expr>, String, Vec<Expr>),
    /// `type::method(...)`.
    Static(String, String, Vec<Expr>),
    Subquery(Box<Query>),
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Call {
    /// In lower case, with its schema if it has one.
    pub name: String,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    /// WITHIN GROUP.
    pub order: Vec<Order>,
    pub over: Option<Window>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<Order>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Condition {
    And(Vec<Condition>),
    Or(Vec<Condition>),
    Not(Box<Condition>),
    Compare(Comparison, Expr, Expr),
    IsNull(Expr),
    Like(Expr, Expr, Option<Expr>),
    In(Expr, Box<Query>),
    Exists(Box<Query>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub by: Expr,
    pub descending: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub with: Vec<Cte>,
    pub body: Body,
    pub order: Vec<Order>,
    pub offset: Option<Expr>,
    pub fetch: Option<Expr>,
}

impl From<Body> for Query {
    fn from(body: Body) -> Self {
        Self { with: Vec::new(), body, order: Vec::new(), offset: None, fetch: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cte {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    Set(SetOperator, Vec<Query>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SetOperator {
    UnionAll,
    Union,
    Except,
    Intersect,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Select {
    pub distinct: bool,
    pub top: Option<Expr>,
    pub items: Vec<Item>,
    pub into: Option<Name>,
    pub from: Option<Source>,
    pub filter: Option<Condition>,
    pub group: Vec<Expr>,
    pub having: Option<Condition>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    All(Option<String>),
    Value(Expr, Option<String>),
    Assign(String, Expr),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// `CHANGETABLE(CHANGES table, since)`.
    Changes {
        table: Name,
        since: Box<Expr>,
        alias: String,
    },
    Table {
        name: Name,
        alias: Option<String>,
        hints: Vec<String>,
    },
    Function {
        name: Name,
        arguments: Vec<Expr>,
        alias: Option<String>,
        columns: Vec<String>,
    },
    Derived {
        query: Box<Query>,
        alias: String,
        columns: Vec<String>,
    },
    Join {
        kind: JoinKind,
        lateral: bool,
        left: Box<Source>,
        right: Box<Source>,
        on: Option<Box<Condition>>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Debug, Clone)]
pub enum Statement {
    Block(Vec<Statement>),
    If(Condition, Box<Statement>, Option<Box<Statement>>),
    While(Condition, Box<Statement>),
    Try(Vec<Statement>, Vec<Statement>),
    Break,
    Continue,
    Return,
    Declare(String, TypeName, Option<Expr>),
    DeclareTable(String, Vec<Element>),
    Assign(String, Expr),
    /// An option and its setting, both in lower case.
    Set(String, String),
    IdentityInsert(Name, bool),
    Use(String),
    Print(Expr),
    Raise(Vec<Expr>),
    Throw(Vec<Expr>),
    Wait(Expr),
    Kill(i32),
    /// CHECKPOINT and UPDATE STATISTICS, which change nothing that a client can see.
    Housekeeping,
    Begin,
    Commit,
    Rollback(Option<String>),
    Save(String),
    Execute(Execute),
    Select(Query),
    Modify(Box<Modify>),
    InsertBulk {
        table: Name,
        columns: Vec<ColumnSpec>,
        options: Vec<String>,
    },
    /// With its text, which CDC keeps in its history.
    Define(Definition, String),
    Database(String, DatabaseAction),
    Security(Security),
    Reconfigure,
}

#[derive(Debug, Clone)]
pub enum Execute {
    Text(Expr),
    Procedure { name: Name, arguments: Vec<Argument>, status: Option<String> },
}

#[derive(Debug, Clone)]
pub struct Argument {
    pub name: Option<String>,
    pub value: Expr,
    pub output: bool,
}

#[derive(Debug, Clone)]
pub struct Modify {
    pub with: Vec<Cte>,
    pub top: Option<Expr>,
    pub target: Source,
    pub output: Option<Output>,
    pub how: Modification,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub items: Vec<Item>,
    pub into: Option<(Name, Vec<String>)>,
}

#[derive(Debug, Clone)]
pub enum Modification {
    Insert(Vec<String>, Rows),
    /// UPDATE or DELETE.
    Search {
        action: Action,
        from: Option<Source>,
        filter: Option<Condition>,
    },
    Merge {
        source: Source,
        on: Condition,
        clauses: Vec<When>,
    },
}

#[derive(Debug, Clone)]
pub enum Rows {
    Query(Box<Query>),
    Execute(Execute),
    Defaults,
}

#[derive(Debug, Clone)]
pub enum Action {
    Insert(Vec<String>, Vec<Expr>),
    Update(Vec<(String, Expr)>),
    Delete,
}

#[derive(Debug, Clone)]
pub struct When {
    pub case: Match,
    pub condition: Option<Condition>,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Match {
    Both,
    SourceOnly,
    TargetOnly,
}

#[derive(Debug, Clone)]
pub enum Definition {
    CreateTable { name: Name, elements: Vec<Element>, placement: Option<Placement>, versioning: Option<Versioning> },
    CreateProcedure(Procedure),
    CreateView { name: Name, columns: Vec<String>, query: Box<Query>, replace: bool },
    Drop { names: Vec<Name>, view: bool, if_exists: bool },
    Truncate(Name),
    Alter(Name, Alteration),
    CreateSchema(String),
    DropSchema(String, bool),
    CreateType(Name, TypeName, bool),
    CreatePartitionFunction { name: String, ty: TypeName, right: bool, bounds: Vec<Expr> },
    CreatePartitionScheme { name: String, function: String },
}

/// `ON scheme(column)`.
#[derive(Debug, Clone)]
pub struct Placement {
    pub scheme: String,
    pub column: String,
}

#[derive(Debug, Clone)]
pub enum Versioning {
    On(Option<Name>),
    Off,
}

#[derive(Debug, Clone)]
pub enum Alteration {
    Add {
        elements: Vec<Element>,
        validate: bool,
    },
    Column(Box<ColumnSpec>),
    DropColumns(Vec<String>, bool),
    /// Constraints or indexes.
    DropNamed(Vec<String>, bool),
    /// CHECK or NOCHECK CONSTRAINT, for one or all.
    Enforce(Option<String>, bool),
    Switch {
        partition: Option<Box<Expr>>,
        target: Name,
        target_partition: Option<Box<Expr>>,
    },
    Versioning(Versioning),
    Transfer(String),
    /// ENABLE or DISABLE CHANGE_TRACKING.
    Track(bool),
    Rebuild,
}

#[derive(Debug, Clone)]
pub enum Element {
    Column(Box<ColumnSpec>),
    Index(IndexSpec),
    Check(Option<String>, Condition),
    Default { name: Option<String>, column: String, value: Expr },
    ForeignKey { name: Option<String>, columns: Vec<String>, parent: Name, parent_columns: Vec<String>, cascades: bool },
    Period,
}

#[derive(Debug, Clone, Default)]
pub struct ColumnSpec {
    pub name: String,
    pub ty: Option<TypeName>,
    pub collation: Option<String>,
    pub nullable: Option<bool>,
    pub identity: Option<(i64, i64)>,
    /// With its text.
    pub computed: Option<(Expr, String)>,
    pub persisted: bool,
    pub sparse: bool,
    pub hidden: bool,
    /// `sys.columns.generated_always_type`: 1 for the start of the row's period, 2 for its end.
    pub generated: u8,
    pub with_values: bool,
}

#[derive(Debug, Clone, Default)]
pub struct IndexSpec {
    pub name: Option<String>,
    /// Each with whether it descends.
    pub columns: Vec<(String, bool)>,
    pub included: Vec<String>,
    pub primary: bool,
    pub unique: bool,
    pub constraint: bool,
    pub clustered: Option<bool>,
    pub columnstore: bool,
    pub filter: Option<Condition>,
    pub placement: Option<Placement>,
}

#[derive(Debug, Clone)]
pub enum DatabaseAction {
    Create(Option<String>),
    Drop {
        if_exists: bool,
    },
    /// Each option is its words, in lower case.
    Set {
        options: Vec<Vec<String>>,
        disconnect: bool,
    },
    Collate(String),
    /// In bytes; `None` is unlimited.
    MaxSize(Option<u64>),
    Backup(Expr),
    Restore {
        device: Expr,
        options: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub enum Security {
    CreateLogin {
        name: String,
        password: String,
    },
    DropLogin(String),
    /// A user, or a role.
    CreatePrincipal {
        name: String,
        login: Option<String>,
        role: bool,
    },
    DropPrincipal(String, bool),
    Membership {
        role: String,
        member: String,
        add: bool,
    },
    /// `allow` is true for GRANT, false for DENY and absent for REVOKE.
    Permit {
        allow: Option<bool>,
        permissions: Vec<String>,
        on: Securable,
        columns: Vec<String>,
        to: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub enum Securable {
    Current,
    Schema(String),
    Object(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Procedure {
    pub name: Name,
    /// With their defaults.
    pub parameters: Vec<(String, TypeName, Option<Expr>)>,
    pub body: String,
}
