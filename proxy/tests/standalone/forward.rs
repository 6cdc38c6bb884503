//! The forward proxy.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{Shutdown, SocketAddr};
use std::process::Command;
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::{Value, json};

use crate::harness::{Backend, Dns, Message, Nginx, Peer, Proxy, eventually, free_address, merged};

/// Starts a forward proxy that may reach any host on loopback, at the ports of `destinations`.
fn forward_to(destinations: &[SocketAddr], dns: &Dns, rules: Value) -> Proxy {
    let ports: Vec<_> = destinations.iter().map(SocketAddr::port).collect();
    let open = json!({
        "clients": ["127.0.0.0/8"],
        "hosts": ["*"],
        "ports": ports,
        "allowedRanges": ["127.0.0.0/8"],
    });
    let listener = json!({"protocol": "ForwardProxy", "forward": merged(open, rules)});
    Proxy::to(
        free_address(),
        json!({"resolver": dns.resolver(), "listener": listener}),
    )
}

fn fetch(client: &mut Peer, authority: impl std::fmt::Display) -> Message {
    client.send(format!(
        "GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n"
    ))
}

fn connect(client: &mut Peer, authority: impl std::fmt::Display) -> Message {
    client.send(format!(
        "CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"
    ))
}

#[test]
fn curl_reaches_nginx_by_url_and_through_a_tunnel() {
    let nginx = Nginx::start("");
    let dns = Dns::start();
    fs::write(nginx.root.path().join("file"), "x".repeat(1 << 20)).unwrap();
    dns.set("files.a.test.", &[nginx.address.ip()]);
    let proxy = forward_to(&[nginx.address], &dns, json!({"hosts": ["*.a.test"]}));
    for mode in ["--no-proxytunnel", "--proxytunnel"] {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "",
            mode,
            "--proxy",
            &proxy.address.to_string(),
        ]);
        let output = curl
            .arg(format!("http://files.a.test:{}/file", nginx.address.port()))
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(0), 1 << 20),
            "{mode}"
        );
    }
}

#[test]
fn a_request_goes_where_its_url_says_or_else_its_host_and_without_the_proxys_own_headers() {
    let origin = Backend::echo();
    let dns = Dns::start();
    let proxy = forward_to(&[origin.address], &dns, json!({}));
    let host = origin.address;
    let ours = "Proxy-Authorization: Basic eA==\r\nProxy-Connection: keep-alive\r\n";
    for start in [
        format!("GET http://{host}/a?b HTTP/1.1\r\nHost: other"),
        format!("GET /a?b HTTP/1.1\r\nHost: {host}"),
    ] {
        let response = proxy.connect().send(format!("{start}\r\n{ours}\r\n"));
        assert_eq!(
            response.text(),
            format!("GET /a?b HTTP/1.1\r\nHost: {host}\r\nVia: 1.1 rota\r\n\r\n")
        );
    }
}

#[test]
fn a_hundred_clients_make_a_hundred_upstream_connections_in_a_hundred_thousand_requests() {
    let nginx =
        Nginx::start("keepalive_requests 1000000; keepalive_timeout 1h; return 200 $connection;");
    let dns = Dns::start();
    dns.set("origin.a.test.", &[nginx.address.ip()]);
    let mut proxy = forward_to(&[nginx.address], &dns, json!({}));
    let request = format!(
        "GET http://origin:{}/ HTTP/1.1\r\nHost: origin\r\n\r\n",
        nginx.address.port()
    );
    let mut clients: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    let mut round = || {
        for client in &mut clients {
            client.write(&request).unwrap();
        }
        clients
            .iter_mut()
            .map(|client| client.read().unwrap().text().parse().unwrap())
            .collect::<Vec<u32>>()
    };
    let own = round();
    assert_eq!(BTreeSet::from_iter(&own).len(), 100);
    // Neither a new config nor a changed DNS record may close the upstream connections.
    proxy.reload(json!({"listener": {"forward": {"hosts": ["origin"]}}}));
    dns.set("origin.a.test.", &[free_address().ip()]);
    assert!((1..1000).all(|_| round() == own));
}

#[test]
fn a_client_has_a_connection_of_its_own_for_each_destination_unless_they_are_shared() {
    let origins = [Backend::echo_client_port(), Backend::echo_client_port()];
    let dns = Dns::start();
    let addresses = origins.each_ref().map(|origin| origin.address);
    let visit = |client: &mut Peer| addresses.map(|address| fetch(client, address).body);

    let proxy = forward_to(&addresses, &dns, json!({}));
    let mut first = proxy.connect();
    let mut second = proxy.connect();
    let own = visit(&mut first);
    let others = visit(&mut second);
    assert!(own[0] != others[0] && own[1] != others[1] && visit(&mut first) == own);
    drop((first, second));
    eventually("the upstream connections close with their clients", || {
        origins.iter().all(|origin| origin.open() == 0)
    });

    let proxy = forward_to(&addresses, &dns, json!({"reuse": "Shared"}));
    assert_eq!(visit(&mut proxy.connect()), visit(&mut proxy.connect()));
}

#[test]
fn a_tunnel_delivers_every_byte_to_a_slow_reader_before_it_closes() {
    let origin = Backend::script(|peer| peer.write(vec![7; 10_000_000]));
    let dns = Dns::start();
    let proxy = forward_to(&[origin.address], &dns, json!({}));
    let mut client = proxy.connect();
    assert_eq!(
        connect(&mut client, origin.address).head,
        "HTTP/1.1 200 Connection established\r\n\r\n"
    );
    for _ in 0..100 {
        assert!(
            client
                .read_bytes(100_000)
                .unwrap()
                .iter()
                .all(|&byte| byte == 7)
        );
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(client.read_to_end().unwrap(), "");
}

#[test]
fn a_tunnel_carries_early_bytes_and_each_side_can_close_its_half() {
    let origin = Backend::script(|peer| {
        let heard = io::read_to_string(peer.stream().take(100))?;
        peer.write(heard.to_uppercase())
    });
    let proxy = forward_to(&[origin.address], &Dns::start(), json!({}));
    let mut client = proxy.connect();
    assert_eq!(
        client
            .send(format!(
                "CONNECT {} HTTP/1.0\r\n\r\nearly, ",
                origin.address
            ))
            .status(),
        200
    );
    client
        .write("late")
        .and_then(|()| client.stream().shutdown(Shutdown::Write))
        .unwrap();
    assert_eq!(client.read_to_end().unwrap(), "EARLY, LATE");
    proxy.until("the tunnel is gone", |status| {
        status.workers[0].connections == 0
    });
}

#[test]
fn a_tunnel_without_traffic_is_closed_at_the_idle_timeout() {
    let origin = Backend::script(|peer| peer.read_to_end().map(drop));
    let mut proxy = forward_to(&[origin.address], &Dns::start(), json!({}));
    proxy.reload(json!({"listener": {"idleTimeout": "1s"}}));
    let mut client = proxy.connect();
    assert_eq!(connect(&mut client, origin.address).status(), 200);
    assert!(client.is_closed());
}

#[test]
fn every_refusal_says_its_kind_and_logs_its_cause_and_nothing_is_dialled() {
    let origin = Backend::named("secret");
    let dead = free_address();
    let dns = Dns::start();
    let ip = origin.address.ip();
    let port = origin.address.port();
    dns.set("inside.a.test.", &[ip]);
    let named = format!("inside.a.test:{port}");
    let denied = (403, "http_request_denied");
    for (rules, authority, failure, cause) in [
        (
            json!({"clients": ["192.0.2.0/24"]}),
            named.clone(),
            denied,
            "forward.clients",
        ),
        (
            json!({"hosts": ["*.b.test"]}),
            named.clone(),
            denied,
            "forward.hosts",
        ),
        (
            json!({"hosts": ["*.a.test"]}),
            format!("{ip}:{port}"),
            denied,
            "forward.hosts",
        ),
        (
            json!({"ports": [80]}),
            named.clone(),
            denied,
            "forward.ports",
        ),
        (
            json!({"allowedRanges": []}),
            named.clone(),
            (403, "destination_ip_prohibited"),
            "forward.allowedRanges",
        ),
        (
            json!({"allowedRanges": []}),
            format!("[::ffff:{ip}]:{port}"),
            (403, "destination_ip_prohibited"),
            "forward.allowedRanges",
        ),
        // The config has a pool of this name.
        (
            json!({}),
            format!("web:{port}"),
            (502, "dns_error"),
            "has no address",
        ),
        (
            json!({}),
            dead.to_string(),
            (502, "connection_refused"),
            "connection refused",
        ),
        (
            json!({}),
            "inside.a.test:0".into(),
            (400, "http_request_error"),
            "not a host with a port",
        ),
    ] {
        let proxy = forward_to(&[origin.address, dead], &dns, rules);
        let mut client = proxy.connect();
        for response in [
            fetch(&mut client, &authority),
            connect(&mut client, &authority),
        ] {
            assert_eq!(response.failure(), failure, "{authority}");
            assert!(!format!("{}{}", response.head, response.text()).contains("127."));
        }
        assert!(client.is_closed());
        assert_eq!(
            proxy
                .flushed_log()
                .lines()
                .filter(|line| line.contains(cause) && line.contains("status="))
                .count(),
            2
        );
    }
    assert_eq!(origin.accepted(), 0);
}

#[test]
fn an_https_url_is_never_fetched_in_cleartext_and_a_silent_resolver_gets_504() {
    let origin = Backend::named("origin");
    let dns = Dns::start();
    let proxy = forward_to(&[origin.address], &dns, json!({}));
    assert_eq!(
        proxy
            .connect()
            .send(format!("GET https://{}/ HTTP/1.0\r\n\r\n", origin.address))
            .status(),
        400
    );
    dns.set_silent(true);
    assert_eq!(
        fetch(
            &mut proxy.connect(),
            format!("x.:{}", origin.address.port())
        )
        .failure(),
        (504, "dns_timeout")
    );
}

#[test]
fn it_does_not_loop_back_to_itself_and_no_route_can_publish_it() {
    let origin = Backend::named("origin");
    let dns = Dns::start();
    let mut proxy = forward_to(&[origin.address], &dns, json!({}));
    proxy.reload(json!({
        "listener": {
            "forward": {
                "ports": [origin.address.port(), proxy.address.port(), proxy.admin.port()],
            },
        },
    }));
    dns.set("self.", &[proxy.address.ip()]);
    for authority in [
        proxy.address.to_string(),
        proxy.admin.to_string(),
        format!("self.:{}", proxy.address.port()),
    ] {
        assert_eq!(
            fetch(&mut proxy.connect(), &authority).failure(),
            (403, "proxy_loop_detected")
        );
        assert_eq!(
            connect(&mut proxy.connect(), &authority).failure(),
            (403, "proxy_loop_detected")
        );
    }

    let other_pod = Proxy::to(proxy.address, json!({}));
    let request = format!(
        "GET / HTTP/1.1\r\nHost: {}\r\nConnection: via\r\n\r\n",
        origin.address
    );
    assert_eq!(proxy.connect().send(&request).text(), "origin");
    assert_eq!(
        other_pod.connect().send(&request).failure(),
        (403, "proxy_loop_detected")
    );
    assert_eq!(
        connect(&mut other_pod.connect(), origin.address).status(),
        501
    );
}

#[test]
fn a_forward_proxy_has_the_metrics_of_a_route() {
    let backend = Backend::named("x");
    let dns = Dns::start();
    let proxy = forward_to(&[backend.address], &dns, json!({}));
    assert_eq!(fetch(&mut proxy.connect(), backend.address).status(), 200);
    eventually("the response is counted", || {
        let prefix = r#"rota_route_responses_total{route="http","#;
        proxy.metrics().contains(prefix)
    });
}
