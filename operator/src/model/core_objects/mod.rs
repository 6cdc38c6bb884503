//! The built-in Kubernetes objects that the model refers to, each reduced to the fields that are
//! used. They mean the same for every source.

mod secrets;
mod services;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Node};

pub use self::secrets::{DataEntry, DataError, DataObject, DataSource, TLS_SECRET_TYPE, TlsSecret};
pub use self::services::{ServicePort, ServicePorts, Slice, is_api_service};
use crate::resources::{CaKind, CaRef, Key, Table};

/// The API server puts this label on every namespace.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Default)]
pub struct CoreObjects {
    pub namespaces: Table<NamespaceLabels>,
    pub services: Table<ServicePorts>,
    pub slices: Table<Slice>,
    pub nodes: Table<NodeAddresses>,
    /// In a cluster, only the Secrets of the type [`TLS_SECRET_TYPE`].
    pub tls_secrets: Table<TlsSecret>,
    /// Secrets of other types that are named for a certificate, once they have been read. `None`
    /// means that the Secret does not exist.
    pub other_secrets: BTreeMap<Key, Option<TlsSecret>>,
    /// In a cluster, only the objects that something names.
    pub data_objects: BTreeMap<DataSource, Arc<DataObject>>,
}

impl CoreObjects {
    /// Returns the certificate in a Secret of any type.
    pub fn tls_secret(&self, key: &Key) -> Option<&TlsSecret> {
        match self.tls_secrets.get(key) {
            Some(secret) => Some(secret),
            None => self.other_secrets.get(key)?.as_ref(),
        }
    }

    /// Returns the entries of a ConfigMap or Secret.
    pub fn data(&self, kind: CaKind, key: &Key) -> Result<&BTreeMap<String, DataEntry>, DataError> {
        let (is_missing, message) =
            match self.data_objects.get(&(kind, key.clone())).map(|it| &**it) {
                Some(DataObject::Found(entries)) => return Ok(entries),
                Some(DataObject::Unreadable(why)) => {
                    (false, format!("the {kind:?} {key} cannot be read: {why}"))
                }
                Some(DataObject::Missing) | None => (true, format!("there is no {kind:?} {key}")),
            };
        Err(DataError {
            is_missing,
            message,
        })
    }

    /// Returns the CAs in a ConfigMap or Secret of `namespace`, in PEM.
    pub fn ca(&self, namespace: &str, ca: &CaRef) -> Result<&str, CaError> {
        let CaRef { kind, key, .. } = ca;
        let object = Key::new(namespace, &ca.name);
        let entries = self.data(*kind, &object).map_err(CaError::Object)?;
        Err(CaError::Key(
            match entries.get(key).map(|entry| &entry.ca) {
                Some(Ok(pem)) => return Ok(pem),
                Some(Err(why)) => format!("{key} of the {kind:?} {object} is bad: {why}"),
                None => format!("the {kind:?} {object} has no key {key}"),
            },
        ))
    }

    /// Returns the addresses of the nodes and of the API server, unsorted and with repeats.
    pub fn cluster_addresses(&self) -> Vec<IpAddr> {
        let mut addresses = Vec::new();
        for node in self.nodes.values() {
            addresses.extend(&node.0);
        }
        let api_service = services::api_service();
        if let Some(service) = self.services.get(&api_service) {
            addresses.extend(&service.api_addresses);
        }
        for (key, slice) in super::in_namespace(&self.slices, &api_service.namespace) {
            if slice.service(key) == api_service {
                addresses.extend(slice.addresses.iter().map(|(ip, _)| ip));
            }
        }
        addresses
    }
}

/// Which part of a reference to CAs is at fault.
pub enum CaError {
    Object(DataError),
    Key(String),
}

impl CaError {
    pub fn into_message(self) -> String {
        match self {
            Self::Object(DataError { message, .. }) | Self::Key(message) => message,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct NamespaceLabels(pub BTreeMap<String, String>);

impl NamespaceLabels {
    /// Returns the labels of a namespace that nobody has labelled.
    pub fn bare(name: &str) -> Self {
        Self([(NAME_LABEL.to_owned(), name.to_owned())].into())
    }
}

impl From<Namespace> for NamespaceLabels {
    fn from(Namespace { metadata, .. }: Namespace) -> Self {
        let mut labels = metadata.labels.unwrap_or_default();
        labels.insert(NAME_LABEL.into(), metadata.name.unwrap_or_default());
        Self(labels)
    }
}

#[derive(Debug, PartialEq)]
pub struct NodeAddresses(Vec<IpAddr>);

impl From<Node> for NodeAddresses {
    fn from(node: Node) -> Self {
        let entries = node
            .status
            .and_then(|status| status.addresses)
            .unwrap_or_default();
        Self(
            entries
                .iter()
                .filter_map(|entry| entry.address.parse().ok())
                .collect(),
        )
    }
}
