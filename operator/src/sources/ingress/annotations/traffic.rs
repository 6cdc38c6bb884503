//! The annotations for limits, CORS and affinity.

use rota_protocol::config::{
    Affinity, AffinityMode, Bandwidth, Concurrency, Cors, CorsMode, Limits, Period, RequestRate,
    SameSite,
};
use rota_protocol::units::Count;

use super::{Reader, values};
use crate::resources::Reason;

const DEFAULT_BURST_MULTIPLIER: u32 = 5;
const DEFAULT_CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const DEFAULT_CORS_HEADERS: &str = "DNT, Keep-Alive, User-Agent, X-Requested-With, \
    If-Modified-Since, Cache-Control, Content-Type, Range, Authorization";
const DEFAULT_CORS_MAX_AGE: u32 = 1_728_000;

impl Reader<'_> {
    pub(super) fn read_limits(&mut self) {
        let status = |key| {
            let code = self
                .setting(key)
                .and_then(|value| serde_json::from_str(value).ok());
            code.unwrap_or(Count::new(503))
        };
        let [rate_status, concurrency_status] =
            ["limit-req-status-code", "limit-conn-status-code"].map(status);
        let multiplier = self
            .positive("limit-burst-multiplier")
            .unwrap_or(DEFAULT_BURST_MULTIPLIER);
        let rates =
            [("limit-rpm", Period::Minute), ("limit-rps", Period::Second)].map(|(name, per)| {
                let requests = self.limit(name)?;
                let burst = Count::new(requests.saturating_mul(multiplier).min(100_000_000));
                Some(RequestRate {
                    requests: Count::new(requests),
                    per,
                    burst,
                    status: rate_status,
                })
            });
        let max = self.limit("limit-connections");
        let mut limits = Limits {
            rates: rates.into_iter().flatten().collect(),
            concurrency: max.map(|max| Concurrency {
                max: Count::new(max),
                status: concurrency_status,
            }),
            bandwidth: self.read_bandwidth(),
            ..Limits::default()
        };
        if limits != Limits::default() {
            let exempt = ["limit-allowlist", "limit-whitelist"]
                .map(|name| self.optional(name, values::ranges));
            limits.exempt_clients = exempt.into_iter().flatten().next().unwrap_or_default();
            self.policies.rule.limits = Some(Box::new(limits));
        }
    }

    /// Reads a limit, where 0 means none. An invalid value closes the Ingress, so that a typo does
    /// not lift the limit.
    fn limit(&mut self, name: &str) -> Option<u32> {
        self.required(name, values::count)
            .filter(|number| *number > 0)
    }

    fn positive(&mut self, name: &str) -> Option<u32> {
        self.optional(name, values::count)
            .filter(|number| *number > 0)
    }

    fn read_bandwidth(&mut self) -> Option<Bandwidth> {
        let kibibytes = self.positive("limit-rate")?;
        if self.unread.get("proxy-buffering") != Some(&"on") {
            let why = "as in ingress-nginx, it has no effect unless proxy-buffering is \"on\"";
            self.warn(Reason::InvalidAnnotation, "limit-rate", why);
            return None;
        }
        Some(Bandwidth {
            bytes_per_second: Count::new(kibibytes << 10),
            after_bytes: self.positive("limit-rate-after").unwrap_or(0) << 10,
        })
    }

    pub(super) fn read_cors(&mut self) {
        if self.optional("enable-cors", values::boolean) != Some(true) {
            return;
        }
        let origins = self.take("cors-allow-origin").unwrap_or("*");
        let (origins, bad): (Vec<_>, Vec<_>) =
            values::items(origins).partition(|it| Cors::is_origin(it));
        if let Some(origin) = bad.first() {
            let why = format!(
                "{} is not an origin such as https://example.com, so it is left out",
                super::quote(origin)
            );
            self.warn(Reason::InvalidAnnotation, "cors-allow-origin", &why);
        }
        let mut names = |name, default: &str| {
            let listed = self.optional(name, values::header_names);
            listed.unwrap_or_else(|| values::items(default).map(str::to_owned).collect())
        };
        let cors = Cors {
            allow_origins: origins.into_iter().map(str::to_owned).collect(),
            allow_methods: names("cors-allow-methods", DEFAULT_CORS_METHODS),
            allow_headers: names("cors-allow-headers", DEFAULT_CORS_HEADERS),
            expose_headers: names("cors-expose-headers", ""),
            allow_credentials: self.optional("cors-allow-credentials", values::boolean)
                != Some(false),
            mode: CorsMode::IngressNginx,
            max_age_seconds: self
                .optional("cors-max-age", values::age)
                .or(Some(Count::new(DEFAULT_CORS_MAX_AGE))),
        };
        self.policies.rule.cors = Some(Box::new(cors));
    }

    /// The cookie's path stays empty if it is to be that of each location.
    pub(super) fn read_affinity(&mut self) {
        if self
            .optional("affinity", values::one_of(["cookie"]))
            .is_none()
        {
            return;
        }
        let is_conditional = self.is_on("session-cookie-conditional-samesite-none");
        let same_site = self.optional(
            "session-cookie-samesite",
            values::one_of(["Strict", "Lax", "None"]),
        );
        let ages = ["session-cookie-max-age", "session-cookie-expires"]
            .map(|name| self.optional(name, values::age));
        let affinity = Affinity {
            cookie: self
                .optional("session-cookie-name", values::header_name)
                .unwrap_or_else(|| "INGRESSCOOKIE".into()),
            mode: match self.optional("affinity-mode", values::one_of(["balanced", "persistent"])) {
                Some("persistent") => AffinityMode::Persistent,
                _ => AffinityMode::Balanced,
            },
            keep_pool: true,
            change_on_failure: self.is_on("session-cookie-change-on-failure"),
            path: self
                .optional("session-cookie-path", values::cookie_attribute)
                .unwrap_or_default(),
            domain: self.optional("session-cookie-domain", values::cookie_attribute),
            max_age_seconds: ages.into_iter().flatten().next(),
            same_site: same_site.map(|value| match value {
                "Strict" => SameSite::Strict,
                "Lax" => SameSite::Lax,
                _ if is_conditional => SameSite::NoneIfKnown,
                _ => SameSite::None,
            }),
            secure: self.is_on("session-cookie-secure"),
        };
        self.policies.rule.affinity = Some(Box::new(affinity));
    }
}
