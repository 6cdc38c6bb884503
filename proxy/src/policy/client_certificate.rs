//! Checks a connection's client certificate against a route's CAs.
//!
//! The handshake only proves that the client has the certificate's key. Trust is decided here, for
//! each request, so it always follows the route that the request has reached and its current CAs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rota_http::{Fields, RequestHead};
use rota_protocol::config::{
    BackendTls, ClientCertificateMode, ClientCertificates, PathRegex, crypto_provider,
};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, KeyUsage, RevocationOptionsBuilder, UnknownStatusPolicy,
    VerifiedPath,
};
use x509_cert::der::Decode;

use super::variables::host_of;
use crate::net::tls::{CertificateRequest, ClientIdentity, Trust, Verified};

/// How long a connection's result is used again. A certificate may expire meanwhile.
const RECHECK_AFTER: Duration = Duration::from_secs(60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
const HEADERS: [&str; 4] = [
    "ssl-client-verify",
    "ssl-client-subject-dn",
    "ssl-client-issuer-dn",
    "ssl-client-cert",
];

pub struct CertificateCheck {
    pub settings: ClientCertificates,
    roots: RootCertStore,
    revoked: Vec<CertRevocationList<'static>>,
    subject: Option<PathRegex>,
    /// Identifies these settings, so that a connection's cached result is not used for other ones.
    id: u64,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("the connection was made for another host, or before the host asked for certificates")]
    Misdirected,
    #[error("the client has sent no certificate")]
    Missing,
    #[error("the client's certificate is not trusted: {0}")]
    Untrusted(String),
    #[error("the subject of the client's certificate does not match the route's subjectRegex")]
    WrongSubject,
}

/// The values of [`HEADERS`].
pub struct CertificateHeaders([String; 4]);

impl CertificateCheck {
    /// `settings` have been checked with their route.
    pub fn new(settings: &ClientCertificates) -> Result<Self, String> {
        let revoked = settings.crl.as_deref().map(ClientCertificates::parse_crl);
        Ok(Self {
            roots: BackendTls::parse_ca(&settings.ca)?.1,
            revoked: revoked.transpose()?.unwrap_or_default(),
            subject: settings
                .subject_regex
                .as_deref()
                .map(PathRegex::new)
                .transpose()?,
            settings: settings.clone(),
            id: fastrand::u64(..),
        })
    }

    /// With `may_fail`, a handshake fails if it lacks a certificate that is required.
    pub fn request(self: &Arc<Self>, may_fail: bool) -> CertificateRequest {
        let mode = self.settings.mode;
        let hints = match mode {
            ClientCertificateMode::Unverified => Vec::new(),
            _ => self.roots.subjects(),
        };
        let is_required = may_fail && mode == ClientCertificateMode::Required;
        CertificateRequest::new(hints, is_required.then(|| self.clone() as _))
    }

    /// `identity` is `None` unless the connection's handshake has asked for a certificate.
    pub fn check(
        &self,
        request: &RequestHead,
        is_tls: bool,
        identity: Option<&ClientIdentity>,
    ) -> Result<CertificateHeaders, CertificateError> {
        let is_for_host = |identity: &ClientIdentity| {
            let name = identity.server_name.as_ref();
            name.is_none_or(|name| name.trim_end_matches('.').as_bytes() == host_of(request))
        };
        if is_tls && !identity.is_some_and(is_for_host) {
            return Err(CertificateError::Misdirected);
        }
        self.check_identity(identity)
    }

    /// Like [`Self::check`], whichever host the connection was made for.
    pub fn check_identity(
        &self,
        identity: Option<&ClientIdentity>,
    ) -> Result<CertificateHeaders, CertificateError> {
        let mode = self.settings.mode;
        let verified = identity.and_then(|identity| self.verify_cached(identity));
        let headers = match verified {
            None if mode == ClientCertificateMode::Required => {
                return Err(CertificateError::Missing);
            }
            None => ["NONE".into(), String::new(), String::new(), String::new()],
            Some(Verified {
                error: Some(why), ..
            }) if mode != ClientCertificateMode::Unverified => {
                return Err(CertificateError::Untrusted(why));
            }
            Some(Verified {
                error,
                subject,
                issuer,
                ..
            }) => {
                let result = error.map_or("SUCCESS".into(), |why| format!("FAILED:{why}"));
                let leaf = identity
                    .and_then(|it| it.chain.first())
                    .filter(|_| self.settings.pass_certificate);
                [
                    result,
                    subject,
                    issuer,
                    leaf.map_or(String::new(), |der| escaped_pem(der)),
                ]
            }
        };
        match &self.subject {
            Some(regex) if !regex.is_match(headers[1].as_bytes()) => {
                Err(CertificateError::WrongSubject)
            }
            _ => Ok(CertificateHeaders(headers)),
        }
    }

    /// Returns `None` if the client has sent no certificate.
    fn verify_cached(&self, identity: &ClientIdentity) -> Option<Verified> {
        let chain = Vec::from_iter(
            identity
                .chain
                .iter()
                .map(|der| CertificateDer::from(&der[..])),
        );
        let (leaf, intermediates) = chain.split_first()?;
        let mut cached = identity.verified.lock();
        cached.take_if(|it| it.check != self.id || it.time.elapsed() > RECHECK_AFTER);
        let verified = cached.get_or_insert_with(|| {
            let parsed = x509_cert::Certificate::from_der(leaf).map(|it| it.tbs_certificate);
            let names = parsed
                .map(|it| [it.subject, it.issuer].map(|name| escape_controls(&name.to_string())));
            let [subject, issuer] = names.unwrap_or_default();
            Verified {
                check: self.id,
                time: Instant::now(),
                error: self
                    .verify(leaf, intermediates)
                    .err()
                    .map(|error| error.to_string()),
                subject,
                issuer,
            }
        });
        Some(verified.clone())
    }
}

impl Trust for CertificateCheck {
    fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
    ) -> Result<(), webpki::Error> {
        // The time to verify a chain grows exponentially with its number of intermediates. A client
        // may send its root and one unused certificate too.
        let useful = self.settings.max_intermediates.get() as usize + 2;
        let intermediates = &intermediates[..intermediates.len().min(useful)];
        let lists = Vec::from_iter(&self.revoked);
        let revocation = RevocationOptionsBuilder::new(&lists).map(|options| {
            options
                .with_status_policy(UnknownStatusPolicy::Allow)
                .build()
        });
        let is_short = |path: &VerifiedPath| {
            if path.intermediate_certificates().count()
                > self.settings.max_intermediates.get() as usize
            {
                return Err(webpki::Error::MaximumPathDepthExceeded);
            }
            Ok(())
        };
        EndEntityCert::try_from(leaf)?
            .verify_for_usage(
                crypto_provider().signature_verification_algorithms.all,
                &self.roots.roots,
                intermediates,
                UnixTime::now(),
                KeyUsage::client_auth(),
                revocation.ok(),
                Some(&is_short),
            )
            .map(drop)
    }
}

impl CertificateHeaders {
    /// Replaces any headers of these names, even those of a trusted proxy.
    pub fn set(&self, fields: &mut Fields) {
        for (name, value) in HEADERS.iter().zip(&self.0) {
            fields.remove_any_spelling(name);
            if !value.is_empty() {
                fields.push(name, value.as_bytes());
            }
        }
    }
}

fn escape_controls(name: &str) -> String {
    let escape = |c: char| {
        if c.is_ascii_control() {
            format!("\\{:02X}", c as u8)
        } else {
            c.into()
        }
    };
    name.chars().map(escape).collect()
}

fn escaped_pem(der: &[u8]) -> String {
    let mut pem = String::from("-----BEGIN CERTIFICATE-----\n");
    for line in der.chunks(48) {
        BASE64_STANDARD.encode_string(line, &mut pem);
        pem.push('\n');
    }
    pem += "-----END CERTIFICATE-----\n";
    utf8_percent_encode(&pem, ESCAPED).to_string()
}
