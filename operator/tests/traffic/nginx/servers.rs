//! The real nginx and the real rota-proxy, and the backends behind both.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::Client;
use super::generate::NAMESPACES;
use super::ingress_nginx;
use super::model::Ingress;
use crate::server::{CERTIFICATE, Server, fleet_and_class, free_addresses, log};

pub const SERVICES: usize = 16;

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

/// A server, and a client of it.
pub struct Proxy {
    pub client: Client,
    _server: Server,
}

impl Proxy {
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
        Self::of(Server::once_listening(
            process.expect("nginx is needed: `make check` installs it"),
            folder,
            [http, https],
        ))
    }

    pub fn rota(ingresses: &[Ingress], is_shared: bool) -> Self {
        Self::of(Server::rendered(|http, https| {
            let ingresses = ingresses.iter().map(Ingress::manifest).collect();
            [
                fleet_and_class(http, https, is_shared),
                services(),
                ingresses,
            ]
            .concat()
        }))
    }

    fn of(server: Server) -> Self {
        Self {
            client: Client::new(server.addresses, CERTIFICATE.cert.der()),
            _server: server,
        }
    }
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
