//! TLS from clients.

use std::fs;
use std::path::Path;

use rota_protocol::config::Certificate;
use rustls::HandshakeKind::{Full, Resumed};
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use serde_json::{Value, json};

use crate::harness::{Backend, Ca, H2, Peer, Proxy, binary, eventually, https};

pub fn presents(peer: &Peer, certificate: &Certificate) -> bool {
    peer.tls().peer_certificates() == Some(&certificate.load().unwrap().cert)
}

pub fn route(host: &str, certificate: &str) -> Value {
    json!({
        "name": host,
        "hosts": [host],
        "tls": {"certificate": certificate},
        "rules": [{"respond": {"body": host}}],
    })
}

#[test]
fn the_certificate_follows_the_sni_and_the_route_follows_the_authority() {
    let backend = Backend::echo();
    let ca = Ca::new();
    let [wildcard, exact, fallback] =
        ["*.example.test", "b.example.test", "other.test"].map(|name| ca.issue(name));
    let mut proxy = Proxy::to(
        backend.address,
        json!({
            "listener": {"protocol": "HTTPS", "defaultCertificate": "fallback"},
            "certificates": {"wildcard": wildcard, "exact": exact, "fallback": fallback},
            "routes": [route("*.example.test", "wildcard"), route("b.example.test", "exact")],
        }),
    );
    let connect = |proxy: &Proxy, name| {
        proxy
            .connect()
            .into_tls_client(name, &ca.client("http/1.1"))
    };
    for (name, certificate) in [
        ("a.example.test", &wildcard),
        ("B.example.test", &exact),
        ("other.test", &fallback),
    ] {
        let mut client = connect(&proxy, name).unwrap();
        assert!(presents(&client, certificate), "{name}");
        assert_eq!(
            client
                .send("GET / HTTP/1.1\r\nHost: b.example.test\r\n\r\n")
                .text(),
            "b.example.test"
        );
    }
    proxy.reload(json!({"listener": {"defaultCertificate": null}}));
    assert!(connect(&proxy, "other.test").is_err());
    proxy.wait_for_log("no certificate for a client");
}

#[test]
fn a_renewed_file_is_served_by_every_worker_and_open_connections_stay() {
    let backend = Backend::echo();
    let ca = Ca::new();
    let files = json!({"test": {"chainFile": "tls.crt", "keyFile": "tls.key"}});
    let listener = json!({"protocol": "HTTPS", "defaultCertificate": "test"});
    let mut proxy = Proxy::prepare(
        backend.address,
        json!({"workers": {"count": 2}, "listener": listener, "certificates": files}),
    );
    let install = |proxy: &Proxy, chain: &Certificate, key: &Certificate| {
        fs::write(proxy.path("tls.crt"), &chain.chain).unwrap();
        fs::write(proxy.path("tls.key"), &key.key.0).unwrap();
    };
    let connect = |proxy: &Proxy| {
        proxy
            .connect()
            .into_tls_client("test", &ca.client("http/1.1"))
            .unwrap()
    };
    let [old, new] = ["test"; 2].map(|name| ca.issue(name));
    install(&proxy, &old, &old);
    proxy.start(Path::new(binary()));
    let mut persistent = connect(&proxy);
    let multiplexed = H2::open(proxy.address, Some(ca.client("h2")));

    install(&proxy, &new, &old);
    crate::harness::signal(proxy.pid(), rustix::process::Signal::HUP);
    proxy.wait_for_log("certificates.test: the key does not match the first certificate");
    assert!(presents(&connect(&proxy), &old));

    install(&proxy, &new, &new);
    proxy.reload(json!({}));
    assert!((0..20).all(|_| presents(&connect(&proxy), &new)));
    assert!(persistent.get("/").text().contains(
        "X-Forwarded-Proto: https\r\nX-Forwarded-Host: test\r\nX-Forwarded-Port: 443\r\n"
    ));
    assert_eq!(multiplexed.get("/").status, 200);
    let shown = proxy.log() + str::from_utf8(&proxy.command("status", ["--json"]).stdout).unwrap();
    assert!(
        [old, new]
            .iter()
            .all(|certificate| !shown.contains(certificate.key.0.lines().nth(1).unwrap()))
    );
}

#[test]
fn a_session_resumes_on_any_worker_and_after_an_upgrade() {
    let backend = Backend::named("web");
    let ca = Ca::new();
    let proxy = Proxy::to(
        backend.address,
        https(&ca, json!({"workers": {"count": 2}})),
    );
    let config = ca.client("http/1.1");
    let visit = || {
        let mut client = proxy.connect().into_tls_client("test", &config).unwrap();
        assert_eq!(client.get("/").text(), "web");
        client
    };
    let mut clients = vec![visit()];
    eventually("both workers have had a client", || {
        clients.push(visit());
        proxy
            .status()
            .workers
            .iter()
            .all(|worker| worker.connections > 0)
    });
    let kinds: Vec<_> = clients
        .drain(..)
        .map(|client| client.tls().handshake_kind().unwrap())
        .collect();
    assert!(
        kinds[0] == Full && kinds[1..].iter().all(|kind| *kind == Resumed),
        "{kinds:?}"
    );
    for mark in ["a", "b"] {
        proxy.upgrade_to(mark);
    }
    assert_eq!(visit().tls().handshake_kind(), Some(Resumed));
}

#[test]
fn a_client_gets_the_group_of_its_first_key_share_in_one_round_trip_and_resumes() {
    let backend = Backend::named("web");
    let ca = Ca::new();
    let proxy = Proxy::to(backend.address, https(&ca, json!({})));
    for groups in [
        &[X25519MLKEM768, X25519, SECP256R1, SECP384R1][..],
        &[X25519, SECP256R1, SECP384R1],
        &[SECP256R1, SECP384R1, X25519],
        &[SECP384R1],
    ] {
        let config = ca.client_with_groups("http/1.1", groups);
        for kind in [Full, Resumed] {
            let mut client = proxy.connect().into_tls_client("test", &config).unwrap();
            assert_eq!(client.get("/").text(), "web");
            let group = client.tls().negotiated_key_exchange_group().unwrap().name();
            assert_eq!(
                (client.tls().handshake_kind(), group),
                (Some(kind), groups[0].name())
            );
        }
    }
}

#[test]
fn a_load_balancers_own_connection_is_served_whatever_family_its_proxy_header_names() {
    let backend = Backend::echo();
    let proxy = Proxy::to(
        backend.address,
        json!({"listener": {"proxyProtocol": {"from": ["127.0.0.0/8"]}}}),
    );
    let mut client = proxy.connect();
    client.write(b"\r\n\r\n\0\r\nQUIT\n\x20\x11\0\0").unwrap();
    let own = client.stream().local_addr().unwrap().ip();
    assert!(
        client
            .get("/")
            .text()
            .contains(&format!("X-Forwarded-For: {own}\r\n"))
    );
}

#[test]
fn a_proxy_header_comes_before_the_handshake() {
    let backend = Backend::echo();
    let ca = Ca::new();
    let listener = json!({"listener": {"proxyProtocol": {"from": ["127.0.0.0/8"]}}});
    let proxy = Proxy::to(backend.address, https(&ca, listener));
    let mut client = proxy.connect();
    client
        .write("PROXY TCP4 192.0.2.1 10.0.0.1 7 443\r\n")
        .unwrap();
    let mut client = client
        .into_tls_client("test", &ca.client("http/1.1"))
        .unwrap();
    assert!(
        client
            .get("/")
            .text()
            .contains("X-Forwarded-For: 192.0.2.1\r\n")
    );
}

#[test]
fn a_client_that_speaks_no_tls_or_speaks_it_slowly_is_let_go() {
    let backend = Backend::echo();
    let ca = Ca::new();
    let listener =
        json!({"listener": {"idleTimeout": "1h", "headerBuffers": {"readTimeout": "1s"}}});
    let proxy = Proxy::to(backend.address, https(&ca, listener));
    let mut silent = proxy.connect();
    let mut slow = proxy.connect();
    slow.write([0x16, 3, 1]).unwrap();
    assert_eq!(proxy.get("/").status(), 400);
    proxy.wait_for_log("plain HTTP was sent to an HTTPS listener");
    assert!(silent.is_closed() && slow.is_closed());
    proxy.wait_for_log("a TLS handshake took over 1s");
}

#[test]
fn a_body_that_ends_with_the_connection_ends_with_an_alert_and_a_websocket_works() {
    let backend = Backend::script(|peer| match peer.read()?.header("upgrade") {
        None => peer.write(format!("HTTP/1.0 200 OK\r\n\r\n{}", "x".repeat(3_000_000))),
        Some(_) => {
            peer.write(
                "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\n\
                Upgrade: websocket\r\n\r\n",
            )?;
            peer.read_bytes(4).and_then(|ping| peer.write(ping))
        }
    });
    let ca = Ca::new();
    let proxy = Proxy::to(backend.address, https(&ca, json!({})));
    let connect = || {
        proxy
            .connect()
            .into_tls_client("test", &ca.client("http/1.1"))
            .unwrap()
    };
    let mut client = connect();
    assert_eq!(client.send("GET / HTTP/1.0\r\n\r\n").status(), 200);
    assert_eq!(client.read_to_end().unwrap().len(), 3_000_000);
    let mut client = connect();
    assert_eq!(
        client
            .send(
                "GET / HTTP/1.1\r\nHost: test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
            .status(),
        101
    );
    client.write("ping").unwrap();
    assert_eq!(client.read_to_end().unwrap(), "ping");
}
