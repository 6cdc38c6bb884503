//! The ports of Gateways as the config changes. The operator's tests cover what they serve.

use std::net::{SocketAddr, TcpListener};

use serde_json::{Value, json};

use crate::harness::*;

/// Returns the routes of a Gateway whose port `shop/main:80` leads to the pool `web`.
fn routes(tls: Value) -> Value {
    let listeners = ["shop/main:80"];
    json!([
        {"name": "main", "gateway": "Listener", "listeners": listeners, "tls": tls, "rules": []},
        {
            "name": "web",
            "gateway": "Route",
            "listeners": listeners,
            "rules": [{"pools": [{"name": "web"}]}],
        },
    ])
}

#[test]
fn a_port_that_is_in_use_is_served_once_it_is_free() {
    let backend = Backend::named("web");
    let mut proxy = Proxy::to(backend.address, json!({}));
    let address = SocketAddr::new(proxy.address.ip(), free_address().port());
    let holder = TcpListener::bind(address).unwrap();
    proxy.reload(json!({
        "listeners": [
            {"name": "http", "port": proxy.address.port()},
            {"name": "shop/main:80", "port": address.port(), "gateway": true},
        ],
        "routes": routes(Value::Null),
    }));
    assert!(proxy.status().gateway_ports.is_empty());

    drop(holder);
    proxy.until("the port is bound", |status| {
        !status.gateway_ports.is_empty()
    });
    assert_eq!(Peer::connect(address).unwrap().get("/").text(), "web");
}

#[test]
fn a_connection_from_before_the_port_asked_for_certificates_is_refused_and_ended() {
    let (backend, ca) = (Backend::named("web"), Ca::new());
    let mut proxy = Proxy::to(backend.address, https(&ca, json!({})));
    proxy.reload(json!({
        "listeners": [
            {"name": "shop/main:80", "port": proxy.address.port(), "protocol": "HTTPS", "gateway": true},
            {"name": "http", "port": free_address().port()},
        ],
        "routes": routes(json!({"certificate": "test"})),
    }));
    let first = proxy
        .connect()
        .into_tls_client("test", &ca.client("http/1.1"));
    let (mut first, second) = (
        first.unwrap(),
        H2::open(proxy.address, Some(ca.client("h2"))),
    );
    proxy.upgrade_to("new");
    assert_eq!([first.get("/").status(), second.get("/").status], [200; 2]);

    let tls = json!({"certificate": "test", "clientCertificates": {"ca": ca.pem()}});
    proxy.reload(json!({"routes": routes(tls)}));
    assert_eq!([first.get("/").status(), second.get("/").status], [400; 2]);
    assert!(first.is_closed());
    eventually("the client has a GOAWAY", || {
        second.begin("GET /", &[], true).is_err()
    });
}
