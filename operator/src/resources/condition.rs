//! Conditions, and the problems that they report.

use std::fmt::Debug;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use rota_protocol::decode::FieldError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const AVAILABLE: &str = "Available";

const MAX_MESSAGE: usize = 4096;

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The type of the condition, such as Ready.
    #[schemars(length(max = 316))]
    pub r#type: String,
    /// Whether the condition is true.
    pub status: ConditionStatus,
    /// The reason for the status, as one CamelCase word.
    #[schemars(length(max = 1024))]
    pub reason: String,
    /// An explanation of the status, and of what to do about it.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// The generation of the spec that the condition describes.
    pub observed_generation: i64,
    /// When the status last changed.
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

/// The `reason` of a condition. The name of each variant is exactly what users see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    // Any kind
    Accepted,
    Invalid,
    CertificateNotFound,
    CertificateInvalid,
    CertificateMismatch,
    CertificateExpired,
    // ProxyRoute
    FleetNotFound,
    FleetNotConfigured,
    ListenerNotFound,
    ListenerIsForwardProxy,
    ListenerNotAllowed,
    NoHttpsListener,
    HostTaken,
    NamespaceNotAllowed,
    PoolNotFound,
    PoolInvalid,
    PoolUnusable,
    UsersNotFound,
    UsersInvalid,
    NamespaceTooLarge,
    // Ingress
    NotServed,
    UnsupportedAnnotation,
    InvalidAnnotation,
    CanaryUnused,
    PathUnused,
    // UpstreamPool
    ServiceNotFound,
    PortNotFound,
    NoEndpoints,
    AddressRefused,
    CaNotFound,
    CaInvalid,
    ChecksPass,
    ChecksFail,
    Resolved,
    NoAddress,
    AsWritten,
    RaisedToWorkers,
    Capped,
    Unreachable,
    // ProxyFleet
    RolledOut,
    Serving,
    Progressing,
    OlderRelease,
    Paused,
    RollingBack,
    RolledBack,
    RolloutFailed,
    Inconclusive,
    Configuring,
    NodesUnavailable,
    PodUnreachable,
    NoNodes,
    PolicyNotFound,
    PolicyInvalid,
    ApplyFailed,
    Retrying,
    PodsRefused,
    PodFailing,
    ConfigRefused,
    StagingFailed,
    ProgressDeadlineExceeded,
    Saved,
    TooLarge,
    Pinned,
    NotPinned,
    Loaded,
}

impl Reason {
    /// Whether the object waits for another, which may simply not exist or be ready yet.
    fn is_waiting(self) -> bool {
        matches!(
            self,
            Self::CertificateNotFound
                | Self::CaNotFound
                | Self::UsersNotFound
                | Self::FleetNotFound
                | Self::PoolNotFound
                | Self::PoolUnusable
                | Self::ServiceNotFound
                | Self::NoEndpoints
        )
    }
}

/// Something that keeps an object from working as written.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    pub fn invalid(error: &FieldError) -> Self {
        Self::new(Reason::Invalid, error.to_string())
    }

    /// Joins the messages of all `problems`, under the reason of the first.
    pub fn combine(problems: &[Self]) -> Option<Self> {
        let messages: Vec<_> = problems
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        Some(Self::new(problems.first()?.reason, messages.join("; ")))
    }
}

/// The generation and the time that new conditions are stamped with.
#[derive(Clone, Copy)]
pub struct Observation {
    pub generation: i64,
    pub now: Timestamp,
}

impl Observation {
    /// Builds a condition. It keeps the transition time of the same condition in `before`, unless
    /// the status has changed.
    pub fn condition(
        self,
        before: &[Condition],
        name: &str,
        is_true: bool,
        reason: impl Debug,
        message: &str,
    ) -> Condition {
        let unchanged = before
            .iter()
            .find(|condition| condition.r#type == name && condition.is_true() == is_true);
        Condition {
            r#type: name.to_owned(),
            status: if is_true {
                ConditionStatus::True
            } else {
                ConditionStatus::False
            },
            reason: format!("{reason:?}"),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].to_owned(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(Time(self.now), |same| same.last_transition_time.clone()),
        }
    }

    /// Builds the Ready condition, which is true if there are no problems.
    pub fn ready(self, before: &[Condition], problems: &[Problem]) -> Condition {
        match Problem::combine(problems) {
            Some(Problem { reason, message }) => {
                self.condition(before, READY, false, reason, &message)
            }
            None => self.condition(before, READY, true, Reason::Accepted, ""),
        }
    }

    /// Builds the Ready condition. If every problem is one that usually passes by itself, this adds
    /// Reconciling, so that a GitOps tool shows the object as progressing and not as broken.
    pub fn ready_or_reconciling(
        self,
        before: &[Condition],
        problems: &[Problem],
    ) -> Vec<Condition> {
        let mut conditions = vec![self.ready(before, problems)];
        if let Some(Problem { reason, message }) = Problem::combine(problems)
            && problems.iter().all(|problem| problem.reason.is_waiting())
        {
            conditions.push(self.condition(before, RECONCILING, true, reason, &message));
        }
        conditions
    }

    /// Observes `generation` at the current time, rounded down to the whole seconds that the API
    /// server stores.
    pub fn now(generation: i64) -> Self {
        let now = Timestamp::now();
        Self {
            generation,
            now: Timestamp::from_second(now.as_second()).unwrap_or(now),
        }
    }
}
