//! Cross-origin resource sharing.

use rota_http::{Fields, RequestHead};
use rota_protocol::config::Cors;

/// Whether the proxy responds to the request by itself.
pub fn is_preflight(cors: &Cors, request: &RequestHead) -> bool {
    request.method() == b"OPTIONS" && allowed_origin(cors, request).is_some()
}

/// Adds the headers for the request's origin, in place of the backend's.
pub fn add_headers(cors: &Cors, request: &RequestHead, response: &mut Fields) {
    let origin = allowed_origin(cors, request);
    if origin != Some(b"*") {
        response.push("Vary", b"Origin");
    }
    let Some(origin) = origin else { return };
    response.remove("access-control-allow-credentials");
    let credentials = if cors.allow_credentials { "true" } else { "" };
    let max_age = cors.max_age_seconds.map(|seconds| seconds.to_string());
    for (name, value) in [
        ("Access-Control-Allow-Origin", origin),
        ("Access-Control-Allow-Credentials", credentials.as_bytes()),
        (
            "Access-Control-Allow-Methods",
            cors.allow_methods.join(", ").as_bytes(),
        ),
        (
            "Access-Control-Allow-Headers",
            cors.allow_headers.join(", ").as_bytes(),
        ),
        (
            "Access-Control-Expose-Headers",
            cors.expose_headers.join(", ").as_bytes(),
        ),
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

/// Returns the value for `Access-Control-Allow-Origin`. With `*` the origin is never repeated,
/// which would let any site make requests with the user's cookies.
fn allowed_origin<'a>(cors: &Cors, request: &'a RequestHead) -> Option<&'a [u8]> {
    let origin = request.fields.value("origin");
    let listed = origin.filter(|origin| cors.allow_origins.iter().any(|it| matches(it, origin)));
    listed.or(cors
        .allow_origins
        .iter()
        .any(|it| it == "*")
        .then_some(b"*"))
}

fn matches(pattern: &str, origin: &[u8]) -> bool {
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
    label.is_some_and(|label| {
        !label.is_empty()
            && label
                .iter()
                .all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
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
                matches("https://*.example.com", origin.as_bytes()),
                is_match,
                "{origin}"
            );
        }
        assert!(!matches("*", b"null"));
    }
}
