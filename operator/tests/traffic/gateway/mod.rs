//! The behaviour of Gateway API's objects.

mod filters;
mod matching;
mod tls;

use rota_protocol::config::Certificate;
use rota_protocol::yaml;
use serde_json::{Value, json};

use crate::site::Site;

const HTTP: &str = "[{name: http, port: 80, protocol: HTTP}]";

fn parse(text: &str) -> Value {
    yaml::documents(format!("---\n{text}").as_bytes())
        .unwrap()
        .remove(0)
}

impl Site {
    /// Has the Gateway `main`, and the Services `app`, `a`, `b` and `c`.
    fn with_gateway(listeners: &str) -> Self {
        Self::with_gateway_spec(&format!("listeners: {listeners}"))
    }

    fn with_gateway_spec(fields: &str) -> Self {
        let mut site = Self::new();
        for name in ["a", "b", "c"] {
            site.service(name, 1);
        }
        let fleet = "{group: rota.dev, kind: ProxyFleet, name: edge}";
        let class = format!("controllerName: rota.dev/gateway, parametersRef: {fleet}");
        site.object("GatewayClass", "rota", &class)["metadata"] = json!({"name": "rota"});
        site.object(
            "Gateway",
            "main",
            &format!("gatewayClassName: rota, {fields}"),
        );
        site
    }

    /// `fields` are those of the spec, in YAML's flow style.
    fn object(&mut self, kind: &str, name: &str, fields: &str) -> &mut Value {
        let version = match kind {
            "RoutePolicy" | "UpstreamPool" => "rota.dev/v1alpha1",
            _ => "gateway.networking.k8s.io/v1",
        };
        self.add(
            version,
            kind,
            name,
            json!({"spec": parse(&format!("{{{fields}}}"))}),
        )
    }

    /// Adds a route of `main`. In `fields`, `to: NAME` is short for port 80 of that Service.
    fn route(&mut self, kind: &str, name: &str, fields: &str) -> &mut Value {
        let route = self.object(
            kind,
            name,
            &format!("parentRefs: [{{name: main}}], {fields}"),
        );
        for rule in route["spec"]["rules"].as_array_mut().unwrap() {
            if let Some(service) = rule.as_object_mut().unwrap().remove("to") {
                rule["backendRefs"] = json!([{"name": service, "port": 80}]);
            }
        }
        route
    }

    fn tls_secret(&mut self, name: &str, certificate: &Certificate) {
        self.secret(
            name,
            json!({"tls.crt": certificate.chain, "tls.key": certificate.key.0}),
        );
    }

    /// Returns the name of the backend that responds, or else the status.
    fn reaches(&self, url: &str, arguments: &[&str]) -> String {
        let response = self.curl(url, arguments);
        match response.status() {
            200 => response.backend(),
            status => status.to_string(),
        }
    }
}
