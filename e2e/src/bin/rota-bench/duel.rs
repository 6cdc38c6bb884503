//! Two proxies under the same load at the same time.

use std::thread;

use anyhow::{Context, Result, anyhow};

use crate::server::{Cpus, Program, Server};
use crate::workload::Workload;
use crate::wrk;

/// Opens the backend connections and grows the heaps.
const WARM_UP_SECONDS: u32 = 3;

pub struct Duel<'a> {
    proxies: [Server; 2],
    _origin: Server,
    workload: &'a Workload,
    cpus: Cpus,
}

impl<'a> Duel<'a> {
    pub fn prepare([first, second]: [&Program; 2], workload: &'a Workload, cpus: Cpus) -> Result<Self> {
        let origin = Server::origin(workload, cpus.load)?;
        let proxies = [Server::proxy(first, &origin, cpus.proxies)?, Server::proxy(second, &origin, cpus.proxies)?];
        let duel = Self { proxies, _origin: origin, workload, cpus };
        duel.round(WARM_UP_SECONDS)?;
        Ok(duel)
    }

    /// Each proxy's requests per CPU-second.
    pub fn round(&self, seconds: u32) -> Result<[f64; 2]> {
        let measure = |proxy: &Server| -> Result<f64> {
            let before = proxy.cpu_seconds()?;
            let requests = wrk::run(proxy.address, self.workload, seconds, self.cpus.load)
                .with_context(|| format!("{}, {}", proxy.program, self.workload.name))?;
            Ok(requests as f64 / (proxy.cpu_seconds()? - before))
        };
        thread::scope(|scope| {
            let second = scope.spawn(|| measure(&self.proxies[1]));
            Ok([measure(&self.proxies[0])?, second.join().map_err(|_| anyhow!("a measurement panicked"))??])
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Spread {
    pub lowest: f64,
    pub median: f64,
    pub highest: f64,
}

impl Spread {
    /// There must be at least one value.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self { lowest: values[0], median: values[last / 2].midpoint(values[last.div_ceil(2)]), highest: values[last] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_between_the_middle_two() {
        assert_eq!(Spread::of(vec![9.0, 1.0, 2.0]), Spread { lowest: 1.0, median: 2.0, highest: 9.0 });
        assert_eq!(Spread::of(vec![9.0, 1.0, 2.0, 3.0]).median, 2.5);
    }
}
