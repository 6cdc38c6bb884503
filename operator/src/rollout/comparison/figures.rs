//! Formats measurements for the status.

use rota_protocol::measurements::Requests;

use super::sample::{Sample, ratio, total};
use crate::resources::Figure;

/// Lists the figures of both sides. With a `route`, those about requests cover only that route.
pub fn of(old: &Sample, new: &Sample, route: Option<&str>) -> Vec<Figure> {
    let requests = [old, new].map(|sample| {
        let routes = sample.routes.iter();
        let routes = routes.filter(|(name, _)| route.is_none_or(|route| route == *name));
        total(routes.flat_map(|(_, shards)| shards))
    });
    let usage = [&old.usage, &new.usage];
    let mut figures = Vec::new();
    let mut add = |name: &str, [old, new]: [String; 2]| {
        let name = name.to_owned();
        figures.push(Figure { name, old, new });
    };
    let has_requests = requests.iter().all(|requests| requests.count > 0);
    if has_requests {
        let each = |of: &dyn Fn(&Requests) -> String| requests.each_ref().map(of);
        let share = |part: u64, whole: &Requests| percent(ratio(part as f64, whole.count as f64));
        add("requests", each(&|it| it.count.to_string()));
        add("errors", each(&|it| share(it.errors, it)));
        add("4xx", each(&|it| share(it.client_errors, it)));
        for percentile in [50, 90, 99] {
            let quantile = |it: &Requests| it.latency.quantile(f64::from(percentile) / 100.0);
            let latencies = each(&|it| time(quantile(it).unwrap_or(0.0) / 1e6));
            add(&format!("latency p{percentile}"), latencies);
        }
    }
    if usage.iter().all(|usage| usage.seconds > 0.0) {
        if usage.iter().all(|usage| usage.requests > 0.0) {
            add(
                "CPU per request",
                usage.map(|it| time(it.cpu_per_request())),
            );
        }
        add("stalled", usage.map(|it| percent(it.stalled_share())));
        add("memory", usage.map(|it| mebibytes(it.memory_per_worker())));
    }
    figures
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share.min(1.0))
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.0}µs", seconds * 1e6),
        ..1.0 => format!("{:.1}ms", seconds * 1e3),
        _ => format!("{seconds:.2}s"),
    }
}

pub fn mebibytes(bytes: f64) -> String {
    format!("{:.1}Mi", bytes / f64::from(1 << 20))
}
