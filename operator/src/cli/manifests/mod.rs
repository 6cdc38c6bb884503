//! `rota-operator render`: builds a fleet's proxy config from manifest files, without a cluster.

mod catalog;
mod cel_rules;
mod files;
#[cfg(test)]
mod golden;
mod messages;
pub(super) mod migration;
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
pub(super) use files::Document;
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
    let output = compile(&catalog)?;
    messages.add_resource_problems(&output, &catalog);
    messages.add_ingress_problems(&output, &catalog, ingress_classes);
    messages.add_gateway_problems(&output, &catalog);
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

/// Reads the objects in files, folders and `-`.
pub(super) fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let mut messages = Messages::default();
    let documents = files::read(paths, &mut messages);
    anyhow::ensure!(messages.errors.is_empty(), "{}", messages.errors.join("; "));
    Ok(documents)
}

fn compile(catalog: &Catalog) -> anyhow::Result<Output> {
    let self_signed = self_signed::generate().context("cannot make a self-signed certificate")?;
    Ok(pipeline::compile_once(&catalog.store, self_signed, |_| {
        None
    }))
}

/// Hides every private key and password hash. Also hides the self-signed certificate, which is
/// different on every run.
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
    let rules = config.routes.iter_mut().flat_map(|route| &mut route.rules);
    for auth in rules.flat_map(|rule| &mut rule.basic_auth) {
        auth.users
            .values_mut()
            .for_each(|hash| *hash = HIDDEN.into());
    }
}

/// Whether a config contains a private key or a password hash from a Secret.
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
        || config
            .routes
            .iter()
            .flat_map(|route| &route.rules)
            .any(|rule| rule.basic_auth.is_some())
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
