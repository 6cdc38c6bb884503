//! Turns the objects of a cluster into the model, and the results of compiling it back into a
//! report on each object. There is no I/O here.
//!
//! Each subfolder is one source. It has an `Objects` struct in the [`Store`], and a source struct
//! in [`Sources`] that follows the store's journal.

mod change;
pub mod gateway;
pub mod ingress;
pub mod native;
mod store;

use std::collections::BTreeSet;

use tracing::debug;

pub use self::change::Change;
use self::gateway::{GatewaySource, StatusReport};
use self::ingress::{IngressReport, IngressSource};
use self::native::{NativeSource, PolicyReport, PoolReport, RouteReport};
pub use self::store::{Cursor, Store, Watched};
use crate::model::{Changes, Kind, Model, ObjectId, Results, Route, StatusHistory};

#[derive(Default)]
pub struct Sources {
    cursor: Cursor,
    pub native: NativeSource,
    ingress: IngressSource,
    gateway: GatewaySource,
}

/// What the operator has to tell one object, in its status or in Events.
pub enum Report {
    Policy(PolicyReport),
    Route(RouteReport),
    Pool(PoolReport),
    Ingress(IngressReport),
    GatewayApi(StatusReport),
}

impl Sources {
    /// Brings the model up to date with the store, and returns what has to be compiled. Adds the
    /// objects whose report may have changed to `stale`.
    pub fn update(
        &mut self,
        store: &Store,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) -> Changes {
        let journal = store.changes(&mut self.cursor);
        if let Some(journal) = journal.clone() {
            for change in journal {
                debug!(?change, "an object changed");
                if let Change::Spec(kind, key) | Change::Status(kind, key) = change {
                    stale.insert((*kind, key.clone()));
                }
                self.native.apply(change, &store.native, model);
                self.ingress.apply(change, &store.ingress);
                self.gateway.apply(change, &store.gateway, stale);
            }
        } else {
            debug!("the journal does not reach back far enough; reading every object");
            self.native.resync(&store.native, model, stale);
            self.ingress.resync(&store.ingress, stale);
            self.gateway.resync(&store.gateway, stale);
        }
        self.ingress
            .set_fleet_addresses(self.native.fleet_addresses(), stale);
        // These two go last, since their translations read the model's fleets.
        self.gateway.translate(&store.core, model, stale);
        self.ingress.translate(
            &store.ingress,
            &store.native.adopted_classes(),
            &store.core,
            model,
            stale,
        );

        let mut changes = model.take_changes();
        changes.everything = journal.is_none();
        for change in journal.into_iter().flatten() {
            change.add_to(&mut changes);
        }
        changes
    }

    /// Returns `None` for an object that is gone or is not Rota's, and for a fleet, whose own task
    /// writes its status.
    pub fn report(&self, object: &ObjectId, results: &impl Results) -> Option<Report> {
        let (kind, key) = object;
        match kind {
            Kind::ProxyFleet | Kind::ReferenceGrant | Kind::Service => None,
            Kind::HeaderBufferPolicy | Kind::RolloutPolicy => {
                self.native.policy_report(object).map(Report::Policy)
            }
            Kind::ProxyRoute => self.native.route_report(key, results).map(Report::Route),
            Kind::UpstreamPool => self.native.pool_report(key, results).map(Report::Pool),
            Kind::Ingress => self.ingress.report(key, results).map(Report::Ingress),
            Kind::RoutePolicy => self.gateway.route_policy_report(key).map(Report::Policy),
            _ => self.gateway.report(object, results).map(Report::GatewayApi),
        }
    }

    /// Adds to `stale` the objects whose report shows the results of others in it.
    pub fn pass_on_results(&self, stale: &mut BTreeSet<ObjectId>) {
        self.gateway.pass_on_results(stale);
    }

    /// The routes of Gateways own no hosts, and need no history.
    fn history_of(&self, route: &Route) -> Option<&dyn StatusHistory> {
        match route.origin.kind {
            Kind::Ingress => Some(&self.ingress),
            Kind::ProxyRoute => Some(&self.native),
            _ => None,
        }
    }
}

impl StatusHistory for Sources {
    fn served_hosts(&self, route: &Route, fleet: &str) -> Vec<String> {
        self.history_of(route)
            .map_or(Vec::new(), |it| it.served_hosts(route, fleet))
    }

    fn was_admitted(&self, route: &Route, fleet: &str) -> bool {
        self.history_of(route)
            .is_some_and(|it| it.was_admitted(route, fleet))
    }
}
