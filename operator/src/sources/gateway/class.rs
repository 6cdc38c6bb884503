//! A GatewayClass: the fleet that it names, and the features that it reports.

use crate::model::{Fleet, Model};
use crate::resources::GROUP;
use crate::resources::gateway_api::{ClassSpec, Fault, GatewayReason};

/// The features whose conformance tests Rota passes, by their names in Gateway API. They are
/// sorted, as the status requires.
pub const FEATURES: [&str; 44] = [
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructurePropagation",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
];

pub fn fleet_of<'a>(class: &ClassSpec, model: &'a Model) -> Result<&'a Fleet, Fault> {
    let invalid = |why: String| {
        GatewayReason::InvalidParameters
            .because(why)
            .at("spec.parametersRef")
    };
    let reference = class.parameters_ref.as_ref();
    let Some(reference) = reference.filter(|it| it.kind_or(("", "")) == (GROUP, "ProxyFleet"))
    else {
        return Err(invalid(format!(
            "name a fleet, with the group {GROUP} and the kind ProxyFleet"
        )));
    };
    if reference.namespace.is_some() {
        return Err(invalid("a ProxyFleet has no namespace".into()));
    }
    let fleet = model
        .fleets()
        .get(&reference.name)
        .filter(|it| !it.is_deleting);
    fleet.ok_or_else(|| invalid(format!("there is no ProxyFleet {:?}", reference.name)))
}
