use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::labels::annotation_keys;
use super::string_schema;

/// How the fleet serves the Gateways of the classes that name it. Each Gateway gets a Service like
/// the fleet's own. Its ports take idleTimeout, headerBufferPolicy and proxyProtocol from the
/// fleet's first listener that is not a forward proxy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewaySettings {
    /// Annotations of each Gateway's Service, which the Gateway cannot override. Defaults to
    /// service.annotations. Set this if those name an address or a DNS record.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 256, "additionalProperties" = string_schema(262_144)))]
    #[schemars(extend("x-kubernetes-validations" = [annotation_keys()]))]
    pub service_annotations: Option<BTreeMap<String, String>>,
}
