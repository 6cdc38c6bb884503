//! Turns the rules of a route into those of a config: one for each match.
//!
//! A rule that is invalid, or whose RoutePolicy is, keeps its matches and responds with 500. Its
//! requests then cannot reach a broader rule that would let them in.

mod backends;
mod filters;
mod matches;
mod route_policy;

use std::collections::{BTreeMap, BTreeSet};

use rota_protocol::config::{Match, PoolRef, Rule, RuleTimeouts};
use rota_protocol::units::BoundedDuration;

pub use self::route_policy::check as check_route_policy;
use super::Context;
use super::parents::ServedGateway;
use crate::model::{Backend, Origin, short_reason, usable_match};
use crate::resources::gateway_api::GatewayReason::UnsupportedValue;
use crate::resources::gateway_api::{Fault, RouteMatch, RouteRule, Timeouts};
use crate::resources::{Key, UsersRef};

/// What a route's rules take from the listener that they are served on.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Variant<'a> {
    /// Set if the Gateway presents a certificate to backends.
    pub gateway_with_certificate: Option<&'a ServedGateway>,
    /// The listener's port. It is set only for a route with a redirect that needs it.
    pub port: Option<u16>,
    /// Whether the proxy decrypts the connections of a TLSRoute.
    pub is_terminated: bool,
}

#[derive(Default)]
pub struct Output {
    pub rules: Vec<Rule>,
    /// By the index of a rule with `basic_auth`.
    pub users: BTreeMap<usize, UsersRef>,
    pub backends: BTreeMap<Key, Backend>,
    /// The Services that the rules name and may use, whether or not those exist.
    pub services: BTreeSet<Key>,
    pub unresolved: Vec<Fault>,
    /// One for each rule of the spec that is invalid.
    pub invalid: Vec<Fault>,
}

struct Translator<'a> {
    context: Context<'a>,
    route: &'a Origin,
    variant: Variant<'a>,
    output: Output,
}

pub fn translate(
    context: Context,
    route: &Origin,
    specs: &[RouteRule],
    variant: Variant,
) -> Output {
    let mut translator = Translator {
        context,
        route,
        variant,
        output: Output::default(),
    };
    for (index, spec) in specs.iter().enumerate() {
        translator.add(index, spec);
    }
    translator.output.rules.shrink_to_fit();
    translator.output
}

/// Whether a redirect goes to the port of the listener that the request came to.
pub fn need_port(specs: &[RouteRule]) -> bool {
    let filters = specs.iter().flat_map(|rule| &rule.filters);
    let mut redirects = filters.flat_map(|filter| &filter.request_redirect);
    redirects.any(|redirect| redirect.scheme.is_none() && redirect.port.is_none())
}

impl Translator<'_> {
    fn add(&mut self, index: usize, spec: &RouteRule) {
        let field = match &spec.name {
            Some(name) => format!("spec.rules[{name}]"),
            None => format!("spec.rules[{index}]"),
        };
        let any = [RouteMatch::default()];
        let specs = if spec.matches.is_empty() {
            &any[..]
        } else {
            &spec.matches
        };
        let matches = Vec::from_iter(specs.iter().map(matches::translate));
        let (rules, users) = self
            .with_matches(spec, &field, &matches)
            .unwrap_or_else(|fault| {
                let fault = fault.at(&field);
                // A rule with a policy does without an invalid condition, and so stays closed.
                let has_policy = spec.filters.iter().any(|it| it.r#type == "ExtensionRef");
                let usable = matches.iter().flatten().filter_map(|original| {
                    usable_match(original).filter(|it| has_policy || it == original)
                });
                let rules = usable
                    .map(|r#match| Rule {
                        r#match,
                        ..failing(&fault.message)
                    })
                    .collect();
                self.output.invalid.push(fault);
                (rules, None)
            });
        for mut rule in rules {
            let position = self.output.rules.len();
            rule.source_index = (position != index).then_some(index as u32);
            self.output
                .users
                .extend(users.clone().map(|users| (position, users)));
            self.output.rules.push(rule);
        }
    }

    fn with_matches(
        &mut self,
        spec: &RouteRule,
        field: &str,
        matches: &[Result<Match, Fault>],
    ) -> Result<(Vec<Rule>, Option<UsersRef>), Fault> {
        let (settings, users) = self.settings(spec, field)?;
        let with_match = |r#match: &Result<Match, Fault>| {
            let rule = Rule {
                r#match: r#match.clone()?,
                ..settings.clone()
            };
            rule.check_without_compiling()
                .map_err(|error| UnsupportedValue.because(error.to_string()))?;
            Ok(rule)
        };
        Ok((
            matches.iter().map(with_match).collect::<Result<_, _>>()?,
            users,
        ))
    }

    /// Returns the rule without a match, and where its users come from.
    fn settings(
        &mut self,
        spec: &RouteRule,
        field: &str,
    ) -> Result<(Rule, Option<UsersRef>), Fault> {
        if !spec.retry.is_null() || !spec.session_persistence.is_null() {
            return Err(UnsupportedValue.because(
                "retry and sessionPersistence are not supported: use an UpstreamPool's retries, \
                 or a RoutePolicy's affinity",
            ));
        }
        let (extensions, others): (Vec<_>, Vec<_>) = spec
            .filters
            .iter()
            .enumerate()
            .partition(|(_, filter)| filter.r#type == "ExtensionRef");
        let mut policies = Vec::new();
        for (index, filter) in extensions {
            match self.find_policy(filters::settings(&filter.extension_ref)?) {
                Ok(policy) => policies.push(policy),
                Err(fault) => {
                    let fault = fault.at(format_args!("{field}.filters[{index}]"));
                    let rule = failing(&fault.message);
                    self.output.unresolved.push(fault);
                    return Ok((rule, None));
                }
            }
        }
        let policy = route_policy::merge(&policies)?;
        let mut rule = route_policy::to_rule(&policy);
        for (index, filter) in others {
            let result = self.apply_filter(filter, &format!("{field}.filters[{index}]"), &mut rule);
            result.map_err(|fault| fault.at(format_args!("filters[{index}]")))?;
        }
        if rule.redirect.is_some() {
            // No backend would see these, and a policy may be shared with rules that have one.
            rule.request_headers = Default::default();
            rule.affinity = None;
            rule.response_rewrite = None;
            rule.header_rules
                .iter_mut()
                .for_each(|rules| rules.request.clear());
        } else {
            self.add_backends(spec, field, &mut rule)?;
        }
        rule.timeouts = timeouts(&spec.timeouts)?;
        Ok((rule, policy.basic_auth.map(|auth| auth.secret_ref)))
    }

    fn add_backends(
        &mut self,
        spec: &RouteRule,
        field: &str,
        rule: &mut Rule,
    ) -> Result<(), Fault> {
        for (index, backend) in spec.backend_refs.iter().enumerate() {
            let own_field = |fault: Fault| fault.at(format_args!("backendRefs[{index}]"));
            let weight =
                filters::count("weight", backend.weight.unwrap_or(1)).map_err(own_field)?;
            let header_rules = filters::of_backend(&backend.filters).map_err(own_field)?;
            match self.pool_for(&backend.reference()) {
                Ok(name) => rule.pools.push(PoolRef {
                    name,
                    weight,
                    header_rules,
                }),
                Err(fault) => {
                    let fault = fault.at(format_args!("{field}.backendRefs[{index}]"));
                    rule.add_unresolved(weight.get(), short_reason(&fault.message));
                    self.output.unresolved.push(fault);
                }
            }
        }
        if spec
            .backend_refs
            .iter()
            .all(|backend| backend.weight == Some(0))
        {
            rule.add_unresolved(1, &format!("{field} has no backend with a weight"));
        }
        Ok(())
    }
}

/// Returns a rule that responds with 500.
fn failing(reason: &str) -> Rule {
    let mut rule = Rule::default();
    rule.add_unresolved(1, short_reason(reason));
    rule
}

fn timeouts(spec: &Timeouts) -> Result<Option<Box<RuleTimeouts>>, Fault> {
    let parse = |field: &str, text: &Option<String>| {
        let parsed = text
            .as_deref()
            .map(str::parse::<BoundedDuration>)
            .transpose();
        parsed.map_err(|why| UnsupportedValue.because(format!("timeouts.{field}: {why}")))
    };
    let timeouts = RuleTimeouts {
        request: parse("request", &spec.request)?,
        backend_request: parse("backendRequest", &spec.backend_request)?,
    };
    Ok((!timeouts.is_empty()).then(|| Box::new(timeouts)))
}
