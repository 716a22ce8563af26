//! Names, and the statements that make tables on one server or on a cluster.

use crate::model::TableName;

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

pub fn table(name: &TableName) -> String {
    format!("{}.{}", quote(&name.schema), quote(&name.table))
}

/// Where tables are made.
#[derive(Clone)]
pub struct Site {
    pub cluster: Option<String>,
}

impl Site {
    /// What follows a name in a statement that every server must run.
    pub fn everywhere(&self) -> String {
        self.cluster.as_ref().map_or(String::new(), |name| format!(" ON CLUSTER {}", quote(name)))
    }

    pub fn create_database(&self, name: &str) -> String {
        format!("CREATE DATABASE IF NOT EXISTS {}{}", quote(name), self.everywhere())
    }

    pub fn drop_table(&self, name: &TableName) -> String {
        format!("DROP TABLE IF EXISTS {}{} SYNC", table(name), self.everywhere())
    }

    /// A table that keeps each key's row with the highest `version`, and that every server has whole.
    pub fn create_whole(&self, name: &TableName, columns: &str, version: &str, rest: &str) -> String {
        self.create_replacing(name, columns, "'/clickhouse/tables/wakeline/{uuid}', '{shard}-{replica}'", version, rest)
    }

    /// Likewise, but spread over the shards by its key.
    pub fn create_spread(&self, name: &TableName, columns: &str, version: &str, key: &str) -> Vec<String> {
        let (part, keeper) = (self.parts(name).swap_remove(0), "'/clickhouse/tables/{uuid}/{shard}', '{replica}'");
        let create = self.create_replacing(&part, columns, keeper, version, &format!("ORDER BY ({key})"));
        let front = self.cluster.as_ref().map(|cluster| {
            let [cluster, database, local] = [cluster, &part.schema, &part.table].map(|name| literal(name));
            format!(
                "CREATE TABLE IF NOT EXISTS {}{} ({columns}) ENGINE = Distributed({cluster}, {database}, {local}, cityHash64({key}))",
                table(name),
                self.everywhere()
            )
        });
        [create].into_iter().chain(front).collect()
    }

    /// The tables that a spread one is made of. The one that is queried comes last.
    pub fn parts(&self, name: &TableName) -> Vec<TableName> {
        let local = self.cluster.as_ref().map(|_| TableName::new(&name.schema, format!("{}_local", name.table)));
        local.into_iter().chain([name.clone()]).collect()
    }

    fn create_replacing(&self, name: &TableName, columns: &str, keeper: &str, version: &str, rest: &str) -> String {
        let engine = match self.cluster {
            Some(_) => format!("ReplicatedReplacingMergeTree({keeper}, {version})"),
            None => format!("ReplacingMergeTree({version})"),
        };
        format!("CREATE TABLE IF NOT EXISTS {}{} ({columns}) ENGINE = {engine} {rest}", table(name), self.everywhere())
    }
}
