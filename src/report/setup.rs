//! The results of `init` and `check`.

use serde::Serialize;

use super::table::table;
use crate::{
    model::{
        Via,
        render::{bytes, count},
    },
    setup::{
        Candidate,
        check::{Grade, Item},
    },
};

pub fn checklist(items: &[Item]) -> String {
    let line = |item: &Item| {
        let grade = match item.status {
            Grade::Ok => "ok",
            Grade::Unknown => "unknown",
            Grade::Warning => "warning",
            Grade::Failed => "FAILED",
        };
        let remedy = item.remedy.as_ref().map_or(String::new(), |remedy| format!("{:9}remedy: {remedy}\n", ""));
        format!("{grade:<9}{}: {}\n{remedy}", item.subject, item.message)
    };
    items.iter().map(line).collect()
}

#[derive(Serialize)]
pub struct Listed {
    table: String,
    key: Vec<String>,
    rows: u64,
    bytes: u64,
    cdc: bool,
    via: Via,
    why: Option<String>,
    /// Why it cannot be followed.
    problem: Option<String>,
}

impl Listed {
    pub fn new(Candidate { name, table, via, reading }: &Candidate<'_>, why: Option<String>) -> Self {
        Self {
            table: name.to_string(),
            key: reading.iter().flat_map(|it| it.layout.key_columns()).map(|column| column.name.clone()).collect(),
            rows: table.rows(),
            bytes: table.bytes,
            cdc: table.tracked,
            via: *via,
            why,
            problem: reading.as_ref().err().map(|error| error.message.clone()),
        }
    }
}

pub fn tables(tables: &[Listed]) -> String {
    let row = |it: &Listed| {
        let key = if it.key.is_empty() { "-".into() } else { it.key.join(", ") };
        let via = if it.problem.is_some() { "-".into() } else { it.via.to_string() };
        let cdc = if it.cdc { "on" } else { "off" }.into();
        vec![it.table.clone(), key, count(it.rows), bytes(it.bytes), cdc, via, it.why.clone().unwrap_or_default()]
    };
    let problems = tables.iter().filter_map(|it| Some(format!("{} is left out: {}\n", it.table, it.problem.as_ref()?)));
    table(&["TABLE", "KEY", ">ROWS", ">SIZE", "CDC", "VIA", "WHY"], tables.iter().map(row))
        + &problems.collect::<String>()
}
