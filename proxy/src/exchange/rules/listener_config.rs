//! What a request needs of the config: its listener's limits and rules.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rota_http::{Accounting, HeadError, HeadLimits, RequestHead, RequestSource};
use rota_protocol::config::{
    self, Cidr, Config, HeaderBuffers, ListenerProtocol, ProxyProtocol, RouteProtocol, Tracing,
};
use rota_protocol::inspect::{Explanation, Matched, Outcome};
use rustls::ServerConfig;

use super::Peer;
use super::gateway::GatewayListeners;
use super::route_set::ListenerTables;
use super::rule::{Routed, Rule};
use crate::exchange::{Failure, LocalResponse};
use crate::ipc::BackendInfo;
use crate::net::tls::{Certificates, HandshakeOptions};
use crate::policy::client_certificate::CertificateCheck;
use crate::policy::egress::Egress;
use crate::routing::{FallThrough, RouteTable};
use crate::upstream::pool::{Pool, Registry};

/// A request that has been through Rota this often is in a loop.
const MAX_HOPS: usize = 16;

/// An immutable snapshot of one listener's config. A request uses it only while it is routed, so a
/// long request keeps no old config alive.
#[derive(Clone)]
pub struct ListenerConfig {
    pub name: String,
    pub idle_timeout: Duration,
    pub head_limits: HeadLimits,
    /// The time for a request's head, a PROXY header or a TLS handshake.
    pub read_timeout: Duration,
    pub max_response_head: usize,
    pub proxy_protocol: Option<ProxyProtocol>,
    pub tls: Option<Arc<ServerConfig>>,
    pub is_tcp: bool,
    tracing: Option<Arc<Tracing>>,
    /// The limit for all listeners and workers together.
    pub max_connections: u32,
    trusted_proxies: Vec<Cidr>,
    rules: RouteTable<Rule>,
    /// Set for a port of a Gateway.
    gateway: Option<GatewayListeners>,
    /// Set for a forward proxy, which has no rules.
    pub egress: Option<Arc<Egress>>,
}

/// What becomes of a TLS connection, by its server name.
pub enum Handshake {
    Accept(HandshakeOptions),
    /// The connection goes to a backend as it is.
    Passthrough,
    /// No listener of the Gateway takes the connection.
    Refuse,
}

impl ListenerConfig {
    /// Makes a snapshot without rules or TLS. `previous` is the one that it will replace.
    pub fn new(
        listener: &config::Listener,
        config: &Config,
        pools: &Registry,
        previous: Option<&Self>,
    ) -> Self {
        let egress = listener.forward.as_ref().map(|rules| {
            let previous = previous.and_then(|previous| previous.egress.as_deref());
            Arc::new(Egress::new(
                &listener.name,
                rules,
                config.resolver.as_ref(),
                pools.discovered(),
                previous,
            ))
        });
        let buffers = &listener.header_buffers;
        Self {
            name: listener.name.clone(),
            idle_timeout: listener.idle_timeout.get(),
            head_limits: head_limits(buffers),
            read_timeout: buffers.read_timeout.get(),
            max_response_head: buffers.max_response_head_size.bytes(),
            proxy_protocol: listener.proxy_protocol.clone(),
            tls: None,
            is_tcp: listener.protocol == ListenerProtocol::Tcp,
            tracing: config.tracing.clone().map(Arc::new),
            max_connections: config.max_connections.get(),
            trusted_proxies: config.trusted_proxies.clone(),
            rules: RouteTable::default(),
            gateway: None,
            egress,
        }
    }

    /// Takes the listener's rules, and its certificates if it serves HTTPS.
    pub fn with_routes(mut self, tables: &ListenerTables, certificates: &Certificates) -> Self {
        self.rules = tables.rules.clone();
        self.gateway = tables.listener.gateway.then(|| tables.gateway.clone());
        self.tls = (tables.listener.protocol == ListenerProtocol::Https)
            .then(|| certificates.server_config(tables.certificates.clone()));
        self
    }

    /// A forward proxy trusts no `X-Forwarded-For`.
    pub fn source_of(&self, request: &RequestHead, peer: IpAddr, is_tls: bool) -> RequestSource {
        RequestSource::of(request, peer, is_tls, |address| {
            self.egress.is_none()
                && self
                    .trusted_proxies
                    .iter()
                    .any(|range| range.0.contains(&address))
        })
    }

    /// Finds the rule for `request`, and applies it.
    pub fn route(&self, request: &mut RequestHead, source: RequestSource, peer: Peer) -> Routed {
        match self.find_rule(request, Some(peer)) {
            Ok((rule, certificates)) => {
                rule.apply(request, source, peer, certificates, self.tracing.as_deref())
            }
            Err(failure) => Routed {
                response: Some(failure.into()),
                ..Routed::default()
            },
        }
    }

    pub fn is_gateway(&self) -> bool {
        self.gateway.is_some()
    }

    /// Returns the name and protocol of a Gateway's port, or `None` for a listener of the fleet.
    pub fn gateway_port(&self) -> Option<String> {
        let protocol = match (&self.tls, self.is_tcp) {
            (Some(_), _) => "TLS",
            (None, true) => "TCP",
            (None, false) => "HTTP",
        };
        self.is_gateway()
            .then(|| format!("{} {protocol}", self.name))
    }

    /// Refuses a connection from a worker that has another [`Self::gateway_port`] on this port.
    pub fn check_gateway_port(&self, of_sender: &Option<String>) -> anyhow::Result<()> {
        anyhow::ensure!(
            *of_sender == self.gateway_port(),
            "the two workers have different listeners on that port"
        );
        Ok(())
    }

    /// Whether this listener's connections stay if `next` has its port. Those of a Gateway must
    /// never reach the routes of another.
    pub fn continues_as(&self, next: &config::Listener) -> bool {
        let is_same = self.is_gateway() == next.gateway
            && self.name == next.name
            && self.tls.is_some() == (next.protocol == ListenerProtocol::Https)
            && self.is_tcp == (next.protocol == ListenerProtocol::Tcp);
        is_same || !(self.is_gateway() || next.gateway)
    }

    pub fn handshake_for(&self, server_name: Option<&str>) -> Handshake {
        let rule = self.rules.find_for_connection(server_name);
        let certificate_request = match (&self.gateway, rule) {
            (None, rule) => rule
                .and_then(Rule::certificate_check)
                .map(|it| it.request(false)),
            (Some(gateway), rule) => match gateway.for_server_name(server_name) {
                Some(listener) if listener.protocol == RouteProtocol::Http || rule.is_some() => {
                    listener.certificates.as_ref().map(|it| it.request(true))
                }
                _ => return Handshake::Refuse,
            },
        };
        match rule.filter(|rule| rule.protocol != RouteProtocol::Http) {
            Some(rule) if !rule.has_tls => Handshake::Passthrough,
            stream => Handshake::Accept(HandshakeOptions {
                certificate_request,
                is_stream: stream.is_some(),
            }),
        }
    }

    /// Returns the rule of a TLS or TCP route for a connection that is passed on whole.
    pub(in crate::exchange) fn stream_rule(&self, server_name: Option<&str>) -> Option<&Rule> {
        let rule = self.rules.find_for_connection(server_name)?;
        (rule.protocol != RouteProtocol::Http).then_some(rule)
    }

    /// Finds the pool for a backend connection that has come from another worker with its client.
    /// If the config has no such pool, a stand-in closes the connection after its present use.
    pub fn pool_for_transfer(&self, backend: &BackendInfo, pools: &Registry) -> Arc<Pool> {
        let Some(egress) = &self.egress else {
            return pools.get_or_stand_in(&backend.pool);
        };
        let stand_in = || Pool::retired(&backend.pool, config::Pool::default());
        egress.pool_for_transfer(backend).unwrap_or_else(stand_in)
    }

    /// Describes what would become of a request. Nothing is sent, looked up or counted.
    pub(super) fn explain(&self, mut request: RequestHead, peer: IpAddr) -> Explanation {
        let source = self.source_of(&request, peer, self.tls.is_some());
        let (matched, outcome) = self
            .dry_run(&mut request, source)
            .unwrap_or_else(|failure| (None, LocalResponse::of_failure(failure).describe()));
        Explanation {
            listener: self.name.clone(),
            client: source.client,
            matched,
            outcome,
        }
    }

    fn dry_run(
        &self,
        request: &mut RequestHead,
        source: RequestSource,
    ) -> Result<(Option<Matched>, Outcome), Failure> {
        if let Some(egress) = &self.egress {
            let destination = egress.dry_run(source.client, request)?.to_string();
            return Ok((None, Outcome::Egress { destination }));
        }
        let (matched, outcome) = self.find_rule(request, None)?.0.explain(request, source);
        Ok((Some(matched), outcome))
    }

    /// Also returns the check of client certificates that a Gateway's listener has.
    fn find_rule(
        &self,
        request: &mut RequestHead,
        peer: Option<Peer>,
    ) -> Result<(&Rule, Option<&CertificateCheck>), Failure> {
        if request.is_connect() {
            return Err(Failure::BadHead(HeadError::Unsupported(
                "CONNECT on a listener that is no forward proxy",
            )));
        }
        if request.rota_hops() >= MAX_HOPS {
            return Err(Failure::Loop(request.rota_hops()));
        }
        let Some(gateway) = &self.gateway else {
            return Ok((self.rules.find(request, FallThrough::Never)?, None));
        };
        let listener = gateway.for_request(request.authority(), peer)?;
        let rule = self.rules.find(request, listener.fall_through)?;
        Ok((rule, listener.certificates.as_deref()))
    }
}

fn head_limits(buffers: &HeaderBuffers) -> HeadLimits {
    HeadLimits {
        initial_size: buffers.initial_size.bytes(),
        large_size: buffers.large_buffers.size.bytes(),
        large_count: buffers.large_buffers.count.get() as usize,
        max_fields: buffers.max_fields.get() as usize,
        accounting: match buffers.accounting {
            config::Accounting::Packed => Accounting::Packed,
            config::Accounting::Nginx => Accounting::Nginx,
        },
    }
}
