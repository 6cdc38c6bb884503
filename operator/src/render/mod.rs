//! From resources to each fleet's proxy config, and to a verdict on each resource. There is no I/O here, so the
//! controller and `rota-operator render` agree.

mod allowance;
mod backend_tls;
mod certificates;
mod endpoints;
mod hosts;
mod pem;
mod placement;
mod pools;
mod reservations;
mod routes;
mod rules;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_protocol::config::Config;

use crate::resources::{
    FleetSpec, FleetStatus, HeaderBufferSpec, Key, PoolSpec, PoolStatus, Problem, RolloutSpec, RouteStatus, Stored,
    Table,
};
pub use backend_tls::{CaSource, ca_sources};
use certificates::Certificates;
pub use endpoints::{ServicePorts, Slice};
pub use pem::{CaObject, TLS_SECRET_TYPE, TlsSecret};
use pools::Pools;
pub use routes::RouteVerdict;
use routes::Routes;
use rules::CheckedRoute;

pub type Fleet = Stored<FleetSpec, FleetStatus>;
pub type Pool = Stored<PoolSpec, PoolStatus>;
pub type Route = Stored<CheckedRoute, RouteStatus>;

/// Everything that a config depends on.
#[derive(Default)]
pub struct Inputs {
    pub fleets: Table<Fleet>,
    pub header_buffer_policies: Table<Stored<HeaderBufferSpec>>,
    pub rollout_policies: Table<Stored<RolloutSpec>>,
    pub pools: Table<Pool>,
    pub routes: Table<Route>,
    pub services: Table<ServicePorts>,
    pub slices: Table<Slice>,
    pub tls_secrets: Table<TlsSecret>,
    /// Of a cluster, only the [`ca_sources`].
    pub ca_objects: BTreeMap<CaSource, Arc<CaObject>>,
}

pub struct Rendering {
    pub fleets: BTreeMap<String, RenderedFleet>,
    pub verdicts: Verdicts,
}

pub struct RenderedFleet {
    pub source: Arc<Fleet>,
    /// Its rollout policy, or why its spec and policies cannot be used.
    pub policy: Result<RolloutSpec, Problem>,
    /// None for a fleet that has never been usable.
    pub config: Option<Config>,
    /// What is wrong with the default certificates of its listeners, if they name any.
    pub default_certificates: Option<Vec<Problem>>,
}

#[derive(Default)]
pub struct Verdicts {
    pub routes: BTreeMap<Key, RouteVerdict>,
    pub pools: BTreeMap<Key, PoolVerdict>,
}

pub struct PoolVerdict {
    pub source: Arc<Pool>,
    pub problems: Vec<Problem>,
    /// The DNS names among its backends, as a supervisor spells them.
    pub names: Vec<String>,
}

/// Renders every fleet. Each config passes [`Config::read`], whatever is wrong with the inputs.
///
/// A fleet whose own spec or policies cannot be used keeps the settings of the config that `running` gives for its
/// name and UID, while its routes and endpoints stay current. That config also has the last good certificate of a
/// Secret that has turned bad.
pub fn render(inputs: &Inputs, running: impl Fn(&str, &str) -> Option<Config>) -> Rendering {
    let mut pools = Pools::resolve(inputs);
    let mut routes = Routes::new(inputs);
    let mut fleets = BTreeMap::new();
    for (Key { name, .. }, fleet) in inputs.fleets.iter().filter(|(_, fleet)| !fleet.deleting) {
        let (policy, mut config) = match settings::render(fleet, inputs) {
            Ok((config, policy)) => (Ok(policy), Some(config)),
            Err(problem) => (Err(problem), running(name, &fleet.uid)),
        };
        let served_now = || running(name, &fleet.uid).map(|config| config.certificates).unwrap_or_default();
        let mut certificates = Certificates::new(&inputs.tls_secrets, served_now);
        let default_certificates =
            config.as_mut().and_then(|config| certificates.serve_defaults(&mut config.listeners));
        let listeners = config.as_ref().map(|config| config.listeners.as_slice());
        let (served, used) = routes.attach(name, listeners, &pools, &mut certificates);
        if let Some(config) = &mut config {
            (config.routes, config.certificates) = (served, certificates.into_used());
            pools.fill(name, config, &used);
        }
        fleets.insert(name.clone(), RenderedFleet { source: fleet.clone(), policy, config, default_certificates });
    }
    Rendering { fleets, verdicts: Verdicts { routes: routes.into_verdicts(), pools: pools.into_verdicts() } }
}
