//! Secrets and ConfigMaps. The certificates in them are parsed once, when they arrive.
//!
//! Certificates are encoded again, so that a private key or anything else in the same entry does
//! not reach a config.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use pem::{EncodeConfig, LineEnding, Pem};
use rota_protocol::config::{BackendTls, Certificate, PrivateKey};
use rota_protocol::pod::{TLS_CERTIFICATE, TLS_KEY};
use rustls::pki_types::CertificateDer;

use crate::model::KeyPair;
use crate::resources::{CaKind, Key};

/// The usual type of a Secret with a certificate and its key. Other types with the same entries
/// work too.
pub const TLS_SECRET_TYPE: &str = "kubernetes.io/tls";

/// The certificate in a Secret, or why it cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsSecret(pub Result<KeyPair, String>);

impl TlsSecret {
    /// Whether the Secret has a certificate with a name for `host`.
    pub fn covers(&self, host: &str) -> bool {
        self.0.as_ref().is_ok_and(|pair| pair.covers(host))
    }
}

impl From<Secret> for TlsSecret {
    fn from(secret: Secret) -> Self {
        Self(parse_key_pair(text_entries(
            secret.data,
            secret.string_data,
        )))
    }
}

fn parse_key_pair(mut entries: BTreeMap<String, String>) -> Result<KeyPair, String> {
    let mut take = |name| {
        entries
            .remove(name)
            .ok_or_else(|| format!("it has no {name}"))
    };
    let mut certificate = Certificate {
        chain: take(TLS_CERTIFICATE)?,
        key: PrivateKey(take(TLS_KEY)?),
    };
    certificate.chain = encode_pem(&certificate.load()?.cert);
    Ok(certificate.into())
}

/// The kind and key of a [`DataObject`].
pub type DataSource = (CaKind, Key);

/// A ConfigMap or Secret that some object takes CAs, users or headers from.
#[derive(Debug, PartialEq)]
pub enum DataObject {
    Found(BTreeMap<String, DataEntry>),
    Missing,
    Unreadable(String),
}

#[derive(PartialEq)]
pub struct DataEntry {
    pub text: String,
    /// The CA certificates in the text, or why it has none.
    pub ca: Result<String, String>,
}

impl DataEntry {
    /// Returns the bytes of all keys and values.
    pub fn total_size(entries: &BTreeMap<String, Self>) -> usize {
        entries
            .iter()
            .map(|(key, entry)| key.len() + entry.text.len())
            .sum()
    }
}

impl fmt::Debug for DataEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl DataObject {
    fn parse(entries: BTreeMap<String, String>) -> Self {
        let parse_entry = |(key, text): (String, String)| {
            let ca = BackendTls::parse_ca(&text).map(|(certificates, _)| encode_pem(&certificates));
            (key, DataEntry { text, ca })
        };
        Self::Found(entries.into_iter().map(parse_entry).collect())
    }
}

/// Why a [`DataObject`] has no entries, as a sentence.
pub struct DataError {
    pub is_missing: bool,
    pub message: String,
}

impl From<Secret> for DataObject {
    fn from(secret: Secret) -> Self {
        Self::parse(text_entries(secret.data, secret.string_data))
    }
}

impl From<ConfigMap> for DataObject {
    fn from(map: ConfigMap) -> Self {
        Self::parse(text_entries(map.binary_data, map.data))
    }
}

/// Merges an object's binary and text entries. Text wins, as a manifest's `stringData` does in the
/// API server.
fn text_entries(
    binary: Option<BTreeMap<String, ByteString>>,
    text: Option<BTreeMap<String, String>>,
) -> BTreeMap<String, String> {
    let binary = binary
        .into_iter()
        .flatten()
        .map(|(key, bytes)| (key, bytes.0));
    let text = text
        .into_iter()
        .flatten()
        .map(|(key, text)| (key, text.into_bytes()));
    // Some editors start a file with a byte order mark, which would hide its first PEM block.
    let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    binary
        .chain(text)
        .map(|(key, bytes)| (key, decode(&bytes)))
        .collect()
}

fn encode_pem(certificates: &[CertificateDer]) -> String {
    let style = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates
        .iter()
        .map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der.to_vec()), style))
        .collect()
}
