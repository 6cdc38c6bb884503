//! One client cannot take a pool, or the memory, that the others need.

use std::net::IpAddr;

use serde_json::json;

use super::harness::{CHUNKED_HEAD, Peer, Proxy, ScriptedClient, seconds, settle};
use crate::exchange::NextStep;
use crate::os::memory_limit::MemoryReading;

const OVERLOADED: (u16, &str) = (503, "connection_limit_reached");

fn other_client() -> IpAddr {
    "198.51.100.2".parse().unwrap()
}

/// Starts `count` responses that never end.
async fn open_streams(proxy: &mut Proxy, count: usize) -> Vec<(ScriptedClient, Peer)> {
    let mut streams = Vec::new();
    for _ in 0..count {
        let client = proxy.get("/events");
        let mut backend = proxy.backend.accept_request("GET /events").await;
        backend.send(CHUNKED_HEAD).await;
        streams.push((client, backend));
    }
    settle().await;
    streams
}

#[tokio::test(start_paused = true)]
async fn the_default_limit_counts_only_requests_that_wait_for_the_backend() {
    let mut proxy = Proxy::new(json!({}));
    let _streams = open_streams(&mut proxy, 1100).await;
    let mut held = Vec::new();
    for _ in 0..1100 {
        let client = proxy.request("POST /", &["Content-Length: 2"]);
        held.push((client, proxy.backend.accept_request("POST /").await));
    }
    settle().await;
    assert_eq!((proxy.usage().open, proxy.usage().queued), (2200, 0));

    for (client, _) in &held[..1024] {
        client.send("hi");
        client.end();
    }
    settle().await;
    let late = proxy.get("/late");
    settle().await;
    assert_eq!(proxy.usage().queued, 1);
    held[0].1.expect("hi").await;
    held[0].1.respond(200, "").await;
    held[0].1.expect_request("GET /late").await;
    held[0].1.respond(200, "hi").await;
    assert_eq!(late.response().await.events(), ["200", "hi", "End"]);
}

#[tokio::test(start_paused = true)]
async fn clients_take_turns_in_the_queue_and_a_full_one_drops_the_last_turn() {
    let pool = json!({"connections": {"max": 1}, "queue": {"size": 4}});
    let mut proxy = Proxy::new(json!({"pool": pool}));
    let mut heavy = Vec::from_iter((0..6).map(|n| proxy.get(&format!("/heavy/{n}"))));
    settle().await;
    let _light = proxy.request_from(other_client(), "GET /light", &[]);
    for refused in heavy.split_off(4) {
        assert_eq!(refused.response().await.error(), OVERLOADED);
    }
    let mut backend = proxy.backend.accept().await;
    for target in ["/heavy/0", "/heavy/1", "/light", "/heavy/2", "/heavy/3"] {
        backend.expect_request(&format!("GET {target}")).await;
        backend.respond(200, "").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_holds_a_full_pool_gives_up_a_connection_to_one_that_has_waited() {
    let mut proxy = Proxy::new(json!({"pool": {"connections": {"max": 4}}}));
    let mut streams = open_streams(&mut proxy, 4).await;
    let own = proxy.get("/own");
    let light = proxy.request_from(other_client(), "GET /light", &[]);
    let mut backend = proxy.backend.accept_request("GET /light").await;
    assert_eq!(proxy.usage().open, 4);
    backend.send(CHUNKED_HEAD).await;

    let cut = streams.pop().unwrap().0.response().await;
    assert_eq!(cut.events(), ["200", "Reset"]);
    assert_eq!(cut.elapsed.as_secs(), 5);
    assert_eq!(light.events_so_far().await, ["200"]);
    assert_eq!(own.response().await.error(), OVERLOADED);
    for (client, _) in &streams {
        assert_eq!(client.events_so_far().await, ["200"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_connection_is_taken_from_a_client_that_holds_no_more_than_its_share() {
    let mut proxy = Proxy::new(json!({"pool": {"connections": {"max": 8}}}));
    let mut streams = Vec::new();
    for n in 0..8 {
        let client = proxy.request_from(IpAddr::from([192, 0, 2, 100 + n / 2]), "GET /", &[]);
        let mut backend = proxy.backend.accept_request("GET /").await;
        backend.send(CHUNKED_HEAD).await;
        streams.push((client, backend));
    }
    let late = proxy.request_from(other_client(), "GET /", &[]);
    let response = late.response().await;
    assert_eq!(
        (response.error(), response.elapsed),
        (OVERLOADED, seconds(10))
    );
    assert_eq!(proxy.usage().open, 8);
}

fn with_memory(settings: serde_json::Value, limit: u64) -> Proxy {
    let proxy = Proxy::new(settings);
    proxy.budget.set_memory(MemoryReading { limit, used: 0 });
    proxy
}

#[tokio::test(start_paused = true)]
async fn a_client_past_its_share_of_the_memory_is_refused_at_once_and_others_are_served() {
    let mut proxy = with_memory(json!({}), 1 << 20);
    let held = Vec::from_iter((0..200).map(|_| proxy.get("/held")));
    settle().await;
    assert!(
        (40..100).contains(&proxy.usage().open),
        "{:?}",
        proxy.usage()
    );
    let refused = proxy.get("/").response().await;
    assert_eq!((refused.error(), refused.elapsed), (OVERLOADED, seconds(0)));
    assert!(matches!(refused.next, NextStep::Close));

    let open = proxy.usage().open;
    let other = proxy.request_from(other_client(), "GET /", &[]);
    settle().await;
    assert_eq!(proxy.usage().open, open + 1);

    drop((held, other));
    settle().await;
    while proxy.backend.has_new_connection() {
        proxy.backend.accept().await;
    }
    let _again = proxy.get("/again");
    proxy.backend.accept_request("GET /again").await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_kept_for_a_retry_counts_and_its_backend_is_not_blamed() {
    let pool = json!({"retries": {"replayBuffer": "1Gi"}, "ejection": {"consecutiveFailures": 1}});
    let mut proxy = with_memory(json!({"pool": pool}), 3 << 20);
    let client = proxy.request("PUT /", &["Content-Length: 100000000"]);
    let mut backend = proxy.backend.accept_request("PUT /").await;
    let piece = "x".repeat(16 << 10);
    let mut sent = 0;
    while client.events_so_far().await.is_empty() {
        client.send(&piece);
        sent += backend.read_available().await.len();
    }
    assert_eq!(client.response().await.error(), OVERLOADED);
    assert!((1 << 20..2 << 20).contains(&sent), "{sent}");
    assert!(!proxy.has_ejected());
}
