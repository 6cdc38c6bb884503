//! From ProxyRoutes to the routes of a config.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::{self, Listener};

use super::allowance::{Allowances, Part, encoded_size};
use super::certificates::Certificates;
use super::hosts::Owners;
use super::placement::Placement;
use super::pools::Pools;
use super::reservations::Reservations;
use super::rules::CheckedRoute;
use super::{Inputs, Route};
use crate::resources::{Key, Problem, Reason, RouteSpec};

pub struct RouteVerdict {
    pub source: Arc<Route>,
    /// What is wrong with the spec itself, in whichever fleet.
    pub flaw: Option<Problem>,
    pub fleets: BTreeMap<String, Placement>,
}

impl RouteVerdict {
    /// Its problems in all fleets, each once.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for problem in self.flaw.iter().chain(self.fleets.values().flat_map(|placement| &placement.problems)) {
            if !problems.contains(problem) {
                problems.push(problem.clone());
            }
        }
        problems
    }
}

/// Every route of the cluster, oldest first, since the earlier of two equal rules wins.
pub struct Routes<'a>(Vec<Candidate<'a>>);

struct Candidate<'a> {
    key: &'a Key,
    /// None if not even its matches can be read.
    checked: Option<Cow<'a, CheckedRoute>>,
    verdict: RouteVerdict,
}

impl<'a> Routes<'a> {
    pub fn new(inputs: &'a Inputs) -> Self {
        let mut routes: Vec<_> = inputs.routes.iter().map(|(key, route)| Candidate::new(key, route)).collect();
        // A manifest that has no creation time is yet to be applied, so it is the youngest.
        routes.sort_by_key(|route| (route.verdict.source.created.is_none(), route.verdict.source.created));
        Self(routes)
    }

    /// The routes that a fleet serves and the pools that they use. A fleet without `listeners` has no config yet.
    pub fn attach(
        &mut self,
        fleet: &str,
        listeners: Option<&[Listener]>,
        pools: &Pools,
        certificates: &mut Certificates,
    ) -> (Vec<config::Route>, BTreeSet<Key>) {
        let mut owners = Owners::default();
        for route in &self.0 {
            route.held_hosts(fleet).for_each(|host| owners.restore(host, &route.key.namespace));
        }
        let (mut served, mut used) = (Vec::new(), BTreeSet::new());
        let mut reservations = Reservations::new(listeners.unwrap_or_default());
        let mut allowances = Allowances::new(fleet);
        for &mut Candidate { key, ref checked, ref mut verdict } in &mut self.0 {
            let (Some(checked), Some(placement)) = (checked, verdict.fleets.get_mut(fleet)) else { continue };
            let CheckedRoute { spec, flaw } = &**checked;
            *placement = Placement::default();
            // Its hosts are paid for first, so that a route whose rules do not fit still holds them.
            if let Err(problem) = allowances.spend(&key.namespace, reservations.largest(key, &spec.hosts), []) {
                placement.problems.push(problem);
                continue;
            }
            placement.claim_hosts(spec, &key.namespace, &mut owners);
            let Some(listeners) = listeners else {
                let message = format!("spec.fleets: the ProxyFleet {fleet} has no config yet; its status says why");
                placement.problems.push(Problem::new(Reason::FleetNotConfigured, message));
                continue;
            };
            // An empty list means "any", so a route that lost all of its listeners or hosts must not be served.
            let Some(names) = placement.find_listeners(spec, fleet, listeners) else { continue };
            if placement.hosts.is_empty() != spec.hosts.is_empty() {
                continue;
            }
            let mut its_pools = BTreeSet::new();
            let rules = match flaw {
                Some(flaw) => flaw.rules.clone(),
                None => placement.find_pools(spec, &key.namespace, pools, &mut its_pools),
            };
            let certificate = placement.find_certificate(spec, &key.namespace, fleet, listeners, certificates);
            let tls = spec.tls.as_ref().map(|tls| config::RouteTls {
                certificate: certificate.as_ref().map(|(secret, _)| secret.to_string()),
                redirect: tls.redirect,
            });
            let hosts = placement.hosts.clone();
            let route = config::Route { name: key.to_string(), listeners: names, hosts, tls, rules };
            let parts = its_pools.iter().flat_map(|pool| pools.parts(pool));
            let parts = parts.chain(certificate.iter().map(|(secret, pem)| Part::certificate(secret, pem)));
            if let Err(problem) = allowances.spend(&key.namespace, encoded_size(&route), parts) {
                placement.problems.insert(0, problem);
                continue;
            }
            used.extend(its_pools);
            if let Some((secret, certificate)) = certificate {
                certificates.serve(&secret, certificate);
            }
            reservations.note(&key.namespace, &route);
            served.push(route);
        }
        let reserve = |route: &Candidate| reservations.reserve(route.key, &route.verdict.fleets.get(fleet)?.hosts);
        served.extend(self.0.iter().filter_map(reserve));
        (served, used)
    }

    pub fn into_verdicts(self) -> BTreeMap<Key, RouteVerdict> {
        self.0.into_iter().map(|route| (route.key.clone(), route.verdict)).collect()
    }
}

impl<'a> Candidate<'a> {
    /// Each of its fleets counts as missing until the route is attached to it.
    fn new(key: &'a Key, route: &'a Arc<Route>) -> Self {
        let (checked, flaw) = match &route.spec {
            Ok(checked) => (Some(Cow::Borrowed(checked)), checked.flaw.as_ref().map(|flaw| flaw.problem.clone())),
            Err(malformed) => {
                let outline = RouteSpec::outline(&malformed.spec);
                let checked = outline.map(|spec| Cow::Owned(CheckedRoute::flawed(spec, &malformed.error)));
                (checked, Some(Problem::invalid(&malformed.error)))
            }
        };
        let fleets = checked.iter().flat_map(|checked| checked.spec.fleets.iter().enumerate()).map(|(index, fleet)| {
            let message = format!("spec.fleets[{index}]: there is no ProxyFleet {fleet:?}");
            (
                fleet.clone(),
                Placement { hosts: Vec::new(), problems: vec![Problem::new(Reason::FleetNotFound, message)] },
            )
        });
        let verdict = RouteVerdict { source: route.clone(), flaw, fleets: fleets.collect() };
        Self { key, checked, verdict }
    }

    /// The hosts that its status says it was granted, and that it still asks for.
    fn held_hosts(&self, fleet: &str) -> impl Iterator<Item = &String> {
        let granted = self.verdict.source.status.in_fleet(fleet).filter(|_| self.verdict.fleets.contains_key(fleet));
        let granted = granted.into_iter().flat_map(|attachment| &attachment.hosts);
        granted.filter(|host| self.checked.as_ref().is_some_and(|checked| checked.spec.hosts.contains(host)))
    }
}
