//! Random changes to a cluster.

use k8s_openapi::api::core::v1::{Namespace, Node, Secret};
use k8s_openapi::api::networking::v1 as networking;

use super::*;
use crate::resources::HeaderBufferSpec;
use crate::resources::gateway_api::{ClassSpec, GROUP, GatewaySpec, GrantSpec, RouteSpec};
use crate::sources::gateway::{Spec, StoredRoutePolicy};
use crate::sources::ingress::{Class, Ingress};
use crate::sources::native::StoredPolicy;

const NAMES: [&str; 3] = ["one", "two", "three"];

/// Each route as it was last stored, by its path.
pub type Routes = BTreeMap<String, Value>;

/// A linear congruential generator, so that a seed gives the same run everywhere.
pub struct Rng(pub u64);

impl Rng {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    fn subset<T: Clone>(&mut self, options: &[T]) -> Vec<T> {
        options
            .iter()
            .filter(|_| self.below(3) == 0)
            .cloned()
            .collect()
    }

    fn rarely<T>(&mut self, rare: T, usual: T) -> T {
        if self.below(6) == 0 { rare } else { usual }
    }
}

/// Changes the rules of some route, and keeps the rest of it.
fn edit_rules(store: &mut Store, rng: &mut Rng, routes: &mut Routes) {
    let index = rng.below(routes.len().max(1));
    let Some((path, route)) = routes.iter_mut().nth(index) else {
        return;
    };
    let rule = route["spec"]["rules"][0].clone();
    let mut rules = vec![rule; 1 + rng.below(3)];
    rules[0]["pools"][0]["weight"] = rng.below(3).into();
    route["spec"]["rules"] = rules.into();
    set::<DynamicObject, StoredRoute>(store, path, route.clone());
}

/// Makes one change. Objects share three names, so they often refer to each other.
pub fn random_change(store: &mut Store, rng: &mut Rng, secrets: &[Value], routes: &mut Routes) {
    let namespace = rng.pick(&["a", "b"]);
    let name = rng.pick(&NAMES);
    let other = rng.pick(&NAMES);
    let path = &format!("{namespace}/{name}");
    match rng.below(32) {
        0 => {
            let default = json!({"namespace": "a", "name": "one"});
            let listeners = json!([
                {"name": "http", "port": 80},
                {
                    "name": "https",
                    "port": 443,
                    "protocol": "HTTPS",
                    "defaultCertificateRef": default,
                },
            ]);
            let selector = json!({"matchLabels": {"edge": "yes"}});
            let spec = json!({
                "listeners": rng.rarely(json!(-1), listeners),
                "headerBufferPolicy": rng.rarely(Some("sso"), None),
                "hostOwnership": rng.rarely("Shared", "Namespace"),
                "hostAssignments": rng.subset(&[json!({"host": "x.test", "namespace": "b"})]),
                "routeNamespaces": rng.pick(&[json!({}), json!({}), selector, json!(7)]),
                "namespaceLimits": {
                    "warmConnections": rng.pick(&[4, 100]),
                    "endpoints": rng.rarely(3, 100),
                    "rules": rng.rarely(4, 100),
                },
                "backendAddresses": {"deny": rng.subset(&["10.0.0.1/32"])},
            });
            let fleet = rng.rarely(Value::Null, json!({"spec": spec}));
            set::<DynamicObject, StoredFleet>(store, rng.pick(&["edge", "inner"]), fleet);
        }
        1 => {
            let policy = json!({"spec": {"maxFields": rng.pick(&[-1, 7])}});
            set::<DynamicObject, StoredPolicy<HeaderBufferSpec>>(
                store,
                "sso",
                rng.rarely(Value::Null, policy),
            );
        }
        2 => {
            let labels = json!({"metadata": {"labels": {"edge": rng.rarely("no", "yes")}}});
            set::<Namespace, NamespaceLabels>(store, namespace, labels);
        }
        3 => set::<Secret, TlsSecret>(store, path, rng.pick(secrets)),
        4..=7 => {
            let spec = json!({
                "fleets": rng.rarely(vec!["inner", "edge"], vec!["edge"]),
                "listeners": rng.subset(&["https"]),
                "hosts": rng.subset(&["x.test", "y.test", "*.test"]),
                "tls": rng.pick(&[None, Some(json!({"secretRef": {"name": other}}))]),
                "rules": [{"pools": [{"name": other, "weight": rng.rarely(-1, 1)}]}],
            });
            let created = format!("202{}-01-01T00:00:00Z", rng.below(3));
            let route = json!({"metadata": {"creationTimestamp": created}, "spec": spec});
            routes.insert(path.clone(), route.clone());
            set::<DynamicObject, StoredRoute>(store, path, rng.rarely(Value::Null, route));
        }
        8..=10 => {
            let backend = |name| json!({"service": {"name": name, "port": 80}});
            let mut backends = rng.subset(&[backend(name), json!({"address": "10.0.0.1:80"})]);
            backends.push(rng.rarely(json!({}), backend(other)));
            let tls = rng.rarely(Some(json!({"clientCertificateRef": {"name": other}})), None);
            let connections = json!({"min": rng.below(4)});
            let spec = json!({"backends": backends, "tls": tls, "connections": connections});
            let pool = json!({"spec": spec});
            set::<DynamicObject, StoredPool>(store, path, rng.rarely(Value::Null, pool));
        }
        11..=12 => {
            let ports = json!({"ports": [{"port": rng.rarely(81, 80)}]});
            let service = json!({
                "spec": rng.rarely(json!({
                    "type": "ExternalName",
                    "externalName": "db.test",
                }), ports),
            });
            set::<Service, ServicePorts>(store, path, rng.rarely(Value::Null, service));
        }
        27.. => edit_rules(store, rng, routes),
        19 => {
            let node = json!({
                "status": {
                    "addresses": [
                        {"type": "InternalIP", "address": rng.pick(&["10.0.0.1", "10.0.0.2"])},
                    ],
                },
            });
            set::<Node, NodeAddresses>(store, name, node);
        }
        20 => {
            let parameters = json!({
                "apiGroup": "rota.dev",
                "kind": "ProxyFleet",
                "name": rng.rarely("inner", "edge"),
            });
            let class = rng.rarely(
                Value::Null,
                json!({"spec": {"controller": "rota.dev/ingress", "parameters": parameters}}),
            );
            set::<networking::IngressClass, Class>(store, "rota", class);
        }
        21..=23 => {
            let annotations = rng
                .subset(&["canary", "use-regex", "ssl-passthrough"])
                .into_iter();
            let annotations: Value = annotations
                .map(|name| (format!("nginx.ingress.kubernetes.io/{name}"), "true"))
                .collect();
            let backend = json!({"service": {"name": other, "port": {"number": 80}}});
            let paths = json!({"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]});
            // Each namespace has its own host. An Ingress that has lost its host to another
            // namespace has no status to show that its fleet admitted it, so a new pipeline could
            // decide differently.
            let rules = json!([{"host": format!("{namespace}.example"), "http": paths}]);
            let spec = json!({"ingressClassName": rng.rarely("nginx", "rota"), "rules": rules});
            let ingress = json!({"metadata": {"annotations": annotations}, "spec": spec});
            set::<networking::Ingress, Ingress>(store, path, rng.rarely(Value::Null, ingress));
        }
        _ => {
            let addresses = rng.subset(&["10.0.0.1", "10.0.0.2", "10.0.0.3", "127.0.0.1"]);
            let slice = slice_of(other, addresses.into_iter().map(String::from));
            set::<EndpointSlice, Slice>(store, path, rng.rarely(Value::Null, slice));
        }
    }
}

/// Stores an object of Gateway API, or rarely deletes it.
fn set_spec<S: Spec>(store: &mut Store, rng: &mut Rng, kind: Kind, path: &str, spec: Value) {
    let created = format!("202{}-01-01T00:00:00Z", rng.below(3));
    let object = json!({"metadata": {"creationTimestamp": created, "uid": created}, "spec": spec});
    let object = serde_json::from_value::<DynamicObject>(object).unwrap();
    store.set_of_kind::<S>(
        kind,
        Key::parse(path),
        rng.rarely(None, Some(Arc::new(object.into()))),
    );
}

/// Like [`random_change`], for Gateway API.
pub fn random_gateway_change(store: &mut Store, rng: &mut Rng) {
    let namespace = rng.pick(&["a", "b"]);
    let other = rng.pick(&NAMES);
    let path = &format!("{namespace}/{}", rng.pick(&NAMES));
    match rng.below(16) {
        0 => {
            let name = rng.rarely("inner", "edge");
            let fleet = json!({"group": "rota.dev", "kind": "ProxyFleet", "name": name});
            let spec = json!({"controllerName": "rota.dev/gateway", "parametersRef": fleet});
            set_spec::<ClassSpec>(store, rng, Kind::GatewayClass, "rota", spec);
        }
        1..=2 => {
            let all = json!({"namespaces": {"from": "All"}});
            let tls = json!({"certificateRefs": [{"name": other}]});
            let mut listeners = rng.subset(&[
                json!({"name": "x", "port": 80, "protocol": "HTTP", "hostname": "x.test"}),
                json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": tls}),
                json!({"name": "tcp", "port": 5432, "protocol": "TCP"}),
            ]);
            listeners.push(
                json!({"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": all}),
            );
            let spec = json!({"gatewayClassName": "rota", "listeners": listeners});
            set_spec::<GatewaySpec>(
                store,
                rng,
                Kind::Gateway,
                &format!("{namespace}/main"),
                spec,
            );
        }
        3 => {
            let from = json!({"group": GROUP, "kind": "HTTPRoute", "namespace": "a"});
            let spec =
                json!({"from": [from], "to": [{"group": "", "kind": "Service", "name": other}]});
            set_spec::<GrantSpec>(store, rng, Kind::ReferenceGrant, "b/one", spec);
        }
        4 => {
            let policy = json!({"spec": {"allowClients": rng.subset(&["10.0.0.0/8"])}});
            set::<DynamicObject, StoredRoutePolicy>(store, path, rng.rarely(Value::Null, policy));
        }
        _ => {
            let kind = rng.rarely(Kind::TCPRoute, Kind::HTTPRoute);
            let service =
                json!({"namespace": rng.rarely("b", namespace), "name": other, "port": 80});
            let pool = json!({"group": "rota.dev", "kind": "UpstreamPool", "name": other});
            let mut spec = json!({
                "parentRefs": [{"namespace": rng.rarely("a", namespace), "name": "main"}],
                "rules": [{"backendRefs": [rng.rarely(pool, service)]}],
            });
            if kind == Kind::HTTPRoute {
                let policy = json!({"group": "rota.dev", "kind": "RoutePolicy", "name": other});
                spec["hostnames"] = json!(rng.subset(&["x.test", "y.test", "*.test"]));
                spec["rules"][0]["filters"] =
                    json!(rng.subset(&[json!({"type": "ExtensionRef", "extensionRef": policy})]));
            }
            set_spec::<RouteSpec>(store, rng, kind, path, spec);
        }
    }
}
