//! Sends copies of requests, in the background.

use std::sync::Arc;

use bytes::Bytes;
use rota_protocol::config::Mirror;
use tokio::sync::Semaphore;
use tracing::debug;

use super::subrequest::Subrequest;
use super::variables::Variables;
use crate::upstream::pool::Pool;

/// The bytes that a worker's copies may hold. Further copies are dropped.
static ROOM: Semaphore = Semaphore::const_new(16 << 20);
/// What a copy counts as besides its head and body. This also bounds the connections.
const OVERHEAD: usize = 64 << 10;
/// The response is read this far, so that its connection can be used again.
const MAX_RESPONSE: usize = 32 << 10;

/// `body` is `None` if the proxy no longer has all of it.
pub fn send(mirror: &Mirror, pool: &Arc<Pool>, variables: &Variables, body: Option<Bytes>) {
    if mirror
        .fraction
        .is_some_and(|it| fastrand::u32(..it.denominator.get()) >= it.numerator.get())
    {
        return;
    }
    let Some(body) = (if mirror.skip_body {
        Some(Bytes::new())
    } else {
        body
    }) else {
        return debug!(
            pool = pool.name(),
            "not mirroring a request: its body was not kept"
        );
    };
    let request = variables.request;
    let size = OVERHEAD + request.fields.size() + body.len();
    let Ok(permit) = ROOM.try_acquire_many(size.try_into().unwrap_or(u32::MAX)) else {
        return debug!(
            pool = pool.name(),
            "not mirroring a request: too many are under way"
        );
    };
    let target = match &mirror.path {
        Some(path) => variables.expand_target(path),
        None => request.target().to_vec(),
    };
    let copy = Subrequest::new(
        variables,
        [request.method(), &target],
        [&[], &mirror.request_headers],
        body,
    );
    let pool = pool.clone();
    tokio::spawn(async move {
        if let Err(error) = copy.send(&pool, false, MAX_RESPONSE).await {
            debug!(pool = pool.name(), "a mirrored request has failed: {error}");
        }
        drop(permit);
    });
}
