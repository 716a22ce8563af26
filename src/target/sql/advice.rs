//! What `check` says of a warehouse's way with text keys.

use std::sync::Arc;

use crate::{error::Error, model::Layout};

/// A caution about the tables with a text key whose collation `joins_otherwise` in the warehouse.
pub fn text_keys(
    layouts: &[Arc<Layout>],
    joins_otherwise: impl Fn(&str) -> bool,
    how: &str,
    remedy: &str,
) -> Option<Error> {
    let is_affected =
        |layout: &&Arc<Layout>| layout.key_columns().filter_map(|it| it.carried.collation()).any(&joins_otherwise);
    let mut tables = layouts.iter().filter(is_affected);
    let first = &tables.next()?.target;
    let others =
        Some(tables.count()).filter(|&count| count > 0).map_or(String::new(), |count| format!(" and {count} more"));
    Some(Error::refused(format!("the text keys of {first}{others} will join differently: {how}")).remedy(remedy))
}

/// For a warehouse that compares text exactly.
pub fn exact_text_keys(layouts: &[Arc<Layout>]) -> Option<Error> {
    let how = "here letter case, accents and trailing spaces all count, which in the source they may not";
    text_keys(layouts, |_| true, how, "where a foreign key can differ from its key in those, join on lower(rtrim(...))")
}
