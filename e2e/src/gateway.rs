//! Gateway API in a cluster: its CRDs, a class for the fleet, and a way to a Gateway's ports.

use std::env;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NAMESPACE};
use crate::command::{Run, command};
use crate::wait;

pub const API_VERSION: &str = "gateway.networking.k8s.io/v1";

impl Cluster {
    /// Installs the CRDs, and the chart's GatewayClass with the name of the fleet.
    pub fn install_gateway_api(&self) -> Result<()> {
        self.with_gateway_crds("apply --server-side")?;
        let fleet = &self.fleet;
        let class = command(&format!(
            "helm template charts/rota --show-only templates/gateway-class.yaml \
             --set gatewayClass.enabled=true,gatewayClass.name={fleet},gatewayClass.fleet={fleet}"
        ))
        .run()?;
        wait::until("the API server knows GatewayClass", || self.apply(&class))?;
        self.kubectl_wait(&format!(
            "wait gatewayclass/{fleet} --for=condition=Accepted"
        ))
        .map(drop)
    }

    pub fn remove_gateway_api(&self) -> Result<()> {
        self.with_gateway_crds("delete --ignore-not-found")
    }

    /// The CRDs are those in the folder `GATEWAY_API_CRDS`, or else generated from Rota's types.
    fn with_gateway_crds(&self, action: &str) -> Result<()> {
        let mut kubectl = self.command(&format!("kubectl {action} --filename"));
        match env::var_os("GATEWAY_API_CRDS") {
            Some(folder) => kubectl.arg(folder),
            None => kubectl
                .arg("-")
                .input(&command("rota-operator crds --gateway-api").run()?)?,
        };
        kubectl.run().map(drop)
    }

    /// Points the published ports at the Gateway's own Service: [`Self::addresses`] at the first of
    /// `ports`, and [`Self::https_addresses`] at the second. The fleet's Service must have the type
    /// NodePort.
    pub fn expose_gateway(&self, name: &str, ports: &[u16]) -> Result<()> {
        self.kubectl_wait(&format!("wait gateway/{name} --for=condition=Programmed"))?;
        let node_ports = self.node_ports();
        self.kubectl(&format!(
            "delete --namespace {NAMESPACE} service/node-port-{} --ignore-not-found",
            node_ports[0]
        ))?;
        let service = format!("service/{name}-rota");
        let mut all = self.get(&service)?["spec"]["ports"].take();
        for port in all.as_array_mut().context("the Service has no ports")? {
            let published = ports
                .iter()
                .zip(node_ports)
                .find(|(it, _)| port["port"] == **it);
            port["nodePort"] = published.map_or(Value::Null, |(_, node_port)| json!(node_port));
        }
        self.patch(&service, &json!({"spec": {"ports": all}}))
            .map(drop)
    }
}
