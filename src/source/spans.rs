//! The statements that read a span of a polled table, of its tracked changes or of its log.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use super::{
    Polling, Range, Reading, Span,
    ranges::{Order, Parameters, filter},
};
use crate::{
    error::{Error, Result},
    model::{
        Column, Log, Lsn, Place, RangeBound, SqlType, Via, bracket,
        change::{Operation, SHARED_KEY},
        render, utf16,
    },
    tds::{Parameter, wire},
};

const DELETE: u8 = Operation::Delete as u8;
const INSERT: u8 = Operation::Insert as u8;
const UPDATE: u8 = Operation::AfterUpdate as u8;

pub struct Spans<'a> {
    reading: &'a Reading,
    polling: &'a Polling,
}

impl<'a> Spans<'a> {
    pub fn of(reading: &'a Reading) -> Self {
        Self { reading, polling: reading.polled() }
    }

    fn column(&self, span: &Span) -> &'a Column {
        &self.polling.method.columns[span.column.unwrap_or(0)]
    }

    fn table(&self) -> String {
        let table = self.polling.method.log.as_ref().map_or(&self.reading.table, |log| &log.table);
        format!("{} AS t", table.bracketed())
    }

    /// Only timestamps can be shared by more rows than a page should have.
    pub fn order(&self, span: &Span) -> Order<'a> {
        let ties = self.polling.method.via.goes_by_time().then_some(self.reading);
        Order::by_cursor(self.table(), self.column(span), ties)
    }

    pub fn range(&self, span: &Span) -> Range {
        let order = self.order(span);
        let bound = |place: &Place| {
            let value = render::binary(&utf16::encode(&text(&self.column(span).declared, place.value)));
            RangeBound { order: order.name(), values: [vec![value], place.key.clone()].concat() }
        };
        Range { start: span.after.as_ref().map(bound), end: span.up_to.as_ref().map(bound), shared: span.shared }
    }

    /// From a row of [`Spans::top`] or [`Order::find_end`].
    pub fn place(&self, span: &Span, found: BTreeMap<String, String>) -> Result<Place> {
        let (column, mut values) = (self.column(span), found.into_values());
        let bytes = values.next().and_then(|value| hex::decode(value.trim_start_matches("0x")).ok());
        let mut text = Vec::new();
        utf16::decode(&bytes.unwrap_or_default(), utf16::Nul::Keep, &mut text);
        let value = str::from_utf8(&text).ok().and_then(|text| value(&column.declared, text));
        let value = value.ok_or_else(|| Error::refused(format!("a value of {} is no cursor", column.name)))?;
        Ok(Place { value, key: values.collect() })
    }

    pub fn top(&self, span: &Span, parameters: &mut Parameters) -> Result<String> {
        if self.polling.method.via != Via::ChangeTracking {
            return self.order(span).find_last(self.range(span).end.as_ref(), parameters);
        }
        let version = wire::utf16_bytes("c.SYS_CHANGE_VERSION", Some(20));
        Ok(format!("SELECT TOP (1) {version} AS k00 FROM {};", self.tracked_keys(span, parameters)))
    }

    /// True of the table's rows that are in none of the spans.
    pub fn outside(&self, spans: &[Span]) -> Result<String> {
        let mut pieces = Vec::new();
        for span in spans {
            pieces.extend(self.pieces(span, &mut Parameters::inline())?.iter().map(|piece| piece.join(" AND ")));
        }
        Ok(is_not(&pieces.join(" OR ")))
    }

    pub fn select(&self, span: &Span, page: u64) -> Result<(String, Vec<Parameter>)> {
        let mut parameters = Parameters::default();
        let mut order = || {
            let bytes = [Lsn::new(1), Lsn::new(page)].map(Lsn::to_bytes).concat();
            format!("CONVERT(varbinary(20), {})", parameters.push(Parameter::Bytes(bytes)))
        };
        let selects = match (self.polling.method.via, &self.polling.method.log) {
            (Via::Full, _) => return Order::of(self.reading).select(self.reading, &Range::default()),
            (Via::ChangeTracking, _) => self.tracked(&order(), &self.tracked_keys(span, &mut parameters)),
            (_, Some(log)) => self.pieces(span, &mut parameters)?.iter().map(|it| self.logged(log, it)).collect(),
            _ => {
                let order = order();
                self.pieces(span, &mut parameters)?.iter().flat_map(|piece| self.polled(&order, piece)).collect()
            }
        };
        let by_frame = |log: &Log| format!(" ORDER BY {}, t.{}", self.column(span).origin.sql("t"), bracket(&log.id));
        let order = self.polling.method.log.as_ref().map_or(String::new(), by_frame);
        Ok((format!("{}{order};", selects.join(" UNION ALL ")), parameters.values))
    }

    fn pieces(&self, span: &Span, parameters: &mut Parameters) -> Result<Vec<Vec<String>>> {
        let is_null = |column: &Column| format!("{} IS NULL", column.origin.sql("t"));
        match span.column {
            Some(_) => self.order(span).pieces(&self.range(span), parameters),
            None => Ok(vec![self.polling.method.columns.iter().map(is_null).collect()]),
        }
    }

    /// The list with NULL for all but the key, unless `condition` holds. What a filter keeps out must not travel.
    fn key_list(&self, alias: &str, condition: Option<&str>) -> String {
        let layout = &self.reading.layout;
        wire::altered_list(layout, alias, |column, value| match condition {
            _ if layout.key_columns().any(|key| key == column) => value,
            Some(condition) => format!("(CASE WHEN ({condition}) THEN {value} END)"),
            None => format!("CONVERT({}, NULL)", column.carried),
        })
    }

    /// A row that has left the filter comes as a delete.
    fn polled(&self, order: &str, piece: &[String]) -> Vec<String> {
        let select = |list: String, operation: u8, condition: Option<String>| {
            let conditions = [piece, condition.as_slice()].concat();
            format!("SELECT {list}, {order}, {operation} FROM {}{}", self.table(), filter(&conditions))
        };
        let wanted = self.reading.layout.filter.as_ref();
        let gone = wanted.map(|sql| {
            let mut condition = is_not(&sql.to_string());
            // The key need be unique only among the rows that the filter lets through.
            if self.reading.layout.is_key_unenforced {
                let same_key =
                    self.exact_key("u").into_iter().zip(self.exact_key("t")).map(|(a, b)| format!("{a} = {b}"));
                let conditions = Vec::from_iter(same_key.chain([format!("({sql})")]));
                condition += &format!(
                    " AND NOT EXISTS (SELECT 1 FROM {} AS u{})",
                    self.reading.table.bracketed(),
                    filter(&conditions)
                );
            }
            select(self.key_list("t", None), DELETE, Some(condition))
        });
        let shared = self.reading.layout.is_key_unenforced.then(|| self.shared_keys(order, piece));
        let list = wire::source_list(&self.reading.layout, "t");
        [select(list, INSERT, wanted.map(|sql| format!("({sql})")))].into_iter().chain(gone).chain(shared).collect()
    }

    /// Expressions that are all equal for two rows only if their keys are the same, byte for byte.
    fn exact_key(&self, alias: &str) -> Vec<String> {
        let parts = |column: &Column| match (&column.declared, column.origin.sql(alias)) {
            (SqlType::Text(text), value) => vec![wire::utf16_bytes(&value, text.length), value],
            (_, value) => vec![value],
        };
        self.reading.layout.key_columns().flat_map(parts).collect()
    }

    /// A row for each of the piece's keys that several rows have.
    fn shared_keys(&self, order: &str, piece: &[String]) -> String {
        let (layout, table) = (&self.reading.layout, self.table());
        let keys = Vec::from_iter(layout.key_columns().map(|column| column.origin.sql("t")));
        // Under other names, which the filter cannot mistake for the table's.
        let renamed = Vec::from_iter(keys.iter().enumerate().map(|(place, key)| format!("{key} AS _wl_key{place}")));
        let joined = Vec::from_iter(keys.iter().enumerate().map(|(place, key)| format!("{key} = k._wl_key{place}")));
        format!(
            "SELECT {}, {order}, {SHARED_KEY} FROM (SELECT {} FROM (SELECT DISTINCT {} FROM {table}{}) AS k \
             JOIN {table} ON {}{} GROUP BY {} HAVING COUNT(*) > 1) AS t",
            self.key_list("t", None),
            keys.join(", "),
            renamed.join(", "),
            filter(piece),
            joined.join(" AND "),
            filter(&Vec::from_iter(layout.filter.iter().map(|sql| format!("({sql})")))),
            self.exact_key("t").join(", "),
        )
    }

    fn tracked_keys(&self, span: &Span, parameters: &mut Parameters) -> String {
        let version = parameters.push(Parameter::Integer(span.after.as_ref().map_or(0, |place| place.value)));
        format!("CHANGETABLE(CHANGES {}, {version}) AS c", self.reading.table.bracketed())
    }

    /// The table says what has become of each key, whatever operation was tracked.
    fn tracked(&self, order: &str, keys: &str) -> Vec<String> {
        let layout = &self.reading.layout;
        let wanted: Vec<_> = layout.filter.iter().map(|sql| format!("({sql})")).collect();
        let (mut renamed, mut joined, mut is_same) = (Vec::new(), Vec::new(), wanted.clone());
        for (place, column) in layout.key_columns().enumerate() {
            let (tracked, own) = (column.origin.sql("c"), column.origin.sql("t"));
            // Under other names, which the filter cannot mistake for the table's.
            renamed.push(format!("{tracked} AS _wl_key{place}"));
            joined.push(format!("{own} = k._wl_key{place}"));
            is_same.push(format!("{own} = {tracked}"));
            if let SqlType::Text(text) = &column.declared {
                let [own, tracked] = [own, tracked].map(|value| wire::utf16_bytes(&value, text.length));
                is_same.push(format!("{own} = {tracked}"));
            }
        }
        let (table, list) = (self.table(), wire::source_list(layout, "t"));
        vec![
            format!(
                "SELECT {list}, {order}, {INSERT} FROM (SELECT {} FROM {keys}) AS k JOIN {table} ON {}{}",
                renamed.join(", "),
                joined.join(" AND "),
                filter(&wanted)
            ),
            format!(
                "SELECT {}, {order}, {DELETE} FROM {keys} WHERE NOT EXISTS (SELECT 1 FROM {table}{})",
                self.key_list("c", None),
                filter(&is_same)
            ),
        ]
    }

    fn logged(&self, log: &Log, piece: &[String]) -> String {
        let (layout, frame) = (&self.reading.layout, self.polling.method.columns[0].origin.sql("t"));
        let letter = format!("LEFT(CONVERT(nvarchar(20), t.{}), 1)", bracket(&log.operation));
        let (list, left_filter) = match &layout.filter {
            Some(sql) => {
                let sql = sql.to_string();
                (self.key_list("t", Some(&sql)), format!(" WHEN {} THEN {DELETE}", is_not(&sql)))
            }
            None => (wire::source_list(layout, "t"), String::new()),
        };
        format!(
            "SELECT {list}, CONVERT(varbinary(20), CONVERT(binary(10), ROW_NUMBER() OVER (ORDER BY {frame}, t.{})) \
             + CONVERT(binary(10), 0)), CASE{left_filter} WHEN {letter} IN (N'I', N'i') THEN {INSERT} \
             WHEN {letter} IN (N'U', N'u') THEN {UPDATE} WHEN {letter} IN (N'D', N'd') THEN {DELETE} ELSE 0 END \
             FROM {}{}",
            bracket(&log.id),
            self.table(),
            filter(piece)
        )
    }
}

/// Unlike NOT, also true where the condition is unknown.
fn is_not(condition: &str) -> String {
    format!("CASE WHEN ({condition}) THEN 1 ELSE 0 END = 0")
}

/// A place's value, as the column's type reads it.
fn text(sql_type: &SqlType, value: i64) -> String {
    match sql_type {
        SqlType::Binary { .. } => render::binary(&value.to_be_bytes()),
        SqlType::Date => render::moment(value, 0, None)[..10].to_owned(),
        SqlType::SmallDateTime | SqlType::DateTime => render::moment(value, 3, None),
        SqlType::DateTime2(_) => render::moment(value, 7, None),
        SqlType::DateTimeOffset(_) => render::moment(value, 7, Some(0)),
        _ => value.to_string(),
    }
}

fn value(sql_type: &SqlType, text: &str) -> Option<i64> {
    let time: NaiveDateTime = match sql_type {
        SqlType::Binary { .. } => return i64::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
        SqlType::Date => text.parse::<NaiveDate>().ok()?.into(),
        SqlType::SmallDateTime | SqlType::DateTime | SqlType::DateTime2(_) => text.parse().ok()?,
        SqlType::DateTimeOffset(_) => DateTime::parse_from_rfc3339(text).ok()?.naive_utc(),
        _ => return text.parse().ok(),
    };
    Some(crate::model::ticks::of(time))
}
