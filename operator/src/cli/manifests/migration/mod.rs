//! Finds what would behave differently if Rota took over from ingress-nginx. `check` does it for
//! `render --ingress-class`, with the user's fleet, and `plan` for `kubectl rota migrate`.
//!
//! A difference is an error, even where a running operator only warns. A problem that exists under
//! both controllers is a warning.

mod controller;
mod plan;
mod service;
mod settings;
mod values;
mod verdict;

use std::collections::BTreeSet;

use serde_json::{Value, json};

pub use self::controller::{Data, LABEL, data_of, has_label, is_controller, named_config_maps};
pub use self::plan::{Plan, plan};
pub use self::verdict::{Outcome, Verdict};
use super::Messages;
use super::catalog::Catalog;
use super::files::Document;
use crate::controller::pipeline::Output;
use crate::resources::{API_VERSION, Key, Reason};
use crate::sources::ingress::Ingress;

/// The reasons that only mean that a Secret or the endpoints are not in the files. The check does
/// not need those, so it ignores these reasons.
pub const MISSING_INPUT: [Reason; 5] = [
    Reason::CaNotFound,
    Reason::CertificateNotFound,
    Reason::NoEndpoints,
    Reason::PoolUnusable,
    Reason::UsersNotFound,
];

/// Adds a default ProxyFleet, so that the check can run before anybody has written one.
pub(super) fn assume_fleet(catalog: &mut Catalog, name: Option<&str>, messages: &mut Messages) {
    let spec = json!({"listeners": [
        {"name": "http", "port": 8080},
        {"name": "https", "protocol": "HTTPS", "port": 8443},
    ]});
    add_fleet(
        catalog,
        "the assumed fleet",
        name.unwrap_or("edge"),
        &spec,
        messages,
    );
    messages.notes.push(
        "the files have no ProxyFleet, so one with an HTTP and an HTTPS listener is assumed".into(),
    );
}

fn add_fleet(
    catalog: &mut Catalog,
    origin: &str,
    name: &str,
    spec: &Value,
    messages: &mut Messages,
) {
    let object = json!({
        "apiVersion": API_VERSION,
        "kind": "ProxyFleet",
        "metadata": {"name": name},
        "spec": spec,
    });
    let document = Document {
        file: origin.into(),
        number: 1,
        object,
    };
    catalog.add(document, messages);
}

/// Whether `ingress` has one of `classes`.
pub(super) fn is_migrating(ingress: &Ingress, catalog: &Catalog, classes: &[String]) -> bool {
    catalog
        .store
        .ingress
        .class_of(ingress)
        .is_some_and(|name| classes.iter().any(|class| class == name))
}

/// Checks the Ingresses of `classes`, and ingress-nginx's ConfigMap.
pub(super) fn check(
    output: &Output,
    catalog: &Catalog,
    classes: &[String],
    messages: &mut Messages,
) {
    let store = &catalog.store;
    let migrating: Vec<_> = output
        .reports
        .ingresses
        .iter()
        .filter(|(_, report)| is_migrating(&report.source, catalog, classes))
        .collect();
    let fleet = migrating.first().and_then(|(_, report)| {
        store
            .native
            .fleets
            .get(&Key::global(report.fleet.as_ref()?))
    });
    let fleet = fleet.and_then(|fleet| fleet.spec.as_ref().ok());

    let mut different = 0;
    for &(key, report) in &migrating {
        let location = catalog.location("Ingress", key);
        let verdict = Verdict::new(key, report, fleet, catalog);
        let located = |line: &String| format!("{location}: {line}");
        messages
            .warnings
            .extend(verdict.warnings.iter().map(located));
        messages
            .errors
            .extend(verdict.differences.iter().map(located));
        different += usize::from(verdict.outcome != Outcome::Served);

        let harmless = report
            .source
            .spec
            .iter()
            .flat_map(|spec| &spec.annotations.harmless);
        let harmless = harmless.map(String::as_str).collect::<Vec<_>>().join(", ");
        if !harmless.is_empty() {
            messages
                .harmless
                .push(format!("{location}: Rota needs no {harmless}"));
        }
    }

    let errors_before = messages.errors.len();
    let keys: Vec<_> = migrating.iter().map(|(key, _)| *key).collect();
    settings::check(catalog, &keys, fleet, messages);
    if migrating.is_empty() {
        messages.errors.push(nothing_to_check(catalog, classes));
    } else {
        let settings = messages.errors.len() - errors_before;
        messages.notes.push(format!(
            "Ingresses checked: {}; that would behave differently: {different}; settings of the \
             ConfigMap that Rota would not apply: {settings}",
            migrating.len()
        ));
    }
}

fn nothing_to_check(catalog: &Catalog, classes: &[String]) -> String {
    let store = &catalog.store;
    let found: BTreeSet<_> = store
        .ingress
        .ingresses
        .values()
        .filter_map(|ingress| store.ingress.class_of(ingress))
        .collect();
    let found = Vec::from_iter(found).join(", ");
    format!(
        "no Ingress has the class {}; their classes are [{found}]",
        classes.join(" or ")
    )
}
