//! Which objects in other namespaces an object may refer to.

use super::Object;
use crate::model::{Kind, in_namespace};
use crate::resources::gateway_api::{Fault, GROUP, GatewayReason, GrantSpec, GroupKind, Reference};
use crate::resources::{Key, Table};

/// An object that has references.
#[derive(Clone, Copy)]
pub struct Referrer<'a> {
    pub kind: Kind,
    pub namespace: &'a str,
    grants: &'a Table<Object<GrantSpec>>,
}

impl<'a> Referrer<'a> {
    pub fn new(kind: Kind, namespace: &'a str, grants: &'a Table<Object<GrantSpec>>) -> Self {
        Self {
            kind,
            namespace,
            grants,
        }
    }

    /// Returns the key of the object that `reference` names, if that is in the same namespace or a
    /// ReferenceGrant allows it. An error does not reveal whether the object exists.
    pub fn resolve(self, reference: &Reference, default: GroupKind) -> Result<Key, Fault> {
        let key = reference.key_from(self.namespace);
        if key.namespace == self.namespace {
            return Ok(key);
        }
        let (group, kind) = reference.kind_or(default);
        let own_kind = self.kind.name();
        let allows = |grant: &GrantSpec| {
            let mut from = grant.from.iter();
            from.any(|it| {
                it.group == GROUP && it.kind == own_kind && it.namespace == self.namespace
            }) && grant.to.iter().any(|it| {
                it.group == group
                    && it.kind == kind
                    && it.name.as_ref().is_none_or(|name| *name == key.name)
            })
        };
        if in_namespace(self.grants, &key.namespace).any(|(_, grant)| allows(&grant.spec)) {
            return Ok(key);
        }
        Err(GatewayReason::RefNotPermitted.because(format!(
            "no ReferenceGrant in {} lets the {own_kind}s of {} refer to the {kind} {}",
            key.namespace, self.namespace, key.name
        )))
    }
}

/// Describes the kind that `reference` names, for a message.
pub fn describe_kind(reference: &Reference, default: GroupKind) -> String {
    match reference.kind_or(default) {
        ("", kind) => kind.to_owned(),
        (group, kind) => format!("{kind}.{group}"),
    }
}
