//! Methods of `hierarchyid`, `geometry` and `geography`.

use super::typed;
use crate::error::Result;
use crate::query::{Binder, Expr};
use crate::syntax::ast;
use crate::types::spatial::{self, Shape};
use crate::types::{Kind, MAX, Type, Value, hierarchy};

impl Binder {
    pub(in crate::query) fn member(&self, owner: Expr, member: &str) -> Result<Expr> {
        let (kind, text) = (owner.ty.kind, self.text_type(Kind::NVarChar, MAX));
        let owner = vec![owner];
        if kind == Kind::HierarchyId {
            return Ok(match member {
                "tostring" => Expr::strict(Type { length: 4000, ..text }, owner, |values| {
                    Ok(hierarchy::format(values[0].bytes())?.into())
                }),
                "getlevel" => Expr::strict(Kind::SmallInt, owner, |values| {
                    Ok((hierarchy::format(values[0].bytes())?.matches('/').count() - 1).into())
                }),
                _ => unsupported!("the hierarchyid method {member}"),
            });
        }
        fn coordinate(shape: &Shape, axis: usize) -> Value {
            if let [point] = shape.figures.concat()[..] { Value::Float(point[axis]) } else { Value::Null }
        }
        let (ty, read): (Type, fn(&Shape) -> Value) = match (kind, member) {
            _ if !matches!(kind, Kind::Geometry | Kind::Geography) => {
                bail!(258, "Cannot call methods on {}.", kind.name())
            }
            (_, "stastext") => (text, |shape| shape.text(false).into()),
            (_, "astextzm" | "tostring") => (text, |shape| shape.text(true).into()),
            (_, "stasbinary") => (Kind::VarBinary.into(), |shape| shape.well_known_binary().into()),
            (_, "stsrid") => (Kind::Int.into(), |shape| shape.srid.into()),
            (Kind::Geometry, "stx") | (Kind::Geography, "long") => (Kind::Float.into(), |shape| coordinate(shape, 0)),
            (Kind::Geometry, "sty") | (Kind::Geography, "lat") => (Kind::Float.into(), |shape| coordinate(shape, 1)),
            (_, "serialize") => return Ok(Expr::strict(Kind::VarBinary, owner, |values| Ok(values[0].clone()))),
            _ => unsupported!("the spatial method {member}"),
        };
        Ok(Expr::strict(ty, owner, move |values| Ok(read(&Shape::read(values[0].bytes(), kind)?))))
    }

    pub(in crate::query) fn constructor(&mut self, ty: &str, method: &str, arguments: &[ast::Expr]) -> Result<Expr> {
        let arguments = self.exprs(arguments)?;
        let kind = match ty {
            "hierarchyid" => Kind::HierarchyId,
            "geometry" => Kind::Geometry,
            "geography" => Kind::Geography,
            _ => bail!(243, "Type {ty} is not a defined system type."),
        };
        let shape =
            move |text: &str, srid: &Value| Ok(spatial::from_text(text, kind, Some(srid.digits() as i32))?.into());
        Ok(match (method, &arguments[..]) {
            ("parse", [text]) => text.clone().to(Kind::NVarChar)?.to(kind)?,
            ("getroot", []) if kind == Kind::HierarchyId => Expr::constant(kind, Vec::<u8>::new()),
            ("deserialize", [bytes]) if kind != Kind::HierarchyId => bytes.clone().to(Kind::VarBinary)?.to(kind)?,
            ("stgeomfromtext" | "stpointfromtext" | "stlinefromtext" | "stpolyfromtext", [_, _])
                if kind != Kind::HierarchyId =>
            {
                Expr::strict(kind, typed(&arguments, &[Kind::NVarChar, Kind::Int])?, move |values| {
                    shape(&values[0].string(), &values[1])
                })
            }
            ("point", [_, _, _]) if kind != Kind::HierarchyId => {
                Expr::strict(kind, typed(&arguments, &[Kind::Float, Kind::Float, Kind::Int])?, move |values| {
                    let x = usize::from(kind == Kind::Geography);
                    shape(&format!("POINT({} {})", values[x].float(), values[1 - x].float()), &values[2])
                })
            }
            _ => unsupported!("{ty}::{method}"),
        })
    }
}
