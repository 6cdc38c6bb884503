//! Sorts objects by kind into a [`Store`], and records which file each came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::DynamicObject;
use rota_protocol::decode::{FieldError, strict};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::files::Document;
use super::validation::{Validator, drop_nulls};
use super::{Messages, migration, secrets};
use crate::cli::crds;
use crate::model::{Kind, NamespaceLabels};
use crate::resources::{
    API_VERSION, CaKind, GROUP, Key, QuerySpec, QueryStatus, Stored, Table, gateway_api,
};
use crate::sources::Store;
use crate::sources::gateway::{Object, Spec};
use crate::sources::ingress::Class;

pub struct Catalog {
    pub store: Store,
    /// The `data` of ingress-nginx's ConfigMaps, for the migration check.
    pub controller_configs: BTreeMap<Key, migration::Data>,
    /// The names of each Ingress's annotations, also for the migration check.
    pub ingress_annotations: BTreeMap<Key, BTreeSet<String>>,
    /// One for each of Rota's own kinds.
    validators: Vec<Validator>,
    /// The file of each object, by kind and key.
    files: BTreeMap<(String, Key), String>,
}

impl Catalog {
    pub fn new() -> anyhow::Result<Self> {
        let validators = crds::all()
            .into_iter()
            .map(Validator::new)
            .collect::<anyhow::Result<_>>()?;
        Ok(Self {
            store: Store::default(),
            controller_configs: BTreeMap::new(),
            ingress_annotations: BTreeMap::new(),
            validators,
            files: BTreeMap::new(),
        })
    }

    /// Returns the start of a message about an object: its file, kind and key.
    pub fn location(&self, kind: &str, key: &Key) -> String {
        format!(
            "{}: {kind} {key}",
            self.files
                .get(&(kind.to_owned(), key.clone()))
                .map_or("", String::as_str)
        )
    }

    pub fn has(&self, kind: &str, key: Key) -> bool {
        self.files.contains_key(&(kind.to_owned(), key))
    }

    /// Adds a Namespace for each route whose own is not in the files. Its only label is its name.
    pub fn imply_namespaces(&mut self) {
        let Store {
            core,
            native,
            ingress,
            gateway,
            ..
        } = &mut self.store;
        let of_gateways = gateway
            .other_ids()
            .chain(gateway.route_ids())
            .map(|(_, key)| key);
        let keys = native
            .routes
            .keys()
            .chain(ingress.ingresses.keys())
            .cloned()
            .chain(of_gateways);
        for Key { namespace, .. } in &Vec::from_iter(keys.filter(|key| !key.namespace.is_empty())) {
            core.namespaces
                .entry(Key::global(namespace))
                .or_insert_with(|| Arc::new(NamespaceLabels::bare(namespace)));
        }
    }

    /// Makes the IngressClass `class` name `fleet`, or the only fleet. A class that is not in the
    /// files becomes the default, unless the files have another default or a class of another
    /// controller.
    pub fn take_over_class(&mut self, class: &str, fleet: Option<&str>) {
        let classes = &mut self.store.ingress.classes;
        let fleets = &self.store.native.fleets;
        let key = Key::global(class);
        let fleet = fleet.or(fleets.keys().next().map(|key| key.name.as_str()));
        let is_default = classes.get(&key).map_or(
            classes
                .values()
                .all(|other| other.fleet.is_some() && !other.is_default),
            |class| class.is_default,
        );
        classes.insert(
            key,
            Arc::new(Class {
                fleet: fleet.map(str::to_owned),
                is_default,
            }),
        );
    }

    /// Validates a document and stores its object. Kinds that Rota does not use are skipped.
    pub fn add(&mut self, document: Document, messages: &mut Messages) {
        let Document {
            file,
            number,
            mut object,
        } = document;
        normalize_numbers(&mut object);
        let (Some(version), Some(kind)) = (text(&object["apiVersion"]), text(&object["kind"]))
        else {
            messages.errors.push(format!(
                "{file}: object {number}: apiVersion and kind are required: is this a manifest?"
            ));
            return;
        };
        let key = self.key_of(&kind, &object, number);
        let location = format!("{file}: {kind} {key}");
        self.keep_for_migration(&kind, &key, &object);
        let Some(result) = self.add_to_store(&version, &kind, &key, object) else {
            if find_validator(&self.validators, &kind).is_some() {
                let warning = format!("{location}: skipped, since {version} is not Rota's");
                messages.warnings.push(warning);
            }
            return;
        };
        let first_file = self.files.entry((kind, key)).or_insert(file);
        match result {
            Ok(Added::Stored) => {}
            Ok(Added::Conflict) => messages.errors.push(format!(
                "{location}: {first_file} defines it too, and differently"
            )),
            Err(errors) => {
                for error in errors {
                    messages.errors.push(format!("{location}: {error}"));
                }
            }
        }
    }

    fn key_of(&self, kind: &str, object: &Value, number: usize) -> Key {
        let is_namespaced = match find_validator(&self.validators, kind) {
            Some(validator) => validator.definition.is_namespaced(),
            None => !matches!(kind, "Namespace" | "Node" | "IngressClass" | "GatewayClass"),
        };
        let metadata = &object["metadata"];
        let namespace = if is_namespaced {
            text(&metadata["namespace"]).unwrap_or_else(|| "default".into())
        } else {
            String::new()
        };
        let name = text(&metadata["name"]).unwrap_or_else(|| format!("(object {number})"));
        Key { namespace, name }
    }

    /// Keeps the parts of an object that the migration check needs and the compiler does not.
    fn keep_for_migration(&mut self, kind: &str, key: &Key, object: &Value) {
        if kind == "ConfigMap" && migration::has_label(object) {
            self.controller_configs
                .insert(key.clone(), migration::data_of(Some(object)));
        } else if kind == "Ingress"
            && let Some(annotations) = object["metadata"]["annotations"].as_object()
        {
            self.ingress_annotations
                .insert(key.clone(), annotations.keys().cloned().collect());
        }
    }

    /// Stores an object in the table for its kind. Returns `None` if Rota does not use the kind.
    fn add_to_store(
        &mut self,
        version: &str,
        kind: &str,
        key: &Key,
        object: Value,
    ) -> Option<AddResult> {
        let store = &mut self.store;
        let validator = find_validator(&self.validators, kind);
        let wrong_version = |expected: &str| {
            let reason = format!("must be {expected}, not {version}");
            Err(vec![FieldError::new("apiVersion", reason)])
        };
        let result = match (version, kind) {
            ("v1", "Namespace") => {
                add_built_in::<Namespace, _>(&mut store.core.namespaces, key, object)
            }
            ("v1", "Node") => add_built_in::<Node, _>(&mut store.core.nodes, key, object),
            ("v1", "Service") => add_built_in::<Service, _>(&mut store.core.services, key, object),
            ("discovery.k8s.io/v1", "EndpointSlice") => {
                add_built_in::<EndpointSlice, _>(&mut store.core.slices, key, object)
            }
            ("networking.k8s.io/v1", "Ingress") => {
                add_built_in::<Ingress, _>(&mut store.ingress.ingresses, key, object)
            }
            ("networking.k8s.io/v1", "IngressClass") => {
                add_built_in::<IngressClass, _>(&mut store.ingress.classes, key, object)
            }
            ("networking.k8s.io/v1beta1" | "extensions/v1beta1", "Ingress") => {
                wrong_version("networking.k8s.io/v1")
            }
            ("v1", "ConfigMap") => Ok(insert(
                &mut store.core.data_objects,
                (CaKind::ConfigMap, key.clone()),
                secrets::config_map(&object),
            )),
            ("v1", "Secret") => Ok(add_secret(store, key, &object)),
            (API_VERSION, _) => match validator {
                Some(validator) => add_resource(store, validator, key, object),
                None => Err(vec![unknown_kind(&self.validators)]),
            },
            _ if version.starts_with(gateway_api::GROUP) => {
                return add_gateway_object(store, kind, key, object);
            }
            _ if is_meant_for_rota(version, validator.is_some()) => wrong_version(API_VERSION),
            _ => return None,
        };
        Some(result)
    }
}

/// Returns `value` if it is a string that is not empty.
fn text(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| !text.is_empty())?;
    Some(text.to_owned())
}

fn find_validator<'a>(validators: &'a [Validator], kind: &str) -> Option<&'a Validator> {
    validators
        .iter()
        .find(|validator| validator.definition.kind() == kind)
}

fn unknown_kind(validators: &[Validator]) -> FieldError {
    let kinds: Vec<_> = validators
        .iter()
        .map(|validator| validator.definition.kind())
        .collect();
    let reason = format!("{GROUP} has no such kind, only {}", kinds.join(", "));
    FieldError::new("kind", reason)
}

/// Whether an apiVersion looks like a misspelling of Rota's.
fn is_meant_for_rota(version: &str, is_our_kind: bool) -> bool {
    let version = version.to_lowercase();
    version.split('/').next() == Some(GROUP)
        || (is_our_kind && (version.starts_with("rota") || !version.contains('/')))
}

/// Turns a number such as 80.0 into 80, as the API server does.
fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Some(Ok(whole)) = number.to_string().strip_suffix(".0").map(str::parse::<i64>) {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

enum Added {
    /// The object is new, or is equal to an earlier one.
    Stored,
    /// The object differs from an earlier one with the same key. Letting either win would make the
    /// result depend on the order of the files.
    Conflict,
}

type AddResult = Result<Added, Vec<FieldError>>;

fn add_resource(store: &mut Store, validator: &Validator, key: &Key, object: Value) -> AddResult {
    match validator.definition.kind() {
        "ProxyFleet" => add_spec(&mut store.native.fleets, validator, key, object),
        "HeaderBufferPolicy" => add_spec(
            &mut store.native.header_buffer_policies,
            validator,
            key,
            object,
        ),
        "RolloutPolicy" => add_spec(&mut store.native.rollout_policies, validator, key, object),
        "UpstreamPool" => add_spec(&mut store.native.pools, validator, key, object),
        "RoutePolicy" => add_spec(&mut store.gateway.route_policies, validator, key, object),
        "RouteQuery" => {
            add_spec::<QuerySpec, QueryStatus>(&mut Table::new(), validator, key, object)
        }
        _ => add_spec(&mut store.native.routes, validator, key, object),
    }
}

fn add_spec<Spec, Status>(
    table: &mut Table<Stored<Spec, Status>>,
    validator: &Validator,
    key: &Key,
    mut object: Value,
) -> AddResult
where
    Spec: DeserializeOwned + PartialEq,
    Status: DeserializeOwned + Default,
{
    validator.validate::<Spec>(&mut object)?;
    let stored = Stored::from(decode_lenient::<DynamicObject>(&object)?);
    match table.get(key) {
        Some(earlier) if earlier.spec != stored.spec => return Ok(Added::Conflict),
        // If the files have both a manifest and its export from a cluster, keep the export. It has
        // the object's age and the hosts that it has claimed.
        Some(earlier) if earlier.created.is_some() => {}
        _ => {
            table.insert(key.clone(), Arc::new(stored));
        }
    }
    Ok(Added::Stored)
}

/// Returns `None` for a kind of Gateway API that Rota does not use.
fn add_gateway_object(
    store: &mut Store,
    kind: &str,
    key: &Key,
    mut object: Value,
) -> Option<AddResult> {
    fn add<S: Spec>(store: &mut Store, kind: Kind, key: &Key, object: &Value) -> AddResult {
        strict::<S>(&object["spec"]).map_err(|error| vec![error.within("spec")])?;
        let new = Object::<S>::from(decode_lenient::<DynamicObject>(object)?);
        let table = S::table(&mut store.gateway, kind);
        match table.get(key) {
            Some(earlier) if earlier.spec != new.spec => return Ok(Added::Conflict),
            Some(earlier) if earlier.created.is_some() => {}
            _ => _ = table.insert(key.clone(), Arc::new(new)),
        }
        Ok(Added::Stored)
    }
    let kind = Kind::GATEWAY_API.into_iter().find(|it| it.name() == kind)?;
    let add = match kind {
        Kind::GatewayClass => add::<gateway_api::ClassSpec>,
        Kind::Gateway => add::<gateway_api::GatewaySpec>,
        Kind::ListenerSet => add::<gateway_api::ListenerSetSpec>,
        Kind::ReferenceGrant => add::<gateway_api::GrantSpec>,
        Kind::BackendTLSPolicy => add::<gateway_api::BackendTlsSpec>,
        _ => add::<gateway_api::RouteSpec>,
    };
    drop_nulls(&mut object);
    Some(add(store, kind, key, &object))
}

fn add_built_in<K: DeserializeOwned, T: From<K> + PartialEq>(
    table: &mut Table<T>,
    key: &Key,
    mut object: Value,
) -> AddResult {
    drop_nulls(&mut object);
    Ok(insert(
        table,
        key.clone(),
        T::from(decode_lenient::<K>(&object)?),
    ))
}

fn add_secret(store: &mut Store, key: &Key, object: &Value) -> Added {
    let (ca_bundle, certificate) = secrets::secret(object);
    match insert(&mut store.core.tls_secrets, key.clone(), certificate) {
        Added::Conflict => Added::Conflict,
        Added::Stored => insert(
            &mut store.core.data_objects,
            (CaKind::Secret, key.clone()),
            ca_bundle,
        ),
    }
}

fn insert<K: Ord, T: PartialEq>(table: &mut BTreeMap<K, Arc<T>>, key: K, object: T) -> Added {
    let added = Arc::new(object);
    if *table.entry(key).or_insert_with(|| added.clone()) == added {
        Added::Stored
    } else {
        Added::Conflict
    }
}

/// Decodes an object, ignoring unknown fields. A built-in object may come from a newer Kubernetes
/// than this release knows.
fn decode_lenient<T: DeserializeOwned>(object: &Value) -> Result<T, Vec<FieldError>> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        vec![FieldError::new(
            error.path().to_string(),
            error.inner().to_string(),
        )]
    })
}
