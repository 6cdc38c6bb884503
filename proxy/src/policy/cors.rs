//! Cross-origin resource sharing.

use rota_http::{Fields, RequestHead};
use rota_protocol::config::{Cors, CorsMode};

const REQUESTED_METHOD: &str = "access-control-request-method";
const REQUESTED_HEADERS: &str = "access-control-request-headers";

/// Whether the proxy responds to the request by itself.
pub fn is_preflight(cors: &Cors, request: &RequestHead) -> bool {
    let has = |name| request.fields.value(name).is_some();
    request.method() == b"OPTIONS"
        && match cors.mode {
            CorsMode::IngressNginx => allowed_origin(cors, request).is_some(),
            CorsMode::GatewayApi => has("origin") && has(REQUESTED_METHOD),
        }
}

/// Adds the headers for the request's origin, in place of the backend's.
pub fn add_headers(cors: &Cors, request: &RequestHead, response: &mut Fields) {
    let origin = allowed_origin(cors, request);
    if origin != Some(b"*") {
        response.push("Vary", b"Origin");
    }
    let Some(origin) = origin else {
        if cors.mode == CorsMode::GatewayApi {
            response.remove("access-control-allow-origin");
        }
        return;
    };
    response.remove("access-control-allow-credentials");
    let credentials = if cors.allow_credentials { "true" } else { "" };
    let max_age = cors.max_age_seconds.map(|seconds| seconds.to_string());
    let allowed = |list: &[String], requested| {
        if expands_wildcards(cors) && has_wildcard(list) {
            Vec::from_iter(request.fields.values(requested)).join(&b", "[..])
        } else {
            list.join(", ").into()
        }
    };
    let exposed = if expands_wildcards(cors) && has_wildcard(&cors.expose_headers) {
        Vec::from_iter(response.iter().map(|(name, _)| name)).join(&b", "[..])
    } else {
        cors.expose_headers.join(", ").into()
    };
    for (name, value) in [
        ("Access-Control-Allow-Origin", origin),
        ("Access-Control-Allow-Credentials", credentials.as_bytes()),
        (
            "Access-Control-Allow-Methods",
            &allowed(&cors.allow_methods, REQUESTED_METHOD),
        ),
        (
            "Access-Control-Allow-Headers",
            &allowed(&cors.allow_headers, REQUESTED_HEADERS),
        ),
        ("Access-Control-Expose-Headers", &exposed),
        (
            "Access-Control-Max-Age",
            max_age.unwrap_or_default().as_bytes(),
        ),
    ] {
        if !value.is_empty() {
            response.remove(name);
            response.push(name, value);
        }
    }
}

/// Whether a `*` is replaced by the names that it stands for. With credentials, browsers accept no
/// `*`.
fn expands_wildcards(cors: &Cors) -> bool {
    cors.mode == CorsMode::GatewayApi && cors.allow_credentials
}

fn has_wildcard(list: &[String]) -> bool {
    list.iter().any(|item| item == "*")
}

/// Returns the value for `Access-Control-Allow-Origin`.
fn allowed_origin<'a>(cors: &Cors, request: &'a RequestHead) -> Option<&'a [u8]> {
    let origin = request.fields.value("origin");
    let is_listed = |origin: &&[u8]| {
        cors.allow_origins
            .iter()
            .any(|it| matches(it, origin, cors.mode))
    };
    match origin.filter(is_listed) {
        None if has_wildcard(&cors.allow_origins) && expands_wildcards(cors) => origin,
        None if has_wildcard(&cors.allow_origins) => Some(b"*"),
        listed => listed,
    }
}

fn matches(pattern: &str, origin: &[u8], mode: CorsMode) -> bool {
    let Some((start, end)) = pattern.split_once('*').filter(|_| pattern != "*") else {
        return origin.eq_ignore_ascii_case(pattern.as_bytes());
    };
    let label = origin
        .split_at_checked(start.len())
        .and_then(|(first, rest)| {
            let (label, last) = rest.split_at(rest.len().checked_sub(end.len())?);
            (first.eq_ignore_ascii_case(start.as_bytes())
                && last.eq_ignore_ascii_case(end.as_bytes()))
            .then_some(label)
        });
    let is_allowed = |&byte: &u8| {
        byte.is_ascii_alphanumeric()
            || byte == b'-'
            || (byte == b'.' && mode == CorsMode::GatewayApi)
    };
    label.is_some_and(|label| !label.is_empty() && label.iter().all(is_allowed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_is_one_label_and_nothing_else_may_differ() {
        for (origin, is_match) in [
            ("https://a-1.Example.com", true),
            ("https://a.b.example.com", false),
            ("https://.example.com", false),
            ("https://a.example.com:444", false),
            ("http://a.example.com", false),
            ("https://a.example.com.evil.test", false),
            ("xhttps://a.example.com", false),
        ] {
            assert_eq!(
                matches(
                    "https://*.example.com",
                    origin.as_bytes(),
                    CorsMode::IngressNginx
                ),
                is_match,
                "{origin}"
            );
        }
        assert!(!matches("*", b"null", CorsMode::IngressNginx));
    }
}
