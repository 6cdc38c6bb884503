//! Sockets that move, with rustls at the far end.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use rota_protocol::config::crypto_provider;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{READ_SIZE, Socket, SocketSnapshot, memory};

type Version = &'static SupportedProtocolVersion;

/// The near end has a small send buffer, so that it is soon full.
async fn tcp_pair() -> (Socket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let far = TcpStream::connect(listener.local_addr().unwrap());
    let far = far.await.unwrap();
    let (near, _) = listener.accept().await.unwrap();
    SockRef::from(&near).set_send_buffer_size(16 << 10).unwrap();
    near.set_nodelay(true).unwrap();
    (Socket::new(near), far)
}

/// Makes the socket a TLS server, and the far end its client.
async fn secure<Far: AsyncRead + AsyncWrite + Unpin>(
    (socket, far): (Socket, Far),
    version: Version,
) -> (Socket, TlsStream<Far>) {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let mut server = ServerConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    server.alpn_protocols = vec!["h2".into()];
    rota_tls::configure_server(&mut server);

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let mut client = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    client.alpn_protocols = vec!["h2".into()];

    let connector = TlsConnector::from(Arc::new(client));
    let connect = connector.connect("localhost".try_into().unwrap(), far);
    let ((server, _), client) =
        tokio::try_join!(socket.accept_tls(server.into()), connect).unwrap();
    (server, client)
}

fn encoded_snapshot(socket: &Socket) -> SocketSnapshot {
    let encoded = rmp_serde::to_vec_named(&socket.snapshot()).unwrap();
    rmp_serde::from_slice(&encoded).unwrap()
}

/// Returns the socket that another process would have, and drops this one.
fn moved(socket: Socket) -> Socket {
    let snapshot = encoded_snapshot(&socket);
    assert_eq!(snapshot.is_tls(), socket.is_tls());
    match socket.copy_descriptor() {
        Ok(descriptor) => Socket::restore(descriptor, snapshot).unwrap(),
        Err(_) => socket.reload(snapshot),
    }
}

async fn fill(socket: &mut Socket) -> std::io::Result<usize> {
    poll_fn(|cx| socket.poll_fill(cx, READ_SIZE)).await
}

/// Returns the ciphertext of `data` instead of sending it.
fn seal<Far>(client: &mut TlsStream<Far>, data: &[u8]) -> Vec<u8> {
    let connection = client.get_mut().1;
    std::io::Write::write_all(&mut connection.writer(), data).unwrap();
    let mut ciphertext = Vec::new();
    while connection.wants_write() {
        connection.write_tls(&mut ciphertext).unwrap();
    }
    ciphertext
}

#[tokio::test]
async fn a_socket_that_moves_whenever_its_send_buffer_is_full_sends_each_byte_once() {
    for version in [&TLS12, &TLS13] {
        let (mut socket, mut client) = secure(tcp_pair().await, version).await;
        let mut data = vec![0; 2 << 20];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let mut received = Vec::new();
        let (mut written, mut offered, mut moves_within_a_write) = (0, 0, 0);
        while written < data.len() {
            offered = data.len().min(offered + 30_000);
            let mut cx = Context::from_waker(Waker::noop());
            if let Poll::Ready(length) = socket.poll_send(&mut cx, &data[written..offered]) {
                written += length.unwrap();
                continue;
            }
            // The runtime may only have been late to see that there is room.
            let is_full = has_unsent_ciphertext_after_a_flush(&mut socket);
            socket = moved(socket);
            moves_within_a_write += usize::from(is_full);
            // The new process may have more to offer.
            offered = data.len().min(offered + 1000);
            let send = poll_fn(|cx| socket.poll_send(cx, &data[written..offered]));
            let mut send = std::pin::pin!(send);
            written += loop {
                tokio::select! {
                    length = &mut send => break length.unwrap(),
                    read = client.read_buf(&mut received) => assert!(read.unwrap() > 0),
                }
            };
        }
        tokio::try_join!(socket.shutdown(), client.read_to_end(&mut received)).unwrap();
        assert!(received == data);
        assert!(moves_within_a_write > 0);
    }
}

fn has_unsent_ciphertext_after_a_flush(socket: &mut Socket) -> bool {
    let super::Layer::Tls(tls) = &mut socket.layer else {
        return false;
    };
    tls.try_flush();
    !tls.session.output().is_empty()
}

#[tokio::test]
async fn unused_input_and_half_a_record_move() {
    let (mut socket, mut client) = secure(memory::pair(), &TLS13).await;
    let ciphertext = [seal(&mut client, b"one "), seal(&mut client, b"two")].concat();
    let (first, second) = ciphertext.split_at(ciphertext.len() - 10);
    client.get_mut().0.write_all(first).await.unwrap();
    assert_eq!(fill(&mut socket).await.unwrap(), 4);
    socket = moved(socket);
    client.get_mut().0.write_all(second).await.unwrap();
    assert_eq!(fill(&mut socket).await.unwrap(), 3);
    assert_eq!(socket.input, "one two");
    assert!(socket.is_http2());
}

#[tokio::test]
async fn a_cleartext_socket_moves_with_its_input() {
    let (mut socket, mut far) = tcp_pair().await;
    for byte in *b"ab" {
        far.write_u8(byte).await.unwrap();
        fill(&mut socket).await.unwrap();
        socket = moved(socket);
    }
    assert_eq!(socket.input, "ab");
}

#[tokio::test]
async fn an_error_that_follows_data_is_reported_after_a_move_and_the_peer_gets_an_alert() {
    let (mut socket, mut client) = secure(memory::pair(), &TLS13).await;
    let replayed = seal(&mut client, b"data").repeat(2);
    client.get_mut().0.write_all(&replayed).await.unwrap();
    assert_eq!(fill(&mut socket).await.unwrap(), 4);
    socket = moved(socket);
    let error = fill(&mut socket).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    let error = client.read_u8().await.unwrap_err();
    assert!(error.to_string().contains("BadRecordMac"), "{error}");
}

#[tokio::test]
async fn an_end_without_close_notify_is_an_error_only_where_one_was_required_before_a_move() {
    for (is_required, is_sent) in [(false, false), (true, false), (true, true)] {
        let (mut socket, mut client) = secure(memory::pair(), &TLS13).await;
        if is_required {
            socket.require_close_notify();
        }
        socket = moved(socket);
        if is_sent {
            client.shutdown().await.unwrap();
        }
        drop(client);
        let end = fill(&mut socket).await.map_err(|error| error.kind());
        let is_cut = is_required && !is_sent;
        assert_eq!(end.err(), is_cut.then_some(ErrorKind::UnexpectedEof));
        assert!(socket.input.is_empty());
    }
}

#[tokio::test]
async fn close_notify_is_sent_right_after_a_move_but_never_by_a_drop() {
    for shuts_down in [true, false] {
        let (socket, mut client) = secure(tcp_pair().await, &TLS13).await;
        let mut socket = moved(socket);
        if shuts_down {
            socket.shut_down_write();
        }
        drop(socket);
        let end = client.read(&mut [0]).await.map_err(|error| error.kind());
        assert_eq!(end.err(), (!shuts_down).then_some(ErrorKind::UnexpectedEof));
    }
}

#[tokio::test]
async fn a_key_update_leaves_a_socket_quiet_and_without_a_buffer() {
    let (mut socket, mut client) = secure(memory::pair(), &TLS13).await;
    client.get_mut().1.refresh_traffic_keys().unwrap();
    let update = seal(&mut client, b"");
    client.get_mut().0.write_all(&update).await.unwrap();
    let before = socket.snapshot();
    assert!(socket.is_quiet(&mut Context::from_waker(Waker::noop())));
    assert_ne!(socket.snapshot(), before);
    assert_eq!(socket.input.capacity(), 0);
}
