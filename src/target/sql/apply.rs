//! The statements that apply verdicts and carry out loads.

use super::{
    Place,
    dialect::{Dialect, Upsert, create_staging, list},
    modes,
};
use crate::{
    model::{
        Layout, TableName,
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

/// Drop the staged deletes, and the staged upserts, that would change nothing.
pub fn sift(dialect: &dyn Dialect, layout: &Layout, staged: &Staged) -> [String; 2] {
    let (stored, own) = (layout.stored(), Vec::from_iter(layout.mode.columns().into_iter().map(|column| column.name)));
    let (table, same_key, live) =
        (dialect.table(&layout.target), dialect.same_key(&stored), modes::is_live(layout.mode));
    let row = format!("SELECT 1 FROM {table} AS t WHERE {same_key} AND {live}");
    [
        format!("s.{VERDICT} = {DELETE} AND NOT EXISTS ({row})"),
        format!("s.{VERDICT} <> {DELETE} AND EXISTS ({row} AND NOT ({}))", dialect.differs(&stored, &own)),
    ]
    .map(|condition| dialect.delete_as("s", &dialect.scratch(staged.id), &condition))
}

pub struct Statements<'a> {
    pub dialect: &'a dyn Dialect,
    pub layout: &'a Layout,
    /// The rows that a load has copied.
    copy: TableName,
    /// One verdict for each key that has changed since the load began.
    kept: TableName,
}

impl<'a> Statements<'a> {
    pub fn new(dialect: &'a dyn Dialect, layout: &'a Layout, source: &str, name: &TableName) -> Self {
        let id = digest(&[source, &name.schema, &name.table]);
        let side = |purpose| TableName::new(dialect.side_schema(layout), format!("_wl_{purpose}_{id}"));
        Self { dialect, layout, copy: side("copy"), kept: side("kept") }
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
    pub fn rescue(&self, old: &Layout, into: &TableName) -> String {
        let is_comparable = self.dialect.stored(old) == self.dialect.stored(self.layout) && old.key == self.layout.key;
        let unchanged = format!(" AND NOT ({})", self.dialect.differs(self.layout, &[]));
        let condition = if is_comparable { self.not_in_copy(&unchanged) } else { "1 = 1".into() };
        self.dialect.save_rows(into, &self.table(), &condition)
    }

    pub fn start_load(&self) -> Vec<String> {
        let create = |table: &TableName, has_verdict| {
            create_staging(self.dialect, &Place::Table(table.clone()), self.layout, has_verdict)
        };
        let mut statements = vec![self.dialect.create_schema(&self.layout.target.schema)];
        statements.extend(self.drop_side_tables());
        statements.extend([create(&self.copy, false), create(&self.kept, true)]);
        statements
    }

    pub fn drop_side_tables(&self) -> [String; 2] {
        [&self.copy, &self.kept].map(|table| self.dialect.drop_if_exists(table))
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
        let clash = self.dialect.clashing_staged_key(self.layout)?;
        let condition = format!("EXISTS (SELECT 1 FROM {verdicts} AS s WHERE s.{VERDICT} = {UPSERT} AND {clash})");
        Some(self.dialect.delete(table, &condition))
    }

    /// Takes every changed key out of the copy, however often it was read, and puts back those that exist.
    pub fn replay(&self) -> Vec<String> {
        let (copy, kept) = (self.dialect.table(&self.copy), self.dialect.table(&self.kept));
        self.delete_clashing(&copy, &kept).into_iter().chain(self.replace_rows(&copy, &kept)).collect()
    }

    fn replace_rows(&self, table: &str, verdicts: &str) -> Vec<String> {
        let same_key = self.dialect.same_staged_key(self.layout);
        let names = list(self.dialect.staged(self.layout).iter().map(|slot| self.dialect.quote(&slot.name)));
        let is_present =
            format!("t.{VERDICT} = {UPDATE_IF_PRESENT} AND EXISTS (SELECT 1 FROM {table} AS s WHERE {same_key})");
        vec![
            self.dialect.update_where(verdicts, &format!("{VERDICT} = {UPSERT}"), &is_present),
            self.dialect.delete(table, &format!("EXISTS (SELECT 1 FROM {verdicts} AS s WHERE {same_key})")),
            format!("INSERT INTO {table} ({names}) SELECT {names} FROM {verdicts} WHERE {VERDICT} = {UPSERT};"),
        ]
    }

    pub fn find_duplicate(&self) -> String {
        let slots = self.dialect.staged(self.layout);
        let key = list(
            slots
                .iter()
                .filter(|slot| self.layout.key.contains(&slot.column))
                .map(|slot| self.dialect.quote(&slot.name)),
        );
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
