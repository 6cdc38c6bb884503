//! The RoutePolicies that a rule names in `ExtensionRef` filters.

use rota_protocol::config::{BasicAuth, PoolRef, Rule, Weight};
use rota_protocol::decode::FieldError;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Translator;
use crate::resources::gateway_api::GatewayReason::{
    IncompatibleFilters, InvalidKind, PolicyNotFound, UnsupportedValue,
};
use crate::resources::gateway_api::{Fault, Reference};
use crate::resources::{GROUP, Key, RoutePolicySpec};
use crate::sources::gateway::StoredRoutePolicy;
use crate::sources::gateway::grants::describe_kind;

impl<'a> Translator<'a> {
    pub(super) fn find_policy(&self, reference: &Reference) -> Result<&'a RoutePolicySpec, Fault> {
        if reference.kind_or(("", "")) != (GROUP, "RoutePolicy") {
            let kind = describe_kind(reference, ("", ""));
            return Err(InvalidKind.because(format!(
                "an extension has to be a RoutePolicy.{GROUP}, not a {kind}"
            )));
        }
        let key = Key::new(&self.route.key.namespace, &reference.name);
        let Some(policy) = self.context.objects.route_policies.get(&key) else {
            return Err(PolicyNotFound.because(format!("there is no RoutePolicy {key}")));
        };
        check(policy).map_err(|error| {
            UnsupportedValue.because(format!("the RoutePolicy {key} is invalid: {error}"))
        })
    }
}

pub fn check(policy: &StoredRoutePolicy) -> Result<&RoutePolicySpec, FieldError> {
    let spec = policy
        .spec
        .as_ref()
        .map_err(|malformed| malformed.error.clone())?;
    let rule = Rule {
        pools: vec![PoolRef::new("any", Weight::new(1))],
        ..to_rule(spec)
    };
    rule.check_without_compiling()
        .map_err(|error| error.within("spec"))?;
    Ok(spec)
}

/// Joins the settings of several policies. If two set the same field, either choice could lift a
/// restriction.
pub fn merge(policies: &[&RoutePolicySpec]) -> Result<RoutePolicySpec, Fault> {
    let mut merged = Map::new();
    for policy in policies {
        let fields = json!(policy).as_object().cloned().unwrap_or_default();
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            if merged.insert(name.clone(), value).is_some() {
                return Err(
                    IncompatibleFilters.because(format!("filters: two RoutePolicies set {name}"))
                );
            }
        }
    }
    RoutePolicySpec::deserialize(Value::Object(merged))
        .map_err(|error| UnsupportedValue.because(error.to_string()))
}

/// Returns a rule with only the policy's settings. Its `basic_auth` has no users yet.
pub fn to_rule(policy: &RoutePolicySpec) -> Rule {
    let RoutePolicySpec {
        allow_clients,
        deny_clients,
        basic_auth,
        external_auth,
        satisfy,
        limits,
        max_body_size,
        buffer_request_body,
        skip_access_log,
        affinity,
        header_rules,
        response_rewrite,
        error_pages,
        tracing,
        filters,
        html,
        compression,
    } = policy.clone();
    Rule {
        allow_clients,
        deny_clients: deny_clients.unwrap_or_default(),
        basic_auth: basic_auth.map(|auth| {
            Box::new(BasicAuth {
                realm: auth.realm,
                users: Default::default(),
            })
        }),
        external_auth,
        satisfy: satisfy.unwrap_or_default(),
        limits,
        max_body_size,
        buffer_request_body: buffer_request_body.unwrap_or_default(),
        skip_access_log: skip_access_log.unwrap_or_default(),
        affinity,
        header_rules,
        response_rewrite,
        error_pages,
        tracing,
        filters: filters.unwrap_or_default(),
        html,
        compression,
        ..Rule::default()
    }
}
