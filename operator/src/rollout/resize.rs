//! Changes a pod's CPU and memory in place, through its `resize` subresource.
//!
//! The pod's settings annotation records how far that has come, so that neither a restart of the
//! operator nor a rollback finds a pod whose size it does not know:
//!
//! | Annotation | Meaning |
//! |---|---|
//! | [`RESIZING`] | The pod's spec may have either size. |
//! | that, followed by a digest | The spec has the size of those settings, and the kubelet is at work. |
//! | the digest alone | The container has that size. |

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, PodCondition, ResourceRequirements};

use super::progress::FleetProgress;
use super::{Node, Step};
use crate::resources::{Strategy, thousandths};

pub const RESIZING: &str = "resizing:";
/// The resources that Kubernetes can resize.
pub const RESIZABLE: [&str; 2] = ["cpu", "memory"];
/// The kubelet's words for a request that is above all that its node can allocate.
const NO_CAPACITY: &str = "didn't have enough capacity";
/// How long the kubelet gets, for example to find room on its node.
const TIMEOUT: Duration = Duration::from_secs(60);

/// By the digest of some pod settings: the digest of all of them but CPU and memory. Pods with the
/// same *shape* can be resized into each other.
pub type Shapes = BTreeMap<String, String>;

/// How far the kubelet is with the size in a pod's spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum KubeletResize {
    #[default]
    Done,
    /// Holds the kubelet's message, which may be empty.
    Pending(String),
    Infeasible(String),
}

impl KubeletResize {
    pub fn of(
        container: Option<&Container>,
        status: Option<&ContainerStatus>,
        conditions: &[PodCondition],
    ) -> Self {
        let types = ["PodResizePending", "PodResizeInProgress"];
        let mut conditions = conditions.iter().filter(|it| it.status == "True");
        if let Some(condition) = conditions.find(|it| types.contains(&&*it.type_)) {
            let message = condition.message.clone().unwrap_or_default();
            return match condition.reason.as_deref() {
                Some("Infeasible") => Self::Infeasible(message),
                _ => Self::Pending(message),
            };
        }
        let wanted = container.and_then(|container| container.resources.as_ref());
        if size(wanted) == size(status.and_then(|status| status.resources.as_ref())) {
            Self::Done
        } else {
            Self::Pending(String::new())
        }
    }
}

fn size(resources: Option<&ResourceRequirements>) -> Option<[[Option<i128>; 2]; 2]> {
    let lists = resources.map(|resources| [&resources.requests, &resources.limits])?;
    Some(lists.map(|list| RESIZABLE.map(|name| thousandths(list.as_ref()?.get(name)?))))
}

/// Where a pod is that differs from the goal only in CPU or memory.
#[derive(Debug, PartialEq)]
pub enum Resize {
    Due,
    Waiting,
    Finished,
    /// The pod has to be replaced, for this reason.
    Impossible(String),
    /// Even the empty node would be too small, so a new pod would not start either.
    TooLarge(String),
}

impl Resize {
    /// Returns `None` unless a resize would give the pod the goal's settings.
    pub fn of(node: &Node, progress: &FleetProgress) -> Option<Self> {
        let input = progress.input;
        let goal = &progress.goal;
        let own = &node.pod.annotations;
        let shape = node
            .pod
            .shape
            .as_ref()
            .or(input.shapes.get(&own.settings))?;
        if input.policy.strategy == Strategy::ReplacePod
            || own.settings == goal.version.settings
            || own.restart != input.pods.template.restart
            || Some(shape) != input.shapes.get(&goal.version.settings)
            || node.pod.is_stuck()
            || node.report.status().is_none()
        {
            return None;
        }
        let proven = progress.proven.as_ref();
        let has_new_image = proven.is_some_and(|proven| proven.image != goal.version.image);
        if progress.replaces_pods && (has_new_image || !node.runs(&goal.version.image)) {
            return Some(Self::Impossible("the image changes too".into()));
        }
        if let Some(refusal) = &node.refused_resize
            && refusal.attempt == goal.attempt
        {
            return Some(Self::Impossible(refusal.reason.clone()));
        }
        if own.settings.strip_prefix(RESIZING) != Some(&goal.version.settings) {
            return Some(Self::Due);
        }
        Some(match &node.pod.resize {
            KubeletResize::Done => Self::Finished,
            KubeletResize::Infeasible(message)
                if progress.on_trial && message.contains(NO_CAPACITY) =>
            {
                Self::TooLarge(message.clone())
            }
            KubeletResize::Infeasible(message) => {
                Self::Impossible(format!("the kubelet refuses: {message}"))
            }
            KubeletResize::Pending(_) if node.resizing_for < TIMEOUT => Self::Waiting,
            KubeletResize::Pending(message) => {
                let reason = format!("the kubelet has not done it within {TIMEOUT:?}: {message}");
                Self::Impossible(reason.trim_end_matches([':', ' ']).into())
            }
        })
    }

    pub fn is_possible(&self) -> bool {
        !matches!(self, Self::Impossible(_))
    }

    pub fn step(&self, progress: &FleetProgress) -> Option<Step> {
        let settings = progress.goal.version.settings.clone();
        match self {
            Self::Due => Some(Step::Resize {
                settings,
                attempt: progress.goal.attempt.clone(),
            }),
            Self::Finished => Some(Step::FinishResize { settings }),
            Self::Waiting | Self::Impossible(_) | Self::TooLarge(_) => None,
        }
    }
}
