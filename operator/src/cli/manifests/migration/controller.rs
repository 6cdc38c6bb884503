//! Finds the ingress-nginx controller among the objects: its flags, ConfigMaps and Service.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::resources::Key;
use crate::sources::ingress::ANNOTATION_PREFIX;

/// The label that ingress-nginx's chart and manifests put on each of its objects.
pub const LABEL: (&str, &str) = ("app.kubernetes.io/name", "ingress-nginx");

/// The keys of the controller's ConfigMap whose value names another ConfigMap.
pub(super) const HEADER_KEYS: [&str; 2] = ["add-headers", "proxy-set-headers"];

pub type Data = BTreeMap<String, String>;

/// What the objects say about the controller that Rota replaces.
#[derive(Default)]
pub(super) struct Controller<'a> {
    objects: &'a [Value],
    /// Its Deployment or DaemonSet.
    pub workload: Option<&'a Value>,
    /// Its flags, without their dashes.
    pub flags: Data,
}

impl<'a> Controller<'a> {
    /// Finds the controller of one of `classes`. Without its workload, every object that has
    /// ingress-nginx's label counts as its own.
    pub fn find(objects: &'a [Value], classes: &[String]) -> Result<Self> {
        let controllers = objects.iter().filter_map(|workload| {
            Some(Self {
                objects,
                workload: Some(workload),
                flags: flags_of(workload)?,
            })
        });
        let (mut serving, others): (Vec<_>, Vec<_>) =
            controllers.partition(|it| classes.iter().any(|class| it.serves(class)));
        let names = |controllers: &[Self]| {
            let keys = controllers
                .iter()
                .flat_map(|it| it.workload)
                .map(|it| key_of(it).to_string());
            Vec::from_iter(keys).join(", ")
        };
        let classes = classes.join(" or ");
        ensure!(
            serving.len() <= 1,
            "the controllers {} all serve the class {classes}: migrate one at a time, with \
             --ingress-class or -f",
            names(&serving)
        );
        ensure!(
            !serving.is_empty() || others.is_empty(),
            "the class {classes} is not that of {}: name the right one with --ingress-class",
            names(&others)
        );
        Ok(serving.pop().unwrap_or(Self {
            objects,
            ..Self::default()
        }))
    }

    fn serves(&self, class: &str) -> bool {
        let own = self
            .flag("controller-class")
            .unwrap_or("k8s.io/ingress-nginx");
        match self
            .of_kind("IngressClass")
            .find(|it| it["metadata"]["name"] == class)
        {
            Some(object) => object["spec"]["controller"] == own,
            None => self.flag("ingress-class").unwrap_or("nginx") == class,
        }
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.objects
            .iter()
            .filter(move |object| object["kind"] == kind)
    }

    /// Returns the ConfigMap that a flag names. The name is `NAMESPACE/NAME`.
    pub fn named(&self, name: &str) -> Option<&'a Value> {
        let key = parse_key(name)?;
        self.of_kind("ConfigMap")
            .find(|object| key_of(object) == key)
    }

    /// Returns the ConfigMap of `flag`, or without a workload the labelled one whose name has
    /// `part`.
    fn config_map(&self, flag: &str, part: &str) -> Option<&'a Value> {
        if self.workload.is_some() {
            return self.named(self.flag(flag)?);
        }
        let mut labelled = self.of_kind("ConfigMap").filter(|object| has_label(object));
        labelled.find(|object| {
            let name = key_of(object).name;
            match part {
                "" => !["tcp", "udp", "headers"]
                    .iter()
                    .any(|other| name.contains(other)),
                part => name.contains(part),
            }
        })
    }

    pub fn settings(&self) -> Option<&'a Value> {
        self.config_map("configmap", "")
    }

    pub fn tcp_services(&self) -> Option<&'a Value> {
        self.config_map("tcp-services-configmap", "tcp")
    }

    pub fn udp_services(&self) -> Option<&'a Value> {
        self.config_map("udp-services-configmap", "udp")
    }

    /// Returns the Services that clients reach it through, with the published one first.
    pub fn services(&self) -> Vec<&'a Value> {
        let published = self.flag("publish-service").and_then(parse_key);
        let selects = |service: &Value, workload: &Value| {
            let labels = &workload["spec"]["template"]["metadata"]["labels"];
            let selector = service["spec"]["selector"].as_object();
            key_of(service).namespace == key_of(workload).namespace
                && selector.is_some_and(|it| it.iter().all(|(name, value)| labels[name] == *value))
        };
        let is_own = |service: &&Value| {
            matches!(
                service["spec"]["type"].as_str(),
                Some("LoadBalancer" | "NodePort")
            ) && self
                .workload
                .map_or(has_label(service), |workload| selects(service, workload))
        };
        let (mut services, others): (Vec<_>, Vec<_>) = self
            .of_kind("Service")
            .partition(|it| Some(key_of(it)) == published);
        services.extend(others.into_iter().filter(is_own));
        services
    }

    /// Whether its pods take clients on their nodes' own ports.
    pub fn has_host_ports(&self) -> bool {
        let Some(pod) = self.workload.map(|it| &it["spec"]["template"]["spec"]) else {
            return false;
        };
        let mut ports = items(&pod["containers"])
            .iter()
            .flat_map(|it| items(&it["ports"]));
        pod["hostNetwork"] == true || ports.any(|port| port["hostPort"].is_number())
    }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether an object is a workload that runs ingress-nginx's controller.
pub fn is_controller(object: &Value) -> bool {
    flags_of(object).is_some()
}

/// Lists the ConfigMaps that the controller of `classes` and the Ingresses name. Those may name
/// more, so call it again once they are among the objects.
pub fn named_config_maps(objects: &[Value], classes: &[String]) -> Result<BTreeSet<Key>> {
    let controller = Controller::find(objects, classes)?;
    let settings = data_of(controller.settings());
    let flags = [
        "configmap",
        "tcp-services-configmap",
        "udp-services-configmap",
    ];
    let names = flags.iter().filter_map(|flag| controller.flag(flag));
    let names = names.chain(
        HEADER_KEYS
            .iter()
            .filter_map(|key| Some(settings.get(*key)?.as_str())),
    );
    let mut keys: BTreeSet<_> = names.filter_map(parse_key).collect();
    for ingress in controller.of_kind("Ingress") {
        for annotation in ["custom-headers", "auth-proxy-set-headers"] {
            let value =
                &ingress["metadata"]["annotations"][format!("{ANNOTATION_PREFIX}{annotation}")];
            let name = value.as_str().and_then(|it| it.trim().rsplit('/').next());
            keys.extend(
                name.and_then(|name| parse_key(&format!("{}/{name}", key_of(ingress).namespace))),
            );
        }
    }
    Ok(keys)
}

pub fn has_label(object: &Value) -> bool {
    object["metadata"]["labels"][LABEL.0] == LABEL.1
}

pub(super) fn key_of(object: &Value) -> Key {
    let metadata = &object["metadata"];
    let namespace = metadata["namespace"].as_str().unwrap_or("default");
    Key::new(namespace, metadata["name"].as_str().unwrap_or_default())
}

/// Parses `NAMESPACE/NAME`. Both parts are checked, since they become part of a URL.
pub(super) fn parse_key(text: &str) -> Option<Key> {
    let (namespace, name) = text.split_once('/')?;
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    (is_name(namespace) && is_name(name)).then(|| Key::new(namespace, name))
}

/// Returns the entries of a ConfigMap as text, also those that a file has without quotes.
pub fn data_of(config_map: Option<&Value>) -> Data {
    let data = config_map.and_then(|object| object["data"].as_object());
    let as_text = |value: &Value| match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    data.into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), as_text(value)))
        .collect()
}

/// Returns `None` for an object that does not run the controller.
fn flags_of(workload: &Value) -> Option<Data> {
    if !matches!(workload["kind"].as_str(), Some("Deployment" | "DaemonSet")) {
        return None;
    }
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array()?;
    let namespace = key_of(workload).namespace;
    containers.iter().find_map(|container| {
        let lists = [&container["command"], &container["args"]].map(Value::as_array);
        let mut words = lists
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(Value::as_str)
            .peekable();
        words.find(|word| word.ends_with("nginx-ingress-controller"))?;
        let mut flags = Data::new();
        while let Some(word) = words.next() {
            let word = word.trim_start_matches('-');
            let (name, value) = word.split_once('=').unwrap_or_else(|| {
                (
                    word,
                    words
                        .next_if(|next| !next.starts_with('-'))
                        .unwrap_or("true"),
                )
            });
            flags.insert(
                name.to_owned(),
                value.replace("$(POD_NAMESPACE)", &namespace),
            );
        }
        Some(flags)
    })
}
