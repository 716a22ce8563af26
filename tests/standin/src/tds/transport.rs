//! Packets over TCP, with or without TLS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use native_tls::{Identity, Protocol, TlsAcceptor};

use crate::error::{Error, Result};

pub const REPLY: u8 = 4;
pub const PRELOGIN: u8 = 18;
pub const HEADER: usize = 8;

const LAST: u8 = 1;
const IGNORE: u8 = 2;
const RESET: u8 = 8;

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Request {
    pub kind: u8,
    pub body: Vec<u8>,
    /// The client gave up on it halfway.
    pub abandoned: bool,
    /// A pooled connection is being reused.
    pub resets: bool,
}

pub fn receive(stream: &mut dyn Stream) -> io::Result<Request> {
    let mut request = Request { kind: 0, body: Vec::new(), abandoned: false, resets: false };
    loop {
        let mut header = [0; HEADER];
        stream.read_exact(&mut header)?;
        let length = usize::from(u16::from_be_bytes([header[2], header[3]]))
            .checked_sub(HEADER)
            .ok_or(ErrorKind::InvalidData)?;
        let start = request.body.len();
        request.body.resize(start + length, 0);
        stream.read_exact(&mut request.body[start..])?;
        request.kind = header[0];
        request.abandoned |= header[1] & IGNORE != 0;
        request.resets |= header[1] & RESET != 0;
        if header[1] & LAST != 0 {
            return Ok(request);
        }
    }
}

/// `complete` marks the last packet as the end of the message.
pub fn send(stream: &mut dyn Stream, kind: u8, body: &[u8], packet_size: usize, complete: bool) -> io::Result<()> {
    let mut packets = Vec::with_capacity(body.len() + body.len() / 32 + HEADER);
    let mut chunks = body.chunks(packet_size - HEADER).peekable();
    while let Some(chunk) = chunks.next() {
        let [high, low] = ((chunk.len() + HEADER) as u16).to_be_bytes();
        packets.extend([kind, if complete && chunks.peek().is_none() { LAST } else { 0 }, high, low, 0, 0, 1, 0]);
        packets.extend_from_slice(chunk);
    }
    stream.write_all(&packets)?;
    stream.flush()
}

/// An acceptor, and its certificate as PEM.
pub fn self_signed() -> std::result::Result<(TlsAcceptor, String), Box<dyn std::error::Error>> {
    let made = rcgen::generate_simple_self_signed(["localhost", "127.0.0.1"].map(String::from))?;
    let identity = Identity::from_pkcs8(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?;
    // Before TDS 8, a handshake inside prelogin packets cannot be TLS 1.3.
    Ok((TlsAcceptor::builder(identity).max_protocol_version(Some(Protocol::Tlsv12)).build()?, made.cert.pem()))
}

pub fn handshake(socket: TcpStream, tls: &TlsAcceptor) -> Result<Box<dyn Stream>> {
    let tunnel = Tunnel { socket, open: true, incoming: VecDeque::new(), outgoing: Vec::new() };
    let mut stream = tls.accept(tunnel).map_err(|_| Error::Disconnected)?;
    stream.get_mut().flush()?;
    stream.get_mut().open = false;
    Ok(Box::new(stream))
}

/// While open, carries TLS records inside prelogin packets. Afterwards it is the bare socket.
struct Tunnel {
    socket: TcpStream,
    open: bool,
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
}

impl Read for Tunnel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.open && self.incoming.is_empty() {
            self.flush()?;
            self.incoming = receive(&mut self.socket)?.body.into();
        }
        if self.incoming.is_empty() { self.socket.read(buffer) } else { self.incoming.read(buffer) }
    }
}

impl Write for Tunnel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.open { self.outgoing.write(bytes) } else { self.socket.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        send(&mut self.socket, PRELOGIN, &std::mem::take(&mut self.outgoing), 4096, true)
    }
}

/// Watches a session's socket while a request runs. The only thing that a client may send then is an attention.
#[derive(Default)]
pub struct Interrupt(pub Option<TcpStream>);

impl Interrupt {
    pub fn check(&self) -> Result<()> {
        let Some(socket) = &self.0 else { return Ok(()) };
        socket.set_nonblocking(true)?;
        let peeked = socket.peek(&mut [0]);
        socket.set_nonblocking(false)?;
        match peeked {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            Ok(1) => Err(Error::Cancelled),
            _ => Err(Error::Disconnected),
        }
    }
}
