//! `kubectl rota migrate`, without its input and output: makes the Helm values for the objects of
//! a cluster, and judges each Ingress under the fleet that those values describe.

use anyhow::{Result, bail};
use serde_json::Value;

use super::controller::{Controller, key_of};
use super::values::Values;
use super::verdict::{Outcome, Verdict};
use super::{add_fleet, is_migrating, nothing_to_check, settings};
use crate::cli::manifests::catalog::Catalog;
use crate::cli::manifests::{Document, Messages, compile};
use crate::resources::{API_VERSION, Key};

pub struct Plan {
    pub values: Value,
    pub verdicts: Vec<Verdict>,
    /// What concerns the controller, and so every Ingress.
    pub messages: Messages,
}

/// Plans the move of the Ingresses that have one of `classes`.
pub fn plan(mut documents: Vec<Document>, classes: &[String]) -> Result<Plan> {
    // The plan is for a new fleet, whatever Rota serves already.
    documents.retain(|document| document.object["apiVersion"] != API_VERSION);
    let objects = Vec::from_iter(documents.iter().map(|document| document.object.clone()));
    let controller = Controller::find(&objects, classes)?;

    let mut messages = Messages::new(true);
    let mut catalog = Catalog::new()?;
    for document in documents {
        catalog.add(document, &mut messages);
    }
    if !messages.errors.is_empty() {
        bail!("{}", messages.errors.join("; "));
    }
    let watched = controller.flag("watch-namespace");
    let ingresses = &mut catalog.store.ingress.ingresses;
    ingresses.retain(|key, _| watched.is_none_or(|namespace| namespace == key.namespace));
    let ingresses = catalog.store.ingress.ingresses.iter();
    let migrating = Vec::from_iter(ingresses.filter(|(_, it)| is_migrating(it, &catalog, classes)));
    if migrating.is_empty() {
        bail!("{}", nothing_to_check(&catalog, classes));
    }

    let mut values = Values::new(&controller, classes, &mut messages)?;
    values.assign_hosts(migrating.iter().flat_map(|(key, ingress)| {
        let hosts = ingress.spec.iter().flat_map(|spec| &spec.hosts);
        hosts.map(|host| (key.namespace.as_str(), host.as_str()))
    }));
    let Values {
        all: values, left, ..
    } = values;

    let name = values["fleet"]["name"].as_str().unwrap_or_default();
    add_fleet(
        &mut catalog,
        "the values",
        name,
        &values["fleet"]["spec"],
        &mut messages,
    );
    let fleet = catalog.store.native.fleets.get(&Key::global(name)).cloned();
    let Some(fleet) = fleet.as_ref().and_then(|fleet| fleet.spec.as_ref().ok()) else {
        bail!(
            "a setting of the controller is invalid: {}",
            messages.errors.join("; ")
        );
    };
    catalog.imply_namespaces();
    let output = compile(&catalog)?;

    let reports = output.reports.ingresses.iter();
    let mut verdicts = Vec::from_iter(
        reports.map(|(key, report)| Verdict::new(key, report, Some(fleet), &catalog)),
    );
    if controller.workload.is_none() {
        let error = "the controller's Deployment or DaemonSet was not found, so its flags are not \
            carried over";
        messages.errors.push(error.into());
    }
    let classless = Vec::from_iter(without_class(&catalog));
    if controller.flag("watch-ingress-without-class") == Some("true") {
        verdicts.extend(classless);
    } else if !classless.is_empty() {
        let count = classless.len();
        messages.notes.push(format!(
            "Ingresses without a class, which neither controller serves: {count}"
        ));
    }
    catalog.controller_configs = controller
        .settings()
        .map(|it| (key_of(it), left))
        .into_iter()
        .collect();
    let keys = Vec::from_iter(output.reports.ingresses.keys());
    settings::check(&catalog, &keys, Some(fleet), &mut messages);
    Ok(Plan {
        values,
        verdicts,
        messages,
    })
}

/// Judges the Ingresses that have no class, which the old controller may serve all the same.
fn without_class(catalog: &Catalog) -> impl Iterator<Item = Verdict> {
    let objects = &catalog.store.ingress;
    let ingresses = objects.ingresses.iter();
    ingresses
        .filter(|(_, ingress)| objects.class_of(ingress).is_none())
        .map(|(key, _)| Verdict {
            outcome: Outcome::NotServed,
            differences: vec![
                "it has no class, and no IngressClass is the default: set spec.ingressClassName"
                    .into(),
            ],
            ..Verdict::served(key)
        })
}
