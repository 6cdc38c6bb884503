//! Checks the keys of ingress-nginx's ConfigMap, which apply to every Ingress. The operator never
//! reads that ConfigMap.

use rota_protocol::config::HeaderBuffers;

use super::LABEL;
use crate::cli::manifests::Messages;
use crate::cli::manifests::catalog::Catalog;
use crate::resources::{FleetSpec, IngressSettings, Key};
use crate::sources::ingress::{ANNOTATION_PREFIX, parse_size};

/// Keys, each with the value that matches Rota's behaviour. For any other key, that value is
/// `false` or `off`.
const DEFAULTS: [(&str, &str); 23] = [
    ("forwarded-for-header", "X-Forwarded-For"),
    ("generate-request-id", "true"),
    ("hsts", "true"),
    ("hsts-max-age", "31536000"),
    ("http-redirect-code", "308"),
    ("ignore-invalid-headers", "true"),
    ("limit-conn-status-code", "503"),
    ("limit-rate", "0"),
    ("limit-rate-after", "0"),
    ("limit-req-status-code", "503"),
    ("no-auth-locations", "/.well-known/acme-challenge"),
    ("no-tls-redirect-locations", "/.well-known/acme-challenge"),
    ("proxy-connect-timeout", "5"),
    ("proxy-http-version", "1.1"),
    ("proxy-next-upstream", "error timeout"),
    ("proxy-next-upstream-timeout", "0"),
    ("proxy-next-upstream-tries", "3"),
    ("proxy-read-timeout", "60"),
    ("proxy-request-buffering", "on"),
    ("proxy-send-timeout", "60"),
    ("ssl-protocols", "TLSv1.2 TLSv1.3"),
    ("ssl-redirect", "true"),
    ("use-http2", "true"),
];

/// The prefixes of keys that only tune nginx, its logs or the controller, or that only refine
/// another key which is checked separately.
const HARMLESS: &[&str] = &[
    "allow-cross-namespace-resources",
    "allow-snippet-annotations",
    "annotation",
    "brotli-",
    "client-body-",
    "client-header-",
    "disable-ipv6",
    "enable-aio-write",
    "enable-multi-accept",
    "enable-serial-reloads",
    "enable-underscores-in-headers",
    "global-allowed-response-headers",
    "gzip-",
    "http2-",
    "keep-alive",
    "load-balance",
    "lua-shared-dicts",
    "map-hash-",
    "max-worker-",
    "nginx-status-",
    "opentelemetry-",
    "otel-",
    "otlp-",
    "preserve-trailing-slash",
    "proxy-buffer",
    "proxy-busy-buffers-size",
    "proxy-headers-hash-",
    "proxy-max-temp-file-size",
    "proxy-protocol-header-timeout",
    "proxy-real-ip-cidr",
    "proxy-stream-",
    "reuse-port",
    "server-name-hash-",
    "server-tokens",
    "ssl-buffer-size",
    "ssl-reject-handshake",
    "ssl-session-",
    "strict-validate-path-type",
    "upstream-keepalive-",
    "variables-hash-",
    "worker-",
];

/// What a migration would do to one setting.
enum Effect {
    /// Rota behaves the same without the setting.
    Same,
    /// The setting is lost, but clients and backends do not notice.
    Harmless,
    /// Behaviour would change. The text says how, and what to do.
    Differs(String),
}

/// Checks every ingress-nginx ConfigMap in the files. `ingresses` are the ones that move to
/// `fleet`.
pub(super) fn check(
    catalog: &Catalog,
    ingresses: &[&Key],
    fleet: Option<&FleetSpec>,
    messages: &mut Messages,
) {
    if catalog.controller_configs.is_empty() {
        messages.notes.push(format!(
            "there is no ConfigMap with the label {}={}, so the settings that ingress-nginx \
             applies to every Ingress are not checked",
            LABEL.0, LABEL.1
        ));
    }
    let without_annotation = |name: &str| {
        let name = format!("{ANNOTATION_PREFIX}{name}");
        let is_set = |key: &Key| {
            catalog
                .ingress_annotations
                .get(key)
                .is_some_and(|names| names.contains(&name))
        };
        ingresses.iter().copied().find(|key| !is_set(key))
    };
    for (key, data) in &catalog.controller_configs {
        let location = catalog.location("ConfigMap", key);
        let mut harmless = Vec::new();
        for (name, value) in data {
            match effect_of(name, value, fleet, without_annotation(name)) {
                Effect::Same => {}
                Effect::Harmless => harmless.push(name.as_str()),
                Effect::Differs(reason) => messages
                    .errors
                    .push(format!("{location}: data.{name}: {reason}")),
            }
        }
        if !harmless.is_empty() {
            messages
                .harmless
                .push(format!("{location}: Rota needs no {}", harmless.join(", ")));
        }
    }
}

/// Decides the effect of losing the setting `name`. `dependent` is an Ingress that relies on the
/// setting, because it has no annotation of that name.
fn effect_of(
    name: &str,
    value: &str,
    fleet: Option<&FleetSpec>,
    dependent: Option<&Key>,
) -> Effect {
    let matches_rota = match DEFAULTS.iter().find(|(key, _)| *key == name) {
        Some((_, rota_value)) => value.eq_ignore_ascii_case(rota_value),
        None => matches!(value, "false" | "off"),
    };
    let in_fleet = fleet.and_then(|fleet| fleet.ingress.settings.get(name));
    if value.is_empty() || matches_rota || in_fleet.is_some_and(|it| it.trim() == value) {
        return Effect::Same;
    }
    let is_overridden = dependent.is_none() && IngressSettings::ANNOTATION_DEFAULTS.contains(&name);
    if is_overridden {
        return Effect::Same;
    }
    if IngressSettings::keys().any(|key| key == name) && !is_harmless(name) {
        return Effect::Differs(
            "Rota does not read it: copy it to the fleet's ingress.settings".into(),
        );
    }
    if restricts_access(name) {
        let reason = "it restricts access, or may, and Rota does not read it: Ingresses would \
                      all be served without it";
        return Effect::Differs(reason.into());
    }
    if let Some(effect) = effect_of_fleet_setting(name, value, fleet, dependent) {
        return effect;
    }
    if name.parse::<u16>().is_ok() {
        Effect::Differs("Rota does not read it: set a TCP service in the chart's value tcp".into())
    } else if let Some(advice) = advice_for(name, value) {
        Effect::Differs(format!("Rota does not read it: {advice}"))
    } else if is_harmless(name) {
        Effect::Harmless
    } else {
        let reason = "Rota does not read it, and it changes what clients or backends get";
        Effect::Differs(reason.into())
    }
}

/// Decides the effect for a setting that a field of the ProxyFleet replaces. Returns `None` for any
/// other setting.
fn effect_of_fleet_setting(
    name: &str,
    value: &str,
    fleet: Option<&FleetSpec>,
    dependent: Option<&Key>,
) -> Option<Effect> {
    let needs = |field: &str, is_set: &dyn Fn(&FleetSpec) -> bool| {
        if fleet.is_none_or(is_set) {
            Some(Effect::Same)
        } else {
            Some(Effect::Differs(format!(
                "Rota does not read it: set {field}"
            )))
        }
    };
    match name {
        "use-forwarded-headers" | "enable-real-ip" => {
            needs("the fleet's trustedProxies", &|fleet| {
                !fleet.trusted_proxies.is_empty()
            })
        }
        "use-proxy-protocol" => needs("proxyProtocol on the fleet's listeners", &|fleet| {
            let mut listeners = fleet.listeners.iter();
            listeners.any(|listener| listener.proxy_protocol.is_some())
        }),
        "enable-opentelemetry" => needs("the fleet's tracing", &|fleet| fleet.tracing.is_some()),
        "large-client-header-buffers" => needs("the fleet's headerBufferPolicy", &|fleet| {
            let mut listeners = fleet.listeners.iter();
            fleet.header_buffer_policy.is_some()
                || listeners.any(|listener| listener.header_buffer_policy.is_some())
        }),
        "proxy-body-size" => needs(
            "the fleet's defaultMaxBodySize to the same size",
            &|fleet| {
                let unlimited = parse_size("0").ok();
                dependent.is_none()
                    || parse_size(value).ok() == fleet.default_max_body_size.or(unlimited)
            },
        ),
        _ => None,
    }
}

/// Says what Rota does in place of a setting that many clusters have.
fn advice_for(name: &str, value: &str) -> Option<&'static str> {
    let largest_head = HeaderBuffers::default().max_response_head_size.bytes();
    Some(match name {
        "use-gzip" | "enable-brotli" => {
            "an Ingress's responses are not compressed, and a ProxyRoute has compression"
        }
        "ssl-protocols" | "ssl-ciphers" => "it offers TLS 1.2 and 1.3, with AEAD ciphers only",
        "hsts" | "hsts-include-subdomains" | "hsts-max-age" | "hsts-preload" => {
            "a host that redirects to HTTPS sends max-age=31536000, unless a snippet sets the \
             header"
        }
        "compute-full-forwarded-for" => "backends find the whole chain in X-Original-Forwarded-For",
        "proxy-buffer-size" if parse_size(value).is_ok_and(|size| size.bytes() > largest_head) => {
            "raise maxResponseHeadSize in a HeaderBufferPolicy"
        }
        _ => return None,
    })
}

fn restricts_access(name: &str) -> bool {
    matches!(name, "enable-modsecurity" | "enable-owasp-modsecurity-crs")
        || name.starts_with("block-")
        || name.ends_with("-source-range")
        || name.ends_with("-snippet")
}

fn is_harmless(name: &str) -> bool {
    name.split('-').any(|word| matches!(word, "log" | "syslog"))
        || HARMLESS.iter().any(|prefix| name.starts_with(prefix))
}
