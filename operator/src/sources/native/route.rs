//! Translates a ProxyRoute to a route of the model.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use rota_protocol::config::{self, BasicAuth, Match, RouteProtocol, Rule};
use rota_protocol::decode::FieldError;
use serde::Deserialize;

use super::StoredRoute;
use crate::model::{
    Certificate, ClientAuth, DataSource, Kind, Origin, Route, RouteTls, check_route,
    unavailable_rule,
};
use crate::resources::{
    self, CaKind, Key, RouteClientCertificates, RouteRule, RouteSpec, UsersRef,
};

/// A ProxyRoute's spec, in a form that the model can share. It is validated once, when it is read.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RouteSpec")]
pub struct ParsedRoute {
    fleets: Arc<[String]>,
    listeners: Arc<[String]>,
    hosts: Arc<[String]>,
    protocol: RouteProtocol,
    sends_proxy_protocol: bool,
    tls: Option<Box<resources::RouteTls>>,
    rules: Arc<[Rule]>,
    users: BTreeMap<usize, UsersRef>,
    /// The CRD rejects most errors, but the object may have been stored under another release's
    /// CRD.
    error: Option<Box<FieldError>>,
}

impl From<RouteSpec> for ParsedRoute {
    fn from(spec: RouteSpec) -> Self {
        let mut parsed = Self::unchecked(spec);
        parsed.error = parsed.check().err().map(Box::new);
        parsed
    }
}

impl ParsedRoute {
    fn unchecked(spec: RouteSpec) -> Self {
        let rules = spec.rules.iter().enumerate();
        let users =
            rules.filter_map(|(index, rule)| Some((index, rule.basic_auth.clone()?.secret_ref)));
        Self {
            users: users.collect(),
            protocol: spec.protocol,
            sends_proxy_protocol: spec.send_proxy_protocol,
            fleets: spec.fleets.into(),
            listeners: spec.listeners.into(),
            hosts: spec.hosts.into(),
            tls: spec.tls.map(Box::new),
            rules: spec.rules.into_iter().map(config_rule).collect(),
            error: None,
        }
    }

    fn check(&self) -> Result<(), FieldError> {
        check_route(&self.hosts, &self.rules)?;
        if let Some(clients) = self.client_certificates() {
            let checked = client_settings(clients).check_settings();
            checked.map_err(|error| error.within("spec.tls.clientCertificates"))?;
        }
        if self.protocol == RouteProtocol::Http && !self.sends_proxy_protocol {
            return Ok(());
        }
        let route = config::Route {
            listeners: self.listeners.to_vec(),
            hosts: self.hosts.to_vec(),
            protocol: self.protocol,
            send_proxy_protocol: self.sends_proxy_protocol,
            tls: self.tls.as_ref().map(|_| config::RouteTls {
                client_certificates: self
                    .client_certificates()
                    .map(|it| client_settings(it).into()),
                ..config::RouteTls::default()
            }),
            rules: self.rules.to_vec(),
            ..config::Route::default()
        };
        route.check_protocol().map_err(|error| error.within("spec"))
    }

    fn client_certificates(&self) -> Option<&RouteClientCertificates> {
        self.tls.as_ref()?.client_certificates.as_ref()
    }

    /// Returns the object's spec. Of a malformed one it keeps the hosts, matches and certificate if
    /// they can be read, so that its requests get 503 and do not reach another route.
    fn of(object: &StoredRoute) -> Cow<'_, Self> {
        match &object.spec {
            Ok(parsed) => Cow::Borrowed(parsed),
            Err(malformed) => {
                let readable = RouteSpec::outline(&malformed.spec).map(Self::unchecked);
                Cow::Owned(Self {
                    error: Some(Box::new(malformed.error.clone())),
                    ..readable.unwrap_or_default()
                })
            }
        }
    }

    fn secret(&self, namespace: &str) -> Option<Key> {
        let secret = self.tls.as_ref()?.secret_ref.as_ref()?;
        Some(Key::new(namespace, &secret.name))
    }
}

/// Returns the Secret with the route's certificate.
pub fn secret(key: &Key, object: &StoredRoute) -> Option<Key> {
    ParsedRoute::of(object).secret(&key.namespace)
}

/// Returns the objects that the route takes users and CAs from.
pub fn data_sources(key: &Key, object: &StoredRoute) -> Vec<DataSource> {
    let spec = ParsedRoute::of(object);
    let users = spec
        .users
        .values()
        .map(|secret| (CaKind::Secret, &secret.name));
    let ca = spec
        .client_certificates()
        .map(|it| (it.ca_ref.kind, &it.ca_ref.name));
    users
        .chain(ca)
        .map(|(kind, name)| (kind, Key::new(&key.namespace, name)))
        .collect()
}

fn client_settings(clients: &RouteClientCertificates) -> config::ClientCertificates {
    config::ClientCertificates {
        ca: String::new(),
        crl: None,
        mode: clients.mode,
        max_intermediates: clients.max_intermediates,
        subject_regex: clients.subject_regex.clone(),
        pass_certificate: clients.pass_certificate,
        error_page: clients.error_page.clone(),
    }
}

pub fn translate(key: &Key, object: &StoredRoute) -> Route {
    let origin = Origin::new(Kind::ProxyRoute, key, object);
    let spec = ParsedRoute::of(object);
    let certificate = spec.secret(&key.namespace).map(|secret| Certificate {
        origin: origin.clone(),
        field: "spec.tls.secretRef.name".into(),
        secret,
    });
    let tls = spec.tls.as_ref().map(|tls| RouteTls {
        certificate,
        redirect: tls.redirect,
        hsts: tls.hsts,
        clients: tls.client_certificates.as_ref().map(|clients| {
            Arc::new(ClientAuth {
                cas: vec![(key.namespace.clone(), clients.ca_ref.clone())],
                settings: client_settings(clients),
            })
        }),
    });
    let mut route = Route {
        origin,
        name: key.to_string(),
        parents: spec.fleets.clone(),
        listeners: spec.listeners.clone(),
        hosts: spec.hosts.clone(),
        single_label_wildcards: false,
        protocol: spec.protocol,
        sends_proxy_protocol: spec.sends_proxy_protocol,
        tls,
        gateway: None,
        rules: spec.rules.clone(),
        users: spec.users.clone(),
        regex_stand_ins: Box::default(),
        backend_kind: "UpstreamPool",
        status_lists_hosts: true,
        error: None,
    };
    if let Some(error) = &spec.error {
        route.invalidate(error);
        if route.protocol != RouteProtocol::Http {
            // Even an invalid route has the one shape that its protocol allows.
            route.tls = None;
            route.rules = [unavailable_rule(Match::default(), &error.to_string())].into();
        }
    }
    route
}

fn config_rule(rule: RouteRule) -> Rule {
    Rule {
        r#match: rule.r#match,
        pools: rule.pools,
        redirect: rule.redirect,
        respond: rule.respond,
        rewrite: rule.rewrite,
        request_headers: rule.request_headers,
        response_headers: rule.response_headers,
        max_body_size: rule.max_body_size,
        buffer_request_body: rule.buffer_request_body,
        proxy_headers: rule.proxy_headers,
        skip_access_log: rule.skip_access_log,
        allow_clients: rule.allow_clients,
        basic_auth: rule.basic_auth.map(|auth| {
            Box::new(BasicAuth {
                realm: auth.realm,
                users: BTreeMap::new(),
            })
        }),
        deny_clients: rule.deny_clients,
        satisfy: rule.satisfy,
        external_auth: rule.external_auth,
        limits: rule.limits,
        timeouts: rule.timeouts,
        cors: rule.cors,
        affinity: rule.affinity,
        header_rules: rule.header_rules,
        response_rewrite: rule.response_rewrite,
        error_pages: rule.error_pages,
        tracing: rule.tracing,
        mirrors: rule.mirrors,
        filters: rule.filters,
        html: rule.html,
        compression: rule.compression,
        unresolved: None,
        unavailable: None,
        source_index: None,
    }
}
