//! The status of each kind of Gateway API. What other controllers have written in it is kept.

mod conditions;
mod parents;
mod routes;

use serde_json::{Value, json};

use self::conditions::Conditions;
use super::{GatewaySource, Object, class};
use crate::model::{Kind, ObjectId, Results};
use crate::resources::gateway_api::{Fault, GatewayReason};
use crate::resources::{Key, Observation};

/// Whether a condition is true, or why it is not.
pub type Verdict = Result<(), Fault>;

/// The status that an object should have.
pub struct StatusReport {
    /// Only the fields that Rota writes.
    pub status: Value,
    /// What the conditions report, each once.
    pub faults: Vec<Fault>,
    /// Whether the state of the Gateway's Service is still unknown. A status would then flap at
    /// each start of the operator.
    is_premature: bool,
    current: Value,
    observation: Observation,
    resource_version: String,
}

impl StatusReport {
    fn new<Spec>(object: &Object<Spec>) -> Self {
        Self {
            status: json!({}),
            faults: Vec::new(),
            is_premature: false,
            current: object.status(),
            observation: Observation::now(object.generation),
            resource_version: object.resource_version.clone(),
        }
    }

    /// Returns a merge patch that the API server applies only to the version that the report is
    /// based on, or `None` if there is nothing to write.
    pub fn patch(&self) -> Option<Value> {
        let is_current = |(name, value): (&String, &Value)| {
            let current = &self.current[name];
            current == value || (current.is_null() && *value == json!([]))
        };
        let is_unchanged = self.status.as_object()?.iter().all(is_current);
        (!is_unchanged && !self.is_premature).then(|| {
            json!({
                "metadata": {"resourceVersion": self.resource_version},
                "status": self.status,
            })
        })
    }

    /// Starts a list of conditions that will replace those in `parent`, a part of the current
    /// status.
    fn conditions(&self, parent: &Value) -> Conditions {
        Conditions::new(&parent["conditions"], self.observation)
    }

    fn finish(&mut self, conditions: Conditions) -> Value {
        let (list, faults) = conditions.finish();
        for fault in faults {
            if !self.faults.contains(&fault) {
                self.faults.push(fault);
            }
        }
        list
    }
}

impl GatewaySource {
    pub(in crate::sources) fn report(
        &self,
        id: &ObjectId,
        results: &impl Results,
    ) -> Option<StatusReport> {
        match id.0 {
            Kind::GatewayClass => self.class_report(&id.1),
            Kind::Gateway => self.gateway_report(id, results),
            Kind::ListenerSet => self.listener_set_report(id, results),
            Kind::BackendTLSPolicy => self.tls_policy_report(&id.1),
            _ => self.route_report(id, results),
        }
    }

    fn class_report(&self, key: &Key) -> Option<StatusReport> {
        let mut report = StatusReport::new(self.objects.classes.get(key)?);
        let mut conditions = report.conditions(&report.current);
        conditions.add(GatewayReason::Accepted, self.classes.get(key)?.clone());
        report.status = json!({
            "conditions": report.finish(conditions),
            "supportedFeatures": class::FEATURES.map(|name| json!({"name": name})).as_slice(),
        });
        Some(report)
    }
}

/// Joins the messages of all `faults`, under the reason of the first.
fn combine<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> Verdict {
    let faults = Vec::from_iter(faults);
    let messages = Vec::from_iter(faults.iter().map(|fault| fault.message.as_str()));
    faults.first().map_or(Ok(()), |first| {
        Err(first.reason.because(messages.join("; ")))
    })
}
