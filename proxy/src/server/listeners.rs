//! All listeners of a worker. The supervisor owns their sockets, and every worker accepts from the
//! same ones.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use rota_protocol::config;
use rota_protocol::control::ResponseCounts;
use rota_protocol::inspect::{ExplainRequest, Explanation};
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;
use tracing::debug;

use super::{Drain, Listener, Server, accept};
use crate::exchange::{self, ListenerConfig, RouteChange, RouteContext, RouteSet};
use crate::os::sys;
use crate::telemetry::log::access;
use crate::telemetry::metrics::{Metrics, RouteMetrics, unrouted_traffic};

/// The sockets of the listeners that a config adds, by port.
type NewSockets = BTreeMap<u16, AsyncFd<OwnedFd>>;

pub struct Listeners {
    /// Listeners that the config no longer has, and whose last connections are still open.
    removed: Vec<Weak<Listener>>,
    server: Arc<Server>,
    by_port: BTreeMap<u16, Accepting>,
    routes: RouteSet,
    is_draining: bool,
}

struct Accepting {
    listener: Arc<Listener>,
    /// `None` once the listener drains.
    task: Option<JoinHandle<()>>,
}

impl Listeners {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            by_port: BTreeMap::new(),
            removed: Vec::new(),
            routes: RouteSet::default(),
            is_draining: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_port.is_empty()
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn get(&self, port: u16) -> Option<&Arc<Listener>> {
        self.by_port.get(&port).map(|accepting| &accepting.listener)
    }

    pub fn routes(&self) -> &BTreeMap<Arc<str>, Arc<RouteMetrics>> {
        self.routes.metrics()
    }

    pub fn route_count(&self) -> usize {
        self.routes.count()
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Listener>> {
        self.by_port.values().map(|accepting| &accepting.listener)
    }

    /// Registers the sockets of the listeners that are new, without accepting from them yet.
    pub fn register(
        &self,
        listeners: &[config::Listener],
        mut sockets: BTreeMap<u16, OwnedFd>,
    ) -> Result<NewSockets> {
        let mut new = NewSockets::new();
        for listener in listeners.iter().filter(|_| !self.is_draining) {
            let port = u16::from(listener.port);
            if self
                .get(port)
                .is_some_and(|it| it.config.load().continues_as(listener))
            {
                continue;
            }
            match sockets.remove(&port) {
                Some(socket) => _ = new.insert(port, sys::watch(socket)?),
                // The supervisor has reported that it cannot bind the port.
                None if listener.gateway => {}
                None => bail!("no socket came for port {port}"),
            }
        }
        Ok(new)
    }

    /// Gives each listener a new snapshot, starts the new listeners, and drains those that the
    /// settings lack.
    pub async fn configure(
        &mut self,
        change: &RouteChange<'_>,
        context: RouteContext<'_>,
        mut sockets: NewSockets,
    ) {
        let settings = context.settings;
        self.routes.update(change, context);
        access::set_format(settings.access_log.format);
        let mut previous = std::mem::take(&mut self.by_port);
        for tables in self.routes.tables() {
            let port = u16::from(tables.listener.port);
            let running = previous.get(&port).map(|it| it.listener.config.load_full());
            let config = ListenerConfig::new(
                &tables.listener,
                settings,
                context.pools,
                running.as_deref(),
            )
            .with_routes(tables, context.certificates);
            if running.is_some_and(|it| it.continues_as(&tables.listener))
                && let Some(accepting) = previous.remove(&port)
            {
                accepting.listener.config.store(Arc::new(config));
                self.by_port.insert(port, accepting);
            } else if let Some(socket) = sockets.remove(&port) {
                let budget = self.server.budget.clone();
                let listener = Arc::new(Listener::new(port, Arc::new(config), budget));
                let task = tokio::spawn(accept::run(socket, listener.clone(), self.server.clone()));
                self.by_port.insert(
                    port,
                    Accepting {
                        listener,
                        task: Some(task),
                    },
                );
            }
        }
        for removed in previous.values_mut() {
            removed.drain(Drain::Close).await;
            self.removed.push(Arc::downgrade(&removed.listener));
        }
        self.removed.retain(|listener| listener.strong_count() > 0);
    }

    /// Like [`Self::configure`], for a change that leaves the settings as they are.
    pub fn patch(&mut self, change: &RouteChange, context: RouteContext) {
        let changed = self.routes.update(change, context);
        for (index, tables) in self.routes.tables().iter().enumerate() {
            // The fleet's own listeners are always updated, for a new default certificate.
            let is_unchanged = tables.listener.gateway && !changed.contains(&index);
            if !is_unchanged && let Some(listener) = self.get(tables.listener.port.into()) {
                let config = ListenerConfig::clone(&listener.config.load());
                listener
                    .config
                    .store(Arc::new(config.with_routes(tables, context.certificates)));
            }
        }
    }

    /// Makes every connection check whether it should move to a worker with fewer clients.
    pub fn rebalance(&self) {
        for listener in self.all() {
            listener.rebalance();
        }
    }

    /// Sends each WebSocket's client a close frame.
    pub fn close_websockets(&self) {
        for listener in self.all() {
            listener.set_ending();
        }
        for listener in self.removed.iter().filter_map(Weak::upgrade) {
            listener.set_ending();
        }
    }

    /// Moves what has been counted since the last call into `metrics`.
    pub fn collect(&self, metrics: &mut Metrics) {
        for listener in self.all() {
            let config = listener.config.load();
            listener.metrics.collect(&config.name, metrics);
            if let Some(egress) = &config.egress {
                egress.metrics.collect(metrics);
            }
        }
        for route in self.routes().values() {
            route.collect(metrics);
        }
    }

    /// Counts the responses of each route and forward proxy that has had any.
    pub fn traffic(&self) -> BTreeMap<String, ResponseCounts> {
        let forward_proxies = self
            .all()
            .filter_map(|listener| Some(listener.config.load().egress.as_ref()?.metrics.clone()));
        let mut traffic = BTreeMap::from_iter(unrouted_traffic());
        for route in self.routes().values().cloned().chain(forward_proxies) {
            let counts = route.response_counts();
            if counts.responses > 0 {
                let sum = traffic.entry(route.name.to_string()).or_default();
                sum.responses += counts.responses;
                sum.errors += counts.errors;
                *sum.late_errors.get_or_insert(0) += counts.late_errors.unwrap_or(0);
            }
        }
        traffic
    }

    pub fn explain(&self, request: &ExplainRequest) -> Result<Explanation, String> {
        let configs: Vec<_> = self
            .all()
            .map(|listener| (listener.port, listener.config.load_full()))
            .collect();
        exchange::explain(request, &configs)
    }

    pub async fn drain(&mut self, drain: Drain) {
        self.is_draining = true;
        self.server.own_counters.set_accepting(false);
        for accepting in self.by_port.values_mut() {
            accepting.drain(drain).await;
        }
    }
}

impl Accepting {
    /// When this returns, every connection that the listener will ever accept has been counted.
    async fn drain(&mut self, drain: Drain) {
        debug!(port = self.listener.port, ?drain, "draining a listener");
        if let Some(task) = self.task.take() {
            task.abort();
            let _ = task.await;
        }
        self.listener.set_drain(drain);
    }
}
