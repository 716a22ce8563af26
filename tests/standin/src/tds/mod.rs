//! The Tabular Data Stream protocol, as the specification [MS-TDS] describes it.

mod decode;
mod encode;
mod login;
mod request;
mod response;
mod transport;

use std::net::TcpStream;
use std::sync::Arc;

pub use response::{Command, Response};
pub use transport::{Interrupt, self_signed};

use crate::server::Server;

/// Runs one connection until it closes.
pub fn serve(server: &Arc<Server>, socket: TcpStream, tls: &native_tls::TlsAcceptor) {
    if let Ok(mut session) = login::accept(server, socket, tls) {
        let mut prepared = request::Prepared::default();
        while request::answer(&mut session, &mut prepared).is_ok() {}
    }
}

/// The codes that name types on the wire.
mod code {
    use crate::types::Kind;

    pub const UNTYPED_NULL: u8 = 0x1F;
    pub const CLR: u8 = 0xF0;
    /// The declared size of a `max` type, and the length of a NULL in a sized one.
    pub const UNBOUNDED: u16 = 0xFFFF;
    pub const CHUNKED_NULL: u64 = u64::MAX;

    pub fn of(kind: Kind) -> u8 {
        if kind == Kind::Bit { 0x32 } else { kind.system_type_id() as u8 }
    }

    /// A type of fixed size has a second code for columns that may be NULL.
    pub fn nullable(kind: Kind) -> Option<u8> {
        Some(match kind {
            Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt => 0x26,
            Kind::Bit => 0x68,
            Kind::Real | Kind::Float => 0x6D,
            Kind::SmallMoney | Kind::Money => 0x6E,
            Kind::SmallDateTime | Kind::DateTime => 0x6F,
            _ => return None,
        })
    }
}

mod token {
    pub const RETURN_STATUS: u8 = 0x79;
    pub const COLUMNS: u8 = 0x81;
    pub const ERROR: u8 = 0xAA;
    pub const INFO: u8 = 0xAB;
    pub const RETURN_VALUE: u8 = 0xAC;
    pub const LOGIN_ACK: u8 = 0xAD;
    pub const FEATURE_ACK: u8 = 0xAE;
    pub const ROW: u8 = 0xD1;
    pub const SPARSE_ROW: u8 = 0xD2;
    pub const ENVIRONMENT: u8 = 0xE3;
    pub const DONE: u8 = 0xFD;
    pub const DONE_PROCEDURE: u8 = 0xFE;
    pub const DONE_IN_PROCEDURE: u8 = 0xFF;
}
