//! From ProxyRoutes to the routes of a config.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::{self, Listener, Match, PoolRef, Rule, check_host};

use super::allowance::{Allowances, encoded_size};
use super::hosts::Owners;
use super::pools::Pools;
use super::reservations::Reservations;
use super::{Inputs, Route};
use crate::resources::{Key, Problem, Reason, RouteRule, RouteSpec};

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

/// How a route fared in one fleet.
#[derive(Default)]
pub struct Placement {
    /// The hosts that it holds there.
    pub hosts: Vec<String>,
    pub problems: Vec<Problem>,
}

/// Every route of the cluster, oldest first, since the earlier of two equal rules wins.
pub struct Routes<'a>(Vec<Candidate<'a>>);

struct Candidate<'a> {
    key: &'a Key,
    /// None if not even its matches can be read.
    spec: Option<Cow<'a, RouteSpec>>,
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
    ) -> (Vec<config::Route>, BTreeSet<Key>) {
        let mut owners = Owners::default();
        for route in &self.0 {
            route.held_hosts(fleet).for_each(|host| owners.restore(host, &route.key.namespace));
        }
        let (mut served, mut used) = (Vec::new(), BTreeSet::new());
        let mut reservations = Reservations::new(listeners.unwrap_or_default());
        let mut allowances = Allowances::new(fleet);
        for &mut Candidate { key, ref spec, ref mut verdict } in &mut self.0 {
            let (Some(spec), Some(placement)) = (spec, verdict.fleets.get_mut(fleet)) else { continue };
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
            let Some(listeners) = placement.find_listeners(spec, fleet, listeners) else { continue };
            if placement.hosts.is_empty() != spec.hosts.is_empty() {
                continue;
            }
            let mut its_pools = BTreeSet::new();
            let rules = match &verdict.flaw {
                Some(flaw) => spec.rules.iter().filter_map(|rule| unavailable(rule, flaw)).collect(),
                None => placement.find_pools(spec, &key.namespace, pools, &mut its_pools),
            };
            let route = config::Route { name: key.to_string(), listeners, hosts: placement.hosts.clone(), rules };
            let parts = its_pools.iter().flat_map(|pool| pools.parts(pool));
            if let Err(problem) = allowances.spend(&key.namespace, encoded_size(&route), parts) {
                placement.problems.insert(0, problem);
                continue;
            }
            used.extend(its_pools);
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
        let (spec, flaw) = match &route.spec {
            Ok(spec) => (Some(Cow::Borrowed(spec)), check(spec).err()),
            Err(malformed) => {
                (RouteSpec::outline(&malformed.spec).map(Cow::Owned), Some(Problem::invalid(&malformed.error)))
            }
        };
        let fleets = spec.iter().flat_map(|spec| spec.fleets.iter().enumerate()).map(|(index, fleet)| {
            let message = format!("spec.fleets[{index}]: there is no ProxyFleet {fleet:?}");
            (
                fleet.clone(),
                Placement { hosts: Vec::new(), problems: vec![Problem::new(Reason::FleetNotFound, message)] },
            )
        });
        let verdict = RouteVerdict { source: route.clone(), flaw, fleets: fleets.collect() };
        Self { key, spec, verdict }
    }

    /// The hosts that its status says it was granted, and that it still asks for.
    fn held_hosts(&self, fleet: &str) -> impl Iterator<Item = &String> {
        let granted = self.verdict.source.status.in_fleet(fleet).filter(|_| self.verdict.fleets.contains_key(fleet));
        let granted = granted.into_iter().flat_map(|attachment| &attachment.hosts);
        granted.filter(|host| self.spec.as_ref().is_some_and(|spec| spec.hosts.contains(host)))
    }
}

impl Placement {
    fn claim_hosts(&mut self, spec: &RouteSpec, namespace: &str, owners: &mut Owners) {
        for (index, host) in spec.hosts.iter().enumerate().filter(|(_, host)| check_host(host).is_ok()) {
            match owners.claim(host, namespace) {
                Ok(()) => self.hosts.push(host.clone()),
                Err(owner) => {
                    let message =
                        format!("spec.hosts[{index}]: {host} belongs to the namespace {owner}, which came first");
                    self.problems.push(Problem::new(Reason::HostTaken, message));
                }
            }
        }
    }

    /// Those of the listeners that it names which take routes, or `None` if no listener would serve it.
    fn find_listeners(&mut self, spec: &RouteSpec, fleet: &str, listeners: &[Listener]) -> Option<Vec<String>> {
        if spec.listeners.is_empty() && listeners.iter().all(|listener| listener.forward.is_some()) {
            let message = format!("spec.fleets: the ProxyFleet {fleet} has only forward proxies, which take no routes");
            self.problems.push(Problem::new(Reason::ListenerIsForwardProxy, message));
            return None;
        }
        let mut found = Vec::new();
        for (index, name) in spec.listeners.iter().enumerate() {
            let problem = |reason, what| Problem::new(reason, format!("spec.listeners[{index}]: {what}"));
            match listeners.iter().find(|listener| listener.name == *name) {
                Some(Listener { forward: None, .. }) => found.push(name.clone()),
                Some(_) => {
                    let what = format!("{name:?} of the ProxyFleet {fleet} is a forward proxy, which takes no routes");
                    self.problems.push(problem(Reason::ListenerIsForwardProxy, what));
                }
                None => {
                    let what = format!("the ProxyFleet {fleet} has no listener {name:?}");
                    self.problems.push(problem(Reason::ListenerNotFound, what));
                }
            }
        }
        (found.is_empty() == spec.listeners.is_empty()).then_some(found)
    }

    /// A rule is unavailable while a pool that has a share of its requests is.
    fn find_pools(&mut self, spec: &RouteSpec, namespace: &str, pools: &Pools, used: &mut BTreeSet<Key>) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (index, rule) in spec.rules.iter().enumerate() {
            let (mut found, mut missing) = (Vec::new(), Vec::new());
            for (position, pool) in rule.pools.iter().enumerate() {
                let key = Key::new(namespace, &pool.name);
                match pools.check(&key, &format!("spec.rules[{index}].pools[{position}].name")) {
                    Ok(()) => {
                        found.push(PoolRef { name: key.to_string(), weight: pool.weight });
                        used.insert(key);
                    }
                    Err(problem) => missing.push((problem, pool.weight.get())),
                }
            }
            rules.extend(match missing.iter().find(|(_, weight)| *weight > 0 || found.is_empty()) {
                Some((problem, _)) => unavailable(rule, problem),
                None => Some(Rule { r#match: rule.r#match.clone(), pools: found, unavailable: None }),
            });
            self.problems.extend(missing.into_iter().map(|(problem, _)| problem));
        }
        rules
    }
}

/// What the CRD checks too, for an object that was stored under another one.
fn check(spec: &RouteSpec) -> Result<(), Problem> {
    let invalid = |message| Problem::new(Reason::Invalid, message);
    for (index, host) in spec.hosts.iter().enumerate() {
        check_host(host).map_err(|why| invalid(format!("spec.hosts[{index}]: {why}")))?;
    }
    for (index, rule) in spec.rules.iter().enumerate() {
        rule.r#match.check().map_err(|error| Problem::invalid(&error.within(format!("spec.rules[{index}].match"))))?;
        if rule.pools.is_empty() {
            return Err(invalid(format!("spec.rules[{index}].pools: name at least one pool")));
        }
    }
    Ok(())
}

/// The rule with its match alone, or nothing if no request could match it.
fn unavailable(rule: &RouteRule, why: &Problem) -> Option<Rule> {
    let broadest = Match { path: None, ..rule.r#match.clone() };
    let r#match = if broadest.path_prefix.is_some() { broadest } else { rule.r#match.clone() };
    r#match.check().is_ok().then(|| Rule { r#match, pools: Vec::new(), unavailable: Some(why.message.clone()) })
}
