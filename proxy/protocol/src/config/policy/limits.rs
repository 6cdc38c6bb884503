use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::headers::{TOKEN, check_token};
use crate::config::{Cidr, sparse};
use crate::decode::FieldError;
use crate::units::Count;

/// Limits for each client. They are counted in each pod, over all its workers. Rules of one route
/// that have the same limit share its count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    /// Tells clients apart by this header. If it is unset, or a request lacks the header, they are
    /// told apart by their IPv4 address or IPv6 /64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub header: Option<String>,
    /// The rates that a client must all keep to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub rates: Vec<RequestRate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<Bandwidth>,
    /// CIDR ranges of the clients that rates and concurrency do not apply to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096))]
    pub exempt_clients: Vec<Cidr>,
}

impl Limits {
    /// Whether some requests may be refused.
    pub fn refuses(&self) -> bool {
        !self.rates.is_empty() || self.concurrency.is_some()
    }

    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        let header = self.header.as_ref();
        header.map_or(Ok(()), |name| check_token("header", name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RequestRate {
    /// How many requests a client may send in each period, evenly spread.
    pub requests: Count<1, 1_000_000>,
    #[serde(default)]
    pub per: Period,
    /// How many requests a client may be ahead of that rate.
    pub burst: Count<0, 100_000_000>,
    /// The status for a request over the limit.
    #[serde(default = "too_many_requests")]
    pub status: Count<400, 599>,
}

const fn too_many_requests() -> Count<400, 599> {
    Count::new(429)
}

/// The period of the rate: Second, Minute or Hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    #[default]
    Second,
    Minute,
    Hour,
}

impl RequestRate {
    /// Returns the time between two requests.
    pub fn interval(&self) -> Duration {
        let period = match self.per {
            Period::Second => Duration::from_secs(1),
            Period::Minute => Duration::from_mins(1),
            Period::Hour => Duration::from_hours(1),
        };
        period / self.requests.get()
    }
}

/// Limits what a client has open at once: requests, HTTP/2 streams, WebSockets and TCP connections.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Concurrency {
    /// How many may be open.
    pub max: Count<1, 1_000_000>,
    /// The status for a request over the limit.
    #[serde(default = "too_many_requests")]
    pub status: Count<400, 599>,
}

/// Slows down the body of each response.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bandwidth {
    /// The average speed.
    pub bytes_per_second: Count<1024, 2_000_000_000>,
    /// How many bytes are sent at full speed first.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    #[schemars(range(max = 2_000_000_000))]
    pub after_bytes: u32,
}
