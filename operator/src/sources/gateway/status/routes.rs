//! The status of a route or a BackendTLSPolicy. It is a list with an entry for each parent and
//! controller.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::conditions::{Conditions, PARTIALLY_INVALID};
use super::{StatusReport, combine};
use crate::model::{Diagnostic, ObjectId, Results};
use crate::resources::gateway_api::GatewayReason::{self, *};
use crate::resources::gateway_api::{CONTROLLER, Fault, GATEWAY, Reference};
use crate::resources::{Key, Reason};
use crate::sources::gateway::GatewaySource;
use crate::sources::gateway::route::Outcome;

/// The names of such a list and of its entries' references, and how many entries the CRD allows.
struct List(&'static str, &'static str, usize);

const PARENTS: List = List("parents", "parentRef", 32);
const ANCESTORS: List = List("ancestors", "ancestorRef", 16);

impl GatewaySource {
    pub(super) fn route_report(
        &self,
        id: &ObjectId,
        results: &impl Results,
    ) -> Option<StatusReport> {
        let object = self.objects.route(id)?;
        let no_parents = Outcome::default();
        let outcome = self.routes.outcome(id).unwrap_or(&no_parents);
        let mut faults = Faults {
            left_out: None,
            unresolved: outcome.unresolved.clone(),
        };
        let of_routes = outcome.routes.iter().filter_map(|key| results.route(key));
        of_routes
            .flat_map(|result| &result.diagnostics)
            .for_each(|it| faults.add(it));
        let of_backends = outcome
            .backends
            .iter()
            .filter_map(|key| results.backend(key));
        of_backends
            .flat_map(|result| result.diagnostics)
            .for_each(|it| faults.add(&it));

        let mut report = StatusReport::new(object);
        let entries = outcome.parents.iter().filter_map(|(index, gateway)| {
            Some((
                object.spec.parent_refs.get(*index)?.clone(),
                gateway.as_ref().err(),
            ))
        });
        report.set_entries(PARENTS, entries, |conditions, rejection| {
            let rejection = rejection.or(faults.left_out.as_ref());
            conditions.add(Accepted, rejection.cloned().map_or(Ok(()), Err));
            conditions.add(ResolvedRefs, combine(&faults.unresolved));
            if let (None, Err(fault)) = (rejection, combine(&outcome.invalid)) {
                let message = format!("Dropped Rule, which responds with 500: {}", fault.message);
                conditions.add_fault(PARTIALLY_INVALID, true, UnsupportedValue.because(message));
            }
        });
        Some(report)
    }

    /// A policy's ancestors are the Gateways of the routes that use its Services.
    pub(super) fn tls_policy_report(&self, key: &Key) -> Option<StatusReport> {
        let policy = self.tls_policies.all.get(key)?;
        let users = policy
            .targets
            .iter()
            .flat_map(|(service, _)| self.routes.of_service(service));
        let parents = users
            .filter_map(|route| self.routes.outcome(route))
            .flat_map(|it| &it.parents);
        let gateways = BTreeSet::from_iter(parents.flat_map(|(_, gateway)| gateway));
        let entries = gateways.into_iter().map(|gateway| {
            let reference = Reference {
                namespace: Some(gateway.namespace.clone()),
                name: gateway.name.clone(),
                ..Reference::default()
            };
            (reference, ())
        });
        let mut winners = policy
            .targets
            .iter()
            .filter_map(|target| self.tls_policies.winner(target));
        let conflict = winners
            .find(|winner| winner.origin.key != *key)
            .map(|winner| {
                Conflicted.because(format!("the older {} has the same target", winner.origin))
            });
        let rejection = conflict
            .or(policy.rejection.clone())
            .or(policy.missing_port.clone());

        let mut report = StatusReport::new(self.objects.tls_policies.get(key)?);
        report.set_entries(ANCESTORS, entries, |conditions, ()| {
            conditions.add(Accepted, rejection.clone().map_or(Ok(()), Err));
            conditions.add(ResolvedRefs, combine(&policy.unresolved));
        });
        Some(report)
    }
}

/// What is wrong with a route, besides what its translation has found.
struct Faults {
    left_out: Option<Fault>,
    unresolved: Vec<Fault>,
}

impl Faults {
    fn add(&mut self, diagnostic: &Diagnostic) {
        let because = |reason: GatewayReason| reason.because(&diagnostic.message);
        let fault = match diagnostic.reason {
            // A Service without endpoints gets its share a 503, and is no fault of the route.
            Reason::NoEndpoints => return,
            Reason::NamespaceTooLarge => return self.left_out = Some(because(NamespaceTooLarge)),
            Reason::Invalid => return self.left_out = Some(because(UnsupportedValue)),
            Reason::FleetNotConfigured | Reason::ListenerNotFound => {
                return self.left_out = Some(because(Pending));
            }
            Reason::PoolNotFound
            | Reason::ServiceNotFound
            | Reason::PortNotFound
            | Reason::UsersNotFound => because(BackendNotFound),
            _ => because(BackendUnusable),
        };
        if !self.unresolved.contains(&fault) {
            self.unresolved.push(fault);
        }
    }
}

impl StatusReport {
    /// Replaces Rota's entries in a list. Each stays where it is, since two controllers that each
    /// moved their own to the end would write for ever.
    fn set_entries<T>(
        &mut self,
        List(list, reference_field, max): List,
        entries: impl Iterator<Item = (Reference, T)>,
        add_conditions: impl Fn(&mut Conditions, T),
    ) {
        let current = self.current[list].as_array().cloned().unwrap_or_default();
        let is_ours = |entry: &Value| entry["controllerName"] == CONTROLLER;
        let mut all = Vec::from_iter(
            current
                .iter()
                .map(|entry| (!is_ours(entry)).then(|| entry.clone())),
        );
        for (mut reference, detail) in entries {
            reference.group.get_or_insert(GATEWAY.0.into());
            reference.kind.get_or_insert(GATEWAY.1.into());
            let reference = json!(reference);
            let position = current
                .iter()
                .position(|it| is_ours(it) && it[reference_field] == reference);
            let mut conditions =
                self.conditions(position.map_or(&Value::Null, |index| &current[index]));
            add_conditions(&mut conditions, detail);
            let entry = json!({
                reference_field: reference,
                "controllerName": CONTROLLER,
                "conditions": self.finish(conditions),
            });
            match position {
                Some(index) => all[index] = Some(entry),
                None => all.push(Some(entry)),
            }
        }
        self.status = json!({list: all.into_iter().flatten().take(max).collect::<Value>()});
    }
}
