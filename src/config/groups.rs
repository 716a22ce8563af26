//! Groups of tables, and which runner has which.

use std::{collections::BTreeSet, fmt, str::FromStr};

use super::Policy;
use crate::model::{TableName, digest};

/// The group of the tables that the config gives none, unless there are shards.
const DEFAULT_GROUP: &str = "";

/// One of `count` runners, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.map(|(index, count)| Self { index, count }).filter(|shard| shard.index < shard.count);
        shard.ok_or("write I/N, where I counts from 0: the three of three are 0/3, 1/3 and 2/3")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-of-{}", self.index, self.count)
    }
}

/// A run's hold on a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    pub group: String,
    pub is_shared: bool,
}

impl Policy {
    pub fn group_of(&self, table: &TableName, case_sensitive: bool) -> String {
        let named = self.rules.find(table, case_sensitive).and_then(|rule| rule.group.clone());
        named.unwrap_or_else(|| self.shard.map_or(DEFAULT_GROUP.into(), |_| table.to_string()))
    }

    /// Whether the table is this runner's. Every version of Wakeline must answer alike.
    pub fn owns(&self, table: &TableName, case_sensitive: bool) -> bool {
        self.shard.is_none_or(|Shard { index, count }| {
            let hash = u64::from_str_radix(&digest(&[&self.group_of(table, case_sensitive)]), 16);
            hash.is_ok_and(|hash| hash % count == index)
        })
    }

    /// All groups that there can be without shards.
    pub fn all_groups(&self) -> BTreeSet<String> {
        self.rules.selecting().map(|rule| rule.group.clone().unwrap_or(DEFAULT_GROUP.into())).collect()
    }

    /// In the one order that everybody takes them in. Shards share the lock that a run without shards takes alone.
    pub fn locks(&self, groups: &BTreeSet<String>) -> Vec<Lock> {
        let shared = self.shard.map(|_| Lock { group: DEFAULT_GROUP.into(), is_shared: true });
        shared.into_iter().chain(groups.iter().map(|group| Lock { group: group.clone(), is_shared: false })).collect()
    }
}
