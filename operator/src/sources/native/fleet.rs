//! Translates a ProxyFleet and its policies to a fleet of the model.

use std::borrow::Cow;
use std::sync::Arc;

use rota_protocol::config::{self, Config, HeaderBuffers};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Objects, StoredFleet, StoredPolicy};
use crate::model::{Fleet, FleetSettings, Kind, Listener, Origin, Tenancy};
use crate::resources::{
    FleetSpec, IngressSettings, Key, NamespaceSelector, Problem, Reason, RolloutSpec, Table,
};

/// Returns the fleet, and its rollout policy or the reason why it has no settings.
pub fn translate(
    key: &Key,
    object: &StoredFleet,
    objects: &Objects,
) -> (Fleet, Result<RolloutSpec, Problem>) {
    let origin = Origin::new(Kind::ProxyFleet, key, object);
    let (settings, policy) = match settings(&origin, object, objects) {
        Ok((settings, policy)) => (Some(settings), Ok(policy)),
        Err(problem) => (None, Err(problem)),
    };
    let tenancy = match &object.spec {
        Ok(spec) => Tenancy {
            selector: Some(spec.route_namespaces.clone()),
            ownership: spec.host_ownership,
            assignments: spec.host_assignments.clone(),
            tcp_listeners: spec
                .listeners
                .iter()
                .filter_map(|it| Some((it.name.clone(), it.route_namespace.clone()?)))
                .collect(),
            limits: spec.namespace_limits.clone(),
            default_max_body_size: spec.default_max_body_size,
        },
        Err(malformed) => read_tenancy_leniently(&malformed.spec),
    };
    let fleet = Fleet {
        origin,
        is_deleting: object.deleting,
        settings,
        tenancy,
        ingress: ingress_settings(object).into_owned(),
    };
    (fleet, policy)
}

pub fn ingress_settings(object: &StoredFleet) -> Cow<'_, IngressSettings> {
    match &object.spec {
        Ok(spec) => Cow::Borrowed(&spec.ingress),
        Err(malformed) => Cow::Owned(IngressSettings::read_leniently(&malformed.spec["ingress"])),
    }
}

/// Reads each field by itself, so that a mistake elsewhere in the spec lifts no restriction.
fn read_tenancy_leniently(spec: &Value) -> Tenancy {
    Tenancy {
        selector: match &spec["routeNamespaces"] {
            Value::Null => Some(NamespaceSelector::default()),
            selector => Deserialize::deserialize(selector).ok(),
        },
        ownership: Deserialize::deserialize(&spec["hostOwnership"]).unwrap_or_default(),
        assignments: Deserialize::deserialize(&spec["hostAssignments"]).unwrap_or_default(),
        tcp_listeners: spec["listeners"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| {
                Some((
                    it["name"].as_str()?.into(),
                    it["routeNamespace"].as_str()?.into(),
                ))
            })
            .collect(),
        limits: Deserialize::deserialize(&spec["namespaceLimits"]).unwrap_or_default(),
        default_max_body_size: Deserialize::deserialize(&spec["defaultMaxBodySize"]).ok(),
    }
}

fn settings(
    origin: &Arc<Origin>,
    object: &StoredFleet,
    objects: &Objects,
) -> Result<(FleetSettings, RolloutSpec), Problem> {
    let spec = object
        .spec
        .as_ref()
        .map_err(|malformed| Problem::invalid(&malformed.error))?;
    let rollout = find_policy(
        &objects.rollout_policies,
        Kind::RolloutPolicy,
        "spec.rolloutPolicy",
        &spec.rollout_policy,
    )?;
    let rollout = rollout.cloned().unwrap_or_default();
    let mut config = Config {
        workers: spec.workers.clone(),
        rollout: rollout.workers.clone(),
        shutdown_delay: spec.shutdown_delay(),
        backend_addresses: spec.backend_addresses.clone().into(),
        trusted_proxies: spec.trusted_proxies.clone(),
        max_connections: spec.max_connections,
        access_log: spec.access_log.clone(),
        metrics: spec.metrics.clone(),
        tracing: spec.tracing.clone(),
        listeners: listener_configs(spec, objects)?,
        ..Config::default()
    };
    // Default certificates are set after this check. The config has no certificates yet, so the
    // check would report them as missing.
    Config::read(&json!(config)).map_err(|error| Problem::invalid(&error.within("spec")))?;

    let mut listeners = Vec::new();
    for (index, mut listener) in std::mem::take(&mut config.listeners)
        .into_iter()
        .enumerate()
    {
        let secret = spec.listeners[index].default_certificate_ref.as_ref();
        let secret = secret.map(|secret| Key::new(&secret.namespace, &secret.name));
        listener.default_certificate = secret.as_ref().map(Key::to_string);
        listener.check().map_err(|error| {
            Problem::invalid(&error.within(format_args!("spec.listeners[{index}]")))
        })?;
        listeners.push(Listener::of_fleet(origin, index, listener, secret));
    }
    let other_ports = [spec.ports.metrics, spec.ports.control, spec.ports.admin];
    let settings = FleetSettings {
        config,
        listeners,
        other_ports: other_ports.map(u16::from).into(),
    };
    Ok((settings, rollout))
}

fn listener_configs(spec: &FleetSpec, objects: &Objects) -> Result<Vec<config::Listener>, Problem> {
    let find_buffers = |field: &str, name| {
        find_policy(
            &objects.header_buffer_policies,
            Kind::HeaderBufferPolicy,
            field,
            name,
        )
    };
    let fleet_policy = find_buffers("spec.headerBufferPolicy", &spec.header_buffer_policy)?;
    let mut listeners = Vec::new();
    for (index, listener) in spec.listeners.iter().enumerate() {
        let field = format!("spec.listeners[{index}].headerBufferPolicy");
        let policy = find_buffers(&field, &listener.header_buffer_policy)?.or(fleet_policy);
        listeners.push(config::Listener {
            name: listener.name.clone(),
            protocol: listener.protocol,
            port: listener.port,
            idle_timeout: listener.idle_timeout,
            header_buffers: policy
                .map_or_else(HeaderBuffers::default, |policy| policy.buffers.clone()),
            forward: listener.forward.clone(),
            proxy_protocol: listener.proxy_protocol.clone(),
            default_certificate: None,
            gateway: false,
        });
    }
    Ok(listeners)
}

/// Returns the policy that `field` names, if it names one.
fn find_policy<'a, Spec>(
    policies: &'a Table<StoredPolicy<Spec>>,
    kind: Kind,
    field: &str,
    name: &Option<String>,
) -> Result<Option<&'a Spec>, Problem> {
    let Some(name) = name else { return Ok(None) };
    match policies.get(&Key::global(name)).map(|policy| &policy.spec) {
        Some(Ok(spec)) => Ok(Some(spec)),
        Some(Err(malformed)) => {
            let error = &malformed.error;
            let message = format!("{field}: the {kind:?} {name:?} is invalid: {error}");
            Err(Problem::new(Reason::PolicyInvalid, message))
        }
        None => {
            let message = format!("{field}: there is no {kind:?} {name:?}");
            Err(Problem::new(Reason::PolicyNotFound, message))
        }
    }
}
