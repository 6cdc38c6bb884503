//! The part of a fleet's spec that can only change with a new or a resized pod.

use rota_protocol::config::Pinning;
use rota_protocol::release::fingerprint;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::resources::{FleetSpec, PodSettings, Ports};
use crate::rollout::RESIZABLE;

/// The user's settings in the pod template. The proven ones are saved in the fleet's status, so
/// every later release must be able to read this format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSettings {
    #[serde(serialize_with = "serialize_non_default")]
    pub pod: PodSettings,
    pub ports: Ports,
    /// Pairs of a listener's port and its hostPort.
    pub host_ports: Vec<(u32, u32)>,
    /// Only a privileged container can write to its cgroup.
    pub privileged: bool,
}

impl TemplateSettings {
    pub fn of(spec: &FleetSpec) -> Self {
        let ports = spec
            .listeners
            .iter()
            .filter_map(|listener| Some((listener.port.get(), listener.host_port?.get())));
        let mut host_ports: Vec<_> = ports.collect();
        host_ports.sort_unstable();
        let privileged = spec.workers.pinning == Pinning::Cgroup;
        Self {
            pod: spec.pod.clone(),
            ports: spec.ports.clone(),
            host_ports,
            privileged,
        }
    }

    /// Returns a digest that changes only with the user's settings. It does not depend on how the
    /// operator builds a pod, so upgrading the operator replaces no pod.
    pub fn digest(&self) -> String {
        let ports = [self.ports.metrics, self.ports.control, self.ports.admin];
        let mut parts = vec![
            json!(Vec::from_iter(non_default(&self.pod))),
            json!(ports),
            json!(self.host_ports),
        ];
        if self.privileged {
            parts.push(json!("privileged"));
        }
        fingerprint(json!(parts).to_string().as_bytes())
    }

    /// Returns the digest of everything that a resize cannot change.
    pub fn shape(&self) -> String {
        let mut fixed = self.clone();
        for name in RESIZABLE {
            fixed.pod.resources.requests.remove(name);
            fixed.pod.resources.limits.remove(name);
        }
        fixed.digest()
    }
}

/// Returns the settings that differ from their defaults. Leaving out the rest means that a release
/// which adds a setting replaces no pod.
fn non_default(settings: &PodSettings) -> Map<String, Value> {
    let defaults = json!(PodSettings::default());
    let mut fields = json!(settings).as_object().cloned().unwrap_or_default();
    fields.retain(|name, value| defaults[name] != *value);
    fields
}

fn serialize_non_default<S: Serializer>(
    settings: &PodSettings,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    non_default(settings).serialize(serializer)
}
