//! The objects that concern Gateways, as the store keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::grants::Referrer;
use crate::model::{DataSource, Exposure, Kind, ObjectId, Origin};
use crate::resources::gateway_api::{
    BackendTlsSpec, CONFIG_MAP, CONTROLLER, ClassSpec, GatewaySpec, GrantSpec, ListenerSetSpec,
    Reference, RouteSpec, SECRET,
};
use crate::resources::{CaKind, Key, PolicyStatus, RoutePolicySpec, Stored, Table};

pub type StoredRoutePolicy = Stored<RoutePolicySpec, PolicyStatus>;

/// An object of Gateway API.
#[derive(Debug, PartialEq)]
pub struct Object<Spec> {
    pub uid: String,
    pub created: Option<Timestamp>,
    pub generation: i64,
    pub spec: Spec,
    /// Other controllers write parts of the status too, so a write has to name the version that it
    /// is based on.
    pub resource_version: String,
    /// As JSON text, which takes far less memory than a tree.
    status: Box<str>,
}

impl<Spec: DeserializeOwned + Default> From<DynamicObject> for Object<Spec> {
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        // The CRDs admit nothing that these types cannot read. An empty spec asks for nothing.
        let spec = serde_path_to_error::deserialize(&data["spec"]).unwrap_or_else(|error| {
            tracing::warn!(object = %Key::of(&metadata), %error, "cannot read an object");
            Spec::default()
        });
        Self {
            uid: metadata.uid.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0),
            generation: metadata.generation.unwrap_or_default(),
            spec,
            resource_version: metadata.resource_version.unwrap_or_default(),
            status: data["status"].to_string().into(),
        }
    }
}

impl<Spec> Object<Spec> {
    pub fn origin(&self, kind: Kind, key: &Key) -> Arc<Origin> {
        Arc::new(Origin {
            kind,
            key: key.clone(),
            uid: self.uid.clone(),
            created: self.created,
        })
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.status).unwrap_or_default()
    }

    pub fn has_spec_of(&self, other: &Self) -> bool
    where
        Spec: PartialEq,
    {
        (&self.uid, self.generation, &self.spec) == (&other.uid, other.generation, &other.spec)
    }
}

#[derive(Clone, Default)]
pub struct Objects {
    pub classes: Table<Object<ClassSpec>>,
    pub gateways: Table<Object<GatewaySpec>>,
    pub listener_sets: Table<Object<ListenerSetSpec>>,
    pub routes: BTreeMap<Kind, Table<Object<RouteSpec>>>,
    pub grants: Table<Object<GrantSpec>>,
    pub tls_policies: Table<Object<BackendTlsSpec>>,
    pub route_policies: Table<StoredRoutePolicy>,
    /// By Gateway. These come from the task that keeps the Gateways' Services.
    pub exposures: Table<Exposure>,
}

/// The spec of one or several kinds that have tables in [`Objects`].
pub trait Spec: DeserializeOwned + Default + PartialEq + Send + Sync + 'static {
    fn table(objects: &mut Objects, kind: Kind) -> &mut Table<Object<Self>>;
}

macro_rules! spec {
    ($type:ty, $table:ident) => {
        impl Spec for $type {
            fn table(objects: &mut Objects, _: Kind) -> &mut Table<Object<Self>> {
                &mut objects.$table
            }
        }
    };
}

spec!(ClassSpec, classes);
spec!(GatewaySpec, gateways);
spec!(ListenerSetSpec, listener_sets);
spec!(GrantSpec, grants);
spec!(BackendTlsSpec, tls_policies);

impl Spec for RouteSpec {
    fn table(objects: &mut Objects, kind: Kind) -> &mut Table<Object<Self>> {
        objects.routes.entry(kind).or_default()
    }
}

/// Returns the kind of an object that can hold CAs.
pub(super) fn ca_kind(reference: &Reference) -> Option<CaKind> {
    match reference.kind_or(CONFIG_MAP) {
        CONFIG_MAP => Some(CaKind::ConfigMap),
        SECRET => Some(CaKind::Secret),
        _ => None,
    }
}

impl Objects {
    pub fn route(&self, (kind, key): &ObjectId) -> Option<&Arc<Object<RouteSpec>>> {
        self.routes.get(kind)?.get(key)
    }

    pub fn route_ids(&self) -> impl Iterator<Item = ObjectId> {
        self.routes
            .iter()
            .flat_map(|(kind, table)| ids(*kind, table))
    }

    /// Returns the objects that have a status, except the routes.
    pub fn other_ids(&self) -> impl Iterator<Item = ObjectId> {
        ids(Kind::GatewayClass, &self.classes)
            .chain(ids(Kind::Gateway, &self.gateways))
            .chain(ids(Kind::ListenerSet, &self.listener_sets))
            .chain(ids(Kind::BackendTLSPolicy, &self.tls_policies))
            .chain(ids(Kind::RoutePolicy, &self.route_policies))
    }

    /// Returns a class if Rota is its controller.
    pub(super) fn own_class(&self, name: &str) -> Option<&ClassSpec> {
        let spec = &self.classes.get(&Key::global(name))?.spec;
        (spec.controller_name == CONTROLLER).then_some(spec)
    }

    pub(super) fn own_gateways(&self) -> impl Iterator<Item = (&Key, &Arc<Object<GatewaySpec>>)> {
        let all = self.gateways.iter();
        all.filter(|(_, it)| self.own_class(&it.spec.gateway_class_name).is_some())
    }

    /// Returns the UIDs of the Gateways whose class is Rota's or does not exist.
    pub fn unclaimed_gateways(&self) -> BTreeSet<String> {
        let unclaimed = self.gateways.values().filter(|gateway| {
            let class = self
                .classes
                .get(&Key::global(&gateway.spec.gateway_class_name));
            class.is_none_or(|class| class.spec.controller_name == CONTROLLER)
        });
        unclaimed.map(|gateway| gateway.uid.clone()).collect()
    }

    /// Returns the Secrets that Rota's Gateways and their ListenerSets may take a certificate from.
    pub fn named_secrets(&self) -> BTreeSet<Key> {
        let own = BTreeMap::from_iter(self.own_gateways());
        let mut secrets = BTreeSet::new();
        let mut add = |kind, key: &Key, reference: &Reference| {
            let referrer = Referrer::new(kind, &key.namespace, &self.grants);
            if reference.kind_or(SECRET) == SECRET {
                secrets.extend(referrer.resolve(reference, SECRET).ok());
            }
        };
        for (key, gateway) in &own {
            let listeners = gateway.spec.listeners.iter();
            let references = listeners.flat_map(|it| &it.tls.certificate_refs);
            for reference in references.chain(&gateway.spec.tls.backend.client_certificate_ref) {
                add(Kind::Gateway, key, reference);
            }
        }
        for (key, set) in &self.listener_sets {
            if own.contains_key(&set.spec.parent_ref.key_from(&key.namespace)) {
                for reference in set
                    .spec
                    .listeners
                    .iter()
                    .flat_map(|it| &it.tls.certificate_refs)
                {
                    add(Kind::ListenerSet, key, reference);
                }
            }
        }
        secrets
    }

    /// Returns the ConfigMaps and Secrets that Gateways and policies take CAs and users from.
    pub fn data_sources(&self) -> BTreeSet<DataSource> {
        let mut sources = BTreeSet::new();
        // The policies may be for another controller.
        if self.own_gateways().next().is_none() {
            return sources;
        }
        for (key, gateway) in self.own_gateways() {
            let referrer = Referrer::new(Kind::Gateway, &key.namespace, &self.grants);
            let validations = gateway.spec.tls.frontend.validations();
            for reference in validations.flat_map(|it| &it.ca_certificate_refs) {
                sources
                    .extend(ca_kind(reference).zip(referrer.resolve(reference, CONFIG_MAP).ok()));
            }
        }
        for (key, policy) in &self.tls_policies {
            for reference in &policy.spec.validation.ca_certificate_refs {
                let object = Key::new(&key.namespace, &reference.name);
                sources.extend(ca_kind(reference).map(|kind| (kind, object)));
            }
        }
        for (key, policy) in &self.route_policies {
            for auth in policy.spec.iter().flat_map(|spec| &spec.basic_auth) {
                sources.insert((
                    CaKind::Secret,
                    Key::new(&key.namespace, &auth.secret_ref.name),
                ));
            }
        }
        sources
    }
}

fn ids<T>(kind: Kind, table: &Table<T>) -> impl Iterator<Item = ObjectId> {
    table.keys().map(move |key| (kind, key.clone()))
}
