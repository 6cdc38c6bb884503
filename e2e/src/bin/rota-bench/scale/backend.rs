//! One port on loopback that stands for thousands of endpoints. Each set of headers makes an
//! endpoint of its own, and the header `Role` tells this backend how to respond.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Healthy,
    /// Fails every other request while `is_flapping` is set.
    Flapping,
    /// Never responds.
    Hung,
    /// Refuses connections.
    Refusing,
}

#[derive(Default)]
pub struct State {
    pub is_flapping: bool,
    /// How often an endpoint has gone from passing to failing, or back.
    pub flaps: u32,
    pub responses: u32,
    failing: HashSet<HeaderValue>,
}

pub struct Backend {
    address: SocketAddr,
    /// Holds a port, and does not listen.
    closed: (SocketAddr, TcpSocket),
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Backend {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let bind = || {
            let socket = TcpSocket::new_v4()?;
            socket
                .bind((Ipv4Addr::LOCALHOST, 0).into())
                .map(|()| socket)
        };
        let closed = bind()?;
        let listener = runtime.block_on(async { bind()?.listen(4096) })?;
        let address = listener.local_addr()?;
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                let service = service_fn(move |request| respond(request, state.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(Self {
            address,
            closed: (closed.local_addr()?, closed),
            state,
            _runtime: runtime,
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Returns an entry of a pool's `backends` for each id.
    pub fn endpoints(&self, role: Role, ids: Range<u32>) -> Vec<Value> {
        let address = if role == Role::Refusing {
            self.closed.0
        } else {
            self.address
        };
        let headers = |id: u32| json!({"Role": format!("{role:?}"), "Id": id.to_string()});
        ids.map(|id| json!({"address": address, "setHeaders": headers(id)}))
            .collect()
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn respond(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<Response<String>, Infallible> {
    let headers = request.headers();
    let is = |role: Role| {
        headers
            .get("role")
            .is_some_and(|it| *it == format!("{role:?}"))
    };
    if is(Role::Hung) {
        return std::future::pending().await;
    }
    let mut response = Response::default();
    let mut state = lock(&state);
    state.responses += 1;
    if state.is_flapping
        && is(Role::Flapping)
        && let Some(id) = headers.get("id")
    {
        state.flaps += 1;
        if !state.failing.remove(id) {
            state.failing.insert(id.clone());
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
    }
    Ok(response)
}
