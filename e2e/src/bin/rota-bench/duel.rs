//! Two proxies under the same load at the same time.

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rota_e2e::client;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::server::{Program, Server, nginx_config};
use crate::workload::Workload;
use crate::wrk;

/// Opens the backend connections and grows the heaps.
const WARM_UP_SECONDS: u32 = 3;

#[derive(Clone, Copy)]
pub struct Cpus {
    proxies: usize,
    /// For wrk and the origin.
    load: usize,
}

impl Cpus {
    /// The first two that this process may use.
    pub fn choose() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let (proxies, load) = cpus.next().zip(cpus.next()).context("the benchmark needs two CPUs")?;
        Ok(Self { proxies, load })
    }
}

pub struct Duel<'a> {
    proxies: [Server; 2],
    _origin: Server,
    workload: &'a Workload,
    cpus: Cpus,
}

impl<'a> Duel<'a> {
    pub fn prepare([first, second]: [&Program; 2], workload: &'a Workload, cpus: Cpus) -> Result<Self> {
        let origin = Server::origin(workload.response_size, Some(cpus.load))?;
        let proxies = [start(first, &origin, cpus.proxies)?, start(second, &origin, cpus.proxies)?];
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

fn start(program: &Program, origin: &Server, cpu: usize) -> Result<Server> {
    let config = match program {
        Program::Rota(_) => include_str!("configs/rota.yaml").to_owned(),
        Program::Nginx => nginx_config(1, include_str!("configs/nginx-proxy.conf")),
        Program::HaProxy => include_str!("configs/haproxy.cfg").to_owned(),
    };
    let proxy = Server::start(program, &config.replace("@ORIGIN@", &origin.address.to_string()), Some(cpu))?;
    let (direct, relayed) = (client::get(origin.address, "/page")?, client::get(proxy.address, "/page")?);
    ensure!(relayed.status == 200 && relayed.body == direct.body, "{program} answers {relayed:?}");
    Ok(proxy)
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
