//! A listener with one rule and one pool, a scripted client, and backends that the test speaks for.

mod backend;
mod client;
mod peer;
mod response;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rota_http::h1::Decoder;
use rota_protocol::config::{Config, Document};
use rota_protocol::inspect::PoolStats;
use serde_json::{Value, json};

pub use self::backend::{Backend, H2Peer};
pub use self::client::ScriptedClient;
pub use self::peer::Peer;
pub use self::response::Response;
use crate::budget::{Budget, Charge, Owner};
use crate::exchange::{Exchange, ListenerConfig, RouteChange, RouteContext, RouteSet};
use crate::ipc::Discovered;
use crate::net::tls::Certificates;
use crate::telemetry::metrics::RouteMetrics;
use crate::upstream::pool::Registry;

pub const CLIENT_ADDRESS: &str = "198.51.100.1:50000";
const BACKEND_ADDRESS: &str = "192.0.2.1:80";
const BACKUP_ADDRESS: &str = "192.0.2.2:80";

/// The request header of a body without a length.
pub const CHUNKED: &str = "Transfer-Encoding: chunked";
/// The head of a response without a length.
pub const CHUNKED_HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

pub struct Proxy {
    pub config: Arc<ListenerConfig>,
    pub budget: Arc<Budget>,
    pub backend: Backend,
    /// In the pool only if the proxy was made by [`Self::with_backup`].
    pub backup: Backend,
    pools: Registry,
    metrics: Arc<RouteMetrics>,
}

impl Proxy {
    /// `settings` may have the keys `listener`, `rule` and `pool`, each with fields of the config.
    pub fn new(settings: Value) -> Self {
        Self::with_backends(settings, json!([{"address": BACKEND_ADDRESS}]))
    }

    /// Adds a second endpoint. As a backup, it is never the first choice.
    pub fn with_backup(settings: Value) -> Self {
        let backends = json!([
            {"address": BACKEND_ADDRESS},
            {"address": BACKUP_ADDRESS, "backup": true},
        ]);
        Self::with_backends(settings, backends)
    }

    fn with_backends(settings: Value, backends: Value) -> Self {
        // Listening first keeps every connection in memory.
        let backend = Backend::listen(address(BACKEND_ADDRESS));
        let backup = Backend::listen(address(BACKUP_ADDRESS));

        let config = read_config(settings, backends);
        let mut pools = Registry::new(0);
        pools.configure(
            config.pools.clone().into_iter(),
            config.endpoints.clone(),
            config.backend_addresses.clone(),
            Discovered {
                slots: 1,
                ..Discovered::default()
            },
        );
        pools.stop_expecting();
        let certificates = &Certificates::default();
        let mut routes = RouteSet::default();
        routes.update(
            &RouteChange {
                added: Document::of(&config).routes(),
                ..RouteChange::default()
            },
            RouteContext {
                settings: &config,
                pools: &pools,
                certificates,
            },
        );
        let metrics = routes.metrics()["site"].clone();
        let listener = ListenerConfig::new(&config.listeners[0], &config, &pools, None)
            .with_routes(&routes.tables()[0], certificates);
        Self {
            config: Arc::new(listener),
            budget: Budget::for_test(),
            backend,
            backup,
            pools,
            metrics,
        }
    }

    pub fn get(&self, target: &str) -> ScriptedClient {
        self.request(&format!("GET {target}"), &[])
    }

    /// Starts a request with a body of known length, all of which arrives with the head.
    pub fn upload(&self, line: &str, body: &str) -> ScriptedClient {
        let client = self.request(line, &[&format!("Content-Length: {}", body.len())]);
        client.send(body);
        client.end();
        client
    }

    /// Starts a request. `line` is in HTTP/1.1 unless it names a version. What the client sends
    /// before the test's next `await` arrives with the head.
    pub fn request(&self, line: &str, headers: &[&str]) -> ScriptedClient {
        self.request_from(address(CLIENT_ADDRESS).ip(), line, headers)
    }

    pub fn request_from(&self, peer: IpAddr, line: &str, headers: &[&str]) -> ScriptedClient {
        let mut input = BytesMut::from(request_head(line, headers).as_str());
        let head = Decoder::request(&self.config.head_limits)
            .decode_head(&mut input)
            .unwrap()
            .unwrap();
        let has_no_body = head.has_no_body();
        let exchange = Exchange::new(
            head,
            &self.config,
            crate::exchange::Peer {
                address: peer,
                is_tls: false,
                identity: None,
            },
        );
        let charge = Charge::new(&self.budget, Owner::unrouted(peer));
        let client = ScriptedClient::spawn(exchange, charge);
        if has_no_body {
            client.end();
        }
        client
    }

    pub fn usage(&self) -> PoolStats {
        self.pools.get("web").unwrap().usage()
    }

    pub fn has_ejected(&self) -> bool {
        !self.usage().ejected.is_empty()
    }

    /// The number of final responses in the route's metrics.
    pub fn counted_responses(&self) -> u64 {
        self.metrics.response_counts().responses
    }
}

fn read_config(mut settings: Value, backends: Value) -> Config {
    settings["listener"]["name"] = json!("http");
    settings["listener"]["port"] = json!(8080);
    settings["pool"]["backends"] = backends;
    if settings["rule"]["respond"].is_null() {
        settings["rule"]["pools"] = json!([{"name": "web"}]);
    }
    Config::read(&json!({
        "version": 1,
        "listeners": [settings["listener"]],
        "routes": [{"name": "site", "rules": [settings["rule"]]}],
        "pools": {"web": settings["pool"]},
    }))
    .unwrap()
}

/// Writes a head with a `Host`. `line` is in HTTP/1.1 unless it names a version.
pub fn request_head(line: &str, headers: &[&str]) -> String {
    let version = if line.contains(" HTTP/") {
        ""
    } else {
        " HTTP/1.1"
    };
    let mut head = format!("{line}{version}\r\nHost: example.com\r\n");
    for header in headers {
        head += &format!("{header}\r\n");
    }
    head + "\r\n"
}

/// Writes a response with a length.
pub fn response_text(status: u16, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} Reason\r\nContent-Length: {length}\r\n\r\n{body}")
}

pub fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Lets every task do all that it can. This takes a millisecond of the fake clock.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Awaits `future`, and fails the test where it would hang.
pub async fn or_fail<T>(waiting_for: &str, future: impl Future<Output = T>) -> T {
    match tokio::time::timeout(seconds(1000), future).await {
        Ok(value) => value,
        Err(_) => panic!("waited in vain for {waiting_for}"),
    }
}
