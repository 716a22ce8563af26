//! PRELOGIN and LOGIN7.

use std::net::TcpStream;
use std::sync::Arc;

use super::Response;
use super::decode::Reader;
use super::transport::{self, Interrupt, PRELOGIN, REPLY, Stream};
use crate::error::{Error, Message, Result};
use crate::exec::Session;
use crate::server::{Connection, Server};
use crate::storage::{MASTER, same};
use crate::types::temporal;
use crate::types::value::utf16_units;

const LOGIN: u8 = 16;
const ENCRYPT_LOGIN_ONLY: u8 = 0;
const ENCRYPT_ALL: u8 = 1;
const ENCRYPT_NOTHING: u8 = 2;
pub const UTF8_FEATURE: u8 = 0x0A;

pub fn accept(server: &Arc<Server>, socket: TcpStream, tls: &native_tls::TlsAcceptor) -> Result<Session> {
    socket.set_nodelay(true)?;
    let mut stream: Box<dyn Stream> = Box::new(socket.try_clone()?);
    let encryption = prelogin(server, &mut stream)?;
    if encryption != ENCRYPT_NOTHING {
        stream = transport::handshake(socket.try_clone()?, tls)?;
    }
    let request = transport::receive(&mut stream)?;
    let login = Login::parse(&request.body).ok().filter(|_| request.kind == LOGIN).ok_or(Error::Disconnected)?;
    if encryption == ENCRYPT_LOGIN_ONLY {
        stream = Box::new(socket.try_clone()?);
    }
    let version = login.version.min(if server.legacy { 0x730B_0003 } else { 0x7400_0004 });
    let mut session = Session::new(server, Response::to(stream, version), Interrupt(Some(socket.try_clone()?)));
    if let Err(refusals) = authenticate(&mut session, &login, socket) {
        refusals.iter().for_each(|refusal| session.out.report(refusal));
        session.out.finish()?;
        return Err(Error::Disconnected);
    }
    session.out.logged_in(server.version(), login.wants_utf8 && !server.legacy, login.packet_size)?;
    Ok(session)
}

fn authenticate(session: &mut Session, login: &Login, socket: TcpStream) -> std::result::Result<(), Vec<Message>> {
    let failed = Message::new(18456, format!("Login failed for user '{}'.", login.user));
    let world = session.server.store.latest();
    let known = world.databases[&MASTER]
        .logins
        .iter()
        .find(|known| same(&known.name, &login.user) && known.password == login.password);
    let name = known.ok_or_else(|| vec![failed.clone()])?.name.clone();
    (session.status.login, session.status.application) = (name.clone(), login.application.as_str().into());
    let connection = Connection {
        socket,
        login: name,
        application: login.application.clone(),
        host: login.host.clone(),
        since: temporal::getdate(),
        database: MASTER,
        transactions: 0,
        running: false,
    };
    session.server.connections.lock().unwrap().insert(session.status.spid, connection);
    session.home = if login.database.is_empty() { "master".into() } else { login.database.clone() };
    session.use_database(&session.home.clone()).map_err(|_| {
        vec![
            Message::new(
                4060,
                format!("Cannot open database \"{}\" requested by the login. The login failed.", login.database),
            ),
            failed,
        ]
    })
}

/// Returns how much of the connection is to be encrypted, which is as much as the client asks for.
fn prelogin(server: &Server, stream: &mut dyn Stream) -> Result<u8> {
    let request = transport::receive(stream)?;
    if request.kind != PRELOGIN {
        return Err(Error::Disconnected);
    }
    let option =
        request.body.as_chunks::<5>().0.iter().take_while(|option| option[0] != 0xFF).find(|option| option[0] == 1);
    let encryption =
        match option.and_then(|option| request.body.get(usize::from(u16::from_be_bytes([option[1], option[2]])))) {
            Some(&ENCRYPT_LOGIN_ONLY) => ENCRYPT_LOGIN_ONLY,
            Some(&ENCRYPT_NOTHING) | None => ENCRYPT_NOTHING,
            Some(_) => ENCRYPT_ALL,
        };
    let [major, minor, build, _] = server.version();
    // Version, encryption, instance, thread and MARS.
    let options: [&[u8]; 5] =
        [&[major as u8, minor as u8, (build >> 8) as u8, build as u8, 0, 0], &[encryption], &[0], &[], &[0]];
    let (mut reply, mut offset) = (Vec::new(), options.len() * 5 + 1);
    for (number, option) in (0..).zip(options) {
        reply.extend([number, 0, offset as u8, 0, option.len() as u8]);
        offset += option.len();
    }
    reply.push(0xFF);
    reply.extend(options.concat());
    transport::send(stream, REPLY, &reply, 4096, true)?;
    Ok(encryption)
}

struct Login {
    version: u32,
    packet_size: usize,
    host: String,
    user: String,
    password: String,
    application: String,
    database: String,
    wants_utf8: bool,
}

impl Login {
    fn parse(body: &[u8]) -> Result<Self> {
        let at = |offset: usize| Reader(body.get(offset..).unwrap_or_default());
        let field = |offset: usize| at(at(offset).u16()?.into()).take(usize::from(at(offset + 2).u16()?) * 2);
        let text = |bytes: &[u8]| String::from_utf16_lossy(&utf16_units(bytes));
        let password: Vec<u8> = field(44)?.iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
        let mut wants_utf8 = false;
        if at(27).u8()? & 0x10 != 0 {
            let mut features = at(at(at(56).u16()?.into()).u32()? as usize);
            while let Ok(feature @ ..=0xFE) = features.u8() {
                wants_utf8 |= feature == UTF8_FEATURE;
                let length = features.u32()?;
                features.take(length as usize)?;
            }
        }
        Ok(Self {
            version: at(4).u32()?,
            packet_size: match at(8).u32()? {
                0 => 4096,
                asked => asked.clamp(512, 32_767) as usize,
            },
            host: text(field(36)?),
            user: text(field(40)?),
            password: text(&password),
            application: text(field(48)?),
            database: text(field(68)?),
            wants_utf8,
        })
    }
}
