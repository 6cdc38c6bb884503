//! Turns the matches of an HTTPRoute or a GRPCRoute into those of a config.

use rota_protocol::config::{HeaderMatch, Match, QueryMatch};

use crate::resources::gateway_api::GatewayReason::UnsupportedValue;
use crate::resources::gateway_api::{Fault, Method, PathMatch, RouteMatch, ValueMatch};

/// Ranks a regex for gRPC methods behind every rule that names a service.
const BEHIND_SERVICES: i32 = 1;

pub fn translate(spec: &RouteMatch) -> Result<Match, Fault> {
    let mut r#match = match &spec.method {
        Some(Method::Grpc {
            r#type,
            service,
            method,
        }) => {
            let is_regex = is_regex(r#type).map_err(|fault| fault.at("method"))?;
            grpc_path(is_regex, service.as_deref(), method.as_deref())
        }
        Some(Method::Http(method)) => Match {
            methods: vec![method.clone()],
            ..http_path(&spec.path)?
        },
        None => http_path(&spec.path)?,
    };
    // Of several conditions with the same name, only the first counts.
    for ValueMatch {
        r#type,
        name,
        value,
    } in &spec.headers
    {
        if !r#match
            .headers
            .iter()
            .any(|it| it.name.eq_ignore_ascii_case(name))
        {
            r#match.headers.push(HeaderMatch {
                name: name.clone(),
                value: value.clone(),
                regex: is_regex(r#type).map_err(|fault| fault.at("headers"))?,
            });
        }
    }
    for ValueMatch {
        r#type,
        name,
        value,
    } in &spec.query_params
    {
        if !r#match.query_params.iter().any(|it| it.name == *name) {
            r#match.query_params.push(QueryMatch {
                name: name.clone(),
                value: value.clone(),
                regex: is_regex(r#type).map_err(|fault| fault.at("queryParams"))?,
            });
        }
    }
    Ok(r#match)
}

fn is_regex(r#type: &Option<String>) -> Result<bool, Fault> {
    match r#type.as_deref() {
        None | Some("Exact") => Ok(false),
        Some("RegularExpression") => Ok(true),
        Some(other) => {
            Err(UnsupportedValue.because(format!("Rota does not know the type {other:?}")))
        }
    }
}

fn http_path(PathMatch { r#type, value }: &PathMatch) -> Result<Match, Fault> {
    let value = value.as_deref().unwrap_or("/").to_owned();
    let mut r#match = Match::default();
    match r#type.as_deref() {
        None | Some("PathPrefix") => r#match.path_prefix = Some(value).filter(|it| it != "/"),
        _ if is_regex(r#type).map_err(|fault| fault.at("path"))? => {
            r#match.path_regex = Some(value)
        }
        _ => r#match.path = Some(value),
    }
    Ok(r#match)
}

/// A call's path is `/SERVICE/METHOD`.
fn grpc_path(is_regex: bool, service: Option<&str>, method: Option<&str>) -> Match {
    let pattern = |part: Option<&str>| match part {
        Some(part) if is_regex => format!("(?:{})", without_anchors(part)),
        Some(part) => regex::escape(part),
        None => "[^/]+".to_owned(),
    };
    let mut r#match = Match::default();
    match (
        service.map(|it| it.strip_prefix('.').filter(|_| !is_regex).unwrap_or(it)),
        method,
    ) {
        (None, None) => {}
        (Some(service), Some(method)) if !is_regex => {
            r#match.path = Some(format!("/{service}/{method}"))
        }
        (Some(service), None) if !is_regex => r#match.path_prefix = Some(format!("/{service}")),
        (service, method) => {
            r#match.path_regex = Some(format!("/{}/{}", pattern(service), pattern(method)));
            r#match.priority = Some(BEHIND_SERVICES);
        }
    }
    r#match
}

/// The whole name has to match anyway, and an anchor would not within the path. No name has a `^`
/// or a `$`, so those are anchors unless they negate a class.
fn without_anchors(regex: &str) -> String {
    let mut kept = String::new();
    for character in regex.chars() {
        let negates = ["[", "[:", "{"].iter().any(|start| kept.ends_with(start));
        if character != '$' && (character != '^' || negates) {
            kept.push(character);
        }
    }
    kept
}
