//! Builds one list of conditions.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Verdict;
use crate::resources::gateway_api::{Fault, GatewayReason};
use crate::resources::{Condition, Observation};

pub const CONFLICTED: &str = "Conflicted";
pub const PARTIALLY_INVALID: &str = "PartiallyInvalid";
pub const OVERLAPPING_TLS: &str = "OverlappingTLSConfig";
pub const INSECURE_VALIDATION: &str = "InsecureFrontendValidationMode";
pub const CERTIFICATE_VALID: &str = "rota.dev/CertificateValid";

/// The conditions that Rota sets at some times and removes at others.
const OCCASIONAL: [&str; 4] = [
    PARTIALLY_INVALID,
    OVERLAPPING_TLS,
    INSECURE_VALIDATION,
    CERTIFICATE_VALID,
];

pub struct Conditions {
    current: Vec<Value>,
    observation: Observation,
    new: Vec<Condition>,
    faults: Vec<Fault>,
}

impl Conditions {
    pub fn new(current: &Value, observation: Observation) -> Self {
        Self {
            current: current.as_array().cloned().unwrap_or_default(),
            observation,
            new: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// Adds a condition whose reason, while it is true, is the same as its type.
    pub fn add(&mut self, name: GatewayReason, verdict: Verdict) {
        let r#type = format!("{name:?}");
        match verdict {
            Ok(()) => self.set(&r#type, true, name, ""),
            Err(fault) => self.add_fault(&r#type, false, fault),
        }
    }

    pub fn add_fault(&mut self, r#type: &str, is_true: bool, fault: Fault) {
        self.set(r#type, is_true, fault.reason, &fault.message);
        self.faults.push(fault);
    }

    pub fn set(
        &mut self,
        r#type: &str,
        is_true: bool,
        reason: impl std::fmt::Debug,
        message: &str,
    ) {
        let before = self.current.iter().filter(|it| it["type"] == r#type);
        let before = Vec::from_iter(before.filter_map(|it| Condition::deserialize(it).ok()));
        self.new.push(
            self.observation
                .condition(&before, r#type, is_true, reason, message),
        );
    }

    /// Returns the new conditions followed by those of other controllers, and the faults.
    pub fn finish(self) -> (Value, Vec<Fault>) {
        let is_ours = |r#type: &str| {
            OCCASIONAL.contains(&r#type) || self.new.iter().any(|it| it.r#type == r#type)
        };
        let others = self
            .current
            .iter()
            .filter(|it| !it["type"].as_str().is_some_and(is_ours));
        (
            self.new
                .iter()
                .map(|it| json!(it))
                .chain(others.cloned())
                .collect(),
            self.faults,
        )
    }
}
