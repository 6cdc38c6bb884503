//! Which namespace each host of a fleet belongs to.

use std::collections::BTreeMap;
use std::iter;

#[derive(Default)]
pub struct Owners(BTreeMap<String, String>);

impl Owners {
    /// Restores a claim that was granted earlier. A wildcard that came later does not stand in its way.
    pub fn restore(&mut self, host: &str, namespace: &str) {
        self.0.entry(host.to_owned()).or_insert_with(|| namespace.to_owned());
    }

    /// Grants a claim, unless the host, or else the closest wildcard over it, is another namespace's. The error
    /// names that namespace.
    pub fn claim(&mut self, host: &str, namespace: &str) -> Result<(), String> {
        match names_for(host).find_map(|name| self.0.get(&name)) {
            Some(owner) if owner != namespace => Err(owner.clone()),
            _ => {
                self.restore(host, namespace);
                Ok(())
            }
        }
    }
}

/// The host and each wildcard over it, the closest first.
pub fn names_for(host: &str) -> impl Iterator<Item = String> {
    let wildcards = host.match_indices('.').map(|(dot, _)| format!("*{}", &host[dot..]));
    iter::once(host.to_owned()).chain(wildcards)
}
