//! A fleet and its listeners.

use std::sync::Arc;

use rota_protocol::config::{self, Config};

use super::{Certificate, Origin, Tenancy};
use crate::resources::{IngressSettings, Key};

/// A set of proxy pods that share one config.
pub struct Fleet {
    pub origin: Arc<Origin>,
    /// A fleet that is being deleted gets no config, and routes treat it as missing.
    pub is_deleting: bool,
    /// `None` if the fleet's spec or one of its policies cannot be used. The fleet then keeps the
    /// settings that it runs with, while its routes and endpoints stay current.
    pub settings: Option<FleetSettings>,
    pub tenancy: Tenancy,
    pub ingress: IngressSettings,
}

#[derive(Clone)]
pub struct FleetSettings {
    /// The listeners, routes, pools, endpoints and certificates in it are ignored.
    pub config: Config,
    pub listeners: Vec<Listener>,
    /// The ports that the pods open besides their listeners.
    pub other_ports: Vec<u16>,
}

/// A port on which a fleet accepts connections.
#[derive(Clone)]
pub struct Listener {
    pub origin: Arc<Origin>,
    /// Has the name by which routes and the config refer to the listener.
    pub config: config::Listener,
    /// For clients whose host has no certificate.
    pub default_certificate: Option<Certificate>,
}

impl Fleet {
    pub fn name(&self) -> &str {
        &self.origin.key.name
    }
}

impl Listener {
    /// Makes the listener at `index` in a fleet's spec. `secret` has its default certificate.
    pub fn of_fleet(
        origin: &Arc<Origin>,
        index: usize,
        config: config::Listener,
        secret: Option<Key>,
    ) -> Self {
        let default_certificate = secret.map(|secret| Certificate {
            origin: origin.clone(),
            field: format!("spec.listeners[{index}].defaultCertificateRef").into(),
            secret,
        });
        Self {
            origin: origin.clone(),
            config,
            default_certificate,
        }
    }

    /// Whether the listener takes routes with hosts, as a forward proxy and a TCP listener do not.
    /// The port of a Gateway takes only that Gateway's.
    pub fn takes_routes(&self) -> bool {
        self.config.takes(config::RouteProtocol::Http, false)
    }

    pub fn is_https(&self) -> bool {
        self.config.protocol == config::ListenerProtocol::Https
    }
}
