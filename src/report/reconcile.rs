//! The results of `reconcile` and `adopt`.

use serde_json::Value;

use super::table::table;
use crate::{
    model::render::count,
    reconcile::{Difference, TableReport, adopt::Adoption},
};

pub fn checks(reports: &[TableReport]) -> String {
    let rows = reports.iter().map(|TableReport { table, check, .. }| {
        let drift = check.drift;
        let counts =
            [check.rows, drift.missing, drift.extra, drift.different, drift.duplicated, drift.in_flight, drift.removed];
        [table.clone(), check.result.to_string()].into_iter().chain(counts.map(count)).collect()
    });
    let mut text = table(
        &["TABLE", "RESULT", ">ROWS", ">MISSING", ">EXTRA", ">DIFFERENT", ">DUPLICATED", ">IN FLIGHT", ">REMOVED"],
        rows,
    );
    for report in reports.iter().filter(|report| report.check.reason.is_some() || !report.differences.is_empty()) {
        text += &format!("\n{}: {}", report.table, report.check.reason.as_deref().unwrap_or(""));
        text.truncate(text.trim_end().len());
        text.extend(report.differences.iter().map(|it| format!("\n  {}", difference(it))));
        let unnamed = report.check.drift.total() - report.differences.len() as u64;
        if unnamed > 0 {
            text += &format!("\n  and {} more", count(unnamed));
        }
        text.push('\n');
    }
    let saved = reports.iter().filter_map(|report| Some((&report.table, report.check.saved_in.as_ref()?)));
    text.extend(
        saved.map(|(table, place)| {
            format!("\n{table}: the rows that were removed or overwritten are saved in {place}\n")
        }),
    );
    text
}

fn difference(difference: &Difference) -> String {
    // In quotes, so that a trailing space shows, and with escapes, so that a value cannot command the terminal.
    let quoted = |value: Option<&str>| value.map_or("NULL".to_owned(), |text| format!("{text:?}"));
    let key = difference.key.iter().map(|(name, value): (_, &Value)| format!("{name} = {}", quoted(value.as_str())));
    let columns = difference.columns.iter().enumerate().map(|(place, name)| match difference.values.get(place) {
        Some(values) => {
            format!("{name} is {}, should be {}", quoted(values.warehouse.as_deref()), quoted(values.source.as_deref()))
        }
        None => name.clone(),
    });
    let line =
        format!("{:<10} {}", format!("{:?}", difference.kind).to_lowercase(), key.collect::<Vec<_>>().join(", "));
    columns.reduce(|list, next| format!("{list}, {next}")).map_or(line.clone(), |columns| format!("{line}: {columns}"))
}

pub fn adoptions(adoptions: &[Adoption], reports: &[TableReport], dry_run: bool) -> String {
    let rows = adoptions.iter().map(|adoption| {
        let result = match (&adoption.refusal, dry_run, adoption.needs_repair) {
            (Some(_), ..) => "refused",
            (None, true, true) => "would be adopted, compared and mended",
            (None, true, false) => "would be adopted",
            (None, false, _) => "adopted",
        };
        let lsn = adoption.lsn.map(|lsn| lsn.to_string()).unwrap_or_default();
        vec![adoption.table.clone(), result.into(), lsn, adoption.added_columns.join(", ")]
    });
    let text = table(&["TABLE", "RESULT", "LSN", "ADDED COLUMNS"], rows);
    let outlook = "\nAdopting would add the missing rows, overwrite the different ones, and remove the extra and removed ones.\n\
                   It saves the old rows in a table first.\n";
    if reports.is_empty() { text } else { format!("{text}\n{}{}", checks(reports), if dry_run { outlook } else { "" }) }
}
