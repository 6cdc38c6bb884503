//! Distributed tracing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Address, HEADER_TEXT, Template};
use crate::decode::FieldError;

/// Passes W3C trace context on to backends, and sends a span for each sampled request to an
/// OpenTelemetry collector. If unset, the proxy leaves trace headers as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tracing {
    /// The collector's host and port, such as otel-collector.monitoring.svc:4317. It is reached in
    /// cleartext.
    #[schemars(
        length(max = 260),
        regex(pattern = r"^[-._:\[\]a-zA-Z0-9]+:[0-9]{1,5}$")
    )]
    pub collector: String,
    #[serde(default)]
    pub protocol: OtlpProtocol,
    /// The service.name of the spans.
    #[serde(default = "default_service_name")]
    #[schemars(length(min = 1, max = 256), regex(pattern = HEADER_TEXT))]
    pub service_name: String,
    /// The percentage of new traces that are sampled.
    #[serde(default = "default_sample_percent")]
    #[schemars(range(min = 0, max = 100))]
    pub sample_percent: f64,
    /// Whether a request's traceparent header is continued, with its decision on sampling. If not,
    /// every request begins a new trace.
    #[serde(default = "yes")]
    pub trust_incoming: bool,
    /// Whether a rule is traced unless its own tracing says otherwise.
    #[serde(default = "yes")]
    pub all_rules: bool,
}

fn default_service_name() -> String {
    "rota".into()
}

const fn default_sample_percent() -> f64 {
    1.0
}

const fn yes() -> bool {
    true
}

/// The variant of OTLP that the collector takes: GRPC, usually on port 4317, or HTTP, usually on
/// port 4318.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum OtlpProtocol {
    #[default]
    Grpc,
    Http,
}

impl Tracing {
    pub(super) fn check(&self) -> Result<(), FieldError> {
        if let Err(reason) = self.collector.parse::<Address>() {
            return Err(FieldError::new("collector", reason));
        }
        if !(0.0..=100.0).contains(&self.sample_percent) {
            let reason = format!("must be from 0 to 100, not {}", self.sample_percent);
            return Err(FieldError::new("samplePercent", reason));
        }
        Ok(())
    }
}

/// Overrides the fleet's tracing for a rule. It has an effect only while the fleet has tracing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleTracing {
    /// Whether the rule's requests are traced. Defaults to the fleet's tracing.allRules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// Overrides the fleet's tracing.trustIncoming.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust_incoming: Option<bool>,
    /// The name of a span, with variables. Defaults to the method and the route's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span_name: Option<Template>,
}
