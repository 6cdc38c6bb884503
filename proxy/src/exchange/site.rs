//! What a request needs of the config: its listener's limits and rules.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use rota_protocol::config::{self, Cidr, Config, HeaderBuffers, ProxyProtocol};
use tokio::sync::Notify;

use super::Failure;
use crate::egress::Egress;
use crate::http1::{Form, HeadError, Request};
use crate::pool::{Pool, Registry};
use crate::route::Table;
use crate::wheel::Wheel;

/// A request that has been through Rota this often is going round in circles.
const MAX_PASSES: usize = 16;

/// One port of a worker, as its connections see it.
pub struct Listener {
    pub port: u16,
    pub site: ArcSwap<Site>,
    /// Set once the port no longer accepts.
    pub drain: OnceLock<Drain>,
    pub drain_began: Notify,
}

/// What happens to the connections of a port that no longer accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    /// Each moves to another worker, as soon as it is between two requests.
    HandOver,
    /// Each is told to close with its next answer.
    Close,
}

/// An immutable snapshot of one listener's config.
pub struct Site {
    pub idle_timeout: Duration,
    pub header_buffers: HeaderBuffers,
    pub proxy_protocol: Option<Arc<ProxyProtocol>>,
    pub(super) trusted_proxies: Vec<Cidr>,
    rules: Table<Rule>,
    /// Set for a forward proxy, which has no rules.
    pub(super) egress: Option<Arc<Egress>>,
}

/// A request, and where it goes.
pub(super) struct Routed {
    pub request: Request,
    pub pool: Result<Arc<Pool>, Failure>,
}

struct Rule {
    route: Arc<str>,
    /// Or why the rule is unavailable.
    pools: Result<Wheel<Arc<Pool>>, Box<str>>,
    turn: AtomicU64,
}

impl Rule {
    fn new(route: &Arc<str>, rule: &config::Rule, pools: &Registry) -> Self {
        let weighted = rule.pools.iter().filter_map(|to| Some((pools.get(&to.name)?.clone(), to.weight.get())));
        let pools = rule.unavailable.as_deref().map_or_else(|| Ok(Wheel::new(weighted)), |why| Err(why.into()));
        Self { route: route.clone(), pools, turn: AtomicU64::new(0) }
    }
}

impl Site {
    /// `previous` is what the listener had before, if anything.
    pub fn new(listener: &config::Listener, config: &Config, pools: &Registry, previous: Option<&Self>) -> Self {
        let egress = listener.forward.as_ref().map(|rules| {
            let previous = previous.and_then(|site| site.egress.as_deref());
            Arc::new(Egress::new(rules, config.resolver.as_ref(), pools.findings(), previous))
        });
        let is_attached =
            |route: &&config::Route| route.listeners.is_empty() || route.listeners.contains(&listener.name);
        let mut rules = Table::default();
        for route in config.routes.iter().filter(is_attached).filter(|_| egress.is_none()) {
            let name: Arc<str> = route.name.as_str().into();
            rules.insert(&route.hosts, route.rules.iter().map(|rule| (&rule.r#match, Rule::new(&name, rule, pools))));
        }
        Self {
            idle_timeout: listener.idle_timeout.get(),
            header_buffers: listener.header_buffers.clone(),
            proxy_protocol: listener.proxy_protocol.clone().map(Arc::new),
            trusted_proxies: config.trusted_proxies.clone(),
            rules,
            egress,
        }
    }

    pub(super) fn route(&self, request: Request) -> Routed {
        Routed { pool: self.pool_for(&request), request }
    }

    fn pool_for(&self, request: &Request) -> Result<Arc<Pool>, Failure> {
        if request.form == Form::Authority {
            return Err(Failure::BadHead(HeadError::Unsupported("CONNECT on a listener that is no forward proxy")));
        } else if request.passes >= MAX_PASSES {
            return Err(Failure::Loop(request.passes));
        }
        let rule = self.rules.find(request.authority(), request.path())?;
        let unavailable = |reason: &str| Failure::Unavailable { route: rule.route.clone(), reason: reason.into() };
        let pools = rule.pools.as_ref().map_err(|reason| unavailable(reason))?;
        let pool = pools.pick(|| rule.turn.fetch_add(1, Ordering::Relaxed));
        pool.cloned().ok_or_else(|| unavailable("every pool of the rule has a weight of 0"))
    }
}
