//! Policies with several workers, over upgrades, and with real programs. The operator's tests cover
//! each setting, through its annotation.

mod auth;
mod browser;
mod certificates;
mod limits;
mod passthrough;
mod tracing;

use serde_json::{Value, json};

use crate::harness::{Backend, merged, pool_of};

/// Extends `changes` so that the rule asks `service`, and passes its `X-User` on.
fn asking(service: &Backend, changes: Value) -> Value {
    let auth = json!({"pool": "auth", "path": "/check", "responseHeaders": ["X-User"]});
    let pools = json!({"auth": pool_of(&[service.address])});
    merged(
        json!({"rule": {"externalAuth": auth}, "pools": pools}),
        changes,
    )
}

fn request_with(headers: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n")
}
