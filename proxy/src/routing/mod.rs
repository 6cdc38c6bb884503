//! Finds the rule for a request and the certificate for a TLS handshake, and rewrites URLs.
//!
//! A [`RouteTable`] matches the host first (`hosts`), then the path (`path_index`), then the method
//! and headers (`matcher`). Nothing here does I/O.

mod hosts;
mod matcher;
mod name_map;
mod path;
mod path_index;
mod prefilter;
mod redirect;
mod rewrite;
mod sni;
mod table;
#[cfg(test)]
mod tests;

pub use self::hosts::HostTable;
pub use self::path::has_dot_segment;
pub use self::redirect::RedirectUrl;
pub use self::rewrite::PathRewrite;
pub use self::sni::SniTable;
pub use self::table::{FallThrough, RouteRules, RouteTable, VirtualHost};

/// Why a request cannot be routed or rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("no route matches")]
    NoRoute,
    #[error("the path has dot segments or odd separators, and could be read as another rule's")]
    AmbiguousPath,
    #[error("the path climbs above the root, or has %00 or a broken escape")]
    MalformedPath,
    #[error("the path is too long or too costly for a pathRegex with look-around, or is not UTF-8")]
    CostlyPath,
}
