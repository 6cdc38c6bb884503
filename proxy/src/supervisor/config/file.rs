//! Reads the config file of a proxy that runs without Kubernetes.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rota_protocol::config::{Certificate, CheckedRegex, Config, Document};
use rota_protocol::control::{MAX_MESSAGE_SIZE, PublishedConfig};
use rota_protocol::decode::FieldError;
use rota_protocol::release::fingerprint;
use rota_protocol::yaml;
use serde_json::{Map, Value};

use crate::filter::Chain;
use crate::telemetry::metrics::RouteMetrics;

/// The fields that hold PEM: the section, a JSON pointer into each of its entries, and the name.
const PEM_FIELDS: [(&str, &str, &str); 7] = [
    ("certificates", "", "chain"),
    ("certificates", "", "key"),
    ("pools", "/tls", "ca"),
    ("pools", "/tls/clientCertificate", "chain"),
    ("pools", "/tls/clientCertificate", "key"),
    ("routes", "/tls/clientCertificates", "ca"),
    ("routes", "/tls/clientCertificates", "crl"),
];

/// Reads config files. It remembers the regexes and certificates of the last valid one, and checks
/// only those that differ.
#[derive(Default)]
pub struct FileReader {
    regexes: Vec<CheckedRegex>,
    /// Their digests.
    certificates: HashSet<String>,
}

impl FileReader {
    /// Reads and validates a config file. Its revision is a digest of its content.
    pub fn read(&mut self, path: &Path) -> Result<PublishedConfig> {
        let mut read = || {
            let mut config = parse_yaml(&read_bounded(path)?)?;
            inline_pem_files(&mut config, path.parent().unwrap_or(path))?;
            self.check(&config)?;
            anyhow::Ok(PublishedConfig {
                revision: fingerprint(config.to_string().as_bytes()),
                config: Document::of(&config),
            })
        };
        read().with_context(|| path.display().to_string())
    }

    fn check(&mut self, value: &Value) -> Result<(), FieldError> {
        // While these are held, reading the config does not compile them again.
        let regexes = items(&value["routes"])
            .flat_map(|route| items(&route["rules"]))
            .filter_map(|rule| CheckedRegex::new(rule["match"]["pathRegex"].as_str()?).ok())
            .collect();
        let is_valid = |certificate: &_| self.certificates.contains(&digest(certificate));
        let config = Config::read_trusting(value, is_valid)?;
        check_filters(&config)?;
        self.regexes = regexes;
        self.certificates = config.certificates.values().map(digest).collect();
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn digest(Certificate { chain, key }: &Certificate) -> String {
    fingerprint(chain.as_bytes()) + &fingerprint(key.0.as_bytes())
}

fn parse_yaml(text: &[u8]) -> Result<Value> {
    let documents = yaml::documents(text)?;
    ensure!(
        documents.iter().all(|document| document["kind"].is_null()),
        "this holds Kubernetes manifests: turn them into a config with `rota-operator render -f`"
    );
    let count = documents.len();
    let Ok([config]) = <[Value; 1]>::try_from(documents) else {
        bail!("a config is one YAML document, and this has {count}");
    };
    Ok(config)
}

/// Builds each rule's filters. The schema cannot check them, since only this binary knows which
/// filters it has.
fn check_filters(config: &Config) -> Result<(), FieldError> {
    let metrics = RouteMetrics::new("");
    for (route_index, route) in config.routes.iter().enumerate() {
        for (rule_index, rule) in route.rules.iter().enumerate() {
            if !rule.filters.is_empty()
                && let Err(error) = Chain::of(rule, &metrics)
            {
                return Err(error.within(format_args!("routes[{route_index}].rules[{rule_index}]")));
            }
        }
    }
    Ok(())
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?
        .take(MAX_MESSAGE_SIZE as u64 + 1)
        .read_to_end(&mut content)?;
    ensure!(
        content.len() <= MAX_MESSAGE_SIZE,
        "a config may have at most {} MiB",
        MAX_MESSAGE_SIZE >> 20
    );
    Ok(content)
}

/// Replaces each `keyFile` with a `key` that holds the file's content, and likewise for the other
/// [`PEM_FIELDS`]. Paths are relative to `folder`.
fn inline_pem_files(config: &mut Value, folder: &Path) -> Result<()> {
    for (section, pointer, field) in PEM_FIELDS {
        let entries: Vec<_> = match config.get_mut(section) {
            Some(Value::Object(map)) => map
                .iter_mut()
                .map(|(name, it)| (format!(".{name}"), it))
                .collect(),
            Some(Value::Array(list)) => (0..).map(|index| format!("[{index}]")).zip(list).collect(),
            _ => continue,
        };
        for (name, entry) in entries {
            if let Some(Value::Object(fields)) = entry.pointer_mut(pointer) {
                inline_pem_file(fields, field, folder).with_context(|| {
                    format!("{section}{name}{}.{field}File", pointer.replace('/', "."))
                })?;
            }
        }
    }
    Ok(())
}

fn inline_pem_file(fields: &mut Map<String, Value>, field: &str, folder: &Path) -> Result<()> {
    let Some(path) = fields.remove(&format!("{field}File")) else {
        return Ok(());
    };
    ensure!(!fields.contains_key(field), "set this or {field}, not both");
    // A value with a line break may be the key itself, so an error must not quote it.
    let path = path
        .as_str()
        .filter(|path| !path.contains('\n'))
        .context("must be the path of a file")?;
    let content =
        read_bounded(&folder.join(path)).with_context(|| format!("cannot read {path:?}"))?;
    let Ok(pem) = String::from_utf8(content) else {
        bail!("{path:?} is not PEM");
    };
    fields.insert(field.into(), pem.into());
    Ok(())
}
