//! Makes the routes of one Ingress on one host, from its rules.

use std::sync::Arc;

use rota_protocol::config::{self, RouteProtocol, Rule};
use rota_protocol::units::Count;

use super::{HostRules, Translator};
use crate::model::{Certificate, Route, RouteTls, unavailable_rules};
use crate::resources::Key;
use crate::sources::ingress::host::IngressRef;
use crate::sources::ingress::names::{part_key, route_name};
use crate::sources::ingress::whole_host::WholeHost;

impl Translator<'_> {
    /// Returns a route of `ingress` with `rules`, for any host and without TLS.
    fn route(&self, ingress: IngressRef, rules: Arc<[Rule]>) -> Route {
        let secret = ingress
            .spec
            .annotations
            .policies
            .as_ref()
            .and_then(|it| it.users.as_ref());
        let with_passwords = rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.basic_auth.is_some());
        Route {
            origin: ingress.origin.clone(),
            name: route_name(ingress.key),
            parents: self.parents.clone(),
            listeners: Arc::default(),
            hosts: Arc::default(),
            single_label_wildcards: true,
            protocol: RouteProtocol::Http,
            sends_proxy_protocol: false,
            tls: None,
            users: with_passwords
                .filter_map(|(index, _)| Some((index, secret?.clone())))
                .collect(),
            rules,
            gateway: None,
            regex_stand_ins: Box::default(),
            backend_kind: "UpstreamPool",
            status_lists_hosts: false,
            error: None,
        }
    }

    pub(super) fn add_routes(
        &mut self,
        ingress: IngressRef,
        whole: &WholeHost,
        own: HostRules,
        hsts: bool,
    ) {
        let host = whole.name;
        if ingress.spec.annotations.routing.is_passthrough
            && own.refusal.is_none()
            && !own.rules.is_empty()
        {
            let route = Route {
                hosts: whole.names.clone(),
                protocol: RouteProtocol::Tls,
                ..self.route(ingress, own.rules.into())
            };
            self.output
                .routes
                .insert(part_key(ingress.key, host), route);
            return;
        }
        let main = RouteTls {
            certificate: self.certificate(ingress, host),
            redirect: own.redirects_to_https,
            hsts,
            clients: whole.clients.clone(),
        };
        let paths = ingress
            .spec
            .paths_on(host)
            .filter(|path| !path.is_literal());
        let stand_ins: Box<[_]> = paths.map(|path| (path.regex(""), path.cover())).collect();
        let mut add = |part: &str, tls: RouteTls, rules: Vec<Rule>| {
            let key = part_key(ingress.key, part);
            let rules = match &own.refusal {
                Some(refusal) => {
                    self.output.refused.insert(key.clone());
                    unavailable_rules(&rules, &refusal.message)
                }
                None => rules.into(),
            };
            let has_tls = hsts || own.has_tls || tls.certificate.is_some() || tls.clients.is_some();
            let route = Route {
                hosts: whole.names.clone(),
                tls: has_tls.then_some(tls),
                regex_stand_ins: stand_ins.clone(),
                ..self.route(ingress, rules)
            };
            self.output.routes.insert(key, route);
        };
        add(host, main, own.rules);
        if !own.cleartext_rules.is_empty() {
            let tls = RouteTls {
                certificate: None,
                redirect: false,
                hsts,
                clients: None,
            };
            add(&format!("{host}:cleartext"), tls, own.cleartext_rules);
        }
    }

    pub(super) fn add_www_redirect(&mut self, ingress: IngressRef, from: &str, to: &str) {
        let redirect = config::Redirect {
            host: Some(to.to_owned()),
            status: Count::new(308),
            ..Default::default()
        };
        let rule = Rule {
            redirect: Some(redirect),
            ..Rule::default()
        };
        let certificate = self.certificate(ingress, from);
        let route = Route {
            hosts: [from.to_owned()].into(),
            tls: certificate.is_some().then_some(RouteTls {
                certificate,
                redirect: false,
                hsts: false,
                clients: None,
            }),
            ..self.route(ingress, [rule].into())
        };
        self.output
            .routes
            .insert(part_key(ingress.key, &format!("{from}:redirect")), route);
    }

    fn certificate(&self, ingress: IngressRef, host: &str) -> Option<Certificate> {
        let secret_key = |name: &str| Key::new(&ingress.key.namespace, name);
        let is_valid_for_host = |name: &str| {
            self.core
                .tls_secret(&secret_key(name))
                .is_some_and(|secret| secret.covers(host))
        };
        let name = ingress.spec.secret_for(host, is_valid_for_host)?;
        Some(Certificate {
            origin: ingress.origin.clone(),
            field: "spec.tls".into(),
            secret: secret_key(name),
        })
    }
}
