//! The two kinds of route that the cluster can be filled with.

use anyhow::Result;
use clap::ValueEnum;
use rota_e2e::api::{self, Api, Call};
use rota_e2e::cluster::Cluster;
use rota_e2e::fleet::Fleet;
use rota_e2e::gateway::API_VERSION;
use serde_json::{Value, json};

const GATEWAY: &str = "main";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum RouteKind {
    /// With an UpstreamPool for each Service
    ProxyRoute,
    HttpRoute,
}

impl RouteKind {
    /// Makes the published ports serve routes of this kind, and adds the route `web`.
    pub fn prepare(self, cluster: &Cluster, api: &Api) -> Result<()> {
        if self == Self::HttpRoute {
            Fleet(cluster)
                .edit(json!({"service": {"type": "NodePort", "externalTrafficPolicy": "Local"}}))?;
            cluster.install_gateway_api()?;
            let listeners = json!([{"name": "http", "port": 80, "protocol": "HTTP"}]);
            let fields =
                json!({"spec": {"gatewayClassName": cluster.fleet, "listeners": listeners}});
            let gateway = api::object(API_VERSION, "Gateway", &cluster.namespace, GATEWAY, fields);
            api.send([Call::create(&gateway)])?;
            cluster.expose_gateway(GATEWAY, &[80])?;
        }
        let objects = self
            .pool(cluster, "web")
            .into_iter()
            .chain([self.route(cluster, "web", "web")]);
        api.send(objects.map(|object| Call::create(&object)))
    }

    /// Returns the pool that a route needs to reach `service`.
    pub fn pool(self, cluster: &Cluster, service: &str) -> Option<Value> {
        (self == Self::ProxyRoute).then(|| api::pool(cluster, service, service))
    }

    /// Returns a route from the host `NAME.test` to `service`.
    pub fn route(self, cluster: &Cluster, name: &str, service: &str) -> Value {
        if self == Self::ProxyRoute {
            return api::route(cluster, name, service);
        }
        let spec = json!({
            "parentRefs": [{"name": GATEWAY}],
            "hostnames": [format!("{name}.test")],
            "rules": [{"backendRefs": [{"name": service, "port": 80}]}],
        });
        api::object(
            API_VERSION,
            "HTTPRoute",
            &cluster.namespace,
            name,
            json!({"spec": spec}),
        )
    }

    pub fn set_prefix(self, route: &mut Value, prefix: &str) {
        let rule = &mut route["spec"]["rules"][0];
        match self {
            Self::ProxyRoute => rule["match"] = json!({"pathPrefix": prefix}),
            Self::HttpRoute => rule["matches"] = json!([{"path": {"value": prefix}}]),
        }
    }

    /// Returns the conditions that are written last, each with its kind and its place in a status.
    pub fn last_conditions(self) -> &'static [[&'static str; 3]] {
        match self {
            Self::ProxyRoute => &[
                ["proxyroutes", "", "Ready"],
                ["upstreampools", "", "WithinMax"],
            ],
            Self::HttpRoute => &[["httproutes", ".parents[0]", "ResolvedRefs"]],
        }
    }
}
