//! What authentication, a rate limit and tracing cost one worker.

use anyhow::Result;
use serde_json::json;

use crate::comparison::Bench;
use crate::report::Table;
use crate::throughput::cost_of;
use crate::workload::{KEEP_ALIVE, Workload};

/// A bcrypt hash of `pw`.
const HASH: &str = "$2y$10$eKyEmIqHws0BwzqI2AUQLec7z0t7a.rpdOWBpBDREb7nhnYKKugz2";

static POLICIES: Table = Table::new(
    "CPU time per request, as a ratio to a rule without policies",
    &["With", "Ratio"],
);

/// The origin also stands in for the auth service and for the collector.
pub fn report(bench: &Bench) -> Result<()> {
    let workload = Workload {
        has_password: true,
        ..KEEP_ALIVE
    };
    let auth = |cache| json!({"pool": "origin", "path": "/", "cache": cache});
    let cache = json!({"key": "$http_authorization", "durations": [{"duration": "1m"}]});
    let rate = json!({"requests": 1_000_000, "burst": 1_000_000});
    let tracing =
        |percent| json!({"collector": "@ORIGIN@", "protocol": "HTTP", "samplePercent": percent});
    for (name, field, value) in [
        (
            "a password, once it is known",
            "basicAuth",
            json!({"users": {"ann": HASH}}),
        ),
        ("an auth service", "externalAuth", auth(json!(null))),
        (
            "an auth service's cached decision",
            "externalAuth",
            auth(cache),
        ),
        ("a rate limit", "limits", json!({"rates": [rate]})),
        ("tracing, 1% sampled", "tracing", tracing(1)),
        ("tracing, all sampled", "tracing", tracing(100)),
    ] {
        let ratio = cost_of(bench, workload, |config| match field {
            "tracing" => config[field] = value,
            _ => config["routes"][0]["rules"][0][field] = value,
        })?;
        POLICIES.row(&[&name, &ratio]);
    }
    Ok(())
}
