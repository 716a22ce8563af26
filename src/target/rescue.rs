//! The names of the tables in which rows are saved before they are removed or overwritten.

use super::STATE_SCHEMA;
use crate::model::{TableName, digest};

fn stem(table: &TableName, bytes: usize) -> String {
    let mut stem = format!("{}_{}", table.schema, table.table).to_lowercase();
    stem.truncate(stem.ceil_char_boundary(bytes.min(stem.len())));
    stem
}

/// A date and a number follow. The whole is within PostgreSQL's limit, and the digest tells long names apart.
pub fn prefix(table: &TableName) -> String {
    format!("rescued_{}_{}_", stem(table, 20), &digest(&[&table.claim_key()])[..8])
}

/// Whether `saved` has rows of `table`. Format 1 had a longer stem, and no digest.
pub fn is_of(saved: &TableName, table: &TableName) -> bool {
    let is_date_and_number = |rest: &str| {
        rest.split_once('_').is_some_and(|(date, number)| date.len() == 8 && number.parse::<u64>().is_ok())
    };
    let prefixes = [prefix(table), format!("rescued_{}_", stem(table, 28))];
    saved.schema == STATE_SCHEMA
        && prefixes.iter().filter_map(|it| saved.table.strip_prefix(it)).any(is_date_and_number)
}
