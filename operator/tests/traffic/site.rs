//! Manifests in one namespace, and the proxy that serves them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rota_protocol::config::{BackendTls, Certificate, PrivateKey, crypto_provider};
use rota_protocol::yaml;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::backend::{Backend, Message};
use crate::server::{Server, fleet_and_class, render};

#[derive(Default)]
pub struct Site {
    /// Fields for the fleet's spec.
    pub fleet: Value,
    manifests: Vec<Value>,
    backends: BTreeMap<String, Backend>,
    server: Option<Server>,
}

impl Site {
    /// Has the Service `app`.
    pub fn new() -> Self {
        let mut site = Self::default();
        site.service("app", 1);
        site
    }

    /// Starts a backend, and returns its port.
    pub fn backend(&mut self, name: &str, tls: Option<Arc<ServerConfig>>) -> u16 {
        let backend = self
            .backends
            .entry(name.into())
            .or_insert_with(|| Backend::start(name, tls));
        backend.address.port()
    }

    /// Adds a Service. Its backends have its name, and a number if there are several.
    pub fn service(&mut self, name: &str, count: usize) -> &mut Value {
        for index in 0..count {
            let backend = if count == 1 {
                name.to_owned()
            } else {
                format!("{name}{index}")
            };
            let port = self.backend(&backend, None);
            self.endpoint(name, port);
        }
        let spec = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
        self.add("v1", "Service", name, json!({"spec": spec}))
    }

    pub fn endpoint(&mut self, service: &str, port: u16) -> &mut Value {
        let fields = json!({"addressType": "IPv4", "ports": [{"port": port}], "endpoints": [{"addresses": ["127.0.0.1"]}]});
        let slice = self.add(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            &format!("{service}-{port}"),
            fields,
        );
        slice["metadata"]["labels"] = json!({
            "kubernetes.io/service-name": service,
            "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
        });
        slice
    }

    pub fn secret(&mut self, name: &str, data: Value) {
        self.add("v1", "Secret", name, json!({"stringData": data}));
    }

    pub fn config_map(&mut self, name: &str, data: Value) {
        self.add("v1", "ConfigMap", name, json!({"data": data}));
    }

    /// Adds an Ingress for `place`, a host and a path, that leads to `app`.
    pub fn ingress(&mut self, place: &str, annotations: Value) -> &mut Value {
        self.ingress_to("app", place, annotations)
    }

    pub fn ingress_to(&mut self, service: &str, place: &str, annotations: Value) -> &mut Value {
        let (host, path) = place.split_once('/').unwrap_or((place, ""));
        let backend = json!({"service": {"name": service, "port": {"number": 80}}});
        let path = json!({"path": format!("/{path}"), "pathType": "ImplementationSpecific", "backend": backend});
        let spec = json!({"ingressClassName": "rota", "rules": [{"host": host, "http": {"paths": [path]}}]});
        let number = self.manifests.len();
        let ingress = self.add(
            "networking.k8s.io/v1",
            "Ingress",
            &format!("i{number}"),
            json!({"spec": spec}),
        );
        ingress["metadata"]["creationTimestamp"] =
            format!("{}-01-01T00:00:00Z", 2000 + number).into();
        for (name, value) in annotations.as_object().unwrap() {
            ingress["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{name}")] =
                value.clone();
        }
        ingress
    }

    pub fn add(&mut self, version: &str, kind: &str, name: &str, mut object: Value) -> &mut Value {
        object["apiVersion"] = version.into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": name, "namespace": "shop"});
        self.manifests.push(object);
        self.manifests.last_mut().unwrap()
    }

    pub fn start(&mut self) {
        self.server = Some(Server::rendered(|http, https| {
            let mut manifests = fleet_and_class(http, https, false);
            for (name, value) in self.fleet.as_object().into_iter().flatten() {
                manifests[0]["spec"][name] = value.clone();
            }
            [manifests, self.manifests.clone()].concat()
        }));
    }

    /// Checks that the Ingress which was added last is not served, and removes it.
    #[track_caller]
    pub fn assert_last_is_refused(&mut self, cause: &str) {
        let manifests = [fleet_and_class(8080, 8443, false), self.manifests.clone()].concat();
        let errors =
            String::from_utf8(render(&TempDir::new().unwrap(), &manifests).stderr).unwrap();
        let name = self.manifests.pop().unwrap()["metadata"]["name"].take();
        let start = format!(
            "error: site.json: Ingress shop/{}: ",
            name.as_str().unwrap()
        );
        let says_so = |line: &str| {
            line.starts_with(&start) && line.contains(cause) && line.contains("not served")
        };
        assert!(errors.lines().any(says_so), "{errors}");
    }

    fn server(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    /// Returns where the Gateway `main` listens for the URL's port, or else where the fleet does.
    pub fn address_for(&self, url: &str) -> SocketAddr {
        let is_https = url.starts_with("https:");
        let mut address = self.server().addresses[usize::from(is_https)];
        let port = url.split('/').nth(2).and_then(|it| it.split_once(':'));
        let port = port.map_or(if is_https { "443" } else { "80" }, |(_, port)| port);
        let config = fs::read(self.server().folder.path().join("config.yaml")).unwrap();
        let config = yaml::documents(&config).unwrap().remove(0);
        let mut listeners = config["listeners"].as_array().unwrap().iter();
        if let Some(listener) = listeners.find(|it| it["name"] == format!("shop/main:{port}")) {
            address.set_port(listener["port"].as_u64().unwrap() as u16);
        }
        address
    }

    /// Writes `NAME.pem`, for curl's `--cert`.
    pub fn save(&self, name: &str, certificate: &Certificate) {
        let path = self.server().folder.path().join(format!("{name}.pem"));
        fs::write(path, certificate.chain.clone() + &certificate.key.0).unwrap();
    }

    /// Runs curl, which connects to the proxy whatever the URL's host. An argument that does not
    /// start with a dash is a header.
    pub fn curl(&self, url: &str, arguments: &[&str]) -> Message {
        let address = self.address_for(url);
        let mut curl = Command::new("curl");
        curl.args([
            "-qsik",
            "--max-time",
            "30",
            "--noproxy",
            "*",
            "--path-as-is",
            "--connect-to",
            &format!("::{address}"),
            url,
        ]);
        for argument in arguments {
            curl.args((!argument.starts_with('-')).then_some("-H"))
                .arg(argument);
        }
        let output = curl.current_dir(&self.server().folder).output();
        Message::parse(&String::from_utf8_lossy(
            &output.expect("`make check` installs curl").stdout,
        ))
    }

    pub fn get(&self, url: &str) -> Message {
        self.curl(url, &[])
    }

    pub fn requests(&self, backend: &str) -> Vec<Message> {
        self.backends[backend].requests.lock().unwrap().clone()
    }

    /// Waits for a backend's request with this position, and returns it.
    pub fn request(&self, backend: &str, index: usize) -> Message {
        eventually(|| self.requests(backend).get(index).cloned())
    }

    pub fn access_log(&self) -> String {
        fs::read_to_string(self.server().folder.path().join("access-log")).unwrap()
    }
}

#[track_caller]
pub fn eventually<T>(mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The CAs that are sent along with a certificate.
    chain: String,
}

fn parameters(name: &str, is_ca: bool) -> (CertificateParams, KeyPair) {
    let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, name);
    if is_ca {
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    (
        parameters,
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    )
}

impl Ca {
    pub fn new(name: &str) -> Self {
        let (parameters, key) = parameters(name, true);
        Self {
            issuer: CertifiedIssuer::self_signed(parameters, key).unwrap(),
            chain: String::new(),
        }
    }

    pub fn intermediate(&self, name: &str) -> Self {
        let (parameters, key) = parameters(name, true);
        let issuer = CertifiedIssuer::signed_by(parameters, key, &self.issuer).unwrap();
        Self {
            chain: issuer.pem() + &self.chain,
            issuer,
        }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn issue(&self, name: &str) -> Certificate {
        let (parameters, key) = parameters(name, false);
        Certificate {
            chain: parameters.signed_by(&key, &self.issuer).unwrap().pem() + &self.chain,
            key: PrivateKey(key.serialize_pem()),
        }
    }

    /// Returns the config of a server with this name, which may require a certificate of this CA.
    pub fn server(&self, name: &str, checks_clients: bool) -> Arc<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(crypto_provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let roots = BackendTls::parse_ca(&self.pem()).unwrap().1;
        let clients = match checks_clients {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let key = SingleCertAndKey::from(self.issue(name).load().unwrap());
        builder
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(key))
            .into()
    }
}
