//! What `check` asks of the server.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    ClickHouse,
    ddl::{literal, quote},
};
use crate::{
    error::{Error, Kind, Result},
    model::Layout,
    target::{Advice, STATE_SCHEMA},
};

const RIGHTS: &str = "SELECT, INSERT, ALTER TABLE, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW";

impl ClickHouse {
    pub(super) async fn check_rights(&self, layouts: &[Arc<Layout>], advice: &mut Advice) -> Result<()> {
        let databases: BTreeSet<_> = layouts.iter().map(|it| &*it.target.schema).chain([STATE_SCHEMA]).collect();
        for database in databases {
            let grant = format!("GRANT {RIGHTS} ON {}.*", quote(database));
            match self.http.query::<Value>(&format!("CHECK {grant}")).await {
                Ok(answer) if answer.iter().any(|row| row["result"] == 1) => {}
                Ok(_) => advice.obstacles.push(
                    Error::refused(format!("the user lacks rights in the database {database}"))
                        .remedy(format!("{grant} TO the user")),
                ),
                // Older servers do not have the statement.
                Err(error) if error.kind == Kind::Refused => advice.are_rights_unknown = true,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) async fn check_cluster(&self) -> Result<Option<Error>> {
        let Some(name) = &self.site.cluster else { return Ok(None) };
        let servers = format!("SELECT 1 FROM system.clusters WHERE cluster = {}", literal(name));
        if self.http.query::<Value>(&servers).await?.is_empty() {
            return Ok(Some(Error::refused(format!("it has no cluster {name}")).remedy("system.clusters lists them")));
        }
        let written_twice = format!("{servers} AND replica_num > 1 AND internal_replication = 0");
        Ok(self.http.query::<Value>(&written_twice).await?.pop().map(|_| {
            Error::refused(format!("the cluster {name} would write each replica twice"))
                .remedy("set internal_replication to true for its shards")
        }))
    }
}
