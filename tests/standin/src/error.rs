//! Errors as SQL Server numbers them, and how much of the running work each one ends.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone)]
pub enum Error {
    Sql(Box<Message>),
    /// Another transaction committed something that the statement relied on, so it must run again.
    Retry,
    /// The client sent an attention packet.
    Cancelled,
    Disconnected,
}

#[derive(Debug, Clone)]
pub struct Message {
    pub number: i32,
    pub class: u8,
    pub state: u8,
    pub text: String,
    pub ends: Ends,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ends {
    /// RAISERROR, which even XACT_ABORT lets pass.
    Nothing,
    Statement,
    /// Compile errors end the batch or the EXEC that holds them.
    Scope,
    Batch,
    Transaction,
}

impl Message {
    pub fn new(number: i32, text: String) -> Self {
        let class = match number {
            0 | 5701 | 15457 | 15477 => 0,
            3701 | 4060 => 11,
            1205 => 13,
            229 | 230 | 262 | 300 | 916 | 2601 | 2627 | 18456 => 14,
            102..=195 | 1033 | 4145 | 10713 | 10738 => 15,
            1105 => 17,
            _ => 16,
        };
        let ends = match number {
            241 | 245 | 295 | 1205 | 3952 | 3960 | 8114 | 8169 | 8672 => Ends::Transaction,
            102..=195 | 205..=213 | 257 | 306 | 313 | 402 | 468 | 529 | 1033 | 4104 | 4145 | 8117 | 8120 => Ends::Scope,
            UNSUPPORTED => Ends::Scope,
            _ => Ends::Statement,
        };
        let state = match number {
            229 => 5,
            313 => 3,
            _ => 1,
        };
        Self { number, class, state, text, ends }
    }
}

/// The number that Azure SQL Database gives to a statement it does not support.
const UNSUPPORTED: i32 = 40517;

impl Error {
    pub fn sql(number: i32, text: String) -> Self {
        Self::Sql(Box::new(Message::new(number, text)))
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::sql(UNSUPPORTED, format!("The stand-in server does not model {what}."))
    }
}

impl From<std::io::Error> for Error {
    fn from(_: std::io::Error) -> Self {
        Self::Disconnected
    }
}

macro_rules! error {
    ($number:expr, $($text:tt)*) => { $crate::error::Error::sql($number, format!($($text)*)) };
}

macro_rules! bail {
    ($($arguments:tt)*) => { return Err(error!($($arguments)*)) };
}

macro_rules! unsupported {
    ($($text:tt)*) => { return Err($crate::error::Error::unsupported(format!($($text)*))) };
}
