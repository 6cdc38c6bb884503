//! The fleet that a [`Cluster`]'s published ports lead to.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NAMESPACE};
use crate::lasting::{Connections, Kind, Plan};
use crate::pod::Pod;
use crate::{client, wait};

const HOST: &str = "rota.test";
/// The long-lived connections to each node.
const CONNECTIONS: [(Kind, usize); 4] = [
    (Kind::IdleHttp1, 4),
    (Kind::IdleHttp2, 4),
    (Kind::WebSocket, 6),
    (Kind::EventsHttp2, 1),
];

#[derive(Clone, Copy)]
pub struct Fleet<'a>(pub &'a Cluster);

impl Fleet<'_> {
    /// Returns the kubectl argument that names the ProxyFleet.
    pub fn object(self) -> String {
        format!("proxyfleet/{}", self.0.fleet)
    }

    /// Returns the kubectl arguments that name the fleet's DaemonSet.
    pub fn daemon_set(self) -> String {
        format!("daemonset/rota-{} --namespace {NAMESPACE}", self.0.fleet)
    }

    /// Returns the kubectl options that select the fleet's pods.
    pub fn pod_selector(self) -> String {
        format!(
            "--namespace {NAMESPACE} --selector rota.dev/fleet={}",
            self.0.fleet
        )
    }

    /// Merges `spec` into the fleet's.
    pub fn edit(self, spec: Value) -> Result<()> {
        self.0
            .patch(&self.object(), &json!({"spec": spec}))
            .map(drop)
    }

    /// Applies a RolloutPolicy with this spec and the fleet's name, and makes the fleet use it.
    pub fn follow(self, policy: Value) -> Result<()> {
        let name = &self.0.fleet;
        let policy = json!({
            "apiVersion": "rota.dev/v1alpha1",
            "kind": "RolloutPolicy",
            "metadata": {"name": name},
            "spec": policy,
        });
        self.0.apply(&policy.to_string())?;
        self.edit(json!({"rolloutPolicy": name}))
    }

    pub fn status(self) -> Result<Value> {
        Ok(self.0.get(&self.object())?["status"].take())
    }

    pub fn wait_until_ready(self) -> Result<()> {
        self.wait_for("condition=Ready")
    }

    /// Runs `kubectl wait --for=STATE` on the fleet.
    pub fn wait_for(self, state: &str) -> Result<()> {
        self.0
            .kubectl_wait(&format!("wait {} --for={state}", self.object()))
            .map(drop)
    }

    /// Waits until a backend responds at every published port. kube-proxy learns of ready pods a
    /// moment late.
    pub fn wait_until_serving(self) -> Result<()> {
        self.wait_until_ready()?;
        self.0.wait_for_backend()?;
        for address in self.0.addresses()? {
            wait::until(&format!("a backend responds at {address}"), || {
                client::get(address, "/")?.backend("").map(drop)
            })?;
        }
        Ok(())
    }

    /// Creates a TLS Secret with the fleet's name, and returns its self-signed certificate in PEM.
    pub fn create_certificate(self) -> Result<String> {
        let issued = rcgen::generate_simple_self_signed([HOST.to_owned()])?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": NAMESPACE, "name": self.0.fleet},
            "type": "kubernetes.io/tls",
            "stringData": {
                "tls.crt": issued.cert.pem(),
                "tls.key": issued.signing_key.serialize_pem(),
            },
        });
        self.0.apply(&secret.to_string())?;
        Ok(issued.cert.pem())
    }

    /// Returns listeners for both published ports. The HTTPS one presents that certificate.
    pub fn listeners_with_https(self) -> Value {
        let secret = json!({"namespace": NAMESPACE, "name": self.0.fleet});
        json!([
            {"name": "http", "port": 8080},
            {"name": "https", "protocol": "HTTPS", "port": 8443, "defaultCertificateRef": secret},
        ])
    }

    /// Adds an HTTPS listener to a fleet that has only its HTTP one, and returns the certificate.
    pub fn add_https(self) -> Result<String> {
        let certificate = self.create_certificate()?;
        self.edit(json!({"listeners": self.listeners_with_https()}))?;
        Ok(certificate)
    }

    /// Waits until the HTTPS listener serves, and opens long-lived connections to each node.
    pub fn open_connections(self, certificate: &str) -> Result<Connections> {
        self.wait_until_ready()?;
        let plan = Plan::new(&self.0.https_addresses()?, HOST, certificate, &CONNECTIONS);
        wait::until("every node serves HTTPS", || {
            Connections::open(plan.clone())
        })
    }

    pub fn rollout_status(self) -> Command {
        // On a busy machine, each of a rollout's three soaks may last three times as long.
        let seconds = 2 * wait::TIMEOUT.as_secs();
        self.0.command(&format!(
            "kubectl rota rollout status {} --timeout {seconds}s",
            self.0.fleet
        ))
    }

    /// Returns the fleet's pods, sorted by node name. Terminating pods are left out.
    pub fn pods(self) -> Result<Vec<Pod>> {
        let mut pods = self.0.list(&format!(
            "pods {} --sort-by .spec.nodeName",
            self.pod_selector()
        ))?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        ensure!(!pods.is_empty(), "the fleet has no pods");
        pods.iter().map(Pod::from_json).collect()
    }
}
