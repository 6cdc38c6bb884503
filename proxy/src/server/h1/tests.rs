//! Tests of an HTTP/1 connection's requests, in memory and on a fake clock.

use std::future::poll_fn;
use std::sync::Arc;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Ending, Requests, refuse};
use crate::exchange::NextStep;
use crate::exchange::tests::harness::{
    CLIENT_ADDRESS, Peer, Proxy, address, request_head, seconds, settle,
};
use crate::net::socket::memory;
use crate::server::Listener;
use crate::server::context::ClientContext;

/// Serves a new connection until a request closes it, and returns the client's end.
fn connect(proxy: &Proxy) -> Peer {
    let (mut socket, far) = memory::pair();
    let listener = Arc::new(Listener::new(
        8080,
        proxy.config.clone(),
        proxy.budget.clone(),
    ));
    tokio::spawn(async move {
        let mut context = ClientContext::new(address(CLIENT_ADDRESS), listener, false);
        loop {
            let mut requests = Requests::new(&context);
            let next = match poll_fn(|cx| requests.poll(cx, &mut socket, &mut context)).await {
                Ending::Next(next) => next,
                Ending::Refuse(failure) => refuse(&mut socket, &mut context, *failure).await,
                Ending::Http2 => panic!("a request was taken for HTTP/2's preface"),
            };
            if !matches!(next, NextStep::KeepAlive) {
                return;
            }
        }
    });
    Peer::new(far)
}

/// Sends requests without bodies in one write.
async fn pipeline(client: &mut Peer, lines: &[&str]) {
    let heads: String = lines.iter().map(|line| request_head(line, &[])).collect();
    client.send(&heads).await;
}

async fn expect_response(client: &mut Peer, status: u16, body: &str) {
    let head = client.read_head().await;
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{head}");
    client.expect(body).await;
}

/// Relays one request and its response, each in two reads. Returns what the backend and the client
/// get.
async fn relay_split(request: (&str, &str), response: (&str, &str)) -> (String, String) {
    let mut proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    client.send(request.0).await;
    settle().await;
    client.send(request.1).await;
    let mut backend = proxy.backend.accept().await;
    let forwarded = backend.read_available().await;
    backend.send(response.0).await;
    settle().await;
    backend.send(response.1).await;
    (forwarded, client.read_available().await)
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_split_at_any_byte_goes_on_as_the_same_bytes() {
    let request = "POST /a HTTP/1.1\r\nHost: a\r\nX-Request-Id: 7\r\nContent-Length: 2\r\n\r\nup";
    let response = "HTTP/1.1 200 OK\r\nDate: today\r\nContent-Length: 4\r\n\r\ndown";
    let whole = relay_split((request, ""), (response, "")).await;
    assert!(whole.0.starts_with("POST /a HTTP/1.1\r\nHost: a\r\n"));
    assert!(whole.0.ends_with("\r\n\r\nup"));
    assert_eq!(whole.1, response);
    for position in 1..request.len() {
        let response = response.split_at(position.min(response.len()));
        let split = relay_split(request.split_at(position), response).await;
        assert_eq!(split, whole, "split at {position}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_gets_a_408_after_the_read_timeout_however_steadily_it_arrives() {
    let proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    let began = Instant::now();
    client.send("GET / HTTP/1.1\r\n").await;
    for _ in 0..5 {
        sleep(seconds(10)).await;
        client.send("X: 1\r\n").await;
    }
    let response = client.read_to_close().await;
    assert!(response.starts_with("HTTP/1.1 408 "), "{response}");
    assert!(response.contains("\r\nConnection: close\r\n"), "{response}");
    assert_eq!(began.elapsed(), seconds(60));
}

#[tokio::test(start_paused = true)]
async fn pipelined_requests_run_at_once_and_their_responses_keep_their_order() {
    let mut proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    pipeline(&mut client, &["GET /1", "GET /2", "GET /3"]).await;
    let mut first = proxy.backend.accept_request("GET /1").await;
    let mut second = proxy.backend.accept_request("GET /2").await;
    let mut third = proxy.backend.accept_request("GET /3").await;
    third.respond(200, "three").await;
    second.respond(404, "two").await;
    assert_eq!(client.read_available().await, "");

    first.respond(200, "one").await;
    expect_response(&mut client, 200, "one").await;
    expect_response(&mut client, 404, "two").await;
    expect_response(&mut client, 200, "three").await;
}

#[tokio::test(start_paused = true)]
async fn at_most_16_pipelined_requests_run_at_once() {
    let proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    pipeline(&mut client, &["GET /"; 17]).await;
    settle().await;
    assert_eq!(proxy.usage().requests, 16);
}

#[tokio::test(start_paused = true)]
async fn an_unsafe_request_waits_for_those_before_it_and_blocks_those_behind_it() {
    let mut proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    let lines = ["GET /1", "DELETE /2", "GET /3"];
    pipeline(&mut client, &lines).await;
    let mut backend = proxy.backend.accept().await;
    for line in lines {
        backend.expect_request(line).await;
        settle().await;
        assert!(!proxy.backend.has_new_connection(), "{line}");
        backend.respond(200, line).await;
        expect_response(&mut client, 200, line).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_request_has_write_failed_after_the_responses_before_it() {
    let mut proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    pipeline(&mut client, &["GET /1", "GET no-path", "GET /3"]).await;
    let mut backend = proxy.backend.accept_request("GET /1").await;
    assert_eq!(client.read_available().await, "");
    backend.respond(200, "one").await;
    expect_response(&mut client, 200, "one").await;
    expect_response(&mut client, 400, "400 Bad Request\n").await;
    assert_eq!(client.read_to_close().await, "");
}

#[tokio::test(start_paused = true)]
async fn no_response_follows_one_that_was_cut() {
    let mut proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    pipeline(&mut client, &["GET /1", "GET /2"]).await;
    let mut first = proxy.backend.accept_request("GET /1").await;
    let mut second = proxy.backend.accept_request("GET /2").await;
    second.respond(200, "two").await;
    first
        .send("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\non")
        .await;
    drop(first);
    expect_response(&mut client, 200, "on").await;
    assert_eq!(client.read_to_close().await, "");
}

#[tokio::test(start_paused = true)]
async fn a_large_response_that_has_waited_a_second_is_given_up_and_fetched_again_in_its_turn() {
    let mut proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    pipeline(&mut client, &["GET /slow", "GET /large"]).await;
    let mut slow = proxy.backend.accept_request("GET /slow").await;
    let mut large = proxy.backend.accept_request("GET /large").await;
    sleep(seconds(5)).await;

    let began = Instant::now();
    large
        .send("HTTP/1.1 200 OK\r\nContent-Length: 500000\r\n\r\n")
        .await;
    large.send_until_closed().await;
    assert_eq!(began.elapsed(), seconds(1));
    sleep(seconds(5)).await;
    assert_eq!(proxy.usage().requests, 2);

    slow.respond(200, "slow").await;
    slow.expect_request("GET /large").await;
    slow.respond(200, "fetched again").await;
    expect_response(&mut client, 200, "slow").await;
    expect_response(&mut client, 200, "fetched again").await;
    assert_eq!(client.read_available().await, "");
    assert_eq!(proxy.counted_responses(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_half_closed_client_loses_all_its_pipelined_requests_after_two_seconds() {
    let proxy = Proxy::new(json!({}));
    let mut client = connect(&proxy);
    let began = Instant::now();
    pipeline(&mut client, &["GET /1", "GET /2"]).await;
    client.half_close().await;
    assert_eq!(client.read_to_close().await, "");
    assert_eq!(began.elapsed(), seconds(2));
    let usage = proxy.usage();
    assert_eq!((usage.requests, usage.open), (2, 0));
}
