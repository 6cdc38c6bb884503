//! WebSocket and other `Upgrade` tunnels.

use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use socket2::SockRef;
use tungstenite::Message;

use crate::harness::{
    Backend, Ca, Peer, Proxy, SWITCH, UPGRADE, eventually, free_address, https, signal,
};

fn upgrade_to(protocol: &str) -> String {
    format!(
        "GET / HTTP/1.1\r\nHost: test\r\nConnection: keep-alive, Upgrade\r\n\
         Upgrade: {protocol}\r\n\r\n"
    )
}

fn echo_backend() -> Backend {
    Backend::script(|peer| {
        let mut socket = tungstenite::accept(peer.stream()).unwrap();
        loop {
            match socket.read().map_err(io::Error::other)? {
                Message::Close(_) => {}
                message => socket.send(message).map_err(io::Error::other)?,
            }
        }
    })
}

#[test]
fn a_websocket_gets_a_close_frame_when_the_proxy_stops_also_after_an_upgrade() {
    let backend = echo_backend();
    let mut proxy = Proxy::to(backend.address, json!({}));
    let client = proxy.connect();
    let (mut socket, _) = tungstenite::client("ws://test/chat", client.stream()).unwrap();
    // The client reads nothing until the end, so the backend is in the middle of this frame.
    let message = Message::binary(vec![0x88; 15_000_000]);
    socket.send(message.clone()).unwrap();
    client.stream().peek(&mut [0]).unwrap();
    proxy.upgrade_to("next");
    signal(proxy.pid(), Signal::TERM);
    proxy.wait_for_drain();

    assert!(socket.read().unwrap() == message);
    let Message::Close(Some(close)) = socket.read().unwrap() else {
        panic!("no close frame");
    };
    assert_eq!(u16::from(close.code), 1001);
    assert!(matches!(
        socket.read(),
        Err(tungstenite::Error::ConnectionClosed)
    ));
    drop(socket);
    drop(client);
    assert!(proxy.wait_for_exit().success());
}

#[test]
fn a_websocket_client_and_server_talk_through_config_changes_and_close_cleanly() {
    let backend = echo_backend();
    let mut proxy = Proxy::to(
        backend.address,
        json!({"pool": {"pipelining": {"depth": 4}}}),
    );
    let client = proxy.connect();
    let (mut socket, _) = tungstenite::client("ws://test/chat", client.stream()).unwrap();
    for (round, message) in [Message::text("hello"), Message::binary(vec![7; 3_000_000])]
        .into_iter()
        .enumerate()
    {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
        proxy.reload(json!({"pool": {"retries": {"max": round}}}));
    }
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    eventually("the backend's connection closes", || backend.open() == 0);
}

#[test]
fn bytes_that_come_with_either_head_are_not_lost() {
    let backend = Backend::script(|peer| {
        assert_eq!(peer.read()?.header("upgrade"), Some("SPDY/3.1"));
        peer.write(
            "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\n\
            Upgrade: SPDY/3.1\r\n\r\nfirst, ",
        )?;
        let early = peer.read_bytes(5)?;
        peer.write(early)
    });
    let proxy = Proxy::to(backend.address, json!({}));
    let mut client = proxy.connect();
    assert_eq!(
        client
            .send(upgrade_to("SPDY/3.1") + "early")
            .header("upgrade"),
        Some("SPDY/3.1")
    );
    assert_eq!(client.read_to_end().unwrap(), "first, early");
}

#[test]
fn a_quiet_tunnel_closes_at_its_pools_timeout_long_before_the_listeners() {
    let backend = Backend::script(|peer| {
        peer.read()?;
        peer.write(SWITCH)
            .and_then(|()| peer.read_to_end())
            .map(drop)
    });
    let proxy = Proxy::to(
        backend.address,
        json!({"pool": {"timeouts": {"tunnel": "200ms"}}}),
    );
    let mut client = proxy.connect();
    assert_eq!(client.send(UPGRADE).status(), 101);
    assert_eq!(client.read_to_end().unwrap(), "");
}

#[test]
fn an_upgrade_that_is_declined_is_an_ordinary_exchange() {
    let backend = Backend::echo();
    let proxy = Proxy::to(backend.address, json!({}));
    let mut client = proxy.connect();
    assert!(
        client
            .send(upgrade_to("websocket"))
            .text()
            .contains("Connection: Upgrade\r\nUpgrade: websocket\r\n")
    );
    assert_eq!((client.get("/").status(), backend.accepted()), (200, 1));
}

#[test]
fn no_client_gets_a_tunnel_to_speak_http_in_or_one_that_it_did_not_ask_for() {
    let backend = Backend::script(|peer| {
        assert_eq!(peer.read()?.header("upgrade"), None);
        peer.write(
            "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        )
    });
    let proxy = Proxy::to(backend.address, json!({}));
    for request in [
        upgrade_to("websocket, H2C"),
        "GET / HTTP/1.1\r\nHost: test\r\nUpgrade: websocket\r\n\r\n".into(),
    ] {
        assert_eq!(
            proxy.connect().send(request).failure(),
            (502, "http_protocol_error")
        );
    }
}

/// Opens a tunnel, and returns its backend's end.
fn switch(client: &mut Peer, backend: &TcpListener) -> Peer {
    client.write(UPGRADE).unwrap();
    let mut server = Peer::new(backend.accept().unwrap().0);
    server.read().and_then(|_| server.write(SWITCH)).unwrap();
    assert_eq!(client.read().unwrap().status(), 101);
    server
}

fn reset(peer: Peer) {
    SockRef::from(peer.stream())
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

#[test]
fn a_reset_from_either_side_of_a_tunnel_arrives_as_a_reset_after_the_last_bytes() {
    let backend = TcpListener::bind(free_address()).unwrap();
    let ca = Ca::new();
    let address = backend.local_addr().unwrap();
    let plain = Proxy::to(address, json!({}));
    let secure = Proxy::to(address, https(&ca, json!({})));
    for is_backends in [true, false] {
        let over_tls = secure
            .connect()
            .into_tls_client("test", &ca.client("http/1.1"))
            .unwrap();
        for mut client in [plain.connect(), over_tls] {
            let server = switch(&mut client, &backend);
            let (mut resetting, mut other) = if is_backends {
                (server, client)
            } else {
                (client, server)
            };
            resetting.write("last words").unwrap();
            reset(resetting);
            assert_eq!(other.read_bytes(10).unwrap(), b"last words");
            assert_eq!(
                other.read_to_end().map_err(|error| error.kind()),
                Err(ErrorKind::ConnectionReset)
            );
        }
    }
}

#[test]
fn a_backends_reset_is_passed_on_even_if_a_write_meets_it_first() {
    let backend = TcpListener::bind(free_address()).unwrap();
    let proxy = Proxy::to(backend.local_addr().unwrap(), json!({}));
    let mut client = proxy.connect();
    let server = switch(&mut client, &backend);
    // The backend reads nothing, so the proxy is soon waiting to write.
    let fill =
        |mut stream: &TcpStream| while io::Write::write(&mut stream, &[0; 1 << 16]).is_ok() {};
    client
        .stream()
        .set_write_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    fill(client.stream());
    reset(server);
    assert_eq!(
        client.read_to_end().map_err(|error| error.kind()),
        Err(ErrorKind::ConnectionReset)
    );
}
