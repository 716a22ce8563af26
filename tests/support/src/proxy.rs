//! A network that fails on cue. It reads what passes, so connections through it must be in plain text after the login.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub enum Then {
    Continue,
    Cut,
    /// Passes nothing more, and keeps the client's connection open.
    Stall,
}

struct Cue {
    request: Vec<u8>,
    skip: usize,
    /// `None` acts before the server has the request.
    answer_bytes: Option<usize>,
    act: Box<dyn FnOnce() -> Then + Send>,
}

#[derive(Default)]
struct Shared {
    cues: Vec<Cue>,
    rewrite: Option<[Vec<u8>; 2]>,
    rewrites_always: bool,
    acted: usize,
    requests: usize,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
}

impl Proxy {
    pub fn to(host: &str, port: u16) -> Self {
        let (listener, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), (host.to_owned(), port));
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect(&upstream) {
                    relay(client, server, shared.clone());
                }
            }
        });
        proxy
    }

    /// Acts once, before passing on a request that contains `text`, having let `skip` such requests by.
    pub fn before(&self, text: &str, skip: usize, act: impl FnOnce() -> Then + Send + 'static) {
        self.add(text, skip, None, Box::new(act));
    }

    /// Acts once, when the server has begun to answer a request that contains `text` and `bytes` have been passed on.
    pub fn during_answer(&self, text: &str, bytes: usize, act: impl FnOnce() -> Then + Send + 'static) {
        self.add(text, 0, Some(bytes), Box::new(act));
    }

    fn add(&self, text: &str, skip: usize, answer_bytes: Option<usize>, act: Box<dyn FnOnce() -> Then + Send>) {
        self.shared.lock().unwrap().cues.push(Cue { request: text.into(), skip, answer_bytes, act });
    }

    /// Replaces text in the next request to SQL Server that has it, by text of the same length.
    pub fn rewrite_once(&self, old: &str, new: &str) {
        self.shared.lock().unwrap().rewrite =
            Some([old, new].map(|text| text.bytes().flat_map(|byte| [byte, 0]).collect()));
    }

    pub fn rewrite_always(&self, old: &str, new: &str) {
        self.rewrite_once(old, new);
        self.shared.lock().unwrap().rewrites_always = true;
    }

    /// How many cues have been reached.
    pub fn acted(&self) -> usize {
        self.shared.lock().unwrap().acted
    }

    /// How often a client has spoken after the server, over all connections.
    pub fn round_trips(&self) -> usize {
        self.shared.lock().unwrap().requests
    }
}

#[derive(Default)]
struct Conversation {
    waiting: Option<Cue>,
    server_spoke_last: bool,
}

fn relay(client: TcpStream, server: TcpStream, shared: Arc<Mutex<Shared>>) {
    let conversation = Arc::new(Mutex::new(Conversation::default()));
    let (from_client, from_server) = ((shared.clone(), conversation.clone()), (shared, conversation));
    pump(&client, &server, move |bytes| {
        let (shared, conversation) = &from_client;
        // Without its zero bytes, UTF-16 reads as ASCII.
        let text: Vec<_> = bytes.iter().copied().filter(|&byte| byte != 0).collect();
        let mut shared = shared.lock().unwrap();
        let mut conversation = conversation.lock().unwrap();
        shared.requests += usize::from(std::mem::take(&mut conversation.server_spoke_last));
        if let Some([old, new]) = &shared.rewrite
            && let Some(at) = bytes.windows(old.len()).position(|window| window == old)
        {
            bytes[at..][..new.len()].copy_from_slice(new);
            if !shared.rewrites_always {
                shared.rewrite = None;
            }
        }
        let is_due = |cue: &mut Cue| {
            let matches = text.windows(cue.request.len()).any(|window| window == cue.request);
            matches && cue.skip.checked_sub(1).map(|left| cue.skip = left).is_none()
        };
        let due = shared.cues.iter_mut().position(is_due)?;
        let cue = shared.cues.remove(due);
        if cue.answer_bytes.is_some() {
            conversation.waiting = Some(cue);
            return None;
        }
        shared.acted += 1;
        Some((0, cue))
    });
    pump(&server, &client, move |bytes| {
        let (shared, conversation) = &from_server;
        let mut conversation = conversation.lock().unwrap();
        conversation.server_spoke_last = true;
        let left = conversation.waiting.as_mut()?.answer_bytes.as_mut()?;
        if *left >= bytes.len() {
            *left -= bytes.len();
            return None;
        }
        let due = (*left, conversation.waiting.take()?);
        drop(conversation);
        shared.lock().unwrap().acted += 1;
        Some(due)
    });
}

/// `watch` sees each piece, and may say after how many of its bytes a cue is due.
fn pump(from: &TcpStream, to: &TcpStream, mut watch: impl FnMut(&mut [u8]) -> Option<(usize, Cue)> + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let (mut buffer, mut is_stalled) = (vec![0; 1 << 16], false);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let due = if is_stalled { None } else { watch(&mut buffer[..count]) };
            let mut piece = &buffer[..count];
            if let Some((passed, cue)) = due {
                let _ = to.write_all(&piece[..passed]);
                piece = &piece[passed..];
                match (cue.act)() {
                    Then::Continue => {}
                    Then::Cut => break,
                    Then::Stall => is_stalled = true,
                }
            }
            if !is_stalled && to.write_all(piece).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
