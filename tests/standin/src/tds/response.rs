//! The stream of tokens that answers a request.

use super::encode::{self, put_short_text, put_text};
use super::token;
use super::transport::{self, HEADER, REPLY, Request, Stream};
use crate::error::{Error, Message, Result};
use crate::query::{Field, Origin};
use crate::server::NAME;
use crate::storage::Database;
use crate::types::{Type, Value};

const MORE: u16 = 1;
const FAILED: u16 = 2;
const COUNTED: u16 = 0x10;
const ATTENTION: u16 = 0x20;

/// The kind of statement that a DONE token ends.
#[derive(Clone, Copy)]
pub enum Command {
    Other = 0,
    Select = 0xC1,
    Insert = 0xC3,
    Delete = 0xC4,
    Update = 0xC5,
    Execute = 0xE0,
    Bulk = 0xF0,
    Merge = 0x117,
}

struct Done {
    token: u8,
    status: u16,
    command: Command,
    count: u64,
}

/// By default it has no client, as for the capture job.
#[derive(Default)]
pub struct Response {
    stream: Option<Box<dyn Stream>>,
    version: u32,
    packet_size: usize,
    buffer: Vec<u8>,
    /// Held back until it is known whether more follows.
    done: Option<Done>,
    /// The current result's types as sent, and whether each is nullable.
    columns: Vec<(Type, bool)>,
    transaction: u64,
    pub in_procedure: bool,
    /// SET TEXTSIZE; zero for no limit.
    pub text_size: usize,
}

impl Response {
    pub(super) fn to(stream: Box<dyn Stream>, version: u32) -> Self {
        Self { stream: Some(stream), version, packet_size: 4096, ..Self::default() }
    }

    pub(super) fn receive(&mut self) -> Result<Request> {
        Ok(transport::receive(self.stream.as_mut().ok_or(Error::Disconnected)?)?)
    }

    fn start(&mut self, token: u8) -> &mut Vec<u8> {
        self.release_done(MORE);
        self.buffer.push(token);
        &mut self.buffer
    }

    /// A token that starts with its own length.
    fn sized(&mut self, token: u8, write: impl FnOnce(&mut Vec<u8>)) {
        let mut body = Vec::new();
        write(&mut body);
        self.start(token).extend((body.len() as u16).to_le_bytes().into_iter().chain(body));
    }

    fn release_done(&mut self, more: u16) {
        if let Some(done) = self.done.take() {
            self.buffer.push(done.token);
            self.buffer.extend([done.status | more, done.command as u16].into_iter().flat_map(u16::to_le_bytes));
            self.buffer.extend(done.count.to_le_bytes());
        }
    }

    fn hold_done(&mut self, token: u8, status: u16, command: Command, count: u64) {
        self.release_done(MORE);
        self.done = Some(Done { token, status, command, count });
    }

    fn statement_token(&self) -> u8 {
        if self.in_procedure { token::DONE_IN_PROCEDURE } else { token::DONE }
    }

    pub fn done(&mut self, command: Command, count: Option<u64>) {
        self.hold_done(self.statement_token(), if count.is_some() { COUNTED } else { 0 }, command, count.unwrap_or(0));
    }

    pub fn procedure_done(&mut self, failed: bool) {
        self.hold_done(token::DONE_PROCEDURE, if failed { FAILED } else { 0 }, Command::Execute, 0);
    }

    pub(super) fn acknowledge_attention(&mut self) {
        self.hold_done(token::DONE, ATTENTION, Command::Other, 0);
    }

    /// Sends a message; an error also ends its statement.
    pub fn report(&mut self, message: &Message) {
        let is_error = message.class > 10;
        self.sized(if is_error { token::ERROR } else { token::INFO }, |body| {
            body.extend(message.number.to_le_bytes().into_iter().chain([message.state, message.class]));
            put_text(body, &format!("{:.4000}", message.text));
            put_short_text(body, NAME);
            put_short_text(body, "");
            body.extend(1_u32.to_le_bytes());
        });
        if is_error {
            self.hold_done(self.statement_token(), FAILED, Command::Other, 0);
        }
    }

    fn environment_text(&mut self, kind: u8, new: &str, old: &str) {
        self.sized(token::ENVIRONMENT, |body| {
            body.push(kind);
            put_short_text(body, new);
            put_short_text(body, old);
        });
    }

    fn environment_bytes(&mut self, kind: u8, new: &[u8], old: &[u8]) {
        self.sized(token::ENVIRONMENT, |body| {
            body.extend([&[kind, new.len() as u8], new, &[old.len() as u8], old].concat())
        });
    }

    pub fn database_changed(&mut self, new: &Database, old: &str) {
        self.environment_text(1, &new.name, old);
        self.report(&Message::new(5701, format!("Changed database context to '{}'.", new.name)));
        self.environment_bytes(7, &new.collation.wire(), &[]);
    }

    pub fn transaction_began(&mut self) {
        self.transaction += 1;
        self.environment_bytes(8, &self.transaction.to_le_bytes(), &[]);
    }

    pub fn transaction_ended(&mut self, committed: bool) {
        self.environment_bytes(if committed { 9 } else { 10 }, &[], &self.transaction.to_le_bytes());
    }

    pub(super) fn connection_reset(&mut self) {
        self.environment_bytes(18, &[], &[]);
    }

    pub(super) fn logged_in(
        &mut self,
        [major, minor, build, _]: [u16; 4],
        utf8: bool,
        packet_size: usize,
    ) -> Result<()> {
        self.environment_text(2, "us_english", "");
        let version = self.version;
        self.sized(token::LOGIN_ACK, |body| {
            body.push(1);
            body.extend(version.to_be_bytes());
            put_short_text(body, "Microsoft SQL Server\0\0");
            body.extend([major as u8, minor as u8].into_iter().chain(build.to_be_bytes()));
        });
        self.environment_text(4, &packet_size.to_string(), "4096");
        if utf8 {
            self.start(token::FEATURE_ACK).extend([super::login::UTF8_FEATURE, 1, 0, 0, 0, 1, 0xFF]);
        }
        self.finish()?;
        self.packet_size = packet_size;
        Ok(())
    }

    pub fn columns(&mut self, fields: &[Field]) {
        self.columns = fields.iter().map(|field| (encode::as_sent(field.ty), field.nullable)).collect();
        let buffer = self.start(token::COLUMNS);
        buffer.extend((fields.len() as u16).to_le_bytes());
        for field in fields {
            let origin = match field.origin {
                Origin::Stored => 0x08,
                Origin::Identity => 0x10,
                Origin::Derived => 0x20,
            };
            let case_sensitive = field.ty.kind.is_collated() && !field.ty.collation.ignores_case;
            encode::describe(buffer, &field.ty, field.nullable, origin | u16::from(case_sensitive) << 1);
            put_short_text(buffer, &field.name);
        }
    }

    /// Returns whether packets went out.
    pub fn row(&mut self, row: &[Value]) -> Result<bool> {
        let row = &row[..self.columns.len()];
        let sparse = self.version >= 0x730B_0003 && row.iter().filter(|value| value.is_null()).count() * 8 > row.len();
        self.start(if sparse { token::SPARSE_ROW } else { token::ROW });
        if sparse {
            self.buffer.extend(
                row.chunks(8)
                    .map(|values| values.iter().rev().fold(0, |bits, value| bits << 1 | u8::from(value.is_null()))),
            );
        }
        for (value, (ty, nullable)) in row.iter().zip(&self.columns).filter(|(value, _)| !(sparse && value.is_null())) {
            encode::value(&mut self.buffer, value, ty, *nullable, self.text_size);
        }
        let full = self.buffer.len() > 1 << 16;
        if full {
            self.send(self.buffer.len() - self.buffer.len() % (self.packet_size - HEADER), false)?;
        }
        Ok(full)
    }

    pub fn return_status(&mut self, status: i32) {
        self.start(token::RETURN_STATUS).extend(status.to_le_bytes());
    }

    pub(super) fn return_value(&mut self, ordinal: usize, name: &str, ty: &Type, value: &Value) {
        let buffer = self.start(token::RETURN_VALUE);
        buffer.extend((ordinal as u16).to_le_bytes());
        put_short_text(buffer, name);
        buffer.push(1);
        encode::describe(buffer, ty, true, 0);
        encode::value(buffer, value, &encode::as_sent(*ty), true, 0);
    }

    fn send(&mut self, length: usize, complete: bool) -> Result<()> {
        if let Some(stream) = &mut self.stream {
            transport::send(stream, REPLY, &self.buffer[..length], self.packet_size, complete)?;
        }
        self.buffer.drain(..length);
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        self.done.get_or_insert(Done { token: token::DONE, status: 0, command: Command::Other, count: 0 });
        self.release_done(0);
        self.send(self.buffer.len(), true)?;
        self.buffer.shrink_to(1 << 17);
        Ok(())
    }
}
