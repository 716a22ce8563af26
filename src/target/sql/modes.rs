//! Audit and history tables, from which no row is ever removed.

use chrono::DateTime;

use super::dialect::{Dialect, Upsert, list};
use crate::model::{
    AUDIT_AT, AUDIT_OPERATION, Layout, Mode, VALID_FROM, VALID_TO,
    change::{VERDICT, Verdict},
};
use crate::target::Staged;

const DELETE: u8 = Verdict::Delete as u8;
const UPSERT: u8 = Verdict::Upsert as u8;
const IF_PRESENT: u8 = Verdict::UpdateIfPresent as u8;
const LATER: u8 = Verdict::LaterVersion as u8;
const LATER_IF_PRESENT: u8 = Verdict::LaterVersionIfPresent as u8;

/// True of the rows `t` that the source has now.
pub fn is_live(mode: Mode) -> String {
    match mode {
        Mode::Mirror => "1 = 1".into(),
        Mode::Audit => format!("t.{AUDIT_OPERATION} <> 'D'"),
        Mode::History => format!("t.{VALID_TO} IS NULL"),
    }
}

/// In the one form that every server reads alike.
pub fn time_literal(dialect: &dyn Dialect, micros: i64) -> String {
    let time = DateTime::from_timestamp_micros(micros).unwrap_or_default().format("%Y-%m-%dT%H:%M:%S%.6f");
    format!("CAST('{time}' AS {})", dialect.time_type())
}

pub fn apply(dialect: &dyn Dialect, layout: &Layout, verdicts: &Staged) -> Vec<String> {
    let (stored, staged) = (layout.stored(), dialect.scratch(verdicts.id));
    let rows = |condition: String| format!("(SELECT * FROM {staged} WHERE {VERDICT} {condition})");
    let all = |source| Upsert::all(dialect, &stored, source);
    if layout.mode == Mode::History {
        let Upsert { table, on, insert, .. } = all(staged.clone());
        let (live, from) = (is_live(layout.mode), value_of(&insert, VALID_FROM));
        let exists = format!("EXISTS (SELECT 1 FROM {table} AS t WHERE {on} AND {live})");
        // Inserting comes first, while the table still shows which rows were present.
        return vec![
            insert_where(dialect, &table, &insert, &rows(format!("IN ({IF_PRESENT}, {LATER_IF_PRESENT})")), &exists),
            insert_where(dialect, &table, &insert, &rows(format!("IN ({UPSERT}, {LATER})")), "1 = 1"),
            dialect.update(
                &table,
                &format!("{VALID_TO} = {from}"),
                &rows(format!("< {LATER}")),
                &format!("{on} AND {live} AND t.{VALID_FROM} < {from}"),
            ),
        ];
    }
    let mut marks = all(rows(format!("= {DELETE}")));
    marks.update.retain(|(name, _)| name == AUDIT_OPERATION || name == AUDIT_AT);
    // A row that was not there before a transaction that leaves it as it was has been inserted and deleted.
    let mut values = all(rows(format!("<> {DELETE}")));
    let operation = value_of(&values.insert, AUDIT_OPERATION);
    let deleted_if =
        |condition: &str| format!("CASE WHEN s.{VERDICT} = {IF_PRESENT}{condition} THEN 'D' ELSE {operation} END");
    let was_deleted = format!("t.{AUDIT_OPERATION} = 'D'");
    let over_a_row = match verdicts.are_states {
        true => format!("CASE WHEN {was_deleted} THEN {} ELSE 'U' END", deleted_if("")),
        false => deleted_if(&format!(" AND {was_deleted}")),
    };
    set(&mut values.update, AUDIT_OPERATION, over_a_row);
    set(&mut values.insert, AUDIT_OPERATION, deleted_if(""));
    [marks.statements(dialect), values.statements(dialect)].concat()
}

/// Ends the live rows `t` that meet a condition with a staged row `s`, as of that row's time.
pub fn end_rows(dialect: &dyn Dialect, layout: &Layout, verdicts: &str, condition: &str) -> String {
    let Upsert { table, insert, .. } = Upsert::all(dialect, &layout.stored(), verdicts.into());
    let assignments = match layout.mode {
        Mode::Mirror => {
            return dialect.delete(&table, &format!("EXISTS (SELECT 1 FROM {verdicts} AS s WHERE {condition})"));
        }
        Mode::Audit => format!("{AUDIT_OPERATION} = 'D', {AUDIT_AT} = {}", value_of(&insert, AUDIT_AT)),
        Mode::History => format!("{VALID_TO} = {}", value_of(&insert, VALID_FROM)),
    };
    dialect.update(&table, &assignments, verdicts, &format!("{condition} AND {}", is_live(layout.mode)))
}

/// Records, as of the time `at`, each way in which the live rows differ from those of the table `copy`.
pub fn record_differences(
    dialect: &dyn Dialect,
    layout: &Layout,
    copy: &str,
    at: i64,
    filling: &[String],
) -> Vec<String> {
    let mut upsert = Upsert::all(dialect, layout, copy.into());
    let (table, on, live) = (upsert.table.clone(), upsert.on.clone(), is_live(layout.mode));
    let (at, differs) = (time_literal(dialect, at), dialect.differs(layout, &[]));
    let end_unless = |assignments: String, also: &str| {
        dialect.update_where(
            &table,
            &assignments,
            &format!("{live} AND NOT EXISTS (SELECT 1 FROM {copy} AS s WHERE {on}{also})"),
        )
    };
    if layout.mode == Mode::History {
        upsert.insert.push((VALID_FROM.into(), at.clone()));
        let is_new = format!("NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {on} AND {live})");
        return vec![
            end_unless(format!("{VALID_TO} = {at}"), &format!(" AND NOT ({differs})")),
            insert_where(dialect, &table, &upsert.insert, copy, &is_new),
        ];
    }
    let stamp = |operation: String| [(AUDIT_OPERATION.to_owned(), operation), (AUDIT_AT.to_owned(), at.clone())];
    // Filling a new column is no change of the row, which keeps its stamp.
    let is_as_it_was = format!("{live} AND NOT ({})", dialect.differs(layout, filling));
    let restamp = |(name, value): (String, String)| {
        (name.clone(), format!("CASE WHEN {is_as_it_was} THEN t.{name} ELSE {value} END"))
    };
    upsert.update.extend(stamp(format!("CASE WHEN {live} THEN 'U' ELSE 'I' END")).map(restamp));
    upsert.insert.extend(stamp("'I'".into()));
    upsert.update_if = Some(format!("(NOT ({live}) OR {differs})"));
    [vec![end_unless(format!("{AUDIT_OPERATION} = 'D', {AUDIT_AT} = {at}"), "")], upsert.statements(dialect)].concat()
}

fn insert_where(
    dialect: &dyn Dialect,
    table: &str,
    columns: &[(String, String)],
    source: &str,
    condition: &str,
) -> String {
    let (names, values) =
        (list(columns.iter().map(|(name, _)| dialect.quote(name))), list(columns.iter().map(|it| it.1.clone())));
    format!("INSERT INTO {table} ({names}) SELECT {values} FROM {source} AS s WHERE {condition};")
}

fn value_of(columns: &[(String, String)], name: &str) -> String {
    columns.iter().filter(|column| column.0 == name).map(|column| column.1.clone()).collect()
}

fn set(columns: &mut [(String, String)], name: &str, value: String) {
    columns.iter_mut().filter(|column| column.0 == name).for_each(|column| column.1.clone_from(&value));
}
