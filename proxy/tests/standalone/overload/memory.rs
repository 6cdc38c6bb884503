//! What bursts and slow clients cost a worker.

use std::thread::sleep;
use std::time::Duration;

use super::*;

const MIB: usize = 1 << 20;

/// Waits until a worker's memory has stopped rising, and returns it.
fn settled_memory(worker: u32) -> usize {
    let mut last = 0;
    loop {
        let memory = memory_of(worker);
        if memory <= last {
            return last;
        }
        last = memory;
        sleep(Duration::from_millis(500));
    }
}

/// Starts an nginx with a large text file, and returns the address at which it speaks HTTP/2.
fn large_file() -> (Nginx, SocketAddr) {
    let http2 = free_address();
    let nginx = Nginx::start(&format!("listen {http2} http2; default_type text/plain;"));
    let mut random = fastrand::Rng::with_seed(1);
    let text = String::from_iter((0..4 * MIB).map(|_| random.alphanumeric()));
    std::fs::write(nginx.root.path().join("large"), text).unwrap();
    (nginx, http2)
}

/// Starts a backend that takes streams, and neither reads them nor responds.
fn stalled_http2_backend() -> H2Backend {
    H2Backend::script(H2Settings::default(), async |request, responder| {
        let _open = (request, responder);
        std::future::pending().await
    })
}

#[test]
fn a_connection_that_reads_none_of_256_responses_takes_under_8_mib() {
    let (nginx, http2) = large_file();
    for (backend, protocol) in [(nginx.address, "HTTP1"), (http2, "HTTP2")] {
        for codings in ["identity", "zstd, gzip", "br, gzip", "gzip"] {
            let changes = json!({"pool": {"protocol": protocol}, "rule": {"compression": {}}});
            let proxy = Proxy::to(backend, changes);
            let worker = proxy.ready_workers(1)[0];
            let before = settled_memory(worker);
            let client = H2::connect(proxy.address);
            let streams = ask_for_many(&client, "GET /large", &[("accept-encoding", codings)]);
            let _unread = Vec::from_iter(streams.into_iter().map(|(response, _)| {
                let response = block_on(response).unwrap();
                let is_compressed = response.headers().contains_key("content-encoding");
                assert_eq!(is_compressed, codings != "identity");
                response
            }));
            let rise = settled_memory(worker) - before;
            assert!(rise < 8 * MIB, "{protocol}, {codings}: {rise}");
        }
    }
}

#[test]
fn responses_that_share_a_crowded_connection_arrive_whole() {
    let (nginx, http2) = large_file();
    let path = nginx.root.path().join("large");
    let content = &std::fs::read(&path).unwrap()[..300 << 10];
    std::fs::write(path, content).unwrap();
    for (backend, protocol) in [(nginx.address, "HTTP1"), (http2, "HTTP2")] {
        let changes = json!({"pool": {"protocol": protocol}, "rule": {"compression": {}}});
        let proxy = Proxy::to(backend, changes);
        let client = H2::connect(proxy.address);
        let begin = |_| client.begin("GET /large", &[("accept-encoding", "gzip")], true);
        for stream in Vec::from_iter((0..20).map(begin)) {
            let reply = Reply::read(stream.unwrap().0).unwrap();
            let mut decoded = Vec::new();
            std::io::copy(
                &mut flate2::read::GzDecoder::new(&reply.body[..]),
                &mut decoded,
            )
            .unwrap();
            assert!(decoded == content && reply.body.len() < content.len() * 7 / 8);
        }
    }
}

#[test]
fn uploads_to_a_stalled_backend_stay_within_the_memory_limit_and_harm_no_other_route() {
    let stalled = stalled_http2_backend();
    let other = Backend::named("other");
    let changes = with_other_route(&other, json!({"pool": {"protocol": "HTTP2"}}));
    let mut proxy = Proxy::prepare(stalled.address, changes);
    proxy.start_with_limit(&format!("--rss={}", 48 * MIB));
    let worker = proxy.ready_workers(1)[0];
    let body = Bytes::from(vec![0; MIB]);
    let clients = Vec::from_iter((0..16).map(|_| H2::connect(proxy.address)));
    let mut uploads = Vec::new();
    for client in clients.iter().cycle().take(16 * 200) {
        // A connection whose every request is refused gets a GOAWAY.
        if let Ok((response, mut stream)) = client.begin("POST /", &[], false) {
            let _ = stream.send_data(body.clone(), false);
            uploads.push((response, stream));
        }
    }
    eventually("uploads are refused", || refusals(&proxy, "memory") > 0);
    let memory = settled_memory(worker);
    assert!(memory < 48 * MIB, "{memory}");
    assert_eq!(proxy.get("/other").text(), "other");
    proxy.wait_for_log("the client 127.0.0.1 has more than its share of the memory");

    drop((uploads, clients));
    eventually("the client has room again", || {
        let before = refusals(&proxy, "memory");
        let _request = proxy.begin("/");
        refusals(&proxy, "memory") == before
    });
}

#[test]
fn slow_readers_and_unfinished_heads_are_refused_before_they_fill_the_memory() {
    let (nginx, _) = large_file();
    let other = Backend::named("other");
    let mut proxy = Proxy::prepare(nginx.address, with_other_route(&other, json!({})));
    proxy.start_with_limit(&format!("--rss={}", 24 * MIB));
    let mut readers = Vec::new();
    let refusal = loop {
        let mut client = proxy.send_unordered("GET /large HTTP/1.1\r\nHost: test\r\n\r\n");
        match client.read_head().unwrap() {
            head if head.status() == 200 => readers.push(client),
            head => break head,
        }
        assert!(readers.len() < 200, "the kernel's buffers are not counted");
    };
    assert_eq!(refusal.failure(), OVERLOADED);
    assert_eq!(proxy.get("/other").text(), "other");
    drop(readers);

    let line = format!("X-Padding: {}\r\n", "x".repeat(15_000));
    let unfinished = format!("GET / HTTP/1.1\r\n{}", line.repeat(8));
    let worker = proxy.ready_workers(1)[0];
    let _clients = Vec::from_iter((0..500).map(|_| {
        let mut client = proxy.connect();
        let _ = client.write(&unfinished);
        client
    }));
    let memory = settled_memory(worker);
    assert!(memory < 24 * MIB, "{memory}");
    assert_eq!(
        connect_as_other_client(&proxy).get("/other").text(),
        "other"
    );
}

#[test]
fn a_worker_gives_back_most_of_the_memory_of_a_burst_once_its_clients_have_gone() {
    let backend = stalled_http2_backend();
    let body = Bytes::from(vec![0; MIB]);
    for threads in [1, 2] {
        let changes = json!({"workers": {"threads": threads}, "pool": {"protocol": "HTTP2"}});
        let proxy = Proxy::to(backend.address, changes);
        let worker = proxy.ready_workers(1)[0];
        let before = memory_of(worker);
        let clients = Vec::from_iter((0..4).map(|_| H2::connect(proxy.address)));
        let mut uploads = Vec::from_iter(
            clients
                .iter()
                .flat_map(|it| ask_for_many(it, "POST /", &[])),
        );
        for (_, stream) in &mut uploads {
            stream.send_data(body.clone(), false).unwrap();
        }
        // Each of the 1,024 streams fills a window of 64 KiB.
        eventually("the uploads have piled up", || {
            memory_of(worker) > before + 48 * MIB
        });
        drop((uploads, clients));
        eventually(&format!("the memory of {threads} threads is back"), || {
            memory_of(worker) < before + 16 * MIB
        });
    }
}
