//! What `kubectl rota` does. It needs nothing but read access to the API.

use std::io::{self, Write};
use std::pin::pin;

use anyhow::{Context, bail};
use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};

use crate::resources::{ProxyFleet, READY, STALLED};

/// Prints a line whenever the fleet's rollout moves on, until its current generation is ready or has failed.
pub async fn follow_rollout(client: Client, name: &str) -> anyhow::Result<()> {
    let name = name.strip_prefix("proxyfleet/").unwrap_or(name);
    let api = Api::<ProxyFleet>::all(client);
    // A watch would retry for ever where the cluster, the right to read it or the fleet is missing.
    let found = api.get_opt(name).await.with_context(|| format!("cannot read the ProxyFleet {name}"))?;
    found.with_context(|| format!("there is no ProxyFleet {name:?}"))?;

    let mut fleets = pin!(watcher::watch_object(api, name).default_backoff());
    let mut last_line = String::new();
    while let Some(fleet) = fleets.next().await {
        let line = match fleet.map(|fleet| fleet.as_ref().map(judge)) {
            Ok(Some(Progress::Going(line))) => line,
            Ok(Some(Progress::Done(line))) => return Ok(writeln!(io::stdout(), "{name}: {line}")?),
            Ok(Some(Progress::Failed(why))) => bail!("{name}: {why}"),
            Ok(None) => bail!("the ProxyFleet {name} was deleted"),
            Err(error) => format!("trying again: {error}"),
        };
        if line != last_line {
            writeln!(io::stdout(), "{name}: {line}")?;
            last_line = line;
        }
    }
    bail!("the watch on the ProxyFleet {name} ended")
}

#[derive(Debug, PartialEq)]
enum Progress {
    Going(String),
    Done(String),
    Failed(String),
}

fn judge(fleet: &ProxyFleet) -> Progress {
    let current = fleet.status.as_ref().filter(|status| Some(status.observed_generation) >= fleet.metadata.generation);
    let Some((status, ready)) = current.and_then(|status| Some((status, status.condition(READY)?))) else {
        return Progress::Going("waiting for the operator to see the latest spec".into());
    };
    if let Some(stalled) = status.condition(STALLED).filter(|stalled| stalled.holds()) {
        return Progress::Failed(format!("{}: {}", stalled.reason, stalled.message));
    }
    let (nodes, workers) = (status.nodes, status.workers);
    let line = format!(
        "{}/{} nodes and {}/{} workers updated: {}",
        nodes.updated, nodes.desired, workers.updated, workers.desired, ready.message
    );
    if ready.holds() { Progress::Done(line) } else { Progress::Going(line) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A fleet at generation 2, whose status is of `observed` and has these conditions.
    fn fleet(observed: i64, ready: &str, stalled: &str) -> ProxyFleet {
        let condition = |name, status| {
            json!({"type": name, "status": status, "reason": "Why", "message": "because",
                   "observedGeneration": observed, "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let status = json!({
            "observedGeneration": observed,
            "conditions": [condition(READY, ready), condition(STALLED, stalled)],
            "nodes": {"desired": 3, "ready": 3, "updated": 1},
            "workers": {"desired": 6, "ready": 5, "updated": 3},
        });
        serde_json::from_value(json!({"metadata": {"generation": 2}, "spec": {"listeners": []}, "status": status}))
            .unwrap()
    }

    #[test]
    fn the_outcome_of_an_older_generation_decides_nothing() {
        assert!(matches!(judge(&fleet(1, "True", "False")), Progress::Going(_)));
        assert!(matches!(judge(&fleet(1, "False", "True")), Progress::Going(_)));
    }

    #[test]
    fn the_current_generation_ends_ready_or_stalled() {
        let line = "1/3 nodes and 3/6 workers updated: because".to_owned();
        assert_eq!(judge(&fleet(2, "False", "False")), Progress::Going(line.clone()));
        assert_eq!(judge(&fleet(2, "True", "False")), Progress::Done(line));
        assert_eq!(judge(&fleet(2, "False", "True")), Progress::Failed("Why: because".into()));
    }
}
