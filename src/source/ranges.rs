//! Cutting a table into ranges of its key.
//!
//! The source finds each bound by counting rows along the index, so skew does not matter, and makes every comparison
//! itself, in the column's own type and collation. A range of a composite key is read as a few pieces that each fix
//! a prefix and bound one column, because only those are sure to be index seeks.

use std::collections::BTreeMap;

use super::{Range, Reading};
use crate::{
    error::{Error, Result},
    model::{Column, RangeBound, SqlType, bracket},
    tds::{Parameter, wire},
};

struct OrderColumn<'a> {
    column: &'a Column,
    descending: bool,
}

/// The leading columns of the key's index whose values survive a trip through text. Without any, a table is one range.
pub struct Order<'a> {
    reading: &'a Reading,
    columns: Vec<OrderColumn<'a>>,
}

#[derive(Clone, Copy)]
enum Comparison {
    Equal,
    After,
    Before,
    UpTo,
}

/// The parameters of one statement, and where each bound's values start among them.
#[derive(Default)]
struct Parameters(Vec<Parameter>);

impl Parameters {
    fn add(&mut self, bound: Option<&RangeBound>) -> Result<usize> {
        let first = self.0.len() + 1;
        for value in bound.iter().flat_map(|bound| &bound.values) {
            let bytes = hex::decode(value.trim_start_matches("0x"));
            self.0.push(Parameter::Bytes(bytes.map_err(|_| Error::refused("the saved place of the load is damaged"))?));
        }
        Ok(first)
    }
}

impl<'a> Order<'a> {
    pub fn of(reading: &'a Reading) -> Self {
        let columns = reading.index.iter().flat_map(|index| &index.columns).map_while(|part| {
            let column = reading.layout.columns.iter().find(|column| column.id == part.id)?;
            let exact = !matches!(column.declared, SqlType::Real | SqlType::Float | SqlType::Variant);
            exact.then_some(OrderColumn { column, descending: part.descending })
        });
        Self { reading, columns: columns.collect() }
    }

    fn name(&self) -> String {
        self.order_by(0)
    }

    pub fn has(&self, bound: &RangeBound) -> bool {
        bound.order == self.name()
    }

    pub fn bound(&self, found: BTreeMap<String, String>) -> RangeBound {
        RangeBound { order: self.name(), values: found.into_values().collect() }
    }

    /// The lengths of the prefix of `start` within which to look for the end, longest first.
    pub fn levels(&self, start: Option<&RangeBound>) -> impl Iterator<Item = usize> + use<> {
        (0..if start.is_some() { self.columns.len() } else { self.columns.len().min(1) }).rev()
    }

    /// Finds the key `rows` rows on from `start`, among those that share exactly `shared` leading columns with it.
    pub fn find_end(&self, start: Option<&RangeBound>, shared: usize, rows: u64) -> Result<(String, Vec<Parameter>)> {
        let mut parameters = Parameters(vec![Parameter::Integer(rows as i64)]);
        let first = parameters.add(start)?;
        let conditions = if start.is_some() { self.piece(first, shared, Comparison::After) } else { Vec::new() };
        let names: Vec<_> = self.columns.iter().map(|part| part.column.origin.sql("t")).collect();
        let texts = self.columns.iter().zip(&names).enumerate().map(|(place, (part, name))| {
            // A rowversion does not convert to Unicode directly.
            let is_binary = matches!(part.column.declared, SqlType::Binary { .. });
            let value = if is_binary { format!("CONVERT(varbinary(8000), {name})") } else { name.clone() };
            let text = format!("CONVERT(nvarchar(4000), {value}{})", style(&part.column.declared));
            format!("CONVERT(varbinary(8000), {text}) AS k{place:02}")
        });
        let sql = format!(
            "SELECT {} FROM (SELECT TOP (@P1) {}, ROW_NUMBER() OVER (ORDER BY {order}) AS _wl_row FROM {}{} \
             ORDER BY {order}) AS t WHERE t._wl_row = @P1;",
            texts.collect::<Vec<_>>().join(", "),
            names.join(", "),
            self.table(),
            filter(&conditions),
            order = self.order_by(shared),
        );
        Ok((sql, parameters.0))
    }

    pub fn select(&self, range: &Range) -> Result<(String, Vec<Parameter>)> {
        let mut parameters = Parameters::default();
        let (start, end) = (parameters.add(range.start.as_ref())?, parameters.add(range.end.as_ref())?);
        let up_to_end = |level| if level + 1 == self.columns.len() { Comparison::UpTo } else { Comparison::Before };
        let mut between = Vec::new();
        let mut pieces = Vec::new();
        let deeper = range.shared + 1..self.columns.len();
        if range.start.is_some() {
            between.extend(self.piece(start, range.shared, Comparison::After));
            pieces.extend(deeper.clone().map(|level| self.piece(start, level, Comparison::After)));
        }
        if range.end.is_some() {
            between.push(self.compare(end, range.shared, up_to_end(range.shared)));
            pieces.extend(deeper.map(|level| self.piece(end, level, up_to_end(level))));
        }
        pieces.push(between);
        pieces
            .iter_mut()
            .for_each(|piece| piece.extend(self.reading.layout.filter.iter().map(|sql| format!("({sql})"))));
        let list = wire::source_list(&self.reading.layout, "t");
        let selects = pieces.iter().map(|piece| format!("SELECT {list} FROM {}{}", self.table(), filter(piece)));
        Ok((selects.collect::<Vec<_>>().join(" UNION ALL ") + ";", parameters.0))
    }

    /// Reading along the key's index, no row can move past the scan while its key stays the same.
    fn table(&self) -> String {
        let index = self.reading.index.as_ref().filter(|index| !index.clustered);
        let hint = index.map_or(String::new(), |index| format!(" WITH (INDEX({}))", bracket(&index.name)));
        format!("{} AS t{hint}", self.reading.table.bracketed())
    }

    fn order_by(&self, from: usize) -> String {
        let terms = self.columns[from..]
            .iter()
            .map(|part| format!("{}{}", part.column.origin.sql("t"), if part.descending { " DESC" } else { "" }));
        terms.collect::<Vec<_>>().join(", ")
    }

    /// Equal to a bound in the columns before `level`, and compared with it at `level`.
    fn piece(&self, bound: usize, level: usize, comparison: Comparison) -> Vec<String> {
        let prefix = (0..level).map(|level| self.compare(bound, level, Comparison::Equal));
        prefix.chain([self.compare(bound, level, comparison)]).collect()
    }

    fn compare(&self, bound: usize, level: usize, comparison: Comparison) -> String {
        let OrderColumn { column, descending } = self.columns[level];
        let operator = match (comparison, descending) {
            (Comparison::Equal, _) => "=",
            (Comparison::After, false) | (Comparison::Before, true) => ">",
            (Comparison::After, true) | (Comparison::Before, false) => "<",
            (Comparison::UpTo, false) => "<=",
            (Comparison::UpTo, true) => ">=",
        };
        let collate = column.declared.collation().map_or(String::new(), |name| format!(" COLLATE {name}"));
        let text = format!("CONVERT(nvarchar(4000), @P{}){collate}", bound + level);
        format!("{} {operator} CONVERT({}, {text}{})", column.origin.sql("t"), column.declared, style(&column.declared))
    }
}

fn filter(conditions: &[String]) -> String {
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
