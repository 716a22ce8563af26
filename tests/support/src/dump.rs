//! A whole warehouse as one file: DuckDB's own, a script of one statement to a line, or a message to a line.

use std::{collections::BTreeSet, fs};

use rdkafka::{
    Message,
    message::{Header, Headers, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::{Value, json};

use crate::{ClickHouse, Client, Kafka, Postgres, Warehouse, kafka::PATIENCE};

impl Warehouse {
    pub fn dump(&self) -> Vec<u8> {
        let lines = match self {
            Self::DuckDb(path) => {
                // Folds in the log that a killed run has left.
                duckdb::Connection::open(path).unwrap().execute_batch("CHECKPOINT").unwrap();
                return fs::read(path).unwrap();
            }
            Self::Postgres(postgres) => dump_postgres(postgres),
            Self::SqlServer { client, .. } => dump_sql_server(client),
            Self::ClickHouse(server) => dump_clickhouse(server),
            Self::Kafka(kafka) => dump_kafka(kafka),
        };
        (lines.join("\n") + "\n").into_bytes()
    }

    /// Into a warehouse that is empty.
    pub fn restore(&self, dump: &[u8]) {
        let lines = || str::from_utf8(dump).unwrap().lines();
        match self {
            Self::DuckDb(path) => fs::write(path, dump).unwrap(),
            Self::Kafka(kafka) => restore_kafka(kafka, lines().map(|line| serde_json::from_str(line).unwrap())),
            Self::Postgres(postgres) => lines().for_each(|sql| drop(postgres.try_execute(sql).expect(sql))),
            Self::SqlServer { .. } | Self::ClickHouse(_) => lines().for_each(|sql| self.execute(sql)),
        }
    }
}

fn dump_postgres(postgres: &Postgres) -> Vec<String> {
    let output = postgres.client_program("pg_dump").args(["--inserts", "--no-owner"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let is_of_the_session =
        |line: &str| ["--", "\\", "SET ", "SELECT pg_catalog"].iter().any(|it| line.starts_with(it));
    let script = String::from_utf8(output.stdout).unwrap();
    let lines = script.lines().filter(|line| !line.is_empty() && !is_of_the_session(line));
    let joined: String =
        lines.map(|line| line.trim().to_owned() + if line.ends_with(';') { "\n" } else { " " }).collect();
    joined.lines().map(String::from).collect()
}

fn dump_sql_server(client: &Client) -> Vec<String> {
    let fields = |sql: &str| {
        Vec::from_iter(client.execute(sql).iter().map(|row| Vec::from_iter(row.split('|').map(String::from))))
    };
    let tables = fields("SELECT SCHEMA_NAME(schema_id), name, object_id FROM sys.tables");
    let schemas: BTreeSet<_> = tables.iter().map(|table| &table[0]).filter(|schema| *schema != "dbo").collect();
    let mut script = Vec::from_iter(schemas.iter().map(|schema| format!("CREATE SCHEMA [{schema}]")));
    for table in &tables {
        let ([schema, name, id], mut definitions, mut literals) = (table.as_array().unwrap(), Vec::new(), Vec::new());
        for column in fields(&format!(
            "SELECT 1000 + column_id, name, TYPE_NAME(system_type_id), max_length, [precision], scale, collation_name, \
             is_nullable FROM sys.columns WHERE object_id = {id}"
        )) {
            let [_, name, base, bytes, precision, scale, collation, is_nullable] = column.as_array().unwrap();
            let size = match base.as_str() {
                _ if bytes == "-1" => "(max)".into(),
                "nvarchar" | "nchar" => format!("({})", bytes.parse::<u16>().unwrap() / 2),
                "varchar" | "char" | "varbinary" | "binary" => format!("({bytes})"),
                "decimal" | "numeric" => format!("({precision}, {scale})"),
                "time" | "datetime2" | "datetimeoffset" => format!("({scale})"),
                _ => String::new(),
            };
            let collate = if collation == "NULL" { String::new() } else { format!(" COLLATE {collation}") };
            let nullability = if is_nullable == "true" { "NULL" } else { "NOT NULL" };
            definitions.push(format!("[{name}] {base}{size}{collate} {nullability}"));
            let text = |style| format!("CONVERT(nvarchar(max), [{name}], {style}) COLLATE DATABASE_DEFAULT");
            let literal = match base.as_str() {
                "varbinary" | "binary" => text(1),
                _ => format!("N'N''' + REPLACE({}, N'''', N'''''') + N''''", text(126)),
            };
            literals.push(format!("COALESCE({literal}, N'NULL')"));
        }
        let key = fields(&format!(
            "SELECT k.key_ordinal, COL_NAME(k.object_id, k.column_id) FROM sys.indexes AS i JOIN sys.index_columns AS k \
             ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE i.object_id = {id} AND i.is_primary_key = 1"
        ));
        let key = key.iter().map(|column| format!("[{}]", column[1])).reduce(|list, next| format!("{list}, {next}"));
        definitions.extend(key.map(|key| format!("PRIMARY KEY ({key})")));
        let table = format!("[{schema}].[{name}]");
        script.push(format!("CREATE TABLE {table} ({})", definitions.join(", ")));
        let rows = client.execute(&format!("SELECT {} FROM {table}", literals.join(" + N', ' + ")));
        script.extend(rows.iter().map(|row| format!("INSERT {table} VALUES ({row})")));
        for property in fields(&format!(
            "SELECT name, CONVERT(nvarchar(4000), value) FROM sys.extended_properties WHERE major_id = {id} AND minor_id = 0"
        )) {
            let [property, value] = property.as_array().unwrap();
            script.push(format!(
                "EXEC sys.sp_addextendedproperty N'{property}', N'{value}', N'SCHEMA', N'{schema}', N'TABLE', N'{name}'"
            ));
        }
    }
    script
}

fn dump_clickhouse(server: &ClickHouse) -> Vec<String> {
    let ours = "FROM system.tables WHERE lower(database) NOT IN ('default', 'system', 'information_schema')";
    let rows = |sql: &str| server.try_execute(sql).unwrap();
    let mut script = rows(&format!("SELECT DISTINCT 'CREATE DATABASE ' || database {ours}"));
    script.extend(rows(&format!("SELECT create_table_query {ours} AND engine != 'View'")));
    for table in rows(&format!("SELECT database || '.' || name {ours} AND engine != 'View'")) {
        let values = rows(&format!("SELECT formatRowNoNewline('Values', *) FROM {table}"));
        script.extend((!values.is_empty()).then(|| format!("INSERT INTO {table} VALUES {}", values.join(", "))));
    }
    [script, rows(&format!("SELECT create_table_query {ours} AND engine = 'View'"))].concat()
}

fn dump_kafka(kafka: &Kafka) -> Vec<String> {
    let (text, mut messages) = (|bytes: &[u8]| str::from_utf8(bytes).unwrap().to_owned(), Vec::new());
    kafka.read_raw(
        "read_committed",
        |_| true,
        |message| {
            let header = message.headers().and_then(|all| all.iter().next()).map(|it| (it.key, it.value.map(text)));
            let (key, value) = (message.key().map(text), message.payload().map(text));
            messages.push(json!({ "topic": message.topic(), "key": key, "value": value, "header": header }));
        },
    );
    messages.sort_by_key(|message| message["topic"].to_string());
    messages.iter().map(Value::to_string).collect()
}

/// Each topic gets one partition, and is compacted.
fn restore_kafka(kafka: &Kafka, messages: impl Iterator<Item = Value>) {
    let (producer, mut topics): (BaseProducer, _) = (kafka.client().create().unwrap(), BTreeSet::new());
    for message in messages {
        let topic = message["topic"].as_str().unwrap();
        if topics.insert(topic.to_owned()) {
            kafka.create_topic(topic, ("cleanup.policy", "compact"));
        }
        let header = message["header"][0].as_str().map(|key| Header { key, value: message["header"][1].as_str() });
        let (key, payload) = (message["key"].as_str(), message["value"].as_str());
        let headers = header.map(|header| OwnedHeaders::new().insert(header));
        producer.send(BaseRecord { key, payload, headers, ..BaseRecord::to(topic) }).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}
