//! Holds each namespace to the fleet's `namespaceLimits` while the routes are attached.
//!
//! Each error here is the message for the route that is left out.

use std::collections::{BTreeMap, BTreeSet};

use rota_protocol::config::Rule;
use rota_protocol::control::MAX_MESSAGE_SIZE;

use super::cost::{Cost, Limit};
use super::regex_sizes::RegexSizes;
use super::usage::{Cuts, Usage};
use crate::compile::backends::ResolvedBackend;
use crate::compile::certificates::Selected;
use crate::compile::encoded::encoded_size;
use crate::model::Origin;

/// The operator compiles this many times `regexMemory` for one namespace, and then no more. So a
/// route that is left out does not take the younger routes with it, and thousands of such routes do
/// not hold up everyone's changes.
const COMPILE_FACTOR: usize = 4;
/// What a regex that is too large to compile counts towards that.
const FAILED_COMPILE_SIZE: usize = 1 << 20;

/// Something that several routes of a namespace may share. It counts only once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SharedEntry<'a> {
    PoolOrEndpoints(&'a str),
    Certificate(String),
    Regex(&'a str),
}

pub type SharedCosts<'a> = BTreeMap<SharedEntry<'a>, Cost>;

impl<'a> SharedEntry<'a> {
    /// Returns the entries and costs of a backend's pool and its lists of endpoints.
    pub fn backend(backend: &'a ResolvedBackend) -> impl Iterator<Item = (Self, Cost)> {
        let pool = (
            Self::PoolOrEndpoints(&backend.backend.name),
            Cost::of_pool(backend),
        );
        let lists = backend.lists().map(|list| {
            let cost = Cost::of_bytes(list.size());
            (Self::PoolOrEndpoints(&list.name), cost)
        });
        lists.chain([pool])
    }

    /// Returns a certificate's entry and cost.
    pub fn certificate(selected: &Selected) -> (Self, Cost) {
        let size = encoded_size(&(&selected.name, &selected.pair.certificate));
        (
            Self::Certificate(selected.name.clone()),
            Cost::of_bytes(size),
        )
    }
}

/// The regexes of one route.
#[derive(Default)]
pub struct Regexes<'a> {
    /// Those that the namespace has not been charged for yet.
    pub costs: SharedCosts<'a>,
    /// Why a regex does not compile, by the index of its rule.
    pub errors: BTreeMap<usize, String>,
}

/// The [`Usage`] of one fleet, while its routes are being attached.
pub struct Quotas<'a> {
    fleet: &'a Origin,
    cuts: &'a Cuts,
    pub usage: Usage,
    /// By namespace.
    counted: BTreeMap<&'a str, BTreeSet<SharedEntry<'a>>>,
    /// By namespace: the regexes that were measured, whether or not their routes are served, and
    /// the sum of their sizes.
    measured: BTreeMap<&'a str, (BTreeSet<&'a str>, usize)>,
}

impl<'a> Quotas<'a> {
    pub fn new(fleet: &'a Origin, cuts: &'a Cuts, usage: Usage) -> Self {
        Self {
            fleet,
            cuts,
            usage,
            counted: BTreeMap::new(),
            measured: BTreeMap::new(),
        }
    }

    /// Counts a route that only reserves hosts or guards paths, if it fits.
    pub fn charge(&mut self, namespace: &str, cost: Cost) -> Result<(), String> {
        self.check(namespace, cost)?;
        self.usage.add(namespace, cost, None);
        Ok(())
    }

    /// Counts the route at `position` among the fleet's, and those of the `shared` entries that are
    /// not counted yet. If they do not all fit, counts nothing.
    pub fn charge_route(
        &mut self,
        namespace: &'a str,
        position: usize,
        own: Cost,
        mut shared: SharedCosts<'a>,
    ) -> Result<(), String> {
        if let Some(counted) = self.counted.get(namespace) {
            shared.retain(|entry, _| !counted.contains(entry));
        }
        let cost = own + shared.values().copied().sum();
        self.check(namespace, cost)?;
        let cut = self.cuts.get(namespace);
        if cut.is_some_and(|cut| position >= cut.position) {
            return Err(self.refuse(namespace, &fleet_is_full(namespace)));
        }
        self.usage.add(namespace, cost, Some(position));
        let counted = self.counted.entry(namespace).or_default();
        counted.extend(shared.into_keys());
        Ok(())
    }

    /// Counts the regex of `rule`, if it has one. Returns false if that does not compile or fit.
    pub fn charge_regex(&mut self, namespace: &'a str, rule: &'a Rule, sizes: &RegexSizes) -> bool {
        let measured = self.measure_regexes(namespace, std::slice::from_ref(rule), sizes);
        let Some(Regexes { costs, .. }) = measured.ok().filter(|it| it.errors.is_empty()) else {
            return false;
        };
        self.usage
            .add(namespace, costs.values().copied().sum(), None);
        let counted = self.counted.entry(namespace).or_default();
        counted.extend(costs.into_keys());
        true
    }

    /// Finds the compiled size of the regexes in `rules`. It stops as soon as they do not fit,
    /// since compiling is slow.
    pub fn measure_regexes(
        &mut self,
        namespace: &'a str,
        rules: &'a [Rule],
        sizes: &RegexSizes,
    ) -> Result<Regexes<'a>, String> {
        let mut regexes = Regexes::default();
        let mut total = Cost::default();
        for (index, rule) in rules.iter().enumerate() {
            let Some(pattern) = rule.r#match.path_regex.as_deref() else {
                continue;
            };
            let entry = SharedEntry::Regex(pattern);
            let counted = self.counted.get(namespace);
            if regexes.costs.contains_key(&entry)
                || counted.is_some_and(|counted| counted.contains(&entry))
            {
                continue;
            }
            self.check_compile_work(namespace, pattern)?;
            let size = sizes.get(pattern);
            let (patterns, work) = self.measured.entry(namespace).or_default();
            if patterns.insert(pattern) {
                *work += *size.as_ref().unwrap_or(&FAILED_COMPILE_SIZE);
            }
            match size {
                Ok(regex_bytes) => {
                    let cost = Cost {
                        regex_bytes,
                        ..Cost::default()
                    };
                    total = total + cost;
                    self.check(namespace, total)?;
                    regexes.costs.insert(entry, cost);
                }
                Err(why) => {
                    regexes.errors.insert(index, why);
                }
            }
        }
        Ok(regexes)
    }

    fn check_compile_work(&mut self, namespace: &str, pattern: &str) -> Result<(), String> {
        let limits = &self.usage.limits;
        let max_work = COMPILE_FACTOR * limits.regex_memory.bytes();
        let measured = self.measured.get(namespace);
        if measured.is_none_or(|(patterns, work)| *work <= max_work || patterns.contains(pattern)) {
            return Ok(());
        }
        let limit = Limit::RegexMemory.describe(limits, namespace);
        let why = format!("older routes that are not served have used up the limit, and {limit}");
        Err(self.refuse(namespace, &why))
    }

    /// Checks that `cost` fits in addition to what the namespace has.
    fn check(&mut self, namespace: &str, cost: Cost) -> Result<(), String> {
        let total = self.usage.of(namespace) + cost;
        let limits = &self.usage.limits;
        let cut = self.cuts.get(namespace);
        let why = if let Some(limit) = total.exceeds(limits) {
            limit.describe(limits, namespace)
        } else if cut.is_some_and(|cut| total.bytes > cut.bytes) {
            fleet_is_full(namespace)
        } else {
            return Ok(());
        };
        Err(self.refuse(namespace, &why))
    }

    fn refuse(&mut self, namespace: &str, why: &str) -> String {
        self.usage.mark_exceeded(namespace);
        format!("left out of the {}, where {why}", self.fleet)
    }
}

fn fleet_is_full(namespace: &str) -> String {
    format!(
        "all namespaces together take more than the {} MiB that a pod accepts, and the namespace \
         {namespace} is among the largest: remove some routes, or move them to another fleet",
        MAX_MESSAGE_SIZE >> 20
    )
}
