//! The metrics and the health check of `sync --follow`.

use std::{sync::Arc, thread};

use chrono::Utc;
use tiny_http::{Header, Response, Server};

use crate::{
    config::Config,
    error::{Error, Result},
    model::AlertKind,
    monitor::{Journal, Status},
    report,
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9464";

pub struct Endpoint(Arc<Server>);

impl Endpoint {
    /// Serves from a thread of its own, so that it answers during the longest pass.
    pub fn start(listen: Option<&str>, config: &Config) -> Result<Option<Self>> {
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
                let (code, text) = answer(request.url().split('?').next().unwrap_or(""), &config);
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

fn answer(path: &str, config: &Config) -> (u16, String) {
    let status = || Status::of(&Journal::read(&config.alerting.status_file), config, Utc::now());
    match path {
        "/metrics" => (200, report::metrics::text(&status())),
        "/health" => {
            // Lag is judged afresh, so that a pass that hangs shows.
            let status = status();
            let kinds = status
                .alerts
                .iter()
                .map(|it| it.alert.kind)
                .chain(status.conditions(&config.alerting).into_iter().map(|it| it.kind));
            match kinds
                .into_iter()
                .find(|kind| matches!(kind, AlertKind::RunFailed | AlertKind::CaptureStalled | AlertKind::Lag))
            {
                Some(kind) => (503, format!("{kind}\n")),
                None => (200, "ok\n".into()),
            }
        }
        _ => (404, "try /metrics or /health\n".into()),
    }
}
