//! Asks a client for its certificate. The handshake proves that the client has the certificate's
//! key, and `policy` then decides for each request whether it is trusted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use rota_protocol::config::crypto_provider;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use serde::{Deserialize, Serialize};

/// A handshake message has at most 64 KiB, so a larger list of CAs is not sent.
const MAX_HINTS_SIZE: usize = 32 << 10;

/// What a client has presented in a handshake that asked for a certificate, or in any handshake
/// with a Gateway.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientIdentity {
    /// The client's SNI, in lower case.
    pub server_name: Option<String>,
    /// The client's certificate and its intermediates, or nothing.
    pub chain: Vec<Bytes>,
    #[serde(skip)]
    pub verified: Mutex<Option<Verified>>,
    /// Set once a Gateway's CAs have changed, and no longer accept the chain.
    #[serde(skip)]
    pub is_refused: AtomicBool,
}

/// The result of the latest check of a chain.
#[derive(Clone)]
pub struct Verified {
    pub check: u64,
    pub time: Instant,
    pub error: Option<String>,
    pub subject: String,
    pub issuer: String,
}

impl ClientIdentity {
    pub fn new(server_name: Option<String>, chain: Vec<Bytes>) -> Self {
        Self {
            server_name,
            chain,
            verified: Mutex::default(),
            is_refused: false.into(),
        }
    }
}

/// Decides in the handshake whether a client's certificate is trusted.
pub trait Trust: Send + Sync {
    fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
    ) -> Result<(), webpki::Error>;
}

/// How a handshake asks for a certificate.
pub struct CertificateRequest {
    /// The names of the CAs, by which a client chooses its certificate.
    hints: Vec<DistinguishedName>,
    /// If set, the handshake fails without a trusted certificate. Otherwise any passes, and so does
    /// a client without one.
    required: Option<Arc<dyn Trust>>,
}

impl CertificateRequest {
    pub fn new(mut hints: Vec<DistinguishedName>, required: Option<Arc<dyn Trust>>) -> Self {
        if hints.iter().map(|name| name.as_ref().len()).sum::<usize>() > MAX_HINTS_SIZE {
            hints.clear();
        }
        Self { hints, required }
    }
}

impl fmt::Debug for CertificateRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hints.fmt(f)
    }
}

impl ClientCertVerifier for CertificateRequest {
    fn client_auth_mandatory(&self) -> bool {
        self.required.is_some()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(trust) = &self.required {
            let result = trust.verify(leaf, intermediates);
            result.map_err(|error| CertificateError::Other(OtherError(Arc::new(error))))?;
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &crypto_provider().signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &crypto_provider().signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto_provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
