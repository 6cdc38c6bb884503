//! Tests of the pool against backends in memory, on a paused clock.

mod backend;
mod balancing;
mod counts;
mod ejection;
mod endpoints;
mod http2;
mod idle;
mod large;
mod per_client;
mod pipelines;
mod queue;
mod registry;
mod reuse;
mod transfer;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use rota_http::Event;
use rota_http::h1::Decoder;
use rota_protocol::config;
use serde_json::Value;

use self::backend::Backend;
use super::transport::Transport;
use super::{
    Access, Admission, Connection, EndpointConfig, EndpointStatus, Lease, LeaseError, LeaseOptions,
    Outcome, Pool, Target, WaiterId, WorkerSlot,
};
use crate::net::socket::memory;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Tests name an endpoint by its host, the last byte of its address.
fn address(host: u8) -> SocketAddr {
    SocketAddr::from(([192, 0, 2, host], 80))
}

fn host_of(target: &Target) -> u8 {
    let host = (0..=u8::MAX).find(|&host| address(host) == target.address);
    host.unwrap()
}

fn settings(json: Value) -> config::Pool {
    // With one listener, the thread's network is in memory, and nothing real can be dialled.
    memory::listen(address(0));
    serde_json::from_value(json).unwrap()
}

/// Creates a pool whose endpoints are not known yet.
fn new_pool(json: Value) -> Arc<Pool> {
    Arc::new(Pool::new("web", settings(json), None))
}

/// Creates a pool whose endpoints are the hosts from 1 to `N`, and a backend for each.
fn start<const N: usize>(json: Value) -> (Arc<Pool>, [Backend; N]) {
    let backends = std::array::from_fn(|index| Backend::listen(index as u8 + 1));
    let pool = new_pool(json);
    set_ready(&pool, 1..=N as u8);
    (pool, backends)
}

fn endpoint(pool: &Pool, host: u8, status: EndpointStatus) -> EndpointConfig {
    let transport = Transport::new(&pool.settings);
    let target = Target::new(address(host), &config::Backend::default(), &transport);
    EndpointConfig::new(target, 1, status)
}

fn set_statuses(pool: &Pool, statuses: impl IntoIterator<Item = (u8, EndpointStatus)>) {
    let endpoints = statuses
        .into_iter()
        .map(|(host, status)| endpoint(pool, host, status));
    pool.set_endpoints(Some(endpoints.collect()), WorkerSlot::default());
}

fn set_ready(pool: &Pool, hosts: impl IntoIterator<Item = u8>) {
    let ready = |host| (host, EndpointStatus::Ready);
    set_statuses(pool, hosts.into_iter().map(ready));
}

/// Lets the other tasks run, without moving the clock.
async fn run_tasks() {
    for _ in 0..16 {
        tokio::task::yield_now().await;
    }
}

/// Moves the clock, and runs everything that is due up to and including the new time.
async fn advance_ms(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
    run_tasks().await;
}

/// The options of a request that can be resent.
fn get() -> LeaseOptions {
    LeaseOptions {
        is_repeatable: true,
        ..LeaseOptions::default()
    }
}

/// The options of a request that cannot be resent.
fn post() -> LeaseOptions {
    LeaseOptions::default()
}

fn fresh() -> LeaseOptions {
    LeaseOptions {
        needs_fresh: true,
        ..get()
    }
}

fn pinned_to(host: u8) -> LeaseOptions {
    LeaseOptions {
        target: Some(Target::plain(address(host))),
        ..get()
    }
}

#[track_caller]
fn granted(pool: &Pool, options: &LeaseOptions) -> Access {
    match pool.lease(options).unwrap() {
        Admission::Granted(access) => access,
        Admission::Queued(_) => panic!("the request was queued"),
    }
}

#[track_caller]
fn queued(pool: &Pool, options: &LeaseOptions) -> WaiterId {
    match pool.lease(options).unwrap() {
        Admission::Granted(_) => panic!("the request was granted at once"),
        Admission::Queued(id) => id,
    }
}

fn poll_result(pool: &Pool, id: WaiterId) -> Poll<Result<Access, LeaseError>> {
    pool.poll_waiter(&mut Context::from_waker(Waker::noop()), id)
}

/// Returns what a queued request has been granted, or `None` if it is still waiting.
#[track_caller]
fn poll(pool: &Pool, id: WaiterId) -> Option<Access> {
    match poll_result(pool, id) {
        Poll::Ready(access) => Some(access.unwrap()),
        Poll::Pending => None,
    }
}

fn lease_of(access: &mut Access) -> &mut Lease {
    let (Access::Exclusive(_, lease) | Access::Pipelined(_, lease, _) | Access::Stream(_, lease)) =
        access;
    lease
}

/// Returns the host that the pool chooses for a request, which ends at once.
#[track_caller]
fn chosen_host(pool: &Pool, options: &LeaseOptions) -> u8 {
    host_of(&lease_of(&mut granted(pool, options)).target)
}

/// Returns the hosts that a series of ordinary requests reach.
#[track_caller]
fn hosts_in_use(pool: &Pool) -> Vec<u8> {
    let hosts: BTreeSet<_> = (0..12).map(|_| chosen_host(pool, &get())).collect();
    hosts.into_iter().collect()
}

/// A request that has an HTTP/1 connection to itself.
struct Request {
    connection: Connection,
    lease: Lease,
}

impl Request {
    async fn start(pool: &Pool, options: &LeaseOptions) -> Self {
        Self::open(granted(pool, options)).await
    }

    /// Dials if `access` comes without a connection.
    async fn open(access: Access) -> Self {
        let Access::Exclusive(connection, mut lease) = access else {
            panic!("the connection is shared");
        };
        let connection = match connection {
            Some(connection) => connection,
            None => dial(&mut lease).await,
        };
        Self { connection, lease }
    }

    /// Records a response. Each of the `headers` ends with CRLF.
    fn respond(&mut self, headers: &str) {
        let text = format!("HTTP/1.1 204 No Content\r\n{headers}\r\n");
        let event = Decoder::response(4096, false).decode(&mut BytesMut::from(text.as_str()));
        let Some(Event::Head(head)) = event else {
            panic!("not a response: {text}");
        };
        self.connection.record_response(&head, false);
        self.lease.outcome = Outcome::Responded;
    }

    /// Records a response, and gives the connection back.
    fn finish_with(mut self, headers: &str) {
        self.respond(headers);
        self.lease.give_back(self.connection);
    }

    fn finish(self) {
        self.finish_with("");
    }
}

async fn dial(lease: &mut Lease) -> Connection {
    let dialled = lease.target.dial(CONNECT_TIMEOUT).await;
    lease.record_dial(dialled).unwrap()
}

/// Runs `count` requests at the same time, and leaves their connections idle.
async fn open_idle(pool: &Pool, count: usize) {
    let mut requests = Vec::new();
    for _ in 0..count {
        requests.push(Request::start(pool, &get()).await);
    }
    for request in requests {
        request.finish();
    }
}

/// Runs one request, and returns the number of the backend's connection that carried it.
async fn connection_used(pool: &Pool, options: &LeaseOptions, backend: &mut Backend) -> usize {
    let mut request = Request::start(pool, options).await;
    let number = backend.identify(&mut request.connection);
    request.finish();
    number
}
