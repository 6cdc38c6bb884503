//! The commands of `kubectl rota`. They need only the API server: they read a fleet's status from
//! it, and reach each pod's admin port through a port-forward.

mod config;
mod explain;
mod migrate;
mod output;
mod pods;
mod pools;
mod port_forward;
mod rollout;
mod status;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

pub use self::migrate::Migrate;
pub use self::output::{Format, print_error};
use crate::resources::ProxyFleet;

/// The connection to the cluster, and the flags that every command has.
#[derive(Clone)]
pub struct Plugin {
    pub client: Client,
    /// The namespace whose pools and routes are shown. If unset, those of all namespaces are.
    pub namespace: Option<String>,
    /// The namespace of the proxy pods. If unset, the plugin searches for them.
    pub operator_namespace: Option<String>,
    /// The output format. If unset, the output is text for people to read.
    pub format: Option<Format>,
}

impl Plugin {
    fn fleets(&self) -> Api<ProxyFleet> {
        Api::all(self.client.clone())
    }

    async fn fleet(&self, name: &str) -> Result<ProxyFleet> {
        let name = without_kind(name)?;
        let found = self.fleets().get_opt(name).await.map_err(api_error);
        found
            .with_context(|| format!("cannot read the ProxyFleet {name}"))?
            .with_context(|| format!("there is no ProxyFleet {name:?}"))
    }

    /// Returns the fleet with this name, or the only fleet if there is no name. Most clusters have
    /// one.
    async fn named_or_only_fleet(&self, name: Option<&str>) -> Result<ProxyFleet> {
        if let Some(name) = name {
            return self.fleet(name).await;
        }
        let listed = self
            .fleets()
            .list(&ListParams::default())
            .await
            .map_err(api_error);
        match <[_; 1]>::try_from(listed.context("cannot list the ProxyFleets")?.items) {
            Ok([only]) => Ok(only),
            Err(fleets) if fleets.is_empty() => bail!("there is no ProxyFleet"),
            Err(fleets) => {
                let names: Vec<_> = fleets.iter().map(ResourceExt::name_any).collect();
                bail!("name a fleet: {}", names.join(", "))
            }
        }
    }

    /// Returns the namespace of `-n`, or else that of the context.
    fn user_namespace(&self) -> &str {
        let given = self.namespace.as_deref();
        given.unwrap_or(self.client.default_namespace())
    }

    /// Returns the prefix that the namespace's pools and routes have in a config.
    fn prefix(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/"),
            None => String::new(),
        }
    }
}

/// Strips the kind from a name as `kubectl get -o name` prints it. Also checks the name, since it
/// becomes part of a URL.
fn without_kind(given: &str) -> Result<&str> {
    let kinds = [
        "proxyfleet/",
        "proxyfleets/",
        "proxyfleet.rota.dev/",
        "proxyfleets.rota.dev/",
    ];
    let name = kinds
        .iter()
        .find_map(|kind| given.strip_prefix(kind))
        .unwrap_or(given);
    if name.is_empty()
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        bail!("{given:?} is not the name of a ProxyFleet");
    }
    Ok(name)
}

/// The user lacks a permission.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Forbidden(String);

/// Keeps only the API server's message. kube would add a dump of the whole response.
fn api_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 403 => Forbidden(status.message).into(),
        kube::Error::Api(status) => anyhow::anyhow!(status.message),
        error => error.into(),
    }
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}
