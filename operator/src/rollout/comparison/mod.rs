//! Compares new workers with old ones on what they [measure](rota_protocol::measurements): latency,
//! 4xx responses, stalls, CPU time and memory.
//!
//! Time is cut into periods. In each, a node's new workers are compared with the old workers beside
//! them, or else with those of other nodes. These rules keep a good release from failing:
//!
//! | Cause | Rule |
//! |---|---|
//! | warm-up | A node's measurements are dropped while it has a worker that has just started. |
//! | a backend that is slow or down | Both sides are from the same period. |
//! | a burst of noise, or few requests | Most periods must be worse, and at least three. |
//! | one heavy client | The shard of connections that looks worst is left out. |
//! | clients that differ | How they differed before the rollout is allowed for. |
//! | a busy node | The time that new workers wait for a CPU is not held against them. |
//!
//! Errors are judged at once, by `analysis`. `errors` only tells it how many have another cause.
//! Everything here is kept in memory, so a restarted operator begins again.

mod errors;
mod figures;
mod measure;
mod requests;
mod sample;
mod usage;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::measurements::{MeasuredWorker, Measurements, WorkerTotals};

use self::errors::ErrorCauses;
use self::requests::RequestTrends;
use self::sample::{Period, Sample};
use self::usage::UsageTrends;
use super::fleet_traffic::PolledPod;
use crate::resources::{Analysis, Figure};

const PERIOD: Duration = Duration::from_secs(2);
/// How many periods must be worse before a release fails.
const MIN_WORSE_PERIODS: usize = 3;
/// How many of the latest periods count, so that a long good past does not hide a fault.
const MAX_PERIODS: usize = 15;
/// A comparison of requests needs this many on each side.
const MIN_REQUESTS_PER_PERIOD: u64 = 10;

/// A fleet that has had no request for this long needs no baseline.
const IDLE: Duration = Duration::from_secs(1);

/// The pods whose measurements to read, all at the same time.
#[derive(Clone, Debug, PartialEq)]
pub struct MeasurementPoll {
    pub rollout_id: String,
    pub pods: Vec<PolledPod>,
    pub analysis: Analysis,
    /// Whether the rollout lowers the pods' CPU limit. Throttling then counts against it.
    pub lowers_cpu: bool,
    pub is_past_canary: bool,
}

/// A way in which new workers are worse than the policy allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Regression {
    pub node: String,
    pub route: Option<String>,
    /// Describes the difference, with its figures.
    pub message: String,
}

/// How the periods so far look for one measure.
#[derive(Clone, Debug, PartialEq)]
enum Trend {
    Fine,
    /// More periods may show that it is worse.
    Suspect,
    Worse(String),
}

/// How many of the latest periods were worse.
struct Tally {
    is_majority: bool,
    is_enough: bool,
}

impl Tally {
    fn of(are_worse: impl ExactSizeIterator<Item = bool>) -> Self {
        let periods = are_worse.len();
        let worse = are_worse.filter(|is_worse| *is_worse).count();
        Self {
            is_majority: worse > 0 && 2 * worse >= periods,
            is_enough: worse >= MIN_WORSE_PERIODS,
        }
    }
}

/// Adds the result of a period, and forgets one that no longer counts.
fn push_period<T>(periods: &mut VecDeque<T>, result: T) {
    if periods.len() == MAX_PERIODS {
        periods.pop_front();
    }
    periods.push_back(result);
}

#[derive(Default)]
pub struct Comparator {
    rollout_id: String,
    start: Timestamp,
    last_poll: Timestamp,
    period_start: Timestamp,
    has_requests: bool,
    /// By pod UID, process ID and whether the worker counts as new. A resize makes it new.
    readings: BTreeMap<(String, u32, bool), Reading>,
    nodes: BTreeMap<String, NodeComparison>,
    errors: ErrorCauses,
    /// The sums of all rounds that had both old and new workers.
    old_total: Sample,
    new_total: Sample,
    /// The figures at the end of the last period.
    figures: Vec<Figure>,
    regression: Option<Regression>,
    is_suspect: bool,
}

struct Reading {
    first_seen: Timestamp,
    time: Timestamp,
    totals: WorkerTotals,
}

#[derive(Default)]
struct NodeComparison {
    /// What the node did before it had a new worker, and the whole fleet in the same time.
    before: Sample,
    fleet_before: Sample,
    has_had_new_workers: bool,
    periods_against_other_nodes: usize,
    /// The current period.
    old: Sample,
    new: Sample,
    requests: RequestTrends,
    usage: UsageTrends,
}

/// What one pod's workers have done since the last poll.
#[derive(Default)]
struct Round {
    old: Sample,
    new: Sample,
    has_new_workers: bool,
    is_warming_up: bool,
}

impl Comparator {
    /// Adds the `reports` of the polled pods, which are in the poll's order.
    pub fn add(
        &mut self,
        poll: &MeasurementPoll,
        reports: Vec<Option<Measurements>>,
        now: Timestamp,
    ) {
        if self.rollout_id != poll.rollout_id {
            *self = Self {
                rollout_id: poll.rollout_id.clone(),
                start: now,
                period_start: now,
                ..Self::default()
            };
        }
        self.last_poll = now;
        let mut rounds = Vec::new();
        for (pod, report) in poll.pods.iter().zip(reports) {
            let mut round = Round::default();
            for worker in report.into_iter().flat_map(|report| report.workers) {
                self.read(pod, worker, &mut round, poll.analysis.warm_up.get(), now);
            }
            rounds.push((&pod.node, round));
        }
        self.readings
            .retain(|(uid, ..), _| poll.pods.iter().any(|pod| pod.uid == *uid));
        self.add_rounds(&rounds, now);
        if now.duration_since(self.period_start).unsigned_abs() >= PERIOD {
            self.period_start = now;
            self.end_period(poll);
        }
    }

    /// Adds what a worker has done since its last reading to the pod's `round`.
    fn read(
        &mut self,
        pod: &PolledPod,
        worker: MeasuredWorker,
        round: &mut Round,
        warm_up: Duration,
        now: Timestamp,
    ) {
        let is_new = pod.new_release.as_ref() == Some(&worker.release);
        if !is_new && pod.old_release.as_ref() != Some(&worker.release) {
            return;
        }
        let key = |is_new| (pod.uid.clone(), worker.pid, is_new);
        let last = self.readings.remove(&key(is_new));
        let first_seen = last.as_ref().map_or(now, |last| last.first_seen);
        let last = last.or_else(|| self.readings.remove(&key(!is_new)));
        let sample = match &last {
            Some(last) => {
                let elapsed = now.duration_since(last.time).as_secs_f64();
                Sample::between(&last.totals, &worker, elapsed)
            }
            // A new worker's first errors count too.
            None if is_new => Sample::between(&WorkerTotals::default(), &worker, 0.0),
            None => Sample::default(),
        };
        if is_new {
            let since = last.map_or(now, |last| last.time);
            round.has_new_workers = true;
            round.is_warming_up |=
                first_seen == now || since.duration_since(first_seen).unsigned_abs() < warm_up;
            round.new.add(&sample);
        } else {
            round.old.add(&sample);
        }
        let reading = Reading {
            first_seen,
            time: now,
            totals: worker.totals,
        };
        self.readings.insert(key(is_new), reading);
    }

    fn add_rounds(&mut self, rounds: &[(&String, Round)], now: Timestamp) {
        let mut all_old = Sample::default();
        for (_, round) in rounds {
            all_old.add(&round.old);
        }
        self.has_requests |= !all_old.routes.is_empty();
        let has_both =
            all_old.usage.seconds > 0.0 && rounds.iter().any(|(_, round)| round.has_new_workers);
        if has_both {
            self.old_total.add(&all_old);
        }
        for (name, round) in rounds {
            let node = self.nodes.entry((*name).clone()).or_default();
            node.has_had_new_workers |= round.has_new_workers;
            if node.has_had_new_workers {
                self.errors.add(name, round, &all_old, &node.before, now);
            } else {
                node.before.add(&round.old);
                node.fleet_before.add(&all_old);
            }
            if has_both {
                self.new_total.add(&round.new);
            }
            if !round.is_warming_up {
                node.old.add(&round.old);
                node.new.add(&round.new);
            }
        }
    }

    fn end_period(&mut self, poll: &MeasurementPoll) {
        let mut elsewhere = Sample::default();
        for node in self.nodes.values().filter(|node| !node.has_had_new_workers) {
            elsewhere.add(&node.old);
        }
        self.is_suspect = false;
        for (name, node) in &mut self.nodes {
            for (route, trend) in node.end_period(&elsewhere, poll) {
                self.is_suspect |= trend != Trend::Fine;
                if let Trend::Worse(message) = trend {
                    let node = name.clone();
                    self.regression.get_or_insert(Regression {
                        node,
                        route,
                        message,
                    });
                }
            }
        }
        self.figures = self.figures_now(None);
    }

    pub(super) fn is_for(&self, rollout_id: &str) -> bool {
        self.rollout_id == rollout_id
    }

    /// Returns whether the old workers have been measured for `time`, or have nothing to measure.
    pub(super) fn has_baseline(&self, time: Duration) -> bool {
        let needed = if self.has_requests {
            time
        } else {
            IDLE.min(time)
        };
        self.readings.is_empty()
            || self.last_poll.duration_since(self.start).unsigned_abs() >= needed
    }

    pub(super) fn regression(&self) -> Option<&Regression> {
        self.regression.as_ref()
    }

    /// Returns whether the new workers look worse, and more time may settle that.
    pub(super) fn is_suspect(&self, now: Timestamp, soak: Duration) -> bool {
        self.is_suspect || self.errors.awaits_other_clients(now, soak)
    }

    /// Returns how many errors of the route's new workers have a cause other than the release.
    pub(super) fn explained_errors(&self, route: &str, now: Timestamp, soak: Duration) -> f64 {
        self.errors.explained(route, now, soak)
    }

    /// Returns figures that change only once a period, so that they cause few status writes.
    pub(super) fn figures(&self) -> &[Figure] {
        &self.figures
    }

    /// Returns the latest figures, for the requests of one route or of all.
    pub(super) fn figures_now(&self, route: Option<&str>) -> Vec<Figure> {
        figures::of(&self.old_total, &self.new_total, route)
    }
}

impl NodeComparison {
    /// Returns the trend of each measure, with its route. `elsewhere` has only old workers.
    fn end_period(
        &mut self,
        elsewhere: &Sample,
        poll: &MeasurementPoll,
    ) -> Vec<(Option<String>, Trend)> {
        let beside = &std::mem::take(&mut self.old);
        let new = &std::mem::take(&mut self.new);
        let is_same_node = beside.usage.requests > 0.0 || elsewhere.usage.seconds == 0.0;
        let old = if is_same_node { beside } else { elsewhere };
        if new.usage.seconds == 0.0 || old.usage.seconds == 0.0 {
            return Vec::new();
        }
        // Clients come and go, so in a long rollout any node has a bad spell against the others.
        self.periods_against_other_nodes += usize::from(!is_same_node);
        if poll.is_past_canary && !is_same_node && self.periods_against_other_nodes > MAX_PERIODS {
            return Vec::new();
        }
        let period = Period {
            new,
            old,
            beside,
            elsewhere,
            is_same_node,
            fleet_before: &self.fleet_before,
            before: &self.before,
            policy: &poll.analysis,
            lowers_cpu: poll.lowers_cpu,
            is_past_canary: poll.is_past_canary,
        };
        // A stall or a lack of CPU also shows as latency, and is the better explanation.
        let usage = self.usage.add(&period).map(|trend| (None, trend));
        usage
            .into_iter()
            .chain(self.requests.add(&period))
            .collect()
    }
}
