//! Translates the Ingresses of one fleet to routes: one for each Ingress and host, and a second one
//! for the rules that are never redirected to HTTPS.

mod output;
mod routes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::Rule;

pub use self::output::{Entry, Translation};
use super::backends::Backends;
use super::host::{Host, IngressRef, Location};
use super::matching::{self, Matched};
use super::rules::{self, Action};
use super::spec::wildcard_over;
use super::whole_host::WholeHost;
use super::{Ingress, policies};
use crate::model::{CoreObjects, Fleet, Kind, Model, Origin};
use crate::resources::{Key, Problem, Reason};

/// A CA has to reach these paths in cleartext.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge";
/// The namespace that a host belongs to, or `None` if namespaces share the host.
type Scope<'a> = Option<&'a str>;

struct Translator<'a> {
    core: &'a CoreObjects,
    fleet: Option<&'a Fleet>,
    parents: Arc<[String]>,
    /// The hosts of the Ingresses that have a `tls` section. Each is listed under its namespace,
    /// and also under `None` if it is shared.
    tls_hosts: BTreeSet<(Scope<'a>, &'a str)>,
    /// The hosts that some Ingress names, and that are therefore nobody's alias.
    named_hosts: BTreeSet<(&'a str, Scope<'a>)>,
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
    /// The rules that are exempt from the redirect to HTTPS, or from client certificates.
    cleartext_rules: Vec<Rule>,
    needs_certificate: bool,
}

impl HostRules {
    fn add(&mut self, rules: Vec<Rule>, allows_cleartext: bool) {
        if allows_cleartext && (self.redirects_to_https || self.needs_certificate) {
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
    let own_fleet = model.fleets().get(fleet);
    let no_settings = BTreeMap::new();
    let settings = own_fleet.map_or(&no_settings, |fleet| &fleet.ingress.settings);
    let specs = Vec::from_iter(objects.iter().map(|(key, source)| {
        Some(
            source
                .spec
                .as_ref()
                .ok()?
                .with_settings(&key.namespace, settings),
        )
    }));
    let mut output = Translation::default();
    let mut ingresses = Vec::new();
    for ((&(key, source), origin), spec) in objects.iter().zip(&origins).zip(&specs) {
        let Some(spec) = spec.as_deref() else {
            continue;
        };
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
        fleet: own_fleet,
        parents: [fleet.to_owned()].into(),
        tls_hosts,
        named_hosts: hosts.keys().copied().collect(),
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
        let whole = WholeHost::new(name, ingresses, |host| {
            let assignee = self.fleet.and_then(|fleet| fleet.tenancy.assignee(host));
            let is_foreign =
                assignee.is_some_and(|it| primaries.iter().any(|own| own.key.namespace != it));
            is_foreign || self.named_hosts.contains(&(host, scope))
        });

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
            let refusal = whole.refusal(ingress, host.has_regexes, self.core);
            if let Some(problem) = &refusal {
                self.entry(key).add_problem(problem.clone());
            }
            let rules = HostRules {
                has_tls,
                redirects_to_https: annotations.force_ssl_redirect
                    || (has_tls && !annotations.no_ssl_redirect),
                refusal,
                needs_certificate: whole.clients.is_some(),
                ..HostRules::default()
            };
            by_ingress.insert(key, rules);
        }
        self.add_rules(&whole, &host, &mut by_ingress);
        let hsts = by_ingress.values().any(|rules| rules.redirects_to_https);
        for ingress in primaries {
            if let Some(rules) = by_ingress.remove(ingress.key) {
                self.add_routes(ingress, &whole, rules, hsts);
            }
        }
        if let Some((ingress, other_name)) = &whole.www_redirect {
            self.add_www_redirect(*ingress, other_name, name);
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
        whole: &WholeHost<'a>,
        host: &Host<'a>,
        by_ingress: &mut BTreeMap<&'a Key, HostRules>,
    ) {
        let name = whole.name;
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
            if is_served && location.annotations().routing.is_passthrough {
                own.rules.extend(self.passthrough_rule(location, name));
                own.rules.truncate(1);
                continue;
            }
            match rules::action(location, r#match) {
                Action::Forward(mut rule) if is_served => {
                    policies::add_all(&mut rule, location, whole, &mut self.backends, self.core);
                    own.add(self.backends.attach(rule, name, location), is_challenge)
                }
                Action::Forward(rule) => own.add(vec![rule], is_challenge),
                Action::Redirect(mut rule) => {
                    policies::add_for_responses(&mut rule, location, whole, self.core);
                    own.add(vec![rule], true);
                }
                // The proxy responds with 404 by itself, unless a 308 or a 403 has to come first.
                Action::NotFound(rule) => {
                    if is_served && (own.redirects_to_https || rule.allow_clients.is_some()) {
                        own.add(vec![rule], false);
                    }
                }
            }
        }
        for (location, rule) in rules::early_redirects(host) {
            if let Some(own) = by_ingress.get_mut(location.ingress.key)
                && !location.annotations().routing.is_passthrough
            {
                own.add(vec![rule], true);
            }
        }
    }

    /// Only the path `/` of an Ingress with `ssl-passthrough` gets a rule.
    fn passthrough_rule(&mut self, location: Location<'a>, host: &'a str) -> Option<Rule> {
        if location.path.text != "/" {
            let message = format!(
                "spec.rules: the path {host}{} gets no requests: with ssl-passthrough, only / does",
                location.path.text
            );
            self.entry(location.ingress.key)
                .add_problem(Problem::new(Reason::PathUnused, message));
            return None;
        }
        self.backends
            .attach_only(policies::for_connections(location), location)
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
