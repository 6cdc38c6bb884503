//! Turns diagnostics into the status of a ProxyRoute, an UpstreamPool or a policy.

use std::sync::Arc;

use rota_protocol::config::Pool;

use super::{StoredPolicy, StoredPool, StoredRoute};
use crate::model::{BackendResult, Diagnostic, ParentResult, RouteResult};
use crate::resources::{
    Attachment, Condition, Observation, PolicyStatus, PoolStatus, Problem, READY, RECONCILING,
    RouteStatus,
};

const WITHIN_LIMITS: &str = "WithinLimits";

/// Whether a HeaderBufferPolicy, a RolloutPolicy or a RoutePolicy is valid.
#[derive(Clone)]
pub struct PolicyReport {
    generation: i64,
    pub current_status: PolicyStatus,
    pub problem: Option<Problem>,
}

impl PolicyReport {
    pub(super) fn new<Spec>(policy: &Arc<StoredPolicy<Spec>>) -> Self {
        let malformed = policy.spec.as_ref().err();
        Self::with_problem(
            policy,
            malformed.map(|malformed| Problem::invalid(&malformed.error)),
        )
    }

    pub fn with_problem<Spec>(policy: &StoredPolicy<Spec>, problem: Option<Problem>) -> Self {
        Self {
            generation: policy.generation,
            current_status: policy.status.clone(),
            problem,
        }
    }

    pub fn status(&self) -> PolicyStatus {
        let observation = Observation::now(self.generation);
        let ready = observation.ready(&self.current_status.conditions, self.problem.as_slice());
        PolicyStatus {
            observed_generation: self.generation,
            conditions: vec![ready],
        }
    }
}

/// A ProxyRoute, and the result of compiling it.
pub struct RouteReport {
    pub source: Arc<StoredRoute>,
    pub result: RouteResult,
}

impl RouteReport {
    /// Returns the route's problems in all fleets, each once.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for problem in self.result.diagnostics.iter().map(Diagnostic::to_problem) {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        problems
    }

    pub fn status(&self) -> RouteStatus {
        let observation = Observation::now(self.source.generation);
        let current = &self.source.status.conditions;
        let parents = self.result.parents.iter();
        RouteStatus {
            observed_generation: observation.generation,
            conditions: observation.ready_or_reconciling(current, &self.problems()),
            fleets: parents
                .map(|parent| self.status_in(parent, observation))
                .collect(),
        }
    }

    fn status_in(&self, parent: &ParentResult, observation: Observation) -> Attachment {
        let name = &parent.name;
        // A rejection hides the route's own error, because a restarted operator reads from the
        // condition's reason whether the route was admitted.
        let problems = match self.result.rejection(name) {
            Some(rejection) => vec![rejection.to_problem()],
            None => self
                .result
                .diagnostics_in(name)
                .map(Diagnostic::to_problem)
                .collect(),
        };
        let current = self.source.status.in_fleet(name);
        let current = current.map_or(&[][..], |attachment| &attachment.conditions);
        Attachment {
            name: name.clone(),
            hosts: parent.owned_hosts.clone(),
            conditions: vec![observation.ready(current, &problems)],
        }
    }
}

/// An UpstreamPool, and the result of compiling it.
pub struct PoolReport {
    pub source: Arc<StoredPool>,
    pub problems: Vec<Problem>,
    /// The settings that a fleet has capped. They do not keep the pool from being Ready.
    pub caps: Vec<Problem>,
    /// The DNS names among the pool's backends, as a supervisor reports them.
    pub names: Vec<String>,
}

impl PoolReport {
    pub(super) fn new(source: &Arc<StoredPool>, result: BackendResult) -> Self {
        Self {
            source: source.clone(),
            problems: result
                .diagnostics
                .iter()
                .map(Diagnostic::to_problem)
                .collect(),
            caps: result.caps.iter().map(Diagnostic::to_problem).collect(),
            names: result.dns_names,
        }
    }

    /// Returns `None` if the spec cannot be read.
    pub fn settings(&self) -> Option<&Pool> {
        Some(&self.source.spec.as_ref().ok()?.0.pool)
    }

    /// Returns the operator's own conditions followed by `health`, those that come from the pods.
    /// While `health` is unknown, the pool keeps those that it has.
    pub fn status(&self, observation: Observation, health: Option<Vec<Condition>>) -> PoolStatus {
        let current = &self.source.status.conditions;
        let mut conditions = observation.ready_or_reconciling(current, &self.problems);
        if let Some(Problem { reason, message }) = Problem::combine(&self.caps) {
            conditions.push(observation.condition(current, WITHIN_LIMITS, false, reason, &message));
        }
        conditions.extend(health.unwrap_or_else(|| {
            let own = [READY, RECONCILING, WITHIN_LIMITS];
            let is_from_pods = |condition: &&Condition| !own.contains(&&*condition.r#type);
            current.iter().filter(is_from_pods).cloned().collect()
        }));
        PoolStatus {
            observed_generation: observation.generation,
            conditions,
        }
    }
}
