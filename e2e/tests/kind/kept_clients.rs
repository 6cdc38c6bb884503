//! HTTP/2 clients that keep their connections, as browsers and gRPC clients do.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hyper::Request;
use rota_e2e::backend::streams::GRPC_PATH;
use rota_e2e::wait;
use serde_json::json;
use tokio::sync::watch;

use crate::http2::Connection;
use crate::https::{HOST, Issued, issue, put_secret};
use crate::test_env::{Repair, TestEnv};

const CONNECTIONS: usize = 24;
/// Each client's pause between requests, which leaves CPU for the cluster.
const PAUSE: Duration = Duration::from_millis(200);

/// Every fourth request of a client is a gRPC call.
pub struct KeptClients {
    issued: Issued,
    /// The value of the header `x-fault`, which the release `faulty` reads.
    fault: watch::Sender<&'static str>,
    good_responses: AtomicU64,
    stop: AtomicBool,
}

impl KeptClients {
    /// Gives the fleet two workers on each node, and HTTP/2 on both sides.
    pub fn prepare(env: &TestEnv) -> Result<Self> {
        let issued = issue()?;
        put_secret(env, "shop", &issued, &issued)?;
        let listener = json!({
            "name": "https",
            "protocol": "HTTPS",
            "port": 8080,
            "defaultCertificateRef": {"namespace": env.namespace, "name": "shop"},
        });
        env.patch("upstreampool/web", &json!({"spec": {"protocol": "HTTP2"}}))?;
        env.fleet()
            .edit(json!({"listeners": [listener], "workers": {"count": 2}}))?;
        env.fleet().wait_until_ready()?;
        Ok(Self {
            issued,
            fault: watch::Sender::new("500"),
            good_responses: 0.into(),
            stop: false.into(),
        })
    }

    /// Runs `action` while the clients send requests to these addresses.
    pub fn run<T>(
        &self,
        addresses: &[SocketAddr],
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        for &address in addresses {
            wait::until("HTTPS is served", || self.connect(address))?;
        }
        thread::scope(|scope| {
            let _stop = Repair(|| {
                self.stop.store(true, Ordering::Relaxed);
                Ok(())
            });
            for &address in addresses.iter().cycle().take(CONNECTIONS) {
                scope.spawn(move || self.keep_sending(address));
            }
            self.wait_for_good_responses()?;
            action()
        })
    }

    pub fn ask_for_fault(&self, fault: &'static str) {
        self.fault.send_replace(fault);
    }

    pub fn wait_for_good_responses(&self) -> Result<()> {
        let goal = self.good_responses.load(Ordering::Relaxed) + 2 * CONNECTIONS as u64;
        wait::until_true("the clients are served", || {
            Ok(self.good_responses.load(Ordering::Relaxed) >= goal)
        })
    }

    fn connect(&self, address: SocketAddr) -> Result<Connection> {
        Connection::open(address, HOST, self.issued.cert.der())
    }

    /// Runs one client. It reconnects only when the proxy has closed its connection.
    fn keep_sending(&self, address: SocketAddr) {
        let mut connection = self.connect(address);
        for turn in (0..).take_while(|_| !self.stop.load(Ordering::Relaxed)) {
            let request = if turn % 4 == 3 {
                Request::post(format!("https://{HOST}{GRPC_PATH}"))
                    .header("content-type", "application/grpc")
                    .header("te", "trailers")
            } else {
                Request::get(format!("https://{HOST}/"))
            };
            let request = request.header("x-fault", *self.fault.borrow());
            match connection
                .as_mut()
                .map(|connection| connection.send(request))
            {
                Ok(Ok(response)) if response.status == 200 => {
                    self.good_responses.fetch_add(1, Ordering::Relaxed);
                }
                Ok(Ok(_)) => {}
                _ => connection = self.connect(address),
            }
            thread::sleep(PAUSE);
        }
    }
}
