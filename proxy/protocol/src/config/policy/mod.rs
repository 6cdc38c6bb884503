//! The policies of a rule: who may pass, how often, and what else happens to a request or response.

mod affinity;
mod auth;
mod cors;
mod headers;
mod limits;
mod password;
mod side_pools;
mod timeouts;

pub use self::affinity::{Affinity, AffinityMode, SameSite};
pub use self::auth::{AuthCache, BasicAuth, CacheDuration, ExternalAuth, Satisfy};
pub use self::cors::{Cors, CorsMode};
pub use self::headers::{HeaderRule, HeaderRules, Replacement, ResponseRewrite};
pub use self::limits::{Bandwidth, Concurrency, Limits, Period, RequestRate};
pub use self::password::PasswordHash;
pub use self::side_pools::{ErrorPages, Fraction, MAX_MIRRORS, Mirror};
pub use self::timeouts::RuleTimeouts;
use crate::decode::FieldError;

/// The CRD pattern for the name of an UpstreamPool.
pub(super) const POOL_NAME: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
/// The CRD pattern for text that goes into a header.
pub const HEADER_TEXT: &str = r"^[^\x00-\x1f\x7f]*$";

fn check_text(field: &str, text: &str) -> Result<(), FieldError> {
    if text.contains(|c: char| c.is_ascii_control()) {
        return Err(FieldError::new(
            field,
            "must not contain a control character",
        ));
    }
    Ok(())
}

/// Checks each item of the list `field`.
pub(super) fn check_each<T>(
    field: &str,
    items: &[T],
    check: impl Fn(&T) -> Result<(), FieldError>,
) -> Result<(), FieldError> {
    for (index, item) in items.iter().enumerate() {
        check(item).map_err(|error| error.within(format_args!("{field}[{index}]")))?;
    }
    Ok(())
}
