//! What a rule does with a request besides routing it. Each policy is plain data from the config,
//! with functions that apply it. `exchange` calls them in this order:
//!
//! | When | Policies |
//! |---|---|
//! | the head has been read | `trace`, `client_certificate`, a `cors` preflight, `limits` |
//! | before a backend is chosen | `auth`, which may wait; then `header_rules` and `affinity` |
//! | the response's head has come | `mirror`, `error_page`, `response_rewrite`, `affinity` |
//! | that head is sent | `cors`, `header_rules`, the cookies of `auth` |
//!
//! A forward proxy has `egress` in place of all these.

pub mod affinity;
pub mod auth;
pub mod client_certificate;
pub mod cors;
pub mod egress;
pub mod error_page;
pub mod header_rules;
pub mod limits;
pub mod mirror;
pub mod response_rewrite;
mod subrequest;
pub mod trace;
pub mod variables;

pub use self::subrequest::parse_head;
