//! The TLS client config of a pool, and the verification of its backends' certificates.

use std::sync::{Arc, LazyLock};

use rota_protocol::config::{BackendTls, PoolProtocol, crypto_provider};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tracing::debug;

use super::backend_errors::is_webpki_error;
use super::key_exchange;

static PUBLIC_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| Arc::new(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect()));

pub fn client_config(settings: &BackendTls, protocol: PoolProtocol) -> Result<ClientConfig, Error> {
    let verifier = Arc::new(Verifier::new(settings)?);
    let builder = ClientConfig::builder_with_provider(key_exchange::ALL.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match &settings.client_certificate {
        Some(certificate) => {
            let key = certificate.load().map_err(Error::General)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    };
    let alpn = if protocol == PoolProtocol::Http2 {
        "h2"
    } else {
        "http/1.1"
    };
    config.alpn_protocols = vec![alpn.into()];
    rota_tls::configure_client(&mut config);
    Ok(config)
}

/// Standard certificate verification, except that a backend may present one of the pool's CA
/// certificates as its own.
///
/// `openssl req -x509` marks every self-signed certificate as a CA, and rustls would refuse such a
/// certificate from a server.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    /// The pool's CA certificates. Empty if the pool trusts the public CAs.
    ca_certificates: Vec<CertificateDer<'static>>,
    /// If there are any, the certificate needs one of them instead of the server name.
    subject_alt_names: Vec<String>,
    /// Skips the check of the handshake's signature too. That would prove only that the backend has
    /// the key of a certificate that anyone could have made, and rustls cannot check it for X.509
    /// version 1 or for a small key.
    skip_verify: bool,
}

impl Verifier {
    fn new(settings: &BackendTls) -> Result<Self, Error> {
        let (ca_certificates, roots) = match &settings.ca {
            Some(ca) => {
                let (certificates, roots) = BackendTls::parse_ca(ca).map_err(Error::General)?;
                (certificates, Arc::new(roots))
            }
            None => (Vec::new(), PUBLIC_ROOTS.clone()),
        };
        let standard = WebPkiServerVerifier::builder_with_provider(roots, crypto_provider())
            .build()
            .map_err(|error| Error::General(error.to_string()))?;
        Ok(Self {
            standard,
            ca_certificates,
            subject_alt_names: settings.subject_alt_names.clone(),
            skip_verify: settings.insecure_skip_verify,
        })
    }

    fn verify_name(&self, leaf: &CertificateDer, name: &ServerName) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.subject_alt_names.is_empty() {
            return verify_server_name(&parsed, name);
        }
        let names =
            webpki::EndEntityCert::try_from(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let is_present = |wanted: &String| match wanted.strip_prefix('*') {
            _ if BackendTls::is_uri(wanted) => names.valid_uri_names().any(|uri| uri == wanted),
            Some(suffix) => names
                .valid_dns_names()
                .any(|it| it.to_ascii_lowercase().ends_with(suffix)),
            None => ServerName::try_from(wanted.as_str())
                .is_ok_and(|wanted| verify_server_name(&parsed, &wanted).is_ok()),
        };
        if self.subject_alt_names.iter().any(is_present) {
            return Ok(());
        }
        Err(CertificateError::NotValidForName.into())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.skip_verify {
            return Ok(ServerCertVerified::assertion());
        }
        // webpki checks the validity period first, then the CA flag and the chain, and the name
        // last.
        match self
            .standard
            .verify_server_cert(leaf, intermediates, name, ocsp, now)
        {
            Ok(verified) if self.subject_alt_names.is_empty() => return Ok(verified),
            Ok(_)
            | Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => {}
            Err(error)
                if is_webpki_error(&error, webpki::Error::CaUsedAsEndEntity)
                    && self.ca_certificates.iter().any(|ca| ca == leaf) =>
            {
                debug!(?name, "a backend's certificate is the pool's CA");
            }
            Err(error) => return Err(error),
        }
        self.verify_name(leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skip_verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.standard
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skip_verify {
            return Ok(HandshakeSignatureValid::assertion());
        }
        self.standard
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
