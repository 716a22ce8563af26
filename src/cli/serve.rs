//! The metrics and the health check of `sync --follow`.

use std::{sync::Arc, thread};

use tiny_http::{Header, Response, Server};

use crate::{
    config::Config,
    error::{Error, Result},
    monitor::{Board, Status},
    report,
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9464";

pub struct Endpoint(Arc<Server>);

impl Endpoint {
    /// Serves from a thread of its own, so that it answers during the longest pass.
    pub fn start(listen: Option<&str>, config: &Config, board: Board) -> Result<Option<Self>> {
        let address = match listen {
            Some("off") => return Ok(None),
            Some(port) if port.parse::<u16>().is_ok() => format!("127.0.0.1:{port}"),
            address => address.unwrap_or(DEFAULT_ADDRESS).to_owned(),
        };
        let server = match Server::http(&address) {
            Ok(server) => Arc::new(server),
            Err(error) if listen.is_some() => return Err(Error::usage(format!("cannot listen on {address}: {error}"))),
            // Most likely the runner of another source has it.
            Err(error) => {
                tracing::warn!(
                    "metrics are not served: cannot listen on {address}: {error}; choose a port with --listen"
                );
                return Ok(None);
            }
        };
        tracing::info!("serving /metrics and /health on {}", server.server_addr());
        let (requests, config) = (server.clone(), config.clone());
        thread::spawn(move || {
            for request in requests.incoming_requests() {
                let (code, text) = answer(request.url().split('?').next().unwrap_or(""), &board.status(&config));
                let plain = Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                    .expect("a valid header");
                // A client that has gone away is its own affair.
                let _ = request.respond(Response::from_string(text).with_status_code(code).with_header(plain));
            }
        });
        Ok(Some(Self(server)))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

fn answer(path: &str, status: &Status) -> (u16, String) {
    match path {
        "/metrics" => (200, report::metrics::text(status)),
        "/health" if status.is_healthy => (200, "ok\n".into()),
        "/health" => (503, status.troubles().next().map_or("starting\n".into(), |alert| format!("{}\n", alert.kind))),
        _ => (404, "try /metrics or /health\n".into()),
    }
}
