//! The Kubernetes object that an item of the model comes from.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, GroupVersionKind};

use crate::resources::{
    HeaderBufferPolicy, Key, ProxyFleet, ProxyRoute, RolloutPolicy, RoutePolicy, Stored,
    UpstreamPool, gateway_api,
};

/// A kind of object, spelled as in the API. Among routes that were created in the
/// same second, those of an earlier kind here win.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ProxyFleet,
    HeaderBufferPolicy,
    RolloutPolicy,
    ProxyRoute,
    UpstreamPool,
    Ingress,
    RoutePolicy,
    GatewayClass,
    Gateway,
    ListenerSet,
    HTTPRoute,
    GRPCRoute,
    TLSRoute,
    TCPRoute,
    BackendTLSPolicy,
    ReferenceGrant,
    /// The origin of a backend that Gateway API's routes share.
    Service,
}

impl Kind {
    /// The routes of Gateway API.
    pub const ROUTES: [Self; 4] = [
        Self::HTTPRoute,
        Self::GRPCRoute,
        Self::TLSRoute,
        Self::TCPRoute,
    ];
    /// The kinds of Gateway API that Rota reads.
    pub const GATEWAY_API: [Self; 9] = [
        Self::GatewayClass,
        Self::Gateway,
        Self::ListenerSet,
        Self::HTTPRoute,
        Self::GRPCRoute,
        Self::TLSRoute,
        Self::TCPRoute,
        Self::BackendTLSPolicy,
        Self::ReferenceGrant,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn api_resource(self) -> ApiResource {
        let in_gateway_api = |version| {
            ApiResource::from_gvk(&GroupVersionKind::gvk(
                gateway_api::GROUP,
                version,
                &self.name(),
            ))
        };
        match self {
            Self::ProxyFleet => ApiResource::erase::<ProxyFleet>(&()),
            Self::HeaderBufferPolicy => ApiResource::erase::<HeaderBufferPolicy>(&()),
            Self::RolloutPolicy => ApiResource::erase::<RolloutPolicy>(&()),
            Self::ProxyRoute => ApiResource::erase::<ProxyRoute>(&()),
            Self::UpstreamPool => ApiResource::erase::<UpstreamPool>(&()),
            Self::RoutePolicy => ApiResource::erase::<RoutePolicy>(&()),
            Self::Ingress => ApiResource::erase::<Ingress>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            // Every release of Gateway API serves this version, and only the latest ones serve v1.
            Self::ReferenceGrant => in_gateway_api("v1beta1"),
            _ => in_gateway_api("v1"),
        }
    }
}

pub type ObjectId = (Kind, Key);

/// The identity and age of an object. It is displayed as `KIND NAMESPACE/NAME`.
#[derive(Debug, PartialEq)]
pub struct Origin {
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    /// `None` for a manifest that has not been applied.
    pub created: Option<Timestamp>,
}

impl Origin {
    pub fn new<Spec, Status>(kind: Kind, key: &Key, object: &Stored<Spec, Status>) -> Arc<Self> {
        Arc::new(Self {
            kind,
            key: key.clone(),
            uid: object.uid.clone(),
            created: object.created,
        })
    }

    pub fn id(&self) -> ObjectId {
        (self.kind, self.key.clone())
    }

    /// Returns a sort key that puts older objects first. A manifest that has not been applied is
    /// the youngest.
    pub fn age_order(&self) -> impl Ord + use<> {
        (self.created.is_none(), self.created, self.kind)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}
