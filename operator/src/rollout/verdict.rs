//! What the [`Comparator`] means for a rollout: which pods it reads, whether the version on trial has
//! failed, and the figures in the status.

use std::time::Duration;

use super::comparison::{Comparator, MeasurementPoll, Regression};
use super::fleet_traffic::FleetPoll;
use super::progress::FleetProgress;
use crate::resources::{Rollout, RouteCounts};

/// How many canaries are measured, and how many nodes at each end of the rollout's order. The first
/// nodes stand in for a canary without traffic, and the last have old workers for longest.
const MEASURED_NODES: usize = 8;
/// A soak lasts up to this many times `canarySoak` while the new workers look worse.
pub const MAX_SOAKS: u32 = 3;
/// Before the canary starts, the old workers are measured for a soak, but at most this long.
const MAX_BASELINE: Duration = Duration::from_secs(10);

/// Chooses the pods to measure, among those of the `fleet` poll.
pub fn poll(progress: &FleetProgress, rollout: &Rollout, fleet: &FleetPoll) -> MeasurementPoll {
    let input = progress.input;
    let canaries = rollout.canary.iter().flat_map(|canary| &canary.nodes);
    let canaries: Vec<_> = canaries.take(MEASURED_NODES).collect();
    let pods = fleet.pods.iter().enumerate().filter(|(index, pod)| {
        *index < MEASURED_NODES
            || index + MEASURED_NODES >= fleet.pods.len()
            || canaries.contains(&&pod.node)
    });
    MeasurementPoll {
        rollout_id: rollout.id.clone(),
        pods: pods.map(|(_, pod)| pod.clone()).collect(),
        analysis: input.policy.analysis.clone(),
        lowers_cpu: input.lowers_cpu,
        is_past_canary: rollout.is_past_canary(),
    }
}

/// The comparator's results for the current rollout.
#[derive(Clone, Copy)]
pub struct Verdict<'a> {
    progress: &'a FleetProgress<'a>,
    comparator: Option<&'a Comparator>,
}

impl<'a> Verdict<'a> {
    pub fn new(progress: &'a FleetProgress<'a>, rollout: &Rollout) -> Self {
        let input = progress.input;
        let is_judged = input.policy.nodes.canary.get() > 0 && input.comparator.is_for(&rollout.id);
        Self {
            progress,
            comparator: is_judged.then_some(input.comparator),
        }
    }

    /// Updates the figures in the status. An error says how the version on trial has failed.
    pub fn check(self, rollout: &mut Rollout) -> Result<(), String> {
        let Some(comparator) = self.comparator else {
            return Ok(());
        };
        if !comparator.figures().is_empty() {
            rollout.comparison.figures = comparator.figures().to_vec();
        }
        match comparator.regression() {
            None => Ok(()),
            Some(Regression {
                node,
                route: Some(route),
                message,
            }) => Err(format!("failed on {node}: on the route {route}, {message}")),
            Some(Regression { node, message, .. }) => Err(format!("failed on {node}: {message}")),
        }
    }

    /// Puts the figures at the time of a failure into the status.
    pub fn record_failure(self, rollout: &mut Rollout) {
        let Some(comparator) = self.comparator else {
            return;
        };
        let route = comparator.regression().and_then(|it| it.route.as_deref());
        let route = route.filter(|route| route.len() <= RouteCounts::MAX_NAME);
        rollout.comparison.figures = comparator.figures_now(route);
        rollout.comparison.route = route.unwrap_or_default().into();
    }

    /// Returns whether the old workers have been measured for long enough to start the canary.
    pub fn has_baseline(self) -> bool {
        let input = self.progress.input;
        let time = MAX_BASELINE.min(input.policy.nodes.canary_soak.get());
        self.progress.is_proven_binary() || self.comparator.is_some_and(|it| it.has_baseline(time))
    }

    /// Returns whether a soak that has lasted for `time` is over.
    pub fn has_soaked(self, time: Duration) -> bool {
        let input = self.progress.input;
        let soak = input.policy.nodes.canary_soak.get();
        let is_suspect = self
            .comparator
            .is_some_and(|comparator| comparator.is_suspect(input.now, soak));
        time >= soak * if is_suspect { MAX_SOAKS } else { 1 }
    }

    /// Returns how many errors of the route's new workers have a cause other than their release.
    pub fn explained_errors(self, route: &str) -> f64 {
        let input = self.progress.input;
        let soak = input.policy.nodes.canary_soak.get();
        self.comparator.map_or(0.0, |comparator| {
            comparator.explained_errors(route, input.now, soak)
        })
    }
}
