//! Finds a fleet's pods. A fleet is cluster-scoped, and its pods are in the operator's namespace.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use rota_protocol::control::Status;
use rota_protocol::pod::ADMIN_PORT_VARIABLE;
use rota_protocol::release::Release;

use super::{Forbidden, Plugin, api_error, is_forbidden};
use crate::fleet::FLEET_LABEL;
use crate::rollout::{CONTAINER, ProxyPod};

/// The namespace that the manual installs the chart in.
const DEFAULT_NAMESPACE: &str = "rota-system";
const PAGE_SIZE: u32 = 250;

#[derive(Clone, Debug, Default)]
pub struct FleetPod {
    pub namespace: String,
    /// The admin port of this pod. It differs from the fleet's spec while a change of ports is
    /// rolled out.
    pub admin_port: u16,
    pub info: ProxyPod,
}

impl FleetPod {
    /// Returns `None` for a pod that has the fleet's label but is not a proxy pod.
    pub fn from_pod(pod: Pod) -> Option<Self> {
        pod.owner_references()
            .iter()
            .find(|owner| matches!(&*owner.kind, "DaemonSet" | "ProxyFleet"))?;
        let container = pod
            .spec
            .as_ref()?
            .containers
            .iter()
            .find(|container| container.name == CONTAINER)?;
        let port = container
            .env
            .as_ref()?
            .iter()
            .find(|variable| variable.name == ADMIN_PORT_VARIABLE)?;
        Some(Self {
            namespace: pod.namespace()?,
            admin_port: port.value.as_ref()?.parse().ok()?,
            info: pod.into(),
        })
    }

    /// Returns why the pod has no running proxy to query, or `None` if it has one.
    pub fn why_not_running(&self) -> Option<String> {
        let ProxyPod {
            failure,
            unschedulable,
            control,
            ..
        } = &self.info;
        failure
            .clone()
            .or_else(|| unschedulable.clone())
            .or_else(|| control.is_none().then(|| "it is starting".into()))
    }

    /// Returns the release that `image` has in this pod, if the pod knows that image.
    pub fn release_of<'a>(&self, image: &str, status: &'a Status) -> Option<&'a Release> {
        status
            .images
            .get(image)
            .or((self.info.annotations.image == image).then_some(&status.boot_release))
    }
}

pub fn selector(fleet: &str) -> String {
    format!("{FLEET_LABEL}={fleet}")
}

impl Plugin {
    /// Returns the fleet's pods, sorted by node. If `nodes` is not empty, returns only the pods on
    /// those nodes. Fails if there are no pods.
    pub(super) async fn pods(&self, fleet: &str, nodes: &[String]) -> Result<Vec<FleetPod>> {
        let mut pods = self.search(fleet).await?;
        if let Some(node) = nodes
            .iter()
            .find(|node| !pods.iter().any(|pod| pod.info.node == **node))
        {
            bail!("the fleet {fleet} has no pod on the node {node:?}");
        }
        pods.retain(|pod| nodes.is_empty() || nodes.contains(&pod.info.node));
        ensure!(!pods.is_empty(), "the fleet {fleet} has no pods");
        pods.sort_by(|left, right| left.info.node.cmp(&right.info.node));
        Ok(pods)
    }

    /// Searches for the namespace of the fleet's pods, and lists them. Anyone can put the fleet's
    /// label on their own pod, so the default namespace is tried first, and pods of two namespaces
    /// are never mixed.
    async fn search(&self, fleet: &str) -> Result<Vec<FleetPod>> {
        let context = || format!("cannot list the pods of the fleet {fleet}");
        if let Some(namespace) = &self.operator_namespace {
            return self
                .list(fleet, Some(namespace))
                .await
                .map_err(api_error)
                .with_context(context);
        }
        for namespace in [Some(DEFAULT_NAMESPACE), None, Some(self.user_namespace())] {
            match self.list(fleet, namespace).await {
                Ok(pods) if namespace.is_none() || !pods.is_empty() => {
                    return require_one_namespace(pods);
                }
                Err(error) if !is_forbidden(&error) => {
                    return Err(api_error(error).context(context()));
                }
                _ => {}
            }
        }
        bail!(Forbidden(format!(
            "found no pods of the fleet {fleet} where you may list pods: that takes the Role \
             rota-inspect in the operator's namespace, and --operator-namespace if that is not \
             {DEFAULT_NAMESPACE}"
        )))
    }

    async fn list(&self, fleet: &str, namespace: Option<&str>) -> kube::Result<Vec<FleetPod>> {
        let api: Api<Pod> = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let mut pods = Vec::new();
        let mut parameters = ListParams::default()
            .labels(&selector(fleet))
            .limit(PAGE_SIZE);
        loop {
            let page = api.list(&parameters).await?;
            pods.extend(page.items.into_iter().filter_map(FleetPod::from_pod));
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(pods);
            }
        }
    }
}

pub fn require_one_namespace(pods: Vec<FleetPod>) -> Result<Vec<FleetPod>> {
    match pods
        .windows(2)
        .find(|pair| pair[0].namespace != pair[1].namespace)
    {
        Some([one, other]) => bail!(
            "pods in both {} and {} claim to be the fleet's: say which is right with \
             --operator-namespace",
            one.namespace,
            other.namespace
        ),
        _ => Ok(pods),
    }
}
