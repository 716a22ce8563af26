//! A stand-in for Microsoft SQL Server: it speaks TDS, runs T-SQL in memory and captures changes as CDC does.

#[macro_use]
mod error;
#[macro_use]
mod types;

mod catalog;
mod cdc;
mod exec;
mod query;
mod server;
mod storage;
mod syntax;
mod tds;

use std::fs::OpenOptions;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Long chains of operators nest deeply in the parser and the binder.
const STACK_SIZE: usize = 256 << 20;

/// A stand-in for SQL Server, for tests. It listens on 127.0.0.1 and keeps everything in memory.
#[derive(Parser)]
struct Arguments {
    /// 0 picks a free port
    #[arg(long)]
    port: u16,
    /// Of the login `sa`
    #[arg(long)]
    password: String,
    /// The version of SQL Server to act as
    #[arg(long, default_value = "2025", value_parser = ["2025", "2008r2"])]
    version: String,
    /// Append each batch and RPC statement as a line of JSON
    #[arg(long, value_name = "FILE")]
    log_sql: Option<PathBuf>,
    /// Write the self-signed certificate as PEM
    #[arg(long, value_name = "FILE")]
    cert_out: Option<PathBuf>,
    /// Exit when standard input closes
    #[arg(long)]
    exit_with_stdin: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Arguments::parse();
    let (tls, certificate) = tds::self_signed()?;
    if let Some(path) = &arguments.cert_out {
        std::fs::write(path, certificate)?;
    }
    let log = arguments.log_sql.map(|path| OpenOptions::new().create(true).append(true).open(path)).transpose()?;
    let server = Arc::new(server::Server::new(&arguments.password, arguments.version == "2008r2", log));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port))?;
    println!("listening on {}", listener.local_addr()?);
    if arguments.exit_with_stdin {
        std::thread::spawn(|| {
            let drained = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(drained.is_err().into())
        });
    }
    for socket in listener.incoming().flatten() {
        let (server, tls) = (server.clone(), tls.clone());
        std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || tds::serve(&server, socket, &tls))?;
    }
    Ok(())
}
