//! Resolves the objects that routes attach to: Rota's Gateways, and their ListenerSets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::grants::Referrer;
use super::listener::{self, Hostnames, Listener};
use super::ports::{PortQuotas, Ports};
use super::{Object, Objects, class};
use crate::model::{CoreObjects, Fleet, Gateway, Kind, Model, ObjectId, Origin};
use crate::resources::gateway_api::GatewayReason::*;
use crate::resources::gateway_api::{self as api, Fault, GATEWAY, GatewaySpec, ListenerSetSpec};
use crate::resources::{Key, Table};

/// A Gateway or a ListenerSet.
#[derive(PartialEq)]
pub struct Parent {
    pub origin: Arc<Origin>,
    /// An error if the parent is not served at all. It then has no listeners.
    pub gateway: Result<Arc<ServedGateway>, Fault>,
    pub listeners: Vec<Listener>,
}

/// What a Gateway's ListenerSets share with it.
#[derive(PartialEq)]
pub struct ServedGateway {
    pub key: Key,
    pub fleet: String,
    /// The Secret with the certificate that the proxy presents to backends.
    pub client_certificate: Result<Option<Key>, Fault>,
}

#[derive(Default, PartialEq)]
pub struct Parents {
    pub all: BTreeMap<ObjectId, Parent>,
    pub gateways: Table<Gateway>,
}

type ListenerSets<'a> = Vec<(Arc<Origin>, &'a ListenerSetSpec)>;

struct Resolver<'a> {
    objects: &'a Objects,
    core: &'a CoreObjects,
    quotas: PortQuotas,
    parents: Parents,
}

impl Parents {
    /// Takes the objects oldest first, since those win conflicts and quotas.
    pub fn resolve(objects: &Objects, core: &CoreObjects, model: &Model) -> Self {
        let mut sets = BTreeMap::<_, ListenerSets>::new();
        for (origin, spec) in by_age(Kind::ListenerSet, objects.listener_sets.iter()) {
            if spec.parent_ref.kind_or(GATEWAY) == GATEWAY {
                let gateway = spec.parent_ref.key_from(&origin.key.namespace);
                sets.entry(gateway).or_default().push((origin, spec));
            }
        }
        let mut resolver = Resolver {
            objects,
            core,
            quotas: PortQuotas::default(),
            parents: Self::default(),
        };
        for (origin, spec) in by_age(Kind::Gateway, objects.own_gateways()) {
            let sets = sets.remove(&origin.key).unwrap_or_default();
            match resolver.fleet_of(&origin, spec, model) {
                Ok(fleet) => resolver.add_gateway(origin, spec, sets, fleet),
                Err(fault) => {
                    for (set, _) in sets {
                        resolver.reject(set, parent_not_accepted(&origin));
                    }
                    resolver.reject(origin, fault);
                }
            }
        }
        resolver.parents
    }

    /// Returns a Gateway's ListenerSets that are allowed to attach.
    pub fn sets_of(&self, gateway: &Key) -> impl Iterator<Item = &Parent> {
        let sets = self
            .all
            .range((Kind::ListenerSet, Key::global(""))..)
            .map(|(_, set)| set);
        sets.filter(move |set| set.gateway.as_ref().is_ok_and(|it| it.key == *gateway))
    }
}

impl Parent {
    pub fn has_working_listener(&self) -> bool {
        self.listeners
            .iter()
            .any(|listener| listener.fault().is_none())
    }
}

impl Resolver<'_> {
    fn fleet_of<'m>(
        &self,
        origin: &Origin,
        spec: &GatewaySpec,
        model: &'m Model,
    ) -> Result<&'m Fleet, Fault> {
        let name = &spec.gateway_class_name;
        let fleet = self
            .objects
            .own_class(name)
            .and_then(|class| class::fleet_of(class, model).ok());
        let fleet = fleet.ok_or_else(|| {
            InvalidParameters.because(format!(
                "the GatewayClass {name} names no fleet that exists"
            ))
        })?;
        check_namespace(fleet, &origin.key.namespace, self.core)?;
        Ok(fleet)
    }

    fn reject(&mut self, origin: Arc<Origin>, fault: Fault) {
        let parent = Parent {
            origin,
            gateway: Err(fault),
            listeners: Vec::new(),
        };
        self.parents.all.insert(parent.origin.id(), parent);
    }

    fn add_gateway(
        &mut self,
        origin: Arc<Origin>,
        spec: &GatewaySpec,
        sets: ListenerSets,
        fleet: &Fleet,
    ) {
        let Self { objects, core, .. } = *self;
        let namespace = origin.key.namespace.as_str();
        let referrer = Referrer::new(Kind::Gateway, namespace, &objects.grants);
        let served = Arc::new(ServedGateway {
            key: origin.key.clone(),
            fleet: fleet.name().to_owned(),
            client_certificate: client_certificate(spec, referrer, core),
        });
        let mut allowed = vec![(origin.clone(), &spec.listeners)];
        for (set, set_spec) in sets {
            let rule = &spec.allowed_listeners.namespaces;
            if !listener::allows(rule, "None", namespace, &set.key.namespace, core) {
                let why =
                    format!("the allowedListeners of the {origin} do not include this namespace");
                self.reject(set, NotAllowed.because(why));
            } else if let Err(fault) = check_namespace(fleet, &set.key.namespace, core) {
                self.reject(set, NotAllowed.because(fault.message));
            } else {
                allowed.push((set, &set_spec.listeners));
            }
        }

        let mut ports = Ports::default();
        let mut parents = Vec::new();
        for (origin, specs) in allowed {
            let own = Referrer::new(origin.kind, &origin.key.namespace, &objects.grants);
            let mut listeners = Vec::from_iter(specs.iter().map(|it| Listener::new(it, own, core)));
            // A listener keeps its port and its hostname while a certificate or a CA is missing.
            ports.claim(
                &mut listeners,
                fleet,
                &origin.key.namespace,
                &mut self.quotas,
            );
            for listener in &mut listeners {
                if let Some(validation) = spec.tls.frontend.validation_on(listener.port) {
                    listener.validate_clients(validation, referrer, core);
                }
            }
            parents.push(Parent {
                origin,
                gateway: Ok(served.clone()),
                listeners,
            });
        }
        share_hostnames(&mut parents);
        self.parents
            .all
            .extend(parents.into_iter().map(|it| (it.origin.id(), it)));

        let gateway = Gateway {
            origin: origin.clone(),
            fleet: fleet.name().to_owned(),
            ports: ports.protocols(),
            addresses: requested_addresses(spec),
            labels: spec.infrastructure.labels.clone(),
            annotations: spec.infrastructure.annotations.clone(),
        };
        self.parents
            .gateways
            .insert(origin.key.clone(), Arc::new(gateway));
    }
}

fn by_age<'a, Spec: 'a>(
    kind: Kind,
    objects: impl Iterator<Item = (&'a Key, &'a Arc<Object<Spec>>)>,
) -> Vec<(Arc<Origin>, &'a Spec)> {
    let mut all = Vec::from_iter(objects.map(|(key, it)| (it.origin(kind, key), &it.spec)));
    all.sort_by_key(|(origin, _)| origin.age_order());
    all
}

fn parent_not_accepted(gateway: &Origin) -> Fault {
    ParentNotAccepted.because(format!("the {gateway} is not accepted"))
}

pub fn check_namespace(fleet: &Fleet, namespace: &str, core: &CoreObjects) -> Result<(), Fault> {
    if fleet.tenancy.admits(core, namespace) {
        return Ok(());
    }
    Err(NamespaceNotAllowed.because(format!(
        "the routeNamespaces of the {} do not include the namespace {namespace}",
        fleet.origin
    )))
}

fn client_certificate(
    spec: &GatewaySpec,
    referrer: Referrer,
    core: &CoreObjects,
) -> Result<Option<Key>, Fault> {
    let Some(reference) = &spec.tls.backend.client_certificate_ref else {
        return Ok(None);
    };
    match listener::find_secret(reference, referrer, core, InvalidClientCertificateRef) {
        Ok((key, None)) => Ok(Some(key)),
        Ok((_, Some(fault))) | Err(fault) => Err(fault.at("spec.tls.backend.clientCertificateRef")),
    }
}

/// Fails if the Gateway asks for a Service that Rota cannot make.
fn requested_addresses(spec: &GatewaySpec) -> Result<Vec<IpAddr>, Fault> {
    if spec.infrastructure.parameters_ref.is_some() {
        let why = "Rota has no parameters for one Gateway: set them in the class's ProxyFleet";
        return Err(InvalidParameters
            .because(why)
            .at("spec.infrastructure.parametersRef"));
    }
    let mut addresses = Vec::new();
    for (index, api::Address { r#type, value }) in spec.addresses.iter().enumerate() {
        let unsupported = |why| {
            UnsupportedAddress
                .because(why)
                .at(format_args!("spec.addresses[{index}]"))
        };
        match r#type.as_deref().unwrap_or("IPAddress") {
            "IPAddress" if value.is_empty() => {}
            "IPAddress" => {
                let address = value.parse();
                addresses
                    .push(address.map_err(|_| unsupported(format!("{value:?} is no IP address")))?);
            }
            other => {
                return Err(unsupported(format!(
                    "the type must be IPAddress, not {other}"
                )));
            }
        }
    }
    Ok(addresses)
}

/// Tells each listener of one Gateway the hostnames that are served on its port.
fn share_hostnames(parents: &mut [Parent]) {
    let mut by_port = BTreeMap::<_, Arc<BTreeSet<_>>>::new();
    for listener in parents
        .iter()
        .flat_map(|it| &it.listeners)
        .filter(|it| it.rejection.is_none())
    {
        Arc::make_mut(by_port.entry(listener.port).or_default()).extend(listener.hostname.clone());
    }
    for listener in parents.iter_mut().flat_map(|it| &mut it.listeners) {
        listener.hostnames_on_port =
            Hostnames(by_port.get(&listener.port).cloned().unwrap_or_default());
    }
}
