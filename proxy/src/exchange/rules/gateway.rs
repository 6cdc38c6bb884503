//! The listeners that share one port of a Gateway. Each has its own host, routes and TLS settings.

use std::sync::Arc;

use rota_protocol::config::RouteProtocol;

use super::Peer;
use crate::exchange::Failure;
use crate::policy::client_certificate::CertificateCheck;
use crate::routing::{FallThrough, HostTable, RouteError};

pub struct GatewayListener {
    pub protocol: RouteProtocol,
    pub fall_through: FallThrough,
    pub certificates: Option<Arc<CertificateCheck>>,
    /// False if it lacks its certificate or has settings that cannot be used. It then serves
    /// nothing, and still keeps its host from broader listeners.
    pub is_usable: bool,
}

#[derive(Clone, Default)]
pub struct GatewayListeners {
    by_host: HostTable<Arc<GatewayListener>>,
    hostless: Option<Arc<GatewayListener>>,
}

impl GatewayListeners {
    pub fn set_host(&mut self, host: Option<&str>, listener: Option<Arc<GatewayListener>>) {
        match host {
            Some(host) => self.by_host.set(host, listener),
            None => self.hostless = listener,
        }
    }

    fn find(&self, host: &[u8]) -> Option<&GatewayListener> {
        let listener = self.by_host.find(host).or(self.hostless.as_ref())?;
        listener.is_usable.then_some(listener)
    }

    pub fn for_server_name(&self, name: Option<&str>) -> Option<&GatewayListener> {
        self.find(name.unwrap_or_default().as_bytes())
    }

    /// Returns the listener of a request. Over TLS, that has to be the one that the handshake
    /// has chosen. There is no `peer` in a dry run.
    pub fn for_request(
        &self,
        authority: &[u8],
        peer: Option<Peer>,
    ) -> Result<&GatewayListener, Failure> {
        let listener = self.find(authority).ok_or(RouteError::NoRoute)?;
        if let Some(peer) = peer.filter(|peer| peer.is_tls) {
            let name = peer.identity.and_then(|it| it.server_name.as_deref());
            if !self
                .for_server_name(name)
                .is_some_and(|it| std::ptr::eq(it, listener))
            {
                return Err(Failure::OtherListener);
            }
        }
        if listener.protocol != RouteProtocol::Http {
            return Err(Failure::Passthrough);
        }
        Ok(listener)
    }
}
