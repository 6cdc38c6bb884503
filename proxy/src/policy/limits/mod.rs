//! Limits on a client's requests, counted for the whole pod.
//!
//! The counts are in memory that all workers share, so they outlive any one worker. Workers of
//! different releases use them at once: neither the layout nor the making of a key may change.

mod concurrency;
mod rates;

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use http::StatusCode;
use rota_http::RequestHead;
use rota_protocol::config::Limits;
use rustix::time::{ClockId, clock_gettime};
use tracing::warn;
use xxhash_rust::xxh3::Xxh3;

pub use self::concurrency::Slot;
use self::rates::Rate;
use crate::budget::client_of;
use crate::ipc::limit_memory::{LimitFile, LimitMemory};

static FILE: OnceLock<LimitFile> = OnceLock::new();
/// Mapped on first use, so that a pod without limits has none of it.
static MEMORY: OnceLock<Option<LimitMemory>> = OnceLock::new();

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the client is over a limit of its rule")]
pub struct Exceeded {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

/// Tells this process where the pod's counts are.
pub fn share(file: LimitFile) {
    let _ = FILE.set(file);
}

fn memory() -> Option<&'static LimitMemory> {
    let map = || {
        let mapped = FILE.get()?.map();
        mapped
            .inspect_err(|error| warn!("rules with limits refuse all requests: {error}"))
            .ok()
    };
    MEMORY.get_or_init(map).as_ref()
}

/// Counts a request, unless it is over a limit. It counts as open until the slot is dropped.
pub fn admit(
    limits: &Limits,
    route: &str,
    request: &RequestHead,
    client: IpAddr,
) -> Result<Option<Slot>, Exceeded> {
    if !limits.refuses()
        || limits
            .exempt_clients
            .iter()
            .any(|range| range.0.contains(&client))
    {
        return Ok(None);
    }
    let exceeded = |status: u32, retry_after| Exceeded {
        status: StatusCode::from_u16(status as u16).unwrap_or(StatusCode::TOO_MANY_REQUESTS),
        retry_after,
    };
    let memory = memory().ok_or(exceeded(503, None))?;
    let client = client_key(memory.seed(), limits, route, request, client);
    let key_for = |[first, second]: [u64; 2]| {
        xxhash_rust::xxh3::xxh3_64_with_seed(
            &(u128::from(first) << 64 | u128::from(second)).to_le_bytes(),
            client,
        )
    };

    let mut slot = None;
    if let Some(limit) = limits.concurrency {
        let (taken, open) = Slot::take(memory, key_for([0, limit.max.get().into()]));
        if open > limit.max.get().into() {
            return Err(exceeded(limit.status.get(), None));
        }
        slot = Some(taken);
    }
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    let rates = limits.rates.iter().map(|limit| {
        let (interval, burst) = (limit.interval().as_nanos() as u64, limit.burst.get().into());
        (
            limit.status,
            Rate {
                key: key_for([interval, burst]),
                interval,
                burst,
            },
        )
    });
    // A request that one rate refuses must not use up another.
    for consumes in [false, true] {
        for (status, rate) in rates.clone() {
            let result = rate.check(memory.rates(), now.as_nanos() as u64, consumes);
            result.map_err(|wait| exceeded(status.get(), Some(Duration::from_nanos(wait))))?;
        }
    }
    Ok(slot)
}

fn client_key(
    seed: u64,
    limits: &Limits,
    route: &str,
    request: &RequestHead,
    client: IpAddr,
) -> u64 {
    let mut hasher = Xxh3::with_seed(seed);
    hasher.update(route.as_bytes());
    let value = limits
        .header
        .as_ref()
        .and_then(|name| request.fields.value(name));
    let mut add = |kind: &[u8], bytes: &[u8]| {
        hasher.update(kind);
        hasher.update(bytes);
    };
    match (value.filter(|value| !value.is_empty()), client_of(client)) {
        (Some(value), _) => add(b"\0h", value),
        (None, IpAddr::V4(ip)) => add(b"\0a", &ip.octets()),
        (None, IpAddr::V6(ip)) => add(b"\0a", &ip.octets()),
    }
    hasher.digest()
}
