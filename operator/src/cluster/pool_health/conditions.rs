//! Turns a pool's health signals into the conditions of its UpstreamPool.

use std::collections::BTreeSet;

use super::{HOLD, HealthSignal};
use crate::resources::{Condition, Observation, Problem, Reason};
use crate::sources::native::PoolReport;

const HEALTHY: &str = "Healthy";
const REACHABLE: &str = "Reachable";
const RESOLVED: &str = "Resolved";
const WITHIN_MAX: &str = "WithinMax";

/// A message lists at most this many endpoints, names or fleets.
const MAX_LISTED: usize = 8;

/// Builds the conditions that apply to the pool's spec. Signals from an older spec that no longer
/// apply are left out.
pub fn conditions(
    pool: &PoolReport,
    signals: &BTreeSet<HealthSignal>,
    seen: Observation,
) -> Vec<Condition> {
    let Some(spec) = pool.settings() else {
        return Vec::new();
    };
    let mut unhealthy = Vec::new();
    let mut unresolved = Vec::new();
    let mut raised = Vec::new();
    for signal in signals {
        match signal {
            HealthSignal::Unhealthy(address) => unhealthy.push(address.clone()),
            HealthSignal::Unresolved(name) if pool.names.contains(name) => {
                unresolved.push(name.clone())
            }
            HealthSignal::RaisedMax { fleet, to } if *to > spec.connections.limit() => {
                raised.push(format!("{to} in the fleet {fleet}"));
            }
            _ => {}
        }
    }
    let before = &pool.source.status.conditions;
    let true_unless = |name, items: &[String], [good, bad]: [Reason; 2], prefix: &str| {
        if items.is_empty() {
            return seen.condition(before, name, true, good, "");
        }
        let message = format!("{prefix} {}", list(items));
        seen.condition(before, name, false, bad, &message)
    };

    let mut conditions = Vec::new();
    if spec.health_check.is_some() {
        let prefix =
            format!("spec.healthCheck: within the last {HOLD:?}, some pod found these unhealthy:");
        conditions.push(true_unless(
            HEALTHY,
            &unhealthy,
            [Reason::ChecksPass, Reason::ChecksFail],
            &prefix,
        ));
    }
    if !pool.names.is_empty() {
        let prefix =
            format!("spec.backends: within the last {HOLD:?}, some pod had no address for");
        conditions.push(true_unless(
            RESOLVED,
            &unresolved,
            [Reason::Resolved, Reason::NoAddress],
            &prefix,
        ));
    }
    let prefix = "spec.connections.max: every worker may open one, so in effect it is";
    conditions.push(true_unless(
        WITHIN_MAX,
        &raised,
        [Reason::AsWritten, Reason::RaisedToWorkers],
        prefix,
    ));
    if let Some(Problem { reason, message }) = unreachable(signals) {
        let message = format!("spec.backends: {message}");
        conditions.push(seen.condition(before, REACHABLE, false, reason, &message));
    }
    conditions
}

/// Describes why pods cannot connect to a pool's backends, if some cannot.
pub fn unreachable(signals: &BTreeSet<HealthSignal>) -> Option<Problem> {
    let cause = signals.iter().find_map(|signal| match signal {
        HealthSignal::Unreachable(cause) => Some(cause),
        _ => None,
    })?;
    let message = format!(
        "within the last {HOLD:?}, some pod could reach none of the backends ({cause}); check the \
         Service's targetPort, and any NetworkPolicy"
    );
    Some(Problem::new(Reason::Unreachable, message))
}

/// Joins the first items. The rest are not counted, so that a change among them causes no write.
fn list(items: &[String]) -> String {
    match items.split_at_checked(MAX_LISTED) {
        Some((listed, [_, ..])) => format!("{} and more", listed.join(", ")),
        _ => items.join(", "),
    }
}
