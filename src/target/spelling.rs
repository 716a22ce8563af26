//! Which keys the source takes for one, in a warehouse that compares text exactly.
//!
//! A poll finds the row `a`, and does not tell that it was `A` before. Where in doubt two keys count as different: that
//! leaves a row too many, which `reconcile` finds, and never removes one.

use crate::model::{Field, Layout, Part};

/// A warehouse's functions on text.
pub trait Folding {
    fn trimmed(&self, text: &str) -> String;

    fn lowered(&self, text: &str) -> String;

    fn unaccented(&self, text: &str) -> String;
}

/// The key's fields, each as `value` gives it, in a form that is equal for all spellings. `None` if it has only one.
pub fn folded_key(
    layout: &Layout,
    folding: &dyn Folding,
    value: impl Fn(usize, &Field) -> String,
) -> Option<Vec<String>> {
    let fields = layout.fields();
    let key = || layout.key_places(&fields).map(|at| (at, &fields[at]));
    let collation = |field: &Field| layout.columns[field.column].declared.collation();
    let has_spellings = key().any(|(_, field)| collation(field).is_some() || field.part == Part::Offset);
    let fold = |(at, field): (usize, &Field)| match collation(field) {
        Some(collation) => folded(folding, &value(at, field), collation),
        None => value(at, field),
    };
    let folded = key().filter(|(_, field)| field.part != Part::Offset).map(fold);
    (has_spellings && !layout.is_key_unenforced).then(|| folded.collect())
}

fn folded(folding: &dyn Folding, text: &str, collation: &str) -> String {
    let has = |part: &str| collation.split('_').any(|it| it == part);
    let mut text = folding.trimmed(text);
    if has("CI") {
        if has("Turkish") || has("Azeri") || has("CP1254") {
            text = format!("replace(replace({text}, 'I', 'ı'), 'İ', 'i')");
        }
        text = folding.lowered(&text);
    }
    // In other languages some letters with marks are letters of their own.
    let is_plain = collation.starts_with("Latin1_General") || collation.starts_with("SQL_Latin1_General_CP1_");
    if has("AI") && is_plain { folding.unaccented(&text) } else { text }
}
