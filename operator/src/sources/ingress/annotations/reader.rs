//! Takes annotations one at a time, and records what is wrong with their values.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::{ALLOWLISTS, Annotations, MAX_PROBLEMS, PREFIX, Policies, values};
use crate::resources::{IngressSettings, Problem, Reason};

const SETTINGS: &str = "the fleet's spec.ingress.settings";

pub(super) struct Reader<'a> {
    pub namespace: &'a str,
    pub settings: &'a BTreeMap<String, String>,
    /// The annotations that have not been read yet, by their names without the prefix.
    pub unread: BTreeMap<&'a str, &'a str>,
    /// For each annotation that the fleet has given, the key of its setting.
    pub inherited: BTreeMap<&'a str, &'a str>,
    /// How many values have been refused so far.
    pub refusals: usize,
    pub result: Annotations,
    pub policies: Policies,
}

impl<'a> Reader<'a> {
    pub fn new(
        all: &'a BTreeMap<String, String>,
        namespace: &'a str,
        settings: &'a BTreeMap<String, String>,
    ) -> Self {
        let own = all
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(PREFIX)?, value.trim())));
        Self {
            namespace,
            settings,
            unread: own.collect(),
            inherited: BTreeMap::new(),
            refusals: 0,
            result: Annotations::default(),
            policies: Policies::default(),
        }
    }

    pub fn setting(&self, key: &str) -> Option<&'a str> {
        self.settings
            .get(key)
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }

    /// Takes the fleet's default for each annotation that the Ingress lacks.
    pub fn inherit_defaults(&mut self) {
        for key in IngressSettings::ANNOTATION_DEFAULTS {
            let is_set = if ALLOWLISTS.contains(&key) {
                ALLOWLISTS.iter().any(|name| self.has(name))
            } else {
                self.has(key)
            };
            if !is_set {
                self.inherit(key, key);
            }
        }
        // A later release may know it, and it may restrict access.
        if let Some(key) = self
            .settings
            .keys()
            .find(|key| !IngressSettings::keys().any(|it| it == *key))
        {
            self.result.refuse(
                &format!("{SETTINGS}: {key}"),
                "this release does not know it",
            );
        }
    }

    /// Replaces all of the Ingress's annotations for an auth service with the fleet's.
    pub fn inherit_global_auth(&mut self) {
        self.unread.remove("auth-proxy-set-headers");
        for key in IngressSettings::GLOBAL_AUTH {
            let name = key.trim_start_matches("global-");
            self.unread.remove(name);
            self.inherit(name, key);
        }
    }

    pub fn inherit(&mut self, name: &'a str, key: &'a str) {
        if let Some(value) = self.setting(key) {
            self.unread.insert(name, value);
            self.inherited.insert(name, key);
        }
    }

    /// An empty value counts as unset, except that an empty allowlist must not let everybody in.
    pub fn has(&self, name: &str) -> bool {
        self.unread
            .get(name)
            .is_some_and(|value| !value.is_empty() || ALLOWLISTS.contains(&name))
    }

    /// Marks an annotation as read, and returns its value if it [is set](Self::has).
    pub fn take(&mut self, name: &str) -> Option<&'a str> {
        let is_set = self.has(name);
        self.unread.remove(name).filter(|_| is_set)
    }

    /// Reads an annotation whose default applies if its value is invalid, as in ingress-nginx.
    pub fn optional<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let value = self.take(name)?;
        let message = |why| format!("{} {why}, so it has no effect", quote(value));
        parse(value)
            .map_err(|why| self.warn(Reason::InvalidAnnotation, name, &message(why)))
            .ok()
    }

    /// Reads a boolean annotation whose default is false.
    pub fn is_on(&mut self, name: &str) -> bool {
        self.optional(name, values::boolean) == Some(true)
    }

    /// Like `optional`, but reports a value with an nginx variable or a URL fragment as
    /// unsupported.
    pub fn without_variables(
        &mut self,
        name: &str,
        parse: fn(&str) -> values::Parsed<String>,
    ) -> Option<String> {
        if let Some(value) = self
            .unread
            .get(name)
            .filter(|value| value.contains(['$', '#']))
        {
            let why = format!(
                "{} has a $ or a #, which Rota does not support here, so it has no effect",
                quote(value)
            );
            self.unread.remove(name);
            self.warn(Reason::UnsupportedAnnotation, name, &why);
        }
        self.optional(name, parse)
    }

    /// Reads an annotation whose invalid value keeps the Ingress from being served.
    pub fn required<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let value = self.take(name)?;
        let refuse = |why| {
            // A snippet is long, and may hold a token.
            let subject = if name.ends_with("-snippet") {
                "it".into()
            } else {
                quote(value)
            };
            self.refusals += 1;
            self.result
                .refuse(&self.field(name), &format!("{subject} {why}"));
        };
        parse(value).map_err(refuse).ok()
    }

    /// Reads the name of a Secret or ConfigMap, which has to be in the Ingress's namespace.
    pub fn object_name(&mut self, name: &str) -> Option<String> {
        let namespace = self.namespace;
        self.required(name, |value| values::object_name(value, namespace))
    }

    pub fn warn(&mut self, reason: Reason, name: &str, why: &str) {
        if self.result.problems.len() < MAX_PROBLEMS {
            let message = format!("{}: {why}", self.field(name));
            self.result.problems.push(Problem::new(reason, message));
        }
    }

    /// Says where the value of an annotation is written.
    pub fn field(&self, name: &str) -> String {
        match self.inherited.get(name) {
            Some(key) => format!("{SETTINGS}: {key}"),
            None => format!("metadata.annotations: {PREFIX}{name}"),
        }
    }
}

pub(super) fn quote(value: &str) -> String {
    format!("{:?}", &value[..value.floor_char_boundary(200)])
}
