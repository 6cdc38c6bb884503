//! The source for Gateway API.
//!
//! `parents` resolves the Gateways and ListenerSets, with each `listener` and the `ports` that they
//! share. A Gateway becomes a gateway of the model, and each of its listeners a route without
//! rules. A `route` is then `attach`ed to listeners, and its `rules` become routes and backends of
//! the model. `status` reports on all of them.
//!
//! A change to a route or a Service translates only the routes that it concerns. Any other change
//! translates every route, and only those that then differ reach the model.

mod attach;
mod class;
mod grants;
mod listener;
mod names;
mod objects;
mod parents;
mod ports;
mod route;
mod routes;
mod rules;
mod status;
mod tls_policy;

use std::collections::{BTreeMap, BTreeSet};

use tracing::debug;

pub use self::objects::{Object, Objects, Spec, StoredRoutePolicy};
use self::parents::Parents;
use self::routes::Routes;
pub use self::status::StatusReport;
use self::tls_policy::TlsPolicies;
use super::Change;
use super::native::PolicyReport;
use crate::model::{CoreObjects, Kind, Model, ObjectId};
use crate::resources::{Key, Problem, Table};

#[derive(Default)]
pub struct GatewaySource {
    /// Each object as it was when the model was last updated. The store may be further ahead, and a
    /// status must describe the generation that was compiled.
    objects: Objects,
    parents: Parents,
    /// The keys of the model's routes that stand for listeners.
    listener_routes: BTreeSet<Key>,
    /// Whether each of Rota's classes has its fleet.
    classes: BTreeMap<Key, status::Verdict>,
    tls_policies: TlsPolicies,
    routes: Routes,
    due: Due,
}

/// What has to be translated again.
#[derive(Default)]
struct Due {
    /// The classes, Gateways, ListenerSets and BackendTLSPolicies.
    parents: bool,
    all_routes: bool,
    routes: BTreeSet<ObjectId>,
    /// The Services that have changed.
    services: BTreeSet<Key>,
}

/// Everything that the translation of a route reads.
#[derive(Clone, Copy)]
struct Context<'a> {
    objects: &'a Objects,
    core: &'a CoreObjects,
    model: &'a Model,
    parents: &'a Parents,
    tls_policies: &'a TlsPolicies,
}

impl GatewaySource {
    pub(super) fn apply(
        &mut self,
        change: &Change,
        objects: &Objects,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        if let Change::Spec(kind, key) | Change::Status(kind, key) = change {
            self.update_copy(*kind, key, objects);
        }
        match change {
            Change::Spec(kind, key) if Kind::ROUTES.contains(kind) => {
                self.due.routes.insert((*kind, key.clone()));
            }
            Change::Spec(Kind::ReferenceGrant | Kind::RoutePolicy | Kind::ProxyFleet, _)
            | Change::Namespace => {
                self.due.parents = true;
                self.due.all_routes = true;
            }
            Change::Spec(kind, _) => self.due.parents |= Kind::GATEWAY_API.contains(kind),
            Change::Credentials(_) => self.due.parents = true,
            Change::Service(service) => {
                self.due.parents |= self.tls_policies.of_service(service).next().is_some();
                self.due.services.insert(service.clone());
            }
            Change::Exposure(gateway) => {
                copy(&mut self.objects.exposures, &objects.exposures, gateway);
                stale.insert((Kind::Gateway, gateway.clone()));
                stale.extend(self.parents.sets_of(gateway).map(|set| set.origin.id()));
            }
            _ => {}
        }
    }

    pub(super) fn resync(&mut self, objects: &Objects, stale: &mut BTreeSet<ObjectId>) {
        self.objects = objects.clone();
        self.due.parents = true;
        self.due.all_routes = true;
        stale.extend(objects.other_ids().chain(objects.route_ids()));
    }

    fn update_copy(&mut self, kind: Kind, key: &Key, latest: &Objects) {
        let own = &mut self.objects;
        match kind {
            Kind::GatewayClass => copy(&mut own.classes, &latest.classes, key),
            Kind::Gateway => copy(&mut own.gateways, &latest.gateways, key),
            Kind::ListenerSet => copy(&mut own.listener_sets, &latest.listener_sets, key),
            Kind::ReferenceGrant => copy(&mut own.grants, &latest.grants, key),
            Kind::BackendTLSPolicy => copy(&mut own.tls_policies, &latest.tls_policies, key),
            Kind::RoutePolicy => copy(&mut own.route_policies, &latest.route_policies, key),
            _ => {
                if let Some(routes) = latest.routes.get(&kind) {
                    copy(own.routes.entry(kind).or_default(), routes, key);
                }
            }
        }
    }

    /// Brings the model up to date with the changes that have been applied. It must have its
    /// fleets.
    pub(super) fn translate(
        &mut self,
        core: &CoreObjects,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        let mut due = std::mem::take(&mut self.due);
        if due.parents && self.update_parents(core, model) {
            due.all_routes = true;
            stale.extend(self.objects.other_ids());
        }
        if due.all_routes {
            due.routes.extend(self.routes.ids());
            // In a cluster without a Gateway of Rota's, the routes are all other controllers'.
            if !self.parents.all.is_empty() {
                due.routes.extend(self.objects.route_ids());
            }
        }
        for service in &due.services {
            due.routes.extend(self.routes.of_service(service).cloned());
        }
        for id in &due.routes {
            debug!(kind = ?id.0, route = %id.1, "translating a route");
            let context = Context {
                objects: &self.objects,
                core,
                model,
                parents: &self.parents,
                tls_policies: &self.tls_policies,
            };
            let object = self.objects.route(id);
            let translation =
                object.map(|it| route::translate(context, &it.origin(id.0, &id.1), &it.spec));
            due.services.extend(
                self.routes
                    .set(id, translation.unwrap_or_default(), model, stale),
            );
        }
        let policies = due
            .services
            .iter()
            .flat_map(|it| self.tls_policies.of_service(it));
        stale.extend(policies.map(|policy| policy.origin.id()));
    }

    /// Returns whether anything has changed.
    fn update_parents(&mut self, core: &CoreObjects, model: &mut Model) -> bool {
        let classes = self.objects.classes.keys().filter_map(|key| {
            let class = self.objects.own_class(&key.name)?;
            Some((key.clone(), class::fleet_of(class, model).map(drop)))
        });
        let classes = classes.collect();
        let parents = Parents::resolve(&self.objects, core, model);
        let tls_policies = TlsPolicies::resolve(&self.objects, core);
        if (&classes, &parents, &tls_policies) == (&self.classes, &self.parents, &self.tls_policies)
        {
            return false;
        }
        debug!(
            gateways = parents.gateways.len(),
            "the Gateways or their policies have changed"
        );
        model.set_gateways(parents.gateways.clone());
        let mut gone = std::mem::take(&mut self.listener_routes);
        for parent in parents.all.values() {
            let Ok(gateway) = &parent.gateway else {
                continue;
            };
            let listeners = parent.listeners.iter();
            for (key, route) in
                listeners.flat_map(|it| it.to_routes(&parent.origin, &gateway.key, &gateway.fleet))
            {
                if model.routes().get(&key).is_none_or(|old| **old != route) {
                    model.set_route(&key, Some(route));
                }
                gone.remove(&key);
                self.listener_routes.insert(key);
            }
        }
        for key in gone {
            model.set_route(&key, None);
        }
        self.classes = classes;
        self.parents = parents;
        self.tls_policies = tls_policies;
        true
    }

    /// Replaces each Service in `stale`, whose pools have new results, with the routes that name
    /// it.
    pub(super) fn pass_on_results(&self, stale: &mut BTreeSet<ObjectId>) {
        for (_, service) in stale.split_off(&(Kind::Service, Key::global(""))) {
            stale.extend(self.routes.of_service(&service).cloned());
        }
    }

    pub(super) fn route_policy_report(&self, key: &Key) -> Option<PolicyReport> {
        let policy = self.objects.route_policies.get(key)?;
        let problem = rules::check_route_policy(policy).err();
        Some(PolicyReport::with_problem(
            policy,
            problem.as_ref().map(Problem::invalid),
        ))
    }
}

fn copy<T>(own: &mut Table<T>, latest: &Table<T>, key: &Key) {
    match latest.get(key) {
        Some(object) => own.insert(key.clone(), object.clone()),
        None => own.remove(key),
    };
}
