//! Connections to backends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::harness::{Backend, Proxy, eventually, free_address, pool_of};

#[test]
fn all_threads_and_clients_share_one_connection_that_survives_config_changes() {
    let backend = Backend::named("web");
    let mut proxy = Proxy::to(backend.address, json!({"workers": {"threads": 4}}));
    for round in 1..=3 {
        assert!((0..50).all(|_| proxy.get("/").text() == "web"));
        proxy.reload(json!({"listener": {"idleTimeout": format!("{round}m")}}));
    }
    assert_eq!(backend.accepted(), 1);
}

#[test]
fn an_idle_connection_is_closed_after_its_timeout() {
    let backend = Backend::named("web");
    let proxy = Proxy::to(backend.address, json!({"pool": {"connections": {"idleTimeout": "50ms"}}}));
    assert_eq!(proxy.get("/").text(), "web");
    eventually("the connection is closed", || backend.open() == 0);
}

#[test]
fn an_idle_connection_that_speaks_is_dropped_at_once() {
    let backend = Backend::script(|peer| {
        peer.read()?;
        peer.answer("asked for")?;
        peer.answer("not asked for")?;
        peer.read_to_end().map(drop)
    });
    let proxy = Proxy::to(backend.address, json!({}));
    for _ in 0..3 {
        assert_eq!(proxy.get("/").text(), "asked for");
        eventually("the connection is closed", || backend.open() == 0);
    }
}

#[test]
fn when_a_used_connection_closes_a_get_is_sent_again_and_a_post_is_not() {
    let posts = Arc::new(AtomicUsize::new(0));
    let seen = posts.clone();
    let backend = Backend::script(move |peer| {
        let first = peer.read()?;
        peer.answer(&first.body)?;
        let requests = [first, peer.read()?];
        seen.fetch_add(requests.iter().filter(|request| request.method() == "POST").count(), Ordering::SeqCst);
        Ok(())
    });
    let proxy = Proxy::to(backend.address, json!({}));
    let mut client = proxy.connect();
    assert!((0..20).all(|_| client.get("/").status() == 200));
    assert_eq!(client.send_body("PUT", "/", "held").text(), "held");
    assert_eq!(client.send_body("POST", "/", "once").failure(), (502, "connection_terminated"));
    assert_eq!(posts.load(Ordering::SeqCst), 1);
}

#[test]
fn a_failed_connect_moves_on_for_any_method() {
    let (backend, dead) = (Backend::named("web"), free_address());
    let mut proxy = Proxy::to(dead, json!({"pool": pool_of(&[dead, backend.address])}));
    assert!((0..10).all(|_| proxy.connect().send_body("POST", "/", "x").text() == "web"));
    proxy.reload(json!({"pool": pool_of(&[dead])}));
    assert_eq!(proxy.get("/").failure(), (502, "connection_refused"));
}

#[test]
fn a_silent_backend_gets_504() {
    let backend = Backend::script(|peer| peer.read_to_end().map(drop));
    let proxy = Proxy::to(backend.address, json!({"pool": {"timeouts": {"response": "50ms"}}}));
    assert_eq!(proxy.get("/").failure(), (504, "http_response_timeout"));
    proxy.has_logged("timeouts.response");
}

#[test]
fn a_backend_that_never_accepts_gets_504() {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let address = free_address();
    socket.bind(&address.into()).and_then(|()| socket.listen(0)).unwrap();
    let _fills_the_backlog = std::net::TcpStream::connect(address).unwrap();
    let proxy = Proxy::to(address, json!({"pool": {"timeouts": {"connect": "50ms"}}}));
    assert_eq!(proxy.get("/").failure(), (504, "connection_timeout"));
}

#[test]
fn backends_get_requests_by_weight() {
    let [a, b, c] = ["a", "b", "c"].map(Backend::named);
    let backends =
        [(&a, 3), (&b, 1), (&c, 0)].map(|(backend, weight)| json!({"address": backend.address, "weight": weight}));
    let proxy = Proxy::to(a.address, json!({"pool": {"backends": backends}}));
    let answers: String = (0..40).map(|_| proxy.get("/").text().to_owned()).collect();
    assert_eq!(["a", "b", "c"].map(|name| answers.matches(name).count()), [30, 10, 0]);
}

#[test]
fn loopback_is_not_dialled_unless_it_is_allowed() {
    let backend = Backend::named("web");
    let proxy = Proxy::to(backend.address, json!({"backendAddresses": {"allow": []}}));
    assert_eq!(proxy.get("/").failure(), (503, "destination_unavailable"));
    proxy.has_logged("backendAddresses.allow");
    assert_eq!(backend.accepted(), 0);
}
