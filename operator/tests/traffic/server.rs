//! A running proxy, on a loopback address of its own.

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

pub const SERVER_NAME: &str = "default.test";
const OPERATOR: &str = env!("CARGO_BIN_EXE_rota-operator");

pub static CERTIFICATE: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed([SERVER_NAME.into()]).unwrap());
/// Returns an HTTP and an HTTPS address. Nothing else uses their loopback IP address, so the ports
/// stay free.
pub fn free_addresses() -> [SocketAddr; 2] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, NEXT.fetch_add(1, Ordering::Relaxed), high, low);
    [(); 2]
        .map(|()| TcpListener::bind((ip, 0)).unwrap())
        .map(|listener| listener.local_addr().unwrap())
}

pub struct Server {
    /// Of HTTP and of HTTPS.
    pub addresses: [SocketAddr; 2],
    pub folder: TempDir,
    process: Child,
}

impl Server {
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

    pub fn once_listening(process: Child, folder: TempDir, addresses: [SocketAddr; 2]) -> Self {
        let mut server = Self {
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

pub fn log(folder: &TempDir) -> fs::File {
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
