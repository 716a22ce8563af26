//! PgBouncer, before a PostgreSQL database.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Stdio},
};

use crate::{
    Postgres,
    postgres::{SUPERVISE, unprivileged},
    wait_until,
};

pub struct Pooler {
    pub port: u16,
    _supervisor: Child,
}

impl Postgres {
    pub fn pooler(&self, mode: &str) -> Pooler {
        let Self { host, port: server_port, server, .. } = self;
        let (folder, port) = (
            tempfile::tempdir().unwrap().keep(),
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
        );
        let (user, password) = (server.get_user().unwrap(), String::from_utf8_lossy(server.get_password().unwrap()));
        fs::write(folder.join("password"), format!("\"{user}\" \"{password}\"\n")).unwrap();
        let settings = format!(
            "[databases]\n* = host={host} port={server_port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = password\npool_mode = {mode}\n"
        );
        fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
        let mut command = unprivileged("sh".as_ref(), &folder);
        command.args(["-c", &format!("PATH=$PATH:/usr/sbin; {SUPERVISE}"), "pgbouncer", "pgbouncer.ini"]);
        let supervisor = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until(&format!("PgBouncer has started in {}", folder.display()), || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Pooler { port, _supervisor: supervisor }
    }
}
