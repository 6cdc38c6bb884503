//! A node of the cluster, and whether a fleet's pods can be scheduled on it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, Taint};

use crate::resources::{PodSettings, Toleration};
use crate::rollout::KubeletStatus;

#[derive(PartialEq)]
pub struct ClusterNode {
    pub kubelet: KubeletStatus,
    labels: BTreeMap<String, String>,
    /// Only the taints that keep a DaemonSet's pod off the node.
    taints: Vec<Taint>,
}

impl From<Node> for ClusterNode {
    fn from(mut node: Node) -> Self {
        let spec = node.spec.take().unwrap_or_default();
        let mut taints = spec.taints.unwrap_or_default();
        // The taints that Kubernetes sets are for temporary conditions, and a DaemonSet tolerates
        // most of them automatically.
        taints.retain(|taint| {
            taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/")
        });
        Self {
            labels: node.metadata.labels.take().unwrap_or_default(),
            taints,
            kubelet: node.into(),
        }
    }
}

impl ClusterNode {
    /// Returns whether the node is Ready, and a DaemonSet would create such a pod on it.
    pub fn fits(&self, name: &str, pod: &PodSettings) -> bool {
        let has_label = |(name, value)| self.labels.get(name) == Some(value);
        let is_tolerated = |taint| {
            let mut tolerations = pod.tolerations.iter();
            tolerations.any(|toleration| tolerates(toleration, taint))
        };
        !self.kubelet.is_down
            && pod.node_selector.iter().all(has_label)
            && self.taints.iter().all(is_tolerated)
            && required_terms(pod).is_none_or(|terms| terms.iter().any(|it| self.matches(name, it)))
    }

    /// A term without requirements matches no node.
    fn matches(&self, name: &str, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.iter().flatten();
        let labels = labels.map(|it| holds(it, self.labels.get(&it.key).map(String::as_str)));
        let fields = term.match_fields.iter().flatten();
        let mut results = labels
            .chain(fields.map(|it| holds(it, Some(name))))
            .peekable();
        results.peek().is_some() && results.all(|holds| holds)
    }
}

fn required_terms(pod: &PodSettings) -> Option<&[NodeSelectorTerm]> {
    let affinity = pod.affinity.as_ref()?.0.node_affinity.as_ref()?;
    let required = &affinity.required_during_scheduling_ignored_during_execution;
    Some(&required.as_ref()?.node_selector_terms)
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|listed| Some(&**listed) == value);
    let number = |text: &str| text.parse::<i64>().ok();
    let numbers = value
        .and_then(number)
        .zip(values.first().and_then(|it| number(it)));
    match &*requirement.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let key = or_empty(&toleration.key);
    let effect = or_empty(&toleration.effect);
    let matches_value = or_empty(&toleration.operator) == "Exists"
        || or_empty(&toleration.value) == or_empty(&taint.value);
    (key.is_empty() || key == taint.key)
        && (effect.is_empty() || effect == taint.effect)
        && matches_value
}

fn or_empty(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn fits(taint: &Value, ready: &str, pod: Value) -> bool {
        let node = json!({
            "metadata": {"labels": {"role": "edge", "cpus": "8"}},
            "spec": {"taints": [taint]},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        });
        ClusterNode::from(from_value::<Node>(node).unwrap()).fits("a", &from_value(pod).unwrap())
    }

    #[test]
    fn a_node_must_be_ready_and_have_every_label() {
        for (key, effect) in [
            ("node.kubernetes.io/unschedulable", "NoSchedule"),
            ("spot", "PreferNoSchedule"),
        ] {
            let harmless = json!({"key": key, "effect": effect});
            assert!(fits(
                &harmless,
                "True",
                json!({"nodeSelector": {"role": "edge"}})
            ));
            assert!(!fits(
                &harmless,
                "True",
                json!({"nodeSelector": {"role": "egde"}})
            ));
            assert!(!fits(
                &harmless,
                "True",
                json!({"nodeSelector": {"role": "edge", "zone": ""}})
            ));
            assert!(!fits(&harmless, "Unknown", json!({})));
        }
    }

    #[test]
    fn a_node_must_match_one_term_of_a_required_affinity() {
        let harmless = json!({"key": "spot", "effect": "PreferNoSchedule"});
        let label = |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let name = json!({"key": "metadata.name", "operator": "In", "values": ["a"]});
        for (terms, expected) in [
            (json!([label("role", "In", "edge")]), true),
            (json!([label("role", "In", "egde")]), false),
            (
                json!([label("role", "NotIn", "edge"), label("cpus", "Gt", "4")]),
                true,
            ),
            (
                json!([label("cpus", "Lt", "4"), label("zone", "Exists", ""), {}]),
                false,
            ),
            (json!([label("zone", "DoesNotExist", "")]), true),
            (json!([{"matchFields": [name]}]), true),
        ] {
            let required = json!({"nodeSelectorTerms": terms});
            let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": required});
            let pod = json!({"affinity": {"nodeAffinity": affinity}});
            assert_eq!(fits(&harmless, "True", pod), expected, "{terms}");
        }
    }

    #[test]
    fn a_taint_must_be_tolerated_in_its_key_value_and_effect() {
        let taint = json!({"key": "team", "value": "a", "effect": "NoSchedule"});
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (
                json!({"key": "team", "operator": "Exists", "effect": "NoSchedule"}),
                true,
            ),
            (json!({"key": "team", "value": "a"}), true),
            (json!({"key": "team"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
            (
                json!({"key": "team", "value": "a", "effect": "NoExecute"}),
                false,
            ),
        ] {
            assert_eq!(
                fits(&taint, "True", json!({"tolerations": [toleration]})),
                expected,
                "{toleration}"
            );
        }
        assert!(!fits(&taint, "True", json!({})));
    }
}
