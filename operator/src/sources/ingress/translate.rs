//! Translates the Ingresses of one fleet to routes: one for each Ingress and host, and a second one
//! for the rules that are never redirected to HTTPS.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::Rule;

use super::Ingress;
use super::backends::Backends;
use super::host::{Host, IngressRef};
use super::matching::{self, Matched};
use super::names::{part_key, route_name};
use super::rules::{self, Action};
use super::spec::wildcard_over;
use crate::model::{
    Backend, Certificate, CoreObjects, Kind, Model, Origin, Route, RouteTls, unavailable_rules,
};
use crate::resources::{Key, Problem, Reason};

/// A CA has to reach these paths in cleartext.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge";
/// Each problem of an Ingress becomes an Event.
const MAX_PROBLEMS_PER_REASON: usize = 8;

#[derive(Default)]
pub struct Translation {
    pub entries: BTreeMap<Key, Entry>,
    /// These have not been validated yet.
    pub routes: BTreeMap<Key, Route>,
    /// The routes that only respond with 503, and so need no validation.
    pub refused: BTreeSet<Key>,
    pub backends: BTreeMap<Key, Backend>,
}

impl Translation {
    pub fn extend(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.routes.extend(other.routes);
        self.refused.extend(other.refused);
        self.backends.extend(other.backends);
    }
}

/// What is known of an Ingress of one of Rota's classes, or of one that has just left them.
#[derive(PartialEq)]
pub struct Entry {
    pub source: Arc<Ingress>,
    /// `None` from when the Ingress leaves Rota's classes until its addresses are removed, or for as
    /// long as its class is missing.
    pub fleet: Option<String>,
    /// The keys of its routes and backends in the model, sorted.
    pub routes: Vec<Key>,
    pub backends: Vec<Key>,
    /// The problems that parsing and translation found.
    pub problems: Vec<Problem>,
    /// A canary that was merged into another Ingress is served without routes of its own.
    pub is_merged_canary: bool,
    /// How Rota deliberately serves it differently from ingress-nginx.
    pub differences: Vec<String>,
}

impl Entry {
    pub fn without_fleet(source: &Arc<Ingress>) -> Self {
        Self {
            source: source.clone(),
            fleet: None,
            routes: Vec::new(),
            backends: Vec::new(),
            problems: Vec::new(),
            is_merged_canary: false,
            differences: Vec::new(),
        }
    }

    fn add_problem(&mut self, problem: Problem) {
        let same_reason = self
            .problems
            .iter()
            .filter(|other| other.reason == problem.reason);
        if same_reason.count() < MAX_PROBLEMS_PER_REASON && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

/// The namespace that a host belongs to, or `None` if namespaces share the host.
type Scope<'a> = Option<&'a str>;

struct Translator<'a> {
    core: &'a CoreObjects,
    parents: Arc<[String]>,
    /// The hosts of the Ingresses that have a `tls` section. Each is listed under its namespace,
    /// and also under `None` if it is shared.
    tls_hosts: BTreeSet<(Scope<'a>, &'a str)>,
    backends: Backends<'a>,
    output: Translation,
}

/// The rules of one Ingress on one host.
#[derive(Default)]
struct HostRules {
    has_tls: bool,
    redirects_to_https: bool,
    /// Why the Ingress is not served on the host.
    refusal: Option<Problem>,
    rules: Vec<Rule>,
    /// The rules that are exempt from the redirect to HTTPS.
    cleartext_rules: Vec<Rule>,
}

impl HostRules {
    fn add(&mut self, rules: Vec<Rule>, allows_cleartext: bool) {
        if allows_cleartext && self.redirects_to_https {
            self.cleartext_rules.extend(rules);
        } else {
            self.rules.extend(rules);
        }
    }
}

/// `objects` must include every Ingress that shares a namespace or a host with one of them.
pub fn translate(
    model: &Model,
    core: &CoreObjects,
    fleet: &str,
    objects: &[(&Key, &Arc<Ingress>)],
) -> Translation {
    let origins: Vec<_> = objects
        .iter()
        .map(|(key, source)| Origin::new(Kind::Ingress, key, source))
        .collect();
    let mut output = Translation::default();
    let mut ingresses = Vec::new();
    for (&(key, source), origin) in objects.iter().zip(&origins) {
        let Ok(spec) = &source.spec else { continue };
        ingresses.push(IngressRef { key, origin, spec });
        let entry = Entry {
            fleet: Some(fleet.to_owned()),
            problems: spec.annotations.problems.clone(),
            differences: spec.differences(),
            ..Entry::without_fleet(source)
        };
        output.entries.insert(key.clone(), entry);
    }
    // Of two Ingresses from the same second, ingress-nginx treats the later name as the older.
    ingresses.sort_by_cached_key(|ingress| {
        (ingress.origin.age_order(), Reverse(ingress.key.to_string()))
    });

    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    let mut tls_hosts = BTreeSet::new();
    for &ingress in &ingresses {
        let namespace = ingress.key.namespace.as_str();
        for host in ingress.spec.served_hosts() {
            let scope = (!model.shares_host(core, fleet, namespace, host)).then_some(namespace);
            hosts.entry((host, scope)).or_default().push(ingress);
            if !ingress.spec.tls.is_empty() && !host.is_empty() && !ingress.is_canary() {
                tls_hosts.extend([(Some(namespace), host), (scope, host)]);
            }
        }
    }
    let mut translator = Translator {
        core,
        parents: [fleet.to_owned()].into(),
        tls_hosts,
        backends: Backends::new(core, &ingresses),
        output,
    };
    for (&(name, scope), ingresses) in &hosts {
        translator.add_host(name, scope, ingresses);
    }
    for canary in ingresses.iter().filter(|ingress| ingress.is_canary()) {
        translator.check_canary(*canary);
    }
    translator.finish()
}

impl<'a> Translator<'a> {
    fn add_host(&mut self, name: &'a str, scope: Scope, ingresses: &[IngressRef<'a>]) {
        let mut primaries = ingresses.to_vec();
        primaries.retain(|ingress| !ingress.is_canary());
        let mut restricting = ingresses.to_vec();
        restricting.retain(|ingress| !ingress.spec.annotations.host_restrictions.is_empty());

        let host = Host::merge(name, &primaries);
        for (key, message) in &host.unused {
            self.entry(key)
                .add_problem(Problem::new(Reason::PathUnused, message));
        }
        let host_has_tls = self.has_tls(scope, name)
            || primaries
                .iter()
                .any(|ingress| self.has_tls(Some(&ingress.key.namespace), name));
        let mut by_ingress = BTreeMap::new();
        for &ingress @ IngressRef { key, spec, .. } in &primaries {
            let annotations = &spec.annotations;
            let has_tls = host_has_tls || spec.tls.iter().any(|tls| tls.hosts.is_empty());
            let refusal = refusal(ingress, name, host.has_regexes, &restricting);
            if let Some(problem) = &refusal {
                self.entry(key).add_problem(problem.clone());
            }
            let rules = HostRules {
                has_tls,
                redirects_to_https: annotations.force_ssl_redirect
                    || (has_tls && !annotations.no_ssl_redirect),
                refusal,
                ..HostRules::default()
            };
            by_ingress.insert(key, rules);
        }
        self.add_rules(name, &host, &mut by_ingress);
        let hsts = by_ingress.values().any(|rules| rules.redirects_to_https);
        for ingress in primaries {
            if let Some(rules) = by_ingress.remove(ingress.key) {
                self.add_routes(ingress, name, rules, hsts);
            }
        }
    }

    /// Whether some Ingress has TLS for the host, or for the wildcard that covers it.
    fn has_tls(&self, scope: Scope, host: &str) -> bool {
        let wildcard = wildcard_over(host);
        let mut names = [host].into_iter().chain(wildcard.as_deref());
        names.any(|name| self.tls_hosts.contains(&(scope, name)))
    }

    fn add_rules(
        &mut self,
        name: &'a str,
        host: &Host<'a>,
        by_ingress: &mut BTreeMap<&'a Key, HostRules>,
    ) {
        for Matched {
            location,
            r#match,
            overtakes,
        } in matching::matches(host)
        {
            let Some(own) = by_ingress.get_mut(location.ingress.key) else {
                continue;
            };
            let path = &location.path.text;
            if let Some(regex) = overtakes {
                self.entry(location.ingress.key).differences.push(format!(
                    "spec.rules: ingress-nginx gives all requests for {name}{path} to the \
                     unguarded path {regex}, and Rota gives them to this Ingress"
                ));
            }
            let is_challenge = path.starts_with(ACME_CHALLENGES);
            let is_served = own.refusal.is_none();
            match rules::action(location, r#match) {
                Action::Forward(rule) if is_served => {
                    own.add(self.backends.attach(rule, name, location), is_challenge)
                }
                Action::Forward(rule) => own.add(vec![rule], is_challenge),
                Action::Redirect(rule) => own.add(vec![rule], true),
                // The proxy responds with 404 by itself, unless a 308 or a 403 has to come first.
                Action::NotFound(rule) => {
                    if is_served && (own.redirects_to_https || rule.allow_clients.is_some()) {
                        own.add(vec![rule], false);
                    }
                }
            }
        }
        for (location, rule) in rules::early_redirects(host) {
            if let Some(own) = by_ingress.get_mut(location.ingress.key) {
                own.add(vec![rule], true);
            }
        }
    }

    fn add_routes(&mut self, ingress: IngressRef, host: &str, own: HostRules, hsts: bool) {
        let certificate = self.certificate(ingress, host);
        let paths = ingress
            .spec
            .paths_on(host)
            .filter(|path| !path.is_literal());
        let stand_ins: Box<[_]> = paths.map(|path| (path.regex(""), path.cover())).collect();
        let mut add = |part: &str, certificate: Option<Certificate>, redirect, rules: Vec<Rule>| {
            let key = part_key(ingress.key, part);
            let rules = match &own.refusal {
                Some(refusal) => {
                    self.output.refused.insert(key.clone());
                    unavailable_rules(&rules, &refusal.message)
                }
                None => rules.into(),
            };
            let has_tls = hsts || own.has_tls || certificate.is_some();
            let route = Route {
                origin: ingress.origin.clone(),
                name: route_name(ingress.key),
                parents: self.parents.clone(),
                listeners: Arc::default(),
                hosts: (!host.is_empty())
                    .then(|| host.to_owned())
                    .into_iter()
                    .collect(),
                single_label_wildcards: true,
                tls: has_tls.then_some(RouteTls {
                    certificate,
                    redirect,
                    hsts,
                }),
                rules,
                regex_stand_ins: stand_ins.clone(),
                backend_kind: "UpstreamPool",
                status_lists_hosts: false,
                error: None,
            };
            self.output.routes.insert(key, route);
        };
        add(host, certificate, own.redirects_to_https, own.rules);
        if !own.cleartext_rules.is_empty() {
            add(
                &format!("{host}:cleartext"),
                None,
                false,
                own.cleartext_rules,
            );
        }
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

    /// Reports a canary that gets no requests, or fewer than under ingress-nginx.
    fn check_canary(&mut self, IngressRef { key, spec, .. }: IngressRef<'a>) {
        let is_merged = self.backends.has_joined(key);
        let differences = self.backends.partly_split(key).map(|service| {
            format!(
                "spec.rules: ingress-nginx applies this canary to every path of the Service \
                 {service}, and Rota only to the paths that it names: add the others"
            )
        });
        let differences: Vec<_> = differences.collect();
        let entry = self.entry(key);
        entry.is_merged_canary = is_merged;
        entry.differences.extend(differences);
        if !is_merged && spec.annotations.refusal().is_none() {
            let message = "spec.rules: this canary gets no requests: no Ingress of its namespace \
                           and fleet is served with the same host, path and path type, or an \
                           older canary has them";
            entry.add_problem(Problem::new(Reason::CanaryUnused, message));
        }
    }

    fn entry(&mut self, ingress: &Key) -> &mut Entry {
        self.output
            .entries
            .get_mut(ingress)
            .expect("every translated Ingress has an entry")
    }

    /// Lists each route and backend in the entry of its Ingress.
    fn finish(self) -> Translation {
        let mut output = self.output;
        output.backends = self.backends.by_key;
        for (key, route) in &output.routes {
            if let Some(entry) = output.entries.get_mut(&route.origin.key) {
                entry.routes.push(key.clone());
            }
        }
        for (key, backend) in &output.backends {
            if let Some(entry) = output.entries.get_mut(&backend.origin.key) {
                entry.backends.push(key.clone());
            }
        }
        for entry in output.entries.values_mut() {
            entry.routes.shrink_to_fit();
            entry.backends.shrink_to_fit();
        }
        output
    }
}

/// Returns why an Ingress is not served on a host. `restricting` are the host's Ingresses that
/// restrict access to the whole host.
fn refusal(
    IngressRef { spec, .. }: IngressRef,
    host: &str,
    has_regexes: bool,
    restricting: &[IngressRef],
) -> Option<Problem> {
    if let Some(problem) = spec.annotations.refusal() {
        return Some(problem.clone());
    }
    let restricted = restricting.iter().find_map(|other| {
        let restriction = other
            .spec
            .annotations
            .host_restrictions
            .iter()
            .find(|restriction| {
                !restriction.is_for_tls_backends || spec.annotations.backend.has_tls
            })?;
        Some(format!(
            "the Ingress {} has {}, which restricts access to the whole host",
            other.key, restriction.annotation
        ))
    });
    let why = match restricted {
        Some(why) => why,
        None if has_regexes => spec
            .paths_on(host)
            .find_map(|path| path.groups.clone().err())?,
        None => return None,
    };
    let host = if host.is_empty() {
        "rules without a host"
    } else {
        host
    };
    let message = format!("spec.rules: {why}, so the Ingress is not served for {host}");
    Some(Problem::new(Reason::NotServed, message))
}
