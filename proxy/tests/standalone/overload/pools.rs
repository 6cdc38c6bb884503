//! Tunnels and slow clients do not use up a pool.

use super::*;

/// More than the default of `connections.max`.
const MANY: usize = 1100;

fn open_tunnel(proxy: &Proxy) -> Peer {
    let mut client = proxy.connect();
    assert_eq!(client.send(UPGRADE).status(), 101);
    client
}

#[test]
fn idle_websockets_leave_room_for_a_request() {
    let backend = websocket_backend();
    let proxy = Proxy::to(backend.address, json!({}));
    let _tunnels = Vec::from_iter((0..MANY).map(|_| open_tunnel(&proxy)));
    assert_eq!(proxy.get("/").text(), "hello");
}

#[test]
fn half_sent_uploads_leave_room_for_a_request() {
    let backend = websocket_backend();
    let proxy = Proxy::to(backend.address, json!({}));
    let upload = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2000\r\n\r\nhalf";
    let _uploads = Vec::from_iter((1..=MANY).map(|count| {
        // The backend's accept queue is short.
        eventually("the backend keeps up", || backend.accepted() + 64 >= count);
        proxy.send_unordered(upload)
    }));
    eventually("every upload has begun", || backend.accepted() == MANY);
    assert_eq!(proxy.get("/").text(), "hello");
}

#[test]
fn http2_clients_that_do_not_read_leave_room_for_a_request() {
    let backend = H2Backend::serving(async |mut stream| {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let mut request = [0; 1024];
        let size = stream.read(&mut request).await.ok()?;
        let length = if request[..size].starts_with(b"GET /large") {
            1 << 30
        } else {
            0
        };
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes()).await.ok()?;
        stream
            .write_all(&vec![0; length.min(100 << 10)])
            .await
            .ok()?;
        stream.read(&mut request).await.map(drop).ok()
    });
    let proxy = Proxy::to(backend.address, json!({}));
    let clients = Vec::from_iter((0..5).map(|_| H2::connect(proxy.address)));
    let _unread = Vec::from_iter(clients.iter().map(|it| ask_for_many(it, "GET /large", &[])));
    eventually("every response has begun", || backend.accepted() >= 5 * 256);
    assert_eq!(proxy.get("/").status(), 200);
}

#[test]
fn a_max_that_is_set_holds_and_a_client_with_all_of_it_loses_a_tunnel_to_another() {
    let backend = websocket_backend();
    let pool = json!({"connections": {"max": 4}, "queue": {"timeout": "2s"}});
    let proxy = Proxy::to(backend.address, json!({"pool": pool}));
    let mut tunnels = Vec::from_iter((0..4).map(|_| open_tunnel(&proxy)));
    assert_eq!(proxy.get("/").failure(), OVERLOADED);
    assert_eq!(backend.accepted(), 4);

    assert_eq!(connect_as_other_client(&proxy).get("/").text(), "hello");
    assert!(tunnels[3].is_closed());
    assert_eq!(tunnels[2].get("/").text(), "hello");
    assert_eq!(refusals(&proxy, "connections.max"), 2);
    proxy.wait_for_log("this client holds more than its share");
}
