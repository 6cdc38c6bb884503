//! The reasons in the conditions of Gateway API's objects. Each variant's name is what users see.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayReason {
    // What is fine
    Accepted,
    Programmed,
    ResolvedRefs,
    NoConflicts,
    // Any kind
    Invalid,
    Pending,
    InvalidKind,
    RefNotPermitted,
    UnsupportedValue,
    UnsupportedProtocol,
    // GatewayClass, Gateway and ListenerSet
    InvalidParameters,
    UnsupportedAddress,
    AddressNotAssigned,
    AddressNotUsable,
    NoResources,
    ListenersNotValid,
    ListenersNotResolved,
    InvalidClientCertificateRef,
    ConfigurationChanged,
    NotAllowed,
    ParentNotAccepted,
    // A listener
    HostnameConflict,
    ProtocolConflict,
    PortUnavailable,
    InvalidRouteKinds,
    InvalidCertificateRef,
    InvalidCACertificateRef,
    InvalidCACertificateKind,
    NoValidCACertificate,
    OverlappingHostnames,
    // A route
    NoMatchingParent,
    NotAllowedByListeners,
    NoMatchingListenerHostname,
    IncompatibleFilters,
    BackendNotFound,
    // BackendTLSPolicy
    Conflicted,
    TargetNotFound,
    // Rota's own
    NamespaceNotAllowed,
    NamespaceTooLarge,
    PolicyNotFound,
    BackendUnusable,
}

/// Why a condition is not as it should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub reason: GatewayReason,
    pub message: String,
}

impl GatewayReason {
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault {
            reason: self,
            message: message.into(),
        }
    }
}

impl Fault {
    /// Puts the path of a field before the message.
    pub fn at(self, field: impl std::fmt::Display) -> Self {
        self.reason.because(format!("{field}: {}", self.message))
    }
}
