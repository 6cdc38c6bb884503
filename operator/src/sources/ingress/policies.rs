//! Gives the rule of a location the policies that its Ingress and its host ask for.

use rota_protocol::config::{
    Affinity, HeaderEdits, HeaderRule, HeaderRules, Limits, Rule, Satisfy, Template,
};

use super::annotations::{Policies, Snippet, template};
use super::backends::Backends;
use super::host::{IngressRef, Location};
use super::whole_host::WholeHost;
use crate::model::{CoreObjects, DataEntry};
use crate::resources::{CaKind, Key};

/// Each path of an Ingress gets a copy of its ConfigMap's headers.
const MAX_HEADERS_SIZE: usize = 32 << 10;

/// Returns why the policies of an Ingress cannot be applied on `host`.
pub fn problem(ingress: IngressRef, host: &str, core: &CoreObjects) -> Option<String> {
    let policies = ingress.spec.annotations.policies.as_deref()?;
    let asks_own_host = policies
        .auth_url
        .as_ref()
        .is_some_and(|url| url.host.is_none());
    if asks_own_host && (host.is_empty() || host.starts_with('*')) {
        return Some("with $host in auth-url, a client could choose the auth service".into());
    }
    let maps = [
        auth_headers(ingress, policies, core),
        custom_headers(ingress, policies, core),
    ];
    maps.into_iter().find_map(Result::err)
}

fn auth_headers(
    ingress: IngressRef,
    policies: &Policies,
    core: &CoreObjects,
) -> Result<Vec<HeaderRule>, String> {
    headers_in(ingress, policies.auth_headers.as_deref(), core, template)
}

fn custom_headers(
    ingress: IngressRef,
    policies: &Policies,
    core: &CoreObjects,
) -> Result<Vec<HeaderRule>, String> {
    let literal = |text: &str| template(&Template::literal(text).0);
    headers_in(ingress, policies.custom_headers.as_deref(), core, literal)
}

fn headers_in(
    ingress: IngressRef,
    config_map: Option<&str>,
    core: &CoreObjects,
    parse: impl Fn(&str) -> Result<Template, String>,
) -> Result<Vec<HeaderRule>, String> {
    let Some(name) = config_map else {
        return Ok(Vec::new());
    };
    let key = Key::new(&ingress.key.namespace, name);
    let entries = core
        .data(CaKind::ConfigMap, &key)
        .map_err(|error| error.message)?;
    if DataEntry::total_size(entries) > MAX_HEADERS_SIZE {
        return Err(format!("the ConfigMap {key} has over 32 KiB of headers"));
    }
    let rule = |name: &String, text: &str| {
        HeaderRule::set(name, "any")
            .check()
            .map_err(|error| format!("is not usable: {}", error.reason))?;
        Ok(HeaderRule::set(name, parse(text.trim())?))
    };
    let rules = entries.iter().map(|(name, entry)| {
        rule(name, &entry.text)
            .map_err(|why: String| format!("{name} of the ConfigMap {key} {why}"))
    });
    rules.collect()
}

/// Returns the rule for a connection that is passed through, without its backend.
pub fn for_connections(location: Location) -> Rule {
    let annotations = location.annotations();
    let own = annotations.policies.as_ref().map(|policies| &policies.rule);
    let limits = own.and_then(|rule| rule.limits.as_deref());
    Rule {
        allow_clients: annotations.allow_clients.clone(),
        deny_clients: own.map_or(Vec::new(), |rule| rule.deny_clients.clone()),
        limits: limits.map(|it| {
            Box::new(Limits {
                bandwidth: None,
                ..it.clone()
            })
        }),
        skip_access_log: annotations.skip_access_log,
        ..Rule::default()
    }
}

/// Adds the policies that also apply when the proxy responds by itself: those for headers.
pub fn add_for_responses(
    rule: &mut Rule,
    location: Location,
    host: &WholeHost,
    core: &CoreObjects,
) {
    let mut snippet = host.snippet.cloned().unwrap_or_default();
    if let Some(policies) = &location.annotations().policies {
        snippet.extend(policies.snippet.clone());
        snippet
            .rules
            .response
            .extend(custom_headers(location.ingress, policies, core).unwrap_or_default());
        rule.cors.clone_from(&policies.rule.cors);
        rule.tracing.clone_from(&policies.rule.tracing);
    }
    let Snippet { mut rules, hidden } = snippet;
    if rule.redirect.is_some() || rule.respond.is_some() {
        rules.request.clear();
    } else {
        rule.response_headers = HeaderEdits {
            remove: hidden,
            ..HeaderEdits::default()
        };
    }
    rule.header_rules = (!rules.is_empty()).then(|| Box::new(rules));
    fill_in_location(rule, location, host.name);
}

/// Adds every policy to a rule that forwards, and the backends that those need.
pub fn add_all(
    rule: &mut Rule,
    location: Location,
    host: &WholeHost,
    backends: &mut Backends,
    core: &CoreObjects,
) {
    if let Some(policies) = &location.annotations().policies {
        let (ingress, own) = (location.ingress, policies.rule.clone());
        *rule = Rule {
            deny_clients: own.deny_clients,
            satisfy: own.satisfy,
            basic_auth: own.basic_auth,
            external_auth: own.external_auth,
            limits: own.limits,
            affinity: own.affinity,
            response_rewrite: own.response_rewrite,
            error_pages: own.error_pages,
            mirrors: own.mirrors,
            ..std::mem::take(rule)
        };
        if policies
            .no_auth_locations
            .iter()
            .any(|start| location.path.text.starts_with(start))
        {
            remove_authentication(rule);
        }
        if let (Some(auth), Some(url)) = (&mut rule.external_auth, &policies.auth_url) {
            auth.pool = backends.add_url(ingress, "auth", url, host.name);
            auth.request_headers
                .extend(auth_headers(ingress, policies, core).unwrap_or_default());
        }
        if let (Some(mirror), Some(url)) = (rule.mirrors.first_mut(), &policies.mirror_url) {
            mirror.pool = backends.add_url(ingress, "mirror", url, host.name);
        }
        if let Some(pages) = &mut rule.error_pages {
            pages.pool = backends.add_error_pages(ingress);
        }
        if let Some(affinity) = rule.affinity.as_mut().filter(|it| it.path.is_empty()) {
            // A browser would never send a cookie back whose path is a regex.
            let path = Some(&location.path.text)
                .filter(|it| location.path.is_literal() && Affinity::is_attribute(it));
            affinity.path = path.map_or("/", String::as_str).to_owned();
        }
    }
    add_for_responses(rule, location, host, core);
}

/// A client still cannot send the headers that the backend takes from the auth service.
fn remove_authentication(rule: &mut Rule) {
    rule.basic_auth = None;
    rule.satisfy = Satisfy::All;
    if let Some(auth) = rule.external_auth.take() {
        rule.request_headers.remove.extend(auth.response_headers);
    }
}

/// Replaces the variables that have the same value for every request of the location.
fn fill_in_location(rule: &mut Rule, location: Location, host: &str) {
    let service = location.path.service.as_ref();
    let port = service.map(|service| service.port.to_string());
    let value_of = |name: &str| {
        Some(match name {
            "namespace" => location.ingress.key.namespace.as_str(),
            "ingress_name" => &location.ingress.key.name,
            "service_name" => service.map_or("", |service| &service.name),
            "service_port" => port.as_deref().unwrap_or_default(),
            "location_path" => &location.path.text,
            "server_name" if host.is_empty() => "_",
            "server_name" => host,
            _ => return None,
        })
    };
    let mut headers: Vec<&mut HeaderRule> = Vec::new();
    let mut templates: Vec<&mut Template> = Vec::new();
    if let Some(HeaderRules { request, response }) = rule.header_rules.as_deref_mut() {
        headers.extend(request.iter_mut().chain(response));
    }
    if let Some(auth) = rule.external_auth.as_deref_mut() {
        headers.extend(&mut auth.request_headers);
        templates.push(&mut auth.path);
        templates.extend(
            auth.sign_in
                .iter_mut()
                .chain(auth.cache.iter_mut().map(|it| &mut it.key)),
        );
    }
    for mirror in &mut rule.mirrors {
        headers.extend(&mut mirror.request_headers);
        templates.extend(&mut mirror.path);
    }
    headers.extend(
        rule.error_pages
            .iter_mut()
            .flat_map(|pages| &mut pages.request_headers),
    );
    templates.extend(
        rule.tracing
            .iter_mut()
            .flat_map(|tracing| &mut tracing.span_name),
    );
    for template in templates
        .into_iter()
        .chain(headers.into_iter().map(|it| &mut it.value))
    {
        *template = template.substitute(value_of);
    }
}
