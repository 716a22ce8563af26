//! Columns of text, lined up.

use comfy_table::{CellAlignment, Table, presets::NOTHING};

use crate::model::redact::printable;

/// A heading that starts with `>` is of a column of numbers.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let on_one_line = |cell: &String| printable(cell).replace('\n', "\\n");
    let (mut table, rows) = (Table::new(), rows.into_iter().map(|row| Vec::from_iter(row.iter().map(on_one_line))));
    table.load_style(NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>'))).add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}
