//! The real nginx and the real rota-proxy, and the backends behind both.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Output};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rcgen::{CertifiedKey, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Client, SERVER_NAME};
use crate::generate::NAMESPACES;
use crate::ingress_nginx;
use crate::model::Ingress;

pub const SERVICES: usize = 16;
const OPERATOR: &str = env!("CARGO_BIN_EXE_rota-operator");

static CERTIFICATE: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed([SERVER_NAME.into()]).unwrap());
/// One backend for each Service, and a last one that responds with 404.
static BACKENDS: LazyLock<Vec<SocketAddr>> =
    LazyLock::new(|| (0..=SERVICES).map(start_backend).collect());

fn start_backend(service: usize) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for peer in listener.incoming().flatten() {
            thread::spawn(move || echo(&peer, service));
        }
    });
    address
}

/// Responds to each request with headers that describe it.
fn echo(mut peer: &TcpStream, service: usize) -> Option<()> {
    let mut lines = BufReader::new(peer).lines().map_while(Result::ok);
    loop {
        let target = lines.next()?.split(' ').nth(1)?.to_owned();
        let mut response =
            format!("HTTP/1.1 200 OK\r\nSeen-Service: s{service}\r\nSeen-Target: {target}\r\n");
        for line in lines.by_ref().take_while(|line| !line.is_empty()) {
            response += &format!("Seen-{line}\r\n");
        }
        if service == SERVICES {
            response = "HTTP/1.1 404 Not Found\r\n".into();
        }
        peer.write_all(format!("{response}Content-Length: 0\r\n\r\n").as_bytes())
            .ok()?;
    }
}

/// Returns an HTTP and an HTTPS address. Nothing else uses their loopback IP address, so the ports
/// stay free.
fn free_addresses() -> [SocketAddr; 2] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, NEXT.fetch_add(1, Ordering::Relaxed), high, low);
    [(); 2]
        .map(|()| TcpListener::bind((ip, 0)).unwrap())
        .map(|listener| listener.local_addr().unwrap())
}

pub struct Server {
    pub client: Client,
    /// Of HTTP and of HTTPS.
    pub addresses: [SocketAddr; 2],
    pub folder: TempDir,
    process: Child,
}

impl Server {
    pub fn nginx(ingresses: &[Ingress]) -> Self {
        let folder = TempDir::new().unwrap();
        let [http, https] = free_addresses();
        let servers = ingress_nginx::http_block(ingresses, &BACKENDS, http, https);
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}\nhttp {{ access_log off; \
             {folders}\n\
             ssl_certificate tls.pem; ssl_certificate_key tls.pem;\n{servers}}}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        fs::write(
            folder.path().join("tls.pem"),
            CERTIFICATE.cert.pem() + &CERTIFICATE.signing_key.serialize_pem(),
        )
        .unwrap();
        let start = |program| {
            let mut command = Command::new(program);
            command
                .args(["-c", "nginx.conf", "-e", "stderr", "-p"])
                .arg(folder.path())
                .stderr(log(&folder))
                .spawn()
        };
        let process = start("nginx").or_else(|_| start("/usr/sbin/nginx"));
        Self::once_listening(
            process.expect("nginx is needed: `make check` installs it"),
            folder,
            [http, https],
        )
    }

    pub fn rota(ingresses: &[Ingress], is_shared: bool) -> Self {
        Self::rendered(|http, https| {
            let ingresses = ingresses.iter().map(Ingress::manifest).collect();
            [
                fleet_and_class(http, https, is_shared),
                services(),
                ingresses,
            ]
            .concat()
        })
    }

    /// Starts Rota on the manifests for an HTTP and an HTTPS port.
    pub fn rendered(manifests: impl FnOnce(u16, u16) -> Vec<Value>) -> Self {
        let folder = TempDir::new().unwrap();
        let [http, https] = free_addresses();
        let manifests = manifests(http.port(), https.port());
        let rendered = render(&folder, &manifests);
        assert!(
            rendered.status.success(),
            "{}",
            String::from_utf8_lossy(&rendered.stderr)
        );
        fs::write(folder.path().join("config.yaml"), rendered.stdout).unwrap();
        let process = Command::new(Path::new(OPERATOR).with_file_name("rota-proxy"))
            .args([
                "run",
                "--config",
                "config.yaml",
                "--state-dir",
                "state",
                "--bind",
                &http.ip().to_string(),
            ])
            .current_dir(&folder)
            .stdout(fs::File::create(folder.path().join("access-log")).unwrap())
            .stderr(log(&folder))
            .spawn();
        Self::once_listening(
            process.expect("rota-proxy is needed: `cargo test --workspace` builds it"),
            folder,
            [http, https],
        )
    }

    fn once_listening(process: Child, folder: TempDir, addresses: [SocketAddr; 2]) -> Self {
        let mut server = Self {
            client: Client::new(addresses, CERTIFICATE.cert.der()),
            addresses,
            folder,
            process,
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while addresses
            .iter()
            .any(|address| TcpStream::connect(address).is_err())
        {
            let is_starting =
                server.process.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(
                is_starting,
                "it does not listen: {}",
                fs::read_to_string(server.folder.path().join("log")).unwrap()
            );
            thread::sleep(Duration::from_millis(10));
        }
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn render(folder: &TempDir, manifests: &[Value]) -> Output {
    fs::write(
        folder.path().join("site.json"),
        json!(manifests).to_string(),
    )
    .unwrap();
    let mut command = Command::new(OPERATOR);
    command
        .args(["render", "-f", "site.json"])
        .current_dir(folder)
        .output()
        .unwrap()
}

fn log(folder: &TempDir) -> fs::File {
    fs::File::create(folder.path().join("log")).unwrap()
}

/// Returns the manifests of the fleet, its class and its default certificate.
pub fn fleet_and_class(http: u16, https: u16, is_shared: bool) -> Vec<Value> {
    let certificate = json!({"namespace": "default", "name": "tls"});
    vec![
        json!({
            "apiVersion": "rota.dev/v1alpha1",
            "kind": "ProxyFleet",
            "metadata": {"name": "edge"},
            "spec": {
                "listeners": [
                    {"name": "http", "port": http},
                    {
                        "name": "https",
                        "port": https,
                        "protocol": "HTTPS",
                        "defaultCertificateRef": certificate,
                    },
                ],
                "workers": {"count": 1},
                "hostOwnership": if is_shared { "Shared" } else { "Namespace" },
                "backendAddresses": {"allow": ["127.0.0.1/32"]},
            },
        }),
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IngressClass",
            "metadata": {"name": "rota"},
            "spec": {
                "controller": "rota.dev/ingress",
                "parameters": {"apiGroup": "rota.dev", "kind": "ProxyFleet", "name": "edge"},
            },
        }),
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": certificate,
            "type": "kubernetes.io/tls",
            "stringData": {
                "tls.crt": CERTIFICATE.cert.pem(),
                "tls.key": CERTIFICATE.signing_key.serialize_pem(),
            },
        }),
    ]
}

/// Returns the manifests of every Service in each namespace.
fn services() -> Vec<Value> {
    let mut manifests = Vec::new();
    for namespace in NAMESPACES {
        for (service, address) in BACKENDS[..SERVICES].iter().enumerate() {
            let name = format!("s{service}");
            let metadata = json!({
                "namespace": namespace,
                "name": name,
                "labels": {"kubernetes.io/service-name": name},
            });
            manifests.push(json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": metadata,
                "spec": {"ports": [{"port": 80}]},
            }));
            manifests.push(json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": metadata,
                "addressType": "IPv4",
                "ports": [{"port": address.port()}],
                "endpoints": [{"addresses": [address.ip()]}],
            }));
        }
    }
    manifests
}
