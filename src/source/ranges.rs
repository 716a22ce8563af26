//! Cutting a table into ranges of its key, or of a cursor.
//!
//! The source finds each bound by counting rows along the index, so skew does not matter, and makes every comparison
//! itself, in the column's own type and collation. A range of a composite key is read as a few pieces that each fix
//! a prefix and bound one column, because only those are sure to be index seeks.

use super::{Range, Reading, spans::Spans};
use crate::{
    error::{Error, Result},
    model::{Column, RangeBound, SqlType, bracket},
    tds::{Parameter, wire},
};

#[derive(Clone, Copy)]
struct OrderColumn<'a> {
    column: &'a Column,
    descending: bool,
}

/// A bound may have values for only its first columns, and is then after all rows that begin with them.
pub struct Order<'a> {
    /// Known as `t`.
    table: String,
    columns: Vec<OrderColumn<'a>>,
    /// Leaves out the rows that have no place in it.
    condition: Option<String>,
}

#[derive(Clone, Copy)]
enum Comparison {
    Equal,
    After,
    Before,
    UpTo,
}

/// The parameters of one call.
#[derive(Default)]
pub struct Parameters {
    pub values: Vec<Parameter>,
    is_inline: bool,
}

impl Parameters {
    /// Writes bounds as literals.
    pub fn inline() -> Self {
        Self { is_inline: true, ..Self::default() }
    }

    /// Returns its name.
    pub fn push(&mut self, parameter: Parameter) -> String {
        self.values.push(parameter);
        format!("@P{}", self.values.len())
    }

    fn add(&mut self, bound: Option<&RangeBound>) -> Result<Vec<String>> {
        let add = |value: &String| {
            let bytes = hex::decode(value.trim_start_matches("0x"));
            let bytes = bytes.map_err(|_| Error::refused("the saved place in the table is damaged"))?;
            Ok(if self.is_inline { format!("0x{}", hex::encode(bytes)) } else { self.push(Parameter::Bytes(bytes)) })
        };
        bound.iter().flat_map(|bound| &bound.values).map(add).collect()
    }
}

/// The leading columns of the key's index whose values survive a trip through text.
fn key_columns(reading: &Reading) -> impl Iterator<Item = OrderColumn<'_>> {
    reading.index.iter().flat_map(|index| &index.columns).map_while(|part| {
        let column = reading.layout.columns.iter().find(|column| column.id == part.id)?;
        let exact = !matches!(column.declared, SqlType::Real | SqlType::Float | SqlType::Variant);
        exact.then_some(OrderColumn { column, descending: part.descending })
    })
}

impl<'a> Order<'a> {
    /// That of the key. Without any column to go by, a table is one range.
    pub fn of(reading: &'a Reading) -> Self {
        // Reading along the key's index, no row can move past the scan while its key stays the same.
        let index = reading.index.as_ref().filter(|index| !index.clustered);
        let hint = index.map_or(String::new(), |index| format!(" WITH (INDEX({}))", bracket(&index.name)));
        let table = format!("{} AS t{hint}", reading.table.bracketed());
        Self { table, columns: key_columns(reading).collect(), condition: None }
    }

    /// That of a cursor, and then of the key of `ties`. An index on the cursor has both.
    pub fn by_cursor(table: String, column: &'a Column, ties: Option<&'a Reading>) -> Self {
        let ties = ties.into_iter().flat_map(key_columns).filter(|part| part.column.id != column.id);
        let columns = [OrderColumn { column, descending: false }].into_iter().chain(ties).collect();
        Self { table, columns, condition: Some(format!("{} IS NOT NULL", column.origin.sql("t"))) }
    }

    pub fn name(&self) -> String {
        self.order_by(0, false)
    }

    /// The lengths of the prefix of `start` within which to look for the end, longest first.
    pub fn levels(&self, start: Option<&RangeBound>) -> impl Iterator<Item = usize> + use<> {
        (0..start.map_or(1, |start| start.values.len()).min(self.columns.len())).rev()
    }

    /// Finds the key `rows` rows into a range, among those that share exactly `shared` leading columns with its start.
    pub fn find_end(&self, range: &Range, shared: usize, rows: u64) -> Result<(String, Vec<Parameter>)> {
        let mut parameters = Parameters::default();
        let rows = parameters.push(Parameter::Integer(rows as i64));
        let mut conditions = self.up_to(range.end.as_ref(), &mut parameters)?;
        if range.start.is_some() {
            conditions.extend(self.piece(&parameters.add(range.start.as_ref())?, shared, Comparison::After));
        }
        let sql = format!(
            "SELECT {} FROM (SELECT TOP ({rows}) {}, ROW_NUMBER() OVER (ORDER BY {order}) AS _wl_row FROM {}{} \
             ORDER BY {order}) AS t WHERE t._wl_row = {rows};",
            self.texts(),
            self.columns.iter().map(|part| part.column.origin.sql("t")).collect::<Vec<_>>().join(", "),
            self.table,
            filter(&conditions),
            order = self.order_by(shared, false),
        );
        Ok((sql, parameters.values))
    }

    pub fn find_last(&self, end: Option<&RangeBound>, parameters: &mut Parameters) -> Result<String> {
        let (conditions, order) = (filter(&self.up_to(end, parameters)?), self.order_by(0, true));
        Ok(format!("SELECT TOP (1) {} FROM {}{conditions} ORDER BY {order};", self.texts(), self.table))
    }

    /// By the first column only.
    fn up_to(&self, end: Option<&RangeBound>, parameters: &mut Parameters) -> Result<Vec<String>> {
        let end = parameters.add(end)?;
        let up_to = (!end.is_empty()).then(|| self.compare(&end, 0, Comparison::UpTo));
        Ok(Vec::from_iter(up_to.or(self.condition.clone())))
    }

    /// The values of a bound.
    fn texts(&self) -> String {
        let texts = self.columns.iter().enumerate().map(|(place, OrderColumn { column, .. })| {
            let name = column.origin.sql("t");
            // A rowversion does not convert to Unicode directly.
            let is_binary = matches!(column.declared, SqlType::Binary { .. });
            let value = if is_binary { format!("CONVERT(varbinary(8000), {name})") } else { name };
            let text = format!("CONVERT(nvarchar(4000), {value}{})", style(&column.declared));
            format!("CONVERT(varbinary(8000), {text}) AS k{place:02}")
        });
        texts.collect::<Vec<_>>().join(", ")
    }

    /// The conditions of each piece of a range.
    pub fn pieces(&self, range: &Range, parameters: &mut Parameters) -> Result<Vec<Vec<String>>> {
        let (start, end) = (parameters.add(range.start.as_ref())?, parameters.add(range.end.as_ref())?);
        let up_to_end = |level| if level + 1 == end.len() { Comparison::UpTo } else { Comparison::Before };
        let deeper = |bound: &[String]| range.shared + 1..bound.len().min(self.columns.len());
        let (mut between, mut pieces) = (Vec::from_iter(self.condition.clone()), Vec::new());
        if range.start.is_some() {
            between.extend(self.piece(&start, range.shared, Comparison::After));
            pieces.extend(deeper(&start).map(|level| self.piece(&start, level, Comparison::After)));
        }
        if range.end.is_some() {
            between.push(self.compare(&end, range.shared, up_to_end(range.shared)));
            pieces.extend(deeper(&end).map(|level| self.piece(&end, level, up_to_end(level))));
        }
        pieces.push(between);
        Ok(pieces)
    }

    pub fn select(&self, reading: &Reading, range: &Range) -> Result<(String, Vec<Parameter>)> {
        let mut wanted: Vec<_> = reading.layout.filter.iter().map(|sql| format!("({sql})")).collect();
        if let Some(polling) = reading.polling.as_ref().filter(|polling| !polling.without.is_empty()) {
            wanted.push(Spans::of(reading).outside(&polling.without)?);
        }
        let (list, mut parameters) = (wire::source_list(&reading.layout, "t"), Parameters::default());
        let select = |piece| format!("SELECT {list} FROM {}{}", self.table, filter(&[piece, wanted.clone()].concat()));
        let selects: Vec<_> = self.pieces(range, &mut parameters)?.into_iter().map(select).collect();
        Ok((selects.join(" UNION ALL ") + ";", parameters.values))
    }

    fn order_by(&self, from: usize, is_reversed: bool) -> String {
        let terms = self.columns[from..].iter().map(|part| {
            format!("{}{}", part.column.origin.sql("t"), if part.descending != is_reversed { " DESC" } else { "" })
        });
        terms.collect::<Vec<_>>().join(", ")
    }

    /// Equal to a bound in the columns before `level`, and compared with it at `level`.
    fn piece(&self, bound: &[String], level: usize, comparison: Comparison) -> Vec<String> {
        let prefix = (0..level).map(|level| self.compare(bound, level, Comparison::Equal));
        prefix.chain([self.compare(bound, level, comparison)]).collect()
    }

    fn compare(&self, bound: &[String], level: usize, comparison: Comparison) -> String {
        let OrderColumn { column, descending } = self.columns[level];
        let operator = match (comparison, descending) {
            (Comparison::Equal, _) => "=",
            (Comparison::After, false) | (Comparison::Before, true) => ">",
            (Comparison::After, true) | (Comparison::Before, false) => "<",
            (Comparison::UpTo, false) => "<=",
            (Comparison::UpTo, true) => ">=",
        };
        let collate = column.declared.collation().map_or(String::new(), |name| format!(" COLLATE {name}"));
        let text = format!("CONVERT(nvarchar(4000), {}){collate}", bound[level]);
        format!("{} {operator} CONVERT({}, {text}{})", column.origin.sql("t"), column.declared, style(&column.declared))
    }
}

pub fn filter(conditions: &[String]) -> String {
    if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) }
}

/// The style of `CONVERT` that loses nothing, to text and back.
fn style(sql_type: &SqlType) -> &'static str {
    use SqlType::*;
    match sql_type {
        Binary { .. } => ", 1",
        Money | SmallMoney => ", 2",
        SmallDateTime | DateTime | DateTime2(_) | DateTimeOffset(_) => ", 126",
        _ => "",
    }
}
