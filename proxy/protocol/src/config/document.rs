//! A config kept as JSON text.
//!
//! Text keeps the fields that this release does not know, so they still reach a newer worker. It
//! also takes a thirtieth of the memory of a parsed tree. Readers parse one route or pool at a
//! time.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Config, ConfigPatch, RouteSplice};

const ROUTES: &str = "routes";
const POOLS: &str = "pools";
const CERTIFICATES: &str = "certificates";
const ENDPOINTS: &str = "endpoints";

type Entries = BTreeMap<String, Box<RawValue>>;

/// The top-level sections of a config, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Document(BTreeMap<String, Section>);

/// The text of one section. It is split into items or entries when it is first changed, so that the
/// cost of a later change depends only on the size of that change.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Section {
    Whole(Box<RawValue>),
    Items(Vec<Box<RawValue>>),
    Entries(Entries),
}

impl<'de> Deserialize<'de> for Section {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::Whole)
    }
}

/// The fields of a route that every release can read.
#[derive(Deserialize)]
pub struct RouteOutline {
    pub name: String,
    #[serde(default)]
    pub listeners: Vec<String>,
    #[serde(default)]
    pub hosts: Vec<String>,
    pub(super) rules: Vec<IgnoredAny>,
}

impl RouteOutline {
    pub(super) fn of(route: &RawValue) -> Option<Self> {
        serde_json::from_str(route.get()).ok()
    }
}

impl Document {
    /// Serializes `config`. The document is empty if `config` is not a map.
    pub fn of(config: &impl Serialize) -> Self {
        serde_json::to_string(config)
            .and_then(|text| serde_json::from_str(&text))
            .unwrap_or_default()
    }

    /// Builds a document from routes, pools and endpoints that are already serialized.
    pub fn assemble(
        settings: &Config,
        routes: Vec<Box<RawValue>>,
        pools: Entries,
        endpoints: Entries,
    ) -> Self {
        let mut document = Self::of(settings);
        for (name, section) in [
            (ROUTES, Section::Items(routes)),
            (POOLS, Section::Entries(pools)),
            (ENDPOINTS, Section::Entries(endpoints)),
        ] {
            document.0.insert(name.into(), section);
        }
        document
    }

    /// Returns a copy without the routes, pools and endpoints.
    pub fn settings(&self) -> Self {
        let settings = self
            .0
            .iter()
            .filter(|(name, _)| !matches!(name.as_str(), ROUTES | POOLS | ENDPOINTS));
        Self(
            settings
                .map(|(name, text)| (name.clone(), text.clone()))
                .collect(),
        )
    }

    /// Splits the document into its routes and pools, its endpoints, and the rest.
    pub fn into_groups(mut self) -> [Self; 3] {
        let mut take = |names: &[&str]| {
            let sections = names.iter().filter_map(|name| self.0.remove_entry(*name));
            Self(sections.collect())
        };
        [take(&[ROUTES, POOLS]), take(&[ENDPOINTS]), self]
    }

    /// Adds the sections of `other`.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Applies `patch`. On an error, the document is unchanged.
    pub fn apply_patch(&mut self, patch: &ConfigPatch) -> serde_json::Result<()> {
        // The first splice splits up the text of all routes. An empty splice at the start changes
        // nothing and is always in range, so it is skipped.
        if !patch.routes.is_empty() || patch.routes.start > 0 {
            self.splice_routes(&patch.routes)?;
        }
        for (section, changes) in [
            (POOLS, &patch.pools),
            (ENDPOINTS, &patch.endpoints),
            (CERTIFICATES, &patch.certificates),
        ] {
            for (name, text) in changes {
                self.edit_entries(section, |entries| {
                    match text {
                        Some(text) => entries.insert(name.clone(), text.clone()),
                        None => entries.remove(name),
                    };
                });
            }
        }
        Ok(())
    }

    fn splice_routes(&mut self, splice: &RouteSplice) -> serde_json::Result<()> {
        let mut routes = match self.0.remove(ROUTES) {
            Some(Section::Items(routes)) => routes,
            other => other
                .iter()
                .flat_map(Section::items)
                .map(RawValue::to_owned)
                .collect(),
        };
        let result = splice.range(routes.len()).map(|range| {
            routes.splice(range, splice.added.iter().cloned());
        });
        self.0.insert(ROUTES.into(), Section::Items(routes));
        result
    }

    fn edit_entries(&mut self, section: &str, edit: impl FnOnce(&mut Entries)) {
        let mut entries = match self.0.remove(section) {
            Some(Section::Entries(entries)) => entries,
            other => other
                .iter()
                .flat_map(Section::entries)
                .map(|(name, text)| (name, text.to_owned()))
                .collect(),
        };
        edit(&mut entries);
        self.0.insert(section.into(), Section::Entries(entries));
    }

    pub(super) fn to_value(&self) -> Value {
        self.0
            .iter()
            .map(|(name, section)| {
                (
                    name.clone(),
                    serde_json::to_value(section).unwrap_or_default(),
                )
            })
            .collect()
    }

    pub fn route_outlines(&self) -> impl Iterator<Item = RouteOutline> {
        self.routes().into_iter().filter_map(RouteOutline::of)
    }

    pub fn pool_names(&self) -> BTreeSet<String> {
        self.pools().into_keys().collect()
    }

    pub fn routes(&self) -> Vec<&RawValue> {
        self.0.get(ROUTES).map(Section::items).unwrap_or_default()
    }

    pub(super) fn pools(&self) -> BTreeMap<String, &RawValue> {
        self.0.get(POOLS).map(Section::entries).unwrap_or_default()
    }

    pub fn certificates(&self) -> BTreeMap<String, &RawValue> {
        self.0
            .get(CERTIFICATES)
            .map(Section::entries)
            .unwrap_or_default()
    }

    pub(super) fn endpoints(&self) -> BTreeMap<String, &RawValue> {
        self.0
            .get(ENDPOINTS)
            .map(Section::entries)
            .unwrap_or_default()
    }
}

impl Section {
    /// Returns the items of a list, or nothing if the section is not a list.
    fn items(&self) -> Vec<&RawValue> {
        match self {
            Self::Whole(text) => serde_json::from_str(text.get()).unwrap_or_default(),
            Self::Items(items) => items.iter().map(|item| &**item).collect(),
            Self::Entries(_) => Vec::new(),
        }
    }

    /// Returns the entries of a map, or nothing if the section is not a map.
    fn entries(&self) -> BTreeMap<String, &RawValue> {
        match self {
            Self::Whole(text) => serde_json::from_str(text.get()).unwrap_or_default(),
            Self::Entries(entries) => entries
                .iter()
                .map(|(name, text)| (name.clone(), &**text))
                .collect(),
            Self::Items(_) => BTreeMap::new(),
        }
    }
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.to_value() == other.to_value()
    }
}
