//! Certificates, and TLS settings for a test's own clients and backends.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rota_protocol::config::{Certificate, PrivateKey, crypto_provider};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// A root, and an intermediate that issues. So nothing verifies unless its whole chain is sent.
pub struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
}

fn parameters_of_ca(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters
}

impl Authority {
    pub fn new() -> Self {
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(parameters_of_ca("root"), key()).unwrap();
        Self { intermediate: CertifiedIssuer::signed_by(parameters_of_ca("intermediate"), key(), &root).unwrap(), root }
    }

    pub fn pem(&self) -> String {
        self.root.pem()
    }

    pub fn issue(&self, name: &str) -> Certificate {
        let key = KeyPair::generate().unwrap();
        let own = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.intermediate).unwrap();
        Certificate { chain: own.pem() + &self.intermediate.pem(), key: PrivateKey(key.serialize_pem()) }
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.root.der().clone()).unwrap();
        roots.into()
    }

    /// For a client that trusts it, and offers `protocol`.
    pub fn client(&self, protocol: &str) -> Arc<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        let mut config = builder.unwrap().with_root_certificates(self.roots()).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        config.into()
    }
}

/// With `clients`, each client needs a certificate from there.
pub fn tls_server(certificate: &Certificate, clients: Option<&Authority>) -> Arc<ServerConfig> {
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
        WebPkiClientVerifier::builder_with_provider(authority.roots(), crypto_provider()).build().unwrap()
    });
    let builder = ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions().unwrap();
    let key = SingleCertAndKey::from(certificate.load().unwrap());
    let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(Arc::new(key));
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    config.into()
}
