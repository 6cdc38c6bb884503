//! Loads the certificates of a worker, and builds the TLS server config of each listener.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::Certificate;
use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::{
    ClientHello, NoServerSessionStorage, ParsedCertificate, ProducesTickets, ResolvesServerCert,
};
use rustls::sign::CertifiedKey;
use tracing::{debug, info, warn};

use super::clients::CertificateRequest;
use super::key_exchange;
use super::tickets::Ticketer;
use crate::ipc::TicketKey;
use crate::routing::SniTable;

/// A worker's certificates, by their names in the config, and its session ticket keys.
#[derive(Default)]
pub struct Certificates {
    loaded: BTreeMap<String, LoadedCertificate>,
    ticketer: Arc<Ticketer>,
}

struct LoadedCertificate {
    source: Certificate,
    /// `None` if the certificate or its key is invalid.
    key: Option<Arc<CertifiedKey>>,
}

impl LoadedCertificate {
    fn new(name: &str, source: Certificate) -> Self {
        let key = match source.load() {
            Ok(key) => {
                debug!(name, "loaded a certificate");
                Some(Arc::new(key))
            }
            Err(reason) => {
                warn!(name, "a certificate is not used: {reason}");
                None
            }
        };
        Self { source, key }
    }
}

impl Certificates {
    /// Replaces all certificates, and returns the names of those that have come, gone or changed.
    pub fn configure(&mut self, certificates: BTreeMap<String, Certificate>) -> BTreeSet<String> {
        let all = self.loaded.keys().map(|name| (name.clone(), None));
        let mut changes: BTreeMap<_, _> = all.collect();
        changes.extend(
            certificates
                .into_iter()
                .map(|(name, source)| (name, Some(source))),
        );
        self.apply_patch(changes)
    }

    /// Like [`Self::configure`], for only some certificates. `None` removes one. An unchanged
    /// certificate is not parsed again.
    pub fn apply_patch(
        &mut self,
        changes: BTreeMap<String, Option<Certificate>>,
    ) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        for (name, source) in changes {
            if self.loaded.get(&name).map(|loaded| &loaded.source) == source.as_ref() {
                continue;
            }
            match source {
                Some(source) => self
                    .loaded
                    .insert(name.clone(), LoadedCertificate::new(&name, source)),
                None => self.loaded.remove(&name),
            };
            changed.insert(name);
        }
        changed
    }

    pub fn set_ticket_keys(&self, keys: &[TicketKey]) {
        self.ticketer.set_keys(keys);
    }

    /// Builds the config of an HTTPS listener that serves the certificates of `table`.
    pub fn server_config(&self, table: SniTable<CertifiedKey>) -> Arc<ServerConfig> {
        let resolver = Arc::new(SniResolver(table));
        let clients = Clients::Anonymous(self.ticketer.clone());
        Arc::new(build_config(&key_exchange::FAST, resolver, clients))
    }

    /// Returns `None` unless `name` is that of a valid certificate.
    pub fn get(&self, name: Option<&str>) -> Option<Arc<CertifiedKey>> {
        self.loaded.get(name?)?.key.clone()
    }
}

/// How one client's handshake differs from the usual one of its listener.
#[derive(Default)]
pub struct HandshakeOptions {
    pub certificate_request: Option<CertificateRequest>,
    /// Whether the plaintext goes to a backend as it is, so that the proxy agrees to no protocol.
    pub is_stream: bool,
}

/// Returns the listener's config, or a copy for a client that has `options` or needs all key
/// exchange groups.
pub fn config_for_client(
    hello: &ClientHello,
    listener: Arc<ServerConfig>,
    options: HandshakeOptions,
) -> Arc<ServerConfig> {
    let groups = hello.named_groups();
    let provider = if groups.is_some_and(key_exchange::needs_slow_group) {
        debug!(
            ?groups,
            "enabling the slow key exchange groups for a client"
        );
        &key_exchange::ALL
    } else if options.certificate_request.is_some() || options.is_stream {
        &key_exchange::FAST
    } else {
        return listener;
    };
    let clients = options.certificate_request.map_or_else(
        || Clients::Anonymous(listener.ticketer.clone()),
        Clients::Asked,
    );
    let mut config = build_config(provider, listener.cert_resolver.clone(), clients);
    if options.is_stream {
        config.alpn_protocols.clear();
    }
    Arc::new(config)
}

enum Clients {
    Anonymous(Arc<dyn ProducesTickets>),
    /// Such a handshake is never resumed, so each connection proves that it has the key.
    Asked(CertificateRequest),
}

fn build_config(
    provider: &Arc<CryptoProvider>,
    resolver: Arc<dyn ResolvesServerCert>,
    clients: Clients,
) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider has ciphers for TLS 1.2 and 1.3");
    let mut config = match clients {
        Clients::Asked(request) => builder
            .with_client_cert_verifier(Arc::new(request))
            .with_cert_resolver(resolver),
        Clients::Anonymous(ticketer) => {
            let mut config = builder.with_no_client_auth().with_cert_resolver(resolver);
            config.ticketer = ticketer;
            config
        }
    };
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    // Sessions are stored only in tickets, so that any worker can resume them.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    rota_tls::configure_server(&mut config);
    config
}

/// Lets rustls choose a certificate from a listener's [`SniTable`].
#[derive(Debug)]
struct SniResolver(SniTable<CertifiedKey>);

impl ResolvesServerCert for SniResolver {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name();
        let key = self.0.find(name, |key, name| {
            key.key.choose_scheme(hello.signature_schemes()).is_some() && is_valid_for(key, name)
        });
        if key.is_none() {
            info!(
                name,
                "no certificate for a client: give its route a tls.secretRef, or set a \
                 defaultCertificateRef"
            );
        }
        key.cloned()
    }
}

/// Returns whether the certificate's subject alternative names cover `name`.
fn is_valid_for(key: &CertifiedKey, name: &str) -> bool {
    let Ok(certificate) = key.end_entity_cert().and_then(ParsedCertificate::try_from) else {
        return false;
    };
    ServerName::try_from(name).is_ok_and(|name| verify_server_name(&certificate, &name).is_ok())
}
