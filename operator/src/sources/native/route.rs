//! Translates a ProxyRoute to a route of the model.

use std::borrow::Cow;
use std::sync::Arc;

use rota_protocol::config::Rule;
use rota_protocol::decode::FieldError;
use serde::Deserialize;

use super::StoredRoute;
use crate::model::{Certificate, Kind, Origin, Route, RouteTls, check_route};
use crate::resources::{self, Key, RouteRule, RouteSpec};

/// A ProxyRoute's spec, in a form that the model can share. It is validated once, when it is read.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RouteSpec")]
pub struct ParsedRoute {
    fleets: Arc<[String]>,
    listeners: Arc<[String]>,
    hosts: Arc<[String]>,
    tls: Option<resources::RouteTls>,
    rules: Arc<[Rule]>,
    /// The CRD rejects most errors, but the object may have been stored under another release's
    /// CRD.
    error: Option<Box<FieldError>>,
}

impl From<RouteSpec> for ParsedRoute {
    fn from(spec: RouteSpec) -> Self {
        let mut parsed = Self::unchecked(spec);
        parsed.error = check_route(&parsed.hosts, &parsed.rules)
            .err()
            .map(Box::new);
        parsed
    }
}

impl ParsedRoute {
    fn unchecked(spec: RouteSpec) -> Self {
        Self {
            fleets: spec.fleets.into(),
            listeners: spec.listeners.into(),
            hosts: spec.hosts.into(),
            tls: spec.tls,
            rules: spec.rules.into_iter().map(config_rule).collect(),
            error: None,
        }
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
    });
    let mut route = Route {
        origin,
        name: key.to_string(),
        parents: spec.fleets.clone(),
        listeners: spec.listeners.clone(),
        hosts: spec.hosts.clone(),
        single_label_wildcards: false,
        tls,
        rules: spec.rules.clone(),
        regex_stand_ins: Box::default(),
        backend_kind: "UpstreamPool",
        status_lists_hosts: true,
        error: None,
    };
    if let Some(error) = &spec.error {
        route.invalidate(error);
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
        filters: rule.filters,
        html: rule.html,
        compression: rule.compression,
        unavailable: None,
    }
}
