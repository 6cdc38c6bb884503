//! `rota-operator render`: builds a fleet's proxy config from manifest files, without a cluster.

mod catalog;
mod cel_rules;
mod files;
mod messages;
mod migration;
mod secrets;
#[cfg(test)]
mod tests;
mod validation;

use std::path::PathBuf;

use anyhow::Context as _;
use rota_protocol::config::Config;
use rota_protocol::inspect::HIDDEN;

use crate::compile::self_signed;
use crate::controller::pipeline::{self, Output};
use catalog::Catalog;
pub use messages::Messages;

/// Renders the config of `fleet`, or of the only fleet, from files, folders and `-` (standard
/// input). Returns no config if there are errors.
///
/// Each of `ingress_classes` is treated as if it named that fleet, and its Ingresses get the
/// migration check.
pub fn render(
    paths: &[PathBuf],
    fleet: Option<&str>,
    ingress_classes: &[String],
) -> anyhow::Result<(Option<Config>, Messages)> {
    let mut messages = Messages::new(!ingress_classes.is_empty());
    let mut catalog = Catalog::new()?;
    for document in files::read(paths, &mut messages) {
        catalog.add(document, &mut messages);
    }
    // Stop here, since each reference to a rejected object would only repeat its error.
    if !messages.errors.is_empty() {
        return Ok((None, messages));
    }
    if messages.is_migration && catalog.store.native.fleets.is_empty() {
        migration::assume_fleet(&mut catalog, fleet, &mut messages);
    }
    catalog.imply_namespaces();
    for class in ingress_classes {
        catalog.take_over_class(class, fleet);
    }
    let self_signed = self_signed::generate().context("cannot make a self-signed certificate")?;
    let output = pipeline::compile_once(&catalog.store, self_signed, |_| None);
    messages.add_resource_problems(&output, &catalog);
    messages.add_ingress_problems(&output, &catalog, ingress_classes);
    if messages.is_migration {
        migration::check(&output, &catalog, ingress_classes, &mut messages);
    }
    let config = match choose_config(output, fleet) {
        Ok(config) => config,
        Err(error) => {
            messages.errors.push(error);
            None
        }
    };
    Ok((config.filter(|_| messages.errors.is_empty()), messages))
}

/// Hides every private key. Also hides the self-signed certificate, which is different on every
/// run.
pub fn hide_keys(config: &mut Config) {
    if let Some(certificate) = config.certificates.get_mut(self_signed::SELF_SIGNED) {
        certificate.chain = HIDDEN.into();
    }
    let client_certificates = config
        .pools
        .values_mut()
        .filter_map(|pool| pool.tls.as_mut()?.client_certificate.as_mut());
    for certificate in config.certificates.values_mut().chain(client_certificates) {
        certificate.key.0 = HIDDEN.into();
    }
}

/// Whether a config contains a private key from a Secret.
pub fn has_secrets(config: &Config) -> bool {
    let mut client_certificates = config
        .pools
        .values()
        .filter_map(|pool| pool.tls.as_ref()?.client_certificate.as_ref());
    config
        .certificates
        .keys()
        .any(|name| name != self_signed::SELF_SIGNED)
        || client_certificates.next().is_some()
}

/// Returns the config of `fleet`, or of the only fleet.
fn choose_config(mut output: Output, fleet: Option<&str>) -> Result<Option<Config>, String> {
    let names = output.fleets.keys().cloned().collect::<Vec<_>>();
    let name = match (fleet, names.as_slice()) {
        (_, []) => return Err("the manifests have no ProxyFleet".into()),
        (Some(name), _) => name,
        (None, [only]) => only,
        (None, _) => {
            return Err(format!(
                "choose a ProxyFleet with --fleet: {}",
                names.join(", ")
            ));
        }
    };
    let unknown = || {
        format!(
            "the manifests have no ProxyFleet {name:?}, only {}",
            names.join(", ")
        )
    };
    Ok(output.fleets.remove(name).ok_or_else(unknown)?.config)
}
