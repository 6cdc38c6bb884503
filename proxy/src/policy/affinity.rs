//! The cookie that keeps a client on one endpoint.
//!
//! It has a key and a digest of the pool's name. The key is either an endpoint's own hash, which
//! the balancer gives to that endpoint, or any other number, which it hashes to one. Neither
//! depends on the worker or the node.

use rota_http::RequestHead;
use rota_protocol::config::{Affinity, AffinityMode, SameSite};
use xxhash_rust::xxh3::xxh3_64;

pub struct Cookie {
    key: u64,
    pool: u32,
}

/// How a request has been served.
pub struct Served<'a> {
    pub pool: &'a str,
    /// The key that the request was balanced by.
    pub key: Option<u64>,
    pub endpoint: u64,
    pub is_retry: bool,
    pub is_secure: bool,
}

fn pool_digest(pool: &str) -> u32 {
    xxh3_64(pool.as_bytes()) as u32
}

impl Cookie {
    pub fn of(affinity: &Affinity, request: &RequestHead) -> Option<Self> {
        let (key, pool) = str::from_utf8(request.cookie(&affinity.cookie)?)
            .ok()?
            .split_once('.')?;
        Some(Self {
            key: u64::from_str_radix(key, 16).ok()?,
            pool: u32::from_str_radix(pool, 16).ok()?,
        })
    }

    pub fn is_for(&self, pool: &str) -> bool {
        self.pool == pool_digest(pool)
    }
}

/// Returns the key to balance a request by. Without one, the pool's algorithm chooses.
pub fn key(affinity: &Affinity, request: &RequestHead) -> Option<u64> {
    let key = Cookie::of(affinity, request).map(|cookie| cookie.key);
    key.or_else(|| (affinity.mode == AffinityMode::Balanced).then(|| fastrand::u64(..)))
}

/// Returns the value for `Set-Cookie`, unless the client's cookie is still right.
pub fn set_cookie(affinity: &Affinity, request: &RequestHead, served: Served) -> Option<String> {
    let cookie = Cookie::of(affinity, request);
    let key = match (served.key, affinity.mode, served.is_retry) {
        (Some(key), _, true) if cookie.is_some() && !affinity.change_on_failure => key,
        (Some(key), AffinityMode::Balanced, false) => key,
        _ => served.endpoint,
    };
    if cookie.is_some_and(|cookie| cookie.key == key && cookie.is_for(served.pool)) {
        return None;
    }
    let Affinity {
        cookie: name, path, ..
    } = affinity;
    let pool = pool_digest(served.pool);
    let mut parts = vec![format!(
        "{name}={key:016x}.{pool:08x}; Path={path}; HttpOnly"
    )];
    parts.extend(
        affinity
            .domain
            .iter()
            .map(|domain| format!("Domain={domain}")),
    );
    parts.extend(
        affinity
            .max_age_seconds
            .map(|seconds| format!("Max-Age={seconds}")),
    );
    parts.extend((affinity.secure || served.is_secure).then(|| "Secure".into()));
    let same_site = match affinity.same_site {
        Some(SameSite::NoneIfKnown) if misreads_same_site_none(request) => None,
        Some(SameSite::NoneIfKnown) => Some(SameSite::None),
        other => other,
    };
    parts.extend(same_site.map(|value| format!("SameSite={value:?}")));
    Some(parts.join("; "))
}

/// Chrome 51 to 66 rejects such a cookie, and Safari on iOS 12 and macOS 10.14 takes it for Strict.
fn misreads_same_site_none(request: &RequestHead) -> bool {
    let agent = String::from_utf8_lossy(request.fields.value("user-agent").unwrap_or_default());
    let chrome = agent
        .split_once("Chrome/")
        .and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
    match chrome {
        Some(version) => (51..=66).contains(&version),
        None => {
            agent.contains(" OS 12_")
                || agent.contains("Mac OS X 10_14") && agent.contains("Safari")
        }
    }
}
