use rustix::process::Signal;
use serde_json::json;

use super::request_with;
use crate::harness::{Backend, Gate, Proxy, SWITCH, UPGRADE, eventually, signal};

#[test]
fn a_rate_counts_for_the_whole_pod_over_upgrades_and_config_changes() {
    let backend = Backend::named("web");
    let limits = json!({"header": "X-Key", "rates": [{"requests": 1, "per": "Hour", "burst": 19}]});
    let mut proxy = Proxy::to(
        backend.address,
        json!({"workers": {"count": 3}, "rule": {"limits": limits}}),
    );
    let admitted = |proxy: &Proxy, key: &str, count| {
        let mut clients = Vec::from_iter((0..count).map(|_| proxy.connect()));
        let responses = clients
            .iter_mut()
            .map(|client| client.send(request_with(&format!("X-Key: {key}"))));
        responses
            .filter(|response| response.status() == 200)
            .count()
    };
    assert_eq!(admitted(&proxy, "a", 12), 12);
    proxy.upgrade_to("new");
    proxy.reload(json!({"rule": {"skipAccessLog": true}}));
    assert_eq!(admitted(&proxy, "a", 30), 8);
    assert_eq!(admitted(&proxy, "b", 30), 20);
    let refusal = proxy.connect().send(request_with("X-Key: a"));
    assert!(refusal.status() == 429 && refusal.header("retry-after").is_some());
}

#[test]
fn a_websocket_keeps_its_place_over_an_upgrade_and_frees_it_when_it_ends_or_its_worker_dies() {
    let backend = Backend::script(|peer| {
        peer.read()?;
        peer.write(SWITCH)?;
        peer.read_to_end().map(drop)
    });
    let proxy = Proxy::with_rule(
        backend.address,
        json!({"limits": {"concurrency": {"max": 1}}}),
    );
    let open = || {
        let mut client = proxy.connect();
        let response = client.write(UPGRADE).and_then(|()| client.read());
        response
            .is_ok_and(|it| it.status() == 101)
            .then_some(client)
    };
    let mut socket = open();
    assert!(socket.is_some() && open().is_none());
    proxy.upgrade_to("new");
    assert!(open().is_none());

    socket = None;
    eventually("the place is free", || {
        socket = open();
        socket.is_some()
    });
    signal(proxy.ready_workers(1)[0], Signal::KILL);
    eventually("the dead worker's place is free", || open().is_some());
}

#[test]
fn pipelined_requests_take_their_places_in_turn() {
    let gate = Gate::default();
    let backend = gate.backend("web");
    gate.open();
    let proxy = Proxy::with_rule(
        backend.address,
        json!({"limits": {"concurrency": {"max": 1}}}),
    );
    let mut client = proxy.send_unordered(&request_with("X: y").repeat(3));
    assert_eq!([(); 3].map(|()| client.read().unwrap().status()), [200; 3]);
}

#[test]
fn a_slowed_response_moves_with_its_limit_and_ends_when_its_client_leaves() {
    let backend = Backend::responding(|_| vec![7; 1 << 20]);
    let limits = json!({"bandwidth": {"bytesPerSecond": 1024}, "concurrency": {"max": 1}});
    let proxy = Proxy::with_rule(backend.address, json!({"limits": limits}));
    let mut client = proxy.begin("/");
    client.read_head().unwrap();
    proxy.upgrade_to("new");
    assert_eq!((proxy.get("/").status(), backend.open()), (429, 1));
    drop(client);
    eventually("the backend's connection is closed", || backend.open() == 0);
}
