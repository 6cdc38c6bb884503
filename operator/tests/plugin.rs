//! Runs the real `kubectl-rota` against a mock API server on loopback. The mock has 1,000 nodes,
//! which no test cluster can.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

const NODES: usize = 1000;

/// A mock API server with the fleet `edge`, whose pods are in the namespace `ops`. It refuses every
/// port-forward with the status `refusal`.
struct ApiServer {
    refusal: u16,
    forwards: AtomicUsize,
    kubeconfig: NamedTempFile,
}

impl ApiServer {
    fn start(refusal: u16) -> Arc<Self> {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let mut kubeconfig = NamedTempFile::new().unwrap();
        let config = json!({
            "clusters": [{"name": "mock", "cluster": {"server": url}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        });
        write!(kubeconfig, "{config}").unwrap();
        let server = Arc::new(Self {
            refusal,
            forwards: AtomicUsize::new(0),
            kubeconfig,
        });
        let weak = Arc::downgrade(&server);
        thread::spawn(move || {
            for (stream, server) in socket
                .incoming()
                .flatten()
                .map_while(|stream| Some((stream, weak.upgrade()?)))
            {
                thread::spawn(move || server.serve(&stream));
            }
        });
        server
    }

    fn serve(&self, mut stream: &TcpStream) {
        let head: Vec<_> = BufReader::new(stream)
            .lines()
            .map_while(|line| line.ok().filter(|line| !line.is_empty()))
            .collect();
        let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
            return;
        };
        let (status, body) = self.respond(target);
        let body = body.to_string();
        let response = format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let _ = stream.write_all(response.as_bytes());
    }

    fn respond(&self, target: &str) -> (u16, Value) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let number = |name| {
            query
                .split('&')
                .find_map(|pair| pair.strip_prefix(name)?.parse::<usize>().ok())
        };
        match path {
            "/apis/rota.dev/v1alpha1/proxyfleets/edge" => {
                let nodes = json!({"desired": NODES, "ready": 0, "updated": 0});
                let fleet = json!({
                    "metadata": {"name": "edge"},
                    "spec": {"listeners": []},
                    "status": {"image": "a\u{1b}[2J", "nodes": nodes},
                });
                (200, fleet)
            }
            "/api/v1/namespaces/rota-system/pods" => (200, json!({"metadata": {}, "items": []})),
            "/apis/rota.dev/v1alpha1/namespaces/default/routequeries" => {
                (403, json!({"code": 403}))
            }
            "/api/v1/pods" => {
                let start = number("continue=").unwrap_or_default();
                let end = NODES.min(start + number("limit=").unwrap());
                let next = (end < NODES).then(|| end.to_string());
                let pods: Value = (start..end).map(pod).collect();
                (200, json!({"metadata": {"continue": next}, "items": pods}))
            }
            _ => {
                assert!(
                    path.starts_with("/api/v1/namespaces/ops/pods/")
                        && query.contains("ports=9192"),
                    "{target}"
                );
                self.forwards.fetch_add(1, SeqCst);
                (
                    self.refusal,
                    json!({"status": "Failure", "code": self.refusal, "message": "no\u{7}"}),
                )
            }
        }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-rota"));
        command
            .env_clear()
            .args(arguments.split(' '))
            .args(["--context", "mock", "--kubeconfig"])
            .arg(self.kubeconfig.path());
        command
    }

    /// Runs the plugin. Returns whether it succeeded, its standard output and its standard error.
    fn run(&self, arguments: &str) -> (bool, String, String) {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (
            output.status.success(),
            text(output.stdout),
            text(output.stderr),
        )
    }
}

fn pod(number: usize) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "rota-edge", "uid": "1"});
    let container = json!({
        "name": "proxy",
        "env": [{"name": "ROTA_ADMIN_PORT", "value": "9192"}],
        "ports": [{"name": "control", "containerPort": 9091}],
    });
    json!({
        "metadata": {
            "name": format!("pod-{number}"),
            "namespace": "ops",
            "ownerReferences": [owner],
        },
        "spec": {"nodeName": format!("node-{number}"), "containers": [container]},
        "status": {"podIP": "127.0.0.1"},
    })
}

#[test]
fn every_pod_that_cannot_be_asked_is_named_and_node_narrows_them_down() {
    let server = ApiServer::start(502);
    let (succeeded, output, warnings) = server.run("status edge -o json");
    assert!(
        succeeded && warnings.contains("could not ask the pod pod-999 on node-999: no\\u{7}"),
        "{warnings}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(&output).unwrap()["unasked"]
            .as_array()
            .unwrap()
            .len(),
        NODES
    );
    assert_eq!(server.forwards.swap(0, SeqCst), NODES);

    let (succeeded, _, errors) = server.run("pools edge --node node-7,node-700");
    assert!(
        !succeeded && errors.contains("node-700") && errors.contains("no pod has answered"),
        "{errors}"
    );
    assert_eq!(server.forwards.load(SeqCst), 2);
    assert!(
        server
            .run("config edge --node other")
            .2
            .contains("no pod on the node \"other\"")
    );
}

#[test]
fn a_user_who_may_not_port_forward_gets_the_fleets_status_after_one_round_of_refusals() {
    let server = ApiServer::start(403);
    let (succeeded, output, warnings) = server.run("status edge");
    assert!(
        succeeded && output.contains("1000 desired") && output.contains("a\\u{1b}[2J"),
        "{output}"
    );
    assert!(
        warnings.lines().count() == 1 && warnings.contains("rota-inspect in ops"),
        "{warnings}"
    );
    assert!(server.forwards.load(SeqCst) <= 32);
    let (succeeded, _, errors) = server.run("explain edge a.test");
    assert!(
        !succeeded
            && errors.contains("the Role rota-inspect")
            && errors.contains("edit routes in default"),
        "{errors}"
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let server = ApiServer::start(403);
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    assert!(
        server
            .command("status edge")
            .stdout(closed())
            .stderr(closed())
            .status()
            .unwrap()
            .success()
    );
}
