//! Turns the `backendRefs` of a route into pools.

use std::sync::Arc;

use rota_protocol::config::{self, PoolProtocol};
use rota_protocol::units::Port;

use super::Translator;
use crate::model::{Backend, BackendSpec, Kind, Origin, SecretName};
use crate::resources::gateway_api::GatewayReason::{
    BackendNotFound, BackendUnusable, InvalidKind, RefNotPermitted, UnsupportedProtocol,
};
use crate::resources::gateway_api::{Fault, GroupKind, Reference, SERVICE};
use crate::resources::{GROUP, Key, PortRef, ServiceRef};
use crate::sources::gateway::grants::{Referrer, describe_kind};
use crate::sources::gateway::names;
use crate::sources::gateway::tls_policy::TlsPolicy;

const POOL: GroupKind = (GROUP, "UpstreamPool");

/// The `appProtocol`s of a port that speaks HTTP/2, and of one that speaks TLS.
const HTTP2: [&str; 4] = ["kubernetes.io/h2c", "h2c", "http2", "grpc"];
const TLS: [&str; 2] = ["kubernetes.io/wss", "https"];

impl Translator<'_> {
    /// Returns the name by which a rule refers to the backend.
    pub(super) fn pool_for(&mut self, reference: &Reference) -> Result<String, Fault> {
        let namespace = &self.route.key.namespace;
        match reference.kind_or(SERVICE) {
            SERVICE => {
                let referrer =
                    Referrer::new(self.route.kind, namespace, &self.context.objects.grants);
                let service = referrer.resolve(reference, SERVICE)?;
                self.output.services.insert(service.clone());
                self.pool_for_service(service, reference.port)
            }
            POOL if reference.key_from(namespace).namespace != *namespace => Err(RefNotPermitted
                .because("an UpstreamPool serves only the routes of its own namespace")),
            POOL if reference.port.is_some() => {
                Err(InvalidKind.because("an UpstreamPool has its own ports: remove the port"))
            }
            // A reference may have any text as its name, but no object does.
            POOL if reference.name.contains(':') => {
                Err(BackendNotFound
                    .because(format!("there is no UpstreamPool {:?}", reference.name)))
            }
            POOL => Ok(reference.name.clone()),
            _ => Err(InvalidKind.because(format!(
                "a backend has to be a Service or an UpstreamPool.{GROUP}, not a {}",
                describe_kind(reference, SERVICE)
            ))),
        }
    }

    fn pool_for_service(&mut self, key: Key, number: Option<u16>) -> Result<String, Fault> {
        let not_found = |why| BackendNotFound.because(why);
        let service = self.context.core.services.get(&key);
        let service = service.ok_or_else(|| not_found(format!("there is no Service {key}")))?;
        let number = number
            .filter(|it| *it > 0)
            .ok_or_else(|| not_found(format!("name a port of the Service {key}")))?;
        let port = service
            .ports
            .iter()
            .find(|port| port.number == i32::from(number));
        if port.is_none() && service.external_name.is_none() {
            return Err(not_found(format!(
                "the Service {key} has no TCP port {number}"
            )));
        }
        let app_protocol = port.and_then(|port| port.app_protocol.as_deref());
        let app_protocol = app_protocol.unwrap_or_default().to_ascii_lowercase();
        let mut policy = self
            .context
            .tls_policies
            .for_port(&key, port.map_or("", |port| &port.name));
        let mut protocol = PoolProtocol::default();

        // Each way of using a port has a pool of its own.
        let mut name = names::pool_name(&self.route.key.namespace, &key, number);
        match self.route.kind {
            Kind::TLSRoute if self.variant.is_terminated && policy.is_some() => name += ":tls",
            Kind::TLSRoute | Kind::TCPRoute => {
                policy = None;
                name += ":tcp";
            }
            _ if policy.is_none() && TLS.contains(&&*app_protocol) => {
                return Err(UnsupportedProtocol.because(format!(
                    "the port {number} of the Service {key} has the appProtocol {app_protocol}, \
                     which needs a BackendTLSPolicy"
                )));
            }
            _ if HTTP2.contains(&&*app_protocol) => protocol = PoolProtocol::Http2,
            Kind::GRPCRoute => {
                protocol = PoolProtocol::Http2;
                name += ":h2";
            }
            _ => {}
        }
        let mut spec = BackendSpec {
            pool: config::Pool {
                backends: vec![config::Backend::default()],
                protocol,
                ..config::Pool::default()
            },
            services: vec![Some(ServiceRef {
                name: key.name.clone(),
                port: PortRef::Number(Port::new(number.into())),
            })],
            uses_cluster_ip: false,
            cas: Vec::new(),
            client_certificate: None,
        };
        if let Some(policy) = policy {
            self.add_tls(&mut spec, &mut name, policy)?;
        }
        let origin = Origin {
            kind: Kind::Service,
            key,
            uid: String::new(),
            created: None,
        };
        let key = Key::new(&self.route.key.namespace, &name);
        let backend = Backend {
            origin: Arc::new(origin),
            name: key.to_string(),
            spec: Ok(Arc::new(spec)),
        };
        self.output.backends.insert(key, backend);
        Ok(name)
    }

    fn add_tls(
        &self,
        spec: &mut BackendSpec,
        name: &mut String,
        policy: &TlsPolicy,
    ) -> Result<(), Fault> {
        if policy.rejection.is_some() {
            return Err(BackendUnusable.because(format!("the {} is not accepted", policy.origin)));
        }
        spec.pool.tls = Some(policy.tls.clone());
        spec.cas.clone_from(&policy.cas);
        if let Some(gateway) = self.variant.gateway_with_certificate {
            let secret = gateway.client_certificate.clone().map_err(|_| {
                BackendUnusable.because(format!(
                    "the client certificate of the Gateway {} cannot be used",
                    gateway.key
                ))
            })?;
            spec.client_certificate = secret.map(SecretName::Foreign);
            *name += &format!("@{}.{}", gateway.key.name, gateway.key.namespace);
        }
        Ok(())
    }
}
