//! What operators ask of the source, beside its rows.

use chrono::Utc;
use serde::Deserialize;

use super::{SqlServerSource, catalog::Catalog};
use crate::{
    error::{Error, Result},
    model::{Health, Lsn, Survey},
};

#[derive(Deserialize)]
struct Job {
    job_type: String,
    retention: Option<i64>,
}

impl SqlServerSource {
    pub async fn health(&self) -> Result<Health> {
        let mut results = self.query(include_str!("../../sql/health.sql"), &[]).await.map_err(Error::about_the_run)?;
        let (health, jobs): (Health, Vec<Job>) = (results.row()?, results.all_rows()?);
        let retention_minutes = jobs.into_iter().find(|job| job.job_type == "cleanup").and_then(|job| job.retention);
        Ok(Health { seen: Utc::now(), retention_minutes, ..health })
    }

    /// The cheapest way to learn whether there is anything new.
    pub async fn head(&self) -> Result<Option<Lsn>> {
        self.query("SELECT sys.fn_cdc_get_max_lsn();", &[]).await?.row()
    }

    /// A survey of all tables, with CDC or without, and whether the database allows snapshots.
    pub async fn survey_everything(&self) -> Result<(Survey, bool)> {
        let mut catalog = Catalog::of_every_table();
        let survey = catalog.survey(self.pool.lease().await?.connection().await?, &[], &[]).await;
        Ok((survey.map_err(Error::about_the_run)?, catalog.allows_snapshots))
    }

    pub async fn run_script(&self, script: &str) -> Result<()> {
        self.query(script, &[]).await.map(drop)
    }
}
