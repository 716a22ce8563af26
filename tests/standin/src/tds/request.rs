//! The requests of a client that has logged in.

use std::collections::HashMap;

use super::decode::{Described, Reader, malformed};
use super::encode::Framing;
use super::token;
use super::transport::Request;
use crate::error::{Error, Result};
use crate::exec::{Passed, Session};
use crate::query::context::Variable;
use crate::syntax::{self, ast::Statement};
use crate::types::{Collation, Kind, Row, Type, Value};

const BATCH: u8 = 1;
const CALL: u8 = 3;
const ATTENTION: u8 = 6;
const BULK_LOAD: u8 = 7;
const TRANSACTION: u8 = 14;

/// The text and parameter list of each prepared statement, by handle.
#[derive(Default)]
pub struct Prepared {
    statements: HashMap<i64, [Passed; 2]>,
    last: i64,
}

pub fn answer(session: &mut Session, prepared: &mut Prepared) -> Result<()> {
    let Request { kind, body, abandoned, resets } = session.out.receive()?;
    session.announce(true);
    if resets {
        session.reset()?;
        session.out.connection_reset();
    }
    let mut reader = Reader(&body);
    let result = match kind {
        ATTENTION => {
            session.bulk = None;
            session.out.acknowledge_attention();
            Ok(())
        }
        _ if abandoned => Ok(()),
        BULK_LOAD => bulk_load(session, &mut reader),
        _ if session.bulk.take().is_some() => {
            Err(error!(4022, "Bulk load data was expected but not sent. The batch will be terminated."))
        }
        BATCH => skip_headers(&mut reader).and_then(|()| batch(session, &mut reader)),
        CALL => skip_headers(&mut reader).and_then(|()| calls(session, &mut reader, prepared)),
        TRANSACTION => skip_headers(&mut reader).and_then(|()| transaction(session, &mut reader)),
        _ => Err(Error::Disconnected),
    };
    match session.conclude(result) {
        Err(Error::Cancelled) if session.out.receive()?.kind == ATTENTION => session.out.acknowledge_attention(),
        other => drop(other?),
    }
    session.announce(false);
    session.out.finish()
}

fn skip_headers(reader: &mut Reader) -> Result<()> {
    let length = reader.u32()?;
    reader.take(length.saturating_sub(4) as usize).map(drop)
}

fn batch(session: &mut Session, reader: &mut Reader) -> Result<()> {
    let sql = reader.text(reader.0.len() / 2)?;
    session.server.log(&sql, &session.status.application);
    session.batch(&sql)
}

fn calls(session: &mut Session, reader: &mut Reader, prepared: &mut Prepared) -> Result<()> {
    while !reader.0.is_empty() {
        let name = match reader.u16()? {
            0xFFFF => match reader.u16()? {
                10 => "sp_executesql",
                11 => "sp_prepare",
                12 => "sp_execute",
                13 => "sp_prepexec",
                15 => "sp_unprepare",
                _ => unsupported!("server cursors"),
            }
            .into(),
            length => reader.text(length.into())?,
        };
        reader.u16()?;
        let (mut arguments, collation) = (Vec::new(), session.context()?.database.collation);
        while reader.0.first().is_some_and(|&next| next != 0xFF) {
            arguments.push(argument(reader, collation)?);
        }
        reader.0.split_off_first();
        if arguments.len() > 2100 {
            bail!(
                8003,
                "The incoming request has too many parameters. The server supports a maximum of 2100 parameters. \
                 Reduce the number of parameters and resend the request."
            );
        }
        session.out.in_procedure = true;
        let result = call(session, &name, arguments.clone(), prepared);
        let status = session.conclude(result);
        session.out.in_procedure = false;
        let status = status?;
        if let Some(status) = status {
            session.out.return_status(status);
            for (ordinal, argument) in arguments.iter().enumerate() {
                if let Some(output) = &argument.output {
                    session.out.return_value(
                        ordinal,
                        argument.name.as_deref().unwrap_or_default(),
                        &output.ty,
                        &output.get(),
                    );
                }
            }
        }
        session.out.procedure_done(status.is_none());
    }
    Ok(())
}

fn argument(reader: &mut Reader, collation: Collation) -> Result<Passed> {
    let (name, flags) = (reader.short_text()?, reader.u8()?);
    let mut described = reader.described(collation)?;
    if described.framing == Framing::TextPointer {
        described.framing = Framing::Long;
    }
    let (ty, value) = (described.ty, reader.value(&described)?);
    let output = (flags & 1 != 0).then(|| Variable::new(ty, value.clone()));
    Ok(Passed { name: (!name.is_empty()).then_some(name), ty, value, output })
}

/// The procedures for prepared statements all come down to `sp_executesql`.
fn call(session: &mut Session, name: &str, arguments: Vec<Passed>, prepared: &mut Prepared) -> Result<i32> {
    let name = syntax::name(name).ok_or_else(malformed)?;
    let log = |text: &Passed| session.server.log(&text.value.string(), &session.status.application);
    let (statement, values) = match (name.object.to_lowercase().as_str(), &arguments[..]) {
        (verb @ ("sp_prepare" | "sp_prepexec"), [handle, parameters, text, values @ ..]) => {
            log(text);
            prepared.last += 1;
            prepared.statements.insert(prepared.last, [text.clone(), parameters.clone()]);
            handle.output.as_ref().ok_or_else(malformed)?.set(prepared.last.into(), &Kind::Int.into())?;
            if verb == "sp_prepare" {
                return syntax::batch(&text.value.string(), session.server.legacy).map(|_| 0);
            }
            (prepared.statements[&prepared.last].clone(), values)
        }
        (verb @ ("sp_execute" | "sp_unprepare"), [handle, values @ ..]) => {
            let handle = handle.value.digits() as i64;
            let found = if verb == "sp_execute" {
                prepared.statements.get(&handle).cloned()
            } else {
                prepared.statements.remove(&handle)
            };
            let statement =
                found.ok_or_else(|| error!(8179, "Could not find prepared statement with handle {handle}."))?;
            if verb == "sp_unprepare" {
                return Ok(0);
            }
            (statement, values)
        }
        (other, passed) => {
            passed.first().filter(|_| other == "sp_executesql").inspect(|text| log(text));
            return session.call(&name, arguments);
        }
    };
    session.execute_sql([&statement, values].concat())
}

fn transaction(session: &mut Session, reader: &mut Reader) -> Result<()> {
    let name = |reader: &mut Reader| reader.u8().and_then(|bytes| reader.text(usize::from(bytes) / 2));
    let kind = reader.u16()?;
    let begins = match kind {
        5 => true,
        7 | 8 => {
            let name = Some(name(reader)?).filter(|name| !name.is_empty());
            session.run(&[if kind == 7 { Statement::Commit } else { Statement::Rollback(name) }])?;
            reader.u8()? & 1 != 0
        }
        9 => return session.run(&[Statement::Save(name(reader)?)]).map(drop),
        _ => unsupported!("distributed transactions"),
    };
    if begins {
        let levels = ["read uncommitted", "read committed", "repeatable read", "serializable", "snapshot"];
        let level = levels
            .get(usize::from(reader.u8()?).wrapping_sub(1))
            .map(|&level| Statement::Set("isolation".into(), level.into()));
        session.run(&Vec::from_iter(level.into_iter().chain([Statement::Begin])))?;
    }
    Ok(())
}

fn bulk_load(session: &mut Session, reader: &mut Reader) -> Result<()> {
    let bulk = session.bulk.take().ok_or_else(malformed)?;
    if reader.u8()? != token::COLUMNS || usize::from(reader.u16()?) != bulk.fields.len() {
        bail!(
            4804,
            "While reading current row from host, a premature end-of-message was encountered--an incoming data stream \
             was interrupted when the server expected to see more data."
        );
    }
    let mut columns: Vec<Described> = Vec::new();
    for (number, declared) in (1..).zip(&bulk.fields) {
        reader.take(6)?;
        let sent = reader.described(declared.ty.collation)?;
        if sent.framing == Framing::TextPointer {
            reader.long_text()?;
        }
        reader.short_text()?;
        if !agrees(&sent.ty, &declared.ty) {
            bail!(4816, "Invalid column type from bcp client for colid {number}.");
        }
        // The statement, not the metadata, says which code page the bytes are in.
        columns.push(Described { ty: sent.ty.collated(declared.ty.collation), ..sent });
    }
    let mut rows: Vec<Row> = Vec::new();
    while reader.0.split_off_first() == Some(&token::ROW) {
        let mut row: Vec<Value> = Vec::with_capacity(columns.len());
        for (column, declared) in columns.iter().zip(&bulk.fields) {
            let value = reader.value(column)?;
            if value.units().len().max(value.bytes().len()) > declared.ty.length as usize {
                bail!(4815, "Received an invalid column length from the bcp client for colid {}.", row.len() + 1);
            }
            row.push(value);
        }
        rows.push(row.into());
    }
    session.bulk_load(&bulk, rows)
}

fn agrees(sent: &Type, declared: &Type) -> bool {
    match declared.kind {
        Kind::Xml => sent.kind == Kind::Xml || (sent.kind == Kind::NVarChar && sent.is_max()),
        kind if kind.is_decimal() => sent.kind.is_decimal() && sent.scale == declared.scale,
        kind => sent.kind == kind && sent.is_max() == declared.is_max() && sent.scale == declared.scale,
    }
}
