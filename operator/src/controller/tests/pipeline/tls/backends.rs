//! The CAs and client certificates of pools.

use k8s_openapi::api::core::v1::ConfigMap;

use super::*;
use crate::resources::CaKind;

fn set_ca<K: DeserializeOwned + Into<DataObject>>(
    store: &mut Store,
    kind: CaKind,
    path: &str,
    object: Value,
) {
    let object = serde_json::from_value::<K>(object).unwrap().into();
    store
        .core
        .data_objects
        .insert((kind, Key::parse(path)), Arc::new(object));
}

fn set_tls_pool(store: &mut Store, tls: Value) {
    let spec = json!({"backends": [{"address": "10.0.0.1:443"}], "tls": tls});
    put::<DynamicObject, _>(&mut store.native.pools, "a/web", json!({"spec": spec}));
}

#[test]
fn a_pool_gets_its_ca_its_client_certificate_and_the_names_of_its_services() {
    let ca = issue();
    let client = issue();
    let mut store = cluster();
    set_route(&mut store, "a/site", 2020, json!({}), &[]);
    set_secret(&mut store, "a/client", &client);
    set_ca::<ConfigMap>(
        &mut store,
        CaKind::ConfigMap,
        "a/ca",
        json!({"data": {"ca.crt": ca.chain}}),
    );
    let alias = json!({"spec": {"type": "ExternalName", "externalName": "db.test"}});
    put::<Service, _>(&mut store.core.services, "a/alias", alias);
    let spec = json!({
        "backends": [
            {"service": {"name": "app", "port": 443}},
            {"service": {"name": "alias", "port": 443}},
        ],
        "protocol": "HTTP2",
        "tls": {
            "serverName": "x.test",
            "caRef": {"name": "ca"},
            "clientCertificateRef": {"name": "client"},
        },
    });
    put::<DynamicObject, _>(&mut store.native.pools, "a/web", json!({"spec": spec}));
    let expected = json!({
        "backends": [
            {"service": "a/app:443", "weight": 1, "serverName": "app.a.svc"},
            {"address": "db.test.:443", "weight": 1},
        ],
        "protocol": "HTTP2",
        "tls": {"serverName": "x.test", "ca": ca.chain, "clientCertificate": client},
    });
    assert_eq!(compiled(&store).0["pools"]["a/web"], expected);
    assert_eq!(
        Vec::from_iter(store.data_sources()),
        [(CaKind::ConfigMap, Key::new("a", "ca"))]
    );

    set_tls_pool(&mut store, json!({}));
    assert_eq!(
        (
            &compiled(&store).0["pools"]["a/web"]["tls"],
            store.data_sources().len()
        ),
        (&json!({}), 0)
    );
}

#[test]
fn only_certificates_are_taken_from_an_entry_that_has_more() {
    let issued = issue();
    let bundle = format!(
        "\u{feff}{}hunter2\n{}",
        issued.chain.replace('\n', "\r\n"),
        issued.key.0
    );
    let mut store = secure_cluster();
    set_route(&mut store, "a/site", 2020, secured_by("tls"), &[]);
    set_secret(
        &mut store,
        "a/tls",
        &Certificate {
            chain: bundle.clone(),
            key: issued.key.clone(),
        },
    );
    set_ca::<Secret>(
        &mut store,
        CaKind::Secret,
        "a/ca",
        json!({"data": {"all.pem": base64(&bundle)}}),
    );
    set_ca::<ConfigMap>(
        &mut store,
        CaKind::ConfigMap,
        "a/ca",
        json!({"binaryData": {"all.pem": base64(&bundle)}}),
    );
    for kind in ["Secret", "ConfigMap"] {
        set_tls_pool(
            &mut store,
            json!({"caRef": {"kind": kind, "name": "ca", "key": "all.pem"}}),
        );
        let config = compiled(&store).0;
        assert_eq!(config["pools"]["a/web"]["tls"]["ca"], issued.chain);
        assert_eq!(config["certificates"]["a/tls"], json!(issued));
    }
}

#[test]
fn a_pool_without_its_ca_or_client_certificate_is_not_used_at_all() {
    let good = issue();
    let mut store = cluster();
    set_route(&mut store, "a/site", 2020, json!({}), &[]);
    set_secret(&mut store, "a/bad", &mismatched());
    set_secret(&mut store, "b/theirs", &good);
    set_ca::<ConfigMap>(
        &mut store,
        CaKind::ConfigMap,
        "b/theirs",
        json!({"data": {"ca.crt": good.chain}}),
    );
    let data = json!({"data": {"ca.crt": good.chain, "key": good.key}});
    set_ca::<ConfigMap>(&mut store, CaKind::ConfigMap, "a/ca", data);
    let cases = [
        (
            json!({"caRef": {"name": "theirs"}}),
            Reason::CaNotFound,
            "there is no ConfigMap a/theirs",
        ),
        (
            json!({"caRef": {"kind": "Secret", "name": "ca"}}),
            Reason::CaNotFound,
            "there is no Secret a/ca",
        ),
        (
            json!({"caRef": {"name": "ca", "key": "other"}}),
            Reason::CaInvalid,
            "the ConfigMap a/ca has no key other",
        ),
        (
            json!({"caRef": {"name": "ca", "key": "key"}}),
            Reason::CaInvalid,
            "no PEM block of a CERTIFICATE",
        ),
        (
            json!({"clientCertificateRef": {"name": "theirs"}}),
            Reason::CertificateNotFound,
            "no Secret a/theirs",
        ),
        (
            json!({"clientCertificateRef": {"name": "bad"}}),
            Reason::CertificateInvalid,
            "match the first certificate",
        ),
    ];
    for (tls, reason, ending) in cases {
        set_tls_pool(&mut store, tls);
        let (config, reports) = compiled(&store);
        let problem = &reports.pools[&Key::new("a", "web")].problems[0];
        assert!(
            problem.reason == reason && problem.message.ends_with(ending),
            "{problem:?}"
        );
        assert_eq!(
            (&config["pools"], reasons(&reports, "a", "site")),
            (&json!({}), vec![Reason::PoolUnusable])
        );
        assert!(config["routes"][0]["rules"][0]["unavailable"].is_string());
    }
}
