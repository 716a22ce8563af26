//! Points, line strings and polygons in SQL Server's own serialisation, as text and as WKB.

use super::Kind;
use crate::error::{Error, Result};

const NAMES: [&str; 3] = ["POINT", "LINESTRING", "POLYGON"];
const POINT: u8 = 1;
const LINE: u8 = 2;
const POLYGON: u8 = 3;

const HAS_Z: u8 = 1;
const HAS_M: u8 = 2;
const VALID: u8 = 4;
const SINGLE_POINT: u8 = 8;
const SINGLE_SEGMENT: u8 = 16;

/// X, Y, Z and M; the last two are NaN when absent.
type Point = [f64; 4];

pub struct Shape {
    pub srid: i32,
    form: u8,
    pub figures: Vec<Vec<Point>>,
}

fn invalid(kind: Kind) -> Error {
    error!(
        6522,
        "A .NET Framework error occurred during execution of user-defined routine or aggregate \"{}\": the input is \
         not valid.",
        kind.name()
    )
}

/// Geography stores latitude first, though its text gives longitude first.
fn axes(kind: Kind) -> [usize; 2] {
    if kind == Kind::Geography { [1, 0] } else { [0, 1] }
}

pub fn from_text(text: &str, kind: Kind, srid: Option<i32>) -> Result<Vec<u8>> {
    let text = text.trim().to_uppercase();
    let Some(form) = NAMES.iter().position(|name| text.starts_with(name)) else {
        if text.starts_with("MULTI") || text.starts_with("GEOMETRYCOLLECTION") {
            unsupported!("collections of shapes");
        }
        return Err(invalid(kind));
    };
    let point = |text: &str| {
        let mut point = [f64::NAN; 4];
        for (coordinate, number) in point.iter_mut().zip(text.split_whitespace()).filter(|pair| pair.1 != "NULL") {
            *coordinate = number.parse().ok()?;
        }
        (!point[1].is_nan() && (kind == Kind::Geometry || point[1].abs() <= 90.0)).then_some(point)
    };
    let figures = text[NAMES[form].len()..].split(['(', ')']).filter(|part| !matches!(part.trim(), "" | "," | "EMPTY"));
    let figures = figures
        .map(|figure| figure.split(',').map(point).collect())
        .collect::<Option<_>>()
        .ok_or_else(|| invalid(kind))?;
    let srid = srid.unwrap_or(if kind == Kind::Geography { 4326 } else { 0 });
    Ok(Shape { srid, form: form as u8 + 1, figures }.write(kind))
}

impl Shape {
    fn write(&self, kind: Kind) -> Vec<u8> {
        let points = self.figures.concat();
        let has = |axis: usize| points.iter().any(|point| !point[axis].is_nan());
        let short = match (self.form, points.len()) {
            (POINT, 1) => SINGLE_POINT,
            (LINE, 2) => SINGLE_SEGMENT,
            _ => 0,
        };
        let mut bytes = self.srid.to_le_bytes().to_vec();
        bytes.extend([1, VALID | short | if has(2) { HAS_Z } else { 0 } | if has(3) { HAS_M } else { 0 }]);
        if short == 0 {
            bytes.extend((points.len() as i32).to_le_bytes());
        }
        bytes.extend(points.iter().flat_map(|point| axes(kind).map(|axis| point[axis])).flat_map(f64::to_le_bytes));
        for axis in [2, 3].into_iter().filter(|&axis| has(axis)) {
            bytes.extend(points.iter().flat_map(|point| point[axis].to_le_bytes()));
        }
        if short == 0 {
            bytes.extend((self.figures.len() as i32).to_le_bytes());
            let mut start = 0;
            for figure in &self.figures {
                bytes.push(match (self.form, start) {
                    (POLYGON, 0) => 2,
                    (POLYGON, _) => 0,
                    _ => 1,
                });
                bytes.extend(i32::to_le_bytes(start));
                start += figure.len() as i32;
            }
            bytes.extend([1, -1, if points.is_empty() { -1 } else { 0 }].into_iter().flat_map(i32::to_le_bytes));
            bytes.push(self.form);
        }
        bytes
    }

    pub fn read(bytes: &[u8], kind: Kind) -> Result<Self> {
        Self::try_read(bytes, kind).ok_or_else(|| invalid(kind))
    }

    fn try_read(mut bytes: &[u8], kind: Kind) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let count = |bytes: &mut &[u8]| take(bytes).map(|count| u32::from_le_bytes(count) as usize);
        let srid = i32::from_le_bytes(take(&mut bytes)?);
        let [_, flags] = take(&mut bytes)?;
        let short = flags & (SINGLE_POINT | SINGLE_SEGMENT);
        let total = match short {
            0 => count(&mut bytes)?,
            SINGLE_POINT => 1,
            _ => 2,
        };
        let mut points = vec![[f64::NAN; 4]; total.min(bytes.len())];
        for point in &mut points {
            for axis in axes(kind) {
                point[axis] = f64::from_le_bytes(take(&mut bytes)?);
            }
        }
        for (axis, _) in [(2, HAS_Z), (3, HAS_M)].into_iter().filter(|pair| flags & pair.1 != 0) {
            for point in &mut points {
                point[axis] = f64::from_le_bytes(take(&mut bytes)?);
            }
        }
        if short != 0 {
            return Some(Self { srid, form: total as u8, figures: vec![points] });
        }
        let mut starts: Vec<usize> =
            (0..count(&mut bytes)?).map(|_| take::<1>(&mut bytes).and(count(&mut bytes))).collect::<Option<_>>()?;
        starts.push(total);
        let figures =
            starts.windows(2).map(|pair| points.get(pair[0]..pair[1]).map(<[Point]>::to_vec)).collect::<Option<_>>()?;
        let form = bytes.get(12).copied().filter(|form| (POINT..=POLYGON).contains(form))?;
        Some(Self { srid, form, figures })
    }

    pub fn text(&self, with_z_and_m: bool) -> String {
        let point = |point: &Point| {
            let used = if with_z_and_m { point.iter().rposition(|number| !number.is_nan()).unwrap_or(1) } else { 1 };
            point[..=used]
                .iter()
                .map(|number| if number.is_nan() { "NULL".into() } else { number.to_string() })
                .collect::<Vec<_>>()
                .join(" ")
        };
        let figure = |figure: &Vec<Point>| format!("({})", figure.iter().map(point).collect::<Vec<_>>().join(", "));
        let figures = self.figures.iter().map(figure).collect::<Vec<_>>().join(", ");
        let name = NAMES[usize::from(self.form) - 1];
        match self.form {
            _ if figures.is_empty() => format!("{name} EMPTY"),
            POLYGON => format!("{name} ({figures})"),
            _ => format!("{name} {figures}"),
        }
    }

    pub fn well_known_binary(&self) -> Vec<u8> {
        // WKB has no empty point, so that becomes an empty multipoint.
        let form = if self.form == POINT && self.figures.is_empty() { 4 } else { self.form };
        let mut bytes = vec![1, form, 0, 0, 0];
        if self.form == POLYGON || self.figures.is_empty() {
            bytes.extend((self.figures.len() as u32).to_le_bytes());
        }
        for figure in &self.figures {
            if self.form != POINT {
                bytes.extend((figure.len() as u32).to_le_bytes());
            }
            bytes.extend(figure.iter().flat_map(|point| [point[0], point[1]]).flat_map(f64::to_le_bytes));
        }
        bytes
    }
}
