use serde_json::{Value, json};

use crate::harness::{Backend, Ca, Peer, Proxy, https, merged, tls_server};

fn tcp(route: Value) -> Value {
    let base = json!({"name": "db", "protocol": "TCP", "listeners": ["http"], "rules": [{"pools": [{"name": "web"}]}]});
    json!({"listener": {"protocol": "TCP"}, "routes": [merged(base, route)]})
}

#[test]
fn a_tcp_backend_speaks_first_learns_the_client_and_keeps_its_connection_over_an_upgrade() {
    let backend = Backend::script(|peer| {
        peer.write("hello")?;
        let mut stream = peer.stream();
        std::io::copy(&mut stream.try_clone()?, &mut stream).map(drop)
    });
    let proxy = Proxy::to(backend.address, tcp(json!({"sendProxyProtocol": true})));
    let mut client = proxy.connect();
    let [from, to] = [client.stream().local_addr().unwrap(), proxy.address];
    let expected = format!(
        "helloPROXY TCP4 {} {} {} {}\r\n",
        from.ip(),
        to.ip(),
        from.port(),
        to.port()
    );
    assert_eq!(
        client.read_bytes(expected.len()).unwrap(),
        expected.as_bytes()
    );

    proxy.upgrade_to("new");
    client.write("ping").unwrap();
    client.stream().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(client.read_to_end().unwrap(), "ping");
    assert_eq!(backend.accepted(), 1);
}

#[test]
fn a_tcp_client_that_is_refused_or_over_its_limit_is_disconnected() {
    let backend = Backend::script(|peer| {
        peer.write("hello")
            .and_then(|()| peer.read_to_end())
            .map(drop)
    });
    let rule = |more| json!({"rules": [merged(json!({"pools": [{"name": "web"}]}), more)]});
    let mut proxy = Proxy::to(
        backend.address,
        tcp(rule(json!({"limits": {"concurrency": {"max": 1}}}))),
    );
    let mut first = proxy.connect();
    assert_eq!(first.read_bytes(5).unwrap(), b"hello");
    assert!(proxy.connect().is_closed());
    drop(first);
    proxy.reload(tcp(rule(json!({"allowClients": ["192.0.2.0/24"]}))));
    assert!(proxy.connect().is_closed());
    assert_eq!(backend.accepted(), 1);
}

#[test]
fn one_listener_passes_one_host_through_and_serves_the_others_also_after_an_upgrade() {
    let (ca, own_ca) = (Ca::new(), Ca::new());
    let backend = Backend::named("web");
    let vault = Backend::echo_server_name(tls_server(&own_ca.issue("vault"), None));
    let proxy = Proxy::to(
        backend.address,
        https(
            &ca,
            json!({
                "routes": [
                    {"name": "web", "rules": [{"pools": [{"name": "web"}]}]},
                    {"name": "vault", "protocol": "TLS", "hosts": ["vault"], "rules": [{"pools": [{"name": "vault"}]}]},
                ],
                "pools": {"vault": {"backends": [{"address": vault.address}]}},
            }),
        ),
    );
    let connect = |name, ca: &Ca| {
        Peer::connect(proxy.address)
            .unwrap()
            .into_tls_client(name, &ca.client("http/1.1"))
            .unwrap()
    };
    let mut clients = [connect("vault", &own_ca), connect("test", &ca)];
    proxy.upgrade_to("new");
    assert_eq!(
        clients.each_mut().map(|it| it.get("/").text().to_owned()),
        ["vault", "web"]
    );
    assert_eq!(
        clients[1]
            .send("GET / HTTP/1.1\r\nHost: vault\r\n\r\n")
            .status(),
        421
    );
}
