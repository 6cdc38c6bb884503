//! Bounds each namespace's part of a fleet's config. A config that is too large to send would keep everyone's
//! endpoints from the pods.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::resources::{Problem, Reason};

/// An eighth of the largest control message.
const MEBIBYTES: usize = 8;

/// What the namespaces have taken of one fleet's config.
pub struct Allowances<'a> {
    fleet: &'a str,
    spent: BTreeMap<&'a str, usize>,
    /// The names of the pools and the lists of endpoints that are paid for.
    shared: BTreeSet<&'a str>,
}

impl<'a> Allowances<'a> {
    pub fn new(fleet: &'a str) -> Self {
        Self { fleet, spent: BTreeMap::new(), shared: BTreeSet::new() }
    }

    /// Takes `size` bytes and the sizes of the `shared` parts that are not yet paid for, or else nothing.
    pub fn spend(
        &mut self,
        namespace: &'a str,
        size: usize,
        shared: impl IntoIterator<Item = (&'a str, usize)>,
    ) -> Result<(), Problem> {
        let unpaid: BTreeMap<_, _> = shared.into_iter().filter(|(name, _)| !self.shared.contains(name)).collect();
        let spent = self.spent.entry(namespace).or_default();
        let total = *spent + size + unpaid.values().sum::<usize>();
        if total > MEBIBYTES << 20 {
            let message = format!(
                "spec: left out of the ProxyFleet {}, where the routes, pools and endpoints of the namespace \
                 {namespace} may take {MEBIBYTES} MiB: remove some, or move them to another fleet",
                self.fleet
            );
            return Err(Problem::new(Reason::NamespaceTooLarge, message));
        }
        *spent = total;
        self.shared.extend(unpaid.into_keys());
        Ok(())
    }
}

/// The bytes that a part of a config takes in a control message.
pub fn encoded_size(part: &impl Serialize) -> usize {
    serde_json::to_vec(part).expect("a config has only strings as keys").len()
}
