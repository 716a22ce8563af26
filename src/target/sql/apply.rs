//! The statements that apply verdicts and carry out loads.

use super::{
    Place,
    dialect::{Dialect, Upsert, create_staging, list},
    modes,
};
use crate::{
    model::{
        Layout, Mode, Replica, TableName, Via,
        change::{VERDICT, Verdict},
        digest,
    },
    target::{Action, Staged},
};

const DELETE: u8 = Verdict::Delete as u8;
const UPSERT: u8 = Verdict::Upsert as u8;
const UPDATE_IF_PRESENT: u8 = Verdict::UpdateIfPresent as u8;
/// So few that no plan is slow.
const FEW_ROWS: u64 = 1000;

/// Selects the live rows `t` that meet a condition.
pub fn rows_where(dialect: &dyn Dialect, layout: &Layout, condition: &str) -> String {
    format!(
        "SELECT 1 FROM {} AS t WHERE {condition} AND {}",
        dialect.table(&layout.target),
        modes::is_live(layout.mode)
    )
}

/// Drop the staged deletes, and the staged upserts, that would change nothing.
pub fn sift(dialect: &dyn Dialect, layout: &Layout, staged: &Staged) -> [String; 2] {
    let (stored, own) = (layout.stored(), Vec::from_iter(layout.mode.columns().into_iter().map(|column| column.name)));
    let (row, verdicts) = (rows_where(dialect, layout, &dialect.same_key(&stored)), dialect.scratch(staged.id));
    let mut idle =
        [format!("NOT EXISTS ({row})"), format!("EXISTS ({row} AND NOT ({}))", dialect.differs(&stored, &own))];
    if staged.are_states
        && let Some((respelled, among_staged)) =
            dialect.respelled_key(&stored).zip(dialect.respelled_staged_key(&stored))
    {
        idle = idle.map(|idle| format!("{idle} AND NOT EXISTS ({})", rows_where(dialect, layout, &respelled)));
        // The upsert of `b` ends the row `B` by itself, and the delete of `B` must not end the row `b`.
        idle[0] +=
            &format!(" OR EXISTS (SELECT 1 FROM {verdicts} AS t WHERE t.{VERDICT} <> {DELETE} AND {among_staged})");
    }
    [format!("s.{VERDICT} = {DELETE} AND ({})", idle[0]), format!("s.{VERDICT} <> {DELETE} AND {}", idle[1])]
        .map(|condition| dialect.delete_as("s", &verdicts, &condition))
}

pub struct Statements<'a> {
    pub dialect: &'a dyn Dialect,
    pub layout: &'a Layout,
    via: Via,
    /// The rows that a load has copied.
    copy: TableName,
    /// One verdict for each key that has changed since the load began.
    kept: TableName,
    /// Where no index enforces the key: every image of those changes.
    seen: Option<TableName>,
}

impl<'a> Statements<'a> {
    pub fn new(dialect: &'a dyn Dialect, replica: &'a Replica, source: &str, name: &TableName) -> Self {
        let (id, layout, via) = (digest(&[source, &name.schema, &name.table]), &*replica.layout, replica.via());
        let side = |purpose| TableName::new(dialect.side_schema(layout), format!("_wl_{purpose}_{id}"));
        let seen = (layout.is_key_unenforced && via == Via::Cdc).then(|| side("seen"));
        Self { dialect, layout, via, copy: side("copy"), kept: side("kept"), seen }
    }

    pub fn side_tables(&self) -> impl Iterator<Item = &TableName> {
        [&self.copy, &self.kept].into_iter().chain(&self.seen)
    }

    /// Whether a load of this table made it, in whichever schema the table was then.
    pub fn is_side_table(&self, table: &TableName) -> bool {
        ["copy", "kept", "seen"].iter().any(|purpose| table.table == self.copy.table.replacen("copy", purpose, 1))
    }

    fn table(&self) -> String {
        self.dialect.table(&self.layout.target)
    }

    pub fn copy_place(&self) -> Place {
        Place::Table(self.copy.clone())
    }

    pub fn around_growth(&self, action: &Action) -> Option<[String; 2]> {
        self.dialect.around_growth(match action {
            Action::Apply(staged) if staged.upserts > FEW_ROWS => &self.layout.target,
            Action::Keep(staged) if staged.upserts > FEW_ROWS => &self.kept,
            Action::Publish { .. } => &self.layout.target,
            _ => return None,
        })
    }

    pub fn delete(&self, staged: &Staged) -> Option<String> {
        let (rows, same_key) = (self.dialect.scratch(staged.id), self.dialect.same_key(self.layout));
        let condition = format!("EXISTS (SELECT 1 FROM {rows} AS s WHERE s.{VERDICT} = {DELETE} AND {same_key})");
        (staged.deletes > 0).then(|| self.dialect.delete(&self.table(), &condition))
    }

    /// Gives a row `a` the key `A` of a staged row, or of one in the copy. The table's index has room for only one of
    /// them, and a poll does not tell that `a` is gone, or its delete must wait for other tables.
    pub fn respell(&self, staged: Option<&Staged>) -> Option<String> {
        let clash = self.dialect.clashing_key(self.layout).filter(|_| staged.is_none_or(|it| it.upserts > 0))?;
        let (rows, condition) = match staged {
            Some(staged) => (self.dialect.scratch(staged.id), format!("s.{VERDICT} = {UPSERT} AND {clash}")),
            None => (self.dialect.table(&self.copy), clash),
        };
        let key = self.dialect.stored(self.layout).into_iter().filter(|slot| self.layout.key.contains(&slot.column));
        let assignments = list(key.map(|slot| format!("{} = {}", self.dialect.quote(&slot.name), slot.value)));
        Some(self.dialect.update(&self.table(), &assignments, &rows, &condition))
    }

    /// Ends the rows whose keys a poll has found in another spelling, but for those that [`Self::respell`] keeps.
    pub fn end_respelled(&self, staged: &Staged) -> Vec<String> {
        let (dialect, stored, verdicts) = (self.dialect, self.layout.stored(), self.dialect.scratch(staged.id));
        let Some(respelled) = dialect.respelled_key(&stored).filter(|_| staged.are_states) else { return Vec::new() };
        let keeps_rows = self.layout.mode == Mode::Mirror && dialect.clashing_key(&stored).is_some();
        if keeps_rows && staged.deletes == 0 {
            return Vec::new();
        }
        let only = if keeps_rows { format!(" AND s.{VERDICT} = {DELETE}") } else { String::new() };
        let as_it_is = format!("SELECT 1 FROM {verdicts} AS s WHERE {}", dialect.same_key(&stored));
        let end =
            modes::end_rows(dialect, self.layout, &verdicts, &format!("{respelled}{only} AND NOT EXISTS ({as_it_is})"));
        dialect.index_spellings(self.layout).into_iter().chain([end]).collect()
    }

    pub fn upsert(&self, staged: &Staged) -> Vec<String> {
        if staged.upserts == 0 {
            return Vec::new();
        }
        let source = format!("(SELECT * FROM {} WHERE {VERDICT} <> {DELETE})", self.dialect.scratch(staged.id));
        let insert_if = Some(format!("s.{VERDICT} = {UPSERT}"));
        Upsert { insert_if, ..Upsert::all(self.dialect, self.layout, source) }.statements(self.dialect)
    }

    /// Applies verdicts by deleting and inserting, where staged and stored rows have the same columns.
    pub fn replace(&self, staged: &Staged) -> Vec<String> {
        self.replace_rows(&self.table(), &self.dialect.scratch(staged.id))
    }

    /// Makes the table's rows those of the copy. Rows that are right already are not touched.
    pub fn overwrite(&self) -> Vec<String> {
        let update_if = Some(self.dialect.differs(self.layout, &[]));
        Upsert { update_if, ..Upsert::all(self.dialect, self.layout, self.dialect.table(&self.copy)) }
            .statements(self.dialect)
    }

    pub fn record_differences(&self, at: i64, filling: &[String]) -> Vec<String> {
        let record = modes::record_differences(self.dialect, self.layout, &self.dialect.table(&self.copy), at, filling);
        record.into_iter().chain(self.drop_side_tables()).collect()
    }

    pub fn remove_absent(&self) -> String {
        self.dialect.delete(&self.table(), &self.not_in_copy(""))
    }

    fn not_in_copy(&self, and: &str) -> String {
        let (copy, same_key) = (self.dialect.table(&self.copy), self.dialect.same_key(self.layout));
        format!("NOT EXISTS (SELECT 1 FROM {copy} AS s WHERE {same_key}{and})")
    }

    /// Saves the rows that publishing will remove or overwrite: all of them, if the layout changes too.
    pub fn rescue(&self, old: &Layout, into: &TableName) -> Vec<String> {
        let is_comparable = self.dialect.stored(old) == self.dialect.stored(self.layout) && old.key == self.layout.key;
        let unchanged = format!(" AND NOT ({})", self.dialect.differs(self.layout, &[]));
        let condition = if is_comparable { self.not_in_copy(&unchanged) } else { "1 = 1".into() };
        self.save_rows(into, &condition)
    }

    /// Saves the rows that have the keys of these verdicts.
    pub fn rescue_staged(&self, staged: &Staged, into: &TableName) -> Vec<String> {
        let (verdicts, same_key) = (self.dialect.scratch(staged.id), self.dialect.same_key(&self.layout.stored()));
        self.save_rows(into, &format!("EXISTS (SELECT 1 FROM {verdicts} AS s WHERE {same_key})"))
    }

    fn save_rows(&self, into: &TableName, condition: &str) -> Vec<String> {
        [self.dialect.save_rows(into, &self.table(), condition)]
            .into_iter()
            .chain(self.dialect.allow_updates(into))
            .collect()
    }

    pub fn start_load(&self) -> Vec<String> {
        let mut statements = vec![self.dialect.create_schema(&self.layout.target.schema)];
        statements.extend(self.drop_side_tables());
        for table in self.side_tables() {
            statements.push(create_staging(
                self.dialect,
                &Place::Table(table.clone()),
                self.layout,
                *table == self.kept,
            ));
            statements.extend(self.dialect.allow_updates(table));
        }
        statements
    }

    pub fn drop_side_tables(&self) -> Vec<String> {
        self.side_tables().map(|table| self.dialect.drop_if_exists(table)).collect()
    }

    /// The names of the staged columns that hold all or part of the layout's columns that are `wanted`.
    fn staged_names(&self, wanted: impl Fn(usize) -> bool) -> String {
        let slots = self.dialect.staged(self.layout).into_iter().filter(|slot| wanted(slot.column));
        list(slots.map(|slot| self.dialect.quote(&slot.name)))
    }

    fn witnessed_names(&self) -> String {
        self.staged_names(|column| self.layout.key.contains(&column) || self.layout.is_in_every_image(column))
    }

    pub fn witness(&self, staged: &Staged) -> Option<String> {
        let (names, seen) = (self.witnessed_names(), self.dialect.table(self.seen.as_ref()?));
        Some(format!("INSERT INTO {seen} ({names}) SELECT {names} FROM {};", self.dialect.scratch(staged.id)))
    }

    /// Finds a copied row that has the key of a change, and is not the row that changed. Replaying would lose it.
    pub fn find_bystander(&self) -> Option<String> {
        let [copy, kept, seen] = [&self.copy, &self.kept, self.seen.as_ref()?].map(|table| self.dialect.table(table));
        let (names, same_key) = (self.witnessed_names(), self.dialect.same_staged_key(self.layout));
        Some(self.dialect.first_row(&format!(
            "1 AS found FROM (SELECT {names} FROM {copy} AS t WHERE EXISTS (SELECT 1 FROM {kept} AS s WHERE {same_key}) \
             EXCEPT SELECT {names} FROM {seen}) AS bystanders"
        )))
    }

    /// A later verdict replaces an earlier one, except that "update if present" leaves existence as it was decided.
    pub fn keep(&self, staged: &Staged) -> Vec<String> {
        let (table, source) = (self.dialect.table(&self.kept), self.dialect.scratch(staged.id));
        let on = self.dialect.same_staged_key(self.layout);
        let mut upsert = Upsert::of_slots(&self.dialect.staged(self.layout), self.layout, table, source, on);
        let verdict = format!("CASE WHEN s.{VERDICT} = {UPDATE_IF_PRESENT} THEN t.{VERDICT} ELSE s.{VERDICT} END");
        upsert.update.push((VERDICT.into(), verdict));
        upsert.insert.push((VERDICT.into(), format!("s.{VERDICT}")));
        // A poll does not tell that `a` is gone when it finds `A`.
        let respelled = self.delete_clashing(&upsert.table, &upsert.source).filter(|_| staged.are_states);
        respelled.into_iter().chain(upsert.statements(self.dialect)).collect()
    }

    fn delete_clashing(&self, table: &str, verdicts: &str) -> Option<String> {
        let clash = match self.via.gives_states() {
            true => self.dialect.respelled_staged_key(self.layout)?,
            false => format!("s.{VERDICT} = {UPSERT} AND {}", self.dialect.clashing_staged_key(self.layout)?),
        };
        Some(self.dialect.delete(table, &format!("EXISTS (SELECT 1 FROM {verdicts} AS s WHERE {clash})")))
    }

    /// Takes every changed key out of the copy, however often it was read, and puts back those that exist.
    pub fn replay(&self) -> Vec<String> {
        let (copy, kept) = (self.dialect.table(&self.copy), self.dialect.table(&self.kept));
        self.delete_clashing(&copy, &kept).into_iter().chain(self.replace_rows(&copy, &kept)).collect()
    }

    fn replace_rows(&self, table: &str, verdicts: &str) -> Vec<String> {
        let same_key = self.dialect.same_staged_key(self.layout);
        let names = self.staged_names(|_| true);
        let is_present =
            format!("t.{VERDICT} = {UPDATE_IF_PRESENT} AND EXISTS (SELECT 1 FROM {table} AS s WHERE {same_key})");
        vec![
            self.dialect.update_where(verdicts, &format!("{VERDICT} = {UPSERT}"), &is_present),
            self.dialect.delete(table, &format!("EXISTS (SELECT 1 FROM {verdicts} AS s WHERE {same_key})")),
            format!("INSERT INTO {table} ({names}) SELECT {names} FROM {verdicts} WHERE {VERDICT} = {UPSERT};"),
        ]
    }

    pub fn find_duplicate(&self) -> String {
        let key = self.staged_names(|column| self.layout.key.contains(&column));
        self.dialect.first_row(&format!(
            "1 AS found FROM {} GROUP BY {key} HAVING COUNT(*) > 1",
            self.dialect.table(&self.copy)
        ))
    }

    pub fn promote(&self) -> Vec<String> {
        let mark = self.dialect.mark(&self.layout.target);
        self.dialect.promote(&self.copy, self.layout).into_iter().chain([mark]).chain(self.drop_side_tables()).collect()
    }
}
