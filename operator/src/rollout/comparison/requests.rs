//! Compares one node's latency and 4xx responses, route by route.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rota_protocol::measurements::{ByShard, OTHER_ROUTES, Requests, Shard};

use super::measure::{Before, Measure, standard_error};
use super::sample::{Period, Sample, add_shards, total};
use super::{MIN_REQUESTS_PER_PERIOD, MIN_WORSE_PERIODS, Tally, Trend, push_period};
use crate::rollout::analysis::{Comparison, OldAndNew, evidence_needed};

/// A route, or `None` for all together, and whether the connections are new.
type Scope = (Option<String>, bool);

#[derive(Default)]
pub struct RequestTrends {
    /// The requests of a quiet route add up over several periods, until there are enough.
    unfinished: BTreeMap<Scope, Batch>,
    results: BTreeMap<(Scope, Measure), VecDeque<BatchResult>>,
    is_same_node: bool,
    /// The measures that were fine while the node still had old workers.
    passed: BTreeSet<(Scope, Measure)>,
}

/// Requests to compare.
#[derive(Default)]
struct Batch {
    new: ByShard,
    old: Requests,
    /// The requests of the node's own old workers, and those of the other nodes.
    beside: Requests,
    elsewhere: Requests,
}

struct BatchResult {
    comparison: Comparison,
    /// How many more unwanted requests the new workers had than the policy allows.
    excess: f64,
    /// Positive if the node as a whole has had those too. Otherwise its clients differ, and those
    /// with unwanted requests have only moved to the new workers.
    unexplained: f64,
    /// Whether the new workers were more than half way to the limit.
    is_raised: bool,
    /// The measure's value for the old workers, and for the new ones.
    values: [f64; 2],
}

impl RequestTrends {
    /// Adds a period, and returns the trend of each measure that has one, with its route.
    pub fn add(&mut self, period: &Period) -> Vec<(Option<String>, Trend)> {
        if self.is_same_node != period.is_same_node {
            let mut results = std::mem::take(&mut self.results);
            results.retain(|_, results| self.is_same_node && has_passed(results));
            *self = Self {
                passed: results.into_keys().collect(),
                is_same_node: period.is_same_node,
                ..Self::default()
            };
        }
        for (scope, batch) in self.take_batches(period) {
            let (route, are_new) = &scope;
            // Chance decides which of a pod's workers accepts a connection, so the clients of old
            // and new workers are alike there.
            let is_random = *are_new && period.is_same_node;
            let node = total(shards(period.before, &scope));
            let elsewhere = total(shards(period.fleet_before, &scope)).since(&node);
            let before = (!is_random && node.count > 0).then_some(Before { node, elsewhere });
            // Routes differ too much in latency for a mix of them to say anything.
            let applies = |it: &Measure| route.is_some() || *it == Measure::ClientErrors;
            for measure in Measure::ALL.into_iter().filter(applies) {
                let key = (scope.clone(), measure);
                let has_passed =
                    self.passed.contains(&key) || period.is_past_canary && !period.is_same_node;
                let results = self.results.entry(key).or_default();
                if let Some(result) = batch.compare(measure, before.as_ref(), period, has_passed) {
                    push_period(results, result);
                }
            }
        }
        let needed = evidence_needed(self.results.len());
        let trends = self.results.iter().map(|(((route, _), measure), results)| {
            (route.clone(), trend_of(results, *measure, needed, period))
        });
        let mut trends: Vec<_> = trends.collect();
        trends.sort_by_key(|(route, _)| route.is_none());
        trends
    }

    fn take_batches(&mut self, period: &Period) -> Vec<(Scope, Batch)> {
        let routes = period.new.routes.keys();
        let routes = routes.filter(|route| *route != OTHER_ROUTES).cloned();
        // A release that finds no route shows only when all routes are taken together.
        for route in routes.map(Some).chain([None]) {
            for scope in [(route.clone(), false), (route, true)] {
                let old = total(shards(period.old, &scope));
                if old.count > 0 && shards(period.new, &scope).next().is_some() {
                    let batch = self.unfinished.entry(scope.clone()).or_default();
                    add_shards(&mut batch.new, shards(period.new, &scope));
                    batch.old += &old;
                    batch.beside += &total(shards(period.beside, &scope));
                    batch.elsewhere += &total(shards(period.elsewhere, &scope));
                }
            }
        }
        let finished = self.unfinished.extract_if(.., |_, it| it.is_large_enough());
        finished.collect()
    }
}

fn shards<'a>(
    sample: &'a Sample,
    (route, are_new): &'a Scope,
) -> impl Iterator<Item = (&'a Shard, &'a Requests)> {
    let routes = match route {
        Some(route) => sample.routes.range::<String, _>(route..=route),
        None => sample.routes.range::<String, _>(..),
    };
    let shards = routes.flat_map(|(_, shards)| shards);
    shards.filter(move |(shard, _)| shard.has_new_connections() == *are_new)
}

impl Batch {
    fn is_large_enough(&self) -> bool {
        let new = self.new.values().map(|requests| requests.count).sum();
        self.old.count.min(new) >= MIN_REQUESTS_PER_PERIOD
    }

    /// Returns `None` if the new workers had only one connection, which proves nothing.
    fn compare(
        &self,
        measure: Measure,
        before: Option<&Before>,
        period: &Period,
        has_passed: bool,
    ) -> Option<BatchResult> {
        let (suspect, limit) = measure.suspect_and_limit(&self.old, before, period, has_passed);
        let excess = |requests: &Requests| {
            let counts = measure.unwanted(requests, limit);
            counts.errors - measure.allowed_share(limit) * counts.requests
        };
        let shards = self.new.iter();
        let (worst, _) =
            shards.max_by(|(_, left), (_, right)| excess(left).total_cmp(&excess(right)))?;
        let others = total(self.new.iter().filter(|(shard, _)| *shard != worst));
        let [old, new] = [&self.old, &others].map(|requests| measure.unwanted(requests, limit));
        let mut comparison = Comparison::default();
        comparison.add(OldAndNew { old, new });
        let all_new = measure.unwanted(&total(&self.new), limit);
        let surplus = all_new.errors - old.error_rate() * all_new.requests;
        let before = before.filter(|_| period.is_same_node);
        let rise = before.map_or(surplus, |before| self.rise_on_node(measure, limit, before));
        (others.count > 0).then(|| BatchResult {
            comparison,
            excess: excess(&others),
            unexplained: rise - surplus / 2.0,
            is_raised: measure.value(&others) > suspect,
            values: [&self.old, &others].map(|requests| measure.value(requests)),
        })
    }

    /// Returns how many more unwanted requests the whole node has had than it would have before the
    /// rollout. The other nodes show how the backend's speed has changed since.
    fn rise_on_node(&self, measure: Measure, limit: f64, before: &Before) -> f64 {
        let medians = [&self.elsewhere, &before.elsewhere].map(|it| it.latency.quantile(0.5));
        let slowdown = match medians {
            [Some(now), Some(before)] => now / before,
            _ => 1.0,
        };
        let mut node = total(&self.new);
        node += &self.beside;
        let node = measure.unwanted(&node, limit);
        let usual = measure
            .unwanted(&before.node, limit / slowdown)
            .error_rate();
        node.errors - (usual + standard_error(usual, &before.node)) * node.requests
    }
}

fn has_passed(results: &VecDeque<BatchResult>) -> bool {
    let raised = Tally::of(results.iter().map(|it| it.is_raised));
    results.len() >= MIN_WORSE_PERIODS && !raised.is_majority
}

fn trend_of(
    results: &VecDeque<BatchResult>,
    measure: Measure,
    evidence_needed: f64,
    period: &Period,
) -> Trend {
    let sum_of = |of: fn(&BatchResult) -> f64| results.iter().map(of).sum::<f64>();
    let worse = Tally::of(results.iter().map(|it| it.excess > 0.0));
    if !worse.is_majority || sum_of(|it| it.excess) <= 0.0 || sum_of(|it| it.unexplained) <= 0.0 {
        let raised = Tally::of(results.iter().map(|it| it.is_raised));
        return if raised.is_majority {
            Trend::Suspect
        } else {
            Trend::Fine
        };
    }
    let mut sum = Comparison::default();
    for result in results {
        sum.merge(&result.comparison);
    }
    let min_requests = f64::from(period.policy.min_requests.get());
    if !worse.is_enough || sum.new_requests() < min_requests || sum.evidence() <= evidence_needed {
        return Trend::Suspect;
    }
    let periods = results.len() as f64;
    let (old, new) = (sum_of(|it| it.values[0]), sum_of(|it| it.values[1]));
    Trend::Worse(measure.describe(old / periods, new / periods))
}
