//! Removes private keys, and values that may be credentials, from a config before it is shown.
//!
//! This works on the JSON text and not on this release's types. So it also finds a key in a field
//! that a later release added, and never holds a parsed tree of a large config in memory.

use std::collections::BTreeMap;

use rota_protocol::control::PublishedConfig;
use rota_protocol::inspect::HIDDEN;
use serde_json::Result;
use serde_json::value::{RawValue, to_raw_value};

/// Anything nested deeper than this is hidden. No valid config is.
const MAX_DEPTH: usize = 32;

/// Matches any key of a map, and any item of a list.
const ANY: &str = "*";

/// Where users put credentials. Response headers are not listed, since every client sees those.
const CREDENTIAL_PATHS: [&str; 11] = [
    "config.routes.*.rules.*.basicAuth.users.*",
    "config.routes.*.rules.*.externalAuth.requestHeaders.*.value",
    "config.routes.*.rules.*.errorPages.requestHeaders.*.value",
    "config.routes.*.rules.*.mirrors.*.requestHeaders.*.value",
    "config.routes.*.rules.*.headerRules.request.*.value",
    "config.routes.*.rules.*.match.cookies.*.value",
    "config.routes.*.rules.*.match.headers.*.value",
    "config.routes.*.rules.*.requestHeaders.set.*",
    "config.routes.*.rules.*.requestHeaders.add.*",
    "config.routes.*.rules.*.filters.*.settings.*",
    "config.pools.*.backends.*.setHeaders.*",
];

/// Paths with a query, which may have a token.
const TARGET_PATHS: [&str; 2] = [
    "config.routes.*.rules.*.externalAuth.path",
    "config.routes.*.rules.*.mirrors.*.path",
];

/// Returns the config as JSON, with each secret replaced by [`HIDDEN`].
pub fn redact(published: &PublishedConfig) -> Result<String> {
    let redacted = redact_value(&to_raw_value(published)?, &[])?;
    Ok(redacted.get().to_owned())
}

fn is_one_of(patterns: &[&str], path: &[&str]) -> bool {
    patterns.iter().any(|pattern| {
        let mut parts = pattern.split('.');
        let matches = |key: &&str| parts.next().is_some_and(|part| part == ANY || part == *key);
        path.iter().all(matches) && parts.next().is_none()
    })
}

/// Redacts `json`, which the keys in `path` lead to.
fn redact_value(json: &RawValue, path: &[&str]) -> Result<Box<RawValue>> {
    if path.len() > MAX_DEPTH || is_one_of(&CREDENTIAL_PATHS, path) {
        return to_raw_value(HIDDEN);
    }
    let text = json.get();
    match text.as_bytes().first() {
        Some(b'{') => redact_map(serde_json::from_str(text)?, path),
        Some(b'[') => redact_list(serde_json::from_str(text)?, path),
        Some(b'"') => match serde_json::from_str::<String>(text)? {
            pem if pem.contains("PRIVATE KEY") => to_raw_value(&only_certificates(&pem)),
            target if is_one_of(&TARGET_PATHS, path) => match target.split_once('?') {
                Some((start, _)) => to_raw_value(&format!("{start}?{HIDDEN}")),
                None => Ok(json.to_owned()),
            },
            _ => Ok(json.to_owned()),
        },
        _ => Ok(json.to_owned()),
    }
}

fn redact_map(fields: BTreeMap<String, &RawValue>, path: &[&str]) -> Result<Box<RawValue>> {
    let is_certificate = fields.contains_key("chain");
    let mut redacted = BTreeMap::new();
    for (name, value) in fields {
        let is_private_key = is_certificate && name == "key" && value.get().starts_with('"');
        let value = if is_private_key {
            to_raw_value(HIDDEN)?
        } else {
            redact_value(value, &[path, &[&name]].concat())?
        };
        redacted.insert(name, value);
    }
    to_raw_value(&redacted)
}

fn redact_list(items: Vec<&RawValue>, path: &[&str]) -> Result<Box<RawValue>> {
    let path = [path, &[ANY]].concat();
    let redacted = items.into_iter().map(|item| redact_value(item, &path));
    to_raw_value(&redacted.collect::<Result<Vec<_>>>()?)
}

/// Keeps the certificates of a PEM text that also holds a private key. One file often has both, and
/// is then given as the chain and as the key.
fn only_certificates(pem: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let mut certificates = String::new();
    for block in pem.split(BEGIN).skip(1) {
        // A dash in the body means that another block, perhaps the key, starts inside this one.
        if let Some((body, _)) = block.split_once(END)
            && !body.contains('-')
        {
            certificates.extend([BEGIN, body, END, "\n"]);
        }
    }
    certificates + HIDDEN
}

#[cfg(test)]
mod tests {
    use rota_protocol::config::Document;
    use serde_json::{Value, json};

    use super::*;

    const KEY: &str = "-----BEGIN EC PRIVATE KEY-----\nsecret\n-----END EC PRIVATE KEY-----\n";
    const CHAIN: &str = "-----BEGIN CERTIFICATE-----\npublic\n-----END CERTIFICATE-----\n";

    fn redacted(config: &Value) -> Value {
        let published = PublishedConfig {
            revision: "r1".into(),
            config: Document::of(config),
        };
        serde_json::from_str::<Value>(&redact(&published).unwrap()).unwrap()["config"].take()
    }

    #[test]
    fn a_key_is_hidden_wherever_it_is() {
        let unclosed = format!("-----BEGIN CERTIFICATE-----\n{KEY}-----END CERTIFICATE-----");
        let config = json!({
            "certificates": {
                "bare": {"chain": CHAIN, "key": "secret"},
                "both": {"chain": format!("{KEY}{CHAIN}")},
            },
            "novelty": [{"signer": KEY}, unclosed],
        });
        let expected = json!({
            "certificates": {
                "bare": {"chain": CHAIN, "key": HIDDEN},
                "both": {"chain": format!("{CHAIN}{HIDDEN}")},
            },
            "novelty": [{"signer": HIDDEN}, HIDDEN],
        });
        assert_eq!(redacted(&config), expected);
    }

    #[test]
    fn everything_else_is_unchanged() {
        let config = json!({
            "pools": {"chain": {"weight": 1.5}, "key": {"setHeaders": {"key": "\"é\"\n"}}},
            "a": [null],
        });
        assert_eq!(redacted(&config), config);
    }
}
