//! Certificates and keys, in PEM. The operator and the proxy parse them with this same code, so
//! they agree on which ones are valid.

mod clients;
mod x509;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, alg_id};
use rustls::sign::{CertifiedKey, SigningKey};
use rustls::{InconsistentKeys, RootCertStore};
use serde::{Deserialize, Serialize};

pub use self::clients::{ClientCertificateMode, ClientCertificates};
use self::x509::Fields;
pub use self::x509::validity;
use super::check_host;
use super::policy::check_each;
use crate::decode::FieldError;

pub fn crypto_provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
    PROVIDER.clone()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    /// The leaf certificate, followed by any intermediate CAs.
    pub chain: String,
    pub key: PrivateKey,
}

/// A private key in PKCS #1, PKCS #8 or SEC 1 format. `Debug` does not print it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PrivateKey(pub String);

impl PrivateKey {
    fn load(&self) -> Result<Arc<dyn SigningKey>, &'static str> {
        if self.0.contains("ENCRYPTED") {
            return Err("the key is encrypted: take its passphrase off");
        }
        let der = match PrivateKeyDer::from_pem_slice(self.0.as_bytes()) {
            Ok(der) => der,
            Err(pem::Error::NoItemsFound) => {
                return Err("the key has no PEM block of a PRIVATE KEY");
            }
            Err(_) => return Err("the key is damaged PEM"),
        };
        let loaded = crypto_provider().key_provider.load_private_key(der);
        loaded.map_err(|_| {
            "the key is damaged, or is not RSA of 2,048 to 8,192 bits, ECDSA on P-256, P-384 or \
             P-521, or Ed25519"
        })
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Certificate {
    pub fn expiry(&self) -> Option<SystemTime> {
        Some(validity(certificates_in(&self.chain).ok()?.first()?)?.end)
    }

    /// Parses the chain and the key, and checks that they match. An error never quotes either of
    /// them.
    pub fn load(&self) -> Result<CertifiedKey, String> {
        let chain =
            certificates_in(&self.chain).map_err(|problem| format!("the certificate {problem}"))?;
        let certified = CertifiedKey::new(chain, self.key.load()?);
        if !key_matches(&certified)? {
            return Err("the key does not match the first certificate".into());
        }
        Ok(certified)
    }

    /// Whether release 0.1.0 of the proxy rejects this certificate. That release loads only X.509
    /// version 3, with a key that is RSA of 2,048, 3,072 or 4,096 bits, ECDSA on P-256 or P-384, or
    /// Ed25519.
    pub fn needs_aws_lc(&self) -> bool {
        let Some(fields) = certificates_in(&self.chain)
            .ok()
            .and_then(|chain| Fields::of(chain.first()?))
        else {
            return false;
        };
        let has_old_key = [alg_id::ECDSA_P256, alg_id::ECDSA_P384, alg_id::ED25519]
            .iter()
            .any(|id| fields.has_key(id))
            || matches!(fields.rsa_bits(), Some(2048 | 3072 | 4096));
        fields.is_version_1 || !has_old_key
    }
}

/// Whether the private key belongs to the first certificate of the chain.
fn key_matches(certified: &CertifiedKey) -> Result<bool, String> {
    // rustls can serve a certificate of any X.509 version, but parses only version 3.
    if let Some(fields) = certified.cert.first().and_then(Fields::of)
        && fields.is_version_1
    {
        let public_key = certified.key.public_key();
        return Ok(public_key.is_some_and(|key| *key == *fields.public_key));
    }
    match certified.keys_match() {
        Ok(()) => Ok(true),
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Ok(false),
        Err(error) => Err(format!("the certificate is damaged: {error}")),
    }
}

fn certificates_in(text: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err("has no PEM block of a CERTIFICATE"),
        certificates => certificates.map_err(|_| "is damaged PEM"),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteTls {
    /// A key of the config's `certificates`. Defaults to the listener's default certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// Whether a cleartext request gets a 308 to HTTPS.
    pub redirect: bool,
    /// Whether HTTPS responses get a `Strict-Transport-Security` of one year, unless the backend
    /// sends its own.
    #[serde(skip_serializing_if = "super::sparse::is_default")]
    pub hsts: bool,
    /// Makes the handshakes for the route's hosts ask for a certificate, which its rules then
    /// check.
    #[serde(rename = "clientCertificates", skip_serializing_if = "Option::is_none")]
    pub client_certificates: Option<Box<ClientCertificates>>,
}

impl Default for RouteTls {
    fn default() -> Self {
        Self {
            certificate: None,
            redirect: true,
            hsts: false,
            client_certificates: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTls {
    /// The name that is sent as SNI, and that the backend's certificate must have. Defaults to each
    /// backend's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// If set, the certificate must have one of these DNS names or URIs, instead of the server
    /// name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subject_alt_names: Vec<String>,
    /// The trusted CAs, in PEM. Defaults to the public CAs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate: Option<Certificate>,
    /// Whether any certificate is accepted, without verification.
    #[serde(skip_serializing_if = "super::sparse::is_default")]
    pub insecure_skip_verify: bool,
}

impl BackendTls {
    /// Whether one of the `subject_alt_names` is a URI, rather than a DNS name.
    pub fn is_uri(name: &str) -> bool {
        name.contains("://")
    }

    /// Parses a PEM bundle of CAs. Returns its certificates, and a root store that trusts them.
    pub fn parse_ca(ca: &str) -> Result<(Vec<CertificateDer<'static>>, RootCertStore), String> {
        let certificates = certificates_in(ca).map_err(|problem| format!("it {problem}"))?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        if store.is_empty() {
            Err("none of its certificates can be read".into())
        } else {
            Ok((certificates, store))
        }
    }

    pub(super) fn check(&self) -> Result<(), FieldError> {
        check_server_name(self.server_name.as_deref())?;
        if self.insecure_skip_verify && self.ca.is_some() {
            return Err(FieldError::new(
                "insecureSkipVerify",
                "with this, the CA would play no part: remove one",
            ));
        }
        if self.insecure_skip_verify && !self.subject_alt_names.is_empty() {
            return Err(FieldError::new(
                "insecureSkipVerify",
                "with this, the subjectAltNames would play no part: remove one",
            ));
        }
        check_each("subjectAltNames", &self.subject_alt_names, |name| {
            if Self::is_uri(name) || check_host(name).is_ok() {
                return Ok(());
            }
            let reason = format!("{name:?} is neither a lower-case DNS name nor a URI");
            Err(FieldError::new("", reason))
        })?;
        if let Some(ca) = &self.ca {
            Self::parse_ca(ca).map_err(|reason| FieldError::new("ca", reason))?;
        }
        if let Some(certificate) = &self.client_certificate {
            certificate
                .load()
                .map_err(|reason| FieldError::new("clientCertificate", reason))?;
        }
        Ok(())
    }
}

pub(super) fn check_server_name(name: Option<&str>) -> Result<(), FieldError> {
    match name.filter(|name| ServerName::try_from(*name).is_err()) {
        Some(name) => Err(FieldError::new(
            "serverName",
            format!("{name:?} is not a DNS name or an IP address"),
        )),
        None => Ok(()),
    }
}
