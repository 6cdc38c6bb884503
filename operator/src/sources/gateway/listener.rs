//! One listener of a Gateway or a ListenerSet, with its references resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::{
    self, ClientCertificateMode, GatewayPart, ListenerProtocol, RouteProtocol,
};
use rota_protocol::units::Count;
use serde::Deserialize;

use super::grants::{Referrer, describe_kind};
use super::names;
use super::objects::ca_kind;
use crate::model::{Certificate, ClientAuth, CoreObjects, Kind, Origin, Route, RouteTls};
use crate::resources::gateway_api::GatewayReason::{self, *};
use crate::resources::gateway_api::{
    self as api, CONFIG_MAP, ClientValidation, Fault, GROUP, Namespaces, Reference, SECRET,
    port_name,
};
use crate::resources::{CaRef, Key, NamespaceSelector};

/// How many intermediate CAs may be between a client's certificate and a trusted CA.
const MAX_INTERMEDIATES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    TlsPassthrough,
    TlsTerminate,
    Tcp,
}

impl Protocol {
    fn of(spec: &api::Listener) -> Result<Self, Fault> {
        match (
            spec.protocol.as_str(),
            spec.tls.mode.as_deref().unwrap_or("Terminate"),
        ) {
            ("HTTP", _) => Ok(Self::Http),
            ("TCP", _) => Ok(Self::Tcp),
            ("HTTPS", "Terminate") => Ok(Self::Https),
            ("TLS", "Terminate") => Ok(Self::TlsTerminate),
            ("TLS", "Passthrough") => Ok(Self::TlsPassthrough),
            (protocol @ ("HTTPS" | "TLS"), mode) => {
                Err(UnsupportedValue.because(format!("tls.mode: {protocol} cannot have {mode:?}")))
            }
            (other, _) => Err(UnsupportedProtocol.because(format!(
                "protocol: Rota serves HTTP, HTTPS, TLS and TCP, not {other:?}"
            ))),
        }
    }

    /// Listeners can share a port if this is the same.
    pub fn of_port(self) -> ListenerProtocol {
        match self {
            Self::Http => ListenerProtocol::Http,
            Self::Tcp => ListenerProtocol::Tcp,
            Self::Https | Self::TlsPassthrough | Self::TlsTerminate => ListenerProtocol::Https,
        }
    }

    fn route_kinds(self) -> &'static [Kind] {
        match self {
            Self::Http | Self::Https => &[Kind::HTTPRoute, Kind::GRPCRoute],
            Self::TlsPassthrough | Self::TlsTerminate => &[Kind::TLSRoute],
            Self::Tcp => &[Kind::TCPRoute],
        }
    }

    fn has_certificate(self) -> bool {
        matches!(self, Self::Https | Self::TlsTerminate)
    }
}

pub fn protocol_of(route: Kind) -> RouteProtocol {
    match route {
        Kind::TLSRoute => RouteProtocol::Tls,
        Kind::TCPRoute => RouteProtocol::Tcp,
        _ => RouteProtocol::Http,
    }
}

/// The hostnames of the listeners that are served on one port of a Gateway.
#[derive(Clone, Default)]
pub struct Hostnames(pub Arc<BTreeSet<String>>);

/// They follow from the listeners themselves. To compare them again for each listener would take
/// quadratic time.
impl PartialEq for Hostnames {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(PartialEq)]
pub struct Listener {
    pub name: String,
    pub port: u16,
    pub hostname: Option<String>,
    /// `None` if Rota does not serve it.
    pub protocol: Option<Protocol>,
    /// The kinds of routes that may attach.
    pub kinds: Vec<Kind>,
    pub namespaces: Namespaces,
    /// Why the listener is not accepted.
    pub rejection: Option<Fault>,
    pub unresolved: Vec<Fault>,
    /// The Secrets that exist and may be used. The fleet has a last good certificate for one that
    /// has turned bad.
    certificates: Vec<Key>,
    has_good_certificate: bool,
    clients: Option<Arc<ClientAuth>>,
    pub hostnames_on_port: Hostnames,
}

impl Listener {
    pub fn new(spec: &api::Listener, referrer: Referrer, core: &CoreObjects) -> Self {
        let protocol = Protocol::of(spec);
        let mut listener = Self {
            name: spec.name.clone(),
            port: spec.port,
            hostname: spec
                .hostname
                .clone()
                .filter(|_| protocol != Ok(Protocol::Tcp)),
            protocol: protocol.clone().ok(),
            kinds: Vec::new(),
            namespaces: spec.allowed_routes.namespaces.clone(),
            rejection: protocol.err(),
            unresolved: Vec::new(),
            certificates: Vec::new(),
            has_good_certificate: false,
            clients: None,
            hostnames_on_port: Hostnames::default(),
        };
        if let Some(Err(why)) = listener.hostname.as_deref().map(config::check_host) {
            listener.rejection = Some(UnsupportedValue.because(why).at("hostname"));
        }
        listener
            .unresolved
            .extend(unknown_options("tls.options", &spec.tls.options));
        if let Some(protocol) = listener.protocol {
            if protocol.has_certificate() {
                listener.resolve_certificates(&spec.tls.certificate_refs, referrer, core);
            }
            listener.resolve_kinds(&spec.allowed_routes.kinds, protocol.route_kinds());
        }
        listener
    }

    fn resolve_kinds(&mut self, wanted: &[api::RouteKind], possible: &[Kind]) {
        if wanted.is_empty() {
            self.kinds = possible.into();
        }
        for (index, api::RouteKind { group, kind }) in wanted.iter().enumerate() {
            let is_in_api = group.as_deref().is_none_or(|group| group == GROUP);
            match possible.iter().find(|it| is_in_api && it.name() == *kind) {
                Some(kind) if self.kinds.contains(kind) => {}
                Some(kind) => self.kinds.push(*kind),
                None => self.unresolved.push(InvalidRouteKinds.because(format!(
                    "allowedRoutes.kinds[{index}]: the protocol takes only {possible:?}, not {kind}"
                ))),
            }
        }
    }

    fn resolve_certificates(
        &mut self,
        references: &[Reference],
        referrer: Referrer,
        core: &CoreObjects,
    ) {
        if references.is_empty() {
            self.unresolved
                .push(InvalidCertificateRef.because("tls.certificateRefs: name a Secret"));
        }
        for (index, reference) in references.iter().enumerate() {
            let found = find_secret(reference, referrer, core, InvalidCertificateRef);
            let checked = found.and_then(|(key, fault)| {
                self.certificates.push(key);
                fault.map_or(Ok(()), Err)
            });
            match checked {
                Ok(()) => self.has_good_certificate = true,
                Err(fault) => self
                    .unresolved
                    .push(fault.at(format_args!("tls.certificateRefs[{index}]"))),
            }
        }
    }

    /// Makes an HTTPS listener ask for client certificates. `gateway` is the object that names the
    /// CAs.
    pub fn validate_clients(
        &mut self,
        validation: &ClientValidation,
        gateway: Referrer,
        core: &CoreObjects,
    ) {
        if self.protocol != Some(Protocol::Https) {
            return;
        }
        let mut cas = Vec::new();
        for reference in &validation.ca_certificate_refs {
            let found = find_ca(reference, gateway, core, InvalidCACertificateKind);
            match found {
                Ok(ca) => cas.push(ca),
                Err(fault) => self.unresolved.push(fault.at("the Gateway's tls.frontend")),
            }
        }
        if cas.is_empty() {
            let fault =
                NoValidCACertificate.because("none of the CAs for client certificates can be used");
            self.rejection.get_or_insert(fault);
        }
        let settings = config::ClientCertificates {
            ca: String::new(),
            crl: None,
            mode: if validation.is_insecure() {
                ClientCertificateMode::Unverified
            } else {
                ClientCertificateMode::Required
            },
            max_intermediates: Count::new(MAX_INTERMEDIATES),
            subject_regex: None,
            pass_certificate: false,
            error_page: None,
        };
        self.clients = Some(Arc::new(ClientAuth { cas, settings }));
    }

    /// Whether the listener's routes are in the fleet's config.
    pub fn is_served(&self) -> bool {
        let needs_certificate = self.protocol.is_some_and(Protocol::has_certificate);
        self.rejection.is_none() && !(needs_certificate && self.certificates.is_empty())
    }

    /// Returns why the listener does not work, whatever the state of the pods.
    pub fn fault(&self) -> Option<Fault> {
        let needs_certificate = self.protocol.is_some_and(Protocol::has_certificate);
        let lacks_certificate = (needs_certificate && !self.has_good_certificate).then(|| {
            Invalid.because(
                "no certificate can be used; a Secret that has turned bad keeps its last good one",
            )
        });
        self.rejection.clone().or(lacks_certificate)
    }

    /// Returns the routes of the model that stand for the listener: one for each certificate.
    /// Without a certificate it still has one, which keeps its host from a broader listener's
    /// routes.
    pub fn to_routes(&self, origin: &Arc<Origin>, gateway: &Key, fleet: &str) -> Vec<(Key, Route)> {
        let Some(protocol) = self.protocol.filter(|_| self.rejection.is_none()) else {
            return Vec::new();
        };
        let tls = |secret: &Key| RouteTls {
            certificate: Some(Certificate {
                origin: origin.clone(),
                field: "tls.certificateRefs".into(),
                secret: secret.clone(),
            }),
            clients: self.clients.clone(),
            ..RouteTls::default()
        };
        let mut all = Vec::from_iter(self.certificates.iter().map(|secret| Some(tls(secret))));
        if all.is_empty() {
            all.push(protocol.has_certificate().then(RouteTls::default));
        }
        let route = |tls| Route {
            listeners: [port_name(gateway, self.port)].into(),
            hosts: self.hostname.as_slice().into(),
            protocol: protocol_of(protocol.route_kinds()[0]),
            tls,
            ..Route::of_gateway(
                origin,
                names::route_name(origin),
                fleet,
                GatewayPart::Listener,
            )
        };
        self.route_keys(origin)
            .zip(all.into_iter().map(route))
            .collect()
    }

    pub fn route_keys(&self, origin: &Origin) -> impl Iterator<Item = Key> {
        let indexes = 0..self.certificates.len().max(1);
        indexes.map(move |index| names::part_key(origin, format_args!("{} {index:02}", self.name)))
    }
}

/// Options are specific to each implementation, and Rota has none.
pub fn unknown_options(field: &str, options: &BTreeMap<String, String>) -> Option<Fault> {
    let name = options.keys().next()?;
    Some(UnsupportedValue.because(format!("{field}: Rota has no option {name:?}")))
}

/// Whether the objects of `namespace` may attach to a parent in the namespace `own`. `default` is
/// the value of `from` if that is unset.
pub fn allows(
    rule: &Namespaces,
    default: &str,
    own: &str,
    namespace: &str,
    core: &CoreObjects,
) -> bool {
    match rule.from.as_deref().unwrap_or(default) {
        "All" => true,
        "Same" => own == namespace,
        "Selector" => {
            let selector = NamespaceSelector::deserialize(&rule.selector).ok();
            let labels = core.namespaces.get(&Key::global(namespace));
            selector
                .zip(labels)
                .is_some_and(|(selector, labels)| selector.matches(&labels.0))
        }
        _ => false,
    }
}

/// Returns the key of a Secret that exists, and what is wrong with its certificate. `reason` is
/// that of any fault but a missing grant.
pub fn find_secret(
    reference: &Reference,
    referrer: Referrer,
    core: &CoreObjects,
    reason: GatewayReason,
) -> Result<(Key, Option<Fault>), Fault> {
    let key = referrer.resolve(reference, SECRET)?;
    if reference.kind_or(SECRET) != SECRET {
        let kind = describe_kind(reference, SECRET);
        return Err(reason.because(format!("a certificate has to be in a Secret, not a {kind}")));
    }
    let Some(secret) = core.tls_secret(&key) else {
        return Err(reason.because(format!("there is no Secret {key}")));
    };
    let fault = secret.0.as_ref().err();
    let fault = fault.map(|why| reason.because(format!("the Secret {key} is bad: {why}")));
    Ok((key, fault))
}

/// Returns a reference to CAs that can be used, with its namespace.
pub fn find_ca(
    reference: &Reference,
    referrer: Referrer,
    core: &CoreObjects,
    if_wrong_kind: GatewayReason,
) -> Result<(String, CaRef), Fault> {
    let Some(kind) = ca_kind(reference) else {
        let kind = describe_kind(reference, CONFIG_MAP);
        return Err(if_wrong_kind.because(format!(
            "CAs have to be in a ConfigMap or a Secret, not a {kind}"
        )));
    };
    let key = referrer.resolve(reference, CONFIG_MAP)?;
    let ca = CaRef::new(kind, &key.name);
    core.ca(&key.namespace, &ca)
        .map_err(|error| InvalidCACertificateRef.because(error.into_message()))?;
    Ok((key.namespace, ca))
}
