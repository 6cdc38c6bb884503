//! A config as JSON text. No field is lost on the way to a newer worker, and it takes a thirtieth of the memory of a
//! parsed tree. It is parsed a route or a pool at a time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// The sections that can be large.
const BULK: [&str; 3] = ["routes", "pools", "endpoints"];

/// By section.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Document(BTreeMap<String, Box<RawValue>>);

impl Document {
    /// It is empty unless `config` is a map.
    pub fn of(config: &impl Serialize) -> Self {
        serde_json::to_string(config).and_then(|text| serde_json::from_str(&text)).unwrap_or_default()
    }

    /// Without its routes, pools and endpoints.
    pub fn settings(&self) -> Self {
        let settings = self.0.iter().filter(|(name, _)| !BULK.contains(&name.as_str()));
        Self(settings.map(|(name, text)| (name.clone(), text.clone())).collect())
    }

    /// Replaces the endpoints of these Service ports.
    pub fn set_endpoints(&mut self, changed: &BTreeMap<String, Value>) -> serde_json::Result<()> {
        let changed = changed.iter().map(|(service, list)| Ok((service.clone(), to_raw_value(list)?)));
        let mut all: BTreeMap<String, Box<RawValue>> = self.section("endpoints");
        all.extend(changed.collect::<serde_json::Result<Vec<_>>>()?);
        self.0.insert("endpoints".into(), to_raw_value(&all)?);
        Ok(())
    }

    pub(super) fn to_value(&self) -> Value {
        self.0.iter().map(|(name, text)| (name.clone(), parse(text))).collect()
    }

    pub(super) fn entries(&self, section: &str) -> impl Iterator<Item = (String, Value)> {
        self.section::<BTreeMap<String, &RawValue>>(section).into_iter().map(|(name, text)| (name, parse(text)))
    }

    pub(super) fn items(&self, section: &str) -> impl Iterator<Item = Value> {
        self.section::<Vec<&RawValue>>(section).into_iter().map(parse)
    }

    fn section<'a, T: Deserialize<'a> + Default>(&'a self, name: &str) -> T {
        self.0.get(name).and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default()
    }
}

/// What is nested too deeply is null, which nothing accepts.
fn parse(text: &RawValue) -> Value {
    serde_json::from_str(text.get()).unwrap_or_default()
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.to_value() == other.to_value()
    }
}
