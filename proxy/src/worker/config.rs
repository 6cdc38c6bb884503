//! Applies a config, whole or as a patch.

use std::collections::BTreeMap;
use std::mem::take;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use rota_protocol::config::{Certificate, Config, ConfigPatch, Document, PrivateKey};
use rota_protocol::control::PublishedConfig;
use rota_protocol::decode::FieldError;
use tracing::{debug, warn};

use super::Worker;
use crate::exchange::{RouteChange, RouteContext};
use crate::ipc::{Discovered, ToSupervisor};
use crate::os::memory::EagerPurge;
use crate::policy::trace;

/// How long a new worker waits for its pools' `min` connections before it accepts clients anyway.
const MAX_WARM_UP: Duration = Duration::from_secs(1);

/// Stands for a certificate in the worker's settings, which need only its name.
const BLANK: Certificate = Certificate {
    chain: String::new(),
    key: PrivateKey(String::new()),
};

impl Worker {
    pub(super) async fn configure(
        &mut self,
        published: PublishedConfig,
        discovered: Discovered,
        sockets: BTreeMap<u16, OwnedFd>,
    ) {
        let _purge = EagerPurge::begin();
        let result = self
            .apply_config(published.config, discovered, sockets)
            .await;
        // This comes before the purge, since the worker accepts clients by now, and the supervisor
        // may kill one that is still starting.
        self.report_config(result, published.revision).await;
    }

    pub(super) async fn patch_config(&mut self, patch: &ConfigPatch) {
        if !patch.is_endpoints_only() {
            let result = self.apply_patch(patch);
            self.report_config(result, patch.revision.clone()).await;
            return;
        }
        // Endpoints change often, and concern no route. A worker that has refused the latest config
        // still needs them for its older one.
        self.patch_pools(patch);
        if self.settings.is_some() {
            self.report_config(Ok(()), patch.revision.clone()).await;
        }
    }

    /// Whatever can fail comes before the first change, so that a refused config leaves the last
    /// one whole.
    async fn apply_config(
        &mut self,
        document: Document,
        discovered: Discovered,
        sockets: BTreeMap<u16, OwnedFd>,
    ) -> Result<()> {
        self.settings = None;
        let mut settings = Config::read_settings_lenient(&document)?;
        let sockets = self.listeners.register(&settings.listeners, sockets)?;

        let mut problems = Vec::new();
        let endpoints = document.read_endpoints_lenient(&mut problems);
        let pools = document.read_pools_lenient(&mut problems);
        let pools = self.pools.configure(
            pools,
            endpoints,
            take(&mut settings.backend_addresses),
            discovered,
        );
        log_problems(problems);
        let certificates = self
            .certificates
            .configure(take_certificates(&mut settings));
        self.idle_transfer.note_config(&mut self.pools);

        self.rollout = settings.rollout.clone();
        trace::configure(&settings);
        let max_connections = settings.max_connections.get();
        self.server.budget.set_max_connections(max_connections);

        let is_first = self.listeners.is_empty();
        if is_first {
            let timeout = MAX_WARM_UP.min(settings.rollout.ready_timeout.get() / 4);
            let _ = tokio::time::timeout(timeout, self.pools.warm_up()).await;
        }
        let change = RouteChange {
            removed: 0..self.listeners.route_count(),
            added: document.routes(),
            pools,
            certificates,
        };
        let context = RouteContext {
            settings: &settings,
            pools: &self.pools,
            certificates: &self.certificates,
        };
        self.listeners.configure(&change, context, sockets).await;
        self.settings = Some(settings);
        if is_first {
            self.server.counters.mark_started(self.server.own_counters);
        }
        Ok(())
    }

    /// Touches only what the patch names, and the routes that refer to it.
    fn apply_patch(&mut self, patch: &ConfigPatch) -> Result<()> {
        let mut settings = self
            .settings
            .take()
            .context("it has refused the config that this patch is for")?;
        let removed = patch.routes.range(self.listeners.route_count())?;
        let certificates = patch.read_certificates()?;
        for (name, certificate) in &certificates {
            match certificate {
                Some(_) => settings.certificates.insert(name.clone(), BLANK),
                None => settings.certificates.remove(name),
            };
        }
        self.patch_pools(patch);
        let change = RouteChange {
            removed,
            added: patch.routes.added.iter().map(|text| &**text).collect(),
            pools: patch.pools.keys().cloned().collect(),
            certificates: self.certificates.apply_patch(certificates),
        };
        let context = RouteContext {
            settings: &settings,
            pools: &self.pools,
            certificates: &self.certificates,
        };
        self.listeners.patch(&change, context);
        self.settings = Some(settings);
        Ok(())
    }

    fn patch_pools(&mut self, patch: &ConfigPatch) {
        let changes = patch.read_backends_lenient();
        log_problems(changes.problems);
        self.pools.apply_patch(changes.pools, changes.endpoints);
    }

    async fn report_config(&self, result: Result<()>, revision: String) {
        debug!(revision, is_applied = result.is_ok(), "received a config");
        let message = match result {
            Ok(()) => ToSupervisor::Configured { revision },
            Err(error) => ToSupervisor::Refused {
                reason: format!("{error:#}"),
            },
        };
        self.supervisor.notify(message).await;
    }
}

/// Takes the certificates out of `settings`, and leaves their names for checking routes.
fn take_certificates(settings: &mut Config) -> BTreeMap<String, Certificate> {
    let names = settings
        .certificates
        .keys()
        .map(|name| (name.clone(), BLANK))
        .collect();
    std::mem::replace(&mut settings.certificates, names)
}

fn log_problems(problems: Vec<FieldError>) {
    for problem in problems {
        warn!("this release cannot serve a part of the config, which answers 503: {problem}");
    }
}
