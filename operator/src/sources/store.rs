//! Every object that a config depends on, and a journal of the latest changes.

use std::collections::{BTreeSet, VecDeque, vec_deque};
use std::sync::Arc;

use super::Change;
use super::gateway::{self, Object, Spec, StoredRoutePolicy};
use super::ingress::{self, Class, Ingress};
use super::native::{self, StoredFleet, StoredPolicy, StoredPool, StoredRoute};
use crate::model::{
    CoreObjects, DataObject, DataSource, Exposure, Kind, NamespaceLabels, NodeAddresses, ObjectId,
    ServicePorts, Slice, TlsSecret,
};
use crate::resources::{HeaderBufferSpec, Key, RolloutSpec, Stored, Table};

/// A reader that falls further behind than this has to read every object again.
const JOURNAL_LENGTH: usize = 4096;

/// The operator's copy of the cluster, filled by watches or from manifest files.
#[derive(Default)]
pub struct Store {
    pub core: CoreObjects,
    pub native: native::Objects,
    pub ingress: ingress::Objects,
    pub gateway: gateway::Objects,
    journal: VecDeque<Change>,
    /// How many changes have been dropped from the front of the journal.
    dropped: u64,
}

/// A reader's position in the journal. A new cursor has seen no object.
#[derive(Default)]
pub struct Cursor(Option<u64>);

impl Store {
    /// Stores an object, or removes it if `new` is `None`. Returns whether anything changed.
    pub fn set<T: Watched>(&mut self, key: Key, new: Option<Arc<T>>) -> bool {
        self.set_in(T::table, T::changes, key, new)
    }

    /// Like [`Self::set`], for the kinds of Gateway API. Some of them share a type.
    pub fn set_of_kind<S: Spec>(
        &mut self,
        kind: Kind,
        key: Key,
        new: Option<Arc<Object<S>>>,
    ) -> bool {
        let changes = |key, old: Option<&Object<S>>, new: Option<&Object<S>>| match old.zip(new) {
            Some((old, new)) if old.has_spec_of(new) => vec![Change::Status(kind, key)],
            _ => vec![Change::Spec(kind, key)],
        };
        self.set_in(
            |store| S::table(&mut store.gateway, kind),
            changes,
            key,
            new,
        )
    }

    fn set_in<T: PartialEq>(
        &mut self,
        table: impl FnOnce(&mut Self) -> &mut Table<T>,
        changes: impl FnOnce(Key, Option<&T>, Option<&T>) -> Vec<Change>,
        key: Key,
        new: Option<Arc<T>>,
    ) -> bool {
        let table = table(self);
        if table.get(&key) == new.as_ref() {
            return false;
        }
        let old = match &new {
            Some(new) => table.insert(key.clone(), new.clone()),
            None => table.remove(&key),
        };
        for change in changes(key, old.as_deref(), new.as_deref()) {
            self.record(change);
        }
        true
    }

    /// Stores a ConfigMap or Secret that something names. Returns whether anything changed.
    pub fn set_data_object(&mut self, source: &DataSource, new: DataObject) -> bool {
        let new = Arc::new(new);
        let old = self.core.data_objects.insert(source.clone(), new.clone());
        let changed = old != Some(new);
        if changed {
            self.record(Change::Credentials(source.1.clone()));
        }
        changed
    }

    /// Stores the result of reading a Secret that is not of the TLS type. Returns whether this is
    /// its first read or anything changed.
    pub fn set_other_secret(&mut self, key: &Key, new: Option<TlsSecret>) -> bool {
        let old = self.core.other_secrets.insert(key.clone(), new);
        let is_first_read = old.is_none();
        // A first read that finds no Secret changes no config. It only ends the wait for the read.
        let changed = old.flatten() != self.core.other_secrets[key];
        if changed {
            self.record(Change::Credentials(key.clone()));
        }
        is_first_read || changed
    }

    fn record(&mut self, change: Change) {
        if self.journal.len() == JOURNAL_LENGTH {
            self.journal.pop_front();
            self.dropped += 1;
        }
        self.journal.push_back(change);
    }

    /// Returns the changes since `cursor`, and moves it to the end. `None` means that anything may
    /// have changed.
    pub fn changes(&self, cursor: &mut Cursor) -> Option<vec_deque::Iter<'_, Change>> {
        let end = self.dropped + self.journal.len() as u64;
        let seen = cursor.0.replace(end)?;
        let start = seen.checked_sub(self.dropped)?;
        Some(self.journal.range(start as usize..))
    }

    /// Returns every object that has a status.
    pub fn object_ids(&self) -> BTreeSet<ObjectId> {
        let mut ids = self.native.ids();
        ids.extend(
            self.ingress
                .ingresses
                .keys()
                .map(|key| (Kind::Ingress, key.clone())),
        );
        ids.extend(self.gateway.other_ids().chain(self.gateway.route_ids()));
        ids
    }

    /// Returns every Secret that some object may take a certificate from. This is needed before the
    /// model can be built, so it reads the objects themselves.
    pub fn named_secrets(&self) -> BTreeSet<Key> {
        let mut secrets = self.native.named_secrets();
        secrets.extend(self.ingress.named_secrets(&self.native.adopted_classes()));
        secrets.extend(self.gateway.named_secrets());
        secrets
    }

    /// Returns every ConfigMap and Secret that some object takes CAs, users or headers from.
    pub fn data_sources(&self) -> BTreeSet<DataSource> {
        let mut sources = self.native.data_sources();
        sources.extend(self.ingress.data_sources(&self.native.adopted_classes()));
        sources.extend(self.gateway.data_sources());
        sources
    }
}

/// A type that has a table in the [`Store`].
pub trait Watched: PartialEq + Sized {
    fn table(store: &mut Store) -> &mut Table<Self>;
    /// Returns the journal entries for a change from `old` to `new`.
    fn changes(key: Key, old: Option<&Self>, new: Option<&Self>) -> Vec<Change>;
}

macro_rules! watched {
    ($type:ty, $group:ident.$table:ident, $changes:expr) => {
        impl Watched for $type {
            fn table(store: &mut Store) -> &mut Table<Self> {
                &mut store.$group.$table
            }

            fn changes(key: Key, old: Option<&Self>, new: Option<&Self>) -> Vec<Change> {
                $changes(key, [old, new])
            }
        }
    };
}

watched!(StoredFleet, native.fleets, spec_or_status(Kind::ProxyFleet));
watched!(
    StoredPolicy<HeaderBufferSpec>,
    native.header_buffer_policies,
    spec_or_status(Kind::HeaderBufferPolicy)
);
watched!(
    StoredPolicy<RolloutSpec>,
    native.rollout_policies,
    spec_or_status(Kind::RolloutPolicy)
);
watched!(StoredPool, native.pools, spec_or_status(Kind::UpstreamPool));
watched!(StoredRoute, native.routes, spec_or_status(Kind::ProxyRoute));
watched!(Ingress, ingress.ingresses, spec_or_status(Kind::Ingress));
watched!(Class, ingress.classes, |_, _| vec![Change::IngressClass]);
watched!(
    StoredRoutePolicy,
    gateway.route_policies,
    spec_or_status(Kind::RoutePolicy)
);
watched!(Exposure, gateway.exposures, |key, _| vec![
    Change::Exposure(key)
]);
watched!(NamespaceLabels, core.namespaces, |_, _| vec![
    Change::Namespace
]);
watched!(NodeAddresses, core.nodes, |_, _| vec![Change::Node]);
watched!(ServicePorts, core.services, |key, _| vec![Change::Service(
    key
)]);
watched!(Slice, core.slices, slice_changes);
watched!(TlsSecret, core.tls_secrets, |key, _| vec![
    Change::Credentials(key)
]);

/// An object before and after a change.
type Versions<'a, T> = [Option<&'a T>; 2];

fn spec_or_status<Spec: PartialEq, Status>(
    kind: Kind,
) -> impl Fn(Key, Versions<Stored<Spec, Status>>) -> Vec<Change> {
    move |key, versions| match versions {
        [Some(old), Some(new)] if old.differs_only_in_status(new) => {
            vec![Change::Status(kind, key)]
        }
        _ => vec![Change::Spec(kind, key)],
    }
}

/// Returns two changes if the slice moved from one Service to another.
fn slice_changes(key: Key, versions: Versions<Slice>) -> Vec<Change> {
    let slices = versions.into_iter().flatten();
    let mut services: Vec<_> = slices.map(|slice| slice.service(&key)).collect();
    services.dedup();
    let change = |service| Change::Slice {
        slice: key.clone(),
        service,
    };
    services.into_iter().map(change).collect()
}
