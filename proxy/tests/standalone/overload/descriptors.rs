//! A worker with 1,024 descriptors.

use super::*;

fn start(backend: SocketAddr, changes: Value) -> Proxy {
    let mut proxy = Proxy::prepare(backend, changes);
    proxy.start_with_descriptors(1024);
    proxy
}

/// Returns the addresses of `count` endpoints, and the nginx that serves them all.
fn endpoints(count: usize) -> (Vec<SocketAddr>, Nginx) {
    let addresses = Vec::from_iter((0..count).map(|_| free_address()));
    let listen = String::from_iter(addresses.iter().map(|it| format!("listen {it};")));
    (
        addresses,
        Nginx::start(&format!("{listen} return 200 hello;")),
    )
}

#[test]
fn idle_connections_make_room_for_other_endpoints_and_for_clients() {
    let (addresses, _nginx) = endpoints(2000);
    let balancing = json!({"loadBalancing": {"algorithm": "RoundRobin"}});
    let proxy = start(
        addresses[0],
        json!({"pool": merged(pool_of(&addresses), balancing)}),
    );
    let mut client = proxy.connect();
    for _ in &addresses {
        assert_eq!(client.get("/").text(), "hello");
    }
    let mut clients = Vec::from_iter((0..400).map(|_| proxy.connect()));
    assert!(clients.iter_mut().all(|it| it.get("/").text() == "hello"));
}

#[test]
fn warm_connections_stop_at_half_of_the_descriptors() {
    let (addresses, _nginx) = endpoints(1);
    let other = Backend::named("other");
    let pool = json!({"connections": {"min": 2000, "max": 2000}});
    let proxy = start(
        addresses[0],
        with_other_route(&other, json!({"pool": pool})),
    );
    let worker = proxy.ready_workers(1)[0];
    eventually("the pool is warm", || {
        descriptors_of(worker, "socket") > 450
    });
    assert_eq!(proxy.get("/other").text(), "other");
    assert!(descriptors_of(worker, "socket") < 520);
}

#[test]
fn a_stalled_pool_leaves_descriptors_for_the_others() {
    let stalled = stalled_backend();
    let other = Backend::named("other");
    let proxy = start(stalled.address, with_other_route(&other, json!({})));
    let clients = Vec::from_iter((0..4).map(|_| H2::connect(proxy.address)));
    let _waiting = Vec::from_iter(clients.iter().map(|it| ask_for_many(it, "GET /", &[])));
    eventually("every request is waiting or refused", || {
        stalled.accepted() as u64 + refusals(&proxy, "descriptors") == 1024
    });
    assert_eq!(proxy.get("/").failure(), OVERLOADED);
    assert_eq!(proxy.get("/other").text(), "other");
    let log = proxy.flushed_log();
    let lines = log
        .matches("has more than its share of the descriptors")
        .count();
    assert!((1..100).contains(&lines), "{lines}");
}

#[test]
fn a_client_that_only_opens_connections_leaves_some_for_the_others() {
    let backend = Backend::named("web");
    let proxy = start(backend.address, json!({}));
    let _idle = Vec::from_iter((0..500).map(|_| proxy.connect()));
    proxy.wait_for_log("the client 127.0.0.1 has more than its share of the connections");
    assert_eq!(connect_as_other_client(&proxy).get("/").text(), "web");
}

#[test]
fn an_http2_client_over_its_share_of_the_connections_is_sent_away() {
    let backend = Backend::named("web");
    let proxy = start(backend.address, json!({"maxConnections": 200}));
    let mut kept = Vec::new();
    let refused = loop {
        let client = H2::connect(proxy.address);
        let reply = Reply::read(client.begin("GET /", &[], true).unwrap().0).unwrap();
        if reply.body != b"web" {
            break client;
        }
        kept.push(client);
    };
    assert_eq!(kept.len(), 197);
    eventually("the connection is closed", || {
        refused.begin("GET /", &[], true).is_err()
    });
    assert_eq!(connect_as_other_client(&proxy).get("/").text(), "web");
}
