//! Requests to ClickHouse, none of which waits for ever.

use std::time::Duration;

use arrow::{array::RecordBatch, buffer::Buffer, compute::cast, datatypes::SchemaRef, ipc::reader::StreamDecoder};
use clickhouse::{Client, error::Error as DriverError};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::native;
use crate::{
    config::{CONNECT_TIMEOUT, ClickHouseSettings},
    error::{Error, Kind, Result},
    model::redact,
    spool::{Batches, Sink},
};

/// Publishing a large table is one silent statement.
const PATIENCE: Duration = Duration::from_secs(3600);

/// Whatever the user's profile says: an insert is stored when it is answered, is never taken for a repeat, and is
/// seen by the next query, whichever replica gets that.
const SETTINGS: [(&str, &str); 8] = [
    ("select_sequential_consistency", "1"),
    ("async_insert", "0"),
    ("insert_deduplicate", "0"),
    ("max_query_size", "16777216"),
    ("output_format_json_quote_64bit_integers", "0"),
    ("output_format_arrow_compression_method", "none"),
    ("output_format_arrow_string_as_string", "0"),
    ("output_format_arrow_fixed_string_as_fixed_byte_array", "1"),
];

/// It must also have reached its shards and most replicas, which take one such insert at a time.
const CLUSTER_SETTINGS: [(&str, &str); 4] = [
    ("distributed_foreground_insert", "1"),
    ("insert_quorum", "auto"),
    ("insert_quorum_parallel", "0"),
    ("max_insert_threads", "1"),
];

/// Time-outs, too many queries or parts, short of memory, and trouble with replicas or Keeper.
const PASSING: [u32; 15] = [159, 202, 209, 210, 225, 241, 242, 252, 279, 285, 286, 289, 319, 394, 999];
/// A wrong login, a read-only one, and a full disk.
const FATAL: [u32; 6] = [164, 192, 193, 194, 243, 516];

/// Of unknown or existing columns, tables and databases, of what cannot be altered, and of rights.
const WITHOUT_VALUES: [u32; 13] = [8, 10, 15, 16, 44, 47, 48, 57, 60, 81, 497, 524, 701];

#[derive(Clone)]
pub struct Http {
    client: Client,
    address: String,
}

impl Http {
    pub fn new(settings: &ClickHouseSettings) -> Self {
        let mut client = Client::default().with_url(&settings.url).with_user(&settings.user);
        if let Some(password) = &settings.password {
            client = client.with_password(password.expose());
        }
        for (name, value) in SETTINGS.iter().chain(CLUSTER_SETTINGS.iter().filter(|_| settings.cluster.is_some())) {
            client.set_setting(*name, *value);
        }
        Self { client: client.with_product_info("wakeline", env!("CARGO_PKG_VERSION")), address: settings.to_string() }
    }

    async fn wait<T>(&self, patience: Duration, work: impl Future<Output = Result<T, DriverError>>) -> Result<T> {
        timeout(patience, work).await.unwrap_or(Err(DriverError::TimedOut)).map_err(|error| self.classify(&error))
    }

    fn classify(&self, error: &DriverError) -> Error {
        let text = match error {
            DriverError::BadResponse(text) => text.trim(),
            _ => {
                let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                let cause = causes.last().map_or(String::new(), ToString::to_string);
                return Error::passing(format!("target: cannot reach {}: {cause}", self.address))
                    .remedy("check the URL, the server's certificate and the firewall");
            }
        };
        let code = text.split_once("Code: ").and_then(|(_, rest)| rest.split('.').next()?.trim().parse().ok());
        let kind = match code {
            Some(code) if FATAL.contains(&code) => Kind::Failed,
            Some(code) if !PASSING.contains(&code) => Kind::Refused,
            // Without a code, the answer is a proxy's.
            _ => Kind::Passing,
        };
        // What follows can repeat the whole statement.
        let line: String = text.lines().next().unwrap_or("").chars().take(400).collect();
        let quotes_values = |code: &u32| kind == Kind::Refused && !WITHOUT_VALUES.contains(code);
        let shown = match (code.filter(quotes_values), line.split_once("DB::Exception: ")) {
            (Some(code), words) => format!("{} (code {code})", redact::before_values(words.map_or("", |it| it.1))),
            (None, _) => line,
        };
        Error::new(kind, format!("target: {shown}"))
    }

    pub async fn ping(&self) -> Result<()> {
        self.wait(CONNECT_TIMEOUT, self.client.query_raw("SELECT 1").execute()).await.map_err(Error::about_the_run)
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        tracing::trace!("{sql}");
        // An error after the first byte of the answer would come with the status of success.
        self.wait(PATIENCE, self.client.query_raw(sql).with_setting("wait_end_of_query", "1").execute()).await
    }

    pub async fn query<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let lines = self
            .wait(PATIENCE, async { self.client.query_raw(sql).fetch_bytes("JSONEachRow")?.collect().await })
            .await?;
        let rows = serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>();
        rows.map_err(|error| Error::failed(format!("target: unexpected answer: {error}")))
    }

    /// For rows that are in the request, as JSON.
    pub async fn insert_rows(&self, table: &str, rows: impl Iterator<Item = serde_json::Value>) -> Result<()> {
        let mut insert = self.client.insert_formatted_with(format!("INSERT INTO {table} FORMAT JSONEachRow"));
        let lines: String = rows.map(|row| format!("{row}\n")).collect();
        self.wait(PATIENCE, insert.send(lines.into())).await?;
        self.wait(PATIENCE, insert.end()).await
    }

    pub async fn insert(&self, table: &str, batches: Batches<'_>) -> Result<()> {
        let mut insert = self.client.insert_formatted_with(format!("INSERT INTO {table} FORMAT Native"));
        for batch in batches {
            self.wait(PATIENCE, insert.send(native::block(&batch?).into())).await?;
        }
        self.wait(PATIENCE, insert.end()).await
    }

    /// The query's columns are those of [`native::plain`].
    pub async fn stream(&self, sql: &str, schema: &SchemaRef, sink: Sink<'_>) -> Result<()> {
        let query = self.client.query_raw(sql).with_setting("max_block_size", "8192");
        let mut chunks = query.fetch_bytes("ArrowStream").map_err(|error| self.classify(&error))?;
        let mut decoder = StreamDecoder::new();
        while let Some(chunk) = self.wait(PATIENCE, chunks.next()).await? {
            let mut chunk = Buffer::from(chunk);
            while let Some(batch) = decoder.decode(&mut chunk)? {
                let arrays =
                    batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
                sink(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_, _>>()?)?)?;
            }
        }
        Ok(decoder.finish()?)
    }
}
