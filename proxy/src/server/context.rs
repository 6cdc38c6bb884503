//! What a client's connection has in any protocol, besides its socket.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rota_http::RequestHead;

use super::{Drain, Listener};
use crate::budget::{Charge, Owner};
use crate::exchange::{
    self, Client, ClientStream, Exchange, ExchangeSnapshot, Failure, NextStep, Peer, Restorer,
};
use crate::net::tls::ClientIdentity;
use crate::os::timer::Timer;
use crate::telemetry::measurements::MeasuredConnection;
use crate::upstream::ClientBackends;

pub struct ClientContext {
    pub address: SocketAddr,
    pub listener: Arc<Listener>,
    pub is_tls: bool,
    /// Set if the handshake has asked for a certificate, or was with a Gateway.
    pub identity: Option<Arc<ClientIdentity>>,
    pub timer: Timer,
    pub backends: ClientBackends,
    pub charge: Charge,
    pub measured: MeasuredConnection,
}

impl ClientContext {
    pub fn new(address: SocketAddr, listener: Arc<Listener>, is_tls: bool) -> Self {
        let timer = Timer::new(listener.config.load().idle_timeout);
        Self {
            address,
            charge: Charge::of_connection(&listener.budget, Owner::unrouted(address.ip())),
            listener,
            is_tls,
            identity: None,
            timer,
            backends: ClientBackends::default(),
            measured: MeasuredConnection::open(),
        }
    }

    pub fn idle_timeout(&self) -> Duration {
        self.listener.config.load().idle_timeout
    }

    /// Counts a request's head, and routes it by the current config.
    pub fn new_exchange(&self, request: RequestHead) -> Exchange {
        let listener = &self.listener;
        listener
            .metrics
            .count_head(request.fields.as_bytes().len(), request.longest_line());
        let peer = Peer {
            address: self.address.ip(),
            is_tls: self.is_tls,
            identity: self.identity.as_deref(),
        };
        Exchange::new(request, &listener.config.load(), peer)
    }

    /// Rebuilds an exchange that has come from another worker.
    pub fn restore_exchange(
        &mut self,
        snapshot: ExchangeSnapshot,
        restorer: &mut Restorer,
    ) -> anyhow::Result<Exchange> {
        Exchange::restore(
            snapshot,
            &self.listener.config.load(),
            &mut self.backends,
            restorer,
        )
    }

    /// Lends the connection to an exchange.
    pub fn client<'a>(&'a mut self, stream: &'a mut dyn ClientStream) -> Client<'a> {
        let is_closing = match self.listener.state().drain() {
            None | Some(Drain::Move) => false,
            Some(Drain::MoveOrClose) => self.is_tls,
            Some(Drain::Close) => true,
        };
        Client {
            stream,
            address: self.address,
            timer: &mut self.timer,
            backends: &mut self.backends,
            metrics: &self.listener.metrics,
            shard: self.measured.shard(),
            is_closing,
            charge: &mut self.charge,
            is_shared: false,
            is_crowded: false,
        }
    }

    /// Responds to a request whose head could not be read.
    pub async fn refuse(&mut self, stream: &mut dyn ClientStream, failure: Failure) -> NextStep {
        let is_tls = self.is_tls;
        let timeout = self.idle_timeout();
        exchange::refuse(self.client(stream), failure, is_tls, timeout).await
    }
}
