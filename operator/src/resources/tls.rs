//! The TLS settings of routes, listeners and pools, and their references to certificates and CAs.

use rota_protocol::config::{self, ClientCertificateMode, Template};
use rota_protocol::units::Count;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{DNS_LABEL, IPV4, OBJECT_NAME};

/// How the route's hosts are served over HTTPS. On a TLS route, it makes the proxy decrypt the
/// connections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteTls {
    /// The Secret with the certificate for the route's hosts. While it is unset or missing, the
    /// listener's default certificate is served, or else a self-signed one.
    pub secret_ref: Option<SecretRef>,
    /// Whether a cleartext request is redirected to HTTPS with a 308.
    #[serde(default = "default_redirect")]
    pub redirect: bool,
    /// Whether HTTPS responses get a Strict-Transport-Security header of one year, without
    /// includeSubDomains. If the backend sends its own, that is kept instead.
    #[serde(default)]
    pub hsts: bool,
    pub client_certificates: Option<RouteClientCertificates>,
}

/// Asks the clients of the route's hosts for a certificate, and checks it for each of the route's
/// requests. A client that fails gets a 400, and one whose connection was made for another host a
/// 421. While the CAs are missing, every request gets a 503.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteClientCertificates {
    /// The CAs to trust, in PEM. If the object also has the key ca.crl, the certificates that it
    /// lists are refused.
    pub ca_ref: CaRef,
    #[serde(default)]
    pub mode: ClientCertificateMode,
    /// How many intermediate CAs may be between a client's certificate and a trusted CA.
    #[serde(default = "config::ClientCertificates::default_max_intermediates")]
    pub max_intermediates: Count<0, 8>,
    /// A regular expression that must match the whole subject, such as CN=billing,O=Shop. Any other
    /// client gets a 403.
    #[schemars(length(min = 1, max = 4096))]
    pub subject_regex: Option<String>,
    /// Whether the backend gets the certificate in ssl-client-cert, as URL-encoded PEM.
    #[serde(default)]
    pub pass_certificate: bool,
    /// The URL that a client is redirected to in place of the 400, with variables.
    pub error_page: Option<Template>,
}

fn default_redirect() -> bool {
    config::RouteTls::default().redirect
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The name of a Secret with tls.crt and tls.key, in the same namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
}

/// The certificate for a client that sends no SNI, or that asks for a host without a certificate.
/// This is allowed only with the protocol HTTPS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CertificateRef {
    /// The Secret's namespace.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub namespace: String,
    /// The name of a Secret with tls.crt and tls.key.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
}

/// Connects to backends with TLS, and verifies their certificates. While an object that is named
/// here is missing or invalid, requests to the pool get a 503. If unset, connections are cleartext.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.insecureSkipVerify || !has(self.caRef)",
    "message": "with this, the CA would play no part: remove one",
    "fieldPath": ".insecureSkipVerify",
}]))]
pub struct PoolTls {
    /// The name that is sent as SNI, and that a backend's certificate must have. Defaults to
    /// NAME.NAMESPACE.svc for a Service, to the externalName for an ExternalName Service, and to
    /// the host for an address.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = server_name_rules()))]
    pub server_name: Option<String>,
    /// If set, a backend's certificate must have one of these DNS names or URIs instead of the
    /// serverName, such as spiffe://example.com/shop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 2048)))]
    pub subject_alt_names: Vec<String>,
    pub ca_ref: Option<CaRef>,
    /// The Secret with the client certificate that the proxy presents to backends. If unset, it
    /// presents none.
    pub client_certificate_ref: Option<SecretRef>,
    /// Accepts any certificate. This still protects against eavesdropping, but not against an
    /// attacker who can redirect traffic.
    #[serde(default)]
    pub insecure_skip_verify: bool,
}

/// Returns the CEL rules that check a server name as the proxy does, except for the number of
/// groups in an IPv6 address.
fn server_name_rules() -> Value {
    let ipv6 = "([0-9a-f]{0,4}:){2,8}[0-9a-f.]*";
    let label = "[a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9_])?";
    json!([{
        "rule": format!(
            "self.matches('(?i)^({IPV4}|{ipv6})$') || \
             self.matches('(?i)^({label}[.])*{label}[.]?$') && !self.matches('(^|[.])[0-9]+[.]?$')"
        ),
        "message": "must be a DNS name or an IP address, without a port",
    }])
}

/// The CAs to trust, in PEM. If unset, the public CAs are trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaRef {
    /// The kind of the object: ConfigMap or Secret. A Secret may be of any type.
    #[serde(default)]
    pub kind: CaKind,
    /// The name of the object, in the same namespace.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key in the object's data.
    #[serde(default = "default_ca_key")]
    #[schemars(length(max = 253), regex(pattern = "^[-._A-Za-z0-9]+$"))]
    pub key: String,
}

fn default_ca_key() -> String {
    "ca.crt".into()
}

impl CaRef {
    /// Refers to the usual key of an object.
    pub fn new(kind: CaKind, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            key: default_ca_key(),
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum CaKind {
    #[default]
    ConfigMap,
    Secret,
}
