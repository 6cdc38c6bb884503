//! The supervisor owns the listening sockets, the config and the workers. It serves no traffic
//! itself.
//!
//! It is one loop on one thread: do everything that is due, then wait for an event. Each part owns
//! its state, and the loop passes information between the parts.
//!
//! | Part | Owns |
//! |---|---|
//! | [`config`] | the current config, and the copy that a restart uses |
//! | [`discovery`] | DNS lookups, health checks and their results |
//! | [`workers`] | the worker processes, their CPUs, and connections that move between them |
//! | [`upgrade`] | the progress of an upgrade, and the handoff to the next supervisor |
//! | [`api`] | the HTTP ports, which turn requests into commands for the loop |

mod api;
mod boot;
mod clock;
mod commands;
mod config;
mod discovery;
mod metrics;
mod operator;
mod options;
mod releases;
mod signals;
mod sockets;
#[cfg(test)]
mod tests;
mod upgrade;
mod workers;

use std::future::poll_fn;
use std::time::Duration;

use anyhow::Result;
use rota_protocol::config::ConfigLevel;
use rota_protocol::release::Release;
use tracing::{debug, info};

use self::api::Api;
pub use self::boot::main;
use self::clock::{Time, now};
use self::config::{ConfigStore, FileReader};
use self::discovery::{Discovery, News};
use self::metrics::PodMetrics;
use self::operator::OperatorContact;
pub use self::options::{Options, PodOptions, Source};
use self::releases::Releases;
use self::signals::{Signal, Signals};
use self::sockets::Sockets;
use self::upgrade::{Outgoing, Parts, Upgrades};
use self::workers::{Failure, FullConfig, Progress, Workers};

struct Supervisor {
    options: Options,
    releases: Releases,
    sockets: Sockets,
    config: ConfigStore,
    file_reader: FileReader,
    discovery: Discovery,
    workers: Workers,
    upgrades: Upgrades,
    metrics: PodMetrics,
    api: Api,
    /// `None` outside a pod.
    operator: Option<OperatorContact>,
    signals: Signals,
    /// When the listeners close. It is set by SIGTERM or SIGINT.
    stop_at: Option<Time>,
    /// When the Gateway ports that are not bound are tried again.
    bind_at: Option<Time>,
}

impl Supervisor {
    async fn run(mut self) {
        loop {
            let now = now();
            let is_stopping = self.is_stopping(now);
            if is_stopping {
                self.sockets.close_listeners();
                self.workers.stop();
            }
            self.workers.run_timers(now);
            self.share_discovered();
            let is_settled = self.advance_workers(now);
            if is_settled && self.stop_at.is_none() && self.advance_upgrade().await {
                continue;
            }
            if !is_stopping && self.bind_at.is_some_and(|time| now >= time) {
                self.bind_missing_ports();
            }
            if is_stopping || self.config.save_at().is_some_and(|time| now >= time) {
                self.config.save_if_changed();
            }
            if is_stopping && self.workers.is_empty() {
                info!("stopped");
                return;
            }
            self.handle_next_event(now).await;
        }
    }

    /// Waits for one event and handles it, or returns at the next deadline.
    async fn handle_next_event(&mut self, now: Time) {
        let deadlines = [
            self.workers.next_deadline(now),
            self.config.save_at(),
            self.stop_at,
            self.bind_at,
        ];
        let deadline = deadlines
            .into_iter()
            .flatten()
            .filter(|&time| time > now)
            .min();
        let timeout = deadline.map_or(Duration::MAX, |time| time - now);
        tokio::select! {
            signal = poll_fn(|cx| self.signals.poll(cx)) => self.on_signal(signal),
            () = poll_fn(|cx| self.workers.poll_message(cx, &mut self.metrics)) => {
                self.metrics.prune_if_due(&self.config);
            }
            () = self.discovery.receive_updates(self.config.settings()) => {}
            Some(command) = self.api.next_command() => self.on_command(command),
            () = tokio::time::sleep(timeout) => {}
        }
    }

    /// Tells the workers of any change in DNS, in health or in the number of slots.
    fn share_discovered(&mut self) {
        self.discovery.set_slots(self.workers.slot_count());
        match self.discovery.take_news() {
            News::Health(changes) if changes.is_empty() => {}
            News::Health(changes) if self.config_level() >= ConfigLevel::SECOND => {
                self.workers.send_health(changes);
            }
            _ => self.workers.send_discovered(self.discovery.results()),
        }
    }

    /// Starts, drains and kills the workers that are due. Returns whether all slots are settled.
    fn advance_workers(&mut self, now: Time) -> bool {
        if self.stop_at.is_none() {
            let document = &self.config.published().config;
            self.upgrades
                .advance_probation(document, &mut self.releases);
        }
        let config = FullConfig::new(&self.config, &self.discovery, &self.sockets);
        loop {
            // A failure can turn an upgrade into a rollback, which changes the target.
            let target = self.upgrades.target(self.releases.own());
            match self
                .workers
                .advance(&target, &config, &mut self.releases, now)
            {
                Progress::Failed(failure) => self.upgrades.on_failure(failure, self.releases.own()),
                Progress::Waiting => return false,
                Progress::Settled => return true,
            }
        }
    }

    /// Takes the next step of an upgrade once the slots are settled. Returns whether the loop has
    /// more to do at once.
    async fn advance_upgrade(&mut self) -> bool {
        let slots = self.workers.slots();
        // In a pod, the operator watches a new release and rolls it back.
        let has_probation = self.options.pod().is_none();
        let next = self
            .upgrades
            .on_settled(slots, &mut self.releases, has_probation);
        let Some(release) = next else {
            return false;
        };
        if !self.workers.is_ready_for_handoff() {
            debug!("the handoff waits for moves, or for a worker to read its messages");
            return false;
        }
        match self.hand_off(&release).await {
            Ok(signal) => self.on_signal(signal),
            Err(cause) => {
                let cause = format!("the supervisor cannot be replaced: {cause:#}");
                let failure = Failure { release, cause };
                self.upgrades.on_failure(failure, self.releases.own());
            }
        }
        true
    }

    /// Replaces this process with `release`. Returns only on an error, or with a signal that has
    /// to be handled first.
    async fn hand_off(&mut self, release: &Release) -> Result<Signal> {
        self.config.save_if_changed();
        self.metrics.merge(self.discovery.take_metrics());
        let parts = Parts {
            config: self.config.export(),
            discovered: self.discovery.results().clone(),
            workers: self.workers.export(),
            upgrades: self.upgrades.clone(),
            metrics: self.metrics.totals().clone(),
        };
        let binary = self.releases.executable(release)?;
        let policy = &self.config.settings().rollout;
        let handoff = Outgoing::new(parts, &self.sockets, &self.workers)?;
        handoff
            .exec(release, &binary, policy, &mut self.signals)
            .await
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::ChildExited => self.reap_workers(),
            Signal::Reload => self.reload_file(),
            Signal::Interrupt if self.is_stopping(now()) => {
                info!("interrupted again: closing every connection");
                self.workers.kill_all();
            }
            Signal::Interrupt => self.stop_after(Duration::ZERO),
            Signal::Terminate => self.stop_after(self.config.settings().shutdown_delay.get()),
        }
    }

    fn reap_workers(&mut self) {
        for crash in self.workers.reap(&mut self.metrics) {
            self.upgrades.on_failure(crash, self.releases.own());
        }
        self.metrics.prune_if_due(&self.config);
    }

    fn stop_after(&mut self, delay: Duration) {
        info!(
            "stopping: the listeners close in {delay:?}, and requests that are under way then \
             finish"
        );
        self.stop_at = Some(self.stop_at.unwrap_or(Time::MAX).min(now() + delay));
        self.workers.prepare_to_stop();
    }

    /// Returns whether the shutdown delay is over.
    fn is_stopping(&self, now: Time) -> bool {
        self.stop_at.is_some_and(|time| now >= time)
    }
}
