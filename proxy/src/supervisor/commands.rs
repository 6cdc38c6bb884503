//! What the loop does for each API command, and for SIGHUP: which parts it calls, in which order.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rota_protocol::config::{ConfigLevel, ConfigPatch};
use rota_protocol::control::{PublishedConfig, Status, Upgrade};
use tracing::{debug, warn};

use super::api::{Command, Refusal, Reply};
use super::clock::now;
use super::config;
use super::workers::{FullConfig, PatchMessage};
use super::{Source, Supervisor};
use crate::os::memory::EagerPurge;

const BIND_RETRY: Duration = Duration::from_secs(2);

impl Supervisor {
    pub(super) fn on_command(&mut self, command: Command) {
        match command {
            Command::Status(reply) => reply.send(Ok(self.status())),
            Command::IsAccepting(reply) => reply.send(Ok(self.is_accepting())),
            Command::OperatorContact => {
                if let Some(operator) = &mut self.operator {
                    operator.record(now());
                }
            }
            Command::Memory(reply) => reply.send(Ok(self.workers.memory_in_use())),
            Command::Metrics(pools, reply) => {
                self.metrics.merge(self.discovery.take_metrics());
                let status = self.status();
                let memory = self.workers.memory_in_use();
                let mut text = self.metrics.render(&self.config, &status, &memory, &pools);
                if let Some(operator) = &self.operator {
                    text += &operator.gauge(now()).to_string();
                }
                reply.send(Ok(text));
            }
            Command::Config(reply) => reply.send(self.config.redacted().map_err(Refusal::from)),
            Command::Query(query, reply) => {
                let pending = self.workers.query(query, &mut self.releases);
                reply.send(pending.map_err(Refusal::from));
            }
            Command::SetConfig(published, reply) => {
                let result = self.set_config(published);
                self.reply_with_status(result, reply);
            }
            Command::PatchConfig(patch, reply) => {
                let result = self.patch_config(&patch);
                self.reply_with_status(result, reply);
            }
            Command::Upgrade(upgrade, reply) => {
                let result = self.request_upgrade(upgrade);
                self.reply_with_status(result, reply);
            }
        }
    }

    fn reply_with_status(&mut self, result: Result<(), Refusal>, reply: Reply<Status>) {
        reply.send(result.map(|()| self.status()));
    }

    /// Reads the config file again, if the config comes from a file.
    pub(super) fn reload_file(&mut self) {
        if let Source::File(path) = &self.options.source
            && let Err(cause) = self
                .file_reader
                .read(path)
                .and_then(|file| self.replace_config(file))
        {
            self.config.record_refusal(&cause);
        }
    }

    fn set_config(&mut self, published: PublishedConfig) -> Result<(), Refusal> {
        if let Err(cause) = self.replace_config(published) {
            self.config.record_refusal(&cause);
            return Err(cause.into());
        }
        self.config.mark_published();
        Ok(())
    }

    /// Checks a whole config, opens its ports and sends it to the workers. A refused config changes
    /// nothing.
    fn replace_config(&mut self, published: PublishedConfig) -> Result<()> {
        self.check_is_not_stopping()?;
        let _purge = EagerPurge::begin();
        config::check_level(&published.config, self.config_level())
            .context("a worker runs an older release")?;
        let parsed = self.config.parse(published)?;
        self.sockets
            .set_listeners(self.options.bind, parsed.listeners())?;
        self.config.replace(parsed);
        self.apply_settings();
        // The whole config carries the results, so they need no message of their own.
        self.discovery.take_news();
        let config = FullConfig::new(&self.config, &self.discovery, &self.sockets);
        Ok(self.workers.send_full_config(&config)?)
    }

    /// Retries the Gateway ports that could not be bound. When a Gateway is deleted and created
    /// again, a worker can hold its old socket for a moment.
    pub(super) fn bind_missing_ports(&mut self) {
        let listeners = &self.config.settings().listeners;
        let before = self.sockets.gateway_ports(listeners);
        let mut result = self.sockets.set_listeners(self.options.bind, listeners);
        let has_more = self.sockets.gateway_ports(listeners) != before;
        self.plan_next_bind();
        if has_more {
            self.apply_settings();
            let config = FullConfig::new(&self.config, &self.discovery, &self.sockets);
            result = self.workers.send_full_config(&config).map_err(Into::into);
        }
        if let Err(cause) = result {
            warn!("cannot open a Gateway's port: {cause:#}");
        }
    }

    fn plan_next_bind(&mut self) {
        let listeners = &self.config.settings().listeners;
        let wanted = listeners.iter().filter(|it| it.gateway).count();
        let is_missing = self.sockets.gateway_ports(listeners).len() < wanted;
        self.bind_at = is_missing.then(|| now() + BIND_RETRY);
    }

    /// Brings the CPU plan, the DNS lookups and the health checks in line with the config.
    pub(super) fn apply_settings(&mut self) {
        self.plan_next_bind();
        let settings = self.config.settings();
        self.workers.configure(settings);
        self.metrics.set_detail(settings.metrics.detail);
        self.discovery.set_slots(self.workers.slot_count());
        self.discovery
            .set_listen_addresses(self.sockets.addresses());
        self.discovery.configure(settings);
    }

    /// Applies a patch. That costs no more than its own size, however large the config is.
    fn patch_config(&mut self, patch: &ConfigPatch) -> Result<(), Refusal> {
        // Requests that finish during a shutdown still need current endpoints.
        if !patch.is_endpoints_only() {
            self.check_is_not_stopping()?;
        }
        if patch.level() > self.config_level() {
            let reason = "a worker runs an older release, which needs the whole config";
            return Err(Refusal::Invalid(reason.into()));
        }
        patch
            .check(&self.config.settings().listeners)
            .context("cannot read the patch")?;
        let message = PatchMessage::new(patch).context("cannot pass the patch on")?;
        let boot_level = self.releases.config_level(self.upgrades.boot_release());
        if !self.config.apply_patch(patch, boot_level)? {
            return Err(Refusal::Conflict);
        }
        let config = FullConfig::new(&self.config, &self.discovery, &self.sockets);
        self.workers
            .send_patch(&message, &config)
            .context("cannot pass the config on")?;
        self.discovery.on_patch(self.config.settings(), patch);
        Ok(())
    }

    fn request_upgrade(&mut self, upgrade: Upgrade) -> Result<(), Refusal> {
        if self.upgrades.update_if_known(&upgrade) {
            return Ok(());
        }
        if self.stop_at.is_some() {
            debug!(id = upgrade.id, "refusing an upgrade during the shutdown");
            return Err(Refusal::Invalid("the proxy is shutting down".into()));
        }
        let document = &self.config.published().config;
        Ok(self.upgrades.begin(upgrade, document, &mut self.releases)?)
    }

    fn check_is_not_stopping(&self) -> Result<()> {
        ensure!(!self.is_stopping(now()), "the proxy is shutting down");
        Ok(())
    }

    /// Returns the lowest config level among the supervisor, its workers, and the target of an
    /// upgrade in progress.
    pub(super) fn config_level(&mut self) -> ConfigLevel {
        let target = self.upgrades.in_progress().map(|upgrade| &upgrade.release);
        let releases = self.workers.slots().releases().chain(target);
        releases
            .map(|release| self.releases.config_level(release))
            .fold(ConfigLevel::CURRENT, Ord::min)
    }

    fn is_accepting(&mut self) -> bool {
        let now = now();
        let operator = self.operator.as_mut();
        !operator.is_some_and(|operator| operator.is_withdrawn(now))
            && self.workers.slots().has_ready_worker()
            && self.upgrades.has_started()
            && self.config.is_trusted(now)
            && !self.is_stopping(now)
    }

    fn status(&mut self) -> Status {
        let mut pools = self.discovery.pool_statuses(self.config.settings());
        self.workers.unreachable_pools.add_to(&mut pools, now());
        let operator = self.operator.as_ref();
        let silence = operator.and_then(|operator| operator.unusual_silence(now()));
        let pinning = self.workers.pinning().clone();
        let refusal = self.config.error().map(str::to_owned);
        Status {
            pid: std::process::id(),
            release: self.releases.own().clone(),
            boot_release: self.upgrades.boot_release().clone(),
            ready: self.is_accepting() && self.stop_at.is_none(),
            config_revision: self.config.published().revision.clone(),
            config_level: self.config_level(),
            staged_levels: self.releases.staged_levels(),
            config_error: refusal.or_else(|| self.workers.config_error()),
            gateway_ports: self
                .sockets
                .gateway_ports(&self.config.settings().listeners),
            desired_workers: self.workers.desired_count(),
            workers: self.workers.statuses(),
            unpinned: pinning.unpinned,
            pinned_by: pinning.pinned_by,
            pinning_warning: pinning.warning,
            images: self.releases.state_dir().images(),
            pools,
            upgrade: self.upgrades.status(),
            last_crash: self.workers.last_crash().cloned(),
            operator_silence: silence.map(|silence| silence.as_secs()),
        }
    }
}
