//! The options of a worker's sockets, and what happens when there are too many connections.

use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use serde_json::json;
use socket2::{Domain, SockRef, Socket, Type};

use crate::harness::*;

/// Duplicates the file descriptors of a process.
fn descriptors_in(pid: u32) -> Vec<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let numbers = fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let copy = |number: &str| {
        pidfd_getfd(&process, number.parse().unwrap(), PidfdGetfdFlags::empty()).ok()
    };
    numbers
        .filter_map(|number| copy(number.to_str()?))
        .collect()
}

/// Duplicates the connected TCP sockets of a process.
fn sockets_of(pid: u32) -> Vec<TcpStream> {
    descriptors_in(pid)
        .into_iter()
        .map(TcpStream::from)
        .filter(|socket| socket.peer_addr().is_ok())
        .collect()
}

fn has_keepalive(socket: &TcpStream) -> bool {
    let socket = SockRef::from(socket);
    socket.keepalive().unwrap() && socket.tcp_keepalive_time().unwrap() == Duration::from_secs(60)
}

#[test]
fn every_kind_of_accepted_and_dialled_socket_has_nodelay_and_keepalive() {
    let ca = Ca::new();
    let server = tls_server(&ca.issue("test"), None);
    let [plain, piped, tunnelled] = ["plain", "piped", "tunnelled"].map(Backend::named);
    let secure = Backend::echo_server_name(server);
    let multiplexed = H2Backend::echo(H2Settings::default());
    let pools = json!({
        "piped": merged(
            pool_of(&[piped.address]),
            json!({"connections": {"max": 1}, "pipelining": {"depth": 4}}),
        ),
        "secure": merged(
            pool_of(&[secure.address]),
            json!({"tls": {"serverName": "test", "ca": ca.pem()}}),
        ),
        "multiplexed": merged(pool_of(&[multiplexed.address]), json!({"protocol": "HTTP2"})),
    });
    let names = ["web", "piped", "secure", "multiplexed"];
    let rules =
        names.map(|name| json!({"match": {"path": format!("/{name}")}, "pools": [{"name": name}]}));
    let mut proxy = Proxy::to(
        plain.address,
        json!({"pools": pools, "routes": [{"name": "all", "rules": rules}]}),
    );
    let [tls, forward] =
        [(); 2].map(|()| SocketAddr::new(proxy.address.ip(), free_address().port()));
    let loopback = ["127.0.0.0/8"];
    let egress = json!({
        "clients": loopback,
        "hosts": ["*"],
        "ports": [tunnelled.address.port()],
        "allowedRanges": loopback,
    });
    proxy.reload(json!({"certificates": {"test": ca.issue("test")}, "listeners": [
        proxy.config["listeners"][0],
        {"name": "https", "protocol": "HTTPS", "port": tls.port(), "defaultCertificate": "test"},
        {"name": "egress", "protocol": "ForwardProxy", "port": forward.port(), "forward": egress},
    ]}));
    let mut client = proxy.connect();
    let streams = H2::open(tls, Some(ca.client("h2")));
    assert!(
        names
            .iter()
            .all(|name| client.get(&format!("/{name}")).status() == 200)
            && streams.get("/web").status == 200
    );
    let mut tunnel = Peer::connect(forward).unwrap();
    assert_eq!(
        tunnel
            .send(format!("CONNECT {} HTTP/1.1\r\n\r\n", tunnelled.address))
            .status(),
        200
    );

    let sockets = sockets_of(proxy.ready_workers(1)[0]);
    let ends: BTreeSet<_> = sockets
        .iter()
        .flat_map(|socket| [socket.local_addr(), socket.peer_addr()])
        .flatten()
        .collect();
    let backends = [
        plain.address,
        piped.address,
        secure.address,
        multiplexed.address,
        tunnelled.address,
    ];
    assert!(
        [proxy.address, tls, forward]
            .iter()
            .chain(&backends)
            .all(|end| ends.contains(end)),
        "{ends:?}"
    );
    assert!(
        sockets
            .iter()
            .all(|socket| socket.nodelay().unwrap() && has_keepalive(socket))
    );
}

#[test]
fn connections_from_a_release_without_keepalive_get_it_at_an_upgrade() {
    let backend = Backend::named("web");
    let proxy = Proxy::to(backend.address, json!({}));
    let mut old_client = proxy.connect();
    assert_eq!(old_client.get("/").status(), 200);
    for socket in descriptors_in(proxy.ready_workers(1)[0]) {
        // This includes the listening socket. It fails for descriptors that are not sockets.
        let _ = SockRef::from(&socket).set_keepalive(false);
    }
    proxy.upgrade_to("v2");
    let mut new_client = proxy.connect();
    assert_eq!(
        [old_client.get("/").status(), new_client.get("/").status()],
        [200; 2]
    );
    let sockets = sockets_of(proxy.ready_workers(1)[0]);
    assert!(
        sockets.len() >= 3 && sockets.iter().all(has_keepalive),
        "{sockets:?}"
    );
}

#[test]
fn beyond_max_connections_new_clients_are_turned_away_until_there_is_room() {
    let backend = Backend::named("web");
    let mut proxy = Proxy::to(
        backend.address,
        json!({"workers": {"count": 2}, "maxConnections": 5}),
    );
    let mut clients: Vec<_> = (0..5).map(|_| proxy.connect()).collect();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.get("/").status() == 200)
    );
    assert!((0..3).all(|_| proxy.get("/").failure() == (503, "connection_limit_reached")));
    assert!(
        clients
            .iter_mut()
            .all(|client| client.get("/").status() == 200)
    );
    proxy.wait_for_log("turning clients away at 5 connections: raise maxConnections");
    proxy.wait_for_metric("rota_connections_shed_total{listener=\"http\"} 3");

    proxy.reload(json!({"maxConnections": 6}));
    clients.push(proxy.connect());
    assert_eq!(
        (clients[5].get("/").status(), proxy.get("/").status()),
        (200, 503)
    );
    clients.pop();
    eventually("there is room again", || proxy.get("/").status() == 200);
}

#[test]
fn a_low_descriptor_limit_leaves_each_client_that_is_let_in_room_for_a_backend() {
    let gate = Gate::default();
    let backend = gate.backend("");
    // No pool gets all descriptors, so each client has its own.
    let names = || (0..32).map(|number| format!("site{number}"));
    let route =
        |name| json!({"name": name, "hosts": [name], "rules": [{"pools": [{"name": name}]}]});
    let pool = |name| (name, pool_of(&[backend.address]));
    let fallback = json!({"name": "web", "rules": [{"pools": [{"name": "web"}]}]});
    let changes = json!({
        "routes": Vec::from_iter(names().map(route).chain([fallback])),
        "pools": serde_json::Map::from_iter(names().map(pool)),
    });
    let mut proxy = Proxy::prepare(backend.address, changes);
    proxy.start_with_descriptors(128);
    let request = |number| {
        let mut client = proxy.connect();
        let _ = client.write(format!("GET /hold HTTP/1.1\r\nHost: site{number}\r\n\r\n"));
        client
    };
    let mut clients: Vec<_> = (0..200).map(request).collect();
    proxy.wait_for_metric("rota_connections_shed_total{listener=\"http\"} 168");
    proxy.wait_for_log("raise the descriptor limit");
    gate.wait_for(32);
    gate.open();
    assert!(
        clients[..32]
            .iter_mut()
            .all(|client| client.read().unwrap().status() == 200)
    );
    clients.clear();
    eventually("the proxy has recovered", || {
        proxy.status().workers[0].connections == 0 && proxy.get("/").status() == 200
    });
}

#[test]
fn five_hundred_slow_downloads_take_bounded_memory() {
    let (stalled, when_stalled) = mpsc::channel();
    let backend = Backend::script(move |peer| {
        peer.read()?;
        SockRef::from(peer.stream()).set_send_buffer_size(16 << 10)?;
        peer.write("HTTP/1.1 200 OK\r\nContent-Length: 1073741824\r\n\r\n")?;
        peer.stream()
            .set_write_timeout(Some(Duration::from_secs(1)))?;
        while peer.write([0; 16 << 10]).is_ok() {}
        stalled.send(()).unwrap();
        peer.read().map(drop)
    });
    let proxy = Proxy::to(
        backend.address,
        json!({"pool": {"connections": {"max": 500}}}),
    );
    let worker = proxy.ready_workers(1)[0];
    let before = memory_of(worker);
    let download = |_| {
        // Small segments keep the kernel's own buffers small.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .set_tcp_mss(536)
            .and_then(|()| socket.connect(&proxy.address.into()))
            .unwrap();
        let mut client = Peer::new(socket.into());
        client
            .write("GET / HTTP/1.1\r\nHost: test\r\n\r\n")
            .and_then(|()| client.read_head())
            .map(|_| client)
            .unwrap()
    };
    let clients: Vec<_> = (0..500).map(download).collect();
    for _ in &clients {
        when_stalled.recv_timeout(TIMEOUT).unwrap();
    }
    assert!(
        memory_of(worker) < before + 500 * (256 << 10),
        "{before} became {}",
        memory_of(worker)
    );
}
