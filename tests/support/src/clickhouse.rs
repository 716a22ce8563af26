//! The ClickHouse that `WAKELINE_TEST_CLICKHOUSE` names, or else chdb's engine, of the caller's own.

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::Value;

use crate::{helper::Helper, server::PASSWORD, wait_until};

/// The databases have fixed names, so tests take turns at a real server.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct ClickHouse {
    pub url: String,
    password: String,
    own: Option<Helper>,
}

impl ClickHouse {
    /// The variable is like `http://default:password@127.0.0.1:8123`. All of that server's databases are dropped.
    pub fn start() -> Self {
        let Ok(url) = env::var("WAKELINE_TEST_CLICKHOUSE") else { return Self::own(None) };
        wait_until("ClickHouse is free", || !IS_TAKEN.swap(true, SeqCst));
        let (password, address) = url.strip_prefix("http://default:").and_then(|rest| rest.split_once('@')).unwrap();
        let real = Self { url: format!("http://{address}"), password: password.into(), own: None };
        let others =
            "SELECT name FROM system.databases WHERE lower(name) NOT IN ('default', 'system', 'information_schema')";
        for name in real.try_execute(others).unwrap() {
            real.try_execute(&format!("DROP DATABASE `{name}` SYNC")).unwrap();
        }
        real
    }

    /// Its user has these `rights`, or all.
    pub fn own(rights: Option<&str>) -> Self {
        let arguments = [&[PASSWORD], rights.as_slice()].concat();
        let helper = Helper::start("clickhouse_http.py", tempfile::tempdir().unwrap(), &arguments);
        Self { url: format!("http://127.0.0.1:{}", helper.port), password: PASSWORD.into(), own: Some(helper) }
    }

    pub fn section(&self) -> String {
        format!(
            "[target]\nkind = 'clickhouse'\nconnection = '{}'\n",
            self.url.replace("//", &format!("//default:{}@", self.password))
        )
    }

    pub fn try_execute(&self, sql: &str) -> Result<Vec<String>, String> {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let decimals = "output_format_json_quote_decimals=1&output_format_decimal_trailing_zeros=1";
        let url = format!("{}?default_format=JSONCompactEachRow&{decimals}", self.url);
        let mut answer = agent
            .post(url)
            .header("X-ClickHouse-User", "default")
            .header("X-ClickHouse-Key", &self.password)
            .send(sql)
            .unwrap();
        let text = answer.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap();
        if !answer.status().is_success() {
            return Err(text);
        }
        let row =
            |line| serde_json::from_str::<Vec<Value>>(line).unwrap().iter().map(shown).collect::<Vec<_>>().join("|");
        let mut rows: Vec<_> = text.lines().map(row).collect();
        rows.sort();
        Ok(rows)
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        if self.own.is_none() {
            IS_TAKEN.store(false, SeqCst);
        }
    }
}

pub(crate) fn shown(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
