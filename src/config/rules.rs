//! The `[[table]]` entries: which tables are kept, and how.

use serde::Deserialize;

use crate::{
    error::{Error, Result},
    model::{NamePattern, TableName},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[table]] entry, with two brackets")]
pub struct TableRule {
    pub name: NamePattern,
    #[serde(default)]
    pub skip: bool,
    pub key: Option<Vec<String>>,
    #[serde(default)]
    pub exclude: Vec<String>,
}

impl TableRule {
    pub fn new(name: NamePattern) -> Self {
        Self { name, skip: false, key: None, exclude: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub struct Rules(Vec<TableRule>);

impl Default for Rules {
    fn default() -> Self {
        Self(vec![TableRule::new("*".parse().expect("a valid pattern"))])
    }
}

impl Rules {
    pub fn new(mut entries: Vec<TableRule>) -> Result<Self> {
        for (index, entry) in entries.iter().enumerate() {
            if entries[..index].iter().any(|earlier| earlier.name == entry.name) {
                return Err(
                    Error::usage(format!("{} has two [[table]] entries", entry.name)).remedy("join them in one")
                );
            }
            if entry.key.as_ref().is_some_and(Vec::is_empty) {
                return Err(Error::usage(format!("the `key` of {} is empty", entry.name)).remedy("name its columns"));
            }
        }
        if entries.iter().all(|entry| entry.skip) {
            entries.splice(..0, Self::default().0);
        }
        Ok(Self(entries))
    }

    /// The most specific entry that matches, unless it skips the table.
    pub fn find(&self, name: &TableName, case_sensitive: bool) -> Option<&TableRule> {
        let matching = self.0.iter().filter(|entry| entry.name.matches(name, case_sensitive));
        matching.max_by_key(|entry| entry.name.specificity()).filter(|entry| !entry.skip)
    }

    pub fn selecting(&self) -> impl Iterator<Item = &TableRule> {
        self.0.iter().filter(|entry| !entry.skip)
    }
}
