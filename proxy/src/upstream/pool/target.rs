//! The destination of an attempt.

use std::net::SocketAddr;
use std::sync::Arc;

use rota_protocol::config::{Backend, Headers, Host};
use rota_protocol::release::fingerprint;
use xxhash_rust::xxh3::xxh3_64;

use super::transport::Transport;
use crate::ipc::BackendInfo;

/// An address, how to connect to it, and the headers to set on its requests. One address with two
/// sets of headers is two targets.
#[derive(Debug, PartialEq)]
pub struct Target {
    /// The address, followed by a digest of `set_headers` if there are any.
    pub id: String,
    pub address: SocketAddr,
    pub set_headers: Headers,
    pub transport: Arc<Transport>,
    /// The backend's name in TLS, unless the pool's `tls` sets one.
    pub(super) server_name: Option<Box<str>>,
    /// The seed for consistent hashing, which is the same on every worker, node and release.
    pub hash_seed: u64,
}

impl Target {
    /// Creates a target that speaks cleartext HTTP/1.1 and sets no headers.
    pub fn plain(address: SocketAddr) -> Arc<Self> {
        Self::new(address, &Backend::default(), &Arc::default())
    }

    /// Creates the target of another worker's connection that matches no endpoint here. It equals
    /// a configured target only if the connection speaks cleartext HTTP/1.1 and sets no headers.
    pub(super) fn unknown(info: &BackendInfo) -> Arc<Self> {
        Arc::new(Self {
            id: info.target_id.clone(),
            address: info.address,
            set_headers: Headers::default(),
            transport: Arc::default(),
            server_name: None,
            hash_seed: xxh3_64(info.target_id.as_bytes()),
        })
    }

    /// Names the target in another worker. With TLS or HTTP/2, a digest of those settings follows
    /// the id, so that no connection is used with other settings than it was opened with.
    pub(super) fn transfer_id(&self) -> String {
        let transport = &self.transport;
        if !transport.is_tls() && !transport.is_http2() {
            return self.id.clone();
        }
        let server_name = self.server_name.as_deref().unwrap_or_default();
        let mark = BackendInfo::TRANSPORT_MARK;
        format!("{}{mark}{}:{server_name}", self.id, transport.digest())
    }

    pub(super) fn new(
        address: SocketAddr,
        backend: &Backend,
        transport: &Arc<Transport>,
    ) -> Arc<Self> {
        let id = target_id(address, &backend.set_headers);
        let server_name = if transport.is_tls() {
            backend.server_name.clone().or_else(|| dns_name(backend))
        } else {
            None
        };
        Arc::new(Self {
            hash_seed: xxh3_64(id.as_bytes()),
            id,
            address,
            set_headers: backend.set_headers.clone(),
            transport: transport.clone(),
            server_name: server_name.map(Into::into),
        })
    }
}

fn target_id(address: SocketAddr, set_headers: &Headers) -> String {
    if set_headers.is_empty() {
        return address.to_string();
    }
    let headers = serde_json::to_vec(set_headers).unwrap_or_default();
    format!("{address}#{}", fingerprint(&headers))
}

fn dns_name(backend: &Backend) -> Option<String> {
    match backend.parsed_address()?.host {
        Host::Name(name) => Some(name),
        Host::Ip(_) => None,
    }
}
