//! One table's messages, in Debezium's envelope.

use std::hash::Hasher;

use serde_json::{Value, json};

use super::{
    producer::{Failure, Message, Producer},
    topics,
    values::{self, Values, write_json},
};
use crate::{
    config::KafkaSettings,
    model::{Field, Layout, Lsn, TableName},
};

/// The header of an end-of-frame marker.
const FRAME: &str = "wakeline.frame";

/// Where and when a change was made.
#[derive(Clone, Copy)]
pub struct Origin {
    /// The commit's LSN and the change's, with CDC.
    pub lsns: Option<(Lsn, Lsn)>,
    pub micros: i64,
}

/// A row as JSON objects.
#[derive(Default)]
pub struct Image {
    pub key: Vec<u8>,
    pub row: Vec<u8>,
}

pub struct Envelope {
    pub topic: String,
    /// How many the keys are spread over, and how many the topic has.
    partitions: u16,
    all_partitions: u16,
    /// The places of fields, each with the text before its value.
    row: Vec<(usize, Vec<u8>)>,
    key: Vec<(usize, Vec<u8>)>,
    /// A key that no row has. A consumer that takes a marker for a delete removes nothing.
    no_key: Vec<u8>,
    /// What goes before a key and a value, where they have schemas.
    wrappers: Option<[Vec<u8>; 2]>,
    /// The end of `source`, but for the LSNs.
    source: Vec<u8>,
    now_millis: i64,
    buffers: [Vec<u8>; 2],
}

impl Envelope {
    pub fn new(
        settings: &KafkaSettings,
        database: &str,
        table: &TableName,
        layout: &Layout,
        all_partitions: usize,
    ) -> Self {
        let (topic, fields) = (topics::of_table(settings, &layout.target), layout.fields());
        let row: Vec<_> = values::shown(&fields).collect();
        let key: Vec<_> = layout.key_places(&fields).filter(|at| row.contains(at)).collect();
        let labelled = |places: &[usize]| {
            let label = |(count, &at): (usize, &usize)| {
                (at, format!("{}{}:", if count == 0 { "" } else { "," }, json!(fields[at].name)).into_bytes())
            };
            places.iter().enumerate().map(label).collect()
        };
        let source = json!({
            "version": env!("CARGO_PKG_VERSION"), "connector": "sqlserver", "name": settings.topic_prefix,
            "db": database, "schema": table.schema, "table": table.table,
        });
        let no_key = Value::Object(key.iter().map(|&at| (fields[at].name.clone(), Value::Null)).collect());
        Self {
            wrappers: settings.has_schemas.then(|| schemas(&topic, layout, &fields, &key, &row)),
            topic,
            partitions: settings.partitions,
            all_partitions: all_partitions.try_into().unwrap_or(u16::MAX),
            row: labelled(&row),
            key: labelled(&key),
            no_key: no_key.to_string().into_bytes(),
            source: source.to_string().trim_matches(['{', '}']).into(),
            now_millis: chrono::Utc::now().timestamp_millis(),
            buffers: Default::default(),
        }
    }

    /// `write` writes the value of the field at a place.
    pub fn render_with(&self, image: &mut Image, write: impl Fn(usize, &mut Vec<u8>)) {
        for (labels, out) in [(&self.key, &mut image.key), (&self.row, &mut image.row)] {
            out.clear();
            out.push(b'{');
            for (at, label) in labels {
                out.extend_from_slice(label);
                write(*at, out);
            }
            out.push(b'}');
        }
    }

    pub fn render(&self, image: &mut Image, values: &Values<'_>, row: usize) {
        self.render_with(image, |at, out| values.write(at, row, out));
    }

    /// A delete is followed by a tombstone, so that compaction can drop its key.
    pub fn send(
        &mut self,
        producer: &mut Producer,
        operation: u8,
        images: [Option<&Image>; 2],
        origin: Origin,
    ) -> Result<(), Failure> {
        let value = &mut self.buffers[1];
        value.clear();
        value.extend(self.wrappers.iter().flat_map(|[_, value]| value));
        for (label, image) in [&br#"{"before":"#[..], br#","after":"#].into_iter().zip(images) {
            value.extend_from_slice(label);
            value.extend_from_slice(image.map_or(b"null", |image| &image.row));
        }
        value.extend_from_slice(br#","source":{"#);
        value.extend_from_slice(&self.source);
        value.extend_from_slice(if operation == b'r' {
            br#","snapshot":"true","ts_ms":"#
        } else {
            br#","snapshot":"false","ts_ms":"#
        });
        write_json(&origin.micros.div_euclid(1000), value);
        for (label, lsn) in origin
            .lsns
            .into_iter()
            .flat_map(|(commit, change)| [(br#","commit_lsn":""#, commit), (br#","change_lsn":""#, change)])
        {
            let mut digits = [0; 2 * Lsn::BYTES];
            hex::encode_to_slice(lsn.to_bytes(), &mut digits).expect("two digits a byte");
            [&label[..], &digits[..8], b":", &digits[8..16], b":", &digits[16..], b"\""]
                .iter()
                .for_each(|part| value.extend_from_slice(part));
        }
        value.extend_from_slice(br#"},"transaction":null,"op":""#);
        value.extend_from_slice(&[operation, b'"']);
        value.extend_from_slice(br#","ts_ms":"#);
        write_json(&self.now_millis, value);
        value.extend_from_slice(if self.wrappers.is_some() { b"}}" } else { b"}" });
        let key = images[1].or(images[0]).map(|image| &image.key[..]);
        self.deliver(producer, key, true, None)?;
        if operation == b'd' { self.deliver(producer, key, false, None) } else { Ok(()) }
    }

    /// A marker is a tombstone with a header, and every consumer of Debezium's messages knows tombstones.
    pub fn end_frame(&mut self, producer: &mut Producer, frame: &Value) -> Result<(), Failure> {
        self.deliver(producer, None, false, Some((FRAME, frame.to_string().as_bytes())))
    }

    /// A message that is about no row goes to every partition.
    fn deliver(
        &mut self,
        producer: &mut Producer,
        key: Option<&[u8]>,
        has_value: bool,
        header: Option<(&str, &[u8])>,
    ) -> Result<(), Failure> {
        let [wrapped, value] = &mut self.buffers;
        let mut sent_key = key.unwrap_or(&self.no_key);
        // The same JSON in other bytes, or compaction would let the next marker replace a truncate event.
        let truncates_key;
        if key.is_none() && has_value {
            truncates_key = [sent_key, b" "].concat();
            sent_key = &truncates_key;
        }
        if let Some([wrapper, _]) = &self.wrappers {
            wrapped.clear();
            [wrapper, sent_key, b"}"].iter().for_each(|part| wrapped.extend_from_slice(part));
            sent_key = wrapped;
        }
        let first = key.map_or(0, |key| partition(key, self.partitions));
        let (key, count) =
            ((!self.key.is_empty()).then_some(sent_key), if key.is_some() { 1 } else { self.all_partitions });
        let message = Message { topic: &self.topic, partition: 0, key, value: has_value.then_some(value), header };
        (first..first + count)
            .try_for_each(|partition| producer.send(Message { partition: partition.into(), ..message }))
    }
}

/// Every version of Wakeline must answer alike, or a key's messages would overtake each other.
fn partition(key: &[u8], count: u16) -> u16 {
    if count == 1 {
        return 0;
    }
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(key);
    ((hasher.finish() >> 16) % u64::from(count)) as u16
}

fn schemas(topic: &str, layout: &Layout, fields: &[Field], key: &[usize], row: &[usize]) -> [Vec<u8>; 2] {
    let of = |places: &[usize]| places.iter().map(|&at| values::schema(layout, &fields[at])).collect::<Vec<_>>();
    let plain = |kind, field| json!({ "type": kind, "optional": true, "field": field });
    let part = |name: &str, field, fields: Vec<Value>| json!({ "type": "struct", "fields": fields, "optional": true, "name": name, "field": field });
    let image = |field| part(&format!("{topic}.Value"), field, of(row));
    let texts = ["version", "connector", "name", "db", "schema", "table", "snapshot", "commit_lsn", "change_lsn"];
    let source = texts.map(|field| plain("string", field)).into_iter().chain([plain("int64", "ts_ms")]).collect();
    let envelope = vec![
        image("before"),
        image("after"),
        part("io.debezium.connector.sqlserver.Source", "source", source),
        part("event.block", "transaction", vec![plain("string", "id")]),
        plain("string", "op"),
        plain("int64", "ts_ms"),
    ];
    [("Key", of(key)), ("Envelope", envelope)].map(|(name, fields)| {
        let schema =
            json!({ "type": "struct", "fields": fields, "optional": false, "name": format!("{topic}.{name}") });
        format!(r#"{{"schema":{schema},"payload":"#).into_bytes()
    })
}
