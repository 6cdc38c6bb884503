//! Asks an auth service about a request, as nginx's `auth_request` does.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use moka::sync::Cache;
use rota_http::{ResponseHead, list_items};
use rota_protocol::config::{CacheDuration, ExternalAuth, HeaderRule};
use tokio::time::Instant;

use super::{Decision, Digest, Grant, Refusal, digest_of};
use crate::policy::subrequest::Subrequest;
use crate::policy::variables::{Variables, host_of};
use crate::upstream::pool::{Pool, Registry};

/// The body is read only so that the connection can be used again.
const MAX_BODY: usize = 64 << 10;
/// The bytes that a worker's cache holds, over all rules.
const CACHE_SIZE: u64 = 8 << 20;
const ENTRY_SIZE: usize = 256;

/// Services decide by these, so a client must not choose them.
static HEADERS: LazyLock<[HeaderRule; 6]> = LazyLock::new(|| {
    [
        HeaderRule::set("X-Original-URL", "$scheme://$http_host$request_uri"),
        HeaderRule::set("X-Original-URI", "$request_uri"),
        HeaderRule::set("X-Original-Method", "$request_method"),
        HeaderRule::set("X-Auth-Request-Redirect", "$request_uri"),
        HeaderRule::set("X-Forwarded-Uri", ""),
        HeaderRule::set("X-Forwarded-Method", ""),
    ]
});

/// Each decision, and when it expires.
static CACHE: LazyLock<Cache<Digest, Arc<(Decision, Instant)>>> = LazyLock::new(|| {
    let size_of = |_: &_, entry: &Arc<(Decision, Instant)>| entry.0.size() as u32;
    Cache::builder()
        .max_capacity(CACHE_SIZE)
        .weigher(size_of)
        .build()
});

pub struct External {
    pub settings: ExternalAuth,
    pool: Arc<Pool>,
    /// Keeps the cached decisions of this rule apart from all others, and from those of its
    /// earlier settings.
    id: u128,
}

pub enum Question {
    Cached(Decision),
    Open(Box<Subrequest>, Option<Digest>),
}

impl External {
    pub fn new(settings: &ExternalAuth, pools: &Registry) -> Self {
        Self {
            settings: settings.clone(),
            pool: pools.get_or_stand_in(&settings.pool),
            id: fastrand::u128(..),
        }
    }

    pub fn prepare(&self, variables: &Variables) -> Question {
        let key = self.cache_key(variables);
        if let Some(entry) = key.and_then(|key| CACHE.get(&key))
            && Instant::now() < entry.1
        {
            return Question::Cached(entry.0.clone());
        }
        let method = self.settings.method.as_deref().unwrap_or("GET");
        let target = variables.expand_target(&self.settings.path);
        let rules = [&HEADERS[..], &self.settings.request_headers];
        let request = Subrequest::new(variables, [method.as_bytes(), &target], rules, Bytes::new());
        Question::Open(Box::new(request), key)
    }

    /// Returns `None` if every variable of the key is empty. Otherwise all clients that
    /// authenticate in another way would share one decision.
    fn cache_key(&self, variables: &Variables) -> Option<Digest> {
        let values = variables.values(&self.settings.cache.as_ref()?.key);
        if values.iter().all(Vec::is_empty) {
            return None;
        }
        let scope = [&self.id.to_le_bytes()[..], &host_of(variables.request)];
        Some(digest_of(
            scope.into_iter().chain(values.iter().map(Vec::as_slice)),
        ))
    }

    pub async fn ask(&self, question: Question) -> Decision {
        let (request, key) = match question {
            Question::Cached(decision) => return decision,
            Question::Open(request, key) => (request, key),
        };
        let head = match request.send(&self.pool, true, MAX_BODY).await {
            Ok(response) => response.head,
            Err(error) => {
                let refusal = Some(Refusal::Failed(format!("{}: {error}", self.pool.name())));
                return Decision {
                    refusal,
                    ..Decision::default()
                };
            }
        };
        let decision = self.decide(&head);
        let is_definite = !matches!(decision.refusal, Some(Refusal::Failed(_)));
        if let Some(key) = key.filter(|_| is_definite && may_cache(&head))
            && let Some(entry) = self.cache_duration(head.status())
        {
            let expiry = Instant::now() + entry.duration.get();
            CACHE.insert(key, Arc::new((decision.clone(), expiry)));
        }
        decision
    }

    fn decide(&self, head: &ResponseHead) -> Decision {
        let values = |name| Vec::from_iter(head.fields.values(name).map(<[u8]>::to_vec));
        let refusal = match head.status() {
            200..300 => None,
            401 => Some(Refusal::Unauthenticated(values("www-authenticate"))),
            403 => Some(Refusal::Forbidden),
            status => Some(Refusal::Failed(format!(
                "{} responded with {status}, and not with a 2xx, 401 or 403",
                self.pool.name()
            ))),
        };
        let mut grant = Grant {
            cookies: values("set-cookie"),
            ..Grant::default()
        };
        for name in self
            .settings
            .response_headers
            .iter()
            .filter(|_| refusal.is_none())
        {
            grant
                .headers
                .extend(values(name).into_iter().map(|value| (name.clone(), value)));
        }
        Decision { refusal, grant }
    }

    fn cache_duration(&self, status: u16) -> Option<&CacheDuration> {
        self.settings
            .cache
            .as_ref()?
            .durations
            .iter()
            .find(|entry| {
                entry.statuses.is_empty()
                    || entry
                        .statuses
                        .iter()
                        .any(|it| it.get() == u32::from(status))
            })
    }
}

fn may_cache(head: &ResponseHead) -> bool {
    let mut directives = head.fields.values("cache-control").flat_map(list_items);
    let forbids = |directive: &[u8]| {
        matches!(
            &directive.to_ascii_lowercase()[..],
            b"no-cache" | b"no-store" | b"private" | b"max-age=0"
        )
    };
    head.fields.value("set-cookie").is_none() && !directives.any(forbids)
}

impl Decision {
    fn size(&self) -> usize {
        let challenges = match &self.refusal {
            Some(Refusal::Unauthenticated(challenges)) => challenges.iter().map(Vec::len).sum(),
            _ => 0,
        };
        let headers = self
            .grant
            .headers
            .iter()
            .map(|(name, value)| name.len() + value.len());
        ENTRY_SIZE + challenges + headers.sum::<usize>()
    }
}
