//! What operators ask of the source, beside its rows.

use chrono::Utc;
use serde::Deserialize;

use super::SqlServerSource;
use crate::{
    error::{Error, Result},
    model::{Health, Lsn, Survey, literal},
    tds::shown_message,
};

#[derive(Deserialize)]
struct Job {
    job_type: String,
    retention: Option<i64>,
}

#[derive(Deserialize)]
struct User {
    name: String,
}

impl SqlServerSource {
    pub async fn health(&self) -> Result<Health> {
        let mut results = self.query(include_str!("../../sql/health.sql"), &[]).await.map_err(Error::about_the_run)?;
        let (health, jobs): (Health, Vec<Job>) = (results.row()?, results.all_rows()?);
        let retention_minutes = jobs.into_iter().find(|job| job.job_type == "cleanup").and_then(|job| job.retention);
        let number = health.capture_error_number.unwrap_or(0);
        let capture_error =
            health.capture_error.as_ref().map(|text| format!("{} (error {number})", shown_message(number, text)));
        Ok(Health { seen: Utc::now(), retention_minutes, capture_error, ..health })
    }

    /// The cheapest way to learn whether there is anything new.
    pub async fn head(&self) -> Result<Option<Lsn>> {
        let sql = "IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1) \
                   SELECT sys.fn_cdc_get_max_lsn();";
        Ok(self.query(sql, &[]).await?.all_rows()?.pop().flatten())
    }

    /// A survey of all tables, with CDC or without.
    pub async fn survey_everything(&self) -> Result<Survey> {
        let mut catalog = self.catalog.lock().await.of_every_table();
        let survey = catalog.survey(self.pool.lease().await?.connection().await?, &[], &[]).await;
        survey.map_err(Error::about_the_run)
    }

    /// The name that a login has in the database. Azure SQL Database cannot be asked.
    pub async fn user_of(&self, login: &str) -> Result<Option<String>> {
        let sql = format!("SELECT name FROM sys.database_principals WHERE sid = SUSER_SID({});", literal(login));
        Ok(self.query(&sql, &[]).await?.rows::<User>()?.pop().map(|user| user.name))
    }

    pub async fn run_script(&self, script: &str) -> Result<()> {
        self.query(script, &[]).await.map(drop)
    }
}
