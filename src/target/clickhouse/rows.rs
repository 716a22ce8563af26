//! One table's statements. Rows are only ever inserted, and of a key's rows that with the highest version counts. So
//! a statement can be run again, and a load's ranges and changes can come in any order.

use std::collections::HashMap;

use super::{
    ddl::{Site, literal, quote, table},
    native,
};
use crate::{
    model::{Field, Layout, Lsn, Replica, TableName, change::Verdict, digest, displaced_name},
    target::{
        MARK, STATE_SCHEMA,
        spelling::{self, Folding},
        sql::list,
    },
};

const VERSION: &str = "_wl_version";
const DELETED: &str = "_wl_deleted";
/// The key of a table that has none.
const ROW: &str = "_wl_row";
const DELETE: u8 = Verdict::Delete as u8;
const IF_PRESENT: u8 = Verdict::UpdateIfPresent as u8;

/// Orders writes, field by field. So a reload after a restore wins, and a replay over its first attempt.
#[derive(Clone, Copy)]
pub struct Version {
    pub generation: u64,
    pub lsn: Lsn,
    /// Of the table's state.
    pub state: i64,
    pub millis: i64,
}

impl Version {
    /// That of a load's copy, which any change of the same load overrides.
    pub fn of_copy(replica: &Replica) -> Self {
        Self { generation: replica.generation, lsn: Lsn::ZERO, state: 0, millis: 0 }
    }

    fn sql(self) -> String {
        let (generation, state, millis) =
            (self.generation.to_be_bytes(), self.state.to_be_bytes(), self.millis.to_be_bytes());
        let mut bytes = [&generation[..], &self.lsn.to_bytes(), &state, &millis[2..]].concat();
        bytes.reverse();
        format!("reinterpretAsUInt256(unhex('{}'))", hex::encode(bytes))
    }
}

pub struct Rows<'a> {
    site: &'a Site,
    layout: &'a Layout,
    fields: Vec<Field>,
    /// Has every version. A table's order is fixed for its life, so another key takes another table.
    pub storage: TableName,
}

impl<'a> Rows<'a> {
    pub fn new(site: &'a Site, layout: &'a Layout) -> Self {
        let (target, fields) = (&layout.target, layout.fields());
        let key = layout
            .key_places(&fields)
            .map(|at| format!("{} {}", quote(&fields[at].name), native::type_name(&fields[at].data_type)));
        let id = digest(&[&target.schema, &target.table, &list(key)]);
        let storage = TableName::new(&target.schema, format!("{}{}", Self::storage_prefix(target), &id[..8]));
        Self { site, layout, fields, storage }
    }

    fn storage_prefix(view: &TableName) -> String {
        format!("_wl_rows_{}_", String::from_iter(view.table.chars().filter(char::is_ascii_alphanumeric).take(60)))
    }

    /// Whether a table's name is one that a storage of this view can have had, under any key.
    pub fn may_store(name: &TableName, view: &TableName) -> bool {
        name.schema == view.schema && name.table.starts_with(&Self::storage_prefix(view))
    }

    /// During a load: the updates that count only if the copy turns out to have their rows.
    fn kept(&self, generation: u64) -> TableName {
        let name = self.storage.table.replacen("rows", "kept", 1);
        TableName::new(&self.storage.schema, format!("{name}_{generation}"))
    }

    fn is_key(&self, field: &Field) -> bool {
        self.layout.key.contains(&field.column)
    }

    fn sql_type(&self, field: &Field) -> String {
        let name = native::type_name(&field.data_type);
        if self.is_key(field) { name } else { format!("Nullable({name})") }
    }

    /// The key's fields, each as `name` gives it from its place.
    fn key_as(&self, name: impl Fn(usize) -> String) -> String {
        if self.layout.key.is_empty() { ROW.into() } else { list(self.layout.key_places(&self.fields).map(name)) }
    }

    fn key(&self) -> String {
        self.key_as(|at| quote(&self.fields[at].name))
    }

    fn staged_key(&self) -> String {
        self.key_as(|at| format!("assumeNotNull(c{at})"))
    }

    fn names(&self) -> String {
        list(self.fields.iter().map(|field| quote(&field.name)))
    }

    fn create_like_storage(&self, name: &TableName) -> Vec<String> {
        let columns = list(self.fields.iter().map(|field| format!("{} {}", quote(&field.name), self.sql_type(field))));
        let row = if self.layout.key.is_empty() { format!(", {ROW} UInt64") } else { String::new() };
        self.site.create_spread(
            name,
            &format!("{columns}{row}, {VERSION} UInt256, {DELETED} UInt8"),
            VERSION,
            &self.key(),
        )
    }

    pub fn create(&self) -> Vec<String> {
        [vec![self.site.create_database(&self.storage.schema)], self.create_like_storage(&self.storage)].concat()
    }

    /// Rows of a load that has yet to begin were written under another state, and would override its own.
    pub fn find_newer(&self, than: Version) -> String {
        format!("SELECT 1 FROM {} WHERE {VERSION} >= {} LIMIT 1", table(&self.storage), than.sql())
    }

    /// Leaves an empty storage. The rows stay under another name, since they may be the only copy.
    pub fn set_aside(&self) -> Vec<String> {
        let (parts, everywhere) = (self.site.parts(&self.storage), self.site.everywhere());
        let name = format!("{}_former_{}", self.storage.table, chrono::Utc::now().timestamp_millis());
        let former = table(&TableName::new(&self.storage.schema, name));
        let rename = format!("RENAME TABLE {} TO {former}{everywhere}", table(&parts[0]));
        [rename]
            .into_iter()
            .chain(parts[1..].iter().map(|front| self.site.drop_table(front)))
            .chain(self.create())
            .collect()
    }

    pub fn renew_kept(&self, generation: u64) -> Vec<String> {
        [self.drop_kept(generation), self.create_like_storage(&self.kept(generation))].concat()
    }

    pub fn drop_kept(&self, generation: u64) -> Vec<String> {
        self.site.parts(&self.kept(generation)).iter().rev().map(|part| self.site.drop_table(part)).collect()
    }

    /// From the columns that a part of the storage `has`, with their types, to the layout's. None is ever dropped.
    pub fn alter(
        &self,
        part: &TableName,
        has: &HashMap<String, String>,
        old: Option<&Layout>,
        version: i64,
    ) -> Vec<String> {
        let (old_fields, mut steps) = (old.map_or(Vec::new(), Layout::fields), Vec::new());
        for field in &self.fields {
            let (name, sql_type, column) =
                (quote(&field.name), self.sql_type(field), &self.layout.columns[field.column]);
            let old_column = |was: &Field| old.map(|old| &old.columns[was.column]);
            let is_renamed = |was: &&Field| {
                old_column(was).is_some_and(|it| (&it.origin, it.id) == (&column.origin, column.id))
                    && was.part == field.part
                    && has.contains_key(&was.name)
                    && self.fields.iter().all(|other| other.name != was.name)
            };
            let namesake = old_fields.iter().find(|was| was.name == field.name).and_then(old_column);
            let add = format!("ADD COLUMN {name} {sql_type}");
            match (has.get(&field.name), old_fields.iter().find(is_renamed)) {
                (Some(stored), _) if *stored == sql_type => {}
                (None, Some(was)) => steps.push(format!("RENAME COLUMN {} TO {name}", quote(&was.name))),
                (None, None) => steps.push(add),
                (Some(_), _) if namesake.is_some_and(|was| column.carried.holds(&was.carried)) => {
                    steps.push(format!("MODIFY COLUMN {name} {sql_type}"));
                }
                (Some(_), _) => {
                    steps.extend([
                        format!("RENAME COLUMN {name} TO {}", quote(&displaced_name(&field.name, version))),
                        add,
                    ]);
                }
            }
        }
        steps.iter().map(|step| format!("ALTER TABLE {}{} {step}", table(part), self.site.everywhere())).collect()
    }

    /// A column that is no longer carried stays in it, if the storage `has` it.
    pub fn create_view(&self, has: &HashMap<String, String>) -> String {
        let retired: String = self
            .layout
            .retired
            .iter()
            .filter(|it| has.contains_key(&it.name))
            .map(|it| format!(", {}", quote(&it.name)))
            .collect();
        format!(
            "CREATE OR REPLACE VIEW {}{} AS (SELECT {}{retired} FROM {}) COMMENT {}",
            table(&self.layout.target),
            self.site.everywhere(),
            self.names(),
            self.current(""),
            literal(MARK)
        )
    }

    fn current(&self, and: &str) -> String {
        format!("{} FINAL WHERE {DELETED} = 0{and}", table(&self.storage))
    }

    pub fn select_all(&self) -> String {
        let plain = |(at, field): (usize, &Field)| {
            format!("{} AS _wl_c{at}", native::plain(&quote(&field.name), &field.data_type))
        };
        format!("SELECT {} FROM {}", list(self.fields.iter().enumerate().map(plain)), table(&self.layout.target))
    }

    fn insert(&self, into: &TableName, scratch: &str, version: Version, is_deleted: &str, condition: &str) -> String {
        // A delete stays in the storage for good, and so must not keep the row's values there.
        let value = |(at, field)| match self.is_key(field) {
            true => format!("assumeNotNull(c{at})"),
            false if is_deleted == "0" => format!("c{at}"),
            false => format!("if({is_deleted}, NULL, c{at})"),
        };
        let (row, number) = if self.layout.key.is_empty() {
            (format!(", {ROW}"), ", rowNumberInAllBlocks()")
        } else {
            (String::new(), "")
        };
        format!(
            "INSERT INTO {} ({}{row}, {VERSION}, {DELETED}) SELECT {}{number}, {}, {is_deleted} FROM {scratch} WHERE {condition}",
            table(into),
            self.names(),
            list(self.fields.iter().enumerate().map(value)),
            version.sql()
        )
    }

    pub fn copy(&self, scratch: &str, version: Version) -> String {
        self.insert(&self.storage, scratch, version, "0", "1")
    }

    pub fn find_duplicate(&self, scratch: &str) -> String {
        format!("SELECT 1 FROM {scratch} GROUP BY {} HAVING count() > 1 LIMIT 1", self.staged_key())
    }

    fn verdict(&self) -> String {
        format!("assumeNotNull(c{})", self.fields.len())
    }

    pub fn apply(&self, scratch: &str, version: Version) -> String {
        let (verdict, key, staged_key) = (self.verdict(), self.key(), self.staged_key());
        let doubtful =
            format!(" AND ({key}) GLOBAL IN (SELECT {staged_key} FROM {scratch} WHERE {verdict} = {IF_PRESENT})");
        let condition =
            format!("{verdict} != {IF_PRESENT} OR ({staged_key}) IN (SELECT {key} FROM {})", self.current(&doubtful));
        self.insert(&self.storage, scratch, version, &format!("{verdict} = {DELETE}"), &condition)
    }

    pub fn keep(&self, scratch: &str, version: Version) -> [String; 2] {
        let verdict = self.verdict();
        [
            self.insert(
                &self.storage,
                scratch,
                version,
                &format!("{verdict} = {DELETE}"),
                &format!("{verdict} != {IF_PRESENT}"),
            ),
            self.insert(&self.kept(version.generation), scratch, version, "0", &format!("{verdict} = {IF_PRESENT}")),
        ]
    }

    pub fn replay_kept(&self, since: Version) -> String {
        let (key, kept, names, since) = (self.key(), table(&self.kept(since.generation)), self.names(), since.sql());
        let present =
            self.current(&format!(" AND {VERSION} >= {since} AND ({key}) GLOBAL IN (SELECT {key} FROM {kept})"));
        format!(
            "INSERT INTO {} ({names}, {VERSION}, {DELETED}) SELECT {names}, {VERSION}, 0 FROM {kept} FINAL \
             WHERE ({key}) GLOBAL IN (SELECT {key} FROM {present})",
            table(&self.storage)
        )
    }

    pub fn delete_older(&self, than: Version, version: Version) -> String {
        self.delete_where(&format!(" AND {VERSION} < {}", than.sql()), version)
    }

    fn delete_where(&self, and: &str, version: Version) -> String {
        let (key, storage, rows) = (self.key(), table(&self.storage), self.current(and));
        format!("INSERT INTO {storage} ({key}, {VERSION}, {DELETED}) SELECT {key}, {}, 1 FROM {rows}", version.sql())
    }

    fn folded_key(&self) -> Option<String> {
        spelling::folded_key(self.layout, self, |_, field| quote(&field.name)).map(list)
    }

    /// Deletes the rows whose keys a poll has found in another spelling.
    pub fn delete_respelled(&self, scratch: &str, version: Version) -> Option<String> {
        let staged = list(spelling::folded_key(self.layout, self, |at, _| format!("assumeNotNull(c{at})"))?);
        let (folded, key, staged_key) = (self.folded_key()?, self.key(), self.staged_key());
        let respelled = format!(
            " AND ({folded}) GLOBAL IN (SELECT {staged} FROM {scratch}) AND ({key}) GLOBAL NOT IN (SELECT {staged_key} FROM {scratch})"
        );
        Some(self.delete_where(&respelled, version))
    }

    /// Likewise for the copied rows that were written after that poll.
    pub fn delete_respelled_copies(&self, copied: Version, version: Version) -> Option<String> {
        let (folded, storage, copied) = (self.folded_key()?, table(&self.storage), copied.sql());
        let polled = format!("SELECT {folded} FROM {storage} WHERE {VERSION} > {copied}");
        Some(self.delete_where(&format!(" AND {VERSION} = {copied} AND ({folded}) GLOBAL IN ({polled})"), version))
    }

    /// The live rows that have the key of a staged verdict.
    pub fn matching(&self, scratch: &str) -> String {
        let keys = format!(" AND ({}) GLOBAL IN (SELECT {} FROM {scratch})", self.key(), self.staged_key());
        format!("SELECT {} FROM {}", self.names(), self.current(&keys))
    }

    /// Rewrites every version of every row.
    pub fn empty(&self, part: &TableName, columns: &[String]) -> String {
        let assignments = list(columns.iter().map(|name| format!("{} = NULL", quote(name))));
        format!(
            "ALTER TABLE {}{} UPDATE {assignments} WHERE 1 SETTINGS mutations_sync = 2",
            table(part),
            self.site.everywhere()
        )
    }

    /// Where the rows wait that a load may overwrite, until it has a name for them.
    pub fn rescued(&self) -> TableName {
        TableName::new(STATE_SCHEMA, format!("rescuing{}", self.storage.table))
    }
}

impl Folding for Rows<'_> {
    fn trimmed(&self, text: &str) -> String {
        format!("trimRight({text})")
    }

    fn lowered(&self, text: &str) -> String {
        format!("lowerUTF8({text})")
    }

    fn unaccented(&self, text: &str) -> String {
        format!("replaceRegexpAll(normalizeUTF8NFD({text}), '[\u{300}-\u{36f}]', '')")
    }
}
