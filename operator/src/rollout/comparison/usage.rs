//! Compares one node's stalls, CPU time and memory. Workers do not measure these by route.

use std::collections::VecDeque;

use super::figures::{mebibytes, percent, time};
use super::sample::{Period, ratio};
use super::{MIN_REQUESTS_PER_PERIOD, PERIOD, Tally, Trend, push_period};

/// A worker that has little to do spends more on each request. So extra CPU time counts only above
/// this share of one CPU.
const NEGLIGIBLE_CPU: f64 = 0.05;
/// Memory has grown in a period if it has by this many bytes.
const MIN_GROWTH: f64 = 64.0 * 1024.0;

#[derive(Default)]
pub struct UsageTrends {
    stalls: Results,
    cpu: Results,
    memory: MemoryTrend,
}

/// The latest periods of one measure.
#[derive(Default)]
struct Results(VecDeque<PeriodResult>);

struct PeriodResult {
    /// How far the new workers were above what the policy allows.
    excess: f64,
    old: f64,
    new: f64,
}

#[derive(Default)]
struct MemoryTrend {
    has_grown: VecDeque<bool>,
    /// The growth of a new worker beyond that of an old one, in all periods and in the largest.
    growth: f64,
    largest_step: f64,
}

impl UsageTrends {
    /// Adds a period, and returns the trend of each measure.
    pub fn add(&mut self, period: &Period) -> [Trend; 3] {
        let stalls = self.stalls.add(Some(compare_stalls(period)), |old, new| {
            let (old, new) = (percent(old), percent(new));
            format!("new workers were stalled {new} of the time, and old ones {old}")
        });
        let cpu = self.cpu.add(compare_cpu(period), |old, new| {
            let (old, new) = (time(old), time(new));
            format!("new workers used {new} of CPU time per request, and old ones {old}")
        });
        [stalls, cpu, self.memory.add(period)]
    }
}

fn compare_stalls(period: &Period) -> PeriodResult {
    let (old, new) = (&period.old.usage, &period.new.usage);
    let own_share = (new.stalled - period.forgiven_wait()) / new.seconds;
    let usual = (old.stalled - old.cpu_wait + old.throttled).max(0.0) / old.seconds;
    PeriodResult {
        excess: own_share - usual - period.policy.max_stall_increase.share(),
        old: old.stalled_share(),
        new: new.stalled_share(),
    }
}

fn compare_cpu(period: &Period) -> Option<PeriodResult> {
    let (old, new) = (&period.old.usage, &period.new.usage);
    if old.requests.min(new.requests) < MIN_REQUESTS_PER_PERIOD as f64 {
        return None;
    }
    let busiest_shard = new.busy.values().copied().fold(0.0, f64::max);
    let expected = old.cpu_per_request() * new.requests;
    let surplus = new.cpu - busiest_shard - expected;
    let allowed = expected * period.policy.max_cpu_increase.share();
    let mut excess = surplus - allowed.max(NEGLIGIBLE_CPU * new.seconds);

    let (before, beside) = (&period.before.usage, &period.beside.usage);
    let as_before = before.cpu_per_request() * (new.requests + beside.requests);
    // The costly clients have only moved from old workers to new ones.
    if new.cpu + beside.cpu - as_before < surplus / 2.0 {
        excess = excess.min(0.0);
    }
    Some(PeriodResult {
        excess,
        old: old.cpu_per_request(),
        new: new.cpu_per_request(),
    })
}

impl Results {
    /// `describe` gets the mean value of the old workers, and that of the new ones.
    fn add(&mut self, result: Option<PeriodResult>, describe: fn(f64, f64) -> String) -> Trend {
        let Some(result) = result else {
            return Trend::Fine;
        };
        let results = &mut self.0;
        push_period(results, result);
        let mean = |of: fn(&PeriodResult) -> f64| {
            results.iter().map(of).sum::<f64>() / results.len() as f64
        };
        let worse = Tally::of(results.iter().map(|result| result.excess > 0.0));
        if !worse.is_majority || mean(|result| result.excess) <= 0.0 {
            Trend::Fine
        } else if worse.is_enough {
            Trend::Worse(describe(mean(|it| it.old), mean(|it| it.new)))
        } else {
            Trend::Suspect
        }
    }
}

impl MemoryTrend {
    /// A leak grows steadily, and past the size of the old workers. A new worker that fills its
    /// caches stops at that size, and a burst is a single step.
    fn add(&mut self, period: &Period) -> Trend {
        let (old, new) = (&period.old.usage, &period.new.usage);
        let rate = |growth, seconds| ratio(growth, seconds) * PERIOD.as_secs_f64();
        let step =
            rate(new.memory_growth, new.seconds) - rate(old.memory_growth, old.seconds).max(0.0);
        self.growth += step;
        self.largest_step = self.largest_step.max(step);
        push_period(&mut self.has_grown, step >= MIN_GROWTH);

        let allowed = period.policy.max_memory_growth.bytes() as f64;
        let lead = new.memory_per_worker() - old.memory_per_worker();
        let steady_growth = (self.growth - self.largest_step).min(lead);
        let grown = Tally::of(self.has_grown.iter().copied());
        if grown.is_majority && grown.is_enough && steady_growth > allowed {
            Trend::Worse(format!(
                "the memory of new workers kept growing, by {} more than that of old ones",
                mebibytes(self.growth)
            ))
        } else if grown.is_majority && steady_growth > allowed / 4.0 && step >= MIN_GROWTH {
            Trend::Suspect
        } else {
            Trend::Fine
        }
    }
}
