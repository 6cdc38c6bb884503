//! What a route asks of its clients' certificates.

use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BackendTls;
use crate::config::{Template, check_value_regex, sparse};
use crate::decode::FieldError;
use crate::units::Count;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientCertificates {
    /// The trusted CAs, in PEM.
    pub ca: String,
    /// Their lists of revoked certificates, in PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crl: Option<String>,
    #[serde(default)]
    pub mode: ClientCertificateMode,
    #[serde(default = "ClientCertificates::default_max_intermediates")]
    pub max_intermediates: Count<0, 8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject_regex: Option<String>,
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub pass_certificate: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_page: Option<Template>,
}

/// With Required, a client needs a certificate from one of the CAs. With Optional, it may also have
/// none. With Unverified, any client passes. The backend gets the result in ssl-client-verify.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClientCertificateMode {
    #[default]
    Required,
    Optional,
    Unverified,
}

impl ClientCertificates {
    pub const fn default_max_intermediates() -> Count<0, 8> {
        Count::new(1)
    }

    /// Parses a PEM bundle of revocation lists.
    pub fn parse_crl(pem: &str) -> Result<Vec<webpki::CertRevocationList<'static>>, String> {
        let mut lists = Vec::new();
        for der in CertificateRevocationListDer::pem_slice_iter(pem.as_bytes()) {
            let der = der.map_err(|_| "it is damaged PEM")?;
            let list = webpki::OwnedCertRevocationList::from_der(&der)
                .map_err(|error| format!("it cannot be read as a CRL of version 2: {error}"))?;
            lists.push(list.into());
        }
        if lists.is_empty() {
            return Err("it has no PEM block of an X509 CRL".into());
        }
        Ok(lists)
    }

    /// Checks all but the CAs and their lists.
    pub fn check_settings(&self) -> Result<(), FieldError> {
        if let Some(pattern) = &self.subject_regex {
            check_value_regex(pattern).map_err(|why| FieldError::new("subjectRegex", why))?;
        }
        let page = self.error_page.as_ref();
        page.map_or(Ok(()), |page| page.check("errorPage"))
    }

    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        BackendTls::parse_ca(&self.ca).map_err(|why| FieldError::new("ca", why))?;
        if let Some(crl) = &self.crl {
            Self::parse_crl(crl).map_err(|why| FieldError::new("crl", why))?;
        }
        self.check_settings()
    }
}
